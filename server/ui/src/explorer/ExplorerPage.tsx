import { Button, NativeSelect, TextInput } from "@mantine/core";
import { IconDatabase, IconTable } from "@tabler/icons-react";
import { Link, useNavigate, useSearchParams } from "react-router";
import { type Place, sourcePlace, useCatalog } from "../api/catalog";
import { useArchives, useCollections, useConnections, useExtracts } from "../api/queries";
import { holdsFiles, splitPlace } from "../connections/kinds";
import { Page } from "../parts/Page";
import { Await, Empty, Tag } from "../parts/states";
import { Chooser } from "../parts/VirtualList";
import { explorerPath } from "./paths";
import { TableView } from "./TableView";

function Tables({ place, tableKey }: { place: Place; tableKey: string | null }) {
  const navigate = useNavigate();
  return (
    <Await query={useCatalog(place)} label="Reading the tables">
      {({ tables, find }) => {
        const table = find(tableKey ?? "");
        if (tables.length === 0)
          return (
            <div className="panel column fill">
              <Empty
                icon={IconTable}
                title="It has no tables"
                hint="Run a flow that has it as its target, or choose another."
              />
            </div>
          );
        return (
          <div className="split fill" style={{ "--first": "250px" } as React.CSSProperties}>
            <div className="panel column">
              <Chooser
                label="tables"
                items={tables}
                nameOf={(table) => table.key}
                note={(table) => table.is_view && <Tag>View</Tag>}
                current={table?.key}
                onChoose={(chosen) => void navigate(explorerPath(place, chosen.key))}
              />
            </div>
            <div className="panel column">
              {table ? (
                <TableView key={explorerPath(place, table.key)} place={place} table={table} />
              ) : (
                <Empty
                  icon={IconTable}
                  title="Pick a table"
                  hint="Its values are shown unmasked, exactly as they are stored. Each read goes into the audit log."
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
  const shelves: [string, Place["shelf"], { id: string; name: string }[] | undefined][] = [
    ["Connections", "database", connections?.map(({ name }) => ({ id: name, name }))],
    ["Archives", "file", useArchives().data],
    ["Collections", "file/collections", useCollections().data],
    ["Extracts", "extract", useExtracts().data],
  ];
  const groups = shelves.map(([group, shelf, items = []]) => ({
    group,
    items: items.map(({ id, name }) => ({ value: explorerPath({ shelf, id }), label: name })),
  }));
  const [shelf, id] = [shelves.find((candidate) => candidate[1] === search.get("shelf"))?.[1], search.get("id")];
  const place = shelf && id ? { shelf, id } : undefined;
  const [name, path] = splitPlace(id ?? "");
  const hasPaths = shelf === "database" && holdsFiles(connections?.find((connection) => connection.name === name));
  const actions = (
    <>
      <NativeSelect
        aria-label="What to explore"
        w={280}
        value={shelf ? explorerPath({ shelf, id: name }) : "/explorer"}
        onChange={(event) => void navigate(event.target.value)}
        data={[
          { value: "/explorer", label: "Choose what to explore" },
          ...groups.filter((group) => group.items.length > 0),
        ]}
      />
      {hasPaths && (
        <TextInput
          key={id}
          aria-label="Path inside it"
          placeholder="Path inside it, then Enter"
          defaultValue={path}
          onKeyDown={({ key, currentTarget: { value } }) =>
            key === "Enter" && void navigate(explorerPath(sourcePlace(value ? `${name}/${value}` : name)))
          }
        />
      )}
    </>
  );
  return (
    <Page title="Explorer" actions={actions} fills>
      {place ? (
        <Tables place={place} tableKey={search.get("table")} />
      ) : (
        <div className="panel column fill">
          <Empty
            icon={IconDatabase}
            title="Look into a source, a copy or an archive"
            hint={
              connections?.length === 0
                ? "There is no connection to look into yet."
                : "Choose one here, or any other at the top right."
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
                to={explorerPath(sourcePlace(connection.name))}
                variant="default"
                maw={220}
              >
                {connection.name}
              </Button>
            ))}
          </Empty>
        </div>
      )}
    </Page>
  );
}
