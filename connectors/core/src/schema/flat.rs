//! Builds the outlines for a system that has no schemas and refers to objects by name, as MySQL and SQLite do.

use std::collections::{BTreeMap, HashMap};

use serde_json::json;

use super::{Outline, Part};
use crate::tokens::{BACKTICKED, splice, tokens};
use crate::{Column, Definition, DefinitionKind, Definitions, Dependency, ForeignKey, Table, TableName, TargetWork};

/// The key of a table or a view.
pub fn relation_key(name: &str) -> String {
    format!("relation {}", name.to_lowercase())
}

/// The key of a top-level object other than a table.
pub fn object_key(object: &Definition) -> String {
    if object.kind == DefinitionKind::View { relation_key(&object.name) } else { object.id.to_lowercase() }
}

pub fn foreign_key_label(key: &ForeignKey) -> String {
    format!("foreign key ({})", key.columns.join(", "))
}

pub fn part_label(definition: &Definition) -> String {
    match (&definition.owner, definition.kind) {
        (None, _) => Part::DEFINITION.into(),
        (_, DefinitionKind::PrimaryKey) => definition.kind.to_string(),
        (_, kind) => format!("{kind} {}", definition.name),
    }
}

/// Outlines what a first run would make. `name_of` returns a table's name in the target.
pub fn outlines_of_work(system: &str, work: &TargetWork, name_of: &dyn Fn(&TableName) -> String) -> Vec<Outline> {
    let outliner = Outliner { system, definitions: &work.definitions, is_target: false, name_of };
    outliner.outlines(work.loads.iter().map(|load| (&load.table, load.source_id.as_str())))
}

pub fn outlines_of_target(system: &str, tables: &[Table], definitions: &Definitions) -> Vec<Outline> {
    let outliner = Outliner { system, definitions, is_target: true, name_of: &TableName::flat };
    outliner.outlines(tables.iter().filter(|table| !table.is_view).map(|table| (table, "")))
}

struct Outliner<'a> {
    system: &'a str,
    definitions: &'a Definitions,
    is_target: bool,
    name_of: &'a dyn Fn(&TableName) -> String,
}

impl Outliner<'_> {
    /// Each table comes with its id in the source.
    fn outlines<'a>(&self, tables: impl Iterator<Item = (&'a Table, &'a str)>) -> Vec<Outline> {
        let mut by_id = BTreeMap::new();
        for (table, source_id) in tables {
            let definition = table.definition.as_ref().and_then(|id| self.definitions.find(id));
            let definition =
                definition.filter(|definition| definition.system == self.system && definition.shape.is_some());
            let outline = Outline { source_id: source_id.into(), ..self.table(table, definition) };
            by_id.insert(
                definition.map_or_else(|| format!("portable {}", outline.name), |native| native.id.clone()),
                outline,
            );
        }
        let is_described = |definition: &&Definition| {
            definition.system == self.system
                && definition.kind != DefinitionKind::Table
                && !definition.statements.is_empty()
        };
        for object in self.definitions.iter().filter(is_described).filter(|object| object.owner.is_none()) {
            let Definition { kind, name, id: source_id, .. } = object.clone();
            by_id.insert(
                object.id.clone(),
                Outline { key: object_key(object), kind, name, source_id, ..Outline::default() },
            );
        }
        let keys: HashMap<String, String> =
            by_id.iter().map(|(id, outline)| (id.clone(), outline.key.clone())).collect();
        for definition in self.definitions.iter().filter(is_described) {
            let Some(outline) = by_id.get_mut(self.definitions.root(&definition.id)) else { continue };
            let in_target = |need: &Dependency| Some(Dependency { on: keys.get(&need.on)?.clone(), ..need.clone() });
            let likeness = crate::words_of(definition.statements.last().map_or("", String::as_str)).join(" ");
            outline.add(Part {
                kind: definition.kind,
                needs: definition.needs.iter().filter_map(in_target).collect(),
                statements: if self.is_target { definition.statements.clone() } else { Vec::new() },
                ..Part::new(part_label(definition), &definition.statements.concat()).with_likeness(&likeness)
            });
        }
        by_id.into_values().collect()
    }

    fn table(&self, table: &Table, definition: Option<&Definition>) -> Outline {
        let name = (self.name_of)(&table.name);
        let shape = definition.and_then(|definition| definition.shape.as_ref());
        let column_part = |column: &Column| {
            let member =
                shape.and_then(|shape| shape.members.iter().find(|member| member.name == column.defined_name()));
            let clause = member.and_then(|member| member.clause.as_ref());
            let text = json!([column.ty, column.nullable, column.native, column.default, column.counts_up, clause]);
            let part = Part::column(&column.name, &text.to_string());
            match column.native_in(self.system) {
                Some(native) => part.with_likeness(
                    &json!([native.type_name.to_lowercase(), column.nullable, native.default]).to_string(),
                ),
                None => part,
            }
        };
        let parts = table.columns.iter().map(column_part).collect();
        let mut outline =
            Outline { key: relation_key(&name), kind: DefinitionKind::Table, name, parts, ..Outline::default() };
        outline.add(match definition.zip(shape) {
            // The target's statement changes whenever someone adds a column to the table.
            Some((definition, shape)) if shape.is_verbatim && !self.is_target => {
                Part::new(Part::DEFINITION, &definition.statements.concat())
            }
            Some((_, shape)) => {
                let options = without_counter(&shape.tail);
                Part::new(Part::DEFINITION, &options).with_likeness(&options)
            }
            None => Part::new(Part::DEFINITION, ""),
        });
        if definition.is_none() {
            outline.add(Part::new("set of keys", &json!([table.primary_key, table.unique_keys]).to_string()));
        }
        for key in &table.foreign_keys {
            outline.add(self.foreign_key(key, &outline.key));
        }
        for index in &table.indexes {
            outline.add(Part::new(format!("index {}", index.name), &json!(index.columns).to_string()));
        }
        for check in &table.checks {
            outline.add(Part::new(format!("check {}", check.name), &check.condition));
        }
        outline
    }

    fn foreign_key(&self, key: &ForeignKey, child: &str) -> Part {
        let parent = relation_key(&(self.name_of)(&key.parent));
        let need = |on: &str, column: &String| Dependency { column: Some(column.clone()), ..Dependency::on(on) };
        let needs = key.parent_columns.iter().map(|column| need(&parent, column));
        let needs = needs.chain(key.columns.iter().map(|column| need(child, column))).collect();
        let clause = crate::sql::foreign_key(key, &parent);
        let part = Part::new(foreign_key_label(key), &clause).with_likeness(&parent);
        Part {
            kind: DefinitionKind::ForeignKey,
            needs,
            statements: Vec::from_iter(self.is_target.then_some(clause)),
            ..part
        }
    }
}

/// Removes the next value of the counter from a table's options. It changes with the rows.
pub fn without_counter(options: &str) -> String {
    let words = tokens(&BACKTICKED, options);
    let counters = words.windows(3).filter(|option| option[0].is("AUTO_INCREMENT"));
    let rest = splice(options, counters.map(|option| (option[0].start..option[2].end(), String::new())));
    rest.split_whitespace().collect::<Vec<_>>().join(" ")
}
