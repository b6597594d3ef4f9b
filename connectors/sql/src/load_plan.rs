//! Inspects a target, reports what would prevent a run, and plans the run's statements. Writes nothing.

use std::collections::{BTreeSet, HashMap, HashSet};

use veilflow_connectors::error::target_changed_during_run;
use veilflow_connectors::load::{TableState, decide};
use veilflow_connectors::names::best_match;
use veilflow_connectors::schema::flat::relation_key;
use veilflow_connectors::schema::{Migration, RECORD_TABLE};
use veilflow_connectors::{
    Column, Definition, DefinitionKind, Definitions, Diagnostic, ForeignKey, Load, Mode, Result, Table, TableName,
    TargetWork, Type, left_out_warnings,
};

use crate::catalog::{INTERNAL_TABLE_PREFIX, Listing};
use crate::ddl::{DdlBuilder, TableDdl, as_created, create_stage};
use crate::journal::{self, JOURNAL, Toggle};
use crate::migration::{self, Retirement};
use crate::{CurrentDatabase, DatabaseMetadata, Dialect, Session, TableFingerprints};

/// How one table is written.
pub struct TablePlacement {
    /// The table's name, as the target spells it.
    pub name: TableName,
    /// The staging table. At the commit it is renamed to `name`, or its rows are copied to the existing table.
    pub stage: TableName,
    /// The columns as they exist or will be created in the target, in the order of the batches.
    pub columns: Vec<Column>,
    pub create: String,
    pub indexes: Vec<String>,
    /// See [`DdlBuilder::defers_checks`].
    pub deferred_checks: Vec<String>,
    /// The existing table, if any, with its column names in the case that the load uses.
    pub existing: Option<Table>,
}

pub struct PlannedForeignKey {
    pub child: TableName,
    pub key: ForeignKey,
    pub is_new: bool,
    /// Whether the source may have rows that violate the key.
    pub may_have_orphans: bool,
}

#[derive(Default)]
pub struct LoadPlan {
    pub diagnostics: Vec<Diagnostic>,
    pub placements: Vec<TablePlacement>,
    pub new_schemas: BTreeSet<String>,
    /// The foreign keys from or to the tables that are written.
    pub references: Vec<PlannedForeignKey>,
    /// The views, routines and triggers that the target lacks.
    pub objects: Vec<Definition>,
    /// The sequences that the tables use, and whether each is missing from the target.
    pub sequences: Vec<(Definition, bool)>,
    pub triggers: Vec<Toggle>,
    pub has_ledger: bool,
    pub has_record: bool,
    pub migration: Migration,
    pub retirement: Retirement,
    /// The start of the names of this run's hidden tables.
    pub stage_prefix: String,
    /// The existing tables that a failed commit can leave changed.
    pub without_transactions: Vec<TableName>,
    /// Those of the existing tables.
    fingerprints: TableFingerprints,
}

/// Returns a table's name in the target system, which may have no schemas.
pub fn target_table_name(dialect: &Dialect, current_database: &CurrentDatabase, table: &TableName) -> TableName {
    let name = current_database.name(table.schema.as_deref().unwrap_or_default(), &table.name);
    if dialect.has_schemas { name } else { TableName::bare(name.flat()) }
}

/// Leaves out the views, routines and triggers that name a renamed table or column. `placed` returns the load and the
/// name in the target of the table with this id.
pub fn without_renamed<'a>(
    work: &TargetWork,
    placed: impl Fn(&str) -> Option<(&'a Load, String)>,
) -> (Definitions, Vec<Diagnostic>) {
    let mut all = work.definitions.clone();
    let left_out = all.leave_out(|all, definition| {
        if definition.kind < DefinitionKind::View && !definition.kind.is_routine() {
            return None;
        }
        definition.needs.iter().find_map(|need| {
            let (load, name) = placed(&need.on)?;
            let defined = all.find(&need.on)?;
            let is_renamed =
                |name: &String| load.table.defined_as(name).is_some_and(|column| column.renamed_from.is_some());
            (name != defined.name || need.column.iter().any(is_renamed))
                .then(|| format!("the {defined} or a column of it has another name in the target"))
        })
    });
    (all, left_out_warnings(&left_out))
}

/// The definitions of each table and of its parts, by the table's id.
pub fn parts_by_table(definitions: &Definitions) -> HashMap<&str, Vec<&Definition>> {
    let mut parts: HashMap<&str, Vec<&Definition>> = HashMap::new();
    definitions
        .iter()
        .for_each(|definition| parts.entry(definitions.root(&definition.id)).or_default().push(definition));
    parts
}

impl LoadPlan {
    pub fn of(session: &mut dyn Session, current_database: &CurrentDatabase, work: &TargetWork) -> Result<Self> {
        let dialect = session.dialect();
        let mut metadata = DatabaseMetadata::read(session, current_database)?;
        if metadata.internal_tables.iter().any(|name| name == JOURNAL) {
            let unpublished: HashSet<TableName> =
                journal::read(session)?.into_iter().filter_map(|entry| entry.table).collect();
            metadata.catalog.tables.retain(|table| !unpublished.contains(&table.name));
        }
        let (mut migration, retirement) = migration::plan(session, current_database, work, &metadata)?;
        metadata.catalog.tables.retain(|table| !migration.removes(&relation_key(&table.name.name)));
        metadata.foreign_keys.retain(|(child, key)| {
            retirement.keys.iter().all(|(other, retired, comes_back)| *comes_back || (other, retired) != (child, key))
        });
        let used_names = metadata.used_names.iter().filter(|(table, _)| !retirement.tables.contains(table));
        let mut ddl_builder = DdlBuilder {
            dialect,
            used_names: used_names.map(|(_, name)| name.clone()).collect(),
            defers_checks: !retirement.checks.is_empty(),
            inlines_keys: false,
            warnings: Vec::new(),
        };
        let mut plan = Self {
            diagnostics: dialect.unverified().into_iter().chain(std::mem::take(&mut migration.diagnostics)).collect(),
            has_ledger: metadata.internal_tables.iter().any(|name| name == INTERNAL_TABLE_PREFIX),
            has_record: metadata.internal_tables.iter().any(|name| name == RECORD_TABLE),
            stage_prefix: format!("{INTERNAL_TABLE_PREFIX}_{}", &veilflow_connectors::work::run_id()?[..8]),
            migration,
            retirement,
            ..Self::default()
        };
        let parts = parts_by_table(&work.definitions);
        let wanted: Vec<TableName> =
            work.loads.iter().map(|load| target_table_name(dialect, current_database, &load.table.name)).collect();
        let existing_tables = veilflow_connectors::names::match_table_names(&wanted, &metadata.catalog.tables);
        for (((load, name), existing), number) in work.loads.iter().zip(wanted).zip(existing_tables).zip(0..) {
            let name = existing.map_or(name, |table| table.name.clone());
            // The stage for an existing table goes in the default schema, where cleanup looks for leftovers.
            let schema = name.schema.clone().filter(|_| existing.is_none());
            let stage = TableName { schema, name: format!("{}_{number}", plan.stage_prefix) };
            let placement = match existing {
                Some(existing) => {
                    let existing = migration::with_additions(dialect, &plan.migration, load, existing);
                    plan.plan_existing_table(session, work, load, &existing, stage, &metadata)?
                }
                None => {
                    let definitions = load.table.definition.as_deref().and_then(|id| parts.get(id));
                    let definitions = definitions.map_or(&[][..], Vec::as_slice);
                    let ddl = ddl_builder.table(&load.table, definitions, &dialect.qualify(&stage));
                    let columns = load.carried().map(|column| as_created(dialect, &load.table, column)).collect();
                    let TableDdl { create, mut indexes, deferred_checks } = ddl;
                    let mut deferred_checks = Vec::from_iter(deferred_checks);
                    for clause in plan.retirement.clauses.get(&relation_key(&name.name)).into_iter().flatten() {
                        let is_deferred = ddl_builder.defers_checks && clause.starts_with("CONSTRAINT");
                        let statements = if is_deferred { &mut deferred_checks } else { &mut indexes };
                        statements.push(format!("ALTER TABLE {} ADD {clause}", dialect.qualify(&stage)));
                    }
                    TablePlacement { name, stage, columns, create, indexes, deferred_checks, existing: None }
                }
            };
            plan.placements.push(placement);
        }
        plan.check_schemas(session, current_database, work)?;
        plan.list_references(work, &metadata, &mut ddl_builder);
        plan.list_objects(work, &metadata);
        plan.list_sequences(session, work)?;
        let new_tables = plan.placements.iter_mut().filter(|placement| placement.existing.is_none());
        let adapted = session.adapt(&mut new_tables.map(|placement| &mut placement.create).collect::<Vec<_>>())?;
        plan.diagnostics.extend(adapted.into_iter().chain(ddl_builder.warnings));
        plan.warn_of_limits(session, current_database, work)?;
        let existing_names: HashSet<String> = plan.existing_tables().iter().map(|table| table.name.clone()).collect();
        if !existing_names.is_empty() {
            plan.fingerprints = session.table_fingerprints(None)?;
            plan.fingerprints.retain(|name, _| existing_names.contains(name));
        }
        Ok(plan)
    }

    /// The names of the tables that are written and already exist.
    pub fn existing_tables(&self) -> HashSet<&TableName> {
        self.placements.iter().filter_map(|placement| Some(&placement.existing.as_ref()?.name)).collect()
    }

    /// Fails if an existing table has been replaced, or its triggers or foreign keys have changed, since the plan.
    pub fn confirm(&self, session: &mut dyn Session, work: &TargetWork) -> Result<()> {
        if self.existing_tables().is_empty() && !self.migration.removes_anything() {
            return Ok(());
        }
        let attached = |plan: &Self| {
            let keys = plan.references.iter().filter(|reference| !reference.is_new);
            let keys = keys.map(|reference| format!("{} {:?}", reference.child, reference.key.columns));
            keys.chain(plan.triggers.iter().flat_map(|toggle| toggle.on.clone())).collect::<HashSet<_>>()
        };
        let current_database = CurrentDatabase::of(session)?;
        let current = Self::of(session, &current_database, work)?;
        // A server with many tables gives fewer facts, and the staging tables count towards that.
        let is_same_table = |(name, before): (&String, &HashSet<String>)| {
            current.fingerprints.get(name).is_some_and(|now| now.is_subset(before) || before.is_subset(now))
        };
        let is_blocked =
            self.migration.removes_anything() && current.diagnostics.iter().any(|diagnostic| diagnostic.blocks_run);
        if !is_blocked
            && current.retirement == self.retirement
            && attached(&current) == attached(self)
            && self.fingerprints.iter().all(is_same_table)
        {
            Ok(())
        } else {
            Err(target_changed_during_run())
        }
    }

    fn plan_existing_table(
        &mut self,
        session: &mut dyn Session,
        work: &TargetWork,
        load: &Load,
        target_table: &Table,
        stage: TableName,
        metadata: &DatabaseMetadata,
    ) -> Result<TablePlacement> {
        let dialect = session.dialect();
        let name = target_table.name.clone();
        let mode = work.options.mode;
        let existing = target_table.with_column_case_of(&load.table);
        if metadata.without_transactions.contains(&name) {
            self.without_transactions.push(name.clone());
            let message =
                format!("the target's table {name} has no transactions, so a failed run can leave it changed");
            self.diagnostics.push(Diagnostic::warning(message, "use a storage engine that supports transactions"));
        }
        let holds_rows = !target_table.is_view && session.has_any_row(&dialect.qualify(&name))?;
        let is_auto_filled = |column: &Column| {
            column.counts_up
                || column.generated_from.is_some()
                || column.native.iter().any(|native| native.default.is_some())
        };
        self.diagnostics.extend(
            load.conflicts_with(&existing, mode, holds_rows, |column| !column.nullable && !is_auto_filled(column)),
        );
        let mut mask_record = None;
        if self.has_ledger && holds_rows && mode.adds() {
            let ledger = dialect.quote(INTERNAL_TABLE_PREFIX);
            let key = dialect.literal(&name.to_string());
            let query = format!("SELECT key_fingerprint FROM {ledger} WHERE table_name = {key}");
            mask_record = session.texts(&query, 1)?.concat().pop();
        }
        let state = if target_table.is_view { TableState::View } else { TableState::of_table(holds_rows, mask_record) };
        self.diagnostics.extend(decide(work, load, &name, state).diagnostics);
        let column = |source_column: &Column| match existing.column_index(&source_column.name) {
            Some(index) => Column { counts_up: false, ..target_table.columns[index].clone() },
            None => as_created(dialect, &load.table, source_column),
        };
        let columns: Vec<Column> = load.carried().map(column).collect();
        let create = create_stage(dialect, &dialect.qualify(&stage), &columns);
        Ok(TablePlacement {
            name,
            stage,
            columns,
            create,
            indexes: Vec::new(),
            deferred_checks: Vec::new(),
            existing: Some(existing),
        })
    }

    fn check_schemas(
        &mut self,
        session: &mut dyn Session,
        current_database: &CurrentDatabase,
        work: &TargetWork,
    ) -> Result<()> {
        let dialect = session.dialect();
        let options = &work.options;
        let mut missing: BTreeSet<String> =
            self.placements.iter().filter_map(|placement| placement.name.schema.clone()).collect();
        if let Some(schema) =
            options.schema.as_ref().filter(|schema| !dialect.has_schemas && **schema != current_database.default_schema)
        {
            let message = format!(
                "`schema: {schema}` cannot be used, because a target in {} writes only to the schema in its URL",
                dialect.title
            );
            self.diagnostics.push(Diagnostic::error(message, "name it in the URL"));
        }
        if missing.is_empty() {
            return Ok(());
        }
        session.list(Listing::Schemas)?.iter().for_each(|row| _ = missing.remove(row[0].trim_end()));
        for schema in &missing {
            let help = match dialect.write_dialect.create_schema {
                None => "create it, or set `target.schema` to one that exists",
                Some(_) if options.schema.as_ref() == Some(schema) && !options.create_schema => {
                    "create it, or set `create_schema: true` on the target"
                }
                Some(_) => continue,
            };
            self.diagnostics.push(Diagnostic::error(format!("the target has no schema {schema}"), help));
        }
        self.new_schemas = missing;
        Ok(())
    }

    fn list_references(&mut self, work: &TargetWork, metadata: &DatabaseMetadata, ddl_builder: &mut DdlBuilder) {
        let tables = work.loads.iter().zip(&self.placements);
        let placed: HashMap<&TableName, (&Load, &TablePlacement)> =
            tables.clone().map(|(load, placement)| (&load.table.name, (load, placement))).collect();
        let existing_tables: HashMap<&TableName, &Load> = placed
            .values()
            .filter(|(_, placement)| placement.existing.is_some())
            .map(|(load, placement)| (&placement.name, *load))
            .collect();
        for (load, placement) in tables.filter(|(_, placement)| placement.existing.is_none()) {
            for key in &load.table.foreign_keys {
                let Some((parent, parent_placement)) = placed.get(&key.parent) else { continue };
                let target_name = |name: &String| {
                    parent.position(name).map_or(name, |index| &parent_placement.columns[index].name).clone()
                };
                let parent_columns = key.parent_columns.iter().map(target_name).collect();
                let key = ForeignKey {
                    parent: parent_placement.name.clone(),
                    parent_columns,
                    ..ddl_builder.with_unused_name(key, &load.table)
                };
                let child = placement.name.clone();
                self.references.push(PlannedForeignKey { child, may_have_orphans: !key.enforced, key, is_new: true });
            }
        }
        for (child, key) in &metadata.foreign_keys {
            let is_same =
                |source_key: &ForeignKey| source_key.columns.join("\0").eq_ignore_ascii_case(&key.columns.join("\0"));
            let may_have_orphans = existing_tables.get(child).is_some_and(|load| {
                load.table.foreign_keys.iter().any(|source_key| {
                    is_same(source_key) && !source_key.enforced && placed.contains_key(&source_key.parent)
                })
            });
            let is_rebuilt = |table: &TableName| self.retirement.tables.contains(table);
            if existing_tables.contains_key(child)
                || is_rebuilt(child)
                || is_rebuilt(&key.parent)
                || existing_tables.contains_key(&key.parent) && work.options.mode != Mode::Append
            {
                let child = child.clone();
                self.references.push(PlannedForeignKey { child, key: key.clone(), is_new: false, may_have_orphans });
            }
        }
    }

    fn list_objects(&mut self, work: &TargetWork, metadata: &DatabaseMetadata) {
        let tables: HashMap<&str, (&Load, &TablePlacement)> = (work.loads.iter().zip(&self.placements))
            .filter_map(|(load, placement)| Some((load.table.definition.as_deref()?, (load, placement))))
            .collect();
        let (all, warnings) =
            without_renamed(work, |id| tables.get(id).map(|(load, placement)| (*load, placement.name.name.clone())));
        self.diagnostics.extend(warnings);
        let is_missing = |definition: &&Definition| match definition.kind {
            DefinitionKind::View => {
                best_match(&definition.name, metadata.catalog.tables.iter(), |table| &table.name.name).is_none()
            }
            DefinitionKind::Trigger => definition
                .owner
                .iter()
                .filter_map(|id| tables.get(id.as_str()))
                .all(|(_, placement)| placement.existing.is_none()),
            kind => kind.is_routine(),
        };
        self.objects = all.iter().filter(is_missing).cloned().collect();
    }

    fn list_sequences(&mut self, session: &mut dyn Session, work: &TargetWork) -> Result<()> {
        let dialect = session.dialect();
        let sequences = work
            .definitions
            .iter()
            .filter(|definition| definition.kind == DefinitionKind::Sequence && definition.system == dialect.system);
        if dialect.write_dialect.advance_sequence.is_none() {
            let reason = format!("{} has no sequences, and no defaults that use one", dialect.title);
            let left_out: Vec<_> = sequences.map(|sequence| (sequence.clone(), reason.clone())).collect();
            self.diagnostics.extend(left_out_warnings(&left_out));
            return Ok(());
        }
        let existing_ids = session.routines()?;
        let tables = work.definitions.of_kind(DefinitionKind::Table);
        let needed: HashSet<&String> = tables.flat_map(|table| &table.needs).map(|need| &need.on).collect();
        for sequence in sequences {
            let is_new = !existing_ids.contains(&sequence.id);
            if !is_new || needed.contains(&sequence.id) {
                self.sequences.push((sequence.clone(), is_new));
                continue;
            }
            // No stage needs this one, so it stays out of sight until the commit.
            let mut object = sequence.clone();
            let position = dialect.write_dialect.advance_sequence.zip(sequence.position);
            object.statements.extend(
                position
                    .map(|(advance, position)| advance(&dialect.quote(&sequence.name), position.value.into(), false)),
            );
            self.objects.insert(0, object);
        }
        Ok(())
    }

    /// Warns where this system cannot meet Veilflow's usual guarantees, and lists the triggers to disable.
    fn warn_of_limits(
        &mut self,
        session: &mut dyn Session,
        current_database: &CurrentDatabase,
        work: &TargetWork,
    ) -> Result<()> {
        let dialect = session.dialect();
        let existing_tables = self.existing_tables();
        if !existing_tables.is_empty() {
            match session.triggers(&existing_tables, current_database)? {
                Some(triggers) => self.triggers = triggers,
                None if !dialect.enforces_keys() => {}
                None => {
                    let title = dialect.title;
                    let message =
                        format!("triggers cannot be turned off in {title}, and any on the target's tables will fire");
                    self.diagnostics.push(Diagnostic::warning(message, "disable them for the run"));
                }
            }
        }
        let is_text = |column: &Column| {
            column.native_in(dialect.system).is_none() && matches!(column.ty, Type::Text { .. } | Type::Bytes { .. })
        };
        if dialect.write_dialect.empty_is_null && work.loads.iter().flat_map(Load::carried).any(is_text) {
            let message = format!("{} has no empty text or bytes, so any such value becomes NULL", dialect.title);
            self.diagnostics.push(Diagnostic::warning(message, "in a NOT NULL column it fails the run"));
        }
        Ok(())
    }
}
