//! `serve`, through its REST API.

mod archives;
mod edits;
mod guards;
mod jobs;
mod logins;
mod optim;
mod roles;

use std::process::Stdio;

use reqwest::blocking::{Client, RequestBuilder};
use serde_json::{Value, json};

use crate::cluster::Process;
use crate::support::{Folder, free_port, wait_until};

const PASSWORD: &str = "a password for tests";
const MASKED: &str = "source: shop\nunlisted: keep\nmask: {customer.email: email}\n";

pub struct Server {
    folder: Folder,
    address: String,
    process: Option<Process>,
    admin: Caller,
}

#[derive(Clone)]
pub struct Caller {
    client: Client,
    url: String,
    token: String,
}

#[derive(Debug)]
pub struct Answer {
    status: u16,
    text: String,
}

impl Answer {
    #[track_caller]
    fn is(self, status: u16) -> Self {
        assert_eq!(self.status, status, "{:.900}", self.text);
        self
    }

    #[track_caller]
    fn says(self, text: &str) -> Self {
        assert!(self.text.contains(text), "no {text:?} in {:.900}", self.text);
        self
    }

    #[track_caller]
    fn hides(self, text: &str) -> Self {
        assert!(!self.text.contains(text), "{text:?} in {:.900}", self.text);
        self
    }

    /// Its `requestObj`, or else all of it.
    #[track_caller]
    fn json(&self) -> Value {
        assert!(self.status < 300, "{:.900}", self.text);
        let whole: Value = serde_json::from_str(&self.text).unwrap();
        assert_eq!(whole["_statusCode_"], self.status);
        whole.get("requestObj").unwrap_or(&whole).clone()
    }

    #[track_caller]
    fn text_of(&self, field: &str) -> String {
        self.json()[field].as_str().unwrap().into()
    }
}

fn send(request: RequestBuilder) -> Answer {
    let response = request.send().unwrap();
    Answer { status: response.status().as_u16(), text: response.text().unwrap() }
}

impl Caller {
    fn request(&self, method: &str, path: &str) -> RequestBuilder {
        let request = self.client.request(method.parse().unwrap(), format!("{}/optim/v1/{path}", self.url));
        if self.token.is_empty() { request } else { request.bearer_auth(&self.token) }
    }

    fn call(&self, method: &str, path: &str, body: Value) -> Answer {
        send(self.request(method, path).json(&body))
    }

    fn get(&self, path: &str) -> Answer {
        send(self.request("GET", path))
    }

    fn post(&self, path: &str, body: Value) -> Answer {
        self.call("POST", path, body)
    }

    fn log_in(&self, name: &str, password: &str) -> Answer {
        send(self.request("POST", "auth/token").form(&[("username", name), ("password", password)]))
    }

    fn with(&self, token: String) -> Self {
        Self { token, ..self.clone() }
    }

    /// `rest` has more fields of the connection.
    fn connect(&self, name: &str, properties: Value, mut rest: Value) -> Answer {
        (rest["name"], rest["properties"]) = (name.into(), properties);
        self.post("connprofiles", json!({"connection": rest}))
    }

    #[track_caller]
    fn save(&self, name: &str, text: &str) -> String {
        self.post("flow", json!({"name": name, "text": text})).text_of("id")
    }

    #[track_caller]
    fn submit(&self, flow: &str) -> String {
        self.post(&format!("flow/submit/{flow}"), Value::Null).is(202).text_of("submissionId")
    }

    fn run(&self, id: &str) -> Value {
        self.get(&format!("job/spark/{id}")).json()
    }

    /// Waits for a run to have this status, and fails if it ends with another.
    #[track_caller]
    fn sees(&self, id: &str, status: &str) -> Value {
        wait_until(status, || [self.run(id)].iter().any(|run| run["status"] == status || !run["end_time"].is_null()));
        let run = self.run(id);
        assert_eq!(run["status"], status, "{}", run["std_out_log"]);
        run
    }

    /// The report of a run that a call queues.
    #[track_caller]
    fn performs(&self, path: &str, body: Value) -> Value {
        let id = self.post(path, body).is(202).text_of("submissionId");
        self.sees(&id, "FINISHED");
        self.get(&format!("job/report/{id}")).json()
    }
}

impl Server {
    /// It has not started yet.
    fn at(folder: Folder, address: String) -> Self {
        let client =
            Client::builder().no_proxy().redirect(reqwest::redirect::Policy::none()).timeout(None).build().unwrap();
        Self {
            folder,
            process: None,
            admin: Caller { client, url: format!("http://{address}"), token: String::new() },
            address,
        }
    }

    fn unstarted() -> Self {
        let folder = Folder::with_shop();
        std::fs::create_dir(folder.path("files")).unwrap();
        std::fs::rename(folder.path("in.db"), folder.path("files/in.db")).unwrap();
        Self::at(folder, format!("127.0.0.1:{}", free_port()))
    }

    /// With the connections `shop`, `staging` and `lake`, which all users may use.
    fn new() -> Self {
        Self::with_options(&[])
    }

    fn with_options(options: &[&str]) -> Self {
        let mut server = Self::unstarted();
        server.start(options);
        server.admin.token = server.admin.log_in("admin", PASSWORD).is(201).text_of("access_token");
        for (name, kind, path) in
            [("shop", "sqlite", "in.db"), ("staging", "sqlite", "out.db"), ("lake", "localfs", "lake")]
        {
            server.admin.connect(name, json!({"type": kind, "path": path}), json!({"shared": true})).is(201);
        }
        server
    }

    fn command(&self, options: &[&str]) -> std::process::Command {
        let mut command = self.folder.command(
            &[&["serve", "--listen", &self.address, "--data", "data", "--allow-folder", "files"], options].concat(),
        );
        command.env("VEILFLOW_ADMIN_PASSWORD", PASSWORD).env("SECRET_OF_THE_SERVER", "canary");
        command
    }

    fn start(&mut self, options: &[&str]) {
        self.launch(self.command(options));
    }

    /// Kills the one that runs, as `kill -9` does.
    fn launch(&mut self, mut command: std::process::Command) {
        self.process = None;
        let log = std::fs::File::create(self.folder.path("log")).unwrap();
        let mut process = Process(command.stdout(Stdio::null()).stderr(log).spawn().unwrap());
        wait_until("the server", || self.log().contains("Veilflow is at") || process.0.try_wait().unwrap().is_some());
        assert!(self.log().contains("Veilflow is at"), "{}", self.log());
        self.process = Some(process);
    }

    fn log(&self) -> String {
        std::fs::read_to_string(self.folder.path("log")).unwrap()
    }

    fn user(&self, name: &str, role: &str, rights: &[&str]) -> Caller {
        self.admin.post("users", json!({"name": name, "password": PASSWORD, "role": role, "rights": rights})).is(201);
        self.admin.with(self.admin.log_in(name, PASSWORD).text_of("access_token"))
    }

    fn count(&self, database: &str, rows: &str) -> i64 {
        self.folder
            .sqlite(&format!("files/{database}"))
            .query_row(&format!("SELECT count(*) FROM {rows}"), [], |row| row.get(0))
            .unwrap()
    }
}

#[test]
fn the_committed_openapi_document_is_the_codes_and_its_page_needs_no_other_host() {
    let server = Server::new();
    let page = |path: &str| send(server.admin.client.get(format!("{}{path}", server.admin.url))).is(200);
    let committed: Value = serde_json::from_str(include_str!("../../../server/openapi.json")).unwrap();
    let served: Value = serde_json::from_str(&page("/optim/openapi.json").text).unwrap();
    assert!(served == committed, "run `cargo run -- serve --openapi > server/openapi.json`");
    page("/optim/docs/").says("swagger-ui-bundle.js").hides("https://");
    page("/optim/docs/swagger-ui-bundle.js");
    page("/flows").says("<title>");
    server.admin.get("no/such/route").is(404).says("\"_statusCode_\":404");
    server.admin.call("PATCH", "flow", json!({})).is(405).says("messageID");
}

mod schemathesis {
    use super::*;
    use crate::support::{Outcome, variable};

    #[test]
    fn made_up_requests_meet_no_server_error() {
        let server = Server::new();
        server.admin.sees(
            &server.admin.submit(&server.admin.save("nightly", &format!("{MASKED}target: lake/{{run}}"))),
            "FINISHED",
        );
        let token = server.admin.post("auth/tokens", json!({"name": "fuzz"})).text_of("token");
        let mut command = std::process::Command::new(variable("VEILFLOW_TEST_SCHEMATHESIS"));
        command.args([
            "run",
            &format!("{}/optim/openapi.json", server.admin.url),
            "--header",
            &format!("Authorization: Bearer {token}"),
        ]);
        command.args([
            "--header",
            "optim-conn-profile: shop",
            "--checks",
            "not_a_server_error,response_schema_conformance",
        ]);
        // Hosts that it made up must never be connected to.
        command.args(["--exclude-operation-id-regex", "^(post|put)_(connprofiles|webhooks)"]);
        command.args(["--phases", "fuzzing", "--max-examples", "12", "--seed", "1", "--suppress-health-check", "all"]);
        let outcome = Outcome::from(command.current_dir(server.folder.path("")).output().unwrap());
        assert_eq!(outcome.code, Some(0), "{}{}", outcome.stdout, outcome.stderr);
    }
}
