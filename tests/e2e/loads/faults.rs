//! After a fault in any phase the target is as it was, and the next run succeeds.

use super::reused_chunks;
use crate::support::Folder;

const TWO_TABLES: &str =
    "CREATE TABLE a(n integer); CREATE TABLE b(n integer); INSERT INTO a VALUES (1); INSERT INTO b VALUES (1)";
const BOTH: &str = "SELECT * FROM main.a, main.b";

fn flow(target: &str) -> String {
    format!("source: in.db\ntarget: {{url: {target}, mode: replace}}\n")
}

/// The target has ones, and the source twos.
fn refreshed_once(target: &str) -> Folder {
    let folder = Folder::with_database(TWO_TABLES);
    folder.run(&flow(target)).exits(0);
    folder.execute("in.db", "UPDATE a SET n = 2; UPDATE b SET n = 2");
    folder
}

fn held(folder: &Folder, target: &str) -> String {
    if target == "out" {
        folder.duckdb("FROM 'out/a/*.parquet' a, 'out/b/*.parquet' b")
    } else {
        folder.select(target, BOTH)
    }
}

#[test]
fn a_kill_or_an_error_in_each_phase() {
    for target in ["out.db", "out"] {
        let folder = refreshed_once(target);
        for point in ["prepared", "chunk:1", "sealed", "committing"] {
            for action in ["kill", "error"] {
                folder.run_into(&format!("{point}={action}"), &flow(target), &[]);
                assert_eq!(held(&folder, target), "1|1", "{target} after {action} at {point}");
            }
        }
        folder.run(&flow(target)).exits(0);
        assert_eq!(held(&folder, target), "2|2");
    }
}

#[test]
fn a_commit_that_is_cut_between_two_folders_is_taken_back() {
    let folder = refreshed_once("out");
    folder.run_into("moving=error", &flow("out"), &[]);
    assert_eq!(held(&folder, "out"), "1|1");
    folder.run_into("moving=kill", &flow("out"), &[]);
    folder.run("source: out\ntarget: mixed.db").exits(1).says("does not match the manifest");
    folder.run_into("prepared=error", &flow("out"), &[]);
    assert_eq!(
        (held(&folder, "out").as_str(), folder.entries("out").join(" ").as_str()),
        ("1|1", "_manifest.json a b")
    );
}

#[test]
fn two_runs_cannot_write_one_target() {
    for target in ["out.db", "out"] {
        let folder = refreshed_once(target);
        let first = folder.pause_at("sealed", &flow(target), &[]);
        folder.run(&flow(target).replace("replace", "replace, lock_timeout: 10ms")).exits(2).says("another");
        first.go_on().exits(0);
        assert_eq!(held(&folder, target), "2|2");
    }
}

#[test]
fn resume_reuses_chunks_of_an_unchanged_source_only() {
    let folder = refreshed_once("out");
    let flow = flow("out");
    let one_by_one = ["--threads", "1"];
    folder.run_into("chunk:1=kill", &flow, &one_by_one);
    assert_eq!(reused_chunks(&folder.run_with(&flow, &["--resume", "--verify"]).exits(0).json()), 1);

    for (options, reused, expected) in
        [(&["--resume"][..], 0, "3|3"), (&["--resume", "--new-snapshot"], 1, "3|4"), (&[], 0, "5|5")]
    {
        folder.run_into("chunk:1=kill", &flow, &one_by_one);
        folder.execute("in.db", "UPDATE a SET n = n + 1; UPDATE b SET n = n + 1");
        assert_eq!(reused_chunks(&folder.run_with(&flow, options).exits(0).json()), reused);
        assert_eq!((held(&folder, "out").as_str(), folder.entries("out").len()), (expected, 3));
    }
}
