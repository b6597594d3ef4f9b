//! SQL dumps as targets and as sources, and series of copies.

use super::{refresh, sqlite_with, values};
use crate::support::Folder;

fn text_of(folder: &Folder, name: &str) -> String {
    std::fs::read_to_string(folder.path(name)).unwrap()
}

#[test]
fn sqlite_restores_its_dump() {
    let folder = sqlite_with(
        "CREATE TABLE t (id INTEGER PRIMARY KEY AUTOINCREMENT, v); CREATE VIEW total AS SELECT count(*) FROM t;
         INSERT INTO t (v) VALUES ('it''s'), (x'00ff'), (0.1), (NULL), ('a' || char(13, 10) || '.quit');
         CREATE TRIGGER doubled AFTER INSERT ON t BEGIN UPDATE t SET v = 2 WHERE id = NEW.id; END",
    );
    folder.copy("in.db", "out.sql", "");
    folder.sqlite("out.db").execute_batch(&text_of(&folder, "out.sql")).unwrap();
    for query in
        ["SELECT quote(v) FROM t", "SELECT sql FROM sqlite_schema ORDER BY name", "SELECT seq FROM sqlite_sequence"]
    {
        assert_eq!(values(&folder, "out.db", query), values(&folder, "in.db", query));
    }
    folder.veilflow(&["run", "flow.yaml"]).exits(2).says("exists already");
}

#[test]
fn keep_removes_old_copies_and_latest_names_the_newest() {
    let folder = sqlite_with("CREATE TABLE t (n int); INSERT INTO t VALUES (1)");
    folder.copy("in.db", "copies/20200101T000000Z", "");
    folder.copy("in.db", "copies/20210101T000000Z", "");
    folder.write("flow.yaml", "source: in.db\ntarget: copies/20190101T000000Z");
    folder.veilflow(&["archive", "flow.yaml"]).exits(0);
    folder.sqlite("in.db").execute_batch("UPDATE t SET n = 2").unwrap();
    folder.copy("in.db", "{url: 'copies/{run}', keep: 2}", "");
    let is_there = |year: u32| folder.path(&format!("copies/{year}0101T000000Z")).exists();
    assert_eq!([2019, 2020, 2021].map(is_there), [true, false, true]);
    folder.veilflow(&["restore", "copies/{latest}", "out.db"]).exits(0);
    assert_eq!(values(&folder, "out.db", "SELECT n FROM t"), "2");
}

mod postgres {
    use super::*;
    use crate::postgres::Database;

    const SHOP: &str = r#"CREATE TYPE state AS ENUM ('new', 'it''s');
        CREATE TABLE customer (id serial PRIMARY KEY, email text UNIQUE, "odd ""name" text, tags int[], at timestamptz, photo bytea, s state);
        CREATE TABLE orders (id int GENERATED ALWAYS AS IDENTITY, customer int REFERENCES customer, total numeric(9, 2) CHECK (total > 0),
            tax numeric GENERATED ALWAYS AS (total / 5) STORED) PARTITION BY HASH (id);
        CREATE TABLE orders_all PARTITION OF orders FOR VALUES WITH (MODULUS 1, REMAINDER 0);
        INSERT INTO customer VALUES (DEFAULT, 'ann.lee@mail.test', E'\\.\n\t;', '{1,NULL}', 'infinity', '\x00ff', 'it''s'), (DEFAULT, 'bo.ek@mail.test', NULL, '{}', NULL, '', NULL);
        INSERT INTO orders (customer, total) VALUES (1, 1.50), (2, 20);
        CREATE MATERIALIZED VIEW takings AS SELECT sum(total) FROM orders; COMMENT ON TABLE customer IS 'a; b';
        CREATE FUNCTION touch() RETURNS trigger LANGUAGE plpgsql AS $$BEGIN NEW.at = now(); RETURN NEW; END$$;
        CREATE TRIGGER touch BEFORE INSERT ON customer FOR EACH ROW EXECUTE FUNCTION touch()"#;

    #[test]
    fn psql_restores_what_pg_dump_would_bring() {
        let (source, folder) = (Database::with(SHOP), Folder::new());
        folder.copy(&source.url(), "out.sql", "");
        assert_eq!(Database::with(&text_of(&folder, "out.sql")).dump(&[]), source.dump(&[]));
    }

    #[test]
    fn a_folder_brings_back_the_whole_schema() {
        let (source, target, folder) = (Database::with(SHOP), Database::new(), Folder::new());
        source.sql("UPDATE customer SET at = NULL");
        folder.copy(&source.url(), "out", "");
        folder.veilflow(&["restore", "out", &target.url()]).exits(0);
        assert_eq!(target.dump(&["--schema-only"]), source.dump(&["--schema-only"]));
    }

    #[test]
    fn a_dump_is_read_like_its_database() {
        let (source, folder) = (Database::with(SHOP), Folder::new());
        let rest = "access: {start: {customer: {where: id = 1}}}\nmask: {customer.email: email}\nunlisted: keep";
        let expected = Database::new();
        folder.copy(&source.url(), &expected.url(), rest);
        for options in [&[][..], &["--column-inserts"], &["--clean", "--create", "--rows-per-insert=5"]] {
            folder.write("in.sql", source.dump(options));
            folder.copy("in.sql", "{url: middle.sql.zst, mode: replace}", rest);
            refresh(&folder, "middle.sql.zst", "out.sql", "").exits(0);
            assert!(!text_of(&folder, "out.sql").contains("ann.lee"));
            assert_eq!(Database::with(&text_of(&folder, "out.sql")).dump(&[]), expected.dump(&[]), "{options:?}");
        }
    }

    #[test]
    fn renames_and_masked_enums_leave_a_dump_that_restores() {
        let source = Database::with(
            "CREATE TYPE illness AS ENUM ('gout'); CREATE TABLE person (id serial, i illness, born date) PARTITION BY RANGE (id);
             CREATE TABLE early PARTITION OF person FOR VALUES FROM (0) TO (9); INSERT INTO person VALUES (1, 'gout', '0044-03-15 BC');
             CREATE VIEW v AS SELECT person.id, born FROM person, generate_series(1, 1)",
        );
        let folder = Folder::new();
        folder.write("in.sql", source.dump(&["--quote-all-identifiers"]));
        for from in [&source.url(), "in.sql"] {
            let target = "{url: out.sql, mode: replace, schema: s, create_schema: true, map: {person: client}}";
            folder.write(
                "flow.yaml",
                format!("source: {from}\ntarget: {target}\nmask: {{person.i: hash}}\nunlisted: keep"),
            );
            folder.veilflow(&["run", "flow.yaml", "--verify"]).exits(0);
            assert!(!text_of(&folder, "out.sql").contains("gout"));
            let restored = Database::with(&text_of(&folder, "out.sql"));
            assert_eq!(restored.sql("SELECT * FROM s.v; SELECT count(*) FROM s.early"), "1|0044-03-15 BC\n1");
        }
    }

    #[test]
    fn a_generated_column_of_a_dump_stays_generated_in_a_folder() {
        let source = Database::with(
            "CREATE TABLE t (id int, twice int GENERATED ALWAYS AS (id * 2) STORED); INSERT INTO t VALUES (4)",
        );
        let (target, folder) = (Database::new(), Folder::new());
        folder.write("in.sql", source.dump(&[]));
        folder.copy("in.sql", "out", "").says("t.twice is generated");
        folder.veilflow(&["restore", "out", &target.url()]).exits(0);
        assert_eq!(target.sql("SELECT twice FROM t"), "8");
    }

    #[test]
    fn what_would_put_a_real_value_in_an_unmasked_column_is_refused() {
        let folder = Folder::new();
        let inherited = "CREATE TABLE p (id int); CREATE TABLE c (grade text) INHERITS (p); ALTER TABLE p ADD name text; INSERT INTO c VALUES (1, 'a', 'b')";
        folder.write("in.sql", Database::with(inherited).dump(&["--inserts"]));
        folder.run("source: in.sql\ntarget: out.sql").exits(2).says("--column-inserts");
        let source = Database::with(
            "CREATE TABLE p (name text, l text GENERATED ALWAYS AS (lower(name)) STORED UNIQUE); CREATE TABLE c (l text REFERENCES p (l))",
        );
        let run = |rules: &str| {
            folder.run(&format!(
                "source: {}\ntarget: out.sql\nmask: {{p.name: last_name{rules}}}\nunlisted: keep",
                source.url()
            ))
        };
        run("").exits(2).says("c.l refers to p.l");
        run(", p.l: hash").exits(0);
    }

    #[test]
    fn a_cut_or_binary_dump_is_refused_with_its_cure() {
        let (source, folder) = (Database::with(SHOP), Folder::new());
        let whole = source.dump(&[]);
        folder.write("cut.sql", &whole[..whole.find("bo.ek").unwrap()]);
        folder.run("source: cut.sql\ntarget: out").exits(2).hides("ann.lee");
        source.dump(&["--format=custom", "--file", folder.path("shop.dump").to_str().unwrap()]);
        folder.run("source: shop.dump\ntarget: out").exits(2).says("pg_restore --file");
    }
}

mod mariadb {
    use super::*;
    use crate::systems::mysql_family::Database;

    const SERVER: &str = "VEILFLOW_TEST_MARIADB";

    #[test]
    fn a_subset_of_a_dump_compares_keys_by_their_collation() {
        let script = "CREATE TABLE p (name varchar(9) PRIMARY KEY, place point NOT NULL, hidden int INVISIBLE, SPATIAL KEY (place)) CHARSET utf8mb4;
            CREATE TABLE c (p varchar(9), FOREIGN KEY (p) REFERENCES p (name)) CHARSET utf8mb4;
            INSERT INTO p VALUES ('José', point(1, 2)); INSERT INTO c VALUES ('jose ')";
        let folder = Folder::new();
        folder.write("in.sql", Database::new(SERVER, script).dump(&["--hex-blob"]));
        folder.write("flow.yaml", "source: in.sql\ntarget: out.sql\naccess: {start: {p: {}}, exclude: [p.place]}");
        folder.veilflow(&["run", "flow.yaml", "--verify"]).exits(0);
        assert_eq!(
            Database::new(SERVER, &text_of(&folder, "out.sql")).sql("SELECT name FROM p JOIN c ON c.p = name"),
            "José"
        );
    }

    #[test]
    fn a_dump_that_would_give_wrong_rows_is_refused() {
        let script = "CREATE TABLE h (name text) CHARSET utf8mb4 WITH SYSTEM VERSIONING; INSERT INTO h VALUES ('José'), ('x'); DELETE FROM h WHERE name = 'x'";
        let (source, folder) = (Database::new(SERVER, script), Folder::new());
        let run = || folder.run("source: in.sql\ntarget: out.sql");
        folder.write("in.sql", source.dump(&["--dump-history"]));
        run().exits(2).says("--dump-history");
        let bare = source.dump(&["--skip-comments"]);
        folder.write("in.sql", &bare[..bare.find("LOCK TABLES").unwrap()]);
        run().exits(2).says("cut short");
        source.dump(&[
            "--compact",
            "--default-character-set=latin1",
            "--result-file",
            folder.path("in.sql").to_str().unwrap(),
        ]);
        run().exits(1).says("not UTF-8");
    }

    #[test]
    fn a_database_and_its_dump_give_the_same_restorable_file() {
        let script = r"CREATE TABLE t (id int AUTO_INCREMENT PRIMARY KEY, s text, b blob, f bit(3), at datetime(3), up text AS (upper(s)));
            INSERT INTO t (s, b, f, at) VALUES ('it''s \\ ),(\n;', x'002741', 5, '2020-01-02 03:04:05.678'), (NULL, '', NULL, NULL);
            CREATE TABLE c (t int, FOREIGN KEY (t) REFERENCES t (id)); INSERT INTO c VALUES (1);
            CREATE VIEW v AS SELECT id FROM t; CREATE TRIGGER g BEFORE INSERT ON c FOR EACH ROW SET NEW.t = 2";
        let (source, folder) = (Database::new(SERVER, script), Folder::new());
        folder.write("in.sql", source.dump(&[]));
        folder.write("hex.sql", source.dump(&["--hex-blob", "--complete-insert", "--skip-extended-insert"]));
        for from in [&source.url(), "in.sql", "hex.sql"] {
            refresh(&folder, from, "out.sql", "").exits(0);
            let restored = Database::new(SERVER, &text_of(&folder, "out.sql"));
            source.agrees_with(&restored, "SELECT id, s, hex(b), f + 0, at, up FROM t; SELECT * FROM c, v; SHOW CREATE TABLE t; SHOW CREATE TABLE c");
            assert_eq!(restored.sql("INSERT INTO c VALUES (1); SELECT max(t) FROM c"), "2");
        }
    }
}

#[test]
fn no_target_may_be_inside_an_archive() {
    let folder = sqlite_with("CREATE TABLE t (n int); INSERT INTO t VALUES (1)");
    folder.write("flow.yaml", "source: in.db\ntarget: old");
    folder.veilflow(&["archive", "flow.yaml"]).exits(0);
    for target in ["old/_manifest.json", "old/t", "old/t/more.csv", "old/copy.sql"] {
        refresh(&folder, "in.db", target, "").exits(2);
    }
    folder.veilflow(&["restore", "old", "back.db"]).exits(0);
}
