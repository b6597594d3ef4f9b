//! What a replica of PostgreSQL does with each kind of change and fault.

mod edits;
mod lakes;
mod monitoring;
mod schema;

use super::Replica;
use crate::postgres::Database;
use crate::support::{variable, wait_until};

const PEOPLE: &str =
    "CREATE TABLE person (id int PRIMARY KEY, email text, n int); CREATE TABLE other (id int PRIMARY KEY);
                      INSERT INTO person VALUES (1, 'ana@example.org', 1), (2, 'bo@example.org', 2)";
const RULES: &str = "mask: {person.id: format_preserving, person.email: email}";

fn begun(script: &str, rest: &str) -> (Replica, Database, Database) {
    let source = Database::with(script);
    let target = Database::new();
    let replica = Replica::new(&source.url(), &target.url(), "", rest);
    replica.catch_up().exits(0);
    (replica, source, target)
}

#[test]
fn odd_names_large_values_and_partitions_follow() {
    let (replica, source, target) = begun(
        r#"CREATE TABLE "größe" ("id?" int, land text, body text, n numeric(5,2), PRIMARY KEY ("id?", land)) PARTITION BY LIST (land);
           CREATE TABLE pt PARTITION OF "größe" FOR VALUES IN ('PT'); CREATE TABLE rest PARTITION OF "größe" DEFAULT;
           INSERT INTO "größe" SELECT 1, 'PT', string_agg(md5(g::text), ''), 1 FROM generate_series(1, 100000) g"#,
        "",
    );
    for change in [
        r#"UPDATE "größe" SET n = 'NaN'"#,
        r#"UPDATE "größe" SET land = 'SE'"#,
        r#"ALTER TABLE "größe" DETACH PARTITION rest; DROP TABLE rest"#,
    ] {
        source.sql(change);
        replica.catch_up().exits(0);
        source.agrees_with(
            &target,
            r#"SELECT count(*), max(tableoid::regclass::text), max(md5(body)), max(n) FROM "größe""#,
        );
    }
}

#[test]
fn a_new_column_suspends_its_table_before_any_of_its_values_is_written() {
    let (replica, source, target) = begun(PEOPLE, RULES);
    source.sql(
        "ALTER TABLE person ADD secret text; UPDATE person SET secret = 'canary', n = 9; INSERT INTO other VALUES (1)",
    );
    replica.catch_up().exits(1).says("person.secret is new").hides("canary");
    assert_eq!(
        target.sql("SELECT max(n), count(*) FILTER (WHERE p::text LIKE '%canary%') FROM person p; SELECT * FROM other"),
        "2|0\n1"
    );
    assert_eq!(target.sql("SELECT table_name FROM _veilflow.cdc_suspended_tables UNION ALL SELECT table_name FROM _veilflow.cdc_apply_exceptions"), "person\nperson");
    replica.with(&["--until-caught-up", "--resume-table", "person"]).exits(1).says("has no rule");
    let rules = "mask: {person.id: format_preserving, person.email: email, person.secret: hash}";
    replica.set(rules);
    replica.catch_up().exits(0);
    replica.equals_a_run_of(rules);
    let controls = "SELECT count(*) FROM _veilflow.cdc_suspended_tables; SELECT task_status FROM _veilflow.cdc_status;
                    SELECT details LIKE 'altered%secret%' FROM _veilflow.cdc_ddl_history; SELECT count(*) > 0 FROM _veilflow.cdc_history";
    assert_eq!(target.sql(controls), "0\nstopped\nt\nt");
}

#[test]
fn a_masked_column_that_comes_back_under_another_name_is_not_let_through() {
    let (replica, source, target) = begun(PEOPLE, &format!("unlisted: keep\n{RULES}"));
    source.sql("ALTER TABLE person ADD copy text; UPDATE person SET copy = email; ALTER TABLE person DROP email");
    replica.catch_up().exits(1).says("person.copy is new");
    assert!(!target.sql("SELECT * FROM person").contains("ana@"));
}

#[test]
fn ignored_changes_keep_names_and_data_and_write_no_nulls() {
    let (replica, source, target) = begun(PEOPLE, &format!("{RULES}\nreplicate: {{on_schema_change: ignore}}"));
    source.sql("ALTER TABLE person RENAME email TO mail; ALTER TABLE person ADD x int; ALTER TABLE person RENAME TO human; DROP TABLE other;
                CREATE TABLE late (id int PRIMARY KEY); INSERT INTO human VALUES (3, 'cy@example.org', 3, 3)");
    replica.catch_up().exits(0);
    let shown = "SELECT count(email), count(*) FILTER (WHERE email LIKE 'cy@%'), to_regclass('other'), to_regclass('late') FROM person";
    assert_eq!(target.sql(shown), "3|0|other|");
    source.sql("ALTER TABLE human DROP n; INSERT INTO human VALUES (4, 'di@example.org')");
    replica.catch_up().exits(1).says("has changed");
    assert_eq!(target.sql("SELECT count(*), count(n) FROM person"), "3|3");
}

#[test]
fn a_tables_error_suspends_it_or_stops_the_task() {
    let (replica, source, target) = begun(PEOPLE, "replicate: {on_error: stop}");
    target.sql("ALTER TABLE person ADD CONSTRAINT small CHECK (n < 9)");
    source.sql("UPDATE person SET n = 424242; INSERT INTO other VALUES (1)");
    replica.catch_up().exits(1).hides("424242");
    assert_eq!(target.sql("SELECT count(*) FROM other"), "0");
    replica.set("");
    replica.catch_up().exits(1).says("person is suspended");
    assert_eq!(target.sql("SELECT count(*) FROM other; SELECT count(*) FROM _veilflow.cdc_apply_exceptions WHERE details LIKE '%424242%'"), "1\n0");
    target.sql("ALTER TABLE person DROP CONSTRAINT small");
    replica.with(&["--until-caught-up", "--resume-table", "person"]).exits(0);
    replica.equals_a_run_of("");
}

#[test]
fn the_position_commits_with_the_rows_and_a_huge_transaction_fits() {
    let (replica, source, target) = begun(PEOPLE, "");
    source.sql("INSERT INTO other SELECT generate_series(1, 250000); DELETE FROM person WHERE id = 1");
    let before = target.sql("SELECT source_position FROM _veilflow.cdc_status");
    let mut killed = replica.folder.command(&["replicate", "replica.yaml", "--memory", "96M"]);
    assert_eq!(killed.env("VEILFLOW_FAILPOINT", "applied=kill").output().unwrap().status.code(), None);
    assert_eq!(
        target.sql("SELECT source_position FROM _veilflow.cdc_status; SELECT count(*) FROM other"),
        format!("{before}\n0")
    );
    replica.with(&["--until-caught-up", "--memory", "96M"]).exits(0);
    replica.equals_a_run_of("");
}

#[test]
fn a_long_backlog_is_written_in_slices_even_if_a_unique_value_moves_between_them() {
    let (replica, source, target) = begun(
        "CREATE TABLE t (id int PRIMARY KEY, code int UNIQUE); INSERT INTO t SELECT g, g FROM generate_series(1, 100000) g; ANALYZE t;
         CREATE TABLE late (id int PRIMARY KEY); INSERT INTO late VALUES (1)",
        "",
    );
    let bulk = "UPDATE t SET code = -code WHERE id > 55000";
    for change in [
        format!(
            "DELETE FROM t WHERE id = 3; {bulk}; INSERT INTO t VALUES (3, 0); TRUNCATE late; INSERT INTO late VALUES (2)"
        ),
        format!(
            "UPDATE t SET code = -1 WHERE id = 1; {bulk}; DELETE FROM t WHERE id = 2; UPDATE t SET code = 2 WHERE id = 1"
        ),
    ] {
        source.sql(&change);
        replica.catch_up().exits(0);
        ["t", "late"].iter().for_each(|table| source.has_same_rows(&target, table));
    }
}

#[test]
fn first_rows_at_the_end_of_a_long_backlog_are_judged_too() {
    let (replica, source, target) =
        begun("CREATE TABLE t (id int PRIMARY KEY, c2 text); CREATE TABLE n (id int PRIMARY KEY)", "mask: {}");
    source.sql("INSERT INTO n SELECT generate_series(1, 45000);
                INSERT INTO t VALUES (1, 'Margaret Okafor'), (2, 'Daniel Nguyen'), (3, 'Maria Fernandez'), (4, 'Peter Dvorak')");
    replica.catch_up().exits(1).says("t.c2");
    assert_eq!(target.sql("SELECT count(*) FROM t; SELECT count(*) FROM n"), "0\n45000");
}

#[test]
fn it_reconnects_moves_an_idle_slot_and_outlives_the_loss_of_it() {
    let (replica, source, target) = begun(PEOPLE, "");
    let slot = "FROM pg_replication_slots WHERE database = current_database()";
    let running = replica.start();
    let position = source.sql("SELECT pg_current_wal_insert_lsn()");
    wait_until("the slot to move", || source.sql(&format!("SELECT confirmed_flush_lsn > '{position}' {slot}")) == "t");
    for database in [&source, &target] {
        database.sql("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()");
    }
    source.sql("INSERT INTO other VALUES (1)");
    wait_until("the row", || target.sql("SELECT count(*) FROM other") == "1");
    drop(running);
    wait_until("the slot to be free", || {
        source.try_sql(&format!("SELECT pg_drop_replication_slot(slot_name) {slot}")).code == Some(0)
    });
    source.sql("DELETE FROM person");
    replica.catch_up().exits(0).says("no longer has the position");
    replica.equals_a_run_of("");
    wait_until("the removal", || replica.with(&["--remove"]).code == Some(0));
    assert_eq!(source.sql(&format!("SELECT count(*) {slot}; SELECT count(*) FROM pg_publication")), "0\n0");
}

#[test]
fn a_change_log_only_grows() {
    let source = Database::with(PEOPLE);
    let replica = Replica::new(&source.url(), "changes", "", "mask: {person.email: email}");
    replica.catch_up().exits(0);
    source.sql("UPDATE person SET id = 3, n = 7 WHERE id = 1");
    replica.catch_up().exits(0);
    let rows = replica.folder.duckdb(
        "SELECT _change, id, n, email = 'ana@example.org' FROM 'changes/person/*.parquet' ORDER BY _round, 1, 2",
    );
    assert_eq!(rows, "truncate|||\nupsert|1|1|False\nupsert|2|2|False\ndelete|1||\nupsert|3|7|False");
}

#[test]
fn a_change_log_has_no_key_of_a_row_that_the_filter_has_always_left_out() {
    let source = Database::with(PEOPLE);
    let replica = Replica::new(&source.url(), "changes", "", "access: {filter: {person: n = 1}}");
    replica.catch_up().exits(0);
    source.sql("UPDATE person SET n = n + 10; INSERT INTO person VALUES (3, NULL, 3); DELETE FROM person WHERE id = 2");
    replica.catch_up().exits(0);
    let entries = "SELECT _change, id FROM 'changes/person/*.parquet' WHERE id IS NOT NULL ORDER BY _round";
    assert_eq!(replica.folder.duckdb(entries), "upsert|1\ndelete|1");
}

#[test]
fn verify_ca_checks_the_authority_and_not_the_name() {
    let (source, target) = (Database::with(PEOPLE), Database::new());
    let url = format!("{}?sslmode=verify-ca&sslrootcert={}", source.url(), variable("VEILFLOW_TEST_POSTGRES_CA"));
    let replica = Replica::new(&url, &target.url(), "", "");
    replica.catch_up().exits(0);
    source.sql("DELETE FROM person WHERE id = 1");
    let _running = replica.start();
    wait_until("the change", || target.sql("SELECT id FROM person") == "2");
    let is_encrypted =
        "SELECT ssl FROM pg_stat_ssl JOIN pg_replication_slots ON pid = active_pid WHERE database = current_database()";
    assert_eq!(source.sql(is_encrypted), "t");
}

#[test]
fn what_cannot_be_kept_up_is_refused_before_any_write() {
    let source = Database::with(&format!(
        "{PEOPLE}; CREATE TABLE child (p int PRIMARY KEY REFERENCES person); CREATE TABLE loose (v int)"
    ));
    let target = Database::new();
    let skip = "access: {skip: [loose],";
    for (rest, message) in [
        (String::new(), "loose has no replica identity"),
        (format!("{skip} start: {{person: {{}}}}}}"), "`start` picks rows"),
        (format!("{skip} filter: {{person: n = 1}}}}"), "with their parents"),
        (format!("{skip} filter: {{other: id IN (SELECT n FROM person)}}}}"), "reads other rows"),
        (format!("{skip}}}\nmask: {{person.email: shuffle}}"), "from other rows"),
    ] {
        let replica = Replica::new(&source.url(), &target.url(), "", &format!("replicate: {{}}\n{rest}"));
        replica.folder.veilflow(&["plan", "replica.yaml"]).exits(2).says(message);
        replica.catch_up().exits(2).says(message);
        assert_eq!(source.sql("SELECT count(*) FROM pg_publication"), "0");
        target.is_untouched();
    }
}

#[test]
fn a_harmless_looking_new_column_waits_for_its_rule_through_any_edit() {
    let (replica, source, target) = begun(PEOPLE, RULES);
    source.sql("ALTER TABLE person ADD qty int DEFAULT 7");
    replica.set(&format!("{RULES} # edited"));
    replica.catch_up().exits(1).says("person.qty is new");
    replica.with(&["--until-caught-up", "--resume-table", "person"]).exits(1).says("person.qty is new");
    replica.set(&RULES.replace('}', ", person.qty: keep}"));
    replica.catch_up().exits(0);
    assert_eq!(target.sql("SELECT sum(qty) FROM person"), "14");
}

#[test]
fn a_replica_of_the_first_release_goes_on_and_gets_the_whole_schema() {
    let rules = "mask: {member.email: email}\nunlisted: keep\nreplicate: {on_schema_change: suspend}";
    let (replica, source, target) = begun(
        "CREATE TYPE state AS ENUM ('new'); CREATE TABLE team (id serial PRIMARY KEY, s state);
         CREATE TABLE member (id int PRIMARY KEY, team int REFERENCES team, email text); CREATE VIEW v AS TABLE member;
         INSERT INTO team (s) VALUES ('new'); INSERT INTO member VALUES (1, 1, 'ana@example.org'), (2, 1, 'bo@example.org')",
        rules,
    );
    let schema = target.dump(&["--schema-only"]);
    let state = target.sql("SELECT string_agg(left(piece, -1), '' ORDER BY piece_no) FROM _veilflow.cdc_state");
    let state: serde_json::Value = serde_json::from_str(&state).unwrap();
    let mut released = include_str!("version_1.sql")
        .replace("$TASK", &target.sql("SELECT task_name FROM _veilflow.cdc_status"))
        .replace("$POSITION", &target.sql("SELECT source_position FROM _veilflow.cdc_status"))
        .replace("$LINEAGE", state["source_lineage"].as_str().unwrap())
        .replace("$FLOW", state["flow_hash"].as_str().unwrap());
    for name in ["member", "team", "v"] {
        released = released.replace(&format!("${name}"), &source.sql(&format!("SELECT '{name}'::regclass::oid")));
    }
    target.sql(&format!("DROP SCHEMA _veilflow CASCADE; DROP TABLE member, team CASCADE; DROP TYPE state; {released}"));
    source.sql("DELETE FROM member WHERE id = 2");
    replica.catch_up().exits(0);
    assert_eq!(target.sql("TABLE v"), "1|1|ioj@zlvycox.org");
    assert_eq!(target.dump(&["--schema-only"]), schema);
}

#[test]
fn another_key_is_refused() {
    let (replica, ..) = &begun(PEOPLE, RULES);
    let mut other = replica.folder.command(&["replicate", "replica.yaml", "--until-caught-up"]);
    crate::support::Outcome::from(other.env("VEILFLOW_KEY", "k".repeat(32)).output().unwrap())
        .exits(2)
        .says("another key");
}

#[test]
fn an_ignored_change_of_type_suspends_the_table_and_keeps_its_values() {
    let (replica, source, target) = begun(PEOPLE, "replicate: {on_schema_change: ignore}");
    source.sql("ALTER TABLE person ALTER n TYPE numeric(4,1); UPDATE person SET n = 0.5");
    replica.catch_up().exits(1).says("has changed");
    assert_eq!(target.sql("SELECT sum(n) FROM person"), "3");
}

#[test]
fn a_column_whose_type_is_changed_in_the_replica_still_gets_its_values() {
    let (replica, source, target) = begun(PEOPLE, "");
    let _running = replica.start();
    for (n, then) in [(7, "ALTER TABLE person ALTER n TYPE real"), (8, "")] {
        source.sql(&format!("UPDATE person SET n = {n}"));
        wait_until("the change arrives", || target.sql("SELECT min(n) FROM person") == n.to_string());
        target.sql(then);
    }
}

#[test]
fn routine_changes_of_the_schema_follow_and_keep_the_targets_grants() {
    let (replica, source, target) = begun(
        "CREATE TYPE state AS ENUM ('new'); CREATE TABLE other (id int PRIMARY KEY, s state); INSERT INTO other VALUES (1, 'new');
         CREATE TABLE t (id int PRIMARY KEY, s state, n int CONSTRAINT small CHECK (n < 10)) PARTITION BY LIST (id);
         CREATE TABLE t1 PARTITION OF t FOR VALUES IN (1); INSERT INTO t VALUES (1, 'new', 1)",
        "",
    );
    target.sql("GRANT SELECT ON t TO PUBLIC; CREATE INDEX theirs ON t (n)");
    for change in [
        "CREATE TABLE t2 PARTITION OF t FOR VALUES IN (2); INSERT INTO t VALUES (2, 'new', 2)",
        "ALTER TYPE state ADD VALUE 'paid'; UPDATE t SET s = 'paid' WHERE id = 1",
        "ALTER TYPE state RENAME VALUE 'new' TO 'open'",
        "ALTER TABLE t DROP CONSTRAINT small; UPDATE t SET n = 50",
        "ALTER TABLE t ADD tier int DEFAULT 3",
    ] {
        source.sql(change);
        replica.catch_up().exits(0);
        source.agrees_with(&target, "SELECT tableoid::regclass, * FROM t ORDER BY id; TABLE other");
    }
    assert_eq!(target.sql("SELECT has_table_privilege('public', 't', 'select'), to_regclass('theirs')"), "t|theirs");
}

#[test]
fn sequences_stay_ahead() {
    let (replica, source, target) = begun(
        "CREATE TABLE a (id serial PRIMARY KEY); CREATE TABLE b (id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY)",
        "",
    );
    let insert = "INSERT INTO a DEFAULT VALUES RETURNING id; INSERT INTO b DEFAULT VALUES RETURNING id";
    source.sql(&format!("{insert}; {insert}"));
    replica.catch_up().exits(0);
    assert_eq!(target.sql(insert), "3\n3");
}

#[test]
fn a_working_copy_stays_out_until_it_is_swapped_in() {
    let (replica, source, target) = begun(
        "CREATE TABLE deal (id int PRIMARY KEY, code text); INSERT INTO deal VALUES (1, 'canary')",
        "mask: {deal.code: hash}\nunlisted: keep",
    );
    source.sql(
        "CREATE TABLE _deal_new (LIKE deal INCLUDING ALL); INSERT INTO _deal_new VALUES (1, 'canary'), (2, 'canary')",
    );
    replica.catch_up().exits(1).says("working copy of deal");
    source.sql("ALTER TABLE deal RENAME TO _deal_old; ALTER TABLE _deal_new RENAME TO deal");
    replica.catch_up().exits(0);
    assert_eq!(target.sql("SELECT count(*) FROM deal"), "2");
    assert!(!target.dump(&[]).contains("canary"));
}

#[test]
fn a_table_that_left_the_publication_is_loaded_again() {
    let (replica, source, target) = begun(PEOPLE, "");
    source.sql(&format!(
        "ALTER PUBLICATION {} DROP TABLE person; UPDATE person SET n = 9",
        source.sql("SELECT pubname FROM pg_publication")
    ));
    replica.catch_up().exits(0);
    source.has_same_rows(&target, "person");
}

#[test]
fn a_new_table_waits_alone_for_its_open_transaction() {
    let (replica, source, target) = begun(PEOPLE, "");
    source.sql("CREATE TABLE fresh (id int PRIMARY KEY); CREATE TABLE gate (id int PRIMARY KEY)");
    std::thread::scope(|scope| {
        scope.spawn(|| source.sql("DO $$ BEGIN INSERT INTO fresh VALUES (1); FOR n IN 1..1800 LOOP EXIT WHEN EXISTS (TABLE gate); PERFORM pg_sleep(0.05); END LOOP; END $$"));
        wait_until("the write", || {
            source.sql("SELECT count(*) FROM pg_locks WHERE relation = 'fresh'::regclass") != "0"
        });
        let running = replica.start();
        source.sql("INSERT INTO other VALUES (1)");
        wait_until("the other table's change", || target.sql("TABLE other") == "1");
        drop(running);
        source.sql("INSERT INTO gate VALUES (1)");
    });
    replica.catch_up().exits(0);
    assert_eq!(target.sql("TABLE fresh"), "1");
}

#[test]
fn a_table_that_began_empty_is_judged_by_its_first_rows() {
    let (replica, source, target) = begun("CREATE TABLE t (id int PRIMARY KEY, c2 text)", "mask: {}");
    source.sql("INSERT INTO t VALUES (1, 'Margaret Okafor'), (2, 'Daniel Nguyen'), (3, 'Maria Fernandez'), (4, 'Peter Dvorak')");
    replica.catch_up().exits(1).says("t.c2");
    assert_eq!(target.sql("SELECT count(*) FROM t"), "0");
}

#[test]
fn a_filter_on_the_clock_is_refused() {
    let (source, target) = (Database::with("CREATE TABLE t (id int PRIMARY KEY, expires date)"), Database::new());
    let replica = Replica::new(&source.url(), &target.url(), "", "access: {filter: {t: expires > current_date}}");
    replica.catch_up().exits(2).says("depends on the time");
}
