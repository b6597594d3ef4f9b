//! The statements that bring the rows of one inbox into a table of the target's.

use std::pin::pin;
use std::time::{Duration, Instant};

use bytes::{Bytes, BytesMut};
use futures::{SinkExt, TryStreamExt};
use veilflow_connectors::sql::{name_list, quote};
use veilflow_connectors::work::repeated_key;
use veilflow_connectors::{Column, Error, Result, Type};

use crate::blueprint::Blueprint;
use crate::connect::Session;
use crate::error::{describe, describe_on_values};
use crate::moves::Move;
use crate::names::quoted;
use crate::qualified;
use crate::target_state::Existing;

/// In the order in which they are done.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Verb {
    Delete,
    Update,
    Insert,
    /// A query for a number of rows: of those that it inserted, where it could not update.
    Upsert,
    /// A query for the number of new rows whose keys are there.
    Count,
}

/// In these statements the table is `t`, and the inbox `i`.
pub struct Transfer<'a> {
    existing: &'a Existing,
    inbox: String,
    /// Empty if rows are not matched.
    key: Vec<String>,
}

fn list<'a>(moves: impl Iterator<Item = &'a Move>, item: impl Fn(&Move) -> String, between: &str) -> String {
    moves.map(item).collect::<Vec<_>>().join(between)
}

impl<'a> Transfer<'a> {
    pub fn new(blueprint: &Blueprint, existing: &'a Existing, matches_rows: bool) -> Self {
        let key = existing
            .referred_key
            .clone()
            .or_else(|| blueprint.work.loads[existing.load].key_in(&existing.table, blueprint.work.options.mode));
        Self {
            existing,
            inbox: quoted(&blueprint.holder(existing.load)),
            key: key.filter(|_| matches_rows).unwrap_or_default(),
        }
    }

    pub fn is_key(&self, column: &String) -> bool {
        self.key.contains(column)
    }

    fn same_key(&self) -> String {
        let keys = self.existing.moves.iter().filter(|column| self.is_key(&column.name));
        if self.key.is_empty() {
            "false".into()
        } else {
            list(keys, |column| format!("t.{} = {}", quote(&column.name), column.value), " AND ")
        }
    }

    fn is_there(&self) -> String {
        format!("EXISTS (SELECT FROM {} t WHERE {})", self.existing.rows(), self.same_key())
    }

    /// The assignments of an update, and a test of whether they change anything. `None` if there are none.
    fn changes(&self, value: impl Fn(&Move) -> String) -> Option<(String, String)> {
        // Equal keys may still be spelled differently, as in citext.
        let is_loose = |name: &String| {
            self.existing.table.column_index(name).is_some_and(|index| self.existing.table.columns[index].ignores_case)
        };
        let changed =
            || self.existing.moves.iter().filter(|column| !self.is_key(&column.name) || is_loose(&column.name));
        let old = list(changed(), |column| format!("t.{}", quote(&column.name)), ", ");
        let new = list(changed(), &value, ", ");
        let sets = list(changed(), |column| format!("{} = {}", quote(&column.name), value(column)), ", ");
        (!sets.is_empty()).then(|| (sets, format!("record_image_ne(ROW({old}), ROW({new}))")))
    }

    /// A query for the values that a column has both before and after, in the same row.
    pub fn unchanged_values(&self, column: &str) -> Option<String> {
        let new = &self.existing.moves.iter().find(|moved| moved.name == column)?.value;
        let name = quote(column);
        Some(format!(
            "SELECT t.{name}::oid FROM {} t JOIN {} i ON {} AND t.{name} = {new}",
            self.existing.rows(),
            self.inbox,
            self.same_key()
        ))
    }

    pub fn delete_missing(&self) -> String {
        format!(
            "DELETE FROM {} t WHERE NOT EXISTS (SELECT FROM {} i WHERE {})",
            self.existing.rows(),
            self.inbox,
            self.same_key()
        )
    }

    /// With `resets`, the columns that get no values go back to their defaults.
    pub fn update(&self, resets: bool) -> Option<String> {
        let is_reset = |column: &&Column| {
            resets
                && column.generated_from.is_none()
                && self.existing.moves.iter().all(|moved| moved.name != column.name)
        };
        let resets: Vec<String> = self
            .existing
            .table
            .columns
            .iter()
            .filter(is_reset)
            .map(|column| format!("{} = DEFAULT", quote(&column.name)))
            .collect();
        let (sets, differs) = match self.changes(|column| column.value.clone()) {
            changes if resets.is_empty() => changes?,
            changes => {
                (changes.map(|(sets, _)| sets).into_iter().chain(resets).collect::<Vec<_>>().join(", "), "true".into())
            }
        };
        Some(format!(
            "UPDATE {} t SET {sets} FROM {} i WHERE {} AND {differs}",
            self.existing.rows(),
            self.inbox,
            self.same_key()
        ))
    }

    fn insert_all(&self) -> String {
        let moves = || self.existing.moves.iter();
        let name = qualified(&self.existing.table.name);
        let names = name_list(moves().map(|column| &column.name));
        let values = list(moves(), |column| column.value.clone(), ", ");
        format!("INSERT INTO {name} AS t ({names}) OVERRIDING SYSTEM VALUE SELECT {values} FROM {} i", self.inbox)
    }

    pub fn insert_new(&self) -> String {
        format!("{} WHERE NOT {}", self.insert_all(), self.is_there())
    }

    pub fn count_matches(&self) -> String {
        format!("SELECT to_json(count(*)) FROM {} i WHERE {}", self.inbox, self.is_there())
    }

    /// A merge in one pass, if the table has a unique index that can decide it.
    pub fn upsert(&self) -> Option<String> {
        self.existing
            .table
            .keys()
            .find(|key| !key.indirect && key.columns == self.key && self.existing.facts.takes_upserts)?;
        let changes = self.changes(|column| format!("excluded.{}", quote(&column.name)));
        let action = changes.map_or("NOTHING".into(), |(sets, differs)| format!("UPDATE SET {sets} WHERE {differs}"));
        // An updated row is locked first, and so has an `xmax`.
        let upsert = format!(
            "{} ON CONFLICT ({}) DO {action} RETURNING xmax = 0 AS is_new",
            self.insert_all(),
            name_list(&self.key)
        );
        Some(format!("WITH done AS ({upsert}) SELECT to_json(count(*)) FROM done WHERE is_new"))
    }

    /// Fills a table that was just truncated by COPY, which writes whole pages and is twice as fast as INSERT.
    /// The rows come by way of this machine, so it returns `None` unless the server is very near.
    pub async fn relay(&self, session: &Session, reader: &Session) -> Result<Option<u64>> {
        const NEAR: Duration = Duration::from_micros(300);
        const SEND_BYTES: usize = 256 << 10;
        let existing = self.existing;
        let mut round_trip = Duration::MAX;
        for _ in 0..5 {
            let sent = Instant::now();
            round_trip = reader.run("").await.map(|()| round_trip.min(sent.elapsed()))?;
        }
        let has_binary_form = existing.table.columns.iter().all(|column| column.ty != Type::Other);
        if round_trip > NEAR || existing.relation.kind != 'r' || !has_binary_form {
            return Ok(None);
        }
        let names = name_list(existing.moves.iter().map(|column| &column.name));
        let values = list(existing.moves.iter(), |column| column.value.clone(), ", ");
        let read = format!("COPY (SELECT {values} FROM {} i) TO STDOUT (FORMAT binary)", self.inbox);
        let write = format!("COPY {} ({names}) FROM STDIN (FORMAT binary, FREEZE)", qualified(&existing.table.name));
        let mut rows = pin!(reader.copy_out(&read).await.map_err(describe)?);
        let mut sink = pin!(session.copy_in::<_, Bytes>(&write).await.map_err(describe)?);
        let mut buffer = BytesMut::new();
        while let Some(row) = rows.try_next().await.map_err(describe_on_values)? {
            buffer.extend_from_slice(&row);
            if buffer.len() >= SEND_BYTES {
                sink.feed(buffer.split().freeze()).await.map_err(describe)?;
            }
        }
        sink.feed(buffer.freeze()).await.map_err(describe)?;
        sink.finish().await.map(Some).map_err(describe)
    }
}

/// Fails if a value would change on its way into the table, or if two rows would land on one.
pub async fn check_inbox(session: &Session, blueprint: &Blueprint, existing: &Existing, is_large: bool) -> Result<()> {
    let load = &blueprint.work.loads[existing.load];
    let inbox = quoted(&blueprint.holder(existing.load));
    for (name, test) in existing.moves.iter().filter_map(|column| Some((&column.name, column.is_changed.as_ref()?))) {
        let label = existing.table.name.label(name);
        let changed = session.change(&format!("SELECT FROM {inbox} i WHERE {test} LIMIT 1")).await;
        if changed.map_err(|error| error.within(&label))? > 0 {
            return Err(Error::new(format!("the target's column {label} would cut or round a value"), "widen it"));
        }
    }
    let Some(key) = load.key_in(&existing.table, blueprint.work.options.mode) else { return Ok(()) };
    let held = name_list(
        load.carried()
            .filter(|column| key.contains(&column.name))
            .map(|column| blueprint.held_name(existing.load, column)),
    );
    let ignores_case =
        |name: &String| existing.table.column_index(name).is_some_and(|at| existing.table.columns[at].ignores_case);
    let compared = |column: &Move| {
        if ignores_case(&column.name) { format!("lower({}::text)", column.value) } else { column.value.clone() }
    };
    let compared = list(existing.moves.iter().filter(|column| key.contains(&column.name)), compared, ", ");
    let repeats =
        format!("SELECT FROM {inbox} i WHERE num_nulls({held}) = 0 GROUP BY {compared} HAVING count(*) > 1 LIMIT 1");
    if load.may_repeat(&existing.table, &key)
        && blueprint.work.options.mode.adds()
        && session.change(&repeats).await? > 0
    {
        return Err(repeated_key(&existing.table.name, &key));
    }
    if is_large && blueprint.work.options.mode.adds() {
        session.run(&format!("ANALYZE {inbox} ({held})")).await?;
    }
    Ok(())
}
