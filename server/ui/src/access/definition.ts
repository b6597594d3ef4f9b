// Reads and edits a flow's `access` section by table, whichever name form or pattern the flow uses.

import { type Catalog, type DataSource, quoteIfNeeded, splitName, type Table } from "../api/catalog";
import type { Dialect } from "../filter/dialects";
import { type Access, type Flow, toRecord } from "../flows/model";
import { compact, toList, without } from "../parts/collections";

export interface StepProps {
  flow: Flow;
  dataSource: DataSource;
  catalog: Catalog;
  dialect: Dialect;
  access: Access;
  change: (changes: Access) => void;
}

export const keyOf = (table: Table) => table.key;
export const isPattern = (name: string) => name.includes("*");

/** `*` matches within one part of a name. A pattern without a schema matches in every schema. */
function matchesPattern(pattern: string[], name: string[]) {
  const partMatches = (part: string, index: number) => {
    const source = part.replace(/[^\w*]/g, "\\$&").replaceAll("*", ".*");
    return new RegExp(`^${source}$`, "i").test(name[index + name.length - pattern.length] ?? "");
  };
  return pattern.length <= name.length && pattern.every(partMatches);
}

const fullName = (table: Table) => [quoteIfNeeded(table.schema), quoteIfNeeded(table.name)];

export function resolveTables(catalog: Catalog, names: string[] | undefined): Table[] {
  const resolve = (name: string) =>
    isPattern(name)
      ? catalog.tables.filter((table) => !table.is_view && matchesPattern(splitName(name), fullName(table)))
      : toList(catalog.find(name));
  return [...new Set(names?.flatMap(resolve))];
}

export const baseTables = (catalog: Catalog, access: Access) =>
  resolveTables(catalog, Object.keys(toRecord(access.start)));

export function tablesInFlow(catalog: Catalog, access: Access) {
  const skipped = new Set(resolveTables(catalog, access.skip));
  return resolveTables(catalog, access.tables ?? ["*"]).filter((table) => !skipped.has(table));
}

/** Returns the changes that add these tables to the flow, if they are not already in it. */
export function changesToInclude(catalog: Catalog, access: Access, keys: string[]): Access {
  const included = new Set(tablesInFlow(catalog, access).map(keyOf));
  const missing = new Set(keys.filter((key) => !included.has(key)));
  if (missing.size === 0) return {};
  return {
    tables: [...(access.tables ?? ["*"]), ...missing],
    skip: access.skip?.filter((name) => !missing.has(catalog.find(name)?.key ?? "")),
  };
}

/** Returns the key that `record` already uses for the table, or the key to add it under. */
export const entryName = (catalog: Catalog, record: object | undefined, table: Table) =>
  Object.keys(record ?? {}).find((name) => catalog.find(name) === table) ?? table.key;

export const tableOfColumn = (catalog: Catalog, name: string) => {
  const parts = splitName(name);
  // A name may end in a path inside a JSON column, so the table is resolved from the left.
  return (parts.length > 2 ? catalog.find(parts.slice(0, 2).join(".")) : undefined) ?? catalog.find(parts[0] ?? "");
};

/** Returns whether this entry of `exclude` matches the column. */
export function excludes(catalog: Catalog, exclusion: string, table: Table, column: string) {
  if (!isPattern(exclusion) && tableOfColumn(catalog, exclusion) !== table) return false;
  return matchesPattern(splitName(exclusion), [...fullName(table), quoteIfNeeded(column)]);
}

/** Drops entries that refer to a table outside the flow, because the server would report them as errors. */
export function withoutDanglingEntries(catalog: Catalog, access: Access): Access {
  const included = new Set(tablesInFlow(catalog, access));
  const isOutsideFlow = (table: Table | undefined) => !!table && !included.has(table);
  const keepsColumn = (name: string | undefined) => !name || !isOutsideFlow(tableOfColumn(catalog, name));
  const keptEntries = <T>(record: Record<string, T> | undefined) => {
    const kept = without(
      toRecord(record),
      ...Object.keys(toRecord(record)).filter((name) => isOutsideFlow(catalog.find(name))),
    );
    return Object.keys(kept).length ? kept : undefined;
  };
  const { start, ...rest } = access;
  return compact({
    start: keptEntries(start),
    ...rest,
    filter: keptEntries(access.filter),
    columns: keptEntries(access.columns),
    reference: access.reference?.filter((name) => !isOutsideFlow(catalog.find(name))),
    empty: access.empty?.filter((name) => !isOutsideFlow(catalog.find(name))),
    exclude: access.exclude?.filter(keepsColumn),
    relationships: access.relationships?.filter(
      (relationship) => keepsColumn(relationship.child) && keepsColumn(relationship.parent),
    ),
  });
}
