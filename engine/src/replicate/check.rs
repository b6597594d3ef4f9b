//! Whether a flow can be replicated.

use veilflow_connectors::{Concern, Mode};
use veilflow_planner::{Findings, Flow, Purpose, Replica};

use super::{ends, rows};
use crate::job::Opened;
use crate::{Options, RunError};

pub fn refuse(concerns: Vec<Concern>) -> Result<(), RunError> {
    let mut findings = Findings::default();
    concerns.into_iter().for_each(|own| findings.add(None, own));
    if findings.has_errors() { Err(RunError::Refused(findings)) } else { Ok(()) }
}

/// All that keeps a flow from being replicated, and its warnings. Writes nothing. Returns the source's lineage too.
pub async fn check(flow: &Flow, options: &Options, checks_target: bool) -> Result<(Findings, String), RunError> {
    let (source, _, task) = ends(flow, options).await?;
    let mut opened = Opened::new(flow.clone(), Purpose::Copy, options.clone()).await?;
    let catalog = opened.planner.source().map(|own| own.catalog().clone()).unwrap_or_default();
    let loads = checks_target.then(|| catalog.tables.iter().map(|own| own.name.clone()).collect());
    opened.planner.setting.replica = Some(Replica { catalog, loads, ..Replica::default() });
    let (job, mut log) = (opened.plan().await?, source.open_log(&task).await.map_err(RunError::refused)?);
    let (plan, target, mut concerns) = (&job.plan, &job.plan.targets[0], log.check().await?);
    let routed = || plan.tables.iter().zip(&target.routes).filter_map(|(own, route)| Some((own, route.as_ref()?)));
    concerns
        .extend(log.obstacles(&routed().map(|(own, _)| &*own.table).collect::<Vec<_>>()).await?.into_iter().flatten());
    concerns.extend(plan.obstacles_to_replication());
    if flow.masks() && options.key.is_none() {
        concerns.push(Concern::error(
            "a replica adds to earlier output, and so cannot mask with a random key",
            "set VEILFLOW_KEY",
        ));
    }
    if !matches!(target.work.options.mode, Mode::Create | Mode::Replace) || !target.work.options.after.is_empty() {
        concerns.push(Concern::error(
            "a replica's tables hold the source's rows and no others",
            "use mode `create` or `replace`, with no `after`",
        ));
    }
    let is_log = target.target.shed().is_some_and(|own| own.is_change_log());
    for (own, _) in routed().filter(|(own, route)| rows::locator(own, &route.columns, is_log).is_empty()) {
        let message = format!(
            "{} has no key by which the target's rows can be found, so any change reads all of it again",
            own.table.name
        );
        concerns.push(Concern::warning(message, "give it a key, copied as it is or with a one-to-one rule"));
    }
    let mut findings = Findings::default();
    plan.warnings
        .iter()
        .filter(|own| !own.message.contains("`target.exclude`"))
        .for_each(|own| findings.add(own.place, own.clone()));
    concerns.into_iter().for_each(|own| findings.add(None, own));
    if findings.has_errors() { Err(RunError::Refused(findings)) } else { Ok((findings, plan.source.lineage().into())) }
}

/// The warnings of a flow that can be replicated. Writes nothing.
pub async fn check_replication(flow: &Flow, options: &Options) -> Result<Findings, RunError> {
    check(flow, options, false).await.map(|(findings, _)| findings)
}
