//! Gives new tables their names, and then fills those that exist in the one transaction that commits the run.

use std::collections::HashSet;

use super::catalog::OURS;
use super::ddl::{foreign_key, is_identity};
use super::journal::{self, Entry, Toggle};
use super::survey::{LoadPlan, Reference};
use super::{Keys, Session, TransactionStep, Update, fill, repeats, transfer};
use crate::work::repeated_key;
use crate::{Committed, Concern, Error, Kind, Mode, Result, TableName, Tally, Type, Work, failpoint};

pub struct Publisher<'a> {
    pub session: &'a mut dyn Session,
    pub survey: &'a LoadPlan,
    pub work: &'a Work,
}

impl Publisher<'_> {
    /// Does all for a table that needs its own rows alone.
    pub fn seal(&mut self, index: usize) -> Result<()> {
        let facts = self.session.facts();
        let load = &self.work.loads[index];
        let placement = &self.survey.placements[index];
        let stage = facts.qualify(&placement.stage);
        let mode = self.work.options.mode;
        for column in placement.columns.iter().filter(|column| column.ty == Type::Json) {
            let sql = facts.writing.parse_json.map(|template| fill(template, &[&stage, &facts.quote(&column.name)]));
            sql.iter().try_for_each(|sql| self.session.execute(sql))?;
        }
        let recompute = transfer::recomputation(facts, &stage, &load.table).filter(|_| placement.existing.is_none());
        let mut statements = recompute.iter().chain(&placement.indexes);
        self.session.in_client_zone(|session| statements.try_for_each(|sql| session.execute(sql)))?;
        if placement.existing.is_some() {
            if mode.updates() && facts.writing.has_indexes && matches!(facts.writing.update, Update::Subqueries) {
                let name = facts.quote(&format!("{}_key", placement.stage.name));
                let key = transfer::key(facts, load, placement, mode);
                self.session.execute(&format!("CREATE INDEX {name} ON {stage} ({})", key.join(", ")))?;
            }
            return transfer::check_repeats(self.session, load, placement, mode);
        }
        for key in load.table.keys().filter(|key| facts.writing.keys == Keys::Unenforced && !key.indirect) {
            let quoted: Vec<String> = key.columns.iter().map(|name| facts.quote(name)).collect();
            if load.may_repeat(&load.table, &key.columns) && self.session.finds(&repeats(&stage, &quoted))? {
                return Err(repeated_key(&load.table.name, &key.columns));
            }
        }
        self.restart(index, &placement.stage)
    }

    /// Has a column that counts up go on after its greatest value, and after the source's last.
    fn restart(&mut self, index: usize, table: &TableName) -> Result<()> {
        let facts = self.session.facts();
        let load = &self.work.loads[index];
        let placement = &self.survey.placements[index];
        let Some(template) = facts.writing.restart else { return Ok(()) };
        for (source_column, theirs) in load.carried().zip(&placement.columns) {
            let counts_up = match &placement.existing {
                Some(existing) => {
                    existing.column_index(&source_column.name).is_some_and(|index| existing.columns[index].counts_up)
                }
                None => is_identity(facts, &load.table, source_column),
            };
            if !counts_up {
                continue;
            }
            let table = facts.qualify(table);
            let column = facts.quote(&theirs.name);
            let greatest = self.session.number(&format!("SELECT max({column}) FROM {table}"))?;
            let Some(last) = greatest.max(source_column.last_count.map(Into::into)).filter(|last| *last > 0) else {
                continue;
            };
            let next = (last + 1).min(u64::MAX.into()).to_string();
            self.session
                .execute(&fill(template, &[&table, &column, &next, &last.to_string(), &facts.literal(&table)]))?;
        }
        Ok(())
    }

    /// Has each sequence go on from where the source's is, and after the masked values of the columns that it fills.
    fn advance_sequences(&mut self) -> Result<()> {
        let facts = self.session.facts();
        let work = self.work;
        let Some(template) = facts.writing.advance_sequence else { return Ok(()) };
        for (sequence, _) in &self.survey.sequences {
            let (name, Some(position)) = (facts.quote(&sequence.name), sequence.position) else { continue };
            self.session.execute(&fill(template, &[&name, &position.value.to_string(), "0"]))?;
            for (load, placement) in work.loads.iter().zip(&self.survey.placements) {
                let table = load.table.definition.iter().filter_map(|id| work.definitions.find(id));
                let needs = table.flat_map(|table| &table.needs).filter(|need| need.on == sequence.id);
                let columns = needs.filter_map(|need| load.table.defined_as(need.for_column.as_ref()?));
                for column in columns.filter(|column| column.is_masked && matches!(column.ty, Type::Integer { .. })) {
                    let end = if position.step < 0 { "min" } else { "max" };
                    let sql =
                        format!("SELECT {end}({}) FROM {}", facts.quote(&column.name), facts.qualify(&placement.name));
                    if let Some(last) = self.session.number(&sql)? {
                        self.session.execute(&fill(template, &[&name, &last.to_string(), "1"]))?;
                    }
                }
            }
        }
        Ok(())
    }

    /// `rows` has how many were staged for each table.
    pub fn publish(mut self, rows: &[u64]) -> Result<Committed> {
        let facts = self.session.facts();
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
        let drops: Vec<Entry> = drops.filter(|_| !matches!(facts.writing.keys, Keys::OffForSession(_))).collect();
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
                format!("table_name {}, key_fingerprint {}", facts.types.varchar(600), facts.types.varchar(64));
            journal::write(self.session, &[Entry::undoing(format!("DROP TABLE {}", facts.quote(OURS)))])?;
            self.session.execute(&facts.create_hidden_table(&facts.quote(OURS), &columns))?;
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
        let mut failures = Vec::from_iter(self.session.run_all(facts.writing.settings).err());
        failures.extend(sound.into_iter().filter_map(|reference| self.add_key(reference, &mut warnings).err()));
        for (index, placement) in
            survey.placements.iter().enumerate().filter(|(_, placement)| placement.existing.is_some())
        {
            failures.extend(self.restart(index, &placement.name).err().map(|error| error.within(&placement.name)));
        }
        failures.extend(self.advance_sequences().err());
        warnings.extend(
            failures.into_iter().map(|error| Concern::warning(format!("after the commit: {error}"), error.help)),
        );
        Ok(Committed { tallies, warnings })
    }

    fn name_new_tables(&mut self) -> Result<()> {
        let facts = self.session.facts();
        let rename = |from: &TableName, to: &TableName| {
            let from = facts.qualify(from);
            let bare = facts.quote(&to.name);
            fill(
                facts.writing.rename,
                &[&from, &bare, &facts.qualify(to), &facts.literal(&from), &facts.literal(&to.name)],
            )
        };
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
                .map_err(|error| error.within(&placement.name))
        })
    }

    fn statements(&self, reference: &Reference) -> [String; 2] {
        foreign_key(self.session.facts(), &self.session.facts().qualify(&reference.child), &reference.key)
    }

    fn takes_broken_keys(&self) -> bool {
        matches!(self.session.facts().writing.keys, Keys::OffForSession(_) | Keys::Unenforced)
    }

    /// Whether the key can stand. It fails if the run would break it.
    fn holds(&mut self, reference: &Reference, warnings: &mut Vec<Concern>) -> Result<bool> {
        let facts = self.session.facts();
        let Reference { child, key, .. } = reference;
        let pairs = || {
            key.columns
                .iter()
                .zip(&key.parent_columns)
                .map(|(child_column, other)| (facts.quote(child_column), facts.quote(other)))
        };
        let filled: String = pairs().map(|(child_column, _)| format!("c.{child_column} IS NOT NULL AND ")).collect();
        let on = pairs()
            .map(|(child_column, other)| format!("p.{other} = c.{child_column}"))
            .collect::<Vec<_>>()
            .join(" AND ");
        let table = facts.qualify(child);
        let parent = facts.qualify(&key.parent);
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
        let facts = self.session.facts();
        let existing_ids = self.session.routines()?;
        let objects = self.survey.objects.iter().filter(|object| !existing_ids.contains(&object.id));
        let drops = objects.clone().map(|object| {
            let kind = if object.kind == Kind::View { "view" } else { object.id.split(' ').next().unwrap_or_default() };
            Entry::undoing(format!("DROP {kind} {}", facts.quote(&object.name)))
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
            self.session.run_all(facts.writing.settings)?;
        }
        Ok(())
    }

    /// Turns off the triggers and foreign keys of the tables that exist, until the journal is settled.
    fn suspend(&mut self) -> Result<()> {
        let facts = self.session.facts();
        let of_key = |reference: &Reference| {
            let [on, off] = match facts.writing.keys {
                Keys::Disabled([off, on]) => [on, off].map(|sql| {
                    fill(
                        sql,
                        &[
                            &facts.qualify(&reference.child),
                            &facts.quote(reference.key.name.as_deref().unwrap_or_default()),
                        ],
                    )
                }),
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
                .map_err(|error| error.within(&placement.name)),
            None => Ok(mode.tally(rows, 0)),
        });
        tallies.collect()
    }

    /// Records the key, and runs the flow's own statements.
    fn finish(&mut self) -> Result<()> {
        let facts = self.session.facts();
        let fingerprint = self.work.stamp.mask_record();
        let is_afresh = matches!(self.work.options.mode, Mode::Create | Mode::Replace);
        for placement in &self.survey.placements {
            let ledger = facts.quote(OURS);
            let name = facts.literal(&placement.name.to_string());
            if self.survey.has_ledger && (is_afresh || fingerprint.is_some()) {
                self.session.execute(&format!("DELETE FROM {ledger} WHERE table_name = {name}"))?;
            }
            if let Some(fingerprint) = &fingerprint {
                self.session
                    .execute(&format!("INSERT INTO {ledger} VALUES ({name}, {})", facts.literal(fingerprint)))?;
            }
        }
        journal::commit(self.session)?;
        if let Keys::OffForSession(turn_on) = facts.writing.keys {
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
