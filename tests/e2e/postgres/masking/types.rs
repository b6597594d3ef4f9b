//! Policies on JSON, arrays, composites and other types of PostgreSQL's.

use super::{Database, masked, run};
use crate::support::Folder;

#[test]
fn a_wildcard_path_masks_each_element_for_itself() {
    let source = Database::with(
        r#"CREATE TABLE t (j jsonb); INSERT INTO t VALUES ('{"l":[{"s":"ab"},{"s":"cdefg"},{"k":1},{"s":null}]}')"#,
    );
    let target = masked(&source, "t.j: {policy: json, paths: {'l[*].s': format_preserving}}");
    let elements = "SELECT length(e ->> 's'), e ->> 's' IN ('ab', 'cdefg'), CASE WHEN e ->> 's' IS NULL THEN e END
                    FROM t, jsonb_array_elements(j -> 'l') e";
    assert_eq!(target.sql(elements), "2|f|\n5|f|\n||{\"k\": 1}\n||{\"s\": null}");
}

#[test]
fn long_numbers_bare_strings_and_both_nulls_stay_as_they_were() {
    let source = Database::with(
        r#"CREATE TABLE t (id int, j jsonb, plain json);
           INSERT INTO t SELECT id, j::jsonb, j::json
           FROM (VALUES (1, '{"n":9007199254740993,"s":"x"}'), (2, '"bare"'), (3, 'null'), (4, NULL)) v (id, j)"#,
    );
    let target =
        masked(&source, "t.j: {policy: json, paths: {s: redact}}, t.plain: {policy: json, paths: {s: redact}}");
    assert_eq!(
        target.sql("SELECT j, plain FROM t ORDER BY id"),
        "{\"n\": 9007199254740993, \"s\": \"*\"}|{\"n\":9007199254740993,\"s\":\"*\"}\n\"bare\"|\"bare\"\nnull|null\n|"
    );
}

#[test]
fn the_elements_of_arrays_and_the_fields_of_composites_are_masked() {
    let source = Database::with(
        r#"CREATE TYPE contact AS (email varchar(30), n int, others text[]); CREATE DOMAIN emails AS text[];
           CREATE TABLE t (plain text, list text[], named emails, one contact, many contact[], docs jsonb[], ids int[], id int);
           INSERT INTO t SELECT e, ARRAY[e, NULL], ARRAY[e], (e, 7, ARRAY[e])::contact, ARRAY[(e, 7, '{}')::contact, NULL],
                                ARRAY[jsonb_build_object('to', e)], ARRAY[g], g
           FROM generate_series(1000, 1019) g, concat('canary', g, '@example.org') e;
           INSERT INTO t DEFAULT VALUES"#,
    );
    let rules = "t.plain: email, t.list: email, t.named: email, t.one: {policy: json, paths: {email: email, others: email}}, \
                 t.many: {policy: json, paths: {email: email}}, t.docs: {policy: json, paths: {to: email}}, \
                 t.ids: format_preserving, t.id: format_preserving";
    let agreeing = "SELECT count(*) FROM t WHERE plain !~ 'canary' AND list[2] IS NULL AND (one).n = 7 AND ids = ARRAY[id]
                    AND plain = ALL (ARRAY[list[1], named[1], (one).email, (one).others[1], many[1].email, docs[1] ->> 'to'])
                    AND list[1] || named[1] || (one).email || (one).others[1] || many[1].email IS NOT NULL";
    assert_eq!(masked(&source, rules).sql(agreeing), "20");
}

#[test]
fn an_array_of_several_dimensions_or_odd_bounds_takes_only_rules_for_its_whole_value() {
    let source = Database::with(
        "CREATE TABLE t (list text[]);
         INSERT INTO t VALUES ('{{canary@example.org, NULL}, {b@example.org, c@example.org}}'), ('[0:0]={canary@example.org}')",
    );
    run(&Folder::new(), &source, "out", "t.list: email", "").exits(2).says("t.list").says("set_null").hides("canary");
    assert_eq!(masked(&source, "t.list: {policy: constant, value: '{}'}").sql("SELECT list FROM t"), "{}\n{}");
}

#[test]
fn masked_values_fit_the_servers_own_types() {
    let source = Database::with(
        "CREATE TYPE mood AS ENUM ('sad', 'ok', 'glad');
         CREATE TABLE t (id int, ip inet, net cidr, mac macaddr, mac8 macaddr8, day date, at timestamptz, free numeric,
                         cents numeric(4, 2), tiny real, mood mood, picked mood, raw bytea, code char(8), wide numeric(50, 2),
                         cash money, span interval);
         INSERT INTO t VALUES
             (1, '10.1.2.3/8', '10.1.0.0/16', '08:00:2b:01:02:03', '08:00:2b:01:02:03:04:05', '0001-01-01', '9999-12-31 23:00+00',
              1e50, 99.99, 3e38, 'glad', 'sad', 'canary', 'Al', 1234.5, 12.34, '1 day'),
             (2, '::ffff:1.2.3.4', '2001:db8::/32', 'ff:ff:ff:ff:ff:ff', NULL, '4713-11-24 BC', '2020-01-01', 0.001, -99.99, 1,
              'sad', 'ok', '', 'Margaret', -1, 0, '2 days'),
             (3, '::1', '0.0.0.0/0', NULL, NULL, 'infinity', '-infinity', 'NaN', 'NaN', 'NaN', NULL, NULL, NULL, '', 0, NULL, NULL)",
    );
    let rules = "t.ip: ip_address, t.net: ip_address, 't.mac*': mac_address, t.day: date_shift, t.at: date_shift, \
                 t.free: format_preserving, t.cents: {policy: noise, amount: 5000}, t.tiny: {policy: noise, percent: 90}, t.mood: shuffle, \
                 t.picked: {policy: lookup, values: [glad]}, t.raw: hash, t.code: first_name, t.wide: format_preserving, \
                 t.cash: set_null, t.span: shuffle";
    let target = masked(&source, rules);
    let first = "SELECT * FROM t WHERE id = 1";
    let (before, after) = (source.sql(first), target.sql(first));
    // The id stays, and so do the two placeholder dates.
    assert_eq!(before.split('|').zip(after.split('|')).filter(|(old, new)| old == new).count(), 3, "{after}");
    source.agrees_with(&target, "SELECT day, at, free, cents, tiny FROM t WHERE id = 3");
    run(&Folder::new(), &source, "out.db", rules, "unlisted: keep").exits(0);
}

#[test]
fn masked_money_verifies_however_the_server_spells_it() {
    let source = Database::with(
        "CREATE TABLE t AS SELECT (n * 1234.5 - 9999)::numeric::money pay FROM generate_series(1, 99) n",
    );
    let target = Database::new();
    let flow = format!("source: {}\ntarget: {}\nmask: {{t.pay: format_preserving}}", source.url(), target.url());
    let folder = Folder::new();
    folder.run_with(&flow, &["--verify"]).exits(0);
    target.sql("UPDATE t SET pay = pay * -1");
    folder.veilflow(&["verify", "flow.yaml"]).exits(3);
}
