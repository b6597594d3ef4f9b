//! The features that a Delta table lists, of which many oblige a writer only if the table makes use of them.

use delta_kernel::table_properties::TableProperties;
use deltalake_core::kernel::transaction::TableReference;
use deltalake_core::kernel::{EagerSnapshot, Metadata, Protocol, StructType};
use deltalake_core::table::state::DeltaTableState;
use serde_json::{Value, json};
use veilflow_connectors::{Error, Result};

/// Each feature, with what a table that uses it has in its schema or its settings.
const SIGNS: [(&str, &str); 6] = [
    ("invariants", r#""delta.invariants""#),
    ("checkConstraints", r#""delta.constraints."#),
    ("generatedColumns", r#""delta.generationExpression""#),
    ("identityColumns", r#""delta.identity."#),
    ("changeDataFeed", r#""delta.enableChangeDataFeed":"true""#),
    ("allowColumnDefaults", r#""CURRENT_DEFAULT""#),
];

/// A table, with a protocol that lists only the features that it uses.
pub struct AsUsed<'a>(&'a DeltaTableState, Protocol);

impl<'a> AsUsed<'a> {
    pub fn new(state: &'a DeltaTableState) -> Result<Self> {
        let described = json!([&*state.schema(), state.metadata().configuration()]).to_string().to_lowercase();
        let is_idle = |&(_, sign): &(&str, &str)| !described.contains(&sign.to_lowercase());
        let mut protocol = json!(state.protocol());
        match protocol.get_mut("writerFeatures").and_then(Value::as_array_mut) {
            Some(features) => features.retain(|feature| !SIGNS.iter().any(|pair| feature == pair.0 && is_idle(pair))),
            None if SIGNS.iter().all(is_idle) => {
                protocol["minWriterVersion"] = state.protocol().min_writer_version().min(2).into()
            }
            None => protocol["minWriterVersion"] = state.protocol().min_writer_version().max(3).into(),
        }
        Ok(Self(state, serde_json::from_value(protocol).map_err(Error::internal)?))
    }
}

impl TableReference for AsUsed<'_> {
    fn config(&self) -> &TableProperties {
        self.0.config()
    }

    fn protocol(&self) -> &Protocol {
        &self.1
    }

    fn metadata(&self) -> &Metadata {
        self.0.metadata()
    }

    fn eager_snapshot(&self) -> &EagerSnapshot {
        self.0.eager_snapshot()
    }
}

/// Spark takes NOT NULL for an invariant, and does not open a table that lists its features and lacks that one.
/// Returns the protocol that a table needs in place of the one that it has, or that the library would give it.
pub fn mended(protocol: Option<&Protocol>, schema: &StructType) -> Result<Option<Protocol>> {
    let schema = json!(schema).to_string();
    let mut protocol = match protocol {
        Some(protocol) => json!(protocol),
        None if schema.contains(r#":"timestamp_ntz""#) => {
            json!({"minReaderVersion": 3, "minWriterVersion": 7, "readerFeatures": ["timestampNtz"], "writerFeatures": ["timestampNtz"]})
        }
        None => return Ok(None),
    };
    match protocol.get_mut("writerFeatures").and_then(Value::as_array_mut) {
        Some(features) if schema.contains(r#""nullable":false"#) && !features.contains(&"invariants".into()) => {
            features.push("invariants".into())
        }
        _ => return Ok(None),
    }
    serde_json::from_value(protocol).map(Some).map_err(Error::internal)
}
