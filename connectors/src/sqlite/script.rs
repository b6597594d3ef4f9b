//! The statements that create what a target file lacks.

use std::collections::{HashMap, HashSet};

use rusqlite::Connection;

use super::ddl::create_table;
use super::syntax;
use crate::sql::{create_index, name_list, quote};
use crate::tokens::{SQLITE, splice, tokens};
use crate::{Concern, Definition, Error, Kind, Load, Result, Work};

#[derive(Default)]
pub struct Script {
    pub before_rows: Vec<String>,
    pub after_rows: Vec<String>,
    pub warnings: Vec<Concern>,
}

fn definition<'a>(work: &'a Work, load: &Load) -> Option<&'a Definition> {
    work.definitions.find(load.table.definition.as_ref()?).filter(|own| own.shape.is_some())
}

impl Script {
    /// `taken` has the names of all that the target holds, in lower case.
    pub fn new(work: &Work, mut taken: HashSet<String>) -> Result<Self> {
        let (mut script, statements) = (Self::default(), renamed_statements(work)?);
        let is_new = |load: &&Load| !taken.contains(&load.table.name.flat().to_ascii_lowercase());
        let new: Vec<&Load> = work.loads.iter().filter(is_new).collect();
        let mut created: HashSet<&String> = new.iter().filter_map(|load| load.table.definition.as_ref()).collect();
        if !work.options.mode.adds() || new.len() == work.loads.len() {
            let views = work.definitions.iter().filter(|own| own.kind == Kind::View);
            created.extend(views.filter(|own| !taken.contains(&own.name.to_ascii_lowercase())).map(|own| &own.id));
        }
        taken.extend(new.iter().map(|load| load.table.name.flat().to_ascii_lowercase()));
        let mut parts: HashMap<&String, Vec<&Definition>> = HashMap::new();
        work.definitions
            .iter()
            .for_each(|own| own.owner.iter().for_each(|owner| parts.entry(owner).or_default().push(own)));
        for load in new {
            let (own, name) = (definition(work, load), load.table.name.flat());
            let parts = own.and_then(|own| parts.get(&own.id)).map_or(&[][..], Vec::as_slice);
            let stored = own.and_then(|own| statements.get(&own.id));
            let checks = parts.iter().filter(|own| own.kind == Kind::Check).count();
            match stored {
                Some(sql) if !load.is_reshaped && syntax::checks(sql).len() == checks => {
                    script.before_rows.push(sql.clone())
                }
                _ => {
                    script.before_rows.push(create_table(&load.table, own, parts));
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
        let later = work
            .definitions
            .iter()
            .filter(|own| own.kind > Kind::Check && created.contains(own.owner.as_ref().unwrap_or(&own.id)));
        script
            .after_rows
            .extend(later.filter_map(|own| statements.get(&own.id)).map(|sql| with_free_name(sql, &mut taken)));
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
    let free = (1..).map(|n| format!("{}_{n}", name.value())).find(|own| taken.insert(own.to_ascii_lowercase()));
    splice(sql, free.map(|own| (name.start..name.end(), quote(&own))))
}

/// Each definition's statement. Where tables or columns get other names, SQLite itself rewrites them, in a scratch database.
fn renamed_statements(work: &Work) -> Result<HashMap<String, String>> {
    let standing = || work.definitions.iter().filter(|own| own.kind == Kind::Table || own.kind > Kind::Check);
    let (mut first, mut second, mut names) = (Vec::new(), Vec::new(), HashMap::new());
    for (load, own) in work.loads.iter().filter_map(|load| Some((load, definition(work, load)?))) {
        let (old, new) = (quote(&own.name), load.table.name.flat());
        for column in load.table.columns.iter().filter(|column| column.renamed_from.is_some()) {
            let between = format!("_veilflow_{}", first.len());
            first.push(format!("ALTER TABLE {old} RENAME {} TO {between}", quote(column.defined_name())));
            second.push(format!("ALTER TABLE {} RENAME {between} TO {}", quote(&new), quote(&column.name)));
        }
        if new != own.name {
            let between = format!("_veilflow_{}", first.len());
            first.push(format!("ALTER TABLE {old} RENAME TO {between}"));
            second.insert(0, format!("ALTER TABLE {between} RENAME TO {}", quote(&new)));
        }
        names.insert(&own.id, new);
    }
    if first.is_empty() {
        return Ok(standing().filter_map(|own| Some((own.id.clone(), own.statements.first()?.clone()))).collect());
    }
    let scratch = Connection::open_in_memory()?;
    let create = |own: &Definition| {
        let members = own.shape.iter().flat_map(|shape| &shape.members).map(|member| &member.name);
        let stand_in =
            own.shape.is_some().then(|| format!("CREATE TABLE {} ({})", quote(&own.name), name_list(members)));
        own.statements.first().cloned().or(stand_in)
    };
    for sql in standing().filter_map(create).chain(first).chain(second) {
        let help = "leave out the view or trigger at fault with `target.exclude`";
        scratch
            .execute(&sql, [])
            .map_err(|error| Error::new(format!("cannot give the tables their new names: {error}"), help))?;
    }
    let mut stored = scratch.prepare("SELECT sql FROM sqlite_schema WHERE name = ? AND (type = 'trigger') = ?")?;
    let read = |own: &Definition| {
        let sql =
            stored.query_row((names.get(&own.id).unwrap_or(&own.name), own.kind == Kind::Trigger), |row| row.get(0))?;
        Ok((own.id.clone(), sql))
    };
    standing().filter(|own| !own.statements.is_empty()).map(read).collect()
}
