//! Rules that need more than one value: lists with `when`, `lookup`, `shuffle`, `sql`, formats and paths.

use crate::fixtures::{TARGETS, named};
use crate::support::{Folder, Outcome};

fn mask(folder: &Folder, target: &str, lines: &str) -> Outcome {
    folder.run(&format!("source: in.db\ntarget: {target}\nunlisted: keep\nmask:\n{lines}"))
}

#[test]
fn the_first_rule_whose_condition_holds_in_the_source_row_applies() {
    let folder = Folder::with_shop();
    let lines = "
        customer.name: redact
        customer.phone:
          - {policy: keep, when: \"name = 'Canary 1' or name = 'Canary 2'\"}
          - {policy: set_null, when: id <= 100003}
          - {policy: constant, value: x, when: referrer > 100002 and null}
          - {policy: us_ssn, when: id = 100004}
          - phone";
    mask(&folder, "out.db", lines).exits(0);
    let kinds = "SELECT sum(c.phone = s.phone), sum(c.phone IS NULL), sum(c.phone <> s.phone)
                 FROM customer c JOIN source.customer s USING (id)";
    assert_eq!(folder.select("out.db", kinds), "2|1|47");
    folder.write("flow.yaml", format!("source: in.db\ntarget: out\nunlisted: keep\nmask:\n{lines}"));
    let report = folder.veilflow(&["run", "flow.yaml", "--json", "--verify"]).exits(0).hides("Canary").json();
    assert_eq!(named(&named(&report["tables"], "customer")["columns"], "phone")["invalid"], 1);
}

#[test]
fn a_rule_that_cannot_work_is_refused_with_its_cause() {
    let folder = Folder::with_shop();
    for (line, cause) in [
        ("customer.phone: [{policy: keep, when: id > 1}]", "the last rule has a `when`"),
        ("customer.phone: [phone, keep]", "never apply"),
        ("customer.phone: [{policy: keep, when: id}, phone]", "true or false"),
        ("customer.phone: [{policy: keep, when: idd > 1}, phone]", "idd"),
        ("customer.phone: [{policy: keep, when: id > 1}, shuffle]", "takes no `when`"),
        ("customer.email: [{policy: keep, when: id > 1}, email]", "unique"),
        ("customer.id: [{policy: keep, when: id > 1}, format_preserving]", "foreign key"),
        ("customer.id: shuffle", "foreign key"),
        ("customer.phone: sql", "needs an `expression`"),
        ("customer.phone: {policy: sql, expression: unmask_phone(phone)}", "unmask_phone"),
        ("customer.phone: {policy: sql, expression: mask_email(id)}", "masks only text"),
        ("customer.phone: {policy: sql, expression: \"mask_phone(phone, '{\\\"scop\\\": 1}')\"}", "`scope`"),
        ("customer.phone: {policy: sql, expression: max(phone)}", "cannot be used"),
        ("customer.phone: lookup", "needs one list"),
        ("customer.phone: {policy: lookup, from: nowhere}", "nowhere"),
        ("customer.phone: {policy: lookup, from: audit_log}", "no column `phone`"),
        ("customer.born: {policy: date_shift, by: nobody}", "not a column"),
        ("customer.phone: {policy: custom, format: nothing}", "no format `nothing`"),
        ("customer.notes: {policy: json, paths: {'a[': email}}", "not a path"),
        ("customer.notes: {policy: json, paths: {a: emial}}", "`email`"),
    ] {
        mask(&folder, "out.db", &format!("  {line}")).exits(2).says(cause).says("flow.yaml:5:");
    }
    assert_eq!(folder.entries("."), ["flow.yaml", "in.db"]);
}

#[test]
fn collisions_fail_takes_the_risk_of_a_failed_run() {
    let folder = Folder::with_shop();
    mask(&folder, "out.db", "  customer.email: {policy: redact, collisions: fail}").exits(1).hides("canary");
    let lines = "  customer.email: [{policy: keep, when: id = 100001, collisions: fail}, email]";
    mask(&folder, "out.db", lines).exits(0);
    assert_eq!(folder.select("out.db", "SELECT email FROM customer WHERE email LIKE 'canary%'"), "canary1@example.org");
}

#[test]
fn sql_may_call_the_policies_and_is_cut_to_fit() {
    let folder = Folder::with_shop();
    let lines = "
        customer.email: email
        customer.notes: {policy: sql, expression: \"'to ' || mask_email(email)\"}
        customer.name: {policy: sql, expression: \"repeat('x', 100)\"}
        orders.total: {policy: sql, expression: total * 2}";
    mask(&folder, "out.db", lines).exits(0);
    assert_eq!(folder.select("out.db", "SELECT sum(notes = 'to ' || email), max(length(name)) FROM customer"), "50|40");
    assert_eq!(folder.select("out.db", "SELECT total FROM orders WHERE id = 1"), "2.5");
    let failing = "  orders.total: {policy: sql, expression: cast(phone as int)}";
    mask(&folder, "out", failing).exits(1).says("orders.total").hides("555");
    let failing = "  orders.total: [{policy: keep, when: cast(phone as int) > 1}, noise]";
    mask(&folder, "out", failing).exits(1).says("orders.total").hides("555");
}

#[test]
fn sql_and_when_read_columns_in_any_layout_and_of_any_name() {
    let folder = Folder::new();
    folder.python(
        "import pyarrow as pa, pyarrow.parquet as pq\n\
         kind = pa.array(['a', 'b', None] * 100)\n\
         pq.write_table(pa.table({'Kind.x': kind.dictionary_encode(), 'v': kind.cast(pa.string_view()), \
                                  'n': range(300), 'r': [0.0] * 300, 'l': [['canary']] * 300}), 't.parquet')",
    );
    let rest = r#"
mask:
  t.v: [{policy: sql, expression: upper("Kind.x") || n, when: ("Kind.x" = 'a')}, redact]
  t.l: [{policy: set_null, when: v is null}, redact]
  t.r: {policy: sql, expression: random()}"#;
    folder.copy("t.parquet", "out", rest);
    let counts = "SELECT count_if(v = 'A' || n), count_if(v = '*'), count_if(l = ['******']), count(DISTINCT r)
                  FROM 'out/t/*.parquet'";
    assert_eq!(folder.duckdb(counts), "100|100|200|300");
}

#[test]
fn columns_that_look_up_one_table_are_filled_from_one_row() {
    let folder = Folder::with_shop();
    folder.execute(
        "in.db",
        "CREATE TABLE fake (name TEXT, tel TEXT); INSERT INTO fake VALUES ('A', '1'), ('B', '2'), ('C', NULL)",
    );
    folder.copy("in.db", "plain", "");
    let picks = ["fake", "plain/fake"].map(|from| {
        let target = format!("{}.db", from.len());
        let lines = format!(
            "  customer.name: {{policy: lookup, from: {from}}}\n  customer.phone: {{policy: lookup, from: {from}, column: tel}}"
        );
        mask(&folder, &target, &lines).exits(0);
        assert_eq!(folder.select(&target, "SELECT DISTINCT name, phone FROM customer ORDER BY 1"), "A|1\nB|2");
        folder.select(&target, "SELECT name FROM customer ORDER BY id")
    });
    assert_eq!(picks[0], picks[1]);
}

#[test]
fn shuffle_keeps_every_value_across_chunks_and_moves_columns_apart() {
    let folder = Folder::with_database(
        "CREATE TABLE t (id INTEGER PRIMARY KEY, a INTEGER, b TEXT);
         WITH RECURSIVE counter(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM counter WHERE n < 140000)
         INSERT INTO t SELECT n, iif(n % 100 = 0, n, NULL), iif(n % 100 = 0, n, iif(n = 1, '', NULL)) FROM counter",
    );
    folder.write("flow.yaml", "source: in.db\ntarget: out\nunlisted: keep\nmask: {t.a: shuffle, t.b: shuffle}");
    let report = folder.veilflow(&["run", "flow.yaml", "--json", "--threads", "4"]).exits(0).json();
    assert!(report["tables"][0]["chunks"].as_u64() > Some(1), "{report}");
    let totals = "SELECT count(DISTINCT a), sum(a), count(DISTINCT b), count_if(a = id), count_if(a::text = b) < 9,
                         count_if(a IS NOT NULL AND id % 100 <> 0), min(id) FILTER (b = '') FROM 'out/t/*.parquet'";
    assert_eq!(folder.duckdb(totals), "1400|98070000|1401|0|True|0|1");
}

#[test]
fn shuffle_deals_only_the_values_of_the_rows_that_are_copied() {
    let folder = Folder::with_shop();
    let rest = "access: {filter: {orders: id <= 20}}\nunlisted: keep\nmask: {orders.total: shuffle}";
    folder.copy("in.db", "out.db", rest);
    let totals = "SELECT count(DISTINCT total), max(total), sum(total = id * 1.25) FROM orders";
    assert_eq!(folder.select("out.db", totals), "20|25|0");
    folder.veilflow(&["verify", "flow.yaml"]).exits(0);
}

#[test]
fn a_named_format_serves_columns_and_paths_alike() {
    let folder = Folder::with_database(
        r#"CREATE TABLE t (code TEXT UNIQUE, doc JSON);
           INSERT INTO t VALUES ('EU-042', '{"code": "EU-042"}'), ('US-500', '{"code": "US-500"}')"#,
    );
    let rest = "
formats:
  site: [{words: [EU, US]}, '-', {range: [1, 500], width: 3}]
mask:
  t.code: {policy: custom, format: site}
  t.doc: {policy: json, paths: {code: {policy: custom, format: site}}}";
    folder.copy("in.db", "out.db", rest);
    let fitting = "SELECT count(*) FROM t WHERE code GLOB '[EU][US]-[0-5][0-9][0-9]' AND doc ->> 'code' = code";
    assert_eq!(folder.select("out.db", fitting), "2");
    assert!(!folder.holds_text("out.db", "EU-042"));

    let formats = "formats: {endless: {regex: 'a+'}, vague: [{range: [1, 99]}, {range: [1, 99]}]}";
    let refused = folder.run(&format!("source: in.db\ntarget: out\n{formats}\nmask: {{t.doc: keep}}")).exits(2);
    refused.says("the format `endless`: it is too large").says("the format `vague`: it is ambiguous");
}

#[test]
fn paths_reach_the_structs_lists_and_maps_of_parquet() {
    let folder = Folder::new();
    folder.duckdb(
        "COPY (SELECT e AS plain, {'to': e, 'n': 7} AS one, [{'to': e}, NULL] AS many, MAP {'home': e} AS by_place
               FROM (SELECT 'canary' || range || '@example.org' AS e FROM range(30))) TO 't.parquet'",
    );
    let rest = "mask: {t.plain: email, t.one: {policy: json, paths: {to: email}}, \
                t.many: {policy: json, paths: {'[*].to': email}}, t.by_place: {policy: json, paths: {'*': email}}}";
    folder.copy("t.parquet", "out", rest);
    let agreeing = "SELECT count(*) FROM 'out/t/*.parquet' WHERE plain NOT LIKE 'canary%' AND one.n = 7
                    AND many[2] IS NULL AND [one.to, many[1].to, by_place['home']] = [plain, plain, plain]";
    assert_eq!(folder.duckdb(agreeing), "30");
    folder.veilflow(&["verify", "flow.yaml"]).exits(0);
}

#[test]
fn bytes_that_are_not_text_in_a_text_column_are_masked() {
    let folder = Folder::with_database(
        "CREATE TABLE t (email TEXT UNIQUE);
         INSERT INTO t VALUES ('canary@example.org'), ('canary' || x'e9'), ('canary' || x'e8'), (x'63616e61727900ff')",
    );
    for target in TARGETS {
        mask(&folder, target, "  t.email: email").exits(0).hides("canary");
        folder.veilflow(&["verify", "flow.yaml"]).exits(0);
    }
    assert!(!folder.holds_text("out.db", "canary") && !folder.holds_text("out", "canary"));
}

const TAGS: &str = "
    CREATE TABLE car (id INTEGER PRIMARY KEY, name TEXT); CREATE TABLE van (id INTEGER PRIMARY KEY, name TEXT);
    CREATE TABLE tag (id INTEGER PRIMARY KEY, kind TEXT, ref INTEGER, UNIQUE (kind, ref));
    INSERT INTO car VALUES (1001, 'car 1'), (1002, 'car 2'); INSERT INTO van VALUES (1002, 'van 2');
    INSERT INTO tag VALUES (1, 'car', 1001), (2, 'car', 1002), (3, 'van', 1002), (4, 'bus', 1002)";
const POLYMORPHIC: &str = "
unlisted: keep
access:
  relationships:
    - {child: tag.ref, parent: car.id, when: kind = 'car'}
    - {child: tag.ref, parent: van.id, when: kind = 'van'}
";

#[test]
fn a_polymorphic_column_takes_each_parents_rule_under_its_condition() {
    let joined =
        "SELECT coalesce(car.name, van.name, ref = 1002) FROM tag LEFT JOIN car ON kind = 'car' AND car.id = ref
                  LEFT JOIN van ON kind = 'van' AND van.id = ref ORDER BY tag.id";
    for rules in
        ["car.id: format_preserving", "car.id: format_preserving, van.id: {policy: format_preserving, scope: vans}"]
    {
        let folder = Folder::with_database(TAGS);
        folder.copy("in.db", "out.db", &format!("{POLYMORPHIC}mask: {{{rules}}}"));
        assert_eq!(folder.select("out.db", joined), "car 1\ncar 2\nvan 2\n0", "{rules}");
        assert_eq!(folder.select("out.db", "SELECT count(DISTINCT ref) FROM tag"), "3", "{rules}");
    }
}

#[test]
fn a_rule_on_a_polymorphic_column_reaches_all_its_parents() {
    let folder = Folder::with_database(TAGS);
    folder.copy("in.db", "out.db", &format!("{POLYMORPHIC}mask: {{tag.ref: format_preserving}}"));
    let shared = "SELECT count(*) FROM tag JOIN car ON car.id = ref JOIN van ON van.id = ref WHERE ref <> 1002";
    assert_eq!(folder.select("out.db", shared), "3");
}

#[test]
fn a_polymorphic_column_is_checked_against_each_parent() {
    let folder = Folder::with_database(&TAGS.replace("van (id INTEGER", "van (id TEXT"));
    let flow = format!("source: in.db\ntarget: out.db\n{POLYMORPHIC}mask: {{van.id: format_preserving}}");
    folder.run(&flow).exits(2).says("tag.ref refers to van.id");
    folder.copy("in.db", "out.db", &format!("{POLYMORPHIC}mask: {{car.id: format_preserving, van.name: redact}}"));
}
