//! All that distinguishes one SQL system from the others. Names that a function takes as text are already quoted.

use veilflow_connectors::tokens::{BACKTICKED, splice, tokens};
use veilflow_connectors::{Concern, Grammar, TableName};

use crate::{Family, TypeNames};

/// Wraps a value in the SQL that converts or tests it.
pub type Expression = fn(value: &str) -> String;
type InList = fn(column: &str, ids: &str) -> String;
type PartialIndex = fn(name: &str, table: &str, columns: &str, not_null: &str) -> String;
type Restart = fn(&Dialect, table: &str, column: &str, next: i128) -> String;

pub struct Dialect {
    pub system: &'static str,
    pub title: &'static str,
    /// Whether the tests run against the real server.
    pub is_verified: bool,
    pub grammar: Grammar,
    pub quoting: Quoting,
    pub most_name_bytes: usize,
    pub names_ignore_case: bool,
    /// Without them, the schema of a table from another system becomes part of its name.
    pub has_schemas: bool,
    /// For every session.
    pub settings: &'static [&'static str],
    /// These give one session a view that does not change.
    pub snapshot: &'static [&'static str],
    pub snapshot_help: &'static str,
    /// Gives up the locks of a read, but not the snapshot. A change of the schema that waited for them would hold up
    /// the next read, and all other users of the table too.
    pub unlock: &'static str,
    /// Turns to the time zone that the server's other clients have, and back to UTC. `None` if that is UTC.
    pub client_zone: Option<[&'static str; 2]>,
    /// How many parts of [`Queries::whoami`], up to a slash each, tell only where the server runs today.
    pub address_parts: usize,
    /// Begin, commit and roll back.
    pub transaction: [&'static str; 3],
    /// Limits a query, given all that follows its SELECT.
    pub first_rows: fn(select: &str, rows: u64) -> String,
    pub count: &'static str,
    /// Casts an integer to a signed one of 64 bits.
    pub id: Expression,
    /// How to look up rows by id, with the maximum number of ids in one list. `None` if a full scan costs no more.
    pub among: Option<(InList, usize)>,
    /// Any value in a form that sorts the same way each time. Without it, large objects are left out of a sort.
    pub sortable: Option<Expression>,
    pub hex: Expression,
    /// What a driver needs around a value that is to be read as text, whatever its type.
    pub as_text: Expression,
    /// Whether a range of keys costs less to read than the whole table.
    pub reads_ranges: bool,
    /// How to select the types that would not come exactly by their names alone. `*` stands for all others.
    pub reads: &'static [(&'static str, Expression)],
    /// Whether a date is not in the calendar.
    pub invalid_date: Option<Expression>,
    /// Whether its text of any value is all that another server of its kind needs.
    pub text_is_verbatim: bool,
    /// Whether its sessions have [`crate::Session::describe`].
    pub describes_queries: bool,
    /// The types that standard SQL lacks, or means something else by.
    pub families: &'static [(&'static str, Family)],
    pub queries: Queries,
    pub types: TypeNames,
    pub writing: Writing,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Quoting {
    Standard,
    /// Text needs an `N` before it to be Unicode.
    National,
    /// Names go in backticks, and a backslash escapes in text.
    Backticks,
    /// A backslash escapes in text.
    Backslashes,
}

/// Each gives a [`crate::Listing`] of that name.
pub struct Queries {
    pub whoami: &'static str,
    pub schemas: &'static str,
    pub tables: &'static str,
    pub columns: &'static str,
    pub indexes: &'static str,
    pub foreign_keys: &'static str,
    /// What sets a server apart from one that has the same [`Self::whoami`].
    pub instance: &'static str,
    /// How many rows the session has deleted, in the second column.
    pub deleted_rows: &'static str,
    /// How many of those the last statement, which deleted from this table, has added twice.
    pub counted_twice: Option<fn(table_literal: &str) -> String>,
    /// Each trigger of a table that may delete rows which no rollback brings back, with their table.
    pub lasting_deletes: Option<fn(table_literal: &str) -> String>,
}

pub struct Writing {
    /// For every session that writes.
    pub settings: &'static [&'static str],
    /// A query that gives 1 if it gets a lock for the session. Without it, a row is locked, and a second run waits.
    pub lock: Option<&'static str>,
    /// Takes the same time in two units.
    pub lock_timeout: Option<fn(seconds: u64, milliseconds: u128) -> String>,
    /// `None` if Veilflow cannot create a schema. The statement is empty if a schema need not be created.
    pub create_schema: Option<fn(schema: &str) -> String>,
    pub rename: fn(&Dialect, from: &TableName, to: &TableName) -> String,
    pub create_table: fn(table: &str, columns: &str) -> String,
    /// Follows the columns of a run's hidden tables, on a server that wants a key in every table.
    pub hidden_key: &'static str,
    /// Recomputes the generated columns of a table. `assignments` sets each timestamp column to itself.
    pub recompute: fn(table: &str, assignments: &str) -> String,
    /// Whether it copies and compares times by way of the session's clock, which shows one hour a year twice.
    pub blurs_times: bool,
    /// Removes the earlier versions of a table's rows.
    pub forget_history: Option<fn(table: &str) -> String>,
    /// Makes a sequence continue from a value, or after it if `is_used`. `None` if sequences are not copied.
    pub advance_sequence: Option<fn(sequence: &str, value: i128, is_used: bool) -> String>,
    /// Whether a load can be rolled back, and so tried again.
    pub loads_in_transaction: bool,
    pub constraint: fn(name: &str, rule: &str) -> String,
    /// For a system whose unique constraints treat two NULLs as equal.
    pub nullable_unique: Option<PartialIndex>,
    /// Whether rows are stored in key order, so that adding the primary key later would write them twice.
    pub key_first: bool,
    /// Whether the name of an index need differ only from the others of its table.
    pub index_names_are_local: bool,
    pub has_indexes: bool,
    pub has_checks: bool,
    pub keys: Keys,
    /// The actions that ON UPDATE takes, and those of ON DELETE. Any other becomes NO ACTION.
    pub actions: [&'static [&'static str]; 2],
    pub identity: Option<&'static str>,
    /// Allows or forbids inserts into the identity column of a table.
    pub identity_insert: Option<fn(table: &str, is_on: bool) -> String>,
    /// What an insert says to give values to an identity column.
    pub overriding: &'static str,
    /// Sets the next value of an identity column.
    pub restart: Option<Restart>,
    pub generated: fn(ty: &str, expression: &str) -> String,
    /// Converts a column that was loaded as text to JSON.
    pub parse_json: Option<fn(table: &str, column: &str) -> String>,
    /// A type whose values only the server sets.
    pub unwritable: Option<&'static str>,
    /// Each enabled trigger: its schema and table, and the statements that disable and enable it.
    pub triggers: Option<&'static str>,
    pub update: Update,
    /// Whether two values are both NULL, or the same to the last byte.
    pub same: fn(left: &str, right: &str) -> String,
    /// Keeps the rows that a session's transactions look at from changing under them.
    pub isolation: &'static str,
    /// Whether it takes empty text for NULL.
    pub empty_is_null: bool,
}

/// What becomes of foreign keys while tables that exist are filled.
#[derive(Clone, Copy)]
pub enum Keys {
    /// The system only records keys.
    Unenforced,
    /// The session's settings turn their checks off, and this turns them on again.
    OffForSession(&'static str),
    /// Each key is disabled, and enabled again afterwards.
    Disabled {
        disable: fn(table: &str, key: &str) -> String,
        enable: fn(table: &str, key: &str) -> String,
    },
    Dropped,
}

#[derive(Clone, Copy)]
pub enum Update {
    Merge,
    Join,
    From,
    Subqueries,
}

impl Queries {
    /// For a session that lists things in another way.
    pub const NONE: Self = Self {
        whoami: "",
        schemas: "",
        tables: "",
        columns: "",
        indexes: "",
        foreign_keys: "",
        instance: "",
        counted_twice: None,
        lasting_deletes: None,
        deleted_rows: "",
    };
}

impl Writing {
    pub const STANDARD: Self = Self {
        settings: &[],
        lock: None,
        lock_timeout: None,
        create_schema: Some(|schema| format!("CREATE SCHEMA {schema}")),
        rename: |dialect, from, to| {
            format!("ALTER TABLE {} RENAME TO {}", dialect.qualify(from), dialect.quote(&to.name))
        },
        create_table: |table, columns| format!("CREATE TABLE {table} ({columns})"),
        hidden_key: "",
        recompute: |table, assignments| format!("UPDATE {table} SET {assignments}"),
        blurs_times: true,
        forget_history: None,
        advance_sequence: None,
        loads_in_transaction: true,
        constraint: |name, rule| format!("CONSTRAINT {name} {rule}"),
        nullable_unique: None,
        key_first: false,
        index_names_are_local: false,
        has_indexes: true,
        has_checks: true,
        keys: Keys::Dropped,
        actions: [&["CASCADE", "SET NULL", "SET DEFAULT", "RESTRICT"]; 2],
        identity: None,
        identity_insert: None,
        overriding: "",
        restart: None,
        generated: |ty, expression| format!("{ty} GENERATED ALWAYS AS ({expression})"),
        parse_json: None,
        unwritable: None,
        triggers: None,
        update: Update::Merge,
        same: |left, right| format!("({left} = {right} OR {left} IS NULL AND {right} IS NULL)"),
        isolation: "",
        empty_is_null: false,
    };
}

impl Dialect {
    pub const STANDARD: Self = Self {
        system: "sql",
        title: "SQL",
        is_verified: false,
        grammar: Grammar::Standard,
        quoting: Quoting::Standard,
        most_name_bytes: 128,
        names_ignore_case: false,
        has_schemas: true,
        settings: &[],
        snapshot: &[],
        snapshot_help: "copy from it while nothing writes to it",
        unlock: "",
        client_zone: None,
        address_parts: 0,
        transaction: ["BEGIN", "COMMIT", "ROLLBACK"],
        first_rows: |select, rows| format!("SELECT {select} FETCH FIRST {rows} ROWS ONLY"),
        count: "count(*)",
        id: |column| column.into(),
        among: None,
        sortable: None,
        hex: |value| format!("HEX({value})"),
        as_text: |value| value.into(),
        reads_ranges: true,
        reads: &[],
        invalid_date: None,
        text_is_verbatim: false,
        describes_queries: false,
        families: &[],
        queries: Queries::NONE,
        types: TypeNames::STANDARD,
        writing: Writing::STANDARD,
    };

    pub fn quote(&self, name: &str) -> String {
        match self.quoting {
            Quoting::Backticks => format!("`{}`", name.replace('`', "``")),
            _ => veilflow_connectors::quote(name),
        }
    }

    pub fn list<S: AsRef<str>>(&self, names: impl IntoIterator<Item = S>) -> String {
        names.into_iter().map(|name| self.quote(name.as_ref())).collect::<Vec<_>>().join(", ")
    }

    pub fn qualify(&self, table: &TableName) -> String {
        table.schema.iter().chain([&table.name]).map(|part| self.quote(part)).collect::<Vec<_>>().join(".")
    }

    pub fn create_table(&self, table: &str, columns: &str) -> String {
        (self.writing.create_table)(table, columns)
    }

    /// For a table that a run keeps for itself.
    pub fn create_hidden_table(&self, table: &str, columns: &str) -> String {
        self.create_table(table, &format!("{columns}{}", self.writing.hidden_key))
    }

    pub fn literal(&self, text: &str) -> String {
        match self.quoting {
            Quoting::Standard => veilflow_connectors::literal(text),
            Quoting::National => format!("N{}", veilflow_connectors::literal(text)),
            _ => format!("'{}'", text.replace('\\', r"\\").replace('\'', r"\'").replace('\n', r"\n")),
        }
    }

    /// Standard SQL, with its names and its text quoted in this system's way.
    pub fn spell(&self, sql: &str) -> String {
        if self.quoting == Quoting::Standard {
            return sql.into();
        }
        let is_prefixed = |start: usize| sql[..start].ends_with(char::is_alphanumeric);
        let edits = tokens(&BACKTICKED, sql).into_iter().filter_map(|token| {
            let spelled = match token.text.as_bytes()[0] {
                b'"' => self.quote(&token.value()),
                b'\'' if self.quoting != Quoting::National || !is_prefixed(token.start) => self.literal(&token.value()),
                _ => return None,
            };
            Some((token.start..token.end(), spelled))
        });
        splice(sql, edits)
    }

    pub fn enforces_keys(&self) -> bool {
        !matches!(self.writing.keys, Keys::Unenforced)
    }

    /// The statements that insert `rows`, which is a SELECT, into some columns of a table.
    pub fn insert(&self, table: &str, columns: &str, rows: &str, has_identity: bool) -> Vec<String> {
        let allow = |is_on| self.writing.identity_insert.filter(|_| has_identity).map(|allow| allow(table, is_on));
        let overriding = if has_identity { self.writing.overriding } else { "" };
        [allow(true), Some(format!("INSERT INTO {table} ({columns}) {overriding} {rows}")), allow(false)]
            .into_iter()
            .flatten()
            .collect()
    }

    pub fn unverified(&self) -> Option<Concern> {
        (!self.is_verified).then(|| Concern::unverified(self.title))
    }
}

pub fn limit(select: &str, rows: u64) -> String {
    format!("SELECT {select} LIMIT {rows}")
}

pub fn in_list(column: &str, ids: &str) -> String {
    format!("{column} IN ({ids})")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_and_text_stay_what_they_are_in_each_quoting() {
        let spelled = |quoting| Dialect { quoting, ..Dialect::STANDARD }.spell(r#"SELECT "a""`b", 'it''s \', X'0a'"#);
        assert_eq!(spelled(Quoting::Backticks), r#"SELECT `a"``b`, 'it\'s \\', X'0a'"#);
        assert_eq!(spelled(Quoting::National), r#"SELECT "a""`b", N'it''s \', X'0a'"#);
    }
}
