import { Button, Group, Progress, SimpleGrid, Text } from "@mantine/core";
import { IconHourglass } from "@tabler/icons-react";
import type { Schemas } from "../api/client";
import { formatCount, formatDuration, formatNumber } from "../parts/format";
import { EmptyState, ErrorNotice, Notice } from "../parts/states";
import { SelectList } from "../parts/VirtualList";
import { Plot } from "./Plot";
import { isActive, isCutShort, type Run, submitFlow, type Task, useSubmission } from "./runs";

const COMPACT_FORMAT = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });
/** With a shorter window, a single batch would show as a spike. */
const MIN_RATE_WINDOW_MS = 300;

function throughput(samples: Schemas["Sample"][]): [number[], number[]] {
  const all = [{ elapsed_ms: 0, rows: 0 }, ...samples];
  const rates = all.map((sample) => {
    const earlier = all.findLast((candidate) => candidate.elapsed_ms <= sample.elapsed_ms - MIN_RATE_WINDOW_MS) ?? {
      elapsed_ms: 0,
      rows: 0,
    };
    return ((sample.rows - earlier.rows) * 1000) / (sample.elapsed_ms - earlier.elapsed_ms || 1);
  });
  return [all.map((sample) => sample.elapsed_ms), rates];
}

function SuspendedTableNotice({ run, table, reason }: { run: Run; table: string; reason: string }) {
  const resume = useSubmission(() => submitFlow(run.job_id, { task: run.task as Task, resume_table: table }));
  return (
    <Notice tone="warn">
      <Group justify="space-between">
        <span>
          {table} is suspended: {reason}
          {isActive(run) && " To reload the table, cancel this run first."}
        </span>
        {!isActive(run) && (
          <Button size="compact-sm" variant="default" loading={resume.isPending} onClick={() => resume.mutate()}>
            Reload table
          </Button>
        )}
      </Group>
      <ErrorNotice error={resume.error} />
    </Notice>
  );
}

export function ProgressView({ run }: { run: Run }) {
  const { tables = [], samples = [], replica } = run.progress ?? {};
  if (tables.length === 0 && !replica) {
    const [title, hint] =
      run.status === "SUBMITTED"
        ? ["Waiting to start", "The run starts when the server has capacity and the job's earlier runs have ended."]
        : run.status === "RUNNING"
          ? ["Getting ready", "The tables appear once the flow is checked and its rows are selected."]
          : run.start_time && !run.progress
            ? ["The progress was lost", "The server stopped during the run. The log shows how far it had come."]
            : ["No table was read", "See the log for details."];
    return (
      <div className="panel column fill">
        <EmptyState icon={IconHourglass} title={title} hint={hint} />
      </div>
    );
  }
  const progressBar = ({ name, rows, estimated_rows, is_written }: Schemas["TableProgress"]) => {
    // A full bar would suggest that the table's rows have arrived.
    if (isCutShort(run)) return <Text c="dimmed">{formatCount(rows, "row")} read</Text>;
    const isDone = is_written || run.status === "FINISHED";
    return (
      <>
        <Progress
          w={{ base: "20%", sm: "30%" }}
          aria-label={`Progress of ${name}`}
          value={isDone ? 100 : Math.min(99, Math.floor((rows * 100) / (estimated_rows || 1)))}
        />
        <Text className="number" w={{ base: 110, sm: 170 }} c={isDone ? undefined : "dimmed"}>
          {formatNumber(rows)}
          {!isDone && ` of ${formatNumber(estimated_rows)}`}
        </Text>
      </>
    );
  };
  return (
    <div className="column fill" style={{ gap: 12 }}>
      {Object.entries(replica?.suspended ?? {}).map(([table, reason]) => (
        <SuspendedTableNotice key={table} run={run} table={table} reason={reason} />
      ))}
      <SimpleGrid
        cols={{ base: 1, md: tables.length ? 2 : 1 }}
        className="fill"
        mih={280}
        style={{ gridAutoRows: "minmax(280px, 1fr)" }}
      >
        {tables.length > 0 && (
          <div className="panel column">
            <SelectList label="tables" items={tables} nameOf={(table) => table.name} note={progressBar} />
          </div>
        )}
        <div className="panel column">
          <div className="bar bar-tall">
            <Text fw={600}>{replica ? "Rows and changes" : "Rows"} per second</Text>
          </div>
          <Plot label="Throughput" points={throughput(samples)} format={COMPACT_FORMAT.format} />
          {replica && (
            <>
              <div className="bar">
                <Text fw={600}>Replication lag</Text>
              </div>
              <Plot
                label="Lag"
                points={[samples.map((sample) => sample.elapsed_ms), samples.map((sample) => sample.lag_ms ?? null)]}
                format={formatDuration}
              />
            </>
          )}
        </div>
      </SimpleGrid>
    </div>
  );
}
