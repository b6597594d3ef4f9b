//! Adjusts the features in a Delta table's protocol. Many of them constrain a writer only if the table uses them.

use delta_kernel::table_properties::TableProperties;
use deltalake_core::kernel::transaction::TableReference;
use deltalake_core::kernel::{EagerSnapshot, Metadata, Protocol, StructType};
use deltalake_core::table::state::DeltaTableState;
use serde_json::{Value, json};
use veilflow_connectors::{Error, Result};

/// Each feature, with the text that appears in the schema or the settings of a table that uses it.
const FEATURE_MARKERS: [(&str, &str); 6] = [
    ("invariants", r#""delta.invariants""#),
    ("checkConstraints", r#""delta.constraints."#),
    ("generatedColumns", r#""delta.generationExpression""#),
    ("identityColumns", r#""delta.identity."#),
    ("changeDataFeed", r#""delta.enableChangeDataFeed":"true""#),
    ("allowColumnDefaults", r#""CURRENT_DEFAULT""#),
];

/// A table, with a protocol that lists only the features that it uses.
pub struct TableWithUsedFeatures<'a>(&'a DeltaTableState, Protocol);

impl<'a> TableWithUsedFeatures<'a> {
    pub fn new(state: &'a DeltaTableState) -> Result<Self> {
        let description = json!([&*state.schema(), state.metadata().configuration()]).to_string().to_lowercase();
        let is_unused = |&(_, marker): &(&str, &str)| !description.contains(&marker.to_lowercase());
        let mut protocol = json!(state.protocol());
        match protocol.get_mut("writerFeatures").and_then(Value::as_array_mut) {
            Some(features) => {
                features.retain(|feature| !FEATURE_MARKERS.iter().any(|pair| feature == pair.0 && is_unused(pair)))
            }
            None if FEATURE_MARKERS.iter().all(is_unused) => {
                protocol["minWriterVersion"] = state.protocol().min_writer_version().min(2).into()
            }
            None => protocol["minWriterVersion"] = state.protocol().min_writer_version().max(3).into(),
        }
        Ok(Self(state, serde_json::from_value(protocol).map_err(Error::internal)?))
    }

    /// The library refuses to read these features, but one is handled here and the other asks nothing of a reader.
    pub fn for_reading(state: &'a DeltaTableState) -> Result<Self> {
        let mut protocol = json!(state.protocol());
        for list in ["readerFeatures", "writerFeatures"] {
            if let Some(features) = protocol.get_mut(list).and_then(Value::as_array_mut) {
                features.retain(|feature| feature != "columnMapping" && feature != "vacuumProtocolCheck");
            }
        }
        if protocol["minReaderVersion"] == 2 {
            protocol["minReaderVersion"] = 1.into();
        }
        Ok(Self(state, serde_json::from_value(protocol).map_err(Error::internal)?))
    }
}

impl TableReference for TableWithUsedFeatures<'_> {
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

/// Spark treats NOT NULL as an invariant, and refuses a table whose list of features lacks `invariants`. Returns the
/// corrected protocol, if the table's current protocol or the library's default needs one.
pub fn protocol_for_spark(protocol: Option<&Protocol>, schema: &StructType) -> Result<Option<Protocol>> {
    let schema = json!(schema).to_string();
    let mut protocol = match protocol {
        Some(protocol) => json!(protocol),
        None if schema.contains(r#":"timestamp_ntz""#) => json!({
            "minReaderVersion": 3,
            "minWriterVersion": 7,
            "readerFeatures": ["timestampNtz"],
            "writerFeatures": ["timestampNtz"],
        }),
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

/// Returns the protocol that a table needs before it gets a deletion vector, or `None` if it has that already.
pub fn protocol_with_deletion_vectors(protocol: &Protocol) -> Result<Option<Protocol>> {
    const FEATURE: &str = "deletionVectors";
    /// The features that each writer version implied, before protocols had lists of them.
    const IMPLIED: [(i32, &str); 5] =
        [(2, "appendOnly"), (2, "invariants"), (3, "checkConstraints"), (4, "changeDataFeed"), (4, "generatedColumns")];
    let mut readers: Vec<Value> =
        protocol.reader_features().into_iter().flatten().map(|feature| json!(feature)).collect();
    if readers.contains(&FEATURE.into()) {
        return Ok(None);
    }
    let implied = IMPLIED.iter().filter(|(version, _)| *version <= protocol.min_writer_version());
    let mut writers: Vec<Value> = match protocol.writer_features() {
        Some(features) => features.iter().map(|feature| json!(feature)).collect(),
        None => implied.map(|(_, feature)| json!(feature)).collect(),
    };
    readers.push(FEATURE.into());
    writers.push(FEATURE.into());
    let protocol =
        json!({"minReaderVersion": 3, "minWriterVersion": 7, "readerFeatures": readers, "writerFeatures": writers});
    serde_json::from_value(protocol).map(Some).map_err(Error::internal)
}
