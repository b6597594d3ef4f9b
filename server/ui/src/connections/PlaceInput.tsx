import { Group, NativeSelect, TextInput } from "@mantine/core";
import { useConnections } from "../api/queries";
import { holdsFiles, kindLabel, splitPlace } from "./kinds";

interface Props {
  label: string;
  /** `NAME` or `NAME/PATH`. */
  value: string;
  isTarget?: boolean;
  onChange: (place: string) => void;
}

export function PlaceInput({ label, value, isTarget, onChange }: Props) {
  const connections = useConnections().data;
  const [name, path] = splitPlace(value);
  const usable = connections?.filter((connection) => !isTarget || !connection.read_only) ?? [];
  const chosen = usable.find((connection) => connection.name === name);
  const choices = usable.map((connection) => ({ value: connection.name, label: `${connection.name} (${kindLabel(connection)})` }));
  return (
    <Group grow align="start">
      <NativeSelect
        label={label}
        required
        data-autofocus
        value={chosen ? name : ""}
        data={[{ value: "", label: "Choose a connection" }, ...choices]}
        description={connections && usable.length === 0 && "There is none yet. An admin adds them under Connections."}
        onChange={(event) => onChange(event.target.value)}
      />
      {holdsFiles(chosen) && (
        <TextInput
          label="Path inside it"
          value={path}
          placeholder={isTarget ? "exports/{run}" : undefined}
          description={isTarget ? "{run} becomes the run's time." : "A file or a folder."}
          onChange={({ target }) => onChange(target.value ? `${name}/${target.value}` : name)}
        />
      )}
    </Group>
  );
}
