import { Button, CloseButton, Group, NativeSelect, NumberInput, Text } from "@mantine/core";
import { IconLink, IconPlus } from "@tabler/icons-react";
import { useState } from "react";
import { partsOf, spelled } from "../api/catalog";
import type { Relationship } from "../flows/model";
import { compact, numberOf } from "../parts/collections";
import { Search } from "../parts/controls";
import { Hint } from "../parts/Hint";
import { PlainTable } from "../parts/PlainTable";
import { Await, Empty, Problems, Tag } from "../parts/states";
import { matches } from "../parts/words";
import { type StepProps, tableOfColumn } from "./definition";
import { columnsName, NewRelationship } from "./NewRelationship";
import { useSourceGraph } from "./useSourceGraph";

const CHILDREN = [
  { value: "selected", label: "If the parent is selected" },
  { value: "always", label: "Always" },
  { value: "never", label: "Never" },
];
const PARENTS = [
  { value: "required", label: "Always" },
  { value: "set_null", label: "No: set the key to NULL" },
];

interface Row {
  line: Relationship;
  parentName: string;
  isToItself: boolean;
  /** In `relationships`, if it is there. */
  index: number;
}

export function RelationshipsStep(props: StepProps) {
  const { catalog, access, change } = props;
  const [sought, setSought] = useState("");
  const [isAdding, setAdding] = useState(false);
  const lines = access.relationships ?? [];
  // The flow's own lines are left out, so that the graph has the declared keys alone.
  const plan = useSourceGraph({ ...props, access: {} }, { tables: access.tables, skip: access.skip });

  const sameName = (a: string, b: string) =>
    tableOfColumn(catalog, a) === tableOfColumn(catalog, b) && partsOf(a).at(-1) === partsOf(b).at(-1);
  const declared = (plan.data?.graph?.arrows ?? []).map((arrow): Row => {
    const child = columnsName(catalog.find(arrow.child)?.key ?? arrow.child, arrow.columns.split(", ").map(spelled));
    const index = lines.findIndex(
      (line) =>
        !line.when &&
        sameName(line.child, child) &&
        (!line.parent || tableOfColumn(catalog, line.parent) === catalog.find(arrow.parent)),
    );
    return {
      line: lines[index] ?? { child },
      parentName: arrow.parent,
      isToItself: arrow.child === arrow.parent,
      index,
    };
  });
  const adjusted = new Set(declared.map((row) => row.index));
  const added = lines
    .map((line, index): Row => ({
      line,
      index,
      parentName: line.parent ?? "(as declared)",
      isToItself: !!line.parent && tableOfColumn(catalog, line.child) === tableOfColumn(catalog, line.parent),
    }))
    .filter((row) => !adjusted.has(row.index));
  const rows = [...added, ...declared];

  const usualChildren = (row: Row) => (row.isToItself ? "never" : "selected");
  const set = ({ line, index }: Row, changes: Partial<Relationship>) => {
    const next = compact({ ...line, ...changes });
    change({
      relationships: lines.toSpliced(
        index < 0 ? lines.length : index,
        1,
        ...(Object.keys(next).length > 1 ? [next] : []),
      ),
    });
  };
  const columns = [
    {
      title: "Child",
      cell: (row: Row) => (
        <Group gap={8}>
          <span className="mono">{row.line.child}</span>
          {added.includes(row) && <Tag tone="info">Added</Tag>}
          {row.line.when && <Hint>when {row.line.when}</Hint>}
        </Group>
      ),
    },
    { title: "Refers to", cell: (row: Row) => <span className="mono">{row.parentName}</span> },
    {
      title: "A parent brings its children",
      width: 220,
      cell: (row: Row) => (
        <NativeSelect
          size="xs"
          aria-label={`Children of ${row.line.child}`}
          data={CHILDREN}
          value={row.line.children ?? usualChildren(row)}
          onChange={({ target }) =>
            set(row, { children: target.value === usualChildren(row) ? undefined : target.value })
          }
        />
      ),
    },
    {
      title: "At most, for each parent",
      width: 120,
      cell: (row: Row) => (
        <NumberInput
          size="xs"
          aria-label={`Limit of ${row.line.child}`}
          placeholder="All"
          allowDecimal={false}
          allowNegative={false}
          value={row.line.limit ?? ""}
          onChange={(value) => set(row, { limit: numberOf(value) })}
        />
      ),
    },
    {
      title: "A child brings its parent",
      width: 220,
      cell: (row: Row) => (
        <NativeSelect
          size="xs"
          aria-label={`Parent of ${row.line.child}`}
          data={PARENTS}
          value={row.line.parents ?? "required"}
          onChange={({ target }) => set(row, { parents: target.value === "required" ? undefined : target.value })}
        />
      ),
    },
    {
      title: "",
      width: 50,
      cell: (row: Row) =>
        added.includes(row) && (
          <CloseButton
            aria-label={`Remove ${row.line.child}`}
            onClick={() => change({ relationships: lines.toSpliced(row.index, 1) })}
          />
        ),
    },
  ];

  return (
    <div className="panel column fill">
      <div className="bar">
        <Search label="Search relationships" size="xs" w={260} value={sought} onChange={setSought} />
        <Text c="dimmed" className="fill">
          Declared foreign keys are followed by themselves. Add those that only the application knows.
        </Text>
        <Button size="xs" variant="default" leftSection={<IconPlus size={14} />} onClick={() => setAdding(true)}>
          Add relationship
        </Button>
      </div>
      <Await query={plan} label="Reading the foreign keys">
        {({ findings }) => (
          <div className="fill scrolls">
            <Problems of={findings.filter((finding) => finding.is_error)} />
            {rows.length === 0 ? (
              <Empty
                icon={IconLink}
                title="These tables have no foreign keys"
                hint="Add a relationship for each column that refers to another table, so that subsets and masked keys follow it."
              />
            ) : (
              <PlainTable
                label="Relationships"
                rows={rows.filter((row) => matches(`${row.line.child} ${row.parentName}`, sought))}
                columns={columns}
              />
            )}
          </div>
        )}
      </Await>
      {isAdding && <NewRelationship {...props} onClose={() => setAdding(false)} />}
    </div>
  );
}
