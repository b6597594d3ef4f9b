// Reads and edits a flow's `access` by table, whichever spelling or pattern the flow uses.

import { type Catalog, partsOf, type Place, spelled, type Table } from "../api/catalog";
import { type Access, type Flow, recordOf } from "../flows/model";
import { compact, listOf, without } from "../parts/collections";

export interface StepProps {
  flow: Flow;
  place: Place;
  catalog: Catalog;
  access: Access;
  change: (changes: Access) => void;
}

export const keyOf = (table: Table) => table.key;
export const isPattern = (name: string) => name.includes("*");

/** `*` matches within one part, and a pattern with no schema covers all schemas. */
function covers(pattern: string[], name: string[]) {
  const fits = (part: string, index: number) => {
    const source = part.replace(/[^\w*]/g, "\\$&").replaceAll("*", ".*");
    return new RegExp(`^${source}$`, "i").test(name[index + name.length - pattern.length] ?? "");
  };
  return pattern.length <= name.length && pattern.every(fits);
}

const fullName = (table: Table) => [spelled(table.schema), spelled(table.name)];

export function tablesNamed(catalog: Catalog, names: string[] | undefined): Table[] {
  const named = (name: string) =>
    isPattern(name)
      ? catalog.tables.filter((table) => !table.is_view && covers(partsOf(name), fullName(table)))
      : listOf(catalog.find(name));
  return [...new Set(names?.flatMap(named))];
}

export const baseTables = (catalog: Catalog, access: Access) =>
  tablesNamed(catalog, Object.keys(recordOf(access.start)));

export function tablesInFlow(catalog: Catalog, access: Access) {
  const skipped = new Set(tablesNamed(catalog, access.skip));
  return tablesNamed(catalog, access.tables ?? ["*"]).filter((table) => !skipped.has(table));
}

/** The changes that make these tables part of the flow, if they are not. */
export function including(catalog: Catalog, access: Access, keys: string[]): Access {
  const present = new Set(tablesInFlow(catalog, access).map(keyOf));
  const missing = new Set(keys.filter((key) => !present.has(key)));
  if (missing.size === 0) return {};
  return {
    tables: [...(access.tables ?? ["*"]), ...missing],
    skip: access.skip?.filter((name) => !missing.has(catalog.find(name)?.key ?? "")),
  };
}

/** The name under which a map has a table, or else the one to add it under. */
export const entryName = (catalog: Catalog, record: object | undefined, table: Table) =>
  Object.keys(record ?? {}).find((name) => catalog.find(name) === table) ?? table.key;

export const tableOfColumn = (catalog: Catalog, name: string) => {
  const parts = partsOf(name);
  // A name may go on into a JSON column, so the table is looked for from the left.
  return (parts.length > 2 ? catalog.find(parts.slice(0, 2).join(".")) : undefined) ?? catalog.find(parts[0] ?? "");
};

/** Whether this line of `exclude` leaves the column out. */
export function excludes(catalog: Catalog, line: string, table: Table, column: string) {
  if (!isPattern(line) && tableOfColumn(catalog, line) !== table) return false;
  return covers(partsOf(line), [...fullName(table), spelled(column)]);
}

/** Drops the lines that name a table which is not in the flow, as they would be errors. */
export function tidied(catalog: Catalog, access: Access): Access {
  const present = new Set(tablesInFlow(catalog, access));
  const isGone = (table: Table | undefined) => !!table && !present.has(table);
  const keepsColumn = (name: string | undefined) => !name || !isGone(tableOfColumn(catalog, name));
  const keptOf = <T>(record: Record<string, T> | undefined) => {
    const kept = without(
      recordOf(record),
      ...Object.keys(recordOf(record)).filter((name) => isGone(catalog.find(name))),
    );
    return Object.keys(kept).length ? kept : undefined;
  };
  const { start, ...rest } = access;
  return compact({
    start: keptOf(start),
    ...rest,
    filter: keptOf(access.filter),
    columns: keptOf(access.columns),
    reference: access.reference?.filter((name) => !isGone(catalog.find(name))),
    empty: access.empty?.filter((name) => !isGone(catalog.find(name))),
    exclude: access.exclude?.filter(keepsColumn),
    relationships: access.relationships?.filter((line) => keepsColumn(line.child) && keepsColumn(line.parent)),
  });
}
