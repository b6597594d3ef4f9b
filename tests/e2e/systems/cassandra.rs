//! Apache Cassandra, judged by its Python driver.

use crate::conformance::Venue;
use crate::support::{Folder, unique_name, variable};

struct Keyspace(String);

impl Keyspace {
    #[track_caller]
    fn with(statements: &[&str]) -> Self {
        let keyspace = Self(unique_name());
        let create = format!(
            "CREATE KEYSPACE {} WITH replication = {{'class': 'SimpleStrategy', 'replication_factor': 1}}",
            keyspace.0
        );
        keyspace.run(&[&[create.as_str(), &format!("USE {}", keyspace.0)], statements].concat());
        keyspace
    }

    fn url(&self) -> String {
        format!("{}/{}", variable("VEILFLOW_TEST_CASSANDRA"), self.0)
    }

    /// The first cell of each row, with the keyspace's name left out. `KS` stands for it.
    #[track_caller]
    fn run(&self, statements: &[&str]) -> String {
        let script = format!(
            "from cassandra.cluster import Cluster\nsession = Cluster(['127.0.0.1'], port={}, schema_metadata_enabled=False).connect()\n\
             for cql in {}:\n    for row in session.execute(cql, timeout=60): print(row[-1])",
            variable("VEILFLOW_TEST_CASSANDRA").rsplit(':').next().unwrap(),
            serde_json::json!(statements).to_string().replace("KS", &self.0)
        );
        Folder::new().python(&script).replace(&self.0, "")
    }
}

crate::conformance::suite!(
    conformance,
    Venue::at(Keyspace::with(&[]).url()).with(|venue| (venue.has_microseconds, venue.has_odd_names) = (false, false))
);

crate::conformance::suite!(shared with other clients, {
    let keyspace = Keyspace::with(&[]);
    Venue::at(keyspace.url()).with_other_client(move |sql| drop(keyspace.run(&["USE KS", &sql.replace("varchar(9)", "text")])))
});

#[test]
fn keys_collections_types_and_indexes_arrive_and_paths_are_masked() {
    let source = Keyspace::with(&[
        "CREATE TYPE place (city text, email text)",
        "CREATE TABLE t (a int, b text, at timeuuid, fixed int STATIC, home frozen<place>, tags set<text>, marks map<int, decimal>, big varint, ip inet,
                         span duration, PRIMARY KEY ((a, b), at)) WITH CLUSTERING ORDER BY (at DESC)",
        "CREATE INDEX ON t (big)",
        "INSERT INTO t (a, b, at, fixed, home, tags, marks, big, ip, span) VALUES (1, 'x', now(), 5, {city: 'Faro', email: 'ana@example.org'}, {'p', 'q'},
         {1: 1.50, 2: 0.12345678901234567890123}, 123456789012345678901234567890123456789012, '::1', 1mo2d)",
        "INSERT INTO t (a, b, at) VALUES (2, 'y', now())",
    ]);
    let target = Keyspace::with(&[]);
    let folder = Folder::new();
    folder
        .run_with(&format!("source: {}\ntarget: {}", source.url(), target.url()), &["--verify"])
        .exits(0)
        .says("no snapshot");
    let shown = ["SELECT JSON * FROM KS.t", "DESCRIBE TABLE KS.t"];
    assert_eq!(source.run(&shown), target.run(&shown));
    folder.copy(
        &source.url(),
        &format!("{{url: '{}', mode: merge}}", target.url()),
        "unlisted: keep\nmask: {t.home.email: email}",
    );
    let rows = target.run(&shown[..1]);
    assert!(rows.contains("Faro") && rows.contains('@') && !rows.contains("ana@"), "{rows}");
}

#[test]
fn rows_that_would_overwrite_one_another_or_cannot_be_found_are_refused() {
    let target = Keyspace::with(&["CREATE TABLE t (v text PRIMARY KEY, id bigint)"]);
    let folder = Folder::with_database(
        "CREATE TABLE t(id integer PRIMARY KEY, v text); INSERT INTO t VALUES (1, 'same'), (2, 'same'); CREATE TABLE loose(v text)",
    );
    folder.run(&format!("source: in.db\ntarget: {}", target.url())).exits(1).says("two of the new rows");
    assert_eq!(target.run(&["SELECT count(*) FROM KS.t"]), "0");
    folder.copy("in.db", &target.url(), "access: {tables: [loose]}");
    folder
        .run(&format!("source: in.db\naccess: {{tables: [loose]}}\ntarget: {{url: '{}', mode: merge}}", target.url()))
        .exits(2)
        .says("needs a key");
}
