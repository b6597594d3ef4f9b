//! What is refused before any write.

use super::flow;
use crate::loads::{NEW, OLD};
use crate::postgres::gate::Background;
use crate::postgres::{Database, create_role};
use crate::support::Folder;

#[test]
fn missing_rights_on_both_sides_are_reported_together() {
    create_role("visitor", "");
    let source = Database::with(&format!(
        "{NEW} CREATE TABLE fresh(n int); GRANT SELECT (id) ON t TO visitor; GRANT SELECT ON fresh TO visitor"
    ));
    let target = Database::with(&format!(
        "{OLD} GRANT SELECT, INSERT ON t TO visitor; REVOKE CREATE ON SCHEMA public FROM PUBLIC"
    ));
    let flow =
        format!("source: {}\ntarget: {{url: '{}', mode: replace}}", source.url_as("visitor"), target.url_as("visitor"));
    let outcome = Folder::new().run(&flow).exits(2);
    outcome.says("may not read t.v").says("lacks DELETE").says("may not create tables").says("CREATE on the database");
}

#[test]
fn a_narrower_column_is_judged_by_the_masked_values() {
    let source =
        Database::with("CREATE TABLE t(n bigint, v text, m numeric); INSERT INTO t VALUES (40000, 'canary', 1.50)");
    let target = Database::with("CREATE TABLE t(n smallint, v varchar(5), m numeric(2,1))");
    let folder = Folder::new();
    folder.write("flow.yaml", flow(&source, &target.url(), ""));
    folder.veilflow(&["plan", "flow.yaml"]).exits(2).says("t.n").says("t.v").hides("t.m").hides("canary");
    let mask = "mask: {t.n: {policy: constant, value: 7}, t.v: {policy: constant, value: short}}";
    folder.run(&(flow(&source, &target.url(), "") + mask)).exits(0);
    assert_eq!(target.sql("TABLE t"), "7|short|1.5");
}

#[test]
fn a_float_that_would_be_rounded_fails_and_names_its_column() {
    let source = Database::with("CREATE TABLE t AS SELECT 0.1::float8 AS x");
    let target = Database::with("CREATE TABLE t(x float4)");
    Folder::new().run(&flow(&source, &target.url(), "")).exits(1).says("t.x");
    assert_eq!(target.sql("TABLE t"), "");
}

#[test]
fn what_only_a_superuser_can_make_is_left_out_by_name() {
    let source = Database::with(&format!(
        "{NEW} CREATE EXTENSION pageinspect; CREATE VIEW pages AS SELECT get_raw_page('t', 0)"
    ));
    let target = Database::new();
    Folder::new().run(&flow(&source, &target.owned_with(""), "")).exits(0).says("only a superuser").says("view pages");
}

#[test]
fn lock_timeout_ends_the_wait_for_a_reader() {
    let (source, target) = (Database::with(NEW), Database::with(OLD));
    let _holder = Background::session(&target, "BEGIN; LOCK t IN SHARE MODE");
    crate::postgres::gate::wait_until("the table is locked", || {
        target.sql("SELECT count(*) FROM pg_locks WHERE mode = 'ShareLock' AND relation = 't'::regclass") == "1"
    });
    Folder::new().run(&flow(&source, &target.url(), "mode: replace, lock_timeout: 50ms")).exits(1).says("lock_timeout");
    assert!(!target.has_leftovers());
}

#[test]
fn connections_caps_the_sessions_on_the_source() {
    let tables =
        "CREATE TABLE a AS SELECT generate_series(1, 20000) n; CREATE TABLE b AS TABLE a; CREATE TABLE c AS TABLE a";
    let sessions = |setting: &str| -> u32 {
        let source = Database::with(tables);
        let folder = Folder::new();
        let flow = format!("source: {{url: '{}', max_rate: 60000, {setting}}}\ntarget: out", source.url());
        let _run = folder.pause_at("sealed", &flow, &["--threads", "3"]);
        let count = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND application_name = 'veilflow'";
        source.sql(count).parse().unwrap()
    };
    assert_eq!((sessions("") > 2, sessions("connections: 2")), (true, 2));
}
