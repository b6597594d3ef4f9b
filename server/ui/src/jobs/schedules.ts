import cronstrue from "cronstrue";
import { ALL, api, type Loaded, resources } from "../api/client";

export const loadSchedules = () => resources(api.GET("/schedules", { params: { query: ALL } }));
export type Schedule = Loaded<typeof loadSchedules>[number];

/** Empty if it is not understood here. The server has the last word. */
export function inWords(cron: string) {
  try {
    return cronstrue.toString(cron, { use24HourTimeFormat: true, verbose: true });
  } catch {
    return "";
  }
}
