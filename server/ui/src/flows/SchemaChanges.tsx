import type { Report } from "../api/engine";
import { capitalise } from "../parts/format";
import { PlainTable } from "../parts/PlainTable";
import { Tag } from "../parts/states";

const TONES = { add: "good", drop: "bad", rebuild: "warn", alter: "warn" } as const;

export const schemaChangesOf = (report: Report | null | undefined) =>
  report?.targets.flatMap(({ target, schema_changes = [] }) =>
    schema_changes.map((change) => ({ ...change, target })),
  ) ?? [];

/** Lists how a run changes the objects that its targets already have. */
export function SchemaChanges({ report }: { report: Report }) {
  type Change = ReturnType<typeof schemaChangesOf>[number];
  const targetColumn = { title: "Target", cell: (change: Change) => change.target };
  return (
    <PlainTable<Change>
      label="Schema changes"
      rows={schemaChangesOf(report)}
      columns={[
        { title: "Object", cell: (change) => change.object },
        { title: "Change", cell: ({ action }) => <Tag tone={TONES[action]}>{capitalise(action)}</Tag> },
        { title: "Why", cell: (change) => change.reasons.join(", ") },
        ...(report.targets.length > 1 ? [targetColumn] : []),
      ]}
    />
  );
}
