//! Hashes what a replica's tables and other objects are made from, so that a round can tell what has changed.

use std::collections::{HashMap, HashSet};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use veilflow_connectors::schema::flat::without_counter;
use veilflow_connectors::{Column, Definition, DefinitionKind, Definitions, Load};
use veilflow_planner::{Plan, RuleStep};

pub fn short_hash(value: Value) -> String {
    blake3::hash(value.to_string().as_bytes()).to_hex()[..16].into()
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Fingerprint {
    /// The keys, the partitions, the triggers and all else that does not belong to certain columns.
    pub table: String,
    pub columns: Vec<ColumnFingerprint>,
    /// The filters and the storage, which decide what rows the table has.
    pub rows: String,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct ColumnFingerprint {
    /// The column's name in the target.
    pub name: String,
    /// Its type, and the defaults, checks and indexes that use it.
    pub definition: String,
    /// Which of the source's columns it is, and its rules.
    pub values: String,
}

impl Fingerprint {
    /// The names of this table's columns that the other one fills by other rules, or from another column.
    pub fn columns_with_other_values<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = &'a str> {
        let differs = |column: &&ColumnFingerprint| {
            other.columns.iter().any(|other| other.name == column.name && other.values != column.values)
        };
        self.columns.iter().filter(differs).map(|column| &*column.name)
    }

    /// Whether the two tables are defined alike, whatever their rows are.
    pub fn has_definition_of(&self, other: &Self) -> bool {
        let definitions = |table: &Self| -> Vec<_> {
            table.columns.iter().map(|column| (column.name.clone(), column.definition.clone())).collect()
        };
        self.table == other.table && definitions(self) == definitions(other)
    }
}

pub fn rule_text(step: &RuleStep) -> Value {
    json!([step.rule.to_value(), step.when.as_ref().map(|condition| condition.expr.to_string())])
}

/// A round's definitions, arranged by table.
pub struct Fingerprinter<'a> {
    plan: &'a Plan,
    all: &'a Definitions,
    /// Each top-level definition and its parts, by its id.
    by_root: HashMap<&'a str, Vec<&'a Definition>>,
}

impl<'a> Fingerprinter<'a> {
    pub fn new(plan: &'a Plan) -> Self {
        let all = &plan.targets[0].work.definitions;
        let mut by_root = HashMap::<_, Vec<_>>::new();
        all.iter().for_each(|definition| by_root.entry(all.root(&definition.id)).or_default().push(definition));
        Self { plan, all, by_root }
    }

    /// The definitions that belong to a table. Only a database creates them.
    fn parts(&self, load: &Load) -> impl Iterator<Item = &'a Definition> {
        let id = load.table.definition.as_deref().filter(|_| self.plan.targets[0].target.capabilities().is_database);
        let parts = id.and_then(|id| self.by_root.get(id)).into_iter().flatten();
        parts.copied().filter(|part| part.kind != DefinitionKind::Setting)
    }

    /// The defaults, checks, indexes and other parts that use a column.
    pub fn parts_of_column(&self, load: &Load, column: &Column) -> impl Iterator<Item = &'a Definition> {
        let uses_column = |part: &&Definition| used_columns(part).any(|name| name == column.defined_name());
        self.parts(load).filter(uses_column)
    }

    /// The statements of a type, of its checks and of the types that it is made of.
    fn type_statements(&self, id: &str) -> Vec<Value> {
        let is_type = |root: &Definition| matches!(root.kind, DefinitionKind::Type | DefinitionKind::Domain);
        let parts = self.by_root.get(id).filter(|_| self.all.find(id).is_some_and(is_type)).into_iter().flatten();
        let statements = |part: &&Definition| {
            let needs = part.needs.iter().filter(|need| part.owner.is_none() && need.on != id);
            json!([part.statements, needs.flat_map(|need| self.type_statements(&need.on)).collect::<Vec<_>>()])
        };
        parts.filter(|part| part.kind != DefinitionKind::Setting).map(statements).collect()
    }

    /// `index` is the table's index in the plan.
    pub fn table(&self, index: usize, load: &Load) -> Fingerprint {
        let table_plan = &self.plan.tables[index];
        let table = &load.table;
        let definition = self.parts(load).find(|part| part.owner.is_none());
        let mut parts_by_column = HashMap::<&str, Vec<Value>>::new();
        let mut other_parts = Vec::new();
        for part in self.parts(load) {
            let text = json!([part.statements, part.shape.as_ref().map(|shape| without_counter(&shape.tail))]);
            used_columns(part).for_each(|name| parts_by_column.entry(name).or_default().push(text.clone()));
            other_parts.extend(used_columns(part).next().is_none().then_some(text));
        }
        for need in definition.iter().flat_map(|definition| &definition.needs) {
            if let Some(name) = &need.for_column {
                parts_by_column.entry(name).or_default().extend(self.type_statements(&need.on));
            }
        }
        let source_indexes: HashMap<&str, usize> =
            table_plan.table.columns.iter().map(|column| &*column.name).zip(0..).collect();
        let column = |column: &Column| {
            let source_index = source_indexes.get(column.defined_name());
            let steps = source_index.map_or(&[][..], |&index| table_plan.treatments[index].steps());
            let rules: Vec<Value> = steps.iter().map(|step| json!([rule_text(step), step.rule.version()])).collect();
            let parts = parts_by_column.get(column.defined_name());
            ColumnFingerprint {
                name: column.name.clone(),
                definition: short_hash(json!([column.ty, column.nullable, column.native, column.default, parts])),
                values: short_hash(json!([column.id, column.absent, rules])),
            }
        };
        let keys: Vec<_> = table.keys().map(|key| &key.columns).collect();
        let portable_parts = format!("{:?} {:?} {:?}", table.indexes, table.checks, table.inherits);
        let subset = &self.plan.subset.tables[index];
        Fingerprint {
            table: short_hash(json!([keys, table.foreign_keys, portable_parts, other_parts, load.partition_names()])),
            columns: table.columns.iter().map(column).collect(),
            rows: short_hash(json!([subset.filters, subset.is_emptied, table_plan.table.storage])),
        }
    }

    /// The views, functions and other objects that the target gets beside the tables.
    fn standalone(&self) -> impl Iterator<Item = &'a Definition> {
        use DefinitionKind::{Schema, Table};
        let capabilities = self.plan.targets[0].target.capabilities();
        let is_standalone = |definition: &&Definition| {
            let root = self.all.find(self.all.root(&definition.id));
            root.is_some_and(|root| !(root.is_auxiliary || matches!(root.kind, Table | Schema)))
        };
        self.all.iter().filter(is_standalone).filter(move |_| capabilities.is_database && capabilities.rebuilds_tables)
    }

    /// The ids of the definitions that views and functions use.
    pub fn used_by_objects(&self) -> HashSet<&'a str> {
        self.standalone().flat_map(|object| &object.needs).map(|need| self.all.root(&need.on)).collect()
    }

    /// A hash of the views, functions and other objects beside the tables, and of which tables they can use. It is
    /// empty if there are none.
    pub fn objects(&self, tables: impl Iterator<Item = u64>) -> String {
        let statements: Vec<&Vec<String>> = self.standalone().map(|definition| &definition.statements).collect();
        if statements.is_empty() { String::new() } else { short_hash(json!([statements, tables.collect::<Vec<_>>()])) }
    }
}

/// The names of its own table's columns that a part uses.
fn used_columns(part: &Definition) -> impl Iterator<Item = &str> {
    part.needs.iter().filter(|need| Some(&need.on) == part.owner.as_ref()).filter_map(|need| need.column.as_deref())
}
