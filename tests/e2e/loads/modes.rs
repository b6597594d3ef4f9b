//! The five modes, the key's fingerprint, and several targets.

use super::{MODES, NEW, OLD, tally};
use crate::fixtures::TARGETS;
use crate::support::{Folder, Outcome};

fn flow(target: &str, mode: &str) -> String {
    format!("source: in.db\ntarget: {{url: '{target}', mode: {mode}}}\n")
}

fn rows(folder: &Folder, target: &str) -> String {
    match target {
        "out" => folder.duckdb("FROM 'out/t/*.parquet' ORDER BY 1"),
        _ => folder.select("out.db", "SELECT * FROM main.t ORDER BY 1"),
    }
}

/// The target has what `old` makes, and the source what `new` does.
fn with_earlier(target: &str, old: &str, new: &str) -> Folder {
    let folder = Folder::with_database(new);
    folder.execute("old.db", old);
    folder.copy("old.db", target, "");
    folder
}

#[test]
fn each_mode_gives_its_rows_and_its_tally() {
    for target in TARGETS {
        for (mode, expected, counts) in MODES {
            let folder = with_earlier(target, &format!("{OLD} CREATE TABLE other AS SELECT 1 AS n"), NEW);
            let report = folder.run_with(&flow(target, mode), &["--verify"]).exits(0).json();
            assert_eq!(
                (rows(&folder, target).as_str(), tally(&report, "t")),
                (expected, counts),
                "{mode} into {target}"
            );
            folder.copy(target, "back.db", "");
            assert_eq!(
                folder.select("back.db", "SELECT n, (SELECT count(*) FROM t) FROM other"),
                format!("1|{}", expected.lines().count())
            );
        }
    }
}

#[test]
fn every_mode_creates_a_missing_table_and_can_be_repeated() {
    for target in TARGETS {
        for (mode, ..) in MODES {
            let folder = Folder::with_database(NEW);
            (0..2).for_each(|_| drop(folder.run(&flow(target, mode)).exits(0)));
            assert_eq!(
                rows(&folder, target),
                if mode == "update" { "" } else { "2|new\n3|new" },
                "{mode} into {target}"
            );
        }
    }
}

#[test]
fn merge_needs_a_key_and_one_row_for_each() {
    let keyless = "CREATE TABLE t(id integer, v text); INSERT INTO t VALUES (2, 'a'), (2, 'b')";
    for target in TARGETS {
        let folder = with_earlier(target, keyless, keyless);
        folder.run(&flow(target, "merge")).exits(2).says("needs a key");
        folder.run(&flow(target, "append")).exits(0).says("has no key");
        assert_eq!(rows(&folder, target).lines().count(), 4);

        let folder = with_earlier(target, OLD, keyless);
        folder.run(&flow(target, "merge")).exits(1).says("the same (id)");
        assert_eq!(rows(&folder, target), "1|old\n2|old");
    }
}

#[test]
fn a_masked_table_takes_no_rows_from_a_flow_with_no_mask() {
    for target in TARGETS {
        let folder = Folder::with_database(NEW);
        folder.run(&(flow(target, "create") + "mask: {t.v: format_preserving}")).exits(0);
        folder.run(&flow(target, "merge")).exits(2).says("this flow has no `mask`");
        folder.run(&flow(target, "replace")).exits(0);
        folder.run(&flow(target, "merge")).exits(0);
    }
}

#[test]
fn adding_does_not_mix_the_values_of_two_versions_of_a_rule() {
    for (rule, code) in [("full_name", 2), ("last_name", 0)] {
        let folder = Folder::with_database(NEW);
        let mask = format!("mask: {{t.v: {rule}}}");
        folder.run(&(flow("out.db", "create") + &mask)).exits(0);
        // The first release recorded the fingerprint alone.
        folder.execute("out.db", "UPDATE _veilflow SET key_fingerprint = substr(key_fingerprint, 1, 16)");
        folder.run(&(flow("out.db", "merge") + &mask)).exits(code);
    }
}

#[test]
fn adding_needs_the_key_that_made_the_target() {
    for target in TARGETS {
        let folder = Folder::with_database(NEW);
        let run = |mode: &str, key: Option<&str>| -> Outcome {
            folder.write("flow.yaml", flow(target, mode) + "mask: {t.v: format_preserving}");
            folder
                .command(&["run", "flow.yaml"])
                .env_clear()
                .envs(key.map(|key| ("VEILFLOW_KEY", key.repeat(32))))
                .output()
                .unwrap()
                .into()
        };
        run("create", Some("a")).exits(0);
        let first = rows(&folder, target);
        for mode in ["append", "merge", "update"] {
            run(mode, None).exits(2).says("random key");
            run(mode, Some("b")).exits(2).says("another key");
            run(mode, Some("a")).exits(0);
        }
        assert_eq!(rows(&folder, target), first);
        run("replace", Some("b")).exits(0);
        run("merge", Some("a")).exits(2).says("another key");
    }
}

#[test]
fn sqlite_keeps_its_own_table_and_fires_no_trigger() {
    let folder = Folder::with_database(NEW);
    folder.execute(
        "out.db",
        "CREATE TABLE T(ID integer PRIMARY KEY, v text, mine text DEFAULT 'default'); CREATE TABLE log(n);
         INSERT INTO t VALUES (2, 'old', 'kept');
         CREATE TRIGGER a AFTER INSERT ON t BEGIN INSERT INTO log VALUES (1); END;
         CREATE TRIGGER b AFTER UPDATE ON t BEGIN INSERT INTO log VALUES (1); END",
    );
    folder.run(&flow("out.db", "merge")).exits(0);
    assert_eq!(rows(&folder, "out.db"), "2|new|kept\n3|new|default");
    assert_eq!(folder.select("out.db", "SELECT count(*) FROM log"), "0");
}

#[test]
fn sqlite_refuses_to_orphan_rows_outside_the_flow() {
    let folder = Folder::with_database(NEW);
    folder.execute(
        "out.db",
        &format!("{OLD} CREATE TABLE outside(t REFERENCES t ON DELETE CASCADE); INSERT INTO outside VALUES (1)"),
    );
    folder.run(&flow("out.db", "replace")).exits(1).says("outside");
    assert_eq!(rows(&folder, "out.db"), "1|old\n2|old");
    folder.execute("out.db", "UPDATE outside SET t = 2");
    folder.run(&flow("out.db", "replace")).exits(0);
    assert_eq!(folder.select("out.db", "SELECT * FROM outside"), "2");
}

#[test]
fn parquet_removes_no_file_that_it_did_not_write() {
    let folder = with_earlier("out", OLD, NEW);
    folder.write("out/t/notes.txt", "mine");
    folder.run(&flow("out", "replace")).exits(2).says("does not list");
    std::fs::remove_file(folder.path("out/t/notes.txt")).unwrap();
    folder.run("source: out/t\ntarget: {url: out, mode: replace, map: {'*': t}}").exits(2).says("is the source");
}

#[test]
fn several_targets_get_one_masking_in_their_own_shapes() {
    let folder = Folder::with_shop();
    let flow = "
source: in.db
mask: {customer.name: {policy: first_name, repeatable: false}}
unlisted: keep
target:
  - out.db
  - {url: out, compression: zstd, map: {customer: client}, exclude: [audit_log, customer.notes]}";
    let report = folder.run_with(flow, &["--verify"]).exits(0).json();
    assert_eq!([0, 1].map(|target| report["targets"][target]["tables"].as_array().unwrap().len()), [3, 2]);
    assert_eq!(folder.entries("out"), ["_manifest.json", "client", "orders"]);
    let names = folder.duckdb("SELECT id, name FROM 'out/client/*.parquet' ORDER BY 1");
    assert_eq!(names, folder.select("out.db", "SELECT id, name FROM main.customer ORDER BY 1"));
    let layout =
        "SELECT DISTINCT compression, bool_or(path_in_schema = 'notes') OVER () FROM parquet_metadata('out/client/*')";
    assert_eq!(folder.duckdb(layout), "ZSTD|False");
    folder.run("source: in.db\ntarget: [a.db, ./a.db]").exits(2).says("twice");
}

#[test]
fn the_report_says_which_targets_committed() {
    let folder = Folder::with_database(NEW);
    let flow = "source: in.db\ntarget: [out, {url: out.db, after: [DELETE FROM missing]}, third]";
    let report = folder.run_with(flow, &[]).exits(1).says("statement 1 of `after`").json();
    assert_eq!([0, 1, 2].map(|target| report["targets"][target]["committed"] == true), [true, false, false]);
    assert_eq!(folder.entries(""), ["flow.yaml", "in.db", "out"]);
}

#[test]
fn after_runs_in_the_commit_and_cannot_end_it() {
    let folder = Folder::with_database(NEW);
    folder.run("source: in.db\ntarget: {url: out.db, after: ['/* now */ commit']}").exits(2).says("cannot COMMIT");
    folder.run("source: in.db\ntarget: {url: out, after: [SELECT 1]}").exits(2).says("no database");
    folder.copy("in.db", "{url: out.db, after: [DELETE FROM t WHERE id = 2, SELECT 1]}", "");
    assert_eq!(rows(&folder, "out.db"), "3|new");
}

#[test]
fn wrong_settings_are_all_reported() {
    let flow = "source: {url: in.db, connections: 0, max_rate: fast}
target: {url: out, mode: upsert, lock_timeout: soon, compression: zip, format: pdf, map: {nothing: t}, exclude: [nobody]}";
    let outcome = Folder::with_database(NEW).run(flow).exits(2);
    assert_eq!(outcome.stderr.matches("error:").count(), 8, "{}", outcome.stderr);
}

#[test]
fn max_rate_holds_a_run_back() {
    let report = Folder::with_shop().run_with("source: {url: in.db, max_rate: 400}\ntarget: out", &[]).exits(0).json();
    assert!(report["seconds"].as_f64().unwrap() > 252.0 / 400.0 - 0.1, "{report}");
}

#[test]
fn sqlite_keeps_no_trace_of_the_rows_that_it_replaces() {
    let folder = Folder::with_shop();
    folder.copy_in(&folder.path("in.db"), "out.db");
    folder.execute("out.db", "CREATE VIRTUAL TABLE search USING fts5(notes, content = 'customer'); INSERT INTO search (search) VALUES ('rebuild')");
    folder
        .run(&(flow("out.db", "replace") + "mask: {customer.notes: {policy: constant, value: x}}\nunlisted: keep"))
        .exits(0);
    assert!(!folder.holds_text("out.db", "canary note"));
    assert_eq!(folder.select("out.db", "SELECT count(*) FROM search('canary')"), "0");
}

#[test]
fn sqlite_neither_rounds_nor_folds_in_silence() {
    let folder = Folder::with_database(
        "CREATE TABLE t(k text PRIMARY KEY, n integer); INSERT INTO t VALUES ('a', 1), ('A', 9007199254740993)",
    );
    folder.execute("out.db", "CREATE TABLE t(k text COLLATE NOCASE PRIMARY KEY, n real)");
    folder.run(&flow("out.db", "merge")).exits(2).says("t.n");
    folder.execute("in.db", "UPDATE t SET n = 1");
    folder.run(&flow("out.db", "merge")).exits(1).says("the same (k)");
}
