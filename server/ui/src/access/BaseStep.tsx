import { Divider, NativeSelect, NumberInput, SimpleGrid, Stack, Text } from "@mantine/core";
import { IconSitemap } from "@tabler/icons-react";
import { useState } from "react";
import { type Column, useTableDetails } from "../api/catalog";
import type { Dialect } from "../filter/dialects";
import { SqlCondition } from "../filter/SqlCondition";
import { type Start, toRecord } from "../flows/model";
import { compact, parseNumber, without } from "../parts/collections";
import { formatCount } from "../parts/format";
import { Hint } from "../parts/Hint";
import { Await, EmptyState, Tag } from "../parts/states";
import { Checklist } from "../parts/VirtualList";
import { changesToInclude, entryName, keyOf, type StepProps } from "./definition";

function StartForm({
  columns,
  dialect,
  start,
  onChange,
}: {
  columns: Column[];
  dialect: Dialect;
  start: Start;
  onChange: (start: Start) => void;
}) {
  const set = (changes: Start) => onChange(compact({ ...start, ...changes }));
  const { group } = start;
  const countInput = (
    label: string,
    placeholder: string,
    value: number | undefined,
    onCountChange: (value?: number) => void,
  ) => (
    <NumberInput
      label={label}
      placeholder={placeholder}
      min={1}
      allowDecimal={false}
      allowNegative={false}
      value={value ?? ""}
      onChange={(next) => onCountChange(parseNumber(next))}
    />
  );
  const setGroup = (changes: Start["group"]) => set({ group: compact({ ...group, ...changes }) });
  return (
    <Stack p="md" className="scrolls">
      <SqlCondition
        title="Starting rows"
        hint="With no condition, the subset starts from every row."
        columns={columns}
        dialect={dialect}
        sql={String(start.where ?? "")}
        onChange={(where) => set({ where })}
      />
      <Divider />
      <div>
        <Text fw={600}>Sampling</Text>
        <Hint>All settings are optional. The sample is the same on every run.</Hint>
      </div>
      <SimpleGrid cols={{ base: 2, sm: 3 }}>
        <NumberInput
          label="Percent"
          min={0}
          max={100}
          placeholder="100"
          value={start.percent ?? ""}
          onChange={(value) => set({ percent: parseNumber(value) })}
        />
        {countInput("Every nth row", "1", start.every, (every) => set({ every }))}
        {countInput("Maximum rows", "No limit", start.limit, (limit) => set({ limit }))}
        <NativeSelect
          label="Group by"
          data={[{ value: "", label: "No groups" }, ...columns.map((column) => column.name)]}
          value={group?.by ?? ""}
          onChange={({ target }) => set({ group: target.value ? { rows: 10, ...group, by: target.value } : undefined })}
        />
        {group && countInput("Groups", "All", group.groups, (groups) => setGroup({ groups }))}
        {group && countInput("Rows per group", "All", group.rows, (rows) => setGroup({ rows }))}
      </SimpleGrid>
    </Stack>
  );
}

export function BaseStep({ dataSource, catalog, dialect, access, change }: StepProps) {
  const starts = toRecord(access.start);
  const baseTables = Object.keys(starts).flatMap((name) => catalog.find(name) ?? []);
  const [selectedKey, setSelectedKey] = useState<string>();
  const selected = baseTables.find((table) => table.key === selectedKey) ?? baseTables[0];
  const name = selected ? entryName(catalog, starts, selected) : "";
  const details = useTableDetails(dataSource, selected);

  const toggle = (keys: string[], isChecked: boolean) => {
    const names = keys.flatMap((key) => catalog.find(key) ?? []).map((table) => entryName(catalog, starts, table));
    if (!isChecked) return change({ start: without(starts, ...names) });
    change({
      start: { ...starts, ...Object.fromEntries(names.map((name) => [name, starts[name] ?? {}])) },
      ...changesToInclude(catalog, access, keys),
    });
    setSelectedKey(keys[0]);
  };

  return (
    <div className="split fill">
      <div className="panel column">
        <Checklist
          label="tables"
          items={catalog.tables}
          nameOf={keyOf}
          note={(table) => table.is_view && <Tag>View</Tag>}
          checked={baseTables.map(keyOf)}
          onToggle={toggle}
        />
      </div>
      <div className="panel column">
        {selected ? (
          <>
            <div className="bar bar-tall">
              {baseTables.length > 1 ? (
                <NativeSelect
                  aria-label="Base table"
                  size="xs"
                  data={baseTables.map(keyOf)}
                  value={selected.key}
                  onChange={(event) => setSelectedKey(event.target.value)}
                />
              ) : (
                <Text fw={650} className="clipped">
                  {selected.key}
                </Text>
              )}
              {details.data && <Text c="dimmed">about {formatCount(details.data.stats.rows, "row")}</Text>}
            </div>
            <Await query={details}>
              {({ columns }) => (
                <StartForm
                  key={name}
                  columns={columns}
                  dialect={dialect}
                  start={starts[name] ?? {}}
                  onChange={(start) => change({ start: { ...starts, [name]: start } })}
                />
              )}
            </Await>
          </>
        ) : (
          <EmptyState
            icon={IconSitemap}
            title="Tick the table that the subset starts from"
            hint="The subset contains its rows, their child rows, and every row that those refer to. To copy all rows, tick no table and choose Next."
          />
        )}
      </div>
    </div>
  );
}
