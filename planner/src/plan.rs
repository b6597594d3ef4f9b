//! Opens a flow's source and target, runs every check, and gives the plan of each table.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use futures::future::join_all;
use tokio::sync::{OnceCell, Semaphore};
use veilflow_connectors::{Budget, Definitions, RunStamp, Scan, Source, Target, TargetAbilities, Verdict, Work};
use veilflow_udfs::Key;

use crate::discovery::{Discoverer, Verdicts};
use crate::finding::Placed;
use crate::flow::{SourceLine, TargetLine, Unlisted};
use crate::keys::Links;
use crate::pace::Pace;
use crate::pools::Lookups;
use crate::scan::{ChunkedTable, Extra};
use crate::selection::Selection;
use crate::survey::Depth;
use crate::target::Shaper;
use crate::treated::{Surveyor, Treated, check_linked_types};
use crate::treatment::{Action, Treater};
use crate::unlisted::Checker;
use crate::{
    Finder, Findings, Flow, Subset, TablePlan, TargetPlan, Treatment, paths, relationships, rules, subset, unlisted,
};

#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    Copy,
    /// To compare with a copy that has been made. Every value is decoded, and the target may hold rows.
    Verify,
    /// To look at masked rows, or to read them. Every value is decoded, and the target is not opened.
    Preview,
}

/// All that a plan depends on beside its flow and its key.
pub struct Setting {
    pub budget: Budget,
    pub temp_dir: PathBuf,
    pub stamp: RunStamp,
    pub key_is_random: bool,
    pub resumes: bool,
    /// The copy must bring each value back just as it is stored.
    pub is_archive: bool,
    /// Set in a process that does a share of another's run. The targets are then not checked again.
    pub joins: Option<Joined>,
    pub replica: Option<crate::Replica>,
}

pub struct Joined {
    pub snapshot_handle: Option<String>,
}

/// A flow whose source and targets are open, as far as they could be opened. It holds the source's snapshot.
pub struct Planner {
    flow: Flow,
    source: Option<Placed<Arc<dyn Source>>>,
    targets: Vec<(TargetLine, Arc<dyn Target>)>,
    definitions: OnceCell<Definitions>,
    /// What discovery says of each column. It holds for every plan of this snapshot.
    verdicts: OnceCell<Verdicts>,
    pub setting: Setting,
}

/// A flow that has no errors.
pub struct Plan {
    pub source: Arc<dyn Source>,
    /// None for a preview.
    pub targets: Vec<TargetPlan>,
    pub tables: Vec<TablePlan>,
    pub subset: Subset,
    /// `None` for a flow that copies every row as it is.
    pub finder: Option<Finder>,
    pub warnings: Findings,
    /// In a replica that has begun, the tables that cannot be planned, each with why. The others go on.
    pub faulty: Vec<(veilflow_connectors::TableName, crate::Finding)>,
}

impl Plan {
    /// Everywhere that a table goes.
    pub fn destinations(&self, table: usize) -> String {
        self.targets.iter().filter_map(|target| target.destination(table)).collect::<Vec<_>>().join(", ")
    }
}

impl Planner {
    pub async fn open(mut flow: Flow, purpose: Purpose, mut setting: Setting) -> Self {
        if let Some(connections) = flow.source.as_ref().and_then(|source| source.connections) {
            // One holds the snapshot.
            setting.budget = setting.budget.with_at_most(connections as usize - 1);
        }
        let budget = setting.budget;
        let lines = flow.targets.iter().filter(|_| purpose != Purpose::Preview);
        let handle = setting.joins.as_ref().and_then(|joined| joined.snapshot_handle.as_deref());
        let (sources, targets) = futures::join!(
            join_all(flow.source.iter().map(async |SourceLine { endpoint, .. }| match handle {
                Some(handle) => (endpoint.place, endpoint.value.join_source(handle, budget).await),
                None => (endpoint.place, endpoint.value.open_source(budget).await),
            })),
            join_all(lines.map(async |line| (line.clone(), line.endpoint.value.open_target(budget).await))),
        );
        let findings = &mut flow.findings;
        if let Some(place) = flow.lacks_target.filter(|_| purpose != Purpose::Preview) {
            findings.error(place, "the flow has no `target`", "add a line such as `target: masked/`");
        }
        let source = sources.into_iter().find_map(|(place, opened)| {
            opened.map_err(|error| findings.add(place, error)).ok().map(|value| Placed { value, place })
        });
        let targets = targets.into_iter().filter_map(|(line, opened)| {
            opened.map_err(|error| findings.add(line.endpoint.place, error)).ok().map(|target| (line, target))
        });
        Self {
            source,
            targets: targets.collect(),
            flow,
            definitions: OnceCell::new(),
            verdicts: OnceCell::new(),
            setting,
        }
    }

    /// Whether this plan's targets are to be prepared and committed.
    fn is_loading(&self) -> bool {
        self.setting.joins.is_none() && self.setting.replica.as_ref().is_none_or(|replica| replica.loads.is_some())
    }

    /// `None` if it could not be opened.
    pub fn source(&self) -> Option<&Arc<dyn Source>> {
        self.source.as_ref().map(|source| &source.value)
    }

    pub fn flow(&self) -> &Flow {
        &self.flow
    }

    /// Without secrets.
    pub fn source_label(&self) -> String {
        self.flow.source.as_ref().map(|source| source.endpoint.value.to_string()).unwrap_or_default()
    }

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

    pub async fn plan(&self, key: &Key, purpose: Purpose, depth: Depth) -> Result<Plan, Findings> {
        let flow = &self.flow;
        let mut findings = self.flow.findings.clone();
        let Setting { budget, temp_dir, .. } = &self.setting;
        let Some(Placed { value: source, place }) = self.source.clone() else {
            for (line, target) in &self.targets {
                check(
                    &**target,
                    line,
                    &Arc::new(Work { options: line.options.clone(), ..Work::default() }),
                    &mut findings,
                )
                .await;
            }
            return Err(findings.sorted());
        };
        let abilities = self.shared_abilities();
        source.catalog().concerns.iter().for_each(|concern| findings.add(place, concern.clone()));

        let replica = self.setting.replica.as_ref();
        let catalog = replica.map_or(source.catalog(), |replica| &replica.catalog);
        let mut selection = Selection::new(catalog, &flow.access, place, &mut findings);
        for &(table, column) in replica.iter().flat_map(|replica| &replica.ignored) {
            match column {
                Some(column) => {
                    _ = (selection.excluded.insert((table, column)), selection.drops_excluded.insert(table))
                }
                None => selection.in_flow[table] = false,
            }
        }
        let relationships = relationships::resolve(&flow.access.relationships, &selection, &mut findings);
        let lines =
            flow.masking.as_ref().map(|masking| paths::fold(masking, &selection, &mut findings)).unwrap_or_default();
        let assignments = rules::assign(&lines, &selection, &mut findings);
        let links = Links::new(&relationships, &assignments);
        let rulings = links.spread(assignments, &relationships, &selection, &mut findings);
        let lookups = Lookups::load(&rulings, &source, &selection, &flow.environment, *budget, &mut findings).await;
        let treater = Treater::new(&selection, &rulings, &links, lookups, key, abilities, *budget);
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
            keeps_spelling: self.setting.is_archive
                || purpose == Purpose::Verify && abilities.system == source.abilities().system,
        };
        let is_unchecked =
            |index: usize| replica.is_none_or(|replica| !replica.checked.contains(&catalog.tables[index].name));
        let mut treated = BTreeMap::new();
        let mut of_tables = BTreeMap::<usize, Findings>::new();
        for index in selection.tables().collect::<Vec<_>>() {
            let is_loaded = purpose == Purpose::Copy
                && (is_unchecked(index) || replica.is_some_and(|replica| replica.loads.is_some()));
            let table = surveyor.treat(index, is_loaded, of_tables.entry(index).or_default()).await;
            treated.extend(table.map(|table| (index, table)));
        }
        if let Some(masking) = &flow.masking {
            let discoverer =
                Discoverer { source: &*source, selection: &selection, relationships: &relationships, budget: *budget };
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
                && of_tables.values().flat_map(Findings::iter).any(|finding| finding.message.contains("has no rule"))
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
        check_linked_types(&links, &treater, &treated, &mut findings);

        let finder = match flow.access.limits_rows() {
            true => {
                Finder::new(source.clone(), *budget, temp_dir).await.map_err(|error| findings.add(place, error)).ok()
            }
            false => None,
        };
        let tables = treated.iter().map(|(&index, treated)| (index, treated.table.clone())).collect();
        let definer = subset::Definer {
            selection: &selection,
            tables: &tables,
            finder: finder.as_ref().map(Finder::get),
            findings: &mut findings,
        };
        let subset = definer.define(&flow.access, &relationships).await;

        let targets = self.plan_targets(&selection, &treated, purpose, &mut findings).await;
        let tables = self.define_tables(&source, treated, purpose, key);
        match findings.sorted() {
            findings if findings.has_errors() => Err(findings),
            warnings => Ok(Plan { source: source.clone(), targets, tables, subset, finder, warnings, faulty }),
        }
    }

    async fn plan_targets(
        &self,
        selection: &Selection<'_>,
        treated: &BTreeMap<usize, Treated>,
        purpose: Purpose,
        findings: &mut Findings,
    ) -> Vec<TargetPlan> {
        let Some(Placed { value: source, place }) = self.source.as_ref().filter(|_| !self.targets.is_empty()) else {
            return Vec::new();
        };
        let Setting { stamp, resumes, key_is_random, .. } = &self.setting;
        let read = self.definitions.get_or_try_init(|| source.definitions()).await;
        let Ok(definitions) = read.map_err(|error| findings.add(*place, error)) else { return Vec::new() };
        let work =
            Work { stamp: stamp.clone(), source: source.identity().into(), resumes: *resumes, ..Work::default() };
        let shaper = Shaper {
            selection,
            treated,
            definitions,
            work,
            replica: self.setting.replica.as_ref(),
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
            } else if purpose == Purpose::Copy && self.is_loading() {
                plan.preconditions = check(&**target, line, &plan.work, findings).await.preconditions;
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
        key: &Key,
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
                    mixing_seed: needs_mixing.then(|| key.sign(format!("row order of {}", table.name).as_bytes())),
                    ..ChunkedTable::new(source.clone(), whole, chunks.clone(), self.setting.budget)
                }),
            }
        };
        treated.values().map(plan).collect()
    }
}

async fn check(target: &dyn Target, line: &TargetLine, work: &Arc<Work>, findings: &mut Findings) -> Verdict {
    let failed =
        |error: veilflow_connectors::Error| Verdict { concerns: vec![error.into()], preconditions: Vec::new() };
    let mut verdict = target.check(work).await.unwrap_or_else(failed);
    verdict.concerns.drain(..).for_each(|concern| findings.add(line.endpoint.place, concern));
    verdict
}
