import { Anchor, Group, Stack, Text } from "@mantine/core";
import { useState } from "react";
import type { TableComparison } from "../api/engine";
import { CellValue } from "../parts/CellValue";
import { Dialog } from "../parts/dialogs";
import { formatCount, formatNumber, humanise } from "../parts/format";
import { Section } from "../parts/Page";
import { PlainTable } from "../parts/PlainTable";
import { Notice, Tag } from "../parts/states";

const KIND_LABELS: Record<string, string> = { only_in_a: "Only in A", only_in_b: "Only in B" };

/** Returns "A" or "B" if only that side has the table. Its rows are then not counted. */
const onlySideOf = (table: TableComparison) =>
  /^the table is only in ([AB])$/.exec(table.schema_differences[0] ?? "")?.[1];

function Result({ table }: { table: TableComparison }) {
  const side = onlySideOf(table);
  if (side) return <Tag tone="warn">Table only in {side}</Tag>;
  const hasEqualRows = table.equal === table.rows_in_a && table.equal === table.rows_in_b;
  return (
    <Group gap={6}>
      {table.is_equal && <Tag tone="good">{table.schema_differences.length ? "Equal rows" : "Equal"}</Tag>}
      {!hasEqualRows && <Tag tone="warn">Rows differ</Tag>}
      {table.schema_differences.length > 0 && <Tag tone={table.is_equal ? "info" : "warn"}>Schema differs</Tag>}
    </Group>
  );
}

const countColumn = (title: string, count: (table: TableComparison) => number) => ({
  title,
  count: (table: TableComparison) => (onlySideOf(table) ? undefined : count(table)),
});

function Differences({ table }: { table: TableComparison }) {
  const rows = table.examples.flatMap((example) =>
    (example.cells.length ? example.cells : [undefined]).map((cell) => ({ ...example, cell })),
  );
  return (
    <Stack gap="xs">
      <Text c="dimmed">
        {table.key.length
          ? `Rows are matched by ${table.key.join(", ")}.`
          : "The table has no key, so whole rows are compared."}
      </Text>
      {table.schema_differences.map((line) => (
        <Notice key={line} tone="warn">
          {line}
        </Notice>
      ))}
      {table.changed_columns.length > 0 && (
        <Text>
          Changed: {table.changed_columns.map(([name, count]) => `${name} in ${formatCount(count, "row")}`).join(", ")}.
        </Text>
      )}
      {rows.length > 0 && (
        <Section title={`Values of ${formatCount(table.examples.length, "difference")}`}>
          <PlainTable
            label="Differences"
            rows={rows}
            columns={[
              {
                title: "Row",
                cell: ({ key }) => (
                  <CellValue value={key.map(([name, value]) => `${name} = ${value ?? "NULL"}`).join(", ")} wraps />
                ),
              },
              {
                title: "Kind",
                cell: ({ kind }) => (
                  <Tag tone={kind === "changed" ? "warn" : "info"}>{KIND_LABELS[kind] ?? humanise(kind)}</Tag>
                ),
              },
              { title: "Column", cell: ({ cell }) => cell?.[0] },
              { title: "In A", cell: ({ cell }) => cell && <CellValue value={cell[1]} wraps /> },
              { title: "In B", cell: ({ cell }) => cell && <CellValue value={cell[2]} wraps /> },
            ]}
          />
        </Section>
      )}
    </Stack>
  );
}

export function ComparisonView({ tables }: { tables: TableComparison[] }) {
  const [opened, setOpened] = useState<TableComparison>();
  const differing = tables.filter((table) => !table.is_equal);
  const otherSchemas = tables.filter((table) => table.schema_differences.length > 0);
  const title = differing.length
    ? `Differences in ${formatNumber(differing.length)} of ${formatCount(tables.length, "table")}`
    : otherSchemas.length
      ? `Equal rows, but the schema differs in ${formatNumber(otherSchemas.length)} of ${formatCount(tables.length, "table")}`
      : `No differences in ${formatCount(tables.length, "table")}`;
  return (
    <Section title={title}>
      <PlainTable
        label="Comparison"
        rows={[...differing, ...tables.filter((table) => table.is_equal)]}
        columns={[
          {
            title: "Table",
            cell: (table) =>
              onlySideOf(table) || (table.is_equal && table.schema_differences.length === 0) ? (
                table.name
              ) : (
                <Anchor component="button" fw={600} ta="left" onClick={() => setOpened(table)}>
                  {table.name}
                </Anchor>
              ),
          },
          { title: "Result", cell: (table) => <Result table={table} /> },
          countColumn("Rows in A", (table) => table.rows_in_a),
          countColumn("Rows in B", (table) => table.rows_in_b),
          countColumn("Equal", (table) => table.equal),
          countColumn("Changed", (table) => table.changed),
          countColumn("Only in A", (table) => table.only_in_a),
          countColumn("Only in B", (table) => table.only_in_b),
          countColumn("Duplicate keys", (table) => table.duplicate_keys),
        ]}
      />
      {opened && (
        <Dialog title={`Differences in ${opened.name}`} size={1100} onClose={() => setOpened(undefined)}>
          <Differences table={opened} />
        </Dialog>
      )}
    </Section>
  );
}
