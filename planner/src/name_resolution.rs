//! Finds the tables and columns that a name in the flow stands for.

use veilflow_connectors::{Catalog, TableName};

use crate::Findings;
use crate::finding::suggest;
use crate::names::{ColumnId, Name};
use crate::selection::Selection;

impl Name {
    fn matching<'a, T>(&self, catalog: &'a Catalog, candidates: Vec<T>, name: impl Fn(&T) -> &'a TableName) -> Vec<T> {
        // Tables without a schema also match `public`, so that a flow for PostgreSQL also runs on a copy in files or in
        // a system with one schema.
        let default = if self.schema.as_ref().is_some_and(|schema| schema.equals_exactly("public")) {
            Some("public")
        } else {
            catalog.default_schema.as_deref()
        };
        let schema_of = |candidate: &T| name(candidate).schema.as_deref().or(default).unwrap_or_default();
        let candidates = match &self.schema {
            Some(schema) => schema.best_matches(candidates, schema_of),
            None => candidates,
        };
        self.table.best_matches(candidates, |candidate| &name(candidate).name)
    }

    /// Returns the matching tables, or reports why there are none. An ambiguous name prefers the table in the flow.
    pub fn tables(&self, selection: &Selection, findings: &mut Findings) -> Vec<usize> {
        let Selection { catalog, in_flow, .. } = selection;
        let candidates = match &self.table.lowercase[..] {
            [whole] => selection.tables_with_name(whole).to_vec(),
            _ => (0..catalog.tables.len()).collect(),
        };
        let name = |&table: &usize| &catalog.tables[table].name;
        let mut matched = self.matching(catalog, candidates.clone(), name);
        if matched.len() > 1 && !self.is_pattern() {
            if matched.iter().filter(|&&table| in_flow[table]).count() != 1 {
                let schema = catalog.default_schema.as_ref();
                let full = |table| {
                    TableName { schema: name(table).schema.as_ref().or(schema).cloned(), ..name(table).clone() }
                        .to_string()
                };
                let message =
                    format!("`{}` matches {}", self.text, matched.iter().map(full).collect::<Vec<_>>().join(" and "));
                findings.error(
                    self.place,
                    message,
                    "write one of those names in full, with its exact upper and lower case",
                );
                return Vec::new();
            }
            matched.retain(|&table| in_flow[table]);
        }
        let renamed =
            candidates.into_iter().filter_map(|table| Some((table, catalog.tables[table].former_name.as_ref()?)));
        let renamed = self.matching(catalog, renamed.collect(), |(_, name)| name);
        matched.extend(
            renamed.into_iter().map(|(index, _)| index).filter(|table| !matched.contains(table)).collect::<Vec<_>>(),
        );
        if matched.is_empty() && !catalog.has_changed {
            let partitions =
                catalog.tables.iter().flat_map(|root| root.partitions.iter().map(move |partition| (root, partition)));
            let help = match self.matching(catalog, partitions.collect(), |(_, partition)| partition).first() {
                Some((root, partition)) => {
                    format!("{partition} is a partition, and is copied as part of {}: name that table", root.name)
                }
                None => suggest(
                    &self.table.pieces.join("*"),
                    catalog.tables.iter().map(|table| table.name.name.as_str()),
                    "check the spelling",
                ),
            };
            findings.error(self.place, format!("`{}` matches no table in the source", self.text), help);
        }
        matched
    }

    /// Returns the matching columns, or reports why there are none.
    pub fn columns(&self, selection: &Selection, findings: &mut Findings) -> Vec<ColumnId> {
        let Selection { catalog, in_flow, .. } = selection;
        let (tables, Some(part)) = (self.tables(selection, findings), &self.column) else { return Vec::new() };
        let name = |&(table, column): &ColumnId| catalog.tables[table].columns[column].name.as_str();
        let all = || {
            tables.iter().flat_map(|&table| (0..catalog.tables[table].columns.len()).map(move |column| (table, column)))
        };
        // After a swap, a name stands for two tables: the one that had it, and the one that has it now.
        let in_table = |&table: &usize| part.best_matches(all().filter(|id| id.0 == table).collect(), name);
        let mut matched: Vec<ColumnId> = if self.is_pattern() {
            all().filter(|id| part.matches(name(id))).collect()
        } else {
            tables.iter().flat_map(in_table).collect()
        };
        // An unreadable table has no known columns, and already has an error.
        let all_known = !tables.is_empty()
            && tables.iter().all(|&table| catalog.tables[table].unreadable_reason.is_none() || !in_flow[table]);
        let matches_former_name = |&(table, column): &ColumnId| {
            catalog.tables[table].columns[column].former_name.iter().any(|former_name| part.matches(former_name))
        };
        let renamed: Vec<ColumnId> = all().filter(matches_former_name).filter(|id| !matched.contains(id)).collect();
        if matched.is_empty() && renamed.is_empty() && all_known && !catalog.has_changed {
            let help = suggest(&part.pieces.join("*"), all().map(|id| name(&id)), "check the spelling");
            findings.error(self.place, format!("`{}` matches no column in the source", self.text), help);
        } else if matched.windows(2).any(|pair| pair[0].0 == pair[1].0) && !self.is_pattern() {
            let message =
                format!("`{}` matches {}", self.text, matched.iter().map(name).collect::<Vec<_>>().join(" and "));
            findings.error(self.place, message, "write the name with its exact upper and lower case");
            return Vec::new();
        }
        matched.extend(renamed);
        matched
    }
}
