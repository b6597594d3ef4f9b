//! Checks whether a flow can be replicated.

use veilflow_connectors::{Diagnostic, Mode};
use veilflow_planner::{Findings, Flow, Goal, Purpose, Replica};

use super::{endpoints, rows};
use crate::{Job, Options, RunError, plans};

pub fn refuse_on_errors(diagnostics: Vec<Diagnostic>) -> Result<(), RunError> {
    let mut findings = Findings::default();
    diagnostics.into_iter().for_each(|diagnostic| findings.add(None, diagnostic));
    if findings.has_errors() { Err(RunError::Refused(findings)) } else { Ok(()) }
}

/// Refuses a flow that cannot be replicated. Otherwise returns its warnings and the source's lineage. Writes nothing.
pub async fn check(flow: &Flow, options: &Options, checks_target: bool) -> Result<(Findings, String), RunError> {
    let (source, _, task) = endpoints(flow, options).await?;
    let opened = plans::open(flow.clone(), Purpose::Copy, options).await?;
    let catalog = opened.source().map(|source| source.catalog().clone()).unwrap_or_default();
    let loads = checks_target.then(|| catalog.tables.iter().map(|table| table.name.clone()).collect());
    let resolved = opened.resolve(Some(Replica { catalog: catalog.into(), ..Replica::default() })).await?;
    let job = Job::new(
        &resolved,
        Goal { tables_to_load: loads, ..Goal::new(Purpose::Copy, options.depth()) },
        options.clone(),
    )
    .await?;
    let mut log = source.open_log(&task).await.map_err(RunError::refused)?;
    let plan = job.current_plan();
    let target = &plan.targets[0];
    let mut diagnostics = log.check().await?;
    let routed =
        || plan.tables.iter().zip(&target.routes).filter_map(|(table_plan, route)| Some((table_plan, route.as_ref()?)));
    diagnostics.extend(
        log.check_followable(&routed().map(|(table_plan, _)| &*table_plan.table).collect::<Vec<_>>())
            .await?
            .into_iter()
            .flatten(),
    );
    diagnostics.extend(plan.obstacles_to_replication());
    if flow.masks() && options.key.is_none() {
        diagnostics.push(Diagnostic::error(
            "a replica adds to earlier output, and so cannot mask with a random key",
            "set VEILFLOW_KEY",
        ));
    }
    if !matches!(target.work.options.mode, Mode::Create | Mode::Replace) || !target.work.options.after.is_empty() {
        diagnostics.push(Diagnostic::error(
            "a replica's tables must hold only the source's rows",
            "use mode `create` or `replace`, with no `after`",
        ));
    }
    let is_log = target.target.lake().is_some_and(|lake| lake.replica_folder().is_change_log());
    for (table_plan, _) in
        routed().filter(|(table_plan, route)| rows::locator_columns(table_plan, &route.columns, is_log).is_empty())
    {
        let message = format!(
            "{} has no key that identifies its rows in the target, so every change reloads the whole table",
            table_plan.table.name
        );
        diagnostics.push(Diagnostic::warning(message, "give it a key that is unmasked or has a one-to-one rule"));
    }
    let mut findings = plan.warnings.clone();
    diagnostics.into_iter().for_each(|diagnostic| findings.add(None, diagnostic));
    if findings.has_errors() { Err(RunError::Refused(findings)) } else { Ok((findings, plan.source.lineage().into())) }
}

/// Checks that a flow can be replicated, and returns its warnings. Writes nothing.
pub async fn check_replication(flow: &Flow, options: &Options) -> Result<Findings, RunError> {
    check(flow, options, false).await.map(|(findings, _)| findings)
}
