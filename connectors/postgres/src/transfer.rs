//! Builds the statements that move the rows of one inbox into an existing table.

use std::pin::pin;
use std::time::{Duration, Instant};

use bytes::{Bytes, BytesMut};
use futures::{SinkExt, TryStreamExt};
use veilflow_connectors::sql::{Joined, name_list, quote};
use veilflow_connectors::work::duplicate_key_error;
use veilflow_connectors::{Column, Error, Result, Type};

use crate::assignments::Assignment;
use crate::connect::Session;
use crate::error::{describe, describe_on_values};
use crate::names::quoted;
use crate::qualified;
use crate::schema_plan::SchemaPlan;
use crate::target_state::ExistingTable;

/// The variants are in the order of execution.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Operation {
    Delete,
    Update,
    Insert,
    /// Inserts or updates rows, and returns the number of inserted rows.
    Upsert,
    /// Returns the number of staged rows whose keys exist in the table.
    Count,
}

/// In these statements the table is `t`, and the inbox `i`.
pub struct Transfer<'a> {
    existing: &'a ExistingTable,
    /// The FROM item for the table.
    table: String,
    inbox: String,
    /// Empty if rows are not matched.
    key: Vec<String>,
}

impl<'a> Transfer<'a> {
    pub fn new(schema_plan: &SchemaPlan, existing: &'a ExistingTable, matches_rows: bool) -> Self {
        let key = existing.referenced_key.clone().or_else(|| {
            schema_plan.work.loads[existing.load].matching_key(&existing.table, schema_plan.work.options.mode)
        });
        Self {
            existing,
            table: existing.rows(),
            inbox: quoted(&schema_plan.staged_table(existing.load)),
            key: key.filter(|_| matches_rows).unwrap_or_default(),
        }
    }

    pub fn is_key(&self, column: &String) -> bool {
        self.key.contains(column)
    }

    fn same_key(&self) -> String {
        let keys = self.existing.assignments.iter().filter(|column| self.is_key(&column.name));
        if self.key.is_empty() {
            "false".into()
        } else {
            keys.map(|column| format!("t.{} = {}", quote(&column.name), column.value)).joined(" AND ")
        }
    }

    fn row_exists(&self) -> String {
        format!("EXISTS (SELECT FROM {} t WHERE {})", self.table, self.same_key())
    }

    /// The assignments of an update, and a test of whether they change anything. `None` if there are none.
    fn changes(&self, value: impl Fn(&Assignment) -> String) -> Option<(String, String)> {
        // Equal keys may still differ in case, as in citext.
        let may_change = |column: &&Assignment| !self.is_key(&column.name) || self.existing.ignores_case(&column.name);
        let changed = || self.existing.assignments.iter().filter(may_change);
        let old = changed().map(|column| format!("t.{}", quote(&column.name))).joined(", ");
        let new = changed().map(&value).joined(", ");
        let sets = changed().map(|column| format!("{} = {}", quote(&column.name), value(column))).joined(", ");
        (!sets.is_empty()).then(|| (sets, format!("record_image_ne(ROW({old}), ROW({new}))")))
    }

    /// A query for the values of a column that the load leaves unchanged in their rows.
    pub fn unchanged_values(&self, column: &str) -> Option<String> {
        let new = &self.existing.assignments.iter().find(|assignment| assignment.name == column)?.value;
        let name = quote(column);
        let Self { table, inbox, .. } = self;
        Some(format!("SELECT t.{name}::oid FROM {table} t JOIN {inbox} i ON {} AND t.{name} = {new}", self.same_key()))
    }

    pub fn delete_missing(&self) -> String {
        let Self { table, inbox, .. } = self;
        format!("DELETE FROM {table} t WHERE NOT EXISTS (SELECT FROM {inbox} i WHERE {})", self.same_key())
    }

    /// With `resets`, the columns that get no values go back to their defaults.
    pub fn update(&self, resets: bool) -> Option<String> {
        let is_reset = |column: &&Column| {
            resets
                && column.generated_from.is_none()
                && self.existing.assignments.iter().all(|assignment| assignment.name != column.name)
        };
        let reset_columns = self.existing.table.columns.iter().filter(is_reset);
        let resets: Vec<String> = reset_columns.map(|column| format!("{} = DEFAULT", quote(&column.name))).collect();
        let (sets, differs) = match self.changes(|column| column.value.clone()) {
            changes if resets.is_empty() => changes?,
            changes => (changes.map(|(sets, _)| sets).into_iter().chain(resets).joined(", "), "true".into()),
        };
        Some(format!(
            "UPDATE {} t SET {sets} FROM {} i WHERE {} AND {differs}",
            self.table,
            self.inbox,
            self.same_key()
        ))
    }

    fn insert_all(&self) -> String {
        let assignments = || self.existing.assignments.iter();
        let name = qualified(&self.existing.table.name);
        let names = name_list(assignments().map(|column| &column.name));
        let values = assignments().map(|column| &column.value).joined(", ");
        format!("INSERT INTO {name} AS t ({names}) OVERRIDING SYSTEM VALUE SELECT {values} FROM {} i", self.inbox)
    }

    pub fn insert_new(&self) -> String {
        format!("{} WHERE NOT {}", self.insert_all(), self.row_exists())
    }

    pub fn count_matches(&self) -> String {
        format!("SELECT to_json(count(*)) FROM {} i WHERE {}", self.inbox, self.row_exists())
    }

    /// A single-pass merge, if the table has a suitable unique index.
    pub fn upsert(&self) -> Option<String> {
        let ExistingTable { table, properties, .. } = self.existing;
        table.keys().find(|key| !key.indirect && key.columns == self.key && properties.supports_upsert)?;
        let changes = self.changes(|column| format!("excluded.{}", quote(&column.name)));
        let action = changes.map_or("NOTHING".into(), |(sets, differs)| format!("UPDATE SET {sets} WHERE {differs}"));
        let key = name_list(&self.key);
        // An updated row is locked first, and so has an `xmax`.
        let upsert = format!("{} ON CONFLICT ({key}) DO {action} RETURNING xmax = 0 AS is_new", self.insert_all());
        Some(format!("WITH done AS ({upsert}) SELECT to_json(count(*)) FROM done WHERE is_new"))
    }

    /// Fills a freshly truncated table with COPY, which writes whole pages and is twice as fast as INSERT. The rows
    /// pass through this machine, so it returns `None` unless the latency to the server is very low.
    pub async fn copy_from_inbox(&self, session: &Session, reader: &Session) -> Result<Option<u64>> {
        const MAX_ROUND_TRIP: Duration = Duration::from_micros(300);
        const SEND_BUFFER_BYTES: usize = 256 << 10;
        let existing = self.existing;
        let mut round_trip = Duration::MAX;
        for _ in 0..5 {
            let sent = Instant::now();
            round_trip = reader.run("").await.map(|()| round_trip.min(sent.elapsed()))?;
        }
        let has_binary_form = existing.table.columns.iter().all(|column| column.ty != Type::Other);
        if round_trip > MAX_ROUND_TRIP || existing.relation.kind != 'r' || !has_binary_form {
            return Ok(None);
        }
        let names = name_list(existing.assignments.iter().map(|column| &column.name));
        let values = existing.assignments.iter().map(|column| &column.value).joined(", ");
        let read = format!("COPY (SELECT {values} FROM {} i) TO STDOUT (FORMAT binary)", self.inbox);
        let write = format!("COPY {} ({names}) FROM STDIN (FORMAT binary, FREEZE)", qualified(&existing.table.name));
        let mut rows = pin!(reader.copy_out(&read).await.map_err(describe)?);
        let mut sink = pin!(session.copy_in::<_, Bytes>(&write).await.map_err(describe)?);
        let mut buffer = BytesMut::new();
        while let Some(row) = rows.try_next().await.map_err(describe_on_values)? {
            buffer.extend_from_slice(&row);
            if buffer.len() >= SEND_BUFFER_BYTES {
                sink.feed(buffer.split().freeze()).await.map_err(describe)?;
            }
        }
        sink.feed(buffer.freeze()).await.map_err(describe)?;
        sink.finish().await.map(Some).map_err(describe)
    }
}

/// Fails if a cast to the table's type would change a value, or if two staged rows have the same key.
pub async fn check_inbox(
    session: &Session,
    schema_plan: &SchemaPlan,
    existing: &ExistingTable,
    is_large: bool,
) -> Result<()> {
    let load = &schema_plan.work.loads[existing.load];
    let inbox = quoted(&schema_plan.staged_table(existing.load));
    for column in &existing.assignments {
        let Some(test) = &column.is_changed else { continue };
        let label = existing.table.name.label(&column.name);
        let changed = session.execute_on_values(&format!("SELECT FROM {inbox} i WHERE {test} LIMIT 1")).await;
        if changed.map_err(|error| error.within(&label))? > 0 {
            return Err(Error::new(format!("the target's column {label} would cut or round a value"), "widen it"));
        }
    }
    let Some(key) = load.matching_key(&existing.table, schema_plan.work.options.mode) else { return Ok(()) };
    let key_columns = name_list(
        load.carried()
            .filter(|column| key.contains(&column.name))
            .map(|column| schema_plan.staged_column_name(existing.load, column)),
    );
    let compared = |column: &Assignment| match existing.ignores_case(&column.name) {
        true => format!("lower({}::text)", column.value),
        false => column.value.clone(),
    };
    let compared = existing.assignments.iter().filter(|column| key.contains(&column.name)).map(compared).joined(", ");
    let duplicates_query = format!(
        "SELECT FROM {inbox} i WHERE num_nulls({key_columns}) = 0 GROUP BY {compared} HAVING count(*) > 1 LIMIT 1"
    );
    if load.may_have_duplicate_keys(&existing.table, &key)
        && schema_plan.work.options.mode.adds()
        && session.execute_on_values(&duplicates_query).await? > 0
    {
        return Err(duplicate_key_error(&existing.table.name, &key));
    }
    if is_large && schema_plan.work.options.mode.adds() {
        session.run(&format!("ANALYZE {inbox} ({key_columns})")).await?;
    }
    Ok(())
}
