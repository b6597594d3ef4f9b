const DATE_TIME_FORMAT = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short" });

export function Time({ at }: { at: string | null | undefined }) {
  if (!at) return "–";
  return (
    <time dateTime={at} title={at} style={{ whiteSpace: "nowrap" }}>
      {DATE_TIME_FORMAT.format(new Date(at))}
    </time>
  );
}
