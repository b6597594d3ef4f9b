//! What the database would do to a row that is restored: compute its generated columns anew, and test its checks.

use veilflow_connectors::sql::Joined;
use veilflow_connectors::{Column, DefinitionKind, Definitions, Table, quote};

#[derive(Default)]
pub struct RestoreRules {
    /// The assignments of an UPDATE that computes the generated columns, or nothing.
    pub assignments: String,
    /// The condition that a row breaks a check, or nothing.
    pub violation: String,
}

/// An editor's SQL has no backslash escapes, so it would misread a MySQL string that has one.
fn is_usable(sql: &str, system: &str) -> bool {
    system != "mysql" || !sql.contains('\\')
}

impl RestoreRules {
    pub fn of(table: &Table, definitions: &Definitions) -> Self {
        let assignment = |column: &Column| {
            let native = column.native.as_ref()?;
            let expression = native.generated.as_ref().filter(|sql| is_usable(sql, &native.system))?;
            Some(format!("{} = ({expression})", quote(&column.name)))
        };
        // A restore does not enforce the checks that the table's rows never had to pass.
        let checks = definitions
            .of_kind(DefinitionKind::Check)
            .filter(|check| check.owner == table.definition && !check.is_unchecked);
        let conditions = checks.filter_map(|check| {
            check.check_condition().filter(|sql| is_usable(sql, &check.system) && !sql.contains("NOT ENFORCED"))
        });
        Self {
            assignments: table.columns.iter().filter_map(assignment).joined(", "),
            violation: conditions.map(|condition| format!("NOT ({condition}\n)")).joined(" OR "),
        }
    }
}
