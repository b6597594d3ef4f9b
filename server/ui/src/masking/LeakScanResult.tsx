import { Stack } from "@mantine/core";
import type { LeakScan } from "../api/engine";
import { formatCount } from "../parts/format";
import { Notice } from "../parts/states";

export function LeakScanResult({ scan: { values, columns_searched, leaks } }: { scan: LeakScan }) {
  if (values === 0)
    return <Notice tone="info">The masked columns have no distinctive values for the leak scan to look for.</Notice>;
  if (leaks.length === 0)
    return (
      <Notice tone="good">
        The leak scan looked for {formatCount(values, "real value")} in {formatCount(columns_searched, "column")}, and
        found none.
      </Notice>
    );
  return (
    <Stack gap={6}>
      {leaks.map(({ column, origin, count, is_kept }) => (
        <Notice key={`${column} ${origin}`} tone={is_kept ? "warn" : "bad"}>
          {column} holds real values of {origin} in {formatCount(count, "place")}.
          {is_kept ? " The flow keeps this column on purpose." : " Give it a rule, or exclude it."}
        </Notice>
      ))}
    </Stack>
  );
}
