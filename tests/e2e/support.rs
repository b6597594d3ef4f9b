//! A scratch folder to run flows in, and independent readers to judge their output.

use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::sync::atomic::{AtomicUsize, Ordering};

pub const KEY: &str = "a key for tests, which is no secret";

pub fn variable(name: &str) -> String {
    std::env::var(name).unwrap_or_else(|_| panic!("{name} is not set: run the tests with tests/run"))
}

/// A name that no other test has.
pub fn unique_name() -> String {
    static COUNT: AtomicUsize = AtomicUsize::new(0);
    format!("test_{}_{}", std::process::id(), COUNT.fetch_add(1, Ordering::Relaxed))
}

/// A port that is free, as is the next.
pub fn free_port() -> u16 {
    static NEXT: AtomicUsize = AtomicUsize::new(0);
    let is_free = |port| std::net::TcpListener::bind(("127.0.0.1", port)).is_ok();
    let next =
        || 10_000 + ((std::process::id() as usize * 64 + 2 * NEXT.fetch_add(1, Ordering::Relaxed)) % 9000) as u16;
    std::iter::repeat_with(next).find(|&port| is_free(port) && is_free(port + 1)).unwrap()
}

#[track_caller]
pub fn wait_until(what: &str, mut is_so: impl FnMut() -> bool) {
    let began = std::time::Instant::now();
    while !is_so() {
        assert!(began.elapsed().as_secs() < 90, "waited in vain for {what}");
        std::thread::sleep(std::time::Duration::from_millis(50));
    }
}

pub fn sample(path: &str) -> PathBuf {
    Path::new(&variable("VEILFLOW_SAMPLES")).join(path)
}

#[derive(Debug)]
pub struct Outcome {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl From<Output> for Outcome {
    fn from(output: Output) -> Self {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Self { code: output.status.code(), stdout: text(&output.stdout), stderr: text(&output.stderr) }
    }
}

impl Outcome {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "{}{:.400}", self.stderr, self.stdout);
        assert!(!self.stderr.contains("internal error"), "{}", self.stderr);
        self
    }

    /// Standard error has this text.
    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(self.stderr.contains(text), "no {text:?} in:\n{}", self.stderr);
        self
    }

    /// Neither stream has this text.
    #[track_caller]
    pub fn hides(self, text: &str) -> Self {
        assert!(!self.stdout.contains(text) && !self.stderr.contains(text), "{text:?} in {self:?}");
        self
    }

    pub fn json(&self) -> serde_json::Value {
        serde_json::from_str(&self.stdout).unwrap()
    }
}

pub struct Folder(tempfile::TempDir, Vec<(&'static str, String)>);

impl Folder {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap(), Vec::new())
    }

    /// Gives the binary one more variable.
    pub fn with_variable(mut self, name: &'static str, value: impl Into<String>) -> Self {
        self.1.push((name, value.into()));
        self
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        std::fs::write(self.path(name), contents).unwrap();
    }

    /// The binary, in this folder, with the test key and only the variables that it was given.
    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_veilflow"));
        command.args(arguments).current_dir(self.0.path()).env_clear().env("VEILFLOW_KEY", KEY).envs(self.1.clone());
        command
    }

    pub fn veilflow(&self, arguments: &[&str]) -> Outcome {
        self.command(arguments).output().unwrap().into()
    }

    /// Saves a flow as `flow.yaml`, and runs it.
    pub fn run(&self, flow: &str) -> Outcome {
        self.write("flow.yaml", flow);
        self.veilflow(&["run", "flow.yaml"])
    }

    /// Runs a flow that must succeed. `rest` has its other lines.
    #[track_caller]
    pub fn copy(&self, source: &str, target: &str, rest: &str) -> Outcome {
        self.run(&format!("source: {source}\ntarget: {target}\n{rest}")).exits(0)
    }

    pub fn sqlite(&self, name: &str) -> rusqlite::Connection {
        rusqlite::Connection::open(self.path(name)).unwrap()
    }

    /// Runs a script that can import DuckDB and pyarrow, and returns what it prints.
    #[track_caller]
    pub fn python(&self, script: &str) -> String {
        let mut python = Command::new(variable("VEILFLOW_TEST_PYTHON"));
        let output = python.args(["-c", script]).current_dir(self.0.path()).output().unwrap();
        Outcome::from(output).exits(0).stdout.trim_end().into()
    }

    /// The rows of DuckDB's last statement, as `psql -At` would print them.
    #[track_caller]
    pub fn duckdb(&self, sql: &str) -> String {
        self.python(&format!(
            "import duckdb\n\
             db = duckdb.connect(config={{'autoinstall_known_extensions': False}})\n\
             rows = db.execute('set timezone = UTC; set enable_progress_bar = false;' + {}).fetchall()\n\
             for row in rows: print('|'.join('' if cell is None else str(cell) for cell in row))",
            serde_json::Value::from(sql)
        ))
    }
}

/// The seeds of a random test. `VEILFLOW_TEST_SEEDS=FROM..TO` gives others.
pub fn seeds(usual: std::ops::Range<u64>) -> std::ops::Range<u64> {
    let Ok(range) = std::env::var("VEILFLOW_TEST_SEEDS") else { return usual };
    let (from, to) = range.split_once("..").expect("VEILFLOW_TEST_SEEDS is FROM..TO");
    from.parse().unwrap()..to.parse().unwrap()
}
