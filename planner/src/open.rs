//! The first stage: opens a flow's source and targets.

use std::path::PathBuf;
use std::sync::Arc;

use futures::future::join_all;
use veilflow_connectors::{Budget, RunStamp, Source, Target};
use veilflow_udfs::Key;

use crate::finding::Placed;
use crate::flow::{SourceSpec, TargetSpec};
use crate::{Flow, OpenFinder, Purpose};

/// The inputs to planning, other than the flow.
pub struct RunContext {
    pub key: Key,
    pub key_is_random: bool,
    pub budget: Budget,
    pub temp_dir: PathBuf,
    pub stamp: RunStamp,
    pub resumes: bool,
    /// Set in an executor, which does part of another process's run. The targets are then not checked again.
    pub executor_context: Option<ExecutorContext>,
    pub open_finder: OpenFinder,
}

pub struct ExecutorContext {
    pub snapshot_handle: Option<String>,
}

/// A flow with the source and the targets that could be opened. It holds the source's snapshot.
pub struct OpenFlow {
    pub(crate) flow: Flow,
    pub(crate) source: Option<Placed<Arc<dyn Source>>>,
    pub(crate) targets: Vec<(TargetSpec, Arc<dyn Target>)>,
    pub(crate) context: RunContext,
}

impl OpenFlow {
    /// A failure to open is kept as a finding, so that it is reported with all other findings.
    pub async fn new(mut flow: Flow, purpose: Purpose, mut context: RunContext) -> Self {
        if let Some(connections) = flow.source.as_ref().and_then(|source| source.connections) {
            // One connection is reserved for holding the snapshot.
            context.budget = context.budget.with_max_workers(connections as usize - 1);
        }
        let budget = context.budget;
        let specs = if purpose == Purpose::Preview { &[][..] } else { &flow.targets[..] };
        let handle = context.executor_context.as_ref().and_then(|joined| joined.snapshot_handle.as_deref());
        let (sources, targets) = futures::join!(
            join_all(flow.source.iter().map(async |SourceSpec { endpoint, .. }| match handle {
                Some(handle) => (endpoint.place, endpoint.value.join_source(handle, budget).await),
                None => (endpoint.place, endpoint.value.open_source(budget).await),
            })),
            join_all(specs.iter().map(async |spec| (spec.clone(), spec.endpoint.value.open_target(budget).await))),
        );
        let findings = &mut flow.findings;
        if let Some(place) = flow.missing_target.filter(|_| purpose != Purpose::Preview) {
            findings.error(place, "the flow has no `target`", "add a line such as `target: masked/`");
        }
        let source = sources.into_iter().find_map(|(place, opened)| {
            opened.map_err(|error| findings.add(place, error)).ok().map(|value| Placed { value, place })
        });
        let targets = targets.into_iter().filter_map(|(spec, opened)| {
            let opened = opened.and_then(|target| match &source {
                Some(source) => Ok(target.for_source(&*source.value)?.unwrap_or(target)),
                None => Ok(target),
            });
            opened.map_err(|error| findings.add(spec.endpoint.place, error)).ok().map(|target| (spec, target))
        });
        let targets = targets.collect();
        Self { source, targets, flow, context }
    }

    /// `None` if the source could not be opened.
    pub fn source(&self) -> Option<&Arc<dyn Source>> {
        self.source.as_ref().map(|source| &source.value)
    }
}
