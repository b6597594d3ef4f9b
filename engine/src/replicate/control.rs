//! Stores a replica's state and events, either in control tables in the target or in one file next to its data.

use arrow::array::{ArrayRef, RecordBatch, StringArray};
use serde::{Deserialize, Serialize};
use std::sync::Arc;
use veilflow_connectors::editor::CONTROL_TABLE_PREFIX;
use veilflow_connectors::sql::Joined;
use veilflow_connectors::{
    Column, Editor, Error, LakeTarget, Load, ReplicaFolder, Result, Table, TableName, Target, Type, literal,
};

use super::state::{SchemaState, State};

const FILE_NAME: &str = "_replication.json";
/// The state file keeps only this many of the latest events.
const MAX_EVENTS: usize = 2000;
const PIECE_CHARS: usize = 900;

/// Indexes into [`TABLES`].
const STATUS_TABLE: usize = 0;
const STATE_TABLE: usize = 1;
const SUSPENDED_TABLE: usize = 2;
const FIRST_EVENT_TABLE: usize = 3;

const TASK_COLUMN: (&str, u32) = ("task_name", 64);
const EVENT_COLUMNS: &[(&str, u32)] = &[TASK_COLUMN, ("event_time", 32), ("table_name", 300), ("details", 1000)];
const TABLES: [(&str, &[(&str, u32)]); 6] = [
    (
        "status",
        &[
            TASK_COLUMN,
            ("task_status", 32),
            ("status_time", 32),
            ("source_position", 300),
            ("round_no", 0),
            ("lag_ms", 0),
        ],
    ),
    (veilflow_connectors::editor::STATE_TABLE, &[TASK_COLUMN, ("piece_no", 0), ("piece", 1000)]),
    ("suspended_tables", &[TASK_COLUMN, ("table_name", 300), ("reason", 1000)]),
    ("apply_exceptions", EVENT_COLUMNS),
    ("ddl_history", EVENT_COLUMNS),
    ("history", EVENT_COLUMNS),
];

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum EventKind {
    Exception,
    SchemaChange,
    History,
}

/// An entry in the replica's history. It contains no cell values.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Event {
    pub kind: EventKind,
    pub time: String,
    pub table: String,
    pub details: String,
}

impl Event {
    /// Creates an event with the current time and no table.
    pub(super) fn new(kind: EventKind, details: String) -> Self {
        Self { kind, time: now(), table: String::new(), details }
    }
}

fn now() -> String {
    chrono::Utc::now().to_rfc3339_opts(chrono::SecondsFormat::Millis, true)
}

#[derive(Serialize, Deserialize)]
struct StateFile {
    #[serde(flatten)]
    state: State,
    status: String,
    status_time: String,
    lag_ms: u64,
    events: Vec<Event>,
}

#[derive(Default)]
pub struct ControlStore {
    pub task: String,
    /// The SQL names of [`TABLES`].
    tables: Vec<String>,
    /// The round and the schema's JSON, as they were last saved or read.
    round: Option<u64>,
    schema: String,
    saved_events: Vec<Event>,
    /// The events that have not been saved yet.
    pub events: Vec<Event>,
}

fn truncated_literal(text: &str, max_chars: usize) -> String {
    literal(&text.chars().filter(|character| *character != '\0').take(max_chars).collect::<String>())
}

fn joined(pieces: &[String]) -> String {
    pieces.iter().map(|piece| piece.strip_suffix('.').unwrap_or(piece)).collect()
}

/// The states of all the replicas in a target, whatever their tasks are called.
pub async fn stored_schemas(target: &dyn Target) -> Result<Vec<SchemaState>> {
    if let Some(lake) = target.lake() {
        let state = ControlStore::default().read_file(&*lake.replica_folder()).await?;
        return Ok(Vec::from_iter(state.map(|state| state.schema)));
    }
    let json = joined(&target.replica_state_pieces().await?);
    let documents = serde_json::Deserializer::from_str(&json).into_iter::<serde_json::Value>();
    documents.map(|document| SchemaState::parse(document.unwrap_or_default().to_string().as_bytes())).collect()
}

impl ControlStore {
    pub fn new(task: &str) -> Self {
        Self { task: task.into(), ..Self::default() }
    }

    pub async fn read_file(&mut self, replica_folder: &dyn ReplicaFolder) -> Result<Option<State>> {
        let Some(bytes) = replica_folder.read(FILE_NAME).await? else { return Ok(None) };
        let file: StateFile = SchemaState::parse(&bytes)?;
        self.saved_events = file.events;
        Ok(Some(file.state))
    }

    /// Writes the state file, or removes it if `state` is `None`.
    pub async fn write_file(
        &mut self,
        lake: &dyn LakeTarget,
        replica_folder: &dyn ReplicaFolder,
        state: Option<&State>,
        status: &str,
        lag_ms: u64,
    ) -> Result<()> {
        self.saved_events.append(&mut self.events);
        self.saved_events.drain(..self.saved_events.len().saturating_sub(MAX_EVENTS));
        let file = |state: &State| StateFile {
            state: state.clone(),
            status: status.into(),
            status_time: now(),
            lag_ms,
            events: self.saved_events.clone(),
        };
        let bytes = state.map(|state| format!("{:#}\n", serde_json::json!(file(state))).into_bytes());
        replica_folder.write(FILE_NAME, bytes).await?;
        let rows = self.rows(state, status, lag_ms, &self.saved_events);
        for (index, (name, columns)) in TABLES.into_iter().enumerate().filter(|(index, _)| *index != STATE_TABLE) {
            let rows: Vec<&Vec<String>> =
                rows.iter().filter(|(table, _)| *table == index).map(|(_, row)| row).collect();
            let column = |&(name, chars): &(&str, u32)| {
                Column::new(name, if chars == 0 { Type::signed(64) } else { Type::TEXT })
            };
            let name = TableName::bare(format!("{CONTROL_TABLE_PREFIX}{name}"));
            let load = Load::of(Table { name, columns: columns.iter().map(column).collect(), ..Table::default() });
            let arrays = load.carried().enumerate().map(|(position, column)| {
                let texts: ArrayRef = Arc::new(StringArray::from_iter_values(rows.iter().map(|row| &row[position])));
                arrow::compute::cast(&texts, &column.ty.arrow())
            });
            let batch = arrays.collect::<Result<_, _>>().and_then(|arrays| RecordBatch::try_new(load.schema(), arrays));
            lake.show_control_table(&load, batch.map_err(Error::internal)?).await?;
        }
        Ok(())
    }

    /// The rows of all control tables but the state's, each with the index of its table.
    fn rows(&self, state: Option<&State>, status: &str, lag_ms: u64, events: &[Event]) -> Vec<(usize, Vec<String>)> {
        let row = |table: usize, cells: &[&str]| {
            (table, [&[&*self.task], cells].concat().into_iter().map(String::from).collect())
        };
        let mut rows = Vec::new();
        if let Some(State { position, round, schema }) = state {
            rows.push(row(STATUS_TABLE, &[status, &now(), position, &round.to_string(), &lag_ms.to_string()]));
            for (table, reason) in schema.tables.iter().filter_map(|table| Some((table, table.suspended.as_ref()?))) {
                rows.push(row(SUSPENDED_TABLE, &[&table.watched.name.to_string(), reason]));
            }
        }
        let event_row =
            |event: &Event| row(FIRST_EVENT_TABLE + event.kind as usize, &[&event.time, &event.table, &event.details]);
        rows.extend(events.iter().map(event_row));
        rows
    }

    /// Whether the control tables have a state for the task. Creates nothing.
    pub async fn has_state(task: &str, editor: &mut dyn Editor) -> Result<bool> {
        let rows = format!("{} WHERE task_name = {}", editor.control_table(TABLES[STATUS_TABLE].0), literal(task));
        Ok(editor.count(&rows).await? > 0)
    }

    pub async fn read_tables(&mut self, editor: &mut dyn Editor) -> Result<Option<State>> {
        self.tables.clear();
        for (name, columns) in TABLES {
            editor.make_control_table(name, columns).await?;
            self.tables.push(editor.control_table(name));
        }
        let Some((position, round)) = self.status(editor).await? else { return Ok(None) };
        let pieces = format!(
            "SELECT piece FROM {} WHERE task_name = {} ORDER BY piece_no",
            self.tables[STATE_TABLE],
            literal(&self.task)
        );
        let pieces = editor.texts(&pieces, 1).await?.concat();
        self.round = Some(round);
        self.schema = joined(&pieces);
        Ok(Some(State { position, round, schema: SchemaState::parse(self.schema.as_bytes())? }))
    }

    async fn status(&self, editor: &mut dyn Editor) -> Result<Option<(String, u64)>> {
        let task = literal(&self.task);
        let sql =
            format!("SELECT source_position, round_no FROM {} WHERE task_name = {task}", self.tables[STATUS_TABLE]);
        Ok(editor.texts(&sql, 2).await?.pop().map(|row| (row[0].clone(), row[1].parse().unwrap_or(0))))
    }

    /// Writes the control tables, or removes the task's state if `state` is `None`. Call it inside the transaction that
    /// writes the data, and call [`Self::saved`] after the commit.
    pub async fn write_tables(
        &self,
        editor: &mut dyn Editor,
        state: Option<&State>,
        status: &str,
        lag_ms: u64,
    ) -> Result<()> {
        if self.status(editor).await?.map(|(_, round)| round) != self.round {
            return Err(Error::new("another replicator is writing to this target", "stop one of them"));
        }
        let task = literal(&self.task);
        let schema = state.map(|state| serde_json::json!(state.schema).to_string());
        let is_new_schema = schema.as_ref() != Some(&self.schema);
        let rewritten_tables = if is_new_schema { FIRST_EVENT_TABLE } else { STATE_TABLE };
        let delete_from = |table: &String| format!("DELETE FROM {table} WHERE task_name = {task}");
        let mut statements: Vec<String> = self.tables[..rewritten_tables].iter().map(delete_from).collect();
        let mut rows = self.rows(state, status, lag_ms, &self.events);
        rows.retain(|(table, _)| is_new_schema || *table != SUSPENDED_TABLE);
        let characters: Vec<char> = schema.iter().filter(|_| is_new_schema).flat_map(|json| json.chars()).collect();
        // Each piece ends with a full stop, because some systems trim trailing spaces.
        for (number, piece) in characters.chunks(PIECE_CHARS).enumerate() {
            rows.push((
                STATE_TABLE,
                vec![self.task.clone(), number.to_string(), piece.iter().collect::<String>() + "."],
            ));
        }
        for (table, row) in rows {
            let cell = |(text, (_, chars)): (&String, &(&str, u32))| match chars {
                0 => text.clone(),
                _ => truncated_literal(text, *chars as usize),
            };
            let values = row.iter().zip(TABLES[table].1).map(cell).joined(", ");
            statements.push(format!("INSERT INTO {} VALUES ({values})", self.tables[table]));
        }
        for sql in statements {
            editor.execute(&sql).await?;
        }
        Ok(())
    }

    pub fn saved(&mut self, state: &State) {
        self.round = Some(state.round);
        self.schema = serde_json::json!(state.schema).to_string();
        self.events.clear();
    }
}
