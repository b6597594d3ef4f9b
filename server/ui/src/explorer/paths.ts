import type { Place } from "../api/catalog";

export const explorerPath = (place: Place, table?: string) =>
  `/explorer?${new URLSearchParams({ ...place, ...(table && { table }) })}`;
