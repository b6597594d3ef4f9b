//! Gives new tables their names, and then fills those that exist in the one transaction that commits the run.

use std::collections::HashSet;

use veilflow_connectors::work::repeated_key;
use veilflow_connectors::{
    Committed, Concern, Error, Kind, Mode, Result, TableName, Tally, TransactionStep, Type, Work, failpoint,
};

use crate::catalog::OURS;
use crate::ddl::{foreign_key, is_identity};
use crate::journal::{
    Entry, Toggle, {self},
};
use crate::load_plan::{LoadPlan, Reference};
use crate::{Keys, Session, Update, repeats, transfer};

pub struct Publisher<'a> {
    pub session: &'a mut dyn Session,
    pub survey: &'a LoadPlan,
    pub work: &'a Work,
}

impl Publisher<'_> {
    /// Does all for a table that needs its own rows alone.
    pub fn seal(&mut self, index: usize) -> Result<()> {
        let dialect = self.session.dialect();
        let load = &self.work.loads[index];
        let placement = &self.survey.placements[index];
        let stage = dialect.qualify(&placement.stage);
        let mode = self.work.options.mode;
        for column in placement.columns.iter().filter(|column| column.ty == Type::Json) {
            let sql = dialect.writing.parse_json.map(|parse| parse(&stage, &dialect.quote(&column.name)));
            sql.iter().try_for_each(|sql| self.session.execute(sql))?;
        }
        let recompute = transfer::recomputation(dialect, &stage, &load.table).filter(|_| placement.existing.is_none());
        let mut statements = recompute.iter().chain(&placement.indexes);
        self.session.in_client_zone(|session| statements.try_for_each(|sql| session.execute(sql)))?;
        if placement.existing.is_some() {
            if mode.updates() && dialect.writing.has_indexes && matches!(dialect.writing.update, Update::Subqueries) {
                let name = dialect.quote(&format!("{}_key", placement.stage.name));
                let key = transfer::key(dialect, load, placement, mode);
                self.session.execute(&format!("CREATE INDEX {name} ON {stage} ({})", key.join(", ")))?;
            }
            return transfer::check_repeats(self.session, load, placement, mode);
        }
        for key in load.table.keys().filter(|key| !dialect.enforces_keys() && !key.indirect) {
            let quoted: Vec<String> = key.columns.iter().map(|name| dialect.quote(name)).collect();
            if load.may_repeat(&load.table, &key.columns) && self.session.finds(&repeats(&stage, &quoted))? {
                return Err(repeated_key(&load.table.name, &key.columns));
            }
        }
        self.restart(index, &placement.stage)
    }

    /// Has a column that counts up go on after its greatest value, and after the source's last.
    fn restart(&mut self, index: usize, table: &TableName) -> Result<()> {
        let dialect = self.session.dialect();
        let load = &self.work.loads[index];
        let placement = &self.survey.placements[index];
        let Some(restart) = dialect.writing.restart else { return Ok(()) };
        for (source_column, theirs) in load.carried().zip(&placement.columns) {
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
            let column = dialect.quote(&theirs.name);
            let greatest = self.session.number(&format!("SELECT max({column}) FROM {table}"))?;
            let Some(last) = greatest.max(source_column.last_count.map(Into::into)).filter(|last| *last > 0) else {
                continue;
            };
            self.session.execute(&restart(dialect, &table, &column, (last + 1).min(u64::MAX.into())))?;
        }
        Ok(())
    }

    /// Has each sequence go on from where the source's is, and after the masked values of the columns that it fills.
    fn advance_sequences(&mut self) -> Result<()> {
        let dialect = self.session.dialect();
        let work = self.work;
        let Some(advance) = dialect.writing.advance_sequence else { return Ok(()) };
        for (sequence, _) in &self.survey.sequences {
            let (name, Some(position)) = (dialect.quote(&sequence.name), sequence.position) else { continue };
            self.session.execute(&advance(&name, position.value.into(), false))?;
            for (load, placement) in work.loads.iter().zip(&self.survey.placements) {
                let table = load.table.definition.iter().filter_map(|id| work.definitions.find(id));
                let needs = table.flat_map(|table| &table.needs).filter(|need| need.on == sequence.id);
                let columns = needs.filter_map(|need| load.table.defined_as(need.for_column.as_ref()?));
                for column in columns.filter(|column| column.is_masked && matches!(column.ty, Type::Integer { .. })) {
                    let end = if position.step < 0 { "min" } else { "max" };
                    let sql = format!(
                        "SELECT {end}({}) FROM {}",
                        dialect.quote(&column.name),
                        dialect.qualify(&placement.name)
                    );
                    if let Some(last) = self.session.number(&sql)? {
                        self.session.execute(&advance(&name, last, true))?;
                    }
                }
            }
        }
        Ok(())
    }

    /// `rows` has how many were staged for each table.
    pub fn publish(mut self, rows: &[u64]) -> Result<Committed> {
        let dialect = self.session.dialect();
        let survey = self.survey;
        let mut warnings = Vec::new();
        self.name_new_tables()?;
        let filled: HashSet<&TableName> = survey
            .placements
            .iter()
            .filter(|placement| placement.existing.is_some())
            .map(|placement| &placement.name)
            .collect();
        let (late, early): (Vec<_>, Vec<_>) =
            survey.references.iter().partition(|reference| !reference.is_new || filled.contains(&reference.key.parent));
        let drops = early.iter().map(|reference| Entry::undoing(self.statements(reference)[1].clone()));
        let drops: Vec<Entry> = drops.filter(|_| !matches!(dialect.writing.keys, Keys::OffForSession(_))).collect();
        journal::write(self.session, &drops)?;
        for reference in early {
            let is_waved_through = reference.is_doubtful && self.takes_broken_keys();
            if is_waved_through || self.holds(reference, &mut warnings)? {
                self.add_key(reference, &mut warnings)?;
            }
        }
        self.create_objects(&mut warnings)?;
        self.suspend()?;
        if self.work.stamp.key_fingerprint.is_some() && !survey.has_ledger {
            let columns =
                format!("table_name {}, key_fingerprint {}", dialect.types.varchar(600), dialect.types.varchar(64));
            journal::write(self.session, &[Entry::undoing(format!("DROP TABLE {}", dialect.quote(OURS)))])?;
            self.session.execute(&dialect.create_hidden_table(&dialect.quote(OURS), &columns))?;
        }
        failpoint("moving")?;
        let work = self.work;
        let mut sound = Vec::new();
        let tallies = self.session.uncommitted(|session| {
            let mut inside = Publisher { session, survey, work };
            let tallies = inside.fill(rows)?;
            for reference in late {
                sound.extend((inside.holds(reference, &mut warnings)? && reference.is_new).then_some(reference));
            }
            inside.finish().map(|()| tallies)
        })?;
        self.session.transact(TransactionStep::Commit).map_err(Error::at_commit)?;
        // The rows are in, so what fails from here on can only be told.
        let mut failures = Vec::from_iter(self.session.run_all(dialect.writing.settings).err());
        failures.extend(sound.into_iter().filter_map(|reference| self.add_key(reference, &mut warnings).err()));
        for (index, placement) in
            survey.placements.iter().enumerate().filter(|(_, placement)| placement.existing.is_some())
        {
            failures.extend(self.restart(index, &placement.name).err().map(|error| error.in_table(&placement.name)));
        }
        failures.extend(self.advance_sequences().err());
        warnings.extend(
            failures.into_iter().map(|error| Concern::warning(format!("after the commit: {error}"), error.help)),
        );
        Ok(Committed { tallies, warnings })
    }

    fn name_new_tables(&mut self) -> Result<()> {
        let dialect = self.session.dialect();
        let rename = |from, to| (dialect.writing.rename)(dialect, from, to);
        let new = || self.survey.placements.iter().filter(|placement| placement.existing.is_none());
        // To rename it back fails while the stage is there, and so never harms another table of that name.
        let undoing = new().map(|placement| Entry {
            table: Some(placement.name.clone()),
            ..Entry::undoing(rename(&placement.name, &placement.stage))
        });
        journal::write(self.session, &undoing.collect::<Vec<_>>())?;
        new().try_for_each(|placement| {
            self.session
                .execute(&rename(&placement.stage, &placement.name))
                .map_err(|error| error.in_table(&placement.name))
        })
    }

    fn statements(&self, reference: &Reference) -> [String; 2] {
        foreign_key(self.session.dialect(), &self.session.dialect().qualify(&reference.child), &reference.key)
    }

    fn takes_broken_keys(&self) -> bool {
        matches!(self.session.dialect().writing.keys, Keys::OffForSession(_) | Keys::Unenforced)
    }

    /// Whether the key can stand. It fails if the run would break it.
    fn holds(&mut self, reference: &Reference, warnings: &mut Vec<Concern>) -> Result<bool> {
        let dialect = self.session.dialect();
        let Reference { child, key, .. } = reference;
        let pairs = || {
            key.columns
                .iter()
                .zip(&key.parent_columns)
                .map(|(child_column, other)| (dialect.quote(child_column), dialect.quote(other)))
        };
        let filled: String = pairs().map(|(child_column, _)| format!("c.{child_column} IS NOT NULL AND ")).collect();
        let on = pairs()
            .map(|(child_column, other)| format!("p.{other} = c.{child_column}"))
            .collect::<Vec<_>>()
            .join(" AND ");
        let table = dialect.qualify(child);
        let parent = dialect.qualify(&key.parent);
        let orphans =
            self.session.count(&format!("{table} c WHERE {filled}NOT EXISTS (SELECT 1 FROM {parent} p WHERE {on})"))?;
        let message =
            format!("{orphans} rows of {child} ({}) have no parent in {}", key.columns.join(", "), key.parent);
        match orphans {
            0 => return Ok(true),
            _ if reference.is_doubtful && self.takes_broken_keys() => {
                warnings.push(Concern::warning(message, "correct the source"))
            }
            _ if reference.is_doubtful && reference.is_new => warnings
                .push(Concern::warning(format!("{message}, so that foreign key is left out"), "correct the source")),
            _ => return Err(Error::new(message, "copy the rows that they refer to, or add that table to the flow")),
        }
        Ok(self.takes_broken_keys())
    }

    /// A key that the system cannot have, such as a second path of cascades, costs a warning and not the run.
    fn add_key(&mut self, reference: &Reference, warnings: &mut Vec<Concern>) -> Result<()> {
        let [add, _] = self.statements(reference);
        let what = format_args!("the foreign key from {} to {}", reference.child, reference.key.parent);
        tolerate(self.session.execute(&add), what, warnings)
    }

    fn create_objects(&mut self, warnings: &mut Vec<Concern>) -> Result<()> {
        let dialect = self.session.dialect();
        let existing_ids = self.session.routines()?;
        let objects = self.survey.objects.iter().filter(|object| !existing_ids.contains(&object.id));
        let drops = objects.clone().map(|object| {
            let kind = if object.kind == Kind::View { "view" } else { object.id.split(' ').next().unwrap_or_default() };
            Entry::undoing(format!("DROP {kind} {}", dialect.quote(&object.name)))
        });
        // A trigger goes with its table, and its name may be that of another table's.
        let drops =
            drops.zip(objects.clone()).filter(|(_, object)| object.kind != Kind::Trigger).map(|(entry, _)| entry);
        journal::write(self.session, &drops.collect::<Vec<_>>())?;
        for object in objects {
            tolerate(
                object.statements.iter().try_for_each(|sql| self.session.execute(sql)),
                format_args!("the {object}"),
                warnings,
            )?;
            self.session.run_all(dialect.writing.settings)?;
        }
        Ok(())
    }

    /// Turns off the triggers and foreign keys of the tables that exist, until the journal is settled.
    fn suspend(&mut self) -> Result<()> {
        let dialect = self.session.dialect();
        let of_key = |reference: &Reference| {
            let [on, off] = match dialect.writing.keys {
                Keys::Disabled { disable, enable } => {
                    let key = dialect.quote(reference.key.name.as_deref().unwrap_or_default());
                    [enable, disable].map(|statement| statement(&dialect.qualify(&reference.child), &key))
                }
                Keys::Dropped => self.statements(reference),
                _ => return None,
            };
            Some(Toggle { off: vec![off], on: vec![on] })
        };
        let keys = self.survey.references.iter().filter(|reference| !reference.is_new).filter_map(of_key);
        let toggles = self.survey.triggers.iter().cloned().chain(keys);
        let entries: Vec<Entry> = toggles.map(|toggle| Entry { toggle, outlives_commit: true, table: None }).collect();
        journal::write(self.session, &entries)?;
        entries.iter().flat_map(|entry| &entry.toggle.off).try_for_each(|sql| self.session.execute(sql))
    }

    fn fill(&mut self, rows: &[u64]) -> Result<Vec<Tally>> {
        let mode = self.work.options.mode;
        let tables = self.work.loads.iter().zip(&self.survey.placements);
        let tallies = tables.zip(rows).map(|((load, placement), &rows)| match &placement.existing {
            Some(existing) => transfer::transfer(self.session, load, placement, existing, mode, rows)
                .map_err(|error| error.in_table(&placement.name)),
            None => Ok(mode.tally(rows, 0)),
        });
        tallies.collect()
    }

    /// Records the key, and runs the flow's own statements.
    fn finish(&mut self) -> Result<()> {
        let dialect = self.session.dialect();
        let fingerprint = self.work.stamp.mask_record();
        let is_afresh = matches!(self.work.options.mode, Mode::Create | Mode::Replace);
        for placement in &self.survey.placements {
            let ledger = dialect.quote(OURS);
            let name = dialect.literal(&placement.name.to_string());
            if self.survey.has_ledger && (is_afresh || fingerprint.is_some()) {
                self.session.execute(&format!("DELETE FROM {ledger} WHERE table_name = {name}"))?;
            }
            if let Some(fingerprint) = &fingerprint {
                self.session
                    .execute(&format!("INSERT INTO {ledger} VALUES ({name}, {})", dialect.literal(fingerprint)))?;
            }
        }
        journal::commit(self.session)?;
        if let Keys::OffForSession(turn_on) = dialect.writing.keys {
            self.session.execute(turn_on)?;
        }
        for (sql, number) in self.work.options.after.iter().zip(1..) {
            let outcome = self.session.in_client_zone(|session| session.execute(sql));
            outcome.map_err(|error| error.within(format_args!("statement {number} of `after`")))?;
        }
        failpoint("committing")
    }
}

fn tolerate(outcome: Result<()>, what: std::fmt::Arguments, warnings: &mut Vec<Concern>) -> Result<()> {
    match outcome {
        Err(error) if !error.is_transient => {
            warnings.push(Concern::warning(format!("{what} is left out: {error}"), "make it with `target.after`"));
            Ok(())
        }
        outcome => outcome,
    }
}
