//! What an edit of the flow does to a replica, and what becomes of other people's objects in it.

use super::{Database, Replica, begun};

const SECRETS: &str = "CREATE TABLE t (id int PRIMARY KEY, a text); CREATE TABLE k (id int PRIMARY KEY);
                       INSERT INTO t SELECT g, 'canary' || g % 2 FROM generate_series(1, 30) g";

impl Replica {
    fn set_target_options(&mut self, options: &str, rest: &str) {
        self.target.0 = format!("{{url: '{}'{options}}}", self.target.1);
        self.set(rest);
    }

    fn has_canary_in(&self, pattern: &str) -> bool {
        let files = format!("(file for file in pathlib.Path().glob('{pattern}') if file.is_file())");
        self.folder.python(&format!("import pathlib\nprint(any(b'canary' in file.read_bytes() for file in {files}))"))
            == "True"
    }
}

#[test]
fn a_newly_hidden_column_leaves_nothing_in_rows_statistics_or_views() {
    for (options, rest) in [
        ("", "mask: {t.a: hash}"),
        (", exclude: [t.a]", ""),
        ("", "access: {exclude: [t.a], exclude_columns_on_create: true}"),
    ] {
        let (mut replica, _source, target) =
            begun(&format!("{SECRETS}; CREATE VIEW v AS SELECT a FROM t JOIN k USING (id)"), "");
        target.sql("ANALYZE");
        replica.set_target_options(options, rest);
        replica.catch_up().exits(0);
        let left = target.sql("TABLE t; SELECT most_common_vals FROM pg_stats WHERE tablename = 't'");
        assert!(!left.contains("canary"), "{options}{rest}");
    }
}

#[test]
fn files_keep_no_value_that_an_edit_hides() {
    let delta = ", compression: none, format: delta";
    let renaming = format!("{delta}, column_map: {{t.a: b}}");
    for (target, [before, after], rest, files) in [
        ("out.db", ["", ""], "access: {skip: [t]}", "out.db*"),
        ("log", [", compression: none"; 2], "access: {skip: [t]}", "log/**/*"),
        ("log", [", compression: none"; 2], "mask: {t.a: hash}", "log/**/*"),
        ("lake", [delta, &renaming], "mask: {t.a: hash}", "lake/**/*"),
    ] {
        let source = Database::with(SECRETS);
        let mut replica = Replica::new(&source.url(), target, before, "");
        replica.catch_up().exits(0);
        assert!(replica.has_canary_in(files));
        replica.set_target_options(after, rest);
        replica.catch_up().exits(0);
        assert!(!replica.has_canary_in(files), "{target} {rest}");
    }
}

#[test]
fn settings_that_a_replica_cannot_follow_are_refused() {
    let source = Database::with(SECRETS);
    let mut replica = Replica::new(&source.url(), "lake", ", format: delta", "");
    replica.catch_up().exits(0);
    for (options, message) in [("", "`format` has changed"), (", format: delta, follow_schema: false", "cannot keep")] {
        replica.set_target_options(options, "");
        replica.catch_up().exits(2).says(message);
    }
}

#[test]
fn what_others_have_made_is_not_replaced_by_the_sources_object_of_that_name() {
    let (replica, source, target) = begun(SECRETS, "");
    target.sql("CREATE TABLE a AS SELECT 'mine' z; CREATE TABLE b AS TABLE a; CREATE TABLE c AS TABLE a; CREATE VIEW d AS TABLE a");
    source.sql("CREATE TABLE a (id int PRIMARY KEY); ALTER TABLE k RENAME TO b; CREATE VIEW c AS TABLE t; CREATE VIEW d AS TABLE t");
    replica.catch_up().exits(1).says("did not make");
    source.sql("DROP TABLE a, b; DROP VIEW c, d");
    replica.catch_up().exits(0);
    assert_eq!(target.sql("TABLE a; TABLE b; TABLE c; TABLE d"), "mine\nmine\nmine\nmine");
}

#[test]
fn a_run_may_not_write_to_a_replicas_tables_until_the_replica_is_removed() {
    let database = Database::new();
    for (target, options) in [(&*database.url(), ""), ("out.db", ""), ("lake", ", format: delta")] {
        let source = Database::with(SECRETS);
        let replica = Replica::new(&source.url(), target, options, "mask: {t.a: hash}");
        replica.catch_up().exits(0);
        let flow = format!("source: {}\ntarget: {{url: '{target}', mode: replace{options}}}\n", source.url());
        replica.folder.write("run.yaml", flow);
        replica.folder.veilflow(&["run", "run.yaml"]).exits(2).says("belongs to a replica");
        replica.with(&["--remove"]).exits(0);
        replica.folder.veilflow(&["run", "run.yaml"]).exits(0);
    }
}

#[test]
fn a_table_whose_rows_a_pattern_hid_stays_out_after_a_rename_and_an_edit() {
    for section in ["skip", "empty"] {
        let flow = format!("access: {{{section}: ['t*']}}");
        let (replica, source, target) = begun(&format!("{SECRETS}; CREATE TABLE t2 (z int PRIMARY KEY)"), &flow);
        source.sql("ALTER TABLE t RENAME TO events");
        replica.catch_up().exits(0);
        replica.set(&format!("{flow}\nreplicate: {{interval: 1s}}"));
        replica.catch_up().exits(1).says("when it was called t");
        assert!(!target.dump(&[]).contains("canary"), "{section}");
        replica.with(&["--until-caught-up", "--resume-table", "events"]).exits(0);
        assert_eq!(target.sql("SELECT count(*) FROM events"), "30");
    }
}

#[test]
fn a_table_that_leaves_the_flow_takes_its_large_objects_with_it() {
    let script = "CREATE TABLE t (id int PRIMARY KEY, body oid); CREATE TABLE k (id int PRIMARY KEY, logo oid);
                  INSERT INTO t SELECT g, lo_from_bytea(0, 'canary') FROM generate_series(1, 2) g;
                  INSERT INTO k SELECT * FROM t WHERE id = 1";
    let (replica, _source, target) = begun(script, "");
    replica.set("access: {skip: [t]}");
    replica.catch_up().exits(0);
    assert_eq!(target.sql("SELECT array_agg(oid) = (SELECT array_agg(logo) FROM k) FROM pg_largeobject_metadata"), "t");
}

#[test]
fn a_flow_with_none_of_the_replicas_tables_is_not_taken_for_an_edit() {
    let (replica, _source, target) = begun(SECRETS, "access: {skip: [k]}");
    replica.set("access: {skip: [t]}");
    replica.catch_up().exits(2).says("a replica of other tables");
    assert_eq!(target.sql("SELECT count(*) FROM t"), "30");
}
