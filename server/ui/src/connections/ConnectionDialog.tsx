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
import { ensureUnchanged } from "../api/conflicts";
import type { ConnectionProperty, ConnectionType } from "../api/engine";
import { type Connection, loadConnections, useConnectionTypes } from "../api/queries";
import { compact } from "../parts/collections";
import { FormDialog } from "../parts/dialogs";
import { humanise } from "../parts/format";
import { ErrorNotice, Notice } from "../parts/states";
import { useFields } from "../parts/useFields";
import { typeOf } from "./connectionTypes";

const GROUP_LABELS: Record<string, string> = { odbc: "Through ODBC" };

function typeChoices(types: ConnectionType[]) {
  const groups = [...new Set(types.map((type) => type.group))].sort();
  return groups.map((group) => ({
    group: GROUP_LABELS[group] ?? humanise(group),
    items: types.filter((type) => type.group === group).map(({ names, label }) => ({ value: names[0], label })),
  }));
}

const TLS_MODES = {
  usual: { label: "Driver default", ssl: "", ssl_certificate_validation: "" },
  verified: { label: "Required, verify the certificate", ssl: "true", ssl_certificate_validation: "true" },
  unverified: { label: "Required, do not verify the certificate", ssl: "true", ssl_certificate_validation: "false" },
};

const CA_CERTIFICATE: ConnectionProperty = {
  name: "ssl_certificate",
  label: "CA certificate (PEM)",
  is_long: true,
  hint: "Needed only if the system does not already trust the certificate authority.",
};

export function ConnectionDialog({ existing, onClose }: { existing?: Connection; onClose: () => void }) {
  const { values, set, text, flag } = useFields<Connection>(existing ?? { name: "", properties: {} });
  const { properties } = values;
  const types = useConnectionTypes().data ?? [];
  const connectionType = typeOf(values, types);
  const body = { connection: { ...values, name: values.name.trim(), properties: compact(properties) } };
  const test = useAction(() => api.POST("/connprofiles/testConnection", { body }));
  const save = useAction(
    async () => {
      if (!existing) return api.POST("/connprofiles", { body });
      const { name } = existing;
      ensureUnchanged(
        name,
        existing,
        (await loadConnections()).find((current) => current.name === name),
      );
      return api.PUT("/connprofiles/{name}", { params: { path: { name } }, body });
    },
    ["connections", "catalog"],
    onClose,
  );
  const setProperties = (next: Connection["properties"]) => {
    test.reset();
    set({ properties: next });
  };

  const field = ({ name, label, hint, example, is_required, is_secret, is_long }: ConnectionProperty) => {
    const common = {
      label,
      description: hint,
      placeholder: example ?? undefined,
      required: is_required,
      value: properties[name] ?? "",
      onChange: (event: { target: { value: string } }) => setProperties({ ...properties, [name]: event.target.value }),
    };
    if (is_long) return <Textarea key={name} rows={3} style={{ gridColumn: "1 / -1" }} {...common} />;
    // The server sends a placeholder for a stored secret. Select it on focus, so that typing replaces all of it.
    return is_secret ? (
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
  const declared = connectionType?.properties.flat() ?? [];
  const basic = declared.filter((property) => !property.is_advanced);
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
          disabled={!values.name || !connectionType}
          onClick={() => test.mutate()}
        >
          Test
        </Button>
      }
    >
      <SimpleGrid cols={{ base: 1, xs: 2 }}>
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
          required
          data={[{ value: "", label: "Choose a type" }, ...typeChoices(types)]}
          value={connectionType?.names[0] ?? ""}
          onChange={(event) => setProperties({ type: event.target.value })}
        />
      </SimpleGrid>
      <SimpleGrid cols={{ base: 1, xs: basic.length > 1 ? 2 : 1 }}>
        {basic.map(field)}
        {connectionType?.has_tls && (
          <NativeSelect
            label="TLS"
            value={tls}
            data={Object.entries(TLS_MODES).map(([value, { label }]) => ({ value, label }))}
            onChange={(event) => setTls(event.target.value)}
          />
        )}
        {connectionType?.has_tls && tls === "verified" && field(CA_CERTIFICATE)}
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
              {declared.filter((property) => property.is_advanced).map(field)}
            </Stack>
          </Accordion.Panel>
        </Accordion.Item>
      </Accordion>
      {test.isSuccess && <Notice tone="good">The connection works.</Notice>}
      <ErrorNotice error={test.error} />
    </FormDialog>
  );
}
