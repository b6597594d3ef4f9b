import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { gunzipSync } from "node:zlib";
import type { Page } from "@playwright/test";
import { button, checkAccessibility, dialog, expect, expectStatus, field, fill, node, test, yaml } from "./fixtures";
import { Database, shop } from "./servers";

let target: Database;

test.beforeEach(async ({ server }) => {
  target = new Database();
  await server.connect("shop", shop());
  await server.connect("copy", target);
  await server.connect("vault", { properties: { type: "localfs" } });
});

async function openTarget(page: Page, flowId: string) {
  await page.goto(`/flows/${flowId}`);
  await node(page, "Target").getByText(/^Mode/).click();
}

async function saveAndRun(page: Page) {
  await button(page, "Save and run").click();
  await button(page, "Start").click();
  await expectStatus(page, "Finished");
}

test("a target that becomes a folder loses its schema, and is renamed and partitioned", async ({ page, server }) => {
  await openTarget(
    page,
    await server.addFlow("Lake", "source: shop\ntarget: {url: copy, schema: stage, create_schema: true}"),
  );
  await field(page, "Copy to").selectOption("vault");
  await fill(page, { Path: "lake", "Partition by": "country" });
  await page.keyboard.press("Enter");
  await button(page, "Rename a table").click();
  await fill(page, { Table: "customer", "Name in the target": "client" });
  await checkAccessibility(page, "target-folder");
  await button(page, "Apply").click();
  await expect(yaml(page)).not.toContainText("schema");
  await saveAndRun(page);
  expect(readdirSync(join(server.data, "files/vault/lake/client"))).toEqual(["country=DE", "country=PT"]);
});

test("a dump is chosen as a format, and PostgreSQL restores it", async ({ page, server }) => {
  await openTarget(
    page,
    await server.addFlow("Dump", "source: shop\ntarget: {url: vault/shop, format: csv, partition_by: [country]}"),
  );
  await field(page, "Format").selectOption("SQL dump");
  await expect(field(page, "Path")).toHaveValue("shop.sql.gz");
  await expect(field(page, "Mode").locator("option")).toHaveCount(2);
  await checkAccessibility(page, "target-dump");
  await button(page, "Apply").click();
  await saveAndRun(page);
  target.sql(gunzipSync(readFileSync(join(server.data, "files/vault/shop.sql.gz"))).toString());
  expect(target.sql("SELECT count(*) FROM orders")).toBe("100");
});

test("replication is turned on, set up and turned off in the target's form", async ({ page, server }) => {
  await openTarget(page, await server.addFlow("Replica", "source: shop\ntarget: copy"));
  await field(page, "Replicate").check();
  await field(page, "When the schema changes").selectOption("suspend");
  await field(page, "When a table has an error").selectOption("stop");
  await fill(page, { Interval: "5s" });
  await checkAccessibility(page, "target-replica");
  await button(page, "Apply").click();
  await expect(yaml(page)).toContainText(/replicate:\s+on_schema_change: suspend\s+on_error: stop\s+interval: 5s/);
  await expect(page.getByText("Ready to run")).toBeVisible();
  await node(page, "Target").getByText("replicated").click();
  await field(dialog(page), "Replicate").uncheck();
  await button(page, "Apply").click();
  await expect(yaml(page)).not.toContainText("replicate");
});
