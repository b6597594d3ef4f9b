//! Subsets of what only PostgreSQL has.

use super::{Kind, Source, series};
use crate::postgres::{Database, create_role};
use crate::support::Folder;

#[test]
fn keys_are_compared_as_the_foreign_key_compares_them() {
    let setup = "CREATE COLLATION loose (provider = icu, locale = 'und-u-ks-level1', deterministic = false);";
    for (parent_type, child_type, [one, other, child]) in [
        ("text COLLATE loose", "text", ["Zoë", "Al", "ZOE"]),
        ("text COLLATE loose", "text COLLATE \"C\"", ["Zoë", "Al", "ZOE"]),
        ("text", "text COLLATE loose", ["zoe", "ZOE", "zoe"]),
        ("text COLLATE \"C\"", "text COLLATE \"en-x-icu\"", ["a", "b", "a"]),
        ("char(5)", "text", ["a", "b", "a "]),
        ("numeric", "numeric", ["1.0", "10", "1.000"]),
        ("bigint", "smallint", ["1", "2", "1"]),
    ] {
        let folder = Folder::new();
        let source = Database::with(&format!(
            "{setup} CREATE TABLE p (id int, k {parent_type} PRIMARY KEY); CREATE TABLE c (id int, k {child_type} REFERENCES p);
             INSERT INTO p VALUES (1, '{one}'), (2, '{other}'); INSERT INTO c VALUES (1, '{child}'), (2, '{other}')"
        ));
        for table in ["p", "c"] {
            folder.copy(&source.url(), table, &format!("access: {{start: {{{table}: {{where: id = 1}}}}}}"));
            let tables = folder.json_file(&format!("{table}/_manifest.json"))["tables"].clone();
            assert_eq!([&tables[0]["rows"], &tables[1]["rows"]], [1, 1], "{child_type} to {parent_type}, from {table}");
        }
    }
}

#[test]
fn numbers_without_a_precision_compare_as_numbers_in_files() {
    let source = Source::new(
        Kind::Postgres,
        "CREATE TABLE p (k numeric PRIMARY KEY, id int); CREATE TABLE c (id int, k numeric REFERENCES p);
         INSERT INTO p VALUES (9.5, 1), (10, 2), (100.0, 3); INSERT INTO c VALUES (1, 9.50), (2, 10.0), (3, 100)",
    );
    let files = source.into_files();
    for (condition, ids) in [("k > 20", "3"), ("k = '100'", "3"), ("k BETWEEN 9 AND 10", "1 2")] {
        let access = format!("filter: {{p: {condition}}}");
        files.veilflow("run", &access, &[]).exits(0);
        files.has("id FROM c", ids);
    }
}

#[test]
fn a_role_with_rights_on_some_columns_alone_will_do() {
    create_role("subset_reader", "");
    let (folder, target) = (Folder::new(), Database::new());
    let source = Database::with(&format!(
        "CREATE TABLE p (id int PRIMARY KEY, secret text); CREATE TABLE c (p int REFERENCES p, secret text); {} {}
         ANALYZE; GRANT SELECT (id) ON p TO subset_reader; GRANT SELECT (p) ON c TO subset_reader",
        series("p", 5000, "n - 10, 'canary'"),
        series("c", 10_000, "n % 5000 - 9, 'canary'"),
    ));
    let access = "access: {exclude: ['*.secret'], start: {p: {where: 'id IN (-3, 7)'}}}";
    folder.copy(&source.url_as("subset_reader"), &target.url(), access);
    assert_eq!(
        target.sql("SELECT string_agg(p::text, ' ' ORDER BY p), (SELECT count(*) FROM p) FROM c"),
        "-3 -3 7 7|2"
    );
}

#[test]
fn small_subsets_are_found_without_a_scan() {
    let source = Database::with(&format!(
        "CREATE TABLE p (id int PRIMARY KEY) WITH (autovacuum_enabled = false);
         CREATE TABLE c (id int PRIMARY KEY, p int) WITH (autovacuum_enabled = false); {} {}
         CREATE INDEX ON c (p); ALTER TABLE c ADD FOREIGN KEY (p) REFERENCES p; ANALYZE",
        series("p", 20_000, "n"),
        series("c", 40_000, "n, n % 20000 + 1"),
    ));
    // A session's counters are final once it has gone.
    let scanned = || -> u64 {
        let others =
            "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()";
        while source.sql(others) != "0" {}
        source.sql("SELECT seq_tup_read FROM pg_stat_user_tables WHERE relname = 'c'").parse().unwrap()
    };
    let folder = Folder::new();
    let before = scanned();
    for (index, start) in ["p: {where: id = 7}", "c: {where: id = 7}", "c: {limit: 1}"].into_iter().enumerate() {
        folder.copy(&source.url(), &format!("out{index}"), &format!("access: {{start: {{{start}}}}}"));
        assert_eq!(folder.json_file(&format!("out{index}/_manifest.json"))["tables"][1]["rows"], 1);
    }
    folder.copy(&source.url(), "more", "access: {start: {c: {where: id <= 500}}}");
    assert!(scanned() - before < 1000);
}

#[test]
fn locks_do_not_pile_up_over_many_tables() {
    let table = |n| format!("CREATE TABLE t{n} (id int PRIMARY KEY, code int UNIQUE); INSERT INTO t{n} VALUES (1, 1);");
    let locks = "CREATE VIEW z AS SELECT count(*) AS held FROM pg_locks JOIN pg_class c ON c.oid = relation
                 JOIN pg_database d ON d.oid = database WHERE datname = current_database() AND relname ~ '^t[0-9]'";
    let source = Source::new(Kind::Postgres, &((0..30).map(table).collect::<String>() + locks));
    source.veilflow("run", "tables: ['t*', z], filter: {'t*': code = 1}", &["--threads", "1"]).exits(0);
    source.has("held < 3 FROM z", "1");
}
