//! The dialects of Trino and BigQuery. All but integers is selected as text, as connectorx would make floats of
//! decimals, and panics on types that it does not know.

use crate::Dialect;
use crate::database::Family::*;
use crate::database::{Facts, Queries, Quoting};

pub const TRINO: Facts = Facts {
    system: "trino",
    title: "Trino",
    is_verified: true,
    first_rows: "SELECT {0} LIMIT {1}",
    count: "CAST(count(*) AS varchar)",
    sortable: Some("{0}"),
    hex: "to_hex({0})",
    as_text: "CAST({0} AS varchar)",
    reads_ranges: false,
    reads: &[
        ("tinyint, smallint, integer, bigint", "{0}"),
        ("varbinary", "to_hex({0})"),
        ("array, map, row, json", "json_format(CAST({0} AS json))"),
        ("timestamp with time zone", "CAST({0} AT TIME ZONE 'UTC' AS varchar)"),
        ("*", "CAST({0} AS varchar)"),
    ],
    families: &[("array, map, row", Json), ("ipaddress", IpAddress)],
    queries: Queries {
        whoami: "SELECT current_catalog || '/' || coalesce(current_schema, ''), coalesce(current_schema, '')",
        tables: "SELECT table_schema, table_name, if(table_type = 'VIEW', 'V', 'T'), '' FROM information_schema.tables
                 WHERE table_schema = current_schema",
        columns:
            "SELECT table_schema, table_name, column_name, data_type, if(is_nullable = 'YES', '1', '0'), '', '', '', ''
                  FROM information_schema.columns WHERE table_schema = current_schema ORDER BY ordinal_position",
        ..Queries::NONE
    },
    ..Facts::STANDARD
};

/// In its queries, `{0}` is the dataset.
pub const BIGQUERY: Facts = Facts {
    system: "bigquery",
    title: "BigQuery",
    grammar: Dialect::Hive,
    quoting: Quoting::Backticks,
    first_rows: "SELECT {0} LIMIT {1}",
    sortable: Some("{0}"),
    hex: "TO_HEX({0})",
    reads_ranges: false,
    reads: &[
        ("bytes", "TO_HEX({0})"),
        ("array, struct, json, range", "NULLIF(TO_JSON_STRING({0}), 'null')"),
        ("geography", "ST_ASTEXT({0})"),
        ("float64", "IF({0} IS NULL, NULL, FORMAT('%.17g', {0}))"),
        ("*", "CAST({0} AS STRING)"),
    ],
    families: &[
        ("int64", Signed(64)),
        ("float64", Float(64)),
        ("numeric", Money(38, 9)),
        ("bignumeric", Numeric),
        ("array, struct, range", Json),
        ("geography", Markup),
        ("timestamp", Zoned(6)),
    ],
    queries: Queries {
        tables: "SELECT table_schema, table_name, IF(table_type LIKE '%VIEW', 'V', 'T'), '' FROM {0}.INFORMATION_SCHEMA.TABLES",
        columns: "SELECT table_schema, table_name, column_name, data_type, IF(is_nullable = 'YES' OR data_type LIKE 'ARRAY%', '1', '0'), '', '', '', ''
                  FROM {0}.INFORMATION_SCHEMA.COLUMNS WHERE is_hidden = 'NO' ORDER BY ordinal_position",
        ..Queries::NONE
    },
    ..Facts::STANDARD
};
