//! Holds the settings and the checks that apply only to a replicated flow.

use std::collections::HashSet;
use std::time::Duration;

use veilflow_connectors::{Catalog, Concern, TableName};

use crate::document::Node;
use crate::flow::duration;
use crate::{Findings, Flow, Plan};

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
        let mut choice =
            |key: &str, words| fields.get(key).and_then(|node| node.choice(&format!("`{key}`"), words, findings));
        let on_schema_change = match choice("on_schema_change", &["apply", "ignore", "suspend"]) {
            Some("ignore") => OnSchemaChange::Ignore,
            Some("suspend") => OnSchemaChange::Suspend,
            _ => OnSchemaChange::Apply,
        };
        let stops_on_error = choice("on_error", &["suspend", "stop"]) == Some("stop");
        let interval = fields.text("interval", findings).and_then(|text| duration("interval", &text, findings));
        Self { on_schema_change, stops_on_error, interval }
    }
}

#[derive(Clone, Default)]
pub struct Replica {
    /// The source's catalog, with former names and widened types.
    pub catalog: std::sync::Arc<Catalog>,
    /// The tables and columns that are not sent to the target.
    pub ignored: Vec<(usize, Option<usize>)>,
    /// Whether the target keeps the former names.
    pub keeps_names: bool,
    /// The tables whose unlisted columns have already been checked.
    pub checked: HashSet<TableName>,

    /// Whether values must be decoded even for a target of the source's system.
    pub decodes: bool,
}

impl Flow {
    /// Whether columns without a rule are copied unchanged and unchecked.
    pub fn keeps_unlisted(&self) -> bool {
        self.masking.as_ref().is_none_or(|masking| masking.unlisted == crate::flow::Unlisted::Keep)
    }

    /// Sets every target's mode to `replace`, and removes its `after` statements.
    pub fn replacing(mut self) -> Self {
        self.targets.iter_mut().for_each(|target| {
            target.options.mode = veilflow_connectors::Mode::Replace;
            target.options.after = Vec::new();
        });
        self
    }

    pub fn only_target(&self) -> Option<std::sync::Arc<dyn veilflow_connectors::Endpoint>> {
        self.targets.first().filter(|_| self.targets.len() == 1).map(|target| target.endpoint.value.clone())
    }
}

impl Plan {
    /// Lists the features that make a row's output depend on other rows. Replication cannot support them, because it
    /// reads only the rows that changed.
    pub fn obstacles_to_replication(&self) -> Vec<Concern> {
        let subset = &self.subset;
        let mut obstacles = Vec::new();
        let mut refuse = |what: String| {
            obstacles.push(Concern::error(
                format!("{what}, and so cannot be replicated"),
                "remove that from the flow, or use `run`",
            ))
        };
        if subset.has_start() {
            refuse("`start` picks rows based on other rows".into());
        }
        for (table_plan, table_subset) in self.tables.iter().zip(&subset.tables) {
            if table_plan.layout().is_none() {
                refuse(format!("a rule of {} takes its values from other rows", table_plan.table.name));
            }
            let has_subquery = |sql: &String| {
                sql.split(|c: char| !c.is_alphanumeric() && c != '_').any(|word| word.eq_ignore_ascii_case("select"))
            };
            if table_subset.filters.iter().any(has_subquery) {
                refuse(format!("a filter of {} reads other rows", table_plan.table.name));
            }
        }
        for edge in &subset.edges {
            let child = &subset.tables[edge.child];
            let parent = edge.parent.map(|table| &subset.tables[table]);
            let has_stricter_filters = |parent_subset: &crate::TableSubset| {
                parent_subset.is_emptied || parent_subset.filters.iter().any(|filter| !child.filters.contains(filter))
            };
            if edge.sets_null || edge.removes_orphans || !child.is_emptied && parent.is_some_and(has_stricter_filters) {
                refuse(format!("rows are removed or changed with their parents along {}", edge.label));
            }
        }
        obstacles
    }
}
