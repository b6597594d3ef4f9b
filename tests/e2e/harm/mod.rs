//! The source is left alone, `delete` loses nothing, and no value changes in silence.

mod commands;
mod delete;
mod files;
mod mysql_family;
mod postgres;
mod sql;

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

/// A server of one test's own, from the script of that name in `tests/servers`. Its clock is Berlin's.
pub struct Server {
    pub url: String,
    keeper: Child,
}

impl Server {
    pub fn start(name: &str, arguments: &[&str]) -> Self {
        let script = format!(
            r#"set -eu; source "$0/{name}.sh"; {name}_install; {name}_start "$@"; echo "${name}_url"; read -r || true"#
        );
        let mut command = Command::new("bash");
        command.env("TZ", "CET-1CEST,M3.5.0,M10.5.0/3");
        command.args(["-c", &script, concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/servers")]).args(arguments);
        let mut keeper = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let url =
            BufReader::new(keeper.stdout.take().unwrap()).lines().next().expect("the server did not start").unwrap();
        Self { url, keeper }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.keeper.stdin.take();
        let _ = self.keeper.wait();
    }
}

/// Each of `additions` would let `replace` of the table `t` change the table `other`, which is not in the flow.
fn what_is_added_during_a_run_stops_its_commit(url: &str, sql: &dyn Fn(&str) -> String, additions: &[&str]) {
    let folder =
        crate::support::Folder::with_database("CREATE TABLE t (id integer PRIMARY KEY); INSERT INTO t VALUES (2)");
    for addition in additions {
        sql("DROP TABLE IF EXISTS other; DROP TABLE IF EXISTS t; CREATE TABLE t (id bigint PRIMARY KEY);
             CREATE TABLE other (id bigint); INSERT INTO t VALUES (1); INSERT INTO other VALUES (1)");
        let paused = folder.pause_at("sealed", &format!("source: in.db\ntarget: {{url: '{url}', mode: replace}}"), &[]);
        sql(addition);
        paused.go_on().exits(1).says("changed its triggers");
        assert_eq!(sql("SELECT id FROM t JOIN other USING (id)"), "1");
    }
}

const CASCADE: &str = "ALTER TABLE other ADD FOREIGN KEY (id) REFERENCES t (id) ON DELETE CASCADE";

/// `running` counts the server's statements that have the word `endless`.
fn an_interrupted_query_ends_on_the_server(url: &str, running: &dyn Fn() -> String) {
    let query = "SELECT sum(a.n * b.n + c.n * d.n + e.n * f.n) AS endless FROM t a, t b, t c, t d, t e, t f";
    let folder = crate::support::Folder::new();
    let mut child = folder.command(&["sql", url, query]).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    crate::support::wait_until("the query to start", || running() == "1");
    std::thread::sleep(std::time::Duration::from_millis(500));
    assert!(Command::new("kill").arg(child.id().to_string()).status().unwrap().success());
    child.wait().unwrap();
    crate::support::wait_until("the query to end", || running() == "0");
}
