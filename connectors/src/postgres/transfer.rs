//! The statements that bring the rows of one inbox into a table of the target's.

use std::pin::pin;
use std::time::{Duration, Instant};

use bytes::{Bytes, BytesMut};
use futures::{SinkExt, TryStreamExt};

use super::blueprint::Blueprint;
use super::connect::Session;
use super::error::{describe, describe_on_values};
use super::moves::Move;
use super::names::quoted;
use super::qualified;
use super::standing::Existing;
use crate::sql::{name_list, quote};
use crate::work::repeated_key;
use crate::{Column, Error, Result, Type};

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
    own: &'a Existing,
    inbox: String,
    /// Empty if rows are not matched.
    key: Vec<String>,
}

fn list<'a>(moves: impl Iterator<Item = &'a Move>, item: impl Fn(&Move) -> String, between: &str) -> String {
    moves.map(item).collect::<Vec<_>>().join(between)
}

impl<'a> Transfer<'a> {
    pub fn new(blueprint: &Blueprint, own: &'a Existing, matches_rows: bool) -> Self {
        let key = own
            .referred_key
            .clone()
            .or_else(|| blueprint.work.loads[own.load].key_in(&own.table, blueprint.work.options.mode));
        Self { own, inbox: quoted(&blueprint.holder(own.load)), key: key.filter(|_| matches_rows).unwrap_or_default() }
    }

    pub fn is_key(&self, column: &String) -> bool {
        self.key.contains(column)
    }

    fn same_key(&self) -> String {
        let keys = self.own.moves.iter().filter(|own| self.is_key(&own.name));
        if self.key.is_empty() {
            "false".into()
        } else {
            list(keys, |own| format!("t.{} = {}", quote(&own.name), own.value), " AND ")
        }
    }

    fn is_there(&self) -> String {
        format!("EXISTS (SELECT FROM {} t WHERE {})", self.own.rows(), self.same_key())
    }

    /// The assignments of an update, and a test of whether they change anything. `None` if there are none.
    fn changes(&self, value: impl Fn(&Move) -> String) -> Option<(String, String)> {
        // Equal keys may still be spelled differently, as in citext.
        let is_loose = |name: &String| {
            self.own.table.column_index(name).is_some_and(|own| self.own.table.columns[own].ignores_case)
        };
        let changed = || self.own.moves.iter().filter(|own| !self.is_key(&own.name) || is_loose(&own.name));
        let (old, new) =
            (list(changed(), |own| format!("t.{}", quote(&own.name)), ", "), list(changed(), &value, ", "));
        let sets = list(changed(), |own| format!("{} = {}", quote(&own.name), value(own)), ", ");
        (!sets.is_empty()).then(|| (sets, format!("record_image_ne(ROW({old}), ROW({new}))")))
    }

    /// A query for the values that a column has both before and after, in the same row.
    pub fn unchanged_values(&self, column: &str) -> Option<String> {
        let (new, name) = (&self.own.moves.iter().find(|own| own.name == column)?.value, quote(column));
        Some(format!(
            "SELECT t.{name}::oid FROM {} t JOIN {} i ON {} AND t.{name} = {new}",
            self.own.rows(),
            self.inbox,
            self.same_key()
        ))
    }

    pub fn delete_missing(&self) -> String {
        format!(
            "DELETE FROM {} t WHERE NOT EXISTS (SELECT FROM {} i WHERE {})",
            self.own.rows(),
            self.inbox,
            self.same_key()
        )
    }

    /// With `resets`, the columns that get no values go back to their defaults.
    pub fn update(&self, resets: bool) -> Option<String> {
        let is_reset = |column: &&Column| {
            resets && column.generated_from.is_none() && self.own.moves.iter().all(|own| own.name != column.name)
        };
        let resets: Vec<String> = self
            .own
            .table
            .columns
            .iter()
            .filter(is_reset)
            .map(|own| format!("{} = DEFAULT", quote(&own.name)))
            .collect();
        let (sets, differs) = match self.changes(|own| own.value.clone()) {
            changes if resets.is_empty() => changes?,
            changes => {
                (changes.map(|(sets, _)| sets).into_iter().chain(resets).collect::<Vec<_>>().join(", "), "true".into())
            }
        };
        Some(format!(
            "UPDATE {} t SET {sets} FROM {} i WHERE {} AND {differs}",
            self.own.rows(),
            self.inbox,
            self.same_key()
        ))
    }

    fn insert_all(&self) -> String {
        let (moves, name) = (|| self.own.moves.iter(), qualified(&self.own.table.name));
        let (names, values) = (name_list(moves().map(|own| &own.name)), list(moves(), |own| own.value.clone(), ", "));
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
        self.own.table.keys().find(|own| !own.indirect && own.columns == self.key && self.own.facts.takes_upserts)?;
        let changes = self.changes(|own| format!("excluded.{}", quote(&own.name)));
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
        let (own, mut round_trip) = (self.own, Duration::MAX);
        for _ in 0..5 {
            let sent = Instant::now();
            round_trip = reader.run("").await.map(|()| round_trip.min(sent.elapsed()))?;
        }
        let has_binary_form = own.table.columns.iter().all(|own| own.ty != Type::Other);
        if round_trip > NEAR || own.relation.kind != 'r' || !has_binary_form {
            return Ok(None);
        }
        let (names, values) =
            (name_list(own.moves.iter().map(|own| &own.name)), list(own.moves.iter(), |own| own.value.clone(), ", "));
        let read = format!("COPY (SELECT {values} FROM {} i) TO STDOUT (FORMAT binary)", self.inbox);
        let write = format!("COPY {} ({names}) FROM STDIN (FORMAT binary, FREEZE)", qualified(&own.table.name));
        let mut rows = pin!(reader.copy_out(&read).await.map_err(describe)?);
        let (mut sink, mut buffer) =
            (pin!(session.copy_in::<_, Bytes>(&write).await.map_err(describe)?), BytesMut::new());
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
pub async fn check_inbox(session: &Session, blueprint: &Blueprint, own: &Existing, is_large: bool) -> Result<()> {
    let (load, inbox) = (&blueprint.work.loads[own.load], quoted(&blueprint.holder(own.load)));
    for (name, test) in own.moves.iter().filter_map(|own| Some((&own.name, own.is_changed.as_ref()?))) {
        let label = own.table.name.label(name);
        let changed = session.change(&format!("SELECT FROM {inbox} i WHERE {test} LIMIT 1")).await;
        if changed.map_err(|error| error.within(&label))? > 0 {
            return Err(Error::new(format!("the target's column {label} would cut or round a value"), "widen it"));
        }
    }
    let Some(key) = load.key_in(&own.table, blueprint.work.options.mode) else { return Ok(()) };
    let held = name_list(
        load.carried().filter(|own| key.contains(&own.name)).map(|column| blueprint.held_name(own.load, column)),
    );
    let ignores_case =
        |name: &String| own.table.column_index(name).is_some_and(|at| own.table.columns[at].ignores_case);
    let compared =
        |own: &Move| if ignores_case(&own.name) { format!("lower({}::text)", own.value) } else { own.value.clone() };
    let compared = list(own.moves.iter().filter(|own| key.contains(&own.name)), compared, ", ");
    let repeats =
        format!("SELECT FROM {inbox} i WHERE num_nulls({held}) = 0 GROUP BY {compared} HAVING count(*) > 1 LIMIT 1");
    if load.may_repeat(&own.table, &key) && blueprint.work.options.mode.adds() && session.change(&repeats).await? > 0 {
        return Err(repeated_key(&own.table.name, &key));
    }
    if is_large && blueprint.work.options.mode.adds() {
        session.run(&format!("ANALYZE {inbox} ({held})")).await?;
    }
    Ok(())
}
