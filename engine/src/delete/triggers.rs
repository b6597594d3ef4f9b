//! Finds the delete triggers that make a delete unsafe. If one updates a parent table, for example to maintain a count,
//! the parent row would count as changed, and be kept after its children were deleted.

use veilflow_connectors::{Definition, DefinitionKind, Definitions, Diagnostic, words_of};

use super::scope::DeleteScope;

/// Returns an error for each delete trigger that seems to replace rows, or to update a parent that is being deleted.
pub fn check_triggers(scope: &DeleteScope, definitions: &Definitions) -> Vec<Diagnostic> {
    let mut diagnostics = Vec::new();
    for (child_index, child) in scope.tables.iter().enumerate() {
        let is_on_child = |trigger: &&Definition| trigger.owner == child.table.definition;
        for trigger in definitions.of_kind(DefinitionKind::Trigger).filter(is_on_child) {
            let trigger_words = words_of(&trigger.statements.join(" "));
            let fires_on_delete = trigger_words.iter().take_while(|word| *word != "on").any(|word| word == "delete");
            let needed = trigger.needs.iter().filter_map(|need| definitions.find(&need.on));
            let routines = needed.filter(|needed| needed.kind.is_routine());
            let called = routines
                .flat_map(|routine| routine.calls.iter().filter_map(|id| definitions.find(id)).chain([routine]));
            let body: Vec<String> =
                called.chain([trigger]).flat_map(|part| words_of(&part.statements.join(" "))).collect();
            let updated: Vec<&String> = body
                .split(|word| word == "update")
                .skip(1)
                .flat_map(|rest| rest.iter().take_while(|word| *word != "set").take(5))
                .collect();
            let is_parent = |&parent: &usize| parent != child_index && scope.is_child(child_index, parent);
            let mut parents = (0..scope.tables.len()).filter(is_parent).map(|parent| &scope.tables[parent].table.name);
            let changed = parents.find(|name| updated.contains(&&name.name.to_lowercase()));
            let is_disabled = trigger_words.windows(2).any(|pair| pair == ["disable", "trigger"]);
            if !fires_on_delete || is_disabled {
                continue;
            }
            // The database does not count the rows that a REPLACE removes.
            let says_replace =
                |words: &[String]| words[..2] == ["replace", "into"] || words == ["update", "or", "replace"];
            let replaces_on_conflict = |table: &Definition| {
                body.contains(&table.name.to_lowercase())
                    && words_of(&table.statements.join(" ")).windows(2).any(|pair| pair == ["conflict", "replace"])
            };
            let mut other_tables =
                definitions.of_kind(DefinitionKind::Table).filter(|table| Some(&table.id) != trigger.owner.as_ref());
            if body.windows(3).any(says_replace) || other_tables.any(replaces_on_conflict) {
                let message = format!("the {trigger} uses REPLACE, which can remove rows that are not in the archive");
                diagnostics.push(Diagnostic::error(message, "use an upsert in the trigger, or drop it for the delete"));
            }
            if let Some(parent) = changed {
                let message = format!(
                    "the {trigger} updates {parent}, whose rows would then count as changed \
                     and be kept without their children"
                );
                diagnostics.push(Diagnostic::error(message, "disable the trigger during the delete"));
            }
        }
    }
    diagnostics
}
