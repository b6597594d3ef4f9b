import { Table as MantineTable, Text, UnstyledButton } from "@mantine/core";
import { useDebouncedValue } from "@mantine/hooks";
import { IconTableOff } from "@tabler/icons-react";
import { useQuery } from "@tanstack/react-query";
import { useState } from "react";
import { type Column, type DataSource, type Table, tableParams } from "../api/catalog";
import { api, unwrap } from "../api/client";
import { kindOf, NO_CONDITIONS, toStructured } from "../filter/conditions";
import { FilterBuilder } from "../filter/FilterBuilder";
import { CellValue } from "../parts/CellValue";
import { Dialog } from "../parts/dialogs";
import { Hint } from "../parts/Hint";
import { type GridColumn, PagedGrid, rowHeightFor } from "../parts/PagedGrid";
import { pageQuery, type RowPage, type RowSource } from "../parts/paging";
import { Await, EmptyState } from "../parts/states";
import { useKeptState } from "../parts/useKeptState";

type Row = (string | null)[];
interface Order {
  orderByColumn: string;
  ascending: boolean;
}

const MAX_CELL_LINES = 3;
const CHAR_WIDTH = 7.6;

/** HTTP header values are bytes, which the server decodes as UTF-8. */
const asHeader = (text: string) =>
  Array.from(new TextEncoder().encode(text), (byte) => String.fromCharCode(byte)).join("");

function tableRowSource(
  dataSource: DataSource,
  table: Table,
  filter: string,
  order: Order | undefined,
): RowSource<RowPage<Row> & { columns: Column[] }> {
  const { query, path } = tableParams(dataSource, table);
  const header = filter ? { "X-Archive-Subset-Parameters": asHeader(filter) } : {};
  return {
    key: ["rows", dataSource, table.key, filter, JSON.stringify(order ?? null)],
    async load(range, signal) {
      const params = { path, header, query: { ...query, ...range, ...order } };
      const data = await unwrap(
        api.GET(`/${dataSource.kind}/schemas/{schema}/tables/{table}/data`, { params, signal }),
      );
      const { columns, rows, total_count, total_is_estimate: isEstimate } = data;
      // The server's estimate ignores the filter, so only the rows up to this page are known to match.
      if (filter && isEstimate)
        return { columns, rows, total: range.offset + rows.length, isEstimate, isMinimum: true };
      return { columns, rows, total: total_count, isEstimate };
    },
  };
}

const linesOf = (value: string | null | undefined) => (value ?? "NULL").slice(0, 400).split("\n");

function widthOf(column: Column, index: number, sample: Row[]) {
  const lengths = sample.flatMap((row) => linesOf(row[index]).map((line) => line.length));
  // Numeric columns get a minimum width, because later rows tend to have larger numbers.
  const chars = Math.max(
    column.name.length + 2,
    Math.min(column.type_modifier.length, 16),
    kindOf(column) === "number" ? 9 : 0,
    ...lengths,
  );
  return Math.min(chars + 1, 56) * CHAR_WIDTH + 20;
}

export function Rows({ dataSource, table }: { dataSource: DataSource; table: Table }) {
  const [conditions, setConditions] = useKeptState("conditions", NO_CONDITIONS);
  const [order, setOrder] = useKeptState<Order | undefined>("order", undefined);
  const [opened, setOpened] = useState<Row>();
  const structured = toStructured(conditions);
  const [filter] = useDebouncedValue(structured.clauses.length ? JSON.stringify(structured) : "", 500);
  const source = tableRowSource(dataSource, table, filter, order);
  const firstPage = useQuery(pageQuery(source, 0));
  // The columns are kept in state, so that they remain available while a new filter loads or if it fails.
  const [columns, setColumns] = useState<Column[]>([]);
  if (firstPage.data && firstPage.data.columns !== columns) setColumns(firstPage.data.columns);

  const gridColumn = (column: Column, index: number): GridColumn<Row> => {
    const isAscending = order?.orderByColumn === column.name ? order.ascending : undefined;
    const title = (
      <UnstyledButton
        fz="inherit"
        w="100%"
        style={{ textAlign: "inherit" }}
        title={`Sort by ${column.name}`}
        onClick={() =>
          setOrder(isAscending === false ? undefined : { orderByColumn: column.name, ascending: !isAscending })
        }
      >
        <Text inherit truncate>
          {column.name}
          {isAscending !== undefined && (isAscending ? " ↑" : " ↓")}
        </Text>
        <Text inherit truncate c="dimmed" fw={400}>
          {column.type_modifier}
        </Text>
      </UnstyledButton>
    );
    return {
      title,
      width: widthOf(column, index, firstPage.data?.rows ?? []),
      isNumber: kindOf(column) === "number",
      sort: isAscending === undefined ? undefined : isAscending ? "ascending" : "descending",
      cell: (row) => <CellValue value={row[index]} />,
    };
  };
  const heightFor = (sample: Row[]) =>
    rowHeightFor(
      sample.flat().reduce((maxLines, value) => Math.max(maxLines, Math.min(MAX_CELL_LINES, linesOf(value).length)), 1),
    );

  return (
    <>
      <div className="bar">
        <div className="fill">
          <FilterBuilder columns={columns} value={conditions} onChange={setConditions} />
        </div>
      </div>
      <Await query={firstPage} label="Reading rows">
        {({ rows }) =>
          rows.length === 0 ? (
            <EmptyState
              icon={IconTableOff}
              title="No rows"
              hint={filter ? "No rows match. Change or remove a condition." : "This table is empty. Pick another."}
            />
          ) : (
            <PagedGrid
              key={JSON.stringify(source.key)}
              label={`Rows of ${table.key}`}
              noun="row"
              source={source}
              columns={columns.map(gridColumn)}
              rowHeight={heightFor(rows)}
              onOpen={setOpened}
            />
          )
        }
      </Await>
      {opened && (
        <Dialog title={`A row of ${table.key}`} size="xl" onClose={() => setOpened(undefined)}>
          <MantineTable layout="fixed">
            <MantineTable.Tbody>
              {columns.map((column, index) => (
                <MantineTable.Tr key={column.name}>
                  <MantineTable.Th scope="row" w="30%" style={{ verticalAlign: "top", overflowWrap: "anywhere" }}>
                    {column.name}
                    <Hint>{column.type_modifier}</Hint>
                  </MantineTable.Th>
                  <MantineTable.Td>
                    <CellValue value={opened[index]} wraps />
                  </MantineTable.Td>
                </MantineTable.Tr>
              ))}
            </MantineTable.Tbody>
          </MantineTable>
        </Dialog>
      )}
    </>
  );
}
