//! Reads the definitions of a database's tables, views, sequences, routines and triggers.
//!
//! The server records no dependencies, so a statement is assumed to depend on every object that it mentions.

use std::collections::{HashMap, HashSet};

use veilflow_connectors::schema::{UNSEEN_ROUTINES, UNSEEN_TABLES};
use veilflow_connectors::tokens::Token;
use veilflow_connectors::{
    Catalog, Definition, DefinitionKind, Definitions, Dependency, Member, PortableDefinition, Result, SequencePosition,
    Shape, Table, table_id,
};
use veilflow_sql::Session;

use crate::SYSTEM;
use crate::grants::Grants;
use crate::names::{NameScope, sequence_calls, tokenize};

type Rows = Vec<Vec<String>>;

/// A view, routine or trigger, with the statement that sets its `sql_mode` and the one that creates it.
pub type StoredObject = (Definition, Result<[String; 2]>);

pub const EVENT_OBSTACLE: &str = "it is a scheduled event, and would start running in the copy";

/// Lists the kind and name of each function and procedure.
pub fn routines(session: &mut dyn Session) -> Result<Rows> {
    let sql = "SELECT LOWER(ROUTINE_TYPE), ROUTINE_NAME FROM information_schema.ROUTINES
               WHERE ROUTINE_SCHEMA = DATABASE() AND ROUTINE_TYPE IN ('FUNCTION', 'PROCEDURE')";
    session.texts(sql, 2)
}

/// Lists the kind and name of each sequence. Only MariaDB has sequences.
pub fn sequences(session: &mut dyn Session) -> Result<Rows> {
    session.texts(
        "SELECT 'sequence', TABLE_NAME FROM information_schema.TABLES WHERE TABLE_SCHEMA = DATABASE() \
                   AND TABLE_TYPE = 'SEQUENCE'",
        2,
    )
}

/// Lists the table and name of each trigger, in firing order.
pub fn triggers(session: &mut dyn Session) -> Result<Rows> {
    let sql = "SELECT EVENT_OBJECT_TABLE, TRIGGER_NAME FROM information_schema.TRIGGERS
               WHERE TRIGGER_SCHEMA = DATABASE() ORDER BY 1, ACTION_ORDER, 2";
    session.texts(sql, 2)
}

/// Returns two statements: one restores the `sql_mode` of a routine or trigger, and the other creates it.
pub fn show_create(session: &mut dyn Session, kind: &str, name: &str) -> Result<[String; 2]> {
    let dialect = session.dialect();
    let row = session.texts(&format!("SHOW CREATE {kind} {}", dialect.quote(name)), 3)?.concat();
    Ok([set_mode(&row[1]), row[2].clone()])
}

pub fn set_mode(modes: &str) -> String {
    // MySQL 8 rejects this mode, which MariaDB enables by default.
    let modes: Vec<&str> = modes.split(',').filter(|mode| *mode != "NO_AUTO_CREATE_USER").collect();
    format!("SET sql_mode = {}", crate::dialect::MYSQL.literal(&modes.join(",")))
}

/// `order` is the trigger's position among all triggers, which keeps the order in which they fire.
pub fn trigger(table: &str, name: &str, order: usize) -> Definition {
    let owner = Some(table_id(&veilflow_connectors::TableName::bare(table)));
    Definition { owner, ..new_definition(DefinitionKind::Trigger, format!("trigger {order:05} {name}"), name) }
}

fn mentioned_names(sql: &str) -> HashSet<String> {
    tokenize(sql).into_iter().filter(|word| !word.is_string()).map(|word| word.value().to_lowercase()).collect()
}

fn column_needs(table: &Table, mentioned: &HashSet<String>) -> Vec<Dependency> {
    let columns = table.columns.iter().filter(|column| mentioned.contains(&column.name.to_lowercase()));
    columns
        .map(|column| Dependency { column: Some(column.name.clone()), ..Dependency::on(&table_id(&table.name)) })
        .collect()
}

pub fn new_definition(kind: DefinitionKind, id: String, name: &str) -> Definition {
    Definition { system: SYSTEM.into(), id, kind, name: name.into(), ..Definition::default() }
}

/// Marks a definition as one that cannot be copied.
pub fn with_obstacle(definition: Definition, reason: &str) -> Definition {
    Definition { obstacle: Some(reason.into()), ..definition }
}

pub fn read(session: &mut dyn Session, catalog: &Catalog, is_in_snapshot: bool) -> Result<Definitions> {
    let dialect = session.dialect();
    let mut definitions = hidden_object_placeholders(session, catalog)?;
    let mut table_statements = Vec::new();
    let mut stored_objects: Vec<StoredObject> = Vec::new();
    for table in &catalog.tables {
        let id = table_id(&table.name);
        let name = &table.name.name;
        let create =
            session.texts(&format!("SHOW CREATE TABLE {}", dialect.quote(name)), 2).map(|rows| rows.concat().remove(1));
        // Release each table's metadata lock now, or it would be held until the last table has been read.
        if is_in_snapshot {
            session.run_all(&[dialect.unlock])?;
        }
        match create {
            Err(error) if error.is_transient => return Err(error),
            create if table.is_view => stored_objects
                .push((new_definition(DefinitionKind::View, id, name), create.map(|sql| [String::new(), sql]))),
            Ok(sql) => table_statements.push((table, sql)),
            // SHOW CREATE TABLE fails for a user who has only column privileges.
            Err(_) => definitions.push(new_definition(DefinitionKind::Table, id, name)),
        }
    }
    for row in sequences(session)? {
        definitions.push(sequence(session, &row)?);
    }
    for row in routines(session)? {
        let routine = new_definition(DefinitionKind::Function, row.join(" "), &row[1]);
        stored_objects.push((routine, show_create(session, &row[0], &row[1])));
    }
    for (row, order) in triggers(session)?.iter().zip(0..) {
        stored_objects.push((trigger(&row[0], &row[1], order), show_create(session, "trigger", &row[1])));
    }
    let events = "SELECT EVENT_NAME FROM information_schema.EVENTS WHERE EVENT_SCHEMA = DATABASE()";
    for name in session.texts(events, 1)?.concat() {
        let event = new_definition(DefinitionKind::Other, format!("event {name}"), &name);
        definitions.push(with_obstacle(event, EVENT_OBSTACLE));
    }
    let packages = "SELECT ROUTINE_NAME FROM information_schema.ROUTINES WHERE ROUTINE_SCHEMA = DATABASE() \
                    AND ROUTINE_TYPE = 'PACKAGE'";
    for name in session.texts(packages, 1)?.concat() {
        let package = new_definition(DefinitionKind::Other, format!("package {name}"), &name);
        definitions.push(with_obstacle(package, "Veilflow does not copy packages"));
    }
    let databases = session.texts("SHOW DATABASES", 1)?.iter().map(|row| row[0].to_lowercase()).collect();
    Ok(assemble(catalog, databases, definitions, table_statements, stored_objects))
}

/// Adds the definitions of the tables and the stored objects to `definitions`. `databases` are the lowercase names of
/// the server's databases.
pub fn assemble(
    catalog: &Catalog,
    databases: HashSet<String>,
    mut definitions: Vec<Definition>,
    table_statements: Vec<(&Table, String)>,
    stored_objects: Vec<StoredObject>,
) -> Definitions {
    let objects = definitions.iter().chain(stored_objects.iter().map(|(definition, _)| definition));
    let table_names = catalog.tables.iter().map(|table| &table.name.name);
    let object_names = objects.clone().map(|definition| &definition.name).chain(table_names);
    let names = NameScope {
        database: catalog.default_schema.clone().unwrap_or_default().to_lowercase(),
        databases,
        objects: object_names.map(|name| name.to_lowercase()).collect(),
    };
    let callable = objects.filter(|object| object.kind.is_routine() || object.kind == DefinitionKind::Sequence);
    let dependencies = DependencyIndex {
        tables: catalog.tables.iter().map(|table| (table.name.name.to_lowercase(), table)).collect(),
        routines: callable.map(|routine| (routine.name.to_lowercase(), routine.id.clone())).collect(),
        names,
    };
    definitions.extend(
        table_statements.into_iter().flat_map(|(table, sql)| table_definitions(table, &sql, &dependencies.names)),
    );
    definitions
        .extend(stored_objects.into_iter().map(|(definition, source)| dependencies.complete(definition, source)));
    definitions.into()
}

/// Returns a placeholder for each kind of object that the user lacks the privileges to list.
fn hidden_object_placeholders(session: &mut dyn Session, catalog: &Catalog) -> Result<Vec<Definition>> {
    let grants = Grants::of(session)?;
    let sees_triggers =
        catalog.tables.iter().all(|table| table.is_view || grants.allow("TRIGGER", Some(&table.name.name)));
    let sees_routines = ["EXECUTE", "ALTER ROUTINE", "CREATE ROUTINE", "SHOW_ROUTINE"]
        .iter()
        .any(|privilege| grants.allow(privilege, None))
        || grants.allow_everywhere("SELECT");
    let kinds = [
        (UNSEEN_TABLES, grants.allow("SELECT", None)),
        ("triggers", sees_triggers),
        (UNSEEN_ROUTINES, sees_routines),
        ("events", grants.allow("EVENT", None)),
    ];
    let placeholder = |(kind, _): (&str, bool)| Definition {
        obstacle: Some("the source's user may not see whether there are any".into()),
        ..new_definition(DefinitionKind::Other, kind.into(), kind)
    };
    Ok(kinds.into_iter().filter(|(_, is_visible)| !is_visible).map(placeholder).collect())
}

/// Reads a sequence's definition. The copy continues after all the values that the source has cached.
fn sequence(session: &mut dyn Session, kind_and_name: &[String]) -> Result<Definition> {
    let definition = new_definition(DefinitionKind::Sequence, kind_and_name.join(" "), &kind_and_name[1]);
    let name = session.dialect().quote(&kind_and_name[1]);
    let sql = format!(
        "SELECT next_not_cached_value, start_value, minimum_value, maximum_value, increment, cache_size,
         IF(cycle_option, 'CYCLE', 'NOCYCLE') FROM {name}"
    );
    let row = match session.texts(&sql, 7) {
        Err(error) if error.is_transient => return Err(error),
        rows => rows.unwrap_or_default().concat(),
    };
    let [next, start, min, max, step, cache, cycle] = &row[..] else {
        return Ok(with_obstacle(definition, "the source's user may not read it"));
    };
    let create = format!(
        "CREATE SEQUENCE {name} START {start} MINVALUE {min} MAXVALUE {max} INCREMENT {step} CACHE {cache} {cycle}"
    );
    let position =
        next.parse().ok().zip(step.parse().ok()).map(|(value, step)| SequencePosition { value, is_used: false, step });
    Ok(Definition { statements: vec![create], position, ..definition })
}

struct DependencyIndex<'a> {
    names: NameScope,
    /// The tables and views, by lowercase name.
    tables: HashMap<String, &'a Table>,
    /// The lowercase name and the id of each routine and sequence.
    routines: Vec<(String, String)>,
}

impl DependencyIndex<'_> {
    /// Fills in the statements and dependencies of a view, routine or trigger.
    fn complete(&self, definition: Definition, source: Result<[String; 2]>) -> Definition {
        let [mode, sql] = match source {
            Ok([_, sql]) if sql.is_empty() => {
                return with_obstacle(definition, "the source's user may not see its definition");
            }
            Err(error) => {
                return with_obstacle(definition, &format!("the server does not show its definition ({error})"));
            }
            Ok(source) => source,
        };
        let sql = self.names.unqualified(&mode, &sql);
        let mentioned = mentioned_names(&sql);
        let tables = mentioned
            .iter()
            .filter_map(|word| self.tables.get(word))
            .filter(|table| table.definition.as_ref() != Some(&definition.id));
        let needs = tables.flat_map(|table| {
            column_needs(table, &mentioned).into_iter().chain([Dependency::on(&table_id(&table.name))])
        });
        let called = self.routines.iter().filter(|(name, id)| mentioned.contains(name) && *id != definition.id);
        // The server checks a routine's body only when it is called, so creating one requires no other object.
        let mut needs: Vec<Dependency> = if definition.kind.is_routine() {
            Vec::new()
        } else {
            needs.chain(called.map(|(_, id)| Dependency::on(id))).collect()
        };
        needs.sort();
        Definition {
            obstacle: self.names.obstacle(&mode, &sql),
            statements: [mode, sql].into_iter().filter(|statement| !statement.is_empty()).collect(),
            needs,
            ..definition
        }
    }
}

/// Splits the output of SHOW CREATE TABLE into definitions of the table and of its keys, indexes and checks.
fn table_definitions(table: &Table, sql: &str, names: &NameScope) -> Vec<Definition> {
    let table_definition = new_definition(DefinitionKind::Table, table_id(&table.name), &table.name.name);
    let words = tokenize(sql);
    let mut depth = 0;
    let mut parts = vec![Vec::new()];
    let mut tail = &words[..0];
    for (at, word) in words.iter().enumerate().skip_while(|(_, word)| !word.is("(")) {
        depth += i32::from(word.is("(")) - i32::from(word.is(")"));
        match (depth, word.text) {
            (0, _) => {
                tail = &words[at..];
                break;
            }
            (1, ",") => parts.push(vec![*word]),
            _ => parts.last_mut().into_iter().for_each(|part| part.push(*word)),
        }
    }
    let ends = parts.iter().skip(1).map(|part| part[0].start).chain(tail.first().map(|word| word.start));
    let mut definitions = Vec::new();
    let mut members = Vec::<Member>::new();
    let mut needs = Vec::new();
    for (part, end) in parts.iter().map(|part| &part[1..]).zip(ends).filter(|(part, _)| part.len() > 1) {
        let text_from = |word: usize| sql[part[word].start..end].trim_end().to_owned();
        let part_definition = |word: usize, kind: DefinitionKind| Definition {
            owner: Some(table_definition.id.clone()),
            needs: column_needs(table, &mentioned_names(&sql[part[word].end()..end])),
            statements: vec![text_from(0)],
            ..new_definition(
                kind,
                format!("{kind} {:04} of {}", definitions.len(), table_definition.name),
                &part[word].value(),
            )
        };
        let name_at = part.iter().position(|word| word.text.starts_with('`')).unwrap_or(0);
        let definition = match part[0].text {
            name if name.starts_with('`') => {
                let not_null =
                    table.defined_as(&part[0].value()).filter(|column| !column.nullable).map(|_| "NOT NULL".into());
                let mut clause = text_from(1);
                if sequence_calls(part).next().is_some() {
                    clause = names.unqualified("", &clause);
                }
                for (_, sequence) in sequence_calls(&tokenize(&clause)) {
                    let need = |name: &Token| Dependency {
                        for_column: Some(part[0].value()),
                        ..Dependency::on(&format!("sequence {}", name.value()))
                    };
                    match sequence {
                        [name] if names.objects.contains(&name.value().to_lowercase()) => needs.push(need(name)),
                        _ => {
                            let id = format!("default of {}", table.name.label(&part[0].value()));
                            let default = new_definition(DefinitionKind::Other, id, "");
                            definitions.push(with_obstacle(default, "it uses a sequence that is not in the copy"));
                        }
                    }
                }
                members.push(Member { name: part[0].value(), not_null, clause: Some(clause), ..Member::default() });
                continue;
            }
            // Attach the period to the clause of its end column.
            "PERIOD" => {
                let last = members.iter_mut().find(|member| member.name == part[part.len() - 2].value());
                last.and_then(|member| member.clause.as_mut())
                    .into_iter()
                    .for_each(|clause| *clause += &format!(", {}", text_from(0)));
                continue;
            }
            "PRIMARY" => {
                Definition { portable: Some(PortableDefinition::Key), ..part_definition(1, DefinitionKind::PrimaryKey) }
            }
            "UNIQUE" => Definition {
                portable: Some(PortableDefinition::Key),
                ..part_definition(name_at, DefinitionKind::UniqueIndex)
            },
            "CONSTRAINT" if part.get(3).is_some_and(|word| word.is("(")) => {
                let portable = Some(PortableDefinition::Check(text_from(3)));
                Definition { statements: vec![text_from(2)], portable, ..part_definition(1, DefinitionKind::Check) }
            }
            "KEY" => {
                Definition { portable: plain_index(&part[2..]), ..part_definition(name_at, DefinitionKind::Index) }
            }
            "FULLTEXT" | "SPATIAL" | "VECTOR" => part_definition(name_at, DefinitionKind::Index),
            // Foreign keys are read from the catalog instead.
            _ => continue,
        };
        definitions.push(definition);
    }
    let auto_increment =
        tail.windows(3).find(|option| option[0].is("AUTO_INCREMENT")).and_then(|option| option[2].text.parse().ok());
    let options = tail.first().map_or("", |word| sql[word.end()..].trim());
    // Other engines and DIRECTORY options store rows elsewhere, so a copy that kept them would write to the source's
    // data.
    let is_local_engine = ["InnoDB", "MyISAM", "Aria", "MEMORY", "ROCKSDB"]
        .iter()
        .any(|engine| options.starts_with(&format!("ENGINE={engine}")));
    let tail = if is_local_engine && !options.contains(" DIRECTORY") { options.into() } else { String::new() };
    let position = auto_increment.map(|value| SequencePosition { value, is_used: false, step: 1 });
    let shape = Some(Shape { members, tail, ..Shape::default() });
    definitions.push(Definition { shape, position, needs, ..table_definition });
    definitions
}

/// Returns the portable form of an index on whole columns. `words` starts at the column list.
fn plain_index(words: &[Token]) -> Option<PortableDefinition> {
    let list = words.get(1..words.iter().position(|word| word.is(")"))?)?;
    let column = |words: &[Token]| match words {
        [name] | [name, _] if name.text.starts_with('`') => Some((name.value(), words.len() == 2)),
        _ => None,
    };
    list.split(|word| word.is(",")).map(column).collect::<Option<_>>().map(PortableDefinition::Index)
}
