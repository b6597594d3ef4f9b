//! Decides which definitions a run creates, in which staging schema, and in which phase.
//!
//! Objects are created in staging schemas under their source names. The commit then moves and renames them.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use veilflow_connectors::sql::{Joined, literal, quote};
use veilflow_connectors::{Definition, DefinitionKind, Definitions, Load, Table, TargetWork};

use crate::ddl::{self, TargetGaps};
use crate::names::{NameMap, QualifiedName, has_text_body, quoted, rename_parent_columns, with_search_path};
use crate::{STAGING, schema_of};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Phase {
    /// Before any rows are loaded.
    Start,
    /// After the definition's table is fully loaded.
    Seal,
    /// After all tables are loaded. This phase adds the foreign keys between new tables.
    Link,
    /// In the commit, before any existing table is locked.
    Commit,
    /// In the commit, after the existing tables are filled.
    Filled,
}

pub struct SchemaPlan {
    pub work: Arc<TargetWork>,
    pub definitions: Definitions,
    /// The phase of each definition, or `None` if the target already has it or does not need it.
    pub phases: Vec<Option<Phase>>,
    /// Maps the id of a table's definition to the index of its load.
    pub loads: HashMap<String, usize>,
    /// For each load, the index of its table's definition.
    pub tables: Vec<usize>,
    /// Each staging schema, and the target schema that its contents move to.
    pub staging_schemas: Vec<(String, String)>,
    pub staged: NameMap,
    pub published: NameMap,
    pub gaps: TargetGaps,
}

pub fn target_schema<'a>(work: &'a TargetWork, schema: &'a str) -> &'a str {
    work.options.schema.as_deref().unwrap_or(schema)
}

pub fn target_name(table: &Table) -> QualifiedName {
    (schema_of(&table.name).into(), table.name.name.clone())
}

/// The name of each definition after the run has committed.
pub fn published_names(
    work: &TargetWork,
    definitions: &Definitions,
    loads: &HashMap<String, usize>,
    gaps: &TargetGaps,
) -> NameMap {
    NameMap::new(definitions, &gaps.relocated_names, |index, schema| match loads.get(&definitions[index].id) {
        Some(&load) => target_name(&work.loads[load].table),
        None => (target_schema(work, schema).into(), definitions[index].name.clone()),
    })
}

/// Marks the definitions to create. `is_present` returns whether the target has a top-level definition.
fn select_for_creation(
    work: &TargetWork,
    definitions: &Definitions,
    is_present: &dyn Fn(&Definition) -> bool,
) -> Vec<bool> {
    let has_root = |definition: &Definition| definitions.find(definitions.root(&definition.id)).is_some_and(is_present);
    // A run that adds rows to an existing schema creates only the views and functions that its tables need.
    let only_dependencies = work.options.mode.adds() && definitions.of_kind(DefinitionKind::Table).any(is_present);
    let is_wanted = |definition: &Definition| {
        let root = definitions.find(definitions.root(&definition.id)).unwrap_or(definition);
        !is_present(root) && (root.kind == DefinitionKind::Table || !(only_dependencies || root.is_auxiliary))
    };
    let mut selected: Vec<bool> = definitions.iter().map(is_wanted).collect();
    for (index, definition) in definitions.iter().enumerate() {
        // A new table gets a new sequence, even if the target has one with the same name.
        if definition.kind == DefinitionKind::Ownership && selected[index] {
            definitions.dependencies_of(index).for_each(|needed| selected[needed] = true);
        }
    }
    // An inbox uses the source's column types, so these are needed even if the target table exists.
    let table_needs = definitions.of_kind(DefinitionKind::Table).flat_map(|table| &table.needs);
    let column_needs = table_needs.filter(|need| need.for_column.is_some());
    for needed in column_needs.filter_map(|need| definitions.index_of(&need.on)) {
        selected[needed] |= !has_root(&definitions[needed]);
    }
    definitions.mark_dependencies_and_parts(&mut selected, |index| !has_root(&definitions[index]));
    selected
}

fn phases(definitions: &Definitions, creates: &[bool]) -> Vec<Option<Phase>> {
    let is_table = |index: usize| matches!(definitions[index].kind, DefinitionKind::Table | DefinitionKind::Partition);
    let needs = |index: usize, predicate: &dyn Fn(usize) -> bool| definitions.dependencies_of(index).any(predicate);
    // A function may read any table, so a definition that calls one is created after all rows are loaded.
    let calls = |index| {
        needs(index, &|needed| matches!(definitions[needed].kind, DefinitionKind::Function | DefinitionKind::Operator))
    };
    let earliest_phase = |index: usize| match definitions[index].kind {
        DefinitionKind::Check if definitions[index].is_unchecked || calls(index) && needs(index, &is_table) => {
            Phase::Commit
        }
        DefinitionKind::Schema | DefinitionKind::RowSecurity => Phase::Filled,
        kind if kind <= DefinitionKind::Check || kind == DefinitionKind::Setting => Phase::Start,
        kind if kind.is_index() && !calls(index) => Phase::Seal,
        DefinitionKind::ForeignKey if needs(index, &|needed| !creates[needed]) => Phase::Filled,
        DefinitionKind::ForeignKey => Phase::Link,
        _ => Phase::Commit,
    };
    let can_start =
        |index: usize| definitions[index].kind != DefinitionKind::Setting && earliest_phase(index) == Phase::Start;
    let mut is_in_start: Vec<bool> = (0..creates.len()).map(|index| creates[index] && can_start(index)).collect();
    definitions.mark_dependencies(&mut is_in_start, |index| creates[index]);
    let mut phases: Vec<Option<Phase>> = Vec::new();
    for (index, definition) in definitions.iter().enumerate() {
        let latest = definitions.dependencies_of(index).filter_map(|needed| *phases.get(needed)?).max();
        phases.push(match earliest_phase(index).max(latest.unwrap_or(Phase::Start)) {
            _ if is_in_start[index] => Some(Phase::Start),
            Phase::Link if definition.kind != DefinitionKind::ForeignKey => creates[index].then_some(Phase::Commit),
            phase => creates[index].then_some(phase),
        });
    }
    phases
}

impl SchemaPlan {
    pub fn new(
        work: Arc<TargetWork>,
        definitions: Definitions,
        loads: HashMap<String, usize>,
        gaps: TargetGaps,
        is_present: &dyn Fn(&Definition) -> bool,
    ) -> Self {
        let phases = phases(&definitions, &select_for_creation(&work, &definitions, is_present));
        let created = definitions.iter().zip(&phases).filter(|(_, phase)| phase.is_some());
        let schemas: BTreeSet<&str> = created.filter_map(|(definition, _)| definition.schema.as_deref()).collect();
        let staging: HashMap<&str, String> =
            schemas.iter().zip(1..).map(|(schema, n)| (*schema, format!("{STAGING}_{n}"))).collect();
        let published = published_names(&work, &definitions, &loads, &gaps);
        let staged = NameMap::new(&definitions, &gaps.relocated_names, |index, schema| {
            match (phases[index], &definitions[index]) {
                (Some(_), definition) if !gaps.is_unmovable(definition) => {
                    (staging[schema].clone(), definition.name.clone())
                }
                (_, definition) => published.name_of(&definition.id).cloned().unwrap_or_default(),
            }
        });
        let staging_schemas =
            schemas.iter().map(|schema| (staging[schema].clone(), target_schema(&work, schema).into())).collect();
        let mut tables = vec![0; work.loads.len()];
        loads.iter().for_each(|(id, &load)| tables[load] = definitions.index_of(id).unwrap_or_default());
        Self { work, definitions, phases, loads, tables, staging_schemas, staged, published, gaps }
    }

    /// The plan for an empty database, in which each object is created under its final name.
    pub fn unstaged(work: Arc<TargetWork>, definitions: Definitions, loads: HashMap<String, usize>) -> Self {
        let plan = Self::new(work, definitions, loads, TargetGaps::default(), &|_| false);
        let staged = published_names(&plan.work, &plan.definitions, &plan.loads, &plan.gaps);
        let staging_schemas = plan.work.options.schema.iter().map(|schema| (schema.clone(), schema.clone())).collect();
        Self { staged, staging_schemas, ..plan }
    }

    pub fn in_phase(&self, phase: Phase) -> impl Iterator<Item = &Definition> {
        self.definitions
            .iter()
            .zip(&self.phases)
            .filter(move |(_, planned_phase)| **planned_phase == Some(phase))
            .map(|(definition, _)| definition)
    }

    pub fn creates(&self, id: &str) -> bool {
        self.definitions.index_of(id).is_some_and(|index| self.phases[index].is_some())
    }

    /// The definitions that the run creates.
    pub fn created(&self) -> impl Iterator<Item = &Definition> {
        self.definitions.iter().filter(|definition| self.creates(&definition.id))
    }

    pub fn table(&self, load: usize) -> &Definition {
        &self.definitions[self.tables[load]]
    }

    pub fn is_new(&self, load: usize) -> bool {
        self.phases[self.tables[load]].is_some()
    }

    pub fn new_loads(&self) -> impl Iterator<Item = usize> {
        (0..self.tables.len()).filter(|&load| self.is_new(load))
    }

    /// The load that a table, or a part of a table such as an index, belongs to.
    pub fn load_of(&self, id: &str) -> Option<usize> {
        self.loads.get(self.definitions.root(id)).copied()
    }

    /// The table that stages a load's rows: the new table itself, or an inbox if the target table exists.
    pub fn staged_table(&self, load: usize) -> QualifiedName {
        let staged_name = self.staged.name_of(&self.table(load).id).filter(|_| self.is_new(load));
        staged_name.cloned().unwrap_or_else(|| (STAGING.into(), format!("inbox_{load}")))
    }

    /// A column's name in [`Self::staged_table`].
    pub fn staged_column_name<'a>(&self, load: usize, column: &'a veilflow_connectors::Column) -> &'a str {
        if self.table(load).shape.is_some() { column.defined_name() } else { &column.name }
    }

    /// A search path prefix that lets function bodies find the objects that are still staged.
    pub fn search_path(&self) -> String {
        let schemas = self.staging_schemas.iter().flat_map(|(staging, target_schema)| [staging, target_schema]);
        schemas.map(|name| literal(name) + ", ").collect()
    }

    /// The statements that create a definition in the staging schemas.
    pub fn statements(&self, definition: &Definition) -> Vec<String> {
        let mut statements = Vec::new();
        if let (DefinitionKind::Table | DefinitionKind::Partition, Some(load)) =
            (definition.kind, self.load_of(&definition.id))
        {
            statements.push(self.create_table(definition, &self.work.loads[load]));
        }
        statements.extend(definition.statements.iter().map(|sql| match definition.kind {
            _ if has_text_body(definition) => with_search_path(sql, &self.search_path()),
            DefinitionKind::ForeignKey => rename_parent_columns(sql, |column| {
                let parent = definition.needs.iter().find(|need| need.column.is_some() && !self.creates(&need.on))?;
                Some(self.work.loads[self.load_of(&parent.on)?].table.defined_as(column)?.name.clone())
            }),
            _ => sql.clone(),
        }));
        let mut statements: Vec<String> =
            statements.iter().map(|sql| self.staged.rewrite(Some(definition), sql)).collect();
        if let Some((position, name)) = definition.position.zip(self.staged.name_of(&definition.id)) {
            let name = literal(&quoted(name));
            statements.push(format!("SELECT setval({name}, {}, {})", position.value, position.is_used));
        }
        statements
    }

    /// The tables that a new table inherits from. With `are_new`, returns them only if all of them are new, and
    /// otherwise only if one already exists. An existing parent must not show the child's rows before the commit.
    pub fn parents(&self, child: &Definition, are_new: bool) -> Vec<&Definition> {
        let table = self.loads.get(&child.id).map(|&load| &self.work.loads[load].table);
        let find = |name| {
            let mut needed = child.needs.iter().filter_map(|need| self.loads.get(&need.on));
            needed.find(|&&load| self.work.loads[load].table.name == name).map(|&load| self.table(load))
        };
        let parents: Vec<&Definition> =
            table.iter().flat_map(|table| table.inherits.clone()).filter_map(find).collect();
        if parents.iter().all(|parent| self.creates(&parent.id)) == are_new { parents } else { Vec::new() }
    }

    fn create_table(&self, definition: &Definition, Load { table, .. }: &Load) -> String {
        let name =
            |relation: &Definition| quoted(&(relation.schema.clone().unwrap_or_default(), relation.name.clone()));
        let Some(shape) = &definition.shape else {
            let columns = table.columns.iter().map(|column| ddl::portable_column(column, &self.gaps)).joined(", ");
            return format!("CREATE TABLE {} ({columns})", name(definition));
        };
        let parents = self.parents(definition, true);
        let parent_column = |name: &str| {
            parents.iter().find_map(|parent| self.work.loads[self.load_of(&parent.id)?].table.defined_as(name))
        };
        let columns = shape.members.iter().filter_map(|member| {
            let column = table.defined_as(&member.name)?;
            let matches_parent = parent_column(&member.name).is_some_and(|other| other.nullable == column.nullable);
            (!(member.is_inherited && matches_parent)).then(|| ddl::native_column(column, member, &self.gaps))
        });
        let inherits = parents.iter().map(|parent| name(parent)).joined(", ");
        format!(
            "CREATE {}TABLE {} ({}){}{}",
            if shape.is_unlogged { "UNLOGGED " } else { "" },
            name(definition),
            columns.joined(", "),
            if inherits.is_empty() { inherits } else { format!(" INHERITS ({inherits})") },
            shape.tail
        )
    }

    /// The statement that creates the inbox for an existing table.
    pub fn create_inbox(&self, load: usize) -> String {
        let columns = self.work.loads[load].table.columns.iter().filter_map(|column| {
            let name = self.staged_column_name(load, column);
            let sql = ddl::column_with_type(name, &ddl::column_type(column), column, &self.gaps);
            match ddl::expression(column) {
                Some(_) if !self.can_generate(load, column) => None,
                Some(expression) => Some(format!("{sql} GENERATED ALWAYS AS ({expression}) STORED")),
                None => (!column.absent).then_some(sql),
            }
        });
        let columns = self.staged.rewrite(Some(self.table(load)), &columns.joined(", "));
        let name = quote(&self.staged_table(load).1);
        format!("CREATE UNLOGGED TABLE {STAGING}.{name} ({columns}) WITH (autovacuum_enabled = false)")
    }

    /// Whether the inbox has all the inputs of a generated column, and so can compute it.
    pub fn can_generate(&self, load: usize, column: &veilflow_connectors::Column) -> bool {
        let table = &self.work.loads[load].table;
        let has_values = |name: &String| table.column(name).is_some_and(|column| !column.absent);
        ddl::expression(column).is_some() && column.generated_from.iter().flatten().all(has_values)
    }
}
