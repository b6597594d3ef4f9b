import { Button, Stack } from "@mantine/core";
import { useDebouncedValue } from "@mantine/hooks";
import { IconDownload } from "@tabler/icons-react";
import { useMemo, useState } from "react";
import { api, useAction } from "../api/client";
import { Search } from "../parts/controls";
import { Dialog } from "../parts/dialogs";
import { download } from "../parts/download";
import { formatList, humanise } from "../parts/format";
import { Page } from "../parts/Page";
import { type GridColumn, SearchResultsGrid } from "../parts/PagedGrid";
import { ErrorNotice, Tag } from "../parts/states";
import { Time } from "../parts/Time";
import { useKeptState } from "../parts/useKeptState";
import { type AuditRecord, auditSource, tablesOf } from "./auditRecords";

const COLUMNS: GridColumn<AuditRecord>[] = [
  { title: "Time", width: 230, cell: (entry) => <Time at={entry.time} /> },
  { title: "User", width: 130, cell: (entry) => entry.user_name },
  {
    title: "Action",
    width: 130,
    cell: ({ action }) => <Tag tone={/fail|delete/.test(action) ? "bad" : "neutral"}>{humanise(action)}</Tag>,
  },
  { title: "Kind", width: 110, cell: (entry) => entry.kind },
  { title: "Name", width: 180, grows: true, cell: (entry) => entry.name },
  { title: "Tables", width: 180, grows: true, cell: (entry) => formatList(tablesOf(entry)) },
  { title: "Address", width: 130, cell: (entry) => entry.address },
];

export function AuditPage() {
  const [searchText, setSearchText] = useKeptState("search", "");
  const [search_name] = useDebouncedValue(searchText, 250);
  const [opened, setOpened] = useState<AuditRecord>();
  const source = useMemo(() => auditSource(search_name), [search_name]);
  const save = useAction(async () =>
    download("audit.jsonl", (await api.GET("/audit/export", { parseAs: "blob" })).data ?? ""),
  );
  const actions = (
    <>
      <Search label="Search the audit log" value={searchText} onChange={setSearchText} />
      <Button
        variant="default"
        leftSection={<IconDownload size={16} />}
        loading={save.isPending}
        onClick={() => save.mutate()}
      >
        Export all
      </Button>
    </>
  );
  return (
    <Page
      title="Audit log"
      hint="Who read or changed what, newest first. Open a record to see its tables and columns."
      actions={actions}
      fullHeight
    >
      <ErrorNotice error={save.error} />
      <div className="panel column fill">
        <SearchResultsGrid label="Audit log" noun="record" source={source} columns={COLUMNS} onOpen={setOpened} />
      </div>
      {opened && (
        <Dialog title={`${humanise(opened.action)}: ${opened.name}`} onClose={() => setOpened(undefined)}>
          <Stack className="mono" style={{ whiteSpace: "pre-wrap", overflowWrap: "anywhere" }}>
            {JSON.stringify(opened, null, 2)}
          </Stack>
        </Dialog>
      )}
    </Page>
  );
}
