//! PostgreSQL to PostgreSQL carries the schema.

use super::{EVERY_OBJECT, flow, pg_dump};
use crate::postgres::{Database, assert_same_lines};
use crate::support::Folder;

#[track_caller]
fn copies_as_pg_dump_does(source: &Database) -> Database {
    let ours = Database::new();
    let theirs = Database::with(&pg_dump(&source.url(), &[]));
    for mode in ["mode: create", "mode: replace"] {
        let outcome = Folder::new().run(&flow(source, &ours.url(), mode)).exits(0);
        assert_eq!(outcome.stderr.matches("warning").count(), 0, "{}", outcome.stderr);
        assert_same_lines(&theirs.schema(), &ours.schema(), mode);
        for table in
            source.sql("SELECT oid::regclass FROM pg_class WHERE relkind IN ('r', 'S') AND oid > 16384").lines()
        {
            let is_sequence =
                source.sql(&format!("SELECT count(*) FROM pg_sequence WHERE seqrelid = '{table}'::regclass")) == "1";
            source.has_same_rows(
                &ours,
                &format!("(SELECT {} FROM ONLY {table})", if is_sequence { "last_value, is_called" } else { "*" }),
            );
        }
    }
    assert!(!ours.has_leftovers());
    ours
}

#[test]
fn every_kind_of_object_arrives() {
    let source = Database::with(EVERY_OBJECT);
    let copy = copies_as_pg_dump_does(&source);
    source.agrees_with(&copy, "SELECT md5(lo_get(photo)) FROM customer ORDER BY id; TABLE a_grand_total");
    assert_eq!(copy.sql("SELECT count(*), nextval('ticket_no') FROM pg_largeobject_metadata"), "2|715");
}

mod samples {
    #[test]
    fn pagila_arrives() {
        super::copies_as_pg_dump_does(&crate::postgres::samples::pagila());
    }
}

#[test]
fn an_owner_who_is_no_superuser_can_copy_it_all() {
    let source = Database::with(EVERY_OBJECT);
    let target = Database::new();
    let url = target.owned_with("");
    for mode in ["create", "replace", "merge"] {
        let access = if mode == "merge" { "access: {tables: [customer, Order, event]}" } else { "" };
        Folder::new().run(&(flow(&source, &url, &format!("mode: {mode}")) + access)).exits(0);
    }
    assert_same_lines(&Database::with(&pg_dump(&source.url(), &[])).schema(), &target.schema(), "the schema");
    source.has_same_rows(&target, "log");
}

#[test]
fn views_show_masked_values_and_sequences_pass_masked_keys() {
    let source = Database::with(EVERY_OBJECT);
    let target = Database::new();
    let mask = "mask: {customer.email: email, customer.id: format_preserving, customer.bio: redact, customer.photo: set_null}\nunlisted: keep";
    let outcome = Folder::new().run(&(flow(&source, &target.url(), "") + mask)).exits(0);
    outcome.says("masking customer.email may break the check has_at").says("may break the exclusion constraint");
    assert_eq!(target.sql("SELECT count(*), count(*) FILTER (WHERE email::text ~* 'ann@|bob@') FROM totals"), "2|0");
    assert_eq!(
        target.sql("SELECT count(*) FROM customer WHERE search @@ 'dog'; SELECT count(*) FROM pg_largeobject_metadata"),
        "0\n0"
    );
    assert_eq!(target.sql("SELECT nextval('customer_id_seq') > max(id) FROM customer"), "t");
}

#[test]
fn a_large_object_needs_a_rule() {
    let source = Database::with("CREATE TABLE t AS SELECT 1 AS n, lo_from_bytea(0, 'secret') AS scan");
    Folder::new().run(&(flow(&source, "out", "") + "mask: {t.n: keep}")).exits(2).says("t.scan has no rule");
}

#[test]
fn the_bounds_of_a_masked_partition_key_are_left_out() {
    let source = Database::with(
        "CREATE TABLE t(k int, v text) PARTITION BY RANGE (k); CREATE TABLE t1 PARTITION OF t FOR VALUES FROM (0) TO (50);
         CREATE TABLE t2 PARTITION OF t DEFAULT; INSERT INTO t SELECT g, 'a' FROM generate_series(10, 49) g",
    );
    let target = Database::new();
    Folder::new()
        .run(&(flow(&source, &target.url(), "") + "mask: {t.k: format_preserving}"))
        .exits(0)
        .says("created with no partitions");
    assert_eq!(target.sql("SELECT count(*), to_regclass('t1') IS NULL FROM t"), "40|t");
    Folder::new()
        .run(&(flow(&source, &Database::new().url(), "") + "access: {exclude: [t.k]}"))
        .exits(2)
        .says("partitioned by it");
}

#[test]
fn a_free_sequence_keeps_its_place_when_a_schema_is_skipped() {
    let source = Database::with(
        "CREATE SCHEMA scratch; CREATE TABLE scratch.junk(n int); CREATE FUNCTION scratch.f() RETURNS int RETURN 1;
         CREATE TABLE t(n int); CREATE SEQUENCE ticket_no; SELECT setval('ticket_no', 700)",
    );
    let target = Database::new();
    Folder::new()
        .run(&(flow(&source, &target.url(), "") + "access: {skip: [scratch.*]}"))
        .exits(0)
        .says("function scratch.f");
    assert_eq!(target.sql("SELECT nextval('ticket_no'), to_regnamespace('scratch')"), "701|");
}

#[test]
fn plan_lists_what_needs_something_left_out() {
    let source = Database::with(EVERY_OBJECT);
    let target = Database::new();
    let folder = Folder::new();
    source.sql("CREATE PUBLICATION everything");
    let access = "access: {tables: [customer, kid, holder], exclude: [customer.mood, customer.bio], exclude_columns_on_create: true}";
    folder.write("flow.yaml", flow(&source, &target.url(), "") + access);
    let mut plan = folder.veilflow(&["plan", "flow.yaml"]).exits(0);
    let listed = [
        "view spending",
        "materialized view a_grand_total",
        "happy",
        "index by_name",
        "index by_trigram",
        "statistics together",
        "function tidy",
        "publication everything",
        "foreign key from customer",
        "kid does not inherit",
        "holder.whole cannot keep",
    ];
    for name in listed {
        plan = plan.says(name);
    }
    target.is_untouched();
    folder.veilflow(&["run", "flow.yaml"]).exits(0);
    assert_eq!(
        target.sql("SELECT count(*) FROM customer; TABLE kid; SELECT whole ->> 'note' FROM holder"),
        "2\n2|b|0\na"
    );
}

#[test]
fn schema_and_map_move_and_rename_beside_an_earlier_copy() {
    let source = Database::with(EVERY_OBJECT);
    let target = Database::new();
    let folder = Folder::new();
    folder.run(&flow(&source, &target.url(), "")).exits(0);
    let first = pg_dump(&target.url(), &["--schema=public"]);
    let settings = "schema: stage, map: {customer: client}, column_map: {customer.id: no, base.note: remark, event.day: at}, exclude: [holder]";
    folder.run(&flow(&source, &target.url(), settings)).exits(2).says("create_schema");
    folder
        .run(&flow(&source, &target.url(), "schema: no, column_map: {customer.email: mail}"))
        .says("function customer may name email");
    for mode in ["create", "replace"] {
        folder
            .run_with(
                &flow(&source, &target.url(), &format!("{settings}, create_schema: true, mode: {mode}")),
                &["--verify"],
            )
            .exits(0);
    }
    let added = "INSERT INTO stage.client (email) VALUES ('c@d'); SELECT count(*) FROM stage.happy; SELECT count(*) FROM stage.log;
                 SELECT remark FROM stage.kid; SELECT max(at) FROM stage.event_other";
    assert_eq!(target.sql(added), "3\n2\nb\n2022-01-01");
    assert_same_lines(&first, &pg_dump(&target.url(), &["--schema=public"]), "the first copy");
}

#[test]
fn a_second_copy_in_one_schema_gets_keys_and_sequences_of_its_own() {
    let source = Database::with("CREATE TABLE t(id serial PRIMARY KEY); INSERT INTO t DEFAULT VALUES");
    let target = Database::new();
    Folder::new().run(&flow(&source, &target.url(), "")).exits(0);
    Folder::new().run(&flow(&source, &target.url(), "map: {t: u}")).exits(0).says("t_pkey_1");
    assert_eq!(target.sql("DROP TABLE t; INSERT INTO u DEFAULT VALUES RETURNING id"), "2");
}

#[test]
fn parquet_keeps_what_a_restore_needs_of_its_tables() {
    let source = Database::with(EVERY_OBJECT);
    let target = Database::new();
    let folder = Folder::new();
    folder
        .copy(&source.url(), "out", "access: {tables: [customer, Order, event, base], exclude: [customer.photo]}")
        .says("function tidy");
    folder.copy("out", &target.url(), "");
    source.agrees_with(&target, "SELECT indexdef FROM pg_indexes WHERE tablename ~ '^(customer|Order|event)' ORDER BY 1; SELECT * FROM event_other");
    source
        .agrees_with(&target, "SELECT nextval('customer_id_seq'), pg_typeof(lucky), search FROM customer ORDER BY id");
}
