//! Reads ranges of `_id` (spans) in parallel, all at the same cluster time.

use std::collections::HashMap;

use async_trait::async_trait;
use futures::{StreamExt, TryStreamExt, stream};
use mongodb::bson::{Bson, Document, RawDocumentBuf, Timestamp, doc};
use mongodb::options::{FindOptions, Hint, SessionOptions};
use mongodb::{ClientSession, Database};
use tokio::sync::OnceCell;
use veilflow_connectors::rows::id_of_key;
use veilflow_connectors::table_metadata::LEDGER;
use veilflow_connectors::{
    Batches, Budget, Catalog, Chunk, ChunkRange, Definitions, Diagnostic, Error, Result, SAMPLE_ROWS, Scan, Source,
    SourceCapabilities, Table, TableName, Type,
};

use crate::documents::DocumentReader;
use crate::{Connection, SYSTEM, bson_error, catalog, driver_error};

const MIN_CHUNK_ROWS: u64 = 50_000;

pub struct MongoSource {
    pub(crate) database: Database,
    identity: String,
    snapshot: Option<Timestamp>,
    catalog: Catalog,
    definitions: Definitions,
    /// For each collection with an index on `_id`: its estimated number of documents, and the ids that bound its spans.
    spans: HashMap<TableName, OnceCell<(u64, Vec<Bson>)>>,
    budget: Budget,
}

impl MongoSource {
    pub(crate) async fn open(
        Connection { database, hello, identity }: Connection,
        wants_snapshot: bool,
        budget: Budget,
    ) -> Result<Self> {
        let snapshot = hello.get_timestamp("operationTime").ok().filter(|_| wants_snapshot);
        let mut catalog = Catalog { default_schema: Some(database.name().into()), ..Catalog::default() };
        if snapshot.is_none() {
            let help = "a replica set has snapshots";
            catalog.diagnostics.push(Diagnostic::no_snapshot("MongoDB, as it is set up,", help));
        }
        let mut source = Self {
            database,
            identity,
            snapshot,
            catalog,
            definitions: Definitions::default(),
            spans: HashMap::new(),
            budget,
        };
        let mut kept = catalog::read_ledger(&source.database).await?;
        let mut definitions = Vec::new();
        let collections = catalog::collections(&source.database).await?;
        for collection in collections.iter().filter(|collection| !collection.name.starts_with(LEDGER)) {
            let name = TableName::bare(&collection.name);
            let has_id_index = collection.kind == "collection" && !collection.options.contains_key("clusteredIndex");
            if has_id_index {
                source.spans.insert(name.clone(), OnceCell::new());
            }
            match catalog::describe(&source, collection, kept.remove(&collection.name)).await {
                Ok((table, collection_definitions)) => {
                    source.catalog.tables.push(table);
                    definitions.extend(collection_definitions);
                }
                Err(error) => {
                    let is_view = collection.kind == "view";
                    let unreadable_reason = Some(error.within(&name).into());
                    source.catalog.tables.push(Table { name, is_view, unreadable_reason, ..Table::default() });
                }
            }
        }
        Ok(Self { definitions: definitions.into(), ..source })
    }

    /// A capped collection cannot be read at a snapshot.
    pub(crate) async fn session(&self, is_capped: bool) -> Result<ClientSession> {
        let time = self.snapshot.filter(|_| !is_capped);
        let options = SessionOptions::builder().snapshot(time.map(|_| true)).snapshot_time(time).build();
        self.database.client().start_session().with_options(options).await.map_err(driver_error)
    }

    fn is_capped(&self, table: &Table) -> bool {
        let definition = table.definition.as_ref().and_then(|id| self.definitions.find(id));
        definition
            .is_some_and(|definition| definition.statements.iter().any(|options| options.contains(r#""capped":true"#)))
    }

    async fn spans(&self, table: &TableName) -> Result<Option<&(u64, Vec<Bson>)>> {
        let sample_bounds = async || {
            let collection = self.database.collection::<Document>(&table.name);
            let rows = collection.estimated_document_count().await.map_err(driver_error)?;
            let count = (rows / MIN_CHUNK_ROWS).min(self.budget.chunks_per_table() as u64) as usize;
            if count < 2 {
                return Ok((rows, Vec::new()));
            }
            let sample = [
                doc! {"$sample": {"size": 32 * count as i64}},
                doc! {"$group": {"_id": "$_id"}},
                doc! {"$sort": {"_id": 1}},
            ];
            let ids: Vec<Document> =
                collection.aggregate(sample).await.map_err(driver_error)?.try_collect().await.map_err(driver_error)?;
            let bounds = ids.iter().step_by(32).skip(1).filter_map(|document| document.get("_id").cloned());
            Ok::<_, Error>((rows, bounds.collect()))
        };
        match self.spans.get(table) {
            Some(spans) => spans.get_or_try_init(sample_bounds).await.map(Some),
            None => Ok(None),
        }
    }

    /// Whether any document may match the filter. A query uses only one server core, so the spans are queried in
    /// parallel.
    pub(crate) async fn may_have_match(&self, collection: &catalog::Collection, filter: &Document) -> Result<bool> {
        let spans = self.spans(&TableName::bare(&collection.name)).await?;
        let Some((_, bounds)) = spans.filter(|(_, bounds)| !bounds.is_empty()) else { return Ok(true) };
        let documents = &self.database.collection::<Document>(&collection.name);
        let span_has_match = |span: usize| async move {
            let mut session = self.session(collection.options.contains_key("capped")).await?;
            let query = documents.find(filter.clone()).with_options(span_options(bounds, span));
            let mut cursor =
                query.projection(doc! {"_id": 1}).limit(1).session(&mut session).await.map_err(driver_error)?;
            cursor.advance(&mut session).await.map_err(driver_error)
        };
        let results = stream::iter(0..=bounds.len()).map(span_has_match).buffer_unordered(self.budget.workers());
        results.boxed().try_any(std::future::ready).await
    }

    /// `first_id` is the row id of the first document, if documents are numbered by position. Otherwise row ids are
    /// derived from `_id`.
    async fn find(&self, scan: &Scan, mut options: FindOptions, first_id: Option<i64>) -> Result<Batches> {
        options.projection = projection(scan);
        let mut session = self.session(self.is_capped(&scan.table)).await?;
        let collection = self.database.collection::<RawDocumentBuf>(&scan.table.name.name);
        let cursor =
            collection.find(doc! {}).with_options(options).session(&mut session).batch().await.map_err(driver_error)?;
        let state = (cursor, session, DocumentReader::new(scan, self.budget), first_id);
        let with_ids = scan.with_ids;
        let pages = stream::try_unfold(state, move |(mut cursor, mut session, mut reader, mut next_id)| async move {
            let Some(page) = cursor.stream(&mut session).try_next().await.map_err(driver_error)? else {
                return Ok::<_, Error>(None);
            };
            let mut batches = Vec::new();
            for document in page.doc_slices().map_err(driver_error)?.into_iter() {
                let document = document
                    .map_err(bson_error)?
                    .as_document()
                    .ok_or_else(|| Error::internal("a result is not a document"))?;
                let id = match &mut next_id {
                    _ if !with_ids => None,
                    Some(next) => Some(std::mem::replace(next, *next + 1)),
                    None => Some(id_of_key(format!("{:?}", document.get("_id").map_err(bson_error)?).as_bytes())),
                };
                if reader.add(document, id)? {
                    batches.extend(reader.batcher.take()?);
                }
            }
            batches.extend(reader.batcher.take()?);
            Ok(Some((stream::iter(batches).map(Ok), (cursor, session, reader, next_id))))
        });
        Ok(pages.try_flatten().boxed())
    }
}

/// The options that read one span. They use index bounds, which unlike a filter cover ids of different types.
fn span_options(bounds: &[Bson], span: usize) -> FindOptions {
    let bound = |index: Option<usize>| Some(doc! {"_id": bounds.get(index?)?});
    let by_id = FindOptions::builder().hint(Hint::Keys(doc! {"_id": 1}));
    by_id.min(bound(span.checked_sub(1))).max(bound(Some(span))).build()
}

/// The projection for a scan. If the scan reads all columns that are not absent, the projection lists the fields to
/// exclude, so that a field added during the run is noticed.
fn projection(scan: &Scan) -> Option<Document> {
    let is_plain = |name: &String| !name.is_empty() && !name.contains(['.', '$']);
    let (wanted, unwanted): (Vec<_>, Vec<_>) =
        scan.table.columns.iter().map(|column| &column.name).partition(|name| scan.schema.index_of(name).is_ok());
    let reads_all_columns = scan.table.columns.iter().all(|column| column.absent || wanted.contains(&&column.name));
    let fields: Document = match reads_all_columns || !wanted.iter().copied().all(is_plain) {
        true => unwanted
            .into_iter()
            .filter(|name| is_plain(name) && *name != "_id")
            .map(|name| (name.clone(), 0.into()))
            .collect(),
        false => wanted.into_iter().cloned().chain(["_id".into()]).map(|name| (name, 1.into())).collect(),
    };
    (!fields.is_empty()).then_some(fields)
}

#[async_trait]
impl Source for MongoSource {
    fn capabilities(&self) -> SourceCapabilities {
        SourceCapabilities { system: SYSTEM, loose_types: false, verbatim_in_blocks: false }
    }

    fn identity(&self) -> &str {
        &self.identity
    }

    fn catalog(&self) -> &Catalog {
        &self.catalog
    }

    async fn definitions(&self) -> Result<Definitions> {
        Ok(self.definitions.clone())
    }

    fn supports_verbatim(&self, table: &Table, column: usize) -> bool {
        table.columns[column].native_in(SYSTEM).is_some()
    }

    fn may_have_type_mismatch(&self, ty: &Type) -> bool {
        matches!(ty, Type::Uuid | Type::Bytes { .. })
    }

    async fn chunks(&self, table: &Table) -> Result<Vec<Chunk>> {
        let Some((rows, bounds)) = self.spans(&table.name).await? else {
            return Ok(vec![Chunk { part: ChunkRange::Whole, estimated_rows: 0 }]);
        };
        Ok((0..=bounds.len())
            .map(|span| Chunk { part: ChunkRange::Span(span), estimated_rows: rows / (bounds.len() as u64 + 1) })
            .collect())
    }

    async fn read(&self, scan: &Scan, chunk: &Chunk) -> Result<Batches> {
        let mut options = FindOptions::default();
        let mut first_id = None;
        let spans = self.spans(&scan.table.name).await?;
        match (&chunk.part, spans) {
            (ChunkRange::Sample, Some((rows, _))) if *rows > SAMPLE_ROWS as u64 => {
                let mut ends = Vec::new();
                for direction in [-1, 1] {
                    (options.sort, options.limit) = (Some(doc! {"_id": direction}), Some(SAMPLE_ROWS as i64 / 2));
                    ends.push(self.find(scan, options.clone(), None).await?);
                }
                return Ok(stream::iter(ends).flatten().boxed());
            }
            (ChunkRange::Sample, _) => options.limit = Some(SAMPLE_ROWS as i64),
            (&ChunkRange::Span(span), Some((_, bounds))) => {
                let has_stable_order = self.snapshot.is_some() && !self.is_capped(&scan.table);
                options = span_options(bounds, span);
                first_id = has_stable_order.then_some((span as i64) << 40);
            }
            _ => {}
        }
        self.find(scan, options, first_id).await
    }
}
