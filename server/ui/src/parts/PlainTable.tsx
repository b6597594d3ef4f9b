import { Pagination, Table, Text, VisuallyHidden } from "@mantine/core";
import type { ReactNode } from "react";
import { formatNumber } from "./format";
import { Await, type Query } from "./states";
import { useKeptState } from "./useKeptState";

export const PAGE_ROWS = 50;

export interface PlainColumn<Row> {
  /** The title is empty for the column that holds a row's actions. */
  title: string;
  cell?: (row: Row) => ReactNode;
  /** Use this instead of `cell` to show a formatted number. */
  count?: (row: Row) => number | null | undefined;
  isNumber?: boolean;
  width?: number | string;
}

export function Pager({ page, pages, onChange }: { page: number; pages: number; onChange: (page: number) => void }) {
  if (pages < 2) return null;
  return (
    <Pagination
      size="sm"
      p="xs"
      value={page + 1}
      total={pages}
      onChange={(next) => onChange(next - 1)}
      getControlProps={(control) => ({ "aria-label": `${control} page` })}
    />
  );
}

interface Props<Row> {
  label: string;
  rows: Row[];
  columns: PlainColumn<Row>[];
}

export function PlainTable<Row>({ label, rows, columns }: Props<Row>) {
  const [requestedPage, setRequestedPage] = useKeptState(`page of ${label}`, 0);
  const pages = Math.ceil(rows.length / PAGE_ROWS);
  const page = Math.max(0, Math.min(requestedPage, pages - 1));
  const classOf = (column: PlainColumn<Row>) =>
    column.count || column.isNumber || !column.title ? "number" : undefined;
  return (
    <div className="table-frame">
      <Table className="plain-table" aria-label={label} horizontalSpacing="sm" verticalSpacing={8}>
        <Table.Thead>
          <Table.Tr>
            {columns.map((column, index) => (
              <Table.Th
                key={index}
                className={classOf(column)}
                ta={column.count || column.isNumber ? "right" : undefined}
                w={column.width}
              >
                {column.title || <VisuallyHidden>Actions</VisuallyHidden>}
              </Table.Th>
            ))}
          </Table.Tr>
        </Table.Thead>
        <Table.Tbody>
          {rows.slice(page * PAGE_ROWS, (page + 1) * PAGE_ROWS).map((row, rowIndex) => (
            <Table.Tr key={page * PAGE_ROWS + rowIndex}>
              {columns.map((column, index) => (
                <Table.Td key={index} className={classOf(column)} data-title={column.title || undefined}>
                  <div>{column.count ? formatNumber(column.count(row)) : column.cell?.(row)}</div>
                </Table.Td>
              ))}
            </Table.Tr>
          ))}
        </Table.Tbody>
      </Table>
      {rows.length === 0 && (
        <Text c="dimmed" p="md">
          Nothing matches.
        </Text>
      )}
      <Pager page={page} pages={pages} onChange={setRequestedPage} />
    </div>
  );
}

interface QueryTableProps<Row> extends Omit<Props<Row>, "rows"> {
  query: Query<Row[]>;
  /** Shown when the query returns no rows. It is not shown when `filter` hides all of them. */
  empty?: ReactNode;
  filter?: (row: Row) => boolean;
}

/** A table for a query that returns its whole list at once. */
export function QueryTable<Row>({ query, empty, filter = () => true, ...table }: QueryTableProps<Row>) {
  return (
    <Await query={query}>
      {(rows) => (rows.length === 0 && empty ? empty : <PlainTable rows={rows.filter(filter)} {...table} />)}
    </Await>
  );
}
