//! Each kind of node, and whole flows.

use serde_json::json;

use super::{Optim, clause, import, only};
use crate::support::Folder;

const SHOP: &str = "
    CREATE TABLE customer (id integer PRIMARY KEY, email text, country text, notes text);
    CREATE TABLE orders (id integer PRIMARY KEY, buyer int, card text); CREATE TABLE other (id int);
    INSERT INTO customer VALUES (1, 'canary@example.org', 'PT', 'canary'), (2, 'b@example.org', 'ES', ''), (3, NULL, 'PT', '');
    INSERT INTO orders VALUES (1, 1, '4111111111111111'), (2, 2, NULL), (3, NULL, NULL), (4, 77, NULL)";

fn shop_flow() -> Optim {
    let link = json!({"parent_conditions": {"column_name": "id"}, "child_conditions": {"column_name": "buyer"}});
    let relationship = json!({"id": "1", "parent_table_id": "CUSTOMER", "child_table_id": "ORDERS", "relationship_conditions": [link]});
    Optim::copying(&["customer", "orders"])
        .set("access_definition", "source_tables/0/columns", json!(["id", "email", "country"]))
        .set("access_definition", "source_tables/0/exclude_columns_on_create", "true")
        .filtering("customer", only(clause("country", "=", "'PT'")))
        .and("relationship_definition", json!({"relationships": [relationship]}))
        .masking("customer", "email", "Email", "RepeatableFormatFabricationProcessor")
        .masking("orders", "card", "CreditCard", "FormatPreservingTokenizationProcessor")
}

#[test]
fn a_flow_with_every_node_imports() {
    let mut flow = shop_flow()
        .set("insert_definition", "table_map/0/target/table_name", "client")
        .set(
            "insert_definition",
            "table_map/1/column_map",
            json!([{"source_column": "buyer", "target_column": "client"}]),
        )
        .set("insert_definition", "insert_parameters/relational_integrity/conflict_resolution", "upsert");
    let expected = r#"name: Nightly
source: "${SHOP_URL}"
access:
  tables: [public.customer, public.orders]
  columns:
    public.customer: [id, email, country]
  exclude_columns_on_create: [public.customer]
  filter:
    public.customer: "\"country\" = 'PT'"
    public.orders: "\"buyer\" IS NOT NULL"
  relationships:
    - child: public.orders.buyer
      parent: public.customer.id
      orphans: remove
mask:
  public.customer.email: email
  public.orders.card: credit_card
target:
  url: "${TEST_BED_URL}"
  map:
    public.customer: public.client
  column_map:
    public.orders.buyer: client
  mode: merge
"#;
    assert_eq!(flow.import().exits(0).stdout, expected);

    let respelled = [
        ("source_tables", "sourceTables"),
        ("subset_definition", "Subset_Definition"),
        ("\"and\"", "\"AND\""),
        ("\"true\"", "true"),
    ];
    let text = respelled.iter().fold(flow.text(), |text, (old, new)| text.replace(old, new));
    assert_eq!(import(&text).exits(0).stdout, expected);

    flow.nodes.push(json!({"op": "connection_profile", "connection": {"ref": "lake", "name": "Lake"}}));
    let split = flow.set("insert_definition", "table_map/1/target/connection_profile", "lake").import().exits(0).stdout;
    let targets = r#"target:
  - url: "${LAKE_URL}"
    column_map:
      public.orders.buyer: client
    exclude: [public.customer]
    mode: merge
  - url: "${TEST_BED_URL}"
    map:
      public.customer: public.client
    exclude: [public.orders]
    mode: merge
"#;
    assert!(split.ends_with(targets), "{split}");
}

#[test]
fn a_flow_gives_the_same_copy_as_it_is_and_imported() {
    let folder = Folder::with_database(SHOP);
    let flow = shop_flow();
    flow.run(&folder, "sqlite:in.db").exits(0);
    assert_eq!(folder.table_names("out.db"), ["customer", "orders"]);
    assert_eq!(folder.select("out.db", "SELECT id, email LIKE '%@%' FROM customer"), "1|1\n3|");
    assert_eq!(folder.select("out.db", "SELECT id, length(card) FROM orders"), "1|16");
    assert!(["canary", "notes", "4111111111111111"].iter().all(|text| !folder.holds_text("out.db", text)));

    folder.write("flow.yaml", flow.import().exits(0).stdout);
    let mut command = folder.command(&["run", "flow.yaml"]);
    assert!(
        command
            .envs([("SHOP_URL", "sqlite:in.db"), ("TEST_BED_URL", "sqlite:again.db")])
            .output()
            .unwrap()
            .status
            .success()
    );
    let rows = "SELECT * FROM customer, orders";
    assert_eq!(folder.select("again.db", rows), folder.select("out.db", rows));
    folder.veilflow(&["run", "optim.json"]).exits(2).says("--connection Shop=URL").says("`Test Bed` has no URL");
}

#[test]
fn every_format_and_processor_masks() {
    let formats = "Email NameBasedEmail EnglishEmailCaseSensitive EmailDomainSuffix_CaseSensitive CreditCard \
                   AmericanExpressCard UsaSocialSecurityNumber CanadianSIN USZipCodes USZipCodes_CaseSensitive USAddressSimple \
                   USAddressWithSecondary USStreetNames StreetSuffix Countries_CaseSensitive Ethnicity_CaseSensitive";
    let processors = "Redact FormatPreservingRedaction RandomFormatFabrication RepeatableFormatFabrication \
                      FormatPreservingTokenization RandomNoise RepeatableNoise";
    let mut flow = Optim::copying(&["t"]);
    let mut columns = Vec::new();
    let mut values = Vec::new();
    for (format, processor) in
        formats.split(' ').flat_map(|format| processors.split(' ').map(move |processor| (format, processor)))
    {
        let column = format!("{format}_{processor}");
        let is_number = processor.ends_with("Noise");
        flow = flow.masking("t", &column, format, &format!("{processor}Processor"));
        columns.push(format!("{column} {}", if is_number { "integer" } else { "text" }));
        values.push(if is_number { "1234567890123" } else { "'Canary 1234567890123'" });
    }
    let folder = Folder::with_database(&format!(
        "CREATE TABLE t ({}); INSERT INTO t VALUES ({})",
        columns.join(","),
        values.join(",")
    ));
    flow.run(&folder, "sqlite:in.db").exits(0);
    let row = folder.select("out.db", "SELECT * FROM t");
    assert!(row.split('|').count() == 16 * 7 && !row.contains("1234567890123"), "{row}");
}

#[test]
fn what_is_not_understood_is_refused_by_name_before_any_write() {
    let folder = Folder::with_database(SHOP);
    let function = "mask_tables/0/columns/0/masking_properties/magen_function";
    let masked = |field: &str, value| shop_flow().set("transform_definition", &format!("{function}{field}"), value);
    let mut with_parameters = shop_flow();
    with_parameters.nodes[2]["parameters"] = json!({"where": "id = 1"});
    let first_mapping = json!([shop_flow().nodes[3]["app_data"]["table_map"][0]]);
    for (flow, name) in [
        (masked("/name", json!("KlingonName")), "format `KlingonName`"),
        (masked("/type", json!("TextProcessor")), "processor `TextProcessor`"),
        (masked("/config", json!({"includeDashes": false})), "field `config`"),
        (masked("", json!(null)), "mask of email"),
        (shop_flow().masking("customer", "email", "Email", "RedactProcessor"), "second mask of public.customer.email"),
        (shop_flow().set("transform_definition", "mask_policies", json!([{"policy": 1}])), "field `mask_policies`"),
        (shop_flow().and("query_definition", json!({})), "node `query_definition`"),
        (with_parameters, "field `where`"),
        (
            shop_flow().set("insert_definition", "table_map", first_mapping),
            "public.orders is missing from the table map",
        ),
        (
            shop_flow().set("insert_definition", "insert_parameters/relational_integrity/conflict_resolution", "mixed"),
            "conflict resolution `mixed`",
        ),
    ] {
        flow.import().exits(2).says(name);
        flow.run(&folder, "sqlite:in.db").exits(2).says(name).says("optim.json:");
        assert!(!folder.path("out.db").exists());
    }
    for text in ["{}", "[1]", r#"{"pipelines": [{"nodes": [7, {"op": "access_definition", "app_data": 1}]}]}"#] {
        import(text).exits(2).says("Optim");
    }
}

mod samples {
    use super::import;
    use crate::support::sample;

    #[test]
    fn the_flow_in_the_manual_imports() {
        let text = std::fs::read_to_string(sample("../reference/optim-sample-flow.json")).unwrap();
        let expected = r#"name: Workflow-Sample
source: "${PGSQL_URL}"
access:
  tables: [public.products]
target:
  url: "${DB2_URL}"
  map:
    public.products: demo_target.products
  mode: merge
"#;
        assert_eq!(import(&text).exits(0).stdout, expected);
    }
}
