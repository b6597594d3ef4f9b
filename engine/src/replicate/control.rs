//! A replica's state and its control tables: in the target's own tables, or in one file beside its data.

use serde::{Deserialize, Serialize};
use veilflow_connectors::{Editor, Error, ReplicaFolder, Result, literal};

use super::state::{Schema, State};

const FILE_NAME: &str = "_replication.json";
/// A file keeps so many of the latest events.
const MOST_EVENTS: usize = 2000;
const PIECE_CHARS: usize = 900;

const TASK: (&str, u32) = ("task_name", 64);
const EVENT: &[(&str, u32)] = &[TASK, ("event_time", 32), ("table_name", 300), ("details", 1000)];
const TABLES: [(&str, &[(&str, u32)]); 6] = [
    (
        "status",
        &[TASK, ("task_status", 32), ("status_time", 32), ("source_position", 300), ("round_no", 0), ("lag_ms", 0)],
    ),
    ("state", &[TASK, ("piece_no", 0), ("piece", 1000)]),
    ("suspended_tables", &[TASK, ("table_name", 300), ("reason", 1000)]),
    ("apply_exceptions", EVENT),
    ("ddl_history", EVENT),
    ("history", EVENT),
];

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum EventKind {
    Exception,
    SchemaChange,
    History,
}

/// It holds no cell value.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Event {
    pub kind: EventKind,
    pub time: String,
    pub table: String,
    pub details: String,
}

impl Event {
    /// Of the present time, and of no table.
    pub(super) fn new(kind: EventKind, details: String) -> Self {
        Self { kind, time: now(), table: String::new(), details }
    }
}

fn now() -> String {
    chrono::Utc::now().to_rfc3339_opts(chrono::SecondsFormat::Millis, true)
}

#[derive(Serialize, Deserialize)]
struct File {
    #[serde(flatten)]
    state: State,
    status: String,
    status_time: String,
    lag_ms: u64,
    events: Vec<Event>,
}

#[derive(Default)]
pub struct Control {
    pub task: String,
    /// The names for SQL of [`TABLES`].
    tables: Vec<String>,
    /// As they were last saved or read.
    round: Option<u64>,
    schema: String,
    earlier_events: Vec<Event>,
    /// Those to be saved.
    pub events: Vec<Event>,
}

fn text(text: &str, most_chars: usize) -> String {
    literal(&text.chars().filter(|character| *character != '\0').take(most_chars).collect::<String>())
}

impl Control {
    pub fn new(task: &str) -> Self {
        Self { task: task.into(), ..Self::default() }
    }

    pub async fn read_file(&mut self, replica_folder: &dyn ReplicaFolder) -> Result<Option<State>> {
        let file = replica_folder.read(FILE_NAME).await?.map(|bytes| Schema::parse::<File>(&bytes)).transpose()?;
        Ok(file.map(|file| (self.earlier_events = file.events, file.state).1))
    }

    /// With no state, it removes the file.
    pub async fn write_file(
        &mut self,
        replica_folder: &dyn ReplicaFolder,
        state: Option<&State>,
        status: &str,
        lag_ms: u64,
    ) -> Result<()> {
        self.earlier_events.append(&mut self.events);
        self.earlier_events.drain(..self.earlier_events.len().saturating_sub(MOST_EVENTS));
        let file = |state: &State| File {
            state: state.clone(),
            status: status.into(),
            status_time: now(),
            lag_ms,
            events: self.earlier_events.clone(),
        };
        replica_folder
            .write(FILE_NAME, state.map(|state| format!("{:#}\n", serde_json::json!(file(state))).into_bytes()))
            .await
    }

    /// Whether the task has a state there. Makes nothing.
    pub async fn is_in(task: &str, editor: &mut dyn Editor) -> Result<bool> {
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
        (self.round, self.schema) =
            (Some(round), pieces.iter().map(|piece| piece.strip_suffix('.').unwrap_or(piece)).collect());
        Ok(Some(State { position, round, schema: Schema::parse(self.schema.as_bytes())? }))
    }

    async fn status(&self, editor: &mut dyn Editor) -> Result<Option<(String, u64)>> {
        let sql = format!(
            "SELECT source_position, round_no FROM {} WHERE task_name = {}",
            self.tables[0],
            literal(&self.task)
        );
        Ok(editor.texts(&sql, 2).await?.pop().map(|row| (row[0].clone(), row[1].parse().unwrap_or(0))))
    }

    /// Inside the transaction that has the data. With no state, it removes the task's. [`Self::saved`] follows the commit.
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
        let cleared = if schema.as_ref() == Some(&self.schema) { 1 } else { 3 };
        let mut statements: Vec<String> = self.tables[..cleared]
            .iter()
            .map(|table| format!("DELETE FROM {table} WHERE task_name = {task}"))
            .collect();
        let mut add = |table: usize, values: String| {
            statements.push(format!("INSERT INTO {} VALUES ({task}, {values})", self.tables[table]))
        };
        if let Some(State { position, round, schema: Schema { tables, .. } }) = state {
            add(0, format!("'{status}', '{}', {}, {round}, {lag_ms}", now(), literal(position)));
            let characters: Vec<char> = schema.iter().filter(|_| cleared > 1).flat_map(|json| json.chars()).collect();
            // Some systems drop spaces from the end of a text.
            for (number, piece) in characters.chunks(PIECE_CHARS).enumerate() {
                add(1, format!("{number}, {}", literal(&(piece.iter().collect::<String>() + "."))));
            }
            for (table, why) in
                tables.iter().filter(|_| cleared > 1).filter_map(|table| Some((table, table.suspended.as_ref()?)))
            {
                add(2, format!("{}, {}", text(&table.watched.name.to_string(), 300), text(why, 1000)));
            }
        }
        for Event { kind, time, table, details } in &self.events {
            add(3 + *kind as usize, format!("'{time}', {}, {}", text(table, 300), text(details, 1000)));
        }
        for sql in statements {
            editor.execute(&sql).await?;
        }
        Ok(())
    }

    pub fn saved(&mut self, state: &State) {
        (self.round, self.schema) = (Some(state.round), serde_json::json!(state.schema).to_string());
        self.events.clear();
    }
}
