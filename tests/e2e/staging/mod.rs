//! A staging database that is refreshed each night: its draft, its migrations, and dumps of it.

mod drafts;
mod dumps;
mod migrations;
mod output;
mod random_migrations;
mod sharing;

use crate::support::{Folder, Outcome};

/// Runs a flow in mode `replace`. `options` are more keys of the target, each after a comma.
fn refresh(folder: &Folder, source: &str, target: &str, options: &str) -> Outcome {
    folder.run(&format!("source: {source}\ntarget: {{url: '{target}', mode: replace{options}}}"))
}

fn sqlite_with(script: &str) -> Folder {
    let folder = Folder::new();
    folder.sqlite("in.db").execute_batch(script).unwrap();
    folder
}

/// The values of a query's first column, with a space between them.
#[track_caller]
fn values(folder: &Folder, database: &str, query: &str) -> String {
    let query = format!("WITH result(value) AS ({query}) SELECT coalesce(group_concat(value, ' '), '') FROM result");
    folder.sqlite(database).query_row(&query, [], |row| row.get(0)).unwrap()
}
