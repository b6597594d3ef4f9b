//! Failure is reported, with advice that fits it.

use crate::support::{Folder, Outcome};

#[test]
fn output_that_cannot_be_written_fails_the_command() {
    let folder = Folder::with_database("CREATE TABLE t (id integer PRIMARY KEY)");
    for arguments in
        [&["keygen"][..], &["init", "in.db"], &["sql", "in.db", "SELECT 1"], &["sql", "in.db", "SELECT 1", "--json"]]
    {
        let full = std::fs::File::create("/dev/full").unwrap();
        Outcome::from(folder.command(arguments).stdout(full).output().unwrap()).exits(1).says("free some space");
    }
}

#[test]
fn a_report_replaces_only_a_report() {
    let folder = Folder::with_database("CREATE TABLE t (id integer PRIMARY KEY)");
    folder.write("flow.yaml", "source: in.db\ntarget: {url: new/folder/t.csv, mode: replace}");
    folder.write("index.html", "<!doctype html><title>Home</title>");
    folder.veilflow(&["run", "flow.yaml", "--report", "index.html"]).exits(2).says("holds something else");
    assert!(folder.text("index.html").contains("Home"));
    for _ in 0..2 {
        folder.veilflow(&["run", "flow.yaml", "--report", "report.html"]).exits(0);
    }
}

#[test]
fn a_mask_is_blamed_only_for_its_own_column() {
    let folder = Folder::with_database(
        "CREATE TABLE t (id integer PRIMARY KEY, a text, b text); INSERT INTO t VALUES (1, 'x', 'y'), (2, 'x', 'z')",
    );
    let flow = |column: &str| {
        std::fs::remove_file(folder.path("out.db")).ok();
        folder.execute(
            "out.db",
            &format!("CREATE TABLE t (id integer PRIMARY KEY, a text, b text, CONSTRAINT k UNIQUE ({column}))"),
        );
        folder.run("source: in.db\ntarget: out.db\nunlisted: keep\nmask: {t.b: {policy: constant, value: same}}")
    };
    flow("a").exits(1).says("correct those rows").hides("policy");
    flow("b").exits(1).says("give t.b a one-to-one policy");
}

#[test]
fn a_function_cannot_fill_the_memory() {
    let folder = Folder::with_database("CREATE TABLE t (v text); INSERT INTO t VALUES ('aaaa')");
    for call in ["repeat(v, 900000000)", "rpad(v, 900000000, 'x')", "replace(repeat(v, 9000), 'a', repeat(v, 9000))"] {
        folder
            .veilflow(&["sql", "in.db", &format!("SELECT {call} FROM t")])
            .exits(1)
            .says("too much for the memory budget");
        let flow = format!("source: in.db\ntarget: out\nmask: {{t.v: {{policy: sql, expression: {call:?}}}}}");
        assert!(folder.run(&flow).says("too much for the memory budget").code != Some(0));
    }
    folder
        .veilflow(&["sql", "in.db", &format!("SELECT {}1", "1 - ".repeat(20_000))])
        .exits(2)
        .says("chain of over 500");
    folder.veilflow(&["sql", "in.db", &format!("SELECT {}1", "1 - ".repeat(480))]).exits(0);
    let branches: String = (0..1000).map(|length| format!("WHEN length(v) = {length} THEN {length} ")).collect();
    assert_eq!(
        folder
            .veilflow(&["sql", "in.db", &format!("SELECT v FROM t WHERE CASE {branches} END = 4"), "--format", "csv"])
            .exits(0)
            .stdout,
        "v\naaaa\n"
    );
}

#[test]
fn a_value_past_the_budget_is_refused() {
    let folder = Folder::with_database("CREATE TABLE t (v); INSERT INTO t VALUES (zeroblob(50000000))");
    assert!(
        folder
            .run_with("source: in.db\ntarget: out", &["--memory", "128M"])
            .says("too large for the memory budget")
            .code
            != Some(0)
    );
}
