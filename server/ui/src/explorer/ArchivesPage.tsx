import { Anchor, Button, Menu } from "@mantine/core";
import { IconArchive } from "@tabler/icons-react";
import { type ReactNode, useState } from "react";
import { Link } from "react-router";
import type { Place } from "../api/catalog";
import { allDeleted, api } from "../api/client";
import { type Output, useArchives, useCollections, useExtracts, useRights } from "../api/queries";
import { RowActions, RowMenu, Search } from "../parts/controls";
import { Confirmation, useDialog } from "../parts/dialogs";
import { Page, Section } from "../parts/Page";
import { Listing, type PlainColumn, PlainTable } from "../parts/PlainTable";
import { Empty } from "../parts/states";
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
  { title: "Location", cell: (output) => browseLink(shelf, output) },
  { title: "From", cell: (output) => output.source },
  {
    title: "Made by",
    cell: (output) => (
      <Anchor component={Link} to={`/jobs/${output.submission_id}`}>
        {output.flow_name}
      </Anchor>
    ),
  },
  { title: "Made", cell: (output) => <Time at={output.created_at} /> },
  { title: "Rows", count: (output) => output.rows },
  { title: "", width: 180, cell: actions },
];

export function ArchivesPage() {
  const { canEdit, canChange } = useRights();
  const [archives, extracts, collections] = [useArchives(), useExtracts().data ?? [], useCollections().data ?? []];
  const [sought, setSought] = useState("");
  const [open, dialog] = useDialog();
  const isSought = (listed: { name: string }) => matches(listed.name, sought);

  const forgetItem = (
    path: "/file/job" | "/extract/job" | "/file/collections",
    listed: { id: string; name: string; user_id: string },
  ) => (
    <Menu.Item
      disabled={!canChange(listed)}
      onClick={() =>
        open(Confirmation, {
          title: `Take ${listed.name} off the list?`,
          text: "No file is removed.",
          verb: "Take it off",
          perform: () => allDeleted(api.DELETE(path, { body: { ids: [listed.id] } })),
          stale: ["archives", "extracts", "collections"],
        })
      }
    >
      Take off the list
    </Menu.Item>
  );
  const compareItem = (output: Output) => (
    <Menu.Item component={Link} to={`/compare?${new URLSearchParams({ a: output.location, b: output.source })}`}>
      Compare with the source
    </Menu.Item>
  );
  const archiveActions = (archive: Output) =>
    canEdit && (
      <RowActions>
        <Button size="xs" variant="default" onClick={() => open(RestoreDialog, { archive })}>
          Restore
        </Button>
        <RowMenu name={archive.name}>
          {compareItem(archive)}
          {forgetItem("/file/job", archive)}
          <Menu.Item color="red" disabled={!canChange(archive)} onClick={() => open(DeleteRowsDialog, { archive })}>
            Delete its rows from the source
          </Menu.Item>
        </RowMenu>
      </RowActions>
    );
  const extractActions = (extract: Output) =>
    canEdit && (
      <RowMenu name={extract.name}>
        {compareItem(extract)}
        {forgetItem("/extract/job", extract)}
      </RowMenu>
    );
  const actions = (
    <>
      <Search label="Search archives" value={sought} onChange={setSought} />
      {canEdit && !!archives.data?.length && (
        <Button variant="default" onClick={() => open(CollectionDialog, {})}>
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
        <Listing
          label="Archives"
          query={archives}
          filter={isSought}
          empty={
            <Empty
              icon={IconArchive}
              title="No archives yet"
              hint="Give a flow a folder or a bucket as its target, and choose “Archive” when you run it."
            >
              <Button component={Link} to="/flows" variant="default">
                Go to flows
              </Button>
            </Empty>
          }
          columns={outputColumns("file", archiveActions)}
        />
      </div>
      {collections.length > 0 && (
        <Section title="Collections: archives that are browsed as one">
          <PlainTable
            label="Collections"
            rows={collections.filter(isSought)}
            columns={[
              { title: "Name", cell: (collection) => browseLink("file/collections", collection) },
              { title: "Archives", count: (collection) => collection.archives.length },
              {
                title: "",
                width: 180,
                cell: (collection) => canEdit && <RowMenu name={collection.name}>{forgetItem("/file/collections", collection)}</RowMenu>,
              },
            ]}
          />
        </Section>
      )}
      {extracts.length > 0 && (
        <Section title="Extracts: files that other runs have written">
          <PlainTable
            label="Extracts"
            rows={extracts.filter(isSought)}
            columns={outputColumns("extract", extractActions)}
          />
        </Section>
      )}
      {dialog}
    </Page>
  );
}
