import { AxeBuilder } from "@axe-core/playwright";
import { test as base, expect, type Locator, type Page } from "@playwright/test";
import { layoutFaults, PHONE } from "./layout";
import { PASSWORD, Server } from "./servers";

export { expect };

/**
 * Each test gets a separate server. A test fails on a script error, a content security policy violation or a request to
 * another host.
 */
export const test = base.extend<{ isFirstStart: boolean; server: Server }>({
  isFirstStart: [false, { option: true }],
  server: async ({ isFirstStart }, use) => {
    const server = new Server();
    await server.start(isFirstStart ? "" : PASSWORD);
    if (!isFirstStart) await server.logIn();
    await use(server);
    await server.stop();
  },
  baseURL: ({ server }, use) => use(server.url),
  page: async ({ page, server, isFirstStart }, use) => {
    const errors: string[] = [];
    page.on("pageerror", (error) => errors.push(error.message));
    page.on("console", (message) => /Content Security Policy/i.test(message.text()) && errors.push(message.text()));
    page.on("request", (request) => new URL(request.url()).origin !== server.url && errors.push(request.url()));
    if (!isFirstStart) {
      // Log in through the URL fragment, as single sign-on does.
      await page.goto(`/#sso=${server.refreshToken}`);
      await expect(page.getByRole("heading", { name: "Flows" })).toBeVisible();
    }
    await use(page);
    expect(errors).toEqual([]);
  },
});

async function takeScreenshot(page: Page, name: string) {
  const folder = process.env.VEILFLOW_SCREENSHOTS;
  if (!folder) return;
  const fullPage = (await page.locator("[aria-modal=true]").count()) === 0;
  await page.screenshot({ path: `${folder}/${name}-${page.viewportSize()?.width}.png`, caret: "initial", fullPage });
}

/** Checks the layout at a phone's width and at the test's own, which is much faster than running each test twice. */
async function checkLayout(page: Page, name: string) {
  for (const size of [PHONE, page.viewportSize() ?? PHONE]) {
    await page.setViewportSize(size);
    await expect.poll(() => page.evaluate(layoutFaults), `${name}, ${size.width} px wide`).toEqual([]);
    if (size === PHONE) await takeScreenshot(page, `${name}-light`);
  }
}

/**
 * Checks the page's layout, and runs axe in dark and light mode. Only colours differ, so dark mode runs only the colour
 * rules.
 */
export async function checkAccessibility(page: Page, name: string) {
  await expect(page.locator(".mantine-Loader-root:visible")).toHaveCount(0);
  await checkLayout(page, name);
  for (const colorScheme of ["dark", "light"] as const) {
    await page.emulateMedia({ colorScheme });
    await expect(page.locator("html")).toHaveAttribute("data-mantine-color-scheme", colorScheme);
    await takeScreenshot(page, `${name}-${colorScheme}`);
    // Legacy mode stops axe from opening a second tab, which is only needed for frames.
    const axe = new AxeBuilder({ page }).setLegacyMode().options({ resultTypes: ["violations"], preload: false });
    if (await page.locator("[aria-modal=true]").count()) axe.include("[aria-modal=true]");
    if (colorScheme === "dark") axe.withRules(["color-contrast", "link-in-text-block"]);
    const serious = (await axe.analyze()).violations.filter(
      ({ impact }) => impact === "serious" || impact === "critical",
    );
    const violations = serious.flatMap(({ id, nodes }) =>
      nodes.slice(0, 3).map((node) => `${id}: ${node.html} ${node.failureSummary}`),
    );
    expect.soft(violations, `${name}, ${colorScheme}`).toEqual([]);
  }
}

export const button = (within: Page | Locator, name: string | RegExp) =>
  within.getByRole("button", { name, exact: true });
export const field = (within: Page | Locator, label: string) =>
  within.getByLabel(new RegExp(`^${label}( \\*)?$`)).and(within.locator("input, select, textarea"));
export const dialog = (page: Page) => page.getByRole("dialog").last();
export const node = (page: Page, title: string) => page.getByRole("group", { name: `${title} node` });
export const yaml = (page: Page) => page.getByRole("textbox", { name: "The flow as YAML" });

export async function goTo(page: Page, name: string) {
  if (base.info().project.name === "phone") await button(page, "Navigation").click();
  await page.getByRole("navigation").getByRole("link", { name, exact: true }).click();
}

export async function writeYaml(page: Page, text: string) {
  await yaml(page).press("ControlOrMeta+a");
  await page.keyboard.insertText(text);
}

export async function fill(within: Page | Locator, values: Record<string, string>) {
  for (const [label, value] of Object.entries(values)) await field(within, label).fill(value);
}

export async function chooseMenuItem(page: Page, menu: string, item: string) {
  await button(page, menu).click();
  await page.getByRole("menuitem", { name: item }).click();
}

export const expectStatus = (page: Page, status: string) =>
  expect(page.getByRole("status").getByText(status, { exact: true })).toBeVisible();
