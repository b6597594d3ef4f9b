//! Matches the columns of two tables by name.

use std::sync::Arc;

use arrow::array::RecordBatch;
use futures::{StreamExt, TryStreamExt};
use veilflow_connectors::{Batches, Budget, Column, Error, Load, Result, Source, Table, Type, best_match};
use veilflow_planner::{ChunkedTable, TypeCheckDepth};

use crate::canonical::CanonicalForm;

pub struct ColumnPair {
    pub name: String,
    pub types: [Type; 2],
    pub form: CanonicalForm,
    /// The column's index in each side's scan.
    indexes: [usize; 2],
}

pub struct TablePair {
    sides: [Arc<ChunkedTable>; 2],
    /// The key columns come first. If there is no key, all the columns together serve as the key.
    pub columns: Vec<ColumnPair>,
    pub key_width: usize,
    pub is_keyed: bool,
    pub schema_differences: Vec<String>,
}

impl TablePair {
    /// If `key` is empty, the first key that either table has is used.
    pub async fn open(
        sides: [(&Arc<dyn Source>, &Table); 2],
        key: &[String],
        depth: TypeCheckDepth,
        budget: Budget,
    ) -> Result<Self> {
        let [a, b] = sides.map(|(source, table)| ChunkedTable::open(source, table, depth, budget));
        let (a, b) = futures::try_join!(a, b)?;
        let [columns_a, columns_b]: [Vec<Column>; 2] = [&a.base_scan, &b.base_scan]
            .map(|scan| scan.columns.iter().map(|carried| scan.table.columns[carried.column].clone()).collect());
        let mut columns: Vec<ColumnPair> = Vec::new();
        for (position, column_a) in columns_a.iter().enumerate() {
            let matched = best_match(&column_a.name, 0..columns_b.len(), |&index_b| &columns_b[index_b].name);
            let is_available = |&index_b: &usize| {
                columns_b[index_b].name == column_a.name
                    || columns_a.iter().all(|column| column.name != columns_b[index_b].name)
            };
            columns.extend(matched.filter(is_available).map(|index_b| ColumnPair {
                name: column_a.name.clone(),
                form: CanonicalForm::exact(&column_a.ty, &columns_b[index_b].ty),
                types: [column_a.ty.clone(), columns_b[index_b].ty.clone()],
                indexes: [position, index_b],
            }));
        }
        let position = |name: &String| best_match(name, 0..columns.len(), |&index| &columns[index].name);
        let table_key = |(_, table): &(_, &Table)| {
            table.row_key()?.iter().map(|&column| position(&table.columns[column].name)).collect()
        };
        let missing =
            |name: &String| Error::new(format!("the key column {name} is not in both tables"), "check `--key`");
        let key: Vec<usize> = match key {
            [] => sides.iter().find_map(table_key).unwrap_or_default(),
            _ => key.iter().map(|name| position(name).ok_or_else(|| missing(name))).collect::<Result<_>>()?,
        };
        let schema_differences = differences([&columns_a, &columns_b], &columns, sides.map(|(_, table)| table));
        let mut numbered: Vec<_> = columns.into_iter().enumerate().collect();
        numbered.sort_by_key(|(position, _)| key.iter().position(|part| part == position).unwrap_or(usize::MAX));
        let key_width = numbered.iter().filter(|(position, _)| key.is_empty() || key.contains(position)).count();
        let columns = numbered.into_iter().map(|(_, column)| column).collect();
        Ok(Self { sides: [a.into(), b.into()], columns, key_width, is_keyed: !key.is_empty(), schema_differences })
    }

    pub fn estimated_rows(&self) -> u64 {
        self.sides.iter().flat_map(|side| &side.chunks).map(|chunk| chunk.estimated_rows).sum()
    }

    /// Returns a stream for each chunk of each side. Each stream calls `visit` with the pair, its side and each
    /// batch.
    pub fn read(
        self: &Arc<Self>,
        visit: impl Fn(&Self, usize, &RecordBatch) -> Result<()> + Send + Sync + 'static,
    ) -> Vec<Batches> {
        let visit = Arc::new(visit);
        let mut streams = Vec::new();
        for (side, table) in self.sides.iter().enumerate() {
            let indexes: Vec<usize> = self.columns.iter().map(|column| column.indexes[side]).collect();
            for chunk in 0..table.chunks.len() {
                let pair = self.clone();
                let visit = visit.clone();
                let visited = move |batch: RecordBatch| std::future::ready(visit(&pair, side, &batch).map(|()| batch));
                streams.push(table.read(indexes.clone(), chunk).and_then(visited).boxed());
            }
        }
        streams
    }

    /// Describes the table that lists the differing rows.
    pub fn listing(&self) -> Load {
        let names = ["_difference", "_side"].into_iter().chain(self.columns.iter().map(|column| column.name.as_str()));
        let columns = names.map(|name| Column::new(name, Type::TEXT)).collect();
        Load::of(Table { name: self.sides[0].base_scan.table.name.clone(), columns, ..Table::default() })
    }
}

fn differences(columns: [&[Column]; 2], shared: &[ColumnPair], tables: [&Table; 2]) -> Vec<String> {
    let mut messages = Vec::new();
    for (side, letter) in ["A", "B"].into_iter().enumerate() {
        let is_unmatched = |position: &usize| shared.iter().all(|pair| pair.indexes[side] != *position);
        let unmatched = (0..columns[side].len()).filter(is_unmatched).map(|position| &columns[side][position].name);
        messages.extend(unmatched.map(|name| format!("the column {name} is only in {letter}")));
        let unreadable = tables[side].columns.iter().filter(|column| column.unreadable_reason.is_some());
        messages.extend(unreadable.map(|column| format!("the column {} cannot be read in {letter}", column.name)));
    }
    for ColumnPair { name, indexes, .. } in shared {
        let positions = [0, 1].map(|side| tables[side].column_index(&columns[side][indexes[side]].name).unwrap_or(0));
        let [a, b] = [0, 1].map(|side| &tables[side].columns[positions[side]]);
        let types = match a.native.as_ref().zip(b.native.as_ref()).filter(|(one, other)| one.system == other.system) {
            Some((one, other)) => [one.type_name.clone(), other.type_name.clone()],
            None => [a.ty.to_string(), b.ty.to_string()],
        };
        messages.extend((types[0] != types[1]).then(|| format!("{name} is {} in A and {} in B", types[0], types[1])));
        let [in_a, in_b] = [0, 1].map(|side| tables[side].may_be_null(positions[side]));
        messages.extend((in_a != in_b).then(|| format!("{name} may be NULL only in {}", if in_a { "A" } else { "B" })));
    }
    let [a, b] = tables
        .map(|table| table.primary_key.as_ref().map_or("none".into(), |key| format!("({})", key.columns.join(", "))));
    messages.extend((!a.eq_ignore_ascii_case(&b)).then(|| format!("the primary key is {a} in A and {b} in B")));
    messages
}
