//! Loads into tables that the target has already.

use super::flow;
use crate::loads::{MODES, NEW, OLD, tally};
use crate::postgres::{Database, create_role};
use crate::support::{Folder, Outcome};

fn run(source: &Database, url: &str, mode: &str) -> Outcome {
    Folder::new().run_with(&flow(source, url, &format!("mode: {mode}")), &[])
}

#[test]
fn each_mode_works_for_an_owner_and_leaves_the_table_as_the_same_object() {
    let source = Database::with(NEW);
    create_role("analyst", "");
    for (mode, expected, counts) in MODES {
        let target = Database::new();
        let url = target.owned_with(&format!(
            "{OLD} GRANT SELECT ON t TO analyst; ALTER TABLE t ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;
             CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE ''fired''; END';
             CREATE TRIGGER refuse BEFORE INSERT OR UPDATE OR DELETE OR TRUNCATE ON t EXECUTE FUNCTION refuse();
             CREATE RULE swallow AS ON INSERT TO t DO INSTEAD NOTHING;
             RESET ROLE; CREATE VIEW theirs AS SELECT id, v FROM t GROUP BY id"
        ));
        let state = || (target.sql("SELECT oid, relacl FROM pg_class WHERE relname = 't'"), target.schema());
        let before = state();
        assert_eq!(tally(&run(&source, &url, mode).exits(0).json(), "t"), counts, "{mode}");
        assert_eq!(target.sql("TABLE theirs ORDER BY 1"), expected, "{mode}");
        assert_eq!(state(), before, "{mode}");
    }
}

#[test]
fn cyclic_keys_survive_every_mode_at_any_size() {
    for rows in [3, 6000] {
        let source = Database::with(&format!(
            "CREATE TABLE a(id int PRIMARY KEY, b int NOT NULL, up int REFERENCES a); CREATE TABLE b(id int PRIMARY KEY, a int NOT NULL);
             CREATE TABLE c(id int PRIMARY KEY, b int REFERENCES b ON DELETE RESTRICT); CREATE INDEX ON c(b);
             INSERT INTO a SELECT g, g, {rows} FROM generate_series(1, {rows}) g; INSERT INTO b SELECT id, id FROM a; INSERT INTO c TABLE b;
             ALTER TABLE a ADD FOREIGN KEY (b) REFERENCES b; ALTER TABLE b ADD FOREIGN KEY (a) REFERENCES a ON DELETE CASCADE"
        ));
        let target = Database::new();
        let url = target.owned_with("");
        for (mode, id) in ["create", "replace", "append", "merge", "replace"].into_iter().zip(10_000..) {
            source
                .sql(&format!("WITH x AS (INSERT INTO a VALUES ({id}, {id}, {id})) INSERT INTO b VALUES ({id}, {id})"));
            run(&source, &url, mode).exits(0);
            ["a", "b", "c"].into_iter().for_each(|table| source.has_same_rows(&target, table));
            assert_eq!(target.schema(), source.schema(), "{mode}");
        }
    }
}

#[test]
fn a_large_merge_keeps_the_rows_and_columns_that_it_does_not_bring() {
    let rows = |from, to, value| format!("INSERT INTO t SELECT g, '{value}' FROM generate_series({from}, {to}) g");
    let source = Database::with(&format!("CREATE TABLE t(id int PRIMARY KEY, v text); {}", rows(1001, 9000, "new")));
    for more in ["", ", mine serial"] {
        let target =
            Database::with(&format!("CREATE TABLE t(id int PRIMARY KEY, v text{more}); {}", rows(1, 3000, "old")));
        let schema = target.schema();
        let rest = "SELECT sum(hashtext((to_jsonb(t) - 'v')::text)) FROM t WHERE id <= 3000";
        let before = target.sql(rest);
        assert_eq!(tally(&run(&source, &target.url(), "merge").exits(0).json(), "t"), [6000, 2000, 0]);
        assert_eq!(target.sql("SELECT v, min(id), count(*) FROM t GROUP BY 1 ORDER BY 2"), "old|1|1000\nnew|1001|8000");
        assert_eq!((target.schema(), target.sql(rest)), (schema, before));
    }
}

#[test]
fn replace_keeps_the_rows_of_a_table_outside_the_flow() {
    let source = Database::with(NEW);
    for action in ["NO ACTION", "CASCADE", "SET NULL"] {
        let target = Database::new();
        let url = target.owned_with(&format!(
            "{OLD} RESET ROLE; CREATE TABLE outside(t int REFERENCES t ON DELETE {action}); INSERT INTO outside VALUES (1)"
        ));
        let before = target.everything();
        run(&source, &target.url(), "replace").exits(2).says("outside the flow");
        // The owner may not read that table, and so learns of it only in the commit.
        run(&source, &url, "replace").exits(1).says("outside");
        assert_eq!(target.everything(), before);
        target.sql("UPDATE outside SET t = 2");
        run(&source, &url, "replace").exits(0);
        assert_eq!(target.sql("TABLE outside; TABLE t ORDER BY 1"), "2\n2|new\n3|new");
    }
}

#[test]
fn merge_leaves_excluded_columns_alone_and_moves_sequences_on() {
    let table = "CREATE EXTENSION citext;
                 CREATE TABLE t(code citext PRIMARY KEY, n int GENERATED ALWAYS AS IDENTITY, note text DEFAULT 'default');";
    let source = Database::with(&format!(
        "{table} ALTER TABLE t ALTER n RESTART 50; INSERT INTO t VALUES ('A', DEFAULT, 'secret'), ('b', DEFAULT, 'secret')"
    ));
    let target = Database::with(&format!("{table} INSERT INTO t VALUES ('a', DEFAULT, 'mine')"));
    Folder::new().run(&(flow(&source, &target.url(), "mode: merge") + "access: {exclude: [t.note]}")).exits(0);
    assert_eq!(target.sql("INSERT INTO t VALUES ('c'); TABLE t ORDER BY 1"), "A|50|mine\nb|51|default\nc|52|default");
    run(&source, &target.url(), "replace").exits(0);
    assert_eq!(target.sql("INSERT INTO t VALUES ('c') RETURNING n"), "52");
}

#[test]
fn a_new_table_may_refer_to_one_that_is_there() {
    let source = Database::with(&format!(
        "{NEW} CREATE TABLE child(t int REFERENCES t); INSERT INTO child VALUES (3); CREATE VIEW v AS TABLE t"
    ));
    let target = Database::with("CREATE TABLE u(no bigint PRIMARY KEY, v varchar(3))");
    let settings = "mode: replace, map: {t: u}, column_map: {t.id: no}";
    Folder::new().run(&flow(&source, &target.url(), settings)).exits(0).says("view v");
    assert_eq!(
        target.sql("SELECT pg_get_constraintdef(oid) FROM pg_constraint WHERE contype = 'f'"),
        "FOREIGN KEY (t) REFERENCES u(no)"
    );
}

#[test]
fn adding_needs_the_key_that_made_the_target() {
    let source = Database::with(NEW);
    let target = Database::new();
    let folder = Folder::new();
    let masked = |mode| flow(&source, &target.url(), mode) + "mask: {t.v: redact}";
    folder.run(&masked("")).exits(0);
    folder.write("other.key", "k".repeat(32));
    folder.run_with(&masked("mode: append"), &["--key-file", "other.key"]).exits(2).says("another key");
    folder.run(&masked("mode: append")).exits(0);
}

#[test]
fn one_read_of_the_source_feeds_three_systems() {
    let source = Database::with(
        "CREATE TABLE t(id int PRIMARY KEY, v text, up text GENERATED ALWAYS AS (upper(v)) STORED); INSERT INTO t VALUES (1, 'abc')",
    );
    let (target, folder) = (Database::new(), Folder::new());
    let mask = "mask: {t.v: {policy: format_preserving, repeatable: false}}";
    folder.copy(
        &source.url(),
        &format!("[{{url: '{}', after: [\"UPDATE t SET id = 7\"]}}, out.db, out]", target.url()),
        mask,
    );
    let value = target.sql("SELECT v FROM t WHERE up = upper(v) AND id = 7");
    assert_eq!(
        [folder.select("out.db", "SELECT * FROM t"), folder.duckdb("FROM 'out/t/*.parquet'") + "|"],
        [(); 2].map(|()| format!("1|{value}|"))
    );
}

mod samples {
    use super::*;

    #[test]
    fn optims_sample_flow_runs_with_only_its_connections() {
        let source = Database::with(
            "CREATE TABLE products(id int PRIMARY KEY, name text); INSERT INTO products VALUES (1, 'new')",
        );
        let target = Database::with(
            "CREATE SCHEMA demo_target; CREATE TABLE demo_target.products(id int PRIMARY KEY, name text);
                                     INSERT INTO demo_target.products VALUES (1, 'old'), (2, 'old')",
        );
        let flow = crate::support::sample("../reference/optim-sample-flow.json");
        let [from, to] =
            [("PgSQL", &source), ("DB2", &target)].map(|(name, database)| format!("{name}={}", database.url()));
        Folder::new().veilflow(&["run", flow.to_str().unwrap(), "--connection", &from, "--connection", &to]).exits(0);
        assert_eq!(target.sql("TABLE demo_target.products ORDER BY 1"), "1|new\n2|old");
    }
}
