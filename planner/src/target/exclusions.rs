//! Resolves the names in a target's `exclude`.

use std::collections::HashSet;

use veilflow_connectors::{DefinitionKind, Definitions};

use crate::Findings;
use crate::finding::{Placed, suggest};
use crate::names::{ColumnId, Name};
use crate::selection::Selection;

#[derive(Default)]
pub struct Exclusions {
    pub tables: HashSet<usize>,
    pub columns: HashSet<ColumnId>,
    /// The ids of the excluded schema objects.
    pub definitions: HashSet<String>,
}

impl Exclusions {
    /// A name is matched against tables first, then columns, then other schema objects.
    pub fn new(
        names: &[Placed<String>],
        selection: &Selection,
        definitions: &Definitions,
        findings: &mut Findings,
    ) -> Self {
        let mut exclusions = Self::default();
        let other_objects = || {
            definitions.iter().filter(|definition| {
                !matches!(
                    definition.kind,
                    DefinitionKind::Table
                        | DefinitionKind::Partition
                        | DefinitionKind::Setting
                        | DefinitionKind::Ownership
                )
            })
        };
        for text in names {
            let ignored = &mut Findings::default();
            let as_table = Name::of_table(text, ignored);
            let as_column = Name::of_column(text, ignored);
            let mut tables: Vec<usize> =
                as_table.iter().flat_map(|name| selection.tables_named(name, ignored)).collect();
            tables.retain(|&table| selection.in_flow[table] || !selection.catalog.tables[table].is_view);
            let columns: Vec<ColumnId> = as_column.iter().flat_map(|name| name.columns(selection, ignored)).collect();
            let named = other_objects().filter(|definition| {
                as_table.as_ref().is_some_and(|name| name.matches(definition.schema.as_deref(), &definition.name))
            });
            let named: Vec<String> = named.map(|definition| definition.id.clone()).collect();
            if !tables.is_empty() {
                exclusions.tables.extend(tables);
            } else if !columns.is_empty() {
                exclusions.columns.extend(columns.into_iter().flat_map(|id| selection.with_inherited(id)));
            } else if !named.is_empty() {
                exclusions.definitions.extend(named);
            } else {
                let tables = &selection.catalog.tables;
                let columns =
                    tables.iter().flat_map(|table| (0..table.columns.len()).map(|column| table.label(column)));
                let objects = definitions.iter().map(|definition| definition.name.clone());
                let known: Vec<_> =
                    tables.iter().map(|table| table.name.to_string()).chain(columns).chain(objects).collect();
                let help = suggest(&text.value, known.iter().map(String::as_str), "check the spelling");
                findings.error(
                    text.place,
                    format!("`{}` matches nothing in the source, or more than one table", text.value),
                    help,
                );
            }
        }
        exclusions
    }
}
