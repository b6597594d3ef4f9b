import { useQuery } from "@tanstack/react-query";
import { isMap, isNode, isSeq, parseDocument } from "yaml";
import { api, unwrap } from "../api/client";
import { SKIP_DUPLICATE_KEY_CHECK } from "../flows/document";
import type { Rule } from "../flows/model";

export interface Suggestion {
  column: string;
  /** The rule is absent if no policy suits the column. The suggestion is then to exclude the column. */
  rule?: Rule;
  reason: string;
}

/** Discovery returns a flow as YAML, with the reason for each suggestion in a comment. */
function parseSuggestions(text: string): Suggestion[] {
  const document = parseDocument(text, SKIP_DUPLICATE_KEY_CHECK);
  const mask = document.get("mask");
  const exclude = document.getIn(["access", "exclude"]);
  // The comment on a section's last line can include the next section's comment, so use only its first line.
  const reason = (node: unknown) => (isNode(node) && node.comment?.split("\n")[0]?.trim()) || "";
  const rules = (isMap(mask) ? mask.items : []).map(({ key, value }) => ({
    column: String(key),
    rule: (isNode(value) ? value.toJSON() : value) as Rule,
    reason: reason(value),
  }));
  return [
    ...rules,
    ...(isSeq(exclude) ? exclude.items : []).map((item) => ({ column: String(item), reason: reason(item) })),
  ];
}

/** Maps each column to its suggested rule, skipping suggestions that have none. */
export const rulesOf = (suggestions: Suggestion[]): Record<string, Rule> =>
  Object.fromEntries(suggestions.flatMap(({ column, rule }) => (rule ? [[column, rule]] : [])));

export const useSuggestions = (source: string) =>
  useQuery({
    queryKey: ["catalog", "discovery", source],
    queryFn: async () => parseSuggestions((await unwrap(api.POST("/flow/discover", { body: { source } }))).text),
    staleTime: 300_000,
  });
