//! SQL, Rust and Python give what the command line gives.

use std::path::Path;
use std::process::Command;

use crate::support::{Folder, KEY, Outcome, variable};

pub const PEOPLE: &str = "
    CREATE TABLE person (id integer PRIMARY KEY, email text, born date, land varchar(2));
    INSERT INTO person WITH RECURSIVE n(v) AS (SELECT 1 UNION ALL SELECT v + 1 FROM n WHERE v < 20000)
    SELECT v, iif(v % 9, 'user' || v || '@example.org', NULL), date('1980-01-01', v || ' days'), iif(v % 2, 'PT', 'SE') FROM n";
pub const RULES: &str =
    "mask: {person.id: format_preserving, person.email: email, person.born: {policy: date_shift, days: 9}}";

fn built(name: &str) -> std::path::PathBuf {
    Path::new(env!("CARGO_BIN_EXE_veilflow")).with_file_name(name)
}

fn sorted(text: &str) -> Vec<&str> {
    let mut lines: Vec<&str> = text.lines().collect();
    lines.sort_unstable();
    lines
}

#[test]
fn sql_masks_as_a_run_does_and_filters_see_masked_values() {
    let folder = Folder::with_database(PEOPLE);
    folder.copy("in.db", "out.csv", RULES);
    let sql = |query: &str| folder.veilflow(&["sql", "in.db", query, "--format", "csv"]).exits(0).stdout;
    let masked = r#"SELECT mask_format_preserving(id) id, mask_email(email) email, mask_date_shift(born, '{"days": 9}') born, land FROM person"#;
    let copy = folder.text("out.csv");
    assert!(sorted(&sql(masked)) == sorted(&copy));
    let row = copy.lines().skip(1).find(|line| line.contains('@')).unwrap();
    let email = row.split(',').nth(1).unwrap();
    assert_eq!(
        sql(&format!("SELECT * FROM ({masked}) WHERE email = '{email}'")),
        format!("id,email,born,land\n{row}\n")
    );
    assert_eq!(sql(&format!("SELECT count(*) n FROM ({masked}) WHERE email = 'user1@example.org'")), "n\n0\n");
}

#[test]
fn sql_prints_a_table_or_json_and_changes_nothing() {
    let folder = Folder::with_database(PEOPLE);
    let sql = |query: &str| folder.veilflow(&["sql", "in.db", query]);
    assert_eq!(sql("SELECT count(*) n, max(land) land FROM person").exits(0).stdout, "    n  land\n20000  SE\n");
    let rows =
        folder.veilflow(&["sql", "in.db", "SELECT id, email FROM person WHERE id IN (8, 9) ORDER BY 1", "--json"]);
    assert_eq!(
        rows.exits(0).json(),
        serde_json::json!([{"id": 8, "email": "user8@example.org"}, {"id": 9, "email": null}])
    );
    sql("SELECT * FROM person").exits(0).says("first 10000 rows");
    sql("COPY person TO 'leak.csv'").exits(2);
    sql("SELECT * FROM 'in.db'").exits(2).says("not found");
    sql("SELECT nothing FROM person").exits(2).says("nothing");
    sql("SELECT unmask_email(email) FROM person").exits(2);
    sql("SELECT CAST(email AS date) FROM person").exits(1).hides("example.org");
    let keyless = folder.command(&["sql", "in.db", "SELECT mask_email('a')"]).env_remove("VEILFLOW_KEY").output();
    Outcome::from(keyless.unwrap()).exits(2).says("need a key");
}

#[test]
fn the_rust_examples_mask_as_the_command_does() {
    let folder = Folder::with_database(PEOPLE);
    folder.write("flow.yaml", format!("source: in.db\n{RULES}"));
    let example = |name: &str, arguments: [&str; 2]| {
        let mut command = Command::new(built("examples").join(name));
        Outcome::from(command.args(arguments).current_dir(folder.path("")).env("VEILFLOW_KEY", KEY).output().unwrap())
    };
    assert_eq!(example("stream", ["flow.yaml", "person"]).exits(0).stdout, "20000 rows\n");
    let shown = example("session", ["in.db", "SELECT mask_email(email) FROM shop.public.person WHERE id = 1"]).exits(0);
    let expected =
        folder.veilflow(&["sql", "in.db", "SELECT mask_email('user1@example.org')", "--format", "csv"]).stdout;
    assert!(shown.stdout.contains(expected.lines().last().unwrap()), "{shown:?}");
}

#[test]
fn the_python_package_passes_its_tests() {
    let folder = Folder::with_database(PEOPLE);
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    std::fs::create_dir(folder.path("veilflow")).unwrap();
    for file in
        std::fs::read_dir(root.join("python/veilflow")).unwrap().flatten().filter(|entry| entry.path().is_file())
    {
        std::fs::copy(file.path(), folder.path("veilflow").join(file.file_name())).unwrap();
    }
    let library = format!("{}veilflow_native{}", std::env::consts::DLL_PREFIX, std::env::consts::DLL_SUFFIX);
    std::os::unix::fs::symlink(built(&library), folder.path("veilflow/_native.abi3.so")).unwrap();
    folder.copy("in.db", "plain", "");
    folder.copy("in.db", "expected", RULES);
    let mut pytest = Command::new(variable("VEILFLOW_TEST_PYTHON"));
    pytest.args(["-B", "-m", "pytest", "-qx", "--tb=short", "-p", "no:cacheprovider"]).arg(root.join("tests/python"));
    let output =
        pytest.current_dir(folder.path("")).env("VEILFLOW_KEY", KEY).env("PYTHONPATH", folder.path("")).output();
    let outcome = Outcome::from(output.unwrap());
    assert_eq!(outcome.code, Some(0), "{}{}", outcome.stdout, outcome.stderr);
}

mod postgres {
    use crate::postgres::Database;
    use crate::support::{Folder, variable};

    #[test]
    fn a_query_sends_its_columns_and_its_filter_to_the_server() {
        let source = Database::with(
            "CREATE TABLE pushed (id int PRIMARY KEY, v text, unread_canary text, n numeric(5,2));
             INSERT INTO pushed SELECT g, 'v' || g, 'x', CASE g WHEN 7 THEN 'NaN'::numeric ELSE 1 END FROM generate_series(1, 50000) g",
        );
        let sql = |query| Folder::new().veilflow(&["sql", &source.url(), query, "--format", "csv"]).exits(0).stdout;
        assert_eq!(sql("SELECT v FROM pushed WHERE id = 41234 OR v = 'v7' ORDER BY id"), "v\nv7\nv41234\n");
        let log = String::from_utf8_lossy(&std::fs::read(variable("VEILFLOW_TEST_POSTGRES_LOG")).unwrap()).into_owned();
        assert!(log.contains("WHERE id = 41234 OR") && !log.contains(r#""unread_canary""#));
        assert_eq!(sql("SELECT count(DISTINCT mask_hash(v)) n FROM pushed WHERE id = 41235"), "n\n1\n");
        let log = String::from_utf8_lossy(&std::fs::read(variable("VEILFLOW_TEST_POSTGRES_LOG")).unwrap()).into_owned();
        assert!(log.contains(r#""id" = 41235"#) && !log.contains(r#""unread_canary""#));
        assert_eq!(sql("SELECT n FROM pushed WHERE id = 7"), "n\nNaN\n");
    }
}
