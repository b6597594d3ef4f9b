import { expect, field, fill, goTo, test } from "./fixtures";
import { shop } from "./servers";

test("the audit log names the tables that were read, and repeats no record while it grows", async ({
  page,
  server,
}) => {
  const addFlows = async (from: number, to: number) => {
    for (let n = from; n < to; n++) await server.addFlow(`flow-${n}`, "name: empty");
  };
  await server.connect("shop", shop());
  await server.call("GET", "database/schemas/public/tables/note/data?id=shop");
  await goTo(page, "Audit log");
  await expect(page.getByRole("row", { name: "Browse" })).toContainText("note");

  await addFlows(0, 250);
  await fill(page, { "Search the audit log": "flow-" });
  await expect(page.getByText("250 records")).toBeVisible();
  await addFlows(250, 255);
  await fill(page, { "Go to record": "195" });
  await field(page, "Go to record").press("Enter");
  // The first page ends with flow-50.
  const names = page.getByRole("cell", { name: /^flow-(4[89]|5[01])$/ });
  await expect(names).toHaveText(["flow-51", "flow-50", "flow-49", "flow-48"]);
  await expect(page.getByText("250 records")).toBeVisible();
});
