import { button, chooseMenuItem, expect, expectStatus, field, fill, goTo, checkAccessibility, test } from "./fixtures";
import { Database, shop } from "./servers";

test("a replica shows its lag until it is cancelled", async ({ page, server }) => {
  const source = shop();
  const target = new Database();
  await server.connect("shop", source);
  await server.connect("copy", target);
  const { id } = await server.post("flow", { name: "Replica", text: "source: shop\ntarget: copy\nreplicate: {}" });
  await page.goto(`/jobs/${(await server.post(`flow/submit/${id}`)).submissionId}`);
  await expect(page.getByRole("img", { name: /^Lag/ })).toBeVisible();
  source.sql("UPDATE orders SET total = 0 WHERE id <= 7");
  await expect(page.getByText("Changes", { exact: true }).locator("..")).toHaveText("Changes7");
  await checkAccessibility(page, "replica");
  await button(page, "Cancel").click();
  await button(page, "Cancel the run").click();
  await expectStatus(page, "Cancelled");
  await page.getByRole("tab", { name: "Report" }).click();
  await expect(page.getByText("Changes applied")).toBeVisible();
  await button(page, "Run again").click();
  await field(page, "Remove the replica").check();
  await button(page, "Start").click();
  await expectStatus(page, "Finished");
  expect(target.sql("SELECT count(*) FROM orders WHERE total = 0")).toBe("7");
});

test("a failed run says why, runs again, and is scheduled", async ({ page, server }) => {
  const target = shop();
  await server.connect("shop", shop());
  await server.connect("copy", target);
  const { id } = await server.post("flow", { name: "Nightly copy", text: "source: shop\ntarget: copy" });
  await page.goto(`/jobs/${(await server.post(`flow/submit/${id}`)).submissionId}`);
  await expectStatus(page, "Failed");
  await expect(page.getByRole("alert").first()).toContainText("rows");
  await checkAccessibility(page, "run-failed");
  target.sql("TRUNCATE customer, orders, note");
  await button(page, "Run again").click();
  await button(page, "Start").click();
  await expectStatus(page, "Finished");

  await goTo(page, "Jobs");
  await expect(page.getByRole("link", { name: "Nightly copy" })).toHaveCount(2);
  await checkAccessibility(page, "jobs");
  await field(page, "Status").selectOption("Failed");
  await expect(page.getByRole("link", { name: "Nightly copy" })).toHaveCount(1);

  await goTo(page, "Flows");
  await page.getByText("Finished").waitFor();
  await checkAccessibility(page, "flows");
  await chooseMenuItem(page, "Actions for Nightly copy", "Schedule");
  await fill(page, { "Cron expression": "at night" });
  await button(page, "Save").click();
  await expect(page.getByRole("alert")).toContainText("The cron expression is not understood");
  await button(page, "Nightly").click();
  await checkAccessibility(page, "schedule");
  await button(page, "Save").click();
  await page.getByRole("switch").press("Space");
  await expect(page.getByText("Paused")).toBeVisible();
  await checkAccessibility(page, "schedules");
});
