//! What an executor is told of a chunk. It holds no key and no password, and of the rows only their ids.

use std::path::PathBuf;
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::{Deserialize, Serialize};
use veilflow_connectors::{Budget, Chunk, Error, Result, RowSet};
use veilflow_planner::{Depth, Plan, Rows};
use veilflow_udfs::Key;

#[derive(Clone, Serialize, Deserialize)]
pub struct Run {
    pub id: String,
    pub version: String,
    /// Before its variables are filled in.
    pub flow: String,
    pub folder: PathBuf,
    pub snapshot_handle: Option<String>,
    pub budget: Budget,
    pub depth: Depth,
}

#[derive(Serialize, Deserialize)]
pub struct Share {
    pub run: Run,
    pub table: usize,
    pub outline: String,
    pub chunks: Vec<Chunk>,
    pub rows: PackedRows,
    /// One for each of the table's targets.
    pub handles: Vec<String>,
}

/// A table's share of a run, as it is sent with each of its chunks.
#[derive(Clone, Serialize, Deserialize)]
pub struct Ticket {
    share: Arc<str>,
    key_fingerprint: String,
    signature: [u8; 32],
}

impl Ticket {
    pub fn new(share: &Share, key: &Key) -> Result<Self> {
        let share = serde_json::to_string(share).map_err(Error::internal)?;
        Ok(Self {
            key_fingerprint: key.fingerprint(),
            signature: key.sign(share.as_bytes()).into(),
            share: share.into(),
        })
    }

    /// Only someone who has the key can make an executor read a source.
    pub fn open(&self, key: &Key) -> Result<Share> {
        if key.sign(self.share.as_bytes()) != self.signature {
            let theirs = &self.key_fingerprint;
            let executor_fingerprint = key.fingerprint();
            let message =
                format!("an executor has another key (fingerprint {executor_fingerprint}; the run's is {theirs})");
            return Err(Error::new(message, "give every executor the run's VEILFLOW_KEY"));
        }
        serde_json::from_str(&self.share).map_err(|_| other_release())
    }
}

pub fn other_release() -> Error {
    Error::new("an executor is of another release of Veilflow", "install the same one on every machine")
}

/// The same in two processes that would read, mask and write a table alike.
pub async fn outline(plan: &Plan, table: usize) -> Result<String> {
    let table_plan = &plan.tables[table];
    let state = if plan.source.snapshot_handle().is_some() {
        String::new()
    } else {
        plan.source.mark(&table_plan.table).await?
    };
    let rules: Vec<_> =
        table_plan.treatments.iter().flat_map(|treatment| treatment.steps()).map(|step| step.rule.to_value()).collect();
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
    pub fn new(rows: &Rows) -> Self {
        let pack = |ids: &RowSet| {
            let mut bytes = Vec::new();
            ids.serialize_into(&mut bytes).ok();
            BASE64_STANDARD.encode(bytes)
        };
        let nulled = rows.nulled.iter().map(|(column, ids)| (*column, pack(ids))).collect();
        Self { ids: rows.ids.as_deref().map(pack), nulled }
    }

    pub fn unpack(&self) -> Result<Rows> {
        let unpack = |text: &String| {
            let bytes = BASE64_STANDARD.decode(text).map_err(Error::internal)?;
            RowSet::deserialize_from(&bytes[..]).map(Arc::new).map_err(Error::internal)
        };
        let nulled = self.nulled.iter().map(|(column, ids)| Ok((*column, unpack(ids)?))).collect::<Result<_>>()?;
        Ok(Rows { ids: self.ids.as_ref().map(unpack).transpose()?, apart: None, nulled })
    }
}
