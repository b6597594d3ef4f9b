import type { Graph, Report } from "../api/engine";
import { counted, figure, some } from "../parts/words";

export interface Membership {
  name: string;
  role: "start" | "child" | "parent" | "reference" | "whole" | "empty";
  rows: number;
  /** The number of rows, with how sure it is. */
  size: string;
  why: string;
}

/** For each table of a plan, how many rows it gets and why. */
export function membershipsOf(graph: Graph, { tables, counts, is_subset }: Report): Membership[] {
  const estimates = new Map(tables.map((table) => [table.name, table.estimated_rows]));
  const exact = new Map(counts?.tables.map((table) => [table.name, table]));
  const hasStart = graph.tables.some((table) => table.labels.includes("start"));
  const [parents, children] = [new Map<string, string[]>(), new Map<string, string[]>()];
  for (const { child, parent, selected, required } of counts?.relationships ?? []) {
    if (selected) parents.set(child, [...new Set([...(parents.get(child) ?? []), parent])]);
    if (required) children.set(parent, [...new Set([...(children.get(parent) ?? []), child])]);
  }

  function reason(name: string, labels: string[]): [Membership["role"], string] {
    const [belongsTo, neededBy] = [parents.get(name), children.get(name)];
    const { removed, required } = exact.get(name) ?? {};
    if (labels.includes("empty")) return ["empty", "Not reached, so created empty"];
    if (labels.includes("start"))
      return ["start", required ? `Base table; ${figure(required)} only required` : "Base table"];
    if (labels.includes("reference")) return ["reference", "Reference table"];
    if (!hasStart)
      return [
        "whole",
        removed ? `${figure(removed)} filtered out` : labels.includes("filtered") ? "Filtered" : "All rows",
      ];
    if (belongsTo) return ["child", `Children of ${some(belongsTo, 2)}`];
    if (neededBy) return ["parent", `Required by ${some(neededBy, 2)}`];
    return ["whole", counts ? "No row leads here" : "Related"];
  }

  return graph.tables.map(({ name, labels }) => {
    const [role, why] = reason(name, labels);
    const count = exact.get(name);
    const rows = count ? count.selected + count.required : role === "empty" ? 0 : (estimates.get(name) ?? 0);
    const hedge = count || role === "empty" ? "" : is_subset ? "up to " : "about ";
    return { name, role, why, rows, size: hedge + counted(rows, "row") };
  });
}
