import { useQuery } from "@tanstack/react-query";
import { useReport, useRun } from "../jobs/runs";
import { ErrorNotice, Loading, Problems } from "../parts/states";

/** Runs a job that only counts, once for each time that a dialog opens. `status` shows its progress or its failure. */
export function useCountingRun<Result>(key: unknown[], submit: () => Promise<{ submissionId: string }>) {
  const submission = useQuery({ queryKey: ["counting", ...key], queryFn: submit, gcTime: 0, staleTime: Infinity });
  const run = useRun(submission.data?.submissionId);
  const report = useReport(run.data?.status === "FINISHED" ? run.data.submission_id : undefined);
  const cancellation = run.data?.status === "KILLED" ? new Error("The count was cancelled.") : null;
  const error = submission.error ?? run.error ?? report.error ?? cancellation;
  const hasFailed = !!error || run.data?.status === "FAILED";
  const status = hasFailed ? (
    <>
      <ErrorNotice error={error} />
      <Problems problems={run.data?.errors ?? []} />
    </>
  ) : (
    !report.data && <Loading label="Counting the rows" />
  );
  return { result: report.data as Result | undefined, hasFailed, status };
}
