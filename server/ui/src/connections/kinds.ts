// The types of connection, with the properties that the server reads for each.

import type { Connection } from "../api/queries";

export interface Property {
  name: string;
  label: string;
  hint?: string;
  example?: string;
  isRequired?: boolean;
  isSecret?: boolean;
  isLong?: boolean;
  isAdvanced?: boolean;
}

interface Kind {
  label: string;
  group: "Databases" | "Files" | "Through ODBC";
  properties: Property[];
  hasTls?: boolean;
}

const needed = (name: string, label: string, more?: Partial<Property>): Property => ({
  name,
  label,
  isRequired: true,
  ...more,
});
const secret = (name: string, label: string, more?: Partial<Property>): Property => ({
  name,
  label,
  isSecret: true,
  ...more,
});

const LOGIN = [{ name: "username", label: "User name" }, secret("password", "Password")];
const DATABASE = needed("database", "Database");
const SCHEMA = { name: "schema", label: "Schema" };
const PREFIX = { name: "path", label: "Path inside it" };
const OPTIONS = secret("options", "Further options", {
  isAdvanced: true,
  hint: "Added to the URL or the ODBC string.",
});
const ARCHIVE_KEY = secret("archive_key", "Archive key", {
  isAdvanced: true,
  hint: "32 characters or more, for encrypted archives.",
});
const ON_SERVER = "On the server, in its data folder's files/ or in a folder given to --allow-folder.";

const address = (port: string) => [needed("host", "Host"), { name: "port", label: "Port", example: port }];
const server = (label: string, port: string, more = [DATABASE]): Kind => ({
  label,
  group: "Databases",
  hasTls: true,
  properties: [...address(port), ...LOGIN, ...more, OPTIONS],
});
const odbc = (label: string, port: string, more: Property[] = []): Kind => ({
  label,
  group: "Through ODBC",
  properties: [
    ...address(port),
    ...LOGIN,
    { name: "database", label: "Database" },
    { name: "driver", label: "ODBC driver", hint: "If it is not the usual one." },
    ...more,
    OPTIONS,
  ],
});
const files = (label: string, properties: Property[]): Kind => ({
  label,
  group: "Files",
  properties: [...properties, ARCHIVE_KEY],
});

export const KINDS: Record<string, Kind> = {
  postgresql: server("PostgreSQL", "5432"),
  mysql: server("MySQL", "3306"),
  mariadb: server("MariaDB", "3306"),
  sqlserver: server("SQL Server", "1433"),
  oracle: server("Oracle", "1521", [needed("database", "Service name"), SCHEMA]),
  sqlite: {
    label: "SQLite",
    group: "Databases",
    properties: [needed("path", "File", { example: "shop.db", hint: ON_SERVER })],
  },
  mongodb: server("MongoDB", "27017", [DATABASE, { name: "auth_database", label: "Authentication database" }]),
  cassandra: server("Cassandra", "9042", [needed("keyspace", "Keyspace")]),
  hive: server("Hive", "9083", [DATABASE, { name: "warehouse", label: "Warehouse" }]),
  trino: server("Trino", "8080", [needed("database", "Catalog"), SCHEMA]),
  snowflake: {
    label: "Snowflake",
    group: "Databases",
    properties: [
      needed("account_name", "Account"),
      DATABASE,
      ...LOGIN,
      SCHEMA,
      { name: "warehouse", label: "Warehouse" },
      { name: "role", label: "Role" },
      { name: "driver", label: "ADBC driver", isAdvanced: true },
      OPTIONS,
    ],
  },
  url: {
    label: "Any database, by URL",
    group: "Databases",
    properties: [secret("url", "URL", { isRequired: true, hint: "Such as bigquery://project/dataset." })],
  },
  localfs: files("Folder on the server", [
    { name: "path", label: "Folder", hint: `${ON_SERVER} By default, the connection's name.` },
  ]),
  amazons3: files("Amazon S3", [
    needed("bucket", "Bucket"),
    PREFIX,
    secret("access_key", "Access key", { isRequired: true }),
    secret("secret_key", "Secret key"),
    { name: "region", label: "AWS region" },
    { name: "endpoint", label: "Endpoint", hint: "For other stores with the S3 API." },
    secret("session_token", "Session token", { isAdvanced: true }),
  ]),
  azureblobstorage: files("Azure Blob Storage", [
    needed("container", "Container"),
    PREFIX,
    secret("connection_string", "Connection string", { hint: "Or give the four below." }),
    { name: "account_name", label: "Storage account" },
    { name: "tenant_id", label: "Tenant id" },
    { name: "client_id", label: "Client id" },
    secret("client_secret", "Client secret"),
  ]),
  gcs: files("Google Cloud Storage", [
    needed("bucket", "Bucket"),
    PREFIX,
    secret("service_account_key", "Service account key, as JSON", { isRequired: true, isLong: true }),
  ]),
  db2: odbc("Db2", "50000"),
  db2zos: odbc("Db2 for z/OS", "446"),
  db2i: odbc("Db2 for i", ""),
  informix: odbc("Informix", "9088", [{ name: "server", label: "Server" }]),
  netezza: odbc("Netezza", "5480"),
  sybase: odbc("Sybase", "5000"),
  teradata: odbc("Teradata", "1025"),
};

const ALIASES: Record<string, string> = { postgres: "postgresql", datastax: "cassandra" };

export function typeOf({ properties }: Pick<Connection, "properties">) {
  const type = properties.type?.toLowerCase() ?? "";
  return ALIASES[type] ?? type;
}

export const kindLabel = (connection: Connection) => KINDS[typeOf(connection)]?.label ?? typeOf(connection);

export const holdsFiles = (connection: Connection | undefined) =>
  !!connection && KINDS[typeOf(connection)]?.group === "Files";

export function locationOf({ properties: properties }: Connection) {
  const host = [properties.host ?? properties.account_name, properties.port].filter(Boolean).join(":");
  return [host, properties.database ?? properties.keyspace ?? properties.bucket ?? properties.container, properties.path].filter(Boolean).join("/");
}

/** The connection's name in `NAME` or `NAME/PATH`, and the path. */
export function splitPlace(place: string): [name: string, path: string] {
  const [name = "", ...path] = place.split("/");
  return [name, path.join("/")];
}
