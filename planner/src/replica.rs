//! What is particular to the plans of a flow that is being replicated.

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

/// The flow's `replicate`.
#[derive(Clone, Default)]
pub struct Replication {
    pub on_schema_change: OnSchemaChange,
    /// Whether a table's error stops the task, instead of suspending the table.
    pub stops_on_error: bool,
    /// The least time from one commit to the next.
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
    /// The source's, with former names, and with the types that have had to widen.
    pub catalog: std::sync::Arc<Catalog>,
    /// Tables, and columns of tables, that the target is not to get.
    pub ignored: Vec<(usize, Option<usize>)>,
    /// Whether the target keeps the former names.
    pub keeps_names: bool,
    /// The tables whose unlisted columns have been looked at before.
    pub checked: HashSet<TableName>,

    /// Whether values must be decoded even for a target of the source's system.
    pub decodes: bool,
}

impl Flow {
    /// Whether its columns that have no rule are copied as they are, whatever they hold.
    pub fn keeps_unlisted(&self) -> bool {
        self.masking.as_ref().is_none_or(|masking| masking.unlisted == crate::flow::Unlisted::Keep)
    }

    /// Has its tables be loaded in place of any that are there.
    pub fn replacing(mut self) -> Self {
        self.targets.iter_mut().for_each(|target| {
            (target.options.mode, target.options.after) = (veilflow_connectors::Mode::Replace, Vec::new())
        });
        self
    }

    pub fn only_target(&self) -> Option<std::sync::Arc<dyn veilflow_connectors::Endpoint>> {
        self.targets.first().filter(|_| self.targets.len() == 1).map(|target| target.endpoint.value.clone())
    }
}

impl Plan {
    /// What makes a row's fate depend on other rows, which a change to the row alone could not keep up.
    pub fn obstacles_to_replication(&self) -> Vec<Concern> {
        let subset = &self.subset;
        let mut all = Vec::new();
        let mut refuse = |what: String| {
            all.push(Concern::error(
                format!("{what}, and so cannot be replicated"),
                "remove that from the flow, or use `run`",
            ))
        };
        if subset.has_start() {
            refuse("`start` picks rows by other rows".into());
        }
        for (table_plan, terms) in self.tables.iter().zip(&subset.tables) {
            if table_plan.layout().is_none() {
                refuse(format!("a rule of {} takes its values from other rows", table_plan.table.name));
            }
            let has_query = |sql: &String| {
                sql.split(|c: char| !c.is_alphanumeric() && c != '_').any(|word| word.eq_ignore_ascii_case("select"))
            };
            if terms.filters.iter().any(has_query) {
                refuse(format!("a filter of {} reads other rows", table_plan.table.name));
            }
        }
        for edge in &subset.edges {
            let child = &subset.tables[edge.child];
            let parent = edge.parent.map(|table| &subset.tables[table]);
            let is_narrower = |parent_terms: &crate::Terms| {
                parent_terms.is_emptied || parent_terms.filters.iter().any(|filter| !child.filters.contains(filter))
            };
            if edge.sets_null || edge.removes_orphans || !child.is_emptied && parent.is_some_and(is_narrower) {
                refuse(format!("rows go or change with their parents along {}", edge.label));
            }
        }
        all
    }
}
