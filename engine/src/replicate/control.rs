//! Stores a replica's state and events, either in control tables in the target or in one file next to its data.

use serde::{Deserialize, Serialize};
use veilflow_connectors::{Editor, Error, ReplicaFolder, Result, literal};

use super::state::{SchemaState, State};

const FILE_NAME: &str = "_replication.json";
/// The state file keeps only this many of the latest events.
const MAX_EVENTS: usize = 2000;
const PIECE_CHARS: usize = 900;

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
    ("state", &[TASK_COLUMN, ("piece_no", 0), ("piece", 1000)]),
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
        replica_folder.write(FILE_NAME, bytes).await
    }

    /// Whether the control tables have a state for the task. Creates nothing.
    pub async fn has_state(task: &str, editor: &mut dyn Editor) -> Result<bool> {
        let rows = format!("{} WHERE task_name = {}", editor.control_table(TABLES[0].0), literal(task));
        Ok(editor.count(&rows).await? > 0)
    }

    pub async fn read_tables(&mut self, editor: &mut dyn Editor) -> Result<Option<State>> {
        self.tables.clear();
        for (name, columns) in TABLES {
            editor.make_control_table(name, columns).await?;
            self.tables.push(editor.control_table(name));
        }
        let Some((position, round)) = self.status(editor).await? else { return Ok(None) };
        let pieces =
            format!("SELECT piece FROM {} WHERE task_name = {} ORDER BY piece_no", self.tables[1], literal(&self.task));
        let pieces = editor.texts(&pieces, 1).await?.concat();
        self.round = Some(round);
        self.schema = pieces.iter().map(|piece| piece.strip_suffix('.').unwrap_or(piece)).collect();
        Ok(Some(State { position, round, schema: SchemaState::parse(self.schema.as_bytes())? }))
    }

    async fn status(&self, editor: &mut dyn Editor) -> Result<Option<(String, u64)>> {
        let task = literal(&self.task);
        let sql = format!("SELECT source_position, round_no FROM {} WHERE task_name = {task}", self.tables[0]);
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
        let rewritten_tables = if schema.as_ref() == Some(&self.schema) { 1 } else { 3 };
        let delete_from = |table: &String| format!("DELETE FROM {table} WHERE task_name = {task}");
        let mut statements: Vec<String> = self.tables[..rewritten_tables].iter().map(delete_from).collect();
        let mut add = |table: usize, values: String| {
            statements.push(format!("INSERT INTO {} VALUES ({task}, {values})", self.tables[table]))
        };
        if let Some(State { position, round, schema: SchemaState { tables, .. } }) = state {
            add(0, format!("'{status}', '{}', {}, {round}, {lag_ms}", now(), literal(position)));
            if rewritten_tables > 1 {
                let characters: Vec<char> = schema.iter().flat_map(|json| json.chars()).collect();
                // Each piece ends with a full stop, because some systems trim trailing spaces.
                for (number, piece) in characters.chunks(PIECE_CHARS).enumerate() {
                    add(1, format!("{number}, {}", literal(&(piece.iter().collect::<String>() + "."))));
                }
                for (table, reason) in tables.iter().filter_map(|table| Some((table, table.suspended.as_ref()?))) {
                    let name = truncated_literal(&table.watched.name.to_string(), 300);
                    add(2, format!("{name}, {}", truncated_literal(reason, 1000)));
                }
            }
        }
        for Event { kind, time, table, details } in &self.events {
            let values = format!("'{time}', {}, {}", truncated_literal(table, 300), truncated_literal(details, 1000));
            add(3 + *kind as usize, values);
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
