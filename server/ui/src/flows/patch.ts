// Changes a YAML document to hold a new value, and keeps as much of the user's text as it can.

import {
  type Alias,
  type Document,
  isCollection,
  isMap,
  isNode,
  isScalar,
  isSeq,
  visit,
  type YAMLMap,
  type YAMLSeq,
} from "yaml";
import { isEqual, isRecord } from "../parts/collections";

/** A new nested collection is written on one line if it is at most this long. */
const MAX_INLINE_CHARS = 36;
/** A collection that the user wrote on one line stays there until it grows past this length. */
const MAX_GROWN_INLINE_CHARS = 100;

/** Returns the comments on a node and on everything inside it. */
export function commentsOf(node: unknown) {
  const comments: string[] = [];
  if (isNode(node))
    visit(node, { Node: (_, part) => void comments.push(part.commentBefore ?? "", part.comment ?? "") });
  return comments.filter(Boolean);
}

function createNode(document: Document, value: unknown, depth: number) {
  const node = document.createNode(value, { aliasDuplicateObjects: false });
  visit(node, (_, part, parents) => {
    const isNested = depth > 1 || parents.length > 0;
    if (isCollection(part)) part.flow = isNested && JSON.stringify(part).length <= MAX_INLINE_CHARS;
  });
  return node;
}

/** Creates a node that takes over the comments and the anchor of `old`. */
function replacement(document: Document, old: unknown, value: unknown, depth: number) {
  const node = createNode(document, value, depth);
  const comment = commentsOf(old).join("\n") || undefined;
  if (isCollection(node) && !node.flow) node.commentBefore = comment;
  else node.comment = comment;
  return Object.assign(node, { anchor: isScalar(old) || isCollection(old) ? old.anchor : undefined });
}

export function patchMap(
  document: Document,
  map: YAMLMap,
  before: Record<string, unknown>,
  after: Record<string, unknown>,
  depth = 0,
) {
  map.items = map.items.filter((pair) => after[String(pair.key)] !== undefined);
  const pairs = new Map(map.items.map((pair) => [String(pair.key), pair]));
  for (const [key, value] of Object.entries(after)) {
    const pair = pairs.get(key);
    if (pair) pair.value = patched(document, pair.value, before[key], value, depth + 1);
    else if (value !== undefined) map.items.push(document.createPair(key, createNode(document, value, depth + 1)));
  }
}

function patchList(document: Document, list: YAMLSeq, before: unknown[], after: unknown[], depth: number) {
  const texts = before.map((item): string | undefined => JSON.stringify(item));
  const claim = (index: number) => {
    if (texts[index] === undefined) return undefined;
    texts[index] = undefined;
    return list.items[index];
  };
  const unchanged = after.map((item) => claim(texts.indexOf(JSON.stringify(item))));
  // A changed item is taken for an edit of the one that was in its position.
  list.items = after.map(
    (item, index) => unchanged[index] ?? patched(document, claim(index), before[index], item, depth + 1),
  );
}

function patched(document: Document, node: unknown, before: unknown, after: unknown, depth: number): unknown {
  const outgrowsLine = () =>
    isCollection(node) &&
    node.flow &&
    Object.keys(after ?? {}).length > node.items.length &&
    (node.items.length === 0 || JSON.stringify(after).length > MAX_GROWN_INLINE_CHARS);
  if (isNode(node) && isEqual(before, after)) return node;
  if (outgrowsLine()) return replacement(document, node, after, depth);
  if (isMap(node) && isRecord(before) && isRecord(after)) patchMap(document, node, before, after, depth);
  else if (isSeq(node) && Array.isArray(before) && Array.isArray(after))
    patchList(document, node, before, after, depth);
  else if (isScalar(node) && typeof node.value === "string" && typeof after === "string") node.value = after;
  else return replacement(document, node, after, depth);
  return node;
}

/** Runs `edit`. An alias whose anchor it changes or removes is written out, because a form edits only one place. */
export function keepingAliasValues(document: Document, edit: () => void) {
  const valueOf = (alias: Alias): unknown => alias.resolve(document)?.toJS(document);
  const values = new Map<Alias, unknown>();
  visit(document, { Alias: (_, alias) => void values.set(alias, valueOf(alias)) });
  edit();
  visit(document, {
    Alias: (_, alias, parents) =>
      isEqual(valueOf(alias), values.get(alias))
        ? undefined
        : replacement(document, alias, values.get(alias), parents.filter(isCollection).length),
  });
}
