import type { Schemas } from "../api/client";
import { Tag, type Tone } from "../parts/states";

export const STATUSES: Record<Schemas["Status"], [string, Tone]> = {
  SUBMITTED: ["Queued", "neutral"],
  RUNNING: ["Running", "info"],
  FINISHED: ["Finished", "good"],
  FAILED: ["Failed", "bad"],
  KILLED: ["Cancelled", "warn"],
};

export function StatusTag({ status }: { status: Schemas["Status"] }) {
  const [label, tone] = STATUSES[status];
  return <Tag tone={tone}>{label}</Tag>;
}
