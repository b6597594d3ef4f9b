// What each node of the canvas says of its part of the flow.

import type { Problem } from "../api/session";
import { isRecord } from "../parts/collections";
import { counted, some } from "../parts/words";
import { accessOf, casesOf, endOf, type Flow, recordOf, targetsOf } from "./model";

export type NodeKind = "source" | "access" | "mask" | "target";

export const NODE_TITLES = { source: "Source", access: "Access definition", mask: "Mask", target: "Target" };

export interface FlowNode {
  id: string;
  kind: NodeKind;
  /** Which of the targets it is. */
  index: number;
  isSet: boolean;
  headline: string;
  details: string[];
}

export type Finding = Problem & { node?: string };

const present = (lines: unknown[]) => lines.filter((line) => typeof line === "string");

function accessSummary(flow: Flow) {
  if (!isRecord(flow.access))
    return { isSet: false, headline: "Everything", details: ["Choose tables, rows and columns"] };
  const { start, tables, reference, exclude, filter } = accessOf(flow);
  const [starts, filters] = [Object.keys(recordOf(start)), Object.keys(recordOf(filter))];
  return {
    isSet: true,
    headline: starts.length ? `From ${some(starts, 1)}` : filters.length ? "Filtered rows" : "All rows",
    details: present([
      !tables
        ? "All tables"
        : tables.some((name) => name.includes("*"))
          ? some(tables, 2)
          : counted(tables.length, "table"),
      reference?.length && counted(reference.length, "reference table"),
      filters.length && counted(filters.length, "filter"),
      exclude?.length && counted(exclude.length, "excluded column"),
    ]),
  };
}

function maskSummary(flow: Flow) {
  if (!("mask" in flow)) return { isSet: false, headline: "Nothing masked", details: ["Find and mask personal data"] };
  const rules = Object.values(recordOf(flow.mask));
  const policies = [...new Set(rules.flatMap(casesOf).map((one) => one.policy))];
  return { isSet: true, headline: counted(rules.length, "rule"), details: [some(policies, 2)] };
}

export function nodesOf(flow: Flow): FlowNode[] {
  const source = endOf(flow.source).url;
  const targets = targetsOf(flow);
  const end = (url: string, detail: string, hint: string) => ({
    isSet: !!url,
    headline: url || "Not chosen",
    details: [url ? detail : hint],
  });
  return [
    { id: "source", kind: "source", index: 0, ...end(source, "Connection", "Choose what to copy from") },
    { id: "access", kind: "access", index: 0, ...accessSummary(flow) },
    { id: "mask", kind: "mask", index: 0, ...maskSummary(flow) },
    ...(targets.length ? targets : [endOf(undefined)]).map((target, index) => ({
      id: `target-${index}`,
      kind: "target" as const,
      index,
      ...end(target.url, `Mode: ${String(target.mode ?? "create")}`, "Choose where the copy goes"),
    })),
  ];
}
