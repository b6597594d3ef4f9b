//! Values that other tools are known to lose.

use super::{COLUMNS, Database};
use crate::support::Folder;

/// Copies the table `t` directly and through Parquet, and leaves the files in `out`.
#[track_caller]
fn survives(sql: &str) -> Folder {
    let folder = Folder::new();
    let source = Database::with(sql);
    folder.copy(&source.url(), "out", "");
    for from in [&source.url(), "out"] {
        let target = Database::new();
        folder.copy(from, &target.url(), "");
        source.agrees_with(&target, "SELECT t::text FROM t ORDER BY 1");
        source.agrees_with(&target, COLUMNS);
    }
    folder
}

const INFINITE: &str = "
    CREATE TABLE t(ts timestamp, d date);
    INSERT INTO t VALUES ('-infinity', 'infinity'), ('2020-01-01', '2020-01-01'), ('infinity', '-infinity')";

#[test]
fn infinite_timestamps_and_dates() {
    let rows = survives(INFINITE).duckdb("SELECT ts::text, d::text FROM 'out/t/*.parquet' ORDER BY ts");
    assert_eq!(rows, "-infinity|infinity\n2020-01-01 00:00:00|2020-01-01\ninfinity|-infinity");
}

#[test]
fn a_date_shift_leaves_infinities_alone() {
    let folder = Folder::new();
    let source = Database::with(INFINITE);
    let target = Database::new();
    folder.copy(&source.url(), &target.url(), "mask: {t.ts: date_shift, t.d: date_shift}\nunlisted: fail");
    source.agrees_with(&target, "SELECT * FROM t WHERE NOT isfinite(ts) OR NOT isfinite(d) ORDER BY ts");
    let shifted = "abs(ts::date - '2020-01-01') BETWEEN 1 AND 30, abs(d - '2020-01-01') BETWEEN 1 AND 30";
    assert_eq!(target.sql(&format!("SELECT {shifted} FROM t WHERE isfinite(ts)")), "t|t");
}

#[test]
fn the_first_and_last_microseconds_of_four_digit_years() {
    let folder =
        survives("CREATE TABLE t(ts timestamp); INSERT INTO t VALUES ('9999-12-31 23:59:59.999999'), ('0001-01-01')");
    let expected = "0001-01-01 00:00:00\n9999-12-31 23:59:59.999999";
    assert_eq!(folder.duckdb("SELECT ts FROM 'out/t/*.parquet' ORDER BY ts"), expected);
    let read = "import pyarrow.parquet as pq\nfor ts in sorted(pq.read_table('out/t')['ts'].to_pylist()): print(ts)";
    assert_eq!(folder.python(read), expected);
}

#[test]
fn ranges_keep_bounds_open_ends_and_emptiness() {
    let folder = survives(
        "CREATE TABLE t(r int8range, w tstzrange);
         INSERT INTO t VALUES ('[3,8)', '[2020-01-01 00:00+00,)'), ('empty', '(,)')",
    );
    let rows = folder.duckdb("SELECT r, w FROM 'out/t/*.parquet' ORDER BY r");
    assert_eq!(rows, "[3,8)|[\"2020-01-01 00:00:00+00\",)\nempty|(,)");
}

#[test]
fn json_null_and_sql_null_stay_apart_and_long_numbers_exact() {
    survives(
        r#"CREATE TABLE t(j jsonb); INSERT INTO t VALUES ('{"n":9007199254740993}'), ('"bare"'), ('null'), (NULL)"#,
    );
}

#[test]
fn a_nan_after_many_batches_of_plain_decimals() {
    survives(
        "CREATE TABLE t AS SELECT (g / 100.0)::numeric(9,2) AS n, ARRAY[g] AS a FROM generate_series(1, 20000) g;
         INSERT INTO t VALUES ('NaN', '{{1},{2}}')",
    );
}

#[test]
fn a_value_that_names_a_type_keeps_the_name_and_not_the_oid() {
    survives("CREATE TYPE mood AS ENUM ('ok'); CREATE TABLE t(m mood, r regtype); INSERT INTO t VALUES ('ok', 'mood')");
}

#[test]
fn empty_values_whose_binary_form_the_server_refuses() {
    survives("CREATE TABLE t AS SELECT to_tsquery('english', 'the') AS q, ''::int2vector AS v");
}

#[test]
fn a_range_with_a_collation() {
    survives(
        r#"CREATE TYPE words AS RANGE (subtype = text, collation = "und-x-icu");
           CREATE TABLE t AS SELECT words('a', 'B') AS span"#,
    );
}

/// The column `t.awkward` arrives exactly, or a message names it and not its value.
#[track_caller]
fn arrives_or_is_named(sql: &str) {
    let source = Database::with(sql);
    let target = Database::new();
    let outcome = Folder::new().run(&format!("source: {}\ntarget: {}", source.url(), target.url()));
    assert!(!outcome.stderr.contains("canary"), "{}", outcome.stderr);
    if !outcome.stderr.contains("awkward") {
        outcome.exits(0);
        source.agrees_with(&target, "SELECT awkward, pg_typeof(awkward) FROM t");
    }
}

#[test]
fn a_column_of_a_tables_row_type() {
    arrives_or_is_named("CREATE TABLE pair(n int, s text); CREATE TABLE t AS SELECT (1, 'canary')::pair AS awkward");
}

#[test]
fn a_value_that_names_a_table() {
    arrives_or_is_named("CREATE TABLE canary(id int); CREATE TABLE t AS SELECT 'canary'::regclass AS awkward");
}
