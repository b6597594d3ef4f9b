//! The third stage: lowers a resolved flow to a plan for each table, and runs the remaining checks.

use std::collections::BTreeMap;
use std::sync::Arc;

use tokio::sync::Semaphore;
use veilflow_connectors::{ErrorKind, Scan, Source, Table, Target, TargetCapabilities, TargetCheck, TargetWork};

use crate::discovery::Discoverer;
use crate::finding::Placed;
use crate::flow::{TargetSpec, Unlisted};
use crate::prepare::{PreparedTable, TablePreparer, check_linked_types};
use crate::rate_limit::RateLimiter;
use crate::scan::{ChunkedTable, ExtraColumn};
use crate::target::TargetPlanner;
use crate::treatment::ColumnPlanner;
use crate::unlisted::UnlistedChecker;
use crate::{
    Finder, Findings, Flow, Goal, Purpose, ResolvedFlow, RunContext, Subset, TablePlan, TargetPlan, Treatment, subset,
    unlisted,
};

/// The plan of a flow that has no errors. It holds the source's snapshot.
#[derive(Clone)]
pub struct Plan {
    pub resolved: Arc<ResolvedFlow>,
    pub goal: Goal,
    pub source: Arc<dyn Source>,
    /// Empty for a preview.
    pub targets: Vec<TargetPlan>,
    pub tables: Vec<TablePlan>,
    pub subset: Arc<Subset>,
    /// `None` if the flow does not filter or subset rows.
    pub finder: Option<Finder>,
    pub warnings: Findings,
    /// In a running replica, the tables that cannot be planned, each with its error. The other tables continue.
    pub failed_tables: Vec<(veilflow_connectors::TableName, crate::Finding)>,
}

impl Plan {
    pub fn flow(&self) -> &Flow {
        &self.resolved.flow
    }

    pub fn context(&self) -> &RunContext {
        &self.resolved.context
    }

    pub fn masks_with_random_key(&self) -> bool {
        self.context().key_is_random && self.flow().masks()
    }

    pub fn is_replica(&self) -> bool {
        self.resolved.replica.is_some()
    }

    /// The source's URL or path, without secrets.
    pub fn source_label(&self) -> String {
        self.flow().source().map(|endpoint| endpoint.to_string()).unwrap_or_default()
    }

    /// A table's destinations in all targets, separated by commas.
    pub fn destinations(&self, table: usize) -> String {
        self.targets.iter().filter_map(|target| target.destination(table)).collect::<Vec<_>>().join(", ")
    }
}

impl ResolvedFlow {
    /// The abilities that all targets share, because the source is read and masked once for all of them.
    fn shared_abilities(&self) -> TargetCapabilities {
        let all_abilities = || self.targets.iter().map(|(_, target)| target.capabilities());
        let first = all_abilities().next().unwrap_or(TargetCapabilities::PLAIN);
        let system =
            if all_abilities().all(|capabilities| capabilities.system == first.system) { first.system } else { "" };
        let is_shared = all_abilities().all(|capabilities| capabilities.verbatim_form == first.verbatim_form);
        TargetCapabilities {
            system,
            verbatim_form: if is_shared { first.verbatim_form } else { Some("") },
            is_database: first.is_database && all_abilities().all(|capabilities| capabilities.is_database),
            ..first
        }
    }

    pub async fn lower(self: &Arc<Self>, goal: Goal) -> Result<Plan, Findings> {
        let flow = &self.flow;
        let Goal { purpose, depth, .. } = goal;
        let mut findings = flow.findings.clone();
        let RunContext { key, budget, .. } = &self.context;
        let Placed { value: source, place } = self.source.clone();
        let capabilities = self.shared_abilities();
        let Self { selection, relationships, rules_by_column, links, lookups, .. } = &**self;
        let catalog = &*selection.catalog;
        let replica = self.replica.as_ref();
        let column_planner = ColumnPlanner::new(selection, rules_by_column, links, lookups, key, capabilities, *budget);
        let targets = || self.targets.iter().map(|(spec, _)| spec);
        // File targets need decoded values to partition rows, and to match them with existing rows.
        let accepts_verbatim =
            capabilities.is_database || targets().all(|spec| !spec.options.mode.adds() && spec.partition_by.is_empty());
        let accepts_blocks = !flow.access.limits_rows() && targets().all(|spec| spec.compression.is_none());
        let preparer = TablePreparer {
            source: &*source,
            place,
            column_planner: &column_planner,
            masking: flow.masking.as_ref().filter(|_| purpose != Purpose::Verify),
            depth,
            may_pass_verbatim: purpose == Purpose::Copy
                && capabilities.system == source.capabilities().system
                && capabilities.verbatim_form.unwrap_or(capabilities.system) == source.verbatim_form()
                && accepts_verbatim
                && replica.is_none_or(|replica| !replica.must_decode)
                && (accepts_blocks || !source.capabilities().verbatim_in_blocks),
            keeps_stored_form: goal.is_archive
                || purpose == Purpose::Verify && capabilities.system == source.capabilities().system,
        };
        let is_unchecked =
            |index: usize| replica.is_none_or(|replica| !replica.checked_tables.contains(&catalog.tables[index].name));
        let mut prepared_tables = BTreeMap::new();
        let mut findings_by_table = BTreeMap::<usize, Findings>::new();
        for index in selection.tables().collect::<Vec<_>>() {
            let is_loaded = purpose == Purpose::Copy && (is_unchecked(index) || goal.tables_to_load.is_some());
            let table = preparer.prepare(index, is_loaded, findings_by_table.entry(index).or_default()).await;
            prepared_tables.extend(table.map(|table| (index, table)));
        }
        column_planner.check_references_to_generated(relationships, &mut findings);
        if let Some(masking) = &flow.masking {
            let discoverer = Discoverer { source: &*source, selection, relationships, budget: *budget };
            let unchecked = prepared_tables
                .keys()
                .copied()
                .filter(|&index| purpose != Purpose::Verify && is_unchecked(index))
                .collect();
            let checker = UnlistedChecker {
                masking,
                column_planner: &column_planner,
                discoverer,
                prepared_tables: &prepared_tables,
                unchecked,
                verdicts: &self.verdicts,
            };
            checker
                .check(purpose, &mut findings_by_table)
                .await
                .unwrap_or_else(|error| findings.add(masking.place, error));
            if flow.is_optim
                && findings_by_table
                    .values()
                    .flat_map(Findings::iter)
                    .any(|finding| finding.kind == ErrorKind::MissingRule)
            {
                let help = "`import` the flow to add rules to it, or pass `--unlisted keep` to copy them unchecked";
                findings.warning(None, "Optim copies the columns that have no rule, and Veilflow checks them", help);
            }
        }
        let mut faulty = Vec::new();
        for (index, table_findings) in findings_by_table {
            match table_findings
                .iter()
                .find(|finding| finding.severity == crate::Severity::Error)
                .filter(|_| catalog.has_changed)
            {
                Some(error) => {
                    prepared_tables.remove(&index);
                    faulty.push((catalog.tables[index].name.clone(), error.clone()));
                }
                None => table_findings.iter().for_each(|finding| findings.add(finding.place, finding.clone())),
            }
        }
        check_linked_types(links, &column_planner, &prepared_tables, &mut findings);

        let finder = self.finder.clone();
        let tables = prepared_tables.iter().map(|(&index, prepared)| (index, prepared.table.clone())).collect();
        let subset_builder = subset::SubsetBuilder {
            selection,
            tables: &tables,
            finder: finder.as_ref().map(Finder::get),
            findings: &mut findings,
        };
        let subset = subset_builder.build(&flow.access, relationships).await;

        let targets = self.plan_targets(&prepared_tables, &goal, &mut findings).await;
        let tables = self.plan_tables(&source, prepared_tables, purpose);
        let warnings = findings.sorted().into_result()?;
        Ok(Plan {
            resolved: self.clone(),
            goal,
            source: source.clone(),
            targets,
            tables,
            subset: subset.into(),
            finder,
            warnings,
            failed_tables: faulty,
        })
    }

    async fn plan_targets(
        &self,
        prepared_tables: &BTreeMap<usize, PreparedTable>,
        goal: &Goal,
        findings: &mut Findings,
    ) -> Vec<TargetPlan> {
        if self.targets.is_empty() {
            return Vec::new();
        }
        let Placed { value: source, place } = &self.source;
        let purpose = goal.purpose;
        let RunContext { stamp, resumes, key_is_random, executor_context: joins, .. } = &self.context;
        let is_loading = joins.is_none() && (self.replica.is_none() || goal.tables_to_load.is_some());
        let loaded = self.definitions.get_or_try_init(|| source.definitions()).await;
        let Ok(definitions) = loaded.map_err(|error| findings.add(*place, error)) else { return Vec::new() };
        let top_level = definitions.iter().filter(|definition| definition.owner.is_none() && !definition.is_auxiliary);
        let table_ids = self.selection.catalog.tables.iter().map(Table::source_id);
        let work = TargetWork {
            stamp: stamp.clone(),
            source: source.identity().into(),
            source_lineage: source.lineage().into(),
            source_name: self.flow.source().map(|endpoint| last_segment(&endpoint.to_string())).unwrap_or_default(),
            source_ids: Arc::new(top_level.map(|definition| definition.id.clone()).chain(table_ids).collect()),
            resumes: *resumes,
            ..TargetWork::default()
        };
        let target_planner = TargetPlanner {
            selection: &self.selection,
            prepared_tables,
            definitions,
            work,
            replica: self.replica.as_ref(),
            goal,
            masks: self.flow.masks(),
        };
        let mut plans = Vec::<TargetPlan>::new();
        for (spec, target) in &self.targets {
            let mut plan = target_planner.plan(spec, target.clone(), findings);
            let place = spec.endpoint.place;
            let mode = spec.options.mode;
            if target.has_identity_of(source.identity()) {
                findings.error(place, "the target is the source", "name another database or folder");
            } else if plans.iter().any(|other| other.target.has_identity_of(target.identity())) {
                findings.error(
                    place,
                    "this target is in the list twice",
                    "remove one entry, or write a separate flow for each",
                );
            } else if purpose == Purpose::Copy && is_loading {
                let verdict = check_target(&**target, spec, &plan.work, findings).await;
                plan.preconditions = verdict.preconditions.into();
                plan.schema_changes = verdict.schema_changes;
            }
            if purpose == Purpose::Copy && *key_is_random && self.flow.masks() && (mode.adds() || *resumes) {
                let what = if mode.adds() { format!("mode `{}`", mode.name()) } else { "`--resume`".into() };
                let message = format!("{what} adds to earlier output, and so cannot mask with a random key");
                findings.error(place, message, "set VEILFLOW_KEY, or pass `--key-file`");
            }
            if *resumes && !target.capabilities().can_resume {
                findings.warning(
                    place,
                    "this target loads in one transaction, and keeps nothing to resume",
                    "it is loaded again from the start",
                );
            }
            plans.push(plan);
        }
        plans
    }

    fn plan_tables(
        &self,
        source: &Arc<dyn Source>,
        prepared_tables: BTreeMap<usize, PreparedTable>,
        purpose: Purpose,
    ) -> Vec<TablePlan> {
        let screens_unlisted = purpose != Purpose::Verify
            && self.flow.masking.as_ref().is_some_and(|masking| masking.unlisted == Unlisted::Check);
        let large_batch_gate = Arc::new(Semaphore::new(1));
        let rate_limiter =
            self.flow.source.as_ref().and_then(|source| source.max_rate).map(|rate| Arc::new(RateLimiter::new(rate)));
        let plan = |prepared: &PreparedTable| {
            let PreparedTable { table, treatments, forms, inputs, chunks, needs_reordering, .. } = prepared;
            let columns = || 0..treatments.len();
            let is_screened = |&column: &usize| {
                screens_unlisted
                    && matches!(treatments[column], Treatment::Copied)
                    && unlisted::is_screened(&table.columns[column])
            };
            let whole = Scan::new(&**source, table.clone(), forms.clone()).plain(|column| inputs.contains(&column));
            TablePlan {
                table: table.clone(),
                treatments: treatments.clone(),
                screened: columns().filter(is_screened).collect(),
                has_text_rule: treatments
                    .iter()
                    .flat_map(Treatment::steps)
                    .any(|step| step.rule.reads_masked_columns()),
                chunked: Arc::new(ChunkedTable {
                    extras: columns()
                        .filter(|&column| treatments[column].is_shuffled())
                        .map(|column| {
                            let moves_nulls = treatments[column].steps()[0].rule.text("nulls") == Some("move");
                            ExtraColumn::ShufflePosition { column, moves_nulls, starts: Vec::new() }
                        })
                        .collect(),
                    large_batch_gate: large_batch_gate.clone(),
                    rate_limiter: rate_limiter.clone(),
                    reorder_seed: needs_reordering
                        .then(|| self.context.key.sign(format!("row order of {}", table.name).as_bytes())),
                    ..ChunkedTable::new(source.clone(), whole, chunks.clone(), self.context.budget)
                }),
            }
        };
        prepared_tables.values().map(plan).collect()
    }
}

/// Moves the target's errors and warnings to `findings`, and returns the rest of its verdict.
pub(crate) async fn check_target(
    target: &dyn Target,
    spec: &TargetSpec,
    work: &Arc<TargetWork>,
    findings: &mut Findings,
) -> TargetCheck {
    let mut verdict = target.check(work).await.unwrap_or_else(|error| vec![error.into()].into());
    findings.add_all(spec.endpoint.place, std::mem::take(&mut verdict.diagnostics));
    verdict
}

fn last_segment(url: &str) -> String {
    url.split('?')
        .next()
        .and_then(|path| path.rsplit(['/', ':']).find(|segment| !segment.is_empty()))
        .unwrap_or_default()
        .into()
}
