//! Inspects a target database, and plans how to write each collection.

use std::sync::Arc;

use async_trait::async_trait;
use mongodb::Database;
use mongodb::bson::{Bson, Document, doc};
use veilflow_connectors::load::{Action, Decision, Inspection, Placement, TableState, decide};
use veilflow_connectors::recast::recast_load;
use veilflow_connectors::{
    Budget, DefinitionKind, Diagnostic, Endpoint, Error, Load, Mode, Result, Source, Staging, Table, TableName, Target,
    TargetCapabilities, TargetCheck, TargetWork, UniqueKey,
};

use crate::documents::bson_type;
use crate::staging::MongoStaging;
use crate::{SYSTEM, Server, catalog, driver_error, extended_json};

#[derive(Clone)]
pub struct MongoTarget {
    pub(crate) server: Server,
    pub database: Database,
    pub identity: String,
    pub budget: Budget,
}

pub struct CollectionPlan {
    pub name: String,
    pub options: Document,
    pub indexes: Vec<Document>,
    /// The fields by which new documents are matched with existing documents.
    pub merge_key: Vec<String>,
    /// That of the existing collection.
    pub uuid: Option<mongodb::bson::Bson>,
}

impl CollectionPlan {
    /// Puts the collection's name in front of an error's message.
    pub fn name_in(&self, error: Error) -> Error {
        error.in_table(&TableName::bare(&self.name))
    }
}

impl MongoTarget {
    async fn is_sharded(&self, collection: &str) -> bool {
        let statistics = self.database.run_command(doc! {"collStats": collection}).await;
        statistics.is_ok_and(|statistics| statistics.get_bool("sharded").unwrap_or(false))
    }

    pub async fn inspect(&self, work: &TargetWork) -> Result<Inspection<CollectionPlan>> {
        let collections = catalog::collections(&self.database).await?;
        let mut kept = catalog::read_ledger(&self.database).await?;
        let mut placements = Vec::new();
        let mut diagnostics = Vec::new();
        for load in &work.loads {
            let name = load.table.name.flat();
            let load = recast_load(load, |column| self.server.fine_times.storage_type(&column.ty));
            let existing = collections.iter().find(|collection| collection.name == name);
            let (state, (mut options, indexes)) = match existing {
                None => (TableState::Missing, new_collection_definition(work, &load)?),
                Some(existing) if existing.kind == "view" => (TableState::View, Default::default()),
                Some(existing) => {
                    let mask_record = kept.remove(&name).and_then(|kept| kept.key_fingerprint);
                    let indexes = catalog::indexes(&self.database, existing).await?;
                    let holds_rows = self.holds_documents(&name).await?;
                    (TableState::of_table(holds_rows, mask_record), (existing.options.clone(), indexes))
                }
            };
            let holds_rows = matches!(state, TableState::HoldsRows { .. });
            let Decision { action, mask_record, diagnostics: refusals } = decide(work, &load, &name, state);
            diagnostics.extend(refusals);
            let mut merge_key = Vec::new();
            match action {
                Action::Add => {
                    let diagnostic;
                    (merge_key, diagnostic) = choose_merge_key(&load, &indexes, work.options.mode);
                    diagnostics.extend(diagnostic.filter(|_| holds_rows));
                }
                Action::Replace if self.is_sharded(&name).await => diagnostics.push(Diagnostic::error(
                    format!("the target's collection {name} is sharded, and its replacement would not be"),
                    "give the table another name in `target.map`, and shard the new collection afterwards",
                )),
                Action::Replace | Action::Create => {}
            }
            if options.remove("timeseries").is_some() {
                options.clear();
                let message = format!("{name} is a time series, which MongoDB cannot publish in one step");
                diagnostics.push(match action {
                    Action::Create => Diagnostic::warning(message, "it becomes an ordinary collection"),
                    Action::Replace | Action::Add => {
                        Diagnostic::error(message, "give the table another name in `target.map`")
                    }
                });
            }
            let uuid = existing.and_then(|collection| collection.uuid.clone());
            let details = CollectionPlan { name, options, indexes, merge_key, uuid };
            placements.push(Placement { load, action, mask_record, system_plan: details });
        }
        let count = |action| placements.iter().filter(|placement| placement.action == action).count();
        if count(Action::Add) > 0 || count(Action::Replace) > 1 {
            diagnostics.push(Diagnostic::no_transaction("collections, and the documents that are merged into one,"));
        }
        if !work.options.after.is_empty() {
            diagnostics.push(Diagnostic::error("`after` runs SQL, which MongoDB does not support", "remove it"));
        }
        Ok((placements, diagnostics))
    }

    async fn holds_documents(&self, collection: &str) -> Result<bool> {
        let collection = self.database.collection::<Document>(collection);
        Ok(collection.find_one(doc! {}).projection(doc! {"_id": 1}).await.map_err(driver_error)?.is_some())
    }
}

/// Chooses the merge key. The server can match documents only by a key that has a unique index.
fn choose_merge_key(load: &Load, indexes: &[Document], mode: Mode) -> (Vec<String>, Option<Diagnostic>) {
    let table = &load.table;
    let primary_key = load.position("_id").map(|_| UniqueKey { columns: vec!["_id".into()], ..UniqueKey::default() });
    let is_never_null = |key: &UniqueKey| {
        table
            .column_indexes(&key.columns)
            .is_some_and(|columns| columns.iter().all(|&column| !table.may_be_null(column)))
    };
    let unique_keys = catalog::unique_keys(indexes).filter(is_never_null).collect();
    let mut existing = Table { primary_key, unique_keys, ..table.clone() };
    existing.columns.iter_mut().enumerate().for_each(|(index, column)| column.nullable = table.may_be_null(index));
    let keyless = Load { table: Table { primary_key: None, unique_keys: Vec::new(), ..table.clone() }, ..load.clone() };
    let help = "give the target's collection a unique index on the key, or use mode `replace`";
    let diagnostic =
        keyless.key_diagnostic(&existing, mode, true).map(|diagnostic| Diagnostic { help: help.into(), ..diagnostic });
    (keyless.matching_key(&existing, mode).unwrap_or_default(), diagnostic)
}

/// The options and the indexes of a new collection.
fn new_collection_definition(work: &TargetWork, load: &Load) -> Result<(Document, Vec<Document>)> {
    let table = &load.table;
    let id = load.table.definition.as_ref();
    let (mut options, mut indexes) = (Document::new(), Vec::new());
    let is_renamed = table.columns.iter().any(|column| column.renamed_from.is_some());
    for definition in
        work.definitions.iter().filter(|definition| definition.owner.as_ref().or(Some(&definition.id)) == id)
    {
        for document in definition.statements.iter().map(|statement| extended_json::document_from_text(statement)) {
            let mut document = document?;
            if definition.kind == DefinitionKind::Table {
                // The validator would reject documents in which a field is missing or renamed.
                if load.is_reshaped || is_renamed || table.columns.iter().any(|column| column.absent) {
                    document.remove("validator");
                }
                options = document;
                continue;
            }
            let rename = |(path, direction): (String, Bson)| {
                let (top_field, rest) = path.split_at(path.find('.').unwrap_or(path.len()));
                (format!("{}{rest}", table.defined_as(top_field).map_or(top_field, |column| &column.name)), direction)
            };
            let key: Document =
                document.get_document("key").cloned().unwrap_or_default().into_iter().map(rename).collect();
            document.insert("key", key);
            indexes.push(document);
        }
    }
    if table.columns.iter().any(|column| column.native_in(SYSTEM).is_some()) || !indexes.is_empty() {
        return Ok((options, indexes));
    }
    let mut add_index = |name: String, key: Document, index_options: Document| {
        let is_plain = key.keys().all(|field| !field.contains(['.', '$'])) && key != doc! {"_id": 1};
        if is_plain && indexes.iter().all(|index: &Document| index.get_document("key").ok() != Some(&key)) {
            indexes.push(doc! {"name": name, "key": key}.into_iter().chain(index_options).collect());
        }
    };
    for key in table.keys().filter(|key| !key.indirect) {
        let columns = table.column_indexes(&key.columns).unwrap_or_default();
        let nullable = columns.into_iter().filter(|&column| table.may_be_null(column));
        let kind = |column: usize| bson_type(&table.columns[column].ty).unwrap_or("object").replace("uuid", "binData");
        // MongoDB treats two NULLs as duplicates, so the unique index covers only documents without them.
        let not_null_filter: Document =
            nullable.map(|column| (table.columns[column].name.clone(), doc! {"$type": kind(column)}.into())).collect();
        let mut index_options = doc! {"unique": true};
        if !not_null_filter.is_empty() {
            index_options.insert("partialFilterExpression", not_null_filter);
        }
        add_index(
            key.name.clone().unwrap_or_else(|| key.columns.join("_")),
            key.columns.iter().map(|column| (column.clone(), 1.into())).collect(),
            index_options,
        );
    }
    for index in &table.indexes {
        let key = index.columns.iter().map(|(name, descends)| (name.clone(), if *descends { -1 } else { 1 }.into()));
        add_index(index.name.clone(), key.collect(), Document::new());
    }
    Ok((options, indexes))
}

#[async_trait]
impl Target for MongoTarget {
    fn capabilities(&self) -> TargetCapabilities {
        TargetCapabilities {
            system: SYSTEM,
            writers: self.budget.workers(),
            is_database: true,
            max_name_bytes: 180,
            ..TargetCapabilities::PLAIN
        }
    }

    fn identity(&self) -> &str {
        &self.identity
    }

    fn table_location(&self, table: &TableName) -> String {
        table.flat()
    }

    async fn open_copy(&self, _: &TargetWork) -> Result<Arc<dyn Source>> {
        self.server.open_source(self.budget).await
    }

    fn name_in_copy(&self, table: &TableName) -> TableName {
        TableName::bare(table.flat())
    }

    async fn check(&self, work: &Arc<TargetWork>) -> Result<TargetCheck> {
        Ok(self.inspect(work).await?.1.into())
    }

    async fn prepare(&self, work: &Arc<TargetWork>) -> Result<Arc<dyn Staging>> {
        Ok(Arc::new(MongoStaging::open(self.clone(), work.clone()).await?))
    }
}
