//! MySQL, whose server forbids LOAD DATA LOCAL.

super::mysql_family::family!("VEILFLOW_TEST_MYSQL");

mod mariadb {
    use super::*;
    use crate::support::Folder;

    #[test]
    fn a_collation_that_the_target_lacks_gives_way_with_a_warning() {
        let source = Database::new(
            SERVER,
            "CREATE TABLE t (s varchar(9) PRIMARY KEY, j json); INSERT INTO t VALUES ('é', '[1]')",
        );
        let target = Database::new("VEILFLOW_TEST_MARIADB", "");
        Folder::new().copy(&source.url(), &target.url(), "").says("no collation utf8mb4_0900_ai_ci");
        source.agrees_with(&target, "SELECT * FROM t WHERE s = 'E'");
    }
}
