import { formatTime } from "./format";

export function Time({ at }: { at: string | null | undefined }) {
  if (!at) return "–";
  return (
    <time dateTime={at} title={at} style={{ whiteSpace: "nowrap" }}>
      {formatTime(at)}
    </time>
  );
}
