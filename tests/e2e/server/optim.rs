//! What scripts written for Optim's API do.

use serde_json::{Value, json};

use super::{MASKED, Server, send};
use crate::optim::Optim;

fn document(flow: Optim) -> Value {
    serde_json::from_str(&flow.text().replace("Shop", "shop").replace("Test Bed", "staging")).unwrap()
}

#[test]
fn nodes_are_stored_once_and_reused() {
    let server = Server::with_options(&["--unlisted", "keep"]);
    let admin = &server.admin;
    let mut flow = document(Optim::copying(&["customer"]).masking(
        "customer",
        "email",
        "Email",
        "RepeatableFormatFabricationProcessor",
    ));
    let request = admin
        .request("POST", "flow/create-nodes")
        .header("content-type", "application/vnd+ibm.dataplatform-pipeline+json");
    let first = send(request.body(flow.to_string())).is(201).text_of("id");
    admin.post("flow", flow.clone()).is(409).says("OPTTC0309E");
    assert_eq!(
        admin.get("node/access/access_definition/related-nodes").json()["related_nodes"].as_object().unwrap().len(),
        2
    );
    assert_eq!(
        admin.get("node/transform_definition/list").json()["nodes"][0]["access_definition_id"],
        "access_definition"
    );
    flow["pipelines"][0]["name"] = "second".into();
    flow["pipelines"][0]["nodes"][4]["app_data"] = json!({});
    let second = admin.post("flow", flow.clone()).text_of("id");
    admin.get(&format!("flow/preview/{second}")).says("Canary 1").hides("canary1@");
    admin.get("connprofiles/shop/dependencies").says("second");
    admin.call("DELETE", "connprofiles/shop", Value::Null).is(409);
    admin.call("DELETE", "node/transform/transform_definition", Value::Null).is(409).says("OPTTC0703E");
    admin.call("DELETE", "flow", json!({"ids": [first, second, "none"]})).is(207).says("failed_to_delete");
    admin.call("DELETE", "node/transform/transform_definition", Value::Null).is(200);
    admin.post("flow", flow).is(400).says("has no data");
}

#[test]
fn an_access_definition_alone_is_previewed_and_a_compare_node_answers_at_once() {
    let server = Server::new();
    let mut alone = document(Optim::copying(&["customer", "orders"]));
    let mut compare = alone.clone();
    alone["pipelines"][0]["nodes"].as_array_mut().unwrap().pop();
    server.admin.post("flow", alone.clone()).is(201);
    assert_eq!(server.admin.get("flow/preview/Nightly?limit=3").json()["resources"][1]["total_count"], 3);
    assert!(server.admin.post("flow/import", alone).text_of("text").contains("source: shop"));
    let tables = json!({"tables": {"original_id": "ORDERS", "target_id": "ORDERS"}});
    compare["pipelines"][0]["nodes"][3] = json!({"op": "compare_definition", "app_data": {"compare_tables": [tables]}});
    assert_eq!(
        server.admin.post("compare/submit", compare).is(201).json()["comparisonResults"][0]["summary"]["equal"],
        200
    );
}

#[test]
fn a_custom_format_from_any_route_is_listed_by_all_and_used_by_any_flow() {
    let server = Server::with_options(&["--unlisted", "keep"]);
    let editor = server.user("e", "editor", &[]);
    let admin = &server.admin;
    let value = |id: &str| json!({"id": id, "format": {"type": "FixedLengthString", "configuration": {"alphabet": "dglox", "length": 4}}});
    editor.post("masking/format", json!({"name": "Tier", "value": value("Tier")})).is(201);
    editor.post("masking/policy", json!({"name": "p", "value": {"formats": [value("Inner")]}})).is(201);
    editor.post("masking/format", json!({"name": "Bad", "value": {"regex": "("}})).is(400);
    for path in ["masking/format", "masking/types", "masking/categories"] {
        admin.get(path).says("Tier").says("Inner");
    }
    let processor = json!({"type": "FormatPreservingTokenizationProcessor", "configuration": {"format": "Tier", "mode": "tokenize"}});
    let masked = admin
        .post("masking/text/process", json!({"policy": {"processors": [processor]}, "payload": ["gold"]}))
        .json()[0]
        .to_string();
    assert!(masked != "\"gold\"" && masked.len() == 6);
    admin
        .post(
            "flow",
            document(Optim::copying(&["customer"]).masking(
                "customer",
                "tier",
                "Tier",
                "FormatPreservingTokenizationProcessor",
            )),
        )
        .is(201);
    admin.get("flow/preview/Nightly").says(&masked);
    admin
        .post(
            "flow/preview",
            json!({"text": "source: shop\nunlisted: keep\nmask: {customer.tier: {policy: custom, format: Tier}}"}),
        )
        .says(&masked);
}

#[test]
fn dependencies_follow_unique_keys_and_saved_relationships() {
    let server = Server::new();
    server.folder.execute("files/in.db", "CREATE TABLE \"mail/é\" (address text REFERENCES customer (email))");
    let get = |path: &str| {
        send(server.admin.request("GET", &format!("database/schemas/main/{path}")).header("optim-conn-profile", "shop"))
            .json()
    };
    let names = |list: &Value| {
        list.as_array().unwrap().iter().map(|resource| resource["name"].as_str().unwrap()).collect::<Vec<_>>().join(" ")
    };
    assert_eq!(names(&get("tables/mail%2Fé/dependencies")["ancestors"]), "customer");
    let table = |name: &str| json!({"connection_profile": "shop", "schema": "main", "name": name});
    let pair = json!({"parent_conditions": {"column_name": "id"}, "child_conditions": {"column_name": "entry"}});
    server.admin.post("relationship", json!({"name": "r", "parent_table": table("orders"), "child_table": table("audit_log"), "relationship_conditions": [pair]})).is(201);
    assert_eq!(names(&get("tables/customer/dependencies?direction=both")["related_tables"]), "audit_log mail/é orders");
    assert_eq!(
        names(&get("tables/customer/dependencies?direction=descendants&depth=1")["related_tables"]),
        "mail/é orders"
    );
    let page = get("tables?is_ascend=false&search_name=O&offset=1&limit=1");
    assert_eq!((names(&page["resources"]), &page["total_count"]), ("customer".into(), &json!(3)));
    assert_eq!(get("tables/orders")["columns"][2]["type_name"], "DECIMAL");
}

#[test]
fn discovery_drafts_a_flow_and_a_plan_places_its_faults() {
    let server = Server::new();
    let text = server
        .admin
        .post("flow/discover", json!({"source": "shop", "target": "staging"}))
        .hides("canary1")
        .text_of("text");
    assert!(text.contains("customer.email: {policy: email"));
    let plan = |text: &str| server.admin.post("flow/plan", json!({"text": text, "counts": true})).json();
    assert_eq!(plan(&text)["graph"]["tables"].as_array().unwrap().len(), 3);
    assert_eq!(plan(&format!("{MASKED}target: staging\naccess: {{skip: [ordres]}}"))["findings"][0]["line"], 5);
}

mod postgres {
    use super::*;
    use crate::postgres::Database;
    use crate::support::Outcome;

    #[test]
    fn curl_goes_from_a_token_through_a_preview_to_a_filled_target() {
        let source = Database::with(
            "CREATE TABLE products (id int PRIMARY KEY, name text, cost numeric(6,2)); INSERT INTO products VALUES (1, 'bolt', 1.50), (2, 'nut', 0.25)",
        );
        let target = Database::with("CREATE SCHEMA demo_target");
        let server = Server::new();
        let curl = |path: &str, arguments: &[&str]| -> Value {
            let mut curl = std::process::Command::new("curl");
            curl.args(["-s", "--fail-with-body", "--noproxy", "*", &format!("{}/optim/v1/{path}", server.admin.url)])
                .args(arguments);
            Outcome::from(curl.output().unwrap()).exits(0).json()
        };
        let login = curl(
            "auth/token",
            &["-d", &format!("username=admin&password={}&grant_type=password", super::super::PASSWORD)],
        );
        let bearer = format!("Authorization: Bearer {}", login["requestObj"]["access_token"].as_str().unwrap());
        let get = |path: &str| curl(path, &["-H", &bearer])["requestObj"].clone();
        let post = |path: &str, body: Value| {
            curl(path, &["-H", &bearer, "-H", "Content-Type: application/json", "-d", &body.to_string()])
        };
        let flow =
            Optim::copying(&["products"]).set("access_definition", "source_tables/0/columns", json!(["id", "name"]));
        let mut flow: Value =
            serde_json::from_str(&flow.set("insert_definition", "table_map/0/target/schema", "demo_target").text())
                .unwrap();
        for (node, (name, database)) in [("Shop", &source), ("Test Bed", &target)].into_iter().enumerate() {
            let url = reqwest::Url::parse(&database.url()).unwrap();
            let properties = json!({"type": "postgresql", "host": "localhost", "port": url.port().unwrap().to_string(), "database": database.name,
                "username": url.username(), "password": url.password(), "ssl": "true",
                "ssl_certificate": std::fs::read_to_string(crate::support::variable("VEILFLOW_TEST_POSTGRES_CA")).unwrap()});
            let profile = json!({"connection": {"name": name, "properties": properties}});
            post("connprofiles/testConnection", profile.clone());
            assert!(post("connprofiles", profile)["id"].is_string());
            flow["pipelines"][0]["nodes"][node]["connection"]["properties"] =
                get(&format!("connprofiles/{}", name.replace(' ', "%20")))["connection"]["properties"].clone();
        }
        let id = post("flow", flow)["requestObj"]["id"].as_str().unwrap().to_owned();
        assert_eq!(get(&format!("flow/preview/{id}"))["resources"][0]["rows"], json!([["1", "bolt"], ["2", "nut"]]));
        let run =
            post(&format!("flow/submit/{id}"), Value::Null)["requestObj"]["submissionId"].as_str().unwrap().to_owned();
        server.admin.sees(&run, "FINISHED");
        assert_eq!(get(&format!("job/spark/status/{id}"))["spark_runs"][0]["submission_id"], run);
        assert_eq!(get("job/savedlist")["resources"][0]["last_run_status"], "FINISHED");
        assert_eq!(get(&format!("job/report/spark_app_id/{run}/flow_id/{id}"))["rows"], 2);
        assert_eq!(target.sql("SELECT * FROM demo_target.products ORDER BY id"), "1|bolt|\n2|nut|");
    }
}
