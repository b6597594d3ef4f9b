//! Apache Hive, judged by a Python client of HiveServer2.

use crate::conformance::Venue;
use crate::support::{Folder, unique_name, variable};

pub struct Database(String);

impl Database {
    #[track_caller]
    pub fn with(statements: &[&str]) -> Self {
        let database = Self(unique_name());
        database.run_in(
            "default",
            &[&[format!("CREATE DATABASE {}", database.0).as_str(), &format!("USE {}", database.0)], statements]
                .concat(),
        );
        database
    }

    pub fn url(&self) -> String {
        format!("{}/{}", variable("VEILFLOW_TEST_HIVE"), self.0)
    }

    #[track_caller]
    pub fn run(&self, statements: &[&str]) -> String {
        self.run_in(&self.0, statements)
    }

    #[track_caller]
    fn run_in(&self, database: &str, statements: &[&str]) -> String {
        Folder::new().python(&format!(
            "from impala.dbapi import connect\nsession = connect('127.0.0.1', {}, database='{database}', auth_mechanism='PLAIN', user='test', password='test')\n\
             cursor = session.cursor()\nfor sql in {}:\n    cursor.execute(sql)\n\
             \x20   for row in sorted(map(str, cursor.fetchall())) if cursor.has_result_set else []: print(row)\ncursor.close()",
            variable("VEILFLOW_TEST_HIVE").rsplit(':').next().unwrap(),
            serde_json::json!(statements)
        ))
    }
}

crate::conformance::suite!(conformance, Venue::at(Database::with(&[]).url()).with(|venue| venue.has_odd_names = false));
crate::conformance::suite!(
    from_files,
    Venue::at(format!("{}?warehouse={}", Database::with(&[]).url(), variable("VEILFLOW_TEST_HIVE_WAREHOUSE"))),
    types chunks
);

crate::conformance::suite!(shared with other clients, {
    let database = Database::with(&[]);
    Venue::at(database.url()).with_other_client(move |sql| {
        database.run(&[&sql.replace('"', "`").replace(" PRIMARY KEY", "").replace("`ID`", "id").replace("`V`", "v")]);
    })
});

#[test]
fn declared_keys_lead_a_subset_and_partitions_follow_the_rows() {
    let source = Database::with(&[
        "CREATE TABLE p (id int, name string, PRIMARY KEY (id) DISABLE NOVALIDATE) STORED AS ORC",
        "CREATE TABLE c (id int, p int, PRIMARY KEY (id) DISABLE NOVALIDATE, CONSTRAINT to_p FOREIGN KEY (p) REFERENCES p (id) DISABLE NOVALIDATE)
         PARTITIONED BY (land string) STORED AS ORC",
        "INSERT INTO p VALUES (1, 'a'), (2, 'b')",
        "INSERT INTO c VALUES (1, 1, 'PT'), (2, 1, 'S/E'), (3, 2, 'PT')",
    ]);
    let target = Database::with(&[]);
    let folder = Folder::new();
    folder.copy(&source.url(), &target.url(), "access: {start: {p: {where: id = 1}}}");
    let shown = ["SELECT * FROM p", "SELECT * FROM c", "SHOW PARTITIONS c"];
    assert_eq!(target.run(&shown), "(1, 'a')\n(1, 1, 'PT')\n(2, 1, 'S/E')\n('land=PT',)\n('land=S%2FE',)");
    folder.execute("in.db", "CREATE TABLE c (id int PRIMARY KEY, land text); INSERT INTO c VALUES (2, 'PT')");
    folder
        .run(&format!("source: in.db\ntarget: {{url: '{}', mode: merge}}", target.url()))
        .exits(2)
        .says("would change values");
    folder.duckdb("COPY (SELECT 2 AS id, 'PT' AS land) TO 'c.parquet'");
    folder.run(&format!("source: c.parquet\ntarget: {{url: '{}', mode: replace}}", target.url())).exits(0);
    assert_eq!(target.run(&shown[1..]), "(2, None, 'PT')\n('land=PT',)");
}
