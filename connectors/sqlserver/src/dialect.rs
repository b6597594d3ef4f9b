//! The dialect of SQL Server 2016 and later.

use veilflow_connectors::Grammar;
use veilflow_sql::TypeFamily::*;
use veilflow_sql::{CatalogQueries, Dialect, ForeignKeyHandling, Quoting, TypeNames, UpdateSyntax, WriteDialect};

pub const SQL_SERVER: Dialect = Dialect {
    system: "sqlserver",
    title: "SQL Server",
    grammar: Grammar::SqlServer,
    quoting: Quoting::National,
    names_ignore_case: true,
    // Without TEXTSIZE, a connection may silently truncate long text.
    settings: &["SET TEXTSIZE 2147483647; SET QUOTED_IDENTIFIER, ANSI_NULLS, ANSI_PADDING, ANSI_WARNINGS, ARITHABORT,
                 CONCAT_NULL_YIELDS_NULL ON; SET DATEFORMAT ymd"],
    snapshot: &["SET TRANSACTION ISOLATION LEVEL SNAPSHOT", "BEGIN TRANSACTION"],
    snapshot_help: "run ALTER DATABASE ... SET ALLOW_SNAPSHOT_ISOLATION ON",
    transaction: ["BEGIN TRANSACTION", "COMMIT", "IF @@TRANCOUNT > 0 ROLLBACK"],
    first_rows: |select, rows| format!("SELECT TOP {rows} {select}"),
    count: "count_big(*)",
    // SQL Server's planner fails on an IN list with many thousands of values.
    id_lookup: Some((
        |column, ids| {
            format!("{column} IN (SELECT CAST(value AS bigint) FROM STRING_SPLIT(CAST('{ids}' AS nvarchar(max)), ','))")
        },
        usize::MAX,
    )),
    sortable: Some(|value| format!("HASHBYTES('SHA2_256', CAST({value} AS varbinary(max)))")),
    hex: |value| format!("CONVERT(varchar(max), {value}, 2)"),
    reads: &[
        ("date, time, datetime, datetime2, smalldatetime, datetimeoffset", |value| {
            format!("CONVERT(varchar(40), {value}, 121)")
        }),
        // The driver would return these as floats.
        ("money, smallmoney", |value| format!("CAST({value} AS decimal(19,4))")),
        ("xml, text, ntext, nvarchar(4000)", |value| format!("CAST({value} AS nvarchar(max))")),
        ("image, varbinary(max), varbinary(892)", |value| format!("CAST({value} AS varbinary(max))")),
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
    queries: CatalogQueries {
        whoami: "SELECT CONCAT(@@SERVERNAME, '/', DB_NAME()), SCHEMA_NAME()",
        schemas: "SELECT name FROM sys.schemas",
        tables: "SELECT SCHEMA_NAME(schema_id), name,
                 IIF(type = 'V' OR object_id IN (SELECT t.object_id FROM sys.tables t WHERE temporal_type = 1), 'V', 'T'),
                 (SELECT sum(rows) FROM sys.partitions p WHERE p.object_id = o.object_id AND index_id <= 1)
                 FROM sys.objects o WHERE type IN ('U', 'V') AND is_ms_shipped = 0",
        // The driver cannot read CLR types or `sql_variant`, so they are listed as types that convert to and from them.
        columns: "SELECT OBJECT_SCHEMA_NAME(c.object_id), OBJECT_NAME(c.object_id), c.name,
                  CASE WHEN c.user_type_id = 128 THEN 'varbinary(892)' WHEN c.system_type_id = 240 THEN 'varbinary(max)'
                  WHEN t = 'sql_variant' THEN 'nvarchar(4000)'
                  WHEN t = 'timestamp' THEN 'binary(08)' \
                  WHEN t IN ('decimal', 'numeric') THEN CONCAT(t, '(', precision, ',', scale, ')')
                  WHEN t IN ('time', 'datetime2', 'datetimeoffset') THEN CONCAT(t, '(', scale, ')')
                  WHEN t NOT LIKE '%char' AND t NOT LIKE '%binary' THEN t WHEN max_length = -1 THEN t + '(max)'
                  ELSE CONCAT(t, '(', max_length / IIF(t LIKE 'n%', 2, 1), ')') END,
                  is_nullable, OBJECT_DEFINITION(default_object_id), is_identity,
                  (SELECT definition FROM sys.computed_columns d WHERE d.object_id = c.object_id \
                  AND d.column_id = c.column_id),
                  collation_name
                  FROM sys.columns c CROSS APPLY (SELECT TYPE_NAME(c.system_type_id)) n (t) \
                  ORDER BY c.object_id, column_id",
        indexes: "SELECT OBJECT_SCHEMA_NAME(i.object_id), OBJECT_NAME(i.object_id), i.name,
                  CASE WHEN is_primary_key = 1 THEN 'P' WHEN is_unique = 1 THEN IIF(has_filter = 1, 'u', 'U')
                  ELSE IIF(has_filter = 1 OR i.type > 2, 'i', 'I') END, COL_NAME(c.object_id, c.column_id), \
                  is_descending_key
                  FROM sys.indexes i JOIN sys.index_columns c ON c.object_id = i.object_id AND c.index_id = i.index_id
                  WHERE key_ordinal > 0 AND is_hypothetical = 0 AND is_disabled = 0
                  ORDER BY i.object_id, is_primary_key DESC, i.index_id, key_ordinal",
        foreign_keys: "SELECT OBJECT_SCHEMA_NAME(k.parent_object_id), OBJECT_NAME(k.parent_object_id), k.name,
                       COL_NAME(c.parent_object_id, parent_column_id), OBJECT_SCHEMA_NAME(k.referenced_object_id),
                       OBJECT_NAME(k.referenced_object_id), COL_NAME(c.referenced_object_id, referenced_column_id),
                       update_referential_action_desc, delete_referential_action_desc
                       FROM sys.foreign_keys k JOIN sys.foreign_key_columns c ON constraint_object_id = k.object_id
                       WHERE is_disabled = 0 ORDER BY k.object_id, constraint_column_id",
        hidden: "SELECT OBJECT_SCHEMA_NAME(id), OBJECT_NAME(id), COL_NAME(id, column_id), word FROM (
                 SELECT object_id, column_id, N'expression' FROM sys.computed_columns WHERE definition IS NULL
                 UNION ALL SELECT object_id, column_id, N'values' FROM sys.masked_columns
                 WHERE is_masked = 1 AND HAS_PERMS_BY_NAME(QUOTENAME(DB_NAME()), 'DATABASE', 'UNMASK') = 0
                 UNION ALL SELECT target_object_id, 0, N'rows' FROM sys.security_predicates f
                 JOIN sys.security_policies p ON p.object_id = f.object_id WHERE is_enabled = 1 AND predicate_type = 0
                 UNION ALL SELECT object_id, 0, N'derived' FROM sys.tables WHERE temporal_type = 1
                 UNION ALL SELECT 0, 0, N'definitions'
                 WHERE HAS_PERMS_BY_NAME(QUOTENAME(DB_NAME()), 'DATABASE', 'VIEW DEFINITION') = 0
                 ) h (id, column_id, word)",
        ..CatalogQueries::NONE
    },
    types: TypeNames {
        boolean: "bit",
        signed: ["smallint", "smallint", "int", "bigint"],
        floats: ["real", "float"],
        // `nvarchar` counts UTF-16 code units, and a character may need two.
        varchar: (|chars| format!("nvarchar({})", 2 * chars), 1000),
        text: "nvarchar(max)",
        exact_collation: " COLLATE Latin1_General_100_BIN2",
        bytes: "varbinary(max)",
        uuid: Some("uniqueidentifier"),
        timestamp: |digits| format!("datetime2({digits})"),
        time: Some(|_| "time(7)".into()),
        zoned: Some(|_| "datetimeoffset(7)".into()),
        second_digits: 7,
        nullable: " NULL",
        ..TypeNames::STANDARD
    },
    write_dialect: WriteDialect {
        lock: Some(
            "DECLARE @got int; EXEC @got = sp_getapplock 'veilflow', 'Exclusive', 'Session', 0; \
             SELECT IIF(@got >= 0, 1, 0)",
        ),
        lock_timeout: Some(|_, milliseconds| format!("SET LOCK_TIMEOUT {milliseconds}")),
        rename: |dialect, from, to| {
            format!("EXEC sp_rename {}, {}", dialect.literal(&dialect.qualify(from)), dialect.literal(&to.name))
        },
        nullable_unique: Some(|name, table, columns, not_null| {
            format!("CREATE UNIQUE INDEX {name} ON {table} ({columns}) WHERE {not_null}")
        }),
        index_names_are_local: true,
        keys: ForeignKeyHandling::Disabled {
            disable: |table, key| format!("ALTER TABLE {table} NOCHECK CONSTRAINT {key}"),
            enable: |table, key| format!("ALTER TABLE {table} WITH CHECK CHECK CONSTRAINT {key}"),
        },
        actions: [&["CASCADE", "SET NULL", "SET DEFAULT"]; 2],
        identity: Some("IDENTITY(1,1)"),
        identity_insert: Some(|table, is_on| {
            format!("SET IDENTITY_INSERT {table} {}", if is_on { "ON" } else { "OFF" })
        }),
        restart: Some(|dialect, table, _, next| {
            format!("DBCC CHECKIDENT ({}, RESEED, {}) WITH NO_INFOMSGS", dialect.literal(table), next - 1)
        }),
        generated: |_, expression| format!("AS ({expression})"),
        // The `columns` query lists a rowversion with this spelling, to distinguish it from `binary(8)`.
        unwritable: Some("binary(08)"),
        triggers: Some(
            "SELECT s, t, 'DISABLE' + rest, 'ENABLE' + rest FROM sys.triggers
             CROSS APPLY (SELECT OBJECT_SCHEMA_NAME(parent_id), OBJECT_NAME(parent_id)) a (s, t)
             CROSS APPLY (SELECT CONCAT(' TRIGGER ', QUOTENAME(s), '.', QUOTENAME(name), \
             ' ON ', QUOTENAME(s), '.', QUOTENAME(t))) b (rest)
             WHERE parent_class = 1 AND is_disabled = 0",
        ),
        update: UpdateSyntax::From,
        same: |left, right| {
            format!("EXISTS (SELECT CAST({left} AS varbinary(max)) INTERSECT SELECT CAST({right} AS varbinary(max)))")
        },
        isolation: "SET TRANSACTION ISOLATION LEVEL SERIALIZABLE",
        ..WriteDialect::STANDARD
    },
    ..Dialect::STANDARD
};
