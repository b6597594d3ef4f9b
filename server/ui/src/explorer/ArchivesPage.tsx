import { Anchor, Button, Group, Menu } from "@mantine/core";
import { IconArchive } from "@tabler/icons-react";
import { type ReactNode, useState } from "react";
import { Link } from "react-router";
import type { Place } from "../api/catalog";
import { allDeleted, api } from "../api/client";
import { type Output, useArchives, useCollections, useExtracts, useRights } from "../api/queries";
import { useConfirmation } from "../parts/dialogs";
import { Page, Search, Section } from "../parts/Page";
import { type PlainColumn, PlainTable, RowMenu } from "../parts/PlainTable";
import { Await, Empty } from "../parts/states";
import { Time } from "../parts/Time";
import { matches } from "../parts/words";
import { CollectionDialog, DeleteRowsDialog, RestoreDialog } from "./ArchiveDialogs";
import { explorerPath } from "./paths";

const browseLink = (shelf: Place["shelf"], { id, name }: { id: string; name: string }) => (
  <Anchor component={Link} to={explorerPath({ shelf, id })} fw={600}>
    {name}
  </Anchor>
);

const outputColumns = (shelf: Place["shelf"], actions: (output: Output) => ReactNode): PlainColumn<Output>[] => [
  { title: "Location", cell: (own) => browseLink(shelf, own) },
  { title: "From", cell: (own) => own.source },
  {
    title: "Made by",
    cell: (own) => (
      <Anchor component={Link} to={`/jobs/${own.submission_id}`}>
        {own.flow_name}
      </Anchor>
    ),
  },
  { title: "Made", cell: (own) => <Time at={own.created_at} /> },
  { title: "Rows", count: (own) => own.rows },
  { title: "", width: 180, cell: actions },
];

export function ArchivesPage() {
  const { canEdit, canChange } = useRights();
  const [archives, extracts, collections] = [useArchives(), useExtracts().data ?? [], useCollections().data ?? []];
  const [sought, setSought] = useState("");
  const [dialog, setDialog] = useState<{ kind: "collection" } | { kind: "restore" | "delete"; archive: Output }>();
  const [ask, confirmation] = useConfirmation();
  const close = () => setDialog(undefined);
  const found = <T extends { name: string }>(items: T[]) => items.filter((own) => matches(own.name, sought));

  const forgetItem = (
    path: "/file/job" | "/extract/job" | "/file/collections",
    own: { id: string; name: string; user_id: string },
  ) => (
    <Menu.Item
      disabled={!canChange(own)}
      onClick={() =>
        ask({
          title: `Take ${own.name} off the list?`,
          text: "No file is removed.",
          verb: "Take it off",
          perform: () => allDeleted(api.DELETE(path, { body: { ids: [own.id] } })),
          stale: ["archives", "extracts", "collections"],
        })
      }
    >
      Take off the list
    </Menu.Item>
  );
  const compareItem = (own: Output) => (
    <Menu.Item component={Link} to={`/compare?${new URLSearchParams({ a: own.location, b: own.source })}`}>
      Compare with the source
    </Menu.Item>
  );
  const archiveActions = (archive: Output) =>
    canEdit && (
      <Group gap={6} justify="end" wrap="nowrap">
        <Button size="xs" variant="default" onClick={() => setDialog({ kind: "restore", archive })}>
          Restore
        </Button>
        <RowMenu name={archive.name}>
          {compareItem(archive)}
          {forgetItem("/file/job", archive)}
          <Menu.Item color="red" disabled={!canChange(archive)} onClick={() => setDialog({ kind: "delete", archive })}>
            Delete its rows from the source
          </Menu.Item>
        </RowMenu>
      </Group>
    );
  const actions = (
    <>
      <Search label="Search archives" value={sought} onChange={setSought} />
      {canEdit && !!archives.data?.length && (
        <Button variant="default" onClick={() => setDialog({ kind: "collection" })}>
          Add collection
        </Button>
      )}
    </>
  );
  return (
    <Page
      title="Archives"
      hint="Verified copies in files, which you can browse where they lie, restore, or delete from the source."
      actions={actions}
    >
      <div className="panel">
        <Await query={archives}>
          {(rows) =>
            rows.length === 0 ? (
              <Empty
                icon={IconArchive}
                title="No archives yet"
                hint="Give a flow a folder or a bucket as its target, and choose “Archive” when you run it."
              >
                <Button component={Link} to="/flows" variant="default">
                  Go to flows
                </Button>
              </Empty>
            ) : (
              <PlainTable label="Archives" rows={found(rows)} columns={outputColumns("file", archiveActions)} />
            )
          }
        </Await>
      </div>
      {collections.length > 0 && (
        <Section title="Collections: archives that are browsed as one">
          <PlainTable
            label="Collections"
            rows={found(collections)}
            columns={[
              { title: "Name", cell: (own) => browseLink("file/collections", own) },
              { title: "Archives", count: (own) => own.archives.length },
              {
                title: "",
                width: 180,
                cell: (own) => canEdit && <RowMenu name={own.name}>{forgetItem("/file/collections", own)}</RowMenu>,
              },
            ]}
          />
        </Section>
      )}
      {extracts.length > 0 && (
        <Section title="Extracts: files that other runs have written">
          <PlainTable
            label="Extracts"
            rows={found(extracts)}
            columns={outputColumns(
              "extract",
              (own) =>
                canEdit && (
                  <RowMenu name={own.name}>
                    {compareItem(own)}
                    {forgetItem("/extract/job", own)}
                  </RowMenu>
                ),
            )}
          />
        </Section>
      )}
      {dialog?.kind === "collection" && <CollectionDialog onClose={close} />}
      {dialog?.kind === "restore" && <RestoreDialog archive={dialog.archive} onClose={close} />}
      {dialog?.kind === "delete" && <DeleteRowsDialog archive={dialog.archive} onClose={close} />}
      {confirmation}
    </Page>
  );
}
