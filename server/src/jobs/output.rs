//! The lists of archives and extracts.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::store::Kind;

/// Files that a run has left.
#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub struct Output {
    /// As a flow would name it for its source.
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
    /// Of the flow that made it, by which its rows are deleted.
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
