//! Columns and paths with no rule, under the default of `unlisted: check`.

use crate::fixtures::TARGETS;
use crate::support::Folder;

const ENDS: &str = "source: in.db\ntarget: out.db\n";

#[test]
fn a_new_column_of_emails_stops_the_run_and_the_line_that_it_prints_cures_it() {
    let folder =
        Folder::with_database("CREATE TABLE t (id INTEGER PRIMARY KEY, code TEXT); INSERT INTO t VALUES (1, 'ab')");
    let flow = format!("{ENDS}mask:\n  t.code: redact\n");
    folder.write("flow.yaml", &flow);
    folder.veilflow(&["plan", "flow.yaml"]).exits(0);
    folder.execute("in.db", "ALTER TABLE t ADD c2 TEXT; UPDATE t SET c2 = 'canary@example.org'");
    folder
        .run(&flow)
        .exits(2)
        .says("t.c2 has no rule")
        .says("add `t.c2: {policy: email, domain: reserved}` under `mask`")
        .hides("canary");
    assert_eq!(folder.entries("."), ["flow.yaml", "in.db"]);
    folder.run(&format!("{flow}  t.c2: {{policy: email, domain: reserved}}\n")).exits(0);
    assert!(!folder.holds_text("out.db", "canary"));
}

#[test]
fn names_content_and_containers_are_all_reported_together() {
    let folder = Folder::with_database(
        r#"CREATE TABLE t (id INTEGER, apiKey TEXT, Geburtsdatum DATE, lat REAL, c1 TEXT, c2 BLOB, c3 JSON, c4 TEXT, c5, size TEXT);
           INSERT INTO t VALUES (1, NULL, NULL, NULL, 'GB82 WEST 1234 5698 7654 32', x'00', '{"surname": "Canary"}',
                                 'she said that it was not her fault at all', 'canary@example.org', 'XL')"#,
    );
    let refused = folder.run(&format!("{ENDS}mask:\n")).exits(2).hides("t.size").hides("t.id").hides("canary");
    for column in ["apiKey", "Geburtsdatum", "lat", "c1", "c2", "c3", "c4", "c5"] {
        assert!(refused.stderr.contains(&format!("t.{column} has no rule")), "{column}: {}", refused.stderr);
    }
    folder.run(ENDS).exits(0);
}

#[test]
fn an_address_that_the_sample_missed_fails_the_run() {
    let folder = Folder::with_database(
        "CREATE TABLE t (id INTEGER PRIMARY KEY, c1 TEXT);
         WITH RECURSIVE counter(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM counter WHERE n < 5000)
         INSERT INTO t SELECT n, iif(n = 2501, 'canary@example.org', 'x') FROM counter",
    );
    for target in TARGETS {
        folder
            .run(&format!("source: in.db\ntarget: {target}\nmask:\n"))
            .exits(1)
            .says("t.c1 has no rule")
            .hides("canary");
    }
    assert!(folder.entries(".").iter().all(|name| name == "in.db" || !folder.holds_text(name, "canary")));
}

#[test]
fn a_new_json_path_stops_the_run_before_or_during_it() {
    let flow = format!("{ENDS}mask:\n  t.doc: {{policy: json, paths: {{to: email}}}}");
    for (row, code) in [(1, 2), (62501, 1)] {
        let folder = Folder::with_database(&format!(
            r#"CREATE TABLE t (id INTEGER PRIMARY KEY, doc JSON);
               WITH RECURSIVE counter(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM counter WHERE n < 120000)
               INSERT INTO t SELECT n, iif(n = {row}, '{{"new": {{"surname": "Canary"}}}}', '{{"to": "a@b.org"}}') FROM counter"#
        ));
        folder.run(&flow).exits(code).says("t.doc").says("`new.surname`").hides("Canary");
        folder.run(&flow.replace("to: email", "to: email, new.surname: last_name")).exits(0);
        assert!(!folder.holds_text("out.db", "Canary"));
    }
}

#[test]
fn a_json_path_is_checked_under_a_list_of_rules_too() {
    let folder = Folder::with_database(
        r#"CREATE TABLE t (id INTEGER, doc JSON); INSERT INTO t VALUES (1, '{"password": "canary"}')"#,
    );
    let outcome = folder.run(&format!("{ENDS}mask:\n  t.doc: [{{policy: set_null, when: id = 2}}, json]"));
    assert_ne!(outcome.says("`password`").hides("canary").code, Some(0));
}

#[test]
fn a_column_that_is_generated_from_an_unlisted_one_is_checked_itself() {
    let folder = Folder::with_database(
        "CREATE TABLE t (a TEXT, b TEXT, c TEXT AS (a || '@' || b)); INSERT INTO t VALUES ('canary', 'example.org')",
    );
    folder.run("source: in.db\ntarget: out\nmask:\n").exits(2).says("t.c has no rule");
}
