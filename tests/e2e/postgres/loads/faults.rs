//! After each fault the target is exactly as it was, and the next run succeeds.

use super::{flow, pg_dump};
use crate::loads::{NEW, OLD};
use crate::postgres::Database;
use crate::postgres::gate::{Gate, wait_until};
use crate::private_server::PrivateServer;
use crate::support::Folder;

/// One table that the target has, and one that it lacks, with a type and a view.
fn pair() -> (Database, Database, String) {
    let more = "CREATE TYPE mood AS ENUM ('ok'); CREATE TABLE fresh(id serial, t int REFERENCES t, m mood);
                INSERT INTO fresh (t) VALUES (3); CREATE VIEW v AS TABLE fresh";
    let source = Database::with(&format!("{NEW} {more}"));
    let target = Database::with(OLD);
    let flow = flow(&source, &target.url(), "mode: replace");
    (source, target, flow)
}

#[track_caller]
fn next_run_succeeds(source: &Database, target: &Database, flow: &str) {
    Folder::new().run(flow).exits(0);
    ["t", "v"].into_iter().for_each(|table| source.has_same_rows(target, table));
    assert!(!target.has_leftovers());
}

#[test]
fn a_kill_or_an_error_in_each_phase() {
    let (source, target, flow) = pair();
    let folder = Folder::new();
    let before = target.everything();
    for point in ["prepared", "chunk:1", "sealed", "committing"] {
        drop(folder.pause_at(point, &flow, &[]));
        assert_eq!(target.everything(), before, "killed at {point}");
        folder.run_into(&format!("{point}=error"), &flow, &[]);
        assert_eq!((target.everything(), target.has_leftovers()), (before.clone(), false), "failed at {point}");
    }
    drop(folder.pause_at("committing", &flow, &[]));
    next_run_succeeds(&source, &target, &flow);
}

#[test]
fn an_extension_that_a_killed_run_made_goes_with_its_leftovers() {
    let source = Database::with("CREATE SCHEMA ext; CREATE EXTENSION citext SCHEMA ext; CREATE TABLE t(v ext.citext)");
    let (target, folder) = (Database::new(), Folder::new());
    folder.run_into("sealed=kill", &flow(&source, &target.url(), ""), &[]);
    folder.run_into("sealed=error", &flow(&source, &target.url(), ""), &[]);
    target.is_untouched();
}

#[test]
fn a_constraint_that_fails_at_the_last_row() {
    let (source, target, flow) = pair();
    source.sql("INSERT INTO t SELECT g, CASE g WHEN 20000 THEN 'canary' END FROM generate_series(4, 20000) g");
    target.sql("ALTER TABLE t ADD CONSTRAINT short CHECK (length(v) < 5)");
    let before = target.everything();
    Folder::new().run(&flow).exits(1).says("\"short\"").hides("canary");
    assert_eq!(target.everything(), before);
    target.sql("ALTER TABLE t DROP CONSTRAINT short");
    next_run_succeeds(&source, &target, &flow);
}

#[test]
fn a_failing_after_statement_undoes_the_load() {
    let (source, target, _) = pair();
    let before = target.everything();
    Folder::new()
        .run(&flow(&source, &target.url(), "mode: replace, after: ['SELECT v::int FROM t']"))
        .exits(1)
        .says("`after`")
        .hides("new");
    assert_eq!(target.everything(), before);
}

#[test]
fn two_runs_at_once() {
    let (source, target, flow) = pair();
    let folder = Folder::new();
    let first = folder.pause_at("sealed", &flow, &[]);
    Folder::new().run(&flow).exits(2).says("another run");
    first.go_on().exits(0);
    source.has_same_rows(&target, "v");
}

#[test]
fn a_chunk_is_retried_when_the_server_ends_its_connection() {
    let source = Database::with(
        "CREATE VIEW slow AS SELECT g, CASE WHEN g = 29000 THEN pg_advisory_xact_lock_shared(1)::text END AS v
         FROM generate_series(1, 30000) g",
    );
    for (victim, statement) in [(0, "COPY%TO STDOUT%"), (1, "COPY%FROM STDIN%")] {
        let target = Database::new();
        let folder = Folder::new();
        let gate = Gate::shut(&source);
        let run = gate.hold(&folder, &(flow(&source, &target.url(), "") + "access: {tables: [slow]}"));
        let end = format!(
            "SELECT pg_terminate_backend(pid, 10000) FROM pg_stat_activity WHERE datname = current_database() AND query LIKE '{statement}'"
        );
        wait_until("a COPY is ended", || [&source, &target][victim].sql(&end) == "t");
        drop(gate);
        run.outcome().exits(0);
        source.has_same_rows(&target, "slow");
    }
}

#[test]
fn the_server_ends_the_connection_that_commits() {
    let (source, target, flow) = pair();
    let folder = Folder::new();
    let before = target.everything();
    let run = folder.pause_at("committing", &flow, &[]);
    target.sql("SELECT pg_terminate_backend(pid, 10000) FROM pg_stat_activity WHERE datname = current_database() AND application_name = 'veilflow'");
    run.go_on().exits(1).says("help:");
    assert_eq!(target.everything(), before);
    next_run_succeeds(&source, &target, &flow);
}

#[test]
fn a_server_that_crashes_and_one_whose_disk_is_full() {
    let source = Database::with(OLD);
    let mut server = PrivateServer::start();
    let folder = Folder::new();
    let flow = flow(&source, &server.url, "mode: replace");
    folder.run(&flow).exits(0);
    let before = pg_dump(&server.url, &[]);
    source.sql("INSERT INTO t VALUES (3, 'new'); CREATE TABLE wide AS SELECT repeat('canary', 300) FROM generate_series(1, 12000)");

    server.crash_and_restart("20000");
    folder.run(&flow).exits(1).says("wide").says("space").hides("canary");
    assert_eq!(pg_dump(&server.url, &[]), before);

    server.crash_and_restart("unlimited");
    let run = folder.pause_at("sealed", &flow, &[]);
    server.crash_and_restart("unlimited");
    run.go_on().exits(1).says("help:");
    assert_eq!(pg_dump(&server.url, &[]), before);
    folder.run_with(&flow, &["--resume", "--verify"]).exits(0);
}

#[test]
fn a_standby_is_a_source_but_not_for_its_own_primary() {
    let (primary, folder) = (PrivateServer::start(), Folder::new());
    folder.copy(&Database::with(NEW).url(), &primary.url, "");
    let standby = PrivateServer::following(&primary);
    folder.copy(&standby.url, "out.db", "");
    assert_eq!(folder.select("out.db", "SELECT count(*) FROM t"), "2");
    let onto_primary = format!("source: {}\ntarget: {{url: '{}', mode: replace}}", standby.url, primary.url);
    wait_until("the standby streams", || folder.run(&onto_primary).stderr.contains("the target is the source"));
}
