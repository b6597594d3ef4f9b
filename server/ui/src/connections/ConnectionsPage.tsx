import { Anchor, Button, Group } from "@mantine/core";
import { IconDatabase } from "@tabler/icons-react";
import { useState } from "react";
import { Link } from "react-router";
import { sourcePlace } from "../api/catalog";
import { api, useAction } from "../api/client";
import { type Connection, useConnections, useRights } from "../api/queries";
import { explorerPath } from "../explorer/paths";
import { AddButton, EditMenu, RowActions, Search } from "../parts/controls";
import { Confirmation, useDialog } from "../parts/dialogs";
import { Page } from "../parts/Page";
import { Listing } from "../parts/PlainTable";
import { Empty, Failure, Notice, Tag } from "../parts/states";
import { matches, some } from "../parts/words";
import { ConnectionDialog } from "./ConnectionDialog";
import { kindLabel, locationOf } from "./kinds";

function Grants({ of }: { of: Connection }) {
  return (
    <Group gap={6}>
      {of.shared ? "All users" : some(["Admins", ...(of.users ?? [])])}
      {of.read_only && <Tag tone="info">Read-only</Tag>}
      {of.region && <Tag>Region {of.region}</Tag>}
    </Group>
  );
}

export function ConnectionsPage() {
  const { isAdmin } = useRights();
  const [sought, setSought] = useState("");
  const [open, dialog] = useDialog();
  const test = useAction((connection: Connection) =>
    api.POST("/connprofiles/testConnection", { body: { connection } }),
  );
  const add = isAdmin && <AddButton label="Add connection" onClick={() => open(ConnectionDialog, {})} />;
  const remove = ({ name }: Connection) =>
    open(Confirmation, {
      title: `Remove ${name}?`,
      text: "Its address and credentials are forgotten. The data behind it stays.",
      verb: "Remove",
      perform: () => api.DELETE("/connprofiles/{name}", { params: { path: { name } } }),
      stale: ["connections"],
    });
  const browse = (connection: Connection) => explorerPath(sourcePlace(connection.name));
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
        <EditMenu name={connection.name} onEdit={() => open(ConnectionDialog, { old: connection })} onRemove={() => remove(connection)} />
      )}
    </RowActions>
  );
  return (
    <Page
      title="Connections"
      hint="The databases, folders and buckets that flows may read and write."
      actions={
        <>
          <Search label="Search connections" value={sought} onChange={setSought} />
          {add}
        </>
      }
    >
      {test.isSuccess && <Notice tone="good">{test.variables.name} works.</Notice>}
      <Failure error={test.error} />
      <div className="panel">
        <Listing
          label="Connections"
          query={useConnections()}
          filter={(connection) => matches(connection.name, sought)}
          empty={
            <Empty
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
            { title: "Type", cell: kindLabel },
            { title: "Location", cell: (connection) => <span className="mono">{locationOf(connection) || "–"}</span> },
            { title: "Who may use it", cell: (connection) => <Grants of={connection} /> },
            { title: "", cell: actions },
          ]}
        />
      </div>
      {dialog}
    </Page>
  );
}
