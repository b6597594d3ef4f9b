//! Flows for a team: included files, and the newest rows.

use super::{sqlite_with, values};

const TABLES: &str =
    "CREATE TABLE t (id INTEGER PRIMARY KEY, a text, b text, day int); CREATE TABLE one (x); CREATE TABLE two (x);
    INSERT INTO t VALUES (1, 'a', 'b', 5), (2, 'a', 'b', NULL), (3, 'a', 'b', 9), (4, 'a', 'b', 5)";

#[test]
fn included_rules_apply_unless_the_flow_has_its_own() {
    let folder = sqlite_with(TABLES);
    std::fs::create_dir(folder.path("team")).unwrap();
    folder.write(
        "team/rules.yaml",
        "include: base.yaml\nmask: {t.a: {policy: constant, value: team}, t.b: {policy: constant, value: team}}",
    );
    folder.write("team/base.yaml", "include: rules.yaml\naccess: {skip: one}\nunlisted: keep\nmask: {t.a: set_null}");
    folder.copy(
        "in.db",
        "out.db",
        "include: team/rules.yaml\naccess: {skip: [two]}\nmask: {t.b: {policy: constant, value: mine}}",
    );
    assert_eq!(values(&folder, "out.db", "SELECT DISTINCT a || ' ' || b FROM t"), "team mine");
    assert_eq!(values(&folder, "out.db", "SELECT name FROM sqlite_schema WHERE name NOT LIKE '%veilflow%'"), "t");
}

#[test]
fn an_included_keep_does_not_override_the_flows_pattern() {
    let folder = sqlite_with(TABLES);
    folder.write("rules.yaml", "mask: {t.a: keep, t.b: redact}\nunlisted: keep");
    folder.write("empty.yaml", "# Nothing yet.");
    folder.copy("in.db", "out.db", "include: [rules.yaml, empty.yaml]\nmask: {'*.a': set_null, T.B: set_null}");
    assert_eq!(values(&folder, "out.db", "SELECT count(a) + count(b) FROM t"), "0");
}

#[test]
fn an_error_names_the_included_file() {
    let folder = sqlite_with(TABLES);
    let run = || folder.run("source: in.db\ntarget: out.db\ninclude: rules.yaml").exits(2);
    run().says("cannot read").says("flow.yaml:3:10");
    folder.write("rules.yaml", "target: elsewhere.db\nmask:\n  t.a: emial");
    run().says("rules.yaml:1:1").says("rules.yaml:3:8");
}

#[test]
fn order_by_picks_the_newest_rows_with_nulls_last() {
    let folder = sqlite_with(TABLES);
    folder.copy("in.db", "files", "");
    for source in ["in.db", "files"] {
        for (order, expected) in [("day desc", "1 3"), ("day", "1 4"), ("[day DESC, id desc]", "3 4")] {
            folder.copy(
                source,
                "{url: out.db, mode: replace}",
                &format!("access: {{start: {{t: {{limit: 2, order_by: {order}}}}}}}"),
            );
            assert_eq!(values(&folder, "out.db", "SELECT id FROM t"), expected, "{order}");
        }
    }
    folder.run("source: in.db\ntarget: x.db\naccess: {start: {t: {limit: 1, order_by: dya}}}").exits(2).says("dya");
}
