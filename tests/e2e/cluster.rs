//! A scheduler and executors, each a process of its own.

use std::process::{Child, Stdio};

use crate::embedding::{PEOPLE, RULES};
use crate::support::{Folder, free_port};

pub struct Process(pub Child);

impl Drop for Process {
    fn drop(&mut self) {
        self.0.kill().ok();
        self.0.wait().ok();
    }
}

struct Cluster {
    address: String,
    processes: Vec<Process>,
}

impl Cluster {
    /// Each executor has these variables beside the folder's.
    fn start(folder: &Folder, executors: &[&[(&str, &str)]]) -> Self {
        let mut cluster = Self { address: format!("127.0.0.1:{}", free_port()), processes: Vec::new() };
        let mut start = |arguments: &[&str], variables: &[(&str, &str)], address: &str| {
            let mut command = folder.command(&[&["cluster"], arguments, &["--listen", address]].concat());
            cluster
                .processes
                .push(Process(command.envs(variables.iter().copied()).stderr(Stdio::null()).spawn().unwrap()));
            crate::support::wait_until(address, || std::net::TcpStream::connect(address).is_ok());
        };
        start(&["scheduler"], &[], &cluster.address);
        for variables in executors {
            start(
                &["executor", "--scheduler", &cluster.address, "--threads", "1"],
                variables,
                &format!("127.0.0.1:{}", free_port()),
            );
        }
        cluster
    }
}

#[test]
fn two_executors_write_what_one_process_does() {
    let folder = Folder::with_database(PEOPLE);
    folder.copy("in.db", "{url: in, partition_by: land}", "");
    let cluster = Cluster::start(&folder, &[&[], &[]]);
    for (name, rest) in
        [("all", RULES.to_owned()), ("some", format!("{RULES}\naccess: {{start: {{person: {{percent: 30}}}}}}"))]
    {
        folder.copy("in", name, &rest);
        folder
            .run_with(&format!("source: in\ntarget: far-{name}\n{rest}"), &["--cluster", &cluster.address, "--verify"])
            .exits(0);
        folder.veilflow(&["compare", name, &format!("far-{name}")]).exits(0);
    }
    folder
        .run_with("source: in\ntarget: out.db", &["--cluster", &cluster.address])
        .exits(1)
        .says("executors cannot write");
    let with_password = "source: postgres://me:canary@127.0.0.1:1/shop\ntarget: out";
    folder.run_with(with_password, &["--cluster", &cluster.address]).exits(2).says("holds a password").hides("canary");
}

#[test]
fn an_executor_with_another_key_does_nothing() {
    let folder = Folder::with_database(PEOPLE);
    let cluster = Cluster::start(&folder, &[&[("VEILFLOW_KEY", "another key, which is no secret either")]]);
    folder
        .run_with(&format!("source: in.db\ntarget: out\n{RULES}"), &["--cluster", &cluster.address])
        .exits(1)
        .says("another key");
    assert!(!folder.path("out").exists());
}

mod postgres {
    use super::*;
    use crate::postgres::Database;

    #[test]
    fn an_executor_that_dies_after_writing_a_chunk_doubles_no_row_and_all_read_one_snapshot() {
        let tables = (0..6).map(|n| {
            format!(
                "CREATE TABLE t{n} AS SELECT g id, 'u' || g || '@example.org' email FROM generate_series(1, 5000) g;"
            )
        });
        let source = Database::with(&tables.collect::<String>());
        let near = Database::new();
        let far = Database::new();
        let folder = Folder::new().with_variable("SOURCE", source.url());
        let rules = "mask: {'*.email': email}\naccess: {filter: {t1: id % 7 = 0}}";
        folder.copy("${SOURCE}", &near.url(), rules);
        let mut cluster = Cluster::start(&folder, &[&[("VEILFLOW_FAILPOINT", "executed=kill")], &[]]);
        let flow = format!("source: ${{SOURCE}}\ntarget: ['{}', out]\n{rules}", far.url());
        let paused = folder.pause_at("prepared", &flow, &["--cluster", &cluster.address]);
        source.sql("DELETE FROM t0; INSERT INTO t2 VALUES (0, 'late@example.org')");
        paused.go_on().exits(0);
        assert!(cluster.processes[1].0.try_wait().unwrap().is_some(), "the first executor got no chunk");
        for copy in [far.url(), "out".into()] {
            folder.veilflow(&["compare", &near.url(), &copy]).exits(0);
        }
    }
}
