import { useQuery } from "@tanstack/react-query";
import { connectionsQuery, formatsQuery } from "../api/queries";

const POLLING = { refetchInterval: 5000, refetchOnWindowFocus: true };

/**
 * Returns a text that changes with the custom formats and the connections, on which a flow's meaning depends. They are
 * polled, because another tab or user may change them. It is undefined until both have been read.
 */
export function useSettingsVersion() {
  const queries = [useQuery({ ...formatsQuery, ...POLLING }), useQuery({ ...connectionsQuery, ...POLLING })];
  return queries.every((query) => query.isFetched) ? JSON.stringify(queries.map((query) => query.data)) : undefined;
}
