import { Divider, NativeSelect, NumberInput, SimpleGrid, Stack, Text } from "@mantine/core";
import { IconSitemap } from "@tabler/icons-react";
import { useState } from "react";
import { type Column, useTableDetails } from "../api/catalog";
import { SqlCondition } from "../filter/SqlCondition";
import { recordOf, type Start } from "../flows/model";
import { compact, numberOf, without } from "../parts/collections";
import { Hint } from "../parts/Hint";
import { Await, Empty, Tag } from "../parts/states";
import { Checklist } from "../parts/VirtualList";
import { counted } from "../parts/words";
import { entryName, including, keyOf, type StepProps } from "./definition";

function StartForm({
  columns,
  start,
  onChange,
}: {
  columns: Column[];
  start: Start;
  onChange: (start: Start) => void;
}) {
  const set = (changes: Start) => onChange(compact({ ...start, ...changes }));
  const { group } = start;
  const count = (label: string, placeholder: string, value: number | undefined, put: (value?: number) => void) => (
    <NumberInput
      label={label}
      placeholder={placeholder}
      min={1}
      allowDecimal={false}
      allowNegative={false}
      value={value ?? ""}
      onChange={(next) => put(numberOf(next))}
    />
  );
  const setGroup = (changes: Start["group"]) => set({ group: compact({ ...group, ...changes }) });
  return (
    <Stack p="md" className="scrolls">
      <SqlCondition
        title="Which rows"
        hint="With no condition, the subset starts from every row."
        columns={columns}
        sql={String(start.where ?? "")}
        onChange={(where) => set({ where })}
      />
      <Divider />
      <div>
        <Text fw={600}>How many of them</Text>
        <Hint>All are optional. Each run draws the same rows.</Hint>
      </div>
      <SimpleGrid cols={3}>
        <NumberInput
          label="Percent"
          min={0}
          max={100}
          placeholder="100"
          value={start.percent ?? ""}
          onChange={(value) => set({ percent: numberOf(value) })}
        />
        {count("Every nth row", "1", start.every, (every) => set({ every }))}
        {count("At most so many rows", "No limit", start.limit, (limit) => set({ limit }))}
        <NativeSelect
          label="Group by"
          data={[{ value: "", label: "No groups" }, ...columns.map((column) => column.name)]}
          value={group?.by ?? ""}
          onChange={({ target }) => set({ group: target.value ? { rows: 10, ...group, by: target.value } : undefined })}
        />
        {group && count("Groups", "All", group.groups, (groups) => setGroup({ groups }))}
        {group && count("Rows of each group", "All", group.rows, (rows) => setGroup({ rows }))}
      </SimpleGrid>
    </Stack>
  );
}

export function BaseStep({ place, catalog, access, change }: StepProps) {
  const starts = recordOf(access.start);
  const bases = Object.keys(starts).flatMap((name) => catalog.find(name) ?? []);
  const [shownKey, setShownKey] = useState<string>();
  const shown = bases.find((table) => table.key === shownKey) ?? bases[0];
  const name = shown ? entryName(catalog, starts, shown) : "";
  const details = useTableDetails(place, shown);

  const toggle = (keys: string[], isOn: boolean) => {
    const names = keys.flatMap((key) => catalog.find(key) ?? []).map((table) => entryName(catalog, starts, table));
    if (!isOn) return change({ start: without(starts, ...names) });
    change({
      start: { ...starts, ...Object.fromEntries(names.map((name) => [name, starts[name] ?? {}])) },
      ...including(catalog, access, keys),
    });
    setShownKey(keys[0]);
  };

  return (
    <div className="split fill">
      <div className="panel column">
        <Checklist
          label="tables"
          items={catalog.tables}
          nameOf={keyOf}
          note={(table) => table.is_view && <Tag>View</Tag>}
          checked={bases.map(keyOf)}
          onToggle={toggle}
        />
      </div>
      <div className="panel column">
        {shown ? (
          <>
            <div className="bar bar-tall">
              {bases.length > 1 ? (
                <NativeSelect
                  aria-label="Base table"
                  size="xs"
                  data={bases.map(keyOf)}
                  value={shown.key}
                  onChange={(event) => setShownKey(event.target.value)}
                />
              ) : (
                <Text fw={650} className="clipped">
                  {shown.key}
                </Text>
              )}
              {details.data && <Text c="dimmed">about {counted(details.data.stats.rows, "row")}</Text>}
            </div>
            <Await query={details}>
              {({ columns }) => (
                <StartForm
                  key={name}
                  columns={columns}
                  start={starts[name] ?? {}}
                  onChange={(start) => change({ start: { ...starts, [name]: start } })}
                />
              )}
            </Await>
          </>
        ) : (
          <Empty
            icon={IconSitemap}
            title="Tick the table that the subset grows from"
            hint="Its rows bring the rows that belong to them, and every row that those refer to. To copy all rows, tick none and go on."
          />
        )}
      </div>
    </div>
  );
}
