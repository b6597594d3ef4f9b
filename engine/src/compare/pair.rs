//! Two tables, with their columns matched by name.

use std::sync::Arc;

use arrow::array::RecordBatch;
use futures::StreamExt;
use veilflow_connectors::{Batches, Budget, Column, Error, Load, Result, Source, Table, Type, best_match};
use veilflow_planner::{ChunkedTable, Depth};

use crate::common::Common;

pub struct Shared {
    pub name: String,
    pub types: [Type; 2],
    pub common: Common,
    /// In each side's scan.
    places: [usize; 2],
}

pub struct Pair {
    sides: [Arc<ChunkedTable>; 2],
    /// The key's come first. Where there is no key, all columns stand for one.
    pub columns: Vec<Shared>,
    pub key_width: usize,
    pub is_keyed: bool,
    pub schema_differences: Vec<String>,
}

impl Pair {
    /// With no `key`, it takes the first one that either table has.
    pub async fn open(
        sides: [(&Arc<dyn Source>, &Table); 2],
        key: &[String],
        depth: Depth,
        budget: Budget,
    ) -> Result<Self> {
        let [a, b] = sides.map(|(source, table)| ChunkedTable::open(source, table, depth, budget));
        let (a, b) = futures::try_join!(a, b)?;
        let read = |chunked: &ChunkedTable| {
            chunked.whole.columns.iter().map(|it| chunked.whole.table.columns[it.column].clone()).collect()
        };
        let [ours, theirs]: [Vec<Column>; 2] = [read(&a), read(&b)];
        let mut columns: Vec<Shared> = Vec::new();
        for (place, column_a) in ours.iter().enumerate() {
            let found = best_match(&column_a.name, 0..theirs.len(), |&at| &theirs[at].name);
            let is_free =
                |&at: &usize| theirs[at].name == column_a.name || ours.iter().all(|it| it.name != theirs[at].name);
            columns.extend(found.filter(is_free).map(|at| Shared {
                name: column_a.name.clone(),
                common: Common::exact(&column_a.ty, &theirs[at].ty),
                types: [column_a.ty.clone(), theirs[at].ty.clone()],
                places: [place, at],
            }));
        }
        let place = |name: &String| best_match(name, 0..columns.len(), |&index| &columns[index].name);
        let own_key = |(_, table): &(_, &Table)| {
            table.row_key()?.iter().map(|&column| place(&table.columns[column].name)).collect()
        };
        let missing =
            |name: &String| Error::new(format!("the key's column {name} is not in both tables"), "check `--key`");
        let key: Vec<usize> = match key {
            [] => sides.iter().find_map(own_key).unwrap_or_default(),
            _ => key.iter().map(|name| place(name).ok_or_else(|| missing(name))).collect::<Result<_>>()?,
        };
        let schema_differences = differences([&ours, &theirs], &columns, sides.map(|(_, table)| table));
        let mut numbered: Vec<_> = columns.into_iter().enumerate().collect();
        numbered.sort_by_key(|(place, _)| key.iter().position(|key_place| key_place == place).unwrap_or(usize::MAX));
        let key_width = numbered.iter().filter(|(place, _)| key.is_empty() || key.contains(place)).count();
        let columns = numbered.into_iter().map(|(_, column)| column).collect();
        Ok(Self { sides: [a.into(), b.into()], columns, key_width, is_keyed: !key.is_empty(), schema_differences })
    }

    pub fn estimated_rows(&self) -> u64 {
        self.sides.iter().flat_map(|side| &side.chunks).map(|chunk| chunk.estimated_rows).sum()
    }

    /// One stream for each chunk of each side, which shows `look` its batches.
    pub fn read(&self, look: impl Fn(usize, &RecordBatch) -> Result<()> + Send + Sync + 'static) -> Vec<Batches> {
        let look = Arc::new(look);
        let mut all = Vec::new();
        for (side, table) in self.sides.iter().enumerate() {
            let places: Vec<usize> = self.columns.iter().map(|column| column.places[side]).collect();
            all.extend((0..table.chunks.len()).map(|chunk| {
                let look = look.clone();
                table
                    .read(places.clone(), chunk)
                    .map(move |batch| batch.and_then(|batch| look(side, &batch).map(|()| batch)))
                    .boxed()
            }));
        }
        all
    }

    /// The table in which differing rows are listed.
    pub fn listing(&self) -> Load {
        let names = ["_difference", "_side"].into_iter().chain(self.columns.iter().map(|column| column.name.as_str()));
        let columns = names.map(|name| Column::new(name, Type::TEXT)).collect();
        Load::of(Table { name: self.sides[0].whole.table.name.clone(), columns, ..Table::default() })
    }
}

fn differences(columns: [&[Column]; 2], shared: &[Shared], tables: [&Table; 2]) -> Vec<String> {
    let mut all = Vec::new();
    for (side, letter) in ["A", "B"].into_iter().enumerate() {
        let alone = columns[side]
            .iter()
            .enumerate()
            .filter(|(place, _)| shared.iter().all(|shared_column| shared_column.places[side] != *place));
        all.extend(alone.map(|(_, column)| format!("the column {} is only in {letter}", column.name)));
        let unread = tables[side].columns.iter().filter(|column| column.obstacle.is_some());
        all.extend(unread.map(|column| format!("the column {} cannot be read in {letter}", column.name)));
    }
    for Shared { name, places, .. } in shared {
        let [a, b] = [0, 1].map(|side| {
            &tables[side].columns[tables[side].column_index(&columns[side][places[side]].name).unwrap_or(0)]
        });
        let types = match a.native.as_ref().zip(b.native.as_ref()).filter(|(one, other)| one.system == other.system) {
            Some((one, other)) => [one.type_name.clone(), other.type_name.clone()],
            None => [a.ty.to_string(), b.ty.to_string()],
        };
        all.extend((types[0] != types[1]).then(|| format!("{name} is {} in A and {} in B", types[0], types[1])));
        let [in_a, in_b] = [(tables[0], a), (tables[1], b)]
            .map(|(table, column)| table.may_be_null(table.column_index(&column.name).unwrap_or(0)));
        all.extend((in_a != in_b).then(|| format!("{name} may be NULL only in {}", if in_a { "A" } else { "B" })));
    }
    let [a, b] = tables
        .map(|table| table.primary_key.as_ref().map_or("none".into(), |key| format!("({})", key.columns.join(", "))));
    all.extend((!a.eq_ignore_ascii_case(&b)).then(|| format!("the primary key is {a} in A and {b} in B")));
    all
}
