import { Anchor, Button, Menu } from "@mantine/core";
import { IconArchive } from "@tabler/icons-react";
import type { ReactNode } from "react";
import { Link } from "react-router";
import type { DataSource } from "../api/catalog";
import { api, ensureAllDeleted } from "../api/client";
import { type FileOutput, useArchives, useCollections, useExtracts, useRights } from "../api/queries";
import { RowActions, RowMenu, Search } from "../parts/controls";
import { Confirmation, useDialog } from "../parts/dialogs";
import { matchesSearch } from "../parts/format";
import { Page, Section } from "../parts/Page";
import { type PlainColumn, PlainTable, QueryTable } from "../parts/PlainTable";
import { EmptyState } from "../parts/states";
import { Time } from "../parts/Time";
import { useKeptState } from "../parts/useKeptState";
import { CollectionDialog } from "./CollectionDialog";
import { DeleteRowsDialog } from "./DeleteRowsDialog";
import { explorerPath } from "./paths";
import { RestoreDialog } from "./RestoreDialog";

const browseLink = (kind: DataSource["kind"], { id, name }: { id: string; name: string }) => (
  <Anchor component={Link} to={explorerPath({ kind, id })} fw={600}>
    {name}
  </Anchor>
);

const outputColumns = (
  kind: DataSource["kind"],
  actions: (output: FileOutput) => ReactNode,
): PlainColumn<FileOutput>[] => [
  { title: "Location", cell: (output) => browseLink(kind, output) },
  { title: "From", cell: (output) => output.source },
  {
    title: "Created by",
    cell: (output) => (
      <Anchor component={Link} to={`/jobs/${output.submission_id}`}>
        {output.flow_name}
      </Anchor>
    ),
  },
  { title: "Created", cell: (output) => <Time at={output.created_at} /> },
  { title: "Rows", count: (output) => output.rows },
  { title: "", width: 180, cell: actions },
];

export function ArchivesPage() {
  const { canEdit, canChange } = useRights();
  const archives = useArchives();
  const extracts = useExtracts().data ?? [];
  const collections = useCollections().data ?? [];
  const [searchText, setSearchText] = useKeptState("search", "");
  const [open, dialog] = useDialog();
  const isMatch = (item: { name: string }) => matchesSearch(item.name, searchText);

  const unlistItem = (
    path: "/file/job" | "/extract/job" | "/file/collections",
    item: { id: string; name: string; user_id: string },
  ) => (
    <Menu.Item
      disabled={!canChange(item)}
      onClick={() =>
        open(Confirmation, {
          title: `Remove ${item.name} from the list?`,
          text: "No files are deleted.",
          confirmLabel: "Remove",
          onConfirm: () => ensureAllDeleted(api.DELETE(path, { body: { ids: [item.id] } })),
          invalidates: ["archives", "extracts", "collections"],
        })
      }
    >
      Remove from the list
    </Menu.Item>
  );
  const compareItem = (output: FileOutput) => (
    <Menu.Item component={Link} to={`/compare?${new URLSearchParams({ a: output.location, b: output.source })}`}>
      Compare with the source
    </Menu.Item>
  );
  const archiveActions = (archive: FileOutput) =>
    canEdit && (
      <RowActions>
        <Button size="xs" variant="default" onClick={() => open(RestoreDialog, { archive })}>
          Restore
        </Button>
        <RowMenu name={archive.name}>
          {compareItem(archive)}
          {unlistItem("/file/job", archive)}
          <Menu.Item color="red" disabled={!canChange(archive)} onClick={() => open(DeleteRowsDialog, { archive })}>
            Delete its rows from the source
          </Menu.Item>
        </RowMenu>
      </RowActions>
    );
  const extractActions = (extract: FileOutput) =>
    canEdit && (
      <RowMenu name={extract.name}>
        {compareItem(extract)}
        {unlistItem("/extract/job", extract)}
      </RowMenu>
    );
  const actions = (
    <>
      <Search label="Search archives" value={searchText} onChange={setSearchText} />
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
      hint="Verified copies in files. You can browse them in place, restore them, or delete their rows from the source."
      actions={actions}
    >
      <div className="panel">
        <QueryTable
          label="Archives"
          query={archives}
          filter={isMatch}
          empty={
            <EmptyState
              icon={IconArchive}
              title="No archives yet"
              hint="Give a flow a folder or a bucket as its target, and choose “Archive” when you run it."
            >
              <Button component={Link} to="/flows" variant="default">
                Go to flows
              </Button>
            </EmptyState>
          }
          columns={outputColumns("file", archiveActions)}
        />
      </div>
      {collections.length > 0 && (
        <Section title="Collections: archives that are browsed as one">
          <PlainTable
            label="Collections"
            rows={collections.filter(isMatch)}
            columns={[
              { title: "Name", cell: (collection) => browseLink("file/collections", collection) },
              { title: "Archives", count: (collection) => collection.archives.length },
              {
                title: "",
                width: 180,
                cell: (collection) =>
                  canEdit && <RowMenu name={collection.name}>{unlistItem("/file/collections", collection)}</RowMenu>,
              },
            ]}
          />
        </Section>
      )}
      {extracts.length > 0 && (
        <Section title="Extracts: file copies that are not archives">
          <PlainTable
            label="Extracts"
            rows={extracts.filter(isMatch)}
            columns={outputColumns("extract", extractActions)}
          />
        </Section>
      )}
      {dialog}
    </Page>
  );
}
