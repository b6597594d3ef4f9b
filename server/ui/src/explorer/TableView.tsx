import { SegmentedControl, Text } from "@mantine/core";
import { IconEyeOff } from "@tabler/icons-react";
import { useState } from "react";
import { type DataSource, type Table, useTableDetails } from "../api/catalog";
import { useRights } from "../api/queries";
import { Await, EmptyState, Notice, Tag } from "../parts/states";
import { SelectList } from "../parts/VirtualList";
import { Rows } from "./Rows";

function Structure({ dataSource, table }: { dataSource: DataSource; table: Table }) {
  return (
    <Await query={useTableDetails(dataSource, table)}>
      {({ columns, pk_info, status }) => (
        <>
          {status !== "OK" && <Notice tone="warn">{status}</Notice>}
          <SelectList
            label="columns"
            items={columns}
            nameOf={(column) => column.name}
            note={(column) => (
              <>
                {pk_info?.columns.includes(column.name) && <Tag tone="info">Primary key</Tag>}
                <Text className="mono clipped" w="35%">
                  {column.type_modifier}
                </Text>
                <Text c="dimmed" w={110} visibleFrom="sm">
                  {column.nullable ? "May be NULL" : "Not NULL"}
                </Text>
              </>
            )}
          />
        </>
      )}
    </Await>
  );
}

export function TableView({ dataSource, table }: { dataSource: DataSource; table: Table }) {
  const { canReadRows } = useRights();
  const [view, setView] = useState(canReadRows ? "Rows" : "Columns");
  return (
    <>
      <div className="bar">
        <Text fw={650} className="fill clipped">
          {table.key}
        </Text>
        <SegmentedControl size="xs" aria-label="View" data={["Rows", "Columns"]} value={view} onChange={setView} />
      </div>
      {view === "Columns" ? (
        <Structure dataSource={dataSource} table={table} />
      ) : canReadRows ? (
        <Rows dataSource={dataSource} table={table} />
      ) : (
        <EmptyState
          icon={IconEyeOff}
          title="You may not see real values"
          hint="This requires the “See real values” right. Ask an admin for it."
        />
      )}
    </>
  );
}
