//! Describes the objects that a run would make, and those that a target has, so that they can be compared.

use std::collections::{BTreeMap, HashMap};

use veilflow_connectors::schema::{Outline, Part};
use veilflow_connectors::{Definition, DefinitionKind, Definitions, Dependency, Load, TableName};

use crate::ddl::{self, TargetGaps};
use crate::names::{NameMap, canonical};
use crate::{DEFAULT_SCHEMA, additions};

/// The key of the object that has this id in the target.
pub fn key_of(id: &str) -> String {
    canonical(id).join(" ")
}

/// Maps the id of each definition to the top-level definition whose outline covers it. That of a `serial` column's
/// sequence is its table.
pub fn units(definitions: &Definitions) -> HashMap<&str, &Definition> {
    let mut tables = HashMap::new();
    for ownership in definitions.of_kind(DefinitionKind::Ownership) {
        let needed = ownership.needs.iter().filter_map(|need| definitions.find(&need.on));
        tables.extend(
            needed
                .filter(|needed| needed.is_auxiliary)
                .map(|sequence| (sequence.id.as_str(), definitions.root(&ownership.id))),
        );
    }
    let unit = |id| {
        let root = definitions.root(id);
        definitions.find(tables.get(root).unwrap_or(&root))
    };
    definitions.iter().filter_map(|definition| Some((definition.id.as_str(), unit(&definition.id)?))).collect()
}

/// What turns the source's definitions into the objects that a run makes.
pub struct Translation<'a> {
    pub names: &'a NameMap,
    /// The key in the target of each top-level definition, by its id.
    pub keys: &'a HashMap<String, String>,
    /// The load of each table, by the id of its definition.
    pub loads: HashMap<&'a str, &'a Load>,
    pub gaps: &'a TargetGaps,
    /// The statement that would create each of the target's types, by the id of the source's type.
    pub existing_types: &'a HashMap<String, Option<String>>,
}

/// Outlines a run's definitions or, without a translation, those of the target.
pub fn outlines(definitions: &Definitions, translation: Option<&Translation>) -> Vec<Outline> {
    let units = units(definitions);
    let builder = PartBuilder { definitions, translation };
    let top_level = definitions
        .iter()
        .filter(|definition| units.get(definition.id.as_str()).is_some_and(|unit| unit.id == definition.id));
    let mut outlines: BTreeMap<&str, Outline> =
        top_level.map(|unit| (unit.id.as_str(), builder.outline(unit))).collect();
    let keys: HashMap<&str, String> = outlines.iter().map(|(id, outline)| (*id, outline.key.clone())).collect();
    for definition in definitions.iter() {
        let Some((unit, outline)) =
            units.get(definition.id.as_str()).and_then(|unit| Some((*unit, outlines.get_mut(unit.id.as_str())?)))
        else {
            continue;
        };
        let in_target = |need: &Dependency| {
            Some(Dependency { on: keys.get(units.get(need.on.as_str())?.id.as_str())?.clone(), ..need.clone() })
        };
        for part in builder.parts(definition, unit) {
            let has_needs = part.column_name().is_none();
            outline.add(Part {
                needs: definition.needs.iter().filter(|_| has_needs).filter_map(in_target).collect(),
                ..part
            });
        }
    }
    outlines.into_values().collect()
}

/// A part whose likeness ignores the parentheses and casts that the server adds when it prints an expression again.
fn part_of(label: String, sql: &str) -> Part {
    let words = canonical(sql);
    let stable = words.iter().filter(|word| !["(", ")", "[", "]", "::", "text"].contains(&word.as_str()));
    Part::new(label, sql).with_likeness(&stable.cloned().collect::<Vec<_>>().join(" "))
}

struct PartBuilder<'a> {
    definitions: &'a Definitions,
    translation: Option<&'a Translation<'a>>,
}

impl PartBuilder<'_> {
    fn rewrite(&self, definition: &Definition, sql: &str) -> String {
        self.translation.map_or_else(|| sql.into(), |translation| translation.names.rewrite(Some(definition), sql))
    }

    fn outline(&self, unit: &Definition) -> Outline {
        let published = self.translation.and_then(|translation| translation.names.name_of(&unit.id)).cloned();
        let name = match published.or_else(|| Some((unit.schema.clone()?, unit.name.clone()))) {
            Some((schema, name)) => {
                TableName { schema: Some(schema).filter(|schema| schema != DEFAULT_SCHEMA), name }.to_string()
            }
            None if matches!(unit.kind, DefinitionKind::Other | DefinitionKind::Cast) => unit.id.clone(),
            None => unit.name.clone(),
        };
        let Some(translation) = self.translation else {
            return Outline { key: key_of(&unit.id), kind: unit.kind, name, ..Outline::default() };
        };
        Outline {
            key: translation.keys[&unit.id].clone(),
            kind: unit.kind,
            name,
            source_id: translation.loads.get(unit.id.as_str()).map_or(&unit.id, |load| &load.source_id).clone(),
            parts: Vec::new(),
            is_fixed: matches!(unit.kind, DefinitionKind::Schema | DefinitionKind::Other)
                || translation.gaps.is_unmovable(unit),
        }
    }

    fn parts(&self, definition: &Definition, unit: &Definition) -> Vec<Part> {
        use DefinitionKind::*;
        let sql = self.rewrite(definition, &definition.statements.join(";\n"));
        let owner = definition.owner.as_ref().and_then(|id| self.definitions.find(id));
        let partition = owner.filter(|owner| owner.kind == Partition);
        let label = match definition.kind {
            Table => return self.table_parts(definition),
            // An extension may be in another schema in the target, and a schema has only a comment.
            Extension | Schema => return vec![part_of(Part::DEFINITION.into(), "")],
            // Such an index comes and goes with the index of the partitioned table.
            kind if kind.is_index() && sql.contains(" ATTACH PARTITION ") => return Vec::new(),
            _ if definition.id == unit.id => Part::DEFINITION.into(),
            Setting => self.rewrite(definition, &definition.id).replace('"', ""),
            RowSecurity => RowSecurity.to_string(),
            Default | Ownership => format!("{} of {}", definition.kind, definition.name),
            kind => format!("{kind} {}", definition.name),
        };
        let label = partition.map_or(label.clone(), |partition| format!("{label} in {}", partition.name));
        let tail = definition.shape.as_ref().map_or("", |shape| &shape.tail);
        let statements = match self.translation {
            Some(translation) => additions::statements(definition, unit, translation.existing_types),
            None if definition.kind == Partition || partition.is_some() => Vec::new(),
            // Without ONLY, the statement also applies to the partitions.
            None => definition
                .statements
                .iter()
                .map(|sql| if definition.kind.is_index() { sql.replacen(" ONLY ", " ", 1) } else { sql.clone() })
                .collect(),
        };
        vec![Part { kind: definition.kind, statements, ..part_of(label, &(sql + tail)) }]
    }

    fn table_parts(&self, table: &Definition) -> Vec<Part> {
        let mut parts = self.columns(table);
        let Some(shape) = &table.shape else { return [parts, vec![Part::new(Part::DEFINITION, "")]].concat() };
        let (partitioning, options) = shape.tail.rsplit_once(" WITH (").unwrap_or((&shape.tail, ""));
        let needed = table
            .needs
            .iter()
            .filter(|need| need.for_column.is_none())
            .filter_map(|need| self.definitions.find(&need.on));
        let parents: Vec<String> =
            needed.filter(|needed| needed.kind == DefinitionKind::Table).map(|parent| parent.id.clone()).collect();
        let definition = format!("{} {partitioning} {}", shape.is_unlogged, parents.join(" "));
        parts.push(part_of(Part::DEFINITION.into(), &self.rewrite(table, &definition)));
        // These are parts of their own, so that they survive if the target's administrator has set them.
        let name = table.id.split_once(' ').map_or("", |(_, name)| name);
        let options = (!options.is_empty()).then(|| ("storage options", format!("ALTER TABLE {name} SET ({options}")));
        for (label, sql) in
            options.into_iter().chain(table.statements.iter().map(|sql| ("replica identity", sql.clone())))
        {
            let part = part_of(label.into(), &self.rewrite(table, &sql));
            let statements = Vec::from_iter(self.translation.is_none().then_some(sql));
            parts.push(Part { kind: DefinitionKind::Setting, statements, ..part });
        }
        parts
    }

    fn columns(&self, table: &Definition) -> Vec<Part> {
        let members = || table.shape.iter().flat_map(|shape| &shape.members);
        let likeness = |ty: &str, is_required: bool| format!("{} {is_required}", key_of(ty));
        let Some((translation, load)) =
            self.translation.and_then(|translation| Some((translation, translation.loads.get(table.id.as_str())?)))
        else {
            let part = |member: &veilflow_connectors::Member| {
                let clause = member.clause.as_deref().unwrap_or_default();
                let is_required = member.not_null.is_some();
                Part::column(&member.name, &format!("{clause} {is_required}"))
                    .with_likeness(&likeness(clause.lines().next().unwrap_or_default(), is_required))
            };
            return members().map(part).collect();
        };
        let part = |column: &veilflow_connectors::Column| {
            let part = match members().find(|member| member.name == column.defined_name()) {
                Some(member) => Part::column(&column.name, &ddl::native_column(column, member, translation.gaps))
                    .with_likeness(&likeness(
                        &self.rewrite(table, &ddl::column_type(column)),
                        member.not_null.is_some() && !column.nullable,
                    )),
                None => Part::column(&column.name, &ddl::portable_column(column, translation.gaps)),
            };
            Part { statements: Vec::from_iter(additions::column(table, column, translation.gaps)), ..part }
        };
        load.table.columns.iter().map(part).collect()
    }
}
