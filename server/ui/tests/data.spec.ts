import {
  button,
  chooseMenuItem,
  dialog,
  expect,
  expectStatus,
  field,
  fill,
  goTo,
  checkAccessibility,
  node,
  test,
} from "./fixtures";
import { Database, shop } from "./servers";

test("the explorer shows each value as it is", async ({ page, server }) => {
  await server.connect(
    "odd",
    new Database(String.raw`
    CREATE TABLE kinds (id int PRIMARY KEY, at time, day date, amount numeric(30, 10), words text, bytes bytea);
    INSERT INTO kinds VALUES (1, '09:05:00', '2024-02-29', 12345678901234567890.1234567890, E'  two\nlines ', '\x00ff10'),
      (2, NULL, '1999-12-31', 0, '', NULL), (3, NULL, NULL, NULL, 'São 50% l''eau', NULL);
    CREATE TABLE many AS SELECT n FROM generate_series(1, 250000) n; ANALYZE`),
  );
  await goTo(page, "Explorer");
  await page.getByRole("link", { name: "odd" }).click();
  await button(page, "kinds").click();
  const cells = (row: number) => page.locator(`[aria-rowindex="${row + 1}"]`).getByRole("cell");
  await cells(1).first().waitFor();
  expect(await cells(1).allInnerTexts()).toEqual([
    "1",
    "09:05:00",
    "2024-02-29",
    "12345678901234567890.1234567890",
    "  two\nlines ",
    "00ff10",
  ]);
  await expect(cells(2)).toHaveText(["2", "NULL", "1999-12-31", "0.0000000000", "empty", "NULL"]);
  await checkAccessibility(page, "explorer");

  await button(page, "Add condition").click();
  await field(page, "Column").selectOption("words");
  await field(page, "Operator").selectOption("contains");
  await fill(page, { Value: "ão 50% l'" });
  await expect(cells(1).first()).toHaveText("3");
  await field(page, "Column").selectOption("day");
  await field(page, "Operator").selectOption("is between");
  await fill(page, { From: "1999-01-01", To: "2000-01-01" });
  await expect(cells(1).first()).toHaveText("2");

  await button(page, "many").click();
  await expect(cells(4)).toHaveText("4");
  await fill(page, { "Go to row": "240000" });
  await page.keyboard.press("Enter");
  await expect(cells(240_000)).toHaveText("240000");
  expect(await page.getByRole("row").count()).toBeLessThan(60);
  await button(page, /^n integer/).click();
  await button(page, /^n ↑/).click();
  await expect(cells(1)).toHaveText("250000");
});

test("markup in names and values is shown as text", async ({ page, server }) => {
  const markup = "<img src=x onerror=alert(1)>";
  await server.connect(
    markup,
    new Database(
      `CREATE TABLE "${markup}" ("${markup}" text PRIMARY KEY); INSERT INTO "${markup}" VALUES ('${markup}')`,
    ),
  );
  await server.connect("copy", new Database());
  const { id } = await server.post("flow", {
    name: markup,
    description: markup,
    text: `source: ${markup}\ntarget: copy`,
  });
  const expectText = async (container = page.getByRole("main")) => {
    await expect(container.getByText(markup).locator("visible=true").first()).toBeVisible();
    await expect(page.locator("img[src=x]")).toHaveCount(0);
  };

  await goTo(page, "Connections");
  await page.getByRole("link", { name: markup }).click();
  await button(page, `"${markup}"`).click();
  await expectText(page.getByRole("cell"));
  await expectText(page.getByRole("columnheader"));
  await page.goto(`/flows/${id}`);
  await expectText(node(page, "Source"));
  await page.getByRole("tab", { name: "Tables" }).click();
  await expectText(page.locator(".table-node"));
  await page.getByRole("tab", { name: "Before and after" }).click();
  await expectText(page.getByRole("cell"));
  await button(page, "Run").click();
  await button(page, "Start").click();
  await expectStatus(page, "Finished");
  for (const name of ["Progress", "Log", "Report"]) {
    await page.getByRole("tab", { name }).click();
    await expectText(page.getByRole("tabpanel", { name }));
  }
  for (const name of ["Flows", "Jobs", "Audit log"]) {
    await goTo(page, name);
    await expectText(page.getByRole("cell"));
  }
});

test("an archive is browsed, deleted from its source, compared and restored", async ({ page, server }) => {
  const source = shop();
  await server.connect("shop", source);
  await server.connect("vault", { properties: { type: "localfs" } });
  await server.post("flow", {
    name: "Old orders",
    text: "source: shop\naccess: {start: {orders: {where: id <= 30}}}\ntarget: vault/2024",
  });
  await page.reload();
  await button(page, "Run").click();
  await field(page, "Archive").check();
  await button(page, "Start").click();
  await expectStatus(page, "Finished");

  await goTo(page, "Archives");
  await page.getByRole("link", { name: "vault/2024" }).click();
  await button(page, "orders").click();
  await expect(page.getByText("30 rows")).toBeVisible();

  await goTo(page, "Archives");
  await button(page, "Add collection").click();
  await fill(dialog(page), { Name: "All years", Archives: "vault" });
  await page.getByRole("option", { name: "vault/2024" }).click();
  await field(page, "Name").click();
  await button(page, "Save").click();
  await page.getByRole("link", { name: "All years" }).waitFor();
  await checkAccessibility(page, "archives");
  await chooseMenuItem(page, "Actions for vault/2024", "Delete its rows from the source");
  await expect(button(page, "Delete 30 rows")).toBeDisabled();
  expect(source.sql("SELECT count(*) FROM orders")).toBe("100");
  await fill(page, { "To confirm, type shop": "shop" });
  await checkAccessibility(page, "delete");
  await button(page, "Delete 30 rows").click();
  await expectStatus(page, "Finished");
  await page.getByRole("tab", { name: "Report" }).click();
  await expect(page.getByRole("row", { name: "orders 30 30" })).toBeVisible();
  expect(source.sql("SELECT count(*) FROM orders")).toBe("70");

  source.sql("UPDATE customer SET country = 'FR' WHERE id = 2");
  await goTo(page, "Archives");
  await chooseMenuItem(page, "Actions for vault/2024", "Compare with the source");
  await button(page, "Compare").click();
  await button(page, "customer").waitFor();
  await checkAccessibility(page, "compare");
  await button(page, "customer").click();
  await expect(page.getByRole("row", { name: "id = 2" }).getByRole("cell")).toHaveText([
    "id = 2",
    "Changed",
    "country",
    "PT",
    "FR",
  ]);
  await checkAccessibility(page, "differences");
  await page.keyboard.press("Escape");
  await button(page, "Run as a job").click();
  await page.getByRole("tab", { name: "Report" }).click();
  await expect(page.getByText("Differences in 3 of 3 tables")).toBeVisible();

  await goTo(page, "Archives");
  await button(page, "Restore").click();
  await field(page, "Restore into").selectOption("shop");
  await button(dialog(page), "Restore").click();
  await expectStatus(page, "Finished");
  expect(source.sql("SELECT count(*) FROM orders")).toBe("100");
});
