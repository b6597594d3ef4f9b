//! PostgreSQL under migrations, poolers and odd settings.

use super::Server;
use crate::postgres::{Database, port};
use crate::support::Folder;

#[test]
fn a_migration_never_waits_for_the_run_and_never_gives_a_wrong_copy() {
    let script = "CREATE TABLE t (id int PRIMARY KEY, note text) PARTITION BY LIST (id); CREATE TABLE t1 PARTITION OF t FOR VALUES IN (1);
                  INSERT INTO t VALUES (1, 'a'); CREATE TABLE twin (LIKE t); CREATE TABLE u AS SELECT 1 id; CREATE VIEW v AS TABLE u";
    for (migration, is_harmless) in [
        ("ALTER TABLE t ADD more int; CREATE TABLE t2 PARTITION OF t FOR VALUES IN (2); DROP TABLE twin", true),
        ("TRUNCATE t1", false),
        ("ALTER TABLE t DETACH PARTITION t1", false),
        ("ALTER TABLE t RENAME TO old; ALTER TABLE twin RENAME TO t", false),
        ("ALTER TABLE t DROP note, ADD note text", false),
        ("TRUNCATE u", false),
    ] {
        let source = Database::with(script);
        let folder = Folder::new();
        let paused = folder.pause_at(
            "prepared",
            &format!("source: {}\naccess: {{tables: [t, v]}}\ntarget: out", source.url()),
            &[],
        );
        source.sql(&format!("SET lock_timeout = '5s'; {migration}"));
        match is_harmless {
            true => drop(paused.go_on().exits(0)),
            false => drop(paused.go_on().exits(1).says("altered or replaced")),
        }
    }
}

#[test]
fn a_pooler_is_refused_in_transaction_mode_and_works_in_session_mode() {
    let source = Database::with("CREATE TABLE t AS SELECT 1 id");
    let folder = Folder::new();
    let flow = |pooler: &Server| format!("source: {}/{}\ntarget: out", pooler.url, source.name);
    folder
        .run(&flow(&Server::start("pgbouncer", &[&port(), "transaction"])))
        .exits(2)
        .says("pooler in transaction mode");
    folder.run(&flow(&Server::start("pgbouncer", &[&port(), "session"]))).exits(0);
}

#[test]
fn orphans_under_a_valid_key_arrive_night_after_night() {
    let source = Database::with(
        "CREATE TABLE p (id int PRIMARY KEY); CREATE TABLE c (id int PRIMARY KEY, p int REFERENCES p); INSERT INTO p VALUES (1);
         CREATE TABLE many (p int REFERENCES p); CREATE TABLE sound (p int REFERENCES p);
         SET session_replication_role = replica; INSERT INTO c VALUES (1, 1), (2, 7); INSERT INTO many SELECT generate_series(1, 30000)",
    );
    let (target, folder) = (Database::new(), Folder::new());
    let place = format!("{{url: '{}', mode: replace}}", target.url());
    folder.copy(&source.url(), &place, "").says("c_p_fkey").says("NOT VALID");
    folder.copy(&source.url(), &place, "");
    source.has_same_rows(&target, "c");
    assert_eq!(
        target.sql("SELECT conrelid::regclass FROM pg_constraint WHERE contype = 'f' AND convalidated"),
        "sound"
    );
}

#[test]
fn bytes_of_any_encoding_go_between_sql_ascii_databases_alone() {
    let [source, target] = [(); 2].map(|()| Database::with_options("ENCODING SQL_ASCII LOCALE 'C'"));
    source.sql(r"CREATE TABLE t AS SELECT convert_from('\x5a6feb', 'SQL_ASCII') name");
    let folder = Folder::new();
    folder.copy(&source.url(), &target.url(), "");
    source.agrees_with(&target, "SELECT convert_to(name, 'SQL_ASCII') FROM t");
    folder.run(&format!("source: {}\ntarget: out", source.url())).exits(1).says("t.name holds text that is not UTF-8");
}

#[test]
fn rows_that_the_copy_would_lack_are_named() {
    let source = Database::with(
        "CREATE EXTENSION seg; CREATE TABLE job (id int); INSERT INTO job VALUES (1); ALTER EXTENSION seg ADD TABLE job;
         UPDATE pg_extension SET extconfig = ARRAY['job'::regclass], extcondition = '{\"\"}' WHERE extname = 'seg';
         CREATE SCHEMA _timescaledb_catalog; CREATE SCHEMA _timescaledb_internal; CREATE TABLE t (id int); CREATE TABLE reading (id int);
         CREATE TABLE _timescaledb_internal._hyper_1_1_chunk () INHERITS (reading)",
    );
    let folder = Folder::new();
    folder.run(&format!("source: {}\ntarget: out", source.url())).exits(2).says("reading is a TimescaleDB hypertable");
    folder.copy(&source.url(), "out", "access: {skip: [reading]}").says("rows that were added to public.job");
}

#[test]
fn a_row_past_the_budget_is_refused_at_the_socket() {
    let source = Database::with("CREATE TABLE t AS SELECT repeat('x', 60000000) v");
    let outcome = Folder::new().run_with(&format!("source: {}\ntarget: out", source.url()), &["--memory", "128M"]);
    outcome.exits(1).says("t: a row is too large for the memory budget");
}

#[test]
fn the_target_is_inspected_again_at_the_commit() {
    let target = Database::with(
        "CREATE FUNCTION tidy() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN DELETE FROM public.other; RETURN NULL; END'",
    );
    let trigger = "CREATE TRIGGER tidy AFTER DELETE ON t EXECUTE FUNCTION tidy()";
    super::what_is_added_during_a_run_stops_its_commit(
        &target.url(),
        &|sql| target.sql(sql),
        &[super::CASCADE, trigger],
    );
    target.sql("ALTER TABLE t DISABLE TRIGGER tidy");
    let folder = Folder::with_database("CREATE TABLE t (id integer PRIMARY KEY)");
    let flow = format!("source: in.db\ntarget: {{url: '{}', mode: replace}}", target.url());
    let paused = folder.pause_at("sealed", &flow, &[]);
    target.sql("ALTER TABLE t ENABLE TRIGGER tidy");
    paused.go_on().exits(1).says("changed its triggers");
}

#[test]
fn an_interrupted_query_ends() {
    let source = Database::with("CREATE TABLE t AS SELECT generate_series(1, 100) n");
    let running = "SELECT count(*) FROM pg_stat_activity
                   WHERE datname = current_database() AND state = 'active' AND query LIKE '%endless%' AND pid <> pg_backend_pid()";
    super::an_interrupted_query_ends_on_the_server(&source.url(), &|| source.sql(running));
}
