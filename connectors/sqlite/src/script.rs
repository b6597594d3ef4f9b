//! Builds the statements that create the objects that a target database lacks.

use std::collections::{HashMap, HashSet};

use rusqlite::Connection;
use veilflow_connectors::sql::{create_index, name_list, quote};
use veilflow_connectors::tokens::{SQLITE, splice, tokens};
use veilflow_connectors::{Definition, DefinitionKind, Diagnostic, Error, Load, Result, TargetWork};

use crate::ddl::create_table;
use crate::{driver_error, syntax};

#[derive(Default)]
pub struct DdlScript {
    pub before_rows: Vec<String>,
    pub after_rows: Vec<String>,
    pub warnings: Vec<Diagnostic>,
}

fn definition<'a>(work: &'a TargetWork, load: &Load) -> Option<&'a Definition> {
    work.definitions.find(load.table.definition.as_ref()?).filter(|definition| definition.shape.is_some())
}

impl DdlScript {
    /// `taken` contains the lowercase names of all objects in the target.
    pub fn new(work: &TargetWork, mut taken: HashSet<String>) -> Result<Self> {
        let mut script = Self::default();
        let statements = renamed_statements(work)?;
        let is_new = |load: &&Load| !taken.contains(&load.table.name.flat().to_ascii_lowercase());
        let new_loads: Vec<&Load> = work.loads.iter().filter(is_new).collect();
        let mut created: HashSet<&String> =
            new_loads.iter().filter_map(|load| load.table.definition.as_ref()).collect();
        if !work.options.mode.adds() || new_loads.len() == work.loads.len() {
            let views = work.definitions.iter().filter(|definition| definition.kind == DefinitionKind::View);
            created.extend(views.filter(|view| !taken.contains(&view.name.to_ascii_lowercase())).map(|view| &view.id));
        }
        taken.extend(new_loads.iter().map(|load| load.table.name.flat().to_ascii_lowercase()));
        let mut parts: HashMap<&String, Vec<&Definition>> = HashMap::new();
        for definition in work.definitions.iter() {
            definition.owner.iter().for_each(|owner| parts.entry(owner).or_default().push(definition));
        }
        for load in new_loads {
            let table_definition = definition(work, load);
            let name = load.table.name.flat();
            let parts =
                table_definition.and_then(|definition| parts.get(&definition.id)).map_or(&[][..], Vec::as_slice);
            let stored = table_definition.and_then(|definition| statements.get(&definition.id));
            let checks = parts.iter().filter(|part| part.kind == DefinitionKind::Check).count();
            match stored {
                Some(sql) if !load.is_reshaped && syntax::checks(sql).len() == checks => {
                    script.before_rows.push(sql.clone())
                }
                _ => {
                    script.before_rows.push(create_table(&load.table, table_definition, parts));
                    let has_word = |word| stored.is_some_and(|sql| syntax::has_word(sql, word));
                    if has_word("DEFERRABLE") || has_word("CONFLICT") {
                        let message = format!("{name} is created without its DEFERRABLE and ON CONFLICT clauses");
                        let help =
                            "its definition must be rebuilt, because the flow omits or changes part of the table";
                        script.warnings.push(Diagnostic::warning(message, help));
                    }
                }
            }
            for index in &load.table.indexes {
                script.after_rows.push(with_unused_name(&create_index(index, &quote(&name)), &mut taken));
            }
        }
        let after_load = work.definitions.iter().filter(|definition| {
            definition.kind > DefinitionKind::Check
                && created.contains(definition.owner.as_ref().unwrap_or(&definition.id))
        });
        for sql in after_load.filter_map(|definition| statements.get(&definition.id)) {
            script.after_rows.push(with_unused_name(sql, &mut taken));
        }
        Ok(script)
    }
}

/// Appends a number to the name of an index or trigger if the name is already in use.
fn with_unused_name(sql: &str, taken: &mut HashSet<String>) -> String {
    let words = tokens(&SQLITE, sql);
    let Some(name) = words.iter().take(4).skip_while(|token| !token.is("INDEX") && !token.is("TRIGGER")).nth(1) else {
        return sql.into();
    };
    if taken.insert(name.value().to_ascii_lowercase()) {
        return sql.into();
    }
    let unused =
        (1..).map(|n| format!("{}_{n}", name.value())).find(|candidate| taken.insert(candidate.to_ascii_lowercase()));
    splice(sql, unused.map(|unused_name| (name.start..name.end(), quote(&unused_name))))
}

/// Returns each definition's statement, by id. If tables or columns are renamed, SQLite itself rewrites the statements
/// in a scratch database.
fn renamed_statements(work: &TargetWork) -> Result<HashMap<String, String>> {
    let standalone = || {
        work.definitions
            .iter()
            .filter(|definition| definition.kind == DefinitionKind::Table || definition.kind > DefinitionKind::Check)
    };
    let mut to_temporary = Vec::new();
    let mut from_temporary = Vec::new();
    let mut names = HashMap::new();
    for (load, source_table) in work.loads.iter().filter_map(|load| Some((load, definition(work, load)?))) {
        let old = quote(&source_table.name);
        let new = load.table.name.flat();
        for column in load.table.columns.iter().filter(|column| column.renamed_from.is_some()) {
            let temporary = format!("_veilflow_{}", to_temporary.len());
            to_temporary.push(format!("ALTER TABLE {old} RENAME {} TO {temporary}", quote(column.defined_name())));
            from_temporary.push(format!("ALTER TABLE {} RENAME {temporary} TO {}", quote(&new), quote(&column.name)));
        }
        if new != source_table.name {
            let temporary = format!("_veilflow_{}", to_temporary.len());
            to_temporary.push(format!("ALTER TABLE {old} RENAME TO {temporary}"));
            from_temporary.insert(0, format!("ALTER TABLE {temporary} RENAME TO {}", quote(&new)));
        }
        names.insert(&source_table.id, new);
    }
    if to_temporary.is_empty() {
        return Ok(standalone()
            .filter_map(|definition| Some((definition.id.clone(), definition.statements.first()?.clone())))
            .collect());
    }
    let scratch = Connection::open_in_memory().map_err(driver_error)?;
    let create = |definition: &Definition| {
        definition.statements.first().cloned().or_else(|| {
            let members = definition.shape.as_ref()?.members.iter().map(|member| &member.name);
            Some(format!("CREATE TABLE {} ({})", quote(&definition.name), name_list(members)))
        })
    };
    for sql in standalone().filter_map(create).chain(to_temporary).chain(from_temporary) {
        let help = "exclude the failing view or trigger with `target.exclude`";
        scratch
            .execute(&sql, [])
            .map_err(|error| Error::new(format!("cannot rename the tables or columns: {error}"), help))?;
    }
    let mut stored = scratch
        .prepare("SELECT sql FROM sqlite_schema WHERE name = ? AND (type = 'trigger') = ?")
        .map_err(driver_error)?;
    let read = |definition: &Definition| {
        let name = names.get(&definition.id).unwrap_or(&definition.name);
        let is_trigger = definition.kind == DefinitionKind::Trigger;
        let sql = stored.query_row((name, is_trigger), |row| row.get(0)).map_err(driver_error)?;
        Ok((definition.id.clone(), sql))
    };
    standalone().filter(|definition| !definition.statements.is_empty()).map(read).collect()
}
