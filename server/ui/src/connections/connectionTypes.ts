// The connection types, and the properties that the server reads for each.

import type { Connection } from "../api/queries";

export interface Property {
  name: string;
  label: string;
  hint?: string;
  example?: string;
  isRequired?: boolean;
  isSecret?: boolean;
  isMultiline?: boolean;
  isAdvanced?: boolean;
}

interface ConnectionType {
  label: string;
  group: "Databases" | "Files" | "Through ODBC";
  properties: Property[];
  hasTls?: boolean;
}

const required = (name: string, label: string, overrides?: Partial<Property>): Property => ({
  name,
  label,
  isRequired: true,
  ...overrides,
});
const secret = (name: string, label: string, overrides?: Partial<Property>): Property => ({
  name,
  label,
  isSecret: true,
  ...overrides,
});

const LOGIN = [{ name: "username", label: "User name" }, secret("password", "Password")];
const DATABASE = required("database", "Database");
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
const SERVER_PATH_HINT = "On the server, in its data folder's files/ or in a folder given to --allow-folder.";

const address = (port: string) => [required("host", "Host"), { name: "port", label: "Port", example: port }];
const databaseType = (label: string, port: string, extraProperties = [DATABASE]): ConnectionType => ({
  label,
  group: "Databases",
  hasTls: true,
  properties: [...address(port), ...LOGIN, ...extraProperties, OPTIONS],
});
const odbcType = (label: string, port: string, extraProperties: Property[] = []): ConnectionType => ({
  label,
  group: "Through ODBC",
  properties: [
    ...address(port),
    ...LOGIN,
    { name: "database", label: "Database" },
    { name: "driver", label: "ODBC driver", hint: "If it is not the usual one." },
    ...extraProperties,
    OPTIONS,
  ],
});
const fileType = (label: string, properties: Property[]): ConnectionType => ({
  label,
  group: "Files",
  properties: [...properties, ARCHIVE_KEY],
});

export const CONNECTION_TYPES: Record<string, ConnectionType> = {
  postgresql: databaseType("PostgreSQL", "5432"),
  mysql: databaseType("MySQL", "3306"),
  mariadb: databaseType("MariaDB", "3306"),
  sqlserver: databaseType("SQL Server", "1433"),
  oracle: databaseType("Oracle", "1521", [required("database", "Service name"), SCHEMA]),
  sqlite: {
    label: "SQLite",
    group: "Databases",
    properties: [required("path", "File", { example: "shop.db", hint: SERVER_PATH_HINT })],
  },
  mongodb: databaseType("MongoDB", "27017", [DATABASE, { name: "auth_database", label: "Authentication database" }]),
  cassandra: databaseType("Cassandra", "9042", [required("keyspace", "Keyspace")]),
  hive: databaseType("Hive", "9083", [DATABASE, { name: "warehouse", label: "Warehouse" }]),
  trino: databaseType("Trino", "8080", [required("database", "Catalog"), SCHEMA]),
  snowflake: {
    label: "Snowflake",
    group: "Databases",
    properties: [
      required("account_name", "Account"),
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
  localfs: fileType("Folder on the server", [
    { name: "path", label: "Folder", hint: `${SERVER_PATH_HINT} By default, the connection's name.` },
  ]),
  amazons3: fileType("Amazon S3", [
    required("bucket", "Bucket"),
    PREFIX,
    secret("access_key", "Access key", { isRequired: true }),
    secret("secret_key", "Secret key"),
    { name: "region", label: "AWS region" },
    { name: "endpoint", label: "Endpoint", hint: "For other stores with the S3 API." },
    secret("session_token", "Session token", { isAdvanced: true }),
  ]),
  azureblobstorage: fileType("Azure Blob Storage", [
    required("container", "Container"),
    PREFIX,
    secret("connection_string", "Connection string", { hint: "Or give the four below." }),
    { name: "account_name", label: "Storage account" },
    { name: "tenant_id", label: "Tenant id" },
    { name: "client_id", label: "Client id" },
    secret("client_secret", "Client secret"),
  ]),
  gcs: fileType("Google Cloud Storage", [
    required("bucket", "Bucket"),
    PREFIX,
    secret("service_account_key", "Service account key, as JSON", { isRequired: true, isMultiline: true }),
  ]),
  db2: odbcType("Db2", "50000"),
  db2zos: odbcType("Db2 for z/OS", "446"),
  db2i: odbcType("Db2 for i", ""),
  informix: odbcType("Informix", "9088", [{ name: "server", label: "Server" }]),
  netezza: odbcType("Netezza", "5480"),
  sybase: odbcType("Sybase", "5000"),
  teradata: odbcType("Teradata", "1025"),
};

const ALIASES: Record<string, string> = { postgres: "postgresql", datastax: "cassandra" };

export function typeOf({ properties }: Pick<Connection, "properties">) {
  const type = properties.type?.toLowerCase() ?? "";
  return ALIASES[type] ?? type;
}

export const typeLabel = (connection: Connection) => CONNECTION_TYPES[typeOf(connection)]?.label ?? typeOf(connection);

export const isFileConnection = (connection: Connection | undefined) =>
  !!connection && CONNECTION_TYPES[typeOf(connection)]?.group === "Files";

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
