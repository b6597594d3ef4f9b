import { api, type Schemas, unwrap } from "../api/client";
import { isRecord } from "../parts/collections";
import type { RowPage, RowSource } from "../parts/paging";

export type AuditRecord = Schemas["AuditEntry"];

/** Each page is read with this many more records, so that it is complete even if as many have just been added. */
const SPARE_RECORDS = 100;

/** Depending on its action, a record has its tables as a map by name, a list of names or a list of objects. */
export function tablesOf({ details }: AuditRecord): string[] {
  const tables = isRecord(details) ? details.tables : undefined;
  if (isRecord(tables)) return Object.keys(tables);
  return Array.isArray(tables) ? tables.map((table) => String(isRecord(table) ? table.name : table)) : [];
}

/** Pages through the log as it was when it was first read. Each newer record moves the others down by a row. */
export function auditSource(search_name: string): RowSource<RowPage<AuditRecord>> {
  let total: number | undefined;
  async function load(offset: number, limit: number, added: number, signal: AbortSignal) {
    const query = { offset: offset + added, limit: limit + SPARE_RECORDS, search_name };
    const { resources, total_count } = await unwrap(api.GET("/audit", { params: { query }, signal }));
    total ??= total_count;
    const shift = total_count - total - added;
    if (shift > SPARE_RECORDS) return load(offset, limit, added + shift, signal);
    return { rows: resources.slice(shift, shift + limit), total };
  }
  return {
    // The time keeps these pages apart from those cached on an earlier visit.
    key: ["audit", search_name, Date.now()],
    load: ({ offset, limit }, signal) => load(offset, limit, 0, signal),
  };
}
