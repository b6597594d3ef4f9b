//! The whole schema, every mode, and all or nothing.

mod across_systems;
mod checks;
mod drift;
mod faults;
mod modes;
mod resume;
mod schema;

use std::process::Command;

use super::Database;
use crate::support::Outcome;

const EVERY_OBJECT: &str = include_str!("every_object.sql");

/// `settings` are more keys of the target.
fn flow(source: &Database, target: &str, settings: &str) -> String {
    format!("source: {}\ntarget: {{url: '{target}', {settings}}}\n", source.url())
}

fn pg_dump(url: &str, options: &[&str]) -> String {
    let output = Command::new("pg_dump").args(options).args(["--exclude-schema=_veilflow*", url]).output().unwrap();
    let dump = Outcome::from(output).exits(0).stdout;
    // Each dump has a random word of its own, and remarks on a `public` schema that has another owner.
    dump.lines()
        .filter(|line| !line.contains("restrict ") && !line.starts_with("--") && !line.is_empty())
        .flat_map(|line| [line, "\n"])
        .collect()
}

impl Database {
    fn schema(&self) -> String {
        pg_dump(&self.url(), &["--schema-only", "--no-owner", "--no-privileges"])
    }

    /// All that it defines and holds, but for our own schemas.
    fn everything(&self) -> String {
        pg_dump(&self.url(), &[])
    }

    fn has_leftovers(&self) -> bool {
        self.sql("SELECT count(*) FROM pg_namespace WHERE nspname ~ '^_veilflow_'") != "0"
    }

    /// Gives the database to a role that is no superuser, which then runs `sql`. Returns that role's URL.
    fn owned_with(&self, sql: &str) -> String {
        super::create_role("keeper", "");
        self.sql(&format!("ALTER DATABASE {} OWNER TO keeper; SET ROLE keeper; {sql}", self.name));
        self.url_as("keeper")
    }
}
