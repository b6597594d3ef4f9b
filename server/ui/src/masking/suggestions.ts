// The rules that discovery suggests, and what accepting them changes in a flow.

import { useQuery } from "@tanstack/react-query";
import { isMap, isNode, isSeq, parseDocument } from "yaml";
import { excludes, isPattern, tableOfColumn, tablesInFlow } from "../access/definition";
import { type Catalog, splitName } from "../api/catalog";
import { api, unwrap } from "../api/client";
import { SKIP_DUPLICATE_KEY_CHECK } from "../flows/document";
import { accessOf, type Flow, type Rule, toRecord } from "../flows/model";
import { commentsOf } from "../flows/patch";
import { compact } from "../parts/collections";
import { unquoted } from "../parts/quotes";

const UNSURE = "UNSURE: ";

export interface Suggestion {
  column: string;
  /** The rule is absent if no policy suits the column. The suggestion is then to exclude the column. */
  rule?: Rule;
  reason: string;
  /** Whether discovery found evidence neither that the column is personal nor that it is harmless. */
  isUnsure: boolean;
}

function reasonOf(node: unknown) {
  // The comment on a section's last line can include the next section's comment, so use only its first line.
  const reasons = [...new Set(commentsOf(node).map((comment) => comment.split("\n")[0]?.trim() ?? ""))];
  return {
    reason: reasons.join("; ").replaceAll(UNSURE, ""),
    isUnsure: reasons.some((reason) => reason.startsWith(UNSURE)),
  };
}

/** Discovery returns a flow as YAML, with the reason for each suggestion in a comment. */
function parseSuggestions(text: string): Suggestion[] {
  const document = parseDocument(text, SKIP_DUPLICATE_KEY_CHECK);
  const mask = document.get("mask");
  const exclude = document.getIn(["access", "exclude"]);
  const rules = (isMap(mask) ? mask.items : []).map(({ key, value }) => ({
    column: String(key),
    rule: (isNode(value) ? value.toJSON() : value) as Rule,
    ...reasonOf(value),
  }));
  const exclusions = (isSeq(exclude) ? exclude.items : []).map((item) => ({ column: String(item), ...reasonOf(item) }));
  return [...rules, ...exclusions];
}

export const useSuggestions = (source: string) =>
  useQuery({
    queryKey: ["catalog", "discovery", source],
    queryFn: async () => parseSuggestions((await unwrap(api.POST("/flow/discover", { body: { source } }))).text),
    staleTime: 300_000,
  });

/** Returns the suggestions for columns that the flow copies with no rule. */
export function pendingSuggestions(suggestions: Suggestion[], flow: Flow, catalog: Catalog) {
  const rules = toRecord(flow.mask);
  const access = accessOf(flow);
  const includedTables = new Set(tablesInFlow(catalog, access));
  const coveringPatterns = [...(access.exclude ?? []), ...Object.keys(rules).filter(isPattern)];
  return suggestions.filter(({ column }) => {
    const table = tableOfColumn(catalog, column);
    const columnName = unquoted(splitName(column).at(-1) ?? "", '"');
    return (
      table &&
      includedTables.has(table) &&
      !(column in rules) &&
      !coveringPatterns.some((pattern) => excludes(catalog, pattern, table, columnName))
    );
  });
}

export function changesToAccept(flow: Flow, accepted: Suggestion[]): Flow {
  const access = accessOf(flow);
  const rules = Object.fromEntries(accepted.flatMap(({ column, rule }) => (rule ? [[column, rule]] : [])));
  const excluded = accepted.filter((suggestion) => !suggestion.rule).map((suggestion) => suggestion.column);
  return {
    mask: { ...toRecord(flow.mask), ...rules },
    ...(excluded.length > 0 && { access: compact({ ...access, exclude: [...(access.exclude ?? []), ...excluded] }) }),
  };
}
