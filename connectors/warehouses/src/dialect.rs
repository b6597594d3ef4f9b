//! The dialects of Trino and BigQuery.
//!
//! Everything except Trino's integers is selected as text, because connectorx converts decimals to floats and panics on
//! types that it does not know.

use veilflow_connectors::Grammar;
use veilflow_sql::TypeFamily::*;
use veilflow_sql::{CatalogQueries, Dialect, Quoting};

pub const TRINO: Dialect = Dialect {
    system: "trino",
    title: "Trino",
    is_verified: true,
    first_rows: veilflow_sql::limit,
    count: "CAST(count(*) AS varchar)",
    sortable: Some(|value| value.into()),
    hex: |value| format!("to_hex({value})"),
    as_text: |value| format!("CAST({value} AS varchar)"),
    reads_ranges: false,
    reads: &[
        ("tinyint, smallint, integer, bigint", |value| value.into()),
        ("varbinary", |value| format!("to_hex({value})")),
        ("array, map, row, json", |value| format!("json_format(CAST({value} AS json))")),
        ("timestamp with time zone", |value| format!("CAST({value} AT TIME ZONE 'UTC' AS varchar)")),
        ("*", |value| format!("CAST({value} AS varchar)")),
    ],
    families: &[("array, map, row", Json), ("ipaddress", IpAddress)],
    queries: CatalogQueries {
        whoami: "SELECT current_catalog || '/' || coalesce(current_schema, ''), coalesce(current_schema, '')",
        tables: "SELECT table_schema, table_name, if(table_type = 'VIEW', 'V', 'T'), '' FROM information_schema.tables
                 WHERE table_schema = current_schema",
        columns:
            "SELECT table_schema, table_name, column_name, data_type, if(is_nullable = 'YES', '1', '0'), '', '', '', ''
                  FROM information_schema.columns WHERE table_schema = current_schema ORDER BY ordinal_position",
        ..CatalogQueries::NONE
    },
    ..Dialect::STANDARD
};

pub const BIGQUERY: Dialect = Dialect {
    system: "bigquery",
    title: "BigQuery",
    grammar: Grammar::Hive,
    quoting: Quoting::Backticks,
    first_rows: veilflow_sql::limit,
    sortable: Some(|value| value.into()),
    hex: |value| format!("TO_HEX({value})"),
    reads_ranges: false,
    reads: &[
        ("bytes", |value| format!("TO_HEX({value})")),
        ("array, struct, json, range", |value| format!("NULLIF(TO_JSON_STRING({value}), 'null')")),
        ("geography", |value| format!("ST_ASTEXT({value})")),
        ("float64", |value| format!("IF({value} IS NULL, NULL, FORMAT('%.17g', {value}))")),
        ("*", |value| format!("CAST({value} AS STRING)")),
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
    ..Dialect::STANDARD
};
