//! The third stage: lowers a resolved flow to the plan of each table, for one purpose, and runs the remaining checks.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use tokio::sync::Semaphore;
use veilflow_connectors::{ErrorKind, Precondition, Scan, Source, TableName, Target, TargetAbilities, Verdict, Work};

use crate::discovery::Discoverer;
use crate::finding::Placed;
use crate::flow::{TargetLine, Unlisted};
use crate::pace::Pace;
use crate::scan::{ChunkedTable, Extra};
use crate::survey::Depth;
use crate::target::Shaper;
use crate::treated::{Surveyor, Treated, check_linked_types};
use crate::treatment::{Action, Treater};
use crate::unlisted::Checker;
use crate::{
    Finder, Findings, Flow, ResolvedFlow, RunContext, Subset, TablePlan, TargetPlan, Treatment, subset, unlisted,
};

#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    Copy,
    /// To compare with a copy that has been made. Every value is decoded, and the target may hold rows.
    Verify,
    /// To look at masked rows, or to read them. Every value is decoded, and the target is not opened.
    Preview,
}

/// What a flow is lowered for.
#[derive(Clone, PartialEq)]
pub struct Goal {
    pub purpose: Purpose,
    pub depth: Depth,
    /// Whether the copy must bring each value back exactly as it is stored.
    pub is_archive: bool,
    /// For a replica, the tables to load whole. Without them, the plan only reads changed rows.
    pub loads: Option<HashSet<TableName>>,
}

impl Goal {
    pub fn new(purpose: Purpose, depth: Depth) -> Self {
        Self { purpose, depth, is_archive: false, loads: None }
    }
}

/// A flow that has no errors. It holds the source's snapshot.
#[derive(Clone)]
pub struct Plan {
    pub resolved: Arc<ResolvedFlow>,
    pub goal: Goal,
    pub source: Arc<dyn Source>,
    /// None for a preview.
    pub targets: Vec<TargetPlan>,
    pub tables: Vec<TablePlan>,
    pub subset: Arc<Subset>,
    /// `None` for a flow that copies every row as it is.
    pub finder: Option<Finder>,
    pub warnings: Findings,
    /// In a replica that has begun, the tables that cannot be planned, each with why. The others go on.
    pub faulty: Vec<(veilflow_connectors::TableName, crate::Finding)>,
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

    /// Without secrets.
    pub fn source_label(&self) -> String {
        self.flow().source.as_ref().map(|source| source.endpoint.value.to_string()).unwrap_or_default()
    }

    /// Everywhere that a table goes.
    pub fn destinations(&self, table: usize) -> String {
        self.targets.iter().filter_map(|target| target.destination(table)).collect::<Vec<_>>().join(", ")
    }
}

impl ResolvedFlow {
    /// What all the targets can do, as the source is read and masked once for them all.
    fn shared_abilities(&self) -> TargetAbilities {
        let all = || self.targets.iter().map(|(_, target)| target.abilities());
        let first = all().next().unwrap_or(TargetAbilities::PLAIN);
        let system = if all().all(|abilities| abilities.system == first.system) { first.system } else { "" };
        TargetAbilities {
            system,
            is_database: first.is_database && all().all(|abilities| abilities.is_database),
            ..first
        }
    }

    pub async fn lower(self: &Arc<Self>, goal: Goal) -> Result<Plan, Findings> {
        let flow = &self.flow;
        let Goal { purpose, depth, .. } = goal;
        let mut findings = flow.findings.clone();
        let RunContext { key, budget, .. } = &self.context;
        let Placed { value: source, place } = self.source.clone();
        let abilities = self.shared_abilities();
        let Self { selection, relationships, rulings, links, lookups, .. } = &**self;
        let catalog = &*selection.catalog;
        let replica = self.replica.as_ref();
        let treater = Treater::new(selection, rulings, links, lookups, key, abilities, *budget);
        let targets = || self.targets.iter().map(|(line, _)| line);
        // Files are divided, and their rows matched, by decoded values.
        let takes_verbatim =
            abilities.is_database || targets().all(|line| !line.options.mode.adds() && line.partition_by.is_empty());
        let takes_blocks = !flow.access.limits_rows() && targets().all(|line| line.compression.is_none());
        let surveyor = Surveyor {
            source: &*source,
            place,
            treater: &treater,
            masking: flow.masking.as_ref().filter(|_| purpose != Purpose::Verify),
            depth,
            may_pass_verbatim: purpose == Purpose::Copy
                && abilities.system == source.abilities().system
                && takes_verbatim
                && replica.is_none_or(|replica| !replica.decodes)
                && (takes_blocks || !source.abilities().verbatim_in_blocks),
            keeps_spelling: goal.is_archive
                || purpose == Purpose::Verify && abilities.system == source.abilities().system,
        };
        let is_unchecked =
            |index: usize| replica.is_none_or(|replica| !replica.checked.contains(&catalog.tables[index].name));
        let mut treated = BTreeMap::new();
        let mut of_tables = BTreeMap::<usize, Findings>::new();
        for index in selection.tables().collect::<Vec<_>>() {
            let is_loaded = purpose == Purpose::Copy && (is_unchecked(index) || goal.loads.is_some());
            let table = surveyor.treat(index, is_loaded, of_tables.entry(index).or_default()).await;
            treated.extend(table.map(|table| (index, table)));
        }
        if let Some(masking) = &flow.masking {
            let discoverer = Discoverer { source: &*source, selection, relationships, budget: *budget };
            let unchecked =
                treated.keys().copied().filter(|&index| purpose != Purpose::Verify && is_unchecked(index)).collect();
            let checked = Checker {
                masking,
                treater: &treater,
                discoverer,
                treated: &treated,
                unchecked,
                verdicts: &self.verdicts,
            };
            checked.check(purpose, &mut of_tables).await.unwrap_or_else(|error| findings.add(masking.place, error));
            if flow.is_optim
                && of_tables.values().flat_map(Findings::iter).any(|finding| finding.kind == ErrorKind::MissingRule)
            {
                let help = "`import` the flow to add rules to it, or pass `--unlisted keep` to do as Optim does";
                findings.warning(None, "Optim copies the columns that have no rule, and Veilflow checks them", help);
            }
        }
        let mut faulty = Vec::new();
        for (index, of_table) in of_tables {
            match of_table
                .iter()
                .find(|finding| finding.severity == crate::Severity::Error)
                .filter(|_| catalog.has_changed)
            {
                Some(error) => {
                    treated.remove(&index);
                    faulty.push((catalog.tables[index].name.clone(), error.clone()));
                }
                None => of_table.iter().for_each(|finding| findings.add(finding.place, finding.clone())),
            }
        }
        check_linked_types(links, &treater, &treated, &mut findings);

        let finder = self.finder.clone();
        let tables = treated.iter().map(|(&index, treated)| (index, treated.table.clone())).collect();
        let definer = subset::Definer {
            selection,
            tables: &tables,
            finder: finder.as_ref().map(Finder::get),
            findings: &mut findings,
        };
        let subset = definer.define(&flow.access, relationships).await;

        let targets = self.plan_targets(&treated, &goal, &mut findings).await;
        let tables = self.define_tables(&source, treated, purpose);
        match findings.sorted() {
            findings if findings.has_errors() => Err(findings),
            warnings => Ok(Plan {
                resolved: self.clone(),
                goal,
                source: source.clone(),
                targets,
                tables,
                subset: subset.into(),
                finder,
                warnings,
                faulty,
            }),
        }
    }

    async fn plan_targets(
        &self,
        treated: &BTreeMap<usize, Treated>,
        goal: &Goal,
        findings: &mut Findings,
    ) -> Vec<TargetPlan> {
        if self.targets.is_empty() {
            return Vec::new();
        }
        let Placed { value: source, place } = &self.source;
        let purpose = goal.purpose;
        let RunContext { stamp, resumes, key_is_random, joins, .. } = &self.context;
        let is_loading = joins.is_none() && (self.replica.is_none() || goal.loads.is_some());
        let read = self.definitions.get_or_try_init(|| source.definitions()).await;
        let Ok(definitions) = read.map_err(|error| findings.add(*place, error)) else { return Vec::new() };
        let work =
            Work { stamp: stamp.clone(), source: source.identity().into(), resumes: *resumes, ..Work::default() };
        let shaper = Shaper {
            selection: &self.selection,
            treated,
            definitions,
            work,
            replica: self.replica.as_ref(),
            loads: goal.loads.as_ref(),
            masks: self.flow.masks(),
        };
        let mut plans = Vec::<TargetPlan>::new();
        for (line, target) in &self.targets {
            let mut plan = shaper.plan(line, target.clone(), findings);
            let place = line.endpoint.place;
            let mode = line.options.mode;
            if target.is(source.identity()) {
                findings.error(place, "the target is the source", "name another database or folder");
            } else if plans.iter().any(|other| other.target.is(target.identity())) {
                findings.error(place, "this target is in the list twice", "write a flow for each");
            } else if purpose == Purpose::Copy && is_loading {
                plan.preconditions = check_target(&**target, line, &plan.work, findings).await.into();
            }
            if purpose == Purpose::Copy && *key_is_random && self.flow.masks() && (mode.adds() || *resumes) {
                let what = if mode.adds() { format!("mode `{}`", mode.name()) } else { "`--resume`".into() };
                let message = format!("{what} adds to earlier output, and so cannot mask with a random key");
                findings.error(place, message, "set VEILFLOW_KEY, or pass `--key-file`");
            }
            if *resumes && !target.abilities().can_resume {
                findings.warning(
                    place,
                    "this target loads in one transaction, and keeps nothing to resume",
                    "it is loaded afresh",
                );
            }
            plans.push(plan);
        }
        plans
    }

    fn define_tables(
        &self,
        source: &Arc<dyn Source>,
        treated: BTreeMap<usize, Treated>,
        purpose: Purpose,
    ) -> Vec<TablePlan> {
        let watches = purpose != Purpose::Verify
            && self.flow.masking.as_ref().is_some_and(|masking| masking.unlisted == Unlisted::Check);
        let large_batch_turn = Arc::new(Semaphore::new(1));
        let pace = self.flow.source.as_ref().and_then(|source| source.max_rate).map(|rate| Arc::new(Pace::new(rate)));
        let plan = |Treated { table, treatments, forms, inputs, chunks, needs_mixing, .. }: &Treated| {
            let columns = || 0..treatments.len();
            let is_shuffled = |&column: &usize| {
                treatments[column].steps().iter().any(|step| matches!(step.action, Action::Shuffle(_)))
            };
            let is_watched = |&column: &usize| {
                watches
                    && matches!(treatments[column], Treatment::Copied)
                    && unlisted::is_watched(&table.columns[column])
            };
            let whole = Scan::new(&**source, table.clone(), forms.clone()).plain(|column| inputs.contains(&column));
            TablePlan {
                table: table.clone(),
                treatments: treatments.clone(),
                watched: columns().filter(is_watched).collect(),
                has_text_rule: treatments
                    .iter()
                    .flat_map(Treatment::steps)
                    .any(|step| step.rule.reads_masked_columns()),
                chunked: Arc::new(ChunkedTable {
                    extras: columns()
                        .filter(is_shuffled)
                        .map(|column| {
                            let deals_nulls = treatments[column].steps()[0].rule.text("nulls") == Some("move");
                            Extra::Place { column, deals_nulls, starts: Vec::new() }
                        })
                        .collect(),
                    large_batch_turn: large_batch_turn.clone(),
                    pace: pace.clone(),
                    mixing_seed: needs_mixing
                        .then(|| self.context.key.sign(format!("row order of {}", table.name).as_bytes())),
                    ..ChunkedTable::new(source.clone(), whole, chunks.clone(), self.context.budget)
                }),
            }
        };
        treated.values().map(plan).collect()
    }
}

/// Adds what the target objects to, and returns what only a look at the rows can settle.
pub(crate) async fn check_target(
    target: &dyn Target,
    line: &TargetLine,
    work: &Arc<Work>,
    findings: &mut Findings,
) -> Vec<Precondition> {
    let verdict =
        target.check(work).await.unwrap_or_else(|error| Verdict { concerns: vec![error.into()], ..Verdict::default() });
    verdict.concerns.into_iter().for_each(|concern| findings.add(line.endpoint.place, concern));
    verdict.preconditions
}
