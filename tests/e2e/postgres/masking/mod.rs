//! Masking and discovery on PostgreSQL's own types and table kinds.

mod drafts;
mod init;
mod keys;
mod leaks;
mod samples;
mod types;

use super::Database;
use crate::support::{Folder, Outcome};

/// `rules` are the entries of `mask`. The copy is verified.
fn run(folder: &Folder, source: &Database, target: &str, rules: &str, rest: &str) -> Outcome {
    folder.write("flow.yaml", format!("source: {}\ntarget: {target}\nmask: {{{rules}}}\n{rest}", source.url()));
    folder.veilflow(&["run", "flow.yaml", "--verify"])
}

/// A copy in which the columns with no rule are kept.
#[track_caller]
fn masked(source: &Database, rules: &str) -> Database {
    let target = Database::new();
    run(&Folder::new(), source, &target.url(), rules, "unlisted: keep").exits(0);
    target
}
