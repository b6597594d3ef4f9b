// The kinds of location that a flow reads and writes, and the options that belong to each.

import { useConnections, useConnectionTypes } from "../api/queries";
import { splitLocation, typeOf } from "../connections/connectionTypes";
import { without } from "../parts/collections";
import type { Endpoint } from "./model";

export const DUMP_EXTENSION = /\.sql(\.gz|\.zst)?$/;

export type LocationKind = "database" | "hive" | "files" | "dump";

const DATABASE_OPTIONS = [
  "schema",
  "create_schema",
  "after",
  "lock_timeout",
  "fine_times",
  "invalid_dates",
  "snapshot",
];
const CSV_OPTIONS = [
  "delimiter",
  "quote",
  "escape",
  "encoding",
  "header_row",
  "date_order",
  "decimal",
  "null_text",
  "as_text",
];
const OPTIONS: Record<LocationKind, string[]> = {
  database: DATABASE_OPTIONS,
  hive: ["schema", "create_schema", "partition_by", "compression"],
  files: ["format", "compression", "partition_by", "encrypt", "keep", ...CSV_OPTIONS],
  dump: ["keep"],
};

/** Returns a function that gives the kind of a location. */
export function useLocationKind() {
  const types = useConnectionTypes().data;
  const connections = useConnections().data;
  return (location: string): LocationKind => {
    const [name, path] = splitLocation(location);
    const connection = connections?.find((candidate) => candidate.name === name);
    const type = connection && typeOf(connection, types);
    if (type?.group === "files") return DUMP_EXTENSION.test(path) ? "dump" : "files";
    return type?.names.includes("hive") ? "hive" : "database";
  };
}

/** Drops the options of other kinds of location. The form hides them, so they would go on acting unseen. */
export function withOptionsFor(kind: LocationKind, endpoint: Endpoint) {
  const foreign = Object.values(OPTIONS)
    .flat()
    .filter((option) => !OPTIONS[kind].includes(option));
  return without(endpoint, ...foreign) as Endpoint;
}
