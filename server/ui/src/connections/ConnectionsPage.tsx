import { Anchor, Button, Group } from "@mantine/core";
import { IconDatabase } from "@tabler/icons-react";
import { Link } from "react-router";
import { connectionDataSource } from "../api/catalog";
import { api, useAction } from "../api/client";
import { type Connection, useConnections, useConnectionTypes, useRights } from "../api/queries";
import { explorerPath } from "../explorer/paths";
import { AddButton, EditMenu, RowActions, Search } from "../parts/controls";
import { Confirmation, useDialog } from "../parts/dialogs";
import { formatList, matchesSearch } from "../parts/format";
import { Page } from "../parts/Page";
import { QueryTable } from "../parts/PlainTable";
import { EmptyState, ErrorNotice, Notice, Tag } from "../parts/states";
import { useKeptState } from "../parts/useKeptState";
import { ConnectionDialog } from "./ConnectionDialog";
import { locationOf, typeLabel } from "./connectionTypes";

function Grants({ connection }: { connection: Connection }) {
  return (
    <Group gap={6}>
      {connection.shared ? "All users" : formatList(["Admins", ...(connection.users ?? [])])}
      {connection.read_only && <Tag tone="info">Read-only</Tag>}
      {connection.region && <Tag>Region {connection.region}</Tag>}
    </Group>
  );
}

export function ConnectionsPage() {
  const { isAdmin } = useRights();
  const types = useConnectionTypes().data;
  const [searchText, setSearchText] = useKeptState("search", "");
  const [open, dialog] = useDialog();
  const test = useAction((connection: Connection) =>
    api.POST("/connprofiles/testConnection", { body: { connection } }),
  );
  const add = isAdmin && <AddButton label="Add connection" onClick={() => open(ConnectionDialog, {})} />;
  const remove = ({ name }: Connection) =>
    open(Confirmation, {
      title: `Remove ${name}?`,
      text: "The stored address and credentials are deleted. The data itself is not affected.",
      confirmLabel: "Remove",
      onConfirm: () => api.DELETE("/connprofiles/{name}", { params: { path: { name } } }),
      invalidates: ["connections"],
    });
  const browse = (connection: Connection) => explorerPath(connectionDataSource(connection.name));
  const actions = (connection: Connection) => (
    <RowActions>
      {isAdmin && (
        <Button
          size="xs"
          variant="default"
          loading={test.isPending && test.variables === connection}
          onClick={() => test.mutate(connection)}
        >
          Test
        </Button>
      )}
      <Button size="xs" variant="default" component={Link} to={browse(connection)}>
        Browse
      </Button>
      {isAdmin && (
        <EditMenu
          name={connection.name}
          onEdit={() => open(ConnectionDialog, { existing: connection })}
          onRemove={() => remove(connection)}
        />
      )}
    </RowActions>
  );
  return (
    <Page
      title="Connections"
      hint="The databases, folders and buckets that flows may read and write."
      actions={
        <>
          <Search label="Search connections" value={searchText} onChange={setSearchText} />
          {add}
        </>
      }
    >
      {test.isSuccess && <Notice tone="good">{test.variables.name} works.</Notice>}
      <ErrorNotice error={test.error} />
      <div className="panel">
        <QueryTable
          label="Connections"
          query={useConnections()}
          filter={(connection) => matchesSearch(connection.name, searchText)}
          empty={
            <EmptyState
              icon={IconDatabase}
              title="No connections yet"
              hint={
                isAdmin
                  ? "Add the database to copy from, and then a database or a folder to copy to."
                  : "Ask an admin to add one, or to let you use one."
              }
            />
          }
          columns={[
            {
              title: "Name",
              cell: (connection) => (
                <Anchor component={Link} to={browse(connection)} fw={600}>
                  {connection.name}
                </Anchor>
              ),
            },
            { title: "Type", cell: (connection) => typeLabel(connection, types) },
            { title: "Location", cell: (connection) => <span className="mono">{locationOf(connection) || "–"}</span> },
            { title: "Who may use it", cell: (connection) => <Grants connection={connection} /> },
            { title: "", cell: actions },
          ]}
        />
      </div>
      {dialog}
    </Page>
  );
}
