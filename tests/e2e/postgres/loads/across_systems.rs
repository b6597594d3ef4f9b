//! Between PostgreSQL and SQLite: keys, indexes, simple defaults and checks, and a list of the rest.

use crate::postgres::Database;
use crate::support::Folder;

#[test]
fn postgres_to_sqlite() {
    let source = Database::with(
        "CREATE TABLE t(id serial PRIMARY KEY, state varchar(9) DEFAULT 'new' CHECK (state IN ('new', 'done')),
                        amount numeric CHECK (amount BETWEEN -1 AND 50), code text CONSTRAINT shaped CHECK (code ~ '^x'),
                        token uuid DEFAULT gen_random_uuid());
         CREATE INDEX by_state ON t (state, amount DESC); CREATE INDEX by_lower ON t (lower(code));
         CREATE VIEW v AS TABLE t; INSERT INTO t (amount) VALUES (9)",
    );
    let folder = Folder::new();
    let outcome = folder.copy(&source.url(), "out.db", "").says("a different database system");
    outcome.says("check shaped").says("index by_lower").says("view v").says("default token").hides("by_state");
    assert_eq!(
        folder.select("out.db", "SELECT sql FROM sqlite_schema WHERE type = 'index'"),
        r#"CREATE INDEX "by_state" ON "t" ("state", "amount" DESC)"#
    );
    folder.execute("out.db", "INSERT INTO t (amount) VALUES (6)");
    assert_eq!(folder.select("out.db", "SELECT id, state FROM t"), "1|new\n2|new");
    for change in ["state = 'odd'", "amount = 100"] {
        assert!(folder.sqlite("out.db").execute(&format!("UPDATE t SET {change}"), []).is_err(), "{change}");
    }
}

#[test]
fn sqlite_to_postgres() {
    let long = "x".repeat(70);
    let folder = Folder::with_database(&format!(
        "CREATE TABLE t(id INTEGER PRIMARY KEY AUTOINCREMENT, age INT CHECK (Age >= 18), name TEXT CHECK (length(name) < 5),
                        odd TEXT CHECK (odd GLOB 'a*'), {long}1 INT, {long}2 INT);
         CREATE INDEX by_age ON t (age DESC); CREATE UNIQUE INDEX one_name ON t (name); CREATE VIEW v AS SELECT * FROM t;
         INSERT INTO t (id, age) VALUES (1, 20), (9, 20); DELETE FROM t WHERE id = 9"
    ));
    let target = Database::new();
    for mode in ["create", "replace"] {
        folder
            .copy("in.db", &format!("{{url: '{}', mode: {mode}}}", target.url()), "")
            .says("check t_check3")
            .says("view v")
            .says("cannot hold the name");
    }
    assert_eq!(target.sql("INSERT INTO t (age) VALUES (30) RETURNING id"), "10");
    assert_eq!(
        target.sql("SELECT string_agg(indexname, ' ' ORDER BY indexname) FROM pg_indexes WHERE tablename = 't'"),
        "by_age one_name t_pkey"
    );
    assert_eq!(target.sql("SELECT count(*) FROM pg_attribute WHERE attname ~ '^x{54}_[0-9a-f]{8}$'"), "2");
    for change in ["age = 3", "name = 'too long' WHERE id = 1"] {
        target.try_sql(&format!("UPDATE t SET {change}")).exits(3).says("check constraint");
    }
}
