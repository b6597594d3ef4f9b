import type { DataSource } from "../api/catalog";

export const explorerPath = (dataSource: DataSource, table?: string) =>
  `/explorer?${new URLSearchParams({ shelf: dataSource.kind, id: dataSource.id, ...(table && { table }) })}`;
