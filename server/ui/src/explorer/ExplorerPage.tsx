import { Button, NativeSelect, TextInput } from "@mantine/core";
import { IconDatabase, IconTable } from "@tabler/icons-react";
import { Link, useNavigate, useSearchParams } from "react-router";
import { connectionDataSource, type DataSource, useCatalog } from "../api/catalog";
import { useArchives, useCollections, useConnections, useExtracts } from "../api/queries";
import { splitLocation, useIsFileConnection } from "../connections/connectionTypes";
import { Page } from "../parts/Page";
import { Await, EmptyState, Tag } from "../parts/states";
import { SelectList } from "../parts/VirtualList";
import { explorerPath } from "./paths";
import { RefreshButton } from "./RefreshButton";
import { TableView } from "./TableView";

function Tables({ dataSource, tableKey }: { dataSource: DataSource; tableKey: string | null }) {
  const navigate = useNavigate();
  return (
    <Await query={useCatalog(dataSource)} label="Reading the tables">
      {({ tables, find }) => {
        const table = find(tableKey ?? "");
        if (tables.length === 0)
          return (
            <div className="panel column fill">
              <EmptyState
                icon={IconTable}
                title="No tables"
                hint="Run a flow that writes here, or choose another data source."
              />
            </div>
          );
        return (
          <div className="split fill" style={{ "--first": "250px" } as React.CSSProperties}>
            <div className="panel column">
              <SelectList
                label="tables"
                items={tables}
                nameOf={(table) => table.key}
                note={(table) => table.is_view && <Tag>View</Tag>}
                current={table?.key}
                onChoose={(chosen) => void navigate(explorerPath(dataSource, chosen.key))}
              />
            </div>
            <div className="panel column">
              {table ? (
                <TableView key={explorerPath(dataSource, table.key)} dataSource={dataSource} table={table} />
              ) : (
                <EmptyState
                  icon={IconTable}
                  title="Pick a table"
                  hint="Its values are shown unmasked, exactly as they are stored. Each read is recorded in the audit log."
                />
              )}
            </div>
          </div>
        );
      }}
    </Await>
  );
}

export function ExplorerPage() {
  const navigate = useNavigate();
  const [search] = useSearchParams();
  const connections = useConnections().data;
  const sections: [string, DataSource["kind"], { id: string; name: string }[] | undefined][] = [
    ["Connections", "database", connections?.map(({ name }) => ({ id: name, name }))],
    ["Archives", "file", useArchives().data],
    ["Collections", "file/collections", useCollections().data],
    ["Extracts", "extract", useExtracts().data],
  ];
  const groups = sections.map(([group, kind, items = []]) => ({
    group,
    items: items.map(({ id, name }) => ({ value: explorerPath({ kind, id }), label: name })),
  }));
  const kind = sections.find((candidate) => candidate[1] === search.get("kind"))?.[1];
  const id = search.get("id");
  const dataSource = kind && id ? { kind, id } : undefined;
  const [name, path] = splitLocation(id ?? "");
  const hasPaths = useIsFileConnection(name) && kind === "database";
  const actions = (
    <>
      <NativeSelect
        aria-label="What to explore"
        w={280}
        value={kind ? explorerPath({ kind, id: name }) : "/explorer"}
        onChange={(event) => void navigate(event.target.value)}
        data={[
          { value: "/explorer", label: "Choose what to explore" },
          ...groups.filter((group) => group.items.length > 0),
        ]}
      />
      {hasPaths && (
        <TextInput
          key={id}
          aria-label="Path"
          placeholder="Type a path and press Enter"
          defaultValue={path}
          onKeyDown={({ key, currentTarget: { value } }) =>
            key === "Enter" && void navigate(explorerPath(connectionDataSource(value ? `${name}/${value}` : name)))
          }
        />
      )}
      {dataSource && <RefreshButton />}
    </>
  );
  return (
    <Page title="Explorer" actions={actions} fullHeight>
      {dataSource ? (
        <Tables dataSource={dataSource} tableKey={search.get("table")} />
      ) : (
        <div className="panel column fill">
          <EmptyState
            icon={IconDatabase}
            title="Browse a source, a copy or an archive"
            hint={
              connections?.length === 0
                ? "There are no connections yet."
                : "Choose a connection below, or any data source from the list at the top right."
            }
          >
            {connections?.length === 0 && (
              <Button component={Link} to="/connections" variant="default">
                Go to connections
              </Button>
            )}
            {connections?.slice(0, 5).map((connection) => (
              <Button
                key={connection.name}
                component={Link}
                to={explorerPath(connectionDataSource(connection.name))}
                variant="default"
                maw={220}
              >
                {connection.name}
              </Button>
            ))}
          </EmptyState>
        </div>
      )}
    </Page>
  );
}
