//! Looks at what a target has, and says how each collection is to be written.

use std::sync::Arc;

use async_trait::async_trait;
use mongodb::Database;
use mongodb::bson::{Bson, Document, doc};

use super::documents::bson_type;
use super::staging::MongoStaging;
use super::{SYSTEM, Server, catalog, extended};
use crate::recast::recast_load;
use crate::{
    Budget, Concern, Endpoint, Kind, Load, Mode, Result, Source, Staging, Table, TableName, Target, TargetAbilities,
    UniqueKey, Verdict, Work,
};

#[derive(Clone)]
pub struct MongoTarget {
    pub(super) server: Server,
    pub database: Database,
    pub identity: String,
    pub budget: Budget,
}

pub struct Placing {
    pub name: String,
    /// In the types that BSON has.
    pub load: Load,
    pub options: Document,
    pub indexes: Vec<Document>,
    pub exists: bool,
    /// Set if the rows go into a collection that holds some: the fields by which they are matched.
    pub merge_on: Option<Vec<String>>,
    pub key_fingerprint: Option<String>,
}

impl MongoTarget {
    async fn is_sharded(&self, collection: &str) -> bool {
        let statistics = self.database.run_command(doc! {"collStats": collection}).await;
        statistics.is_ok_and(|statistics| statistics.get_bool("sharded").unwrap_or(false))
    }

    pub async fn survey(&self, work: &Work) -> Result<(Vec<Placing>, Vec<Concern>)> {
        let (collections, mut kept) =
            (catalog::collections(&self.database).await?, catalog::kept(&self.database).await?);
        let (mode, mut placings, mut concerns) = (work.options.mode, Vec::new(), Vec::new());
        for load in &work.loads {
            let (name, load) =
                (load.table.name.flat(), recast_load(load, |own| self.server.fine_times.holder(&own.ty)));
            let (options, indexes) = definition(work, &load)?;
            let key_fingerprint = work.stamp.mask_record();
            let mut own = Placing { name, load, options, indexes, exists: false, merge_on: None, key_fingerprint };
            if let Some(existing) = collections.iter().find(|it| it.name == own.name) {
                (own.exists, own.options, own.indexes) =
                    (true, existing.options.clone(), catalog::indexes(&self.database, existing).await?);
                let holds_rows = self
                    .database
                    .collection::<Document>(&own.name)
                    .find_one(doc! {})
                    .projection(doc! {"_id": 1})
                    .await?
                    .is_some();
                if existing.kind == "view" || holds_rows && mode == Mode::Create {
                    concerns.push(Concern::holds_rows(&own.load.table.name));
                } else if holds_rows && mode.adds() {
                    let recorded = kept.remove(&own.name).and_then(|own| own.key_fingerprint);
                    concerns.extend(work.mask_conflict(
                        &own.load,
                        format_args!("the target's collection {}", own.name),
                        recorded.as_deref(),
                    ));
                    own.key_fingerprint = own.key_fingerprint.or(recorded);
                    concerns.extend(own.choose_key(mode));
                }
            }
            if own.exists && own.merge_on.is_none() && self.is_sharded(&own.name).await {
                let message = format!(
                    "the target's collection {} is sharded, and one that took its place would not be",
                    own.name
                );
                concerns.push(Concern::error(
                    message,
                    "give the table another name in `target.map`, and shard that afterwards",
                ));
            }
            if own.options.remove("timeseries").is_some() {
                own.options.clear();
                let message = format!("{} is a time series, which MongoDB cannot publish in one step", own.name);
                concerns.push(match own.exists {
                    true => Concern::error(message, "give the table another name in `target.map`"),
                    false => Concern::warning(message, "it becomes an ordinary collection"),
                });
            }
            placings.push(own);
        }
        if placings.iter().any(|own| own.merge_on.is_some()) || placings.iter().filter(|own| own.exists).count() > 1 {
            concerns.push(Concern::no_transaction("collections, and the documents that are merged into one,"));
        }
        if !work.options.after.is_empty() {
            concerns.push(Concern::error("`after` runs SQL, which MongoDB does not", "remove it"));
        }
        Ok((placings, concerns))
    }
}

impl Placing {
    /// The server matches documents only by a key that has a unique index.
    fn choose_key(&mut self, mode: Mode) -> Option<Concern> {
        let id = self.load.position("_id").map(|_| UniqueKey { columns: vec!["_id".into()], ..UniqueKey::default() });
        let is_filled = |key: &UniqueKey| {
            self.load
                .table
                .column_indexes(&key.columns)
                .is_some_and(|own| own.iter().all(|&own| !self.load.table.may_be_null(own)))
        };
        let unique_keys = catalog::unique_keys(&self.indexes).filter(is_filled).collect();
        let mut theirs = Table { primary_key: id, unique_keys, ..self.load.table.clone() };
        theirs.columns.iter_mut().enumerate().for_each(|(at, own)| own.nullable = self.load.table.may_be_null(at));
        let keyless = Load {
            table: Table { primary_key: None, unique_keys: Vec::new(), ..self.load.table.clone() },
            ..self.load.clone()
        };
        self.merge_on = Some(keyless.key_in(&theirs, mode).unwrap_or_default());
        keyless.key_concern(&theirs, mode, true)
    }
}

/// The options and the indexes of a new collection.
fn definition(work: &Work, load: &Load) -> Result<(Document, Vec<Document>)> {
    let (table, id) = (&load.table, load.table.definition.as_ref());
    let (mut options, mut indexes) = (Document::new(), Vec::new());
    let is_renamed = table.columns.iter().any(|own| own.renamed_from.is_some());
    for own in work.definitions.iter().filter(|own| own.owner.as_ref().or(Some(&own.id)) == id) {
        for document in own.statements.iter().map(|own| extended::document_of(own)) {
            let mut document = document?;
            if own.kind == Kind::Table {
                // It would refuse documents that lack a field, or have it under another name.
                if load.is_reshaped || is_renamed || table.columns.iter().any(|own| own.absent) {
                    document.remove("validator");
                }
                options = document;
                continue;
            }
            let rename = |(path, direction): (String, Bson)| {
                let (top, rest) = path.split_at(path.find('.').unwrap_or(path.len()));
                (format!("{}{rest}", table.defined_as(top).map_or(top, |own| &own.name)), direction)
            };
            let key: Document =
                document.get_document("key").cloned().unwrap_or_default().into_iter().map(rename).collect();
            document.insert("key", key);
            indexes.push(document);
        }
    }
    if table.columns.iter().any(|own| own.native_in(SYSTEM).is_some()) || !indexes.is_empty() {
        return Ok((options, indexes));
    }
    let mut add = |name: String, key: Document, more: Document| {
        let is_plain = key.keys().all(|own| !own.contains(['.', '$'])) && key != doc! {"_id": 1};
        if is_plain && indexes.iter().all(|own: &Document| own.get_document("key").ok() != Some(&key)) {
            indexes.push(doc! {"name": name, "key": key}.into_iter().chain(more).collect());
        }
    };
    for key in table.keys().filter(|own| !own.indirect) {
        let columns =
            table.column_indexes(&key.columns).unwrap_or_default().into_iter().filter(|&own| table.may_be_null(own));
        let kind = |column: usize| bson_type(&table.columns[column].ty).unwrap_or("object").replace("uuid", "binData");
        // MongoDB takes two NULLs for the same key.
        let filled: Document =
            columns.map(|own| (table.columns[own].name.clone(), doc! {"$type": kind(own)}.into())).collect();
        let more = if filled.is_empty() {
            doc! {"unique": true}
        } else {
            doc! {"unique": true, "partialFilterExpression": filled}
        };
        add(
            key.name.clone().unwrap_or_else(|| key.columns.join("_")),
            key.columns.iter().map(|own| (own.clone(), 1.into())).collect(),
            more,
        );
    }
    for index in &table.indexes {
        let key = index.columns.iter().map(|(name, descends)| (name.clone(), if *descends { -1 } else { 1 }.into()));
        add(index.name.clone(), key.collect(), Document::new());
    }
    Ok((options, indexes))
}

#[async_trait]
impl Target for MongoTarget {
    fn abilities(&self) -> TargetAbilities {
        TargetAbilities {
            system: SYSTEM,
            writers: self.budget.workers(),
            is_database: true,
            most_name_bytes: 180,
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
        self.server.open_source(self.budget).await
    }

    fn name_in_copy(&self, table: &TableName) -> TableName {
        TableName::bare(table.flat())
    }

    async fn check(&self, work: &Arc<Work>) -> Result<Verdict> {
        Ok(Verdict { concerns: self.survey(work).await?.1, demands: Vec::new() })
    }

    async fn prepare(&self, work: &Arc<Work>) -> Result<Arc<dyn Staging>> {
        Ok(Arc::new(MongoStaging::open(self.clone(), work.clone()).await?))
    }
}
