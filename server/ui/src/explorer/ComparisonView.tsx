import { Anchor, Stack, Text } from "@mantine/core";
import { useState } from "react";
import type { TableComparison } from "../api/engine";
import { CellValue } from "../parts/CellValue";
import { Dialog } from "../parts/dialogs";
import { formatCount, formatNumber, humanise } from "../parts/format";
import { Section } from "../parts/Page";
import { PlainTable } from "../parts/PlainTable";
import { Notice, Tag } from "../parts/states";

const KIND_LABELS: Record<string, string> = { only_in_a: "Only in A", only_in_b: "Only in B" };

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
  const title = differing.length
    ? `Differences in ${formatNumber(differing.length)} of ${formatCount(tables.length, "table")}`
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
              table.is_equal ? (
                table.name
              ) : (
                <Anchor component="button" fw={600} ta="left" onClick={() => setOpened(table)}>
                  {table.name}
                </Anchor>
              ),
          },
          {
            title: "Result",
            cell: (table) =>
              table.is_equal ? (
                <Tag tone="good">Equal</Tag>
              ) : (
                <Tag tone="warn">{table.schema_differences.length ? "Schema differs" : "Rows differ"}</Tag>
              ),
          },
          { title: "Rows in A", count: (table) => table.rows_in_a },
          { title: "Rows in B", count: (table) => table.rows_in_b },
          { title: "Equal", count: (table) => table.equal },
          { title: "Changed", count: (table) => table.changed },
          { title: "Only in A", count: (table) => table.only_in_a },
          { title: "Only in B", count: (table) => table.only_in_b },
          { title: "Duplicate keys", count: (table) => table.duplicate_keys },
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
