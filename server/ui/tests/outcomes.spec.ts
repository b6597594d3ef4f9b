import { button, checkAccessibility, expect, expectStatus, field, goTo, test } from "./fixtures";
import { Database, shop } from "./servers";

const SLOW_FLOW = "source: {url: shop, max_rate: 1}\ntarget: copy";

test("a double click starts one run", async ({ page, server }) => {
  await server.connect("shop", shop());
  await server.connect("copy", new Database());
  await page.goto(`/flows/${await server.addFlow("Copy", "source: shop\ntarget: {url: copy, mode: replace}")}`);
  await button(page, "Run").click();
  await button(page, "Start").dblclick();
  await expectStatus(page, "Finished");
  await button(page, "Run again").click();
  await expect(button(page, "Start")).toBeEnabled();
  await button(page, "Start").evaluate((start: HTMLElement) => [start.click(), start.click()]);
  await expect(page.getByRole("dialog")).toHaveCount(0);
  expect((await server.call("GET", "job/runs")).total_count).toBe(2);
});

test("a run that fails or is cancelled shows no full bars, and says that the target is unchanged", async ({
  page,
  server,
}) => {
  const target = new Database(
    "CREATE TABLE orders (id int PRIMARY KEY CHECK (id < 100), customer_id int, placed date, total numeric(8, 2))",
  );
  await server.connect("shop", shop());
  await server.connect("copy", target);
  await page.goto(`/jobs/${await server.run(await server.addFlow("Refused", "source: shop\ntarget: copy"))}`);
  await expectStatus(page, "Failed");
  await expect(page.getByText("20 rows read")).toBeVisible();
  await expect(page.getByRole("progressbar")).toHaveCount(0);
  await expect(page.getByText(/target.* is unchanged/)).toBeVisible();
  await checkAccessibility(page, "run-rolled-back");

  await page.goto(`/jobs/${await server.submit(await server.addFlow("Slow", SLOW_FLOW))}`);
  await page.getByRole("progressbar").first().waitFor({ state: "attached" });
  await button(page, "Cancel").click();
  await button(page, "Cancel the run").click();
  await expectStatus(page, "Cancelled");
  await expect(page.getByText("Nothing was committed, so the target is unchanged.")).toBeVisible();
  await expect(page.getByRole("progressbar")).toHaveCount(0);
  expect(target.sql("SELECT count(*), to_regclass('customer') IS NULL FROM orders")).toBe("0|t");
});

test("a run that a restart has ended does not claim that it read nothing", async ({ page, server }) => {
  await server.connect("shop", shop());
  await server.connect("copy", new Database());
  await page.goto(`/jobs/${await server.submit(await server.addFlow("Slow", SLOW_FLOW))}`);
  await page.getByRole("progressbar").first().waitFor({ state: "attached" });
  await server.restart();
  await expectStatus(page, "Failed");
  await expect(page.getByText("The progress was lost")).toBeVisible();
  await expect(page.getByText("No table was read")).toHaveCount(0);
});

test("a count says that it deleted nothing, and a failed delete that rows may be gone", async ({ page, server }) => {
  const source = shop();
  await server.connect("shop", source);
  await server.connect("vault", { properties: { type: "localfs" } });
  const text = "source: shop\naccess: {start: {customer: {where: id <= 5}}}\ntarget: vault/old";
  await server.run(await server.addFlow("Old", text), "archive");
  const [{ id }] = (await server.call("GET", "file/savedlist")).resources;
  const openDeletion = async (confirm: boolean) =>
    page.goto(`/jobs/${(await server.post("file/delete-rows", { id, confirm })).submissionId}`);
  await openDeletion(false);
  await expect(page.getByText("This run only counted. No row was deleted.")).toBeVisible();
  source.sql(`CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE ''no''; END';
    CREATE TRIGGER refuse BEFORE DELETE ON customer FOR EACH ROW EXECUTE FUNCTION refuse()`);
  await openDeletion(true);
  await expectStatus(page, "Failed");
  await expect(page.getByText("Any rows that were deleted before the run ended are gone")).toBeVisible();
});

test("a run in which most values do not fit their rule finishes with a warning", async ({ page, server }) => {
  await server.connect("shop", shop());
  await server.connect("copy", new Database());
  await server.post("masking/format", { name: "code", value: { regex: "[0-9]{9}" } });
  const text = "source: shop\nmask: {customer.code: {policy: custom, format: code}}\nunlisted: keep\ntarget: copy";
  await page.goto(`/jobs/${await server.run(await server.addFlow("Codes", text))}`);
  await page.getByRole("link", { name: "See the report" }).click();
  await expect(page.getByText("customer.code did not fit its rule in 20 of 20 rows")).toBeVisible();
});

test("Compare shows missing tables and other types, and drops its result with its sides", async ({ page, server }) => {
  await server.connect("a", new Database("CREATE TABLE t AS SELECT 1::int id; CREATE TABLE extra AS SELECT 1 id"));
  await server.connect("b", new Database("CREATE TABLE t AS SELECT 1::bigint id"));
  await goTo(page, "Compare");
  await field(page, "Side A").selectOption("a");
  await field(page, "Side B").selectOption("b");
  await button(page, "Compare").click();
  await expect(page.getByRole("row", { name: "extra" })).toHaveText("extraTable only in A–––––––");
  await expect(page.getByRole("row", { name: "Equal rows" })).toContainText("Schema differs");
  await checkAccessibility(page, "compare-schemas");
  await button(page, "t").click();
  await expect(page.getByText("id is integer in A and bigint in B")).toBeVisible();
  await page.keyboard.press("Escape");
  await field(page, "Side B").selectOption("a");
  await expect(page.getByRole("table")).toHaveCount(0);
});
