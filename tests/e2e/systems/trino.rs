//! Trino, as a source.

use crate::support::{Folder, unique_name, variable};

/// Runs statements through Trino's HTTP protocol, in a new schema of the `memory` catalog, and gives its URL.
fn schema_with(statements: &[&str]) -> String {
    let server = variable("VEILFLOW_TEST_TRINO");
    let schema = unique_name();
    Folder::new().python(&format!(
        "import json, urllib.request as web\nheaders = {{'X-Trino-User': 'test', 'X-Trino-Catalog': 'memory', 'X-Trino-Schema': '{schema}'}}\n\
         fetch = lambda url, data=None: json.load(web.build_opener(web.ProxyHandler({{}})).open(web.Request(url, data, headers)))\n\
         for sql in ['CREATE SCHEMA {schema}', *{}]:\n    page = fetch('http://{}/v1/statement', sql.encode())\n\
         \x20   while 'nextUri' in page: page = fetch(page['nextUri'])\n    assert 'error' not in page, page['error']['message']",
        serde_json::json!(statements),
        server.rsplit('@').next().unwrap()
    ));
    format!("{server}/memory/{schema}")
}

#[test]
fn decimals_and_all_other_types_come_exactly() {
    let source = schema_with(&["CREATE TABLE t AS SELECT * FROM (VALUES
        (BIGINT '9223372036854775807', DECIMAL '1234567890123456789012345678.0123456789', 0.1e0 + 0.2e0, X'00ff', DATE '0001-01-01', TIMESTAMP '9999-12-31 23:59:59.999999',
         TIMESTAMP '2024-06-01 12:00:00.5 +02:00', ARRAY[1, NULL], UUID '01020304-0506-0708-090a-0b0c0d0e0f10', true, 'é'),
        (NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL)) t (i, n, f, b, d, ts, tz, l, u, flag, s)"]);
    let folder = Folder::new();
    folder.copy(&source, "t.csv", "");
    let mut lines: Vec<String> =
        String::from_utf8(folder.bytes("t.csv")).unwrap().lines().skip(1).map(String::from).collect();
    lines.sort();
    let expected = "9223372036854775807,1234567890123456789012345678.0123456789,0.30000000000000004,00ff,0001-01-01,9999-12-31 23:59:59.999999,\
                    2024-06-01 10:00:00.5+00:00,\"[1,null]\",01020304-0506-0708-090a-0b0c0d0e0f10,true,é";
    assert_eq!(lines, [",,,,,,,,,,", expected]);
}

#[test]
fn a_masked_subset_is_read_page_by_page() {
    let source = format!("{}/tpch/tiny", variable("VEILFLOW_TEST_TRINO"));
    let folder = Folder::new();
    folder.copy(&source, "all.db", "access: {tables: [lineitem, customer, orders]}");
    assert_eq!(folder.select("all.db", "SELECT count(*) FROM lineitem"), "60175");
    let flow = "access:\n  tables: [customer, orders]\n  start: {customer: {where: nationkey = 3}}\n  relationships: [{child: orders.custkey, parent: customer.custkey}]\n\
                unlisted: keep\nmask: {customer.custkey: format_preserving, customer.phone: phone}";
    let rows = [source.as_str(), "all.db"].map(|source| {
        std::fs::remove_file(folder.path("out.db")).ok();
        folder.copy(source, "out.db", flow);
        folder.select("out.db", "SELECT orderkey, custkey, phone FROM orders JOIN customer USING (custkey) ORDER BY 1")
    });
    assert!(rows[0] == rows[1] && rows[0].lines().count() > 100);
}

#[test]
fn a_query_that_fails_midway_fails_the_run() {
    let source = schema_with(&["CREATE VIEW t AS SELECT 1 / (orderkey - 59975) AS v FROM tpch.tiny.lineitem"]);
    let folder = Folder::new();
    folder.run(&format!("source: {source}\naccess: {{tables: [t]}}\ntarget: out.db")).exits(1).says("Trino");
    folder.run(&format!("source: {source}\ntarget: {source}")).exits(2).says("is read, and not written");
}
