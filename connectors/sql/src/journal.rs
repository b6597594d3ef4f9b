//! Records a run's changes to a target's schema, and how to undo them. Most systems cannot roll back DDL, so each step
//! is first written to a table in the target, where this run or the next one can find it.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};
use veilflow_connectors::{Error, Result, TableName};

use crate::catalog::{CurrentDatabase, Listing};
use crate::{Dialect, Session};

pub const JOURNAL: &str = "_veilflow_journal";

/// The statements that temporarily disable something, such as a trigger, and enable it again.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Toggle {
    /// These statements may fail, because the object that they remove may never have been created.
    pub off: Vec<String>,
    pub on: Vec<String>,
    /// A FROM clause that gives a row if someone else has since redefined the object, which `on` would undo.
    pub redefined: Option<String>,
}

/// One step in the journal. Replaying it runs the `off` statements, then the `on` statements.
#[derive(Default, Serialize, Deserialize)]
pub struct Entry {
    #[serde(flatten)]
    pub toggle: Toggle,
    /// The table that replaying this entry removes.
    pub table: Option<TableName>,
    /// A FROM clause over that table's columns, and the number of rows that the run put there.
    pub contents: Option<(String, u64)>,
    /// The table that replaying this entry replaces with its old version.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub swapped: Option<TableName>,
    /// Whether the entry is replayed even after a commit.
    #[serde(skip)]
    pub outlives_commit: bool,
}

impl Entry {
    pub fn with_undo(statement: String) -> Self {
        Self::with_undo_steps(vec![statement])
    }

    pub fn with_undo_steps(statements: Vec<String>) -> Self {
        Self { toggle: Toggle { off: statements, ..Toggle::default() }, ..Self::default() }
    }

    /// Whether someone else has since redefined the entry's object, or added rows to its table or removed some.
    fn is_taken_over(&self, session: &mut dyn Session) -> Result<bool> {
        if let Some(redefined) = &self.toggle.redefined {
            return session.has_any_row(redefined);
        }
        let Some((from, rows)) = &self.contents else { return Ok(false) };
        match session.count(from) {
            Err(error) if error.is_transient => Err(error),
            count => Ok(count.ok() != Some(*rows)),
        }
    }
}

/// The longest string that every system accepts, and stores without a large object.
const MAX_PIECE_BYTES: usize = 1000;

pub fn create(dialect: &Dialect) -> String {
    let number = dialect.types.signed[2];
    let text = dialect.types.varchar(MAX_PIECE_BYTES as u32 + 1);
    let columns = format!("step_no {number}, piece_no {number}, outlives {number}, piece {text}");
    dialect.create_hidden_table(&dialect.quote(JOURNAL), &columns)
}

/// Appends entries. Call this before making the changes that they undo.
pub fn write(session: &mut dyn Session, entries: &[Entry]) -> Result<()> {
    let statements = insert_statements(session, entries)?;
    session.in_transaction(|session| statements.iter().try_for_each(|sql| session.execute(sql)))
}

pub fn insert_statements(session: &mut dyn Session, entries: &[Entry]) -> Result<Vec<String>> {
    let dialect = session.dialect();
    let table = dialect.quote(JOURNAL);
    let first = session.number(&format!("SELECT max(step_no) FROM {table}"))?.unwrap_or(0) + 1;
    let mut statements = Vec::new();
    for (entry, step) in entries.iter().zip(first..) {
        let json = serde_json::json!(entry).to_string();
        let outlives = u8::from(entry.outlives_commit);
        let mut rest = json.as_str();
        let mut number = 0;
        while !rest.is_empty() {
            let (piece, after) = rest.split_at(rest.floor_char_boundary(MAX_PIECE_BYTES));
            // The full stop protects trailing spaces, which some systems drop.
            let piece = dialect.literal(&format!("{piece}."));
            statements.push(format!("INSERT INTO {table} VALUES ({step}, {number}, {outlives}, {piece})"));
            rest = after;
            number += 1;
        }
    }
    Ok(statements)
}

/// Returns the entries, newest first, without those that would remove what someone else has written.
pub fn read(session: &mut dyn Session) -> Result<Vec<Entry>> {
    let sql =
        format!("SELECT step_no, piece FROM {} ORDER BY step_no DESC, piece_no", session.dialect().quote(JOURNAL));
    let rows = session.texts(&sql, 2)?;
    let entries = rows.chunk_by(|one, other| one[0] == other[0]).map(|pieces| {
        let json: String = pieces.iter().map(|row| row[1].strip_suffix('.').unwrap_or_default()).collect();
        let help = "run the statements that it lists by hand, then drop it";
        serde_json::from_str(&json).map_err(|_| Error::new(format!("the target's table {JOURNAL} is damaged"), help))
    });
    let entries = entries.collect::<Result<Vec<Entry>>>()?;
    let referenced = referenced_by_others(session, &entries)?;
    let mut to_replay = Vec::new();
    for entry in entries {
        if !entry.table.as_ref().is_some_and(|table| referenced.contains(table)) && !entry.is_taken_over(session)? {
            to_replay.push(entry);
        }
    }
    Ok(to_replay)
}

/// The tables that a foreign key refers to, unless the key belongs to one of the entries' tables.
fn referenced_by_others(session: &mut dyn Session, entries: &[Entry]) -> Result<HashSet<TableName>> {
    let new_tables: HashSet<&TableName> =
        entries.iter().flat_map(|entry| entry.table.iter().chain(&entry.swapped)).collect();
    if new_tables.is_empty() {
        return Ok(HashSet::new());
    }
    let database = CurrentDatabase::of(session)?;
    let keys = session.list(Listing::ForeignKeys)?;
    let of_others = keys.iter().filter(|row| !new_tables.contains(&database.name(&row[0], &row[1])));
    Ok(of_others.map(|row| database.name(&row[4], &row[5])).collect())
}

/// The statement that deletes the undo entries. It belongs in the transaction that commits the run.
pub fn commit_statement(dialect: &Dialect) -> String {
    format!("DELETE FROM {} WHERE outlives = 0", dialect.quote(JOURNAL))
}

/// Replays all entries, and drops the journal. If that fails, the journal stays for the next run.
pub fn replay(session: &mut dyn Session) -> Result<()> {
    for Entry { toggle, .. } in read(session)? {
        for sql in &toggle.off {
            session.execute(sql).or_else(|error| if error.is_transient { Err(error) } else { Ok(()) })?;
        }
        toggle.on.iter().try_for_each(|sql| session.execute(sql))?;
    }
    session.execute(&format!("DROP TABLE {}", session.dialect().quote(JOURNAL)))
}
