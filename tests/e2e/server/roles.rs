//! Every route of the OpenAPI document, with no token, with each role, and as another owner.

use serde_json::{Value, json};

use super::{Caller, MASKED, Server, send};

/// The least role of each operation that a viewer may not call, by its id.
fn least_role(id: &str) -> usize {
    const PUBLIC: &str = "post_auth_token post_auth_token_refresh post_auth_logout get_auth_oidc_login get_auth_oidc_callback get_status_livez get_status_readyz get_config";
    const VIEWERS: &str = "put_auth_password post_auth_tokens delete_auth_tokens_id post_flow_preview post_masking_text_process delete_notifications delete_notifications_id";
    let (method, rest) = id.split_once('_').unwrap();
    let is_in = |list: &str| list.split(' ').any(|listed_id| listed_id == id);
    match rest.split('_').next().unwrap() {
        _ if is_in(PUBLIC) => 0,
        "users" | "webhooks" | "audit" | "maintenance" | "config" => 3,
        _ if method == "get" || is_in(VIEWERS) => 1,
        "connprofiles" => 3,
        _ => 2,
    }
}

/// Each with its method, its path and its id.
fn operations() -> Vec<(String, String, String)> {
    let document: Value = serde_json::from_str(include_str!("../../../server/openapi.json")).unwrap();
    let paths = document["paths"].as_object().unwrap().iter();
    let all = paths.flat_map(|(path, item)| {
        item.as_object().unwrap().iter().map(move |(method, operation)| (method, path, operation))
    });
    all.map(|(method, path, operation)| {
        (method.to_uppercase(), path["/optim/v1/".len()..].into(), operation["operationId"].as_str().unwrap().into())
    })
    .collect()
}

#[test]
fn every_route_asks_for_its_role() {
    let server = Server::new();
    let rights = ["read_source", "use_key"];
    let callers = [
        server.admin.with(String::new()),
        server.user("v", "viewer", &rights),
        server.user("e", "editor", &rights),
        server.admin.clone(),
    ];
    assert!(operations().len() > 100);
    for (method, path, id) in operations() {
        let path = path.replace(['{', '}'], "");
        for (role, caller) in callers.iter().enumerate() {
            let status = caller.call(&method, &path, json!({})).status;
            let expected = (role < least_role(&id)).then_some(if role == 0 { 401 } else { 403 });
            assert!(
                status < 500 && Some(status).filter(|code| [401, 403].contains(code)) == expected,
                "{id} gave {status} to role {role}"
            );
        }
        if least_role(&id) > 0 {
            server.admin.with("vf_wrong".into()).call(&method, &path, json!({})).is(401);
        }
    }
}

/// Makes one item of each kind, whose names all say "confidential". Returns their ids, by the start of their routes.
fn belongings(owner: &Caller) -> Vec<(&'static str, String)> {
    let made = |path: &str, body: Value| owner.post(path, body).text_of("id");
    let first = |path: &str| owner.get(path).json()["resources"][0]["id"].as_str().unwrap().to_owned();
    let flow = owner.save("confidential", &format!("{MASKED}target: lake/confidential-{{run}}"));
    let run = owner.submit(&flow);
    owner.performs(&format!("flow/submit/{flow}?task=archive"), Value::Null);
    let archive = first("file/savedlist");
    let table = json!({"connection_profile": "shop", "schema": "main", "name": "orders"});
    let pair = json!({"parent_conditions": {"column_name": "id"}, "child_conditions": {"column_name": "id"}});
    vec![
        ("auth/tokens", made("auth/tokens", json!({"name": "confidential"}))),
        ("flow", flow.clone()),
        ("job/spark/status", flow.clone()),
        ("job/details", flow.clone()),
        ("job/preview", flow.clone()),
        ("job/", run),
        ("job", flow.clone()),
        ("node", made("node/access", json!({"app_data": {"name": "confidential"}}))),
        (
            "relationship",
            made(
                "relationship",
                json!({"name": "confidential", "parent_table": table, "child_table": table, "relationship_conditions": [pair]}),
            ),
        ),
        ("schedules", made("schedules", json!({"name": "confidential", "flow_id": flow, "cron": "0 0 1 1 *"}))),
        ("notifications", first("notifications")),
        ("masking/policy", made("masking/policy", json!({"name": "confidential", "value": "email"}))),
        ("file/collections", made("file/collections", json!({"name": "confidential", "archives": [archive]}))),
        ("file", archive),
        ("extract", first("extract/savedlist")),
        ("connprofiles", "confidential".into()),
        ("database", "confidential".into()),
    ]
}

#[test]
fn no_route_shows_or_changes_what_is_another_users() {
    let server = Server::new();
    let [owner, other] = ["owner", "other"].map(|name| server.user(name, "editor", &["read_source", "use_key"]));
    server
        .admin
        .connect("confidential", json!({"type": "sqlite", "path": "in.db"}), json!({"users": ["owner"]}))
        .is(201);
    let ids = belongings(&owner);
    let others_flow = other.save("theirs", MASKED);
    let mut refused = 0;
    let audited = || server.admin.get("audit?search_name=\"user_name\":\"other\"").json()["total_count"].clone();
    let before = audited();
    for (method, path, id) in operations().into_iter().filter(|operation| (1..3).contains(&least_role(&operation.2))) {
        let item = ids.iter().find(|(start, _)| path.starts_with(start)).map_or("", |prefix_and_id| &prefix_and_id.1);
        let schema = if path.starts_with("database") { "main" } else { "public" };
        let filled = [
            ("{id}", item),
            ("{name}", item),
            ("{flow}", &ids[1].1),
            ("{kind}", "access"),
            ("{schema}", schema),
            ("{table}", "customer"),
        ];
        let filled = filled.iter().fold(format!("{path}?id={item}"), |path, (name, value)| path.replace(name, value));
        let takes_item = path.contains("{id}")
            || path.contains("{name}")
            || path.contains("/schemas")
            || path.ends_with("/tables")
            || path.ends_with("/job")
            || path == "job";
        let changes_by_body = [
            "put_flow",
            "delete_flow",
            "put_masking_policy",
            "delete_file_collections",
            "post_file_restore",
            "post_file_delete_rows",
        ];
        if method != "GET" && !takes_item && !changes_by_body.contains(&&*id) || path.starts_with("masking/format/") {
            continue;
        }
        let body = json!({"id": item, "ids": [item], "name": "taken", "text": MASKED, "value": "email", "archives": [], "target": "staging", "flow_id": others_flow, "cron": "* * * * *"});
        let answer = other.call(&method, &filled, body);
        if takes_item || method != "GET" {
            let is_refused = answer.status == 403
                || answer.status == 207 && answer.text.contains("another user")
                || id == "delete_notifications_id" && answer.status == 404;
            assert!(is_refused, "{id}: {answer:?}");
            refused += 1;
        } else {
            answer.is(200).hides("confidential");
        }
        if method == "GET" {
            owner.get(&filled).is(200);
        }
    }
    assert!(refused > 50, "{refused}");
    assert_eq!(audited(), before);
}

#[test]
fn a_shared_flow_is_seen_by_all_and_runs_only_with_its_owners_rights() {
    let server = Server::new();
    let editor = server.user("e", "editor", &[]);
    let viewer = server.user("v", "viewer", &[]);
    let id = editor
        .post("flow", json!({"name": "n", "shared": true, "text": format!("{MASKED}target: staging")}))
        .text_of("id");
    viewer.sees(&editor.submit("n"), "FINISHED");
    server.user("other", "editor", &[]).post("flow/submit/n", Value::Null).is(403);
    server.admin.connect("private", json!({"type": "sqlite", "path": "in.db"}), json!({})).is(201);
    for (text, cause) in [
        ("source: private\ntarget: lake/x", "may not use"),
        ("source: shop\ntarget: {url: staging, after: [DROP TABLE orders]}", "`after`"),
    ] {
        editor.call("PUT", "flow", json!({"id": id, "name": "n", "shared": false, "text": text})).is(200);
        assert!(server.admin.post("flow/submit/n", Value::Null).says(cause).status >= 400);
    }
    assert_eq!(viewer.get("job/runs").json()["total_count"], 0);
    editor.post("flow", json!({"id": "n", "name": "another", "text": MASKED})).is(409);
}

#[test]
fn unmasked_rows_and_the_key_are_separate_rights() {
    let server = Server::new();
    let [plain, reader, masker] = [&[][..], &["read_source"], &["use_key"]]
        .map(|rights| server.user(&format!("u{}", rights.concat()), "editor", rights));
    let rows = |caller: &Caller| {
        send(caller.request("GET", "database/schemas/main/tables/customer/data").header("optim-conn-profile", "shop"))
    };
    let mask = |caller: &Caller| {
        caller.post("masking/text/process", json!({"policy": "email", "payload": ["canary1@example.org", null]}))
    };
    let preview = |caller: &Caller| caller.post("flow/preview", json!({"text": MASKED, "tables": ["customer"]}));
    for caller in [&plain, &masker] {
        rows(caller).is(403);
        preview(caller).is(403);
    }
    rows(&reader).is(200).says("canary1@");
    mask(&reader).is(403);
    let masked = mask(&masker).hides("canary").json()[0].as_str().unwrap().to_owned();
    preview(&server.admin).says(&masked);
    preview(&reader).is(200).hides(&masked);
    plain
        .post(
            "masking/text/process",
            json!({"policy": "email", "payload": ["canary1@example.org"], "key": crate::support::KEY}),
        )
        .says(&masked);
    plain.save("n", &format!("{MASKED}target: staging"));
    plain.performs("flow/submit/n", Value::Null);
    let compare = |caller: &Caller| {
        caller.post("compare/submit", json!({"a": "shop", "b": "staging"})).is(201).says("\"changed\":50")
    };
    compare(&plain).hides("canary");
    compare(&reader).says("canary1@");
}
