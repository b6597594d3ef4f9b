//! SQLite's values and definitions, copied directly and by way of Parquet.

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rusqlite::types::Value;

use crate::support::Folder;

type Draw = fn(&mut StdRng) -> Value;

fn integer(rng: &mut StdRng) -> Value {
    let any = rng.random::<i64>() >> rng.random_range(0..64);
    Value::Integer(*[any, any, any, 0, i64::MIN, i64::MAX, (1 << 53) + 1].choose(rng).unwrap())
}

fn real(rng: &mut StdRng) -> Value {
    let any = Some(f64::from_bits(rng.random())).filter(|number| !number.is_nan()).unwrap_or(0.5);
    Value::Real(*[any, any, rng.random(), 0.1, 5e-324, f64::MAX, f64::INFINITY, f64::NEG_INFINITY].choose(rng).unwrap())
}

/// Of a size whose text SQLite reads back exactly.
fn cents(rng: &mut StdRng) -> Value {
    Value::Real(f64::from(rng.random_range(-99_999_999..=99_999_999)) / 100.0)
}

fn text(rng: &mut StdRng) -> Value {
    let characters = ['a', 'Z', ' ', '\'', '"', '\\', '\n', '\0', 'é', '語', '🦀'];
    Value::Text((0..rng.random_range(0..12)).map(|_| *characters.choose(rng).unwrap()).collect())
}

fn numeric_text(rng: &mut StdRng) -> Value {
    Value::Text(["007", "1e3", "1.50", " 12", "-0", "NaN", "0x10"].choose(rng).unwrap().to_string())
}

fn blob(rng: &mut StdRng) -> Value {
    Value::Blob((0..rng.random_range(0..20)).map(|_| rng.random()).collect())
}

fn day(rng: &mut StdRng) -> String {
    format!("{:04}-{:02}-{:02}", rng.random_range(1..=9999), rng.random_range(1..=12), rng.random_range(1..=28))
}

fn clock(rng: &mut StdRng) -> String {
    let fraction = ["", ".5", ".123", ".999999"].choose(rng).unwrap();
    format!("{:02}:{:02}:{:02}{fraction}", rng.random_range(0..24), rng.random_range(0..60), rng.random_range(0..60))
}

fn uuid(rng: &mut StdRng) -> Value {
    let hex = format!("{:032x}", rng.random::<u128>());
    Value::Text([&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-"))
}

/// Each declared type, with values that suit it.
const TYPES: [(&str, Draw); 16] = [
    ("INTEGER", integer),
    ("TINYINT", integer),
    ("REAL", real),
    ("NUMERIC(10,2)", cents),
    ("NUMERIC", cents),
    ("BOOLEAN", |rng| Value::Integer(rng.random_range(0..=1))),
    ("TEXT", text),
    ("VARCHAR(12)", numeric_text),
    ("BLOB", blob),
    ("DATE", |rng| day(rng).into()),
    ("TIME", |rng| clock(rng).into()),
    ("DATETIME", |rng| format!("{} {}", day(rng), clock(rng)).into()),
    ("TIMESTAMPTZ", |rng| format!("{} {}+00:00", day(rng), clock(rng)).into()),
    ("UUID", uuid),
    ("JSON", |rng| format!(r#"{{"n": {}0, "l": [null]}}"#, rng.random::<u64>() | 1).into()),
    ("", integer),
];

/// A table `t` with a column of each type. A tenth of its values are NULL, and another tenth come from `strays`.
fn generated(seed: u64, types: &[(&str, Draw)], strays: &[Draw]) -> Folder {
    let columns: Vec<String> = types.iter().zip(0..).map(|((ty, _), index)| format!("c{index} {ty}")).collect();
    let folder = Folder::with_database(&format!("CREATE TABLE t ({})", columns.join(", ")));
    let mut rng = StdRng::seed_from_u64(seed);
    let mut connection = folder.sqlite("in.db");
    let transaction = connection.transaction().unwrap();
    let insert = format!("INSERT INTO t VALUES ({})", vec!["?"; types.len()].join(", "));
    for _ in 0..200 {
        let row = types.iter().map(|(_, draw)| match rng.random_range(0..10) {
            0 => Value::Null,
            1 => strays.choose(&mut rng).unwrap_or(draw)(&mut rng),
            _ => draw(&mut rng),
        });
        transaction.execute(&insert, rusqlite::params_from_iter(row)).unwrap();
    }
    transaction.commit().unwrap();
    folder
}

/// Copies `in.db` to `out`, and that to `back.db`.
#[track_caller]
fn by_way_of_parquet(folder: &Folder) {
    folder.copy("in.db", "out", "");
    folder.copy("out", "back.db", "");
}

#[track_caller]
fn assert_same_values(folder: &Folder, copy: &str, types: &[(&str, Draw)], seed: u64) {
    let [source, copy] = ["in.db", copy].map(|database| folder.values(database, "SELECT * FROM t"));
    assert_eq!(copy.len(), source.len());
    for (copy, source) in copy.iter().zip(&source) {
        for ((copy, source), (ty, _)) in copy.iter().zip(source).zip(types) {
            assert_eq!(copy, source, "in the column of type {ty:?}, with seed {seed}");
        }
    }
}

#[test]
fn any_value_in_any_column_reaches_sqlite_with_its_storage_class() {
    for seed in 0..4 {
        let folder = generated(seed, &TYPES, &[integer, real, text, numeric_text, blob]);
        folder.copy("in.db", "out.db", "");
        assert_same_values(&folder, "out.db", &TYPES, seed);
    }
}

#[test]
fn values_of_their_declared_types_come_back_from_parquet() {
    for seed in 0..4 {
        let folder = generated(seed, &TYPES, &[]);
        by_way_of_parquet(&folder);
        assert_same_values(&folder, "back.db", &TYPES, seed);
    }
}

/// A Parquet column has one type, and it is the declared type's affinity that gives a value its storage class again.
#[test]
fn values_off_their_declared_types_come_back_from_parquet() {
    let with_affinity: Vec<_> = TYPES.into_iter().filter(|(ty, _)| !["", "BLOB"].contains(ty)).collect();
    let strays: [&[Draw]; 5] = [&[integer], &[cents], &[text], &[numeric_text], &[integer, cents, text]];
    for (strays, seed) in strays.into_iter().zip(0..) {
        let folder = generated(seed, &with_affinity, strays);
        by_way_of_parquet(&folder);
        assert_same_values(&folder, "back.db", &with_affinity, seed);
    }
}

#[test]
fn extreme_reals_among_other_values_come_back_from_parquet() {
    let types: [(&str, Draw); 3] = [("INTEGER", integer), ("NUMERIC", cents), ("REAL", text)];
    let folder = generated(0, &types, &[real]);
    by_way_of_parquet(&folder);
    assert_same_values(&folder, "back.db", &types, 0);
}

#[test]
fn a_column_that_mixes_blobs_with_other_values_keeps_their_bytes() {
    let folder = Folder::with_database(
        "CREATE TABLE t (v TEXT); INSERT INTO t VALUES ('é'), (x'00ff'), (CAST(x'c328' AS TEXT)), (12), (NULL)",
    );
    folder.copy("in.db", "out", "").says("warning").says("t.v");
    assert_eq!(folder.duckdb("SELECT hex(v) FROM 'out/t/*.parquet'"), "C3A9\n00FF\nC328\n3132");
}

#[test]
fn declared_types_become_natural_parquet_types() {
    let folder = generated(0, &TYPES, &[]);
    folder.copy("in.db", "out", "");
    assert_eq!(
        folder.duckdb("SELECT string_agg(column_type, '; ') FROM (DESCRIBE FROM 'out/t/*.parquet')"),
        "BIGINT; BIGINT; DOUBLE; DECIMAL(10,2); VARCHAR; BOOLEAN; VARCHAR; VARCHAR; BLOB; DATE; TIME; TIMESTAMP; \
         TIMESTAMP WITH TIME ZONE; UUID; JSON; BIGINT"
    );
}

#[test]
fn far_and_infinite_timestamps_survive_parquet() {
    let folder = Folder::with_database(
        "CREATE TABLE t (at DATETIME, day DATE);
         INSERT INTO t VALUES ('9999-12-31 23:59:59.999999', '0001-01-01'), ('-infinity', 'infinity')",
    );
    by_way_of_parquet(&folder);
    let read = folder.duckdb("SELECT \"at\"::text, day::text FROM 'out/t/*.parquet'");
    assert_eq!(read, "9999-12-31 23:59:59.999999|0001-01-01\n-infinity|infinity");
    folder.assert_same_rows("back.db", "t");
}

#[test]
fn a_stray_value_in_the_last_row_widens_the_whole_column() {
    let folder = Folder::with_database(
        "CREATE TABLE t (v INTEGER);
         WITH RECURSIVE counter(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM counter WHERE n < 140000)
         INSERT INTO t SELECT n FROM counter;
         INSERT INTO t VALUES ('canary')",
    );
    folder.copy("in.db", "out", "").says("warning").says("t.v").hides("canary");
    let totals = "SELECT count(*), sum(try_cast(v AS bigint)), max(v) FROM 'out/t/*.parquet'";
    assert_eq!(folder.duckdb(totals), "140001|9800070000|canary");
    assert_eq!(folder.entries("out"), ["_manifest.json", "t"]);
}

#[test]
fn row_ids_at_both_limits_are_split_into_chunks_without_loss() {
    let folder = Folder::with_database(
        "CREATE TABLE t (id INTEGER PRIMARY KEY);
         WITH RECURSIVE counter(n) AS (SELECT -70000 UNION ALL SELECT n + 1 FROM counter WHERE n < 70000)
         INSERT INTO t SELECT n FROM counter;
         INSERT INTO t VALUES (9223372036854775807), (-9223372036854775808)",
    );
    folder.copy("in.db", "out.db", "");
    let totals = "SELECT count(*), min(id), max(id) FROM t";
    assert_eq!(folder.select("out.db", totals), folder.select("in.db", totals));
}

#[test]
fn types_defaults_and_keys_are_created_as_the_source_has_them() {
    let folder = Folder::with_shop();
    folder.execute(
        "in.db",
        "CREATE TABLE pair (b TEXT COLLATE NOCASE, a INT DEFAULT -1, c DATETIME DEFAULT CURRENT_TIMESTAMP,
                            d TEXT DEFAULT 'it''s', e REAL DEFAULT (1 + 2), PRIMARY KEY (a, b), UNIQUE (d, c));
         CREATE TABLE link (x INT, y TEXT, FOREIGN KEY (x, y) REFERENCES pair (a, b) ON UPDATE SET NULL)",
    );
    folder.copy("in.db", "out.db", "");
    by_way_of_parquet(&folder);
    for table in folder.table_names("in.db") {
        let definitions = [
            format!("SELECT * FROM pragma_table_info('{table}', 'main')"),
            format!(
                "SELECT \"table\", \"from\", on_update, on_delete FROM pragma_foreign_key_list('{table}', 'main')
                 ORDER BY 1, 2"
            ),
            format!(
                "SELECT origin, seqno, x.name, coll FROM pragma_index_list('{table}', 'main') i,
                 pragma_index_xinfo(i.name, 'main') x WHERE key ORDER BY 1, 2"
            ),
        ];
        for copy in ["out.db", "back.db"] {
            folder.assert_same_rows(copy, &table);
            for sql in &definitions {
                assert_eq!(folder.select(copy, sql), folder.select("in.db", sql), "{copy}: {sql}");
            }
        }
    }
}

#[test]
fn unusual_kinds_of_table_keep_their_rows() {
    let folder = Folder::with_database(
        "CREATE TABLE clustered (k TEXT PRIMARY KEY, v) WITHOUT ROWID; INSERT INTO clustered VALUES ('a', 1);
         CREATE TABLE typed (v ANY, n INT) STRICT; INSERT INTO typed VALUES ('007', 7);
         CREATE TABLE counted (id INTEGER PRIMARY KEY AUTOINCREMENT); INSERT INTO counted VALUES (5);
         CREATE TABLE hiding (rowid TEXT, oid TEXT, _rowid_ TEXT); INSERT INTO hiding VALUES ('a', 'b', 'c');
         CREATE TABLE computed (a INT, b INT AS (a * 2)); INSERT INTO computed VALUES (4);
         CREATE TABLE unfilled (a INT NOT NULL, b)",
    );
    folder.copy("in.db", "out.db", "");
    by_way_of_parquet(&folder);
    for table in ["clustered", "typed", "counted", "hiding", "computed", "unfilled"] {
        folder.assert_same_rows("out.db", table);
        folder.assert_same_rows("back.db", table);
    }
}

/// In a rowid table, `INTEGER PRIMARY KEY` turns NULL into a new number and refuses text.
#[test]
fn an_integer_key_that_is_no_row_id_keeps_its_values() {
    for table in [
        "(id INTEGER PRIMARY KEY DESC); INSERT INTO t VALUES (1), (NULL)",
        "(id INTEGER PRIMARY KEY) WITHOUT ROWID; INSERT INTO t VALUES (1), ('a')",
    ] {
        let folder = Folder::with_database(&format!("CREATE TABLE t {table}"));
        folder.copy("in.db", "out.db", "");
        folder.assert_same_rows("out.db", "t");
    }
}

#[test]
fn the_source_is_read_at_its_last_commit_and_left_unchanged() {
    let folder = Folder::with_database("CREATE TABLE t (v INTEGER); INSERT INTO t VALUES (1)");
    let before = folder.bytes("in.db");
    folder.copy("in.db", "first.db", "");
    assert_eq!(folder.bytes("in.db"), before);

    let writer = folder.sqlite("in.db");
    writer
        .execute_batch("PRAGMA journal_mode = WAL; INSERT INTO t VALUES (2); BEGIN; INSERT INTO t VALUES (3)")
        .unwrap();
    folder.copy("in.db", "out.db", "");
    assert_eq!(folder.select("out.db", "SELECT group_concat(v) FROM t"), "1,2");
}

#[test]
fn an_empty_table_in_the_target_is_filled_without_firing_its_triggers() {
    let folder = Folder::with_database("CREATE TABLE t (a INTEGER, b TEXT); INSERT INTO t VALUES (1, 'x')");
    folder.execute(
        "out.db",
        "CREATE TABLE t (b TEXT, extra TEXT DEFAULT 'own', a INTEGER);
         CREATE TABLE log (line TEXT); INSERT INTO log VALUES ('before');
         CREATE TRIGGER logged AFTER INSERT ON t BEGIN INSERT INTO log VALUES ('fired'); END",
    );
    folder.copy("in.db", "out.db", "");
    assert_eq!(folder.select("out.db", "SELECT * FROM t, log"), "x|own|1|before");
    assert_eq!(folder.select("out.db", "SELECT name FROM main.sqlite_schema WHERE type = 'trigger'"), "logged");
}

#[test]
fn a_target_column_that_would_change_values_is_refused() {
    let folder = Folder::with_database("CREATE TABLE t (zip TEXT); INSERT INTO t VALUES ('00700')");
    folder.execute("out.db", "CREATE TABLE t (zip INTEGER)");
    folder.run("source: in.db\ntarget: out.db").exits(2).says("t.zip");
}
