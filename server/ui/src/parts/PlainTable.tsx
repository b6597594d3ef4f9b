import { ActionIcon, Menu, Pagination, Table, Text, VisuallyHidden } from "@mantine/core";
import { IconDots } from "@tabler/icons-react";
import { type ReactNode, useState } from "react";
import { figure } from "./words";

export const PAGE_ROWS = 50;

export interface PlainColumn<Row> {
  /** Empty for a row's actions. */
  title: string;
  cell?: (row: Row) => ReactNode;
  /** In place of `cell`. */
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

export function PlainTable<Row>({ label, rows, columns }: { label: string; rows: Row[]; columns: PlainColumn<Row>[] }) {
  const [wanted, setPage] = useState(0);
  const pages = Math.ceil(rows.length / PAGE_ROWS);
  const page = Math.max(0, Math.min(wanted, pages - 1));
  const classOf = (column: PlainColumn<Row>) =>
    column.count || column.isNumber || !column.title ? "number" : undefined;
  return (
    <>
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
          {rows.slice(page * PAGE_ROWS, (page + 1) * PAGE_ROWS).map((row, place) => (
            <Table.Tr key={page * PAGE_ROWS + place}>
              {columns.map((column, index) => (
                <Table.Td key={index} className={classOf(column)}>
                  {column.count ? figure(column.count(row)) : column.cell?.(row)}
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
      <Pager page={page} pages={pages} onChange={setPage} />
    </>
  );
}

export function RowMenu({ name, children }: { name: string; children: ReactNode }) {
  return (
    <Menu>
      <Menu.Target>
        <ActionIcon
          variant="subtle"
          color="gray"
          c="var(--mantine-color-text)"
          size={30}
          aria-label={`Actions for ${name}`}
          style={{ verticalAlign: "middle" }}
        >
          <IconDots size={17} />
        </ActionIcon>
      </Menu.Target>
      <Menu.Dropdown>{children}</Menu.Dropdown>
    </Menu>
  );
}
