//! Takes the keys and the changes of names out of a binlog's events.

use std::collections::HashSet;

use mysql::binlog::events::{Event, EventData, RowsEventData};
use mysql::binlog::row::BinlogRow;
use mysql::binlog::value::BinlogValue;
use mysql::{BinlogStream, Value};
use veilflow_connectors::catalog::OnChange;
use veilflow_connectors::tokens::{MYSQL, Token, tokens};
use veilflow_connectors::{Catalog, Column, Rename, TableName, Touched, Type, Watched};

use crate::log::Position;

pub struct Reader {
    database: String,
    watched: Vec<Watched>,
    /// Where the last event ends.
    pub position: Position,
    /// Up to where a snapshot surely sees.
    seen: Option<Position>,
    touched: Touched,
    /// The tables that have lost a row or had one updated, each with the places of the columns that changed, or `None`.
    parents: HashSet<(String, Option<usize>)>,
    pub is_of_interest: bool,
    /// Whether a statement that may change the schema comes after `seen`.
    pub has_late_statement: bool,
}

impl Reader {
    pub fn new(database: &str, watched: &[Watched], seen: Option<Position>, bytes_left: usize) -> Self {
        Self {
            database: database.into(),
            watched: watched.to_vec(),
            position: Position::default(),
            seen,
            touched: Touched { bytes_left, ..Touched::default() },
            parents: HashSet::new(),
            is_of_interest: false,
            has_late_statement: false,
        }
    }

    pub fn take(&mut self, event: &Event, stream: &BinlogStream) {
        let header = event.header();
        let changes = self.touched.changes;
        self.position.1 = self.position.1.max(header.log_pos().into());
        match event.read_data() {
            // MariaDB's first one comes before the log has told of its checksums, and so has one after its name.
            Ok(Some(EventData::RotateEvent(rotation))) if !rotation.name().starts_with(&self.position.0) => {
                self.position = (rotation.name().into(), rotation.position())
            }
            Ok(Some(EventData::QueryEvent(query))) => self.statement(&query.schema(), &query.query()),
            Ok(Some(EventData::RowsEvent(rows))) => self.rows(&rows, stream),
            // These hold compressed changes.
            _ if matches!(header.event_type_raw(), 40 | 165..=171) => self.touch_all(|_| true),
            Err(_) if matches!(header.event_type_raw(), 2 | 23..=25 | 30..=32 | 39) => self.touch_all(|_| true),
            _ => {}
        }
        if self.touched.changes > changes {
            self.touched.since = self.touched.since.or(chrono::DateTime::from_timestamp(header.timestamp().into(), 0));
        }
    }

    fn touch_all(&mut self, is_meant: impl Fn(&str) -> bool) {
        for table in self.watched.iter().filter(|table| is_meant(&table.name.name)) {
            self.touched.add(table.serial, None);
            self.parents.insert((table.name.name.clone(), None));
            (self.touched.changes, self.is_of_interest) = (self.touched.changes + 1, true);
        }
    }

    /// Any table that a statement names is read again.
    fn statement(&mut self, database: &str, sql: &str) {
        let words = tokens(&MYSQL, sql);
        let starts =
            |starts: &[&str]| words.first().is_some_and(|first| starts.iter().any(|keyword| first.is(keyword)));
        if starts(&["XA"]) && words.get(1).is_some_and(|word| word.is("COMMIT")) {
            // Its rows were logged when it was prepared.
            return self.touch_all(|_| true);
        }
        let names: HashSet<String> = words.iter().map(|word| word.value().to_lowercase()).collect();
        let is_harmless =
            starts(&["BEGIN", "COMMIT", "ROLLBACK", "SAVEPOINT", "XA", "ANALYZE", "FLUSH", "GRANT", "REVOKE"]);
        if is_harmless || database != self.database && !names.contains(&self.database.to_lowercase()) {
            return;
        }
        self.is_of_interest = true;
        self.has_late_statement |= self.seen.as_ref().is_some_and(|seen| self.position > *seen);
        self.touch_all(|name| names.contains(&name.to_lowercase()));
        for rename in renames(&words, database, &self.database) {
            if let Rename::Table(from, to) = &rename {
                self.watched.iter_mut().filter(|table| table.name == *from).for_each(|table| table.name = to.clone());
            }
            self.touched.renames.push(rename);
        }
    }

    fn rows(&mut self, event: &RowsEventData, stream: &BinlogStream) {
        let Some(map) = stream.get_tme(event.table_id()).filter(|map| map.database_name() == self.database) else {
            return;
        };
        let name = map.table_name();
        let mut text = String::new();
        let table = self.watched.iter().find(|table| table.name.name == name);
        self.is_of_interest = true;
        if self.seen.is_none() {
            return;
        }
        for pair in event.rows(map) {
            self.touched.changes += u64::from(table.is_some());
            let Ok((old, new)) = pair else {
                table.iter().for_each(|table| self.touched.add(table.serial, None));
                self.parents.insert((name.into(), None));
                return;
            };
            for (table, row) in table.iter().flat_map(|table| old.iter().chain(&new).map(move |row| (table, row))) {
                let is_whole = row.len() as u64 == map.columns_count() && key(table, row, &mut text).is_some();
                self.touched.add(table.serial, text.strip_suffix('\0').filter(|_| is_whole));
            }
            match (old, new) {
                (Some(_), None) => _ = self.parents.insert((name.to_string(), None)),
                (Some(old), Some(new)) => {
                    let changed = (0..old.len()).filter(|&column| old.as_ref(column) != new.as_ref(column));
                    self.parents.extend(changed.map(|column| (name.to_string(), Some(column))));
                }
                _ => {}
            }
        }
    }

    /// The log leaves out what a foreign key does to the rows of a child, so such a child is read again.
    pub fn finish(mut self, catalog: &Catalog) -> Touched {
        let acts = |action| !matches!(action, OnChange::NoAction | OnChange::Restrict);
        let mut is_settled = false;
        while !std::mem::replace(&mut is_settled, true) {
            for (child, key) in
                catalog.tables.iter().flat_map(|table| table.foreign_keys.iter().map(move |key| (table, key)))
            {
                let parent = catalog.tables.iter().find(|table| table.name == key.parent);
                let has = |column| self.parents.contains(&(key.parent.name.clone(), column));
                let has_new_key =
                    key.parent_columns.iter().any(|name| has(parent.and_then(|table| table.column_index(name))));
                if has(None) && (acts(key.on_delete) || acts(key.on_update)) || has_new_key && acts(key.on_update) {
                    is_settled &= !self.parents.insert((child.name.name.clone(), None));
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

/// Leaves a row's key in `text`, with a NUL after each part.
fn key(table: &Watched, row: &BinlogRow, text: &mut String) -> Option<()> {
    text.clear();
    table.key.iter().try_for_each(|(place, column)| match row.as_ref(*place)? {
        BinlogValue::Value(value) => part(value, column).map(|key_part| text.extend([&*key_part, "\0"])),
        _ => None,
    })
}

/// `None` for a value whose text the log's bytes do not settle.
fn part(value: &Value, column: &Column) -> Option<String> {
    let native = column.native.as_ref()?;
    let is_unicode = native.collation.iter().any(|collation| collation.contains("utf8"));
    match (value, &column.ty) {
        _ if ["year", "bit", "timestamp", "mediumint", "set"]
            .iter()
            .any(|prefix| native.type_name.starts_with(prefix)) =>
        {
            None
        }
        (Value::UInt(number), Type::Integer { .. }) => Some(number.to_string()),
        // The log does not always say that a column is unsigned.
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

/// What `RENAME TABLE` and `ALTER TABLE` rename in the database `ours`. `usual` is that of a name that has none.
fn renames(words: &[Token], usual: &str, ours: &str) -> Vec<Rename> {
    let table = |words: &mut &[Token]| {
        let (database, name, length) = match *words {
            [database, dot, name, ..] if dot.is(".") => (database.value(), name.value(), 3),
            [name, ..] => (usual.into(), name.value(), 1),
            [] => return TableName::default(),
        };
        *words = &words[length..];
        TableName { schema: (database != ours).then_some(database), name }
    };
    let skip = |words: &mut &[Token], skipped: &[&str]| {
        *words = &words[words.iter().take_while(|word| skipped.iter().any(|it| word.is(it))).count()..];
    };
    let Some((verb, mut rest)) = words.split_first() else { return Vec::new() };
    skip(&mut rest, &["ONLINE", "IGNORE", "TABLE", "TABLES", "IF", "EXISTS"]);
    if verb.is("RENAME") {
        let pair = |mut words: &[Token]| {
            let from = table(&mut words);
            skip(&mut words, &["TO"]);
            Rename::Table(from, table(&mut words))
        };
        return rest.split(|word| word.is(",")).map(pair).collect();
    }
    let altered = table(&mut rest);
    let mut columns = Vec::new();
    let mut tables = Vec::new();
    for mut clause in rest.split(|word| word.is(",")).filter(|_| verb.is("ALTER")) {
        let Some(first) = clause.split_off_first().filter(|word| word.is("RENAME") || word.is("CHANGE")) else {
            continue;
        };
        let is_column = first.is("CHANGE") || clause.first().is_some_and(|word| word.is("COLUMN"));
        skip(&mut clause, &["COLUMN", "IF", "EXISTS", "TO", "AS"]);
        match clause {
            [from, to, name, ..] if is_column && first.is("RENAME") && to.is("TO") => {
                columns.push((from.value(), name.value()))
            }
            [from, name, ..] if is_column => columns.push((from.value(), name.value())),
            [word, ..] if !word.is("INDEX") && !word.is("KEY") => {
                tables.push(Rename::Table(altered.clone(), table(&mut clause)))
            }
            _ => {}
        }
    }
    // One statement renames its columns all at once, and so can swap two.
    let aside = columns.iter().map(|(from, to)| Rename::Column(altered.clone(), from.clone(), format!("\0{to}")));
    let back = columns.iter().map(|(_, to)| Rename::Column(altered.clone(), format!("\0{to}"), to.clone()));
    aside.chain(back).chain(tables).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_way_to_rename_is_followed() {
        let found = |sql: &str| {
            let told = renames(&tokens(&MYSQL, sql), "db", "db").into_iter().map(|rename| match rename {
                Rename::Table(from, to) => format!("{from}>{to}"),
                Rename::Column(table, from, to) => format!("{table}:{from}>{to}").replace('\0', "~"),
            });
            told.collect::<Vec<_>>().join(" ")
        };
        assert_eq!(found("RENAME TABLE a TO `db`.b, other.c TO d"), "a>b other.c>d");
        assert_eq!(
            found("alter table t change a b decimal(5,2), rename column `b` to a, rename index i to j, rename to u"),
            "t:a>~b t:b>~a t:~b>b t:~a>a t>u"
        );
        assert_eq!(found("CREATE TABLE t (a int, `change` int)"), "");
    }
}
