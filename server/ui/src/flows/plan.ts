import { useDebouncedValue } from "@mantine/hooks";
import { keepPreviousData, useQuery } from "@tanstack/react-query";
import { api, result } from "../api/client";
import type { Graph, Report } from "../api/engine";
import type { Problem } from "../api/session";
import { type Access, endOf, type Flow } from "./model";

export const TYPING_PAUSE_MS = 400;

interface Plan {
  findings: Problem[];
  report?: Report | null;
  graph?: Graph | null;
}

/** Plans the text whenever it has stopped changing. The last plan stays until the next one comes. */
export function usePlan(text: string, how: { counts?: boolean; source_only?: boolean; enabled?: boolean } = {}) {
  const [settled] = useDebouncedValue(text, TYPING_PAUSE_MS);
  const { enabled = true, ...options } = how;
  const query = useQuery({
    queryKey: ["plan", settled, options],
    queryFn: async ({ signal }) =>
      (await result(api.POST("/flow/plan", { body: { text: settled, ...options }, signal }))) as Plan,
    placeholderData: keepPreviousData,
    enabled: enabled && settled === text,
    staleTime: 10_000,
    gcTime: 10_000,
  });
  return {
    data: query.data,
    error: query.error,
    refetch: query.refetch,
    isBehind: settled !== text || query.isFetching,
  };
}

/** A flow of the source and these tables and rows alone, so that faults elsewhere do not get in the way. */
export const accessOnly = (flow: Flow, access: Access) => JSON.stringify({ source: endOf(flow.source), access });
