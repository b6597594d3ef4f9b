import { Button, ColorSwatch, FileButton, Group, Input, TextInput } from "@mantine/core";
import { api, useAction } from "../api/client";
import { useConfig } from "../api/queries";
import { Form } from "../parts/dialogs";
import { Page } from "../parts/Page";
import { ErrorNotice, Notice } from "../parts/states";
import { useFields } from "../parts/useFields";
import { Logo } from "../shell/Brand";
import { DEFAULT_COLOUR } from "../theme";

const SWATCHES = {
  Teal: DEFAULT_COLOUR,
  Blue: "#1d5fc2",
  Indigo: "#4f46c8",
  Purple: "#8b35b5",
  Rose: "#b8265c",
  Orange: "#b4480b",
  Slate: "#44546a",
};

export function AppearancePage() {
  const { values, set, text } = useFields(useConfig().data?.branding ?? {});
  const save = useAction(
    () => api.PUT("/config", { body: { name: values.name || null, colour: values.colour || null, logo: values.logo } }),
    ["config"],
  );
  const readLogo = (file: File | null) => {
    const reader = new FileReader();
    reader.onload = () => set({ logo: String(reader.result) });
    if (file) reader.readAsDataURL(file);
  };
  return (
    <Page title="Appearance" hint="These settings apply to all users, and to the login page.">
      <div className="panel" style={{ padding: 20, maxWidth: 620 }}>
        <Form onSubmit={save.mutate}>
          <TextInput label="Name" placeholder="Veilflow" maxLength={60} {...text("name")} />
          <Group align="start">
            <TextInput
              label="Colour"
              flex="1 1 240px"
              placeholder={DEFAULT_COLOUR}
              pattern="#[0-9a-fA-F]{6}"
              description="A pale colour is darkened, so that text stays readable."
              {...text("colour")}
            />
            <Group gap={6} mt={{ xs: 29 }} wrap="nowrap">
              {Object.entries(SWATCHES).map(([name, colour]) => (
                <ColorSwatch
                  key={name}
                  component="button"
                  type="button"
                  aria-label={name}
                  color={colour}
                  style={{ cursor: "pointer" }}
                  onClick={() => set({ colour })}
                />
              ))}
            </Group>
          </Group>
          <Input.Wrapper label="Logo" labelElement="div" description="An image of up to 380 KB.">
            <Group gap="xs" my={6}>
              <Logo url={values.logo} size={36} />
              <FileButton accept="image/*" inputProps={{ "aria-label": "Logo file" }} onChange={readLogo}>
                {(props) => (
                  <Button variant="default" {...props}>
                    Choose an image
                  </Button>
                )}
              </FileButton>
              {values.logo && (
                <Button variant="default" onClick={() => set({ logo: null })}>
                  Remove logo
                </Button>
              )}
            </Group>
          </Input.Wrapper>
          <ErrorNotice error={save.error} />
          {save.isSuccess && <Notice tone="good">Saved.</Notice>}
          <div>
            <Button type="submit" loading={save.isPending}>
              Save
            </Button>
          </div>
        </Form>
      </div>
    </Page>
  );
}
