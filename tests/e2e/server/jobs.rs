//! The queue: progress, cancelling, crashes, schedules, webhooks and retention.

use std::io::{BufRead, BufReader, Read, Write};

use serde_json::{Value, json};

use super::{MASKED, Server};
use crate::support::{Outcome, wait_until};

/// It takes minutes.
fn slow(target: &str) -> String {
    format!("source: {{url: shop, max_rate: 1}}\ntarget: {target}")
}

#[test]
fn a_crash_loses_no_flow_run_or_log_line_and_the_queue_goes_on() {
    let mut server = Server::new();
    server.start(&["--jobs", "1"]);
    let admin = server.admin.clone();
    let running = admin.submit(&admin.save("slow", &slow("staging")));
    let queued = admin.submit(&admin.save("quick", &format!("{MASKED}target: lake/quick")));
    wait_until("the copy", || admin.run(&running)["progress"]["phase"] == "copying");
    let log = admin.run(&running)["std_out_log"].as_str().unwrap().to_owned();
    assert_eq!(admin.run(&queued)["status"], "SUBMITTED");
    server.start(&[]);
    let failed = admin.sees(&running, "FAILED");
    assert!(log.lines().count() >= 2 && failed["std_out_log"].as_str().unwrap().starts_with(&log));
    assert!(failed["std_err_log"].as_str().unwrap().contains("the server stopped"));
    assert_eq!(admin.sees(&queued, "FINISHED")["rows"], 252);
    assert_eq!(admin.get("flow/savedlist").json()["total_count"], 2);
    let notifications = admin.get("notifications").says("slow has failed").json();
    admin
        .call(
            "DELETE",
            &format!("notifications/{}", notifications["resources"][0]["id"].as_str().unwrap()),
            Value::Null,
        )
        .is(200);
    server.start(&[]);
    assert_eq!(admin.get("notifications").json()["total_count"], 1);
}

#[test]
fn runs_of_one_flow_take_turns_and_can_be_killed_while_they_are_watched() {
    let Server { admin, .. } = &Server::new();
    let flow = admin.save("slow", &slow("lake/slow"));
    let [first, second] = [(); 2].map(|()| admin.submit(&flow));
    let events = BufReader::new(admin.request("GET", &format!("job/events/{first}")).send().unwrap()).lines();
    let mut events = events.filter_map(|line| serde_json::from_str::<Value>(line.unwrap().strip_prefix("data:")?).ok());
    assert_eq!(
        events.find(|event| event["progress"]["phase"] == "copying").unwrap()["progress"]["tables"]
            .as_array()
            .unwrap()
            .len(),
        3
    );
    assert_eq!(admin.run(&second)["status"], "SUBMITTED");
    admin.call("DELETE", "job", json!({"ids": [flow]})).is(207).says("has not ended");
    let kill = |id: &str| admin.post(&format!("job/spark/submission/kill/{id}"), Value::Null).json()["success"].clone();
    assert_eq!([kill(&second), kill(&first), kill(&second)], [true, true, false]);
    assert_eq!(events.last().unwrap()["status"], "KILLED");
    admin
        .get("metrics")
        .says("veilflow_runs{status=\"KILLED\"} 2")
        .says("veilflow_request_seconds_bucket{le=\"+Inf\"}");
    admin.call("DELETE", "job", json!({"ids": [flow]})).is(200);
    admin.get(&format!("job/spark/{first}")).is(404);
}

#[test]
fn submit_waits_and_shows_the_whole_log_with_its_errors() {
    let server = Server::new();
    server
        .folder
        .execute("files/in.db", &(0..300).map(|number| format!("CREATE TABLE t{number} (v int);")).collect::<String>());
    server.admin.save("every night", &format!("{MASKED}target: staging"));
    let token = server.admin.post("auth/tokens", json!({"name": "ci"})).text_of("token");
    let submit = |flow: &str| {
        let mut command = server.folder.command(&["submit", flow, "--wait", "--verify", "--server", &server.admin.url]);
        Outcome::from(command.env("VEILFLOW_TOKEN", &token).output().unwrap())
    };
    let done = submit("every night").exits(0).says("reading the copy back");
    assert_eq!(done.stderr.matches("rows written").count(), 303);
    assert_eq!(server.count("out.db", "customer WHERE email NOT LIKE 'canary%'"), 50);
    let id = done.stdout.split(' ').next().unwrap();
    let page = server.admin.get(&format!("job/log/{id}?search_name=WRITTEN&offset=300&limit=50")).json();
    assert_eq!((page["total_count"].clone(), page["resources"].as_array().unwrap().len()), (json!(303), 3));
    submit("every night").exits(1).says("already holds rows");
    submit("another").exits(2).says("no flow");
}

#[test]
fn a_schedule_fires_and_a_webhook_hears_of_it() {
    let server = Server::new();
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let hook = json!({"name": "w", "url": format!("http://{}/", listener.local_addr().unwrap()), "secret": "s"});
    server.admin.post("webhooks", hook).is(201);
    let flow = server.admin.save("n", &format!("{MASKED}target: lake/{{run}}"));
    let schedule = |cron: &str| json!({"name": "s", "flow_id": flow, "cron": cron, "time_zone": "Asia/Kolkata"});
    server.admin.post("schedules", schedule("each night")).is(400);
    let path = format!("schedules/{}", server.admin.post("schedules", schedule("* * * * * *")).text_of("id"));
    let mut request = BufReader::new(listener.accept().unwrap().0);
    let head: Vec<String> = request.by_ref().lines().map(Result::unwrap).take_while(|line| !line.is_empty()).collect();
    let header = |name: &str| head.iter().find_map(|line| line.strip_prefix(name)).unwrap();
    let mut body = vec![0; header("content-length: ").parse().unwrap()];
    request.read_exact(&mut body).unwrap();
    request.get_mut().write_all(b"HTTP/1.1 204 No Content\r\n\r\n").unwrap();
    assert_eq!(serde_json::from_slice::<Value>(&body).unwrap()["status"], "FINISHED");
    server.folder.write("body", body);
    let signature =
        server.folder.python("import hmac; print(hmac.new(b's', open('body', 'rb').read(), 'sha256').hexdigest())");
    assert_eq!(header("x-veilflow-signature: sha256="), signature);
    assert!(server.admin.call("PUT", &path, schedule("30 2 * * *")).text_of("next_run").ends_with("T21:00:00.000Z"));
}

#[test]
fn old_runs_are_pruned_and_a_full_disk_stops_jobs_but_not_the_server() {
    let mut server = Server::new();
    let admin = server.admin.clone();
    let flow = admin.save("n", "source: shop\ntarget: lake/{run}");
    let runs = [(); 3].map(|()| admin.submit(&flow));
    admin.sees(&runs[2], "FINISHED");
    let prune = |body: Value| admin.post("maintenance/disk/prune", body).json()["summary"].clone();
    assert_eq!(prune(json!({"retention_policy": "AGE_BASED", "older_than_days": 1}))["runs"], 0);
    let bytes = prune(json!({"retention_policy": "AGE_BASED", "older_than_days": 0, "dry_run": true}))["bytes"]
        .as_u64()
        .unwrap();
    assert_eq!(
        prune(json!({"retention_policy": "TABLE_DISK_USAGE_BASED", "max_table_size_bytes": bytes - 1}))["runs"],
        1
    );
    assert_eq!(runs.each_ref().map(|run| admin.get(&format!("job/log/{run}")).status), [404, 200, 200]);
    server.start(&["--min-free", "9000T", "--keep-days", "0"]);
    admin.post("flow/submit/n", Value::Null).is(507).says("free");
    assert_eq!(["status/livez", "status/readyz"].map(|path| admin.get(path).status), [200, 507]);
    wait_until("the retention", || admin.get("job/runs").json()["total_count"] == 0);
}

mod postgres {
    use super::*;
    use crate::postgres::Database;

    #[test]
    fn a_replication_shows_its_lag_and_outlives_the_server() {
        let source = Database::with("CREATE TABLE t (id int PRIMARY KEY, email text)");
        let target = Database::new();
        let mut server = Server::new();
        let admin = server.admin.clone();
        for (name, database) in [("live", &source), ("copy", &target)] {
            admin.connect(name, json!({"type": "url", "url": database.url()}), json!({})).is(201);
        }
        let first =
            admin.submit(&admin.save("fresh", "source: live\ntarget: copy\nmask: {t.email: email}\nreplicate: {}"));
        wait_until("the load", || admin.run(&first)["progress"]["replica"]["lag_ms"].is_u64());
        admin.post("flow/submit/fresh", Value::Null).is(409);
        server.start(&[]);
        source.sql("INSERT INTO t VALUES (1, 'canary@example.org')");
        wait_until("the row", || target.sql("SELECT count(*) FROM t WHERE email NOT LIKE 'canary%'") == "1");
        let second =
            admin.get("job/runs?status=RUNNING").json()["resources"][0]["submission_id"].as_str().unwrap().to_owned();
        admin.post(&format!("job/spark/submission/kill/{second}"), Value::Null).is(200);
        admin.sees(&second, "KILLED");
        let third = admin.submit("fresh");
        admin.sees(&third, "RUNNING");
        let set_read_only = |read_only: bool| {
            let connection =
                json!({"name": "copy", "properties": {"type": "url", "url": target.url()}, "read_only": read_only});
            admin.call("PUT", "connprofiles/copy", json!({"connection": connection})).is(200);
        };
        set_read_only(true);
        admin.sees(&third, "FAILED");
        set_read_only(false);
        admin.sees(&admin.submit("fresh?task=remove_replica"), "FINISHED");
        assert_eq!(source.sql("SELECT count(*) FROM pg_replication_slots WHERE database = current_database()"), "0");
    }
}
