//! A URL, the `PG*` variables and the password file mean what they do to libpq.

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;

use super::{Database, create_role, port, psql};
use crate::support::{Folder, Outcome, variable};

const PASSWORD: &str = r"p@ss:w/rd\é";
const PASSWORD_IN_URL: &str = "p%40ss%3Aw%2Frd%5C%C3%A9";
const PASSWORD_IN_FILE: &str = r"p@ss\:w/rd\\é";
const MODES: [&str; 6] = ["disable", "allow", "prefer", "require", "verify-ca", "verify-full"];

/// A database whose view `link` describes the connection that reads it.
struct Probe {
    database: Database,
    /// Serves as the home folder too.
    folder: Folder,
}

impl Probe {
    fn new() -> Self {
        for role in ["scram_user", "tls_user", "plain_user"] {
            create_role(role, &format!("PASSWORD '{PASSWORD}'"));
        }
        let database = Database::with(
            "CREATE VIEW link AS SELECT session_user || CASE WHEN ssl THEN ' tls' ELSE ' plain' END AS link
                                 FROM pg_stat_ssl WHERE pid = pg_backend_pid();
             GRANT SELECT ON link TO PUBLIC",
        );
        Self { database, folder: Folder::new() }
    }

    /// The role and the transport that a run gets.
    #[track_caller]
    fn connect(&self, url: &str, variables: &[(&str, &str)]) -> Result<String, Outcome> {
        let _ = std::fs::remove_file(self.folder.path("link.db"));
        self.folder.write("flow.yaml", format!("source: '{url}'\naccess: {{tables: [link]}}\ntarget: sqlite:link.db"));
        let mut command = self.folder.command(&["run", "flow.yaml", "--json"]);
        command.env("HOME", self.folder.path("")).envs(variables.iter().copied());
        let outcome = Outcome::from(command.output().unwrap()).hides(PASSWORD).hides(PASSWORD_IN_URL);
        if outcome.code != Some(0) {
            return Err(outcome.exits(2));
        }
        Ok(self.folder.sqlite("link.db").query_row("SELECT link FROM link", [], |row| row.get(0)).unwrap())
    }

    #[track_caller]
    fn agrees_with_libpq(&self, url: &str) -> Option<String> {
        let mut psql = psql(url);
        let judge = Outcome::from(psql.env("HOME", self.folder.path("")).args(["-c", "TABLE link"]).output().unwrap());
        let expected = (judge.code == Some(0)).then(|| judge.stdout.trim().to_string());
        let found = self.connect(url, &[]);
        assert_eq!(found.as_ref().ok(), expected.as_ref(), "{url}\n{found:?}\n{judge:?}");
        expected
    }

    /// The server's certificate is for `localhost`.
    fn url(&self, role: &str, host: &str, mode: &str) -> String {
        format!("postgres://{role}@{host}:{}/{}?hostaddr=127.0.0.1&sslmode={mode}", port(), self.database.name)
    }

    fn write_password_file(&self, name: &str, lines: &str, mode: u32) {
        self.folder.write(name, lines);
        std::fs::set_permissions(self.folder.path(name), Permissions::from_mode(mode)).unwrap();
    }
}

#[test]
fn sslmode_picks_the_transport() {
    let probe = Probe::new();
    let authority = variable("VEILFLOW_TEST_POSTGRES_CA");
    for (role, expected) in [
        ("postgres", "plain plain tls tls tls tls"),
        ("tls_user", "refused tls tls tls tls tls"),
        ("plain_user", "plain plain plain refused refused refused"),
    ] {
        let transports = MODES.map(|mode| {
            let link =
                probe.agrees_with_libpq(&format!("{}&sslrootcert={authority}", probe.url(role, "localhost", mode)));
            link.map_or("refused".into(), |link| link.replace(&format!("{role} "), ""))
        });
        assert_eq!(transports.join(" "), expected, "{role}");
    }
}

#[test]
fn sslmode_decides_what_is_verified() {
    let probe = Probe::new();
    let root = |name| format!("&sslrootcert={}", variable(name));
    for (host, root, expected) in [
        ("localhost", root("VEILFLOW_TEST_POSTGRES_CA"), [true, true, true]),
        ("127.0.0.1", root("VEILFLOW_TEST_POSTGRES_CA"), [true, true, false]),
        ("localhost", root("VEILFLOW_TEST_POSTGRES_OTHER_CA"), [false, false, false]),
        ("localhost", String::new(), [true, false, false]),
    ] {
        let connects = ["require", "verify-ca", "verify-full"]
            .map(|mode| probe.agrees_with_libpq(&(probe.url("postgres", host, mode) + &root)).is_some());
        assert_eq!(connects, expected, "{host} {root}");
    }
}

#[test]
fn the_root_certificate_may_come_from_a_variable_or_the_home_folder() {
    let probe = Probe::new();
    let authority = variable("VEILFLOW_TEST_POSTGRES_CA");
    let url = probe.url("tls_user", "localhost", "verify-full");
    probe.connect(&url, &[]).unwrap_err().says("sslrootcert");
    assert_eq!(probe.connect(&url, &[("PGSSLROOTCERT", &authority)]).unwrap(), "tls_user tls");
    std::fs::create_dir(probe.folder.path(".postgresql")).unwrap();
    std::fs::copy(authority, probe.folder.path(".postgresql/root.crt")).unwrap();
    assert_eq!(probe.connect(&url, &[]).unwrap(), "tls_user tls");
}

#[test]
fn variables_fill_in_what_the_url_leaves_out() {
    let probe = Probe::new();
    let port = port();
    let variables = [
        ("PGHOST", "127.0.0.1"),
        ("PGPORT", &port),
        ("PGDATABASE", &probe.database.name),
        ("PGUSER", "scram_user"),
        ("PGPASSWORD", PASSWORD),
        ("PGSSLMODE", "disable"),
    ];
    assert_eq!(probe.connect("postgres://", &variables).unwrap(), "scram_user plain");
    assert_eq!(probe.connect("postgresql://tls_user@?sslmode=require", &variables).unwrap(), "tls_user tls");
}

#[test]
fn a_password_in_the_url_is_decoded_and_kept_out_of_the_output() {
    let probe = Probe::new();
    let url = probe.database.url_as(&format!("scram_user:{PASSWORD_IN_URL}"));
    assert_eq!(probe.connect(&url, &[("PGPASSWORD", "another")]).unwrap(), "scram_user tls");
    assert!(probe.agrees_with_libpq(&format!("{url}?channel_binding=require")).is_some());
    assert!(probe.agrees_with_libpq(&format!("{url}?channel_binding=require&sslmode=disable")).is_none());

    probe.folder.copy(&url, "out", "access: {tables: [link]}");
    let manifest = std::fs::read_to_string(probe.folder.path("out/_manifest.json")).unwrap();
    assert!(!manifest.contains("w/rd") && !manifest.contains(PASSWORD_IN_URL));
}

#[test]
fn a_wrong_password_is_not_repeated() {
    let probe = Probe::new();
    let refusal = probe.connect(&probe.database.url_as("scram_user:mistaken-word"), &[]).unwrap_err();
    let refusal = refusal.says("password").says("scram_user").hides("mistaken-word");
    assert_eq!(refusal.stderr.matches("error:").count(), 1, "{}", refusal.stderr);
    assert!(!probe.folder.path("link.db").exists());
}

#[test]
fn the_password_file_gives_its_first_line_that_matches() {
    let probe = Probe::new();
    let url = probe.database.url_as("scram_user");
    probe.connect(&url, &[]).unwrap_err().says("PGPASSWORD");

    let matching_line = format!("127.0.0.1:{}:*:scram_user:{PASSWORD_IN_FILE}", port());
    let lines = ["# comment", "*:*:other:*:wrong", "*:*:*:other:wrong", &matching_line, "*:*:*:*:wrong"].join("\n");
    probe.write_password_file("elsewhere", &lines, 0o600);
    assert_eq!(probe.connect(&url, &[("PGPASSFILE", "elsewhere")]).unwrap(), "scram_user tls");
    probe.write_password_file(".pgpass", &lines, 0o600);
    assert_eq!(probe.agrees_with_libpq(&url).unwrap(), "scram_user tls");
    probe.write_password_file(".pgpass", &lines, 0o644);
    probe.connect(&url, &[]).unwrap_err().says("chmod");
}
