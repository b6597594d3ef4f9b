import {
  button,
  chooseMenuItem,
  dialog,
  expect,
  field,
  fill,
  goTo,
  checkAccessibility,
  node,
  test,
  writeYaml,
  yaml,
} from "./fixtures";
import { Database, shop } from "./servers";

test.beforeEach(async ({ server }) => {
  await server.connect("shop", shop());
  await server.connect("copy", new Database());
});

test("findings appear on the node at fault, and forms keep the comments", async ({ page }) => {
  const flow = (column: string) =>
    `source: shop # the live one\nmask:\n  customer.${column}: email\nunlisted: keep\ntarget: copy\n`;
  const write = (text: string) => writeYaml(page, text);
  await page.goto("/flows/new");
  await write(flow("emial"));
  await expect(node(page, "Mask")).toContainText("1 error");
  await expect(node(page, "Source")).not.toContainText("error");
  await checkAccessibility(page, "builder-findings");
  await write(`${flow("email")}access: {tables: [customer, nothing]}`);
  await expect(node(page, "Access definition")).toContainText("1 error");
  await write(`${flow("email")}target: shop`);
  await expect(page.getByRole("alert")).toContainText(/twice|duplicate/i);
  await write("source: [shop");
  await expect(page.getByRole("alert")).toContainText("Line 1");
  await write(flow("email"));
  await expect(page.getByText("Ready to run")).toBeVisible();

  await chooseMenuItem(page, "Actions for Mask", "Save for reuse");
  await fill(page, { Name: "Emails" });
  await button(dialog(page), "Save").click();
  await chooseMenuItem(page, "Actions for Mask", "Remove from the flow");
  await expect(yaml(page)).not.toContainText("mask");
  await chooseMenuItem(page, "Actions for Mask", "Use a saved node");
  await button(page, "Use").click();
  await expect(yaml(page)).toContainText("customer.email: email");
  await expect(yaml(page)).toContainText("# the live one");

  await button(page, "Add target").click();
  await field(page, "Copy to").selectOption("shop");
  await button(page, "Apply").click();
  await expect(node(page, "Target").last()).toContainText("The target is the source");
  await expect(node(page, "Target").first()).not.toContainText("error");

  page.on("dialog", (prompt) => prompt.accept());
  await page.reload();
  await expect(yaml(page)).toContainText("customer.email: email");
  await goTo(page, "Jobs");
  await button(page, "Discard changes").click();
  await expect(page.getByText("Nothing has run yet")).toBeVisible();
});

test("the wizard takes free SQL, and adds and adjusts relationships", async ({ page, server }) => {
  const text = "source: shop\naccess:\n  start:\n    customer: {where: id IN (SELECT 1)}\ntarget: copy\n";
  await page.goto(`/flows/${(await server.post("flow", { name: "One customer", text })).id}`);
  await node(page, "Access definition").getByText("From customer").click();
  await expect(field(page, "SQL condition")).toHaveValue("id IN (SELECT 1)");
  await fill(page, { "SQL condition": "id IN (SELECT 2)" });
  await button(page, /Relationships/).click();
  await fill(page, { "Limit of orders.customer_id": "2" });
  await button(page, "Add relationship").click();
  for (const [label, option] of Object.entries({
    "Child table": "note",
    "Child columns": "order_no",
    "Parent table": "orders",
    "Parent columns": "id",
  })) {
    await field(page, label).fill(option);
    await page.getByRole("option", { name: option, exact: true }).click();
    await field(page, label).blur();
  }
  await button(page, "Add").click();
  await button(page, "Next").click();
  await expect(page.locator(".table-node", { hasText: /^orders/ })).toContainText("2 rows");
  await expect(page.locator(".table-node", { hasText: /^note/ })).toContainText("1 rowChildren of orders");
  await button(page, "Apply").click();
  await button(page, "Save").click();
  await expect(page.getByText("Saved", { exact: true })).toBeVisible();
  await page.reload();
  await expect(yaml(page)).toContainText("parent: orders.id");
});

test("a custom format is tried, saved and given to a column", async ({ page, server }) => {
  await goTo(page, "Custom formats");
  await button(page, "Add format").click();
  await fill(page, { Name: "code", "Regular expression": "[A-C]{2}-" });
  await button(page, "Number").click();
  await fill(page, { Maximum: "9999", "Pad to digits": "4", "Values to try": "AB-1001" });
  await expect(page.getByLabel("Masked values")).toHaveText(/^[A-C]{2}-\d{4}$/);
  await checkAccessibility(page, "format");
  await button(page, "Save").click();
  await expect(page.getByRole("cell", { name: "code", exact: true })).toBeVisible();
  await checkAccessibility(page, "formats");

  await page.goto(
    `/flows/${(await server.post("flow", { name: "Codes", text: "source: shop\nmask: {}\ntarget: copy" })).id}`,
  );
  await expect(node(page, "Mask")).toContainText("customer.email");
  await node(page, "Mask").getByText("0 rules").click();
  await page.getByRole("tab", { name: "Rules" }).click();
  await button(page, "Add rule").click();
  await field(page, "Table").click();
  await page.getByRole("option", { name: "customer" }).last().click();
  await fill(page, { Column: "code" });
  await page.getByRole("option", { name: "code" }).click();
  await button(page, "Add").click();
  await field(page, "Policy").selectOption("custom");
  await field(page, "Format").selectOption("code");
  await button(page, "Add an exception for some rows").click();
  await fill(page, { When: "id = 1" });
  await expect(page.getByRole("cell", { name: "AB-1001 → AB-1001" })).toBeVisible();
  await expect(page.getByRole("cell", { name: /^AB-1002 → [A-C]{2}-\d{4}$/ })).toBeVisible();
});

test("Optim's JSON is imported", async ({ page }) => {
  const connectionNode = (name: string, connection_type: string) => ({
    id: name,
    op: "connection_profile",
    connection: { ref: name, name },
    parameters: { connection_type },
  });
  const access = {
    id: "access",
    op: "access_definition",
    app_data: { source_tables: [{ id: "1", schema: "public", table_name: "customer", connection_profile: "shop" }] },
  };
  const document = {
    doc_type: "pipeline",
    pipelines: [
      { name: "From Optim", nodes: [connectionNode("shop", "source"), access, connectionNode("copy", "target")] },
    ],
  };
  await button(page, "Import").click();
  await field(page, "Flow file").setInputFiles({
    name: "flow.json",
    mimeType: "application/json",
    buffer: Buffer.from(JSON.stringify(document)),
  });
  await button(page, "Open in the builder").click();
  await expect(page.getByRole("heading", { name: "From Optim" })).toBeVisible();
  await expect(node(page, "Access definition")).toContainText("1 table");
  await expect(node(page, "Target")).toContainText("copy");
});
