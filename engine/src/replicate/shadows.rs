//! Recognises a new table as a copy of one whose values the flow hides. Tools for online schema changes, such as gh-ost,
//! fill such a copy and then swap it for the original.

use veilflow_connectors::{Table, TableName};
use veilflow_planner::{Plan, Treatment};

use super::state::SchemaState;

/// Whether `copy` has the original's name within its own, and most of its columns or no others. Under any other name, it
/// must have all of several columns, and few others.
fn resembles(copy: &Table, original: &Table) -> bool {
    let shared = original.columns.iter().filter(|column| copy.column(&column.name).is_some()).count();
    let names = || original.former_name.iter().chain([&original.name]);
    let has_name = names().any(|name| copy.name.name.to_lowercase().contains(&name.name.to_lowercase()));
    let count = original.columns.len();
    let has_columns = 3 * shared >= 2 * count || shared == copy.columns.len();
    copy.name != original.name
        && (has_name && has_columns || shared == count && count >= 3 && 3 * copy.columns.len() <= 4 * count)
}

/// Returns the table that the plan's table at `index` resembles, if it would show what the flow hides there.
pub fn original_of<'a>(plan: &'a Plan, index: usize, state: &SchemaState) -> Option<&'a TableName> {
    let copy = &plan.tables[index];
    let has_no_rule = |name: &String| {
        copy.table.column_index(name).is_some_and(|column| matches!(copy.treatments[column], Treatment::Copied))
    };
    let hides_rows =
        |index: usize| plan.subset.tables[index].is_emptied || !plan.subset.tables[index].filters.is_empty();
    let would_show =
        |original: &&Table| match plan.tables.iter().position(|planned| planned.table.name == original.name) {
            Some(planned) => {
                let mut treatments = original.columns.iter().zip(&plan.tables[planned].treatments);
                let tracked = state.tables.iter().find(|tracked| tracked.watched.name == original.name);
                treatments.any(|(column, treatment)| {
                    let is_hidden = match treatment {
                        Treatment::Copied => tracked.is_some_and(|tracked| tracked.has_hidden(&column.name)),
                        _ => treatment.is_masked() || matches!(treatment, Treatment::Excluded),
                    };
                    is_hidden && has_no_rule(&column.name)
                }) || hides_rows(planned) && !hides_rows(index)
            }
            None => {
                !original.is_view
                    && original
                        .columns
                        .iter()
                        .all(|column| copy.table.column(&column.name).is_none() || has_no_rule(&column.name))
            }
        };
    // A table that inherits has its parent's columns, and its rules too.
    let originals = plan.source.catalog().tables.iter().filter(|_| copy.table.inherits.is_empty());
    let mut originals = originals.filter(|original| resembles(&copy.table, original));
    originals.find(would_show).map(|original| &original.name).filter(|_| !plan.subset.tables[index].is_emptied)
}
