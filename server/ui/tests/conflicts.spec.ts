import type { Page } from "@playwright/test";
import {
  button,
  checkAccessibility,
  chooseMenuItem,
  dialog,
  expect,
  fill,
  goTo,
  test,
  writeYaml,
  yaml,
} from "./fixtures";
import { PASSWORD } from "./servers";

async function expectConflict(page: Page) {
  await button(dialog(page), "Save").click();
  await expect(dialog(page).getByRole("alert")).toContainText("was changed elsewhere");
  await button(page, "Cancel").click();
}

test("renaming a flow does not drop a rule that was saved elsewhere", async ({ page, server }) => {
  const text = "source: shop\nmask: {customer.email: email}\n";
  const id = await server.addFlow("People", "source: shop\n");
  const rename = async () => {
    await chooseMenuItem(page, "Actions for this flow", "Rename and share");
    await fill(page, { Name: "Customers" });
  };
  await page.goto(`/flows/${id}`);
  await rename();
  await server.call("PUT", "flow", { id, name: "People", text });
  await expectConflict(page);
  expect(await server.call("GET", `flow/${id}`)).toMatchObject({ name: "People", text });
  await checkAccessibility(page, "flow-conflict");

  await button(page, "Load the saved version").click();
  await expect(yaml(page)).toContainText("customer.email");
  await rename();
  await button(dialog(page), "Save").click();
  await expect(page.getByRole("dialog")).toHaveCount(0);
  await writeYaml(page, `${text}unlisted: fail\n`);
  await button(page, "Save").click();
  await expect(page.getByText("Saved", { exact: true })).toBeVisible();
  expect(await server.call("GET", `flow/${id}`)).toMatchObject({ name: "Customers", text: `${text}unlisted: fail\n` });
});

test("an old form does not overwrite a user, a connection or a format", async ({ page, server }) => {
  const user = { name: "ann", role: "editor" };
  await server.post("users", { ...user, password: PASSWORD });
  await goTo(page, "Users");
  await chooseMenuItem(page, "Actions for ann", "Edit");
  await server.call("PUT", "users/ann", { ...user, disabled: true });
  await expectConflict(page);
  await expect(page.getByRole("row", { name: "ann" })).toContainText("Disabled");

  const connection = { name: "vault", properties: { type: "localfs" } };
  await server.post("connprofiles", { connection });
  await page.goto("/connections");
  await chooseMenuItem(page, "Actions for vault", "Edit");
  await server.call("PUT", "connprofiles/vault", { connection: { ...connection, read_only: true } });
  await expectConflict(page);
  await expect(page.getByRole("row", { name: "vault" })).toContainText("Read-only");

  await server.post("masking/format", { name: "code", value: { regex: "[A-Z]{4}" } });
  const [{ id }] = (await server.call("GET", "masking/format")).formats;
  await goTo(page, "Custom formats");
  await chooseMenuItem(page, "Actions for code", "Edit");
  await server.call("PUT", "masking/format", { id, name: "code", value: { regex: "[0-9]{4}" } });
  await expectConflict(page);
  await expect(page.getByRole("row", { name: "code" })).toContainText("[0-9]{4}");
});
