//! Checks whether a flow can be replicated, and that other flows leave a replica alone.

use std::collections::HashSet;

use veilflow_connectors::{Mode, TableName};
use veilflow_planner::{Findings, Flow, Goal, Plan, Purpose, Replica};

use super::control::stored_schemas;
use super::{endpoints, rows};
use crate::{Job, Options, RunError, plans};

/// Refuses a flow that cannot be replicated. Otherwise returns its warnings and the source's lineage. Writes nothing.
pub async fn check(flow: &Flow, options: &Options, checks_target: bool) -> Result<(Findings, String), RunError> {
    let (source, _, task) = endpoints(flow, options).await?;
    let opened = plans::open(flow.clone(), Purpose::Copy, options).await?;
    let catalog = opened.source().map(|source| source.catalog().clone()).unwrap_or_default();
    let loads = checks_target.then(|| catalog.tables.iter().map(|table| table.name.clone()).collect());
    let resolved = opened.resolve(Some(Replica { catalog: catalog.into(), ..Replica::default() })).await?;
    let goal = Goal { tables_to_load: loads, ..Goal::new(Purpose::Copy, options.depth()) };
    let job = Job::new(&resolved, goal, options.clone()).await?;
    let mut log = source.open_log(&task).await.map_err(RunError::refused)?;
    let plan = job.current_plan();
    let target = &plan.targets[0];
    let mut findings = plan.warnings.clone();
    findings.add_all(None, log.check().await?);
    findings.add_all(None, log.retention_warning().await.ok().flatten());
    let routed =
        || plan.tables.iter().zip(&target.routes).filter_map(|(table_plan, route)| Some((table_plan, route.as_ref()?)));
    let tables: Vec<_> = routed().map(|(table_plan, _)| &*table_plan.table).collect();
    findings.add_all(None, log.check_followable(&tables).await?.into_iter().flatten());
    findings.add_all(None, plan.obstacles_to_replication());
    if flow.masks() && options.key.is_none() {
        let message = "a replica adds to earlier output, and so cannot mask with a random key";
        findings.error(None, message, "set VEILFLOW_KEY");
    }
    if !matches!(target.work.options.mode, Mode::Create | Mode::Replace) || !target.work.options.after.is_empty() {
        let message = "a replica's tables must hold only the source's rows";
        findings.error(None, message, "use mode `create` or `replace`, with no `after`");
    }
    let is_log = target.target.lake().is_some_and(|lake| lake.replica_folder().is_change_log());
    for (table_plan, _) in
        routed().filter(|(table_plan, route)| rows::locator_columns(table_plan, &route.columns, is_log).is_empty())
    {
        let message = format!(
            "{} has no key that identifies its rows in the target, so every change reloads the whole table",
            table_plan.table.name
        );
        findings.warning(None, message, "give it a key that is unmasked or has a one-to-one rule");
    }
    Ok((findings.into_result()?, plan.source.lineage().into()))
}

/// Checks that a flow can be replicated, and returns its warnings. Writes nothing.
pub async fn check_replication(flow: &Flow, options: &Options) -> Result<Findings, RunError> {
    check(flow, options, false).await.map(|(findings, _)| findings)
}

/// Refuses a run that would write to a replica's table. The replica would keep the run's rows, and take them for its own.
pub(crate) async fn refuse_tables_of_replicas(plan: &Plan) -> Result<(), RunError> {
    let mut findings = Findings::default();
    for target in plan.targets.iter().filter(|target| target.work.options.mode != Mode::Create) {
        let location = |name: &TableName| target.target.table_location(name);
        let schemas = stored_schemas(&*target.target).await?;
        let tables = schemas.iter().flat_map(|schema| &schema.tables);
        let made: HashSet<String> = tables.filter_map(|table| Some(location(&table.made.as_ref()?.0))).collect();
        let mut written = target.work.loads.iter().map(|load| location(&load.table.name));
        if let Some(table) = written.find(|table| made.contains(table)) {
            let help =
                "use another target, or end the replica with `veilflow replicate --remove` and the replica's flow";
            findings.error(None, format!("the target's table {table} belongs to a replica"), help);
        }
    }
    findings.into_result()?;
    Ok(())
}
