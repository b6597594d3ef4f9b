//! Writes to hidden staging collections. The commit renames each one, or merges it into the existing collection.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, PoisonError};

use async_trait::async_trait;
use futures::{FutureExt, TryStreamExt};
use mongodb::bson::{Document, RawArrayBuf, RawDocument, doc, rawdoc};
use mongodb::error::ErrorKind;
use mongodb::{Collection, Database};
use veilflow_connectors::error::fail_on_blocking;
use veilflow_connectors::heartbeat::{Claim, Heartbeat, LOCK_TTL_SECONDS};
use veilflow_connectors::load::{Action, Inspection, Placement, TableByTable, commit_table_by_table};
use veilflow_connectors::recast::recast;
use veilflow_connectors::table_metadata::{LEDGER, StoredTableMetadata};
use veilflow_connectors::target::drain;
use veilflow_connectors::work::{duplicate_key_error, run_id};
use veilflow_connectors::{
    Batches, CommitOutcome, Diagnostic, Error, Mode, Receipt, Result, Source, Staging, TargetWork,
};

use crate::target::{CollectionPlan, MongoTarget};
use crate::{catalog, documents, driver_error, server_error};

/// The size at which an insert is split. Both a command and a single document are limited to 16 MiB.
const INSERT_BATCH_BYTES: usize = 4 << 20;
/// The id of the lock's document in the ledger. No collection can have this name.
const LOCK_ID: &str = "$lock";

pub struct MongoStaging {
    target: MongoTarget,
    work: Arc<TargetWork>,
    placements: Vec<Placement<CollectionPlan>>,
    run_id: String,
    lock: Heartbeat,
    /// The indexes of the loads in which some documents had to bypass the collection's validator.
    bypassed: Mutex<BTreeSet<usize>>,
}

/// Takes or renews the lock. A renewal never takes back a lost lock, because the run that took it has dropped all other
/// runs' staging collections.
async fn claim_lock(ledger: Collection<Document>, run_id: String, kind: Claim) -> Result<bool> {
    let mut conditions = vec![doc! {"run": &run_id}];
    if kind == Claim::First {
        let first_holder = doc! {"$setOnInsert": {"run": &run_id}};
        ledger.update_one(doc! {"_id": LOCK_ID}, first_holder).upsert(true).await.map_err(driver_error)?;
        conditions.push(doc! {"$expr": {"$lt": ["$until", "$$NOW"]}});
    }
    let is_claimable = doc! {"_id": LOCK_ID, "$or": conditions};
    let renewed = vec![
        doc! {"$set": {"run": {"$literal": run_id}, "until": {"$add": ["$$NOW", LOCK_TTL_SECONDS as i64 * 1000]}}},
    ];
    Ok(ledger.update_one(is_claimable, renewed).await.map_err(driver_error)?.matched_count == 1)
}

/// Drops the staging collections of every run whose id starts with `run_id_prefix`.
async fn drop_staging_collections(database: &Database, run_id_prefix: &str) -> Result<()> {
    let prefix = format!("{LEDGER}_{run_id_prefix}");
    for collection in catalog::collections(database).await?.iter().filter(|listed| listed.name.starts_with(&prefix)) {
        database.collection::<Document>(&collection.name).drop().await.map_err(driver_error)?;
    }
    Ok(())
}

impl MongoStaging {
    pub async fn open(target: MongoTarget, work: Arc<TargetWork>) -> Result<Self> {
        let run_id = run_id()?;
        let ledger = target.database.collection(LEDGER);
        let lock_holder = run_id.clone();
        let lock = Heartbeat::start(move |kind| claim_lock(ledger.clone(), lock_holder.clone(), kind).boxed()).await?;
        let mut staging = Self { target, work, placements: Vec::new(), run_id, lock, bypassed: Mutex::default() };
        match staging.create_staging_collections().await {
            Ok(()) => Ok(staging),
            Err(error) => staging.abort(false).await.and(Err(error)),
        }
    }

    async fn create_staging_collections(&mut self) -> Result<()> {
        drop_staging_collections(&self.target.database, "").await?;
        let (placements, diagnostics) = self.inspect().await?;
        fail_on_blocking(diagnostics)?;
        for (index, plan) in placements.iter().map(|placement| &placement.system_plan).enumerate() {
            let command = doc! {"create": self.staging_collection(index)}.into_iter().chain(plan.options.clone());
            let created = self.target.database.run_command(command.collect()).await;
            created.map_err(|error| plan.name_in(driver_error(error)))?;
        }
        self.placements = placements;
        Ok(())
    }

    fn staging_collection(&self, index: usize) -> String {
        format!("{LEDGER}_{}_{index}", self.run_id)
    }

    async fn insert(&self, index: usize, mut documents: RawArrayBuf) -> Result<u64> {
        const FAILS_VALIDATION: i32 = 121;
        // A MongoDB source can contain documents that predate its validator, and so fail the copied validator.
        let may_bypass = self.placements[index].load.carried().any(|column| column.native_in(crate::SYSTEM).is_some());
        let mut inserted = 0;
        let mut bypasses = false;
        loop {
            // `w: 1` is enough, because the commit waits for a majority, which covers all earlier writes.
            let command = rawdoc! {
                "insert": self.staging_collection(index),
                "documents": documents.clone(),
                "bypassDocumentValidation": bypasses,
                "writeConcern": {"w": 1}
            };
            let response = self.target.database.run_raw_command(command).await.map_err(driver_error)?;
            let failure = response.get_array("writeErrors").ok().and_then(|failures| failures.first()?.as_document());
            inserted += response.get_i32("n").unwrap_or(0) as usize;
            match failure.map(|failure| failure.get_i32("code").unwrap_or(0)) {
                None => return Ok(inserted as u64),
                Some(FAILS_VALIDATION) if may_bypass && !bypasses => bypasses = true,
                Some(code) => return Err(server_error(code, "")),
            }
            self.bypassed.lock().unwrap_or_else(PoisonError::into_inner).insert(index);
            documents = documents.into_iter().skip(inserted).flatten().collect();
        }
    }

    async fn write(&self, index: usize, mut batches: Batches) -> Result<u64> {
        let Placement { load, system_plan: plan, .. } = &self.placements[index];
        let mut rows = 0;
        while let Some(batch) = batches.try_next().await? {
            let mut commands = vec![RawArrayBuf::new()];
            documents::encode(&batch, load, |document| {
                let last_bytes = commands.last().map_or(0, |command| command.as_bytes().len());
                // An empty BSON array has five bytes.
                if last_bytes > 5 && last_bytes + document.len() > INSERT_BATCH_BYTES {
                    commands.push(RawArrayBuf::new());
                }
                if let (Some(command), Ok(document)) = (commands.last_mut(), RawDocument::from_bytes(document)) {
                    command.push(document);
                }
            })?;
            for documents in commands.into_iter().filter(|command| !command.is_empty()) {
                rows += self.insert(index, documents).await.map_err(|error| plan.name_in(error))?;
            }
        }
        Ok(rows)
    }

    async fn aggregate(&self, index: usize, pipeline: Vec<Document>) -> Result<Option<Document>> {
        let stage = self.target.database.collection::<Document>(&self.staging_collection(index));
        let bypasses = self.bypassed.lock().unwrap_or_else(PoisonError::into_inner).contains(&index);
        let cursor = stage.aggregate(pipeline).allow_disk_use(true).bypass_document_validation(bypasses).await;
        cursor.map_err(driver_error)?.try_next().await.map_err(driver_error)
    }

    /// Merges the staged documents into the existing collection, and returns how many of them already existed.
    async fn merge(&self, index: usize, placement: &Placement<CollectionPlan>) -> Result<u64> {
        let Placement { load, system_plan: CollectionPlan { name, merge_key: key, .. }, .. } = placement;
        let mode = self.work.options.mode;
        let Some(first_field) = key.first() else {
            let merge = doc! {"into": name, "whenMatched": "fail"};
            return self.aggregate(index, vec![doc! {"$merge": merge}]).await.map(|_| 0);
        };
        let key_variables: Document =
            key.iter().zip(0..).map(|(name, position)| (format!("key{position}"), format!("${name}").into())).collect();
        let equalities: Vec<Document> = key
            .iter()
            .zip(0..)
            .map(|(name, position)| doc! {"$eq": [format!("${name}"), format!("$$key{position}")]})
            .collect();
        let match_pipeline = [doc! {"$match": {"$expr": {"$and": equalities}}}, doc! {"$project": {"_id": 1}}];
        let lookup = match key.len() {
            1 => doc! {"from": name, "localField": first_field, "foreignField": first_field, "as": LEDGER},
            _ => doc! {"from": name, "let": key_variables, "pipeline": match_pipeline.to_vec(), "as": LEDGER},
        };
        let count = vec![doc! {"$lookup": lookup}, doc! {"$unwind": format!("${LEDGER}")}, doc! {"$count": "n"}];
        let matched = self.aggregate(index, count).await?;
        let matched =
            matched.and_then(|result| result.get_i32("n").map(i64::from).or(result.get_i64("n")).ok()).unwrap_or(0);
        // A field that the source document no longer has is removed. A field that the flow does not copy is kept.
        let carried: Vec<&String> = load
            .carried()
            .map(|column| &column.name)
            .filter(|name| *name != "_id" && !name.contains(['.', '$']))
            .collect();
        let unset_stage = (!carried.is_empty()).then(|| doc! {"$unset": carried});
        let update_pipeline: Vec<Document> = unset_stage
            .into_iter()
            .chain([doc! {"$replaceWith": {"$mergeObjects": ["$$ROOT", "$$new", {"_id": "$_id"}]}}])
            .collect();
        let mut merge =
            doc! {"into": name, "on": key, "whenNotMatched": if mode == Mode::Update { "discard" } else { "insert" }};
        if mode.updates() {
            merge.insert("whenMatched", update_pipeline)
        } else {
            merge.insert("whenMatched", "keepExisting")
        };
        self.aggregate(index, vec![doc! {"$merge": merge}]).await.map(|_| matched as u64)
    }

    /// Builds the indexes on the staging collection. For a merge, only the unique index on the merge key is built,
    /// which finds duplicate keys before the existing collection is changed.
    async fn build_indexes(&self, index: usize, placement: &Placement<CollectionPlan>) -> Result<()> {
        let Placement { load, action, system_plan: plan, .. } = placement;
        let is_wanted = |index: &&Document| {
            *action != Action::Add
                || catalog::unique_keys(std::slice::from_ref(index)).any(|key| key.columns == plan.merge_key)
                    && index.contains_key("unique")
        };
        let indexes: Vec<&Document> = plan.indexes.iter().filter(is_wanted).collect();
        if indexes.is_empty() {
            return Ok(());
        }
        let command = doc! {"createIndexes": self.staging_collection(index), "indexes": indexes};
        self.target.database.run_command(command).await.map(drop).map_err(|error| match &*error.kind {
            ErrorKind::Command(failure) if failure.code == 11000 && *action == Action::Add => {
                duplicate_key_error(&load.table.name, &plan.merge_key)
            }
            _ => plan.name_in(driver_error(error)),
        })
    }

    async fn rename(&self, from: &str, to: &str, replaces: bool) -> Result<()> {
        let database = &self.target.database;
        let [from, to] = [from, to].map(|collection| format!("{}.{collection}", database.name()));
        let command = doc! {"renameCollection": from, "to": to, "dropTarget": replaces};
        database.client().database("admin").run_command(command).await.map(drop).map_err(driver_error)
    }
}

#[async_trait]
impl TableByTable for MongoStaging {
    type SystemPlan = CollectionPlan;

    async fn confirm_lock(&self) -> Result<()> {
        self.lock.confirm().await
    }

    async fn inspect(&self) -> Result<Inspection<CollectionPlan>> {
        self.target.inspect(&self.work).await
    }

    /// The collection may have gained indexes during the run.
    async fn prepare_commit(&self, index: usize, placement: &Placement<CollectionPlan>) -> Result<()> {
        if placement.system_plan.uuid != self.placements[index].system_plan.uuid {
            return Err(veilflow_connectors::error::target_changed_during_run());
        }
        self.build_indexes(index, placement).await
    }

    async fn create(&self, index: usize, placement: &Placement<CollectionPlan>) -> Result<()> {
        self.rename(&self.staging_collection(index), &placement.system_plan.name, false).await
    }

    async fn fill(&self, index: usize, placement: &Placement<CollectionPlan>) -> Result<u64> {
        let name = &placement.system_plan.name;
        if placement.action == Action::Replace {
            self.rename(&self.staging_collection(index), name, true).await?;
        }
        // The record precedes a merge, which can fail after writing some documents.
        let kept = doc! {"kept": StoredTableMetadata::text(&placement.load.table, placement.mask_record.as_deref())};
        let ledger = self.target.database.collection(LEDGER);
        ledger.replace_one(doc! {"_id": name}, kept).upsert(true).await.map_err(driver_error)?;
        match placement.action {
            Action::Create | Action::Replace => Ok(0),
            Action::Add => self.merge(index, placement).await,
        }
    }

    async fn undo_create(&self, index: usize, placement: &Placement<CollectionPlan>) -> Result<()> {
        self.rename(&placement.system_plan.name, &self.staging_collection(index), false).await
    }
}

#[async_trait]
impl Staging for MongoStaging {
    async fn write_chunk(&self, index: usize, _: usize, _: &str, batches: Batches) -> Result<Receipt> {
        let placement = &self.placements[index];
        if self.work.options.mode == Mode::Update && placement.system_plan.merge_key.is_empty() {
            return drain(batches).await.map(Receipt::of);
        }
        let batches = recast(batches, &self.work.loads[index], &placement.load, self.target.server.fine_times);
        // The error is not retried, because one chunk's documents cannot be identified and removed.
        self.write(index, batches).await.map(Receipt::of).map_err(Error::non_transient)
    }

    async fn link(&self, _: &dyn Source, _: &[Vec<Receipt>]) -> Result<Vec<Diagnostic>> {
        let warn = |&index: &usize| {
            let name = &self.placements[index].system_plan.name;
            Diagnostic::warning(
                format!("some documents of {name} break its validator, and are copied as they are"),
                "they are older than the validator, or a mask produces values that the validator rejects",
            )
        };
        Ok(self.bypassed.lock().unwrap_or_else(PoisonError::into_inner).iter().map(warn).collect())
    }

    async fn seal(&self, index: usize) -> Result<()> {
        self.build_indexes(index, &self.placements[index]).await
    }

    async fn commit(&self, receipts: &[Vec<Receipt>]) -> Result<CommitOutcome> {
        let committed = commit_table_by_table(self, &self.placements, self.work.options.mode, receipts).await?;
        self.abort(false).await.ok();
        Ok(committed)
    }

    async fn abort(&self, _: bool) -> Result<()> {
        drop_staging_collections(&self.target.database, &self.run_id).await?;
        self.lock.stop();
        let ledger = self.target.database.collection::<Document>(LEDGER);
        Ok(ledger.delete_one(doc! {"_id": LOCK_ID, "run": &self.run_id}).await.map(drop).map_err(driver_error)?)
    }
}
