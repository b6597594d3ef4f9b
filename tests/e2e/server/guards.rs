//! What a flow on the server cannot reach, and what the server never shows.

use serde_json::{Value, json};

use super::{MASKED, PASSWORD, Server, send};
use crate::support::{Outcome, variable};

#[test]
fn a_flow_reaches_named_connections_and_nothing_else() {
    let server = Server::new();
    let editor = server.user("e", "editor", &["read_source"]);
    let outside = server.folder.path("outside");
    std::fs::create_dir_all(server.folder.path("files/lake")).unwrap();
    std::fs::create_dir(&outside).unwrap();
    server.folder.write("outside/t.csv", "id,word\n1,a\n2,b\n");
    std::os::unix::fs::symlink(&outside, server.folder.path("files/lake/link")).unwrap();
    let plan =
        |text: String| editor.post("flow/plan", json!({"text": text})).is(200).says("\"report\":null").hides("canary");
    for (place, cause) in [
        (outside.to_str().unwrap(), "no URL or path"),
        ("sqlite:files/in.db", "no URL or path"),
        ("../outside", "no URL or path"),
        ("lake/../in.db", "leads out"),
        ("lake//tmp", "leads out"),
        ("lake/link/t.csv", "leads out"),
        ("shop/x", "has no paths"),
        ("-", "no connection"),
        ("${SECRET_OF_THE_SERVER}", "has no variables"),
    ] {
        plan(format!("source: '{place}'\ntarget: staging")).says(cause);
        plan(format!("source: shop\ntarget: '{place}'")).says(cause);
        if place.contains('/') {
            plan(format!("source: shop\ntarget: staging\nunlisted: keep\nmask: {{customer.name: {{policy: lookup, from: '{place}', column: word}}}}")).says(cause);
        }
    }
    editor
        .post("flow", json!({"name": "n", "text": "source: postgres://me:canary@localhost/db"}))
        .is(400)
        .hides("canary");
    for properties in
        [json!({"type": "localfs", "path": outside}), json!({"type": "sqlite", "path": "../data/state.db"})]
    {
        server.admin.connect("c", properties, json!({})).is(403);
    }
    server.admin.connect("c", json!({"type": "url", "url": "sqlite:data/state.db"}), json!({})).is(400);
    server.admin.connect("c", json!({"type": "amazons3", "bucket": "b"}), json!({})).is(400).says("access_key");
}

#[test]
fn data_stays_in_its_region_and_out_of_read_only_connections() {
    let server = Server::new();
    for (name, kind, path, rest) in [
        ("eu", "sqlite", "in.db", json!({"region": "EU", "read_only": true})),
        ("eu-lake", "localfs", "eu", json!({"region": "eu"})),
        ("us-lake", "localfs", "us", json!({"region": "US"})),
    ] {
        server.admin.connect(name, json!({"type": kind, "path": path}), rest).is(201);
    }
    let submit = |name: &str, text: &str| {
        server.admin.post(&format!("flow/submit/{}", server.admin.save(name, text)), Value::Null)
    };
    for target in ["us-lake/x", "staging", "[eu-lake/x, us-lake/x]"] {
        submit(target, &format!("source: eu\ntarget: {target}")).is(400).says("must stay in the region");
    }
    submit("into", "source: eu-lake/x\ntarget: eu").is(400).says("read-only");
    submit("deletes", "source: eu\ntarget: eu-lake\nafter_archive: delete").is(403).says("read-only");
    server.admin.save("within", "source: eu\ntarget: eu-lake");
    server.admin.performs("flow/submit/within?task=archive", Value::Null);
    let archive = server.admin.get("file/savedlist").json()["resources"][0]["id"].clone();
    server.admin.post("file/restore", json!({"id": archive, "target": "staging"})).is(403).says("region");
    server.admin.post("file/delete-rows", json!({"id": archive, "confirm": true})).is(403);
    assert!(!server.folder.path("files/us").exists());
}

#[test]
fn secrets_are_encrypted_and_never_come_back() {
    let mut server = Server::new();
    let properties = json!({"type": "postgresql", "host": "localhost", "port": 5, "database": "d", "username": "u", "password": "canary"});
    server.admin.connect("pg", properties, json!({})).is(201);
    server
        .admin
        .post(
            "webhooks",
            json!({"name": "w", "url": "http://localhost/canary", "secret": "canary", "statuses": ["KILLED"]}),
        )
        .is(201);
    let fetched = server.admin.get("connprofiles/pg").says("{archonenc}").json();
    server.admin.call("PUT", "connprofiles/pg", fetched).is(200).hides("canary");
    let mut flow: Value = serde_json::from_str(&crate::optim::Optim::copying(&["customer"]).text()).unwrap();
    flow["pipelines"][0]["nodes"][0]["connection"]["properties"] = json!({"password": "canary"});
    server.admin.post("flow", flow).is(201);
    server.admin.log_in("canary", "canary").is(401);
    for path in ["connprofiles", "webhooks", "audit/export", "flow/Nightly", "users"] {
        server.admin.get(path).is(200).hides("canary").hides("argon2");
    }
    for file in std::fs::read_dir(server.folder.path("data")).unwrap() {
        let text = String::from_utf8_lossy(&std::fs::read(file.unwrap().path()).unwrap()).into_owned();
        assert!(
            ["canary", PASSWORD, crate::support::KEY, &server.admin.token].iter().all(|secret| !text.contains(secret))
        );
    }
    let masked = |server: &Server| {
        server.admin.post("masking/text/process", json!({"policy": "email", "payload": ["a@example.org"]})).json()
    };
    let before = masked(&server);
    let other = "another secret of over 32 characters";
    server.process = None;
    Outcome::from(server.command(&[]).env("VEILFLOW_KEY", other).output().unwrap()).exits(2).says("--replace-key");
    Outcome::from(server.command(&[]).env("VEILFLOW_SERVER_SECRET", other).output().unwrap())
        .exits(2)
        .says("another secret");
    let mut without_key = server.command(&[]);
    without_key.env_remove("VEILFLOW_KEY");
    server.launch(without_key);
    assert_eq!(masked(&server), before);
}

#[test]
fn bodies_past_the_limits_and_unsafe_starts_are_refused() {
    let mut server = Server::new();
    let post = |body: String| send(server.admin.request("POST", "flow").body(body));
    post(" ".repeat((10 << 20) + 1)).is(413).says("10 MiB");
    post(format!("{{\"pipelines\": {}", "[".repeat(5000))).is(400).says("128 deep");
    post(json!({"name": "deep", "text": "[".repeat(5000)}).to_string()).is(400);
    let refused = |server: &Server, options: &[&str]| Outcome::from(server.command(options).output().unwrap()).exits(2);
    let second = ["serve", "--listen", "127.0.0.1:0", "--data", "data"];
    server.folder.veilflow(&second).exits(2).says("another server");
    server.folder.veilflow(&["serve", "--listen", "0.0.0.0:0"]).exits(2).says("--allow-plain-http");
    server.process = None;
    refused(&server, &["--allow-folder", "."]).says("own state");
    server.folder.sqlite("data/state.db").execute_batch("PRAGMA user_version = 99").unwrap();
    refused(&server, &[]).says("later format");
}

#[test]
fn a_rule_cannot_blow_a_small_request_up() {
    let request = json!({"policy": {"policy": "constant", "value": "x".repeat(100_000)}, "payload": vec!["a"; 4000]});
    Server::new().admin.post("masking/text/process", request).is(400).says("over 32 MiB");
}

#[test]
fn the_audit_log_names_columns_and_only_grows() {
    let server = Server::new();
    let editor = server.user("e", "editor", &["read_source"]);
    editor.save("n", &format!("{MASKED}access: {{exclude: [orders.phone]}}\ntarget: staging"));
    editor.performs("flow/submit/n", Value::Null);
    editor.get("database/schemas/main/tables/orders/data?id=shop").is(200);
    let export = server.admin.get("audit/export").hides("canary").text;
    let entries: Vec<Value> = export.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let of = |action: &str| {
        &entries.iter().find(|entry| entry["action"] == action && entry["user_name"] == "e").unwrap()["details"]["tables"]
    };
    assert_eq!(
        [&of("read")["customer"]["email"], &of("read")["orders"]["phone"], &of("browse")["orders"][2]],
        ["email", "excluded", "total"]
    );
    assert!(of("write").as_array().unwrap().iter().any(|table| table["inserted"] == 200));
    assert!(entries.iter().zip(1..).all(|(entry, number)| entry["number"] == number));
    assert!(server.folder.sqlite("data/state.db").execute("DELETE FROM audit", []).is_err());
}

/// It borrows the certificates of that server.
mod postgres {
    use super::*;

    #[test]
    fn tls_is_built_in() {
        let mut server = Server::new();
        let authority = variable("VEILFLOW_TEST_POSTGRES_CA");
        server.admin.save("n", &format!("{MASKED}target: staging"));
        let [certificate, key] = ["server.crt", "server.key"]
            .map(|file_name| std::path::Path::new(&authority).with_file_name(file_name).display().to_string());
        server.start(&["--tls-cert", &certificate, "--tls-key", &key]);
        let url = format!("https://{}", server.address.replace("127.0.0.1", "localhost"));
        let submit = |authority: &str| {
            let mut command = server.folder.command(&["submit", "n", "--wait", "--server", &url, "--ca", authority]);
            Outcome::from(command.env("VEILFLOW_TOKEN", &server.admin.token).output().unwrap())
        };
        submit(&variable("VEILFLOW_TEST_POSTGRES_OTHER_CA")).exits(1).says("certificate");
        submit(&authority).exits(0);
    }
}

#[test]
fn options_that_move_a_files_header_need_the_right_to_read_rows() {
    let server = Server::new();
    std::fs::create_dir_all(server.folder.path("files/lake")).unwrap();
    server.folder.write("files/lake/t.csv", "id,word\n1,canary\n2,b\n");
    let plan = |option: &str| json!({"text": format!("source: {{url: lake/t.csv, {option}}}"), "source_only": true});
    let editor = server.user("e", "editor", &[]);
    for option in ["header_row: 2", "quote: w", "encoding: utf-16"] {
        editor.post("flow/plan", plan(option)).says("read_source").hides("canary");
    }
    server.user("reader", "editor", &["read_source"]).post("flow/plan", plan("header_row: 2")).says("canary");
}
