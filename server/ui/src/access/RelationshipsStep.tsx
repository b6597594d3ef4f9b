import { Button, CloseButton, Group, NativeSelect, NumberInput, Text } from "@mantine/core";
import { IconLink, IconPlus } from "@tabler/icons-react";
import { useState } from "react";
import { quoteIfNeeded, splitName } from "../api/catalog";
import type { Relationship } from "../flows/model";
import { compact, parseNumber } from "../parts/collections";
import { Search } from "../parts/controls";
import { matchesSearch } from "../parts/format";
import { Hint } from "../parts/Hint";
import { PlainTable } from "../parts/PlainTable";
import { Await, EmptyState, Problems, Tag } from "../parts/states";
import { type StepProps, tableOfColumn } from "./definition";
import { columnReference, NewRelationship } from "./NewRelationship";
import { useSourceGraph } from "./useSourceGraph";

const CHILDREN_CHOICES = [
  { value: "selected", label: "If the parent is selected" },
  { value: "always", label: "Always" },
  { value: "never", label: "Never" },
];
const PARENTS_CHOICES = [
  { value: "required", label: "Always" },
  { value: "set_null", label: "No: set the key to NULL" },
];

interface Row {
  relationship: Relationship;
  parentName: string;
  isSelfReference: boolean;
  /** The position in `access.relationships`, or -1 if the flow has no entry for this foreign key. */
  index: number;
}

export function RelationshipsStep(props: StepProps) {
  const { catalog, access, change } = props;
  const [searchText, setSearchText] = useState("");
  const [isAdding, setAdding] = useState(false);
  const relationships = access.relationships ?? [];
  // Plan without the flow's relationships, so that the graph contains only the declared foreign keys.
  const plan = useSourceGraph({ ...props, access: {} }, { tables: access.tables, skip: access.skip });

  const sameName = (a: string, b: string) =>
    tableOfColumn(catalog, a) === tableOfColumn(catalog, b) && splitName(a).at(-1) === splitName(b).at(-1);
  const declared = (plan.data?.graph?.arrows ?? []).map((arrow): Row => {
    const child = columnReference(
      catalog.find(arrow.child)?.key ?? arrow.child,
      arrow.columns.split(", ").map(quoteIfNeeded),
    );
    const index = relationships.findIndex(
      (relationship) =>
        !relationship.when &&
        sameName(relationship.child, child) &&
        (!relationship.parent || tableOfColumn(catalog, relationship.parent) === catalog.find(arrow.parent)),
    );
    return {
      relationship: relationships[index] ?? { child },
      parentName: arrow.parent,
      isSelfReference: arrow.child === arrow.parent,
      index,
    };
  });
  const adjusted = new Set(declared.map((row) => row.index));
  const added = relationships
    .map((relationship, index): Row => ({
      relationship,
      index,
      parentName: relationship.parent ?? "(as declared)",
      isSelfReference:
        !!relationship.parent &&
        tableOfColumn(catalog, relationship.child) === tableOfColumn(catalog, relationship.parent),
    }))
    .filter((row) => !adjusted.has(row.index));
  const rows = [...added, ...declared];

  const defaultChildren = (row: Row) => (row.isSelfReference ? "never" : "selected");
  const set = ({ relationship, index }: Row, changes: Partial<Relationship>) => {
    const next = compact({ ...relationship, ...changes });
    change({
      relationships: relationships.toSpliced(
        index < 0 ? relationships.length : index,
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
          <span className="mono">{row.relationship.child}</span>
          {added.includes(row) && <Tag tone="info">Added</Tag>}
          {row.relationship.when && <Hint>when {row.relationship.when}</Hint>}
        </Group>
      ),
    },
    { title: "Refers to", cell: (row: Row) => <span className="mono">{row.parentName}</span> },
    {
      title: "Include child rows",
      width: 220,
      cell: (row: Row) => (
        <NativeSelect
          size="xs"
          aria-label={`Children of ${row.relationship.child}`}
          data={CHILDREN_CHOICES}
          value={row.relationship.children ?? defaultChildren(row)}
          onChange={({ target }) =>
            set(row, { children: target.value === defaultChildren(row) ? undefined : target.value })
          }
        />
      ),
    },
    {
      title: "Limit per parent",
      width: 120,
      cell: (row: Row) => (
        <NumberInput
          size="xs"
          aria-label={`Limit of ${row.relationship.child}`}
          placeholder="All"
          allowDecimal={false}
          allowNegative={false}
          value={row.relationship.limit ?? ""}
          onChange={(value) => set(row, { limit: parseNumber(value) })}
        />
      ),
    },
    {
      title: "Include the parent row",
      width: 220,
      cell: (row: Row) => (
        <NativeSelect
          size="xs"
          aria-label={`Parent of ${row.relationship.child}`}
          data={PARENTS_CHOICES}
          value={row.relationship.parents ?? "required"}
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
            aria-label={`Remove ${row.relationship.child}`}
            onClick={() => change({ relationships: relationships.toSpliced(row.index, 1) })}
          />
        ),
    },
  ];

  return (
    <div className="panel column fill">
      <div className="bar">
        <Search label="Search relationships" size="xs" w={260} value={searchText} onChange={setSearchText} />
        <Text c="dimmed" className="fill">
          Declared foreign keys are followed automatically. Add any relationships that the database does not declare.
        </Text>
        <Button size="xs" variant="default" leftSection={<IconPlus size={14} />} onClick={() => setAdding(true)}>
          Add relationship
        </Button>
      </div>
      <Await query={plan} label="Reading the foreign keys">
        {({ findings }) => (
          <div className="fill scrolls">
            <Problems problems={findings.filter((finding) => finding.is_error)} />
            {rows.length === 0 ? (
              <EmptyState
                icon={IconLink}
                title="These tables have no foreign keys"
                hint="Add a relationship for each column that refers to another table, so that subsets and masked keys follow it."
              />
            ) : (
              <PlainTable
                label="Relationships"
                rows={rows.filter((row) => matchesSearch(`${row.relationship.child} ${row.parentName}`, searchText))}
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
