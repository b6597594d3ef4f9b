import { Anchor, Button, Group, Menu } from "@mantine/core";
import { IconDatabase, IconPlus } from "@tabler/icons-react";
import { useState } from "react";
import { Link } from "react-router";
import { sourcePlace } from "../api/catalog";
import { api, useAction } from "../api/client";
import { type Connection, useConnections, useRights } from "../api/queries";
import { explorerPath } from "../explorer/paths";
import { useConfirmation } from "../parts/dialogs";
import { Page, Search } from "../parts/Page";
import { PlainTable, RowMenu } from "../parts/PlainTable";
import { Await, Empty, Failure, Notice, Tag } from "../parts/states";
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
  const [edited, setEdited] = useState<{ old?: Connection }>();
  const [ask, confirmation] = useConfirmation();
  const test = useAction((connection: Connection) =>
    api.POST("/connprofiles/testConnection", { body: { connection } }),
  );
  const add = isAdmin && (
    <Button leftSection={<IconPlus size={16} />} onClick={() => setEdited({})}>
      Add connection
    </Button>
  );
  const remove = ({ name }: Connection) =>
    ask({
      title: `Remove ${name}?`,
      text: "Its address and credentials are forgotten. The data behind it stays.",
      verb: "Remove",
      perform: () => api.DELETE("/connprofiles/{name}", { params: { path: { name } } }),
      stale: ["connections"],
    });
  const browse = (own: Connection) => explorerPath(sourcePlace(own.name));
  const actions = (own: Connection) => (
    <Group gap={6} justify="end" wrap="nowrap">
      {isAdmin && (
        <Button
          size="xs"
          variant="default"
          loading={test.isPending && test.variables === own}
          onClick={() => test.mutate(own)}
        >
          Test
        </Button>
      )}
      <Button size="xs" variant="default" component={Link} to={browse(own)}>
        Browse
      </Button>
      {isAdmin && (
        <RowMenu name={own.name}>
          <Menu.Item onClick={() => setEdited({ old: own })}>Edit</Menu.Item>
          <Menu.Item color="red" onClick={() => remove(own)}>
            Remove
          </Menu.Item>
        </RowMenu>
      )}
    </Group>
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
        <Await query={useConnections()}>
          {(connections) =>
            connections.length === 0 ? (
              <Empty
                icon={IconDatabase}
                title="No connections yet"
                hint={
                  isAdmin
                    ? "Add the database to copy from, and then a database or a folder to copy to."
                    : "Ask an admin to add one, or to let you use one."
                }
              />
            ) : (
              <PlainTable
                label="Connections"
                rows={connections.filter((own) => matches(own.name, sought))}
                columns={[
                  {
                    title: "Name",
                    cell: (own) => (
                      <Anchor component={Link} to={browse(own)} fw={600}>
                        {own.name}
                      </Anchor>
                    ),
                  },
                  { title: "Type", cell: kindLabel },
                  { title: "Location", cell: (own) => <span className="mono">{locationOf(own) || "–"}</span> },
                  { title: "Who may use it", cell: (own) => <Grants of={own} /> },
                  { title: "", cell: actions },
                ]}
              />
            )
          }
        </Await>
      </div>
      {edited && <ConnectionDialog old={edited.old} onClose={() => setEdited(undefined)} />}
      {confirmation}
    </Page>
  );
}
