//! Snowflake's own ADBC driver, against fakesnow, which runs the statements in DuckDB. It cannot take a quote in a
//! name, and never ends the transaction of a client that was killed.

use crate::conformance::Venue;
use crate::support::{unique_name, variable};

fn venue() -> Venue {
    let address = variable("VEILFLOW_TEST_SNOWFLAKE");
    let (host, port) = address.split_once(':').unwrap();
    let options = format!(
        "uri.protocol=http&uri.host={host}&uri.port={port}&client_option.login_timeout=5s&client_option.request_timeout=5s"
    );
    Venue::at(format!("snowflake://test:test@test/{}/PUBLIC?{options}", unique_name().to_uppercase()))
        .with_variable("VEILFLOW_SNOWFLAKE_DRIVER", variable("VEILFLOW_TEST_SNOWFLAKE_DRIVER"))
        .with_variable("SNOWFLAKE_DISABLE_PLATFORM_DETECTION", "true")
        .with(|venue| venue.has_odd_names = false)
}

crate::conformance::suite!(conformance, venue(), types nulls odd_names large_values chunks projection masked_subset modes);
