//! Replicas in Delta Lake and Hive, which are updated in place.

use super::{Database, PEOPLE, Replica};

/// An update and a delete arrive in a table with odd names and a value of 3 MB.
fn odd_columns_follow(target: &str, options: &str) {
    let source = Database::with(
        r#"CREATE TABLE t (id int PRIMARY KEY, "größe?" text, land text);
           INSERT INTO t VALUES (1, repeat('é', 1500000), 'PT'), (2, 'b', 'PT'), (3, 'c', 'SE')"#,
    );
    let replica = Replica::new(&source.url(), target, options, "");
    replica.catch_up().exits(0);
    source.sql("UPDATE t SET land = 'SE' WHERE id = 1; DELETE FROM t WHERE id = 3");
    replica.catch_up().exits(0);
    replica.equals_a_run_of("");
}

#[test]
fn a_partitioned_delta_table_takes_odd_names_and_large_values() {
    odd_columns_follow("lake", ", format: delta, partition_by: t.land");
}

const MANY: &str = "CREATE TABLE t (id int PRIMARY KEY, body text); INSERT INTO t SELECT g, md5(g::text) FROM generate_series(1, 50000) g";

fn delta_replica(source: &Database) -> Replica {
    let replica = Replica::new(&source.url(), "lake", ", format: delta", "");
    replica.catch_up().exits(0);
    replica
}

/// Prints an expression in which `table` is the Delta table `t`, as delta-rs opens it, and `query` runs SQL on it.
fn with_delta_rs(replica: &Replica, expression: &str) -> String {
    replica.folder.python(&format!(
        "import os, pyarrow, deltalake\ntable = deltalake.DeltaTable('lake/t')\n\
         query = lambda sql: '|'.join(str(column[0]) for column in pyarrow.table(deltalake.QueryBuilder().register('t', table).execute(sql).read_all()).columns)\n\
         print({expression}, flush=True)\nos._exit(0)"
    ))
}

fn delta_rs_agrees(replica: &Replica, source: &Database) {
    let query = "SELECT count(*), sum(id), sum(length(body)) FROM t";
    assert_eq!(with_delta_rs(replica, &format!("query('{query}')")), source.sql(query));
}

#[test]
fn a_hundred_changes_write_a_twentieth_of_a_delta_table_in_a_commit_that_has_the_position() {
    let source = Database::with(MANY);
    let replica = delta_replica(&source);
    let bytes = || -> u64 {
        let script = "import pathlib\nprint(sum(file.stat().st_size for file in pathlib.Path('lake/t').rglob('*')))";
        replica.folder.python(script).parse().unwrap()
    };
    let before = bytes();
    source.sql("UPDATE t SET body = 'new' WHERE id % 1000 = 1; DELETE FROM t WHERE id % 1000 = 2");
    let status = replica.with(&["--until-caught-up", "--json"]).exits(0).json();
    assert!(bytes() - before < before / 20);
    delta_rs_agrees(&replica, &source);
    assert_eq!(with_delta_rs(&replica, "table.history(1)[0]['veilflowPosition']"), status["position"]);
}

#[test]
fn small_and_mostly_deleted_delta_files_are_rewritten() {
    let source = Database::with(MANY);
    let replica = delta_replica(&source);
    for round in 1..=9 {
        source.sql(&format!("UPDATE t SET body = 'new' WHERE id = {round}"));
        replica.catch_up().exits(0);
    }
    assert_eq!(with_delta_rs(&replica, "len(table.file_uris())"), "3");
    for part in [0, 1] {
        source.sql(&format!("DELETE FROM t WHERE id > 9 AND id % 5 = {part}"));
        replica.catch_up().exits(0);
    }
    let stored = "sum(pyarrow.table(table.get_add_actions())['num_records'].to_pylist())";
    assert!(with_delta_rs(&replica, stored).parse::<u32>().unwrap() < 30_100);
    delta_rs_agrees(&replica, &source);
}

#[test]
fn a_delta_round_that_is_killed_after_its_commit_is_repeated_without_duplicates() {
    let source = Database::with(MANY);
    let replica = delta_replica(&source);
    source.sql("UPDATE t SET id = -id WHERE id < 5; INSERT INTO t VALUES (0, 'new')");
    let mut killed = replica.folder.command(&["replicate", "replica.yaml"]);
    assert_eq!(killed.env("VEILFLOW_FAILPOINT", "applied=kill").output().unwrap().status.code(), None);
    assert_eq!(replica.rows_loaded_to_catch_up(), 0);
    delta_rs_agrees(&replica, &source);
}

#[test]
fn a_run_into_a_delta_table_does_not_bring_back_its_deleted_rows() {
    let source = Database::with(MANY);
    let replica = delta_replica(&source);
    source.sql("DELETE FROM t WHERE id < 10");
    replica.catch_up().exits(0);
    replica.with(&["--remove"]).exits(0);
    for (id, mode) in [(1, "append"), (2, "merge"), (3, "replace")] {
        source.sql(&format!("INSERT INTO t VALUES ({id}, 'again')"));
        let flow = format!("source: {}\ntarget: {{url: lake, format: delta, mode: {mode}}}", source.url());
        replica.folder.run(&flow).exits(0);
        delta_rs_agrees(&replica, &source);
    }
}

#[test]
fn a_delta_table_follows_new_types_and_partitions() {
    let source = Database::with(&format!("{MANY}; CREATE TABLE other (id int PRIMARY KEY, land text)"));
    let replica = Replica::new(&source.url(), "lake", ", format: delta, partition_by: [land]", "");
    replica.catch_up().exits(0);
    for (change, partitions) in [
        ("DELETE FROM t WHERE id = 1", "[]"),
        ("ALTER TABLE t ADD at timestamp", "[]"),
        ("ALTER TABLE t ADD land text DEFAULT 'PT'", "['land']"),
        ("ALTER TABLE t DROP land", "[]"),
    ] {
        source.sql(change);
        replica.catch_up().exits(0);
        delta_rs_agrees(&replica, &source);
        assert_eq!(with_delta_rs(&replica, "table.metadata().partition_columns"), partitions);
    }
    source.sql("DROP TABLE t");
    replica.catch_up().exits(0);
    assert!(!replica.folder.path("lake/t").exists());
}

#[test]
fn no_version_of_a_delta_table_keeps_a_column_that_is_newly_masked_or_excluded() {
    for rules in ["mask: {t.body: hash}", "access: {exclude: [t.body]}"] {
        let source = Database::with(
            "CREATE TABLE t (id int PRIMARY KEY, body text); INSERT INTO t VALUES (1, 'canary'), (2, 'canary')",
        );
        let replica = delta_replica(&source);
        source.sql("DELETE FROM t WHERE id = 1");
        replica.catch_up().exits(0);
        replica.set(rules);
        replica.catch_up().exits(0);
        let files = "SELECT count(*), count(*) FILTER (f::text LIKE '%canary%') FROM 'lake/t/*.parquet' f";
        assert_eq!(replica.folder.duckdb(files), "1|0");
    }
}

#[test]
fn a_stricter_rule_leaves_no_real_value_in_a_delta_tables_files_or_log() {
    let source = Database::with(
        r#"CREATE TABLE t (id int PRIMARY KEY, land text, d jsonb);
           INSERT INTO t SELECT g, 'canary' || g, '{"x": "a", "y": "secret"}' FROM generate_series(1, 2) g"#,
    );
    let replica = Replica::new(&source.url(), "lake", ", format: delta, partition_by: [land], compression: none", "");
    let holds = |text: &str| {
        replica.folder.python(&format!(
            "import pathlib\nprint(any(b'{text}' in file.read_bytes() for file in pathlib.Path('lake').rglob('*') if file.is_file()))"
        ))
    };
    for (rules, gone) in [("", "nothing"), (", t.d.y: hash", "secret"), (", t.d.y: hash, t.land: hash", "canary")] {
        replica.set(&format!("unlisted: keep\nmask: {{t.d.x: hash{rules}}}"));
        replica.catch_up().exits(0);
        assert_eq!(holds(gone), "False");
        source.sql("UPDATE t SET id = id + 2");
        replica.catch_up().exits(0);
    }
    assert_eq!(
        with_delta_rs(&replica, "query('SELECT sum(id) FROM t'), list(table.metadata().configuration)"),
        "15 ['veilflow.table']"
    );
}

mod hive {
    use super::*;
    use crate::systems::hive::Database as Hive;

    #[test]
    fn a_bucketed_table_keeps_its_buckets_and_takes_odd_names_and_large_values() {
        let create =
            "CREATE TABLE t (id int, `größe?` string) PARTITIONED BY (land string) CLUSTERED BY (id) INTO 2 BUCKETS
                      STORED AS ORC TBLPROPERTIES ('transactional'='true')";
        let target = Hive::with(&[create]);
        odd_columns_follow(&target.url(), "");
        assert!(target.run(&["SHOW CREATE TABLE t"]).contains("INTO 2 BUCKETS"));
    }

    #[test]
    fn tables_are_merged_into_or_keep_their_skew_and_the_control_tables_are_tables() {
        let source = Database::with(&format!("{PEOPLE}; CREATE TABLE stuck (id int PRIMARY KEY)"));
        let target = Hive::with(&["CREATE EXTERNAL TABLE other (id int) SKEWED BY (id) ON (1) STORED AS ORC"]);
        let replica = Replica::new(&source.url(), &target.url(), "", "replicate: {on_schema_change: suspend}");
        replica.catch_up().exits(0);
        source
            .sql("UPDATE person SET n = 7 WHERE id = 1; DELETE FROM person WHERE id = 2; INSERT INTO other VALUES (1)");
        assert_eq!(replica.rows_loaded_to_catch_up(), 1);
        source.sql("ALTER TABLE stuck ADD x int");
        replica.catch_up().exits(1);
        let shown = target.run(&[
            "SELECT id, n FROM person",
            "SELECT * FROM other",
            "SELECT task_status FROM `_veilflow_cdc_status`",
            "SELECT table_name FROM `_veilflow_cdc_suspended_tables`",
        ]);
        assert_eq!(shown, "(1, 7)\n(1,)\n('stopped',)\n('stuck',)");
        assert!(target.run(&["SHOW CREATE TABLE other"]).contains("SKEWED BY"));
    }
}
