//! Reads a flow's `replicate` settings.

use std::time::Duration;

use super::endpoints::duration;
use crate::Findings;
use crate::document::Node;

#[derive(Clone, Copy, Default, PartialEq)]
pub enum OnSchemaChange {
    #[default]
    Apply,
    Ignore,
    Suspend,
}

/// The flow's `replicate` settings.
#[derive(Clone, Default)]
pub struct Replication {
    pub on_schema_change: OnSchemaChange,
    /// Whether a table's error stops the task, instead of suspending the table.
    pub stops_on_error: bool,
    /// The minimum time between commits.
    pub interval: Option<Duration>,
}

impl Replication {
    pub(crate) fn read(node: &Node, findings: &mut Findings) -> Self {
        let fields = node.fields("`replicate`", &["on_schema_change", "on_error", "interval"], findings);
        let on_schema_change = match fields.choice("on_schema_change", &["apply", "ignore", "suspend"], findings) {
            Some("ignore") => OnSchemaChange::Ignore,
            Some("suspend") => OnSchemaChange::Suspend,
            _ => OnSchemaChange::Apply,
        };
        let stops_on_error = fields.choice("on_error", &["suspend", "stop"], findings) == Some("stop");
        let interval = duration(&fields, "interval", findings);
        Self { on_schema_change, stops_on_error, interval }
    }
}
