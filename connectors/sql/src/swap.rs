//! Swaps the staged tables and the new objects for those that a migration removes.
//!
//! DDL cannot be rolled back, so each step has its undo in the journal. All steps go to the server at once, so that a
//! run that is killed meanwhile leaves the old schema or the new one.

use veilflow_connectors::schema::flat::object_key;
use veilflow_connectors::{Definition, DefinitionKind, Diagnostic, Error, Result, TableName};

use crate::ddl::foreign_key;
use crate::journal::{self, Entry};
use crate::load_plan::TablePlacement;
use crate::migration::with_definer;
use crate::publish::{Publisher, drop_statement, warn_on_failure};

/// Statements that belong together.
pub struct Step {
    /// Follows "cannot" in an error. For an optional step, it names the object that is left out if the step fails.
    pub purpose: String,
    pub statements: Vec<String>,
    pub is_optional: bool,
}

/// The steps, and the journal's entries that undo them in reverse order.
#[derive(Default)]
struct Script {
    steps: Vec<Step>,
    undo: Vec<Entry>,
}

impl Script {
    fn add(&mut self, purpose: &str, statements: Vec<String>, undo: Vec<String>) {
        self.steps.push(Step { purpose: purpose.into(), statements, is_optional: false });
        self.undo.extend((!undo.is_empty()).then(|| Entry::with_undo_steps(undo)));
    }

    fn add_optional(&mut self, object: &str, statements: Vec<String>, undo: String) {
        self.steps.push(Step { purpose: object.into(), statements, is_optional: true });
        self.undo.push(Entry::with_undo(undo));
    }
}

impl<'a> Publisher<'a> {
    /// Each old table, with the name that hides it and the new table that takes its name.
    fn swapped_tables(&self) -> impl Iterator<Item = (&'a TableName, TableName, Option<&'a TablePlacement>)> + use<'a> {
        let plan = self.plan;
        plan.retirement.tables.iter().zip(0..).map(move |(table, number)| {
            let successor =
                plan.placements.iter().find(|placement| placement.name.name.eq_ignore_ascii_case(&table.name));
            (table, TableName::bare(format!("{}_old_{number}", plan.stage_prefix)), successor)
        })
    }

    /// Runs after the commit.
    pub fn drop_swapped_tables(&mut self, warnings: &mut Vec<Diagnostic>) -> Result<()> {
        let dialect = self.session.dialect();
        for (table, hidden, successor) in self.swapped_tables() {
            let Some(editor) = self.session.schema_editor() else { break };
            let successor = successor.map(|new| dialect.qualify(&new.name));
            if editor.drop_swapped(&dialect.qualify(&hidden), successor.as_deref())? && successor.is_none() {
                let message =
                    format!("a table that this user cannot see has a foreign key to {table}, which is dropped");
                warnings.push(Diagnostic::warning(message, "drop that key"));
            }
        }
        Ok(())
    }

    /// With `is_final`, the swap also commits the run.
    pub fn swap(&mut self, rows: &[u64], is_final: bool, warnings: &mut Vec<Diagnostic>) -> Result<()> {
        let dialect = self.session.dialect();
        let mut script = Script::default();
        self.retire(&mut script);
        self.rename(rows, &mut script);
        self.attach(&mut script)?;
        let entries = journal::insert_statements(self.session, &script.undo)?;
        let [begin, commit, _] = dialect.transaction.map(|sql| vec![String::from(sql)]);
        let in_transaction = |purpose: &str, statements| Step {
            purpose: purpose.into(),
            statements: [begin.clone(), statements, commit.clone()].concat(),
            is_optional: false,
        };
        let mut steps = vec![in_transaction("keep the journal", entries)];
        steps.append(&mut script.steps);
        if is_final {
            let update = self.plan.migration.record_update(&self.plan.migration.keys_to_make(), None);
            steps.push(in_transaction("commit", self.closing_statements(&update)));
        }
        let editor = self.session.schema_editor().ok_or_else(|| Error::internal("this system cannot swap tables"))?;
        let failed =
            editor.run_to_completion(&steps).map_err(|error| if is_final { error.at_commit() } else { error })?;
        // The server kept no message, so each failed step is tried again by itself.
        for step in failed.into_iter().map(|position| &steps[position]) {
            let outcome = step.statements.iter().try_for_each(|sql| self.session.execute(sql));
            warn_on_failure(outcome, format_args!("{}", step.purpose), warnings)?;
        }
        self.session.run_all(dialect.write_dialect.settings)
    }

    /// Frees the names that the new objects need. A foreign key would follow its old parent to its hidden name.
    fn retire(&self, script: &mut Script) {
        let dialect = self.session.dialect();
        let retirement = &self.plan.retirement;
        for check in &retirement.checks {
            script.add("drop an old check", check.drop.clone(), check.recreate.clone());
        }
        for placement in &self.plan.placements {
            // The stage has these names until it is dropped, so it must be gone before the old checks come back.
            let undo = (!placement.deferred_checks.is_empty())
                .then(|| format!("DROP TABLE {}", dialect.qualify(&placement.stage)));
            script.add(
                &format!("add the checks of {}", placement.name),
                placement.deferred_checks.clone(),
                Vec::from_iter(undo),
            );
        }
        for (child, key, _) in &retirement.keys {
            let [add, drop] = foreign_key(dialect, &dialect.qualify(child), key);
            script.add(&format!("drop a foreign key of {child}"), vec![drop], vec![add]);
        }
        for (removal, _) in &retirement.objects {
            script.add(
                "drop an old view, routine, sequence or trigger",
                removal.drop.clone(),
                removal.recreate.clone(),
            );
        }
    }

    /// Moves all tables in one statement, so that readers see the old ones or the new ones.
    fn rename(&self, rows: &[u64], script: &mut Script) {
        let dialect = self.session.dialect();
        let pair = |from: &TableName, to: &TableName| format!("{} TO {}", dialect.qualify(from), dialect.qualify(to));
        let mut moves = Vec::new();
        let mut stages_of_rebuilt = Vec::new();
        for (table, hidden, successor) in self.swapped_tables() {
            moves.push(pair(table, &hidden));
            let back: Vec<String> =
                successor.map(|new| pair(&new.name, &new.stage)).into_iter().chain([pair(&hidden, table)]).collect();
            script.undo.push(Entry {
                swapped: Some(table.clone()),
                ..Entry::with_undo(format!("RENAME TABLE {}", back.join(", ")))
            });
            stages_of_rebuilt.extend(successor.map(|new| &new.stage));
        }
        for (placement, &rows) in
            self.plan.placements.iter().zip(rows).filter(|(placement, _)| placement.existing.is_none())
        {
            moves.push(pair(&placement.stage, &placement.name));
            script.undo.extend(
                (!stages_of_rebuilt.contains(&&placement.stage)).then(|| self.undo_of_new_table(placement, rows)),
            );
        }
        let rename = (!moves.is_empty()).then(|| format!("RENAME TABLE {}", moves.join(", ")));
        script.add("move the new tables into place", Vec::from_iter(rename), Vec::new());
    }

    fn attach(&mut self, script: &mut Script) -> Result<()> {
        let dialect = self.session.dialect();
        let plan = self.plan;
        let settings = || dialect.write_dialect.settings.iter().map(|sql| sql.to_string());
        for reference in plan.references.iter().filter(|reference| reference.is_new) {
            let [add, drop] = foreign_key(dialect, &dialect.qualify(&reference.child), &reference.key);
            script.add_optional(
                &format!("the foreign key from {} to {}", reference.child, reference.key.parent),
                vec![add],
                drop,
            );
        }
        for (child, key, _) in plan.retirement.keys.iter().filter(|(.., comes_back)| *comes_back) {
            let [add, drop] = foreign_key(dialect, &dialect.qualify(child), key);
            script.add(&format!("keep the target's foreign key from {child} to {}", key.parent), vec![add], vec![drop]);
        }
        let is_rebuilt = |object: &Definition| plan.migration.rebuilt.contains(&object_key(object));
        for (sequence, _) in &plan.sequences {
            let position = dialect.write_dialect.advance_sequence.zip(sequence.position);
            let advance = position
                .map(|(advance, position)| advance(&dialect.quote(&sequence.name), position.value.into(), false));
            let create = sequence.statements.iter().filter(|_| is_rebuilt(sequence)).cloned();
            let undo = is_rebuilt(sequence).then(|| drop_statement(dialect, sequence));
            script.add(&format!("create the {sequence}"), create.chain(advance).collect(), Vec::from_iter(undo));
        }
        let existing_ids = self.session.routines()?;
        let editor = self.session.schema_editor().ok_or_else(|| Error::internal("this system cannot swap tables"))?;
        for object in plan.objects.iter().filter(|object| is_rebuilt(object) || !existing_ids.contains(&object.id)) {
            let replaces_routine = object.kind == DefinitionKind::Function && is_rebuilt(object);
            let statements =
                object.statements.iter().map(|sql| if replaces_routine { editor.replacing(sql) } else { sql.clone() });
            let statements: Vec<String> = statements.collect();
            let stays = replaces_routine && statements != object.statements;
            let definer = plan.retirement.definers.get(&object_key(object));
            let statements = statements.iter().map(|sql| with_definer(sql, definer)).collect();
            script.add_optional(
                &format!("the {object}"),
                statements,
                if stays { "DO 0".into() } else { drop_statement(dialect, object) },
            );
            script.add("restore the session's settings", settings().collect(), Vec::new());
        }
        for (removal, comes_back) in &plan.retirement.objects {
            match comes_back {
                true => script.add("keep one of the target's triggers", removal.recreate.clone(), removal.drop.clone()),
                false => script.add("keep the grants of a routine", removal.regrant.clone(), Vec::new()),
            }
        }
        Ok(())
    }
}
