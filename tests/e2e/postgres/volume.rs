//! Memory does not grow with a table, and no batch is lost.

use super::Database;
use crate::support::Folder;

const BUDGET_MIB: u64 = 96;

/// Runs a flow under the budget, and returns its peak resident memory in MiB.
#[track_caller]
fn peak_mib(folder: &Folder, source: &str, table: &str, target: &str) -> u64 {
    folder.write("flow.yaml", format!("source: {source}\naccess: {{tables: [{table}]}}\ntarget: {target}"));
    let program = serde_json::Value::from(folder.command(&[]).get_program().to_str());
    let script = format!(
        "import resource, subprocess\n\
         run = [{program}, 'run', 'flow.yaml', '--memory', '{BUDGET_MIB}M']\n\
         subprocess.run(run, env={{}}, stdout=subprocess.DEVNULL, check=True)\n\
         print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss // 1024)"
    );
    folder.python(&script).parse().unwrap()
}

#[test]
fn long_text_of_three_times_the_budget() {
    let source = Database::with(
        "CREATE TABLE t AS SELECT g AS id, repeat(md5(g::text), 400) AS body FROM generate_series(1, 24000) g;
         CREATE TABLE one AS SELECT * FROM t LIMIT 1",
    );
    let (folder, target) = (Folder::new(), Database::new());
    // An unoptimised program's own code takes much of so small a budget.
    let idle = peak_mib(&folder, &source.url(), "one", "idle");
    for (from, to) in [(&*source.url(), "out"), (&source.url(), &target.url())] {
        let peak = peak_mib(&folder, from, "t", to);
        assert!(peak < idle + BUDGET_MIB, "{peak} MiB to {to}, and {idle} MiB for one row");
    }
    let intact = "SELECT count(DISTINCT id), count(*) FILTER (WHERE body = repeat(md5(id::text), 400)) FROM";
    assert_eq!(target.sql(&format!("{intact} t")), "24000|24000");
    assert_eq!(folder.duckdb(&format!("{intact} 'out/t/*.parquet'")), "24000|24000");
}

#[test]
fn one_parquet_file_of_twice_the_budget() {
    // A view is read as one chunk, and hashes do not compress.
    let source = Database::with(
        "CREATE VIEW t AS SELECT g AS id, sha512(int4send(g)) AS v FROM generate_series(1, 3000000) g;
         CREATE TABLE one AS SELECT * FROM t LIMIT 1",
    );
    let folder = Folder::new();
    let [idle, peak] = ["one", "t"].map(|table| peak_mib(&folder, &source.url(), table, "out"));
    assert_eq!(folder.duckdb("SELECT count(v), sum(id) FROM 'out/t/*.parquet'"), "3000000|4500001500000");
    assert!(peak < idle + BUDGET_MIB, "{peak} MiB, and {idle} MiB for one row");
}

#[test]
fn no_batch_replaces_an_earlier_one() {
    let source = Database::with("CREATE TABLE t AS SELECT g AS id FROM generate_series(1, 100001) g");
    let folder = Folder::new();
    folder.write("flow.yaml", format!("source: {}\ntarget: out", source.url()));
    assert_eq!(folder.veilflow(&["run", "flow.yaml", "--json"]).exits(0).json()["rows"], 100_001);
    assert_eq!(folder.duckdb("SELECT count(*), sum(id) FROM 'out/t/*.parquet'"), "100001|5000150001");
}

#[test]
fn a_value_too_large_for_the_budget_is_refused_by_column() {
    let source = Database::with("CREATE TABLE t AS SELECT 1 AS id, repeat('canary', 3000000) AS body");
    let (folder, target) = (Folder::new(), Database::new());
    folder.write("flow.yaml", format!("source: {}\ntarget: {}", source.url(), target.url()));
    let refusal = folder.veilflow(&["run", "flow.yaml", "--memory", "96M"]).exits(1).says("t.body").hides("canary");
    target.is_untouched();

    let advice = refusal.stderr.split_once("--memory ").unwrap().1.split('`').next().unwrap();
    folder.veilflow(&["run", "flow.yaml", "--memory", advice]).exits(0);
    source.has_same_rows(&target, "t");
}
