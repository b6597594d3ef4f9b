import { button, chooseMenuItem, expect, field, fill, test } from "./fixtures";
import { shop } from "./servers";

test("the form is built from the types that the server lists", async ({ page }) => {
  const newType = {
    names: ["acme", "acmedb"],
    label: "Acme",
    group: "message_queues",
    has_tls: false,
    properties: [
      [{ name: "cluster", label: "Cluster", hint: "As in the console.", example: "eu-1", is_required: true }],
      [
        { name: "token", label: "Token", is_secret: true },
        { name: "notes", label: "Notes", is_long: true, is_advanced: true },
      ],
    ],
  };
  await page.route("**/connection-types", (route) => route.fulfill({ json: { requestObj: { types: [newType] } } }));
  await page.goto("/connections");
  await button(page, "Add connection").click();
  await expect(field(page, "Type").locator("optgroup")).toHaveAttribute("label", "Message queues");
  await field(page, "Type").selectOption("Acme");
  await expect(field(page, "Cluster")).toHaveAttribute("required");
  await expect(field(page, "Cluster")).toHaveAttribute("placeholder", "eu-1");
  await expect(field(page, "Cluster")).toHaveAccessibleDescription("As in the console.");
  await expect(field(page, "Token")).toHaveAttribute("type", "password");
  await expect(field(page, "TLS")).toHaveCount(0);
  await expect(field(page, "Notes")).toBeHidden();
  await button(page, "Users, region and options").click();
  await fill(page, { Name: "queue", Cluster: "eu-2", Token: "secret", Notes: "two\nlines" });
  const request = page.waitForRequest((candidate) => candidate.method() === "POST");
  await button(page, "Save").click();
  expect((await request).postDataJSON().connection.properties).toEqual({
    type: "acme",
    cluster: "eu-2",
    token: "secret",
    notes: "two\nlines",
  });
});

test("a type's alias is recognised, and only a file connection takes a path", async ({ page, server }) => {
  await server.connect("shop", { properties: { ...shop().properties, type: "Postgres" } });
  await server.connect("vault", { properties: { type: "localfs" } });
  await page.goto("/connections");
  await expect(page.getByRole("row", { name: "shop" })).toContainText("PostgreSQL");
  await chooseMenuItem(page, "Actions for shop", "Edit");
  await expect(field(page, "Type")).toHaveValue("postgresql");
  await expect(field(page, "TLS")).toBeVisible();

  await page.goto(`/flows/${(await server.post("flow", { name: "Export", text: "source: shop" })).id}`);
  await button(page, "Choose the target").click();
  await field(page, "Copy to").selectOption("vault (Folder on the server)");
  await expect(field(page, "Path")).toBeVisible();
  await expect(field(page, "Encrypt the files")).toBeVisible();
  await field(page, "Copy to").selectOption("shop (PostgreSQL)");
  await expect(field(page, "Schema")).toBeVisible();
  await expect(field(page, "Path")).toHaveCount(0);
});
