//! A run that cannot finish gives one message and the right exit code, and leaves no partial output.

use std::net::TcpListener;
use std::process::Command;

use super::gate::Gate;
use super::{Database, create_role, port};
use crate::support::{Folder, Outcome};

const SMALL: &str = "CREATE TABLE t(id int PRIMARY KEY, v text); INSERT INTO t VALUES (1, 'canary');";

/// The view `slow` sends most of its rows, and then waits at the gate.
const GATED: &str = "
    CREATE SCHEMA shop; CREATE TYPE shop.mood AS ENUM ('ok');
    CREATE TABLE shop.quick AS SELECT 'ok'::shop.mood AS mood;
    CREATE VIEW slow AS
        SELECT 'canary ' || g || CASE WHEN g = 29000 THEN pg_advisory_xact_lock_shared(1)::text ELSE '' END AS v
        FROM generate_series(1, 30000) g";

fn flow(source: &str, target: &str) -> String {
    format!("source: {source}\ntarget: {target}\n")
}

fn gated_flow(source: &Database, target: &str) -> String {
    flow(&source.url(), target) + "access: {tables: [shop.quick, slow]}"
}

#[track_caller]
fn fails(outcome: Outcome, code: i32) -> Outcome {
    let outcome = outcome.exits(code).says("help:").hides("canary").hides("panicked");
    assert_eq!(outcome.stderr.matches("error:").count(), 1, "{}", outcome.stderr);
    outcome
}

#[track_caller]
fn has_only_flows(folder: &Folder) {
    let names = std::fs::read_dir(folder.path("")).unwrap().map(|entry| entry.unwrap().file_name());
    let others: Vec<_> = names.filter(|name| !name.to_string_lossy().ends_with(".yaml")).collect();
    assert!(others.is_empty(), "{others:?}");
}

/// Ends the run's sessions in a database, as a restart of its server would.
fn end_sessions(database: &Database) {
    database.sql(
        "SELECT pg_terminate_backend(pid, 10000) FROM pg_stat_activity
         WHERE datname = current_database() AND application_name = 'veilflow'",
    );
}

#[test]
fn a_server_that_is_down() {
    let closed = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string();
    let folder = Folder::new();
    let database = Database::with(SMALL);
    let down = format!("postgres://ann:canary@{closed}/shop");
    fails(folder.run(&flow(&down, "out")), 2).says(&closed);
    fails(folder.run(&flow(&database.url(), &down)), 2).says(&closed);
    has_only_flows(&folder);

    folder.copy(&format!("postgres://postgres@{closed},127.0.0.1:{}/{}", port(), database.name), "out", "");
}

#[test]
fn a_server_that_never_answers() {
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = silent.local_addr().unwrap().to_string();
    let folder = Folder::new();
    fails(folder.run(&flow(&format!("postgres://ann@{address}/shop?connect_timeout=1"), "out")), 2).says(&address);
    has_only_flows(&folder);
}

#[test]
fn a_database_that_does_not_exist() {
    let source = Database::with(SMALL);
    fails(Folder::new().run(&flow(&source.url(), &(source.url() + "_missing"))), 2).says("_missing");
}

#[test]
fn a_target_that_holds_rows() {
    let source = Database::with(&format!("{SMALL} CREATE TABLE other AS TABLE t"));
    let target = Database::with("CREATE TABLE t(id int, v text); INSERT INTO t VALUES (9, 'mine')");
    fails(Folder::new().run(&flow(&source.url(), &target.url())), 2).says("holds rows");
    assert_eq!(target.sql("TABLE t"), "9|mine");
    target.sql("DROP TABLE t");
    target.is_untouched();
}

#[test]
fn a_target_that_is_the_source_under_another_url() {
    let source = Database::with("CREATE TABLE t(id int)");
    create_role("second_owner", "SUPERUSER");
    let alias = source.url_as("second_owner") + "?sslmode=disable";
    fails(Folder::new().run(&flow(&source.url(), &alias)), 2).says("is the source");
}

#[test]
fn a_target_column_that_would_round() {
    let source =
        Database::with("CREATE TABLE t AS SELECT 1.25::numeric(5,2) AS n, timestamp '2020-01-01 0:0:0.5' AS at");
    let target = Database::with("CREATE TABLE t(n numeric(5,1), at timestamp(0))");
    Folder::new().run(&flow(&source.url(), &target.url())).exits(2).says("t.n").says("t.at");
    assert_eq!(target.sql("TABLE t"), "");
}

#[test]
fn a_target_column_that_would_cut() {
    // The server cuts these two without an error.
    for (value, ty) in [("'canary   '", "varchar(6)"), ("repeat('canary', 20)", "name")] {
        let source = Database::with(&format!("CREATE TABLE t AS SELECT {value}::text AS remark"));
        let target = Database::with(&format!("CREATE TABLE t(remark {ty})"));
        fails(Folder::new().run(&flow(&source.url(), &target.url())), 2).says("t.remark");
        assert_eq!(target.sql("TABLE t"), "");
    }
}

#[test]
fn a_target_type_with_other_labels() {
    let source = Database::with("CREATE TYPE mood AS ENUM ('a', 'b'); CREATE TABLE t AS SELECT 'b'::mood");
    let target = Database::with("CREATE TYPE mood AS ENUM ('a')");
    fails(Folder::new().run(&flow(&source.url(), &target.url())), 2).says("mood");
}

#[test]
fn row_security_that_would_hide_rows() {
    create_role("tenant", "");
    let source =
        Database::with(&format!("{SMALL} GRANT SELECT ON t TO tenant; ALTER TABLE t ENABLE ROW LEVEL SECURITY"));
    fails(Folder::new().run(&flow(&source.url_as("tenant"), "out")), 2).says("row security");
}

#[test]
fn a_role_that_may_not_write_to_the_target() {
    create_role("visitor", "");
    let source = Database::with(SMALL);
    let target = Database::new();
    Folder::new().run(&flow(&source.url(), &target.url_as("visitor"))).exits(2).says("CREATE");
    target.is_untouched();
}

#[test]
fn a_row_that_the_target_rejects_is_not_quoted() {
    let source = Database::with(&format!("{SMALL} INSERT INTO t VALUES (2, 'canary'); CREATE TABLE other AS TABLE t"));
    for definition in ["text CONSTRAINT picky CHECK (v = '')", "text CONSTRAINT picky UNIQUE"] {
        let target = Database::with(&format!("CREATE TABLE t(id int, v {definition})"));
        fails(Folder::new().run(&flow(&source.url(), &target.url())), 1).says("picky");
        assert_eq!(target.sql("TABLE t; DROP TABLE t"), "");
        target.is_untouched();
    }
}

#[test]
fn a_masked_value_that_breaks_a_domain_is_not_quoted() {
    let source = Database::with(
        "CREATE DOMAIN code AS text CHECK (VALUE LIKE 'x%'); CREATE TABLE t AS SELECT 'x canary'::code AS the_code",
    );
    let target = Database::new();
    let mask = "mask: {t.the_code: {policy: format_preserving, keep_last: 6}}\nunlisted: fail";
    fails(Folder::new().run(&(flow(&source.url(), &target.url()) + mask)), 1).says("the_code");
    target.is_untouched();
}

#[test]
fn a_nul_character_is_refused_by_column() {
    let (folder, target) = (Folder::new(), Database::new());
    let sql = "CREATE TABLE t(remark TEXT); INSERT INTO t VALUES ('canary' || char(0) || 'canary')";
    folder.sqlite("in.db").execute_batch(sql).unwrap();
    fails(folder.run(&flow("sqlite:in.db", &target.url())), 1).says("remark");
    target.is_untouched();
}

#[test]
fn an_error_in_the_source_is_not_quoted() {
    let source = Database::with(&format!("{SMALL} CREATE VIEW broken AS SELECT v::int FROM t"));
    let folder = Folder::new();
    fails(folder.run(&(flow(&source.url(), "out") + "access: {tables: [t, broken]}")), 1).says("broken");
    has_only_flows(&folder);
}

#[test]
fn an_interrupt_in_mid_run() {
    let (folder, target) = (Folder::new(), Database::new());
    for to in [&target.url(), "out", "sqlite:out.db"] {
        let source = Database::with(GATED);
        let gate = Gate::shut(&source);
        let mut run = gate.hold(&folder, &gated_flow(&source, to));
        run.signal("INT");
        fails(run.outcome(), 1).says("interrupted");
        has_only_flows(&folder);
        target.is_untouched();
    }
}

#[test]
fn a_killed_run_publishes_nothing_and_the_next_clears_up() {
    let folder = Folder::new();
    let source = Database::with(GATED);
    let target = Database::new();
    let flow = gated_flow(&source, &target.url());
    let gate = Gate::shut(&source);
    let mut run = gate.hold(&folder, &flow);
    run.signal("KILL");
    assert_eq!(run.outcome().code, None);
    drop(gate);
    assert_eq!(target.sql("SELECT to_regclass('slow'), to_regclass('shop.quick')"), "|");

    end_sessions(&target);
    folder.run(&flow).exits(0);
    source.has_same_rows(&target, "slow");
    target.sql("DROP TABLE slow; DROP SCHEMA shop, _veilflow CASCADE");
    target.is_untouched();
}

#[test]
fn a_source_that_goes_away_in_mid_run() {
    let folder = Folder::new();
    let source = Database::with(GATED);
    let target = Database::new();
    let gate = Gate::shut(&source);
    let run = gate.hold(&folder, &gated_flow(&source, &target.url()));
    end_sessions(&source);
    fails(run.outcome(), 1);
    target.is_untouched();
}

#[test]
fn a_target_that_goes_away_in_mid_run() {
    let folder = Folder::new();
    let source = Database::with(GATED);
    let target = Database::new();
    let gate = Gate::shut(&source);
    let run = gate.hold(&folder, &gated_flow(&source, &target.url()));
    end_sessions(&target);
    drop(gate);
    fails(run.outcome(), 1);
    target.is_untouched();
}

#[test]
fn a_parquet_writer_that_runs_out_of_room() {
    let source = Database::with("CREATE TABLE t AS SELECT md5(g::text) FROM generate_series(1, 50000) g");
    let folder = Folder::new();
    folder.write("flow.yaml", flow(&source.url(), "out"));
    let mut limited = Command::new("sh");
    limited.args(["-c", r#"trap '' XFSZ; ulimit -f 100; exec "$0" run flow.yaml"#]);
    limited.arg(folder.command(&[]).get_program()).current_dir(folder.path("")).env_remove("VEILFLOW_KEY");
    fails(limited.output().unwrap().into(), 1);
    has_only_flows(&folder);
}

#[test]
fn a_second_run_is_refused_and_the_first_finishes() {
    let folder = Folder::new();
    let source = Database::with(GATED);
    let target = Database::new();
    let flow = gated_flow(&source, &target.url());
    let gate = Gate::shut(&source);
    let first = gate.hold(&folder, &flow);
    fails(folder.run(&flow), 2).says("another run");
    drop(gate);
    first.outcome().exits(0);
    source.has_same_rows(&target, "slow");
}
