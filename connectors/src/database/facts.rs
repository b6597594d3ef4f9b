//! All that sets one SQL system apart from the others. In a template, `{0}`, `{1}` and so on stand for its arguments.

use super::{Family, TypeNames};
use crate::tokens::{BACKTICKED, splice, tokens};
use crate::{Concern, Dialect, TableName};

pub struct Facts {
    pub system: &'static str,
    pub title: &'static str,
    /// Whether the tests run against the real server.
    pub is_verified: bool,
    pub grammar: Dialect,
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
    /// All that follows SELECT, and how many rows.
    pub first_rows: &'static str,
    pub count: &'static str,
    /// An integer as a signed one of 64 bits.
    pub id: &'static str,
    /// A column and a list of numbers, with the longest list. `None` where reading a whole table costs no more.
    pub among: Option<(&'static str, usize)>,
    /// Any value in a form that sorts the same way each time. Without it, large objects are left out of a sort.
    pub sortable: Option<&'static str>,
    pub hex: &'static str,
    /// What a driver needs around a value that is to be read as text, whatever its type.
    pub as_text: &'static str,
    /// Whether a range of keys costs less to read than the whole table.
    pub reads_ranges: bool,
    /// How to select the types that would not come exactly by their names alone. `*` stands for all others.
    pub reads: &'static [(&'static str, &'static str)],
    /// Whether a date is not in the calendar.
    pub invalid_date: Option<&'static str>,
    /// Whether its text of any value is all that another server of its kind needs.
    pub text_is_verbatim: bool,
    /// Whether its sessions have [`super::Session::describe`].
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

/// Each gives a [`super::Listing`] of that name.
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
    pub counted_twice: &'static str,
    /// Each trigger of a table that may delete rows which no rollback brings back, with their table.
    pub lasting_deletes: &'static str,
}

pub struct Writing {
    /// For every session that writes.
    pub settings: &'static [&'static str],
    /// A query that gives 1 if it gets a lock for the session. Without it, a row is locked, and a second run waits.
    pub lock: Option<&'static str>,
    /// Seconds, and milliseconds.
    pub lock_timeout: Option<&'static str>,
    pub create_schema: Option<&'static str>,
    /// The table; its new name, alone and with its schema; and the first two as text.
    pub rename: &'static str,
    /// The table, and its columns.
    pub create_table: &'static str,
    /// Follows the columns of a run's hidden tables, on a server that wants a key in every table.
    pub hidden_key: &'static str,
    /// Has a table's generated columns computed again: the table, and an assignment of each time to itself.
    pub recompute: &'static str,
    /// Whether it copies and compares times by way of the session's clock, which shows one hour a year twice.
    pub blurs_times: bool,
    /// Removes the earlier versions of a table's rows.
    pub forget_history: &'static str,
    /// Has a sequence go on from a value, or after it if the third argument is 1. `None` if none is ever carried.
    pub advance_sequence: Option<&'static str>,
    /// Whether a load can be rolled back, and so tried again.
    pub loads_in_transaction: bool,
    /// The name, and the rule.
    pub constraint: &'static str,
    /// For a system whose unique constraints take two NULLs for the same: name, table, columns, and that none is NULL.
    pub nullable_unique: Option<&'static str>,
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
    /// Before and after an insert into a table's identity column.
    pub identity_insert: Option<[&'static str; 2]>,
    /// What an insert says to give values to an identity column.
    pub overriding: &'static str,
    /// The table, the column, its next value, its last, and the table as text.
    pub restart: Option<&'static str>,
    /// The type, and the expression.
    pub generated: &'static str,
    /// Makes JSON of a column that was loaded as text: the table, and the column.
    pub parse_json: Option<&'static str>,
    /// A type whose values only the server sets.
    pub unwritable: Option<&'static str>,
    /// Each enabled trigger: its schema and table, and the statements that disable and enable it.
    pub triggers: Option<&'static str>,
    pub update: Update,
    /// Whether two values are both NULL, or the same to the last byte.
    pub same: &'static str,
    /// Keeps the rows that a session's transactions look at from changing under them.
    pub isolation: &'static str,
    /// Whether it takes empty text for NULL.
    pub empty_is_null: bool,
}

/// What becomes of foreign keys while tables that exist are filled.
#[derive(Clone, Copy, PartialEq)]
pub enum Keys {
    /// The system only records keys.
    Unenforced,
    /// The session's settings turn their checks off, and this turns them on again.
    OffForSession(&'static str),
    /// Each is disabled and enabled, by its table and its name.
    Disabled([&'static str; 2]),
    Dropped,
}

#[derive(Clone, Copy)]
pub enum Update {
    Merge,
    Join,
    From,
    #[cfg_attr(not(feature = "odbc"), expect(dead_code))]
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
        counted_twice: "",
        lasting_deletes: "",
        deleted_rows: "",
    };
}

impl Writing {
    pub const STANDARD: Self = Self {
        settings: &[],
        lock: None,
        lock_timeout: None,
        create_schema: Some("CREATE SCHEMA {0}"),
        rename: "ALTER TABLE {0} RENAME TO {1}",
        create_table: "CREATE TABLE {0} ({1})",
        hidden_key: "",
        recompute: "UPDATE {0} SET {1}",
        blurs_times: true,
        forget_history: "",
        advance_sequence: None,
        loads_in_transaction: true,
        constraint: "CONSTRAINT {0} {1}",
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
        generated: "{0} GENERATED ALWAYS AS ({1})",
        parse_json: None,
        unwritable: None,
        triggers: None,
        update: Update::Merge,
        same: "({0} = {1} OR {0} IS NULL AND {1} IS NULL)",
        isolation: "",
        empty_is_null: false,
    };
}

impl Facts {
    pub const STANDARD: Self = Self {
        system: "sql",
        title: "SQL",
        is_verified: false,
        grammar: Dialect::Standard,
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
        first_rows: "SELECT {0} FETCH FIRST {1} ROWS ONLY",
        count: "count(*)",
        id: "{0}",
        among: None,
        sortable: None,
        hex: "HEX({0})",
        as_text: "{0}",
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
            _ => crate::quote(name),
        }
    }

    pub fn list<S: AsRef<str>>(&self, names: impl IntoIterator<Item = S>) -> String {
        names.into_iter().map(|name| self.quote(name.as_ref())).collect::<Vec<_>>().join(", ")
    }

    pub fn qualify(&self, table: &TableName) -> String {
        table.schema.iter().chain([&table.name]).map(|part| self.quote(part)).collect::<Vec<_>>().join(".")
    }

    pub fn create_table(&self, table: &str, columns: &str) -> String {
        fill(self.writing.create_table, &[table, columns])
    }

    /// For a table that a run keeps for itself.
    pub fn create_hidden_table(&self, table: &str, columns: &str) -> String {
        self.create_table(table, &format!("{columns}{}", self.writing.hidden_key))
    }

    pub fn literal(&self, text: &str) -> String {
        match self.quoting {
            Quoting::Standard => crate::literal(text),
            Quoting::National => format!("N{}", crate::literal(text)),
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

    pub fn unverified(&self) -> Option<Concern> {
        (!self.is_verified).then(|| Concern::unverified(self.title))
    }
}

/// An argument is put in as it is, even if it has braces of its own.
pub fn fill(template: &str, arguments: &[&str]) -> String {
    let places = template.match_indices('{').filter_map(|(start, _)| {
        let &[digit @ b'0'..=b'9', b'}'] = template.as_bytes().get(start + 1..start + 3)? else { return None };
        Some((start..start + 3, (*arguments.get(usize::from(digit - b'0'))?).to_owned()))
    });
    splice(template, places)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_and_text_stay_what_they_are_in_each_quoting() {
        let spelled = |quoting| Facts { quoting, ..Facts::STANDARD }.spell(r#"SELECT "a""`b", 'it''s \', X'0a'"#);
        assert_eq!(spelled(Quoting::Backticks), r#"SELECT `a"``b`, 'it\'s \\', X'0a'"#);
        assert_eq!(spelled(Quoting::National), r#"SELECT "a""`b", N'it''s \', X'0a'"#);
        assert_eq!(fill("{1} {0} {9}", &["{1}", "b"]), "b {1} {9}");
    }
}
