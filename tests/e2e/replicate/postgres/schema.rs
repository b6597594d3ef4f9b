//! The objects of a replica beside its tables, and how they follow the source.

use super::{Database, PEOPLE, RULES, Replica, begun};
use crate::postgres::create_role;
use crate::postgres::gate::Background;
use crate::support::wait_until;

const SHOP: &str = "
    CREATE TABLE team (id int PRIMARY KEY);
    CREATE TABLE member (id int PRIMARY KEY, team int REFERENCES team ON DELETE CASCADE DEFERRABLE INITIALLY DEFERRED, n int);
    CREATE TABLE journal (id serial PRIMARY KEY, member int);
    CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN INSERT INTO journal (member) VALUES (NEW.id); RETURN NEW; END';
    CREATE TRIGGER note AFTER INSERT ON member FOR EACH ROW EXECUTE FUNCTION note();
    CREATE VIEW size AS SELECT team.id, count(member.id) FROM team LEFT JOIN member ON team = team.id GROUP BY 1;
    INSERT INTO team VALUES (1), (2); INSERT INTO member VALUES (1, 1, 1), (2, 2, 2)";

#[test]
fn keys_views_and_triggers_follow_and_act_only_on_the_applications_writes() {
    let (replica, source, target) = begun(SHOP, "");
    for change in [
        "INSERT INTO member VALUES (3, 1, 3); UPDATE team SET id = id",
        "CREATE VIEW large AS SELECT id FROM size WHERE count > 1",
        "ALTER TABLE member ALTER n TYPE bigint",
        "ALTER TABLE team ADD CHECK (id > 0); DELETE FROM team WHERE id = 2",
        "DROP VIEW large; ALTER TABLE journal ADD FOREIGN KEY (id) REFERENCES journal",
    ] {
        source.sql(change);
        replica.catch_up().exits(0);
        assert_eq!(
            target.dump(&["--schema-only", "--no-publications"]),
            source.dump(&["--schema-only", "--no-publications"]),
            "{change}"
        );
        source.agrees_with(&target, "TABLE member ORDER BY 1; TABLE journal ORDER BY 1; TABLE size ORDER BY 1");
    }
    assert_eq!(target.sql("INSERT INTO member VALUES (9, 1); SELECT id FROM journal WHERE member = 9"), "4");
    target.try_sql("INSERT INTO member VALUES (8, 8)").exits(3).says("foreign key");
}

#[test]
fn a_role_that_cannot_mute_keys_and_triggers_gets_none_and_is_told() {
    let (source, target) = (Database::with(SHOP), Database::new());
    create_role("plain_replica", "");
    target.sql(&format!("ALTER DATABASE {} OWNER TO plain_replica", target.name));
    let replica = Replica::new(&source.url(), &target.url_as("plain_replica"), "", "");
    replica.catch_up().exits(0).says("gets no foreign keys").says("note");
    source.sql("INSERT INTO member VALUES (3, 1, 3); UPDATE team SET id = id");
    replica.catch_up().exits(0);
    source.agrees_with(&target, "TABLE member ORDER BY 1; TABLE journal ORDER BY 1; TABLE size ORDER BY 1");
}

#[test]
fn a_column_comes_and_goes_without_a_load_unless_its_values_differ() {
    let rules = format!("unlisted: keep\n{RULES}");
    let (replica, source, _target) = begun(PEOPLE, &rules);
    for (change, loaded_rows) in [
        ("ALTER TABLE person ADD a text", 0),
        ("ALTER TABLE person ADD b int NOT NULL DEFAULT 3; ALTER TABLE person ALTER b DROP DEFAULT", 0),
        ("ALTER TABLE person DROP n; UPDATE person SET b = 4 WHERE id = 1", 0),
        ("ALTER TABLE person ADD c float8 DEFAULT random()", 2),
    ] {
        source.sql(change);
        assert_eq!(replica.rows_loaded_to_catch_up(), loaded_rows, "{change}");
        replica.equals_a_run_of(&rules);
    }
}

#[test]
fn a_table_that_is_being_loaded_holds_up_no_other_and_misses_no_change() {
    let (replica, source, target) = begun(PEOPLE, "");
    let reader = Background::session(&target, "BEGIN; TABLE person");
    wait_until("the read", || target.sql("SELECT count(*) FROM pg_locks WHERE relation = 'person'::regclass") == "1");
    source.sql("ALTER TABLE person ALTER n TYPE bigint");
    let _running = replica.start();
    wait_until("the load", || target.sql("SELECT task_status FROM _veilflow.cdc_status") == "loading");
    source.sql("INSERT INTO other VALUES (1); UPDATE person SET n = 9");
    wait_until("the other table's change", || target.sql("TABLE other") == "1");
    drop(reader);
    wait_until("the loaded table's change", || target.sql("SELECT sum(n) FROM person") == "18");
}

/// After each change, the replica has the schema of a fresh run, and gives the same answer to the query.
#[track_caller]
fn follows_with(options: &str, script: &str, changes: &[&str], query: &str) {
    let (source, target) = (Database::with(script), Database::new());
    let replica = Replica::new(&source.url(), &target.url(), options, "");
    replica.catch_up().exits(0);
    for change in changes {
        source.sql(change);
        replica.catch_up().exits(0);
        let fresh = Database::new();
        replica.folder.run(&format!("source: {}\ntarget: {{url: '{}'{options}}}", source.url(), fresh.url())).exits(0);
        assert_eq!(target.dump(&["--schema-only"]), fresh.dump(&["--schema-only"]), "{change}");
        fresh.agrees_with(&target, query);
    }
}

#[track_caller]
fn follows(script: &str, changes: &[&str], query: &str) {
    follows_with("", script, changes, query);
}

#[test]
fn keys_keep_their_options_and_views_arrive_under_new_names() {
    for options in ["", ", map: {u: person}", ", column_map: {tag.name: label, doc.id: did}"] {
        follows_with(
            options,
            "CREATE TABLE u (tenant int, id int, PRIMARY KEY (tenant, id)); CREATE TABLE tag (id int PRIMARY KEY, name text);
             CREATE TABLE doc (id int PRIMARY KEY, tenant int, u int, FOREIGN KEY (tenant, u) REFERENCES u MATCH FULL ON DELETE SET NULL (u))",
            &["CREATE VIEW v AS SELECT name FROM u, tag, doc", "ALTER TABLE doc ADD CHECK (id > 0)"],
            "TABLE v",
        );
    }
}

#[test]
fn tables_that_inherit_stay_together() {
    follows(
        "CREATE TABLE p (id int PRIMARY KEY); CREATE TABLE c (z int, PRIMARY KEY (id)) INHERITS (p); INSERT INTO c VALUES (1, 1)",
        &["ALTER TABLE c ALTER z TYPE bigint", "ALTER TABLE p ADD CHECK (id > 0)", "ALTER TABLE c NO INHERIT p"],
        "SELECT count(*) FROM p",
    );
}

#[test]
fn a_partition_keeps_the_foreign_keys_that_it_alone_has() {
    follows(
        "CREATE TABLE c (id int PRIMARY KEY); CREATE TABLE p (id int PRIMARY KEY, c int) PARTITION BY LIST (id);
         CREATE TABLE p1 PARTITION OF p FOR VALUES IN (1); CREATE TABLE p2 PARTITION OF p DEFAULT;
         ALTER TABLE p1 ADD FOREIGN KEY (c) REFERENCES c; CREATE UNIQUE INDEX ON p2 (c);
         CREATE TABLE r (id int PRIMARY KEY REFERENCES p2 (c))",
        &[
            "INSERT INTO p VALUES (2, 7)",
            "ALTER TABLE c ADD CHECK (id > 0)",
            "ALTER TABLE p1 DROP CONSTRAINT p1_c_fkey",
        ],
        "TABLE p",
    );
}

#[test]
fn materialized_views_are_refreshed() {
    follows(
        "CREATE TABLE t (id int PRIMARY KEY); CREATE MATERIALIZED VIEW total AS SELECT sum(id) FROM t;
         CREATE MATERIALIZED VIEW twice AS SELECT 2 * sum FROM total",
        &["INSERT INTO t VALUES (1)", "ALTER TABLE t ADD CHECK (id > 0); DROP MATERIALIZED VIEW twice; DELETE FROM t"],
        "TABLE total",
    );
}

const ENUM: &str = "CREATE TYPE faith AS ENUM ('canary'); CREATE TABLE t (id int PRIMARY KEY, f faith); INSERT INTO t VALUES (1, 'canary')";

#[test]
fn a_renamed_or_dropped_type_leaves_nothing_behind() {
    follows(ENUM, &["ALTER TYPE faith RENAME TO creed", "ALTER TABLE t DROP f", "DROP TYPE creed"], "TABLE t");
}

#[test]
fn a_new_rule_for_an_enum_removes_its_labels() {
    let (replica, _source, target) = begun(ENUM, "");
    replica.set("mask: {t.f: format_preserving}");
    replica.catch_up().exits(0);
    assert!(!target.dump(&[]).contains("canary"));
}

#[test]
fn a_table_waits_while_a_column_lacks_the_rule_that_it_had_or_needs() {
    let rules = "mask: {p.id: format_preserving, p.email: email}";
    let (replica, source, target) = begun(
        "CREATE TABLE p (id int PRIMARY KEY, email text, low text GENERATED ALWAYS AS (lower(email)) STORED);
         CREATE TABLE c (id int PRIMARY KEY, p int CONSTRAINT fk REFERENCES p); INSERT INTO p VALUES (1001, 'canary@example.org');
         INSERT INTO c VALUES (1, 1001)",
        rules,
    );
    for (change, message, remedy) in [
        ("ALTER TABLE c DROP CONSTRAINT fk", "c.p was masked", "ALTER TABLE c ADD FOREIGN KEY (p) REFERENCES p"),
        ("ALTER TABLE c ADD passing int", "c.passing is new", "ALTER TABLE c DROP passing"),
        ("ALTER TABLE p ALTER low DROP EXPRESSION", "p.low was masked", "ALTER TABLE p DROP low"),
    ] {
        source.sql(change);
        replica.catch_up().exits(1).says(message);
        assert!(!target.dump(&["--data-only"]).contains("canary"));
        source.sql(&format!("{remedy}; UPDATE c SET id = id + 1"));
        replica.catch_up().exits(0);
        source.agrees_with(&target, "SELECT c.id FROM c JOIN p ON p.id = c.p");
    }
}

#[test]
fn a_partial_backup_is_left_out_and_a_table_with_common_names_is_not() {
    let (replica, source, target) = begun(
        "CREATE TABLE deal (id int PRIMARY KEY, code text, a int, b int); CREATE TABLE firm (id int PRIMARY KEY, code text, n int);
         INSERT INTO deal VALUES (1, 'canary')",
        "mask: {deal.code: hash, firm.code: hash}\nunlisted: keep",
    );
    source.sql("CREATE TABLE fee (id int PRIMARY KEY, code text, n int, net int, gross int)");
    replica.catch_up().exits(0);
    source.sql("CREATE TABLE deal_bak AS SELECT id, code FROM deal; ALTER TABLE deal_bak ADD PRIMARY KEY (id)");
    replica.catch_up().exits(1).says("working copy of deal");
    assert!(!target.dump(&[]).contains("canary"));
}

#[test]
fn a_default_that_came_without_a_load_can_go_again() {
    follows(
        "CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)",
        &[
            "ALTER TABLE t ADD x int DEFAULT 3; CREATE VIEW v AS SELECT x FROM t",
            "ALTER TABLE t DROP x CASCADE",
            "ALTER TABLE t ADD y int DEFAULT 3",
            "ALTER TABLE t ALTER y DROP DEFAULT",
        ],
        "TABLE t",
    );
}

const VIEWED: &str = "CREATE TABLE other (id int PRIMARY KEY); CREATE TABLE t (id int PRIMARY KEY, a text);
    INSERT INTO t VALUES (1, 'canary1'), (2, 'canary2'); CREATE MATERIALIZED VIEW m AS TABLE t; CREATE UNIQUE INDEX ON m (a)";

#[test]
fn a_materialized_view_that_cannot_be_refreshed_is_emptied_and_counts_as_suspended() {
    let (replica, _source, target) = begun(VIEWED, "");
    replica.set("mask: {t.a: {policy: constant, value: x}}");
    replica.catch_up().exits(1).says("m is suspended");
    target.try_sql("TABLE m").exits(3).says("not been populated");
}

#[test]
fn a_table_that_the_flow_no_longer_includes_is_dropped() {
    let (replica, source, target) = begun(VIEWED, "");
    replica.set("access: {skip: [t]}");
    replica.catch_up().exits(0).says("no longer includes");
    assert_eq!(target.sql("SELECT to_regclass('t'), to_regclass('m')"), "|");
    replica.set("");
    replica.catch_up().exits(0);
    source.agrees_with(&target, "TABLE m ORDER BY 1");
}

#[test]
fn a_table_that_succeeds_a_masked_one_does_not_show_what_that_one_hid() {
    for change in [
        "CREATE TABLE o2 (LIKE o INCLUDING ALL); INSERT INTO o2 TABLE o; DROP TABLE o; ALTER TABLE o2 RENAME TO o",
        "ALTER TABLE o DETACH PARTITION o1; ALTER TABLE o1 DROP CONSTRAINT fk; DROP TABLE o",
    ] {
        let (replica, source, target) = begun(
            "CREATE TABLE u (id int PRIMARY KEY); CREATE TABLE o (id int PRIMARY KEY, u int CONSTRAINT fk REFERENCES u) PARTITION BY LIST (id);
             CREATE TABLE o1 PARTITION OF o DEFAULT; INSERT INTO u VALUES (123456); INSERT INTO o VALUES (1, 123456)",
            "mask: {u.id: format_preserving}",
        );
        source.sql(change);
        replica.catch_up().exits(1).says(".u was masked");
        assert!(!target.dump(&[]).contains("123456"));
    }
}
