//! What `replace` does, and must not do, after a migration in the source.

use super::{refresh, sqlite_with, values};
use crate::support::Folder;

const NAMES: &str = "SELECT name FROM sqlite_schema WHERE name NOT LIKE '%veilflow%' ORDER BY 1";

#[test]
fn plan_lists_the_changes_and_the_run_makes_them() {
    let folder = sqlite_with(
        "CREATE TABLE t (id INTEGER PRIMARY KEY, fax); CREATE TABLE old (x); CREATE VIEW v AS SELECT 1; INSERT INTO t VALUES (1, 2)",
    );
    refresh(&folder, "in.db", "out.db", "").exits(0);
    folder.sqlite("out.db").execute_batch("CREATE INDEX theirs ON t (id); CREATE TABLE notes (x)").unwrap();
    let migration = "ALTER TABLE t DROP fax; ALTER TABLE t ADD tier DEFAULT 3; DROP TABLE old; DROP VIEW v; CREATE VIEW v AS SELECT 2";
    folder.sqlite("in.db").execute_batch(migration).unwrap();
    let plan = folder.veilflow(&["plan", "flow.yaml"]).exits(0).stdout;
    assert!(
        plan.contains("rebuild table t: column tier is new, column fax is gone") && plan.contains("drop table old"),
        "{plan}"
    );
    assert_eq!(values(&folder, "out.db", NAMES), "notes old t theirs v");
    refresh(&folder, "in.db", "out.db", "").exits(0);
    assert_eq!(values(&folder, "out.db", NAMES), "notes t theirs v");
    assert_eq!(values(&folder, "out.db", "SELECT tier FROM t UNION ALL SELECT * FROM v"), "3 2");
}

#[test]
fn objects_with_no_record_are_listed_until_they_are_adopted() {
    let folder = sqlite_with("CREATE TABLE t (id); CREATE VIEW v AS SELECT 2");
    folder.sqlite("out.db").execute_batch("CREATE TABLE t (id); CREATE VIEW v AS SELECT 1").unwrap();
    refresh(&folder, "in.db", "out.db", "").exits(0).says("view v stays as it is");
    refresh(&folder, "in.db", "out.db", ", follow_schema: true").exits(0);
    folder.sqlite("in.db").execute_batch("DROP VIEW v").unwrap();
    refresh(&folder, "in.db", "out.db", ", follow_schema: false").exits(0).says("the source no longer has it");
    assert_eq!(values(&folder, "out.db", "SELECT * FROM v"), "2");
}

#[test]
fn a_similar_source_drops_nothing_and_a_moved_one_does() {
    let folder = sqlite_with("CREATE TABLE a (x); CREATE TABLE b (x); CREATE TABLE invoice (x)");
    std::fs::create_dir(folder.path("moved")).unwrap();
    for (source, tables) in [("other.db", "a b invoice"), ("moved/in.db", "a b")] {
        folder.sqlite(source).execute_batch("CREATE TABLE a (x); CREATE TABLE b (x)").unwrap();
        refresh(&folder, "in.db", "out.db", "").exits(0);
        refresh(&folder, source, "out.db", "").exits(0);
        assert_eq!(values(&folder, "out.db", NAMES), tables);
    }
}

#[test]
fn a_view_that_the_flow_now_leaves_out_is_dropped() {
    let folder = sqlite_with(
        "CREATE TABLE t (x); CREATE TABLE audit (x); CREATE VIEW v AS SELECT x FROM t; CREATE VIEW w AS SELECT x FROM v",
    );
    let run = || folder.copy("in.db", "{url: out.db, mode: replace}", "access: {skip: [audit]}");
    run();
    folder.sqlite("in.db").execute_batch("DROP VIEW v; CREATE VIEW v AS SELECT t.x FROM t, audit").unwrap();
    run();
    assert_eq!(values(&folder, "out.db", NAMES), "t");
}

#[test]
fn a_key_of_others_that_would_break_fails_the_run() {
    let folder = sqlite_with("CREATE TABLE t (id int PRIMARY KEY)");
    refresh(&folder, "in.db", "out.db", "").exits(0);
    folder.sqlite("out.db").execute_batch("CREATE TABLE theirs (t int REFERENCES t (id))").unwrap();
    folder.sqlite("in.db").execute_batch("DROP TABLE t; CREATE TABLE t (id int, k int PRIMARY KEY)").unwrap();
    refresh(&folder, "in.db", "out.db", "").exits(1).says("from theirs to t");
    assert_eq!(values(&folder, "out.db", "SELECT name FROM pragma_table_info('t')"), "id");
}

#[test]
fn a_folder_loses_a_dropped_table_and_merge_takes_a_new_column() {
    let folder = sqlite_with(
        "CREATE TABLE t (id INTEGER PRIMARY KEY); CREATE TABLE old (x int); INSERT INTO t VALUES (1); INSERT INTO old VALUES (1)",
    );
    refresh(&folder, "in.db", "out", "").exits(0);
    folder.sqlite("in.db").execute_batch("DROP TABLE old").unwrap();
    refresh(&folder, "in.db", "out", "").exits(0);
    assert!(!folder.path("out/old").exists());
    folder
        .sqlite("in.db")
        .execute_batch("DELETE FROM t; ALTER TABLE t ADD tier int; INSERT INTO t VALUES (2, 7)")
        .unwrap();
    folder.copy("in.db", "{url: out, mode: merge}", "");
    assert_eq!(folder.duckdb("SELECT id, tier FROM 'out/t/*.parquet' ORDER BY id"), "1|\n2|7");
}

mod postgres {
    use super::*;
    use crate::postgres::{Database, create_role};

    fn copied(schema: &str) -> (Database, Database, Folder) {
        let (source, target, folder) = (Database::with(schema), Database::new(), Folder::new());
        refresh(&folder, &source.url(), &target.url(), "").exits(0);
        (source, target, folder)
    }

    #[test]
    fn what_others_built_survives_a_rebuild_or_refuses_it() {
        create_role("staging_reader", "");
        let (source, target, folder) =
            copied("CREATE TABLE t (id int PRIMARY KEY, fax text); INSERT INTO t VALUES (1, 'x')");
        target.sql(
            "CREATE VIEW faxes AS SELECT fax FROM t; CREATE INDEX theirs ON t (fax); GRANT SELECT (id) ON t TO staging_reader;
             CREATE SEQUENCE counter OWNED BY t.id; SELECT setval('counter', 77); CREATE TABLE notes (t int REFERENCES t); INSERT INTO notes VALUES (1)",
        );
        source.sql("ALTER TABLE t ADD tier int");
        refresh(&folder, &source.url(), &target.url(), "").exits(0);
        let facts = "SELECT fax, nextval('counter'), to_regclass('theirs'), has_column_privilege('staging_reader', 't', 'id', 'select') FROM faxes";
        assert_eq!(target.sql(facts), "x|78|theirs|t");
        target.try_sql("INSERT INTO notes VALUES (2)").says("violates foreign key");
        source.sql("ALTER TABLE t DROP fax");
        refresh(&folder, &source.url(), &target.url(), "").exits(2).says("view faxes").says("index theirs");
    }

    #[test]
    fn grants_follow_a_rename_and_no_other_table() {
        let (source, target, folder) = copied(
            "CREATE TABLE kept (x int); CREATE TABLE colour (id int PRIMARY KEY); CREATE TABLE size (code int PRIMARY KEY)",
        );
        target.sql("GRANT SELECT ON colour, size TO PUBLIC");
        source
            .sql("DROP TABLE colour; CREATE TABLE informant (id int PRIMARY KEY); ALTER TABLE size RENAME TO measure");
        refresh(&folder, &source.url(), &target.url(), "").exits(0);
        assert_eq!(
            target.sql(
                "SELECT relname FROM pg_class WHERE relacl::text ~ '[{,]=r' AND relnamespace = 'public'::regnamespace"
            ),
            "measure"
        );
    }

    #[test]
    fn a_function_with_new_arguments_stays_revoked() {
        let (source, target, folder) = copied("CREATE TABLE t (x int); CREATE FUNCTION f(a int) RETURNS int RETURN 1");
        target.sql("REVOKE EXECUTE ON FUNCTION f FROM PUBLIC");
        source.sql("DROP FUNCTION f; CREATE FUNCTION f(a bigint) RETURNS int RETURN 1");
        refresh(&folder, &source.url(), &target.url(), "").exits(0);
        assert_eq!(target.sql("SELECT has_function_privilege('public', 'f(bigint)', 'execute')"), "f");
    }

    #[test]
    fn the_labels_of_a_newly_masked_enum_are_removed() {
        for rules in ["mask: {t.i: hash}", "mask: {t.i: set_null}"] {
            let (source, target, folder) = copied(
                "CREATE TYPE illness AS ENUM ('gout'); CREATE TABLE t (i illness); INSERT INTO t VALUES ('gout')",
            );
            folder.copy(&source.url(), &format!("{{url: '{}', mode: replace}}", target.url()), rules);
            assert_eq!(target.sql("SELECT count(*) FROM pg_enum"), "0", "{rules}");
        }
    }

    #[test]
    fn what_two_sources_bring_stays_when_one_drops_it() {
        let shared = "CREATE EXTENSION citext; CREATE FUNCTION fee() RETURNS int RETURN 1";
        let (_first, target, folder) = copied(&format!("{shared}; CREATE TABLE a (x citext)"));
        let second = Database::with(&format!("{shared}; CREATE TABLE b (x int)"));
        refresh(&folder, &second.url(), &target.url(), "").exits(0);
        second.sql("DROP FUNCTION fee; DROP EXTENSION citext");
        refresh(&folder, &second.url(), &target.url(), "").exits(0);
        assert_eq!(target.sql("SELECT fee(), count(x) FROM a"), "1|0");
    }

    #[test]
    fn append_takes_a_column_a_label_and_a_partition() {
        let (source, target, folder) = copied(
            "CREATE TYPE state AS ENUM ('new'); CREATE TABLE t (id int PRIMARY KEY, s state) PARTITION BY LIST (id);
             CREATE TABLE t1 PARTITION OF t FOR VALUES IN (1); INSERT INTO t VALUES (1, 'new')",
        );
        source.sql("ALTER TYPE state ADD VALUE 'paid'");
        source.sql("ALTER TABLE t ADD tier int; CREATE TABLE t2 PARTITION OF t FOR VALUES IN (2); INSERT INTO t VALUES (2, 'paid', 3)");
        folder.copy(&source.url(), &format!("{{url: '{}', mode: append}}", target.url()), "");
        source.agrees_with(&target, "SELECT tableoid::regclass, * FROM t ORDER BY id");
    }
}

fn unseen_objects_are_left_whole(server: &str) {
    use crate::systems::mysql_family::Database;
    let source = Database::new(
        server,
        "CREATE TABLE t (id int PRIMARY KEY); CREATE TABLE hidden (x int); INSERT INTO t VALUES (1)",
    );
    let (target, folder) = (Database::new(server, ""), Folder::new());
    let limited_target = target.url_with("ALL ON *");
    refresh(&folder, &source.url(), &limited_target, "").exits(0);
    let other = Database::new(
        server,
        &format!("CREATE TABLE theirs (t int, FOREIGN KEY (t) REFERENCES {}.t (id))", target.name),
    );
    source.sql("ALTER TABLE t ADD tier int");
    refresh(&folder, &source.url_with("SELECT ON t"), &limited_target, "").exits(0).says("table hidden stays as it is");
    assert_eq!(target.sql("SELECT count(tier) FROM t, hidden"), "0");
    other.sql("INSERT INTO theirs VALUES (1)");
    other.try_sql("INSERT INTO theirs VALUES (2)").says("foreign key constraint fails");
}

fn triggers_keep_the_sources_order(server: &str) {
    use crate::systems::mysql_family::Database;
    let trigger = |name: &str, change: &str| {
        format!("CREATE TRIGGER {name} BEFORE INSERT ON t FOR EACH ROW SET NEW.n = NEW.n {change};")
    };
    let source =
        Database::new(server, &format!("CREATE TABLE t (n int); {}{}", trigger("one", "+ 1"), trigger("two", "* 10")));
    let (target, folder) = (Database::new(server, ""), Folder::new());
    refresh(&folder, &source.url(), &target.url(), "").exits(0);
    source.sql(&format!("DROP TRIGGER one; {}", trigger("one", "+ 1")));
    refresh(&folder, &source.url(), &target.url(), "").exits(0);
    assert_eq!(target.sql("INSERT INTO t VALUES (1); SELECT n FROM t"), "11");
}

fn rebuilt_objects_keep_their_definer(server: &str) {
    use crate::systems::mysql_family::Database;
    let objects = |definer: &str, number: u8| {
        format!(
            "DROP VIEW IF EXISTS v; DROP PROCEDURE IF EXISTS p; CREATE {definer} VIEW v AS SELECT {number}; CREATE {definer} PROCEDURE p() SELECT {number}"
        )
    };
    let source = Database::new(server, &format!("CREATE TABLE t (n int); {}", objects("", 1)));
    let (target, folder) = (Database::new(server, ""), Folder::new());
    refresh(&folder, &source.url(), &target.url(), "").exits(0);
    let url = target.url_with("ALL ON *");
    let user = url.split(['/', '@']).nth(2).unwrap();
    target.sql(&objects(&format!("DEFINER = {user}@'127.0.0.1'"), 1));
    source.sql(&objects("", 2));
    refresh(&folder, &source.url(), &target.url(), "").exits(0);
    let definers = "SELECT DEFINER FROM information_schema.VIEWS WHERE TABLE_SCHEMA = DATABASE()
                    UNION SELECT DEFINER FROM information_schema.ROUTINES WHERE ROUTINE_SCHEMA = DATABASE()";
    assert_eq!(target.sql(&format!("{definers}; CALL p(); SELECT * FROM v")), format!("{user}@127.0.0.1\n2\n2"));
}

macro_rules! for_server {
    ($module:ident, $server:literal) => {
        mod $module {
            #[test]
            fn unseen_objects_are_left_whole() {
                super::unseen_objects_are_left_whole($server);
            }

            #[test]
            fn rebuilt_objects_keep_their_definer() {
                super::rebuilt_objects_keep_their_definer($server);
            }

            #[test]
            fn triggers_keep_the_sources_order() {
                super::triggers_keep_the_sources_order($server);
            }
        }
    };
}

for_server!(mariadb, "VEILFLOW_TEST_MARIADB");
for_server!(mysql, "VEILFLOW_TEST_MYSQL");
