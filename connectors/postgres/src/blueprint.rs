//! Decides which definitions a run creates, in which schema they wait, and when.
//!
//! All is made in private schemas under the source's own names, and gets its place and its name in the commit.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use veilflow_connectors::sql::{literal, quote};
use veilflow_connectors::{Definition, Definitions, Kind, Load, Table, Work};

use crate::ddl::{
    Gaps, {self},
};
use crate::names::{Names, Place, has_text_body, quoted, with_parent_columns, with_search_path};
use crate::{STAGING, schema_of};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Phase {
    /// Before any row.
    Start,
    /// When its table has all its rows.
    Seal,
    /// A foreign key between new tables.
    Link,
    /// In the commit, before any table of the target's is locked.
    Commit,
    /// In the commit, when the target's own tables are filled.
    Filled,
}

pub struct Blueprint {
    pub work: Arc<Work>,
    pub definitions: Definitions,
    /// `None` for what the target has already, or does not need.
    pub phases: Vec<Option<Phase>>,
    /// The load of each table's definition.
    pub loads: HashMap<String, usize>,
    /// The definition of each load.
    pub tables: Vec<usize>,
    /// Each staging schema, and where its contents go.
    pub homes: Vec<(String, String)>,
    pub staged: Names,
    pub published: Names,
    pub gaps: Gaps,
}

pub fn destination<'a>(work: &'a Work, schema: &'a str) -> &'a str {
    work.options.schema.as_deref().unwrap_or(schema)
}

pub fn place_of(table: &Table) -> Place {
    (schema_of(&table.name).into(), table.name.name.clone())
}

/// Where each definition is once the run has committed.
pub fn published_names(work: &Work, definitions: &Definitions, loads: &HashMap<String, usize>) -> Names {
    Names::new(definitions, |index, schema| match loads.get(&definitions[index].id) {
        Some(&load) => place_of(&work.loads[load].table),
        None => (destination(work, schema).into(), definitions[index].name.clone()),
    })
}

/// `is_present` says whether the target has a free-standing definition.
fn to_create(work: &Work, definitions: &Definitions, is_present: &dyn Fn(&Definition) -> bool) -> Vec<bool> {
    let has_root = |definition: &Definition| definitions.find(definitions.root(&definition.id)).is_some_and(is_present);
    // Adding rows to a schema that is there is no reason to add views and functions to it.
    let only_needs = work.options.mode.adds()
        && definitions.iter().any(|definition| definition.kind == Kind::Table && is_present(definition));
    let is_wanted = |definition: &Definition| {
        let root = definitions.find(definitions.root(&definition.id)).unwrap_or(definition);
        !is_present(root) && (root.kind == Kind::Table || !(only_needs || root.is_auxiliary))
    };
    let mut marks: Vec<bool> = definitions.iter().map(is_wanted).collect();
    for (index, definition) in definitions.iter().enumerate() {
        // A new table gets a sequence of its own, even if the name is taken.
        let is_owning = definition.kind == Kind::Ownership && marks[index];
        definitions.needed_by(index).filter(|_| is_owning).for_each(|needed| marks[needed] = true);
    }
    // The rows for a table that is there wait in one that has the source's types.
    let column_needs =
        definitions.iter().filter(|definition| definition.kind == Kind::Table).flat_map(|table| &table.needs);
    for needed in
        column_needs.filter(|need| need.for_column.is_some()).filter_map(|need| definitions.index_of(&need.on))
    {
        marks[needed] |= !has_root(&definitions[needed]);
    }
    definitions.add_needed_whole(&mut marks, |index| !has_root(&definitions[index]));
    marks
}

fn phases(definitions: &Definitions, creates: &[bool]) -> Vec<Option<Phase>> {
    let is_table = |index: usize| matches!(definitions[index].kind, Kind::Table | Kind::Partition);
    let needs = |index: usize, is: &dyn Fn(usize) -> bool| definitions.needed_by(index).any(is);
    // A function may read any table, so whatever calls one waits for all rows.
    let calls = |index| needs(index, &|needed| matches!(definitions[needed].kind, Kind::Function | Kind::Operator));
    let own_phase = |index: usize| match &definitions[index] {
        definition
            if definition.kind == Kind::Check
                && (definition.is_unchecked || calls(index) && needs(index, &is_table)) =>
        {
            Phase::Commit
        }
        definition if definition.kind == Kind::Schema => Phase::Filled,
        definition if definition.kind <= Kind::Check || definition.kind == Kind::Setting => Phase::Start,
        definition if definition.kind.is_index() && !calls(index) => Phase::Seal,
        definition if definition.kind == Kind::ForeignKey && needs(index, &|needed| !creates[needed]) => Phase::Filled,
        definition if definition.kind == Kind::ForeignKey => Phase::Link,
        definition if definition.kind == Kind::RowSecurity => Phase::Filled,
        _ => Phase::Commit,
    };
    let mut is_first: Vec<bool> = (0..creates.len())
        .map(|index| creates[index] && definitions[index].kind != Kind::Setting && own_phase(index) == Phase::Start)
        .collect();
    definitions.add_needed(&mut is_first, |index| creates[index]);
    let mut phases: Vec<Option<Phase>> = Vec::new();
    for (index, definition) in definitions.iter().enumerate() {
        let latest = definitions.needed_by(index).filter_map(|needed| *phases.get(needed)?).max();
        phases.push(match own_phase(index).max(latest.unwrap_or(Phase::Start)) {
            _ if is_first[index] => Some(Phase::Start),
            Phase::Link if definition.kind != Kind::ForeignKey => creates[index].then_some(Phase::Commit),
            phase => creates[index].then_some(phase),
        });
    }
    phases
}

impl Blueprint {
    pub fn new(
        work: Arc<Work>,
        definitions: Definitions,
        loads: HashMap<String, usize>,
        gaps: Gaps,
        is_present: &dyn Fn(&Definition) -> bool,
    ) -> Self {
        let phases = phases(&definitions, &to_create(&work, &definitions, is_present));
        let created = definitions.iter().zip(&phases).filter(|(_, phase)| phase.is_some());
        let schemas: BTreeSet<&str> = created.filter_map(|(definition, _)| definition.schema.as_deref()).collect();
        let staging: HashMap<&str, String> =
            schemas.iter().zip(1..).map(|(schema, n)| (*schema, format!("{STAGING}_{n}"))).collect();
        let published = published_names(&work, &definitions, &loads);
        let staged = Names::new(&definitions, |index, schema| match (phases[index], &definitions[index]) {
            (Some(_), definition) if !gaps.pins(definition) => (staging[schema].clone(), definition.name.clone()),
            (_, definition) => published.place_of(&definition.id).cloned().unwrap_or_default(),
        });
        let homes = schemas.iter().map(|schema| (staging[schema].clone(), destination(&work, schema).into())).collect();
        let mut tables = vec![0; work.loads.len()];
        loads.iter().for_each(|(id, &load)| tables[load] = definitions.index_of(id).unwrap_or_default());
        Self { work, definitions, phases, loads, tables, homes, staged, published, gaps }
    }

    pub fn of_phase(&self, phase: Phase) -> impl Iterator<Item = &Definition> {
        self.definitions
            .iter()
            .zip(&self.phases)
            .filter(move |(_, planned_phase)| **planned_phase == Some(phase))
            .map(|(definition, _)| definition)
    }

    pub fn creates(&self, id: &str) -> bool {
        self.definitions.index_of(id).is_some_and(|index| self.phases[index].is_some())
    }

    pub fn table(&self, load: usize) -> &Definition {
        &self.definitions[self.tables[load]]
    }

    pub fn is_new(&self, load: usize) -> bool {
        self.phases[self.tables[load]].is_some()
    }

    /// The load that a table, or a part of one, belongs to.
    pub fn load_of(&self, id: &str) -> Option<usize> {
        self.loads.get(self.definitions.root(id)).copied()
    }

    /// Where a load's rows wait: in the new table itself, or else in an inbox.
    pub fn holder(&self, load: usize) -> Place {
        let staged_place = self.staged.place_of(&self.table(load).id).filter(|_| self.is_new(load));
        staged_place.cloned().unwrap_or_else(|| (STAGING.into(), format!("inbox_{load}")))
    }

    /// A column's name there.
    pub fn held_name<'a>(&self, load: usize, column: &'a veilflow_connectors::Column) -> &'a str {
        if self.table(load).shape.is_some() { column.defined_name() } else { &column.name }
    }

    /// Lets the bodies of functions find what is still staged.
    pub fn search_path(&self) -> String {
        self.homes
            .iter()
            .flat_map(|(staging, destination)| [staging, destination])
            .map(|name| literal(name) + ", ")
            .collect()
    }

    /// The statements that make a definition in the staging schemas.
    pub fn statements(&self, definition: &Definition) -> Vec<String> {
        let mut statements = Vec::new();
        if let (Kind::Table | Kind::Partition, Some(load)) = (definition.kind, self.load_of(&definition.id)) {
            statements.push(self.create_table(definition, &self.work.loads[load]));
        }
        statements.extend(definition.statements.iter().map(|sql| match definition.kind {
            _ if has_text_body(definition) => with_search_path(sql, &self.search_path()),
            Kind::ForeignKey => with_parent_columns(sql, |column| {
                let parent = definition.needs.iter().find(|need| need.column.is_some() && !self.creates(&need.on))?;
                Some(self.work.loads[self.load_of(&parent.on)?].table.defined_as(column)?.name.clone())
            }),
            _ => sql.clone(),
        }));
        let mut statements: Vec<String> =
            statements.iter().map(|sql| self.staged.rewrite(Some(definition), sql)).collect();
        if let Some((position, place)) = definition.position.zip(self.staged.place_of(&definition.id)) {
            statements.push(format!(
                "SELECT setval({}, {}, {})",
                literal(&quoted(place)),
                position.value,
                position.is_used
            ));
        }
        statements
    }

    /// The tables that a new one inherits from. Those that are not new too must not see its rows before the commit.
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
            let columns: Vec<String> =
                table.columns.iter().map(|column| ddl::portable_column(column, &self.gaps)).collect();
            return format!("CREATE TABLE {} ({})", name(definition), columns.join(", "));
        };
        let parents = self.parents(definition, true);
        let parent_column = |name: &str| {
            parents.iter().find_map(|parent| self.work.loads[self.load_of(&parent.id)?].table.defined_as(name))
        };
        let columns = shape.members.iter().filter_map(|member| {
            let column = table.defined_as(&member.name)?;
            let is_like_parents = parent_column(&member.name).is_some_and(|other| other.nullable == column.nullable);
            (!(member.is_inherited && is_like_parents)).then(|| ddl::native_column(column, member, &self.gaps))
        });
        let inherits = parents.iter().map(|parent| name(parent)).collect::<Vec<_>>().join(", ");
        format!(
            "CREATE {}TABLE {} ({}){}{}",
            if shape.is_unlogged { "UNLOGGED " } else { "" },
            name(definition),
            columns.collect::<Vec<_>>().join(", "),
            if inherits.is_empty() { inherits } else { format!(" INHERITS ({inherits})") },
            shape.tail
        )
    }

    /// The table in which the rows wait for one that the target has.
    pub fn create_inbox(&self, load: usize) -> String {
        let columns = self.work.loads[load].table.columns.iter().filter_map(|column| {
            let sql = ddl::typed(self.held_name(load, column), &ddl::column_type(column), column, &self.gaps);
            match ddl::expression(column) {
                Some(_) if !self.computes(load, column) => None,
                Some(expression) => Some(format!("{sql} GENERATED ALWAYS AS ({expression}) STORED")),
                None => (!column.absent).then_some(sql),
            }
        });
        let columns = self.staged.rewrite(Some(self.table(load)), &columns.collect::<Vec<_>>().join(", "));
        let name = quote(&self.holder(load).1);
        format!("CREATE UNLOGGED TABLE {STAGING}.{name} ({columns}) WITH (autovacuum_enabled = false)")
    }

    /// Whether an inbox can work out a generated column.
    pub fn computes(&self, load: usize, column: &veilflow_connectors::Column) -> bool {
        let table = &self.work.loads[load].table;
        let has_values = |name: &String| table.column_index(name).is_some_and(|index| !table.columns[index].absent);
        ddl::expression(column).is_some() && column.generated_from.iter().flatten().all(has_values)
    }
}
