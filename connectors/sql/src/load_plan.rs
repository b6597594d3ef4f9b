//! Looks at what a target has, says what stands in the way of a run, and drafts its statements. Writes nothing.

use std::collections::{BTreeSet, HashMap, HashSet};

use veilflow_connectors::load::{TableState, decide};
use veilflow_connectors::names::best_match;
use veilflow_connectors::{Column, Concern, Definition, ForeignKey, Kind, Load, Result, Table, TableName, Work};

use crate::catalog::{Listing, OURS};
use crate::ddl::{Drafter, as_created, bare_column};
use crate::journal::{
    JOURNAL, Toggle, {self},
};
use crate::{CurrentDatabase, Description, Dialect, Session};

/// How one table is written.
pub struct TablePlacement {
    /// In the target's own spelling.
    pub name: TableName,
    /// Takes the rows, and then either the table's name or gives them to it.
    pub stage: TableName,
    /// As the target has or will have them, in the order of the batches.
    pub columns: Vec<Column>,
    pub create: String,
    pub indexes: Vec<String>,
    /// The table that is there already, with its columns spelled as the load's.
    pub existing: Option<Table>,
}

pub struct Reference {
    pub child: TableName,
    pub key: ForeignKey,
    pub is_new: bool,
    /// Whether the source may hold rows that break it.
    pub is_doubtful: bool,
}

#[derive(Default)]
pub struct LoadPlan {
    pub concerns: Vec<Concern>,
    pub placements: Vec<TablePlacement>,
    pub new_schemas: BTreeSet<String>,
    /// The foreign keys from or to the tables that are written.
    pub references: Vec<Reference>,
    /// The views, routines and triggers that the target lacks.
    pub objects: Vec<Definition>,
    /// The sequences that the tables draw on, and whether the target lacks each.
    pub sequences: Vec<(Definition, bool)>,
    pub triggers: Vec<Toggle>,
    pub has_ledger: bool,
}

/// A table's name in a system, which may have no schemas.
pub fn name_in(dialect: &Dialect, current_database: &CurrentDatabase, table: &TableName) -> TableName {
    let name = current_database.name(table.schema.as_deref().unwrap_or_default(), &table.name);
    if dialect.has_schemas { name } else { TableName::bare(name.flat()) }
}

impl LoadPlan {
    pub fn of(session: &mut dyn Session, current_database: &CurrentDatabase, work: &Work) -> Result<Self> {
        let dialect = session.dialect();
        let mut found = Description::read(session, current_database)?;
        if found.ours.iter().any(|name| name == JOURNAL) {
            let unpublished: HashSet<TableName> =
                journal::read(session)?.into_iter().filter_map(|entry| entry.table).collect();
            found.catalog.tables.retain(|table| !unpublished.contains(&table.name));
        }
        let mut survey = Self { has_ledger: found.ours.iter().any(|name| name == OURS), ..Self::default() };
        survey.concerns.extend(dialect.unverified());
        let mut drafter = Drafter { dialect, taken: std::mem::take(&mut found.taken), warnings: Vec::new() };
        let mut parts: HashMap<&str, Vec<&Definition>> = HashMap::new();
        work.definitions
            .iter()
            .for_each(|definition| parts.entry(work.definitions.root(&definition.id)).or_default().push(definition));
        let wanted: Vec<TableName> =
            work.loads.iter().map(|load| name_in(dialect, current_database, &load.table.name)).collect();
        let existing_tables = veilflow_connectors::names::claim(&wanted, &found.catalog.tables);
        let run = veilflow_connectors::work::run_id()?;
        for (((load, name), existing), number) in work.loads.iter().zip(wanted).zip(existing_tables).zip(0..) {
            let name = existing.map_or(name, |table| table.name.clone());
            // A table that is only passed through stays where leftovers are looked for.
            let schema = name.schema.clone().filter(|_| existing.is_none());
            let stage = TableName { schema, name: format!("{OURS}_{}_{number}", &run[..8]) };
            let placement = match existing {
                Some(existing) => survey.place_in(session, work, load, existing, stage, &found)?,
                None => {
                    let definitions = load.table.definition.as_deref().and_then(|id| parts.get(id));
                    let draft =
                        drafter.table(&load.table, definitions.map_or(&[], Vec::as_slice), &dialect.qualify(&stage));
                    let columns = load.carried().map(|column| as_created(dialect, &load.table, column)).collect();
                    TablePlacement {
                        name,
                        stage,
                        columns,
                        create: draft.create,
                        indexes: draft.indexes,
                        existing: None,
                    }
                }
            };
            survey.placements.push(placement);
        }
        survey.check_schemas(session, current_database, work)?;
        survey.list_references(work, &found, &mut drafter);
        survey.list_objects(work, &found);
        survey.list_sequences(session, work)?;
        let fresh = survey.placements.iter_mut().filter(|placement| placement.existing.is_none());
        let adapted = session.adapt(&mut fresh.map(|placement| &mut placement.create).collect::<Vec<_>>())?;
        survey.concerns.extend(adapted.into_iter().chain(drafter.warnings));
        survey.note_limits(session, current_database, work)?;
        Ok(survey)
    }

    fn place_in(
        &mut self,
        session: &mut dyn Session,
        work: &Work,
        load: &Load,
        theirs: &Table,
        stage: TableName,
        found: &Description,
    ) -> Result<TablePlacement> {
        let dialect = session.dialect();
        let name = theirs.name.clone();
        let mode = work.options.mode;
        let existing = theirs.spelled_as(&load.table);
        if found.without_transactions.contains(&name) {
            let message =
                format!("the target's table {name} has no transactions, so a failed run can leave it changed");
            self.concerns.push(Concern::warning(message, "give it an engine that has them"));
        }
        let holds_rows = !theirs.is_view && session.finds(&dialect.qualify(&name))?;
        let fills_itself = |column: &Column| {
            column.counts_up
                || column.generated_from.is_some()
                || column.native.iter().any(|native| native.default.is_some())
        };
        self.concerns.extend(
            load.conflicts_with(&existing, mode, holds_rows, |column| !column.nullable && !fills_itself(column)),
        );
        let mut mask_record = None;
        if self.has_ledger && holds_rows && mode.adds() {
            let ledger = dialect.quote(OURS);
            let key = dialect.literal(&name.to_string());
            let query = format!("SELECT key_fingerprint FROM {ledger} WHERE table_name = {key}");
            mask_record = session.texts(&query, 1)?.concat().pop();
        }
        let state = if theirs.is_view { TableState::View } else { TableState::of_table(holds_rows, mask_record) };
        self.concerns.extend(decide(work, load, &name, state).concerns);
        let column = |source_column: &Column| match existing.column_index(&source_column.name) {
            Some(index) => Column { counts_up: false, ..theirs.columns[index].clone() },
            None => as_created(dialect, &load.table, source_column),
        };
        let columns: Vec<Column> = load.carried().map(column).collect();
        let members = columns
            .iter()
            .map(|column| bare_column(dialect, column) + dialect.types.nullable)
            .collect::<Vec<_>>()
            .join(", ");
        let create = dialect.create_hidden_table(&dialect.qualify(&stage), &members);
        Ok(TablePlacement { name, stage, columns, create, indexes: Vec::new(), existing: Some(existing) })
    }

    fn check_schemas(
        &mut self,
        session: &mut dyn Session,
        current_database: &CurrentDatabase,
        work: &Work,
    ) -> Result<()> {
        let dialect = session.dialect();
        let options = &work.options;
        let mut missing: BTreeSet<String> =
            self.placements.iter().filter_map(|placement| placement.name.schema.clone()).collect();
        if let Some(schema) =
            options.schema.as_ref().filter(|schema| !dialect.has_schemas && **schema != current_database.default_schema)
        {
            let message = format!(
                "`schema: {schema}` cannot be honoured, as a target in {} is the one schema of its URL",
                dialect.title
            );
            self.concerns.push(Concern::error(message, "name it in the URL"));
        }
        if missing.is_empty() {
            return Ok(());
        }
        session.list(Listing::Schemas)?.iter().for_each(|row| _ = missing.remove(row[0].trim_end()));
        for schema in &missing {
            let help = match dialect.writing.create_schema {
                None => "create it, or set `target.schema` to one that exists",
                Some(_) if options.schema.as_ref() == Some(schema) && !options.create_schema => {
                    "create it, or set `create_schema: true` on the target"
                }
                Some(_) => continue,
            };
            self.concerns.push(Concern::error(format!("the target has no schema {schema}"), help));
        }
        self.new_schemas = missing;
        Ok(())
    }

    fn list_references(&mut self, work: &Work, found: &Description, drafter: &mut Drafter) {
        let placed: HashMap<&TableName, (&Load, &TablePlacement)> = work
            .loads
            .iter()
            .zip(&self.placements)
            .map(|(load, placement)| (&load.table.name, (load, placement)))
            .collect();
        let filled: HashMap<&TableName, &Load> = placed
            .values()
            .filter(|(_, placement)| placement.existing.is_some())
            .map(|(load, placement)| (&placement.name, *load))
            .collect();
        let mut references = Vec::new();
        for (load, placement) in
            work.loads.iter().zip(&self.placements).filter(|(_, placement)| placement.existing.is_none())
        {
            for (key, (parent, theirs)) in
                load.table.foreign_keys.iter().filter_map(|key| Some((key, placed.get(&key.parent)?)))
            {
                let spelled =
                    |name: &String| parent.position(name).map_or(name, |index| &theirs.columns[index].name).clone();
                let parent_columns = key.parent_columns.iter().map(spelled).collect();
                let key =
                    ForeignKey { parent: theirs.name.clone(), parent_columns, ..drafter.named_key(key, &load.table) };
                references.push(Reference {
                    child: placement.name.clone(),
                    is_doubtful: !key.enforced,
                    key,
                    is_new: true,
                });
            }
        }
        for (child, key) in &found.foreign_keys {
            let is_same =
                |source_key: &ForeignKey| source_key.columns.join("\0").eq_ignore_ascii_case(&key.columns.join("\0"));
            let is_doubtful = filled.get(child).is_some_and(|load| {
                load.table.foreign_keys.iter().any(|source_key| {
                    is_same(source_key) && !source_key.enforced && placed.contains_key(&source_key.parent)
                })
            });
            if filled.contains_key(child)
                || filled.contains_key(&key.parent) && work.options.mode != veilflow_connectors::Mode::Append
            {
                references.push(Reference { child: child.clone(), key: key.clone(), is_new: false, is_doubtful });
            }
        }
        self.references = references;
    }

    fn list_objects(&mut self, work: &Work, found: &Description) {
        let tables: HashMap<&str, (&Load, &TablePlacement)> = (work.loads.iter().zip(&self.placements))
            .filter_map(|(load, placement)| Some((load.table.definition.as_deref()?, (load, placement))))
            .collect();
        let mut all = work.definitions.clone();
        let left_out = all.leave_out(|all, definition| {
            let mut named =
                definition.needs.iter().filter(|_| definition.kind >= Kind::View || definition.kind.is_routine());
            named.find_map(|need| {
                let (load, placement) = tables.get(need.on.as_str())?;
                let defined = all.find(&need.on)?;
                let is_renamed =
                    |name: &String| load.table.defined_as(name).is_some_and(|column| column.renamed_from.is_some());
                (placement.name.name != defined.name || need.column.iter().any(is_renamed))
                    .then(|| format!("the {defined} or a column of it has another name in the target"))
            })
        });
        self.concerns.extend(veilflow_connectors::warn_of(&left_out));
        let is_missing = |definition: &&Definition| match definition.kind {
            Kind::View => best_match(&definition.name, found.catalog.tables.iter(), |table| &table.name.name).is_none(),
            Kind::Trigger => definition
                .owner
                .iter()
                .filter_map(|id| tables.get(id.as_str()))
                .all(|(_, placement)| placement.existing.is_none()),
            kind => kind.is_routine(),
        };
        self.objects = all.iter().filter(is_missing).cloned().collect();
    }

    fn list_sequences(&mut self, session: &mut dyn Session, work: &Work) -> Result<()> {
        let dialect = session.dialect();
        let sequences = work
            .definitions
            .iter()
            .filter(|definition| definition.kind == Kind::Sequence && definition.system == dialect.system);
        if dialect.writing.advance_sequence.is_none() {
            let reason = format!("{} has no sequences, nor defaults that draw on one", dialect.title);
            self.concerns.extend(veilflow_connectors::warn_of(
                &sequences.map(|sequence| (sequence.clone(), reason.clone())).collect::<Vec<_>>(),
            ));
            return Ok(());
        }
        let existing_ids = session.routines()?;
        self.sequences = sequences.map(|sequence| (sequence.clone(), !existing_ids.contains(&sequence.id))).collect();
        Ok(())
    }

    /// Warns of what this system does otherwise than is promised.
    fn note_limits(
        &mut self,
        session: &mut dyn Session,
        current_database: &CurrentDatabase,
        work: &Work,
    ) -> Result<()> {
        let dialect = session.dialect();
        let filled: HashSet<&TableName> =
            self.placements.iter().filter_map(|placement| Some(&placement.existing.as_ref()?.name)).collect();
        if !filled.is_empty() {
            match session.triggers(&filled, current_database)? {
                Some(triggers) => self.triggers = triggers,
                None if !dialect.enforces_keys() => {}
                None => self.concerns.push(Concern::warning(
                    format!(
                        "triggers cannot be turned off in {}, and any on the target's tables will fire",
                        dialect.title
                    ),
                    "disable them for the run",
                )),
            }
        }
        let is_text = |column: &Column| {
            column.native_in(dialect.system).is_none()
                && matches!(column.ty, veilflow_connectors::Type::Text { .. } | veilflow_connectors::Type::Bytes { .. })
        };
        if dialect.writing.empty_is_null && work.loads.iter().flat_map(Load::carried).any(is_text) {
            let message = format!("{} has no empty text or bytes, so any such value becomes NULL", dialect.title);
            self.concerns.push(Concern::warning(message, "in a NOT NULL column it fails the run"));
        }
        Ok(())
    }
}
