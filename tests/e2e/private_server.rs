//! A server of one test's own, which it may crash.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};

/// Says its URL whenever it is up, and ends with its input. `$1` is a primary to follow.
const POSTGRES: &str = r#"
    set -eu
    source "$0/postgres.sh"
    postgres_install
    postgres_create
    [[ -z $1 ]] || { rm -r "$postgres_home/data"; _as_postgres pg_basebackup -R -N -c fast -D data -d "$1"; }
    postgres_start fsync=off wal_level=logical max_prepared_transactions=2
    while echo "$postgres_url/postgres" && read -r largest_file; do
        (ulimit -S -f "$largest_file"; _as_postgres pg_ctl restart --pgdata=data --mode=immediate --log="$postgres_log" --wait --silent)
    done"#;

/// The same for `$1`, which is `mysql` or `mariadb`. The URL has no database.
const MYSQL_FAMILY: &str = r#"
    set -eu
    source "$0/$1.sh"
    "$1_install"
    "$1_start" --log-bin=binlog --binlog-format=ROW --sync-binlog=1 --log-bin-trust-function-creators --innodb-doublewrite=OFF
    url=$1_url
    while echo "${!url}" && read -r; do
        relaunch
        wait_until "$1" mariadb --no-defaults --host=127.0.0.1 "--port=${!url##*:}" --user=root --execute='SELECT 1'
    done"#;

pub struct PrivateServer {
    pub url: String,
    keeper: Child,
}

impl PrivateServer {
    pub fn start() -> Self {
        Self::new(POSTGRES, "")
    }

    pub fn following(primary: &Self) -> Self {
        Self::new(POSTGRES, &primary.url)
    }

    pub fn of_mysql_family(system: &str) -> Self {
        Self::new(MYSQL_FAMILY, system)
    }

    fn new(script: &str, argument: &str) -> Self {
        let arguments = ["-c", script, concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/servers"), argument];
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
