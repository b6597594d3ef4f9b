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

/// Returns the protocol that a table with this schema needs, if its current protocol or the library's default will not
/// do. Spark treats NOT NULL as an invariant, and refuses a table whose list of features lacks `invariants`.
pub fn protocol_for_schema(current: Option<&Protocol>, schema: &StructType) -> Result<Option<Protocol>> {
    let schema = json!(schema).to_string();
    let before = current.map_or(json!({"minReaderVersion": 1, "minWriterVersion": 2}), |current| json!(current));
    let mut protocol = before.clone();
    if schema.contains(r#":"timestamp_ntz""#) {
        add_reader_feature(&mut protocol, "timestampNtz");
    }
    if schema.contains(r#""nullable":false"#) {
        add_to_list(&mut protocol["writerFeatures"], "invariants");
    }
    changed_protocol(&before, protocol)
}

/// Returns the protocol that a table needs before it gets a deletion vector, or `None` if it has that already.
pub fn protocol_with_deletion_vectors(current: &Protocol) -> Result<Option<Protocol>> {
    let mut protocol = json!(current);
    add_reader_feature(&mut protocol, "deletionVectors");
    changed_protocol(&json!(current), protocol)
}

fn changed_protocol(before: &Value, after: Value) -> Result<Option<Protocol>> {
    let is_changed = ["readerFeatures", "writerFeatures"].iter().any(|list| before[list] != after[list]);
    is_changed.then(|| serde_json::from_value(after).map_err(Error::internal)).transpose()
}

fn add_to_list(list: &mut Value, feature: &str) {
    if let Some(features) = list.as_array_mut().filter(|features| !features.contains(&feature.into())) {
        features.push(feature.into());
    }
}

fn add_reader_feature(protocol: &mut Value, feature: &str) {
    /// The features that each writer version implied, before protocols had lists of them.
    const IMPLIED: [(i64, &str); 5] =
        [(2, "appendOnly"), (2, "invariants"), (3, "checkConstraints"), (4, "changeDataFeed"), (4, "generatedColumns")];
    let writer_version = protocol["minWriterVersion"].as_i64();
    let implied = IMPLIED.iter().filter(|(version, _)| Some(*version) <= writer_version).map(|(_, feature)| *feature);
    for (list, initial) in [("readerFeatures", json!([])), ("writerFeatures", implied.collect())] {
        if protocol[list].is_null() {
            protocol[list] = initial;
        }
        add_to_list(&mut protocol[list], feature);
    }
    (protocol["minReaderVersion"], protocol["minWriterVersion"]) = (3.into(), 7.into());
}
