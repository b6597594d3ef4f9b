import type { DataSource } from "../api/catalog";

export const explorerPath = (dataSource: DataSource, table?: string) =>
  `/explorer?${new URLSearchParams({ kind: dataSource.kind, id: dataSource.id, ...(table && { table }) })}`;
