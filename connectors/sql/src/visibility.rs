//! Records in the catalog what a server hides from the session's user, or derives from other data.

use std::collections::HashMap;

use veilflow_connectors::{Catalog, Diagnostic, Error, Result, Table, TableName};

use crate::CurrentDatabase;

/// Applies the rows of [`crate::CatalogQueries::hidden`]: a schema, a table, a column, and a word for what is hidden.
pub fn note(catalog: &mut Catalog, database: &CurrentDatabase, rows: &[Vec<String>]) -> Result<()> {
    let mut tables: HashMap<TableName, &mut Table> =
        catalog.tables.iter_mut().map(|table| (table.name.clone(), table)).collect();
    for row in rows {
        let name = database.name(&row[0], &row[1]);
        let mut warn = |message: String, help: &str| catalog.diagnostics.push(Diagnostic::warning(message, help));
        match (row[3].as_str(), tables.get_mut(&name)) {
            ("definitions", _) => warn(
                "this login cannot see defaults, the expressions of computed columns, or policies that hide rows"
                    .into(),
                "grant it VIEW DEFINITION on the database",
            ),
            ("object table", _) => warn(
                format!("{name} is an object table, and is not copied"),
                "name a view of it in `access.tables`, which is copied as a plain table",
            ),
            ("derived", _) => warn(
                format!(
                    "{name} holds earlier or derived rows of other tables, so it is copied only if the flow names it"
                ),
                "to copy it, name it in `access.tables` and give its columns rules",
            ),
            (_, None) => {}
            ("rows", Some(table)) => {
                table.unreadable_reason = Some(Diagnostic::error(
                    format!("a security policy may hide rows of {name}"),
                    "skip the table; if this login sees all its rows, name a view of it in `access.tables`",
                ));
            }
            ("values", Some(table)) => note_masked_values(table, &row[2]),
            ("expression", Some(table)) => note_unknown_expression(table, &row[2]),
            (word, _) => return Err(Error::internal(format!("the catalog query returned `{word}`"))),
        }
    }
    Ok(())
}

fn note_masked_values(table: &mut Table, column: &str) {
    let Some(index) = table.column_index(column) else { return };
    table.columns[index].unreadable_reason = Some(Diagnostic::error(
        format!("the server shows this login placeholders in place of the values of {}", table.label(index)),
        "grant it UNMASK on the database, or exclude the column",
    ));
}

/// The column may be computed from any other, so it must not be copied beside a masked one.
fn note_unknown_expression(table: &mut Table, column: &str) {
    let Some(index) = table.column_index(column) else { return };
    let others = table.columns.iter().filter(|other| other.name != column);
    table.columns[index].generated_from = Some(others.map(|other| other.name.clone()).collect());
}

#[cfg(test)]
mod tests {
    use veilflow_connectors::{Column, Type};

    use super::*;

    fn noted(row: [&str; 4]) -> Catalog {
        let columns = ["id", "name", "search"].map(|name| Column::new(name, Type::TEXT)).to_vec();
        let people = Table { name: TableName::bare("people"), columns, ..Table::default() };
        let mut catalog = Catalog { tables: vec![people], ..Catalog::default() };
        let database = CurrentDatabase { identity: "a".into(), lineage: "a".into(), default_schema: "dbo".into() };
        note(&mut catalog, &database, &[row.map(String::from).to_vec()]).unwrap();
        catalog
    }

    #[test]
    fn a_column_with_a_hidden_expression_is_generated_from_all_others() {
        let catalog = noted(["dbo", "people", "search", "expression"]);
        assert_eq!(catalog.tables[0].columns[2].generated_from, Some(vec!["id".into(), "name".into()]));
    }

    #[test]
    fn hidden_rows_and_values_are_not_read() {
        assert!(noted(["dbo", "people", "", "rows"]).tables[0].unreadable_reason.is_some());
        assert!(noted(["sales", "people", "", "rows"]).tables[0].unreadable_reason.is_none());
        let catalog = noted(["dbo", "people", "name", "values"]);
        let refused: Vec<bool> = catalog.tables[0].columns.iter().map(|c| c.unreadable_reason.is_some()).collect();
        assert_eq!(refused, [false, true, false]);
    }

    #[test]
    fn what_is_left_out_is_named() {
        for word in ["derived", "object table"] {
            assert!(noted(["dbo", "archive", "", word]).diagnostics[0].message.starts_with("archive "));
        }
    }
}
