import cronstrue from "cronstrue";
import { ALL_ITEMS, api, type ResultOf, unwrapList } from "../api/client";

export const loadSchedules = () => unwrapList(api.GET("/schedules", { params: { query: ALL_ITEMS } }));
export type Schedule = ResultOf<typeof loadSchedules>[number];

/** Empty if it is not understood here. The server has the last word. */
export function describeCron(cron: string) {
  try {
    return cronstrue.toString(cron, { use24HourTimeFormat: true, verbose: true });
  } catch {
    return "";
  }
}
