//! Manages the scratch tables of a delete, and builds SQL conditions on their rows. Each staged row has a number.

use veilflow_connectors::sql::Joined;
use veilflow_connectors::{
    Batches, Editor, Endpoint, Error, Load, ROW_ID, Result, RowSet, Table, TransactionStep, equijoin_condition, quote,
};

use super::scope::{ChildReference, DeleteScope, number_column, numbers_as_batches};

/// The most staged rows whose numbers are fetched in one query.
const MAX_QUERY_ROWS: u64 = 200_000;

pub struct ScratchTables<'a> {
    pub editor: Box<dyn Editor>,
    pub scope: &'a DeleteScope,
    /// The name of each table's scratch table.
    pub names: Vec<String>,
    /// The name of a scratch table that holds only row numbers.
    numbers_table: String,
}

impl<'a> ScratchTables<'a> {
    pub async fn open(endpoint: &dyn Endpoint, scope: &'a DeleteScope) -> Result<Self> {
        let mut editor = endpoint.open_editor().await?;
        let mut names = Vec::new();
        let mut numbers_table = String::new();
        editor.prepare_to_delete().await?;
        for selected in &scope.tables {
            let stage = editor.add_stage(&selected.table, &selected.load).await;
            names.push(stage.map_err(|error| error.in_table(&selected.table.name))?);
        }
        if let Some(selected) = scope.tables.first() {
            let primary_key =
                Some(veilflow_connectors::UniqueKey { columns: vec![ROW_ID.into()], ..Default::default() });
            let numbers = Table { columns: vec![number_column()], primary_key, ..Table::default() };
            numbers_table = editor.add_stage(&selected.table, &Load::of(numbers)).await?;
        }
        Ok(Self { editor, scope, names, numbers_table })
    }

    /// Checks that the session may delete from every table, so that the delete does not fail halfway.
    pub async fn check_privileges(&mut self) -> Result<()> {
        for selected in &self.scope.tables {
            self.editor.transact(TransactionStep::Begin).await?;
            let outcome =
                self.editor.execute(&format!("DELETE FROM {} WHERE 1 = 0", self.editor.table(&selected.table))).await;
            self.editor.transact(TransactionStep::Rollback).await?;
            outcome.map_err(|error| error.in_table(&selected.table.name))?;
        }
        Ok(())
    }

    /// Stages the rows as a restore would bring them back, so that one whose generated value would differ counts as changed.
    pub async fn fill(&mut self, table: usize, rows: Batches) -> Result<u64> {
        let selected = &self.scope.tables[table];
        let stage = &self.names[table];
        let assignments = &selected.restore_rules.assignments;
        let filled = async {
            let count = self.editor.fill(stage, rows).await?;
            if !assignments.is_empty() {
                self.editor.execute(&format!("UPDATE {stage} SET {assignments}")).await?;
            }
            Ok(count)
        };
        filled.await.map_err(|error: Error| error.in_table(&selected.table.name))
    }

    /// Returns two SQL conditions on a staged row: that the table has its key, and that the table has it unchanged
    /// and would take it back.
    pub fn existence_conditions(&self, table: usize) -> [String; 2] {
        let selected = &self.scope.tables[table];
        let stage = &self.names[table];
        let on = equijoin_condition("veilflow_t", stage, selected.key.iter().zip(&selected.key));
        let by_key = format!("SELECT 1 FROM {} veilflow_t WHERE {on}", self.editor.table(&selected.table));
        let same = selected.table.columns.iter().map(|column| {
            let name = quote(&column.name);
            format!(" AND {}", self.editor.same(column, &format!("veilflow_t.{name}"), &format!("{stage}.{name}")))
        });
        let mut unchanged = format!("EXISTS ({by_key}{})", same.collect::<String>());
        let violation = &selected.restore_rules.violation;
        if !violation.is_empty() {
            let alias = quote(&selected.table.name.name);
            let on = equijoin_condition(&alias, stage, selected.key.iter().zip(&selected.key));
            let from = self.editor.table(&selected.table);
            unchanged =
                format!("({unchanged} AND NOT EXISTS (SELECT 1 FROM {from} {alias} WHERE {on} AND ({violation})))");
        }
        [format!("EXISTS ({by_key})"), unchanged]
    }

    /// Returns a FROM clause for the child table, and the condition that a child row refers to a staged row with the
    /// alias `stage`. The condition does not include the reference's `when`.
    pub fn join_to_child(&self, parent: usize, stage: &str, reference: &ChildReference) -> (String, String) {
        let table = &self.scope.tables[parent].table;
        let alias = quote(&reference.child.name.name);
        let pairs = reference.columns.iter().filter_map(|(child_column, parent_column)| {
            let child_value = format!("{alias}.{}", quote(child_column));
            let parent_value = format!("{stage}.{}", quote(parent_column));
            Some(self.editor.refers(&child_value, &parent_value, table.column(parent_column)?))
        });
        (format!("{} {alias}", self.editor.table(&reference.child)), pairs.joined(" AND "))
    }

    /// Returns the numbers of the staged rows that meet a condition.
    pub async fn numbers(&mut self, table: usize, condition: &str) -> Result<RowSet> {
        let stage = self.names[table].clone();
        let number = quote(ROW_ID);
        let sql = format!("SELECT {number}, 0 FROM {stage} WHERE {condition} AND {number}");
        Ok(self.query_in_ranges(&stage, &sql).await?.into_iter().map(|(number, _)| number).collect())
    }

    /// Returns a pair of row numbers for each reference from a staged row of `children` to a staged row of `parents`.
    pub async fn links(&mut self, children: &[usize], parents: &[usize]) -> Result<Vec<(u64, u64)>> {
        let scope = self.scope;
        let number = quote(ROW_ID);
        let mut links = Vec::new();
        let references_to = |&parent: &usize| scope.tables[parent].references.iter().map(move |to| (parent, to));
        for (parent, reference) in parents.iter().flat_map(references_to) {
            let Some(child) = reference.child_index.filter(|child_index| children.contains(child_index)) else {
                continue;
            };
            let (from, refers) = self.join_to_child(parent, "veilflow_p", reference);
            let key = &scope.tables[child].key;
            let child_stage = self.names[child].clone();
            let parent_stage = &self.names[parent];
            // In a join with a scratch table, the column names in `when` would be ambiguous.
            let from = match &reference.when {
                Some(when) => format!("(SELECT * FROM {from} WHERE {when}) {}", quote(&reference.child.name.name)),
                None => from,
            };
            let is_staged = equijoin_condition("veilflow_c", &quote(&reference.child.name.name), key.iter().zip(key));
            let sql = format!(
                "SELECT veilflow_c.{number}, veilflow_p.{number} \
                 FROM {parent_stage} veilflow_p, {from}, {child_stage} veilflow_c \
                 WHERE {refers} AND {is_staged} AND veilflow_c.{number}"
            );
            links.extend(self.query_in_ranges(&child_stage, &sql).await?);
        }
        Ok(links)
    }

    /// Runs a query for pairs of numbers, one range of rows at a time. `sql` must end with the row number column of
    /// `stage`, so that `BETWEEN` can be appended.
    async fn query_in_ranges(&mut self, stage: &str, sql: &str) -> Result<Vec<(u64, u64)>> {
        let pair = |row: &Vec<String>| row[0].parse::<u64>().ok().zip(row[1].parse::<u64>().ok());
        let bounds = self.editor.texts(&format!("SELECT min({0}), max({0}) FROM {stage}", quote(ROW_ID)), 2).await?;
        let mut pairs = Vec::new();
        let ranges = bounds.iter().filter_map(pair);
        for first in ranges.flat_map(|(first, last)| (first..=last).step_by(MAX_QUERY_ROWS as usize)) {
            let last = first + MAX_QUERY_ROWS - 1;
            for row in self.editor.texts(&format!("{sql} BETWEEN {first} AND {last}"), 2).await? {
                pairs.push(pair(&row).ok_or_else(|| Error::internal("a staged row has no number"))?);
            }
        }
        Ok(pairs)
    }

    /// Returns the SQL condition that a staged row has one of these numbers. It is valid until the next call.
    pub async fn in_numbers(&mut self, numbers: &RowSet) -> Result<String> {
        self.editor.fill(&self.numbers_table, numbers_as_batches(numbers.clone())).await?;
        Ok(format!("{0} IN (SELECT veilflow_m.{0} FROM {1} veilflow_m)", quote(ROW_ID), self.numbers_table))
    }
}

/// Returns `numbers`, with every number that can be reached from them through `links`.
pub fn reachable(mut numbers: RowSet, mut links: Vec<(u64, u64)>) -> RowSet {
    links.sort_unstable();
    let mut pending: Vec<u64> = numbers.iter().collect();
    while let Some(number) = pending.pop() {
        let outgoing =
            links[links.partition_point(|(from, _)| *from < number)..].iter().take_while(|(from, _)| *from == number);
        pending.extend(outgoing.map(|(_, to)| *to).filter(|to| numbers.insert(*to)));
    }
    numbers
}
