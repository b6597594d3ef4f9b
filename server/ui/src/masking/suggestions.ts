import { useQuery } from "@tanstack/react-query";
import { isMap, isNode, isSeq, parseDocument } from "yaml";
import { api, unwrap } from "../api/client";
import { SKIP_DUPLICATE_KEY_CHECK } from "../flows/document";
import type { Rule } from "../flows/model";

export interface Suggestion {
  column: string;
  /** With none, no policy suits the column, and it is to be excluded. */
  rule?: Rule;
  reason: string;
}

/** Discovery answers with a flow, which has each reason as a comment. */
function parseSuggestions(text: string): Suggestion[] {
  const document = parseDocument(text, SKIP_DUPLICATE_KEY_CHECK);
  const mask = document.get("mask");
  const exclude = document.getIn(["access", "exclude"]);
  // The comment after the last line of a section can run on into the next section's.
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

/** The rules by column, of the suggestions that have one. */
export const rulesOf = (suggestions: Suggestion[]): Record<string, Rule> =>
  Object.fromEntries(suggestions.flatMap(({ column, rule }) => (rule ? [[column, rule]] : [])));

export const useSuggestions = (source: string) =>
  useQuery({
    queryKey: ["catalog", "discovery", source],
    queryFn: async () => parseSuggestions((await unwrap(api.POST("/flow/discover", { body: { source } }))).text),
    staleTime: 300_000,
  });
