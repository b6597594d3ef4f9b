//! The description of the work that a run performs.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use utoipa::{IntoParams, ToSchema};
use veilflow_engine::{CompareOptions, Options, RunError, TableMatch, Tolerance, match_tables, open_source};

use crate::access::User;
use crate::app::App;
use crate::connections::UserScope;
use crate::flows::FlowEndpoints;
use crate::reply::Result;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum FlowTask {
    Run,
    Archive,
    /// Replicates until the run is killed.
    Replicate,
    /// Replicates up to the source's current position, and then stops.
    CatchUp,
    /// Removes a replica's slot from the source.
    RemoveReplica,
}

#[derive(Clone, Default, Serialize, Deserialize, ToSchema, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Task {
    /// The task to run. The default is `archive` if the flow has `after_archive: delete`, `replicate` if it has a
    /// `replicate` key, and otherwise `run`.
    pub(super) task: Option<FlowTask>,
    /// Whether to read the copy back and check it after the run.
    pub(super) verify: Option<bool>,
    /// The name of a suspended table of the replica to reload.
    pub(super) resume_table: Option<String>,
}

/// The two sources to compare, and the options for the comparison.
#[derive(Clone, Default, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Compared {
    /// The first source, as a connection's name or `NAME/PATH`.
    pub a: String,
    pub b: String,
    /// The tables to compare. An empty list means all tables.
    tables: Vec<String>,
    /// For each table, the columns to match rows by instead of the primary key.
    keys: BTreeMap<String, Vec<String>>,
    number_tolerance: f64,
    /// The largest difference, in seconds, at which two times count as equal.
    time_tolerance: f64,
    ignore_trailing_spaces: bool,
    ignore_case: bool,
    strict_schema: bool,
}

impl Compared {
    pub async fn matches(&self, scope: &UserScope, options: &Options) -> Result<Vec<TableMatch>> {
        let environment = scope.environment();
        let (a, b) = futures::try_join!(
            open_source(&self.a, &environment, options),
            open_source(&self.b, &environment, options)
        )?;
        let keys: Vec<_> = self.keys.iter().map(|(table, key)| (Some(table.clone()), key.clone())).collect();
        Ok(match_tables(&a, &b, &self.tables, &keys)?)
    }

    pub fn options(&self, examples: usize) -> CompareOptions {
        let tolerance = Tolerance {
            number: self.number_tolerance,
            seconds: self.time_tolerance,
            ignores_trailing_spaces: self.ignore_trailing_spaces,
            ignores_case: self.ignore_case,
        };
        CompareOptions { tolerance, examples, differences_target: None, compares_schema: self.strict_schema }
    }
}

pub fn audit_comparison(scope: &UserScope, name: &str, matches: &[TableMatch], shows_values: bool) -> Result<()> {
    let tables = matches.iter().flat_map(|matched| matched.sides.iter().flatten());
    let tables = tables.map(|(_, table)| {
        (table.name.to_string(), table.columns.iter().map(|column| &*column.name).collect::<Value>())
    });
    let details = json!({"tables": tables.collect::<Value>(), "shows_values": shows_values});
    scope.app.store.audit(&scope.user, "compare", ("connection", name), details)
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RunRequest {
    Flow {
        text: String,
        #[serde(rename = "how")]
        task_options: Task,
    },
    Restore {
        archive: String,
        target: String,
        mode: String,
    },
    Delete {
        text: String,
        archive: String,
        confirm: bool,
    },
    Compare(Compared),
}

impl RunRequest {
    pub fn of_flow(app: &Arc<App>, user: &User, text: String, task_options: Task) -> Result<Self> {
        let default_task = match UserScope::new(app, user).parse_flow(&text)? {
            flow if flow.deletes_after_archive => FlowTask::Archive,
            flow if flow.replication.is_some() => FlowTask::Replicate,
            _ => FlowTask::Run,
        };
        Ok(Self::Flow { text, task_options: Task { task: task_options.task.or(Some(default_task)), ..task_options } })
    }

    pub fn task(&self) -> String {
        match self {
            Self::Flow { task_options, .. } => json!(task_options.task).as_str().unwrap_or("run").into(),
            Self::Restore { .. } => "restore".into(),
            Self::Delete { .. } => "delete".into(),
            Self::Compare(_) => "compare".into(),
        }
    }

    pub fn is_continuous(&self) -> bool {
        matches!(self, Self::Flow { task_options: Task { task: Some(FlowTask::Replicate), .. }, .. })
    }

    /// Runs every check that does not open a connection. The checks are repeated when the run starts.
    pub fn check(&self, app: &Arc<App>, user: &User) -> Result<()> {
        let mut scope = UserScope::new(app, user);
        match self {
            Self::Flow { text, .. } | Self::Delete { text, .. } => {
                let (flow, FlowEndpoints { source, .. }) = scope.parse_flow_with_targets(text)?;
                if flow.findings().has_errors() {
                    return Err(RunError::Refused(flow.findings().clone()).into());
                }
                let deletes = flow.deletes_after_archive || matches!(self, Self::Delete { .. });
                match source {
                    Some(location) if deletes => scope.check_writable(&location),
                    _ => Ok(()),
                }
            }
            Self::Restore { archive, target, .. } => {
                scope.targets.push(target.clone());
                scope.address(archive).and(scope.address(target)).map(drop)
            }
            Self::Compare(Compared { a, b, .. }) => scope.address(a).and(scope.address(b)).map(drop),
        }
    }
}
