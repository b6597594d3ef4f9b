//! ODBC, with the drivers of PostgreSQL, MariaDB and SQLite.

use super::mysql_family::Database as MariaDb;
use crate::conformance::Venue;
use crate::postgres::Database;
use crate::support::{Folder, variable};

fn url(database: &Database) -> String {
    format!("odbc:{};Database={}", variable("VEILFLOW_TEST_ODBC_POSTGRES"), database.name)
}

crate::conformance::suite!(to_postgres, {
    let database = Database::new();
    Venue::at(url(&database)).keeping(database)
});
crate::conformance::suite!(to_maria, {
    let database = MariaDb::new("VEILFLOW_TEST_MARIADB", "");
    Venue::at(format!("odbc:{};Database={}", variable("VEILFLOW_TEST_ODBC_MARIADB"), database.name)).keeping(database)
}, types nulls odd_names large_values modes);

const TABLES: &str = "CREATE TABLE p (a integer, b varchar(9), code varchar(9) NOT NULL UNIQUE, PRIMARY KEY (a, b));
                      CREATE TABLE c (id integer PRIMARY KEY, a integer, b varchar(9), FOREIGN KEY (a, b) REFERENCES p (a, b) ON DELETE CASCADE);
                      CREATE INDEX by_b ON c (b);
                      INSERT INTO p VALUES (1, 'x', 'one'), (2, 'y', 'two'); INSERT INTO c VALUES (1, 1, 'x'), (2, 2, 'y')";

#[test]
fn keys_and_indexes_come_from_the_catalog_functions_and_survive_a_refresh() {
    let source = Database::with(TABLES);
    let target = Database::new();
    let folder = Folder::new();
    let flow = format!(
        "source: {:?}\ntarget: {{url: {:?}, mode: replace}}\naccess: {{start: {{c: {{where: id = 2}}}}}}",
        url(&source),
        url(&target)
    );
    for _ in 0..2 {
        folder.run_with(&flow, &["--verify"]).exits(0);
        source.agrees_with(&target, "SELECT indexdef FROM pg_indexes WHERE schemaname = 'public' ORDER BY 1;
                                     SELECT pg_get_constraintdef(oid) FROM pg_constraint WHERE connamespace = 'public'::regnamespace ORDER BY 1");
        assert_eq!(target.sql("SELECT code FROM c JOIN p USING (a, b); SELECT count(*) FROM p"), "two\n1");
    }
}

#[test]
fn a_system_with_no_dialect_is_read_as_standard_sql_and_marked_unverified() {
    let folder = Folder::with_database(TABLES);
    let source = format!("\"odbc:Driver=SQLite3;Database={};Pwd=canary\"", folder.path("in.db").display());
    folder.copy(&source, "out.db", "").says("generic ODBC connector is unverified").hides("canary");
    ["p", "c"].into_iter().for_each(|table| folder.assert_same_rows("out.db", table));
}
