import { useDebouncedValue } from "@mantine/hooks";
import { keepPreviousData, useQuery } from "@tanstack/react-query";
import { api, unwrap } from "../api/client";
import type { Graph, Report } from "../api/engine";
import type { Problem } from "../api/session";
import { type Access, type Flow, toEndpoint } from "./model";
import { useSettingsVersion } from "./useSettingsVersion";

export const TYPING_PAUSE_MS = 400;

interface Plan {
  findings: Problem[];
  report?: Report | null;
  graph?: Graph | null;
}

/** Requests a plan when the text stops changing. The previous plan is kept until the new one arrives. */
export function usePlan(text: string, settings: { counts?: boolean; source_only?: boolean; enabled?: boolean } = {}) {
  const [debouncedText] = useDebouncedValue(text, TYPING_PAUSE_MS);
  const { enabled = true, ...options } = settings;
  const settingsVersion = useSettingsVersion();
  const query = useQuery({
    queryKey: ["plan", debouncedText, options, settingsVersion],
    queryFn: async ({ signal }) =>
      (await unwrap(api.POST("/flow/plan", { body: { text: debouncedText, ...options }, signal }))) as Plan,
    placeholderData: keepPreviousData,
    enabled: enabled && debouncedText === text && !!settingsVersion,
    gcTime: 0,
  });
  return {
    data: query.data,
    error: query.error,
    refetch: query.refetch,
    checkedAt: new Date(query.dataUpdatedAt).toISOString(),
    isOutdated: debouncedText !== text || !settingsVersion || query.isFetching,
  };
}

/** Builds a flow with only the source and `access`, so that errors in other sections do not block planning. */
export const accessOnlyFlow = (flow: Flow, access: Access) =>
  JSON.stringify({ source: toEndpoint(flow.source), access });
