//! MariaDB, which allows LOAD DATA LOCAL, and the copies between it and other systems.

super::mysql_family::family!("VEILFLOW_TEST_MARIADB");

mod postgres {
    use super::*;
    use crate::postgres::Database as Postgres;
    use crate::support::Folder;

    #[test]
    fn unsigned_keys_get_one_type_that_is_wide_enough() {
        let script = "CREATE TABLE p(id bigint unsigned AUTO_INCREMENT PRIMARY KEY); CREATE TABLE c(p bigint unsigned, FOREIGN KEY (p) REFERENCES p(id));
                      INSERT INTO p VALUES (9223372036854775809), (5); INSERT INTO c VALUES (9223372036854775809), (5)";
        let source = Database::new(SERVER, script);
        let target = Postgres::new();
        Folder::new().copy(&source.url(), &target.url(), "access: {start: {p: {where: id > 5}}}");
        let found = target.sql(
            "SELECT p, pg_typeof(p) FROM c; SELECT pg_get_constraintdef(oid) FROM pg_constraint WHERE contype = 'f'",
        );
        assert_eq!(
            found,
            "9223372036854775809|numeric\nFOREIGN KEY (p) REFERENCES p(id) ON UPDATE RESTRICT ON DELETE RESTRICT"
        );
    }

    #[test]
    fn a_nul_character_is_exact_in_parquet_and_named_for_postgres() {
        let source = Database::new(SERVER, r"CREATE TABLE t(s varchar(9)); INSERT INTO t VALUES ('can\0ary')");
        let folder = Folder::new();
        let target = Postgres::new();
        folder
            .run(&format!("source: {}\ntarget: {}", source.url(), target.url()))
            .exits(1)
            .says("t: column s")
            .hides("ary");
        folder.copy(&source.url(), "out", "");
        assert_eq!(folder.duckdb("SELECT hex(s) FROM 'out/t/*.parquet'"), "63616E00617279");
    }

    #[test]
    fn an_identity_goes_on_after_the_sources_last_and_odd_values_are_named() {
        let source = Postgres::with(
            "CREATE TABLE t(id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, code text UNIQUE, f float8, d date);
             INSERT INTO t(code) VALUES ('a'), ('b'), ('A'), ('a '); DELETE FROM t WHERE id = 2",
        );
        let target = Database::new(SERVER, "");
        let folder = Folder::new();
        for (column, value) in [("f", "'NaN'"), ("d", "'infinity'")] {
            source.sql(&format!("UPDATE t SET {column} = {value}"));
            folder
                .run(&format!("source: {}\ntarget: {}", source.url(), target.url()))
                .exits(1)
                .says(&format!("t.{column} has"));
            source.sql(&format!("UPDATE t SET {column} = NULL"));
        }
        folder.copy(&source.url(), &target.url(), "");
        assert_eq!(target.sql("INSERT INTO t(code) VALUES ('z'); SELECT id FROM t ORDER BY 1"), "1\n3\n4\n5");
    }

    mod samples {
        use super::*;
        use crate::support::{sample, unique_name, variable};
        use crate::systems::mysql_family::{SAKILA_FLOW, sakila};

        #[test]
        fn sakila_goes_masked_and_subset_to_postgres_with_valid_keys() {
            let source = sakila(SERVER);
            let target = Postgres::new();
            Folder::new()
                .run_with(&format!("source: {}\ntarget: {}\n{SAKILA_FLOW}", source.url(), target.url()), &["--verify"])
                .exits(0);
            assert_eq!(
                target.sql("SELECT count(*), bool_and(convalidated) FROM pg_constraint WHERE contype = 'f'"),
                "22|t"
            );
            assert_eq!(target.sql("SELECT count(*) > 30, bool_or(email LIKE '%sakilacustomer%') FROM customer"), "t|f");
        }

        mod mongodb {
            use super::*;

            #[test]
            fn chinook_goes_round_four_systems_and_comes_back_equal() {
                let script = std::fs::read_to_string(sample("chinook/Chinook_PostgreSql.sql")).unwrap();
                let first = Postgres::with(script.split_once("\\c chinook;").unwrap().1);
                let second = Database::new(SERVER, "");
                let last = Postgres::new();
                let folder = Folder::new();
                let stops = [
                    first.url(),
                    second.url(),
                    "round.db".into(),
                    format!("{}/{}", variable("VEILFLOW_TEST_MONGODB"), unique_name()),
                    last.url(),
                ];
                for pair in stops.windows(2) {
                    folder.run_with(&format!("source: {}\ntarget: {}", pair[0], pair[1]), &["--verify"]).exits(0);
                }
                let tables = first.sql("SELECT tablename FROM pg_tables WHERE schemaname = 'public'");
                assert_eq!(tables.lines().count(), 11);
                tables.lines().for_each(|table| first.has_same_rows(&last, table));
                first.agrees_with(&last, "SELECT conrelid::regclass::text, pg_get_constraintdef(oid) FROM pg_constraint WHERE connamespace = 'public'::regnamespace ORDER BY 1, 2");
            }
        }
    }
}
