//! Reads what a database defines. The server records no dependencies, so a statement needs whatever it mentions.

use std::collections::{HashMap, HashSet};

use veilflow_connectors::tokens::Token;
use veilflow_connectors::{
    Catalog, Definition, Definitions, Kind, Member, Need, Portable, Position, Result, Shape, Table, table_id,
};
use veilflow_sql::Session;

use crate::SYSTEM;
use crate::grants::Grants;
use crate::names::{Names, sequence_calls, words};

type Listed = Result<Vec<Vec<String>>>;

/// The kind and the name of each.
pub fn routines(session: &mut dyn Session) -> Listed {
    let sql = "SELECT LOWER(ROUTINE_TYPE), ROUTINE_NAME FROM information_schema.ROUTINES
               WHERE ROUTINE_SCHEMA = DATABASE() AND ROUTINE_TYPE IN ('FUNCTION', 'PROCEDURE')";
    session.texts(sql, 2)
}

/// The same, of MariaDB's sequences.
pub fn sequences(session: &mut dyn Session) -> Listed {
    session.texts("SELECT 'sequence', TABLE_NAME FROM information_schema.TABLES WHERE TABLE_SCHEMA = DATABASE() AND TABLE_TYPE = 'SEQUENCE'", 2)
}

/// The table and the name of each, in the order in which they fire.
pub fn triggers(session: &mut dyn Session) -> Listed {
    let sql = "SELECT EVENT_OBJECT_TABLE, TRIGGER_NAME FROM information_schema.TRIGGERS
               WHERE TRIGGER_SCHEMA = DATABASE() ORDER BY 1, ACTION_ORDER";
    session.texts(sql, 2)
}

/// The statement that sets the mode in which a routine or trigger was made, and its own.
pub fn source_of(session: &mut dyn Session, kind: &str, name: &str) -> Result<[String; 2]> {
    let dialect = session.dialect();
    let row = session.texts(&format!("SHOW CREATE {kind} {}", dialect.quote(name)), 3)?.concat();
    // MySQL 8 refuses this mode, which MariaDB has by default.
    let modes: Vec<&str> = row[1].split(',').filter(|mode| *mode != "NO_AUTO_CREATE_USER").collect();
    Ok([format!("SET sql_mode = {}", dialect.literal(&modes.join(","))), row[2].clone()])
}

fn mentions(sql: &str) -> HashSet<String> {
    words(sql).into_iter().filter(|word| !word.is_string()).map(|word| word.value().to_lowercase()).collect()
}

fn column_needs(table: &Table, mentioned: &HashSet<String>) -> Vec<Need> {
    let columns = table.columns.iter().filter(|column| mentioned.contains(&column.name.to_lowercase()));
    columns.map(|column| Need { column: Some(column.name.clone()), ..Need::on(&table_id(&table.name)) }).collect()
}

fn new(kind: Kind, id: String, name: &str) -> Definition {
    Definition { system: SYSTEM.into(), id, kind, name: name.into(), ..Definition::default() }
}

pub fn read(session: &mut dyn Session, catalog: &Catalog) -> Result<Definitions> {
    let dialect = session.dialect();
    let mut all = unseen(session, catalog)?;
    let mut shown_tables = Vec::new();
    let mut stored: Vec<(Definition, Result<[String; 2]>)> = Vec::new();
    for table in &catalog.tables {
        let id = table_id(&table.name);
        let name = &table.name.name;
        let shown =
            session.texts(&format!("SHOW CREATE TABLE {}", dialect.quote(name)), 2).map(|rows| rows.concat().remove(1));
        // The lock of each table would otherwise be held to the last.
        session.run_all(&[dialect.unlock])?;
        match shown {
            Err(error) if error.is_transient => return Err(error),
            shown if table.is_view => stored.push((new(Kind::View, id, name), shown.map(|sql| [String::new(), sql]))),
            Ok(sql) => shown_tables.push((table, sql)),
            // Rights on some columns alone do not show it.
            Err(_) => all.push(new(Kind::Table, id, name)),
        }
    }
    for row in sequences(session)? {
        all.push(sequence(session, &row)?);
    }
    for row in routines(session)? {
        stored.push((new(Kind::Function, row.join(" "), &row[1]), source_of(session, &row[0], &row[1])));
    }
    for (row, place) in triggers(session)?.iter().zip(0..) {
        let owner = Some(table_id(&veilflow_connectors::TableName::bare(&row[0])));
        let trigger = Definition { owner, ..new(Kind::Trigger, format!("trigger {place:05} {}", row[1]), &row[1]) };
        stored.push((trigger, source_of(session, "trigger", &row[1])));
    }
    for name in
        session.texts("SELECT EVENT_NAME FROM information_schema.EVENTS WHERE EVENT_SCHEMA = DATABASE()", 1)?.concat()
    {
        let obstacle = Some("it would start to run in the copy by itself".into());
        all.push(Definition { obstacle, ..new(Kind::Other, format!("event {name}"), &name) });
    }
    let packages = "SELECT ROUTINE_NAME FROM information_schema.ROUTINES WHERE ROUTINE_SCHEMA = DATABASE() AND ROUTINE_TYPE = 'PACKAGE'";
    for name in session.texts(packages, 1)?.concat() {
        let obstacle = Some("Veilflow does not carry such things".into());
        all.push(Definition { obstacle, ..new(Kind::Other, format!("package {name}"), &name) });
    }
    let objects = all.iter().chain(stored.iter().map(|(definition, _)| definition)).map(|definition| &definition.name);
    let names = Names {
        database: catalog.default_schema.clone().unwrap_or_default().to_lowercase(),
        databases: session.texts("SHOW DATABASES", 1)?.iter().map(|row| row[0].to_lowercase()).collect(),
        objects: objects
            .chain(catalog.tables.iter().map(|table| &table.name.name))
            .map(|name| name.to_lowercase())
            .collect(),
    };
    let callable = all.iter().chain(stored.iter().map(|(definition, _)| definition));
    let known = Known {
        tables: catalog.tables.iter().map(|table| (table.name.name.to_lowercase(), table)).collect(),
        routines: (callable.filter(|definition| definition.kind.is_routine() || definition.kind == Kind::Sequence))
            .map(|routine| (routine.name.to_lowercase(), routine.id.clone()))
            .collect(),
        names,
    };
    all.extend(shown_tables.into_iter().flat_map(|(table, sql)| of_table(table, &sql, &known.names)));
    all.extend(stored.into_iter().map(|(definition, source)| known.complete(definition, source)));
    Ok(all.into())
}

/// A stand-in for each kind of thing that the server does not list to this user.
fn unseen(session: &mut dyn Session, catalog: &Catalog) -> Result<Vec<Definition>> {
    let grants = Grants::of(session)?;
    let sees_triggers =
        catalog.tables.iter().all(|table| table.is_view || grants.allow("TRIGGER", Some(&table.name.name)));
    let sees_routines =
        ["EXECUTE", "ALTER ROUTINE", "CREATE ROUTINE", "SHOW_ROUTINE"].iter().any(|right| grants.allow(right, None))
            || grants.allow_everywhere("SELECT");
    let kinds = [
        ("other tables", grants.allow("SELECT", None)),
        ("triggers", sees_triggers),
        ("routines", sees_routines),
        ("events", grants.allow("EVENT", None)),
    ];
    let stand_in = |(kind, _): (&str, bool)| Definition {
        obstacle: Some("the source's user may not see whether there are any".into()),
        ..new(Kind::Other, kind.into(), kind)
    };
    Ok(kinds.into_iter().filter(|(_, is_seen)| !is_seen).map(stand_in).collect())
}

/// It goes on after all the values that the source has cached.
fn sequence(session: &mut dyn Session, kind_and_name: &[String]) -> Result<Definition> {
    let bare = new(Kind::Sequence, kind_and_name.join(" "), &kind_and_name[1]);
    let name = session.dialect().quote(&kind_and_name[1]);
    let sql = format!(
        "SELECT next_not_cached_value, start_value, minimum_value, maximum_value, increment, cache_size,
         IF(cycle_option, 'CYCLE', 'NOCYCLE') FROM {name}"
    );
    let row = match session.texts(&sql, 7) {
        Err(error) if error.is_transient => return Err(error),
        rows => rows.unwrap_or_default().concat(),
    };
    let [next, start, least, most, step, cache, cycle] = &row[..] else {
        return Ok(Definition { obstacle: Some("the source's user may not read it".into()), ..bare });
    };
    let create = format!(
        "CREATE SEQUENCE {name} START {start} MINVALUE {least} MAXVALUE {most} INCREMENT {step} CACHE {cache} {cycle}"
    );
    let position =
        next.parse().ok().zip(step.parse().ok()).map(|(value, step)| Position { value, is_used: false, step });
    Ok(Definition { statements: vec![create], position, ..bare })
}

struct Known<'a> {
    names: Names,
    /// By their names in lower case.
    tables: HashMap<String, &'a Table>,
    /// And the sequences. Each has its name in lower case, and its id.
    routines: Vec<(String, String)>,
}

impl Known<'_> {
    /// Gives a view, routine or trigger its statements and its needs.
    fn complete(&self, definition: Definition, source: Result<[String; 2]>) -> Definition {
        let [mode, sql] = match source {
            Ok([_, sql]) if sql.is_empty() => {
                return Definition { obstacle: Some("the source's user may not see its text".into()), ..definition };
            }
            Err(error) => {
                return Definition {
                    obstacle: Some(format!("the server does not show its text ({error})")),
                    ..definition
                };
            }
            Ok(source) => source,
        };
        let sql = self.names.detached(&mode, &sql);
        let mentioned = mentions(&sql);
        let tables = mentioned
            .iter()
            .filter_map(|word| self.tables.get(word))
            .filter(|it| it.definition.as_ref() != Some(&definition.id));
        let needs =
            tables.flat_map(|it| column_needs(it, &mentioned).into_iter().chain([Need::on(&table_id(&it.name))]));
        let called = self
            .routines
            .iter()
            .filter(|(name, id)| mentioned.contains(name) && *id != definition.id)
            .map(|(_, id)| id);
        // A routine is not checked until it is called.
        let mut needs: Vec<Need> =
            needs.chain(called.map(|id| Need::on(id))).filter(|_| !definition.kind.is_routine()).collect();
        needs.sort();
        Definition {
            obstacle: self.names.obstacle(&mode, &sql),
            statements: [mode, sql].into_iter().filter(|statement| !statement.is_empty()).collect(),
            needs,
            ..definition
        }
    }
}

/// The server prints each column, key and check on a line of its own.
fn of_table(table: &Table, sql: &str, names: &Names) -> Vec<Definition> {
    let table_definition = new(Kind::Table, table_id(&table.name), &table.name.name);
    let words = words(sql);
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
    let mut all = Vec::new();
    let mut members = Vec::<Member>::new();
    let mut needs = Vec::new();
    for (part, end) in parts.iter().map(|part| &part[1..]).zip(ends).filter(|(part, _)| part.len() > 1) {
        let from = |word: usize| sql[part[word].start..end].trim_end().to_owned();
        let named = |word: usize, kind: Kind| Definition {
            owner: Some(table_definition.id.clone()),
            needs: column_needs(table, &mentions(&sql[part[word].end()..end])),
            statements: vec![from(0)],
            ..new(kind, format!("{kind} {:04} of {}", all.len(), table_definition.name), &part[word].value())
        };
        let name_at = part.iter().position(|word| word.text.starts_with('`')).unwrap_or(0);
        let found = match part[0].text {
            name if name.starts_with('`') => {
                let not_null =
                    table.defined_as(&part[0].value()).filter(|column| !column.nullable).map(|_| "NOT NULL".into());
                let mut clause = from(1);
                if sequence_calls(part).next().is_some() {
                    clause = names.detached("", &clause);
                }
                for (_, sequence) in sequence_calls(&crate::names::words(&clause)) {
                    let need = |name: &Token| Need {
                        for_column: Some(part[0].value()),
                        ..Need::on(&format!("sequence {}", name.value()))
                    };
                    match sequence {
                        [name] if names.objects.contains(&name.value().to_lowercase()) => needs.push(need(name)),
                        _ => all.push(Definition {
                            obstacle: Some("it draws on a sequence that is not in the copy".into()),
                            ..new(Kind::Other, format!("default of {}", table.name.label(&part[0].value())), "")
                        }),
                    }
                }
                members.push(Member { name: part[0].value(), not_null, clause: Some(clause), ..Member::default() });
                continue;
            }
            // It goes with the column that ends it.
            "PERIOD" => {
                let last = members.iter_mut().find(|member| member.name == part[part.len() - 2].value());
                last.and_then(|member| member.clause.as_mut())
                    .into_iter()
                    .for_each(|clause| *clause += &format!(", {}", from(0)));
                continue;
            }
            "PRIMARY" => Definition { portable: Some(Portable::Key), ..named(1, Kind::PrimaryKey) },
            "UNIQUE" => Definition { portable: Some(Portable::Key), ..named(name_at, Kind::UniqueIndex) },
            "CONSTRAINT" if part.get(3).is_some_and(|word| word.is("(")) => {
                let portable = Some(Portable::Check(from(3)));
                Definition { statements: vec![from(2)], portable, ..named(1, Kind::Check) }
            }
            "KEY" => Definition { portable: plain_index(&part[2..]), ..named(name_at, Kind::Index) },
            "FULLTEXT" | "SPATIAL" | "VECTOR" => named(name_at, Kind::Index),
            // The catalog has the foreign keys.
            _ => continue,
        };
        all.push(found);
    }
    let next =
        tail.windows(3).find(|option| option[0].is("AUTO_INCREMENT")).and_then(|option| option[2].text.parse().ok());
    let options = tail.first().map_or("", |word| sql[word.end()..].trim());
    // Other engines keep their rows elsewhere, and a copy would write to the source's.
    let is_plain = ["InnoDB", "MyISAM", "Aria", "MEMORY", "ROCKSDB"]
        .iter()
        .any(|engine| options.starts_with(&format!("ENGINE={engine}")));
    let tail = if is_plain && !options.contains(" DIRECTORY") { options.into() } else { String::new() };
    let position = next.map(|value| Position { value, is_used: false, step: 1 });
    all.push(Definition {
        shape: Some(Shape { members, tail, ..Shape::default() }),
        position,
        needs,
        ..table_definition
    });
    all
}

/// `words` are those of the list of columns, and any that follow it.
fn plain_index(words: &[Token]) -> Option<Portable> {
    let list = words.get(1..words.iter().position(|word| word.is(")"))?)?;
    let column = |words: &[Token]| match words {
        [name] | [name, _] if name.text.starts_with('`') => Some((name.value(), words.len() == 2)),
        _ => None,
    };
    list.split(|word| word.is(",")).map(column).collect::<Option<_>>().map(Portable::Index)
}
