import type { Report } from "../api/engine";
import type { Problem } from "../api/session";
import { formatNumber } from "../parts/format";

/** Returns a report's findings, and a warning for each column in which most values did not fit their rule. */
export function findingsOf({ findings, tables }: Report): Problem[] {
  const misfits = tables.flatMap(({ name, rows, columns }) =>
    columns
      .filter(({ invalid }) => !!rows && 2 * (invalid ?? 0) > rows)
      .map((column) => ({
        is_error: false,
        message: `${name}.${column.name} did not fit its rule in ${formatNumber(column.invalid)} of ${formatNumber(rows)} rows`,
        help: "check that the policy or the custom format describes this column's values",
      })),
  );
  return [...findings.map((finding) => ({ ...finding, is_error: finding.severity === "error" })), ...misfits];
}
