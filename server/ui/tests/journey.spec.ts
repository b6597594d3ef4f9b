import {
  button,
  dialog,
  expect,
  expectStatus,
  field,
  fill,
  goTo,
  checkAccessibility,
  node,
  test,
  yaml,
} from "./fixtures";
import { Database, pagila, PASSWORD } from "./servers";

test.use({ isFirstStart: true });

test("from the first login to a masked subset of Pagila", async ({ page, server }) => {
  test.slow();
  const source = pagila();
  const target = new Database();

  await test.step("log in", async () => {
    const oneTimePassword = /one-time password (\S+)/.exec(server.output)?.[1] ?? "";
    await page.goto("/");
    await fill(page, { "User name": "admin", Password: "not the password" });
    await button(page, "Log in").click();
    await expect(page.getByRole("alert")).toContainText("The name or the password is wrong");
    await checkAccessibility(page, "login");
    await fill(page, { Password: oneTimePassword });
    await button(page, "Log in").click();
    await fill(page, {
      "Current password": oneTimePassword,
      "New password": PASSWORD,
      "Confirm new password": PASSWORD,
    });
    await checkAccessibility(page, "first-password");
    await button(page, "Change password").click();
    await expect(page.getByText("Start with a connection")).toBeVisible();
    await checkAccessibility(page, "flows-empty");
  });

  await test.step("add the connections", async () => {
    await page.getByRole("link", { name: "Go to connections" }).click();
    for (const [name, { properties }] of [
      ["pagila", source],
      ["staging", target],
    ] as const) {
      await button(page, "Add connection").click();
      await field(page, "Type").selectOption("PostgreSQL");
      await fill(page, {
        Name: name,
        Host: properties.host,
        Port: properties.port,
        "User name": properties.username,
        Password: properties.password,
        Database: "missing",
      });
      await button(dialog(page), "Test").click();
      await expect(page.getByRole("alert")).toContainText("missing");
      await fill(page, { Database: properties.database });
      await field(page, "Read-only").setChecked(name === "pagila");
      await button(dialog(page), "Test").click();
      await expect(page.getByText("The connection works.")).toBeVisible();
      if (name === "pagila") await checkAccessibility(page, "connection");
      await button(page, "Save").click();
      await expect(page.getByRole("link", { name })).toBeVisible();
    }
    await checkAccessibility(page, "connections");
  });

  await test.step("define the subset", async () => {
    await goTo(page, "Flows");
    await page.getByRole("link", { name: "New flow" }).click();
    await button(page, "Choose the source").waitFor();
    await checkAccessibility(page, "builder-empty");
    await button(page, "Choose the source").click();
    await field(page, "Copy from").selectOption("pagila");
    await button(page, "Apply").click();

    await node(page, "Access definition").getByText("Everything").click();
    await field(page, "customer").check();
    await button(page, "Add condition").click();
    await field(page, "Column").selectOption("customer_id");
    await field(page, "Operator").selectOption("is at most");
    await fill(page, { Value: "25" });
    await checkAccessibility(page, "wizard-base");

    await button(page, "Next").click();
    await button(page, "Only related tables").click();
    await fill(page, { "Search reference tables": "lang" });
    await field(page, "All reference tables").check();
    await fill(page, { "Search reference tables": "" });
    await checkAccessibility(page, "wizard-tables");

    await button(page, "Next").click();
    await button(page, "staff").click();
    await field(page, "picture").uncheck();
    await expect(page.getByText("1 excluded")).toBeVisible();
    await checkAccessibility(page, "wizard-columns");

    await button(page, "Next").click();
    await expect(field(page, "Children of rental.customer_id")).toHaveValue("selected");
    await checkAccessibility(page, "wizard-relationships");

    await button(page, "Next").click();
    // One payment of the 25 selected customers is for another customer's rental, which adds a 26th customer.
    await expect(page.locator(".table-node", { hasText: "Base table" })).toHaveText(
      "customer26 rowsBase table; 1 added by foreign keys",
    );
    await expect(page.locator(".table-node", { hasText: /^film\d/ })).toContainText("Required by inventory");
    await checkAccessibility(page, "wizard-review");
    await button(page, "Apply").click();
    await expect(yaml(page)).toContainText("customer_id <= 25");
  });

  await test.step("mask it", async () => {
    await node(page, "Mask").getByText("Nothing masked").click();
    await expect(field(page, "customer.email")).toBeChecked();
    await checkAccessibility(page, "mask-suggestions");
    await button(page, /^Accept \d+ suggestions$/).click();
    await button(page, "customer.email").click();
    await field(page, "Domain").selectOption("keep");
    const original = source.sql("SELECT email FROM customer WHERE customer_id = 1");
    await expect(page.getByRole("cell", { name: original })).toContainText(/→ \S+@sakilacustomer\.org/);
    await checkAccessibility(page, "mask-rules");
    await button(page, "Apply").click();
  });

  await test.step("choose the target, and save", async () => {
    await button(page, "Choose the target").click();
    await field(page, "Copy to").selectOption("staging");
    await checkAccessibility(page, "target");
    await button(page, "Apply").click();
    await button(page, "Save").click();
    await fill(page, { Name: "Staging refresh" });
    await button(dialog(page), "Save").click();
    await expect(page.getByText("Saved", { exact: true })).toBeVisible();
    await page.getByRole("tab", { name: "Tables" }).click();
    await button(page, "Count rows").click();
    await expect(page.getByText("Children of customer").first()).toBeVisible();
    await checkAccessibility(page, "builder");
  });

  await test.step("run it", async () => {
    await button(page, "Run").click();
    await field(page, "Read the copy back and verify it").check();
    await checkAccessibility(page, "run-dialog");
    await button(page, "Start").click();
    await expectStatus(page, "Finished");
    await expect(page.getByRole("progressbar", { name: "Progress of rental" })).toHaveAttribute("aria-valuenow", "100");
    await checkAccessibility(page, "run");
    await page.getByRole("tab", { name: "Log" }).click();
    await expect(page.getByText("started, with the rights of admin")).toBeVisible();
    await checkAccessibility(page, "run-log");
    await fill(page, { "Search the log": "customer: rows written: 26" });
    await expect(page.getByText("1 line", { exact: true })).toBeVisible();
    await page.getByRole("tab", { name: "Report" }).click();
    await expect(page.getByText(/^Verified/)).toBeVisible();
    await expect(page.getByText(/^The leak scan looked for .* and found none/)).toBeVisible();
    await expect(page.getByRole("row", { name: "staff.picture" })).toContainText("excluded");
    await checkAccessibility(page, "run-report");
    await button(page, "Notifications: 1").click();
    await expect(page.getByRole("link", { name: "Staging refresh has finished" })).toBeVisible();
    await checkAccessibility(page, "notifications");
    await button(page, "Dismiss all").click();
    await button(page, "Notifications: 0").waitFor();
  });

  await test.step("check the target", () => {
    const rentals = "SELECT rental_id, customer_id, inventory_id, rental_date FROM rental";
    expect(target.sql("SELECT count(*), count(*) FILTER (WHERE customer_id <= 25) FROM customer")).toBe("26|25");
    expect(target.sql(`${rentals} ORDER BY 1`)).toBe(
      source.sql(
        `${rentals} WHERE customer_id <= 25 OR rental_id IN (SELECT rental_id FROM payment WHERE customer_id <= 25) ORDER BY 1`,
      ),
    );
    expect(target.sql("SELECT count(*) FROM language")).toBe(source.sql("SELECT count(*) FROM language"));
    expect(target.sql("SELECT count(picture), to_regclass('actor') IS NULL FROM staff")).toBe("0|t");
    expect(target.sql("SELECT count(*) > 0, bool_and(convalidated) FROM pg_constraint WHERE contype = 'f'")).toBe(
      "t|t",
    );
    const real = new Set(source.sql("SELECT email FROM customer").split("\n"));
    const masked = target.sql("SELECT email FROM customer").split("\n");
    expect(masked.filter((email) => real.has(email) || !email.endsWith("@sakilacustomer.org"))).toEqual([]);
  });
});
