//! The records of the archives and extracts that runs have written.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::store::Kind;

/// The files that a run has written.
#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub struct Output {
    /// The location of the files, in the form that a flow uses for its `source`.
    pub location: String,
    pub source: String,
    pub job_id: String,
    pub flow_id: String,
    pub flow_name: String,
    pub flow_revision: Option<u32>,
    pub submission_id: String,
    pub status: String,
    pub rows: Option<u64>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Archived {
    #[serde(flatten)]
    pub output: Output,
    /// The text of the flow that created the archive. It is needed to delete the archived rows from the source.
    pub text: String,
}

impl Kind for Archived {
    const KIND: &'static str = "archive";
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Extracted {
    #[serde(flatten)]
    pub output: Output,
}

impl Kind for Extracted {
    const KIND: &'static str = "extract";
}
