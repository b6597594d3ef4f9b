//! A trigger that keeps a count in a parent would make that parent a changed row, after its children had gone.

use veilflow_connectors::{Concern, Definition, Definitions, Kind, words_of};

use super::scope::Scope;

/// Each delete trigger that seems to update a table from which rows are to go after those of its own.
pub fn changing_parents(scope: &Scope, all: &Definitions) -> Vec<Concern> {
    let mut concerns = Vec::new();
    for (place, child) in scope.tables.iter().enumerate() {
        let is_on_child =
            |trigger: &&Definition| trigger.kind == Kind::Trigger && trigger.owner == child.table.definition;
        for trigger in all.iter().filter(is_on_child) {
            let head = words_of(&trigger.statements.join(" "));
            let fires = head.iter().take_while(|word| *word != "on").any(|word| word == "delete");
            let routines =
                trigger.needs.iter().filter_map(|need| all.find(&need.on)).filter(|needed| needed.kind.is_routine());
            let called =
                routines.flat_map(|routine| routine.calls.iter().filter_map(|id| all.find(id)).chain([routine]));
            let body: Vec<String> =
                called.chain([trigger]).flat_map(|part| words_of(&part.statements.join(" "))).collect();
            let updated: Vec<&String> = body
                .split(|word| word == "update")
                .skip(1)
                .flat_map(|rest| rest.iter().take_while(|word| *word != "set").take(5))
                .collect();
            let parents = scope
                .tables
                .iter()
                .enumerate()
                .filter(|(parent, _)| *parent != place && scope.is_child(place, *parent));
            let changed =
                parents.map(|(_, parent)| &parent.table.name).find(|name| updated.contains(&&name.name.to_lowercase()));
            if let Some(parent) =
                changed.filter(|_| fires && !head.windows(2).any(|pair| pair == ["disable", "trigger"]))
            {
                let message = format!(
                    "the {trigger} updates {parent}, whose rows would then count as changed and stay without their children"
                );
                concerns.push(Concern::error(message, "disable the trigger for the delete"));
            }
        }
    }
    concerns
}
