//! Parquet as a target: the folder's layout, and the manifest that describes and guards it.

use serde_json::json;

use crate::fixtures::named;
use crate::support::{Folder, KEY};

fn shop_in_parquet() -> Folder {
    let folder = Folder::with_shop();
    folder.copy("in.db", "out", "mask: {customer.email: email}\nunlisted: keep");
    folder
}

#[test]
fn it_lists_every_file_with_its_rows_size_and_checksum() {
    let folder = shop_in_parquet();
    assert_eq!(folder.entries("out"), ["_manifest.json", "audit_log", "customer", "orders"]);
    let manifest = folder.json_file("out/_manifest.json");
    assert_eq!(manifest["format_version"], 1);
    let mut checksums = std::collections::HashSet::new();
    for (name, rows) in [("audit_log", 2), ("customer", 50), ("orders", 200)] {
        let table = named(&manifest["tables"], name);
        let file = &table["files"][0];
        let path = folder.first_file(&format!("out/{name}"));
        assert_eq!(table["files"].as_array().unwrap().len(), folder.entries(&format!("out/{name}")).len());
        assert_eq!(file["path"], path["out/".len()..]);
        assert_eq!([&table["rows"], &file["rows"]], [rows, rows]);
        assert_eq!(file["bytes"], folder.bytes(&path).len());
        assert!(checksums.insert(file["blake3"].as_str().filter(|hex| hex.len() == 64).unwrap()));
    }
    let written = "SELECT string_agg(DISTINCT compression), (SELECT count(*) FROM 'out/orders/*.parquet')
                   FROM parquet_metadata('out/*/*.parquet')";
    assert_eq!(folder.duckdb(written), "SNAPPY|200");
}

#[test]
fn it_holds_keys_and_the_fingerprint_but_no_values_or_secrets() {
    let folder = shop_in_parquet();
    let manifest = folder.json_file("out/_manifest.json");
    let [customer, orders] = ["customer", "orders"].map(|name| named(&manifest["tables"], name));
    assert_eq!(customer["primary_key"]["columns"], json!(["id"]));
    assert_eq!(customer["unique_keys"][0]["columns"], json!(["email"]));
    assert_eq!(orders["foreign_keys"][0]["columns"], json!(["customer_id"]));
    assert_eq!(orders["foreign_keys"][0]["parent"]["name"], "customer");
    assert!(customer["run"]["key_fingerprint"].is_string());
    assert!(!folder.holds_text("out/_manifest.json", "anary") && !folder.holds_text("out", KEY));
}

#[test]
fn a_table_with_no_rows_has_a_file_with_its_columns() {
    let folder = Folder::with_database("CREATE TABLE t (id INTEGER NOT NULL, name TEXT)");
    folder.copy("in.db", "out", "");
    assert_eq!(folder.duckdb("SELECT count(id), count(name) FROM 'out/t/*.parquet'"), "0|0");

    folder.execute("in.db", "INSERT INTO t VALUES (1, 'a')");
    folder.copy("in.db", "out", "");
    assert_eq!(folder.duckdb("FROM 'out/t/*.parquet'"), "1|a");
}

#[test]
fn a_file_that_differs_from_it_is_named_and_nothing_is_copied() {
    let damages: [fn(&std::path::Path, Vec<u8>); 3] = [
        |path, bytes| std::fs::write(path, &bytes[..bytes.len() - 1]).unwrap(),
        |path, _| std::fs::remove_file(path).unwrap(),
        |path, mut bytes| {
            let value = bytes.windows(6).position(|window| window == b"Canary").unwrap();
            bytes[value] = b'K';
            std::fs::write(path, bytes).unwrap();
        },
    ];
    for damage in damages {
        let folder = shop_in_parquet();
        let file = folder.first_file("out/customer");
        damage(&folder.path(&file), folder.bytes(&file));
        let outcome = folder.run("source: out\ntarget: back.db").says(&file["out/".len()..]).hides("anary");
        assert!(matches!(outcome.code, Some(1 | 2)), "{outcome:?}");
        assert_eq!(folder.entries("."), ["flow.yaml", "in.db", "out"]);
        folder.copy("out", "back.db", "access: {skip: [customer]}");
    }
}

#[test]
fn a_file_that_it_does_not_list_is_left_out_with_a_warning() {
    let folder = shop_in_parquet();
    folder.write("out/orders/stray.parquet", folder.bytes(&folder.first_file("out/orders")));
    folder.copy("out", "back.db", "").says("warning").says("stray.parquet");
    folder.assert_same_rows("back.db", "orders");
}

#[test]
fn a_later_version_or_a_damaged_manifest_is_refused() {
    let folder = shop_in_parquet();
    let whole = folder.bytes("out/_manifest.json");
    let mut later = folder.json_file("out/_manifest.json");
    later["format_version"] = 999.into();
    folder.write("out/_manifest.json", later.to_string());
    folder.run("source: out\ntarget: back.db").exits(2).says("version 999");
    folder.write("out/_manifest.json", &whole[..whole.len() / 2]);
    folder.run("source: out\ntarget: back.db").exits(2).says("_manifest.json").says("damaged");
}

#[test]
fn a_second_flow_adds_its_tables_and_leaves_the_rest_of_the_folder() {
    let folder = Folder::with_shop();
    folder.copy("in.db", "out", "access: {tables: [audit_log]}");
    folder.write("out/README.txt", "mine");
    folder.copy("in.db", "out", "access: {skip: [audit_log]}");
    assert_eq!(folder.bytes("out/README.txt"), b"mine");
    folder.copy("out", "back.db", "");
    folder.table_names("in.db").iter().for_each(|table| folder.assert_same_rows("back.db", table));
}

#[test]
fn run_in_the_path_becomes_the_time_of_the_run() {
    let folder = Folder::with_shop();
    folder.write("flow.yaml", "source: in.db\ntarget: nightly/{run}/shop");
    let report = folder.veilflow(&["run", "flow.yaml", "--json"]).exits(0).json();
    let [run] = &folder.entries("nightly")[..] else { panic!("not one run") };
    assert!(run.len() == 16 && run.starts_with("20") && run.ends_with('Z'), "{run}");
    assert!(folder.path(&format!("nightly/{run}/shop/_manifest.json")).exists());
    assert_eq!(report["target"], format!("nightly/{run}/shop"), "the report says where the copy is");
}
