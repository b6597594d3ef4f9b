// The forms for a flow's source and for one of its targets.

import { Checkbox, Group, NativeSelect, TextInput } from "@mantine/core";
import { splitLocation, useIsFileConnection } from "../connections/connectionTypes";
import { LocationInput } from "../connections/LocationInput";
import { compact, parseNumber } from "../parts/collections";
import { FormDialog } from "../parts/dialogs";
import { useFields } from "../parts/useFields";
import { type Endpoint, MODES } from "./model";

interface Props {
  endpoint: Endpoint;
  onApply: (endpoint: Endpoint) => void;
  onClose: () => void;
}

const FORMATS = [
  { value: "", label: "By file extension, or else Parquet" },
  "parquet",
  "csv",
  "tsv",
  "jsonl",
  "json",
  "arrow",
  "delta",
];
const MODE_CHOICES = Object.entries(MODES).map(([mode, label]) => ({ value: mode, label }));

export function SourceDialog({ endpoint, onApply, onClose }: Props) {
  const { values, set, text } = useFields(endpoint);
  const apply = () => onApply(compact({ ...values, connections: parseNumber(String(values.connections ?? "")) }));
  return (
    <FormDialog title="Source" submitLabel="Apply" action={{ mutate: apply }} onClose={onClose}>
      <LocationInput label="Copy from" value={values.url} onChange={(url) => set({ url })} />
      <Group grow align="start">
        <TextInput
          label="Maximum connections"
          type="number"
          min={1}
          description="The number of connections that may be open to the source."
          {...text("connections")}
        />
        <TextInput
          label="Maximum read rate"
          description="Rows per second (50000) or bytes per second (20MB/s)."
          {...text("max_rate")}
        />
      </Group>
    </FormDialog>
  );
}

export function TargetDialog({ endpoint, onApply, onClose }: Props) {
  const { values, set, text, flag } = useFields(endpoint);
  const isFileTarget = useIsFileConnection(splitLocation(values.url)[0]);
  const apply = () =>
    onApply(
      compact({
        ...values,
        create_schema: (!isFileTarget && values.schema && values.create_schema) || undefined,
        format: isFileTarget ? values.format : undefined,
        encrypt: (isFileTarget && values.encrypt) || undefined,
      }),
    );
  return (
    <FormDialog title="Target" submitLabel="Apply" action={{ mutate: apply }} onClose={onClose}>
      <LocationInput label="Copy to" isTarget value={values.url} onChange={(url) => set({ url })} />
      <NativeSelect
        label="Mode"
        data={MODE_CHOICES}
        description="In every mode, missing tables are created."
        {...text("mode")}
        value={String(values.mode ?? "create")}
      />
      {isFileTarget ? (
        <>
          <NativeSelect label="Format" data={FORMATS} {...text("format")} />
          <Checkbox
            label="Encrypt the files"
            description="Uses the connection's archive key. Only Parquet files can be encrypted."
            {...flag("encrypt")}
          />
        </>
      ) : (
        <>
          <TextInput
            label="Schema"
            description="Puts all tables in this schema. If empty, each table keeps its schema."
            {...text("schema")}
          />
          <Checkbox label="Create the schema if it is missing" disabled={!values.schema} {...flag("create_schema")} />
        </>
      )}
    </FormDialog>
  );
}
