//! The second stage: resolves a flow's names against the source's catalog, and gives each column its rules.

use std::collections::HashMap;
use std::sync::Arc;

use tokio::sync::OnceCell;
use veilflow_connectors::{Definitions, Source, Target, TargetWork};

use crate::discovery::Verdicts;
use crate::finding::Placed;
use crate::flow::TargetSpec;
use crate::keys::{ColumnRules, KeyLinks};
use crate::names::ColumnId;
use crate::plan::check_target;
use crate::pools::Lookups;
use crate::relationships::Relationship;
use crate::selection::Selection;
use crate::{Finder, Findings, Flow, OpenFlow, Replica, RunContext, paths, relationships, rules};

/// The state that all plans of a flow share at one snapshot.
pub struct ResolvedFlow {
    /// The flow, with this stage's findings added. Any errors are reported when the flow is lowered.
    pub(crate) flow: Flow,
    pub(crate) context: RunContext,
    pub(crate) source: Placed<Arc<dyn Source>>,
    pub(crate) targets: Vec<(TargetSpec, Arc<dyn Target>)>,
    pub(crate) replica: Option<Replica>,
    pub(crate) selection: Selection,
    pub(crate) relationships: Vec<Relationship>,
    pub(crate) links: KeyLinks,
    pub(crate) rules_by_column: HashMap<ColumnId, ColumnRules>,
    pub(crate) lookups: Lookups,
    pub(crate) finder: Option<Finder>,
    /// The source's definitions and discovery's verdicts are read by the first plan that needs them.
    pub(crate) definitions: OnceCell<Definitions>,
    pub(crate) verdicts: OnceCell<Verdicts>,
}

impl OpenFlow {
    /// Fails only if the source could not be opened.
    pub async fn resolve(self, replica: Option<Replica>) -> Result<Arc<ResolvedFlow>, Findings> {
        let Self { mut flow, source, targets, context } = self;
        let mut findings = std::mem::take(&mut flow.findings);
        let Some(Placed { value: source, place }) = source else {
            for (spec, target) in &targets {
                let work = Arc::new(TargetWork { options: spec.options.clone(), ..TargetWork::default() });
                check_target(&**target, spec, &work, &mut findings).await;
            }
            return Err(findings.sorted());
        };
        findings.add_all(place, source.catalog().diagnostics.clone());

        let catalog =
            replica.as_ref().map_or_else(|| source.catalog().clone().into(), |replica| replica.catalog.clone());
        let mut selection = Selection::new(catalog, &flow.access, place, &mut findings);
        for &(table, column) in replica.iter().flat_map(|replica| &replica.ignored) {
            match column {
                Some(column) => {
                    selection.excluded.insert((table, column));
                    selection.drops_excluded.insert(table);
                }
                None => selection.in_flow[table] = false,
            }
        }
        let relationships = relationships::resolve(&flow.access.relationships, &selection, &mut findings);
        let lines = flow
            .masking
            .as_ref()
            .map(|masking| paths::merge_path_lines(masking, &selection, &mut findings))
            .unwrap_or_default();
        let assignments = rules::assign(&lines, &selection, &mut findings);
        let links = KeyLinks::new(&relationships, &assignments);
        let rules_by_column = links.propagate(assignments, &relationships, &selection, &mut findings);
        let lookups =
            Lookups::load(&rules_by_column, &source, &selection, &flow.environment, context.budget, &mut findings)
                .await;
        let mut finder = None;
        if flow.access.limits_rows() {
            finder = Finder::new(&source, &context).await.map_err(|error| findings.add(place, error)).ok();
        }
        flow.findings = findings;
        Ok(Arc::new(ResolvedFlow {
            flow,
            context,
            source: Placed { value: source, place },
            targets,
            replica,
            selection,
            relationships,
            links,
            rules_by_column,
            lookups,
            finder,
            definitions: OnceCell::new(),
            verdicts: OnceCell::new(),
        }))
    }
}
