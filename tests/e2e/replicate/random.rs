//! Random changes of rows and of the schema, with the replicator killed at random.

use std::time::Duration;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::Replica;

const START: &str = "
    CREATE TABLE person (id integer PRIMARY KEY, email varchar(60), land varchar(2), n integer);
    CREATE TABLE line (a integer, b varchar(9), v text, PRIMARY KEY (a, b));
    CREATE TABLE loose (k integer, v varchar(9));
    INSERT INTO person VALUES (1, 'first@example.org', 'PT', 0)";

/// The names that have changed so far.
struct Shop {
    random: StdRng,
    email: String,
    line: String,
    extras: Vec<String>,
    steps: u32,
    is_postgres: bool,
}

impl Shop {
    fn rules(&self) -> String {
        format!(
            "unlisted: keep\naccess: {{filter: {{person: \"land = 'PT'\"}}}}\nmask: {{person.id: format_preserving, person.{}: email}}",
            self.email
        )
    }

    fn rows(&mut self) -> String {
        self.steps += 1;
        let email = &self.email;
        let line = &self.line;
        let new = self.steps + 10;
        let some = self.random.random_range(0..7);
        match self.random.random_range(0..12) {
            0..=2 => {
                format!("INSERT INTO person (id, {email}, land, n) VALUES ({new}, 'u{new}@example.org', 'PT', {some})")
            }
            3 => format!("UPDATE person SET land = CASE land WHEN 'PT' THEN 'SE' ELSE 'PT' END WHERE id % 7 = {some}"),
            4 => format!(
                "UPDATE person SET id = id + {new}000, {email} = 'é{new}@example.org' WHERE id % 7 = {some} AND id < 1000"
            ),
            5 => format!("DELETE FROM person WHERE id % 14 = {some}"),
            6 | 7 => format!(
                "INSERT INTO {line} (a, b, v) VALUES ({new}, 'x''{some}', repeat(md5('{new}'), 300)), ({new}, 'y', NULL)"
            ),
            8 => format!(
                "UPDATE {line} SET b = concat('z', length(b)) WHERE a % 7 = {some} AND b LIKE 'x%'; DELETE FROM {line} WHERE a % 9 = {some}"
            ),
            9 => format!("INSERT INTO loose VALUES ({some}, 'same'), ({some}, 'same')"),
            10 => format!("UPDATE loose SET k = k + 1, v = 'v{some}' WHERE k = {some}; DELETE FROM loose WHERE k = 7"),
            _ => "INSERT INTO loose VALUES (NULL, NULL)".into(),
        }
    }

    fn schema(&mut self) -> String {
        self.steps += 1;
        let name = format!("c{}", self.steps);
        match self.random.random_range(0..7) {
            0 => {
                (
                    self.extras.push(name.clone()),
                    format!("ALTER TABLE person ADD {name} integer DEFAULT {}", self.steps),
                )
                    .1
            }
            1 if !self.extras.is_empty() => format!("ALTER TABLE person DROP COLUMN {}", self.extras.remove(0)),
            2 => format!(
                "ALTER TABLE person RENAME COLUMN {} TO {name}",
                std::mem::replace(&mut self.email, name.clone())
            ),
            3 => format!("ALTER TABLE {} RENAME TO {name}", std::mem::replace(&mut self.line, name.clone())),
            4 if self.is_postgres => "ALTER TABLE person ALTER n TYPE bigint USING n + 1".into(),
            4 => "ALTER TABLE person MODIFY n bigint".into(),
            5 => format!(
                "DROP TABLE IF EXISTS late; CREATE TABLE late (id integer PRIMARY KEY, {name} date); INSERT INTO late VALUES (1, '2020-01-02')"
            ),
            _ => "TRUNCATE loose".into(),
        }
    }
}

fn survives(seed: u64, turns: usize, source: &str, sql: impl Fn(&str) -> String, (target, options): (&str, &str)) {
    let random = StdRng::seed_from_u64(seed);
    let is_postgres = source.starts_with("postgres");
    let mut shop =
        Shop { random, email: "email".into(), line: "line".into(), extras: Vec::new(), steps: 0, is_postgres };
    sql(&format!("{START}; {}", if is_postgres { "ALTER TABLE loose REPLICA IDENTITY FULL" } else { "SELECT 1" }));
    let replica = Replica::new(source, target, options, &format!("{}\nreplicate: {{interval: 50ms}}", shop.rules()));
    replica.catch_up().exits(0);
    for turn in 1..=turns {
        let _running = replica.start();
        for _ in 0..4 {
            let mut statements: Vec<String> = (0..6).map(|_| shop.rows()).collect();
            statements.extend(shop.random.random_bool(0.3).then(|| shop.schema()));
            sql(&statements.join("; "));
            std::thread::sleep(Duration::from_millis(shop.random.random_range(0..500)));
        }
        drop(_running);
        if turn % 3 == 0 || turn == turns {
            replica.catch_up().exits(0);
            replica.equals_a_run_of(&shop.rules());
        }
    }
}

const DELTA: (&str, &str) = ("lake", ", format: delta");

mod postgres {
    use super::*;
    use crate::postgres::Database;

    #[test]
    fn into_postgres() {
        let (source, target) = (Database::new(), Database::new());
        survives(1, 9, &source.url(), |sql| source.sql(sql), (&target.url(), ""));
    }

    #[test]
    fn into_delta_and_sqlite() {
        for (seed, target) in [(2, DELTA), (3, ("out.db", ""))] {
            let source = Database::new();
            survives(seed, 3, &source.url(), |sql| source.sql(sql), target);
        }
    }

    mod hive {
        use super::*;

        #[test]
        fn into_hive() {
            let source = Database::new();
            let target = crate::systems::hive::Database::with(&[]);
            survives(4, 1, &source.url(), |sql| source.sql(sql), (&target.url(), ", partition_by: person.land"));
        }
    }

    mod mariadb {
        use super::*;
        use crate::systems::mysql_family::Database as MariaDb;

        const SERVER: &str = "VEILFLOW_TEST_MARIADB";

        #[test]
        fn from_mariadb_into_postgres_and_delta() {
            let target = Database::new();
            for (seed, turns, target) in [(5, 6, (&*target.url(), "")), (6, 3, DELTA)] {
                let source = MariaDb::new(SERVER, "");
                survives(seed, turns, &source.url(), |sql| source.sql(sql), target);
            }
        }

        #[test]
        fn what_a_foreign_key_does_unlogged_arrives_too() {
            let script = "CREATE TABLE p (id int unsigned PRIMARY KEY); CREATE TABLE c (id int PRIMARY KEY, p int unsigned, FOREIGN KEY (p) REFERENCES p (id) ON DELETE CASCADE);
                          INSERT INTO p VALUES (1), (4000000000); INSERT INTO c VALUES (1, 1), (2, 4000000000)";
            let source = MariaDb::new(SERVER, script);
            let target = MariaDb::new(SERVER, "");
            let replica = Replica::new(&source.url(), &target.url(), "", "");
            replica.catch_up().exits(0);
            source.sql("DELETE FROM p WHERE id > 1");
            replica.catch_up().exits(0);
            assert_eq!(target.sql("SELECT * FROM p; SELECT * FROM c"), "1\n1|1");
        }
    }
}

mod mysql {
    use super::*;
    use crate::systems::mysql_family::Database;

    #[test]
    fn into_mysql() {
        let [source, target] = [(); 2].map(|()| Database::new("VEILFLOW_TEST_MYSQL", ""));
        survives(7, 3, &source.url(), |sql| source.sql(sql), (&target.url(), ""));
    }
}
