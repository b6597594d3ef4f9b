//! Describes how one SQL system differs from the others. Names that are passed to its functions as text are already
//! quoted.

use veilflow_connectors::tokens::{BACKTICKED, splice, tokens};
use veilflow_connectors::{Diagnostic, Grammar, TableName};

use crate::{TypeFamily, TypeNames};

/// Wraps a value in the SQL that converts or tests it.
pub type Expression = fn(value: &str) -> String;
type InList = fn(column: &str, ids: &str) -> String;
type CreatePartialIndex = fn(name: &str, table: &str, columns: &str, not_null: &str) -> String;
type RestartIdentity = fn(&Dialect, table: &str, column: &str, next: i128) -> String;

pub struct Dialect {
    pub system: &'static str,
    pub title: &'static str,
    /// Whether the tests run against the real server.
    pub is_verified: bool,
    pub grammar: Grammar,
    pub quoting: Quoting,
    pub max_name_bytes: usize,
    pub names_ignore_case: bool,
    /// Whether the system has schemas. If not, the schema of a table from another system becomes part of the table's
    /// name.
    pub has_schemas: bool,
    /// The statements that set up every session.
    pub settings: &'static [&'static str],
    /// The statements that start a snapshot in one session.
    pub snapshot: &'static [&'static str],
    pub snapshot_help: &'static str,
    /// The statement that releases a read's locks but keeps the snapshot. Otherwise, a schema change waiting for those
    /// locks would block the next read, and all other users of the table too.
    pub unlock: &'static str,
    /// The statements that switch to the time zone of the server's other clients, and back to UTC. `None` if that zone
    /// is UTC.
    pub client_zone: Option<[&'static str; 2]>,
    /// How many leading slash-separated parts of [`CatalogQueries::whoami`] only say where the server currently runs.
    pub address_parts: usize,
    /// The statements that begin, commit and roll back a transaction.
    pub transaction: [&'static str; 3],
    /// Limits a query's row count, given the text after its SELECT keyword.
    pub first_rows: fn(select: &str, rows: u64) -> String,
    pub count: &'static str,
    /// Casts an integer to a signed one of 64 bits.
    pub id: Expression,
    /// How to look up rows by id, with the maximum number of ids in one list. `None` if a full scan costs no more.
    pub id_lookup: Option<(InList, usize)>,
    /// Converts any value to a form that sorts deterministically. Without it, large objects are left out of a sort.
    pub sortable: Option<Expression>,
    pub hex: Expression,
    /// Wraps a value of any type so that the driver can read it as text.
    pub as_text: Expression,
    /// Whether a range of keys costs less to read than the whole table.
    pub reads_ranges: bool,
    /// The select expressions for types that a bare column name would not read exactly. `*` matches all other types.
    pub reads: &'static [(&'static str, Expression)],
    /// Tests whether a date is invalid, such as a zero date.
    pub invalid_date: Option<Expression>,
    /// Whether the text form of every value is enough for another server of this system to store it exactly.
    pub text_is_verbatim: bool,
    /// Whether the sessions implement [`crate::Session::describe`].
    pub describes_queries: bool,
    /// The type names that standard SQL lacks, or that mean something else there.
    pub families: &'static [(&'static str, TypeFamily)],
    pub queries: CatalogQueries,
    pub types: TypeNames,
    pub write_dialect: WriteDialect,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Quoting {
    Standard,
    /// A Unicode string literal needs the prefix `N`.
    National,
    /// Names are quoted with backticks, and strings use backslash escapes.
    Backticks,
    /// Strings use backslash escapes.
    Backslashes,
}

/// The catalog queries. The first six each return the [`crate::Listing`] of the same name.
pub struct CatalogQueries {
    pub whoami: &'static str,
    pub schemas: &'static str,
    pub tables: &'static str,
    pub columns: &'static str,
    pub indexes: &'static str,
    pub foreign_keys: &'static str,
    /// Lists what a copy would miss or expose with no sign: a schema, a table, a column and one of these words.
    ///
    /// - `rows`: a policy may filter the table.
    /// - `values`: the server masks the column for this user.
    /// - `expression`: the column is computed, and this user cannot see how.
    /// - `derived`: the table holds earlier or derived rows of others. [`Self::tables`] lists it as a view.
    /// - `object table`: [`Self::tables`] lacks the table.
    /// - `definitions`, with no table: this user cannot see policies or expressions.
    pub hidden: &'static str,
    /// Returns a value that distinguishes two servers with the same [`Self::whoami`].
    pub instance: &'static str,
    /// Returns, in its second column, how many rows the session has deleted.
    pub deleted_rows: &'static str,
    /// Returns how many rows [`Self::deleted_rows`] counted twice for the last DELETE, which was on this table.
    pub counted_twice: Option<fn(table_literal: &str) -> String>,
    /// Lists each trigger of a table that may delete rows which a rollback cannot restore, and the table of those rows.
    pub irreversible_deletes: Option<fn(table_literal: &str) -> String>,
}

pub struct WriteDialect {
    /// The statements that set up every session that writes.
    pub settings: &'static [&'static str],
    /// A query that returns 1 if it acquires a session-level lock. Without it, a row is locked instead, and a second
    /// run waits.
    pub lock: Option<&'static str>,
    /// Sets the lock timeout. Both arguments are the same duration, in different units.
    pub lock_timeout: Option<fn(seconds: u64, milliseconds: u128) -> String>,
    /// `None` if Veilflow cannot create a schema. The statement is empty if a schema need not be created.
    pub create_schema: Option<fn(schema: &str) -> String>,
    pub rename: fn(&Dialect, from: &TableName, to: &TableName) -> String,
    pub create_table: fn(table: &str, columns: &str) -> String,
    /// Appended to the column list of a run's hidden tables, for servers that require a key in every table.
    pub hidden_key: &'static str,
    /// Recomputes the generated columns of a table. `assignments` sets each timestamp column to itself.
    pub recompute: fn(table: &str, assignments: &str) -> String,
    /// Whether timestamps are copied and compared in the session's time zone, in which an hour is ambiguous when clocks
    /// go back.
    pub has_ambiguous_local_times: bool,
    /// Removes the earlier versions of a table's rows.
    pub delete_history: Option<fn(table: &str) -> String>,
    /// Makes a sequence continue from a value, or after it if `is_used`. `None` if sequences are not copied.
    pub advance_sequence: Option<fn(sequence: &str, value: i128, is_used: bool) -> String>,
    /// Whether a load can be rolled back, and therefore retried.
    pub loads_in_transaction: bool,
    pub constraint: fn(name: &str, rule: &str) -> String,
    /// Creates a partial unique index, for systems whose unique constraints treat two NULLs as equal.
    pub nullable_unique: Option<CreatePartialIndex>,
    /// Whether rows are stored in key order, so that adding the primary key later would write them twice.
    pub key_first: bool,
    /// Whether an index name only has to be unique within its table.
    pub index_names_are_local: bool,
    /// Whether the name of a check only has to be unique within its table.
    pub check_names_are_local: bool,
    pub has_indexes: bool,
    pub has_checks: bool,
    pub keys: ForeignKeyHandling,
    /// The supported ON UPDATE actions, then the supported ON DELETE actions. Any other action becomes NO ACTION.
    pub actions: [&'static [&'static str]; 2],
    pub identity: Option<&'static str>,
    /// Allows or forbids inserts into the identity column of a table.
    pub identity_insert: Option<fn(table: &str, is_on: bool) -> String>,
    /// The clause that lets an INSERT set an identity column.
    pub overriding: &'static str,
    /// Sets the next value of an identity column.
    pub restart: Option<RestartIdentity>,
    pub generated: fn(ty: &str, expression: &str) -> String,
    /// Converts a column that was loaded as text to JSON.
    pub parse_json: Option<fn(table: &str, column: &str) -> String>,
    /// A type whose values only the server sets.
    pub unwritable: Option<&'static str>,
    /// A query that lists each enabled trigger: its schema and table, and the statements that disable and enable it.
    pub triggers: Option<&'static str>,
    pub muted_triggers: Option<TriggerMuting>,
    pub update: UpdateSyntax,
    /// Tests whether two values are both NULL or byte-for-byte equal.
    pub same: fn(left: &str, right: &str) -> String,
    /// The statement that stops other sessions from changing the rows that this session's transactions examine.
    pub isolation: &'static str,
    /// Whether the system stores an empty string as NULL.
    pub empty_is_null: bool,
}

/// How a replica's triggers are kept from firing for the replicator's changes.
#[derive(Clone, Copy)]
pub struct TriggerMuting {
    /// Rewrites the statements that create a trigger.
    pub guard: fn(&mut [String]),
    /// The statement after which guarded triggers do nothing in a session.
    pub mute: &'static str,
}

/// How foreign keys are suspended while existing tables are loaded.
#[derive(Clone, Copy)]
pub enum ForeignKeyHandling {
    /// The system records foreign keys, but does not check them.
    Unenforced,
    /// The session's settings turn the checks off, and this statement turns them on again.
    OffForSession(&'static str),
    /// Each key is disabled, and enabled again afterwards.
    Disabled {
        disable: fn(table: &str, key: &str) -> String,
        enable: fn(table: &str, key: &str) -> String,
    },
    Dropped,
}

#[derive(Clone, Copy)]
pub enum UpdateSyntax {
    Merge,
    Join,
    From,
    Subqueries,
}

impl CatalogQueries {
    /// For sessions that read the catalog without SQL queries.
    pub const NONE: Self = Self {
        whoami: "",
        schemas: "",
        tables: "",
        columns: "",
        indexes: "",
        foreign_keys: "",
        hidden: "",
        instance: "",
        counted_twice: None,
        irreversible_deletes: None,
        deleted_rows: "",
    };
}

impl WriteDialect {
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
        has_ambiguous_local_times: true,
        delete_history: None,
        advance_sequence: None,
        loads_in_transaction: true,
        constraint: |name, rule| format!("CONSTRAINT {name} {rule}"),
        nullable_unique: None,
        key_first: false,
        index_names_are_local: false,
        check_names_are_local: false,
        has_indexes: true,
        has_checks: true,
        keys: ForeignKeyHandling::Dropped,
        actions: [&["CASCADE", "SET NULL", "SET DEFAULT", "RESTRICT"]; 2],
        identity: None,
        identity_insert: None,
        overriding: "",
        restart: None,
        generated: |ty, expression| format!("{ty} GENERATED ALWAYS AS ({expression})"),
        parse_json: None,
        unwritable: None,
        triggers: None,
        muted_triggers: None,
        update: UpdateSyntax::Merge,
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
        max_name_bytes: 128,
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
        id_lookup: None,
        sortable: None,
        hex: |value| format!("HEX({value})"),
        as_text: |value| value.into(),
        reads_ranges: true,
        reads: &[],
        invalid_date: None,
        text_is_verbatim: false,
        describes_queries: false,
        families: &[],
        queries: CatalogQueries::NONE,
        types: TypeNames::STANDARD,
        write_dialect: WriteDialect::STANDARD,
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
        (self.write_dialect.create_table)(table, columns)
    }

    /// Returns the DDL for one of a run's internal tables.
    pub fn create_hidden_table(&self, table: &str, columns: &str) -> String {
        self.create_table(table, &format!("{columns}{}", self.write_dialect.hidden_key))
    }

    pub fn literal(&self, text: &str) -> String {
        match self.quoting {
            Quoting::Standard => veilflow_connectors::literal(text),
            Quoting::National => format!("N{}", veilflow_connectors::literal(text)),
            _ => format!("'{}'", text.replace('\\', r"\\").replace('\'', r"\'").replace('\n', r"\n")),
        }
    }

    /// Rewrites the quoted names and strings of standard SQL in this system's quoting.
    pub fn requote(&self, sql: &str) -> String {
        if self.quoting == Quoting::Standard {
            return sql.into();
        }
        let is_prefixed = |start: usize| sql[..start].ends_with(char::is_alphanumeric);
        let edits = tokens(&BACKTICKED, sql).into_iter().filter_map(|token| {
            let requoted = match token.text.as_bytes()[0] {
                b'"' => self.quote(&token.value()),
                b'\'' if self.quoting != Quoting::National || !is_prefixed(token.start) => self.literal(&token.value()),
                _ => return None,
            };
            Some((token.start..token.end(), requoted))
        });
        splice(sql, edits)
    }

    pub fn enforces_keys(&self) -> bool {
        !matches!(self.write_dialect.keys, ForeignKeyHandling::Unenforced)
    }

    /// Whether a session that writes can leave rows that have no parent.
    pub fn accepts_orphans(&self) -> bool {
        matches!(self.write_dialect.keys, ForeignKeyHandling::OffForSession(_) | ForeignKeyHandling::Unenforced)
    }

    /// The statements that insert `rows`, which is a SELECT, into some columns of a table.
    pub fn insert(&self, table: &str, columns: &str, rows: &str, has_identity: bool) -> Vec<String> {
        let allow =
            |is_on| self.write_dialect.identity_insert.filter(|_| has_identity).map(|allow| allow(table, is_on));
        let overriding = if has_identity { self.write_dialect.overriding } else { "" };
        let insert = format!("INSERT INTO {table} ({columns}) {overriding} {rows}");
        [allow(true), Some(insert), allow(false)].into_iter().flatten().collect()
    }

    pub fn unverified(&self) -> Option<Diagnostic> {
        (!self.is_verified).then(|| Diagnostic::unverified(self.title))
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
    fn requoting_preserves_names_and_strings() {
        let requoted =
            |quoting| Dialect { quoting, ..Dialect::STANDARD }.requote(r#"SELECT "a""`b", 'it''s \', X'0a'"#);
        assert_eq!(requoted(Quoting::Backticks), r#"SELECT `a"``b`, 'it\'s \\', X'0a'"#);
        assert_eq!(requoted(Quoting::National), r#"SELECT "a""`b", N'it''s \', X'0a'"#);
    }
}
