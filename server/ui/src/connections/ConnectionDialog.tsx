import {
  Accordion,
  Button,
  Checkbox,
  NativeSelect,
  SimpleGrid,
  Stack,
  TagsInput,
  Textarea,
  TextInput,
} from "@mantine/core";
import { IconPlugConnected } from "@tabler/icons-react";
import { api, useAction } from "../api/client";
import type { Connection } from "../api/queries";
import { compact } from "../parts/collections";
import { FormDialog } from "../parts/dialogs";
import { ErrorNotice, Notice } from "../parts/states";
import { useFields } from "../parts/useFields";
import { CONNECTION_TYPES, type Property, typeOf } from "./connectionTypes";

const TYPE_CHOICES = ["Databases", "Files", "Through ODBC"].map((group) => ({
  group,
  items: Object.entries(CONNECTION_TYPES)
    .filter(([, connectionType]) => connectionType.group === group)
    .map(([value, { label }]) => ({ value, label })),
}));

const TLS_MODES = {
  usual: { label: "Driver default", ssl: "", ssl_certificate_validation: "" },
  verified: { label: "Required, verify the certificate", ssl: "true", ssl_certificate_validation: "true" },
  unverified: { label: "Required, do not verify the certificate", ssl: "true", ssl_certificate_validation: "false" },
};

const CA_CERTIFICATE: Property = {
  name: "ssl_certificate",
  label: "CA certificate (PEM)",
  isMultiline: true,
  hint: "Needed only if the system does not already trust the certificate authority.",
};

export function ConnectionDialog({ existing, onClose }: { existing?: Connection; onClose: () => void }) {
  const { values, set, text, flag } = useFields<Connection>(
    existing ?? { name: "", properties: { type: "postgresql" } },
  );
  const { properties } = values;
  const connectionType = CONNECTION_TYPES[typeOf(values)];
  const body = { connection: { ...values, name: values.name.trim(), properties: compact(properties) } };
  const test = useAction(() => api.POST("/connprofiles/testConnection", { body }));
  const save = useAction(
    async () => {
      if (existing) await api.PUT("/connprofiles/{name}", { params: { path: { name: existing.name } }, body });
      else await api.POST("/connprofiles", { body });
    },
    ["connections", "catalog"],
    onClose,
  );
  const setProperties = (next: Connection["properties"]) => {
    test.reset();
    set({ properties: next });
  };

  const field = ({ name, label, hint, example, isRequired, isSecret, isMultiline }: Property) => {
    const common = {
      label,
      description: hint,
      placeholder: example,
      required: isRequired,
      value: properties[name] ?? "",
      onChange: (event: { target: { value: string } }) => setProperties({ ...properties, [name]: event.target.value }),
    };
    if (isMultiline) return <Textarea key={name} rows={3} style={{ gridColumn: "1 / -1" }} {...common} />;
    // The server sends a placeholder for a stored secret. Select it on focus, so that typing replaces all of it.
    return isSecret ? (
      <TextInput
        key={name}
        type="password"
        autoComplete="new-password"
        onFocus={(event) => event.target.select()}
        {...common}
      />
    ) : (
      <TextInput key={name} autoComplete="off" {...common} />
    );
  };
  const basic = connectionType?.properties.filter((property) => !property.isAdvanced) ?? [];
  const tls =
    properties.ssl !== "true" ? "usual" : properties.ssl_certificate_validation === "false" ? "unverified" : "verified";
  const setTls = (mode: string) => {
    const { ssl, ssl_certificate_validation } = TLS_MODES[mode as keyof typeof TLS_MODES];
    setProperties({ ...properties, ssl, ssl_certificate_validation });
  };

  return (
    <FormDialog
      title={existing ? `Edit ${existing.name}` : "Add a connection"}
      size={680}
      submitLabel="Save"
      action={save}
      onClose={onClose}
      secondaryAction={
        <Button
          variant="default"
          leftSection={<IconPlugConnected size={16} />}
          loading={test.isPending}
          disabled={!values.name}
          onClick={() => test.mutate()}
        >
          Test
        </Button>
      }
    >
      <SimpleGrid cols={2}>
        <TextInput
          label="Name"
          description="Flows refer to the connection by this name."
          required
          disabled={!!existing}
          data-autofocus
          {...text("name")}
        />
        <NativeSelect
          label="Type"
          data={TYPE_CHOICES}
          value={typeOf(values)}
          onChange={(event) => setProperties({ type: event.target.value })}
        />
      </SimpleGrid>
      <SimpleGrid cols={basic.length > 1 ? 2 : 1}>
        {basic.map(field)}
        {connectionType?.hasTls && (
          <NativeSelect
            label="TLS"
            value={tls}
            data={Object.entries(TLS_MODES).map(([value, { label }]) => ({ value, label }))}
            onChange={(event) => setTls(event.target.value)}
          />
        )}
        {connectionType?.hasTls && tls === "verified" && field(CA_CERTIFICATE)}
      </SimpleGrid>
      <Checkbox
        label="Read-only"
        description="The connection cannot be a target, and no rows can be deleted from it."
        {...flag("read_only")}
      />
      <Checkbox label="All users may use it" {...flag("shared")} />
      <Accordion variant="contained" transitionDuration={0}>
        <Accordion.Item value="more">
          <Accordion.Control fz="sm">Users, region and options</Accordion.Control>
          <Accordion.Panel>
            <Stack>
              {!values.shared && (
                <TagsInput
                  label="Users who may use it"
                  description="Admins can always use it."
                  value={values.users ?? []}
                  onChange={(users) => set({ users })}
                />
              )}
              <TextInput
                label="Data region"
                description="If set, data can be copied only to connections in the same region."
                {...text("region")}
              />
              {connectionType?.properties.filter((property) => property.isAdvanced).map(field)}
            </Stack>
          </Accordion.Panel>
        </Accordion.Item>
      </Accordion>
      {test.isSuccess && <Notice tone="good">The connection works.</Notice>}
      <ErrorNotice error={test.error} />
    </FormDialog>
  );
}
