//! The scratch tables of a delete, and the conditions on their rows. Each archived row has a number there.

use veilflow_connectors::{
    Batches, Editor, Endpoint, Error, Load, ROW_ID, Result, RowSet, Table, TransactionStep, equal, quote,
};

use super::scope::{Referrer, Scope, number_column, numbers_as_batches};

/// The most staged rows whose numbers one query gives.
const QUERY_ROWS: u64 = 200_000;

pub struct Stages<'a> {
    pub editor: Box<dyn Editor>,
    pub scope: &'a Scope,
    /// By table.
    pub names: Vec<String>,
    /// A stage of numbers alone.
    marks: String,
}

impl<'a> Stages<'a> {
    pub async fn open(endpoint: &dyn Endpoint, scope: &'a Scope) -> Result<Self> {
        let mut editor = endpoint.open_editor().await?;
        let mut names = Vec::new();
        let mut marks = String::new();
        editor.prepare_to_delete().await?;
        for doomed in &scope.tables {
            let stage = editor.add_stage(&doomed.table, &doomed.load).await;
            names.push(stage.map_err(|error| error.in_table(&doomed.table.name))?);
        }
        if let Some(doomed) = scope.tables.first() {
            let primary_key =
                Some(veilflow_connectors::UniqueKey { columns: vec![ROW_ID.into()], ..Default::default() });
            let numbers = Table { columns: vec![number_column()], primary_key, ..Table::default() };
            marks = editor.add_stage(&doomed.table, &Load::of(numbers)).await?;
        }
        Ok(Self { editor, scope, names, marks })
    }

    /// Fails unless the session may delete from every table, which it would else find out halfway.
    pub async fn check_rights(&mut self) -> Result<()> {
        for doomed in &self.scope.tables {
            self.editor.transact(TransactionStep::Begin).await?;
            let tried =
                self.editor.execute(&format!("DELETE FROM {} WHERE 1 = 0", self.editor.table(&doomed.table))).await;
            self.editor.transact(TransactionStep::Rollback).await?;
            tried.map_err(|error| error.in_table(&doomed.table.name))?;
        }
        Ok(())
    }

    pub async fn fill(&mut self, table: usize, rows: Batches) -> Result<u64> {
        let filled = self.editor.fill(&self.names[table], rows).await;
        filled.map_err(|error| error.in_table(&self.scope.tables[table].table.name))
    }

    /// Whether the table has a staged row: by its key alone, and with every value as it was.
    pub fn found(&self, table: usize) -> [String; 2] {
        let doomed = &self.scope.tables[table];
        let stage = &self.names[table];
        let on = equal("veilflow_t", stage, doomed.key.iter().zip(&doomed.key));
        let by_key = format!("SELECT 1 FROM {} veilflow_t WHERE {on}", self.editor.table(&doomed.table));
        let same = doomed.table.columns.iter().map(|column| {
            let name = quote(&column.name);
            format!(" AND {}", self.editor.same(column, &format!("veilflow_t.{name}"), &format!("{stage}.{name}")))
        });
        [format!("EXISTS ({by_key})"), format!("EXISTS ({by_key}{})", same.collect::<String>())]
    }

    /// A FROM clause of the child's table, and whether a row of it refers to a staged row that is known as `stage`.
    /// It leaves the referrer's `when` aside.
    pub fn reference(&self, parent: usize, stage: &str, referrer: &Referrer) -> (String, String) {
        let table = &self.scope.tables[parent].table;
        let alias = quote(&referrer.child.name.name);
        let pairs = referrer.columns.iter().filter_map(|(ours, theirs)| {
            let column = &table.columns[table.column_index(theirs)?];
            Some(self.editor.refers(&format!("{alias}.{}", quote(ours)), &format!("{stage}.{}", quote(theirs)), column))
        });

        (format!("{} {alias}", self.editor.table(&referrer.child)), pairs.collect::<Vec<_>>().join(" AND "))
    }

    /// The numbers of the staged rows that meet a condition.
    pub async fn numbers(&mut self, table: usize, condition: &str) -> Result<RowSet> {
        let stage = self.names[table].clone();
        let number = quote(ROW_ID);
        let sql = format!("SELECT {number}, 0 FROM {stage} WHERE {condition} AND {number}");
        Ok(self.in_ranges(&stage, &sql).await?.into_iter().map(|(number, _)| number).collect())
    }

    /// The number of each staged row of `children` that refers to a staged row of `parents`, with that row's.
    pub async fn links(&mut self, children: &[usize], parents: &[usize]) -> Result<Vec<(u64, u64)>> {
        let scope = self.scope;
        let number = quote(ROW_ID);
        let mut links = Vec::new();
        for (parent, referrer) in parents
            .iter()
            .flat_map(|&parent| scope.tables[parent].referrers.iter().map(move |referrer| (parent, referrer)))
        {
            let Some(child) = referrer.place.filter(|place| children.contains(place)) else { continue };
            let (from, refers) = self.reference(parent, "veilflow_p", referrer);
            let key = &scope.tables[child].key;
            let ours = self.names[child].clone();
            let theirs = &self.names[parent];
            // Beside a stage, the names in a `when` would be ambiguous.
            let from = match &referrer.when {
                Some(when) => format!("(SELECT * FROM {from} WHERE {when}) {}", quote(&referrer.child.name.name)),
                None => from,
            };
            let is_staged = equal("veilflow_c", &quote(&referrer.child.name.name), key.iter().zip(key));
            let sql = format!(
                "SELECT veilflow_c.{number}, veilflow_p.{number} FROM {theirs} veilflow_p, {from}, {ours} veilflow_c \
                 WHERE {refers} AND {is_staged} AND veilflow_c.{number}"
            );
            links.extend(self.in_ranges(&ours, &sql).await?);
        }
        Ok(links)
    }

    /// The pairs of numbers that a query gives. It ends with the number of a row of `stage`, for a range to follow.
    async fn in_ranges(&mut self, stage: &str, sql: &str) -> Result<Vec<(u64, u64)>> {
        let pair = |row: &Vec<String>| row[0].parse::<u64>().ok().zip(row[1].parse::<u64>().ok());
        let ends = self.editor.texts(&format!("SELECT min({0}), max({0}) FROM {stage}", quote(ROW_ID)), 2).await?;
        let mut pairs = Vec::new();
        for first in ends.iter().filter_map(pair).flat_map(|(first, last)| (first..=last).step_by(QUERY_ROWS as usize))
        {
            for row in self.editor.texts(&format!("{sql} BETWEEN {first} AND {}", first + QUERY_ROWS - 1), 2).await? {
                pairs.push(pair(&row).ok_or_else(|| Error::internal("a staged row has no number"))?);
            }
        }
        Ok(pairs)
    }

    /// Returns the condition that a staged row has one of these numbers. It holds until the next call.
    pub async fn mark(&mut self, numbers: &RowSet) -> Result<String> {
        self.editor.fill(&self.marks, numbers_as_batches(numbers.clone())).await?;
        Ok(format!("{0} IN (SELECT veilflow_m.{0} FROM {1} veilflow_m)", quote(ROW_ID), self.marks))
    }
}

/// The numbers, and all that links lead to from them.
pub fn reach(mut numbers: RowSet, mut links: Vec<(u64, u64)>) -> RowSet {
    links.sort_unstable();
    let mut pending: Vec<u64> = numbers.iter().collect();
    while let Some(number) = pending.pop() {
        let onward =
            links[links.partition_point(|(from, _)| *from < number)..].iter().take_while(|(from, _)| *from == number);
        pending.extend(onward.map(|(_, to)| *to).filter(|to| numbers.insert(*to)));
    }
    numbers
}
