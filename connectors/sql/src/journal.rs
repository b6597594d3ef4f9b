//! What a run has changed in a target's schema, and how to take it back. Most systems cannot roll that back by
//! themselves, so each step is written down in the target first, for this run or the next to find.

use serde::{Deserialize, Serialize};
use veilflow_connectors::{Result, TableName};

use crate::{Dialect, Session};

pub const JOURNAL: &str = "_veilflow_journal";

/// Turns something off for a while, such as a trigger.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Toggle {
    /// These may fail, as what they remove may never have been made.
    pub off: Vec<String>,
    pub on: Vec<String>,
}

/// It is settled by running all of its toggle.
#[derive(Default, Serialize, Deserialize)]
pub struct Entry {
    #[serde(flatten)]
    pub toggle: Toggle,
    /// The table that it takes away.
    pub table: Option<TableName>,
    /// Whether it is to be settled even after a commit.
    #[serde(skip)]
    pub outlives_commit: bool,
}

impl Entry {
    pub fn undoing(statement: String) -> Self {
        Self { toggle: Toggle { off: vec![statement], on: Vec::new() }, ..Self::default() }
    }
}

/// The most that every system takes in one text, and stores without a large object.
const PIECE_BYTES: usize = 1000;

pub fn create(dialect: &Dialect) -> String {
    let number = dialect.types.signed[2];
    let text = dialect.types.varchar(PIECE_BYTES as u32 + 1);
    let columns = format!("step_no {number}, piece_no {number}, outlives {number}, piece {text}");
    dialect.create_hidden_table(&dialect.quote(JOURNAL), &columns)
}

/// Adds entries, before what they take back is done.
pub fn write(session: &mut dyn Session, entries: &[Entry]) -> Result<()> {
    let dialect = session.dialect();
    let table = session.dialect().quote(JOURNAL);
    let first = session.number(&format!("SELECT max(step_no) FROM {table}"))?.unwrap_or(0) + 1;
    session.in_transaction(|session| {
        for (entry, step) in entries.iter().zip(first..) {
            let json = serde_json::json!(entry).to_string();
            let outlives = u8::from(entry.outlives_commit);
            let mut rest = json.as_str();
            let mut number = 0;
            while !rest.is_empty() {
                let (piece, after) = rest.split_at(rest.floor_char_boundary(PIECE_BYTES));
                // Some systems drop spaces from the end of a text.
                let piece = dialect.literal(&format!("{piece}."));
                session.execute(&format!("INSERT INTO {table} VALUES ({step}, {number}, {outlives}, {piece})"))?;
                (rest, number) = (after, number + 1);
            }
        }
        Ok(())
    })
}

/// The latest first.
pub fn read(session: &mut dyn Session) -> Result<Vec<Entry>> {
    let sql =
        format!("SELECT step_no, piece FROM {} ORDER BY step_no DESC, piece_no", session.dialect().quote(JOURNAL));
    let rows = session.texts(&sql, 2)?;
    let entries = rows.chunk_by(|one, other| one[0] == other[0]).map(|pieces| {
        let json: String = pieces.iter().map(|row| row[1].strip_suffix('.').unwrap_or_default()).collect();
        serde_json::from_str(&json).map_err(|_| {
            veilflow_connectors::Error::new(
                format!("the target's table {JOURNAL} is damaged"),
                "do what it lists by hand, and drop it",
            )
        })
    });
    entries.collect()
}

/// In the transaction that commits: from then on, nothing is taken back.
pub fn commit(session: &mut dyn Session) -> Result<()> {
    session.execute(&format!("DELETE FROM {} WHERE outlives = 0", session.dialect().quote(JOURNAL)))
}

/// Does all that the journal says, and drops it. If that fails, it stays for the next run.
pub fn settle(session: &mut dyn Session) -> Result<()> {
    for Entry { toggle, .. } in read(session)? {
        for sql in &toggle.off {
            session.execute(sql).or_else(|error| if error.is_transient { Err(error) } else { Ok(()) })?;
        }
        toggle.on.iter().try_for_each(|sql| session.execute(sql))?;
    }
    session.execute(&format!("DROP TABLE {}", session.dialect().quote(JOURNAL)))
}
