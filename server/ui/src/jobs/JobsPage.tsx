import { Anchor, Button, NativeSelect } from "@mantine/core";
import { useDebouncedValue } from "@mantine/hooks";
import { IconActivity } from "@tabler/icons-react";
import { keepPreviousData, useQuery } from "@tanstack/react-query";
import { Link } from "react-router";
import { api, type Schemas, unwrap } from "../api/client";
import { Search } from "../parts/controls";
import { formatDuration } from "../parts/format";
import { Hint } from "../parts/Hint";
import { Page } from "../parts/Page";
import { PAGE_ROWS, Pager, type PlainColumn, PlainTable } from "../parts/PlainTable";
import { Await, EmptyState } from "../parts/states";
import { Time } from "../parts/Time";
import { useKeptFields } from "../parts/useKeptState";
import { isActive, taskLabel } from "./runs";
import { STATUSES, StatusTag } from "./StatusTag";

const STATUS_CHOICES = [
  { value: "", label: "Any status" },
  ...Object.entries(STATUSES).map(([value, [label]]) => ({ value, label })),
];

const COLUMNS: PlainColumn<Schemas["Run"]>[] = [
  {
    title: "Job",
    width: "36%",
    cell: (run) => (
      <>
        <Anchor component={Link} to={`/jobs/${run.submission_id}`} fw={600}>
          {run.job_name}
        </Anchor>
        <Hint lineClamp={1}>{run.errors.find((error) => error.is_error)?.message}</Hint>
      </>
    ),
  },
  { title: "Status", cell: (run) => <StatusTag status={run.status} /> },
  { title: "Task", cell: (run) => taskLabel(run.task) },
  { title: "Submitted", cell: (run) => <Time at={run.submitted_at} /> },
  { title: "By", cell: (run) => run.user_name },
  { title: "Duration", isNumber: true, cell: (run) => formatDuration(run.duration_ms) },
  { title: "Rows", count: (run) => run.rows },
];

export function JobsPage() {
  const {
    values: { searchText, status, page },
    set,
  } = useKeptFields("filters", { searchText: "", status: "", page: 0 });
  const [search_name] = useDebouncedValue(searchText, 250);
  const query = {
    search_name,
    status: (status || undefined) as Schemas["Status"] | undefined,
    offset: page * PAGE_ROWS,
    limit: PAGE_ROWS,
  };
  const runs = useQuery({
    queryKey: ["runs", query],
    queryFn: () => unwrap(api.GET("/job/runs", { params: { query } })),
    placeholderData: keepPreviousData,
    refetchInterval: ({ state }) => (state.data?.resources.some(isActive) ? 1000 : 10_000),
  });
  const filters = (
    <>
      <Search label="Search jobs" value={searchText} onChange={(text) => set({ searchText: text, page: 0 })} />
      <NativeSelect
        aria-label="Status"
        data={STATUS_CHOICES}
        value={status}
        onChange={(event) => set({ status: event.target.value, page: 0 })}
      />
    </>
  );
  return (
    <Page title="Jobs" hint="All runs, newest first." actions={filters}>
      <div className="panel">
        <Await query={runs}>
          {({ resources, total_count }) =>
            total_count === 0 && !searchText && !status ? (
              <EmptyState
                icon={IconActivity}
                title="Nothing has run yet"
                hint="Run a flow, and watch it here table by table."
              >
                <Button component={Link} to="/flows" variant="default">
                  Go to flows
                </Button>
              </EmptyState>
            ) : (
              <>
                <PlainTable label="Runs" rows={resources} columns={COLUMNS} />
                <Pager
                  page={page}
                  pages={Math.ceil(total_count / PAGE_ROWS)}
                  onChange={(next) => set({ page: next })}
                />
              </>
            )
          }
        </Await>
      </div>
    </Page>
  );
}
