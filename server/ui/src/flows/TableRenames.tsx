import { Autocomplete, Button, CloseButton, Group, Stack, TextInput } from "@mantine/core";
import { IconPlus } from "@tabler/icons-react";
import { keyOf, tablesInFlow } from "../access/definition";
import { connectionDataSource, useCatalog } from "../api/catalog";
import { useEntries } from "../parts/useEntries";
import { accessOf, type Flow, toEndpoint } from "./model";

interface Props {
  flow: Flow;
  value: Record<string, string>;
  onChange: (value?: Record<string, string>) => void;
}

function TableInput({
  flow,
  ...input
}: {
  flow: Flow;
  value: string;
  error: string | false;
  onChange: (name: string) => void;
}) {
  const catalog = useCatalog(connectionDataSource(toEndpoint(flow.source).url)).data;
  const names = catalog && tablesInFlow(catalog, accessOf(flow)).map(keyOf);
  return <Autocomplete label="Table" size="xs" className="fill" required limit={100} data={names} {...input} />;
}

/** Edits a target's `map`. */
export function TableRenames({ flow, value, onChange }: Props) {
  const { entries, setEntries, isRepeated } = useEntries(value, onChange);
  return (
    <Stack gap="xs">
      {entries.map(([table, newName], index) => (
        <Group key={index} gap="xs" align="start" wrap="nowrap" role="group" aria-label={`Rename ${index + 1}`}>
          <TableInput
            flow={flow}
            value={table}
            error={isRepeated(index) && "This table is renamed above, so this is ignored."}
            onChange={(name) => setEntries(entries.with(index, [name, newName]))}
          />
          <TextInput
            label="Name in the target"
            size="xs"
            className="fill"
            required
            placeholder="client or crm.client"
            value={String(newName ?? "")}
            onChange={(event) => setEntries(entries.with(index, [table, event.target.value]))}
          />
          <CloseButton mt={25} aria-label="Remove the rename" onClick={() => setEntries(entries.toSpliced(index, 1))} />
        </Group>
      ))}
      <div>
        <Button
          size="xs"
          variant="default"
          leftSection={<IconPlus size={14} />}
          onClick={() => setEntries([...entries, ["", ""]])}
        >
          Rename a table
        </Button>
      </div>
    </Stack>
  );
}
