//! Tests against a real PostgreSQL server.

mod connections;
mod exclusion;
mod faults;
pub mod gate;
mod hard_types;
mod loads;
mod masking;
mod natural_types;
mod round_trips;
pub mod samples;
mod snapshot;
mod tables;
mod values;
mod volume;

use std::process::Command;

use crate::support::{Outcome, unique_name, variable};

crate::conformance::suite!(conformance, {
    let database = Database::new();
    crate::conformance::Venue::at(database.url()).keeping(database)
});

crate::conformance::suite!(shared with other clients, {
    let database = Database::new();
    crate::conformance::Venue::at(database.url()).with_other_client(move |sql| drop(database.sql(sql)))
});

/// Each column of each table, with its type and whether it is NOT NULL.
const COLUMNS: &str = "
    SELECT c.oid::regclass, attname, format_type(atttypid, atttypmod), attnotnull
    FROM pg_class c JOIN pg_attribute ON attrelid = c.oid
    WHERE relkind IN ('r', 'p') AND NOT relispartition AND attnum > 0 AND NOT attisdropped
      AND relnamespace::regnamespace::text !~ '^(pg_|information_schema|_veilflow)'
    ORDER BY c.oid::regclass::text, attnum";

/// Each primary and foreign key of each table. Partitions are left out.
const KEYS: &str = "
    SELECT c.oid::regclass, pg_get_constraintdef(k.oid)
    FROM pg_class c JOIN pg_constraint k ON conrelid = c.oid
    WHERE contype IN ('p', 'f') AND NOT relispartition AND conparentid = 0
      AND relnamespace::regnamespace::text !~ '^(pg_|information_schema|_veilflow)'
    ORDER BY c.oid::regclass::text, 2";

/// A database of one test's own, which is dropped with this value.
pub struct Database {
    pub name: String,
}

impl Database {
    pub fn new() -> Self {
        Self::with_options("")
    }

    /// `options` are those of CREATE DATABASE.
    pub fn with_options(options: &str) -> Self {
        let name = unique_name();
        run_script("postgres", &format!("CREATE DATABASE {name} TEMPLATE template0 {options}")).exits(0);
        Self { name }
    }

    /// A new database with all that this one has.
    pub fn twin(&self) -> Self {
        let name = unique_name();
        run_script("postgres", &format!("CREATE DATABASE {name} TEMPLATE {}", self.name)).exits(0);
        Self { name }
    }

    /// A new database in which `sql` has run.
    #[track_caller]
    pub fn with(sql: &str) -> Self {
        let database = Self::new();
        database.sql(sql);
        database
    }

    /// The superuser's URL.
    pub fn url(&self) -> String {
        url_of(&self.name)
    }

    /// `login` is `user` or `user:password`.
    pub fn url_as(&self, login: &str) -> String {
        format!("postgres://{login}@127.0.0.1:{}/{}", port(), self.name)
    }

    /// Runs a script that must succeed, and returns its rows with `|` between the cells.
    #[track_caller]
    pub fn sql(&self, script: &str) -> String {
        self.try_sql(script).exits(0).stdout.trim_end_matches('\n').into()
    }

    pub fn try_sql(&self, script: &str) -> Outcome {
        run_script(&self.name, script)
    }

    /// The server prints the same rows for this query here and in `other`. That is stricter than its `=`, which
    /// overlooks a number's scale, the sign of zero and the units of an interval.
    #[track_caller]
    pub fn agrees_with(&self, other: &Self, query: &str) {
        assert_same_lines(&self.sql(query), &other.sql(query), query);
    }

    /// `other` has the same rows in this table, as many times each.
    #[track_caller]
    pub fn has_same_rows(&self, other: &Self, table: &str) {
        let digest = "count(*), sum(hashtextextended(whole_row::text, 0))";
        self.agrees_with(other, &format!("SELECT {digest} FROM {table} whole_row"));
    }

    /// What `pg_dump` prints with these options, without Veilflow's schemas.
    pub fn dump(&self, options: &[&str]) -> String {
        let output = Command::new("pg_dump").args(["--exclude-schema=_veilflow*", &self.url()]).args(options).output();
        let text = Outcome::from(output.unwrap()).exits(0).stdout;
        // These lines have a random key.
        text.split_inclusive('\n')
            .filter(|line| !line.starts_with("\\restrict") && !line.starts_with("\\unrestrict"))
            .collect()
    }

    /// The database has nothing that a new one lacks.
    #[track_caller]
    pub fn is_untouched(&self) {
        let made = "SELECT nspname FROM pg_namespace WHERE oid >= 16384 AND nspname !~ '^pg_'
                    UNION ALL SELECT relname FROM pg_class WHERE oid >= 16384
                    UNION ALL SELECT typname FROM pg_type WHERE oid >= 16384
                    UNION ALL SELECT extname FROM pg_extension WHERE oid >= 16384";
        assert_eq!(self.sql(made), "");
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        run_script("postgres", &format!("DROP DATABASE {} WITH (FORCE)", self.name));
    }
}

/// Creates a role that can log in, unless another test has. Roles belong to the whole server.
pub fn create_role(name: &str, options: &str) {
    let create = format!(
        "DO $$ BEGIN CREATE ROLE {name} LOGIN {options};
         EXCEPTION WHEN duplicate_object OR unique_violation THEN NULL; END $$"
    );
    run_script("postgres", &create).exits(0);
}

pub fn port() -> String {
    variable("VEILFLOW_TEST_POSTGRES").rsplit(':').next().unwrap().into()
}

pub fn literal(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

/// Shows the first line that differs, as the whole may be long.
#[track_caller]
fn assert_same_lines(expected: &str, found: &str, subject: &str) {
    for (expected, found) in expected.split('\n').zip(found.split('\n')) {
        assert!(expected == found, "{subject}\nexpected: {expected:.300}\n   found: {found:.300}");
    }
    assert_eq!(expected.split('\n').count(), found.split('\n').count(), "the number of lines of {subject}");
}

fn url_of(database: &str) -> String {
    format!("{}/{database}", variable("VEILFLOW_TEST_POSTGRES"))
}

pub fn psql(url: &str) -> Command {
    let mut psql = Command::new("psql");
    psql.args(["--no-psqlrc", "--no-password", "--quiet", "-At", "--set=ON_ERROR_STOP=1", url]);
    psql.env("PGCLIENTENCODING", "UTF8");
    psql
}

fn run_script(database: &str, script: &str) -> Outcome {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, script).unwrap();
    // A database's own settings must not change how its values print.
    let settings = "-c datestyle=ISO,MDY -c intervalstyle=postgres -c timezone=UTC -c extra_float_digits=1 \
                    -c bytea_output=hex -c search_path=public";
    psql(&url_of(database)).env("PGOPTIONS", settings).arg("--file").arg(file.path()).output().unwrap().into()
}
