//! Executes a run with the rights of its job's owner.

use std::sync::Arc;

use serde::Serialize;
use serde_json::{Value, json};
use veilflow_engine::replicate::{ReplicateOptions, remove_replication, replicate};
use veilflow_engine::{Findings, Flow, Options, Purpose, Report, RunError, plan_restore};

use super::output::{Archived, Extracted, Output};
use super::request::{Compared, FlowTask, RunRequest, Task, audit_comparison};
use super::{Job, RunMonitor, owner};
use crate::app::App;
use crate::connections::UserScope;
use crate::flows::FlowEndpoints;
use crate::reply::{ApiError, Result};
use crate::store::{Draft, Item, Level, put};

/// Lists the treatment of each column of each table, for the audit log.
fn tables_of(report: &Report) -> Value {
    let columns = |table: &veilflow_engine::TableReport| {
        table
            .columns
            .iter()
            .map(|column| (column.name.clone(), column.policy.unwrap_or(column.treatment)))
            .collect::<Value>()
    };
    report.tables.iter().map(|table| (table.name.clone(), columns(table))).collect()
}

struct Runner<'a> {
    scope: UserScope,
    monitor: &'a Arc<RunMonitor>,
    job: Item<Job>,
    options: Options,
}

/// Executes a run, and returns the number of rows that it processed.
/// Waits until the job's owner may no longer run it. A replication outlasts the check at its start.
async fn loss_of_rights(app: &Arc<App>, job: &Item<Job>, request: &RunRequest) -> ApiError {
    loop {
        tokio::time::sleep(std::time::Duration::from_secs(2)).await;
        if let Err(error) = owner(app, job).and_then(|user| request.check(app, &user)) {
            return error;
        }
    }
}

pub async fn execute(app: &Arc<App>, monitor: &Arc<RunMonitor>) -> Result<Option<u64>> {
    let run = &monitor.run;
    let gone = || ApiError::internal("a run has lost its job");
    monitor.app.get_or_init(|| app.clone());
    let job = app.store.get::<Job>(&run.job_id)?.ok_or_else(gone)?;
    let request = app.store.part::<RunRequest>(&run.submission_id, "order")?.ok_or_else(gone)?;
    let user = owner(app, &job)?;
    request.check(app, &user)?;
    monitor.log(Level::Info, format!("started, with the rights of {}", user.name));
    let scope = UserScope { run: Some(run.submission_id.replace("driver-", "")), ..UserScope::new(app, &user) };
    let mut runner = Runner { scope, monitor, job, options: app.job_options() };
    match request {
        RunRequest::Flow { ref text, ref task_options } if request.is_continuous() => {
            let job = runner.job.clone();
            tokio::select! {
                outcome = runner.flow(text, task_options.clone()) => outcome,
                error = loss_of_rights(app, &job, &request) => Err(error),
            }
        }
        RunRequest::Flow { text, task_options } => runner.flow(&text, task_options).await,
        RunRequest::Restore { archive, target, mode } => {
            runner.scope.targets.push(target.clone());
            let environment = runner.scope.environment();
            let options = runner.options.clone();
            let planned = plan_restore(&archive, json!({"url": target, "mode": mode}), &environment, options);
            let job = runner.until_cancelled(planned).await??;
            let endpoints = FlowEndpoints::between(archive, target);
            runner.copy(job, &endpoints, &Task::default()).await.map(|report| report.rows)
        }
        RunRequest::Delete { text, archive, confirm } => runner.delete(&text, &archive, confirm, "report").await,
        RunRequest::Compare(compared) => runner.until_cancelled(runner.compare(&compared)).await?,
    }
}

impl Runner<'_> {
    async fn until_cancelled<T>(&self, work: impl Future<Output = T>) -> Result<T> {
        Ok(self.monitor.cancel.run_until_cancelled(work).await.ok_or(RunError::Cancelled)?)
    }

    fn save(&self, part: &str, value: &impl Serialize) -> Result<()> {
        self.scope.app.store.write(|db| self.monitor.run.set_part(db, part, value))
    }

    fn audit(&self, action: &str, location: &str, tables: Value) -> Result<()> {
        let run = &self.monitor.run;
        let details = json!({"run": run.submission_id, "submitted_by": run.user_name, "tables": tables});
        self.scope.app.store.audit(&self.scope.user, action, ("connection", &self.scope.resolve(location)), details)
    }

    fn warn(&self, findings: &Findings, logged: &Findings) {
        let logged: std::collections::HashSet<_> = logged.iter().collect();
        let new = findings.iter().filter(|finding| !logged.contains(finding));
        self.monitor.log_all(new.map(|finding| (Level::Warning, format!("{}; {}", finding.message, finding.help))));
    }

    async fn flow(&mut self, text: &str, task_options: Task) -> Result<Option<u64>> {
        self.scope.creates_archive = task_options.task == Some(FlowTask::Archive);
        let (flow, endpoints) = self.scope.parse_flow_with_targets(text)?;
        if matches!(task_options.task, Some(FlowTask::Replicate | FlowTask::CatchUp | FlowTask::RemoveReplica)) {
            return self.replicate(&flow, &endpoints, task_options).await;
        }
        let deletes = flow.deletes_after_archive;
        let job = self.until_cancelled(veilflow_engine::Job::plan(flow, Purpose::Copy, self.options.clone())).await??;
        let report = self.copy(job, &endpoints, &task_options).await?;
        for location in endpoints.targets.iter().map(|location| self.scope.resolve(location)) {
            self.list_output(&location, &endpoints, text, report.rows)?;
            if deletes {
                self.delete(text, &location, true, "deletion").await?;
            }
        }
        Ok(report.rows)
    }

    async fn copy(
        &self,
        mut job: veilflow_engine::Job,
        endpoints: &FlowEndpoints,
        task_options: &Task,
    ) -> Result<Report> {
        let planned = job.report();
        let progress = self.monitor.clone();
        let cancel = &self.monitor.cancel;
        self.warn(&planned.findings, &Findings::default());
        self.audit("read", endpoints.source.as_deref().unwrap_or_default(), tables_of(&planned))?;
        if task_options.verify == Some(true) && !self.scope.creates_archive {
            job.scan_for_leaks(cancel).await?;
        }
        let outcome = if self.scope.creates_archive {
            job.archive(progress, cancel).await
        } else {
            job.run(progress, cancel).await
        };
        let (mut report, failure) = match outcome {
            Err(RunError::Partial { error, report }) => (*report, Some(error)),
            outcome => (outcome?, None),
        };
        self.warn(&report.findings, &planned.findings);
        self.save("report", &report)?;
        for (location, target) in endpoints.targets.iter().zip(&report.targets).filter(|(_, target)| target.committed) {
            self.audit("write", location, json!(target.tables))?;
            self.monitor.log(Level::Info, format!("{} has committed", self.scope.resolve(location)));
        }
        failure.map_or(Ok(()), Err)?;
        if task_options.verify == Some(true) && report.verification.is_none() {
            self.monitor.log(Level::Info, "reading the copy back");
            let passed = report.verification.insert(job.verify(cancel).await?).passed;
            self.save("report", &report)?;
            if !passed {
                return Err(ApiError::bad_request(
                    "the copy is complete, but is not what the flow gives",
                    "see `verification` in the report",
                ));
            }
        }
        Ok(report)
    }

    /// Records the output as an archive or an extract, if the location holds files.
    fn list_output(&self, location: &str, endpoints: &FlowEndpoints, text: &str, rows: Option<u64>) -> Result<()> {
        if !self.scope.address(location)?.holds_files() {
            return Ok(());
        }
        let Item { id, name, shared, body, .. } = &self.job;
        let user = &self.scope.user;
        let output = Output {
            location: location.into(),
            source: endpoints.source.clone().unwrap_or_default(),
            job_id: id.clone(),
            flow_id: id.clone(),
            flow_name: name.clone(),
            flow_revision: body.flow_revision,
            submission_id: self.monitor.run.submission_id.clone(),
            status: "FINISHED".into(),
            rows,
        };
        // The id is derived from the location, so a later run to the same location replaces the entry.
        let id = Some(blake3::hash(location.as_bytes()).to_hex()[..32].into());
        let item = Draft { id, shared: Some(*shared), ..Draft::named(location, output) }.by(user);
        self.scope.app.store.write(|db| match self.scope.creates_archive {
            true => put(db, &item.map(|output| Archived { output, text: text.into() })),
            false => put(db, &item.map(|output| Extracted { output })),
        })
    }

    async fn delete(&self, text: &str, archive: &str, confirm: bool, part: &str) -> Result<Option<u64>> {
        let flow = UserScope::new(&self.scope.app, &self.scope.user).parse_flow(text)?;
        let source = FlowEndpoints::of(&flow).source.unwrap_or_default();
        // An interrupted delete may already have removed rows, so the delete is audited before it starts.
        self.audit(if confirm { "start_delete" } else { "count_delete" }, &source, json!({"archive": archive}))?;
        let receipt = veilflow_engine::delete(
            flow,
            archive,
            confirm,
            self.options.clone(),
            &**self.monitor,
            &self.monitor.cancel,
        )
        .await?;
        if confirm {
            self.audit("delete_rows", &source, json!(receipt.tables))?;
        }
        let action = if confirm { "deleted" } else { "to delete" };
        self.monitor.log_all(receipt.tables.iter().map(|outcome| {
            let others = format!(
                "{} not found, {} changed, {} with a changed parent, {} still referenced",
                outcome.not_found, outcome.changed, outcome.parent_changed, outcome.still_referenced
            );
            (Level::Info, format!("{}: {} {action}, {others}", outcome.name, outcome.deleted))
        }));
        self.save(part, &receipt).map(|()| Some(receipt.tables.iter().map(|outcome| outcome.deleted).sum()))
    }

    async fn compare(&self, compared: &Compared) -> Result<Option<u64>> {
        let matches = compared.matches(&self.scope, &self.options).await?;
        audit_comparison(&self.scope, &format!("{} and {}", compared.a, compared.b), &matches, false)?;
        let comparison =
            veilflow_engine::compare(&matches, &compared.options(0), &self.options, &**self.monitor).await?;
        let differing = comparison.tables.iter().filter(|table| !table.is_equal);
        self.monitor.log_all(differing.map(|table| (Level::Warning, format!("{} differs", table.name))));
        self.save("report", &comparison).map(|()| Some(comparison.tables.iter().map(|table| table.rows_in_a).sum()))
    }

    async fn replicate(&self, flow: &Flow, endpoints: &FlowEndpoints, task_options: Task) -> Result<Option<u64>> {
        let source = endpoints.source.as_deref().unwrap_or_default();
        let cancel = &self.monitor.cancel;
        if task_options.task == Some(FlowTask::RemoveReplica) {
            self.until_cancelled(remove_replication(flow, &self.options)).await??;
            return self.audit("remove_replica", source, Value::Null).map(|()| None);
        }
        // Planning may fail, because replicated schema changes can make the names in the flow out of date.
        let planned = self
            .until_cancelled(veilflow_engine::Job::plan(flow.clone(), Purpose::Preview, self.options.clone()))
            .await?;
        let tables = planned.map(|job| tables_of(&job.report())).unwrap_or_default();
        self.audit("read", source, tables.clone())?;
        endpoints.targets.iter().try_for_each(|target| self.audit("replicate", target, tables.clone()))?;
        let replicate_options = ReplicateOptions {
            until_caught_up: task_options.task == Some(FlowTask::CatchUp),
            resume_tables: task_options.resume_table.into_iter().collect(),
        };
        let status = replicate(flow, &replicate_options, &self.options, self.monitor.clone(), cancel).await?;
        self.save("report", &status)?;
        match status.suspended.first() {
            _ if cancel.is_cancelled() => Err(RunError::Cancelled.into()),
            Some((table, reason)) => Err(ApiError::bad_request(
                format!("{table} is suspended: {reason}"),
                "submit the flow with `resume_table`",
            )),
            None => Ok(Some(status.loaded_rows + status.changes)),
        }
    }
}
