//! What a replica says while it is behind.

use super::{Database, PEOPLE, Replica, begun};
use crate::postgres::gate::Background;
use crate::postgres::psql;
use crate::private_server::PrivateServer;
use crate::support::{Outcome, wait_until};

/// The greatest lag in the lines of status, in seconds.
fn greatest_lag(replica: &Replica) -> f64 {
    let lag = |line: &str| line.split_once(" s behind")?.0.rsplit(' ').next()?.parse().ok();
    replica.log().lines().filter_map(lag).fold(0.0, f64::max)
}

#[test]
fn the_lag_grows_while_the_target_is_locked() {
    let (replica, source, target) = begun(PEOPLE, "");
    let lock = Background::session(&target, "BEGIN; LOCK other");
    wait_until("the lock", || target.sql("SELECT count(*) FROM pg_locks WHERE relation = 'other'::regclass") == "1");
    let _running = replica.start();
    source.sql("INSERT INTO other VALUES (1)");
    wait_until("a lag of five seconds", || greatest_lag(&replica) >= 5.0);
    drop(lock);
    wait_until("the row", || target.sql("TABLE other") == "1");
}

#[test]
fn plan_warns_of_a_slot_that_keeps_too_much_log() {
    let (server, target) = (PrivateServer::start(), Database::new());
    let sql = |script: &str| Outcome::from(psql(&server.url).args(["-c", script]).output().unwrap()).exits(0);
    sql("ALTER SYSTEM SET max_slot_wal_keep_size = '96MB'");
    sql(&format!("SELECT pg_reload_conf(); {PEOPLE}"));
    let replica = Replica::new(&server.url, &target.url(), "", "replicate: {}");
    replica.catch_up().exits(0);
    let plan = || replica.folder.veilflow(&["plan", "replica.yaml"]).exits(0);
    plan().hides("of its log");
    for id in 0..5 {
        sql(&format!("INSERT INTO other VALUES ({id}); SELECT pg_switch_wal()"));
    }
    plan().says("of its log for this replica");
}
