//! Modes, names, several targets and faults, on the embedded systems.

mod faults;
mod modes;
mod names;
mod sqlite_schema;

use std::io::{BufRead, BufReader, Read};
use std::process::{Child, ChildStderr, Command, Stdio};

use serde_json::Value;

use crate::support::{Folder, Outcome};

impl Folder {
    fn flow_command(&self, flow: &str, options: &[&str]) -> Command {
        self.write("flow.yaml", flow);
        self.command(&[&["run", "flow.yaml", "--json"], options].concat())
    }

    /// Runs a flow for its JSON report.
    pub fn run_with(&self, flow: &str, options: &[&str]) -> Outcome {
        self.flow_command(flow, options).output().unwrap().into()
    }

    /// `failpoint` is `NAME=kill` or `NAME=error`.
    #[track_caller]
    pub fn run_into(&self, failpoint: &str, flow: &str, options: &[&str]) {
        let outcome: Outcome =
            self.flow_command(flow, options).env("VEILFLOW_FAILPOINT", failpoint).output().unwrap().into();
        assert_eq!(outcome.code.is_none(), failpoint.ends_with("kill"), "{failpoint}: {outcome:?}");
        assert!(outcome.code.is_none() || outcome.stderr.contains("failpoint"), "{failpoint}: {outcome:?}");
    }

    /// Returns when the run waits at the failpoint.
    #[track_caller]
    pub fn pause_at(&self, name: &str, flow: &str, options: &[&str]) -> Paused {
        let mut command = self.flow_command(flow, options);
        command.env("VEILFLOW_FAILPOINT", format!("{name}=pause"));
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let mut stderr = BufReader::new(child.stderr.take().unwrap());
        let mut said = String::new();
        while stderr.read_line(&mut said).unwrap() > 0 && !said.contains("paused at") {}
        let paused = Paused { child: Some(child), stderr };
        assert!(said.contains("paused at"), "the run ended first: {said}");
        paused
    }
}

/// Dropping it is `kill -9`.
pub struct Paused {
    child: Option<Child>,
    stderr: BufReader<ChildStderr>,
}

impl Paused {
    pub fn go_on(mut self) -> Outcome {
        let mut child = self.child.take().unwrap();
        let mut stderr = String::new();
        child.stdin.take();
        self.stderr.read_to_string(&mut stderr).unwrap();
        Outcome { stderr, ..child.wait_with_output().unwrap().into() }
    }
}

impl Drop for Paused {
    fn drop(&mut self) {
        if let Some(mut child) = self.child.take() {
            child.kill().unwrap();
            child.wait().unwrap();
        }
    }
}

/// Inserted, updated and skipped.
#[track_caller]
pub fn tally(report: &Value, table: &str) -> [u64; 3] {
    ["inserted", "updated", "skipped"]
        .map(|name| crate::fixtures::named(&report["tables"], table)[name].as_u64().unwrap())
}

pub fn reused_chunks(report: &Value) -> u64 {
    report["tables"].as_array().unwrap().iter().map(|table| table["reused_chunks"].as_u64().unwrap()).sum()
}

/// What `t(id, v)` holds after each mode has put 2 and 3 over 1 and 2, and the tally.
pub const MODES: [(&str, &str, [u64; 3]); 4] = [
    ("replace", "2|new\n3|new", [2, 0, 0]),
    ("append", "1|old\n2|old\n3|new", [1, 0, 1]),
    ("merge", "1|old\n2|new\n3|new", [1, 1, 0]),
    ("update", "1|old\n2|new", [0, 1, 1]),
];
pub const OLD: &str = "CREATE TABLE t(id integer PRIMARY KEY, v text); INSERT INTO t VALUES (1, 'old'), (2, 'old');";
pub const NEW: &str = "CREATE TABLE t(id integer PRIMARY KEY, v text); INSERT INTO t VALUES (2, 'new'), (3, 'new');";
