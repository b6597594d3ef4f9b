//! A seeded day in production: routine migrations, long and prepared transactions, and crashes of the replicator and
//! of both servers. Every role has only the rights that the manual names.

use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};
use std::time::Duration;

use rand::rngs::StdRng;
use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};

use super::Replica;
use crate::cluster::Process;
use crate::private_server::PrivateServer;
use crate::support::{Outcome, seeds};

const RULES: &str = "unlisted: keep\nmask: {member.id: format_preserving, member.email: email}";
const TABLES: &str = "
    CREATE TABLE team (id integer PRIMARY KEY, n integer CHECK (n >= 0));
    CREATE TABLE member (id integer PRIMARY KEY, team integer, email varchar(60) UNIQUE,
                         FOREIGN KEY (team) REFERENCES team (id) ON DELETE CASCADE);
    CREATE TABLE held (id integer PRIMARY KEY);
    CREATE VIEW size AS SELECT team, count(*) AS members FROM member GROUP BY team;
    INSERT INTO team VALUES (0, 0)";

/// The statements that differ between the systems.
struct Script {
    roles: &'static str,
    tables: &'static str,
    /// They run in a random order, but the steps of each run in theirs.
    migrations: &'static [&'static [&'static str]],
    /// Surround a transaction that stays prepared.
    prepare: [&'static str; 2],
    commit_prepared: &'static str,
}

const POSTGRES: Script = Script {
    roles: "CREATE ROLE source LOGIN REPLICATION; CREATE DATABASE source OWNER source;
            CREATE ROLE target LOGIN; CREATE DATABASE target OWNER target; CREATE DATABASE fresh OWNER target;
            GRANT SET ON PARAMETER session_replication_role TO target",
    tables: "CREATE TYPE state AS ENUM ('new', 'paid'); CREATE TYPE place AS (x integer);
             CREATE TABLE event (id integer, month integer, state state, place place DEFAULT ROW(1), PRIMARY KEY (id, month))
                 PARTITION BY LIST (month);
             CREATE TABLE event_1 PARTITION OF event FOR VALUES IN (1); CREATE TABLE event_2 PARTITION OF event FOR VALUES IN (2)",
    migrations: &[
        &[
            "CREATE TABLE event_3 PARTITION OF event FOR VALUES IN (3); ALTER TABLE event_3 REPLICA IDENTITY FULL;
             INSERT INTO event VALUES (1, 3)",
            "UPDATE event SET state = 'paid' WHERE month = 3",
            "ALTER TABLE event DETACH PARTITION event_2",
            "ALTER TABLE event ATTACH PARTITION event_2 FOR VALUES IN (2)",
        ],
        &["ALTER TYPE state ADD VALUE 'sent'; UPDATE event SET state = 'sent'", "ALTER TYPE state RENAME VALUE 'sent' TO 'gone'"],
        &["ALTER TABLE event ALTER place DROP DEFAULT; ALTER TYPE place ADD ATTRIBUTE y integer; UPDATE event SET place.y = 2"],
        &["ALTER TABLE team ADD CONSTRAINT small CHECK (n < 9999)", "ALTER TABLE team DROP CONSTRAINT small; UPDATE team SET n = 9999"],
        &["ALTER TABLE member ADD tier integer DEFAULT 3", "CREATE INDEX ON member (tier)", "ALTER TABLE member DROP tier"],
        &["TRUNCATE event", "TRUNCATE event_1", "TRUNCATE event"],
        &[
            "CREATE FUNCTION count_up() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN UPDATE team SET n = n + 1 WHERE id = 0; RETURN NEW; END';
             CREATE TRIGGER count_up AFTER INSERT ON event FOR EACH ROW EXECUTE FUNCTION count_up()",
            "CREATE VIEW large AS SELECT team FROM size WHERE members > 1",
        ],
    ],
    prepare: ["BEGIN", "PREPARE TRANSACTION 'held'"],
    commit_prepared: "COMMIT PREPARED 'held'",
};

const MYSQL_FAMILY: Script = Script {
    roles: "CREATE DATABASE source; CREATE DATABASE target; CREATE USER source@'127.0.0.1', target@'127.0.0.1';
            GRANT SELECT, SHOW VIEW, TRIGGER ON source.* TO source@'127.0.0.1'; GRANT ALL ON target.* TO target@'127.0.0.1';
            GRANT REPLICATION SLAVE, REPLICATION CLIENT, PROCESS ON *.* TO source@'127.0.0.1'",
    tables: "CREATE TABLE event (id integer, month integer, state enum('new', 'paid'), PRIMARY KEY (id, month))
                 PARTITION BY LIST (month) (PARTITION event_1 VALUES IN (1), PARTITION event_2 VALUES IN (2))",
    migrations: &[
        &[
            "ALTER TABLE event ADD PARTITION (PARTITION event_3 VALUES IN (3)); INSERT INTO event (id, month) VALUES (1, 3)",
            "ALTER TABLE event DROP PARTITION event_3",
        ],
        &["ALTER TABLE event MODIFY state enum('new', 'paid', 'sent'); UPDATE event SET state = 'sent'"],
        &["ALTER TABLE team ADD CONSTRAINT small CHECK (n < 9999)", "ALTER TABLE team DROP CONSTRAINT small; UPDATE team SET n = 9999"],
        &["ALTER TABLE member ADD tier integer DEFAULT 3", "CREATE INDEX tier ON member (tier)", "ALTER TABLE member DROP tier"],
        &["TRUNCATE event", "ALTER TABLE event TRUNCATE PARTITION event_1", "TRUNCATE event"],
        &[
            "CREATE TRIGGER count_up AFTER INSERT ON event FOR EACH ROW UPDATE team SET n = n + 1 WHERE id = 0",
            "CREATE VIEW large AS SELECT team FROM size WHERE members > 1",
        ],
    ],
    prepare: ["XA START 'held'", "XA END 'held'; XA PREPARE 'held'"],
    commit_prepared: "XA COMMIT 'held'",
};

struct Server(PrivateServer);

impl Server {
    fn is_postgres(&self) -> bool {
        self.0.url.starts_with("postgres")
    }

    fn port(&self) -> &str {
        self.0.url.rsplit(':').next().unwrap().trim_end_matches("/postgres")
    }

    fn url(&self, user: &str, database: &str) -> String {
        format!("{}://{user}@127.0.0.1:{}/{database}", self.0.url.split(':').next().unwrap(), self.port())
    }

    /// Runs a script in a session that stays open. An empty name is the database of the administrator.
    #[track_caller]
    fn session(&self, database: &str, script: &str) -> Process {
        let mut client = match (self.is_postgres(), database) {
            (true, "") => crate::postgres::psql(&self.0.url),
            (true, _) => crate::postgres::psql(&self.url(database, database)),
            (false, _) => {
                let mut client = Command::new("mariadb");
                client.args([
                    "--no-defaults",
                    "--unbuffered",
                    "-N",
                    "-h127.0.0.1",
                    "-uroot",
                    "-P",
                    self.port(),
                    database,
                ]);
                client
            }
        };
        let mut session = Process(client.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap());
        send(&mut session, script);
        session
    }

    #[track_caller]
    fn sql(&self, database: &str, script: &str) {
        let mut session = self.session(database, script);
        session.0.stdin.take();
        session.0.wait().unwrap();
    }
}

#[track_caller]
fn send(session: &mut Process, script: &str) {
    writeln!(session.0.stdin.as_mut().unwrap(), "{script}; SELECT 'done';").unwrap();
    let mut lines = BufReader::new(session.0.stdout.as_mut().unwrap()).lines();
    assert!(lines.any(|line| line.unwrap() == "done"), "{script}");
}

fn changed_rows(random: &mut StdRng, id: usize) -> String {
    let some = random.random_range(1..5);
    format!(
        "INSERT INTO team VALUES ({id}, {some}); INSERT INTO member (id, team, email) VALUES ({id}, {id}, 'u{id}@example.org');
         INSERT INTO event (id, month, state) VALUES ({id}, 1, 'new'); UPDATE member SET team = {id} WHERE id % 5 = {some};
         DELETE FROM team WHERE id % 9 = {some}; DELETE FROM event WHERE id % 11 = {some}"
    )
}

fn schema_of(url: &str) -> String {
    let dump = Command::new("pg_dump").args(["--schema-only", "--exclude-schema=_veilflow*", url]).output().unwrap();
    Outcome::from(dump).exits(0).stdout.split_inclusive('\n').filter(|line| !line.contains("restrict ")).collect()
}

fn survives(seed: u64, script: &Script, start: impl Fn() -> PrivateServer) {
    let mut random = StdRng::seed_from_u64(seed);
    let [mut source, mut target] = [(); 2].map(|()| Server(start()));
    source.sql("", script.roles);
    target.sql("", script.roles);
    source.sql("source", &format!("{TABLES}; {}", script.tables));
    let replica = Replica::new(&source.url("source", "source"), &target.url("target", "target"), "", RULES);
    replica.catch_up().exits(0);

    let mut migrations: Vec<_> = script.migrations.iter().map(|steps| steps.iter()).collect();
    let mut order: Vec<usize> =
        migrations.iter().enumerate().flat_map(|(index, steps)| vec![index; steps.len()]).collect();
    order.shuffle(&mut random);
    let mut id = 10;
    for (turn, indexes) in order.chunks(4).enumerate() {
        let [begin, prepare] = script.prepare;
        source.sql("source", &format!("{begin}; INSERT INTO held VALUES ({id}); {prepare}"));
        let mut open = source.session("source", &format!("BEGIN; INSERT INTO held VALUES (-{id})"));
        let running = replica.start();
        for &index in indexes {
            id += 1;
            source.sql("source", &format!("{}; {}", changed_rows(&mut random, id), migrations[index].next().unwrap()));
            std::thread::sleep(Duration::from_millis(random.random_range(0..700)));
        }
        send(&mut open, "COMMIT");
        [&mut source, &mut target][turn % 2].0.crash_and_restart("unlimited");
        source.sql("source", script.commit_prepared);
        std::thread::sleep(Duration::from_millis(random.random_range(0..1500)));
        drop(running);
        replica.catch_up().exits(0);
        replica.equals_a_run_of(RULES);
    }
    if target.is_postgres() {
        let fresh = target.url("target", "fresh");
        replica.folder.copy(&source.url("source", "source"), &fresh, RULES);
        assert_eq!(schema_of(&target.url("target", "target")), schema_of(&fresh));
    }
}

mod postgres {
    use super::*;

    #[test]
    fn the_replica_equals_a_fresh_run() {
        seeds(1..2).for_each(|seed| survives(seed, &POSTGRES, PrivateServer::start));
    }
}

mod mariadb {
    use super::*;

    #[test]
    fn the_replica_equals_a_fresh_run() {
        seeds(2..3).for_each(|seed| survives(seed, &MYSQL_FAMILY, || PrivateServer::of_mysql_family("mariadb")));
    }
}

mod mysql {
    use super::*;

    #[test]
    fn the_replica_equals_a_fresh_run() {
        seeds(3..4).for_each(|seed| survives(seed, &MYSQL_FAMILY, || PrivateServer::of_mysql_family("mysql")));
    }
}
