//! Reads a dump's statements, to find its schema and its rows.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, LazyLock};

use regex::Regex;
use veilflow_connectors::dump::{Dump, Lines, RowBlock, RowLayout, add_line, truncated_error};
use veilflow_connectors::tokens::{Token, after, split_list};
use veilflow_connectors::{Definition, DefinitionKind, Diagnostic, Result, SequencePosition, TableName, table_id};
use veilflow_sql::{CurrentDatabase, DatabaseMetadata};

use super::listings::Listings;
use super::rows;
use crate::definitions::{self, EVENT_OBSTACLE, StoredObject, new_definition, with_obstacle};
use crate::dialect::MYSQL;
use crate::names::tokenize;

const HELP: &str = "make the dump with mysqldump or mariadb-dump, without `--skip-quote-names` or `--compatible`, or restore it and name that database as the source";

#[derive(Default)]
struct Indexer {
    database: Option<String>,
    has_used_database: bool,
    /// Whether the dump has saved the session's mode, which it restores at its end even if it has no comments.
    awaits_old_mode: bool,
    listings: Listings,
    table_statements: HashMap<String, String>,
    stored_objects: Vec<StoredObject>,
    definitions: Vec<Definition>,
    /// The statement that sets the `sql_mode` of the next routine or trigger.
    mode: String,
    blocks: HashMap<TableName, Vec<RowBlock>>,
    /// The table and the layout of the last INSERT.
    insert: Option<(TableName, Arc<RowLayout>)>,
}

pub fn read(lines: &mut Lines) -> Result<Dump> {
    let mut indexer = Indexer::default();
    let mut delimiter = String::from(";");
    let mut statement = String::new();
    let mut awaits_trailer = false;
    while lines.advance()? {
        if statement.is_empty()
            && (lines.line().starts_with(b"INSERT ") || lines.line().starts_with(b"REPLACE "))
            && delimiter == ";"
        {
            indexer.read_insert(lines)?;
            continue;
        }
        let line = lines.text()?;
        if statement.is_empty() {
            awaits_trailer = line.starts_with("-- MySQL dump")
                || line.starts_with("-- MariaDB dump")
                || awaits_trailer && !line.starts_with(super::TRAILER);
            if let Some((_, name)) = line.split_once("Database: ").filter(|_| line.starts_with("-- Host: ")) {
                indexer.database = Some(name.into());
            }
            if let Some(new) = line.strip_prefix("DELIMITER ") {
                delimiter = new.trim().into();
                continue;
            } else if line.trim().is_empty()
                || line.starts_with("--")
                || line.starts_with("/*M!999999")
                || line.starts_with("mysqldump: [Warning]")
            {
                continue;
            }
        }
        statement.extend([line, "\n"]);
        lines.check_size(statement.len())?;
        if let Some(sql) = statement.trim_end().strip_suffix(&delimiter) {
            indexer.add_statement(&without_version_comments(sql.trim()), lines)?;
            statement.clear();
        }
    }
    if awaits_trailer || indexer.awaits_old_mode || !statement.is_empty() {
        Err(truncated_error())
    } else {
        indexer.finish()
    }
}

/// The dump programs wrap whole statements in comments that only a server of some version runs.
fn without_version_comments(sql: &str) -> String {
    static JOINTS: LazyLock<Option<Regex>> =
        LazyLock::new(|| Regex::new(r"^/\*M?![0-9]{5,6}|\*/[ \n]*/\*![0-9]{5,6}|\*/$").ok());
    JOINTS
        .as_ref()
        .filter(|_| sql.starts_with("/*"))
        .map_or(sql.into(), |joints| joints.replace_all(sql, " ").trim().into())
}

impl Indexer {
    /// Reads an INSERT that starts on the current line. MariaDB puts each row on a line of its own.
    fn read_insert(&mut self, lines: &mut Lines) -> Result<()> {
        let (table, layout) = match self.insert.take().filter(|(_, layout)| lines.line().starts_with(&layout.prefix)) {
            Some(insert) => insert,
            None if self.table_statements.is_empty() => {
                return Err(lines.error(
                    "the dump has rows, but does not create their table",
                    "make it without `--no-create-info`",
                ));
            }
            None => self
                .parse_insert(lines.line())
                .ok_or_else(|| lines.error("this INSERT is not as a dump program writes it", HELP))?,
        };
        let blocks = self.blocks.entry(table.clone()).or_default();
        loop {
            let values = lines.line().strip_prefix(&layout.prefix[..]).unwrap_or(lines.line());
            let rows = rows::count(values)
                .ok_or_else(|| lines.error("a string does not end in this line, or the dump is cut short", HELP))?;
            add_line(blocks, lines, rows, &layout);
            if values.ends_with(b";") {
                break;
            } else if !lines.advance()? {
                return Err(truncated_error());
            }
        }
        self.insert = Some((table, layout));
        Ok(())
    }

    fn parse_insert(&self, line: &[u8]) -> Option<(TableName, Arc<RowLayout>)> {
        let end = [&b"` VALUES"[..], b") VALUES"]
            .iter()
            .filter_map(|mark| Some(memchr::memmem::find(line, mark)? + mark.len()))
            .min()?;
        let words = tokenize(str::from_utf8(&line[..end]).ok()?);
        let name = words.iter().position(|word| word.is("INTO"))? + 1;
        let table = words.get(name)?.value();
        let all = self.listings.visible_columns.get(&table)?;
        let listed =
            split_list(&words[name + 1..]).map(|(columns, _)| columns.iter().map(|column| column[0].value()).collect());
        Some((
            TableName::bare(table),
            RowLayout { columns: listed.unwrap_or_else(|| all.clone()), prefix: line[..end].into() }.into(),
        ))
    }

    fn add_statement(&mut self, sql: &str, lines: &Lines) -> Result<()> {
        let words = tokenize(sql);
        let Some(first) = words.first() else { return Ok(()) };
        let last_value = || words.last().map(|word| word.value()).unwrap_or_default();
        match first.value().as_str() {
            "create" => self
                .add_object(sql, &words)
                .ok_or_else(|| lines.error("this CREATE is not as a dump program writes it", HELP))?,
            "use" if std::mem::replace(&mut self.has_used_database, true) && self.database != Some(last_value()) => {
                return Err(lines.error("the dump has more than one database", "dump one database at a time"));
            }
            "use" => self.database = Some(last_value()),
            "set" if after(&words, "SET sql_mode =").is_some_and(|mode| mode.len() == 1 && mode[0].is_string()) => {
                self.mode = definitions::set_mode(&last_value())
            }
            "set"
                if after(&words, "SET NAMES")
                    .is_some_and(|name| name.first().is_some_and(|name| !name.value().starts_with("utf8"))) =>
            {
                return Err(lines.error("the dump is not in UTF-8", "make it with `--default-character-set=utf8mb4`"));
            }
            "set" if sql.contains("system_versioning_insert_history") => {
                return Err(lines.error("the dump has the history of its rows", "make it without `--dump-history`"));
            }
            "set" if sql.starts_with("SET @OLD_SQL_MODE=") => self.awaits_old_mode = true,
            "set" if sql.starts_with("SET SQL_MODE=@OLD_SQL_MODE") => self.awaits_old_mode = false,
            "select" | "do" => self.set_position(&words[1..]),
            "alter" if !(sql.ends_with("ABLE KEYS") || after(&words, "ALTER DATABASE").is_some()) => {
                return Err(lines.error("a dump program writes no such ALTER", HELP));
            }
            "update" | "delete" | "insert" | "replace" | "load" | "truncate" | "rename" | "call" => {
                return Err(lines.error("this statement would change the dump's rows or tables", HELP));
            }
            _ => {}
        }
        Ok(())
    }

    fn set_position(&mut self, call: &[Token]) {
        let Some((arguments, _)) = after(call, "SETVAL").and_then(split_list) else { return };
        let [name, value, ..] = arguments[..] else { return };
        let value = value.iter().map(|word| word.text).collect::<String>().parse();
        if let (Some(sequence), Ok(value)) =
            (self.definitions.iter_mut().find(|sequence| sequence.name == name[0].value()), value)
        {
            let step = if sequence.statements.concat().to_lowercase().contains(" by -") { -1 } else { 1 };
            sequence.position = Some(SequencePosition { value, is_used: false, step });
        }
    }

    fn add_object(&mut self, sql: &str, words: &[Token]) -> Option<()> {
        const KINDS: [&str; 9] =
            ["table", "view", "trigger", "function", "procedure", "sequence", "event", "package", "database"];
        let at = words.iter().position(|word| KINDS.iter().any(|kind| word.is(kind)))?;
        let kind = words[at].value();
        let rest = after(&words[at + 1..], "IF NOT EXISTS").unwrap_or(&words[at + 1..]);
        let name_of = |words: &[Token]| {
            let name = if words.get(1)?.is(".") { words.get(2)? } else { &words[0] };
            Some(if name.text.starts_with(['`', '"']) { name.value() } else { name.text.into() })
        };
        if kind == "database" {
            return Some(());
        }
        let name = name_of(rest)?;
        let id = format!("{kind} {name}");
        let with_mode = Ok([self.mode.clone(), sql.into()]);
        match kind.as_str() {
            "table" => {
                self.listings.add_table(&name, sql, &rest[1..])?;
                self.table_statements.insert(name, sql.into());
            }
            // A view comes twice: first as a stand-in with the right columns, and then as it is.
            "view" => {
                let view = new_definition(DefinitionKind::View, table_id(&TableName::bare(&name)), &name);
                self.stored_objects.retain(|(earlier, _)| earlier.id != view.id);
                self.stored_objects.push((view, Ok([String::new(), sql.into()])));
                self.listings.add_view(&name);
            }
            "trigger" => {
                let table = name_of(&rest[rest.iter().position(|word| word.is("ON"))? + 1..])?;
                self.stored_objects.push((definitions::trigger(&table, &name, self.stored_objects.len()), with_mode));
            }
            "sequence" => self.definitions.push(Definition {
                statements: vec![sql.into()],
                ..new_definition(DefinitionKind::Sequence, id, &name)
            }),
            "event" => {
                self.definitions.push(with_obstacle(new_definition(DefinitionKind::Other, id, &name), EVENT_OBSTACLE))
            }
            "package" => self.definitions.push(with_obstacle(
                new_definition(DefinitionKind::Other, id, &name),
                "Veilflow does not copy packages",
            )),
            _ => self.stored_objects.push((new_definition(DefinitionKind::Function, id, &name), with_mode)),
        }
        Some(())
    }

    fn finish(mut self) -> Result<Dump> {
        let default_schema = self.database.unwrap_or_default();
        let databases = HashSet::from([default_schema.to_lowercase()]);
        let database = CurrentDatabase { identity: String::new(), lineage: String::new(), default_schema };
        let mut catalog =
            DatabaseMetadata::from_listings(&MYSQL, &database, |listing| Ok(self.listings.list(listing)))?.catalog;
        for table in &mut catalog.tables {
            let layout = self.blocks.get(&table.name).and_then(|blocks| blocks.first()).map(|block| &block.layout);
            for column in &mut table.columns {
                column.absent = layout.is_some_and(|layout| !layout.columns.contains(&column.name));
            }
            let message = format!("{} is a view, and a dump has no rows for it", table.name);
            table.unreadable_reason =
                table.is_view.then(|| Diagnostic::error(message, "leave it out of `access.tables`"));
        }
        let tables = catalog.tables.iter().filter(|table| !table.is_view);
        let statements =
            tables.filter_map(|table| Some((table, self.table_statements.remove(&table.name.name)?))).collect();
        let definitions = definitions::assemble(&catalog, databases, self.definitions, statements, self.stored_objects);
        Ok(Dump { catalog, definitions, blocks: self.blocks, decode: rows::decode, supports_verbatim: |_| true })
    }
}
