import { Checkbox, Text } from "@mantine/core";
import { IconColumns } from "@tabler/icons-react";
import { useState } from "react";
import { type Column, quoteIfNeeded, type Table, useTableDetails } from "../api/catalog";
import { SqlCondition } from "../filter/SqlCondition";
import { toRecord } from "../flows/model";
import { compact, toggled, toList, without } from "../parts/collections";
import { Hint } from "../parts/Hint";
import { Await, EmptyState, Tag } from "../parts/states";
import { Checklist, SelectList } from "../parts/VirtualList";
import {
  baseTables,
  entryName,
  excludes,
  isPattern,
  keyOf,
  type StepProps,
  tableOfColumn,
  tablesInFlow,
} from "./definition";

function TablePane({
  catalog,
  dialect,
  access,
  change,
  table,
  columns,
  primaryKey,
}: StepProps & { table: Table; columns: Column[]; primaryKey: string[] }) {
  const exclusions = access.exclude ?? [];
  const names = columns.map((column) => column.name);
  const filterName = entryName(catalog, access.filter, table);
  const listName = entryName(catalog, access.columns, table);
  const allowedColumns =
    access.columns?.[listName] && toList(access.columns[listName]).map((name) => String(name).toLowerCase());
  const excludingPattern = (column: string) =>
    exclusions.find((exclusion) => isPattern(exclusion) && excludes(catalog, exclusion, table, column));
  const kept = names.filter(
    (name) =>
      (!allowedColumns || allowedColumns.includes(name.toLowerCase())) &&
      !exclusions.some((exclusion) => excludes(catalog, exclusion, table, name)),
  );

  const toggle = (changed: string[], isChecked: boolean) => {
    const next = toggled(kept, changed, isChecked);
    const otherExclusions = exclusions.filter(
      (exclusion) => isPattern(exclusion) || tableOfColumn(catalog, exclusion) !== table,
    );
    const excludedHere = names
      .filter((name) => !next.includes(name) && !excludingPattern(name))
      .map((name) => `${table.key}.${quoteIfNeeded(name)}`);
    change({ exclude: [...otherExclusions, ...excludedHere], columns: without(toRecord(access.columns), listName) });
  };
  const note = (column: Column) => (
    <>
      {primaryKey.includes(column.name) && <Tag tone="info">Key</Tag>}
      {excludingPattern(column.name) && <Tag tone="warn">Excluded by {excludingPattern(column.name)}</Tag>}
      <Hint className="clipped" w={{ base: 70, sm: 200 }}>
        {column.type_modifier}
        {!column.nullable && ", not null"}
      </Hint>
    </>
  );
  return (
    <>
      <div className="bar bar-tall">
        <Text fw={650} className="clipped">
          {table.key}
        </Text>
        <Text c="dimmed">Columns that you untick are never read.</Text>
      </div>
      <Checklist
        label="columns"
        items={columns}
        nameOf={(column) => column.name}
        note={note}
        checked={kept}
        isLocked={(column) => !!excludingPattern(column.name)}
        onToggle={toggle}
      />
      <div className="scrolls" style={{ padding: 12, borderTop: "1px solid var(--line)", maxHeight: "45%" }}>
        <SqlCondition
          title="Row filter"
          hint="Rows that do not match are left out, and so is every row that refers to them."
          columns={columns}
          dialect={dialect}
          sql={String(access.filter?.[filterName] ?? "")}
          onChange={(sql) => change({ filter: compact({ ...toRecord(access.filter), [filterName]: sql }) })}
        />
      </div>
    </>
  );
}

export function ColumnsStep(props: StepProps) {
  const { dataSource, catalog, access, change } = props;
  const tables = tablesInFlow(catalog, access);
  const [table, setTable] = useState(baseTables(catalog, access)[0] ?? tables[0]);
  const details = useTableDetails(dataSource, table);
  const exclusionTables = (access.exclude ?? [])
    .filter((exclusion) => !isPattern(exclusion))
    .map((exclusion) => tableOfColumn(catalog, exclusion));
  const note = (listedTable: Table) => {
    const count = exclusionTables.filter((exclusionTable) => exclusionTable === listedTable).length;
    const allowedColumns = access.columns?.[entryName(catalog, access.columns, listedTable)];
    return (
      <>
        {access.filter?.[entryName(catalog, access.filter, listedTable)] && <Tag tone="info">Filtered</Tag>}
        {count > 0 && <Tag tone="warn">{count} excluded</Tag>}
        {allowedColumns && <Tag tone="warn">{toList(allowedColumns).length} kept</Tag>}
      </>
    );
  };
  if (!table)
    return (
      <EmptyState icon={IconColumns} title="No tables selected" hint="Go back a step, and tick the tables to copy." />
    );
  return (
    <>
      <div className="split fill">
        <div className="panel column">
          <SelectList
            label="tables"
            items={tables}
            nameOf={keyOf}
            note={note}
            current={table.key}
            onChoose={setTable}
          />
        </div>
        <div className="panel column">
          <Await query={details}>
            {({ columns, pk_info }) => (
              <TablePane
                key={table.key}
                {...props}
                table={table}
                columns={columns}
                primaryKey={pk_info?.columns ?? []}
              />
            )}
          </Await>
        </div>
      </div>
      <Checkbox
        label="Also omit excluded columns when creating tables"
        checked={access.exclude_columns_on_create === true}
        onChange={(event) => change({ exclude_columns_on_create: event.target.checked || undefined })}
      />
    </>
  );
}
