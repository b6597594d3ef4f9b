// The tables and columns of a connection, an archive or a collection of archives.

import { skipToken, useQuery } from "@tanstack/react-query";
import { quoted } from "../parts/quotes";
import { ALL_ITEMS, api, type Schemas, unwrap, unwrapList } from "./client";

const STALE_TIME_MS = 60_000;

export interface DataSource {
  kind: "database" | "file" | "extract" | "file/collections";
  id: string;
}

export type Column = Schemas["ColumnInfo"];

export interface Table {
  name: string;
  schema: string;
  is_view: boolean;
  /** The table's name as it appears in plans and reports. */
  label: string;
  /** The name to use in a flow. It includes the schema if another table has the same name. */
  key: string;
}

export interface Catalog {
  tables: Table[];
  find: (name: string) => Table | undefined;
}

/** Puts one part of a qualified name in double quotes if the flow syntax requires them. */
export const quoteIfNeeded = (part: string) => (/^[\p{L}\p{N}_]+$/u.test(part) ? part : quoted(part, '"'));

/** Splits a qualified name at its dots. Quoted parts keep their quotes. */
export const splitName = (name: string): string[] => name.match(/(?:"[^"]*"|[^."])+/g) ?? [];

export const connectionDataSource = (id: string): DataSource => ({ kind: "database", id });

export async function loadCatalog({ kind, id }: DataSource): Promise<Catalog> {
  const listed = await unwrapList(api.GET(`/${kind}/tables`, { params: { query: { id, ...ALL_ITEMS } } }));
  const nameCounts = new Map<string, number>();
  for (const { name } of listed) nameCounts.set(name, (nameCounts.get(name) ?? 0) + 1);
  const qualifiedName = (table: { schema: string; name: string }) =>
    `${quoteIfNeeded(table.schema)}.${quoteIfNeeded(table.name)}`;
  const tables = listed.map((table) => ({
    ...table,
    key: nameCounts.get(table.name) === 1 ? table.label : qualifiedName(table),
  }));
  // If two forms produce the same name, the later form takes precedence.
  const nameForms = [(table: Table) => quoteIfNeeded(table.name), qualifiedName, (table: Table) => table.label];
  const entries = nameForms.flatMap((render) => tables.map((table) => [render(table), table] as const));
  const exact = new Map(entries);
  const caseInsensitive = new Map(entries.map(([name, table]) => [name.toLowerCase(), table]));
  return { tables, find: (name) => exact.get(name) ?? caseInsensitive.get(name.toLowerCase()) };
}

export const useCatalog = (dataSource: DataSource) =>
  useQuery({ queryKey: ["catalog", dataSource], queryFn: () => loadCatalog(dataSource), staleTime: STALE_TIME_MS });

export const tableParams = ({ id }: DataSource, table: Table) => ({
  query: { id },
  path: { schema: table.schema, table: table.name },
});

export const useTableDetails = (dataSource: DataSource, table: Table | undefined) =>
  useQuery({
    queryKey: ["catalog", dataSource, table?.key],
    queryFn: table
      ? () =>
          unwrap(
            api.GET(`/${dataSource.kind}/schemas/{schema}/tables/{table}`, { params: tableParams(dataSource, table) }),
          )
      : skipToken,
    staleTime: STALE_TIME_MS,
  });
