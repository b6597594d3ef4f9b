//! The dialect of SQL Server 2016 and later.

use crate::Dialect;
use crate::database::Family::*;
use crate::database::{Facts, Keys, Queries, Quoting, TypeNames, Update, Writing};

pub const SQL_SERVER: Facts = Facts {
    system: "sqlserver",
    title: "SQL Server",
    grammar: Dialect::SqlServer,
    quoting: Quoting::National,
    names_ignore_case: true,
    // Without TEXTSIZE, a connection may cut long text and say nothing.
    settings: &["SET TEXTSIZE 2147483647; SET QUOTED_IDENTIFIER, ANSI_NULLS, ANSI_PADDING, ANSI_WARNINGS, ARITHABORT,
                 CONCAT_NULL_YIELDS_NULL ON; SET DATEFORMAT ymd"],
    snapshot: &["SET TRANSACTION ISOLATION LEVEL SNAPSHOT", "BEGIN TRANSACTION"],
    snapshot_help: "run ALTER DATABASE ... SET ALLOW_SNAPSHOT_ISOLATION ON",
    transaction: ["BEGIN TRANSACTION", "COMMIT", "IF @@TRANCOUNT > 0 ROLLBACK"],
    first_rows: "SELECT TOP {1} {0}",
    count: "count_big(*)",
    // Its planner gives up on a list of many thousands.
    among: Some(("{0} IN (SELECT CAST(value AS bigint) FROM STRING_SPLIT(CAST('{1}' AS nvarchar(max)), ','))", usize::MAX)),
    sortable: Some("HASHBYTES('SHA2_256', CAST({0} AS varbinary(max)))"),
    hex: "CONVERT(varchar(max), {0}, 2)",
    reads: &[
        ("date, time, datetime, datetime2, smalldatetime, datetimeoffset", "CONVERT(varchar(40), {0}, 121)"),
        // The driver has these as floats.
        ("money, smallmoney", "CAST({0} AS decimal(19,4))"),
        ("xml, text, ntext, nvarchar(4000)", "CAST({0} AS nvarchar(max))"),
        ("image, varbinary(max), varbinary(892)", "CAST({0} AS varbinary(max))"),
    ],
    text_is_verbatim: true,
    families: &[
        ("tinyint", Unsigned(8)),
        ("money", Money(19, 4)),
        ("smallmoney", Money(10, 4)),
        ("time", Time(7)),
        ("datetime", Timestamp(3)),
        ("smalldatetime", Timestamp(0)),
        ("datetime2", Timestamp(7)),
        ("datetimeoffset", Zoned(7)),
    ],
    queries: Queries {
        whoami: "SELECT CONCAT(@@SERVERNAME, '/', DB_NAME()), SCHEMA_NAME()",
        schemas: "SELECT name FROM sys.schemas",
        tables: "SELECT SCHEMA_NAME(schema_id), name, IIF(type = 'V', 'V', 'T'),
                 (SELECT sum(rows) FROM sys.partitions p WHERE p.object_id = o.object_id AND index_id <= 1)
                 FROM sys.objects o WHERE type IN ('U', 'V') AND is_ms_shipped = 0",
        // The driver reads no CLR types and no variants, so they go by types that they convert to and from.
        columns: "SELECT OBJECT_SCHEMA_NAME(c.object_id), OBJECT_NAME(c.object_id), c.name,
                  CASE WHEN c.user_type_id = 128 THEN 'varbinary(892)' WHEN c.system_type_id = 240 THEN 'varbinary(max)'
                  WHEN t = 'sql_variant' THEN 'nvarchar(4000)'
                  WHEN t = 'timestamp' THEN 'binary(08)' WHEN t IN ('decimal', 'numeric') THEN CONCAT(t, '(', precision, ',', scale, ')')
                  WHEN t IN ('time', 'datetime2', 'datetimeoffset') THEN CONCAT(t, '(', scale, ')')
                  WHEN t NOT LIKE '%char' AND t NOT LIKE '%binary' THEN t WHEN max_length = -1 THEN t + '(max)'
                  ELSE CONCAT(t, '(', max_length / IIF(t LIKE 'n%', 2, 1), ')') END,
                  is_nullable, OBJECT_DEFINITION(default_object_id), is_identity,
                  (SELECT definition FROM sys.computed_columns d WHERE d.object_id = c.object_id AND d.column_id = c.column_id),
                  collation_name
                  FROM sys.columns c CROSS APPLY (SELECT TYPE_NAME(c.system_type_id)) n (t) ORDER BY c.object_id, column_id",
        indexes: "SELECT OBJECT_SCHEMA_NAME(i.object_id), OBJECT_NAME(i.object_id), i.name,
                  CASE WHEN is_primary_key = 1 THEN 'P' WHEN is_unique = 1 THEN IIF(has_filter = 1, 'u', 'U')
                  ELSE IIF(has_filter = 1 OR i.type > 2, 'i', 'I') END, COL_NAME(c.object_id, c.column_id), is_descending_key
                  FROM sys.indexes i JOIN sys.index_columns c ON c.object_id = i.object_id AND c.index_id = i.index_id
                  WHERE key_ordinal > 0 AND is_hypothetical = 0 AND is_disabled = 0
                  ORDER BY i.object_id, is_primary_key DESC, i.index_id, key_ordinal",
        foreign_keys: "SELECT OBJECT_SCHEMA_NAME(k.parent_object_id), OBJECT_NAME(k.parent_object_id), k.name,
                       COL_NAME(c.parent_object_id, parent_column_id), OBJECT_SCHEMA_NAME(k.referenced_object_id),
                       OBJECT_NAME(k.referenced_object_id), COL_NAME(c.referenced_object_id, referenced_column_id),
                       update_referential_action_desc, delete_referential_action_desc
                       FROM sys.foreign_keys k JOIN sys.foreign_key_columns c ON constraint_object_id = k.object_id
                       WHERE is_disabled = 0 ORDER BY k.object_id, constraint_column_id",
        ..Queries::NONE
    },
    types: TypeNames {
        boolean: "bit",
        signed: ["smallint", "smallint", "int", "bigint"],
        floats: ["real", "float"],
        // It counts UTF-16 units, of which a character may take two.
        varchar: ("nvarchar({2})", 1000),
        text: "nvarchar(max)",
        exact_collation: " COLLATE Latin1_General_100_BIN2",
        bytes: "varbinary(max)",
        uuid: Some("uniqueidentifier"),
        timestamp: "datetime2({0})",
        time: Some("time(7)"),
        zoned: Some("datetimeoffset(7)"),
        second_digits: 7,
        nullable: " NULL",
        ..TypeNames::STANDARD
    },
    writing: Writing {
        lock: Some(
            "DECLARE @got int; EXEC @got = sp_getapplock 'veilflow', 'Exclusive', 'Session', 0; SELECT IIF(@got >= 0, 1, 0)",
        ),
        lock_timeout: Some("SET LOCK_TIMEOUT {1}"),
        rename: "EXEC sp_rename {3}, {4}",
        nullable_unique: Some("CREATE UNIQUE INDEX {0} ON {1} ({2}) WHERE {3}"),
        index_names_are_local: true,
        keys: Keys::Disabled(["ALTER TABLE {0} NOCHECK CONSTRAINT {1}", "ALTER TABLE {0} WITH CHECK CHECK CONSTRAINT {1}"]),
        actions: [&["CASCADE", "SET NULL", "SET DEFAULT"]; 2],
        identity: Some("IDENTITY(1,1)"),
        identity_insert: Some(["SET IDENTITY_INSERT {0} ON", "SET IDENTITY_INSERT {0} OFF"]),
        restart: Some("DBCC CHECKIDENT ({4}, RESEED, {3}) WITH NO_INFOMSGS"),
        generated: "AS ({1})",
        // A rowversion, in a spelling that sets it apart.
        unwritable: Some("binary(08)"),
        triggers: Some(
            "SELECT s, t, 'DISABLE' + rest, 'ENABLE' + rest FROM sys.triggers
             CROSS APPLY (SELECT OBJECT_SCHEMA_NAME(parent_id), OBJECT_NAME(parent_id)) a (s, t)
             CROSS APPLY (SELECT CONCAT(' TRIGGER ', QUOTENAME(s), '.', QUOTENAME(name), ' ON ', QUOTENAME(s), '.', QUOTENAME(t))) b (rest)
             WHERE parent_class = 1 AND is_disabled = 0",
        ),
        update: Update::From,
        same: "EXISTS (SELECT CAST({0} AS varbinary(max)) INTERSECT SELECT CAST({1} AS varbinary(max)))",
        isolation: "SET TRANSACTION ISOLATION LEVEL SERIALIZABLE",
        ..Writing::STANDARD
    },
    ..Facts::STANDARD
};
