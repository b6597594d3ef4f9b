//! Changes that a binlog shows only in part.

mod mariadb {
    use crate::replicate::Replica;
    use crate::systems::mysql_family::Database;

    const SERVER: &str = "VEILFLOW_TEST_MARIADB";

    fn begun(source: &str, rest: &str) -> (Replica, Database) {
        let target = Database::new(SERVER, "");
        let replica = Replica::new(source, &target.url(), "", rest);
        replica.catch_up().exits(0);
        (replica, target)
    }

    #[test]
    fn rules_follow_names_with_capitals() {
        let source = Database::new(
            SERVER,
            "CREATE TABLE Orders (id int PRIMARY KEY, Code text); INSERT INTO Orders VALUES (1, 'canary')",
        );
        let (replica, target) = begun(&source.url(), "mask: {Orders.Code: hash}\nunlisted: keep");
        source.sql("RENAME TABLE Orders TO Sales; ALTER TABLE Sales CHANGE Code Label text");
        replica.catch_up().exits(0);
        assert_eq!(target.sql("SELECT length(Label) FROM Sales"), "32");
    }

    #[test]
    fn keys_views_and_triggers_act_only_on_the_applications_writes() {
        let source = Database::new(
            SERVER,
            "CREATE TABLE team (id int PRIMARY KEY, n int); CREATE TABLE journal (member int PRIMARY KEY);
             CREATE TABLE member (id int PRIMARY KEY, team int, FOREIGN KEY (team) REFERENCES team (id) ON DELETE CASCADE);
             CREATE TRIGGER note AFTER INSERT ON member FOR EACH ROW INSERT INTO journal VALUES (NEW.id);
             CREATE VIEW size AS SELECT count(*) FROM member; INSERT INTO team VALUES (1, 1); INSERT INTO member VALUES (1, 1)",
        );
        let (replica, target) = begun(&source.url(), "");
        for change in ["INSERT INTO member VALUES (2, 1); UPDATE team SET n = 2", "ALTER TABLE team MODIFY n bigint"] {
            source.sql(change);
            replica.catch_up().exits(0);
            source.agrees_with(&target, "SELECT * FROM size; SELECT * FROM journal");
        }
        target.try_sql("INSERT INTO member VALUES (8, 8)").exits(1).says("foreign key");
        assert_eq!(target.sql("INSERT INTO member VALUES (9, 1); SELECT max(member) FROM journal"), "9");
    }

    #[test]
    fn keys_that_the_log_does_not_spell_out_arrive() {
        let source = Database::new(
            SERVER,
            "CREATE TABLE wide (id varchar(5) CHARSET utf16 PRIMARY KEY, v int); INSERT INTO wide VALUES ('中', 0);
             CREATE TABLE partial (pin int, id int PRIMARY KEY, v int); INSERT INTO partial VALUES (4711, 1, 0)",
        );
        let url = source.url_with("REPLICATION SLAVE, REPLICATION CLIENT, PROCESS ON *.*");
        let user = format!("{}@'127.0.0.1'", url.split(['/', '@']).nth(2).unwrap());
        source.sql(&format!("GRANT SELECT ON wide TO {user}; GRANT SELECT (id, v) ON partial TO {user}"));
        let (replica, target) = begun(&url, "");
        source.sql("UPDATE wide SET v = 1; UPDATE partial SET v = 1");
        replica.catch_up().exits(0);
        assert_eq!(target.sql("SELECT wide.v, partial.v FROM wide, partial"), "1|1");
    }

    #[test]
    fn a_logged_statement_reaches_the_tables_behind_a_view() {
        let source = Database::new(
            SERVER,
            "CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t VALUES (1, 1); CREATE VIEW v AS SELECT * FROM t",
        );
        let (replica, target) = begun(&source.url(), "");
        source.sql("SET SESSION binlog_format = STATEMENT; UPDATE v SET n = 2");
        replica.catch_up().exits(0);
        assert_eq!(target.sql("SELECT n FROM t"), "2");
    }

    #[test]
    fn a_cascade_from_another_database_arrives() {
        let parents = Database::new(SERVER, "CREATE TABLE p (id int PRIMARY KEY); INSERT INTO p VALUES (1), (2)");
        let key = format!("FOREIGN KEY (id) REFERENCES {}.p (id) ON DELETE CASCADE ON UPDATE CASCADE", parents.name);
        let source = Database::new(
            SERVER,
            &format!("CREATE TABLE c (id int PRIMARY KEY, {key}); INSERT INTO c VALUES (1), (2)"),
        );
        let (replica, target) = begun(&source.url(), "");
        parents.sql("DELETE FROM p WHERE id = 1");
        replica.catch_up().exits(0);
        assert_eq!(target.sql("SELECT id FROM c"), "2");
        parents.sql("UPDATE p SET id = 3");
        replica.catch_up().exits(0);
        assert_eq!(target.sql("SELECT id FROM c"), "3");
    }
}
