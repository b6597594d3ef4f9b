// The YAML text is the source of truth. The forms edit it in place, so that comments and layout are preserved.

import { type Document, isMap, isNode, isSeq, LineCounter, parseDocument, YAMLMap } from "yaml";
import type { Problem } from "../api/session";
import { isRecord } from "../parts/collections";
import { type Flow, FLOW_KEYS } from "./model";
import { keepingAliasValues, patchMap } from "./patch";

/** Checking for duplicate keys takes seconds with thousands of rules, and the server checks for them anyway. */
export const SKIP_DUPLICATE_KEY_CHECK = { uniqueKeys: false };
const NODE_OF_KEY: Record<string, string> = {
  source: "source",
  access: "access",
  mask: "mask",
  formats: "mask",
  unlisted: "mask",
  target: "target-0",
  after_archive: "target-0",
  replicate: "target-0",
};

export interface ParsedFlow {
  flow: Flow;
  /** The forms cannot edit the text while it has syntax errors. */
  syntaxErrors: Problem[];
  /** Returns the id of the canvas node that a position in the text belongs to. */
  nodeAt: (line: number, column: number) => string | undefined;
}

export function parseFlow(text: string): ParsedFlow {
  const lineCounter = new LineCounter();
  const document = parseDocument(text, { lineCounter, prettyErrors: false, ...SKIP_DUPLICATE_KEY_CHECK });
  const syntaxError = (message: string, offset: number): Problem => {
    const { line, col } = lineCounter.linePos(offset);
    return { is_error: true, message, help: "correct the YAML", line, column: col };
  };
  const syntaxErrors = document.errors.map((error) => syntaxError(error.message, error.pos[0]));
  let value: unknown;
  try {
    value = document.toJS() ?? {};
  } catch (cause) {
    syntaxErrors.push(syntaxError((cause as Error).message, 0));
  }
  if (!isRecord(value) && syntaxErrors.length === 0)
    syntaxErrors.push(syntaxError("a flow is a map, with keys such as `source` and `target`", 0));

  const positionOf = (node: unknown) => lineCounter.linePos((isNode(node) && node.range?.[0]) || 0);
  const starts = (isMap(document.contents) ? document.contents.items : []).flatMap(({ key, value: entryValue }) => {
    const name = String(key);
    const targets = name === "target" && isSeq(entryValue) ? entryValue.items : [];
    return [
      { ...positionOf(key), node: NODE_OF_KEY[name] },
      ...targets.map((item, index) => ({ ...positionOf(item), node: `target-${index}` })),
    ];
  });
  return {
    flow: isRecord(value) ? value : {},
    syntaxErrors,
    nodeAt: (line, column) =>
      starts.findLast((start) => start.line < line || (start.line === line && start.col <= column))?.node,
  };
}

/** Sets the given top-level keys, and removes those that are undefined. */
export function withChanges(text: string, changes: Partial<Flow>) {
  const document: Document = parseDocument(text, SKIP_DUPLICATE_KEY_CHECK);
  const root = isMap(document.contents) ? document.contents : new YAMLMap();
  document.contents = root;
  const before = document.toJS() as Record<string, unknown>;
  const addsKey = Object.entries(changes).some(([key, value]) => value !== undefined && !(key in before));
  keepingAliasValues(document, () => {
    patchMap(document, root, before, { ...before, ...changes });
    if (addsKey) root.items.sort((a, b) => FLOW_KEYS.indexOf(String(a.key)) - FLOW_KEYS.indexOf(String(b.key)));
  });
  return document.toString({ lineWidth: 0, flowCollectionPadding: false });
}

/** Formats a value on one line, the way a rule is written in a flow. */
export const formatInline = (value: unknown) =>
  typeof value === "string"
    ? value
    : JSON.stringify(value)
        .replace(/"(\w+)":/g, "$1: ")
        .replace(/,(?=\w+: )/g, ", ");
