import { Checkbox, Text } from "@mantine/core";
import { IconColumns } from "@tabler/icons-react";
import { useState } from "react";
import { type Column, spelled, type Table, useTableDetails } from "../api/catalog";
import { SqlCondition } from "../filter/SqlCondition";
import { recordOf } from "../flows/model";
import { compact, listOf, toggled, without } from "../parts/collections";
import { Hint } from "../parts/Hint";
import { Await, Empty, Tag } from "../parts/states";
import { Checklist, Chooser } from "../parts/VirtualList";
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
  access,
  change,
  table,
  columns,
  primaryKey,
}: StepProps & { table: Table; columns: Column[]; primaryKey: string[] }) {
  const lines = access.exclude ?? [];
  const names = columns.map((column) => column.name);
  const [filterName, listName] = [entryName(catalog, access.filter, table), entryName(catalog, access.columns, table)];
  const only = access.columns?.[listName] && listOf(access.columns[listName]).map((name) => String(name).toLowerCase());
  const patternOf = (column: string) => lines.find((line) => isPattern(line) && excludes(catalog, line, table, column));
  const kept = names.filter(
    (name) =>
      (!only || only.includes(name.toLowerCase())) && !lines.some((line) => excludes(catalog, line, table, name)),
  );

  const toggle = (changed: string[], isOn: boolean) => {
    const next = toggled(kept, changed, isOn);
    const others = lines.filter((line) => isPattern(line) || tableOfColumn(catalog, line) !== table);
    const excludedHere = names
      .filter((name) => !next.includes(name) && !patternOf(name))
      .map((name) => `${table.key}.${spelled(name)}`);
    change({ exclude: [...others, ...excludedHere], columns: without(recordOf(access.columns), listName) });
  };
  const note = (column: Column) => (
    <>
      {primaryKey.includes(column.name) && <Tag tone="info">Key</Tag>}
      {patternOf(column.name) && <Tag tone="warn">Excluded by {patternOf(column.name)}</Tag>}
      <Hint className="clipped" w={200}>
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
        isLocked={(column) => !!patternOf(column.name)}
        onToggle={toggle}
      />
      <div className="scrolls" style={{ padding: 12, borderTop: "1px solid var(--line)", maxHeight: "45%" }}>
        <SqlCondition
          title="Rows that may be copied"
          hint="All others are left out, with every row that refers to them."
          columns={columns}
          sql={String(access.filter?.[filterName] ?? "")}
          onChange={(sql) => change({ filter: compact({ ...recordOf(access.filter), [filterName]: sql }) })}
        />
      </div>
    </>
  );
}

export function ColumnsStep(props: StepProps) {
  const { place, catalog, access, change } = props;
  const tables = tablesInFlow(catalog, access);
  const [table, setTable] = useState(baseTables(catalog, access)[0] ?? tables[0]);
  const details = useTableDetails(place, table);
  const owners = (access.exclude ?? []).filter((line) => !isPattern(line)).map((line) => tableOfColumn(catalog, line));
  const note = (listedTable: Table) => {
    const count = owners.filter((owner) => owner === listedTable).length;
    const only = access.columns?.[entryName(catalog, access.columns, listedTable)];
    return (
      <>
        {access.filter?.[entryName(catalog, access.filter, listedTable)] && <Tag tone="info">Filtered</Tag>}
        {count > 0 && <Tag tone="warn">{count} excluded</Tag>}
        {only && <Tag tone="warn">{listOf(only).length} kept</Tag>}
      </>
    );
  };
  if (!table)
    return <Empty icon={IconColumns} title="No table is chosen" hint="Go back a step, and tick the tables to copy." />;
  return (
    <>
      <div className="split fill">
        <div className="panel column">
          <Chooser label="tables" items={tables} nameOf={keyOf} note={note} current={table.key} onChoose={setTable} />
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
        label="Leave excluded columns out of the tables that are created, too"
        checked={access.exclude_columns_on_create === true}
        onChange={(event) => change({ exclude_columns_on_create: event.target.checked || undefined })}
      />
    </>
  );
}
