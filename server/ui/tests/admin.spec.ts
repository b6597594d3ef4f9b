import { button, chooseMenuItem, dialog, expect, field, fill, goTo, checkAccessibility, test } from "./fixtures";
import { PASSWORD, shop } from "./servers";

test("a viewer is offered only what a viewer may do", async ({ page, server }) => {
  await server.connect("shop", shop());
  await goTo(page, "Users");
  await button(page, "Add user").click();
  await fill(page, { "User name": "auditor", Password: PASSWORD });
  await field(page, "Role").selectOption("viewer");
  await button(page, "Save").click();
  await page.getByText("auditor").waitFor();
  await checkAccessibility(page, "users");
  await goTo(page, "Audit log");
  await expect(page.getByRole("cell", { name: "auditor" }).first()).toBeVisible();
  await checkAccessibility(page, "audit");

  await goTo(page, "Flows");
  await chooseMenuItem(page, "admin", "Log out");
  await fill(page, { "User name": "auditor", Password: PASSWORD });
  await page.keyboard.press("Enter");
  await expect(page.getByText("Flows that others share appear here.")).toBeVisible();
  await expect(page.getByRole("link", { name: /New flow|Users/ })).toHaveCount(0);
  await page.goto("/explorer?kind=database&id=shop&table=customer");
  await expect(page.getByText("Primary key")).toBeVisible();
  await page.getByText("Rows", { exact: true }).click();
  await expect(page.getByText("You may not see real values")).toBeVisible();
});

test("an API token works until it is revoked", async ({ page, request }) => {
  await chooseMenuItem(page, "admin", "Account and API tokens");
  await button(page, "Create token").click();
  await fill(page, { Name: "pipeline" });
  await button(page, "Create").click();
  const headers = { Authorization: `Bearer ${await field(page, "Token").inputValue()}` };
  const status = async () => (await request.get("/optim/v1/auth/userinfo", { headers })).status();
  await button(page, "Done").click();
  await checkAccessibility(page, "account");
  expect(await status()).toBe(200);
  await button(page, "Revoke").click();
  await button(dialog(page), "Revoke").click();
  await expect(page.getByText("No tokens yet")).toBeVisible();
  expect(await status()).toBe(401);
});

test("an expired token is renewed, and an ended session leads to the login", async ({ page }) => {
  const overwriteTokens = (tokens: object) =>
    page.evaluate((overrides) => {
      const stored = JSON.parse(localStorage.getItem("veilflow-session") ?? "");
      localStorage.setItem("veilflow-session", JSON.stringify({ ...stored, ...overrides }));
    }, tokens);
  await overwriteTokens({ access_token: "expired" });
  await goTo(page, "Archives");
  await expect(page.getByText("No archives yet")).toBeVisible();
  await overwriteTokens({ access_token: "expired", refresh_token: "expired" });
  await page.reload();
  await expect(button(page, "Log in")).toBeVisible();
});

test("the name, the colour and the logo can be set, and a pale colour stays readable", async ({ page }) => {
  await goTo(page, "Appearance");
  await fill(page, { Name: "Test data", Colour: "#ffe066" });
  await field(page, "Logo file").setInputFiles("public/icon.svg");
  await button(page, "Remove logo").waitFor();
  await button(page, "Save").click();
  await expect(page).toHaveTitle("Appearance · Test data");
  await expect(page.getByRole("banner").locator("img")).toBeVisible();
  await checkAccessibility(page, "appearance");
  await button(page, "Switch to dark mode").click();
  await page.reload();
  await expect(page.locator("html")).toHaveAttribute("data-mantine-color-scheme", "dark");
});

test("empty pages say what to do next, and the keyboard is enough", async ({ page }) => {
  await page.keyboard.press("Tab");
  await expect(page.getByRole("link", { name: "Skip to the content" })).toBeFocused();
  await goTo(page, "Webhooks");
  await expect(page.getByText("Add one to start tests")).toBeVisible();
  await checkAccessibility(page, "webhooks");
  await button(page, "Add webhook").press("Enter");
  await expect(field(page, "Name")).toBeFocused();
  await page.keyboard.press("Escape");
  await expect(button(page, "Add webhook")).toBeFocused();

  await goTo(page, "Policies");
  await expect(page.getByLabel("Masked values")).toHaveText(/^\w{3}\.\w{5}@\w+\.org$/);
  await checkAccessibility(page, "policies");
  for (const [name, advice] of Object.entries({
    Connections: "Add the database to copy from",
    Schedules: "Add one to refresh a copy",
    Explorer: "Go to connections",
  })) {
    await goTo(page, name);
    await expect(page.getByText(advice)).toBeVisible();
  }
  await page.goto("/nowhere");
  await expect(page.getByText("There is no such page")).toBeVisible();
});

test("an edited connection keeps its secret, and one in use is not removed", async ({ page, server }) => {
  await server.connect("shop", { properties: { ...shop().properties, options: "connect_timeout=20" } });
  await server.post("flow", { name: "Nightly copy", text: "source: shop" });
  await page.goto("/connections");
  await chooseMenuItem(page, "Actions for shop", "Edit");
  await field(page, "Read-only").check();
  await button(page, "Save").click();
  await expect(page.getByRole("row", { name: "shop" })).toContainText("Read-only");
  await button(page, "Test").click();
  await expect(page.getByText("shop works.")).toBeVisible();
  await chooseMenuItem(page, "Actions for shop", "Remove");
  await button(page, "Remove").click();
  await expect(page.getByRole("alert")).toContainText("The flow Nightly copy uses this connection");
});

test("a user is found, edited and removed, and a late answer leaves the next dialog open", async ({ page, server }) => {
  await server.post("users", { name: "auditor", password: PASSWORD, role: "viewer" });
  await goTo(page, "Users");
  await fill(page, { "Search users": "audit" });
  await expect(button(page, /^Actions for/)).toHaveCount(1);
  await chooseMenuItem(page, "Actions for auditor", "Edit");
  await field(page, "Disabled").check();
  await button(page, "Save").click();
  await expect(page.getByRole("row", { name: "auditor" })).toContainText("Disabled");

  let releaseRequest = () => {};
  const released = new Promise<void>((resolve) => (releaseRequest = resolve));
  await page.route("**/users/*", (route) => released.then(() => route.continue()));
  await chooseMenuItem(page, "Actions for auditor", "Remove");
  await button(page, "Remove").click();
  await button(page, "Cancel").click();
  await button(page, "Add user").click();
  releaseRequest();
  await expect(page.getByText("Nothing matches.")).toBeVisible();
  await fill(page, { "User name": "next" });
});

test("a dialog from a row's menu takes the focus, and gives it back to the menu's button", async ({ page, server }) => {
  await server.post("users", { name: "auditor", password: PASSWORD, role: "viewer" });
  await goTo(page, "Users");
  const menu = button(page, "Actions for auditor");
  for (const item of ["Edit", "Remove"]) {
    await menu.press("Enter");
    await page.getByRole("menuitem", { name: item }).press("Enter");
    await dialog(page).waitFor();
    // A menu that returns the focus does so a moment after it has closed.
    await page.waitForTimeout(200);
    await expect(dialog(page).locator(":focus")).toHaveCount(1);
    await page.keyboard.press("Escape");
    await expect(menu).toBeFocused();
  }
  await menu.press("Enter");
  await page.getByRole("menuitem", { name: "Edit" }).press("Escape");
  await expect(menu).toBeFocused();
});

test.describe("in Tokyo", () => {
  test.use({ timezoneId: "Asia/Tokyo" });

  test("a time names its zone", async ({ page }) => {
    await goTo(page, "Users");
    await expect(page.locator("time")).toHaveText(/GMT\+9$/);
  });
});
