import type { Report } from "../api/engine";
import { parseFlow } from "../flows/document";
import { toEndpoint } from "../flows/model";
import { usePlan } from "../flows/plan";
import { sum } from "../parts/collections";
import { formatCount, formatList, formatNumber } from "../parts/format";
import { ErrorNotice, Loading, Notice, Problems } from "../parts/states";
import { useTypedName } from "../parts/useTypedName";
import type { Task } from "./runs";

/** Only selected rows are deleted: not their required parents, nor reference tables. */
function describeSelectedRows({ counts, tables }: Report) {
  const selected = counts
    ? counts.tables.filter((table) => !table.is_reference).map(({ name, selected: rows }) => ({ name, rows }))
    : tables.map(({ name, estimated_rows: rows }) => ({ name, rows }));
  const total = formatCount(
    sum(selected, (table) => table.rows),
    "row",
  );
  const parts = selected.filter(({ rows }) => rows > 0).map(({ name, rows }) => `${formatNumber(rows)} of ${name}`);
  if (!counts) return `every row of its tables, about ${total}`;
  return parts.length ? `${total}: ${formatList(parts, 8)}` : total;
}

/**
 * If this task of the flow deletes from the source, `guard` counts the rows and asks for the source's name. With no
 * task, the flow's default is assumed.
 */
export function useDeletionGuard(text: string, task: Task | null | undefined) {
  const { flow } = parseFlow(text);
  const source = toEndpoint(flow.source).url;
  const deletes = flow.after_archive === "delete" && (task ?? "archive") === "archive";
  const plan = usePlan(text, { counts: true, source_only: true, enabled: deletes });
  const { isConfirmed, input } = useTypedName(source);
  const report = plan.isOutdated ? undefined : plan.data?.report;
  const guard = report ? (
    <>
      <Notice tone="warn">
        Each run deletes the rows that it has archived from {source}. Now, that would be {describeSelectedRows(report)}.
      </Notice>
      {input}
    </>
  ) : plan.isOutdated ? (
    <Loading label="Counting the rows to delete" />
  ) : (
    <>
      <ErrorNotice error={plan.error} />
      <Problems problems={plan.data?.findings ?? []} />
    </>
  );
  return { deletes, isBlocked: deletes && !(report && isConfirmed), guard: deletes && guard };
}
