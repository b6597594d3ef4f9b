import { Anchor } from "@mantine/core";
import { Link } from "react-router";
import type { DeletionReceipt, Report } from "../api/engine";
import { ApiError } from "../api/session";
import { formatCount } from "../parts/format";
import { Notice } from "../parts/states";
import { findingsOf } from "./findings";
import { isActive, type Run, useReport } from "./runs";

const COPYING_TASKS = ["run", "archive", "restore"];

function describeStoppedCopy({ task, progress }: Run, report: Report | undefined) {
  if (report) {
    const targets = report.targets.map(
      ({ target, committed }) => `${target} ${committed ? "was" : "was not"} committed.`,
    );
    const mayHaveDeleted = task === "archive" && report.targets.every((target) => target.committed);
    if (mayHaveDeleted) targets.push("If the flow deletes from its source, some archived rows may already be gone.");
    return targets.join(" ");
  }
  if (task === "archive") return "The archive is not complete, and nothing was deleted from the source.";
  if (!progress) return "The server stopped before it recorded whether the target was committed.";
  return progress.phase === "committing"
    ? "The commit did not finish. A target that commits all tables at once is unchanged. MongoDB, Cassandra, Hive and Delta Lake commit table by table, and may be partly changed."
    : "Nothing was committed, so the target is unchanged.";
}

function CopyOutcome({ run }: { run: Run }) {
  const { data, error } = useReport(run.submission_id);
  const report = data as Report | undefined;
  if (run.status !== "FINISHED") {
    const isKnown = report || (error instanceof ApiError && error.status === 404);
    return isKnown && <Notice tone="info">{describeStoppedCopy(run, report)}</Notice>;
  }
  const warnings = report ? findingsOf(report).length : 0;
  return (
    warnings > 0 && (
      <Notice tone="warn">
        The run finished with {formatCount(warnings, "warning")}.{" "}
        <Anchor component={Link} to="?tab=report" replace c="inherit" underline="always">
          See the report
        </Anchor>
      </Notice>
    )
  );
}

function StoppedDeletion({ run }: { run: Run }) {
  if (run.progress?.tables.length === 0) return <Notice tone="info">No row was deleted.</Notice>;
  return (
    <Notice tone="warn">
      Any rows that were deleted before the run ended are gone from the source. To see how many are left and go on, or
      to restore them, go to{" "}
      <Anchor component={Link} to="/archives" c="inherit" underline="always">
        the archive
      </Anchor>
      .
    </Notice>
  );
}

/** A count has the same task as a deletion. Only its receipt tells them apart. */
function FinishedDeletion({ run }: { run: Run }) {
  const receipt = useReport(run.submission_id).data as DeletionReceipt | undefined;
  return receipt?.status === "counted" && <Notice tone="info">This run only counted. No row was deleted.</Notice>;
}

/** Says what an ended run has left behind, where its status alone would mislead. */
export function Outcome({ run }: { run: Run }) {
  if (isActive(run)) return null;
  if (!run.start_time) return <Notice tone="info">The run never started, so nothing was changed.</Notice>;
  if (COPYING_TASKS.includes(run.task)) return <CopyOutcome run={run} />;
  if (run.task !== "delete") return null;
  return run.status === "FINISHED" ? <FinishedDeletion run={run} /> : <StoppedDeletion run={run} />;
}
