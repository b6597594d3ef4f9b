//! MySQL and MariaDB under odd settings, few rights and migrations.

use super::Server;
use crate::support::Folder;
use crate::systems::mysql_family::Database;

/// `globals` are set once the source is filled.
fn no_setting_changes_a_copy(server: &Server, globals: &str) {
    let source = Database::at(
        &server.url,
        "SET sql_mode = '', time_zone = '+09:00';
         CREATE TABLE t (id int PRIMARY KEY, at timestamp(3) NULL, touched timestamp NULL ON UPDATE CURRENT_TIMESTAMP,
                         day date AS (date(at)) STORED, size enum('s', 'm') NOT NULL, born date NOT NULL);
         INSERT INTO t (id, at, size, born) VALUES (1, '2024-04-01 03:00:00.125', 'xl', '0000-00-00'), (2, NULL, 's', '2000-01-00'),
                                                   (3, '2024-03-31 23:00', 'm', '2000-01-01'), (4, '0000-00-00', '', '2000-01-01')",
    );
    let target = Database::at(&server.url, "");
    let folder = Folder::new();
    source.sql(&format!(
        "SET GLOBAL sql_select_limit = 1, GLOBAL sql_safe_updates = 1, GLOBAL time_zone = '+09:00', {globals}"
    ));
    for _ in 0..2 {
        folder
            .run_with(
                &format!("source: {}\ntarget: {{url: '{}', mode: replace}}", source.url(), target.url()),
                &["--verify"],
            )
            .exits(0);
        source.agrees_with(&target, "SELECT * FROM t ORDER BY id LIMIT 9");
    }
    folder.copy(&source.url(), "out", "access: {filter: {t: at >= '2024-04-01'}, exclude: [t.born]}");
    assert_eq!(
        folder.duckdb(r#"SELECT id, "at"::text, day FROM 'out/t/*.parquet'"#),
        "1|2024-03-31 18:00:00.125+00|2024-04-01"
    );
}

/// The server's own clock goes back on 29 October 2023.
fn a_repeated_hour_and_a_zero_id_survive(server: &Server) {
    let source = Database::at(
        &server.url,
        "SET time_zone = '+00:00', sql_mode = 'NO_AUTO_VALUE_ON_ZERO';
         CREATE TABLE t (id int AUTO_INCREMENT PRIMARY KEY, at timestamp NULL, b blob);
         INSERT INTO t VALUES (0, '2023-10-29 00:30', 'a'), (1, '2023-10-29 01:30', 'b')",
    );
    let target = Database::at(&server.url, "");
    let folder = Folder::new();
    for _ in 0..2 {
        folder.copy(&source.url(), &format!("{{url: '{}', mode: replace}}", target.url()), "");
        assert_eq!(
            target.sql("SELECT id, time(at), unix_timestamp(at) FROM t LIMIT 9"),
            "0|02:30:00|1698539400\n1|02:30:00|1698543000"
        );
    }
}

fn triggers_fire_for_others_during_a_load(server: &str) {
    let table = "CREATE TABLE t (id int PRIMARY KEY)";
    let source = Database::new(server, &format!("{table}; INSERT INTO t VALUES (1)"));
    let target = Database::new(
        server,
        &format!(
            "{table}; CREATE TABLE seen (n int AUTO_INCREMENT PRIMARY KEY, id int);
             SET NAMES latin1 COLLATE latin1_bin;
             CREATE TRIGGER late AFTER INSERT ON t FOR EACH ROW INSERT INTO seen (id) VALUES (-NEW.id);
             CREATE TRIGGER early AFTER INSERT ON t FOR EACH ROW PRECEDES late INSERT INTO seen (id) VALUES (NEW.id)"
        ),
    );
    let triggers = "SELECT trigger_name, action_statement, sql_mode, character_set_client, collation_connection FROM information_schema.triggers
                    WHERE trigger_schema = database() ORDER BY action_order";
    let before = target.sql(triggers);
    let folder = Folder::new();
    let flow = format!("source: {}\ntarget: {{url: '{}', mode: append}}", source.url(), target.url());
    let paused = folder.pause_at("moving", &flow, &[]);
    assert_ne!(target.sql(triggers), before);
    target.sql("INSERT INTO t VALUES (2)");
    paused.go_on().exits(0);
    assert_eq!((target.sql("SELECT id FROM seen ORDER BY n"), target.sql(triggers)), ("2\n-2".into(), before));
}

fn what_is_hidden_is_not_taken_for_absent(server: &str) {
    let script = "CREATE TABLE p (id int PRIMARY KEY); CREATE TABLE c (id int PRIMARY KEY, p int, FOREIGN KEY (p) REFERENCES p (id) ON DELETE SET NULL)";
    let source = Database::new(server, script);
    let target = Database::new(server, "");
    let folder = Folder::new();
    folder.copy(&source.url_with("SELECT ON *"), &target.url(), "").says("may not see whether there are any");
    assert!(target.sql("SHOW CREATE TABLE c").contains("ON DELETE SET NULL"));
    folder.copy(&source.url_with("SELECT (id) ON c"), "out", "").says("cannot see its other columns");
    let loader = target.url_with("SELECT, INSERT, UPDATE, DELETE, CREATE, ALTER, DROP, INDEX, REFERENCES ON *");
    folder.run(&format!("source: {}\ntarget: {loader}", source.url())).exits(2).says("grant it TRIGGER");
}

fn a_migration_does_not_wait_for_the_run(server: &str) {
    let script = "CREATE TABLE t (id int PRIMARY KEY, note text); INSERT INTO t VALUES (1, 'a'); CREATE TABLE u (id int); CREATE TABLE next LIKE t";
    let source = Database::new(server, script);
    let folder = Folder::new();
    let flow = format!(
        "source: {}\naccess: {{tables: [t]}}\nmask: {{t.note: text}}\ntarget: {{url: out, mode: replace}}",
        source.url()
    );
    let paused = folder.pause_at("prepared", &flow, &[]);
    source.sql("SET lock_wait_timeout = 5; ALTER TABLE u ADD v int; LOCK TABLES t WRITE; UNLOCK TABLES");
    paused.go_on().exits(0);
    let paused = folder.pause_at("prepared", &flow, &[]);
    source.sql("SET lock_wait_timeout = 5; RENAME TABLE t TO old, next TO t");
    paused.go_on().exits(1).says("altered or replaced");
}

fn an_undo_keeps_a_table_that_someone_else_has_written_to(server: &str) {
    let folder = Folder::with_database(
        "CREATE TABLE t (id integer PRIMARY KEY); CREATE TABLE u (id integer PRIMARY KEY); CREATE TABLE e (id integer PRIMARY KEY);
         INSERT INTO t VALUES (1); INSERT INTO u VALUES (1)",
    );
    let target = Database::new(server, "CREATE TABLE e (id bigint PRIMARY KEY)");
    let paused = folder.pause_at("moving", &format!("source: in.db\ntarget: {}", target.url()), &[]);
    target.sql("INSERT INTO t VALUES (99); INSERT INTO e VALUES (99)");
    paused.go_on().exits(1);
    assert_eq!(target.sql("SHOW TABLES"), "e\nt");

    target.sql("DROP TABLE e, t");
    drop(folder.pause_at("moving", &format!("source: in.db\ntarget: {}", target.url()), &[]));
    target.sql("DROP TABLE t; CREATE TABLE t (theirs int); INSERT INTO t VALUES (99)");
    folder.copy("in.db", &target.url(), "access: {tables: [u]}");
    assert_eq!((target.tables(), target.sql("SELECT theirs FROM t")), ("t u".into(), "99".into()));
}

fn later_work_of_others_survives_a_kill_or_a_swap(server: &str) {
    let folder = Folder::with_database("CREATE TABLE t (id integer PRIMARY KEY); INSERT INTO t VALUES (1)");
    let target = Database::new(server, "");
    let flow = format!("source: in.db\ntarget: {{url: '{}', mode: replace}}", target.url());
    drop(folder.pause_at("moving", &flow, &[]));
    target.sql("CREATE TABLE child (t bigint, FOREIGN KEY (t) REFERENCES t (id)); INSERT INTO child VALUES (1)");
    folder.execute("in.db", "UPDATE t SET id = 2");
    folder.run(&flow).exits(1).says("have no parent");

    target.sql("DROP TABLE child; CREATE TRIGGER note BEFORE INSERT ON t FOR EACH ROW SET @note = 1");
    drop(folder.pause_at("moving", &flow, &[]));
    target.sql("DROP TRIGGER note; CREATE TRIGGER note BEFORE INSERT ON t FOR EACH ROW SET @note = 2");
    folder.run(&flow).exits(0);
    assert_eq!(target.sql("INSERT INTO t VALUES (5); SELECT @note"), "2");

    target.sql("DROP TRIGGER note");
    let paused = folder.pause_at("sealed", &flow, &[]);
    target.sql("DO SLEEP(1); RENAME TABLE t TO old; CREATE TABLE t LIKE old; INSERT INTO t VALUES (9)");
    paused.go_on().exits(1).says("replaced one of the target's tables");
    assert_eq!(target.sql("SELECT id FROM t"), "9");
}

fn a_failed_replace_without_transactions_lets_no_key_add_rows(server: &str) {
    let folder = Folder::with_database(
        "CREATE TABLE t (id integer PRIMARY KEY, email text); INSERT INTO t VALUES (1, 'a@b.org')",
    );
    let target = Database::new(server, "CREATE TABLE t (id bigint PRIMARY KEY, email text) ENGINE=MyISAM");
    let run = |settings| {
        folder.run(&format!("source: in.db\nmask: {{t.email: email}}\ntarget: {{url: '{}', {settings}}}", target.url()))
    };
    run("mode: replace").exits(0);
    run("mode: replace, after: [SELECT * FROM missing]").exits(1);
    run("mode: append").exits(2).says("another key");
    run("mode: replace").exits(0);
    run("mode: append").exits(0);
}

fn the_target_is_inspected_again_at_the_commit(server: &str) {
    let target = Database::new(server, "");
    let trigger = "CREATE TRIGGER tidy AFTER DELETE ON t FOR EACH ROW DELETE FROM other";
    super::what_is_added_during_a_run_stops_its_commit(
        &target.url(),
        &|sql| target.sql(sql),
        &[super::CASCADE, trigger],
    );
}

fn a_condition_means_what_it_does_in_the_client(server: &str) {
    let source = Database::new(
        server,
        "CREATE TABLE t (id int PRIMARY KEY, code varchar(9)); INSERT INTO t VALUES (1, '7'), (2, '10'), (3, '500')",
    );
    let folder = Folder::new();
    let flow = |condition| {
        format!("source: {}\ntarget: out.db\naccess: {{start: {{t: {{where: '{condition}'}}}}}}", source.url())
    };
    folder.run(&flow("binary code = code")).exits(2).says("CAST(name AS BINARY)");
    folder.run(&flow("code <= 9 AND CAST(code AS BINARY) IS NOT NULL")).exits(0);
    assert_eq!(folder.select("out.db", "SELECT id FROM t"), "1");
}

fn an_existing_column_changes_no_value(server: &str) {
    for (column, fitting, changed) in [
        ("double(8,2)", "1.25", "1.234"),
        ("enum('a','b')", "'b'", "'2'"),
        ("year", "2005", "5"),
        ("binary(4)", "x'01020304'", "x'0102'"),
    ] {
        let target = Database::new(server, &format!("CREATE TABLE t (v {column})"));
        let flow = format!("source: in.db\ntarget: {{url: '{}', mode: append}}", target.url());
        let source = |value| Folder::with_database(&format!("CREATE TABLE t (v); INSERT INTO t VALUES ({value})"));
        source(fitting).run(&flow).exits(0);
        source(changed).run(&flow).exits(1).says("t.v has");
    }
}

fn an_interrupted_query_ends(server: &str) {
    let script = "CREATE TABLE t AS WITH RECURSIVE s(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM s WHERE n < 100) SELECT n FROM s";
    let source = Database::new(server, script);
    let running = "SELECT count(*) FROM information_schema.PROCESSLIST
                   WHERE DB = DATABASE() AND INFO LIKE '%endless%' AND ID <> CONNECTION_ID()";
    super::an_interrupted_query_ends_on_the_server(&source.url(), &|| source.sql(running));
}

fn cases_for_the_shared_server(server: &str) {
    an_interrupted_query_ends(server);
    what_is_hidden_is_not_taken_for_absent(server);
    triggers_fire_for_others_during_a_load(server);
    a_migration_does_not_wait_for_the_run(server);
    an_existing_column_changes_no_value(server);
    later_work_of_others_survives_a_kill_or_a_swap(server);
    a_failed_replace_without_transactions_lets_no_key_add_rows(server);
    the_target_is_inspected_again_at_the_commit(server);
    an_undo_keeps_a_table_that_someone_else_has_written_to(server);
    a_condition_means_what_it_does_in_the_client(server);
}

mod mariadb {
    use super::*;

    const SERVER: &str = "VEILFLOW_TEST_MARIADB";

    #[test]
    fn settings_rights_and_migrations() {
        let server = Server::start("mariadb", &["--explicit-defaults-for-timestamp=0"]);
        a_repeated_hour_and_a_zero_id_survive(&server);
        no_setting_changes_a_copy(&server, "GLOBAL innodb_force_primary_key = 1, GLOBAL sql_mode = 'ANSI'");
        cases_for_the_shared_server(SERVER);
    }

    #[test]
    fn sequences_and_triggers_lead_to_the_copy_and_history_is_told_of() {
        let source = Database::new(SERVER, "");
        let target = Database::new(SERVER, "");
        let folder = Folder::new();
        source.sql(&format!(
            "CREATE SEQUENCE ticket START 40 INCREMENT 2 NOCACHE; CREATE TABLE log (id int);
             CREATE TABLE t (id int PRIMARY KEY DEFAULT nextval(ticket), email varchar(60)) WITH SYSTEM VERSIONING;
             CREATE TRIGGER {0}.logs AFTER INSERT ON {0}.t FOR EACH ROW INSERT INTO {0}.log VALUES (NEW.id);
             CREATE EVENT nightly ON SCHEDULE EVERY 1 DAY DISABLE DO DELETE FROM log;
             INSERT INTO t (email) VALUES ('real@example.org')",
            source.name
        ));
        folder.copy(&source.url(), &target.url(), "").says("its history is not copied").says("event nightly");
        assert_eq!(target.sql("INSERT INTO t (email) VALUES (NULL); SELECT * FROM log"), "40\n42");
        assert_eq!(source.sql("SELECT * FROM log, (SELECT next_not_cached_value FROM ticket) s"), "40|42");
        folder.copy(
            &source.url(),
            &format!("{{url: '{}', mode: replace}}", target.url()),
            "unlisted: keep\nmask: {t.email: email}",
        );
        assert_eq!(target.sql("SELECT count(*), sum(email LIKE 'real%') FROM t FOR SYSTEM_TIME ALL"), "1|0");
    }
}

mod mysql {
    use super::*;

    const SERVER: &str = "VEILFLOW_TEST_MYSQL";

    #[test]
    fn settings_rights_and_migrations() {
        let server = Server::start("mysql", &[]);
        a_repeated_hour_and_a_zero_id_survive(&server);
        no_setting_changes_a_copy(
            &server,
            "GLOBAL sql_require_primary_key = 1, GLOBAL explicit_defaults_for_timestamp = 0",
        );
        let keyless = Database::new(SERVER, "CREATE TABLE t (v int)");
        let flow = format!("source: {}\ntarget: {}/sys\naccess: {{tables: [t]}}", keyless.url(), server.url);
        Folder::new().run(&flow).exits(2).says("t: Unable to create or change a table without a primary key");
        cases_for_the_shared_server(SERVER);
    }

    #[test]
    fn doubles_in_json_are_copied_exactly() {
        let source = Database::new(
            SERVER,
            "CREATE TABLE t (id int PRIMARY KEY, j json);
             INSERT INTO t WITH RECURSIVE n (i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM n WHERE i < 999)
             SELECT i, json_array(rand(i), -rand(i + 1) * pow(10, i % 40 - 20), rand(i + 2) * pow(10, i % 600 - 300),
                                  '0.9868011474609375', 18446744073709551615, 1e23, 2.5, -0e0) FROM n",
        );
        let target = Database::new(SERVER, "");
        let flow = format!("source: {}\ntarget: {{url: '{}', mode: replace}}", source.url(), target.url());
        Folder::new().run(&flow).exits(0);
        source.agrees_with(&target, "SELECT * FROM t ORDER BY id");
        source.sql("UPDATE t SET j = json_array(12345678901234567.89) WHERE id = 1");
        Folder::new().run(&flow).exits(1).says("more digits").hides("1234567");
    }
}
