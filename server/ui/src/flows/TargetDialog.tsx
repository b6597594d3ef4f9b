import { Checkbox, NativeSelect, TagsInput, TextInput } from "@mantine/core";
import { useState } from "react";
import { LocationInput } from "../connections/LocationInput";
import { compact, toList } from "../parts/collections";
import { FormDialog } from "../parts/dialogs";
import { useFields } from "../parts/useFields";
import { FileFormatInputs } from "./FileFormatInputs";
import { useLocationKind, withOptionsFor } from "./locations";
import { type Endpoint, type Flow, MODES, targetsOf, toEndpoint, toRecord } from "./model";
import { ReplicationInputs } from "./ReplicationInputs";
import { TableRenames } from "./TableRenames";

const MODE_CHOICES = Object.entries(MODES).map(([mode, label]) => ({ value: mode, label }));
const DUMP_MODES = ["create", "replace"];

interface Props {
  flow: Flow;
  /** The target's position. It is the number of targets if one is being added. */
  index: number;
  onApply: (endpoint: Endpoint, replicate: Flow["replicate"]) => void;
  onClose: () => void;
}

export function TargetDialog({ flow, index, onApply, onClose }: Props) {
  const endpoint = toEndpoint(targetsOf(flow)[index]);
  const { values, set, text, flag } = useFields(endpoint);
  const [replicate, setReplicate] = useState(flow.replicate);
  const kindOf = useLocationKind();
  const kind = kindOf(values.url);
  const mode = String(values.mode ?? "create");
  const canReplicate = index === 0 && targetsOf(flow).length <= 1 && kind !== "dump";
  const apply = () => {
    const edited = compact({
      ...values,
      create_schema: (values.schema && values.create_schema) || undefined,
      encrypt: values.encrypt || undefined,
    });
    onApply(kind === kindOf(endpoint.url) ? edited : withOptionsFor(kind, edited), replicate);
  };
  return (
    <FormDialog title="Target" submitLabel="Apply" action={{ mutate: apply }} onClose={onClose}>
      <LocationInput label="Copy to" isTarget value={values.url} onChange={(url) => set({ url })} />
      <NativeSelect
        label="Mode"
        data={MODE_CHOICES.filter(({ value }) => kind !== "dump" || value === mode || DUMP_MODES.includes(value))}
        description="In every mode, missing tables are created."
        {...text("mode")}
        value={mode}
      />
      {kind === "files" || kind === "dump" ? (
        <FileFormatInputs target={values} onChange={set} />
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
      {(kind === "files" || kind === "hive") && (
        <TagsInput
          label="Partition by"
          placeholder="Press Enter after each"
          description="Columns whose values name folders, such as country or orders.placed."
          value={toList(values.partition_by).map(String)}
          onChange={(partition_by) => set({ partition_by })}
        />
      )}
      {kind === "files" && (
        <Checkbox
          label="Encrypt the files"
          description="Uses the connection's archive key. Only Parquet files can be encrypted."
          {...flag("encrypt")}
        />
      )}
      <TableRenames
        flow={flow}
        value={toRecord(values.map as Record<string, string>)}
        onChange={(map) => set({ map })}
      />
      {(canReplicate || replicate !== undefined) && <ReplicationInputs value={replicate} onChange={setReplicate} />}
    </FormDialog>
  );
}
