//! `delete` removes only what `restore` brings back.

use serde_json::Value;

use crate::fixtures::named;
use crate::support::{Folder, Outcome};

fn archive(source: &str, start: &str) -> Folder {
    let folder = Folder::new();
    folder.write("flow.yaml", format!("source: {source}\ntarget: kept\naccess: {{start: {{{start}: {{}}}}}}"));
    folder.veilflow(&["archive", "flow.yaml"]).exits(0);
    folder
}

fn delete(folder: &Folder) -> Outcome {
    folder.veilflow(&["delete", "flow.yaml", "--archive", "kept", "--yes", "--json"])
}

/// Deleted, changed, with a changed parent, and still referenced.
fn fates(receipt: &Value, table: &str) -> [u64; 4] {
    ["deleted", "changed", "parent_changed", "still_referenced"]
        .map(|fate| named(&receipt["tables"], table)[fate].as_u64().unwrap())
}

#[test]
fn an_integer_that_would_come_back_as_a_real_stays() {
    let folder =
        Folder::with_database("CREATE TABLE t (id integer PRIMARY KEY, x); INSERT INTO t VALUES (1, 10), (2, 1.5)");
    let source = format!("sqlite:{}", folder.path("in.db").display());
    let archived = archive(&source, "t");
    assert_eq!(fates(&delete(&archived).exits(0).json(), "t"), [1, 1, 0, 0]);
    archived.veilflow(&["restore", "kept", &source]).exits(0);
    assert_eq!(folder.select("in.db", "SELECT typeof(x) FROM t ORDER BY id"), "integer\nreal");
}

#[test]
fn a_row_that_breaks_a_check_stays() {
    let folder = Folder::with_database(
        "CREATE TABLE t (id integer PRIMARY KEY, n integer CHECK (t.n > 0)); PRAGMA ignore_check_constraints = 1;
         INSERT INTO t VALUES (1, 1), (2, -1), (3, NULL)",
    );
    let archived = archive(&format!("sqlite:{}", folder.path("in.db").display()), "t");
    assert_eq!(fates(&delete(&archived).exits(0).json(), "t"), [2, 1, 0, 0]);
}

#[test]
fn a_restore_refuses_a_key_that_was_used_again() {
    let folder = Folder::with_database(
        "CREATE TABLE p (id integer PRIMARY KEY, v text); CREATE TABLE c (id integer PRIMARY KEY, p integer REFERENCES p);
         INSERT INTO p VALUES (1, 'old'); INSERT INTO c VALUES (1, 1)",
    );
    let source = format!("sqlite:{}", folder.path("in.db").display());
    let archived = archive(&source, "p");
    delete(&archived).exits(0);
    folder.select("in.db", "INSERT INTO p (v) VALUES ('new')");
    archived.veilflow(&["restore", "kept", &source]).exits(2).says("1 archived rows of c").says("used again");
    assert_eq!(folder.select("in.db", "SELECT count(*) FROM c"), "0");
    folder.select("in.db", "UPDATE p SET id = 2");
    archived.veilflow(&["restore", "kept", &source]).exits(0);
    assert_eq!(folder.select("in.db", "SELECT v FROM p JOIN c ON c.p = p.id"), "old");
}

fn a_changed_row_keeps_its_children_and_its_parents(source: &str, sql: &dyn Fn(&str)) {
    let links: Vec<String> = (2..=3000).map(|id| format!("({id}, {}, 0)", id - 1)).collect();
    sql(&format!(
        "CREATE TABLE post (id integer PRIMARY KEY, answers integer, likes integer, FOREIGN KEY (answers) REFERENCES post (id));
         CREATE INDEX by_answer ON post (answers);
         CREATE TABLE file (id integer PRIMARY KEY, post integer, FOREIGN KEY (post) REFERENCES post (id));
         CREATE TABLE page (id integer PRIMARY KEY, file integer, FOREIGN KEY (file) REFERENCES file (id));
         INSERT INTO post VALUES (1, NULL, 0), {}, (5000, 1, 0), (6000, NULL, 0);
         INSERT INTO file VALUES (1, 2999), (2, 7), (3, 6000); INSERT INTO page VALUES (1, 1), (2, 2), (3, 3)",
        links.join(", ")
    ));
    let folder = archive(source, "post");
    sql("UPDATE post SET likes = 1 WHERE id = 1001");
    let done = delete(&folder).exits(0).json();
    assert_eq!(
        ["post", "file", "page"].map(|table| fates(&done, table)),
        [[2, 1, 1999, 1000], [2, 0, 1, 0], [2, 0, 1, 0]]
    );
    assert_eq!(folder.veilflow(&["sql", source, "SELECT id FROM page", "--format", "csv"]).exits(0).stdout, "id\n1\n");
}

/// `trigger` deletes a row of `trail` with each of `sale`.
fn a_trigger_takes_no_other_rows_along(source: &str, sql: &dyn Fn(&str), trigger: &str) {
    sql(&format!(
        "CREATE TABLE sale (id integer PRIMARY KEY); CREATE TABLE trail (id integer);
         CREATE TABLE item (id integer PRIMARY KEY, sale integer, FOREIGN KEY (sale) REFERENCES sale (id));
         INSERT INTO sale VALUES (1); INSERT INTO trail VALUES (1); INSERT INTO item VALUES (1, 1), (2, 1); {trigger}"
    ));
    let folder = archive(source, "sale");
    delete(&folder)
        .exits(1)
        .says("would take along 1 other rows")
        .says("2 rows of item had been deleted")
        .says("restore");
    let left = folder.veilflow(&["sql", source, "SELECT count(*) n FROM sale, trail", "--format", "csv"]).exits(0);
    assert_eq!(left.stdout, "n\n1\n");
}

const TRIGGER: &str = "CREATE TRIGGER tidy AFTER DELETE ON sale FOR EACH ROW";

#[test]
fn in_sqlite() {
    let folder = Folder::new();
    let source = folder.path("in.db").display().to_string();
    let sql = |sql: &str| folder.execute("in.db", sql);
    a_changed_row_keeps_its_children_and_its_parents(&source, &sql);
    a_trigger_takes_no_other_rows_along(&source, &sql, &format!("{TRIGGER} BEGIN DELETE FROM trail; END"));
    sql(
        "CREATE TABLE tag (name text COLLATE NOCASE PRIMARY KEY); CREATE TABLE label (tag text REFERENCES tag); INSERT INTO tag VALUES ('a')",
    );
    let archived = archive(&source, "tag");
    sql("INSERT INTO label VALUES ('A')");
    assert_eq!(fates(&delete(&archived).exits(0).json(), "tag"), [0, 0, 0, 1]);
}

#[test]
fn a_trigger_that_replaces_rows_is_refused() {
    let folder = Folder::with_database(
        "CREATE TABLE sale (id integer PRIMARY KEY); CREATE TABLE trail (id integer PRIMARY KEY, sale int UNIQUE);
         INSERT INTO sale VALUES (1); INSERT INTO trail VALUES (7, 1);
         CREATE TRIGGER note AFTER DELETE ON sale BEGIN INSERT OR REPLACE INTO trail (sale) VALUES (old.id); END",
    );
    delete(&archive(&folder.path("in.db").display().to_string(), "sale")).exits(2).says("uses REPLACE");
    assert_eq!(folder.select("in.db", "SELECT trail.id FROM trail, sale"), "7");
}

#[test]
fn a_trigger_removes_no_row_of_a_virtual_table_or_through_a_conflict_clause() {
    let outcome = |tables: &str, action: &str| {
        let folder = Folder::with_database(&format!(
            "CREATE TABLE doc (id integer PRIMARY KEY, body text); INSERT INTO doc VALUES (1, 'a'); {tables};
             CREATE TRIGGER tidy AFTER DELETE ON doc BEGIN {action}; END"
        ));
        delete(&archive(&folder.path("in.db").display().to_string(), "doc"))
    };
    let with_text = "CREATE VIRTUAL TABLE search USING fts5(body); INSERT INTO search VALUES ('the only copy')";
    outcome(with_text, "DELETE FROM search WHERE rowid = old.id").exits(1).says("would take along 1 other rows");
    let index_only = "CREATE VIRTUAL TABLE search USING fts5(body, content = doc, content_rowid = id);
                      INSERT INTO search (search) VALUES ('rebuild')";
    outcome(index_only, "INSERT INTO search (search, rowid, body) VALUES ('delete', old.id, old.body)").exits(0);
    let replacing = "CREATE TABLE trail (id integer PRIMARY KEY ON CONFLICT REPLACE)";
    outcome(replacing, "INSERT INTO trail VALUES (old.id)").exits(2).says("uses REPLACE");
}

#[test]
fn a_hexadecimal_number_in_a_condition_selects_the_rows_that_the_database_would() {
    let folder = Folder::with_database(
        "CREATE TABLE t (id integer PRIMARY KEY, flags int); INSERT INTO t VALUES (1, 4), (2, 5), (3, 2)",
    );
    folder.copy("in.db", "out.db", "access: {start: {t: {where: '(flags & 0x04) = 0'}}}");
    assert_eq!(folder.select("out.db", "SELECT id FROM t"), "3");
}

#[test]
fn sqlite_gets_its_own_spellings_back() {
    let folder = Folder::with_database(
        "CREATE TABLE t (id uuid NOT NULL PRIMARY KEY, at datetime); INSERT INTO t VALUES ('A0000000-0000-0000-0000-00000000000B', '2020-01-02T03:04:05.50Z')",
    );
    let source = folder.path("in.db").display().to_string();
    let before = folder.select("in.db", "SELECT * FROM t");
    let archived = archive(&source, "t");
    assert_eq!(fates(&delete(&archived).exits(0).json(), "t"), [1, 0, 0, 0]);
    for _ in 0..2 {
        archived.veilflow(&["restore", "kept", &source]).exits(0);
        assert_eq!(folder.select("in.db", "SELECT * FROM t"), before);
    }
}

mod postgres {
    use super::*;
    use crate::postgres::Database;

    #[test]
    fn changes_and_triggers() {
        let source = Database::new();
        let sql = |sql: &str| drop(source.sql(sql));
        a_changed_row_keeps_its_children_and_its_parents(&source.url(), &sql);
        let tidy =
            "CREATE FUNCTION tidy() RETURNS trigger LANGUAGE plpgsql AS $$BEGIN DELETE FROM trail; RETURN NULL; END$$";
        a_trigger_takes_no_other_rows_along(&source.url(), &sql, &format!("{tidy}; {TRIGGER} EXECUTE FUNCTION tidy()"));
    }

    #[test]
    fn a_large_object_or_a_row_that_a_trigger_keeps_fails_it() {
        let source = Database::with(
            "CREATE EXTENSION lo; CREATE TABLE scan (id int PRIMARY KEY, image lo); INSERT INTO scan VALUES (1, lo_from_bytea(0, 'x'));
             CREATE TRIGGER unlink BEFORE DELETE ON scan FOR EACH ROW EXECUTE FUNCTION lo_manage(image);
             CREATE TABLE kept (id int PRIMARY KEY); INSERT INTO kept VALUES (1); CREATE RULE keep AS ON DELETE TO kept DO INSTEAD NOTHING",
        );
        Folder::new().copy(&source.url(), "out", "").says("only their ids are copied");
        delete(&archive(&source.url(), "scan")).exits(2).says("scan.image refers to large objects");
        assert_eq!(source.sql("SELECT lo_get(image) FROM scan"), r"\x78");
        delete(&archive(&source.url(), "kept")).exits(1).says("keeps 1 rows of kept");
    }

    #[test]
    fn a_trigger_that_changes_a_parent_or_truncates_stops_it() {
        for (body, code, message) in
            [("UPDATE public.sale SET items = items - 1", 2, "updates sale"), ("TRUNCATE trail", 1, "take along")]
        {
            let source = Database::with(&format!(
                "CREATE TABLE sale (id int PRIMARY KEY, items int); CREATE TABLE item (id int PRIMARY KEY, sale int REFERENCES sale);
                 CREATE TABLE trail AS SELECT 1; INSERT INTO sale VALUES (1, 1); INSERT INTO item VALUES (1, 1);
                 CREATE FUNCTION act() RETURNS trigger LANGUAGE plpgsql AS $$BEGIN {body}; RETURN NULL; END$$;
                 CREATE TRIGGER act AFTER INSERT OR DELETE ON item FOR EACH ROW EXECUTE FUNCTION act()"
            ));
            delete(&archive(&source.url(), "sale")).exits(code).says(message);
            assert_eq!(source.sql("SELECT count(*) FROM item, trail"), "1");
        }
    }

    #[test]
    fn a_row_that_would_come_back_changed_or_not_at_all_stays_with_its_children() {
        let source = Database::with(
            "CREATE FUNCTION rate() RETURNS numeric IMMUTABLE RETURN 1.191; CREATE FUNCTION first_day() RETURNS int RETURN 0;
             CREATE TABLE sale (id int PRIMARY KEY, day int CHECK (day > first_day()), net numeric,
                                gross numeric(7, 2) GENERATED ALWAYS AS (net * rate()) STORED);
             CREATE TABLE item (id int PRIMARY KEY, sale int REFERENCES sale);
             INSERT INTO sale VALUES (1, 9, 10), (2, 1, 0), (3, NULL, 0), (4, 9, 1); INSERT INTO item VALUES (1, 1), (2, 2), (3, 3);
             CREATE OR REPLACE FUNCTION rate() RETURNS numeric IMMUTABLE RETURN 1.194;
             CREATE OR REPLACE FUNCTION first_day() RETURNS int RETURN 5",
        );
        let before = source.sql("SELECT * FROM sale ORDER BY id");
        let folder = archive(&source.url(), "sale");
        let done = delete(&folder).exits(0).json();
        assert_eq!([fates(&done, "sale"), fates(&done, "item")], [[2, 2, 0, 0], [1, 0, 2, 0]]);
        assert_eq!(source.sql("SELECT * FROM sale ORDER BY id"), before.lines().take(2).collect::<Vec<_>>().join("\n"));
    }

    #[test]
    fn keys_match_as_the_server_matches_them_whoever_owns_their_table() {
        let source = Database::with(
            "CREATE TABLE zone (code char(5) PRIMARY KEY); INSERT INTO zone VALUES ('n'), ('s'), ('w');
             CREATE TABLE shop (zone text REFERENCES zone ON DELETE CASCADE);
             CREATE TABLE grid (zone char(5) REFERENCES zone ON DELETE SET NULL);
             CREATE EXTENSION seg; ALTER EXTENSION seg ADD TABLE grid",
        );
        let folder = archive(&source.url(), "zone");
        source.sql("INSERT INTO shop VALUES ('n  '); INSERT INTO grid VALUES ('s')");
        assert_eq!(fates(&delete(&folder).exits(0).json(), "zone"), [1, 0, 0, 2]);
    }
}

fn in_the_mysql_family(server: &str) {
    use crate::systems::mysql_family::Database;
    let source = Database::new(server, "");
    let sql = |sql: &str| drop(source.sql(sql));
    a_changed_row_keeps_its_children_and_its_parents(&source.url(), &sql);
    a_trigger_takes_no_other_rows_along(&source.url(), &sql, &format!("{TRIGGER} DELETE FROM trail"));
    sql("CREATE TABLE day (id int PRIMARY KEY) PARTITION BY HASH (id) PARTITIONS 2; INSERT INTO day VALUES (1), (2);
         CREATE TABLE zone (id int PRIMARY KEY); INSERT INTO zone VALUES (1), (2)");
    assert_eq!(fates(&delete(&archive(&source.url(), "day")).exits(0).json(), "day"), [2, 0, 0, 0]);
    sql("CREATE TABLE visit (id int PRIMARY KEY, at timestamp NULL, day date AS (date(at)) STORED, CONSTRAINT positive CHECK (id > 0));
         SET time_zone = '+12:00'; INSERT INTO visit (id, at) VALUES (1, '2024-01-02 00:30:00'), (2, '2024-01-02 23:00:00')");
    assert_eq!(fates(&delete(&archive(&source.url(), "visit")).exits(0).json(), "visit"), [1, 1, 0, 0]);
    let script = format!(
        "CREATE TABLE shop (zone int, FOREIGN KEY (zone) REFERENCES {}.zone (id)); INSERT INTO shop VALUES (1)",
        source.name
    );
    let _other = Database::new(server, &script);
    delete(&archive(&source.url_with("ALL ON *"), "zone")).exits(2).says("REFERENCES ON *.*");
    assert_eq!(fates(&delete(&archive(&source.url(), "zone")).exits(0).json(), "zone"), [1, 0, 0, 1]);
}

mod mariadb {
    #[test]
    fn changes_triggers_and_other_databases() {
        super::in_the_mysql_family("VEILFLOW_TEST_MARIADB");
    }
}

mod mysql {
    #[test]
    fn changes_triggers_and_other_databases() {
        super::in_the_mysql_family("VEILFLOW_TEST_MYSQL");
    }
}
