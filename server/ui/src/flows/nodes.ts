// Builds the summary that each canvas node shows for its part of the flow.

import type { Problem } from "../api/session";
import { isRecord } from "../parts/collections";
import { formatCount, formatList } from "../parts/format";
import { accessOf, casesOf, type Flow, targetsOf, toEndpoint, toRecord } from "./model";

export type NodeKind = "source" | "access" | "mask" | "target";

export const NODE_TITLES = { source: "Source", access: "Access definition", mask: "Mask", target: "Target" };

export interface FlowNode {
  id: string;
  kind: NodeKind;
  /** The position of a target node among the targets. It is 0 for other nodes. */
  index: number;
  isSet: boolean;
  headline: string;
  details: string[];
}

export type Finding = Problem & { node?: string };

const onlyStrings = (lines: unknown[]) => lines.filter((line) => typeof line === "string");

function accessSummary(flow: Flow) {
  if (!isRecord(flow.access))
    return { isSet: false, headline: "Everything", details: ["Choose tables, rows and columns"] };
  const { start, tables, skip, reference, exclude, columns, filter } = accessOf(flow);
  const starts = Object.keys(toRecord(start));
  const filters = Object.keys(toRecord(filter));
  const narrowedTables = Object.keys(toRecord(columns));
  return {
    isSet: true,
    headline: starts.length ? `From ${formatList(starts, 1)}` : filters.length ? "Filtered rows" : "All rows",
    details: onlyStrings([
      !tables
        ? "All tables"
        : tables.some((name) => name.includes("*"))
          ? formatList(tables, 2)
          : formatCount(tables.length, "table"),
      skip?.length && `except ${formatList(skip, 2)}`,
      reference?.length && formatCount(reference.length, "reference table"),
      filters.length && formatCount(filters.length, "filter"),
      exclude?.length && formatCount(exclude.length, "excluded column"),
      narrowedTables.length && `Some columns of ${formatList(narrowedTables, 2)}`,
    ]),
  };
}

function maskSummary(flow: Flow) {
  if (!("mask" in flow)) return { isSet: false, headline: "Nothing masked", details: ["Find and mask personal data"] };
  const rules = Object.values(toRecord(flow.mask));
  const policies = [...new Set(rules.flatMap(casesOf).map((ruleCase) => ruleCase.policy))];
  return { isSet: true, headline: formatCount(rules.length, "rule"), details: [formatList(policies, 2)] };
}

export function nodesOf(flow: Flow): FlowNode[] {
  const source = toEndpoint(flow.source).url;
  const targets = targetsOf(flow);
  const endpointSummary = (url: string, detail: string, hint: string) => ({
    isSet: !!url,
    headline: url || "Not chosen",
    details: [url ? detail : hint],
  });
  return [
    { id: "source", kind: "source", index: 0, ...endpointSummary(source, "Connection", "Choose what to copy from") },
    { id: "access", kind: "access", index: 0, ...accessSummary(flow) },
    { id: "mask", kind: "mask", index: 0, ...maskSummary(flow) },
    ...(targets.length ? targets : [toEndpoint(undefined)]).map((target, index) => ({
      id: `target-${index}`,
      kind: "target" as const,
      index,
      ...endpointSummary(
        target.url,
        `Mode: ${String(target.mode ?? "create")}${"replicate" in flow ? ", replicated" : ""}`,
        "Choose where the copy goes",
      ),
    })),
  ];
}
