//! `compare`.

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};

use crate::support::Folder;

const ROWS: &str = "
    CREATE TABLE a AS SELECT n AS id, (n || '.0000000000000000001')::decimal(38,19) AS exact, n / 7 AS ratio, 'text ' || n AS words,
        timestamptz '2024-03-31 00:30:00+00' + to_seconds(n) AS at, CASE WHEN n % 3 > 0 THEN '' END AS blank FROM range(30000) t(n);
    CREATE TABLE b AS FROM a;";

/// The least change that each column can have.
const CHANGES: [(&str, &str); 6] = [
    ("exact", "exact + 0.0000000000000000001"),
    ("ratio", "nextafter(ratio, 1e9)"),
    ("words", "words || ' '"),
    ("words", "words[:-2]"),
    ("at", r#""at" + to_microseconds(1)"#),
    ("blank", "CASE WHEN blank IS NULL THEN '' END"),
];

fn pair(changes: &str) -> Folder {
    let folder = Folder::new();
    folder.duckdb(&format!("{ROWS} {changes}; COPY a TO 'a.parquet'; COPY (FROM b ORDER BY hash(id)) TO 'b.parquet'"));
    folder
}

fn counts(table: &Value) -> [u64; 5] {
    ["equal", "changed", "only_in_a", "only_in_b", "duplicate_keys"].map(|field| table[field].as_u64().unwrap())
}

#[test]
fn planted_differences_are_found_and_no_others() {
    for seed in 0..3 {
        let mut random = StdRng::seed_from_u64(seed);
        let ids: Vec<u32> = (0..9).map(|band| band * 3000 + random.random_range(0..3000)).collect();
        let updates = CHANGES
            .iter()
            .zip(&ids)
            .map(|((column, value), id)| format!(r#"UPDATE b SET "{column}" = {value} WHERE id = {id};"#));
        let folder = pair(&format!(
            "{} DELETE FROM b WHERE id = {}; DELETE FROM a WHERE id = {}; INSERT INTO b FROM b WHERE id = {}",
            updates.collect::<String>(),
            ids[6],
            ids[7],
            ids[8]
        ));
        let found = folder
            .veilflow(&["compare", "a.parquet", "b.parquet", "--key", "id", "--json", "--differences", "diff"])
            .exits(3)
            .hides("text ");
        let table = &found.json()["tables"][0];
        assert_eq!(counts(table), [29_991, 6, 1, 1, 1]);
        assert_eq!(
            table["changed_columns"],
            json!([["exact", 1], ["ratio", 1], ["words", 2], ["at", 1], ["blank", 1]])
        );
        let kinds = ["changed|2"; 6].into_iter().chain(["only_in_a|1", "only_in_b|1", "duplicate_key|3"]);
        let expected: Vec<String> = ids.iter().zip(kinds).map(|(id, kind)| format!("{id}|{kind}")).collect();
        assert_eq!(
            folder.duckdb("SELECT id::int, _difference, count(*) FROM 'diff/a/*.parquet' GROUP BY ALL ORDER BY 1"),
            expected.join("\n")
        );
        let multiset = folder.veilflow(&["compare", "a.parquet", "b.parquet", "--json"]).exits(3).json();
        assert_eq!(counts(&multiset["tables"][0]), [29_992, 0, 7, 8, 0]);
    }
}

#[test]
fn tolerances_are_asked_for_and_so_are_values() {
    let folder = pair(
        r#"UPDATE b SET ratio = ratio + 0.001, words = upper(words) || '  ', "at" = "at" + to_seconds(1) WHERE id = 5"#,
    );
    let compare = |more: &[&str]| folder.veilflow(&[&["compare", "a.parquet", "b.parquet", "--key=id"], more].concat());
    folder.veilflow(&["compare", "a.parquet", "b.parquet", "--key=nothing"]).exits(2).says("nothing");
    let all = ["--number-tolerance=0.002", "--time-tolerance=1", "--ignore-case", "--ignore-trailing-spaces"];
    compare(&all).exits(0);
    (0..4).for_each(|left_out| drop(compare(&[&all[..left_out], &all[left_out + 1..]].concat()).exits(3)));
    assert!(compare(&["--show-values"]).stdout.contains(r#"words is "text 5" in A and "TEXT 5  " in B"#));
    compare(&["--table", "nothing"]).exits(2).says("neither source");
}

#[test]
fn all_rows_can_differ_within_a_small_budget() {
    let folder = Folder::new();
    folder.duckdb("COPY (SELECT n id, md5(n::text) v FROM range(400000) t(n)) TO 'a.parquet'; COPY (SELECT n id, 'x' v FROM range(1, 400001) t(n)) TO 'b.parquet'");
    let found = folder
        .veilflow(&["compare", "a.parquet", "b.parquet", "--key", "id", "--json", "--memory", "96M"])
        .exits(3)
        .json();
    assert_eq!(counts(&found["tables"][0]), [0, 399_999, 1, 1, 0]);
}

#[test]
fn values_are_equal_across_systems_and_shapes_are_told() {
    let folder = pair("SELECT 1");
    folder.copy("a.parquet", "a.db", "");
    let equal = folder.veilflow(&["compare", "a.db", "b.parquet"]).exits(0);
    assert!(equal.stdout.contains("exact is text in A"), "{equal:?}");
    folder.veilflow(&["compare", "a.db", "b.parquet", "--strict-schema"]).exits(3);
    folder.execute("a.db", r#"ALTER TABLE a ADD "<b>" text"#);
    folder.veilflow(&["compare", "a.db", "b.parquet", "--html", "page.html"]).exits(3);
    assert!(folder.text("page.html").contains("the column &lt;b&gt; is only in A"));
}
