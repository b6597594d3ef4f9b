//! The signed description of the work that an executor receives. It has row ids, but no key, password or cell value.

use std::path::PathBuf;
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::{Deserialize, Serialize};
use veilflow_connectors::{Budget, Chunk, Error, Result, RowSet};
use veilflow_planner::{Plan, SubsetRows, TypeCheckDepth};
use veilflow_udfs::Key;

#[derive(Clone, Serialize, Deserialize)]
pub struct RunSpec {
    pub id: String,
    pub version: String,
    /// The text of the flow, before variables are substituted.
    pub flow: String,
    pub folder: PathBuf,
    pub snapshot_handle: Option<String>,
    pub budget: Budget,
    pub depth: TypeCheckDepth,
}

#[derive(Serialize, Deserialize)]
pub struct TableAssignment {
    pub run: RunSpec,
    pub table: usize,
    /// The result of [`table_fingerprint`] in the process that submitted the run.
    pub outline: String,
    pub chunks: Vec<Chunk>,
    pub rows: PackedRows,
    /// One write handle for each of the table's targets.
    pub handles: Vec<String>,
}

/// A signed [`TableAssignment`], which is sent with each of the table's chunks.
#[derive(Clone, Serialize, Deserialize)]
pub struct Ticket {
    share: Arc<str>,
    key_fingerprint: String,
    signature: [u8; 32],
}

impl Ticket {
    pub fn new(share: &TableAssignment, key: &Key) -> Result<Self> {
        let share = serde_json::to_string(share).map_err(Error::internal)?;
        let signature = key.sign(share.as_bytes()).into();
        Ok(Self { share: share.into(), key_fingerprint: key.fingerprint(), signature })
    }

    /// Checks the signature, so that only someone who has the key can make an executor read a source.
    pub fn open(&self, key: &Key) -> Result<TableAssignment> {
        if key.sign(self.share.as_bytes()) != self.signature {
            let run_fingerprint = &self.key_fingerprint;
            let executor_fingerprint = key.fingerprint();
            let message = format!(
                "an executor has another key (fingerprint {executor_fingerprint}; the run's is {run_fingerprint})"
            );
            return Err(Error::new(message, "give every executor the run's VEILFLOW_KEY"));
        }
        serde_json::from_str(&self.share).map_err(|_| release_mismatch())
    }
}

pub fn release_mismatch() -> Error {
    Error::new("an executor runs a different release of Veilflow", "install the same release on every machine")
}

/// Returns a hash that is equal in two processes if they would read, mask and write the table in the same way.
pub async fn table_fingerprint(plan: &Plan, table: usize) -> Result<String> {
    let table_plan = &plan.tables[table];
    let state = match plan.source.snapshot_handle() {
        Some(_) => String::new(),
        None => plan.source.mark(&table_plan.table).await?,
    };
    let rules: Vec<_> = table_plan.steps().map(|step| step.rule.to_value()).collect();
    let loads = plan.targets.iter().filter_map(|target| target.load(table));
    let loads: Vec<_> = loads.map(|load| (&load.table, format!("{:?}", load.columns))).collect();
    Ok(blake3::hash(serde_json::json!([&*table_plan.table, state, rules, loads]).to_string().as_bytes()).to_string())
}

#[derive(Serialize, Deserialize)]
pub struct PackedRows {
    ids: Option<String>,
    nulled: Vec<(usize, String)>,
}

impl PackedRows {
    pub fn new(rows: &SubsetRows) -> Self {
        let pack = |ids: &RowSet| {
            let mut bytes = Vec::new();
            ids.serialize_into(&mut bytes).ok();
            BASE64_STANDARD.encode(bytes)
        };
        let nulled = rows.nulled.iter().map(|(column, ids)| (*column, pack(ids))).collect();
        Self { ids: rows.ids.as_deref().map(pack), nulled }
    }

    pub fn unpack(&self) -> Result<SubsetRows> {
        let unpack = |text: &String| {
            let bytes = BASE64_STANDARD.decode(text).map_err(Error::internal)?;
            RowSet::deserialize_from(&bytes[..]).map(Arc::new).map_err(Error::internal)
        };
        let nulled = self.nulled.iter().map(|(column, ids)| Ok((*column, unpack(ids)?))).collect::<Result<_>>()?;
        Ok(SubsetRows { ids: self.ids.as_ref().map(unpack).transpose()?, separate_ids: None, nulled })
    }
}
