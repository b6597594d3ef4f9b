import { Checkbox, Group, NativeSelect, TextInput } from "@mantine/core";
import { compact } from "../parts/collections";
import type { Flow, Replication } from "./model";

const SCHEMA_CHANGE_CHOICES = [
  { value: "apply", label: "Apply the change to the target" },
  { value: "ignore", label: "Keep the target's columns and names" },
  { value: "suspend", label: "Suspend the changed table" },
];
const ERROR_CHOICES = [
  { value: "suspend", label: "Suspend that table" },
  { value: "stop", label: "Stop the replication" },
];

interface Props {
  value: Flow["replicate"];
  onChange: (value: Flow["replicate"]) => void;
}

/** Edits a flow's `replicate`. The key turns replication on even if it is empty. */
export function ReplicationInputs({ value, onChange }: Props) {
  const field = (name: keyof Replication, defaultValue: string) => ({
    value: value?.[name] ?? defaultValue,
    onChange: (event: { target: { value: string } }) => onChange(compact({ ...value, [name]: event.target.value })),
  });
  return (
    <>
      <Checkbox
        label="Replicate"
        description="After the first copy, a run follows the changes of a PostgreSQL, MySQL or MariaDB source."
        checked={value !== undefined}
        onChange={(event) => onChange(event.target.checked ? {} : undefined)}
      />
      {value !== undefined && (
        <>
          <NativeSelect
            label="When the schema changes"
            data={SCHEMA_CHANGE_CHOICES}
            {...field("on_schema_change", "apply")}
          />
          <Group grow align="start">
            <NativeSelect label="When a table has an error" data={ERROR_CHOICES} {...field("on_error", "suspend")} />
            <TextInput
              label="Interval"
              description="The least time between rounds, as in 5s."
              {...field("interval", "")}
            />
          </Group>
        </>
      )}
    </>
  );
}
