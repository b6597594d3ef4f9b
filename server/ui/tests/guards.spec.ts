import {
  button,
  checkAccessibility,
  chooseMenuItem,
  dialog,
  expect,
  expectStatus,
  field,
  fill,
  goTo,
  test,
} from "./fixtures";
import { type Database, shop } from "./servers";

const OLD_ORDERS = "source: shop\naccess: {start: {orders: {where: id <= 30}}}\ntarget: vault/old";

let source: Database;

test.beforeEach(async ({ server }) => {
  source = shop();
  await server.connect("shop", source);
  await server.connect("vault", { properties: { type: "localfs" } });
});

test("scheduling or running a flow that deletes needs the count and the source's name", async ({ page, server }) => {
  await server.addFlow("Purge", `${OLD_ORDERS}\nafter_archive: delete`);
  await page.reload();
  const confirm = async (submit: string) => {
    await expect(dialog(page)).toContainText("Now, that would be 30 rows: 30 of orders.");
    await fill(page, { "To confirm, type shop": "sho" });
    await expect(button(page, submit)).toBeDisabled();
    await checkAccessibility(page, `deleting-${submit}`);
    await fill(page, { "To confirm, type shop": "shop" });
    await button(page, submit).click();
  };
  await chooseMenuItem(page, "Actions for Purge", "Schedule");
  await confirm("Save");
  await expect(page.getByRole("switch")).toBeChecked();
  await goTo(page, "Flows");
  await button(page, "Run").click();
  await confirm("Start");
  await expectStatus(page, "Finished");
  expect(source.sql("SELECT count(*) FROM orders")).toBe("70");
});

test("a restore in mode replace counts the rows that it removes, and needs the target's name", async ({
  page,
  server,
}) => {
  await server.run(await server.addFlow("Old orders", OLD_ORDERS), "archive");
  source.sql("UPDATE orders SET total = 0 WHERE id <= 2");
  await goTo(page, "Archives");
  await button(page, "Restore").click();
  await field(page, "Restore into").selectOption("shop");
  await field(page, "Mode").selectOption("replace");
  await button(page, "Count the rows").click();
  await expect(dialog(page)).toContainText(
    "removes 80 rows that vault/old does not have, and overwrites 2 changed rows",
  );
  await expect(button(page, "Replace")).toBeDisabled();
  await checkAccessibility(page, "restore-replace");
  await fill(page, { "To confirm, type shop": "shop" });
  await button(page, "Replace").click();
  await expectStatus(page, "Finished");
  expect(source.sql("SELECT (SELECT count(*) FROM orders), (SELECT count(*) FROM note)")).toBe("30|0");
});

test("removing a saved node asks first", async ({ page, server }) => {
  await server.post("node/transform", { app_data: { name: "Emails", flow_json: "{}" } });
  await page.goto(`/flows/${await server.addFlow("Old orders", OLD_ORDERS)}`);
  await chooseMenuItem(page, "Actions for Mask", "Use a saved node");
  await button(page, "Remove").click();
  await expect(dialog(page)).toContainText("Remove Emails?");
  await page.keyboard.press("Escape");
  await button(page, "Remove").click();
  await button(dialog(page), "Remove").click();
  await expect(page.getByText("No saved nodes yet")).toBeVisible();
});
