//! Finds the relationships that a source does not declare: guesses them from names, and tests each against the data.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use arrow::array::{Array, ArrayRef};
use arrow::util::display::array_value_to_string;
use futures::TryStreamExt;
use serde_json::{Value, json};
use veilflow_connectors::sql::{Joined, literal, quote};
use veilflow_connectors::{Order, Result, Source, Table, Type};

use super::label;
use crate::names::ColumnId;
use crate::naming::{KeyNames, unlinked_columns, words};
use crate::sampling::{Sample, decoded_scan, is_readable};
use crate::selection::Selection;

/// The number of a column's values that are looked up in the parent.
const TESTED_VALUES: usize = 200;
/// The share of them that the parent must have. Nothing has kept orphans out of such a column.
const MIN_FOUND_SHARE: f64 = 0.9;
/// The number of a parent's keys that are searched, if the source cannot look them up.
const MAX_SCANNED_KEYS: usize = 5_000_000;

/// The last words of the names of columns that refer to a user, without `id`.
const USER_ROLES: [&str; 8] = ["author", "owner", "creator", "by", "assignee", "assigned to", "member", "sender"];
/// The last words of the names of tables without which an application cannot load a parent row.
const DETAIL_TABLES: [&str; 4] = ["meta", "email addresses", "preferences", "profiles"];

pub struct Link {
    child: ColumnId,
    parent: ColumnId,
    /// The column that names the parent's class in a polymorphic relationship, and its value.
    class: Option<(usize, String)>,
    /// Whether the column holds 0 for no parent.
    has_zeros: bool,
    /// The values to look up.
    values: BTreeSet<String>,
    /// How many of them the parent has.
    found: usize,
}

impl Link {
    pub fn is_confirmed(&self) -> bool {
        self.found > 0 && self.found as f64 >= MIN_FOUND_SHARE * self.values.len() as f64
    }

    pub fn evidence(&self) -> String {
        match self.values.len() {
            0 => "it has no values yet".into(),
            tested => format!("{} of {tested} values found", self.found),
        }
    }

    /// The entry for `access.relationships`.
    pub fn entry(&self, selection: &Selection) -> Value {
        let table = &selection.catalog.tables[self.child.0];
        // A name with an underscore is no keyword.
        let is_plain = |name: &str| name.contains('_') && name.chars().all(|c| c.is_ascii_lowercase() || c == '_');
        let name = |column: usize| {
            Some(table.columns[column].name.clone())
                .filter(|name| is_plain(name))
                .unwrap_or_else(|| quote(&table.columns[column].name))
        };
        let class = self.class.iter().map(|(column, class)| format!("{} = {}", name(*column), literal(class)));
        let when = class.chain(self.has_zeros.then(|| format!("{} <> 0", name(self.child.1)))).joined(" AND ");
        let mut entry = json!({"child": label(selection, self.child), "parent": label(selection, self.parent)});
        if !when.is_empty() {
            entry["when"] = when.into();
        }
        if DETAIL_TABLES.iter().any(|ending| words(&table.name.name).join(" ").ends_with(ending)) {
            entry["children"] = "always".into();
        }
        entry
    }
}

/// What a column's name says about its parent.
enum Guess {
    Parent(ColumnId),
    /// The column of this index holds the name of the parent's class, as in Rails and Laravel.
    ByClass(usize),
}

/// The one word of a column's name, apart from a prefix that most of its table's columns have, as in `ug_user`.
fn bare_name<'a>(table: &Table, name: &'a str) -> Option<&'a str> {
    let Some((prefix, word)) = name.split_once(' ') else { return Some(name).filter(|name| *name != "id") };
    let sharing =
        table.columns.iter().filter(|column| words(&column.name).first().is_some_and(|first| first == prefix));
    (2 * sharing.count() > table.columns.len().max(2) && !word.contains(' ')).then_some(word)
}

fn guess(keys: &KeyNames, selection: &Selection, child: ColumnId) -> Option<Guess> {
    let table = &selection.catalog.tables[child.0];
    let column = selection.column(child);
    let name = words(&column.name).join(" ");
    let subject = name.strip_suffix(" id").unwrap_or(&name);
    let is_class = |other: &veilflow_connectors::Column| {
        is_readable(other) && words(&other.name).join(" ") == format!("{subject} type")
    };
    let ends_with = |word: &str| subject == word || subject.ends_with(&format!(" {word}"));
    let is_key = column.ty == Type::Uuid || matches!(column.ty, Type::Integer { .. });
    let parent = match keys.namesake(child) {
        Some(parent) => parent,
        None if !is_key => return None,
        None if subject != name
            && let Some(class) = table.columns.iter().position(is_class) =>
        {
            return Some(Guess::ByClass(class));
        }
        None if let Some(parent) =
            bare_name(table, &name).and_then(|name| keys.parent(child, &format!("{name}id"))) =>
        {
            parent
        }
        None if ends_with("parent") => {
            (child.0, *table.row_key().filter(|key| key.len() == 1 && key[0] != child.1)?.first()?)
        }
        None if USER_ROLES.into_iter().any(ends_with) => keys.parent(child, "userid")?,
        // WordPress calls the post that has a term an object.
        None if subject == "object" && table.name.name.ends_with("term_relationships") => {
            keys.parent(child, "postid")?
        }
        None => return None,
    };
    Some(Guess::Parent(parent))
}

fn texts(values: &ArrayRef) -> impl Iterator<Item = Option<String>> {
    (0..values.len()).map(|row| values.is_valid(row).then(|| array_value_to_string(values, row).ok()).flatten())
}

/// Returns the relationships that the names suggest and that the data does not refute.
pub async fn find(source: &dyn Source, selection: &Selection) -> Result<Vec<Link>> {
    let keys = KeyNames::new(selection);
    let tables = &selection.catalog.tables;
    let can_read = |id: ColumnId| tables[id.0].unreadable_reason.is_none() && is_readable(selection.column(id));
    let guesses = unlinked_columns(selection)
        .filter(|child| can_read(*child))
        .filter_map(|child| Some((child, guess(&keys, selection, child)?)));
    let guesses: Vec<(ColumnId, Guess)> = guesses.collect();
    let mut links = Vec::new();
    for guesses in guesses.chunk_by(|(one, _), (other, _)| one.0 == other.0) {
        let classes =
            guesses.iter().filter_map(|(_, guess)| if let Guess::ByClass(class) = guess { Some(*class) } else { None });
        let columns: BTreeSet<usize> = guesses.iter().map(|(child, _)| child.1).chain(classes).collect();
        let sample = Sample::read(source, &tables[guesses[0].0.0], &Vec::from_iter(columns)).await?;
        for (child, guess) in guesses {
            links.extend(links_of(*child, guess, &sample, &keys).into_iter().filter(|link| can_read(link.parent)));
        }
    }
    for parent in links.iter().map(|link| link.parent).collect::<BTreeSet<_>>() {
        let of_parent = links.iter().filter(|link| link.parent == parent);
        let missing =
            missing_keys(source, &tables[parent.0], parent.1, of_parent.flat_map(|link| link.values.clone()).collect())
                .await?;
        for link in links.iter_mut().filter(|link| link.parent == parent) {
            link.found = link.values.iter().filter(|value| !missing.contains(*value)).count();
        }
    }
    links.retain(|link| 2 * link.found >= link.values.len());
    Ok(links)
}

fn links_of(child: ColumnId, guess: &Guess, sample: &Sample, keys: &KeyNames) -> Vec<Link> {
    let link = |parent, class, values: &mut dyn Iterator<Item = String>| {
        let mut values: BTreeSet<String> = values.collect();
        let has_zeros = matches!(sample.table.columns[child.1].ty, Type::Integer { .. }) && values.remove("0");
        let step = values.len().div_ceil(TESTED_VALUES).max(1);
        Link { child, parent, class, has_zeros, values: values.into_iter().step_by(step).collect(), found: 0 }
    };
    let values = sample.values(child.1);
    match *guess {
        Guess::Parent(parent) => vec![link(parent, None, &mut texts(&values).flatten())],
        Guess::ByClass(column) => {
            let mut by_class: BTreeMap<String, Vec<String>> = BTreeMap::new();
            for (class, value) in
                texts(&sample.values(column)).zip(texts(&values)).filter_map(|(class, value)| class.zip(value))
            {
                by_class.entry(class).or_default().push(value);
            }
            let of_class = |(class, values): (String, Vec<String>)| {
                let name = words(class.rsplit('\\').next()?).concat() + "id";
                Some(link(keys.parent(child, &name)?, Some((column, class)), &mut values.into_iter()))
            };
            by_class.into_iter().filter_map(of_class).collect()
        }
    }
}

/// Returns those of `wanted` that the key column lacks.
async fn missing_keys(
    source: &dyn Source,
    table: &Table,
    column: usize,
    mut wanted: HashSet<String>,
) -> Result<HashSet<String>> {
    let are_numbers = matches!(table.columns[column].ty, Type::Integer { .. })
        && wanted.iter().all(|value| value.parse::<i128>().is_ok());
    if let Some(finder) = source.finder().filter(|_| are_numbers) {
        for numbers in Vec::from_iter(wanted.clone()).chunks(TESTED_VALUES) {
            let condition = format!("{} IN ({})", quote(&table.columns[column].name), numbers.join(", "));
            let mut batches = finder.pick(table, Some(&condition), &[column], Order::Any).await?;
            while let Some(batch) = batches.try_next().await? {
                texts(batch.column(1)).flatten().for_each(|key| _ = wanted.remove(&key));
            }
        }
        return Ok(wanted);
    }
    let scan = decoded_scan(source, Sample::read(source, table, &[column]).await?.table, &[column]).plain(|_| true);
    let mut scanned = 0;
    for chunk in source.chunks(table).await? {
        let mut batches = source.read(&scan, &chunk).await?;
        loop {
            if wanted.is_empty() || scanned >= MAX_SCANNED_KEYS {
                return Ok(wanted);
            }
            let batch = match batches.try_next().await {
                Ok(Some(batch)) => batch,
                Err(error) if error.misfit.is_none() => return Err(error),
                _ => break,
            };
            scanned += batch.num_rows();
            texts(batch.column(0)).flatten().for_each(|key| _ = wanted.remove(&key));
        }
    }
    Ok(wanted)
}
