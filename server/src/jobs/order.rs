//! What a run is to do, and the doing of it.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use utoipa::{IntoParams, ToSchema};
use veilflow_engine::replicate::{ReplicateOptions, remove_replication, replicate};
use veilflow_engine::{
    CompareOptions, Findings, Flow, Match, Options, Purpose, Report, RunError, Tolerance, match_tables, open_source,
    plan_restore,
};

use super::{Job, Watch, owner};
use crate::access::User;
use crate::app::App;
use crate::connections::Reach;
use crate::flows::Ends;
use crate::reply::{Fault, Result};
use crate::store::{Draft, Item, Kind, Level, put};

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum FlowTask {
    Run,
    Archive,
    /// Runs until it is killed.
    Replicate,
    /// Replicates up to the source's present position.
    CatchUp,
    /// Removes a replica's slot from the source.
    RemoveReplica,
}

#[derive(Clone, Default, Serialize, Deserialize, ToSchema, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Task {
    /// By default `archive` with `after_archive: delete`, `replicate` with `replicate`, and else `run`.
    task: Option<FlowTask>,
    /// Whether a run's copy is read back and checked.
    verify: Option<bool>,
    /// A suspended table of a replica to load again.
    resume_table: Option<String>,
}

/// Two places to compare.
#[derive(Clone, Default, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Compared {
    /// A connection's name, or `NAME/PATH`.
    pub a: String,
    pub b: String,
    /// All, if empty.
    tables: Vec<String>,
    /// By table, the columns that match its rows, where those are not its primary key.
    keys: BTreeMap<String, Vec<String>>,
    number_tolerance: f64,
    /// In seconds.
    time_tolerance: f64,
    ignore_trailing_spaces: bool,
    ignore_case: bool,
    strict_schema: bool,
}

impl Compared {
    pub async fn matches(&self, reach: &Reach, options: &Options) -> Result<Vec<Match>> {
        let environment = reach.environment();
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
        CompareOptions { tolerance, examples, listing: None, heeds_schema: self.strict_schema }
    }
}

pub fn audit_comparison(reach: &Reach, name: &str, matches: &[Match], shows_values: bool) -> Result<()> {
    let tables = matches.iter().flat_map(|own| own.sides.iter().flatten());
    let tables =
        tables.map(|(_, own)| (own.name.to_string(), own.columns.iter().map(|own| &*own.name).collect::<Value>()));
    let details = json!({"tables": tables.collect::<Value>(), "shows_values": shows_values});
    reach.app.store.audit(&reach.user, "compare", ("connection", name), details)
}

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

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Order {
    Flow { text: String, how: Task },
    Restore { archive: String, target: String, mode: String },
    Delete { text: String, archive: String, confirm: bool },
    Compare(Compared),
}

/// For the audit log: what happens to each column of each table.
fn tables_of(report: &Report) -> Value {
    let columns = |table: &veilflow_engine::TableReport| {
        table.columns.iter().map(|own| (own.name.clone(), own.policy.unwrap_or(own.treatment))).collect::<Value>()
    };
    report.tables.iter().map(|own| (own.name.clone(), columns(own))).collect()
}

impl Order {
    pub fn of_flow(app: &Arc<App>, user: &User, text: String, how: Task) -> Result<Self> {
        let usual = match Reach::new(app, user).skim(&text)? {
            flow if flow.deletes_after_archive => FlowTask::Archive,
            flow if flow.replication.is_some() => FlowTask::Replicate,
            _ => FlowTask::Run,
        };
        Ok(Self::Flow { text, how: Task { task: how.task.or(Some(usual)), ..how } })
    }

    pub fn task(&self) -> String {
        match self {
            Self::Flow { how, .. } => json!(how.task).as_str().unwrap_or("run").into(),
            Self::Restore { .. } => "restore".into(),
            Self::Delete { .. } => "delete".into(),
            Self::Compare(_) => "compare".into(),
        }
    }

    pub fn is_endless(&self) -> bool {
        matches!(self, Self::Flow { how: Task { task: Some(FlowTask::Replicate), .. }, .. })
    }

    /// All that shows without opening a connection. It is checked again when the run starts.
    pub fn check(&self, app: &Arc<App>, user: &User) -> Result<()> {
        let mut reach = Reach::new(app, user);
        match self {
            Self::Flow { text, .. } | Self::Delete { text, .. } => {
                let (flow, Ends { source, .. }) = reach.read_flow(text)?;
                if flow.findings().has_errors() {
                    return Err(RunError::Refused(flow.findings().clone()).into());
                }
                let deletes = flow.deletes_after_archive || matches!(self, Self::Delete { .. });
                source.iter().filter(|_| deletes).try_for_each(|own| reach.check_writable(own))
            }
            Self::Restore { archive, target, .. } => {
                reach.targets.push(target.clone());
                reach.address(archive).and(reach.address(target)).map(drop)
            }
            Self::Compare(Compared { a, b, .. }) => reach.address(a).and(reach.address(b)).map(drop),
        }
    }
}

struct Performer<'a> {
    reach: Reach,
    watch: &'a Arc<Watch>,
    job: Item<Job>,
    options: Options,
}

/// Returns how many rows it has handled.
pub async fn perform(app: &Arc<App>, watch: &Arc<Watch>) -> Result<Option<u64>> {
    let (run, gone) = (&watch.run, || Fault::internal("a run has lost its job"));
    watch.app.get_or_init(|| app.clone());
    let job = app.store.get::<Job>(&run.job_id)?.ok_or_else(gone)?;
    let (order, user) = (app.store.part::<Order>(&run.submission_id, "order")?.ok_or_else(gone)?, owner(app, &job)?);
    order.check(app, &user)?;
    watch.log(Level::Info, format!("started, with the rights of {}", user.name));
    let reach = Reach { run: Some(run.submission_id.replace("driver-", "")), ..Reach::new(app, &user) };
    let mut performer = Performer { reach, watch, job, options: app.job_options() };
    match order {
        Order::Flow { text, how } => performer.flow(&text, how).await,
        Order::Restore { archive, target, mode } => {
            performer.reach.targets.push(target.clone());
            let (environment, options) = (performer.reach.environment(), performer.options.clone());
            let planned = plan_restore(&archive, json!({"url": target, "mode": mode}), &environment, options);
            let job = performer.until_cancelled(planned).await??;
            let ends = Ends::between(archive, target);
            performer.copy(job, &ends, &Task::default()).await.map(|report| report.rows)
        }
        Order::Delete { text, archive, confirm } => performer.delete(&text, &archive, confirm, "report").await,
        Order::Compare(compared) => performer.until_cancelled(performer.compare(&compared)).await?,
    }
}

impl Performer<'_> {
    async fn until_cancelled<T>(&self, work: impl Future<Output = T>) -> Result<T> {
        Ok(self.watch.cancel.run_until_cancelled(work).await.ok_or(RunError::Cancelled)?)
    }

    fn save(&self, part: &str, value: &impl Serialize) -> Result<()> {
        self.reach.app.store.write(|db| self.watch.run.set_part(db, part, value))
    }

    fn audit(&self, action: &str, place: &str, tables: Value) -> Result<()> {
        let details =
            json!({"run": self.watch.run.submission_id, "submitted_by": self.watch.run.user_name, "tables": tables});
        self.reach.app.store.audit(&self.reach.user, action, ("connection", &self.reach.settled(place)), details)
    }

    fn warn(&self, findings: &Findings, said: &Findings) {
        let said: std::collections::HashSet<_> = said.iter().collect();
        let new = findings.iter().filter(|own| !said.contains(own));
        self.watch.log_all(new.map(|own| (Level::Warning, format!("{}; {}", own.message, own.help))));
    }

    async fn flow(&mut self, text: &str, how: Task) -> Result<Option<u64>> {
        self.reach.archives = how.task == Some(FlowTask::Archive);
        let (flow, ends) = self.reach.read_flow(text)?;
        if matches!(how.task, Some(FlowTask::Replicate | FlowTask::CatchUp | FlowTask::RemoveReplica)) {
            return self.replicate(&flow, &ends, how).await;
        }
        let deletes = flow.deletes_after_archive;
        let job = self.until_cancelled(veilflow_engine::Job::plan(flow, Purpose::Copy, self.options.clone())).await??;
        let report = self.copy(job, &ends, &how).await?;
        for location in ends.targets.iter().map(|own| self.reach.settled(own)) {
            self.list_output(&location, &ends, text, report.rows)?;
            if deletes {
                self.delete(text, &location, true, "deletion").await?;
            }
        }
        Ok(report.rows)
    }

    async fn copy(&self, mut job: veilflow_engine::Job, ends: &Ends, how: &Task) -> Result<Report> {
        let (planned, progress, cancel) = (job.report(), self.watch.clone(), &self.watch.cancel);
        self.warn(&planned.findings, &Findings::default());
        self.audit("read", ends.source.as_deref().unwrap_or_default(), tables_of(&planned))?;
        let outcome =
            if self.reach.archives { job.archive(progress, cancel).await } else { job.run(progress, cancel).await };
        let (mut report, failure) = match outcome {
            Err(RunError::Partial { error, report }) => (*report, Some(error)),
            outcome => (outcome?, None),
        };
        self.warn(&report.findings, &planned.findings);
        self.save("report", &report)?;
        for (place, target) in ends.targets.iter().zip(&report.targets).filter(|(_, own)| own.committed) {
            self.audit("write", place, json!(target.tables))?;
            self.watch.log(Level::Info, format!("{} has committed", self.reach.settled(place)));
        }
        failure.map_or(Ok(()), Err)?;
        if how.verify == Some(true) && report.verification.is_none() {
            self.watch.log(Level::Info, "reading the copy back");
            let passed = report.verification.insert(job.verify(cancel).await?).passed;
            self.save("report", &report)?;
            if !passed {
                return Err(Fault::bad(
                    "the copy is complete, but is not what the flow gives",
                    "see `verification` in the report",
                ));
            }
        }
        Ok(report)
    }

    /// Lists an archive or an extract, if the place holds files.
    fn list_output(&self, location: &str, ends: &Ends, text: &str, rows: Option<u64>) -> Result<()> {
        if !self.reach.address(location)?.holds_files() {
            return Ok(());
        }
        let (Item { id, name, shared, body, .. }, user) = (&self.job, &self.reach.user);
        let output = Output {
            location: location.into(),
            source: ends.source.clone().unwrap_or_default(),
            job_id: id.clone(),
            flow_id: id.clone(),
            flow_name: name.clone(),
            flow_revision: body.flow_revision,
            submission_id: self.watch.run.submission_id.clone(),
            status: "FINISHED".into(),
            rows,
        };
        // A later run into the same place takes the entry over.
        let id = Some(blake3::hash(location.as_bytes()).to_hex()[..32].into());
        let item = Draft { id, shared: Some(*shared), ..Draft::named(location, output) }.by(user);
        self.reach.app.store.write(|db| match self.reach.archives {
            true => put(db, &item.map(|output| Archived { output, text: text.into() })),
            false => put(db, &item.map(|output| Extracted { output })),
        })
    }

    async fn delete(&self, text: &str, archive: &str, confirm: bool, part: &str) -> Result<Option<u64>> {
        let flow = Reach::new(&self.reach.app, &self.reach.user).skim(text)?;
        let source = Ends::of(&flow).source.unwrap_or_default();
        // An interrupted delete has removed rows too, so it is audited before it starts.
        self.audit(if confirm { "start_delete" } else { "count_delete" }, &source, json!({"archive": archive}))?;
        let receipt =
            veilflow_engine::delete(flow, archive, confirm, self.options.clone(), &**self.watch, &self.watch.cancel)
                .await?;
        if confirm {
            self.audit("delete_rows", &source, json!(receipt.tables))?;
        }
        let word = if confirm { "deleted" } else { "to delete" };
        self.watch.log_all(receipt.tables.iter().map(|own| {
            let others = format!(
                "{} not found, {} changed, {} still referenced",
                own.not_found, own.changed, own.still_referenced
            );
            (Level::Info, format!("{}: {} {word}, {others}", own.name, own.deleted))
        }));
        self.save(part, &receipt).map(|()| Some(receipt.tables.iter().map(|own| own.deleted).sum()))
    }

    async fn compare(&self, compared: &Compared) -> Result<Option<u64>> {
        let matches = compared.matches(&self.reach, &self.options).await?;
        audit_comparison(&self.reach, &format!("{} and {}", compared.a, compared.b), &matches, false)?;
        let comparison = veilflow_engine::compare(&matches, &compared.options(0), &self.options, &**self.watch).await?;
        let differing = comparison.tables.iter().filter(|own| !own.is_equal);
        self.watch.log_all(differing.map(|own| (Level::Warning, format!("{} differs", own.name))));
        self.save("report", &comparison).map(|()| Some(comparison.tables.iter().map(|own| own.rows_in_a).sum()))
    }

    async fn replicate(&self, flow: &Flow, ends: &Ends, how: Task) -> Result<Option<u64>> {
        let (source, cancel) = (ends.source.as_deref().unwrap_or_default(), &self.watch.cancel);
        if how.task == Some(FlowTask::RemoveReplica) {
            self.until_cancelled(remove_replication(flow, &self.options)).await??;
            return self.audit("remove_replica", source, Value::Null).map(|()| None);
        }
        // A replica that has followed changes of the schema may have outgrown its flow's names.
        let planned = self
            .until_cancelled(veilflow_engine::Job::plan(flow.clone(), Purpose::Preview, self.options.clone()))
            .await?;
        let tables = planned.map(|job| tables_of(&job.report())).unwrap_or_default();
        self.audit("read", source, tables.clone())?;
        ends.targets.iter().try_for_each(|own| self.audit("replicate", own, tables.clone()))?;
        let how = ReplicateOptions {
            until_caught_up: how.task == Some(FlowTask::CatchUp),
            resume_tables: how.resume_table.into_iter().collect(),
        };
        let status = replicate(flow, &how, &self.options, self.watch.clone(), cancel).await?;
        self.save("report", &status)?;
        match status.suspended.first() {
            _ if cancel.is_cancelled() => Err(RunError::Cancelled.into()),
            Some((table, why)) => {
                Err(Fault::bad(format!("{table} is suspended: {why}"), "submit the flow with `resume_table`"))
            }
            None => Ok(Some(status.loaded_rows + status.changes)),
        }
    }
}
