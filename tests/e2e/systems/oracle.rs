//! seerdb, which speaks Oracle's protocol and runs the statements in PostgreSQL. It finds a name in quotes only if
//! that is in upper case, cannot disable a key, and has no identity of type NUMBER.

use std::sync::{Mutex, PoisonError};

use crate::conformance::Venue;
use crate::support::variable;

/// It has one schema, in which runs take turns.
fn venue() -> Venue {
    static TURN: Mutex<()> = Mutex::new(());
    let venue =
        Venue::at(variable("VEILFLOW_TEST_ORACLE")).keeping(TURN.lock().unwrap_or_else(PoisonError::into_inner));
    venue.with(|venue| (venue.has_odd_names, venue.has_empty_text, venue.has_identities) = (false, false, false))
}

// Without `chunks`: seerdb takes a long batch for ended wherever a packet happens to end between two rows.
crate::conformance::suite!(conformance, venue(), types nulls odd_names large_values projection invisible_columns masked_subset modes failed_commits);
