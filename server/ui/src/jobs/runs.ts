import { skipToken, useQuery } from "@tanstack/react-query";
import { useEffect } from "react";
import { useNavigate } from "react-router";
import { api, byId, queryClient, type Schemas, unwrap, useAction } from "../api/client";
import { humanise } from "../parts/format";

const RECONNECT_MS = 2000;

export type Run = Schemas["RunDetails"];
export type Task = Schemas["FlowTask"];

export const TASKS: Record<Task, [label: string, hint: string]> = {
  run: ["Copy", "Makes the masked copy once. If it fails, the target is left unchanged."],
  archive: ["Archive", "Copies into a new, verified folder. Its rows can then be deleted from the source."],
  replicate: ["Replicate", "Copies, and then follows the source's changes until you cancel it."],
  catch_up: ["Catch up", "Brings a replica up to date with the source, and then stops."],
  remove_replica: ["Remove the replica", "Drops the replication slot on the source. The target's tables are kept."],
};

/** Falls back to the task's name for tasks that are not in `TASKS`, such as `compare`. */
export const taskLabel = (task: string) => TASKS[task as Task]?.[0] ?? humanise(task);

export const isActive = (run: Schemas["Run"] | undefined) => run?.status === "SUBMITTED" || run?.status === "RUNNING";

/** Whether the run failed or was cancelled. A replica keeps what it has loaded, so its runs do not count. */
export const isCutShort = (run: Run) => (run.status === "FAILED" || run.status === "KILLED") && !run.progress?.replica;

export const submitFlow = (id: string, query: { task?: Task; verify?: boolean; resume_table?: string }) =>
  unwrap(api.POST("/flow/submit/{id}", { params: { path: { id }, query } }));

/** Submits a job and navigates to its run page. */
export function useSubmission(submit: () => Promise<{ submissionId: string }>) {
  const navigate = useNavigate();
  return useAction(submit, ["runs"], ({ submissionId }) => navigate(`/jobs/${submissionId}`));
}

/** Reads server-sent events with `fetch`, because `EventSource` cannot send a bearer token. */
async function streamRunEvents(id: string, signal: AbortSignal) {
  const { data } = await api.GET("/job/events/{id}", { ...byId(id), parseAs: "stream", signal });
  const reader = data?.pipeThrough(new TextDecoderStream()).getReader();
  let partialLine = "";
  for (let chunk = await reader?.read(); chunk && !chunk.done; chunk = await reader?.read()) {
    const lines = (partialLine + chunk.value).split("\n");
    partialLine = lines.pop() ?? "";
    const latest = lines.findLast((line) => line.startsWith("data:"));
    if (latest) queryClient.setQueryData(["run", id], JSON.parse(latest.slice("data:".length)));
  }
}

/** Fetches a run, and keeps it up to date while it is active. */
export function useRun(id: string | undefined) {
  const query = useQuery({
    queryKey: ["run", id],
    queryFn: id
      ? async (): Promise<Run> =>
          unwrap(api.GET("/job/spark/{id}", { params: { path: { id }, query: { logs: false } } }))
      : skipToken,
  });
  const isLive = isActive(query.data);
  useEffect(() => {
    if (!id || !isLive) return;
    const controller = new AbortController();
    void (async () => {
      while (!controller.signal.aborted) {
        // If the stream breaks, refetch the run, so that a persistent error is shown to the user.
        await streamRunEvents(id, controller.signal).catch(() =>
          controller.signal.aborted ? undefined : queryClient.invalidateQueries({ queryKey: ["run", id] }),
        );
        await new Promise((resolve) => setTimeout(resolve, RECONNECT_MS));
      }
    })();
    return () => {
      controller.abort();
      for (const key of ["notifications", "log"]) void queryClient.invalidateQueries({ queryKey: [key] });
      // The run may have changed any table.
      for (const key of ["catalog", "rows", "plan"])
        void queryClient.invalidateQueries({ queryKey: [key], refetchType: "none" });
    };
  }, [id, isLive]);
  return query;
}

export const useReport = (id: string | undefined) =>
  useQuery({ queryKey: ["report", id], queryFn: id ? () => unwrap(api.GET("/job/report/{id}", byId(id))) : skipToken });
