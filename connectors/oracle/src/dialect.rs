//! The dialect of Oracle. A source or target is the session's current schema.

use veilflow_sql::TypeFamily::*;
use veilflow_sql::{CatalogQueries, Dialect, ForeignKeyHandling, TypeNames, WriteDialect};

macro_rules! with_current_schema {
    ($before:literal, $after:literal) => {
        concat!($before, " SYS_CONTEXT('USERENV', 'CURRENT_SCHEMA') ", $after)
    };
}

pub const ORACLE: Dialect = Dialect {
    system: "oracle",
    title: "Oracle",
    has_schemas: false,
    settings: &[
        "ALTER SESSION SET TIME_ZONE = '+00:00'",
        "ALTER SESSION SET NLS_DATE_FORMAT = 'YYYY-MM-DD HH24:MI:SS'",
    ],
    snapshot: &["SET TRANSACTION READ ONLY"],
    id_lookup: Some((veilflow_sql::in_list, 1000)),
    hex: |value| format!("RAWTOHEX({value})"),
    reads: &[
        ("timestamp with time zone, timestamp with local time zone", |value| {
            format!("TO_CHAR(SYS_EXTRACT_UTC({value}), 'YYYY-MM-DD HH24:MI:SS.FF9')")
        }),
        ("date", |value| format!("TO_CHAR({value}, 'YYYY-MM-DD HH24:MI:SS')")),
        ("timestamp", |value| format!("TO_CHAR({value}, 'YYYY-MM-DD HH24:MI:SS.FF9')")),
        ("interval", |value| format!("TO_CHAR({value})")),
        ("rowid, urowid", |value| format!("CAST({value} AS VARCHAR2(4000))")),
        ("xmltype", |value| format!("XMLSERIALIZE(CONTENT {value} AS CLOB)")),
        ("json", |value| format!("JSON_SERIALIZE({value} RETURNING CLOB)")),
    ],
    families: &[
        ("float", Numeric),
        ("binary_float", Float(32)),
        ("binary_double", Float(64)),
        ("long", Text),
        ("date", Timestamp(0)),
    ],
    queries: CatalogQueries {
        whoami: with_current_schema!(
            "SELECT SYS_CONTEXT('USERENV', 'DB_NAME') || '/' || SYS_CONTEXT('USERENV', 'SERVICE_NAME') || '/' ||",
            ", SYS_CONTEXT('USERENV', 'CURRENT_SCHEMA') FROM dual"
        ),
        // The tables behind domain indexes, and the logs of materialized views, hold values of other tables.
        tables: with_current_schema!(
            "SELECT owner, table_name, kind, NULL FROM (SELECT owner, table_name,
             CASE WHEN (owner, table_name) IN (SELECT owner, mview_name FROM all_mviews) THEN 'V' ELSE 'T' END kind
             FROM all_tables b
             WHERE iot_name IS NULL AND duration IS NULL AND table_name NOT LIKE 'BIN$%' AND table_name NOT LIKE 'MLOG$%'
             AND NOT EXISTS (SELECT 1 FROM all_objects o WHERE o.owner = b.owner AND o.object_name = b.table_name
             AND o.object_type = 'TABLE' AND o.secondary = 'Y')
             UNION ALL SELECT owner, view_name, 'V' FROM all_views) t WHERE owner =",
            ""
        ),
        // Of the hidden columns, `all_tab_columns` has only the INVISIBLE ones, which have no `column_id`.
        columns: with_current_schema!(
            "SELECT owner, table_name, column_name, data_type || CASE
             WHEN data_type IN ('VARCHAR2', 'CHAR') THEN '(' || char_length || ' CHAR)'
             WHEN data_type IN ('NVARCHAR2', 'NCHAR') THEN '(' || char_length || ')' \
             WHEN data_type = 'RAW' THEN '(' || data_length || ')'
             WHEN data_type = 'NUMBER' AND data_scale IS NOT NULL \
             THEN '(' || NVL(data_precision, 38) || ',' || data_scale || ')' ELSE '' END,
             CASE nullable WHEN 'Y' THEN 1 ELSE 0 END, data_default, \
             CASE identity_column WHEN 'YES' THEN 1 ELSE 0 END, virtual_column, NULL
             FROM all_tab_cols c WHERE (hidden_column = 'NO' OR EXISTS (SELECT 1 FROM all_tab_columns u
             WHERE u.owner = c.owner AND u.table_name = c.table_name AND u.column_name = c.column_name)) AND owner =",
            "ORDER BY column_id, column_name"
        ),
        indexes: with_current_schema!(
            "SELECT * FROM (SELECT k.owner, k.table_name, k.constraint_name, constraint_type, column_name, 0, position
             FROM all_constraints k JOIN all_cons_columns c ON c.owner = k.owner \
             AND c.constraint_name = k.constraint_name
             WHERE constraint_type IN ('P', 'U') AND status = 'ENABLED'
             UNION ALL SELECT i.table_owner, i.table_name, i.index_name, \
             CASE uniqueness WHEN 'UNIQUE' THEN 'U' ELSE 'I' END, column_name, 0, column_position
             FROM all_indexes i JOIN all_ind_columns c ON c.index_owner = i.owner AND c.index_name = i.index_name
             WHERE NOT EXISTS (SELECT 1 FROM all_constraints k WHERE k.owner = i.owner \
             AND k.constraint_name = i.index_name)) t WHERE owner =",
            "ORDER BY 2, 4, 3, 7"
        ),
        foreign_keys: with_current_schema!(
            "SELECT k.owner, k.table_name, k.constraint_name, c.column_name, p.owner, p.table_name, p.column_name, \
             'NO ACTION', delete_rule
             FROM all_constraints k JOIN all_cons_columns c ON c.owner = k.owner \
             AND c.constraint_name = k.constraint_name
             JOIN all_cons_columns p ON p.owner = k.r_owner AND p.constraint_name = k.r_constraint_name \
             AND p.position = c.position
             WHERE constraint_type = 'R' AND status = 'ENABLED' AND",
            "IN (k.owner, k.r_owner) ORDER BY 1, 2, 3, c.position"
        ),
        hidden: with_current_schema!(
            "SELECT owner, name, NULL, word FROM (SELECT owner, mview_name name, 'derived' word FROM all_mviews
             UNION ALL SELECT owner, object_name, 'object table' FROM all_objects o
             WHERE object_type = 'TABLE' AND generated = 'N' AND secondary = 'N' AND object_name NOT LIKE 'BIN$%'
             AND NOT EXISTS (SELECT 1 FROM all_tables b WHERE b.owner = o.owner AND b.table_name = o.object_name)) t
             WHERE owner =",
            ""
        ),
        ..CatalogQueries::NONE
    },
    types: TypeNames {
        boolean: "NUMBER(1)",
        signed: ["NUMBER(3)", "NUMBER(5)", "NUMBER(10)", "NUMBER(19)"],
        floats: ["BINARY_FLOAT", "BINARY_DOUBLE"],
        has_nan: true,
        decimal: (|precision, scale| format!("NUMBER({precision},{scale})"), 38, 38),
        numeric: "NUMBER",
        // VARCHAR2 is limited to 4,000 bytes.
        varchar: (|chars| format!("VARCHAR2({chars} CHAR)"), 1000),
        short_bytes: "RAW(255)",
        time: None,
        zoned: Some(|digits| format!("TIMESTAMP({digits}) WITH TIME ZONE")),
        second_digits: 9,
        ..TypeNames::STANDARD
    },
    write_dialect: WriteDialect {
        lock_timeout: Some(|seconds, _| format!("ALTER SESSION SET DDL_LOCK_TIMEOUT = {seconds}")),
        create_schema: None,
        keys: ForeignKeyHandling::Disabled {
            disable: |table, key| format!("ALTER TABLE {table} DISABLE CONSTRAINT {key}"),
            enable: |table, key| format!("ALTER TABLE {table} ENABLE CONSTRAINT {key}"),
        },
        actions: [&[], &["CASCADE", "SET NULL"]],
        identity: Some("GENERATED BY DEFAULT AS IDENTITY"),
        restart: Some(|_, table, column, next| {
            format!("ALTER TABLE {table} MODIFY {column} GENERATED BY DEFAULT AS IDENTITY (START WITH {next})")
        }),
        triggers: Some(
            "SELECT table_owner, table_name, \
               'ALTER TRIGGER \"' || owner || '\".\"' || trigger_name || '\" DISABLE',
               'ALTER TRIGGER \"' || owner || '\".\"' || trigger_name || '\" ENABLE' \
               FROM all_triggers WHERE status = 'ENABLED'
               UNION ALL SELECT owner, table_name, head || 'BY DEFAULT AS IDENTITY', \
               head || 'ALWAYS AS IDENTITY (START WITH LIMIT VALUE)'
               FROM (SELECT owner, table_name, \
               'ALTER TABLE \"' || owner || '\".\"' || table_name || '\" MODIFY \"' \
               || column_name || '\" GENERATED ' head
               FROM all_tab_identity_cols WHERE generation_type = 'ALWAYS') t",
        ),
        isolation: "ALTER SESSION SET ISOLATION_LEVEL = SERIALIZABLE",
        empty_is_null: true,
        ..WriteDialect::STANDARD
    },
    ..Dialect::STANDARD
};
