//! Partition folders, and Delta tables, judged by DuckDB and by delta-rs.

use crate::support::Folder;

const SALES: &str = "CREATE TABLE sale(id integer PRIMARY KEY, land text, day date, v text);
                     INSERT INTO sale VALUES (1, 'PT', '2024-01-01', 'a'), (2, 'a/b=c %é', '2024-01-01', 'b'), (3, NULL, '2024-01-02', 'c');
                     CREATE TABLE other(id integer PRIMARY KEY); INSERT INTO other VALUES (1)";

#[test]
fn partition_folders_are_written_merged_into_and_read() {
    let folder = Folder::with_database(SALES);
    let flow = "source: in.db\ntarget: {url: out, mode: merge, partition_by: [land, sale.day]}";
    folder.run_with(flow, &["--verify"]).exits(0);
    folder.execute("in.db", "UPDATE sale SET land = 'SE' WHERE id = 1");
    folder.run_with(flow, &["--verify"]).exits(0);
    let found = folder.duckdb("SELECT id, nullif(land, '__HIVE_DEFAULT_PARTITION__'), day, v FROM read_parquet('out/sale/**/*.parquet', hive_partitioning = true) ORDER BY 1");
    assert_eq!(found, "1|SE|2024-01-01|a\n2|a/b=c %é|2024-01-01|b\n3||2024-01-02|c");
    // The folder of one table has no manifest.
    folder.copy("out/sale", "back.db", "");
    let query = "SELECT id, quote(land), day, v FROM sale ORDER BY 1";
    assert_eq!(folder.select("back.db", query), folder.select("in.db", query));
    folder.run("source: in.db\ntarget: {url: out, mode: append}").exits(2).says("other partitions");
    folder.run("source: in.db\ntarget: {url: other.db, partition_by: land}").exits(2).says("is for folders");
}

const READ: &str = "from deltalake import DeltaTable\ntable = DeltaTable('lake/sale')\n\
                    print(table.version(), sorted((own['id'], own['land'], own['v']) for own in table.to_pyarrow_table().to_pylist()), flush=True)\nimport os; os._exit(0)";

#[test]
fn each_run_is_one_commit_that_another_reader_sees() {
    let folder = Folder::with_database(SALES);
    let flow = "source: in.db\ntarget: {url: lake, format: delta, mode: merge, partition_by: land}";
    folder.run(flow).exits(0).says("one by one");
    folder.execute(
        "in.db",
        "DELETE FROM sale WHERE id > 1; UPDATE sale SET v = 'new'; INSERT INTO sale VALUES (4, 'SE', NULL, 'd')",
    );
    folder.run_into("moving=kill", flow, &[]);
    folder.run(flow).exits(0);
    assert_eq!(folder.python(READ), "1 [(1, 'PT', 'new'), (2, 'a/b=c %é', 'b'), (3, None, 'c'), (4, 'SE', 'd')]");
}

#[test]
fn another_writers_table_is_read_at_its_latest_version_and_its_commit_is_not_lost() {
    let folder = Folder::new();
    let python = |script: &str| {
        folder.python(&format!(
            "import os, pyarrow as pa\nfrom deltalake import DeltaTable, write_deltalake as write\n\
             rows = lambda id, **more: pa.table({{'id': [id], 'land': ['PT'], **more}})\n{script}\nos._exit(0)"
        ))
    };
    python(
        "write('lake/sale', rows(1), partition_by=['land'])\nwrite('lake/sale', rows(2), mode='append')\nDeltaTable('lake/sale').create_checkpoint()\n\
         DeltaTable('lake/sale').delete('id = 1')\nwrite('lake/sale', rows(3, v=['late']), mode='append', schema_mode='merge')",
    );
    folder.copy("lake/sale", "out.db", "");
    assert_eq!(folder.select("out.db", "SELECT id, land, quote(v) FROM sale ORDER BY 1"), "2|PT|NULL\n3|PT|'late'");
    let paused = folder.pause_at("moving", "source: out.db\ntarget: {url: lake, format: delta, mode: replace}", &[]);
    python("write('lake/sale', rows(9, v=['theirs']), mode='append')");
    paused.go_on().exits(1).says("another writer");
    assert_eq!(folder.python(READ), "4 [(2, 'PT', None), (3, 'PT', 'late'), (9, 'PT', 'theirs')]");
}

#[test]
fn no_target_is_a_file_of_a_delta_log() {
    let folder = Folder::new();
    folder.write("t.csv", "a\n1\n");
    folder
        .run("source: t.csv\ntarget: lake/t/_delta_log/00000000000000000000.json")
        .exits(2)
        .says("describes a folder");
}
