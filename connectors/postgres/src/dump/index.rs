//! Reads a dump's statements, to find its schema and its rows.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use veilflow_connectors::dump::{Dump, Lines, RowBlock, RowLayout, add_line, add_lines, truncated_error};
use veilflow_connectors::sql::quote;
use veilflow_connectors::tokens::{STANDARD, Token, after, split_list, tokens};
use veilflow_connectors::{
    Catalog, Definition, DefinitionKind, Dependency, Diagnostic, Result, SequencePosition, Table, TableName,
};

use super::inserts::Insert;
use super::statements::StatementSplitter;
use super::types::TypeIndex;
use super::{HEADER, TRAILER, decode};
use crate::catalog::Relation;
use crate::definitions::add_calls;
use crate::names::{QualifiedName, canonical, has_text_body};
use crate::{DEFAULT_SCHEMA, SYSTEM};

const HELP: &str = "make the dump with pg_dump 11 or later, or restore it and name that database as the source";

/// The objects that a dump has defined so far.
#[derive(Default)]
pub struct Indexer {
    pub definitions: BTreeMap<String, Definition>,
    /// The tables, partitions and views, by their ids.
    pub relations: BTreeMap<String, Relation>,
    /// The id of each partition's parent, by the partition's id.
    pub parents: HashMap<String, String>,
    pub types: TypeIndex,
    /// The names in the final table of the columns that the dump renames, by the table's id and the first name.
    pub renames: HashMap<(String, String), String>,
    blocks: BTreeMap<String, Vec<RowBlock>>,
    database: Option<String>,
    /// The position of the line on which the current statement starts.
    statement_start: u64,
}

/// A statement and its tokens.
#[derive(Clone, Copy)]
pub struct Statement<'a> {
    pub sql: &'a str,
    pub words: &'a [Token<'a>],
}

/// Reads `schema.name`, and returns the tokens after it.
pub fn qualified_name<'a, 'b>(words: &'a [Token<'b>]) -> Option<(QualifiedName, &'a [Token<'b>])> {
    match words {
        [schema, dot, name, rest @ ..] if dot.is(".") => Some(((schema.value(), name.value()), rest)),
        _ => None,
    }
}

/// Quotes a name only if it needs quotes, as the server does.
pub fn identifier(name: &str) -> String {
    let is_plain = name.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '_')
        && !name.starts_with(|c: char| c.is_ascii_digit());
    if is_plain { name.into() } else { quote(name) }
}

pub fn id_of(class: &str, (schema, name): &QualifiedName) -> String {
    format!("{class} {}.{}", identifier(schema), identifier(name))
}

pub fn table_name((schema, name): &QualifiedName) -> TableName {
    TableName { schema: Some(schema.clone()).filter(|schema| schema != DEFAULT_SCHEMA), name: name.clone() }
}

pub fn read(lines: &mut Lines) -> Result<Dump> {
    let mut indexer = Indexer::default();
    let mut splitter = StatementSplitter::default();
    let mut awaits_trailer = false;
    while lines.advance()? {
        let line = lines.text()?.to_owned();
        let mut rest = line.as_str();
        if splitter.statement.is_empty() {
            indexer.statement_start = lines.start();
            awaits_trailer = (awaits_trailer || line.starts_with(HEADER)) && !line.starts_with(TRAILER);
            if line.starts_with("\\connect ") && *indexer.database.get_or_insert(line.clone()) != line {
                return Err(
                    lines.error("the dump has more than one database", "dump one database at a time, with pg_dump")
                );
            }
        }
        while !(splitter.statement.is_empty()
            && (rest.trim().is_empty() || rest.trim_start().starts_with("--") || rest.starts_with('\\')))
            && let Some((sql, following)) = splitter.push(rest)
        {
            indexer.add_statement(sql.trim(), lines)?;
            rest = following;
        }
        lines.check_size(splitter.statement.len())?;
    }
    if awaits_trailer || !splitter.statement.is_empty() { Err(truncated_error()) } else { Ok(indexer.finish()) }
}

impl Indexer {
    pub fn define(&mut self, definition: Definition) {
        self.definitions.insert(definition.id.clone(), Definition { system: SYSTEM.into(), ..definition });
    }

    /// Records something that is not copied, so that `plan` names it.
    pub fn leave_out(&mut self, id: String, reason: &str) {
        self.define(Definition { id, obstacle: Some(reason.into()), ..Definition::default() });
    }

    fn add_statement(&mut self, sql: &str, lines: &mut Lines) -> Result<()> {
        if sql.starts_with("SELECT pg_catalog.lo") {
            self.leave_out("the large objects".into(), "those in a dump are not read");
            return Ok(());
        }
        let words = tokens(&STANDARD, sql);
        let statement = Statement { sql, words: &words };
        let outcome = match words.first().map(|word| word.value()).unwrap_or_default().as_str() {
            "copy" => return self.read_rows(&words[1..], lines),
            "create" => self.create(statement),
            "alter" => self.alter(statement),
            "comment" => self.comment(statement).or(Some(())),
            "select" => self.set_position(&words[1..]).or(Some(())),
            "refresh" => after(&words, "REFRESH MATERIALIZED VIEW").and_then(qualified_name).and_then(|(name, _)| {
                self.definitions.get_mut(&id_of("relation", &name)).map(|view| view.is_unpopulated = false)
            }),
            "set"
                if after(&words, "SET client_encoding =")
                    .is_some_and(|name| !name.iter().all(|name| name.is("'UTF8'") || name.is("'SQL_ASCII'"))) =>
            {
                return Err(lines.error("the dump is not in UTF-8", "make it with `pg_dump --encoding UTF8`"));
            }
            "insert" => return self.read_insert(&words, lines),
            "" | "set" | "reset" | "grant" | "revoke" | "drop" | "begin" | "commit" | "security" => Some(()),
            _ => None,
        };
        outcome.ok_or_else(|| lines.error("this statement is not as pg_dump writes it", HELP))
    }

    fn read_rows(&mut self, words: &[Token], lines: &mut Lines) -> Result<()> {
        let header = qualified_name(words).and_then(|(name, rest)| {
            let (columns, rest) = split_list(rest).unwrap_or((Vec::new(), rest));
            let id = Some(id_of("relation", &name))
                .filter(|_| after(rest, "FROM stdin").is_some_and(<[Token]>::is_empty))?;
            Some((id, columns.iter().map(|column| column[0].value()).collect()))
        });
        let (id, columns) = header.ok_or_else(|| lines.error("this COPY is not as pg_dump writes it", HELP))?;
        self.check_has_tables(lines)?;
        let layout = Arc::new(RowLayout { columns, prefix: Vec::new() });
        let blocks = self.blocks.entry(id).or_default();
        while lines.advance()? {
            if lines.line() == b"\\." {
                return Ok(());
            }
            add_line(blocks, lines, 1, &layout);
        }
        Err(truncated_error())
    }

    fn check_has_tables(&self, lines: &Lines) -> Result<()> {
        match self.relations.is_empty() {
            true => {
                Err(lines.error("the dump has rows, but does not create their table", "make it without `--data-only`"))
            }
            false => Ok(()),
        }
    }

    fn read_insert(&mut self, words: &[Token], lines: &Lines) -> Result<()> {
        self.check_has_tables(lines)?;
        let insert =
            Insert::parse(words).ok_or_else(|| lines.error("this INSERT is not as pg_dump writes it", HELP))?;
        let (id, rows) = (id_of("relation", &insert.table), insert.row_count());
        // A column that the parent gained later is last in the rows, but comes earlier in the table that the dump creates.
        if insert.columns.is_none() && self.relations.get(&id).is_some_and(|table| !table.inherits.is_empty()) {
            let message = "this INSERT does not name its columns, and the order of inherited ones is not certain";
            return Err(lines.error(message, "make the dump with `--column-inserts`, or with neither option"));
        }
        let all_columns = || {
            self.relations.get(&id).iter().flat_map(|table| &table.columns).map(|column| column.name.clone()).collect()
        };
        let layout = RowLayout { columns: insert.columns.unwrap_or_else(all_columns), prefix: b"INSERT".into() };
        let blocks = self.blocks.entry(id).or_default();
        let layout = blocks
            .last()
            .map(|last| last.layout.clone())
            .filter(|last| **last == layout)
            .unwrap_or_else(|| layout.into());
        add_lines(blocks, self.statement_start, lines, rows, &layout);
        Ok(())
    }

    fn set_position(&mut self, call: &[Token]) -> Option<()> {
        let (arguments, _) = split_list(after(after(call, "pg_catalog .").unwrap_or(call), "setval")?)?;
        let [[name], value, [is_used]] = arguments[..] else { return None };
        let sequence =
            self.definitions.get_mut(&id_of("relation", &qualified_name(&tokens(&STANDARD, &name.value()))?.0))?;
        let words = canonical(&sequence.statements.concat());
        let step = words.iter().skip_while(|word| *word != "increment").skip(1);
        let step: String = step
            .take_while(|word| *word == "-" || word.starts_with(|c: char| c.is_ascii_digit()))
            .map(String::as_str)
            .collect();
        let value = value.iter().map(|word| word.text).collect::<String>().parse().ok()?;
        sequence.position =
            Some(SequencePosition { value, is_used: is_used.is("true"), step: step.parse().unwrap_or(1) });
        Some(())
    }

    /// The id of the table that a partition belongs to, or else `id` itself.
    fn root<'a>(&'a self, id: &'a String) -> &'a String {
        std::iter::successors(Some(id), |id| self.parents.get(*id)).take(self.parents.len() + 1).last().unwrap_or(id)
    }

    /// A dump records no dependencies, so a statement is taken to need each object that it names, and each column of
    /// those objects and of its owner whose name it has.
    fn add_needs(&mut self) {
        let mut by_name: HashMap<QualifiedName, Vec<(String, DefinitionKind)>> = HashMap::new();
        for definition in self.definitions.values().filter(|definition| !definition.kind.is_index()) {
            for name in [&definition.name].into_iter().chain(&definition.other_name) {
                let key = definition.schema.clone().map(|schema| (schema, name.clone()));
                key.into_iter()
                    .for_each(|key| by_name.entry(key).or_default().push((definition.id.clone(), definition.kind)));
            }
        }
        let named_in = |sql: &str| -> Vec<String> {
            let words = tokens(&STANDARD, sql);
            let casts = words.windows(3).filter(|cast| {
                cast[0].is_string() && cast[1].is("::") && crate::names::names_an_object(&cast[2].value())
            });
            let in_strings =
                casts.filter_map(|cast| Some((qualified_name(&tokens(&STANDARD, &cast[0].value()))?.0, false)));
            let is_call = |at: usize| {
                at > 0 && !["ON", "ONLY", "REFERENCES", "INTO", "TABLE"].iter().any(|word| words[at - 1].is(word))
            };
            let names = (0..words.len()).filter_map(|at| {
                qualified_name(&words[at..]).map(|(name, rest)| (name, is_call(at) && after(rest, "(").is_some()))
            });
            let objects = names.chain(in_strings).flat_map(|(name, is_call)| {
                let objects = by_name.get(&name).map_or(&[][..], Vec::as_slice);
                let has_both = objects.iter().any(|(_, kind)| kind.is_routine())
                    && objects.iter().any(|(_, kind)| !kind.is_routine());
                objects.iter().filter(move |(_, kind)| !has_both || kind.is_routine() == is_call)
            });
            objects.map(|(id, _)| id.clone()).collect()
        };
        for definition in self.definitions.values_mut() {
            let sql = definition.statements.join("\n");
            let sql = if has_text_body(definition) { sql.split("AS $").next().unwrap_or_default() } else { &sql };
            let words = canonical(sql);
            let mut needs = Vec::new();
            let has_column =
                definition.needs.iter().any(|need| need.column.is_some()) || definition.kind == DefinitionKind::Setting;
            let overloads =
                |id: &String| definition.kind.is_routine() && id.split('(').next() == definition.id.split('(').next();
            for id in named_in(sql).into_iter().filter(|id| *id != definition.id && !overloads(id)) {
                let is_table = matches!(definition.kind, DefinitionKind::Table | DefinitionKind::Partition);
                let columns = self
                    .relations
                    .get(&id)
                    .filter(|_| !has_column && !is_table)
                    .into_iter()
                    .flat_map(|relation| &relation.columns);
                let columns = columns.filter(|column| words.contains(&column.name));
                needs.extend(
                    columns
                        .map(|column| Dependency { column: Some(column.name.clone()), ..Dependency::on(&id) })
                        .chain([Dependency::on(&id)]),
                );
            }
            for column in self.relations.get(&definition.id).into_iter().flat_map(|relation| &relation.columns) {
                let generated = column.expression.as_ref().filter(|_| column.generated_from.is_some());
                let named = [Some(&column.type_name), column.collation.as_ref(), generated]
                    .into_iter()
                    .flatten()
                    .flat_map(|sql| named_in(sql));
                needs.extend(
                    named.map(|id| Dependency { for_column: Some(column.name.clone()), ..Dependency::on(&id) }),
                );
            }
            definition.needs.append(&mut needs);
            definition.needs.sort();
            definition.needs.dedup();
        }
    }

    /// A partition has its table's checks through that table.
    fn fold_partitions(&mut self) {
        let mut inherited = std::collections::HashSet::new();
        for (id, parent) in self.parents.clone() {
            let root = self.root(&id).clone();
            if let Some(partition) = self.definitions.get_mut(&id) {
                (partition.kind, partition.owner) = (DefinitionKind::Partition, Some(root));
            }
            let of_parent = self
                .definitions
                .values()
                .filter(|check| check.kind == DefinitionKind::Check && check.owner.as_ref() == Some(&parent));
            inherited.extend(of_parent.map(|check| super::objects::part_id("constraint", &check.name, &id)));
        }
        self.definitions.retain(|id, _| !inherited.contains(id));
    }

    fn table(&self, id: &String, blocks: &[RowBlock]) -> Table {
        let mut relation = self.relations[id].clone();
        let partitions = self
            .parents
            .keys()
            .filter(|partition| self.root(partition) == id)
            .filter_map(|partition| self.relations.get(partition));
        for partition in partitions {
            relation.partitions.push(partition.name.clone());
            relation.foreign_keys.extend(partition.foreign_keys.iter().map(|key| veilflow_connectors::ForeignKey {
                name: None,
                enforced: false,
                ..key.clone()
            }));
        }
        relation.partitions.sort();
        let mut table = relation.table(&self.types.types);
        for column in &mut table.columns {
            column.absent = column.generated_from.is_some()
                || blocks.first().is_some_and(|block| !block.layout.columns.contains(&column.name));
        }
        let message = format!("{} is a view, and a dump has no rows for it", table.name);
        table.unreadable_reason = table.is_view.then(|| Diagnostic::error(message, "leave it out of `access.tables`"));
        table
    }

    fn finish(mut self) -> Dump {
        // A dump of a target has the tables in which Veilflow keeps its records.
        let is_internal = |id: &String| id.contains(" _veilflow");
        self.relations.retain(|id, _| !is_internal(id));
        self.blocks.retain(|id, _| !is_internal(id));
        self.definitions.retain(|id, _| !is_internal(id));
        self.fold_partitions();
        self.add_needs();
        let mut blocks: HashMap<String, Vec<RowBlock>> = HashMap::new();
        for (id, of_relation) in std::mem::take(&mut self.blocks).into_iter().filter(|(_, blocks)| !blocks.is_empty()) {
            if !self.relations.contains_key(&id) {
                self.leave_out(id.replacen("relation", "the rows of", 1), "the dump does not create that table");
            }
            blocks.entry(self.root(&id).clone()).or_default().extend(of_relation);
        }
        let mut tables = Vec::new();
        let mut blocks_by_name = HashMap::new();
        for id in self.relations.keys().filter(|id| !self.parents.contains_key(*id)) {
            let blocks = blocks.remove(id).unwrap_or_default();
            let table = self.table(id, &blocks);
            blocks_by_name.insert(table.name.clone(), blocks);
            tables.push(table);
        }
        self.apply_renames(&mut tables);
        let mut definitions: Vec<Definition> = self.definitions.into_values().collect();
        add_calls(&mut definitions);
        let catalog = Catalog { default_schema: Some(DEFAULT_SCHEMA.into()), tables, ..Catalog::default() };
        Dump {
            catalog,
            definitions: definitions.into(),
            blocks: blocks_by_name,
            decode: decode::decode,
            supports_verbatim: decode::supports_verbatim,
        }
    }

    /// The definitions keep the first names, as they do in a manifest.
    fn apply_renames(&self, tables: &mut [Table]) {
        let ids: HashMap<TableName, String> =
            tables.iter().map(|table| (table.name.clone(), table.source_id())).collect();
        let rename = |table: &TableName, names: &mut Vec<String>| {
            for name in names {
                name.clone_from(
                    ids.get(table)
                        .and_then(|id| self.renames.get(&(id.clone(), name.clone())))
                        .unwrap_or(&name.clone()),
                );
            }
        };
        for table in tables.iter_mut().filter(|_| !self.renames.is_empty()) {
            for column in &mut table.columns {
                if let Some(new) = self.renames.get(&(ids[&table.name].clone(), column.name.clone())) {
                    column.renamed_from = Some(std::mem::replace(&mut column.name, new.clone()));
                }
                column.generated_from.iter_mut().for_each(|names| rename(&table.name, names));
            }
            table
                .primary_key
                .iter_mut()
                .chain(&mut table.unique_keys)
                .for_each(|key| rename(&table.name, &mut key.columns));
            for key in &mut table.foreign_keys {
                rename(&table.name, &mut key.columns);
                rename(&key.parent, &mut key.parent_columns);
            }
        }
    }
}
