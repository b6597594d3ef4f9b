import { button, checkAccessibility, expect, expectStatus, node, test, writeYaml } from "./fixtures";
import { Database, shop } from "./servers";

let source: Database;
let target: Database;

test.beforeEach(async ({ server }) => {
  source = shop();
  target = new Database();
  await server.connect("shop", source);
  await server.connect("copy", target);
});

test("a misspelt key and a missing quote are marked at their line, with the server's cure", async ({ page }) => {
  await page.goto("/flows/new");
  await writeYaml(page, "name: typo\nsorce: shop\ntarget: copy\n");
  await expect(page.getByRole("alert").filter({ hasText: "sorce" })).toContainText(/source.*Line 2/);
  await expect(page.locator(".cm-line", { hasText: "sorce" }).locator(".cm-lintRange-error").first()).toBeVisible();
  await writeYaml(page, "source: shop\nmask:\n  *.email: email\ntarget: copy\n");
  await expect(page.getByRole("alert")).toHaveText([/quot.*Line 3/]);
  await writeYaml(page, 'source: shop\nname: "open\ntarget: copy\nunlisted: keep\n');
  await expect(page.getByRole("alert")).toHaveText([/quot.*Line 2/]);
});

test("“Ready to run” goes when a format or a connection changes elsewhere", async ({ page, server }) => {
  await server.post("masking/format", { name: "code", value: { regex: "[A-Z]{2}-[0-9]{4}" } });
  await page.goto("/flows/new");
  await writeYaml(
    page,
    "source: shop\nmask: {customer.code: {policy: custom, format: code}}\nunlisted: keep\ntarget: copy",
  );
  const ready = page.getByText("Ready to run");
  const setReadOnly = (read_only: boolean) =>
    server.call("PUT", "connprofiles/copy", { connection: { name: "copy", properties: target.properties, read_only } });
  await expect(ready).toBeVisible();
  await setReadOnly(true);
  await expect(page.getByRole("alert")).toContainText("read-only");
  await setReadOnly(false);
  await expect(ready).toBeVisible();
  await server.call("DELETE", "masking/format/code");
  await expect(node(page, "Mask")).toContainText("1 error");
  await expect(ready).toHaveCount(0);
});

test("the review counts the columns that `columns` leaves out", async ({ page, server }) => {
  await page.goto(
    `/flows/${await server.addFlow("Few", "source: shop\naccess: {columns: {note: [id]}}\ntarget: copy")}`,
  );
  await node(page, "Access definition").getByText("Some columns of note").click();
  await button(page, "Review").click();
  await expect(page.getByText("Excluded columns").locator("..")).toContainText("all of note except (id)");
});

test("the schema changes of a refresh are shown before it and after it", async ({ page, server }) => {
  const id = await server.addFlow("Refresh", "source: shop\ntarget: {url: copy, mode: replace}");
  await server.run(id);
  await page.goto(`/flows/${id}`);
  await page.getByText("Ready to run").waitFor();
  source.sql("ALTER TABLE customer ADD tier int; DROP TABLE note");
  await button(page, "Check again").click();
  await page.getByRole("tab", { name: "Schema changes" }).click();
  await expect(page.getByRole("row", { name: "table customer" })).toContainText("column tier is new");
  await expect(page.getByRole("row", { name: "table note" })).toContainText("Drop");
  await checkAccessibility(page, "schema-changes");
  await button(page, "Run").click();
  await button(page, "Start").click();
  await expectStatus(page, "Finished");
  await page.getByRole("tab", { name: "Report" }).click();
  await expect(page.getByRole("row", { name: "table note" })).toContainText("Drop");
});

test("Refresh shows a table and a column that the source has gained", async ({ page }) => {
  await page.goto("/explorer?kind=database&id=shop&table=note");
  await button(page, /^order_no/).waitFor();
  source.sql("CREATE TABLE voucher (id int); ALTER TABLE note ADD body text");
  await button(page, "Refresh").click();
  await expect(button(page, "voucher")).toBeVisible();
  await expect(button(page, /^body/)).toBeVisible();
});
