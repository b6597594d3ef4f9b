import { Group, TextInput } from "@mantine/core";
import { LocationInput } from "../connections/LocationInput";
import { compact, parseNumber } from "../parts/collections";
import { FormDialog } from "../parts/dialogs";
import { useFields } from "../parts/useFields";
import { useLocationKind, withOptionsFor } from "./locations";
import type { Endpoint } from "./model";

interface Props {
  endpoint: Endpoint;
  onApply: (endpoint: Endpoint) => void;
  onClose: () => void;
}

export function SourceDialog({ endpoint, onApply, onClose }: Props) {
  const { values, set, text } = useFields(endpoint);
  const kindOf = useLocationKind();
  const apply = () => {
    const edited = compact({ ...values, connections: parseNumber(String(values.connections ?? "")) });
    const kind = kindOf(values.url);
    onApply(kind === kindOf(endpoint.url) ? edited : withOptionsFor(kind, edited));
  };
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
