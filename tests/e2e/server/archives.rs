//! Archives, collections, and browsing them.

use serde_json::{Value, json};

use super::{Server, send};

#[test]
fn rows_are_archived_browsed_deleted_restored_and_found_equal() {
    let server = Server::new();
    let admin = &server.admin;
    std::fs::copy(server.folder.path("files/in.db"), server.folder.path("files/out.db")).unwrap();
    for (name, condition) in [("old", "id <= 30"), ("new", "id > 190")] {
        admin.save(name, &format!("source: shop\ntarget: lake\naccess: {{start: {{orders: {{where: {condition}}}}}}}"));
        admin.performs(&format!("flow/submit/{name}?task=archive"), Value::Null);
    }
    let listed = admin.get("file/savedlist").json();
    let [new, old] = [0, 1].map(|index| listed["resources"][index]["id"].clone());
    let both = admin.post("file/collections", json!({"name": "both", "archives": [new, {"id": old}]})).text_of("id");
    let page = admin.get(&format!("file/collections/schemas/public/tables/orders/data?id={both}&orderByColumn=id&ascending=false&limit=1&offset=10")).json();
    assert_eq!(
        (&page["total_count"], &page["rows"][0][0], &page["rows"][0][2]),
        (&json!(40), &json!("30"), &json!("37.50"))
    );
    let filter = json!([{"type": "where_clause", "structured_conditions": {"condition": "", "clauses": [{"column_name": "id", "operator": "LESS_THAN", "value": "10"}]}}]);
    let filtered =
        admin.request("GET", &format!("file/schemas/public/tables/orders/data?id={}", old.as_str().unwrap()));
    assert_eq!(send(filtered.header("X-Archive-Subset-Parameters", filter.to_string())).json()["total_count"], 9);
    admin.call("DELETE", "file/job", json!({"ids": [old]})).is(207);
    for (confirm, left) in [(false, 200), (true, 170)] {
        admin.performs("file/delete-rows", json!({"id": old, "confirm": confirm}));
        assert_eq!(server.count("in.db", "orders"), left);
    }
    let is_equal = || admin.performs("compare", json!({"a": "shop", "b": "staging"}))["is_equal"].clone();
    assert_eq!(is_equal(), false);
    admin.performs("file/restore", json!({"id": old, "target": "shop"}));
    assert_eq!(is_equal(), true);
}

mod postgres {
    use super::*;

    #[test]
    fn pages_that_are_sorted_by_equal_values_have_each_row_once() {
        let source = crate::postgres::Database::with(
            "CREATE TABLE keyed AS SELECT g id, g % 3 rate, '{}'::json body FROM generate_series(1, 1000) g;
             CREATE TABLE loose AS TABLE keyed; ALTER TABLE keyed ADD PRIMARY KEY (id)",
        );
        let server = Server::new();
        server.admin.connect("films", json!({"type": "url", "url": source.url()}), json!({})).is(201);
        for table in ["keyed", "loose"] {
            let path = format!("database/schemas/public/tables/{table}/data?id=films&orderByColumn=rate&limit=200");
            let page = |number: u32| server.admin.get(&format!("{path}&offset={}", 200 * number)).is(200).json();
            let rows = (0..5).flat_map(|number| page(number)["rows"].as_array().unwrap().clone());
            assert_eq!(rows.map(|row| row[0].to_string()).collect::<std::collections::HashSet<_>>().len(), 1000);
        }
    }
}
