//! Defines the commands and their arguments.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use clap::{Args, Parser, Subcommand};
use veilflow_engine::connectors::Mode;
use veilflow_engine::udfs::Key;
use veilflow_engine::{Budget, Environment, Flow, Options, Resume, format_bytes};

use crate::output::Failure;

const KEY_VARIABLE: &str = "VEILFLOW_KEY";
const EXIT_CODES: &str =
    "Exit codes: 0 done; 1 failed; 2 refused before any write; 3 `verify` or `compare` found differences.";

/// Makes masked, referentially intact copies of databases.
#[derive(Parser)]
#[command(name = "veilflow", version, after_help = EXIT_CODES)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    /// Print results as JSON
    #[arg(long, global = true)]
    pub json: bool,
    /// Print every table, column and finding, however many there are
    #[arg(long, short, global = true)]
    pub verbose: bool,
}

#[derive(Subcommand)]
pub enum Command {
    /// Create a sample database and a flow, run the flow, and show rows before and after masking
    Demo {
        /// The folder in which to create the demo's files
        #[arg(value_name = "DIR", default_value = "veilflow-demo")]
        folder: PathBuf,
    },
    /// Find personal data in a source, and print a flow that masks it
    Init {
        /// The source to scan: a URL, a file or a folder
        source: String,
        /// The target to write into the generated flow
        #[arg(long, value_name = "URL", default_value = "masked/")]
        target: String,
        /// What the flow does with tables that the target already has
        #[arg(long, value_parser = Mode::NAMES)]
        mode: Option<String>,
        /// Draft a subset that starts from this table, or from a percentage of its rows; may be repeated
        #[arg(long, value_name = "TABLE[:PERCENT]", value_parser = parse_start)]
        start: Vec<(String, Option<f64>)>,
    },
    /// Check a flow and show where each table goes, without writing anything
    Plan {
        #[command(flatten)]
        job: JobArgs,
        #[command(flatten)]
        plan_args: PlanArgs,
    },
    /// Show sample rows before and after masking, without writing anything
    Preview {
        #[command(flatten)]
        job: JobArgs,
        /// Show only this table; may be repeated
        #[arg(long = "table", value_name = "TABLE")]
        tables: Vec<String>,
        /// The number of rows to show for each table
        #[arg(long, value_name = "N", default_value_t = 3, value_parser = clap::value_parser!(u16).range(1..))]
        rows: u16,
    },
    /// Make the masked copy that a flow describes
    Run {
        #[command(flatten)]
        job: JobArgs,
        /// Write the run's report to this .json or .html file
        #[arg(long, value_name = "FILE")]
        report: Option<PathBuf>,
        /// After the run, read the copy back and check it against the same source snapshot
        #[arg(long)]
        verify: bool,
        #[command(flatten)]
        resume: ResumeArgs,
        /// Run the flow on the cluster whose scheduler is at this address, such as host:50050
        #[arg(long, value_name = "URL")]
        cluster: Option<String>,
    },
    /// Check a finished copy's row counts, keys and masked values against the flow
    Verify {
        #[command(flatten)]
        job: JobArgs,
    },
    /// Find the rows and the columns in which two sources differ
    Compare(crate::compare::CompareArgs),
    /// Copy a flow's rows into a new archive, and verify the archive
    Archive {
        #[command(flatten)]
        job: JobArgs,
        /// Delete the selected rows after archiving them, if the flow has `after_archive: delete`
        #[arg(long)]
        yes: bool,
    },
    /// Delete an archive's selected rows from the flow's source
    Delete {
        #[command(flatten)]
        job: JobArgs,
        /// The archive that holds the rows to delete
        #[arg(long, value_name = "PATH")]
        archive: String,
        /// Delete the rows. Without this option, they are only counted
        #[arg(long)]
        yes: bool,
    },
    /// Copy an archive into a database. To restore only part of it, run a flow with the archive as its source
    Restore {
        /// The archive to restore
        archive: String,
        /// The database to restore it into
        target: String,
        /// How to load the target. `append` skips rows whose keys already exist
        #[arg(long, default_value = "append", value_parser = ["append", "merge", "create", "replace"])]
        mode: String,
        #[command(flatten)]
        engine_args: EngineArgs,
    },
    /// Make a flow's copy, and then keep it up to date with the source's changes
    Replicate {
        #[command(flatten)]
        job: JobArgs,
        /// Stop after reaching the source's current position
        #[arg(long)]
        until_caught_up: bool,
        /// Check a suspended table and reload it; may be repeated
        #[arg(long = "resume-table", value_name = "TABLE")]
        resume_tables: Vec<String>,
        /// Remove the replication slot and the publication from the source, and the saved position from the target
        #[arg(long, conflicts_with_all = ["until_caught_up", "resume_tables"])]
        remove: bool,
    },
    /// Run a SQL query on any source, with the masking functions available
    Sql(crate::sql::SqlArgs),
    /// Serve the REST API and the web UI
    Serve(Box<crate::serve::ServeArgs>),
    /// Ask a server to run one of its saved flows
    Submit(crate::submit::SubmitArgs),
    /// Start a cluster's scheduler or one of its executors
    #[command(subcommand)]
    Cluster(crate::cluster::Process),
    /// Convert an IBM Optim flow, and print it as a flow file
    Import {
        /// The JSON file that contains the Optim flow
        file: PathBuf,
    },
    /// List the masking policies, or describe one
    Policies {
        /// The policy to describe
        name: Option<String>,
        /// Print the policy reference as Markdown
        #[arg(long)]
        markdown: bool,
    },
    /// Generate and print a new masking key
    Keygen,
    /// Print the JSON Schema of flow files, for use in editors
    Schema,
    /// Print a shell completion script
    Completions { shell: clap_complete::Shell },
}

impl Command {
    pub fn flow(&self) -> Option<&Path> {
        match self {
            Self::Plan { job, .. }
            | Self::Preview { job, .. }
            | Self::Run { job, .. }
            | Self::Verify { job }
            | Self::Replicate { job, .. }
            | Self::Archive { job, .. }
            | Self::Delete { job, .. } => Some(&job.flow),
            Self::Import { file } => Some(file),
            _ => None,
        }
    }
}

#[derive(Args)]
pub struct PlanArgs {
    /// Show the DataFusion plan of each table
    #[arg(long)]
    pub explain: bool,
    /// Count the selected, required and removed rows, by table and by relationship
    #[arg(long)]
    pub counts: bool,
    /// Explain why rows of this table are copied
    #[arg(long, value_name = "TABLE")]
    pub why: Option<String>,
    /// Draw the tables and their relationships: `mermaid`, `svg`, or the name of a .mmd or .svg file
    #[arg(long, value_name = "FORMAT", num_args = 0..=1, default_missing_value = "mermaid")]
    pub graph: Option<PathBuf>,
}

#[derive(Args)]
pub struct ResumeArgs {
    /// Reuse the output of a killed or failed run, where the source is provably unchanged
    #[arg(long)]
    resume: bool,
    /// With --resume, also reuse finished tables whose source has changed since. Keys are checked again
    #[arg(long, requires = "resume")]
    new_snapshot: bool,
}

impl ResumeArgs {
    pub fn choice(&self) -> Resume {
        match (self.resume, self.new_snapshot) {
            (false, _) => Resume::No,
            (true, false) => Resume::IfUnchanged,
            (true, true) => Resume::NewSnapshot,
        }
    }
}

#[derive(Args, Clone, Default)]
pub struct JobArgs {
    /// The flow file, in YAML or JSON, or an IBM Optim flow
    pub flow: PathBuf,
    /// The URL of a connection that an Optim flow names; may be repeated
    #[arg(long = "connection", value_name = "NAME=URL")]
    pub connections: Vec<String>,
    /// How an Optim flow that masks treats columns that have no rule. `keep` matches Optim's behaviour
    #[arg(long, value_name = "WHAT", value_parser = ["check", "fail", "keep"])]
    pub unlisted: Option<String>,
    #[command(flatten)]
    pub engine_args: EngineArgs,
    #[arg(skip)]
    pub resume: Resume,
    #[arg(skip)]
    pub cluster: Option<String>,
}

/// The options shared by all commands that run the engine.
#[derive(Args, Clone, Default)]
pub struct EngineArgs {
    /// The folder for spill and scratch files [default: the system's temporary folder]
    #[arg(long, value_name = "DIR")]
    pub temp_dir: Option<PathBuf>,
    /// Read the masking key from this file instead of VEILFLOW_KEY
    #[arg(long, value_name = "FILE")]
    pub key_file: Option<PathBuf>,
    /// The number of chunks to process in parallel [default: the number of cores]
    #[arg(long, value_name = "N")]
    pub threads: Option<NonZeroUsize>,
    /// The memory budget, such as 512M or 4G [default: 1G]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    pub memory: Option<usize>,
}

impl JobArgs {
    pub fn options(&self) -> Result<Options, Failure> {
        Ok(Options { resume: self.resume, cluster: self.cluster.clone(), ..self.engine_args.options()? })
    }

    pub fn load_flow(&self) -> Result<Flow, Failure> {
        let environment = Environment { optim_unlisted: self.unlisted.clone(), ..environment(&self.connections)? };
        let flow = Flow::load(&self.flow, &environment);
        if self.unlisted.is_some() && !flow.is_optim {
            return Err(Failure::refused("`--unlisted` is for Optim flows", "set `unlisted` in the flow instead"));
        }
        Ok(flow)
    }
}

/// Returns the process's environment, with the `NAME=URL` pairs of `--connection` added.
pub fn environment(connections: &[String]) -> Result<Environment, Failure> {
    // The error does not quote the argument, which may contain a password.
    let malformed =
        || Failure::refused("a `--connection` has no name in front of its URL", "write `--connection NAME=URL`");
    let pairs = connections
        .iter()
        .map(|pair| pair.split_once('=').filter(|(name, _)| !name.contains("://")).ok_or_else(malformed));
    let connections = pairs.map(|pair| pair.map(|(name, url)| (name.into(), url.into()))).collect::<Result<_, _>>()?;
    Ok(Environment { connections, ..Environment::of_process("") })
}

impl EngineArgs {
    pub fn options(&self) -> Result<Options, Failure> {
        let default = Options::default();
        // Connectors create their scratch files in this folder too.
        self.temp_dir.iter().for_each(|folder| drop(tempfile::env::override_temp_dir(folder)));
        Ok(Options {
            key: self.secret()?.map(|(_, key)| key),
            threads: self.threads.map_or(default.threads, usize::from),
            memory: self.memory.unwrap_or(default.memory),
            temp_dir: self.temp_dir.clone().unwrap_or_else(|| default.temp_dir.clone()),
            ..default
        })
    }

    /// Reads the masking key, and returns both its text and the parsed key.
    pub fn secret(&self) -> Result<Option<(String, Key)>, Failure> {
        let (origin, secret) = match (&self.key_file, std::env::var(KEY_VARIABLE)) {
            (Some(path), _) => {
                (path.display().to_string(), std::fs::read_to_string(path).map_err(|cause| cause.to_string()))
            }
            (None, Err(std::env::VarError::NotPresent)) => return Ok(None),
            // A `VarError` would print the variable's value, so it is replaced.
            (None, secret) => (KEY_VARIABLE.into(), secret.map_err(|_| "it is not UTF-8".into())),
        };
        let key = secret
            .and_then(|secret| Key::from_secret(&secret).map(|key| (secret, key)).map_err(|error| error.to_string()));
        key.map(Some).map_err(|cause| {
            Failure::refused(
                format!("cannot use the key in {origin}: {cause}"),
                "a key is 32 or more characters of UTF-8 text; `veilflow keygen` prints a new one",
            )
        })
    }
}

/// Parses a size. The units K, M, G and T are powers of 1024, and may be followed by `B` or `iB`.
pub fn parse_size(text: &str) -> Result<usize, String> {
    let upper = text.to_uppercase();
    let number = upper.trim_end_matches(char::is_alphabetic);
    let power =
        ["", "K", "M", "G", "T"].iter().position(|unit| *unit == upper[number.len()..].trim_end_matches(['I', 'B']));
    match number
        .trim()
        .parse::<f64>()
        .ok()
        .zip(power)
        .map(|(number, power)| (number * 1024f64.powi(power as i32)) as usize)
    {
        None => Err("write a size such as 512M or 4G".into()),
        Some(bytes) if bytes < Budget::MIN_MEMORY => {
            Err(format!("a run needs at least {}", format_bytes(Budget::MIN_MEMORY as u64)))
        }
        Some(bytes) => Ok(bytes),
    }
}

fn parse_start(text: &str) -> Result<(String, Option<f64>), &'static str> {
    let Some((table, percent)) = text.rsplit_once(':').filter(|_| !text.ends_with('"')) else {
        return Ok((text.into(), None));
    };
    let percent = percent.trim_end_matches('%').parse().ok().filter(|percent| (0.0..=100.0).contains(percent));
    Ok((table.into(), Some(percent.ok_or("the percentage must be a number from 0 to 100, as in `customer:5`")?)))
}
