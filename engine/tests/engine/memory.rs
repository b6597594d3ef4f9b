//! A toy connector for `memory:NAME`, which keeps its tables in this process. It uses only the core's public API.

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::sync::{Arc, LazyLock, Mutex};

use arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use arrow::util::display::array_value_to_string;
use async_trait::async_trait;
use futures::{StreamExt, TryStreamExt};
use veilflow_connectors::error::fail_on_blocking;
use veilflow_connectors::load::{
    Action, Inspection, Placement, TableByTable, TableState, commit_table_by_table, decide,
};
use veilflow_connectors::{
    Batches, Budget, Catalog, Chunk, ChunkRange, Column, CommitOutcome, Connector, ConnectorOption, Definitions,
    Endpoint, Error, OptionValueKind, Receipt, Result, Scan, Source, SourceCapabilities, Staging, Table, TableName,
    Target, TargetCapabilities, TargetCheck, TargetWork, Type,
};

veilflow_connectors::register! {
    Connector {
        title: "Memory",
        schemes: &["memory"],
        options: &[ConnectorOption::of_source("hide", OptionValueKind::List, "Tables to leave out of the catalog.")],
        parse: |url, _| Ok(Box::new(Database::at(url))),
        ..Connector::SERVER
    }
}

#[derive(Clone)]
struct StoredTable {
    table: Table,
    batches: Vec<RecordBatch>,
    mask_record: Option<String>,
}

type Tables = BTreeMap<TableName, StoredTable>;

#[derive(Clone)]
pub struct Database {
    url: String,
    hidden: Vec<String>,
    tables: Arc<Mutex<Tables>>,
}

impl Database {
    pub fn at(url: &str) -> Self {
        static DATABASES: LazyLock<Mutex<HashMap<String, Arc<Mutex<Tables>>>>> = LazyLock::new(Mutex::default);
        let tables = DATABASES.lock().unwrap().entry(url.into()).or_default().clone();
        Self { url: url.into(), hidden: Vec::new(), tables }
    }

    /// Adds a table with the columns `id`, `email` and `plan`, and one chunk for each id.
    pub fn with_people(self, name: &str, ids: &[i64]) -> Self {
        let person = |&id: &i64| {
            let text = |text: &str| Arc::new(StringArray::from(vec![text])) as ArrayRef;
            let email = text(&format!("person{id}@example.org"));
            let columns = [("id", Arc::new(Int64Array::from(vec![id])) as _), ("email", email), ("plan", text("free"))];
            RecordBatch::try_from_iter(columns).unwrap()
        };
        let columns = [("id", Type::signed(64)), ("email", Type::TEXT), ("plan", Type::TEXT)];
        let columns = columns.map(|(name, ty)| Column::new(name, ty)).into();
        let table = Table { name: TableName::bare(name), columns, ..Table::default() };
        let stored = StoredTable { table, batches: ids.iter().map(person).collect(), mask_record: None };
        self.tables.lock().unwrap().insert(TableName::bare(name), stored);
        self
    }

    pub fn table_names(&self) -> Vec<String> {
        self.tables.lock().unwrap().keys().map(TableName::flat).collect()
    }

    /// A column's values as text, sorted.
    pub fn values(&self, table: &str, column: &str) -> Vec<String> {
        let mut values = Vec::new();
        for batch in &self.tables.lock().unwrap()[&TableName::bare(table)].batches {
            values.extend((0..batch.num_rows()).map(|row| array_value_to_string(&batch[column], row).unwrap()));
        }
        values.sort();
        values
    }

    fn snapshot(&self) -> Arc<dyn Source> {
        let mut tables = self.tables.lock().unwrap().clone();
        tables.retain(|name, _| !self.hidden.contains(&name.name));
        let catalog =
            Catalog { tables: tables.values().map(|stored| stored.table.clone()).collect(), ..Catalog::default() };
        Arc::new(Snapshot { url: self.url.clone(), catalog, tables })
    }

    fn inspect(&self, work: &TargetWork) -> Inspection<()> {
        let tables = self.tables.lock().unwrap();
        let mut inspection = Inspection::default();
        for load in &work.loads {
            let state = tables.get(&load.table.name).map_or(TableState::Missing, |stored| {
                TableState::of_table(!stored.batches.is_empty(), stored.mask_record.clone())
            });
            let decision = decide(work, load, &load.table.name, state);
            let (action, mask_record) = (decision.action, decision.mask_record);
            inspection.0.push(Placement { load: load.clone(), action, mask_record, system_plan: () });
            inspection.1.extend(decision.diagnostics);
        }
        inspection
    }
}

impl fmt::Display for Database {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.url)
    }
}

#[async_trait]
impl Endpoint for Database {
    fn set(&mut self, _key: &str, values: &[String]) -> Result<()> {
        self.hidden = values.into();
        Ok(())
    }

    async fn open_source(&self, _: Budget) -> Result<Arc<dyn Source>> {
        Ok(self.snapshot())
    }

    async fn open_target(&self, _: Budget) -> Result<Arc<dyn Target>> {
        Ok(Arc::new(self.clone()))
    }
}

struct Snapshot {
    url: String,
    catalog: Catalog,
    tables: Tables,
}

#[async_trait]
impl Source for Snapshot {
    fn capabilities(&self) -> SourceCapabilities {
        SourceCapabilities { system: "memory", loose_types: false, verbatim_in_blocks: false }
    }

    fn identity(&self) -> &str {
        &self.url
    }

    fn catalog(&self) -> &Catalog {
        &self.catalog
    }

    async fn definitions(&self) -> Result<Definitions> {
        Ok(Definitions::default())
    }

    async fn chunks(&self, table: &Table) -> Result<Vec<Chunk>> {
        let spans = 0..self.tables[&table.name].batches.len().max(1);
        Ok(spans.map(|span| Chunk { part: ChunkRange::Span(span), estimated_rows: 1 }).collect())
    }

    async fn read(&self, scan: &Scan, chunk: &Chunk) -> Result<Batches> {
        let schema = scan.extended(scan.with_ids.then_some(Type::signed(64))).schema;
        let mut batches = Vec::new();
        let mut next_id = 0;
        for (span, batch) in self.tables[&scan.table.name].batches.iter().enumerate() {
            let ids = next_id..next_id + batch.num_rows() as i64;
            next_id = ids.end;
            if matches!(chunk.part, ChunkRange::Sample | ChunkRange::Whole) || chunk.part == ChunkRange::Span(span) {
                let mut columns: Vec<_> =
                    scan.schema.fields().iter().map(|field| batch[field.name()].clone()).collect();
                columns.extend(scan.with_ids.then(|| Arc::new(Int64Array::from_iter_values(ids)) as ArrayRef));
                batches.push(RecordBatch::try_new(schema.clone(), columns).map_err(Error::internal));
            }
        }
        Ok(futures::stream::iter(batches).boxed())
    }
}

#[async_trait]
impl Target for Database {
    fn capabilities(&self) -> TargetCapabilities {
        TargetCapabilities { system: "memory", writers: 2, ..TargetCapabilities::PLAIN }
    }

    fn identity(&self) -> &str {
        &self.url
    }

    fn table_location(&self, table: &TableName) -> String {
        table.flat()
    }

    async fn open_copy(&self, _: &TargetWork) -> Result<Arc<dyn Source>> {
        Ok(self.snapshot())
    }

    async fn check(&self, work: &Arc<TargetWork>) -> Result<TargetCheck> {
        Ok(TargetCheck { diagnostics: self.inspect(work).1, ..TargetCheck::default() })
    }

    async fn prepare(&self, work: &Arc<TargetWork>) -> Result<Arc<dyn Staging>> {
        let (placements, diagnostics) = self.inspect(work);
        fail_on_blocking(diagnostics)?;
        Ok(Arc::new(StagedRun { database: self.clone(), work: work.clone(), placements, chunks: Mutex::default() }))
    }
}

struct StagedRun {
    database: Database,
    work: Arc<TargetWork>,
    placements: Vec<Placement<()>>,
    /// By the numbers of the load and the chunk.
    chunks: Mutex<BTreeMap<(usize, usize), Vec<RecordBatch>>>,
}

#[async_trait]
impl Staging for StagedRun {
    async fn write_chunk(&self, load: usize, chunk: usize, _mark: &str, batches: Batches) -> Result<Receipt> {
        let batches: Vec<RecordBatch> = batches.try_collect().await?;
        let receipt = Receipt::of(batches.iter().map(|batch| batch.num_rows() as u64).sum());
        self.chunks.lock().unwrap().insert((load, chunk), batches);
        Ok(receipt)
    }

    async fn commit(&self, receipts: &[Vec<Receipt>]) -> Result<CommitOutcome> {
        commit_table_by_table(self, &self.placements, self.work.options.mode, receipts).await
    }

    async fn abort(&self, _keeps_chunks: bool) -> Result<()> {
        self.chunks.lock().unwrap().clear();
        Ok(())
    }
}

#[async_trait]
impl TableByTable for StagedRun {
    type SystemPlan = ();

    async fn confirm_lock(&self) -> Result<()> {
        Ok(())
    }

    async fn inspect(&self) -> Result<Inspection<()>> {
        Ok(self.database.inspect(&self.work))
    }

    async fn create(&self, _: usize, placement: &Placement<()>) -> Result<()> {
        let stored = StoredTable { table: placement.load.table.clone(), batches: Vec::new(), mask_record: None };
        self.database.tables.lock().unwrap().insert(stored.table.name.clone(), stored);
        Ok(())
    }

    async fn fill(&self, index: usize, placement: &Placement<()>) -> Result<u64> {
        let mut tables = self.database.tables.lock().unwrap();
        let stored = tables.get_mut(&placement.load.table.name).unwrap();
        match placement.action {
            Action::Replace => stored.batches.clear(),
            Action::Create | Action::Add => {}
        }
        let chunks = self.chunks.lock().unwrap();
        stored.batches.extend(chunks.range((index, 0)..(index + 1, 0)).flat_map(|(_, batches)| batches.clone()));
        stored.mask_record = placement.mask_record.clone();
        Ok(0)
    }

    async fn undo_create(&self, _: usize, placement: &Placement<()>) -> Result<()> {
        self.database.tables.lock().unwrap().remove(&placement.load.table.name);
        Ok(())
    }
}
