//! Azurite, as a stand-in for Azure Blob Storage.

use crate::conformance::Venue;
use crate::support::{unique_name, variable};

crate::conformance::suite!(
    conformance,
    Venue::at(format!("az://test/{}", unique_name()))
        .with_variable("AZURE_STORAGE_CONNECTION_STRING", variable("VEILFLOW_TEST_AZURE"))
);
