//! The dialect of Snowflake.

use crate::database::Family::*;
use crate::database::{Facts, Keys, Queries, Quoting, TypeNames, Update, Writing};

pub const SNOWFLAKE: Facts = Facts {
    system: "snowflake",
    title: "Snowflake",
    quoting: Quoting::Backslashes,
    most_name_bytes: 255,
    snapshot_help: "copy from a clone of the database, which CREATE DATABASE ... CLONE makes at once",
    first_rows: "SELECT {0} LIMIT {1}",
    sortable: Some("HASH({0})"),
    hex: "HEX_ENCODE({0})",
    reads_ranges: false,
    // The driver has timestamps in nanoseconds, which end in 2262.
    reads: &[
        ("timestamp_ntz", "TO_CHAR({0}, 'YYYY-MM-DD HH24:MI:SS.FF9')"),
        ("timestamp_tz, timestamp_ltz", "TO_CHAR(CONVERT_TIMEZONE('UTC', {0}), 'YYYY-MM-DD HH24:MI:SS.FF9')"),
        ("variant, object, array, map", "TO_JSON({0})"),
    ],
    families: &[
        ("variant, object, array, map", Json),
        ("geography, geometry", Markup),
        ("time", Time(9)),
        ("timestamp_ntz", Timestamp(9)),
        ("timestamp_tz, timestamp_ltz", Zoned(9)),
    ],
    queries: Queries {
        whoami: "SELECT CURRENT_DATABASE(), CURRENT_SCHEMA()",
        schemas: "SELECT schema_name FROM information_schema.schemata",
        tables: "SELECT table_schema, table_name, CASE WHEN table_type LIKE '%VIEW' THEN 'V' ELSE 'T' END, row_count
                 FROM information_schema.tables WHERE table_catalog = CURRENT_DATABASE() AND UPPER(table_schema) <> 'INFORMATION_SCHEMA'",
        columns: "SELECT table_schema, table_name, column_name, CASE
                  WHEN data_type = 'NUMBER' THEN 'NUMBER(' || numeric_precision || ',' || numeric_scale || ')'
                  WHEN data_type = 'TEXT' AND character_maximum_length < 16777216 THEN 'VARCHAR(' || character_maximum_length || ')'
                  ELSE data_type END, CASE WHEN is_nullable = 'YES' THEN 1 ELSE 0 END, column_default, 0, '', ''
                  FROM information_schema.columns WHERE table_catalog = CURRENT_DATABASE() ORDER BY ordinal_position",
        ..Queries::NONE
    },
    types: TypeNames {
        boolean: "BOOLEAN",
        signed: ["NUMBER(3,0)", "NUMBER(5,0)", "NUMBER(10,0)", "NUMBER(19,0)"],
        floats: ["FLOAT", "FLOAT"],
        has_nan: true,
        decimal: ("NUMBER({0},{1})", 38, 37),
        varchar: ("VARCHAR({0})", 16_777_216),
        text: "TEXT",
        bytes: "BINARY",
        short_bytes: "BINARY",
        timestamp: "TIMESTAMP_NTZ({0})",
        zoned: Some("TIMESTAMP_TZ({0})"),
        second_digits: 9,
        now: "CAST(CURRENT_TIMESTAMP() AS {1})",
        ..TypeNames::STANDARD
    },
    writing: Writing {
        lock_timeout: Some("ALTER SESSION SET LOCK_TIMEOUT = {0}"),
        rename: "ALTER TABLE {0} RENAME TO {2}",
        // The driver makes a stage for each load, and that commits.
        loads_in_transaction: false,
        parse_json: Some("UPDATE {0} SET {1} = PARSE_JSON({1}::string)"),
        has_indexes: false,
        has_checks: false,
        keys: Keys::Unenforced,
        actions: [&[], &[]],
        update: Update::From,
        ..Writing::STANDARD
    },
    ..Facts::STANDARD
};
