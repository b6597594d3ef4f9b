//! What MySQL and MariaDB are both tested for.

use std::process::Command;

use crate::loads::tally;
use crate::support::{Folder, Outcome, unique_name, variable};

/// A database of one test's own, which is dropped with this value.
pub struct Database {
    server: String,
    pub name: String,
}

impl Database {
    /// `server` is the variable that has its URL.
    #[track_caller]
    pub fn new(server: &str, script: &str) -> Self {
        Self::at(&variable(server), script)
    }

    #[track_caller]
    pub fn at(url: &str, script: &str) -> Self {
        let database = Self { server: url.into(), name: unique_name() };
        database.client(&format!("CREATE DATABASE {0}; USE {0}; {script}", database.name), &[]).exits(0);
        database
    }

    pub fn url(&self) -> String {
        format!("{}/{}", self.server, self.name)
    }

    /// The URL of a new user, who has these rights. `*` is the database.
    pub fn url_with(&self, rights: &str) -> String {
        let user = unique_name();
        self.sql(&format!("CREATE USER {user}@'127.0.0.1'; GRANT {rights} TO {user}@'127.0.0.1'"));
        self.url().replace("root@", &format!("{user}@"))
    }

    fn client(&self, script: &str, arguments: &[&str]) -> Outcome {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, script).unwrap();
        let mut client = Command::new("mariadb");
        client.args([
            "--no-defaults",
            "-h127.0.0.1",
            "-uroot",
            "--skip-column-names",
            "--default-character-set=utf8mb4",
            "-P",
        ]);
        client
            .arg(self.server.rsplit(':').next().unwrap())
            .args(arguments)
            .stdin(file.reopen().unwrap())
            .output()
            .unwrap()
            .into()
    }

    /// The rows of a script, with `|` between the cells.
    #[track_caller]
    pub fn sql(&self, script: &str) -> String {
        self.try_sql(script).exits(0).stdout.trim_end().replace('\t', "|")
    }

    pub fn try_sql(&self, script: &str) -> Outcome {
        self.client(script, &[&self.name])
    }

    #[track_caller]
    pub fn agrees_with(&self, other: &Self, script: &str) {
        let [expected, theirs] = [self, other].map(|database| database.sql(script).replace(&database.name, ""));
        assert!(
            expected == theirs && !expected.is_empty(),
            "{script}\nexpected: {expected:.2000}\n   found: {theirs:.2000}"
        );
    }

    /// What `mariadb-dump` prints with these options, without Veilflow's tables.
    pub fn dump(&self, options: &[&str]) -> String {
        let ignored = ["_veilflow", "_veilflow_schema"].map(|table| format!("--ignore-table={}.{table}", self.name));
        let mut dump = Command::new("mariadb-dump");
        dump.args([
            "--no-defaults",
            "-h127.0.0.1",
            "-uroot",
            "--routines",
            "-P",
            self.server.rsplit(':').next().unwrap(),
        ]);
        Outcome::from(dump.args(ignored).args(options).arg(&self.name).output().unwrap()).exits(0).stdout
    }

    /// All but the record of the schema, which every run leaves.
    pub fn tables(&self) -> String {
        self.sql("SHOW TABLES").lines().filter(|name| *name != "_veilflow_schema").collect::<Vec<_>>().join(" ")
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        self.client(&format!("DROP DATABASE {}", self.name), &[]);
    }
}

fn pair(server: &str, script: &str) -> (Database, Database, Folder) {
    (Database::new(server, script), Database::new(server, ""), Folder::new())
}

pub fn every_type_and_definition_arrives_as_it_was(server: &str) {
    let (source, target, folder) = pair(
        server,
        r#"SET sql_mode = '';
        CREATE TABLE t (id bigint unsigned AUTO_INCREMENT PRIMARY KEY, d date NOT NULL, at datetime(6), ts timestamp(3) NULL, tm time(2), y year,
          e enum('a,b', 'it''s', '1') DEFAULT 'it''s', s set('x', 'y'), bits bit(10), flag tinyint(1), z int(5) zerofill, f float, dd double,
          n decimal(65,30), g geometry, j json, l varchar(9) CHARACTER SET latin1 COLLATE latin1_german2_ci COMMENT 'a\\b', b binary(3), c char(4),
          up varchar(9) AS (upper(l)) STORED, KEY prefix (l(3), y), CONSTRAINT positive CHECK (z >= 0)) COMMENT 'all';
        INSERT INTO t (id, d, at, ts, tm, y, e, s, bits, flag, z, f, dd, n, g, j, l, b, c) VALUES
          (9223372036854775809, '0000-00-00', '2020-05-00 01:02:03.000004', '2038-01-19 03:14:07.999', '-838:59:58.99', 0, 'a,b', 'x,y', 1023, 7, 42, 16777216 / 3,
           0.1e0 + 0.2e0, 1e-30, ST_GeomFromText('POINT(1 2)', 3857), '{"a": [1, "\\n"]}', 'Straße', x'00ff', 'a '),
          (2, '0007-03-04', NULL, NULL, NULL, 2155, '1', '', 0, 1, NULL, NULL, NULL, NULL, NULL, NULL, 'a\0\\\tb', NULL, '');
        CREATE TABLE c (p bigint unsigned, words text, FULLTEXT (words), CONSTRAINT to_t FOREIGN KEY (p) REFERENCES t (id) ON DELETE CASCADE);
        INSERT INTO c VALUES (9223372036854775809, 'x');
        CREATE TABLE parts (k int AUTO_INCREMENT PRIMARY KEY) AUTO_INCREMENT = 900 PARTITION BY HASH (k) PARTITIONS 2; INSERT INTO parts VALUES (1), (2)"#,
    );
    folder.copy(&source.url(), &target.url(), "");
    let values = "SELECT id, d, at, ts, tm, y, e + 0, s + 0, bits + 0, flag, z, f + 0e0, dd, n, hex(g), j, hex(l), hex(b), hex(c), hex(up) FROM t";
    source.agrees_with(&target, &format!("{values}; SELECT * FROM c; SELECT * FROM parts PARTITION (p1)"));
    let shown = "SHOW CREATE TABLE t; SHOW CREATE TABLE c; SHOW CREATE TABLE parts";
    // MySQL spells out a character set that it was given with a collation.
    let [source_definitions, theirs] =
        [&source, &target].map(|database| database.sql(shown).replace(" CHARACTER SET utf8mb4", ""));
    assert_eq!(source_definitions, theirs);
    assert_eq!(target.tables(), "c parts t");
}

pub fn a_date_outside_the_calendar_needs_a_declared_policy(server: &str) {
    let script = "SET sql_mode = ''; CREATE TABLE t(id int PRIMARY KEY, d date NOT NULL);
                  INSERT INTO t VALUES (1, '0000-00-00'), (2, '2020-05-00'), (3, '0007-03-04')";
    let source = Database::new(server, script);
    let folder = Folder::new();
    folder
        .run(&format!("source: {}\ntarget: out.db", source.url()))
        .exits(1)
        .says("t.d holds a date")
        .says("invalid_dates")
        .hides("2020");
    for (policy, rows) in [("set_null", "1|\n2|\n3|0007-03-04"), ("text", "1|0000-00-00\n2|2020-05-00\n3|0007-03-04")] {
        folder
            .copy(&format!("{{url: '{}', invalid_dates: {policy}}}", source.url()), &format!("{policy}.db"), "")
            .says("2 values of t.d");
        assert_eq!(folder.select(&format!("{policy}.db"), "SELECT id, coalesce(d, '') FROM t"), rows);
    }
}

pub fn views_routines_and_triggers_lead_to_the_copy_and_do_not_fire_in_a_load(server: &str) {
    let (source, target, folder) = pair(server, "");
    source.sql(&format!(
        "CREATE TABLE t (id int AUTO_INCREMENT PRIMARY KEY, email varchar(40)); CREATE TABLE log (id int);
         INSERT INTO t VALUES (1, 'ana@example.org'), (3, 'bo@example.org');
         CREATE FUNCTION email_of(n int) RETURNS text READS SQL DATA RETURN (SELECT email FROM {0}.t WHERE id = n);
         CREATE PROCEDURE email_of() SELECT 1;
         CREATE VIEW v AS SELECT id, email_of(id) e FROM {0}.t; CREATE VIEW a AS SELECT e FROM v;
         CREATE VIEW outside AS SELECT user FROM mysql.db;
         CREATE TRIGGER logs AFTER INSERT ON t FOR EACH ROW INSERT INTO {0}.log VALUES (NEW.id)",
        source.name
    ));
    let flow = format!(
        "source: {}\ntarget: {{url: '{}', mode: replace}}\nmask: {{t.email: email}}",
        source.url(),
        target.url()
    );
    folder.run(&flow).exits(0).says("reaches into another database");
    folder.run_into("committing=kill", &flow, &[]);
    folder.run_with(&flow, &["--verify"]).exits(0);
    assert_eq!(target.sql("SELECT e FROM a"), target.sql("SELECT email FROM t"));
    assert!(!target.sql("SELECT e FROM a; CALL email_of()").contains("ana@"));
    assert_eq!(target.sql("INSERT INTO t (email) VALUES ('x'); SELECT * FROM log"), "4");
    assert_eq!(
        (source.sql("SELECT count(*) FROM log").as_str(), target.tables().as_str()),
        ("0", "_veilflow a log t v")
    );
}

pub fn a_run_that_is_killed_while_it_publishes_is_taken_back(server: &str) {
    let (source, target, folder) =
        pair(server, "CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1); CREATE VIEW v AS SELECT * FROM t");
    let flow = format!("source: {}\ntarget: {}", source.url(), target.url());
    folder.run_into("moving=error", &flow, &[]);
    assert_eq!(target.tables(), "");
    let paused = folder.pause_at("moving", &flow, &[]);
    folder.run(&flow).exits(2).says("another run is writing");
    drop(paused);
    folder.run(&flow).exits(0);
    assert_eq!((target.tables().as_str(), target.sql("SELECT * FROM v").as_str()), ("t v", "1"));
}

pub fn a_table_that_exists_takes_only_what_it_holds_exactly(server: &str) {
    let target = Database::new(
        server,
        "CREATE TABLE t (id int PRIMARY KEY, n decimal(4,1), s varchar(3) CHARACTER SET latin1, at datetime, e enum('a')); INSERT INTO t (id) VALUES (9)",
    );
    let cases = [("n", "1.25"), ("s", "'abc '"), ("s", "'😀'"), ("at", "'2020-01-01 10:00:00.5'"), ("e", "'canary'")];
    for (column, value) in cases {
        let folder = Folder::with_database(&format!(
            "CREATE TABLE t (id integer PRIMARY KEY, n numeric(6,2), s text, at datetime, e text); INSERT INTO t (id, {column}) VALUES (1, {value})"
        ));
        let outcome =
            folder.run(&format!("source: in.db\ntarget: {{url: '{}', mode: replace}}", target.url())).exits(1);
        assert!(
            outcome.stderr.contains(&format!("t.{column} ")) || outcome.stderr.contains(&format!("column {column}:")),
            "{outcome:?}"
        );
        outcome.hides("canary").hides("xF0").hides("1.25");
        assert_eq!((target.sql("SELECT id FROM t").as_str(), target.tables().as_str()), ("9", "t"));
    }
}

pub fn a_refresh_keeps_keys_and_changes_no_other_table(server: &str) {
    let tables = "CREATE TABLE z (id int PRIMARY KEY, v int, hidden int); CREATE TABLE a (z int, FOREIGN KEY (z) REFERENCES z (id) ON DELETE CASCADE);";
    let source = Database::new(server, &format!("{tables} INSERT INTO z VALUES (1, 10, 0)"));
    let target = Database::new(
        server,
        &format!("{tables} INSERT INTO z VALUES (1, 1, 7), (2, 2, 7); INSERT INTO a VALUES (1), (2)"),
    );
    let folder = Folder::new();
    let flow = |mode: &str| {
        format!(
            "source: {}\naccess: {{tables: [z], exclude: [z.hidden]}}\ntarget: {{url: '{}', mode: {mode}}}",
            source.url(),
            target.url()
        )
    };
    folder.run(&flow("replace")).exits(1).says("1 rows of a (z) have no parent");
    assert_eq!(tally(&folder.run_with(&flow("merge"), &[]).exits(0).json(), "z"), [0, 1, 0]);
    assert_eq!(target.sql("SELECT * FROM z; SELECT * FROM a"), "1|10|7\n2|2|7\n1\n2");
    target.sql("DELETE FROM a WHERE z = 2");
    folder.run(&flow("replace")).exits(0);
    assert_eq!(target.sql("SELECT id, v FROM z; SELECT * FROM a"), "1|10\n1");
}

pub fn all_connections_read_one_snapshot_and_read_rights_are_enough(server: &str) {
    let source = Database::new(
        server,
        "CREATE TABLE t (id int PRIMARY KEY, v int, pad char(100) DEFAULT ''); CREATE TABLE d (n int); INSERT INTO d VALUES (0),(1),(2),(3),(4),(5),(6),(7),(8),(9);
         INSERT INTO t (id, v) SELECT a.n + 10 * b.n + 100 * c.n + 1000 * e.n + 10000 * f.n, 1 FROM d a, d b, d c, d e, d f; ANALYZE TABLE t",
    );
    source.sql(&format!("CREATE USER {0} IDENTIFIED BY 'p@ss'; GRANT SELECT ON {0}.* TO {0}", source.name));
    for url in [source.url(), source.url().replace("root", &format!("{}:p%40ss", source.name))] {
        let folder = Folder::new();
        let before = source.sql("SELECT count(*), sum(v) FROM t");
        let paused = folder.pause_at("prepared", &format!("source: {url}\ntarget: out.db"), &["--threads", "2"]);
        source.sql("UPDATE t SET v = v + 1; DELETE FROM t ORDER BY id LIMIT 1");
        paused.go_on().exits(0).hides("p%40ss");
        assert_eq!(folder.select("out.db", "SELECT count(*), sum(v) FROM t"), before);
    }
}

pub fn conditions_are_in_its_own_dialect_and_keys_compare_by_its_collation(server: &str) {
    let script = r"CREATE TABLE p (code varchar(9) PRIMARY KEY, note text); CREATE TABLE c (code varchar(9), n int, FOREIGN KEY (code) REFERENCES p (code));
                   INSERT INTO p VALUES ('ab', 'it''s \\ 50%'), ('cd', 'it''s \\ 50x'); INSERT INTO c VALUES ('AB', 1), ('ab', 2), ('cd', 3)";
    let (source, target, folder) = pair(server, script);
    let flow = r#"access:
  start:
    p:
      where: |
        `note` LIKE "it's \\\\ 50\%" AND IFNULL(code, '') <> ''
mask: {p.code: format_preserving, p.note: keep}"#;
    let quoted = format!("source: {}\ntarget: out\naccess: {{filter: {{c: '\"N\" <> 1'}}}}", source.url());
    folder.run(&quoted).exits(2).says("backticks");
    folder.copy(&source.url(), &target.url(), flow);
    assert_eq!(
        target.sql("SELECT n, p.code = 'ab' FROM c JOIN p USING (code) ORDER BY 1; SELECT count(*) FROM c"),
        "1|0\n2|0\n2"
    );
}

pub fn a_certificate_is_checked_when_the_url_asks(server: &str) {
    let source = Database::new(server, "CREATE TABLE t (id int)");
    let folder = Folder::new();
    let flow = |host: &str| {
        let options = format!("ssl-mode=VERIFY_IDENTITY&ssl-ca={}", variable(&format!("{server}_CA")));
        format!("source: {}?{options}\ntarget: out.db", source.url().replace("127.0.0.1", host))
    };
    folder.run(&flow("127.0.0.1")).exits(2).says("cannot connect");
    folder.run(&flow("localhost")).exits(0);
    folder
        .run(&format!("source: {}\ntarget: {}", source.url(), source.url().replace("127.0.0.1", "localhost")))
        .exits(2)
        .says("the target is the source");
}

pub fn sakila(server: &str) -> Database {
    let database = Database::new(server, "");
    let script = ["schema", "data"]
        .map(|part| std::fs::read(crate::support::sample(&format!("sakila-mysql/sakila-mv-{part}.sql"))).unwrap());
    let file = tempfile::NamedTempFile::new().unwrap();
    let renamed = script
        .concat()
        .split_inclusive(|byte| *byte == b'\n')
        .map(|line| match str::from_utf8(line) {
            Ok(text) if !text.starts_with('(') && !text.starts_with("INSERT") => {
                text.replace("sakila", &database.name).into_bytes()
            }
            _ => line.into(),
        })
        .collect::<Vec<_>>();
    std::fs::write(&file, renamed.concat()).unwrap();
    database.sql(&format!("source {}", file.path().display()));
    database
}

/// The rest of a flow that masks and subsets Sakila.
pub const SAKILA_FLOW: &str = "access: {start: {customer: {percent: 10}}, reference: [film_text]}
unlisted: keep
mask: {customer.customer_id: format_preserving, '*.first_name': first_name, '*.last_name': last_name, '*.email': email, address.phone: phone,
       staff.password: hash, staff.picture: set_null}";

pub fn sakila_goes_masked_and_subset_to_its_own_system_and_to_parquet(server: &str) {
    let source = sakila(server);
    let target = Database::new(server, "");
    let folder = Folder::new();
    for place in [target.url(), "out".into()] {
        folder.run_with(&format!("source: {}\ntarget: {place}\n{SAKILA_FLOW}", source.url()), &["--verify"]).exits(0);
    }
    let objects = "SELECT TABLE_NAME, TABLE_TYPE FROM information_schema.TABLES WHERE TABLE_SCHEMA = DATABASE() AND TABLE_NAME NOT IN ('_veilflow', '_veilflow_schema') ORDER BY 1;
                   SELECT CONSTRAINT_NAME FROM information_schema.REFERENTIAL_CONSTRAINTS WHERE CONSTRAINT_SCHEMA = DATABASE() ORDER BY 1;
                   SELECT TRIGGER_NAME FROM information_schema.TRIGGERS WHERE TRIGGER_SCHEMA = DATABASE() ORDER BY 1;
                   SELECT ROUTINE_NAME FROM information_schema.ROUTINES WHERE ROUTINE_SCHEMA = DATABASE() ORDER BY 1";
    source.agrees_with(&target, objects);
    let rentals = target.sql("SELECT count(*), count(customer.customer_id), sum(email LIKE '%sakilacustomer%') FROM rental LEFT JOIN customer USING (customer_id)");
    let count =
        folder.duckdb("SELECT count(*) FROM 'out/rental/*.parquet' JOIN 'out/customer/*.parquet' USING (customer_id)");
    assert!(
        (800..3000).contains(&count.parse::<u32>().unwrap()) && rentals == format!("{count}|{count}|0"),
        "{count}, {rentals}"
    );
}

/// The tests of this file, for one server.
macro_rules! family {
    ($server:literal) => {
        use super::mysql_family::Database;

        const SERVER: &str = $server;

        $crate::conformance::suite!(conformance, {
            let database = Database::new(SERVER, "");
            $crate::conformance::Venue::at(database.url()).keeping(database)
        });
        $crate::conformance::suite!(shared with other clients, {
            let database = Database::new(SERVER, "");
            let venue = $crate::conformance::Venue::at(database.url());
            venue.with_other_client(move |sql| drop(database.sql(&sql.replace('"', "`"))))
        });
        super::mysql_family::family!(
            every_type_and_definition_arrives_as_it_was
            a_date_outside_the_calendar_needs_a_declared_policy
            views_routines_and_triggers_lead_to_the_copy_and_do_not_fire_in_a_load
            a_run_that_is_killed_while_it_publishes_is_taken_back
            a_table_that_exists_takes_only_what_it_holds_exactly
            a_refresh_keeps_keys_and_changes_no_other_table
            all_connections_read_one_snapshot_and_read_rights_are_enough
            conditions_are_in_its_own_dialect_and_keys_compare_by_its_collation
            a_certificate_is_checked_when_the_url_asks
        );

        mod samples {
            #[test]
            fn sakila_goes_masked_and_subset_to_its_own_system_and_to_parquet() {
                $crate::systems::mysql_family::sakila_goes_masked_and_subset_to_its_own_system_and_to_parquet($server);
            }
        }
    };
    ($($test:ident)*) => {
        $(#[test]
        fn $test() {
            super::mysql_family::$test(SERVER);
        })*
    };
}
pub(crate) use family;
