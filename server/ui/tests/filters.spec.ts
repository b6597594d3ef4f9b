import { button, expect, expectStatus, field, fill, goTo, node, test } from "./fixtures";
import { Database, MariaDatabase } from "./servers";

const SYSTEMS = [
  { name: "PostgreSQL", System: Database, quote: '"' },
  { name: "MariaDB", System: MariaDatabase, quote: "`" },
];

/** Each condition leaves out one row. Row 6 matches them all, unless a wildcard or a backslash is misread. */
const CONDITIONS = [
  ["Country", "does not equal", "Germany"],
  ["Country", "contains", "a"],
  ["Home folder", "does not contain", "\\5%"],
  ["Home folder", "does not equal", "d'\\new"],
  ["order", "is less than", "9"],
] as const;
const PEOPLE = `
  CREATE TABLE person (id int PRIMARY KEY, "Country" text, "Home folder" text, "order" int);
  INSERT INTO person VALUES (1, 'Germany', '', 1), (2, 'Peru', '', 1), (3, 'Spain', concat('c:', chr(92), '5%'), 1),
    (4, 'Spain', concat('d', chr(39), chr(92), 'new'), 1), (5, 'Spain', '', 9), (6, 'Spain', concat('5%', chr(92), '5x'), 1)`;

for (const { name, System, quote } of SYSTEMS) {
  test(`on ${name}, a run copies only the rows that the built filter matches`, async ({ page, server }) => {
    const target = new System();
    await server.connect("people", new System(PEOPLE.replaceAll('"', quote)));
    await server.connect("copy", target);
    await page.goto(`/flows/${await server.addFlow("Filter", "source: people\ntarget: copy")}`);
    await node(page, "Access definition").getByText("Everything").click();
    await button(page, "Columns and filters").click();
    for (const [index, [column, operator, value]] of CONDITIONS.entries()) {
      await button(page, "Add condition").click();
      const condition = page.getByRole("group", { name: `Condition ${index + 1}` });
      await field(condition, "Column").selectOption(column);
      await field(condition, "Operator").selectOption(operator);
      await fill(condition, { Value: value });
    }
    await button(page, "Apply").click();
    await button(page, "Save and run").click();
    await button(page, "Start").click();
    await expectStatus(page, "Finished");
    expect(target.sql("SELECT id FROM person")).toBe("6");
  });
}

test("a filtered table does not show the whole table's count, and keeps its filter", async ({ page, server }) => {
  await server.connect("big", new Database("CREATE TABLE many AS SELECT n FROM generate_series(1, 150000) n; ANALYZE"));
  await page.goto("/explorer?kind=database&id=big&table=many");
  await button(page, "Add condition").click();
  await field(page, "Operator").selectOption("is at most");
  await fill(page, { Value: "450" });
  await expect(page.getByText(/^At least [24]00 rows$/)).toBeVisible();
  const grid = page.getByRole("table", { name: "Rows of many" });
  await expect(async () => {
    await grid.evaluate((element) => element.scrollTo({ top: element.scrollHeight }));
    await expect(grid.getByRole("cell").last()).toHaveText("450", { timeout: 1000 });
  }).toPass();
  await expect(page.getByText("450 rows", { exact: true })).toBeVisible();
  await goTo(page, "Flows");
  await page.goBack();
  await expect(field(page, "Value")).toHaveValue("450");
});

test("lists keep their filters on Back and on a reload", async ({ page }) => {
  for (const [name, label] of Object.entries({
    Flows: "Search flows",
    Connections: "Search connections",
    Jobs: "Search jobs",
    Archives: "Search archives",
    Users: "Search users",
    "Audit log": "Search the audit log",
  })) {
    await goTo(page, name);
    await field(page, label).pressSequentially("night");
    await goTo(page, "Schedules");
    await page.getByRole("heading", { name: "Schedules" }).waitFor();
    await page.goBack();
    await expect(field(page, label)).toHaveValue("night");
  }
  await page.reload();
  await expect(field(page, "Search the audit log")).toHaveValue("night");
});
