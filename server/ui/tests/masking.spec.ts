import { button, checkAccessibility, chooseMenuItem, expect, field, fill, node, test, yaml } from "./fixtures";
import { Database, PASSWORD } from "./servers";

test.beforeEach(async ({ server }) => {
  const people = new Database(`
    CREATE TABLE customer (id int PRIMARY KEY, email text, phone text, zq_ref text, prefs jsonb);
    INSERT INTO customer SELECT n, 'user' || n || '@example.com', '+44 20 7946 09' || 10 + n, 'kx' || n * 7919 || ' qv',
      jsonb_build_object('email', 'a' || n || '@example.org', 'email2', 'b' || n || '@example.org')
    FROM generate_series(1, 30) n; ANALYZE`);
  await server.connect("shop", people);
  await server.connect("copy", new Database());
});

test("the preview shows what Apply writes, and unsure columns are marked", async ({ page, server }) => {
  await page.goto(`/flows/${await server.addFlow("People", "source: shop\ntarget: copy")}`);
  await node(page, "Mask").getByText("Nothing masked").click();
  const header = (name: string) => page.getByRole("columnheader", { name: new RegExp(`^${name}`) });
  await expect(page.getByRole("listitem").first()).toContainText("customer.zq_refUnsure");
  await expect(header("phone")).not.toContainText("copied unchanged");
  await field(page, "customer.phone").uncheck();
  await expect(header("phone")).toContainText("copied unchanged");
  await expect(header("email")).not.toContainText("copied unchanged");
  await checkAccessibility(page, "mask-unsure");
  await page.getByRole("tab", { name: "Rules" }).click();
  await expect(header("email")).toContainText("copied unchanged");
  await page.getByRole("tab", { name: "Suggestions" }).click();
  await button(page, "Apply with 3 suggestions").click();
  await expect(yaml(page)).toContainText("customer.email");
  await expect(yaml(page)).not.toContainText("customer.phone");

  await node(page, "Mask").getByText("3 rules").click();
  await button(page, "customer.zq_ref").click();
  await expect(page.getByText("Discovery is unsure:")).toBeVisible();
  await checkAccessibility(page, "mask-unsure-rule");
  await button(page, "Keep it unmasked").click();
  await button(page, "Apply").click();
  await expect(yaml(page)).toContainText("customer.zq_ref: keep");
});

test("a path that is typed through another's name takes nothing from it", async ({ page, server }) => {
  const text =
    "source: shop\nmask:\n  customer.prefs: &prefs {policy: json, paths: {email: email}} # mail\ntarget: copy";
  await page.goto(`/flows/${await server.addFlow("Paths", text)}`);
  await node(page, "Mask").getByText("1 rule").click();
  await button(page.getByRole("group", { name: "Paths" }), "Add path").click();
  await field(page, "Path").last().pressSequentially("email");
  await expect(page.getByText("This path has a rule above")).toBeVisible();
  await page.keyboard.type("2");
  await button(page, "Apply").click();
  await expect(yaml(page)).toContainText("paths: {email: email, email2: format_preserving}} # mail");
});

test("removing the Mask node keeps the flow's formats", async ({ page, server }) => {
  const text = "source: shop\nformats: {code: {regex: '[a-z]{4}'}}\nmask: {customer.email: email}\ntarget: copy";
  await page.goto(`/flows/${await server.addFlow("Formats", text)}`);
  await chooseMenuItem(page, "Actions for Mask", "Remove from the flow");
  await expect(yaml(page)).not.toContainText("mask");
  await expect(yaml(page)).toContainText("formats: {code:");
});

test("a preview without the server's key says that a run writes other values", async ({ page, server }) => {
  const text = "source: shop\nmask: {customer.email: email}\ntarget: copy";
  const { id } = await server.post("flow", { name: "People", text, shared: true });
  await server.post("users", { name: "ann", password: PASSWORD, role: "editor", rights: ["read_source"] });
  const notice = page.getByText("A run writes different values");
  const openPreview = async () => {
    await page.getByRole("tab", { name: "Before and after" }).click();
    await page.getByRole("cell", { name: "user1@example.com" }).waitFor();
  };
  await page.goto(`/flows/${id}`);
  await openPreview();
  await expect(notice).toHaveCount(0);
  await chooseMenuItem(page, "admin", "Log out");
  await fill(page, { "User name": "ann", Password: PASSWORD });
  await page.keyboard.press("Enter");
  await openPreview();
  await expect(notice).toBeVisible();
});
