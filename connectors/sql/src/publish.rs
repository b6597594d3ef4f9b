//! Commits a run: renames the new tables into place, then loads the existing tables in a single transaction.

use veilflow_connectors::schema::flat::{foreign_key_label, relation_key};
use veilflow_connectors::schema::{Part, RECORD_TABLE, RecordUpdate};
use veilflow_connectors::work::duplicate_key_error;
use veilflow_connectors::{
    CommitOutcome, Definition, DefinitionKind, Diagnostic, Error, LoadCounts, Mode, Result, TableName, TargetWork,
    TransactionStep, Type, failpoint,
};

use crate::catalog::INTERNAL_TABLE_PREFIX;
use crate::ddl::{foreign_key, is_identity};
use crate::journal::{self, Entry, Toggle};
use crate::load_plan::{LoadPlan, PlannedForeignKey, TablePlacement};
use crate::{
    CurrentDatabase, DatabaseMetadata, Dialect, ForeignKeyHandling, Session, UpdateSyntax, duplicate_keys_sql, transfer,
};

pub struct Publisher<'a> {
    pub session: &'a mut dyn Session,
    pub plan: &'a LoadPlan,
    pub work: &'a TargetWork,
}

impl Publisher<'_> {
    /// Does the steps for a table that do not depend on any other table.
    pub fn seal(&mut self, index: usize) -> Result<()> {
        let dialect = self.session.dialect();
        let load = &self.work.loads[index];
        let placement = &self.plan.placements[index];
        let stage = dialect.qualify(&placement.stage);
        let mode = self.work.options.mode;
        for column in placement.columns.iter().filter(|column| column.ty == Type::Json) {
            let sql = dialect.write_dialect.parse_json.map(|parse| parse(&stage, &dialect.quote(&column.name)));
            sql.iter().try_for_each(|sql| self.session.execute(sql))?;
        }
        let recompute =
            transfer::recompute_statement(dialect, &stage, &load.table).filter(|_| placement.existing.is_none());
        let mut statements = recompute.iter().chain(&placement.indexes);
        self.session.in_client_zone(|session| statements.try_for_each(|sql| session.execute(sql)))?;
        if placement.existing.is_some() {
            if mode.updates()
                && dialect.write_dialect.has_indexes
                && matches!(dialect.write_dialect.update, UpdateSyntax::Subqueries)
            {
                let name = dialect.quote(&format!("{}_key", placement.stage.name));
                let key = transfer::match_key(dialect, load, placement, mode);
                self.session.execute(&format!("CREATE INDEX {name} ON {stage} ({})", key.join(", ")))?;
            }
            return transfer::check_duplicate_keys(self.session, load, placement, mode);
        }
        if !dialect.enforces_keys() {
            for key in load.table.keys().filter(|key| !key.indirect) {
                let quoted: Vec<String> = key.columns.iter().map(|name| dialect.quote(name)).collect();
                if load.may_have_duplicate_keys(&load.table, &key.columns)
                    && self.session.has_any_row(&duplicate_keys_sql(&stage, &quoted))?
                {
                    return Err(duplicate_key_error(&load.table.name, &key.columns));
                }
            }
        }
        self.restart_identity(index, &placement.stage)
    }

    /// Restarts each identity column after both its greatest value and the source's last value.
    fn restart_identity(&mut self, index: usize, table: &TableName) -> Result<()> {
        let dialect = self.session.dialect();
        let load = &self.work.loads[index];
        let placement = &self.plan.placements[index];
        let Some(restart) = dialect.write_dialect.restart else { return Ok(()) };
        for (source_column, target_column) in load.carried().zip(&placement.columns) {
            let counts_up = match &placement.existing {
                Some(existing) => {
                    existing.column_index(&source_column.name).is_some_and(|index| existing.columns[index].counts_up)
                }
                None => is_identity(dialect, &load.table, source_column),
            };
            if !counts_up {
                continue;
            }
            let table = dialect.qualify(table);
            let column = dialect.quote(&target_column.name);
            let greatest = self.session.number(&format!("SELECT max({column}) FROM {table}"))?;
            let Some(last) = greatest.max(source_column.last_sequence_value.map(Into::into)).filter(|last| *last > 0)
            else {
                continue;
            };
            self.session.execute(&restart(dialect, &table, &column, (last + 1).min(u64::MAX.into())))?;
        }
        Ok(())
    }

    /// Advances each sequence to the source's position, and past the masked values of the columns that it fills.
    fn advance_sequences(&mut self) -> Result<()> {
        let dialect = self.session.dialect();
        let work = self.work;
        let Some(advance) = dialect.write_dialect.advance_sequence else { return Ok(()) };
        for (sequence, _) in &self.plan.sequences {
            let Some(position) = sequence.position else { continue };
            let name = dialect.quote(&sequence.name);
            self.session.execute(&advance(&name, position.value.into(), false))?;
            for (load, placement) in work.loads.iter().zip(&self.plan.placements) {
                let table = load.table.definition.iter().filter_map(|id| work.definitions.find(id));
                let needs = table.flat_map(|table| &table.needs).filter(|need| need.on == sequence.id);
                let columns = needs.filter_map(|need| load.table.defined_as(need.for_column.as_ref()?));
                for column in columns.filter(|column| column.is_masked && matches!(column.ty, Type::Integer { .. })) {
                    let aggregate = if position.step < 0 { "min" } else { "max" };
                    let column = dialect.quote(&column.name);
                    let sql = format!("SELECT {aggregate}({column}) FROM {}", dialect.qualify(&placement.name));
                    if let Some(last) = self.session.number(&sql)? {
                        self.session.execute(&advance(&name, last, true))?;
                    }
                }
            }
        }
        Ok(())
    }

    /// `rows` is the number of staged rows of each table.
    pub fn publish(mut self, rows: &[u64]) -> Result<CommitOutcome> {
        let dialect = self.session.dialect();
        let plan = self.plan;
        let mut warnings = Vec::new();
        plan.confirm(self.session, self.work)?;
        for part in plan.migration.additions.values().flatten() {
            let outcome = part.statements.iter().try_for_each(|sql| self.session.execute(sql));
            outcome.map_err(|error| error.within(format_args!("cannot add the {}", part.label)))?;
        }
        self.create_bookkeeping_tables()?;
        let existing_tables = plan.existing_tables();
        let swaps = plan.migration.removes_anything();
        let (after_load, before_load): (Vec<_>, Vec<_>) = plan.references.iter().partition(|reference| {
            existing_tables.contains(&reference.key.parent)
                || if swaps { existing_tables.contains(&reference.child) } else { !reference.is_new }
        });
        if swaps {
            for reference in before_load.into_iter().filter(|reference| !reference.may_have_orphans) {
                self.check_orphans(reference, true, &mut warnings)?;
            }
            failpoint("swapping")?;
            self.swap(rows, existing_tables.is_empty() && self.work.options.after.is_empty(), &mut warnings)?;
        } else {
            self.rename_new_tables(rows)?;
            self.link_new_tables(&before_load, &mut warnings)?;
            self.create_objects(&mut warnings)?;
        }
        let record_update = self.record_update()?;
        self.disable_triggers_and_keys()?;
        if plan.has_ledger && self.work.options.mode == Mode::Replace {
            // If the commit fails, these tables may have rows of either key, so no key may add to them.
            for table in &plan.without_transactions {
                let ledger = dialect.quote(INTERNAL_TABLE_PREFIX);
                let name = dialect.literal(&table.to_string());
                let forget = format!("UPDATE {ledger} SET key_fingerprint = 'unknown' WHERE table_name = {name}");
                self.session.execute(&forget)?;
            }
        }
        failpoint("moving")?;
        let work = self.work;
        let mut keys_to_add = Vec::new();
        let tallies = self.session.in_open_transaction(|session| {
            let mut publisher = Publisher { session, plan, work };
            let tallies = publisher.load_existing_tables(rows)?;
            for reference in after_load {
                keys_to_add.extend(
                    (publisher.check_orphans(reference, false, &mut warnings)? && reference.is_new && !swaps)
                        .then_some(reference),
                );
            }
            publisher.finish(&record_update).map(|()| tallies)
        })?;
        self.session.transact(TransactionStep::Commit).map_err(Error::at_commit)?;
        // The rows are committed, so later failures can only be reported as warnings.
        let mut failures = Vec::from_iter(self.session.run_all(dialect.write_dialect.settings).err());
        failures.extend(keys_to_add.into_iter().filter_map(|reference| self.add_key(reference, &mut warnings).err()));
        for (index, placement) in plan.placements.iter().enumerate() {
            if placement.existing.is_some()
                && let Err(error) = self.restart_identity(index, &placement.name)
            {
                failures.push(error.in_table(&placement.name));
            }
        }
        failures.extend(self.advance_sequences().err());
        failures.extend(self.drop_swapped_tables(&mut warnings).err());
        warnings.extend(
            failures.into_iter().map(|error| Diagnostic::warning(format!("after the commit: {error}"), error.help)),
        );
        Ok(CommitOutcome { load_counts: tallies, warnings })
    }

    fn create_bookkeeping_tables(&mut self) -> Result<()> {
        let dialect = self.session.dialect();
        let varchar = |length| dialect.types.varchar(length);
        let needs_ledger = self.work.stamp.key_fingerprint.is_some() && !self.plan.has_ledger;
        let needs_record =
            !self.plan.has_record && self.plan.migration.alters_target(&self.plan.migration.keys_to_make());
        let tables = [
            (
                needs_ledger,
                INTERNAL_TABLE_PREFIX,
                format!("table_name {}, key_fingerprint {}", varchar(600), varchar(64)),
            ),
            (
                needs_record,
                RECORD_TABLE,
                format!("object_key {}{}, entry {}", varchar(600), dialect.types.exact_collation, dialect.types.text),
            ),
        ];
        for (_, name, columns) in tables.into_iter().filter(|(is_needed, ..)| *is_needed) {
            let name = dialect.quote(name);
            journal::write(self.session, &[Entry::with_undo(format!("DROP TABLE {name}"))])?;
            self.session.execute(&dialect.create_hidden_table(&name, &columns))?;
        }
        Ok(())
    }

    fn record_update(&mut self) -> Result<RecordUpdate> {
        let migration = &self.plan.migration;
        let created = migration.keys_to_make();
        let mut after = Vec::new();
        if migration.alters_target(&created) {
            let current_database = CurrentDatabase::of(self.session)?;
            let catalog = DatabaseMetadata::read(self.session, &current_database)?.catalog;
            after = crate::migration::outlines(self.session, &catalog)?.0;
        }
        // Some foreign keys are added only after the commit.
        for reference in self.plan.references.iter().filter(|reference| reference.is_new) {
            let label = foreign_key_label(&reference.key);
            let child = after.iter_mut().find(|outline| outline.key == relation_key(&reference.child.name));
            if let Some(child) = child.filter(|child| child.part(&label).is_none()) {
                child.parts.push(Part { label, ..Part::default() });
            }
        }
        Ok(migration.record_update(&created, Some(&after)))
    }

    /// Renaming back fails while the stage still exists, so the undo never harms another table with that name.
    pub(crate) fn undo_of_new_table(&self, placement: &TablePlacement, rows: u64) -> Entry {
        let dialect = self.session.dialect();
        let columns = dialect.list(placement.columns.iter().map(|column| &column.name));
        let from = format!("(SELECT {columns} FROM {}) t", dialect.qualify(&placement.name));
        Entry {
            table: Some(placement.name.clone()),
            contents: Some((from, self.work.options.mode.count_outcome(rows, 0).inserted)),
            ..Entry::with_undo((dialect.write_dialect.rename)(dialect, &placement.name, &placement.stage))
        }
    }

    fn rename_new_tables(&mut self, rows: &[u64]) -> Result<()> {
        let dialect = self.session.dialect();
        let new = || self.plan.placements.iter().zip(rows).filter(|(placement, _)| placement.existing.is_none());
        let undo_entries: Vec<Entry> =
            new().map(|(placement, &rows)| self.undo_of_new_table(placement, rows)).collect();
        journal::write(self.session, &undo_entries)?;
        new().try_for_each(|(TablePlacement { stage, name, .. }, _)| {
            self.session
                .execute(&(dialect.write_dialect.rename)(dialect, stage, name))
                .map_err(|error| error.in_table(name))
        })
    }

    fn link_new_tables(&mut self, references: &[&PlannedForeignKey], warnings: &mut Vec<Diagnostic>) -> Result<()> {
        let dialect = self.session.dialect();
        let drops = references.iter().map(|reference| Entry::with_undo(self.add_and_drop(reference)[1].clone()));
        let drops: Vec<Entry> =
            drops.filter(|_| !matches!(dialect.write_dialect.keys, ForeignKeyHandling::OffForSession(_))).collect();
        journal::write(self.session, &drops)?;
        for reference in references {
            let skips_check = reference.may_have_orphans && dialect.accepts_orphans();
            if skips_check || self.check_orphans(reference, false, warnings)? {
                self.add_key(reference, warnings)?;
            }
        }
        Ok(())
    }

    fn add_and_drop(&self, reference: &PlannedForeignKey) -> [String; 2] {
        foreign_key(self.session.dialect(), &self.session.dialect().qualify(&reference.child), &reference.key)
    }

    /// Checks a foreign key for orphans, and returns whether the target can have the key. Fails if the run would
    /// violate it. With `is_staged`, the new tables still have their hidden names.
    fn check_orphans(
        &mut self,
        reference: &PlannedForeignKey,
        is_staged: bool,
        warnings: &mut Vec<Diagnostic>,
    ) -> Result<bool> {
        let dialect = self.session.dialect();
        let PlannedForeignKey { child, key, .. } = reference;
        let columns = key.columns.iter().map(|name| dialect.quote(name));
        let pairs = columns.zip(key.parent_columns.iter().map(|name| dialect.quote(name)));
        let not_null: String = pairs.clone().map(|(column, _)| format!("c.{column} IS NOT NULL AND ")).collect();
        let on: Vec<_> = pairs.map(|(column, parent_column)| format!("p.{parent_column} = c.{column}")).collect();
        let on = on.join(" AND ");
        let stage =
            |name: &TableName| self.plan.placements.iter().find(|placement| is_staged && placement.name == *name);
        let [table, parent] =
            [child, &key.parent].map(|name| dialect.qualify(stage(name).map_or(name, |placement| &placement.stage)));
        let from = format!("{table} c WHERE {not_null}NOT EXISTS (SELECT 1 FROM {parent} p WHERE {on})");
        let orphans = self.session.count(&from)?;
        let message =
            format!("{orphans} rows of {child} ({}) have no parent in {}", key.columns.join(", "), key.parent);
        match orphans {
            0 => return Ok(true),
            _ if reference.may_have_orphans && dialect.accepts_orphans() => {
                warnings.push(Diagnostic::warning(message, "correct the source"))
            }
            _ if reference.may_have_orphans && reference.is_new => warnings
                .push(Diagnostic::warning(format!("{message}, so that foreign key is left out"), "correct the source")),
            _ => return Err(Error::new(message, "copy the rows that they refer to, or add that table to the flow")),
        }
        Ok(dialect.accepts_orphans())
    }

    /// A key that the system rejects, such as one with a second cascade path, causes a warning instead of failing the
    /// run.
    fn add_key(&mut self, reference: &PlannedForeignKey, warnings: &mut Vec<Diagnostic>) -> Result<()> {
        let [add, _] = self.add_and_drop(reference);
        let what = format_args!("the foreign key from {} to {}", reference.child, reference.key.parent);
        warn_on_failure(self.session.execute(&add), what, warnings)
    }

    fn create_objects(&mut self, warnings: &mut Vec<Diagnostic>) -> Result<()> {
        let dialect = self.session.dialect();
        let existing_ids = self.session.routines()?;
        let objects = self.plan.objects.iter().filter(|object| !existing_ids.contains(&object.id));
        // Triggers get no undo entry: a trigger is dropped with its table, and another table may have one of the same
        // name.
        let drops = objects.clone().filter(|object| object.kind != DefinitionKind::Trigger);
        let drops = drops.map(|object| Entry::with_undo(drop_statement(dialect, object)));
        journal::write(self.session, &drops.collect::<Vec<_>>())?;
        for object in objects {
            let outcome = object.statements.iter().try_for_each(|sql| self.session.execute(sql));
            warn_on_failure(outcome, format_args!("the {object}"), warnings)?;
            self.session.run_all(dialect.write_dialect.settings)?;
        }
        Ok(())
    }

    /// Disables the triggers and foreign keys of the existing tables, until the journal is replayed.
    fn disable_triggers_and_keys(&mut self) -> Result<()> {
        let dialect = self.session.dialect();
        let key_toggle = |reference: &PlannedForeignKey| {
            let [on, off] = match dialect.write_dialect.keys {
                ForeignKeyHandling::Disabled { disable, enable } => {
                    let key = dialect.quote(reference.key.name.as_deref().unwrap_or_default());
                    [enable, disable].map(|statement| statement(&dialect.qualify(&reference.child), &key))
                }
                ForeignKeyHandling::Dropped => self.add_and_drop(reference),
                _ => return None,
            };
            Some(Toggle { off: vec![off], on: vec![on], redefined: None })
        };
        let keys = self.plan.references.iter().filter(|reference| !reference.is_new).filter_map(key_toggle);
        let toggles = self.plan.triggers.iter().cloned().chain(keys);
        let entries: Vec<Entry> =
            toggles.map(|toggle| Entry { toggle, outlives_commit: true, ..Entry::default() }).collect();
        journal::write(self.session, &entries)?;
        entries.iter().flat_map(|entry| &entry.toggle.off).try_for_each(|sql| self.session.execute(sql))
    }

    fn load_existing_tables(&mut self, rows: &[u64]) -> Result<Vec<LoadCounts>> {
        let mode = self.work.options.mode;
        let tables = self.work.loads.iter().zip(&self.plan.placements);
        let tallies = tables.zip(rows).map(|((load, placement), &rows)| match &placement.existing {
            Some(existing) => transfer::transfer(self.session, load, placement, existing, mode, rows)
                .map_err(|error| error.in_table(&placement.name)),
            None => Ok(mode.count_outcome(rows, 0)),
        });
        tallies.collect()
    }

    /// The statements that store the mask records and the record of the schema, and that mark the run as committed.
    pub(crate) fn closing_statements(&self, record_update: &RecordUpdate) -> Vec<String> {
        let dialect = self.session.dialect();
        let record = self.work.stamp.mask_record();
        let ledger = dialect.quote(INTERNAL_TABLE_PREFIX);
        let mut statements = record_update.statements(&dialect.quote(RECORD_TABLE), |text| dialect.literal(text));
        for placement in &self.plan.placements {
            let name = dialect.literal(&placement.name.to_string());
            if record.is_some() || self.plan.has_ledger && !self.work.options.mode.adds() {
                statements.push(format!("DELETE FROM {ledger} WHERE table_name = {name}"));
            }
            statements.extend(
                record
                    .as_ref()
                    .map(|record| format!("INSERT INTO {ledger} VALUES ({name}, {})", dialect.literal(record))),
            );
        }
        statements.push(journal::commit_statement(dialect));
        statements
    }

    /// Stores the records, and runs the flow's `after` statements.
    fn finish(&mut self, record_update: &RecordUpdate) -> Result<()> {
        let dialect = self.session.dialect();
        self.closing_statements(record_update).iter().try_for_each(|sql| self.session.execute(sql))?;
        if let ForeignKeyHandling::OffForSession(turn_on) = dialect.write_dialect.keys {
            self.session.execute(turn_on)?;
        }
        for (sql, number) in self.work.options.after.iter().zip(1..) {
            let outcome = self.session.in_client_zone(|session| session.execute(sql));
            outcome.map_err(|error| error.within(format_args!("statement {number} of `after`")))?;
        }
        failpoint("committing")
    }
}

/// The statement that drops a view, a routine, a sequence or a trigger.
pub fn drop_statement(dialect: &Dialect, object: &Definition) -> String {
    let kind =
        if object.kind == DefinitionKind::View { "view" } else { object.id.split(' ').next().unwrap_or_default() };
    format!("DROP {kind} {}", dialect.quote(&object.name))
}

pub fn warn_on_failure(outcome: Result<()>, what: std::fmt::Arguments, warnings: &mut Vec<Diagnostic>) -> Result<()> {
    match outcome {
        Err(error) if !error.is_transient => {
            warnings.push(Diagnostic::warning(format!("{what} is left out: {error}"), "create it in `target.after`"));
            Ok(())
        }
        outcome => outcome,
    }
}
