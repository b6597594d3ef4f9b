//! Refreshes of a target that has gone its own way since the last one.

use super::flow;
use crate::postgres::Database;
use crate::support::{Folder, Outcome};

fn run(source: &Database, target: &Database, settings: &str, rest: &str) -> Outcome {
    Folder::new().run(&(flow(source, &target.url(), settings) + rest))
}

#[test]
fn names_with_no_schema_mean_the_new_tables() {
    let table = "CREATE TABLE customer AS SELECT 'canary'::text AS name;";
    let target = Database::with(table);
    // From version 17 on, a view is refreshed with no search path, and so could not call the first.
    let first = target
        .sql("SELECT CASE WHEN current_setting('server_version_num')::int < 170000 THEN 'plain' ELSE 'pinned' END");
    let source = Database::with(&format!(
        "{table} CREATE FUNCTION plain() RETURNS text LANGUAGE sql AS 'SELECT name FROM customer';
         CREATE FUNCTION pinned() RETURNS text LANGUAGE sql SET search_path = public AS 'SELECT name FROM customer';
         CREATE MATERIALIZED VIEW both_names AS SELECT {first}() AS one, pinned();
         CREATE MATERIALIZED VIEW never_filled AS SELECT 1 / (length(name) - 6) FROM customer WITH NO DATA"
    ));
    run(
        &source,
        &target,
        "schema: masked, create_schema: true, after: [DELETE FROM customer]",
        "mask: {customer.name: redact}",
    )
    .exits(0);
    assert_eq!(
        target.sql("TABLE masked.both_names; TABLE masked.customer; TABLE public.customer"),
        "******|******\ncanary"
    );
}

#[test]
fn a_column_that_the_target_generates_takes_no_mask() {
    let table = "CREATE TABLE t(a text, g text GENERATED ALWAYS AS (right(a, 4)) STORED)";
    run(&Database::with(table), &Database::with(table), "", "mask: {t.a: keep, t.g: redact}")
        .exits(2)
        .says("generates t.g");
}

#[test]
fn types_that_have_changed_are_judged_before_any_write() {
    let schema = |labels, fields| {
        format!("CREATE TYPE mood AS ENUM ({labels}); CREATE TYPE place AS ({fields}); CREATE TABLE t(m mood, p place)")
    };
    let source = Database::with(&(schema("'a', 'b'", "city text, zip text") + "; INSERT INTO t VALUES ('a')"));
    run(&source, &Database::with(&schema("'a', 'b'", "zip text, city text")), "", "")
        .exits(2)
        .says("type place differs");
    let target = Database::with(&schema("'a'", "city text, zip text"));
    run(&source, &target, "", "").exits(0);
    source.sql("UPDATE t SET m = 'b'");
    run(&source, &target, "mode: replace", "").exits(2).says("t.m");
}

#[test]
fn what_a_table_lacks_is_listed_and_its_sequences_keep_up() {
    let source = Database::with(
        "CREATE TABLE t(no text UNIQUE); CREATE SEQUENCE n OWNED BY t.no; ALTER TABLE t ALTER no SET DEFAULT 'INV' || nextval('n')",
    );
    let target = Database::new();
    run(&source, &target, "", "").exits(0);
    source.sql("CREATE INDEX newer ON t (lower(no)); INSERT INTO t DEFAULT VALUES");
    target.sql("CREATE MATERIALIZED VIEW mine AS TABLE t; CREATE PUBLICATION everything FOR ALL TABLES");
    run(&source, &target, "mode: replace, follow_schema: false", "")
        .exits(0)
        .says("index newer")
        .says("materialized view public.mine");
    assert_eq!(target.sql("INSERT INTO t DEFAULT VALUES RETURNING no"), "INV2");
}

#[test]
fn large_objects_belong_to_their_rows() {
    let with_row = |id, text| {
        Database::with(&format!(
            "CREATE TABLE t(id int PRIMARY KEY, scan oid); INSERT INTO t VALUES ({id}, lo_from_bytea(50000, '{text}'))"
        ))
    };
    let (source, target) = (with_row(1, "new"), with_row(7, "mine"));
    let held = || target.sql("SELECT convert_from(lo_get(oid), 'UTF8') FROM pg_largeobject_metadata");
    for mode in ["mode: merge", "mode: append"] {
        run(&source, &target, mode, "").exits(1).says("another large object");
    }
    target.sql("UPDATE t SET id = 1");
    for (mode, rest, expected) in
        [("append", "", "mine"), ("merge", "", "new"), ("replace", "mask: {t.scan: set_null}", "")]
    {
        run(&source, &target, &format!("mode: {mode}"), rest).exits(0);
        assert_eq!(held(), expected, "{mode}");
    }
}

#[test]
fn rows_are_matched_as_the_target_matches_them() {
    let source = Database::with("CREATE TABLE t(k text PRIMARY KEY); INSERT INTO t VALUES ('a'), ('A')");
    let target =
        Database::with("CREATE EXTENSION citext; CREATE TABLE t(k citext PRIMARY KEY); INSERT INTO t VALUES ('a')");
    run(&source, &target, "mode: update", "").exits(1).says("the same (k)");

    let table = "CREATE TABLE u(id int PRIMARY KEY, code text UNIQUE);";
    let source = Database::with(&format!("{table} INSERT INTO u VALUES (2, 'a'), (1, 'c')"));
    let outside = "CREATE TABLE outside(code text REFERENCES u(code)); INSERT INTO outside VALUES ('a')";
    for (mode, more) in [("mode: merge", ""), ("mode: replace", outside)] {
        let target = Database::with(&format!("{table} INSERT INTO u VALUES (1, 'a'); {more}"));
        run(&source, &target, mode, "").exits(0);
        source.has_same_rows(&target, "u");
    }
}

#[test]
fn sqlite_fills_the_tables_that_an_application_has_made() {
    let folder = Folder::with_database(
        "CREATE TABLE t(at datetime, flag integer, price real, host text, exact text);
         INSERT INTO t VALUES ('2020-01-02 03:04:05', 1, 19.99, '10.0.0.1', '1.50')",
    );
    let target = Database::with(
        "CREATE TABLE t(at timestamptz, flag boolean, price numeric(10, 2), host inet, exact numeric(3, 1))",
    );
    let flow = format!("source: in.db\ntarget: {{url: '{}', mode: replace}}", target.url());
    folder.run(&flow).exits(0);
    assert_eq!(target.sql("TABLE t"), "2020-01-02 03:04:05+00|t|19.99|10.0.0.1|1.5");
    for (column, wrong, right) in [("flag", "2", "1"), ("price", "0.125", "1"), ("exact", "'1.55'", "'1'")] {
        folder.execute("in.db", &format!("UPDATE t SET {column} = {wrong}"));
        folder.run(&flow).exits(1).says(&format!("t.{column}"));
        folder.execute("in.db", &format!("UPDATE t SET {column} = {right}"));
    }
}
