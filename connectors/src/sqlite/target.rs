//! Looks at what a target file has, and says what stands in the way of a load.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use rusqlite::{Connection, OpenFlags, OptionalExtension};
use tokio::task::spawn_blocking;

use super::ddl::column_type;
use super::script::Script;
use super::staging::SqliteStaging;
use super::{SYSTEM, catalog, open, types};
use crate::disk::path_identity;
use crate::load::{TableState, decide};
use crate::sql::quote;
use crate::{
    Budget, Column, Concern, Demand, Endpoint, Load, Result, Source, Staging, Table, TableName, Target,
    TargetAbilities, Test, Type, Verdict, Work,
};

pub struct SqliteTarget {
    path: PathBuf,
    identity: String,
    budget: Budget,
}

impl SqliteTarget {
    pub fn new(path: PathBuf, budget: Budget) -> Self {
        Self { identity: path_identity(&path), path, budget }
    }
}

#[async_trait]
impl Target for SqliteTarget {
    fn abilities(&self) -> TargetAbilities {
        TargetAbilities {
            system: SYSTEM,
            is_database: true,
            enforces_keys: true,
            default_schema: "main",
            names_ignore_case: true,
            ..TargetAbilities::PLAIN
        }
    }

    fn identity(&self) -> &str {
        &self.identity
    }

    fn place_of(&self, table: &TableName) -> String {
        table.flat()
    }

    async fn open_copy(&self, _: &Work) -> Result<Arc<dyn Source>> {
        super::DatabaseFile(self.path.clone()).open_source(self.budget).await
    }

    fn name_in_copy(&self, table: &TableName) -> TableName {
        TableName::bare(table.flat())
    }

    async fn check(&self, work: &Arc<Work>) -> Result<Verdict> {
        let (path, work) = (self.path.clone(), work.clone());
        let survey = spawn_blocking(move || match path.exists() {
            true => Survey::of(&open(&path, OpenFlags::SQLITE_OPEN_READ_WRITE)?, &work)
                .map_err(|error| error.within(path.display())),
            false => Survey::of(&Connection::open_in_memory()?, &work),
        });
        survey.await?.map(|Survey { concerns, demands, .. }| Verdict { concerns, demands })
    }

    async fn prepare(&self, work: &Arc<Work>) -> Result<Arc<dyn Staging>> {
        let (path, work) = (self.path.clone(), work.clone());
        Ok(Arc::new(spawn_blocking(move || SqliteStaging::open(path, work)).await??))
    }
}

pub struct Survey {
    pub concerns: Vec<Concern>,
    demands: Vec<Demand>,
    pub script: Script,
    /// For each load, the table that the target has already.
    pub existing: Vec<Option<Table>>,
    /// All tables that refer to one of those.
    pub children: Vec<Table>,
}

impl Survey {
    pub fn of(connection: &Connection, work: &Work) -> Result<Self> {
        let taken: HashSet<String> = connection
            .prepare("SELECT lower(name) FROM sqlite_schema")?
            .query_map([], |row| row.get(0))?
            .collect::<Result<_, _>>()?;
        let tables = catalog::read(connection)?.tables;
        let by_name: HashMap<String, &Table> =
            tables.iter().map(|own| (own.name.name.to_ascii_lowercase(), own)).collect();
        let (mut concerns, mut existing, mut names) = (Vec::new(), Vec::new(), HashMap::new());
        for load in &work.loads {
            let name = load.table.name.flat().to_ascii_lowercase();
            concerns.extend(names.insert(name.clone(), &load.table.name).map(|other| {
                let message = format!("{other} and {} are one name to SQLite", load.table.name);
                Concern::error(message, "give one another name in `target.map`")
            }));
            let own = by_name.get(&name).filter(|own| !own.is_view).map(|own| own.spelled_as(&load.table));
            match &own {
                Some(own) => concerns.extend(conflicts(connection, work, load, own, taken.contains("_veilflow"))?),
                None if taken.contains(&name) => concerns.push(Concern::error(
                    format!("the target has a view or an index named {}", load.table.name),
                    "drop it, or give the table another name in `target.map`",
                )),
                None => {}
            }
            existing.push(own);
        }
        let filled: HashSet<&TableName> = existing.iter().flatten().map(|own| &own.name).collect();
        let is_checked = |own: &&Table| {
            own.foreign_keys.iter().any(|key| filled.contains(&key.parent) || filled.contains(&own.name))
        };
        let children = tables.iter().filter(is_checked).cloned().collect();
        let script = Script::new(work, taken)?;
        concerns.extend(script.warnings.clone());
        let loads = work.loads.iter().zip(&existing).enumerate();
        let demands =
            loads.filter_map(|(index, (load, own))| Some(demands(index, load, own.as_ref()?))).flatten().collect();
        Ok(Self { concerns, demands, script, existing, children })
    }
}

/// A REAL column rounds a whole number of over 53 bits.
fn demands(index: usize, load: &Load, existing: &Table) -> Vec<Demand> {
    let test = Type::signed(54);
    let demand = |(place, column): (usize, &Column)| {
        let own = existing
            .column_index(&column.name)
            .filter(|&own| matches!(existing.columns[own].ty, Type::Float { .. }))?;
        let message = format!("the target has {} as REAL, which would round some of its integers", existing.label(own));
        let otherwise = Concern::error(message, "declare the target's column as INTEGER");
        let may_round =
            matches!(column.ty, Type::Integer { .. } | Type::Decimal { scale: 0, .. }) && !test.holds(&column.ty);
        may_round.then(|| Demand { load: index, columns: vec![place], test: Test::Fit(test.clone()), otherwise })
    };
    load.carried().enumerate().filter_map(demand).collect()
}

fn conflicts(
    connection: &Connection,
    work: &Work,
    load: &Load,
    existing: &Table,
    has_ledger: bool,
) -> Result<Vec<Concern>> {
    let (mode, name) = (work.options.mode, &existing.name.name);
    let holds_rows =
        connection.query_row(&format!("SELECT EXISTS (SELECT 1 FROM {})", quote(name)), [], |row| row.get(0))?;
    let fills_itself = |column: &Column| {
        column.counts_up || column.generated_from.is_some() || column.native.iter().any(|own| own.default.is_some())
    };
    let query = "SELECT key_fingerprint FROM _veilflow WHERE table_name = ?";
    let mask_record = match has_ledger {
        true => connection.query_row(query, [name], |row| row.get(0)).optional()?.flatten(),
        false => None,
    };
    let mut concerns = decide(work, load, &existing.name, TableState::of_table(holds_rows, mask_record)).concerns;
    concerns
        .extend(load.conflicts_with(existing, mode, holds_rows, |column| !column.nullable && !fills_itself(column)));
    for column in load.table.columns.iter().filter(|column| !column.absent) {
        let Some(index) =
            existing.column_index(&column.name).filter(|&own| existing.columns[own].generated_from.is_none())
        else {
            continue;
        };
        let (own, wanted, label) = (column_type(&existing.columns[index]), column_type(column), existing.label(index));
        if load.position(&column.name).is_none() {
            let message = format!("the source generates {label}, and the target does not");
            concerns.push(Concern::error(message, "make it a generated column there, or exclude it"));
        } else if !own.is_empty() && types::keeps_text(&own) != types::keeps_text(&wanted) {
            concerns.push(Concern::error(
                format!("the target has {label} as {own}, which would change values of type {wanted}"),
                "declare the target's column with that type, or drop the target's table",
            ));
        }
    }
    Ok(concerns)
}
