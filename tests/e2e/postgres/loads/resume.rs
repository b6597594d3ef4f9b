//! `--resume` reuses what is provably still right.

use super::flow;
use crate::loads::reused_chunks;
use crate::postgres::Database;
use crate::support::Folder;

/// `parent` is read first, in three chunks.
const SOURCE: &str = "
    CREATE TABLE parent(id serial PRIMARY KEY, v text) WITH (fillfactor = 10, autovacuum_enabled = false);
    CREATE TABLE child(parent int REFERENCES parent);
    INSERT INTO parent (v) SELECT repeat('x', 700) FROM generate_series(1, 2500); INSERT INTO child VALUES (1); ANALYZE";

fn killed_at(point: &str, source: &Database, target: &Database) -> (Folder, String) {
    let folder = Folder::new();
    let flow = flow(source, &target.url(), "mode: replace") + "mask: {parent.v: redact}";
    folder.run_into(&format!("{point}=kill"), &flow, &["--threads", "1"]);
    (folder, flow)
}

#[track_caller]
fn resumed((folder, flow): (Folder, String)) -> u64 {
    reused_chunks(&folder.run_with(&flow, &["--threads", "1", "--resume", "--verify"]).exits(0).json())
}

#[test]
fn finished_chunks_are_reused_for_new_tables_and_for_old() {
    let source = Database::with(SOURCE);
    let target = Database::new();
    assert_eq!(resumed(killed_at("chunk:2", &source, &target)), 2);
    assert_eq!(resumed(killed_at("chunk:2", &source, &target)), 2);
    let target = Database::new();
    assert_eq!(resumed(killed_at("committing", &source, &target)), 4);
    assert_eq!((target.schema(), target.has_leftovers()), (source.schema(), false));
}

#[test]
fn any_change_to_a_finished_chunk_has_its_table_copied_again() {
    let source = Database::with(SOURCE);
    for change in ["UPDATE parent SET v = 'y' WHERE id = 5", "DELETE FROM parent WHERE id = 6", "VACUUM FULL parent"] {
        let target = Database::new();
        let killed = killed_at("sealed", &source, &target);
        source.sql(change);
        assert_eq!(resumed(killed), 1, "{change}");
    }
}

#[test]
fn a_new_snapshot_has_its_keys_checked_again_and_another_key_is_refused() {
    let source = Database::with(SOURCE);
    let target = Database::new();
    let (folder, flow) = killed_at("chunk:3", &source, &target);
    folder.write("other.key", "k".repeat(32));
    folder.run_with(&flow, &["--resume", "--key-file", "other.key"]).exits(2).says("another key");
    source.sql("INSERT INTO parent VALUES (-1); INSERT INTO child VALUES (-1)");
    folder.run_with(&flow, &["--threads", "1", "--resume", "--new-snapshot"]).exits(1).says("child_parent_fkey");
    folder.run_with(&flow, &["--verify"]).exits(0);
}
