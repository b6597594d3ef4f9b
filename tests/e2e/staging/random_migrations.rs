//! Migrates a source at random, refreshes its copy after each step, and kills some of the runs. The copy must always be
//! what a first run would make, or what the last good run left.

use std::process::Stdio;
use std::time::{Duration, Instant};

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use super::refresh;
use crate::support::Folder;

const STEPS: usize = 14;

/// `$t` and `$u` stand for tables, `$c` for a column and `$n` for a new number. The source rejects those that do not
/// fit its schema of the moment.
const COMMON_MIGRATIONS: &[&str] = &[
    "CREATE TABLE $t (id int PRIMARY KEY, a int, b int); INSERT INTO $t VALUES (1, 1, 1), (2, 2, $n)",
    "DROP TABLE $t",
    "ALTER TABLE $t RENAME TO $u",
    "ALTER TABLE $t ADD $c int DEFAULT $n",
    "ALTER TABLE $t DROP COLUMN $c",
    "ALTER TABLE $t RENAME COLUMN $c TO d",
    "ALTER TABLE $t ALTER $c SET DEFAULT $n",
    "ALTER TABLE $t ADD CONSTRAINT check_$n CHECK ($c < 100000 + $n)",
    "ALTER TABLE $t ADD CONSTRAINT link_$n FOREIGN KEY (a) REFERENCES $u (id)",
    "CREATE INDEX index_$n ON $t ($c)",
    "DROP VIEW IF EXISTS of_$t; CREATE VIEW of_$t AS SELECT id, $n AS n FROM $t",
    "DROP VIEW of_$t",
    "INSERT INTO $t (id) VALUES ($n)",
];

trait Server: Sized {
    const SCHEMA: &str;
    const MIGRATIONS: &[&str];
    const FAILPOINTS: &[&str];

    fn empty() -> Self;
    fn address(&self) -> String;
    fn apply(&self, script: &str) -> bool;
    /// The schema and the rows, once the server has finished what a killed run had sent.
    fn state(&self) -> Vec<String>;
}

fn migration<S: Server>(rng: &mut StdRng, number: usize) -> String {
    let mut script =
        [COMMON_MIGRATIONS, S::MIGRATIONS].concat().choose(rng).unwrap().replace("$n", &number.to_string());
    for (name, choices) in
        [("$t", ["t1", "t2", "t3", "t4"]), ("$u", ["t1", "t2", "t3", "t4"]), ("$c", ["a", "b", "c", "d"])]
    {
        script = script.replace(name, choices.choose(rng).unwrap());
    }
    script
}

#[track_caller]
fn assert_same(found: &[String], expected: &[String], history: &str) {
    let only_in =
        |one: &[String], other: &[String]| one.iter().filter(|line| !other.contains(line)).cloned().collect::<Vec<_>>();
    assert!(
        found == expected,
        "{history}\nextra: {:#?}\nmissing: {:#?}",
        only_in(found, expected),
        only_in(expected, found)
    );
}

fn refresh_across_migrations<S: Server>() {
    let seed = std::env::var("VEILFLOW_TEST_SEED").map_or(20, |seed| seed.parse().unwrap());
    let mut rng = StdRng::seed_from_u64(seed);
    let (source, target, folder) = (S::empty(), S::empty(), Folder::new());
    let tables = ["t1", "t2", "t3"].map(|table| COMMON_MIGRATIONS[0].replace("$t", table).replace("$n", "3"));
    assert!(source.apply(&format!("{}; {}", tables.join("; "), S::SCHEMA)));
    let began = Instant::now();
    refresh(&folder, &source.address(), &target.address(), "").exits(0);
    let duration = began.elapsed();
    let mut last_good = target.state();
    let mut history = format!("seed {seed}");
    let mut numbers = 10..;
    for step in 0..STEPS {
        for _ in 0..rng.random_range(1..4) {
            let mut scripts = numbers.by_ref().map(|number| migration::<S>(&mut rng, number));
            history += &format!("\n{}", scripts.find(|script| source.apply(script)).unwrap());
        }
        let fresh = S::empty();
        Folder::new().copy(&source.address(), &fresh.address(), "");
        let expected = fresh.state();
        if step % 2 == 1 {
            let failpoint = S::FAILPOINTS.choose(&mut rng).filter(|_| step % 4 == 1);
            let mut command = folder.command(&["run", "flow.yaml"]);
            command.envs(failpoint.map(|name| ("VEILFLOW_FAILPOINT", format!("{name}=kill"))));
            let mut run = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
            if failpoint.is_none() {
                std::thread::sleep(duration.mul_f64(rng.random_range(0.4..1.4)).min(Duration::from_secs(5)));
                run.kill().unwrap();
            }
            run.wait().unwrap();
            history += &format!("\n-- killed at {failpoint:?}");
            let left = target.state();
            if left != expected {
                assert_same(&left, &last_good, &history);
            }
        }
        history += "\n-- refreshed";
        refresh(&folder, &source.address(), &target.address(), "").exits(0);
        last_good = target.state();
        assert_same(&last_good, &expected, &history);
    }
}

fn sorted_lines(dump: &str) -> Vec<String> {
    let mut lines: Vec<String> = dump.lines().map(String::from).collect();
    lines.sort();
    lines
}

mod postgres {
    use super::*;
    use crate::postgres::Database;
    use crate::support::wait_until;

    impl Server for Database {
        const SCHEMA: &str = "CREATE TYPE state AS ENUM ('new'); CREATE TABLE event (id serial, s state DEFAULT 'new') PARTITION BY LIST (id);
            CREATE FUNCTION touch() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NEW; END'";
        const MIGRATIONS: &[&str] = &[
            "ALTER TABLE $t ALTER $c TYPE bigint",
            "ALTER TYPE state ADD VALUE 'label $n' BEFORE 'new'",
            "CREATE TABLE event_$n PARTITION OF event FOR VALUES IN ($n); INSERT INTO event VALUES ($n)",
            "CREATE OR REPLACE FUNCTION touch() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM $n; RETURN NEW; END'",
            "CREATE TRIGGER touch_$n BEFORE INSERT ON $t FOR EACH ROW EXECUTE FUNCTION touch()",
            "DROP SEQUENCE IF EXISTS ticket; CREATE SEQUENCE ticket START $n",
        ];
        const FAILPOINTS: &[&str] = &["prepared", "sealed", "committing"];

        fn empty() -> Self {
            Self::new()
        }

        fn address(&self) -> String {
            self.url()
        }

        fn apply(&self, script: &str) -> bool {
            self.try_sql(script).code == Some(0)
        }

        fn state(&self) -> Vec<String> {
            let others = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND backend_type = 'client backend'";
            wait_until("the run's sessions to end", || self.sql(others) == "1");
            sorted_lines(&self.dump(&["--column-inserts"]))
        }
    }

    #[test]
    fn the_copy_is_always_a_whole_one() {
        refresh_across_migrations::<Database>();
    }
}

mod mariadb {
    use super::*;
    use crate::support::wait_until;
    use crate::systems::mysql_family::Database;

    impl Server for Database {
        const SCHEMA: &str = "CREATE TABLE event (id int, s enum('new') DEFAULT 'new') PARTITION BY LIST (id) (PARTITION first VALUES IN (1))";
        const MIGRATIONS: &[&str] = &[
            "ALTER TABLE $t MODIFY $c bigint",
            "ALTER TABLE event MODIFY s enum('label $n', 'new') DEFAULT 'new'",
            "ALTER TABLE event ADD PARTITION (PARTITION part_$n VALUES IN ($n)); INSERT INTO event (id) VALUES ($n)",
            "CREATE OR REPLACE FUNCTION fee() RETURNS int DETERMINISTIC RETURN $n",
            "CREATE TRIGGER touch_$n BEFORE INSERT ON $t FOR EACH ROW SET NEW.id = NEW.id",
            "CREATE OR REPLACE SEQUENCE ticket START $n",
        ];
        const FAILPOINTS: &[&str] = &["prepared", "sealed", "swapping"];

        fn empty() -> Self {
            Self::new("VEILFLOW_TEST_MARIADB", "")
        }

        fn address(&self) -> String {
            self.url()
        }

        fn apply(&self, script: &str) -> bool {
            self.try_sql(script).code == Some(0)
        }

        fn state(&self) -> Vec<String> {
            wait_until("the run's sessions to end", || {
                self.sql("SELECT count(*) FROM information_schema.PROCESSLIST WHERE DB = DATABASE()") == "1"
            });
            let staged = self.sql(r"SHOW TABLES LIKE '\_veilflow%'");
            let mut options: Vec<String> =
                staged.lines().map(|table| format!("--ignore-table={}.{table}", self.name)).collect();
            options.extend(["--compact", "--skip-extended-insert", "--force"].map(String::from));
            sorted_lines(&self.dump(&options.iter().map(String::as_str).collect::<Vec<_>>()))
        }
    }

    #[test]
    fn the_copy_is_always_a_whole_one() {
        refresh_across_migrations::<Database>();
    }
}
