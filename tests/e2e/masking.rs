//! Which rule each column gets, and what the rules promise across tables, systems and threads.

use crate::fixtures::{TARGETS, named};
use crate::support::{Folder, Outcome};

fn mask_shop(folder: &Folder, target: &str, rules: &str) -> Outcome {
    folder.run(&format!("source: in.db\ntarget: {target}\nmask: {{{rules}}}\nunlisted: keep"))
}

#[test]
fn a_pattern_covers_every_table_and_an_exact_name_beats_it() {
    let folder = Folder::with_shop();
    let changed = "SELECT count(*) FROM orders o JOIN source.orders s USING (id) WHERE o.phone <> s.phone";
    let agreeing = "SELECT count(*) FROM orders o JOIN customer c ON c.id = customer_id WHERE o.phone = c.phone";
    mask_shop(&folder, "both.db", "'*.phone': phone").exits(0);
    assert_eq!([changed, agreeing].map(|sql| folder.select("both.db", sql)), ["200", "200"]);
    mask_shop(&folder, "one.db", "ORDERS.Phone: keep, '*.ph*': phone").exits(0);
    assert_eq!([changed, agreeing].map(|sql| folder.select("one.db", sql)), ["0", "0"]);
}

#[test]
fn tied_patterns_are_refused_unless_an_exact_name_settles_them() {
    let folder = Folder::with_shop();
    let tied = "'*.entry': redact, 'audit_log.*': hash";
    mask_shop(&folder, "out.db", tied).exits(2).says("audit_log.entry").says("different rules");
    mask_shop(&folder, "out.db", &format!("{tied}, audit_log.entry: redact")).exits(0);
    assert_eq!(folder.select("out.db", "SELECT DISTINCT entry FROM audit_log"), "******");
}

#[test]
fn a_rule_follows_foreign_keys_in_either_direction() {
    let joined = "SELECT o.id, c.email, r.email FROM orders o JOIN customer c ON c.id = o.customer_id
                  LEFT JOIN customer r ON r.id = c.referrer ORDER BY o.id";
    let unchanged = "SELECT count(*) FROM customer c JOIN source.customer s USING (email) WHERE c.id = s.id";
    for column in ["customer.id", "orders.customer_id", "customer.referrer"] {
        let folder = Folder::with_shop();
        mask_shop(&folder, "out.db", &format!("{column}: format_preserving")).exits(0);
        assert_eq!(folder.select("out.db", "PRAGMA main.foreign_key_check"), "", "{column}");
        assert_eq!(folder.values("out.db", joined), folder.values("in.db", joined), "{column}");
        assert_eq!(folder.select("out.db", unchanged), "0", "{column}");
    }
}

#[test]
fn a_rule_follows_a_composite_key_that_ignores_case() {
    let folder = Folder::with_database(
        "CREATE TABLE parent (region TEXT COLLATE NOCASE, no INTEGER, PRIMARY KEY (region, no));
         CREATE TABLE child (no INTEGER, region TEXT, FOREIGN KEY (region, no) REFERENCES parent);
         INSERT INTO parent VALUES ('North', 100200), ('South', 100200);
         INSERT INTO child VALUES (100200, 'NORTH'), (100200, 'south'), (NULL, 'West')",
    );
    mask_shop(&folder, "out.db", "parent.region: format_preserving, child.no: format_preserving").exits(0);
    assert_eq!(folder.select("out.db", "PRAGMA main.foreign_key_check"), "");
    assert!(["North", "NORTH", "West"].iter().all(|region| !folder.holds_text("out.db", region)));
}

#[test]
fn a_rule_follows_the_keys_in_a_manifest() {
    let folder = Folder::with_shop();
    folder.copy("in.db", "plain", "");
    folder.copy("plain", "out", "mask: {customer.id: format_preserving}\nunlisted: keep");
    let joins = |parent: &str| {
        format!("(SELECT count(*) FROM 'out/orders/*.parquet' o JOIN '{parent}/*.parquet' c ON c.id = o.customer_id)")
    };
    assert_eq!(folder.duckdb(&format!("SELECT {}, {}", joins("out/customer"), joins("plain/customer"))), "200|0");
}

#[test]
fn rules_that_would_break_a_constraint_are_refused() {
    let folder = Folder::with_shop();
    for (rules, column, cause) in [
        ("customer.email: redact", "customer.email", "unique"),
        ("customer.name: set_null", "customer.name", "NOT NULL"),
        ("customer.id: {policy: constant, value: 1}", "orders.customer_id", "foreign key"),
        ("customer.id: format_preserving, orders.customer_id: keep", "orders.customer_id", "different rules"),
        ("orders.total: email", "orders.total", "email"),
    ] {
        mask_shop(&folder, "out.db", rules).exits(2).says(column).says(cause).says("flow.yaml:3:");
    }
    assert_eq!(folder.entries("."), ["flow.yaml", "in.db"]);
}

#[test]
fn a_one_to_one_rule_keeps_ten_thousand_values_distinct() {
    let folder = Folder::with_database(
        "CREATE TABLE t (ref CHAR(10) UNIQUE);
         WITH RECURSIVE counter(n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM counter WHERE n < 9999)
         INSERT INTO t SELECT printf('555555%04d', n) FROM counter",
    );
    mask_shop(&folder, "out.db", "t.ref: {policy: format_preserving, keep_first: 6}").exits(0);
    let fitting = "SELECT count(DISTINCT ref) FROM t WHERE ref GLOB '555555[0-9][0-9][0-9][0-9]'";
    assert_eq!(folder.select("out.db", fitting), "10000");
}

#[test]
fn unlisted_fail_names_every_column_without_a_rule() {
    let folder = Folder::with_shop();
    let flow = "source: in.db\ntarget: out.db\nunlisted: fail\naccess: {skip: [audit_log], exclude: [orders.phone]}\n\
                mask:\n  customer.id: format_preserving\n  customer.name: keep\n";
    let refused = folder.run(flow).exits(2).says("customer.email").says("orders.total");
    for covered in ["customer.name", "orders.customer_id", "orders.phone", "audit_log"] {
        assert!(!refused.stderr.contains(covered), "{}", refused.stderr);
    }
    let rest = "customer.email customer.phone customer.born customer.tier customer.notes \
                orders.id orders.total orders.placed";
    folder.run(&rest.split(' ').fold(flow.to_owned(), |flow, column| flow + "  " + column + ": keep\n")).exits(0);
}

#[test]
fn a_generated_column_does_not_give_away_a_masked_or_excluded_one() {
    for rest in ["mask: {t.code: redact}\nunlisted: keep", "access: {exclude: [t.code]}"] {
        let folder = Folder::with_database(
            "CREATE TABLE t (id INTEGER, code TEXT, up TEXT AS (upper(code)) STORED, up2 TEXT AS (up || '!'));
             INSERT INTO t (id, code) VALUES (1, 'canary')",
        );
        for target in TARGETS {
            folder.copy("in.db", target, rest);
        }
        assert!(!folder.holds_text("out", "CANARY") && !folder.holds_text("out.db", "CANARY"), "{rest}");
    }
}

#[test]
fn values_off_their_format_or_type_are_masked_and_counted() {
    let folder = Folder::with_database(
        "CREATE TABLE t (email TEXT, number INTEGER, day DATE, nothing_yet);
         INSERT INTO t VALUES ('a@example.org', 123456, '2020-01-01', NULL), ('canary', 'canary', 'canary', NULL),
                              ('', NULL, '', NULL), (NULL, NULL, NULL, NULL)",
    );
    let rules = "t.email: email, t.number: format_preserving, t.day: date_shift, t.nothing_yet: email";
    mask_shop(&folder, "out", rules).exits(0).hides("canary");
    folder.write("flow.yaml", format!("source: in.db\ntarget: out.db\nmask: {{{rules}}}\nunlisted: keep"));
    let report = folder.veilflow(&["run", "flow.yaml", "--json"]).exits(0).hides("canary").json();
    assert_eq!(named(&report["tables"][0]["columns"], "email")["invalid"], 1);
    assert!(!folder.holds_text("out", "canary") && !folder.holds_text("out.db", "canary"));
    assert_eq!(folder.select("out.db", "SELECT quote(email), quote(day) FROM t WHERE rowid > 2"), "''|''\nNULL|NULL");
}

#[test]
fn date_shift_by_a_column_moves_one_persons_dates_alike_in_all_tables() {
    let folder = Folder::with_shop();
    let rules = "customer.born: {policy: date_shift, days: 180, by: id}, \
                 orders.placed: {policy: date_shift, days: 180, by: customer_id}";
    mask_shop(&folder, "out.db", rules).exits(0);
    let shifts = "SELECT count(*) FROM (
            SELECT unixepoch(c.born) - unixepoch(sc.born) AS born, unixepoch(o.placed) - unixepoch(so.placed) AS placed
            FROM orders o JOIN source.orders so USING (id)
            JOIN customer c ON c.id = o.customer_id JOIN source.customer sc ON sc.id = c.id
        ) WHERE born = placed AND abs(born) / 86400 BETWEEN 1 AND 180";
    assert_eq!(folder.select("out.db", shifts), "200");
}

#[test]
fn one_key_gives_the_same_values_from_and_to_either_system() {
    let folder = Folder::with_database(
        "CREATE TABLE t (n INTEGER, id INTEGER, amount NUMERIC(9,2), email TEXT, phone TEXT, ssn TEXT, card TEXT,
                         first TEXT, last TEXT, born DATE, token TEXT);
         WITH RECURSIVE counter(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM counter WHERE n < 100)
         INSERT INTO t SELECT n, n * 7919, n * 10.25, 'u' || n || '@example.org', printf('+1 201 555 01%02d', n % 100),
             printf('123-45-%04d', n), '4111 1111 1111 1111', 'Ana' || n % 7, 'Berg' || n % 5,
             date('1980-01-01', printf('+%d days', n)), 'é' || n FROM counter",
    );
    let rest = "unlisted: fail\nmask: {t.n: keep, t.id: format_preserving, t.amount: format_preserving, \
                t.email: email, t.phone: phone, t.ssn: us_ssn, t.card: credit_card, t.first: first_name, \
                t.last: last_name, t.born: date_shift, t.token: hash}";
    folder.copy("in.db", "plain", "");
    folder.copy("in.db", "direct.db", rest);
    folder.copy("plain", "from_parquet.db", rest);
    for (source, masked) in [("in.db", "to_parquet"), ("plain", "within_parquet")] {
        folder.copy(source, masked, rest);
        folder.copy(masked, &format!("{masked}.db"), "");
    }
    let rows = |database| folder.values(database, "SELECT * FROM t ORDER BY n");
    for other in ["from_parquet.db", "to_parquet.db", "within_parquet.db"] {
        assert_eq!(rows(other), rows("direct.db"), "{other}");
    }
    for column in ["id", "amount", "email", "phone", "ssn", "card", "first", "last", "born", "token"] {
        let same = format!("SELECT count(*) < 3 FROM t JOIN source.t s USING (n) WHERE t.{column} = s.{column}");
        assert_eq!(folder.select("direct.db", &same), "1", "{column}");
    }
}

#[test]
fn threads_and_chunks_change_neither_rows_nor_values() {
    let folder = Folder::with_database(
        "CREATE TABLE t (id INTEGER PRIMARY KEY, code TEXT);
         WITH RECURSIVE counter(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM counter WHERE n < 140001)
         INSERT INTO t SELECT n, iif(n % 20 = 0, printf('AB-%06d', n), NULL) FROM counter",
    );
    for threads in ["1", "4"] {
        let flow = format!("source: in.db\ntarget: out{threads}\nmask: {{t.code: format_preserving}}\nunlisted: keep");
        folder.write("flow.yaml", flow);
        let report = folder.veilflow(&["run", "flow.yaml", "--json", "--threads", threads]).exits(0).json();
        assert!(report["tables"][0]["chunks"].as_u64() > Some(1), "{report}");
    }
    let totals = "SELECT count(*), sum(id), count(DISTINCT code), count_if(code = printf('AB-%06d', id))
                  FROM (FROM 'out1/t/*.parquet' INTERSECT ALL FROM 'out4/t/*.parquet')";
    assert_eq!(folder.duckdb(totals), "140001|9800210001|7000|0");
}

#[test]
fn text_masks_alike_in_every_parquet_layout() {
    let folder = Folder::new();
    folder.python(
        "import pyarrow as pa, pyarrow.parquet as pq\n\
         text = pa.array([None if n % 9 == 0 else f'canary{n % 20}@example.org' for n in range(300)])\n\
         table = pa.table({'plain': text, 'large': text.cast(pa.large_string()), 'coded': text.dictionary_encode(), \
                           'viewed': text.cast(pa.string_view()), 'listed': [[cell] for cell in text.to_pylist()]})\n\
         pq.write_table(table, 't.parquet', row_group_size=100, use_dictionary=['coded'])",
    );
    folder.copy("t.parquet", "out", "mask: {'t.*': email}\nunlisted: fail");
    let agreeing = "SELECT count(*), count(DISTINCT plain), count_if(plain LIKE 'canary%') FROM 'out/t/*.parquet'
                    WHERE [large, viewed, coded, listed[1]] IS NOT DISTINCT FROM [plain, plain, plain, plain]";
    assert_eq!(folder.duckdb(agreeing), "300|20|0");
}

#[test]
fn valid_phone_numbers_stay_valid_in_their_countries() {
    let folder = Folder::new();
    folder.python(
        r#"
import csv, random, phonenumbers as p
random.seed(1)
with open("t.csv", "w") as file:
    rows = csv.writer(file)
    rows.writerow(["region", "phone"])
    for region in sorted(p.SUPPORTED_REGIONS):
        for kind in (p.PhoneNumberType.MOBILE, p.PhoneNumberType.FIXED_LINE):
            for _ in range(5 if p.example_number_for_type(region, kind) else 0):
                number = p.example_number_for_type(region, kind)
                number.national_number = number.national_number // 100 * 100 + random.randrange(100)
                if p.is_valid_number_for_region(number, region) and number.national_number > 999_999:
                    rows.writerow([region, p.format_number(number, p.PhoneNumberFormat.INTERNATIONAL)])
                    if region in ("US", "GB", "DE", "FR", "ES"):
                        rows.writerow([region, p.format_number(number, p.PhoneNumberFormat.NATIONAL)])"#,
    );
    folder.copy("t.csv", "out", "mask: {t.phone: phone}\nunlisted: keep");
    let counts = folder.python(
        r#"
import duckdb, phonenumbers as p
rows = duckdb.sql("SELECT region, phone FROM 'out/t/*.parquet'").fetchall()
print(len(rows), sum(p.is_valid_number_for_region(p.parse(phone, region), region) for region, phone in rows))"#,
    );
    let [all, valid] = counts.split_whitespace().map(|count| count.parse().unwrap()).collect::<Vec<u32>>()[..] else {
        panic!("{counts}")
    };
    assert!(all > 1500 && 100 * valid >= 99 * all, "{counts}");
}
