//! An excluded column is never read.

use super::{Database, create_role};
use crate::support::{Folder, variable};

const PEOPLE: &str = "
    CREATE TABLE person(id int PRIMARY KEY, email text, notes text NOT NULL, grade int NOT NULL DEFAULT 7);
    INSERT INTO person VALUES (1, 'ann@example.com', 'canary', 1), (2, NULL, 'canary', 2);";
const EXCLUDE: &str = "access: {exclude: [person.notes, '*.grade']}\nmask: {person.email: email}\nunlisted: keep";

#[test]
fn the_servers_log_shows_that_it_was_never_asked_for() {
    // Other tests share the log, so these names are used nowhere else.
    let source = Database::with(
        "CREATE TABLE watched_table(wanted_column text, unwanted_secret text);
         INSERT INTO watched_table VALUES ('a', 'canary')",
    );
    let (folder, target) = (Folder::new(), Database::new());
    // The target, on the same server, is rightly told to create the column.
    target.sql(&format!("ALTER DATABASE {} SET log_statement = none", target.name));
    let log = || std::fs::read(variable("VEILFLOW_TEST_POSTGRES_LOG")).unwrap();
    for to in [&target.url(), "out", "sqlite:out.db"] {
        let start = log().len();
        let rest = "access: {exclude: ['*.unwanted_secret']}\nmask: {'*.wanted_column': hash}\nunlisted: fail";
        folder.copy(&source.url(), to, rest);
        let added = String::from_utf8_lossy(&log()[start..]).into_owned();
        let statements: Vec<&str> = added.lines().filter(|line| line.contains("watched_table")).collect();
        assert!(statements.iter().any(|line| line.contains("wanted_column")), "{statements:#?}");
        assert!(statements.iter().all(|line| !line.contains("SELECT *")), "{statements:#?}");
        assert!(!added.contains("unwanted_secret"), "{statements:#?}");
    }
}

#[test]
fn rights_on_the_other_columns_will_do() {
    create_role("column_reader", "");
    let folder = Folder::new();
    let source = Database::with(PEOPLE);
    let target = Database::new();
    // The table is large enough to be split, and the role may neither write nor make temporary tables.
    source.sql(&format!(
        "ALTER TABLE person SET (fillfactor = 10);
         INSERT INTO person SELECT g, NULL, md5(g::text) FROM generate_series(3, 30000) g;
         GRANT SELECT (id, email) ON person TO column_reader;
         REVOKE TEMPORARY ON DATABASE {0} FROM PUBLIC;
         ALTER DATABASE {0} SET default_transaction_read_only = on",
        source.name
    ));
    let url = source.url_as("column_reader");
    folder.run(&format!("source: {url}\ntarget: {}", target.url())).exits(2).says("person.notes").says("person.grade");
    target.is_untouched();

    folder.copy(&url, &target.url(), EXCLUDE);
    source.has_same_rows(&target, "(SELECT id, length(email) FROM person)");
}

#[test]
fn a_database_gets_the_column_with_its_default_and_parquet_omits_it() {
    let folder = Folder::new();
    let source = Database::with(PEOPLE);
    let (direct, restored) = (Database::new(), Database::new());
    folder.copy(&source.url(), &direct.url(), EXCLUDE).says("person.notes").says("nullable");
    folder.copy(&source.url(), "out", EXCLUDE);
    assert_eq!(folder.duckdb("SELECT column_name FROM (DESCRIBE FROM 'out/person/*.parquet')"), "id\nemail");
    folder.copy("out", &restored.url(), "");
    for target in [direct, restored] {
        assert_eq!(target.sql("SELECT id, notes IS NULL, grade FROM person ORDER BY id"), "1|t|7\n2|t|7");
    }
}

#[test]
fn exclude_columns_on_create_drops_it() {
    let source = Database::with(PEOPLE);
    let target = Database::new();
    let rest = "access: {exclude: [person.email, person.notes], exclude_columns_on_create: true}";
    Folder::new().copy(&source.url(), &target.url(), rest);
    assert_eq!(target.sql("SELECT * FROM person ORDER BY id"), "1|1\n2|2");
}

#[test]
fn a_target_that_needs_a_value_for_it_is_refused() {
    let source = Database::with(PEOPLE);
    let target = Database::with(&format!("{PEOPLE} DELETE FROM person"));
    let flow = format!("source: {}\ntarget: {}\n{EXCLUDE}", source.url(), target.url());
    Folder::new().run(&flow).exits(2).says("person.notes");
    assert_eq!(target.sql("TABLE person"), "");
}
