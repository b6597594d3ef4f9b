import type { Schemas } from "../api/client";
import { Tag, type Tone } from "../parts/states";

export const STATUSES: Record<Schemas["Status"], [string, Tone]> = {
  SUBMITTED: ["Queued", "plain"],
  RUNNING: ["Running", "info"],
  FINISHED: ["Finished", "good"],
  FAILED: ["Failed", "bad"],
  KILLED: ["Cancelled", "warn"],
};

export function StatusTag({ of }: { of: Schemas["Status"] }) {
  const [label, tone] = STATUSES[of];
  return <Tag tone={tone}>{label}</Tag>;
}
