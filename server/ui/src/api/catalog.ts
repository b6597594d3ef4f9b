// The tables and columns of a connection, an archive or a collection of archives.

import { skipToken, useQuery } from "@tanstack/react-query";
import { quoted } from "../parts/quotes";
import { ALL, api, resources, result, type Schemas } from "./client";

const FRESH_MS = 60_000;

export interface Place {
  shelf: "database" | "file" | "extract" | "file/collections";
  id: string;
}

export type Column = Schemas["ColumnInfo"];

export interface Table {
  name: string;
  schema: string;
  is_view: boolean;
  /** As plans and reports spell it. */
  label: string;
  /** As a flow must spell it, which is with its schema if another table has its name. */
  key: string;
}

export interface Catalog {
  tables: Table[];
  find: (spelling: string) => Table | undefined;
}

/** One part of a name, in double quotes if a flow needs them. */
export const spelled = (part: string) => (/^[\p{L}\p{N}_]+$/u.test(part) ? part : quoted(part, '"'));

/** The parts of a name in a flow, with their quotes. */
export const partsOf = (name: string): string[] => name.match(/(?:"[^"]*"|[^."])+/g) ?? [];

export const sourcePlace = (id: string): Place => ({ shelf: "database", id });

async function loadCatalog({ shelf, id }: Place): Promise<Catalog> {
  const listed = await resources(api.GET(`/${shelf}/tables`, { params: { query: { id, ...ALL } } }));
  const uses = new Map<string, number>();
  for (const { name } of listed) uses.set(name, (uses.get(name) ?? 0) + 1);
  const inFull = (table: { schema: string; name: string }) => `${spelled(table.schema)}.${spelled(table.name)}`;
  const tables = listed.map((table) => ({ ...table, key: uses.get(table.name) === 1 ? table.label : inFull(table) }));
  // Later spellings win.
  const spellings = [(table: Table) => spelled(table.name), inFull, (table: Table) => table.label];
  const entries = spellings.flatMap((spell) => tables.map((table) => [spell(table), table] as const));
  const exact = new Map(entries);
  const folded = new Map(entries.map(([name, table]) => [name.toLowerCase(), table]));
  return { tables, find: (name) => exact.get(name) ?? folded.get(name.toLowerCase()) };
}

export const useCatalog = (place: Place) =>
  useQuery({ queryKey: ["catalog", place], queryFn: () => loadCatalog(place), staleTime: FRESH_MS });

export const tableParams = ({ id }: Place, table: Table) => ({
  query: { id },
  path: { schema: table.schema, table: table.name },
});

export const useTableDetails = (place: Place, table: Table | undefined) =>
  useQuery({
    queryKey: ["catalog", place, table?.key],
    queryFn: table
      ? () => result(api.GET(`/${place.shelf}/schemas/{schema}/tables/{table}`, { params: tableParams(place, table) }))
      : skipToken,
    staleTime: FRESH_MS,
  });
