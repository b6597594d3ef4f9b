//! The statements that create what a target file lacks.

use std::collections::{HashMap, HashSet};

use rusqlite::Connection;
use veilflow_connectors::sql::{create_index, name_list, quote};
use veilflow_connectors::tokens::{SQLITE, splice, tokens};
use veilflow_connectors::{Concern, Definition, Error, Kind, Load, Result, Work};

use crate::ddl::create_table;
use crate::{driver_error, syntax};

#[derive(Default)]
pub struct Script {
    pub before_rows: Vec<String>,
    pub after_rows: Vec<String>,
    pub warnings: Vec<Concern>,
}

fn definition<'a>(work: &'a Work, load: &Load) -> Option<&'a Definition> {
    work.definitions.find(load.table.definition.as_ref()?).filter(|definition| definition.shape.is_some())
}

impl Script {
    /// `taken` has the names of all that the target holds, in lower case.
    pub fn new(work: &Work, mut taken: HashSet<String>) -> Result<Self> {
        let mut script = Self::default();
        let statements = renamed_statements(work)?;
        let is_new = |load: &&Load| !taken.contains(&load.table.name.flat().to_ascii_lowercase());
        let new: Vec<&Load> = work.loads.iter().filter(is_new).collect();
        let mut created: HashSet<&String> = new.iter().filter_map(|load| load.table.definition.as_ref()).collect();
        if !work.options.mode.adds() || new.len() == work.loads.len() {
            let views = work.definitions.iter().filter(|definition| definition.kind == Kind::View);
            created.extend(views.filter(|view| !taken.contains(&view.name.to_ascii_lowercase())).map(|view| &view.id));
        }
        taken.extend(new.iter().map(|load| load.table.name.flat().to_ascii_lowercase()));
        let mut parts: HashMap<&String, Vec<&Definition>> = HashMap::new();
        work.definitions.iter().for_each(|definition| {
            definition.owner.iter().for_each(|owner| parts.entry(owner).or_default().push(definition))
        });
        for load in new {
            let table_definition = definition(work, load);
            let name = load.table.name.flat();
            let parts =
                table_definition.and_then(|definition| parts.get(&definition.id)).map_or(&[][..], Vec::as_slice);
            let stored = table_definition.and_then(|definition| statements.get(&definition.id));
            let checks = parts.iter().filter(|part| part.kind == Kind::Check).count();
            match stored {
                Some(sql) if !load.is_reshaped && syntax::checks(sql).len() == checks => {
                    script.before_rows.push(sql.clone())
                }
                _ => {
                    script.before_rows.push(create_table(&load.table, table_definition, parts));
                    if stored
                        .is_some_and(|sql| ["DEFERRABLE", "CONFLICT"].iter().any(|word| syntax::has_word(sql, word)))
                    {
                        let message =
                            format!("{name} is defined afresh, without its DEFERRABLE and ON CONFLICT clauses");
                        script
                            .warnings
                            .push(Concern::warning(message, "that is because the flow leaves a part of it out"));
                    }
                }
            }
            for index in &load.table.indexes {
                script.after_rows.push(with_free_name(&create_index(index, &quote(&name)), &mut taken));
            }
        }
        let later = work.definitions.iter().filter(|definition| {
            definition.kind > Kind::Check && created.contains(definition.owner.as_ref().unwrap_or(&definition.id))
        });
        script.after_rows.extend(
            later.filter_map(|definition| statements.get(&definition.id)).map(|sql| with_free_name(sql, &mut taken)),
        );
        Ok(script)
    }
}

/// Adds a number to the name of an index or a trigger, if that is taken.
fn with_free_name(sql: &str, taken: &mut HashSet<String>) -> String {
    let all = tokens(&SQLITE, sql);
    let Some(name) = all.iter().take(4).skip_while(|token| !token.is("INDEX") && !token.is("TRIGGER")).nth(1) else {
        return sql.into();
    };
    if taken.insert(name.value().to_ascii_lowercase()) {
        return sql.into();
    }
    let free =
        (1..).map(|n| format!("{}_{n}", name.value())).find(|candidate| taken.insert(candidate.to_ascii_lowercase()));
    splice(sql, free.map(|free_name| (name.start..name.end(), quote(&free_name))))
}

/// Each definition's statement. Where tables or columns get other names, SQLite itself rewrites them, in a scratch database.
fn renamed_statements(work: &Work) -> Result<HashMap<String, String>> {
    let standing =
        || work.definitions.iter().filter(|definition| definition.kind == Kind::Table || definition.kind > Kind::Check);
    let mut first = Vec::new();
    let mut second = Vec::new();
    let mut names = HashMap::new();
    for (load, source_table) in work.loads.iter().filter_map(|load| Some((load, definition(work, load)?))) {
        let old = quote(&source_table.name);
        let new = load.table.name.flat();
        for column in load.table.columns.iter().filter(|column| column.renamed_from.is_some()) {
            let between = format!("_veilflow_{}", first.len());
            first.push(format!("ALTER TABLE {old} RENAME {} TO {between}", quote(column.defined_name())));
            second.push(format!("ALTER TABLE {} RENAME {between} TO {}", quote(&new), quote(&column.name)));
        }
        if new != source_table.name {
            let between = format!("_veilflow_{}", first.len());
            first.push(format!("ALTER TABLE {old} RENAME TO {between}"));
            second.insert(0, format!("ALTER TABLE {between} RENAME TO {}", quote(&new)));
        }
        names.insert(&source_table.id, new);
    }
    if first.is_empty() {
        return Ok(standing()
            .filter_map(|definition| Some((definition.id.clone(), definition.statements.first()?.clone())))
            .collect());
    }
    let scratch = Connection::open_in_memory().map_err(driver_error)?;
    let create = |definition: &Definition| {
        let members = definition.shape.iter().flat_map(|shape| &shape.members).map(|member| &member.name);
        let stand_in = definition
            .shape
            .is_some()
            .then(|| format!("CREATE TABLE {} ({})", quote(&definition.name), name_list(members)));
        definition.statements.first().cloned().or(stand_in)
    };
    for sql in standing().filter_map(create).chain(first).chain(second) {
        let help = "leave out the view or trigger at fault with `target.exclude`";
        scratch
            .execute(&sql, [])
            .map_err(|error| Error::new(format!("cannot give the tables their new names: {error}"), help))?;
    }
    let mut stored = scratch
        .prepare("SELECT sql FROM sqlite_schema WHERE name = ? AND (type = 'trigger') = ?")
        .map_err(driver_error)?;
    let read = |definition: &Definition| {
        let sql = stored
            .query_row(
                (names.get(&definition.id).unwrap_or(&definition.name), definition.kind == Kind::Trigger),
                |row| row.get(0),
            )
            .map_err(driver_error)?;
        Ok((definition.id.clone(), sql))
    };
    standing().filter(|definition| !definition.statements.is_empty()).map(read).collect()
}
