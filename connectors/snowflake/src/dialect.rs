//! The dialect of Snowflake.

use veilflow_sql::TypeFamily::*;
use veilflow_sql::{CatalogQueries, Dialect, ForeignKeyHandling, Quoting, TypeNames, UpdateSyntax, WriteDialect};

pub const SNOWFLAKE: Dialect = Dialect {
    system: "snowflake",
    title: "Snowflake",
    quoting: Quoting::Backslashes,
    max_name_bytes: 255,
    snapshot_help: "copy from a clone of the database, which CREATE DATABASE ... CLONE creates instantly",
    first_rows: veilflow_sql::limit,
    sortable: Some(|value| format!("HASH({value})")),
    hex: |value| format!("HEX_ENCODE({value})"),
    reads_ranges: false,
    // The driver returns timestamps as nanoseconds, whose range ends in 2262.
    reads: &[
        ("timestamp_ntz", |value| format!("TO_CHAR({value}, 'YYYY-MM-DD HH24:MI:SS.FF9')")),
        ("timestamp_tz, timestamp_ltz", |value| {
            format!("TO_CHAR(CONVERT_TIMEZONE('UTC', {value}), 'YYYY-MM-DD HH24:MI:SS.FF9')")
        }),
        ("variant, object, array, map", |value| format!("TO_JSON({value})")),
    ],
    families: &[
        ("variant, object, array, map", Json),
        ("geography, geometry", Markup),
        ("time", Time(9)),
        ("timestamp_ntz", Timestamp(9)),
        ("timestamp_tz, timestamp_ltz", Zoned(9)),
    ],
    queries: CatalogQueries {
        whoami: "SELECT CURRENT_DATABASE(), CURRENT_SCHEMA()",
        schemas: "SELECT schema_name FROM information_schema.schemata",
        tables: "SELECT table_schema, table_name, CASE WHEN table_type LIKE '%VIEW' THEN 'V' ELSE 'T' END, row_count
                 FROM information_schema.tables WHERE table_catalog = CURRENT_DATABASE() \
                 AND UPPER(table_schema) <> 'INFORMATION_SCHEMA'",
        columns: "SELECT table_schema, table_name, column_name, CASE
                  WHEN data_type = 'NUMBER' THEN 'NUMBER(' || numeric_precision || ',' || numeric_scale || ')'
                  WHEN data_type = 'TEXT' AND character_maximum_length < 16777216 \
                  THEN 'VARCHAR(' || character_maximum_length || ')'
                  ELSE data_type END, CASE WHEN is_nullable = 'YES' THEN 1 ELSE 0 END, column_default, 0, '', ''
                  FROM information_schema.columns WHERE table_catalog = CURRENT_DATABASE() ORDER BY ordinal_position",
        ..CatalogQueries::NONE
    },
    types: TypeNames {
        boolean: "BOOLEAN",
        signed: ["NUMBER(3,0)", "NUMBER(5,0)", "NUMBER(10,0)", "NUMBER(19,0)"],
        floats: ["FLOAT", "FLOAT"],
        has_nan: true,
        decimal: (|precision, scale| format!("NUMBER({precision},{scale})"), 38, 37),
        varchar: (|chars| format!("VARCHAR({chars})"), 16_777_216),
        text: "TEXT",
        bytes: "BINARY",
        short_bytes: "BINARY",
        timestamp: |digits| format!("TIMESTAMP_NTZ({digits})"),
        zoned: Some(|digits| format!("TIMESTAMP_TZ({digits})")),
        second_digits: 9,
        now: |_, ty| format!("CAST(CURRENT_TIMESTAMP() AS {ty})"),
        ..TypeNames::STANDARD
    },
    write_dialect: WriteDialect {
        lock_timeout: Some(|seconds, _| format!("ALTER SESSION SET LOCK_TIMEOUT = {seconds}")),
        rename: |dialect, from, to| format!("ALTER TABLE {} RENAME TO {}", dialect.qualify(from), dialect.qualify(to)),
        // The driver creates a stage for each load, which commits the transaction.
        loads_in_transaction: false,
        parse_json: Some(|table, column| format!("UPDATE {table} SET {column} = PARSE_JSON({column}::string)")),
        has_indexes: false,
        has_checks: false,
        keys: ForeignKeyHandling::Unenforced,
        actions: [&[], &[]],
        update: UpdateSyntax::From,
        ..WriteDialect::STANDARD
    },
    ..Dialect::STANDARD
};
