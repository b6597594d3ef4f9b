//! What happens when saved items and users change.

use serde_json::json;

use super::{MASKED, Server};

#[test]
fn an_update_from_an_earlier_revision_is_refused() {
    let server = Server::new();
    server.user("e", "editor", &[]);
    let flow = server.admin.save("n", MASKED);
    let connection = json!({"name": "shop", "properties": {"type": "sqlite", "path": "in.db"}, "revision": 1});
    for (path, body) in [
        ("flow", json!({"id": flow, "name": "n", "text": MASKED, "revision": 1})),
        ("users/e", json!({"name": "e", "role": "editor", "revision": 1})),
        ("connprofiles/shop", json!({"connection": connection})),
    ] {
        server.admin.call("PUT", path, body.clone()).is(200);
        server.admin.call("PUT", path, body).is(409).says("has changed");
    }
}

#[test]
fn a_reset_ends_api_tokens_and_a_user_who_cannot_run_flows_has_no_active_schedule() {
    let server = Server::new();
    let editors = ["reset", "disabled", "removed"].map(|name| server.user(name, "editor", &[]));
    for (editor, name) in editors.iter().zip(["a", "b", "c"]) {
        let flow = editor.save(name, &format!("{MASKED}target: staging"));
        editor.post("schedules", json!({"name": name, "flow_id": flow, "cron": "0 0 1 1 *"})).is(201);
    }
    let script = editors[0].with(editors[0].post("auth/tokens", json!({"name": "ci"})).text_of("token"));
    script.get("schedules").is(200);
    server
        .admin
        .call("PUT", "users/reset", json!({"name": "reset", "role": "editor", "password": "another-one"}))
        .is(200);
    script.get("schedules").is(401);
    server.admin.call("PUT", "users/disabled", json!({"name": "disabled", "role": "editor", "disabled": true})).is(200);
    server.admin.call("DELETE", "users/removed", json!({})).is(200);
    let schedules = server.admin.get("schedules").json();
    let paused = schedules["resources"].as_array().unwrap().iter().map(|schedule| &schedule["paused"]);
    assert_eq!(paused.collect::<Vec<_>>(), [true, true, false]);
}
