//! `replicate`. A replica is right if it equals a fresh run of its flow.

mod binlog;
mod postgres;
mod random;
mod routine;

use std::process::Stdio;

use crate::cluster::Process;
use crate::support::{Folder, Outcome, unique_name};

pub struct Replica {
    pub folder: Folder,
    source: String,
    /// As a flow has it, and its URL alone.
    target: (String, String),
}

impl Replica {
    pub fn new(source: &str, target: &str, options: &str, rest: &str) -> Self {
        let replica = Self {
            folder: Folder::new(),
            source: source.into(),
            target: (format!("{{url: '{target}'{options}}}"), target.into()),
        };
        replica.set(rest);
        replica
    }

    pub fn set(&self, rest: &str) {
        self.folder.write("replica.yaml", format!("source: {}\ntarget: {}\n{rest}", self.source, self.target.0));
    }

    pub fn with(&self, options: &[&str]) -> Outcome {
        self.folder.veilflow(&[&["replicate", "replica.yaml"], options].concat())
    }

    pub fn catch_up(&self) -> Outcome {
        self.with(&["--until-caught-up"])
    }

    pub fn start(&self) -> Process {
        let log = std::fs::File::options().create(true).append(true).open(self.folder.path("log")).unwrap();
        Process(self.folder.command(&["replicate", "replica.yaml"]).stdout(Stdio::null()).stderr(log).spawn().unwrap())
    }

    /// What the replicators in the background have printed.
    pub fn log(&self) -> String {
        std::fs::read_to_string(self.folder.path("log")).unwrap_or_default()
    }

    /// Catches up, and returns how many rows were loaded as parts of whole tables.
    #[track_caller]
    pub fn rows_loaded_to_catch_up(&self) -> u64 {
        self.with(&["--until-caught-up", "--json"]).exits(0).json()["loaded_rows"].as_u64().unwrap()
    }

    /// `rest` has the rules under today's names.
    #[track_caller]
    pub fn equals_a_run_of(&self, rest: &str) {
        let fresh = unique_name();
        self.folder.copy(&self.source, &fresh, rest);
        let compared = self.folder.veilflow(&["compare", &fresh, &self.target.1, "--show-values"]);
        assert_eq!(compared.code, Some(0), "{}{}{}", compared.stdout, compared.stderr, self.log());
    }
}

/// A database that has a slot cannot be dropped.
impl Drop for Replica {
    fn drop(&mut self) {
        (0..5).any(|_| self.with(&["--remove"]).code == Some(0));
    }
}
