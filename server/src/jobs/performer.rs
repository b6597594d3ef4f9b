//! Executes a run with the rights of its job's owner.

use std::sync::Arc;

use serde::Serialize;
use serde_json::{Value, json};
use veilflow_engine::replicate::{ReplicateOptions, remove_replication, replicate};
use veilflow_engine::{Findings, Flow, Options, Purpose, Report, RunError, plan_restore};

use super::order::{Compared, FlowTask, Order, Task, audit_comparison};
use super::output::{Archived, Extracted, Output};
use super::{Job, Watch, owner};
use crate::app::App;
use crate::connections::Reach;
use crate::flows::Ends;
use crate::reply::{Fault, Result};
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

struct Performer<'a> {
    reach: Reach,
    watch: &'a Arc<Watch>,
    job: Item<Job>,
    options: Options,
}

/// Executes a run, and returns the number of rows that it processed.
pub async fn perform(app: &Arc<App>, watch: &Arc<Watch>) -> Result<Option<u64>> {
    let run = &watch.run;
    let gone = || Fault::internal("a run has lost its job");
    watch.app.get_or_init(|| app.clone());
    let job = app.store.get::<Job>(&run.job_id)?.ok_or_else(gone)?;
    let order = app.store.part::<Order>(&run.submission_id, "order")?.ok_or_else(gone)?;
    let user = owner(app, &job)?;
    order.check(app, &user)?;
    watch.log(Level::Info, format!("started, with the rights of {}", user.name));
    let reach = Reach { run: Some(run.submission_id.replace("driver-", "")), ..Reach::new(app, &user) };
    let mut performer = Performer { reach, watch, job, options: app.job_options() };
    match order {
        Order::Flow { text, how } => performer.flow(&text, how).await,
        Order::Restore { archive, target, mode } => {
            performer.reach.targets.push(target.clone());
            let environment = performer.reach.environment();
            let options = performer.options.clone();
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
        let new = findings.iter().filter(|finding| !said.contains(finding));
        self.watch.log_all(new.map(|finding| (Level::Warning, format!("{}; {}", finding.message, finding.help))));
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
        for location in ends.targets.iter().map(|place| self.reach.settled(place)) {
            self.list_output(&location, &ends, text, report.rows)?;
            if deletes {
                self.delete(text, &location, true, "deletion").await?;
            }
        }
        Ok(report.rows)
    }

    async fn copy(&self, mut job: veilflow_engine::Job, ends: &Ends, how: &Task) -> Result<Report> {
        let planned = job.report();
        let progress = self.watch.clone();
        let cancel = &self.watch.cancel;
        self.warn(&planned.findings, &Findings::default());
        self.audit("read", ends.source.as_deref().unwrap_or_default(), tables_of(&planned))?;
        if how.verify == Some(true) && !self.reach.archives {
            job.scan_for_leaks(cancel).await?;
        }
        let outcome =
            if self.reach.archives { job.archive(progress, cancel).await } else { job.run(progress, cancel).await };
        let (mut report, failure) = match outcome {
            Err(RunError::Partial { error, report }) => (*report, Some(error)),
            outcome => (outcome?, None),
        };
        self.warn(&report.findings, &planned.findings);
        self.save("report", &report)?;
        for (place, target) in ends.targets.iter().zip(&report.targets).filter(|(_, target)| target.committed) {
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

    /// Records the output as an archive or an extract, if the location holds files.
    fn list_output(&self, location: &str, ends: &Ends, text: &str, rows: Option<u64>) -> Result<()> {
        if !self.reach.address(location)?.holds_files() {
            return Ok(());
        }
        let Item { id, name, shared, body, .. } = &self.job;
        let user = &self.reach.user;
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
        // The id is derived from the location, so a later run to the same location replaces the entry.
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
        // An interrupted delete may already have removed rows, so the delete is audited before it starts.
        self.audit(if confirm { "start_delete" } else { "count_delete" }, &source, json!({"archive": archive}))?;
        let receipt =
            veilflow_engine::delete(flow, archive, confirm, self.options.clone(), &**self.watch, &self.watch.cancel)
                .await?;
        if confirm {
            self.audit("delete_rows", &source, json!(receipt.tables))?;
        }
        let word = if confirm { "deleted" } else { "to delete" };
        self.watch.log_all(receipt.tables.iter().map(|fates| {
            let others = format!(
                "{} not found, {} changed, {} with a changed parent, {} still referenced",
                fates.not_found, fates.changed, fates.parent_changed, fates.still_referenced
            );
            (Level::Info, format!("{}: {} {word}, {others}", fates.name, fates.deleted))
        }));
        self.save(part, &receipt).map(|()| Some(receipt.tables.iter().map(|fates| fates.deleted).sum()))
    }

    async fn compare(&self, compared: &Compared) -> Result<Option<u64>> {
        let matches = compared.matches(&self.reach, &self.options).await?;
        audit_comparison(&self.reach, &format!("{} and {}", compared.a, compared.b), &matches, false)?;
        let comparison = veilflow_engine::compare(&matches, &compared.options(0), &self.options, &**self.watch).await?;
        let differing = comparison.tables.iter().filter(|table| !table.is_equal);
        self.watch.log_all(differing.map(|table| (Level::Warning, format!("{} differs", table.name))));
        self.save("report", &comparison).map(|()| Some(comparison.tables.iter().map(|table| table.rows_in_a).sum()))
    }

    async fn replicate(&self, flow: &Flow, ends: &Ends, how: Task) -> Result<Option<u64>> {
        let source = ends.source.as_deref().unwrap_or_default();
        let cancel = &self.watch.cancel;
        if how.task == Some(FlowTask::RemoveReplica) {
            self.until_cancelled(remove_replication(flow, &self.options)).await??;
            return self.audit("remove_replica", source, Value::Null).map(|()| None);
        }
        // Planning may fail, because replicated schema changes can make the names in the flow out of date.
        let planned = self
            .until_cancelled(veilflow_engine::Job::plan(flow.clone(), Purpose::Preview, self.options.clone()))
            .await?;
        let tables = planned.map(|job| tables_of(&job.report())).unwrap_or_default();
        self.audit("read", source, tables.clone())?;
        ends.targets.iter().try_for_each(|target| self.audit("replicate", target, tables.clone()))?;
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
