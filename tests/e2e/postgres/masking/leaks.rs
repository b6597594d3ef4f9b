//! The side doors by which a masked value could reach the copy.

use super::{Database, masked, run};
use crate::support::Folder;

#[test]
fn a_generated_column_is_recomputed_or_omitted() {
    let source = Database::with(
        "CREATE TABLE t (id int PRIMARY KEY, code text, up text GENERATED ALWAYS AS (upper(code)) STORED,
                         words tsvector GENERATED ALWAYS AS (to_tsvector('simple', code)) STORED);
         INSERT INTO t (id, code) VALUES (1, 'canary')",
    );
    let (folder, target) = (Folder::new(), Database::new());
    for (url, rules) in [(&*target.url(), ""), ("out", ""), ("kept", ", t.up: keep, t.words: keep"), ("out.db", "")] {
        run(&folder, &source, url, &format!("t.code: format_preserving{rules}"), "").exits(0);
    }
    assert_eq!(
        target.sql("SELECT up = upper(code), words = to_tsvector('simple', code), code <> 'canary' FROM t"),
        "t|t|t"
    );
    for name in ["out", "kept", "out.db"] {
        assert!(!folder.holds_text(name, "CANARY") && !folder.holds_text(name, "canary"), "{name}");
    }
}

#[test]
fn a_search_vector_and_other_containers_need_a_rule() {
    let source = Database::with(
        "CREATE EXTENSION hstore; CREATE TYPE pair AS (a text, b int); CREATE DOMAIN doc AS jsonb; CREATE DOMAIN vector AS tsvector;
         CREATE TABLE t (code text, c1 tsvector, c2 xml, c3 hstore, c4 pair, c5 doc, c6 bytea[], c7 text[], c8 inet, c9 point,
                         d1 vector[], d2 varchar(40), d3 name);
         INSERT INTO t (code, c5, c7, d2, d3) VALUES ('canary', '[\"canary@example.org\"]', '{{x}, {canary@example.org}}', 'canary@example.org', 'canary@example.org')",
    );
    let target = Database::new();
    let refused = run(&Folder::new(), &source, &target.url(), "t.code: redact", "").exits(2).hides("canary");
    for column in ["c1", "c2", "c3", "c4", "c5", "c6", "c7", "c8", "c9", "d1", "d2", "d3"] {
        assert!(refused.stderr.contains(&format!("t.{column} has no rule")), "{column}: {}", refused.stderr);
    }
    target.is_untouched();
}

#[test]
fn a_rule_covers_partitions_and_inherited_children() {
    let source = Database::with(
        "CREATE TABLE t (k int, v text) PARTITION BY RANGE (k); CREATE TABLE t1 PARTITION OF t FOR VALUES FROM (0) TO (10);
         CREATE TABLE t2 (v text, k int) PARTITION BY HASH (k); CREATE TABLE t3 PARTITION OF t2 FOR VALUES WITH (MODULUS 1, REMAINDER 0);
         ALTER TABLE t ATTACH PARTITION t2 DEFAULT;
         CREATE SCHEMA other; CREATE TABLE base (v text); CREATE TABLE kid (x int) INHERITS (base);
         CREATE TABLE other.grandkid (c1 text) INHERITS (kid);
         INSERT INTO t VALUES (1, 'canary'), (50, 'canary'); INSERT INTO base VALUES ('canary'); INSERT INTO kid VALUES ('canary');
         INSERT INTO other.grandkid VALUES ('canary', 1, 'canary@example.org')",
    );
    let folder = Folder::new();
    let target = Database::new();
    let rules = "t.v: redact, base.v: redact";
    run(&folder, &source, "out", rules, "").exits(2).says("other.grandkid.c1 has no rule");
    for url in ["out", &target.url()] {
        run(&folder, &source, url, &format!("{rules}, grandkid.c1: email"), "").exits(0);
    }
    assert!(!folder.holds_text("out", "canary"));
    assert_eq!(target.sql("SELECT v FROM t UNION SELECT v FROM base UNION SELECT v FROM other.grandkid"), "******");

    let only_the_child = "access: {tables: [kid]}";
    run(&folder, &source, "kid", "base.v: redact, grandkid.c1: email", only_the_child).exits(0);
    assert!(!folder.holds_text("kid", "canary"));
}

#[test]
fn the_sample_reaches_every_partition() {
    let source = Database::with(
        "CREATE TABLE t (k int, v text) PARTITION BY LIST (k);
         CREATE TABLE t1 PARTITION OF t FOR VALUES IN (1); CREATE TABLE t2 PARTITION OF t FOR VALUES IN (2);
         INSERT INTO t SELECT 1, 'x' FROM generate_series(1, 50000); INSERT INTO t VALUES (2, 'canary@example.org')",
    );
    run(&Folder::new(), &source, "out", "", "").exits(2).says("t.v has no rule");
}

#[test]
fn a_run_watches_columns_that_pass_undecoded() {
    let source = Database::with(
        "CREATE TABLE t (id int, v text);
         INSERT INTO t SELECT g, CASE g WHEN 3001 THEN 'canary@example.org' ELSE repeat('x', 200) END FROM generate_series(1, 6000) g",
    );
    let target = Database::new();
    let outcome = run(&Folder::new(), &source, &target.url(), "", "").says("t.v has no rule").hides("canary");
    assert_ne!(outcome.code, Some(0));
    target.is_untouched();
}

#[test]
fn names_that_differ_in_case_are_different_columns() {
    let source = Database::with(
        r#"CREATE TABLE "Acct" ("Note" text); CREATE TABLE acct (note text);
           INSERT INTO "Acct" VALUES ('canary'); INSERT INTO acct VALUES ('keep')"#,
    );
    let target = masked(&source, r#"'"Acct"."Note"': redact"#);
    assert_eq!(target.sql(r#"SELECT * FROM "Acct", acct"#), "******|keep");
    for (name, cause) in [("ACCT.NOTE", "Acct"), ("acct.notes", "matches no"), ("'*.nothing'", "matches no")] {
        run(&Folder::new(), &source, "out", &format!("{name}: redact"), "unlisted: keep").exits(2).says(cause);
    }
}
