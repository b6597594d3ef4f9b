import type { Graph, Report } from "../api/engine";
import { formatCount, formatList, formatNumber } from "../parts/format";

export interface TableSummary {
  name: string;
  role: "start" | "child" | "parent" | "reference" | "whole" | "empty";
  rows: number;
  /** The row count as text, prefixed with "about" or "up to" if it is an estimate. */
  rowsLabel: string;
  reason: string;
}

/** Returns how many rows each table in a plan gets, and why. */
export function summariseTables(graph: Graph, { tables, counts, is_subset }: Report): TableSummary[] {
  const estimates = new Map(tables.map((table) => [table.name, table.estimated_rows]));
  const exactCounts = new Map(counts?.tables.map((table) => [table.name, table]));
  const hasStart = graph.tables.some((table) => table.labels.includes("start"));
  const parents = new Map<string, string[]>();
  const children = new Map<string, string[]>();
  for (const { child, parent, selected, required } of counts?.relationships ?? []) {
    if (selected) parents.set(child, [...new Set([...(parents.get(child) ?? []), parent])]);
    if (required) children.set(parent, [...new Set([...(children.get(parent) ?? []), child])]);
  }

  function classify(name: string, labels: string[]): [TableSummary["role"], string] {
    const selectingParents = parents.get(name);
    const requiringChildren = children.get(name);
    const { removed, required } = exactCounts.get(name) ?? {};
    if (labels.includes("empty")) return ["empty", "Not reached, so created empty"];
    if (labels.includes("start"))
      return ["start", required ? `Base table; ${formatNumber(required)} added by foreign keys` : "Base table"];
    if (labels.includes("reference")) return ["reference", "Reference table"];
    if (!hasStart)
      return [
        "whole",
        removed ? `${formatNumber(removed)} filtered out` : labels.includes("filtered") ? "Filtered" : "All rows",
      ];
    if (selectingParents) return ["child", `Children of ${formatList(selectingParents, 2)}`];
    if (requiringChildren) return ["parent", `Required by ${formatList(requiringChildren, 2)}`];
    return ["whole", counts ? "No related rows" : "Related"];
  }

  return graph.tables.map(({ name, labels }) => {
    const [role, reason] = classify(name, labels);
    const count = exactCounts.get(name);
    const rows = count ? count.selected + count.required : role === "empty" ? 0 : (estimates.get(name) ?? 0);
    const qualifier = count || role === "empty" ? "" : is_subset ? "up to " : "about ";
    return { name, role, reason, rows, rowsLabel: qualifier + formatCount(rows, "row") };
  });
}
