import cronstrue from "cronstrue";
import { ALL_ITEMS, api, type ResultOf, unwrapList } from "../api/client";

export const loadSchedules = () => unwrapList(api.GET("/schedules", { params: { query: ALL_ITEMS } }));
export type Schedule = ResultOf<typeof loadSchedules>[number];

/** Describes a cron expression in words, or returns "" if it cannot be parsed. The server decides what is valid. */
export function describeCron(cron: string) {
  try {
    return cronstrue.toString(cron, { use24HourTimeFormat: true, verbose: true });
  } catch {
    return "";
  }
}
