//! Extracts the keys of changed rows, and the renames of tables and columns, from binlog events.

use std::collections::{HashMap, HashSet};

use mysql::binlog::events::{Event, EventData, RowsEventData};
use mysql::binlog::row::BinlogRow;
use mysql::binlog::value::BinlogValue;
use mysql::prelude::Queryable;
use mysql::{BinlogStream, Conn, Value};
use veilflow_connectors::catalog::ReferentialAction;
use veilflow_connectors::tokens::{MYSQL, Token, tokens};
use veilflow_connectors::{Catalog, ChangeSet, Column, Rename, Result, TableName, Type, WatchedTable};

use crate::binlog::{BinlogPosition, is_later};
use crate::session::driver_error;

/// What a reader must know of the source's database to pick its events.
#[derive(Clone, Default)]
pub struct Scope {
    pub database: String,
    /// Whether the server keeps the names of databases and tables in lower case.
    lowers_names: bool,
    /// The tables in other databases that foreign keys refer to.
    foreign_parents: HashSet<TableName>,
    /// The number of columns that the user sees, for each table that may have more.
    visible_columns: HashMap<String, u64>,
}

impl Scope {
    pub fn read(connection: &mut Conn) -> Result<Self> {
        let row = connection.query_first("SELECT DATABASE(), @@lower_case_table_names = 1").map_err(driver_error)?;
        let (database, lowers_names): (Option<String>, bool) = row.unwrap_or_default();
        let scope = Self { lowers_names, ..Self::default() };
        Ok(Self { database: scope.stored_name(database.unwrap_or_default()), ..scope })
    }

    pub fn update(&mut self, catalog: &Catalog) {
        let parents = catalog.tables.iter().flat_map(|table| &table.foreign_keys).map(|key| &key.parent);
        self.foreign_parents = parents.filter(|parent| parent.schema.is_some()).cloned().collect();
        let partly_seen = catalog.tables.iter().filter(|table| table.hidden_columns_reason.is_some());
        self.visible_columns = partly_seen.map(|table| (table.name.name.clone(), table.columns.len() as u64)).collect();
    }

    fn stored_name(&self, name: String) -> String {
        if self.lowers_names { name.to_lowercase() } else { name }
    }

    /// A table of the source's database has no schema.
    fn table_name(&self, database: String, name: String) -> TableName {
        let schema = Some(self.stored_name(database)).filter(|database| *database != self.database);
        TableName { schema, name: self.stored_name(name) }
    }
}

#[derive(Default)]
pub struct EventReader {
    scope: Scope,
    watched: Vec<WatchedTable>,
    /// The end of the last event that was read.
    pub position: BinlogPosition,
    /// The snapshot is certain to see every change before this position. `None` when only polling for changes.
    snapshot_position: Option<BinlogPosition>,
    touched: ChangeSet,
    /// The changes that may trigger a foreign key action: a table and the index of an updated column, or `None` for a
    /// delete or an unknown change.
    parent_changes: HashSet<(TableName, Option<usize>)>,
    pub has_relevant_event: bool,
    /// Whether a statement that may change the schema was logged after `snapshot_position`.
    pub has_late_ddl: bool,
}

impl EventReader {
    pub fn new(
        scope: &Scope,
        watched: &[WatchedTable],
        snapshot_position: Option<BinlogPosition>,
        bytes_left: usize,
    ) -> Self {
        let touched = ChangeSet { bytes_left, ..ChangeSet::default() };
        Self { scope: scope.clone(), watched: watched.to_vec(), snapshot_position, touched, ..Self::default() }
    }

    pub fn handle_event(&mut self, event: &Event, stream: &BinlogStream) {
        let header = event.header();
        let changes = self.touched.changes;
        self.position.1 = self.position.1.max(header.log_pos().into());
        match event.read_data() {
            // MariaDB sends its first rotate event before it announces checksums, so the file name in that event ends
            // with a checksum.
            Ok(Some(EventData::RotateEvent(rotation))) if !rotation.name().starts_with(&self.position.0) => {
                self.position = (rotation.name().into(), rotation.position())
            }
            Ok(Some(EventData::QueryEvent(query))) => self.handle_statement(&query.schema(), &query.query()),
            Ok(Some(EventData::RowsEvent(rows))) => self.handle_rows(&rows, stream),
            // These event types contain a LOAD DATA statement or compressed changes, which are not decoded.
            _ if matches!(header.event_type_raw(), 18 | 40 | 165..=171) => self.touch_tables(|_| true),
            Err(_) if matches!(header.event_type_raw(), 2 | 23..=25 | 30..=32 | 39) => self.touch_tables(|_| true),
            _ => {}
        }
        if self.touched.changes > changes {
            self.touched.since = self.touched.since.or(chrono::DateTime::from_timestamp(header.timestamp().into(), 0));
        }
    }

    fn touch_tables(&mut self, is_affected: impl Fn(&str) -> bool) {
        for table in self.watched.iter().filter(|table| is_affected(&table.name.name)) {
            self.touched.add(table.serial, None);
            self.parent_changes.insert((table.name.clone(), None));
            self.touched.changes += 1;
            self.has_relevant_event = true;
        }
    }

    /// Handles a logged statement by marking every table that it mentions for a full reread.
    fn handle_statement(&mut self, database: &str, sql: &str) {
        let words = tokens(&MYSQL, sql);
        let starts_with =
            |keywords: &[&str]| words.first().is_some_and(|first| keywords.iter().any(|keyword| first.is(keyword)));
        if starts_with(&["XA"]) && words.get(1).is_some_and(|word| word.is("COMMIT")) {
            // The transaction's rows were logged earlier, when it was prepared.
            return self.touch_tables(|_| true);
        }
        let names: HashSet<String> = words.iter().map(|word| word.value().to_lowercase()).collect();
        let is_harmless =
            starts_with(&["BEGIN", "COMMIT", "ROLLBACK", "SAVEPOINT", "XA", "ANALYZE", "FLUSH", "GRANT", "REVOKE"]);
        let Scope { database: source_database, .. } = &self.scope;
        if is_harmless
            || !database.eq_ignore_ascii_case(source_database) && !names.contains(&source_database.to_lowercase())
        {
            return;
        }
        self.has_relevant_event = true;
        self.has_late_ddl |= self.snapshot_position.as_ref().is_some_and(|snapshot| is_later(&self.position, snapshot));
        // Through a view, a trigger or a function, such a statement changes tables that it does not name.
        let changes_rows = starts_with(&["INSERT", "UPDATE", "DELETE", "REPLACE", "SELECT", "WITH", "DO", "CALL"]);
        self.touch_tables(|name| changes_rows || names.contains(&name.to_lowercase()));
        for rename in parse_renames(&words, database, &self.scope) {
            if let Rename::Table(from, to) = &rename {
                self.watched.iter_mut().filter(|table| table.name == *from).for_each(|table| table.name = to.clone());
            }
            self.touched.renames.push(rename);
        }
    }

    fn handle_rows(&mut self, event: &RowsEventData, stream: &BinlogStream) {
        let Some(map) = stream.get_tme(event.table_id()) else { return };
        let name = self.scope.table_name(map.database_name().into(), map.table_name().into());
        if name.schema.is_some() && !self.scope.foreign_parents.contains(&name) {
            return;
        }
        // The log gives the columns by position, which is of no use if the user does not see them all.
        let is_readable = name.schema.is_none()
            && self.scope.visible_columns.get(&name.name).is_none_or(|count| *count == map.columns_count());
        let mut text = String::new();
        let table = self.watched.iter().find(|table| table.name == name);
        self.has_relevant_event = true;
        if self.snapshot_position.is_none() {
            return;
        }
        for pair in event.rows(map) {
            self.touched.changes += u64::from(table.is_some());
            let Some((old, new)) = pair.ok().filter(|_| is_readable) else {
                table.iter().for_each(|table| self.touched.add(table.serial, None));
                self.parent_changes.insert((name, None));
                return;
            };
            for (table, row) in table.iter().flat_map(|table| old.iter().chain(&new).map(move |row| (table, row))) {
                let has_key = row.len() as u64 == map.columns_count() && write_key(table, row, &mut text).is_some();
                self.touched.add(table.serial, text.strip_suffix('\0').filter(|_| has_key));
            }
            match (old, new) {
                (Some(_), None) => _ = self.parent_changes.insert((name.clone(), None)),
                (Some(old), Some(new)) => {
                    let changed = (0..old.len()).filter(|&column| old.as_ref(column) != new.as_ref(column));
                    self.parent_changes.extend(changed.map(|column| (name.clone(), Some(column))));
                }
                _ => {}
            }
        }
    }

    /// Returns the changes. The binlog omits the effects of foreign key actions, so each child table that may be
    /// affected is marked for a full reread.
    pub fn finish(mut self, catalog: &Catalog) -> ChangeSet {
        let changes_child = |action| !matches!(action, ReferentialAction::NoAction | ReferentialAction::Restrict);
        let mut is_stable = false;
        while !std::mem::replace(&mut is_stable, true) {
            for (child, key) in
                catalog.tables.iter().flat_map(|table| table.foreign_keys.iter().map(move |key| (table, key)))
            {
                let parent = catalog.tables.iter().find(|table| table.name == key.parent);
                let has_changed = |column| self.parent_changes.contains(&(key.parent.clone(), column));
                // The log numbers a table's columns, which says nothing if the user does not see them all.
                let has_new_key = match parent.filter(|table| table.hidden_columns_reason.is_none()) {
                    Some(parent) => key.parent_columns.iter().any(|name| has_changed(parent.column_index(name))),
                    None => self.parent_changes.iter().any(|(name, _)| *name == key.parent),
                };
                if has_changed(None) && (changes_child(key.on_delete) || changes_child(key.on_update))
                    || has_new_key && changes_child(key.on_update)
                {
                    is_stable &= !self.parent_changes.insert((child.name.clone(), None));
                    self.watched
                        .iter()
                        .filter(|table| table.name == child.name)
                        .for_each(|table| self.touched.add(table.serial, None));
                }
            }
        }
        self.touched
    }
}

/// Writes a row's key to `text`, with a NUL after each part.
fn write_key(table: &WatchedTable, row: &BinlogRow, text: &mut String) -> Option<()> {
    text.clear();
    table.key.iter().try_for_each(|(index, column)| match row.as_ref(*index)? {
        BinlogValue::Value(value) => key_part_text(value, column).map(|key_part| text.extend([&*key_part, "\0"])),
        _ => None,
    })
}

/// Formats one value of a key. Returns `None` if the binlog's bytes are not enough to determine the text.
fn key_part_text(value: &Value, column: &Column) -> Option<String> {
    let native = column.native.as_ref()?;
    let is_unicode = native.collation.iter().any(|collation| collation.contains("utf8"));
    let is_wide = native
        .collation
        .iter()
        .any(|collation| ["utf16", "utf32", "ucs2"].iter().any(|name| collation.starts_with(name)));
    if is_wide
        || ["year", "bit", "timestamp", "mediumint", "set"].iter().any(|prefix| native.type_name.starts_with(prefix))
    {
        return None;
    }
    match (value, &column.ty) {
        (Value::UInt(number), Type::Integer { .. }) => Some(number.to_string()),
        // The binlog does not always record that a column is unsigned.
        (Value::Int(number), &Type::Integer { bits, signed: false }) => {
            Some((*number as u64 & u64::MAX >> (64 - bits)).to_string())
        }
        (Value::Int(number), Type::Integer { .. }) => Some(number.to_string()),
        (Value::Bytes(bytes), Type::Decimal { .. } | Type::Text { .. })
            if (is_unicode || bytes.is_ascii()) && !bytes.contains(&0) =>
        {
            String::from_utf8(bytes.clone()).ok()
        }
        (&Value::Date(year, month, day, ..), Type::Date) => Some(format!("{year:04}-{month:02}-{day:02}")),
        (&Value::Date(year, month, day, hour, minute, second, fraction), Type::Timestamp { .. }) => {
            Some(format!("{year:04}-{month:02}-{day:02} {hour:02}:{minute:02}:{second:02}.{fraction:06}"))
        }
        _ => None,
    }
}

/// Parses the renames in a `RENAME TABLE` or `ALTER TABLE` statement. An unqualified name belongs to
/// `default_database`.
fn parse_renames(words: &[Token], default_database: &str, scope: &Scope) -> Vec<Rename> {
    let written = |name: &Token| if name.text.starts_with(['`', '"']) { name.value() } else { name.text.into() };
    let take_table = |words: &mut &[Token]| {
        let (database, name, length) = match *words {
            [database, dot, name, ..] if dot.is(".") => (written(database), written(name), 3),
            [name, ..] => (default_database.into(), written(name), 1),
            [] => return TableName::default(),
        };
        *words = &words[length..];
        scope.table_name(database, name)
    };
    let skip = |words: &mut &[Token], skipped: &[&str]| {
        *words = &words[words.iter().take_while(|word| skipped.iter().any(|keyword| word.is(keyword))).count()..];
    };
    let Some((verb, mut rest)) = words.split_first() else { return Vec::new() };
    skip(&mut rest, &["ONLINE", "IGNORE", "TABLE", "TABLES", "IF", "EXISTS"]);
    if verb.is("RENAME") {
        let pair = |mut words: &[Token]| {
            let from = take_table(&mut words);
            skip(&mut words, &["TO"]);
            Rename::Table(from, take_table(&mut words))
        };
        return rest.split(|word| word.is(",")).map(pair).collect();
    }
    if !verb.is("ALTER") {
        return Vec::new();
    }
    let altered = take_table(&mut rest);
    let mut columns = Vec::new();
    let mut tables = Vec::new();
    for mut clause in rest.split(|word| word.is(",")) {
        let Some(first) = clause.split_off_first().filter(|word| word.is("RENAME") || word.is("CHANGE")) else {
            continue;
        };
        let is_column = first.is("CHANGE") || clause.first().is_some_and(|word| word.is("COLUMN"));
        skip(&mut clause, &["COLUMN", "IF", "EXISTS", "TO", "AS"]);
        match clause {
            [from, to, name, ..] if is_column && first.is("RENAME") && to.is("TO") => {
                columns.push((written(from), written(name)))
            }
            [from, name, ..] if is_column => columns.push((written(from), written(name))),
            [word, ..] if !word.is("INDEX") && !word.is("KEY") => {
                tables.push(Rename::Table(altered.clone(), take_table(&mut clause)))
            }
            _ => {}
        }
    }
    // A statement renames its columns simultaneously and can swap two names, so go through temporary names.
    let to_temporary =
        columns.iter().map(|(from, to)| Rename::Column(altered.clone(), from.clone(), format!("\0{to}")));
    let from_temporary = columns.iter().map(|(_, to)| Rename::Column(altered.clone(), format!("\0{to}"), to.clone()));
    to_temporary.chain(from_temporary).chain(tables).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_way_to_rename_is_followed() {
        let parsed = |sql: &str| {
            let described =
                parse_renames(&tokens(&MYSQL, sql), "db", &Scope { database: "db".into(), ..Scope::default() })
                    .into_iter()
                    .map(|rename| match rename {
                        Rename::Table(from, to) => format!("{from}>{to}"),
                        Rename::Column(table, from, to) => format!("{table}:{from}>{to}").replace('\0', "~"),
                    });
            described.collect::<Vec<_>>().join(" ")
        };
        assert_eq!(parsed("RENAME TABLE a TO `db`.b, other.c TO d"), "a>b other.c>d");
        assert_eq!(
            parsed("alter table t change a b decimal(5,2), rename column `b` to a, rename index i to j, rename to u"),
            "t:a>~b t:b>~a t:~b>b t:~a>a t>u"
        );
        assert_eq!(parsed("RENAME TABLE Staff TO Crew"), "Staff>Crew");
        assert_eq!(parsed("CREATE TABLE t (a int, `change` int)"), "");
    }
}
