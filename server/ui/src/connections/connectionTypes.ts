import type { ConnectionType } from "../api/engine";
import { type Connection, useConnections, useConnectionTypes } from "../api/queries";

export const typeOf = ({ properties }: Connection, types: ConnectionType[] = []) =>
  types.find((type) => type.names.includes(properties.type?.toLowerCase() ?? ""));

/** Falls back to the type's name if the server was built without its connector. */
export const typeLabel = (connection: Connection, types: ConnectionType[] | undefined) =>
  typeOf(connection, types)?.label ?? connection.properties.type;

/** Whether the connection with this name is a folder or a bucket. */
export function useIsFileConnection(name: string) {
  const types = useConnectionTypes().data;
  const connection = useConnections().data?.find((candidate) => candidate.name === name);
  return !!connection && typeOf(connection, types)?.group === "files";
}

export function locationOf({ properties }: Connection) {
  const host = [properties.host ?? properties.account_name, properties.port].filter(Boolean).join(":");
  return [
    host,
    properties.database ?? properties.keyspace ?? properties.bucket ?? properties.container,
    properties.path,
  ]
    .filter(Boolean)
    .join("/");
}

/** Splits `NAME` or `NAME/PATH` into the connection name and the path. */
export function splitLocation(location: string): [name: string, path: string] {
  const [name = "", ...path] = location.split("/");
  return [name, path.join("/")];
}
