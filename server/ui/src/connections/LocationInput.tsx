import { Group, NativeSelect, TextInput } from "@mantine/core";
import { useConnections, useConnectionTypes } from "../api/queries";
import { splitLocation, typeLabel, useIsFileConnection } from "./connectionTypes";

interface Props {
  label: string;
  /** A connection name, optionally with a path: `NAME` or `NAME/PATH`. */
  value: string;
  isTarget?: boolean;
  onChange: (location: string) => void;
}

export function LocationInput({ label, value, isTarget, onChange }: Props) {
  const connections = useConnections().data;
  const types = useConnectionTypes().data;
  const [name, path] = splitLocation(value);
  const hasPaths = useIsFileConnection(name);
  const usable = connections?.filter((connection) => !isTarget || !connection.read_only) ?? [];
  const chosen = usable.find((connection) => connection.name === name);
  const choices = usable.map((connection) => ({
    value: connection.name,
    label: `${connection.name} (${typeLabel(connection, types)})`,
  }));
  return (
    <Group grow align="start">
      <NativeSelect
        label={label}
        required
        data-autofocus
        value={chosen ? name : ""}
        data={[{ value: "", label: "Choose a connection" }, ...choices]}
        description={
          connections && usable.length === 0 && "No connections are available. An admin can add one under Connections."
        }
        onChange={(event) => onChange(event.target.value)}
      />
      {chosen && hasPaths && (
        <TextInput
          label="Path"
          value={path}
          placeholder={isTarget ? "exports/{run}" : undefined}
          description={
            isTarget ? "{run} is replaced by the run's time and number." : "A file, a folder or an SQL dump."
          }
          onChange={({ target }) => onChange(target.value ? `${name}/${target.value}` : name)}
        />
      )}
    </Group>
  );
}
