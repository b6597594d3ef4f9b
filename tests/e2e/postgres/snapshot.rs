//! Every chunk of every table is read at one moment.

use super::Database;
use super::gate::{Background, Gate, wait_until};
use crate::support::Folder;

/// `account` spans several chunks. The balances and the till add up to nothing.
const BANK: &str = "
    CREATE TABLE account(id int PRIMARY KEY, balance int, filler text) WITH (fillfactor = 10);
    INSERT INTO account SELECT g, 0, md5(g::text) FROM generate_series(1, 40000) g;
    CREATE TABLE till(amount int); INSERT INTO till VALUES (0);";

#[test]
fn changes_after_the_run_began_are_not_copied() {
    let source = Database::with(BANK);
    let target = Database::with(
        "CREATE FUNCTION wait() RETURNS event_trigger LANGUAGE plpgsql
             AS $$ BEGIN PERFORM pg_advisory_xact_lock_shared(1); END $$;
         CREATE EVENT TRIGGER wait ON ddl_command_start EXECUTE FUNCTION wait()",
    );
    let folder = Folder::new();
    let gate = Gate::shut(&target);
    let run = gate.hold(&folder, &format!("source: {}\ntarget: {}", source.url(), target.url()));
    source.sql(
        "UPDATE account SET balance = 1 WHERE id % 10 = 0; DELETE FROM account WHERE id % 10 = 1;
         INSERT INTO account VALUES (0, 1); INSERT INTO till VALUES (1); VACUUM",
    );
    drop(gate);
    run.outcome().exits(0);
    assert_eq!(target.sql("SELECT count(*), min(id), max(balance) FROM account; TABLE till"), "40000|1|0\n0");
}

#[test]
fn totals_agree_while_another_session_writes() {
    let folder = Folder::new();
    let source = Database::with(BANK);
    let _writer = Background::session(
        &source,
        "DO $$ BEGIN FOR n IN 0..100000 LOOP
             UPDATE account SET balance = balance + 1 WHERE id IN (1 + n % 20000, 40000 - n % 20000);
             INSERT INTO till VALUES (-2);
             COMMIT;
             PERFORM pg_sleep(0.002);
         END LOOP; END $$",
    );
    let transfers = || source.sql("SELECT count(*) - 1 FROM till").parse::<u32>().unwrap();
    wait_until("the writer has begun", || transfers() > 0);
    folder.copy(&source.url(), "out", "");
    let totals = folder.duckdb(
        "SELECT count(*), sum(balance) > 0, sum(balance) + (SELECT sum(amount) FROM 'out/till/*.parquet')
         FROM 'out/account/*.parquet'",
    );
    assert_eq!(totals, "40000|True|0");
    let copied: u32 = folder.duckdb("SELECT count(*) - 1 FROM 'out/till/*.parquet'").parse().unwrap();
    assert!(transfers() > copied, "the writer had stopped");
}
