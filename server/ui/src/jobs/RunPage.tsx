import { Button, Tabs } from "@mantine/core";
import { IconPlayerStop, IconRefresh } from "@tabler/icons-react";
import { Link, useParams, useSearchParams } from "react-router";
import { api, byId } from "../api/client";
import { useFlows, useRights } from "../api/queries";
import { Confirmation, useDialog } from "../parts/dialogs";
import { formatDuration, formatNumber, humanise } from "../parts/format";
import { Page, StatCards } from "../parts/Page";
import { Await, ErrorNotice, Problems } from "../parts/states";
import { Time } from "../parts/Time";
import { Log } from "./Log";
import { Outcome } from "./Outcome";
import { ProgressView } from "./ProgressView";
import { ReportView } from "./ReportView";
import { RunDialog } from "./RunDialog";
import { isActive, isCutShort, type Run, type Task, taskLabel, useRun } from "./runs";
import { StatusTag } from "./StatusTag";

function runStats(run: Run): [string, string][] {
  const { rows = 0, tables = [], samples = [], replica, phase = "" } = run.progress ?? {};
  const elapsed = run.duration_ms ?? samples.at(-1)?.elapsed_ms;
  const time: [string, string] = [
    isActive(run) && phase ? `Elapsed (${humanise(phase)})` : "Duration",
    formatDuration(elapsed),
  ];
  if (replica)
    return [
      ["Replication lag", formatDuration(replica.lag_ms)],
      ["Changes", formatNumber(replica.changes)],
      ["Position", replica.position],
      time,
    ];
  if (isCutShort(run)) return [["Rows read", formatNumber(rows)], time];
  return [
    ["Rows", formatNumber(run.rows ?? rows)],
    [
      "Tables",
      run.status === "FINISHED"
        ? formatNumber(tables.length)
        : `${formatNumber(tables.filter((table) => table.is_written).length)} of ${formatNumber(tables.length)}`,
    ],
    ["Rows per second", formatNumber(elapsed ? (rows / elapsed) * 1000 : null)],
    time,
  ];
}

function RunView({ run }: { run: Run }) {
  const { canChange } = useRights();
  const flow = useFlows().data?.find((candidate) => candidate.id === run.job_id);
  const [search, setSearch] = useSearchParams();
  const [open, dialog] = useDialog();
  const cancel = () =>
    open(Confirmation, {
      title: "Cancel this run?",
      confirmLabel: "Cancel the run",
      invalidates: ["run"],
      text:
        run.task === "delete"
          ? "Rows that have already been deleted are not restored."
          : run.task === "replicate"
            ? "The replica is kept. A PostgreSQL source retains its write-ahead log until you resume replication or remove the replica."
            : "Any target that has not committed is left unchanged.",
      onConfirm: () => api.POST("/job/spark/submission/kill/{id}", byId(run.submission_id)),
    });
  const repeat = () => open(RunDialog, { flowId: run.job_id, name: run.job_name, task: run.task as Task });
  const actions = (
    <>
      {flow && (
        <Button variant="default" component={Link} to={`/flows/${flow.id}`}>
          Open the flow
        </Button>
      )}
      {isActive(run)
        ? canChange(flow ?? run) && (
            <Button color="red" leftSection={<IconPlayerStop size={16} />} onClick={cancel}>
              Cancel
            </Button>
          )
        : flow &&
          canChange(flow) && (
            <Button leftSection={<IconRefresh size={16} />} onClick={repeat}>
              Run again
            </Button>
          )}
    </>
  );
  const hint = (
    <>
      {taskLabel(run.task)}, submitted by {run.user_name} on <Time at={run.submitted_at} />
    </>
  );
  return (
    <Page
      title={run.job_name}
      badge={
        <span role="status">
          <StatusTag status={run.status} />
        </span>
      }
      hint={hint}
      actions={actions}
      fullHeight
    >
      {run.errors.length > 0 && (
        <div
          className="scrolls"
          style={{ maxHeight: "28%", flex: "none" }}
          tabIndex={0}
          role="group"
          aria-label="Why it failed"
        >
          <Problems problems={run.errors.filter((problem) => problem.is_error)} />
        </div>
      )}
      <Outcome run={run} />
      {(isActive(run) || !!run.progress?.tables.length || run.progress?.replica) && <StatCards stats={runStats(run)} />}
      <Tabs
        value={search.get("tab") ?? "progress"}
        onChange={(tab) => setSearch({ tab: tab ?? "" }, { replace: true })}
        className="fill column"
      >
        <Tabs.List mb="sm">
          <Tabs.Tab value="progress">Progress</Tabs.Tab>
          <Tabs.Tab value="log">Log</Tabs.Tab>
          <Tabs.Tab value="report">Report</Tabs.Tab>
        </Tabs.List>
        <Tabs.Panel value="progress" className="fill column">
          <ProgressView run={run} />
        </Tabs.Panel>
        <Tabs.Panel value="log" className="fill column">
          <Log id={run.submission_id} isLive={isActive(run)} />
        </Tabs.Panel>
        <Tabs.Panel value="report" className="fill column">
          <ReportView run={run} />
        </Tabs.Panel>
      </Tabs>
      {dialog}
    </Page>
  );
}

export function RunPage() {
  const { id } = useParams();
  const run = useRun(id);
  return (
    <>
      {run.data && <ErrorNotice error={run.error} />}
      <Await query={run}>{(loaded) => <RunView key={id} run={loaded} />}</Await>
    </>
  );
}
