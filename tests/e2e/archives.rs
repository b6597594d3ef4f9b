//! `archive`, `delete` and `restore`.

use serde_json::Value;

use crate::fixtures::named;
use crate::support::{Folder, Outcome};

/// Orders 1 to 5 are selected. `note` is outside the flow, and the two rings are of one table and of two.
const SHOP: &str = "
    CREATE TABLE client (id integer PRIMARY KEY, name varchar(20));
    CREATE TABLE sale (id integer PRIMARY KEY, client integer, after integer, top integer, memo varchar(20), price decimal(9,2), at timestamp,
                       FOREIGN KEY (client) REFERENCES client (id), FOREIGN KEY (after) REFERENCES sale (id));
    CREATE TABLE line (id integer PRIMARY KEY, sale integer, FOREIGN KEY (sale) REFERENCES sale (id) ON DELETE CASCADE);
    CREATE TABLE note (sale integer, FOREIGN KEY (sale) REFERENCES sale (id) ON DELETE CASCADE);
    INSERT INTO client VALUES (1, 'Ana');
    INSERT INTO sale VALUES (1, 1, NULL, NULL, 'a', 1.10, '2020-01-02 03:04:05'), (2, 1, 1, NULL, 'b', 2, NULL), (3, 1, NULL, NULL, 'c', 3, NULL),
                            (4, 1, NULL, NULL, 'd', 4, NULL), (5, 1, NULL, NULL, 'e', 5, NULL), (6, 1, NULL, NULL, 'f', 6, NULL);
    INSERT INTO line VALUES (10, 1), (20, 2), (30, 3), (50, 5), (60, 6);
    UPDATE sale SET after = 2, top = 10 WHERE id = 1;
    INSERT INTO note VALUES (4)";
const ACCESS: &str = "access: {skip: [note], start: {sale: {where: id <= 5}}, relationships: [{child: sale.top, parent: line.id, children: never}]}";

fn archive(folder: &Folder, source: &str, rest: &str) -> Outcome {
    folder.write("flow.yaml", format!("source: {source}\ntarget: kept\n{rest}"));
    folder.veilflow(&["archive", "flow.yaml"])
}

fn delete(folder: &Folder, more: &[&str]) -> Outcome {
    folder.veilflow(&[&["delete", "flow.yaml", "--archive", "kept", "--json"], more].concat())
}

/// Deleted, not found, changed and still referenced.
fn fates(receipt: &Value, table: &str) -> [u64; 4] {
    ["deleted", "not_found", "changed", "still_referenced"]
        .map(|fate| named(&receipt["tables"], table)[fate].as_u64().unwrap())
}

fn only_unchanged_and_unreferenced_rows_go(folder: &Folder, source: &str, sql: impl Fn(&str) -> String) {
    archive(folder, source, ACCESS).exits(0);
    sql("UPDATE sale SET memo = 'C' WHERE id = 3; DELETE FROM line WHERE id = 50");
    let counted = delete(folder, &[]).exits(0).json();
    assert_eq!(sql("SELECT count(*) FROM sale"), "6");
    let done = delete(folder, &["--yes"]).exits(0).json();
    assert_eq!(
        (fates(&done, "sale"), fates(&done, "line"), &done["tables"]),
        ([3, 0, 1, 1], [2, 1, 0, 0], &counted["tables"])
    );
    let left = "SELECT id FROM sale UNION ALL SELECT id FROM line UNION ALL SELECT 100 + id FROM client UNION ALL SELECT 200 + sale FROM note ORDER BY 1";
    assert_eq!(sql(left), "3\n4\n6\n30\n60\n101\n204");
    assert_eq!(fates(&delete(folder, &["--yes"]).exits(0).json(), "sale"), [0, 3, 1, 1]);
    folder.veilflow(&["restore", "kept", source]).exits(0);
    assert_eq!(sql("SELECT memo FROM sale ORDER BY id"), "a\nb\nC\nd\ne\nf");
}

#[test]
fn in_sqlite_only_unchanged_and_unreferenced_rows_go() {
    let folder = Folder::with_database(SHOP);
    let sql = |sql: &str| match sql.starts_with("SELECT") {
        true => folder.select("in.db", sql),
        false => (folder.execute("in.db", sql), String::new()).1,
    };
    only_unchanged_and_unreferenced_rows_go(&folder, "in.db", sql);
}

#[test]
fn an_archive_that_could_not_bring_its_rows_back_deletes_nothing() {
    const START: &str = "start: {sale: {where: id = 5}}";
    for (rest, message) in [
        (String::new(), "no `start`"),
        (format!("access: {{{START}}}\nunlisted: keep\nmask: {{client.name: first_name}}"), "masked or excluded"),
        (format!("access: {{{START}, exclude: [sale.memo]}}"), "masked or excluded"),
        (format!("access: {{{START}, exclude: [sale.memo], exclude_columns_on_create: true}}"), "in only one"),
        ("access: {start: {sale: {where: id = 4}}}".into(), "note has no key"),
    ] {
        let folder = Folder::with_database(SHOP);
        archive(&folder, "in.db", &rest).exits(0);
        delete(&folder, &["--yes"]).exits(2).says(message);
    }
    let folder = Folder::with_database(SHOP);
    archive(&folder, "in.db", ACCESS).exits(0);
    folder.execute("other.db", SHOP);
    archive(&folder, "other.db", ACCESS).exits(2).says("never changed");
    delete(&folder, &["--yes"]).exits(2).says("another database");
    folder.copy("in.db", "plain", ACCESS);
    folder.veilflow(&["delete", "flow.yaml", "--archive", "plain"]).exits(2).says("is no archive");
}

#[test]
fn a_flipped_byte_anywhere_stops_delete_and_restore() {
    let folder = Folder::with_database(SHOP);
    archive(&folder, "in.db", ACCESS).exits(0);
    for file in [
        folder.first_file("kept/client"),
        folder.first_file("kept/sale"),
        "kept/_manifest.json".into(),
        "kept/_archive.json".into(),
    ] {
        let whole = folder.bytes(&file);
        for place in [whole.len() / 7, whole.len() / 2, whole.len() - 30] {
            let mut flipped = whole.clone();
            flipped[place] ^= 1;
            folder.write(&file, flipped);
            delete(&folder, &["--yes"]).exits(2);
            folder.veilflow(&["restore", "kept", "new.db"]).exits(2);
        }
        folder.write(&file, whole);
    }
    assert!(folder.select("in.db", "SELECT count(*) FROM sale") == "6" && !folder.path("new.db").exists());
}

#[test]
fn an_archive_counts_only_once_it_is_verified() {
    let folder = Folder::with_database(SHOP).with_variable("VEILFLOW_FAILPOINT", "verified=error");
    archive(&folder, "in.db", ACCESS).exits(1);
    delete(&folder, &["--yes"]).exits(2).says("is no archive");
    folder.write("flow.yaml", "source: in.db\ntarget: {url: kept, mode: replace}");
    folder.veilflow(&["archive", "flow.yaml"]).exits(2).says("overwrites nothing");
}

#[test]
fn an_encrypted_archive_opens_with_its_key_alone() {
    let folder =
        Folder::with_database("CREATE TABLE t (id integer PRIMARY KEY, v text); INSERT INTO t VALUES (1, 'canary')");
    folder.write("flow.yaml", "source: in.db\ntarget: {url: kept, encrypt: true, compression: none}");
    let with_key = |key: &str, arguments: &[&str]| {
        Outcome::from(folder.command(arguments).env("VEILFLOW_ARCHIVE_KEY", key.repeat(32)).output().unwrap())
    };
    folder.veilflow(&["archive", "flow.yaml"]).exits(2).says("VEILFLOW_ARCHIVE_KEY");
    with_key("a", &["archive", "flow.yaml"]).exits(0);
    assert!(!folder.holds_text(&folder.first_file("kept/t"), "canary"));
    folder.veilflow(&["restore", "kept", "out"]).exits(2).says("needs the key");
    with_key("b", &["restore", "kept", "out"]).exits(2).says("another key");
    with_key("a", &["restore", "kept", "out"]).exits(0);
    assert_eq!(folder.duckdb("FROM 'out/t/*.parquet'"), "1|canary");
}

#[test]
fn a_flow_can_delete_after_archiving_and_archives_are_queried_together() {
    let folder = Folder::with_database(SHOP);
    for id in [5, 6] {
        folder.write("flow.yaml", format!("source: in.db\ntarget: kept{id}\nafter_archive: delete\naccess: {{start: {{sale: {{where: id = {id}}}}}}}"));
        folder.veilflow(&["run", "flow.yaml"]).exits(2).says("after_archive");
        folder.veilflow(&["archive", "flow.yaml", "--yes"]).exits(0);
    }
    assert_eq!(folder.select("in.db", "SELECT max(id) FROM sale"), "4");
    let both =
        folder.veilflow(&["sql", "kept5", "SELECT id FROM sale ORDER BY 1", "--with", "kept6", "--format", "csv"]);
    assert_eq!(both.exits(0).stdout, "id\n5\n6\n");
}

fn in_the_mysql_family(server: &str) {
    let source = crate::systems::mysql_family::Database::new(server, &SHOP.replace("at timestamp", "at datetime"));
    only_unchanged_and_unreferenced_rows_go(&Folder::new(), &source.url(), |sql| source.sql(sql));
    assert_eq!(source.tables(), "client line note sale");
}

mod mariadb {
    #[test]
    fn only_unchanged_and_unreferenced_rows_go() {
        super::in_the_mysql_family("VEILFLOW_TEST_MARIADB");
    }
}

mod mysql {
    #[test]
    fn only_unchanged_and_unreferenced_rows_go() {
        super::in_the_mysql_family("VEILFLOW_TEST_MYSQL");
    }
}

mod postgres {
    use super::*;
    use crate::postgres::Database;

    #[test]
    fn only_unchanged_and_unreferenced_rows_go() {
        let source = Database::with(&format!(
            "{SHOP}; ALTER TABLE sale ADD FOREIGN KEY (top) REFERENCES line ON DELETE RESTRICT"
        ));
        super::only_unchanged_and_unreferenced_rows_go(&Folder::new(), &source.url(), |sql| source.sql(sql));
    }

    #[test]
    fn a_child_that_is_added_during_the_delete_is_not_cascaded_to() {
        let source = Database::with(&SHOP.replace(", FOREIGN KEY (after) REFERENCES sale (id)", ""));
        let folder = Folder::new();
        archive(&folder, &source.url(), "access: {skip: [note], start: {sale: {where: id = 5}}}").exits(0);
        let receipt = std::thread::scope(|scope| {
            // It commits once the delete is waiting for its row.
            scope.spawn(|| source.sql("BEGIN; INSERT INTO note VALUES (5);
                DO $$ BEGIN WHILE NOT EXISTS (SELECT FROM pg_locks WHERE NOT granted AND pg_backend_pid() = ANY (pg_blocking_pids(pid)))
                LOOP PERFORM pg_sleep(0.05); END LOOP; END $$; COMMIT"));
            crate::support::wait_until("the insert", || source.sql("SELECT xmax <> 0 FROM sale WHERE id = 5") == "t");
            delete(&folder, &["--yes"]).exits(0).json()
        });
        assert_eq!((fates(&receipt, "sale"), source.sql("SELECT count(*) FROM note").as_str()), ([0, 0, 0, 1], "2"));
    }

    #[test]
    fn a_long_chain_of_rows_goes_in_several_transactions() {
        let source = Database::with(
            "CREATE TABLE t (id int PRIMARY KEY, up int); INSERT INTO t SELECT g, CASE WHEN g % 1000 = 0 THEN g / 1000 END FROM generate_series(1, 130000) g;
             ALTER TABLE t ADD FOREIGN KEY (up) REFERENCES t; CREATE INDEX ON t (up)",
        );
        let folder = Folder::new();
        archive(&folder, &source.url(), "access: {start: {t: {where: id < 130000}}}").exits(0);
        assert_eq!(fates(&delete(&folder, &["--yes"]).exits(0).json(), "t"), [129_998, 0, 0, 1]);
        assert_eq!(source.sql("SELECT id FROM t ORDER BY 1"), "130\n130000");
    }

    mod samples {
        use super::*;

        fn goes_and_comes_back(source: &Database, access: &str, selected: &str, untouched: &str) {
            let copy = source.twin();
            let folder = Folder::new();
            archive(&folder, &source.url(), access).exits(0);
            for failpoint in ["deleting=kill", "deleted:1=kill"] {
                let mut killed = folder.command(&["delete", "flow.yaml", "--archive", "kept", "--yes"]);
                assert_eq!(killed.env("VEILFLOW_FAILPOINT", failpoint).output().unwrap().status.code(), None);
            }
            delete(&folder, &["--yes"]).exits(0);
            assert!(source.sql(selected) == "0" && copy.sql(selected) != "0");
            source.agrees_with(&copy, untouched);
            folder.veilflow(&["compare", &source.url(), &copy.url()]).exits(3);
            folder.veilflow(&["restore", "kept", &source.url()]).exits(0);
            folder.veilflow(&["compare", &source.url(), &copy.url(), "--strict-schema"]).exits(0);
        }

        #[test]
        fn old_payments_of_pagila() {
            goes_and_comes_back(
                &crate::postgres::samples::pagila(),
                "access: {start: {payment: {where: \"payment_date < '2022-03-01'\"}}}",
                "SELECT count(*) FROM payment WHERE payment_date < '2022-03-01'",
                "SELECT count(*) FROM customer; SELECT count(*) FROM film; SELECT count(*) FROM rental",
            );
        }

        #[test]
        fn old_invoices_of_chinook() {
            let source = Database::new();
            Folder::new().copy(
                crate::support::sample("chinook/Chinook_Sqlite.sqlite").to_str().unwrap(),
                &source.url(),
                "",
            );
            goes_and_comes_back(
                &source,
                r#"access: {start: {Invoice: {where: '"InvoiceId" < 200'}}}"#,
                r#"SELECT count(*) FROM "Invoice" WHERE "InvoiceId" < 200"#,
                r#"SELECT count(*) FROM "Customer"; SELECT count(*) FROM "Track""#,
            );
        }
    }
}
