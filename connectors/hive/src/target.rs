//! Inspects a target database, and plans how to write each table.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use veilflow_connectors::load::{Action, Decision, Inspection, Placement, TableState, decide};
use veilflow_connectors::recast::recast_load;
use veilflow_connectors::{
    Budget, Column, Diagnostic, Endpoint, Error, LakeTarget, Load, Mode, Result, Source, Staging, Table, TableName,
    Target, TargetCapabilities, TargetCheck, TargetWork, Type,
};
use veilflow_files::{Format, StoreLocation};
use veilflow_sql::{CurrentDatabase, Pool, Session, open};

use crate::describe::{self, TableDescription};
use crate::session::{HIVE, is_type_of};
use crate::staging::HiveStaging;
use crate::{SYSTEM, Server};

#[derive(Clone)]
pub struct HiveTarget {
    server: Server,
    pub pool: Arc<Pool>,
    identity: String,
    /// A folder that both this machine and the server can access.
    pub warehouse: StoreLocation,
    /// The URL by which the server knows that folder.
    pub warehouse_location: String,
    pub budget: Budget,
    /// The control tables that are known to exist.
    pub control_tables: Arc<Mutex<HashSet<String>>>,
}

#[derive(Clone)]
pub struct TablePlan {
    pub name: String,
    pub existing: Option<TableDescription>,
    /// The columns by which new rows are matched with existing rows.
    pub merge_key: Vec<String>,
}

impl HiveTarget {
    pub(crate) async fn open(server: Server, budget: Budget) -> Result<Self> {
        let driver = server.clone();
        let database = HIVE.quote(&server.address.path);
        let pool = Pool::on_demand(1, move || open(&driver));
        let describe = pool.run(move |session| {
            let identity = CurrentDatabase::of(session)?.identity;
            Ok((identity, session.texts(&format!("DESCRIBE DATABASE {database}"), 3)?.concat()))
        });
        let (identity, description) = describe.await?;
        let location =
            server.address.option("warehouse").or(description.get(2).map(String::as_str)).unwrap_or_default();
        let warehouse = server.parse_location(location).ok_or_else(|| {
            let help = "add `?warehouse=` with a shared folder, or a folder in an object store, \
                        that both this machine and the server can access";
            Error::new(format!("the database's folder {location} cannot be written from here"), help)
        })?;
        let warehouse_location = match warehouse {
            StoreLocation::Local(_) => format!("file://{}", warehouse.identity()),
            StoreLocation::Cloud { .. } => warehouse.to_string(),
        };
        Ok(Self { server, pool, identity, warehouse, warehouse_location, budget, control_tables: Arc::default() })
    }

    pub async fn inspect(&self, work: &Arc<TargetWork>) -> Result<Inspection<TablePlan>> {
        let work = work.clone();
        let database = self.server.address.path.clone();
        let inspection = self.pool.run(move |session| {
            let tables = describe::tables(session)?;
            let mut diagnostics = Vec::new();
            let placements = work.loads.iter().map(|load| plan_table(session, &work, load, &tables, &mut diagnostics));
            let placements = placements.collect::<Result<Vec<_>>>()?;
            if placements.iter().any(|placement| placement.action != Action::Create) {
                diagnostics.push(Diagnostic::no_transaction("Hive's tables and partitions"));
            }
            if work.options.schema.iter().any(|schema| !schema.eq_ignore_ascii_case(&database)) {
                diagnostics.push(Diagnostic::error(
                    "`schema` cannot be honoured, because a Hive target is the single database in its URL",
                    "name the database in the URL",
                ));
            }
            Ok((placements, diagnostics))
        });
        inspection.await
    }
}

/// Joins the schema and the name with `_`, because Hive treats a dot as the end of a database name.
fn name_in_hive(table: &TableName) -> String {
    table.schema.iter().chain([&table.name]).cloned().collect::<Vec<_>>().join("_")
}

fn plan_table(
    session: &mut dyn Session,
    work: &TargetWork,
    load: &Load,
    tables: &[String],
    diagnostics: &mut Vec<Diagnostic>,
) -> Result<Placement<TablePlan>> {
    let mode = work.options.mode;
    let mut load = recast_load(load, |column| Format::Delta.storage_type(&column.ty));
    let source_shape = load.table.definition.as_ref().and_then(|id| work.definitions.find(id)?.shape.as_ref());
    if let Some(shape) = source_shape.filter(|_| load.partition_by.is_empty()) {
        load.partition_by =
            shape.partition_key.iter().filter_map(|name| load.position(&load.table.defined_as(name)?.name)).collect();
    }
    load.table.foreign_keys.iter_mut().for_each(|key| key.parent = TableName::bare(name_in_hive(&key.parent)));
    load.table.name = TableName::bare(name_in_hive(&load.table.name));
    let name = load.table.name.name.to_lowercase();
    let mut details = TablePlan { name, existing: None, merge_key: Vec::new() };
    let state = match tables.contains(&details.name) {
        true => fit_to_existing_table(session, &mut load, mode, &mut details, diagnostics)?,
        false => TableState::Missing,
    };
    let Decision { action, mask_record, diagnostics: refusals } = decide(work, &load, &details.name, state);
    diagnostics.extend(refusals);
    Ok(Placement { load, action, mask_record, system_plan: details })
}

/// Adapts a load and its plan to the existing table, and reports where they conflict.
fn fit_to_existing_table(
    session: &mut dyn Session,
    load: &mut Load,
    mode: Mode,
    plan: &mut TablePlan,
    diagnostics: &mut Vec<Diagnostic>,
) -> Result<TableState> {
    let existing = TableDescription::of(session, &plan.name)?;
    if existing.is_view() {
        return Ok(TableState::View);
    }
    let holds_rows = session.has_any_row(&HIVE.quote(&plan.name))?;
    let columns =
        existing.columns.iter().map(|(name, ty)| Column::new(name, HIVE.parse_native_type(ty).neutral())).collect();
    let target_table =
        Table { name: load.table.name.clone(), columns, ..Table::default() }.with_column_case_of(&load.table);
    diagnostics.extend(load.conflicts_with(&target_table, mode, holds_rows, |column| {
        existing.partition_by.contains(&column.name.to_lowercase())
    }));
    // Hive truncates a value that its column cannot hold, or replaces it with NULL.
    for source_column in load.carried() {
        let Some(index) = target_table.column_index(&source_column.name) else { continue };
        let (_, ty) = &existing.columns[index];
        if !is_type_of(ty, &source_column.ty)
            && (source_column.ty == Type::Json || !HIVE.parse_native_type(ty).neutral().holds(&source_column.ty))
        {
            let message = format!(
                "the target has {} as {ty}, which would change values of type {}",
                load.table.name.label(&source_column.name),
                source_column.ty
            );
            diagnostics.push(Diagnostic::error(message, "alter the target's column, or drop its table"));
        }
    }
    load.partition_by = existing
        .partition_by
        .iter()
        .filter_map(|name| load.carried().position(|column| column.name.to_lowercase() == *name))
        .collect();
    let mask_record = existing.kept().and_then(|kept| kept.key_fingerprint);
    plan.merge_key = load.matching_key(&target_table, mode).filter(|_| mode.adds()).unwrap_or_default();
    plan.existing = Some(existing);
    Ok(TableState::of_table(holds_rows, mask_record))
}

#[async_trait]
impl Target for HiveTarget {
    fn capabilities(&self) -> TargetCapabilities {
        TargetCapabilities {
            system: SYSTEM,
            writers: self.budget.workers(),
            max_name_bytes: HIVE.max_name_bytes,
            names_ignore_case: true,
            has_partitions: true,
            compressions: &["snappy", "gzip", "zstd", "none"],
            ..TargetCapabilities::PLAIN
        }
    }

    fn identity(&self) -> &str {
        &self.identity
    }

    fn table_location(&self, table: &TableName) -> String {
        name_in_hive(table).to_lowercase()
    }

    async fn open_copy(&self, _: &TargetWork) -> Result<Arc<dyn Source>> {
        self.server.open_source(self.budget).await
    }

    fn name_in_copy(&self, table: &TableName) -> TableName {
        TableName::bare(name_in_hive(table))
    }

    fn lake(&self) -> Option<&dyn LakeTarget> {
        Some(self)
    }

    async fn check(&self, work: &Arc<TargetWork>) -> Result<TargetCheck> {
        Ok(self.inspect(work).await?.1.into())
    }

    async fn prepare(&self, work: &Arc<TargetWork>) -> Result<Arc<dyn Staging>> {
        Ok(Arc::new(HiveStaging::open(self.clone(), work.clone()).await?))
    }
}
