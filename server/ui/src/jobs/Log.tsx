import { Button, Checkbox, NativeSelect } from "@mantine/core";
import { useDebouncedValue } from "@mantine/hooks";
import { IconDownload } from "@tabler/icons-react";
import { useEffect, useState } from "react";
import { api, byId, queryClient, type Schemas, unwrap, useAction } from "../api/client";
import { CellValue } from "../parts/CellValue";
import { Search } from "../parts/controls";
import { Dialog } from "../parts/dialogs";
import { download } from "../parts/download";
import { type GridColumn, SearchResultsGrid } from "../parts/PagedGrid";
import type { RowPage, RowSource } from "../parts/paging";
import { ErrorNotice, Tag } from "../parts/states";
import { useKeptFields } from "../parts/useKeptState";

type Line = Schemas["LogLine"];

const REFRESH_MS = 1000;
const TONES = { info: "neutral", warning: "warn", error: "bad" } as const;
const LEVELS = [
  { value: "", label: "All levels" },
  { value: "info", label: "Information" },
  { value: "warning", label: "Warnings" },
  { value: "error", label: "Errors" },
];
const COLUMNS: GridColumn<Line>[] = [
  { title: "Time", width: 210, cell: (line) => <span className="mono">{line.time}</span> },
  { title: "Level", width: 90, cell: (line) => <Tag tone={TONES[line.level]}>{line.level}</Tag> },
  { title: "Message", width: 400, grows: true, cell: (line) => <CellValue value={line.text} /> },
];

export function Log({ id, isLive }: { id: string; isLive: boolean }) {
  const { values, set, text, flag } = useKeptFields("log", { searchText: "", level: "", follows: true });
  const [search_name] = useDebouncedValue(values.searchText, 250);
  const [opened, setOpened] = useState<Line>();
  const level = (values.level || undefined) as Line["level"] | undefined;
  const source: RowSource<RowPage<Line>> = {
    key: ["log", id, search_name, values.level],
    async load(range, signal) {
      const page = await unwrap(
        api.GET("/job/log/{id}", { params: { path: { id }, query: { ...range, search_name, level } }, signal }),
      );
      return { rows: page.resources, total: page.total_count };
    },
  };
  const save = useAction(async () =>
    download(`${id}.log`, (await unwrap(api.GET("/job/spark/{id}", byId(id)))).std_out_log),
  );

  useEffect(() => {
    if (!isLive) return;
    const timer = setInterval(
      () => void queryClient.invalidateQueries({ queryKey: ["log", id] }, { cancelRefetch: false }),
      REFRESH_MS,
    );
    return () => clearInterval(timer);
  }, [id, isLive]);

  return (
    <div className="panel column fill">
      <div className="bar">
        <Search
          label="Search the log"
          size="xs"
          w={280}
          value={values.searchText}
          onChange={(searchText) => set({ searchText })}
        />
        <NativeSelect aria-label="Level" size="xs" data={LEVELS} {...text("level")} />
        {isLive && <Checkbox size="xs" label="Follow" {...flag("follows")} />}
        <Button
          size="xs"
          ml="auto"
          variant="default"
          leftSection={<IconDownload size={14} />}
          loading={save.isPending}
          onClick={() => save.mutate()}
        >
          Download
        </Button>
      </div>
      <ErrorNotice error={save.error} />
      <SearchResultsGrid
        label="Log"
        noun="line"
        source={source}
        columns={COLUMNS}
        followsTail={isLive && values.follows}
        onOpen={setOpened}
      />
      {opened && (
        <Dialog title={opened.time} size="xl" onClose={() => setOpened(undefined)}>
          <CellValue value={opened.text} wraps />
        </Dialog>
      )}
    </div>
  );
}
