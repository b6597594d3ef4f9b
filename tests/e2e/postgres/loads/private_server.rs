//! A server of one test's own, which it may crash.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};

/// Says its URL whenever it is up, and ends with its input. `$1` is a primary to follow.
const SCRIPT: &str = r#"
    set -eu
    source "$0"
    postgres_install
    postgres_create
    [[ -z $1 ]] || { rm -r "$postgres_home/data"; _as_postgres pg_basebackup -R -N -c fast -D data -d "$1"; }
    postgres_start fsync=off
    while echo "$postgres_url/postgres" && read -r largest_file; do
        (ulimit -S -f "$largest_file"; _as_postgres pg_ctl restart --pgdata=data --mode=immediate --log="$postgres_log" --wait --silent)
    done"#;

pub struct PrivateServer {
    pub url: String,
    keeper: Child,
}

impl PrivateServer {
    pub fn start() -> Self {
        Self::new("")
    }

    pub fn following(primary: &Self) -> Self {
        Self::new(&primary.url)
    }

    fn new(primary: &str) -> Self {
        let arguments = ["-c", SCRIPT, concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/servers/postgres.sh"), primary];
        let keeper = Command::new("bash").args(arguments).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let mut server = Self { url: String::new(), keeper };
        server.wait();
        server
    }

    fn wait(&mut self) {
        let line = BufReader::new(self.keeper.stdout.as_mut().unwrap()).lines().next();
        self.url = line.expect("the server did not start").unwrap();
    }

    /// A limit on the size of files, in KiB, stands in for the size of the disk.
    pub fn crash_and_restart(&mut self, largest_file: &str) {
        writeln!(self.keeper.stdin.as_mut().unwrap(), "{largest_file}").unwrap();
        self.wait();
    }
}

impl Drop for PrivateServer {
    fn drop(&mut self) {
        self.keeper.stdin.take();
        let _ = self.keeper.wait();
    }
}
