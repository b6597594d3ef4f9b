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
