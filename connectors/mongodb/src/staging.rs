//! Fills hidden collections, and then renames each, or merges it into the one that is there.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, PoisonError};

use async_trait::async_trait;
use futures::{FutureExt, TryStreamExt};
use mongodb::bson::{Document, RawArrayBuf, RawDocument, doc, rawdoc};
use mongodb::error::ErrorKind;
use mongodb::{Collection, Database};
use veilflow_connectors::error::refuse_blocking;
use veilflow_connectors::heartbeat::{Claim, Heartbeat, LIFE_SECONDS};
use veilflow_connectors::kept::{Kept, LEDGER};
use veilflow_connectors::load::{Action, Inspection, Placement, TableByTable, commit_table_by_table};
use veilflow_connectors::recast::recast;
use veilflow_connectors::target::drain;
use veilflow_connectors::work::{repeated_key, run_id};
use veilflow_connectors::{Batches, Committed, Error, Mode, Receipt, Result, Staging, TableName, Work};

use crate::target::{CollectionPlan, MongoTarget};
use crate::{catalog, documents, driver_error, refusal};

/// A command may have 16 MiB, and so may one document.
const COMMAND_BYTES: usize = 4 << 20;
/// The id of the lock in the ledger, which is the name of no collection.
const LOCK: &str = "$lock";

pub struct MongoStaging {
    target: MongoTarget,
    work: Arc<Work>,
    placements: Vec<Placement<CollectionPlan>>,
    run: String,
    lock: Heartbeat,
    /// The loads that have documents which break their validator.
    bypassed: Mutex<BTreeSet<usize>>,
}

/// A run that takes the lock drops the stages of all others, so a renewal never takes it back.
async fn claim(ledger: Collection<Document>, run: String, kind: Claim) -> Result<bool> {
    let mut holders = vec![doc! {"run": &run}];
    if kind == Claim::First {
        ledger
            .update_one(doc! {"_id": LOCK}, doc! {"$setOnInsert": {"run": &run}})
            .upsert(true)
            .await
            .map_err(driver_error)?;
        holders.push(doc! {"$expr": {"$lt": ["$until", "$$NOW"]}});
    }
    let is_free = doc! {"_id": LOCK, "$or": holders};
    let renewed =
        vec![doc! {"$set": {"run": {"$literal": run}, "until": {"$add": ["$$NOW", LIFE_SECONDS as i64 * 1000]}}}];
    Ok(ledger.update_one(is_free, renewed).await.map_err(driver_error)?.matched_count == 1)
}

/// Drops the hidden collections of each run whose id starts so.
async fn clear(database: &Database, run: &str) -> Result<()> {
    for collection in catalog::collections(database)
        .await?
        .iter()
        .filter(|collection| collection.name.starts_with(&format!("{LEDGER}_{run}")))
    {
        database.collection::<Document>(&collection.name).drop().await.map_err(driver_error)?;
    }
    Ok(())
}

impl MongoStaging {
    pub async fn open(target: MongoTarget, work: Arc<Work>) -> Result<Self> {
        let run = run_id()?;
        let ledger = target.database.collection(LEDGER);
        let claimant = run.clone();
        let lock = Heartbeat::start(move |kind| claim(ledger.clone(), claimant.clone(), kind).boxed()).await?;
        let mut staging = Self { target, work, placements: Vec::new(), run, lock, bypassed: Mutex::default() };
        match staging.create_stages().await {
            Ok(()) => Ok(staging),
            Err(error) => staging.abort(false).await.and(Err(error)),
        }
    }

    async fn create_stages(&mut self) -> Result<()> {
        clear(&self.target.database, "").await?;
        let (placements, concerns) = self.inspect().await?;
        refuse_blocking(concerns)?;
        for (index, plan) in placements.iter().map(|placement| &placement.details).enumerate() {
            let command = doc! {"create": self.stage(index)}.into_iter().chain(plan.options.clone());
            self.target
                .database
                .run_command(command.collect())
                .await
                .map_err(|error| driver_error(error).in_table(&TableName::bare(&plan.name)))?;
        }
        self.placements = placements;
        Ok(())
    }

    fn stage(&self, index: usize) -> String {
        format!("{LEDGER}_{}_{index}", self.run)
    }

    async fn insert(&self, index: usize, mut documents: RawArrayBuf) -> Result<u64> {
        const FAILS_VALIDATION: i32 = 121;
        // MongoDB keeps documents that are older than their validator, so its own may break the one that they bring.
        let may_bypass = self.placements[index].load.carried().any(|column| column.native_in(crate::SYSTEM).is_some());
        let (mut inserted, mut bypasses) = (0, false);
        loop {
            // The commit waits for the majority, and so for all before it.
            let command = rawdoc! {
                "insert": self.stage(index), "documents": documents.clone(), "bypassDocumentValidation": bypasses, "writeConcern": {"w": 1}
            };
            let answer = self.target.database.run_raw_command(command).await.map_err(driver_error)?;
            let failure = answer.get_array("writeErrors").ok().and_then(|failures| failures.first()?.as_document());
            inserted += answer.get_i32("n").unwrap_or(0) as usize;
            match failure.map(|failure| failure.get_i32("code").unwrap_or(0)) {
                None => return Ok(inserted as u64),
                Some(FAILS_VALIDATION) if may_bypass && !bypasses => bypasses = true,
                Some(code) => return Err(refusal(code, "")),
            }
            self.bypassed.lock().unwrap_or_else(PoisonError::into_inner).insert(index);
            documents = documents.into_iter().skip(inserted).flatten().collect();
        }
    }

    async fn write(&self, index: usize, mut batches: Batches) -> Result<u64> {
        let mut rows = 0;
        while let Some(batch) = batches.try_next().await? {
            let mut commands = vec![RawArrayBuf::new()];
            documents::encode(&batch, &self.placements[index].load, |document| {
                let last = commands.last().map_or(0, |command| command.as_bytes().len());
                commands.extend((last > 5 && last + document.len() > COMMAND_BYTES).then(RawArrayBuf::new));
                commands
                    .last_mut()
                    .zip(RawDocument::from_bytes(document).ok())
                    .into_iter()
                    .for_each(|(all, document)| all.push(document));
            })?;
            for documents in commands.into_iter().filter(|command| !command.is_empty()) {
                rows += self
                    .insert(index, documents)
                    .await
                    .map_err(|error| error.in_table(&TableName::bare(&self.placements[index].details.name)))?;
            }
        }
        Ok(rows)
    }

    async fn aggregate(&self, index: usize, pipeline: Vec<Document>) -> Result<Option<Document>> {
        let stage = self.target.database.collection::<Document>(&self.stage(index));
        let bypasses = self.bypassed.lock().unwrap_or_else(PoisonError::into_inner).contains(&index);
        stage
            .aggregate(pipeline)
            .allow_disk_use(true)
            .bypass_document_validation(bypasses)
            .await
            .map_err(driver_error)?
            .try_next()
            .await
            .map_err(driver_error)
    }

    /// Returns how many of the documents were there already.
    async fn merge(&self, index: usize, placement: &Placement<CollectionPlan>) -> Result<u64> {
        let Placement { load, details: CollectionPlan { name, merge_key: key, .. }, .. } = placement;
        let mode = self.work.options.mode;
        let Some(first) = key.first() else {
            return self
                .aggregate(index, vec![doc! {"$merge": {"into": name, "whenMatched": "fail"}}])
                .await
                .map(|_| 0);
        };
        let values: Document =
            key.iter().zip(0..).map(|(name, at)| (format!("key{at}"), format!("${name}").into())).collect();
        let same: Vec<Document> =
            key.iter().zip(0..).map(|(name, at)| doc! {"$eq": [format!("${name}"), format!("$$key{at}")]}).collect();
        let found = [doc! {"$match": {"$expr": {"$and": same}}}, doc! {"$project": {"_id": 1}}];
        let lookup = match key.len() {
            1 => doc! {"from": name, "localField": first, "foreignField": first, "as": LEDGER},
            _ => doc! {"from": name, "let": values, "pipeline": found.to_vec(), "as": LEDGER},
        };
        let matched = self
            .aggregate(
                index,
                vec![doc! {"$lookup": lookup}, doc! {"$unwind": format!("${LEDGER}")}, doc! {"$count": "n"}],
            )
            .await?;
        let matched =
            matched.and_then(|result| result.get_i32("n").map(i64::from).or(result.get_i64("n")).ok()).unwrap_or(0);
        // A field that the source no longer has goes, and one that the flow does not carry stays.
        let carried: Vec<&String> = load
            .carried()
            .map(|column| &column.name)
            .filter(|name| *name != "_id" && !name.contains(['.', '$']))
            .collect();
        let cleared = (!carried.is_empty()).then(|| doc! {"$unset": carried});
        let updated: Vec<Document> = cleared
            .into_iter()
            .chain([doc! {"$replaceWith": {"$mergeObjects": ["$$ROOT", "$$new", {"_id": "$_id"}]}}])
            .collect();
        let mut merge =
            doc! {"into": name, "on": key, "whenNotMatched": if mode == Mode::Update { "discard" } else { "insert" }};
        if mode.updates() {
            merge.insert("whenMatched", updated)
        } else {
            merge.insert("whenMatched", "keepExisting")
        };
        self.aggregate(index, vec![doc! {"$merge": merge}]).await.map(|_| matched as u64)
    }

    /// With the indexes of the collection that it is merged into, the stage shows what would break them.
    async fn build_indexes(&self, index: usize, placement: &Placement<CollectionPlan>) -> Result<()> {
        let Placement { load, action, details: plan, .. } = placement;
        let is_wanted = |index: &&Document| {
            *action != Action::Add
                || catalog::unique_keys(std::slice::from_ref(index)).any(|key| key.columns == plan.merge_key)
                    && index.contains_key("unique")
        };
        let indexes: Vec<&Document> = plan.indexes.iter().filter(is_wanted).collect();
        if indexes.is_empty() {
            return Ok(());
        }
        let built =
            self.target.database.run_command(doc! {"createIndexes": self.stage(index), "indexes": indexes}).await;
        built.map(drop).map_err(|error| match &*error.kind {
            ErrorKind::Command(failure) if failure.code == 11000 && *action == Action::Add => {
                repeated_key(&load.table.name, &plan.merge_key)
            }
            _ => driver_error(error).in_table(&TableName::bare(&plan.name)),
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
    type Details = CollectionPlan;

    async fn confirm_lock(&self) -> Result<()> {
        self.lock.confirm().await
    }

    async fn inspect(&self) -> Result<Inspection<CollectionPlan>> {
        self.target.inspect(&self.work).await
    }

    /// The collection may have gained indexes during the run.
    async fn get_ready(&self, index: usize, placement: &Placement<CollectionPlan>) -> Result<()> {
        self.build_indexes(index, placement).await
    }

    async fn create(&self, index: usize, placement: &Placement<CollectionPlan>) -> Result<()> {
        self.rename(&self.stage(index), &placement.details.name, false).await
    }

    async fn fill(&self, index: usize, placement: &Placement<CollectionPlan>) -> Result<u64> {
        let name = &placement.details.name;
        let matched = match placement.action {
            Action::Create => 0,
            Action::Replace => self.rename(&self.stage(index), name, true).await.map(|()| 0)?,
            Action::Add => self.merge(index, placement).await?,
        };
        let kept = doc! {"kept": Kept::text(&placement.load.table, placement.mask_record.as_deref())};
        self.target
            .database
            .collection(LEDGER)
            .replace_one(doc! {"_id": name}, kept)
            .upsert(true)
            .await
            .map_err(driver_error)?;
        Ok(matched)
    }

    async fn undo_create(&self, index: usize, placement: &Placement<CollectionPlan>) -> Result<()> {
        self.rename(&placement.details.name, &self.stage(index), false).await
    }
}

#[async_trait]
impl Staging for MongoStaging {
    async fn write_chunk(&self, index: usize, _: usize, _: &str, batches: Batches) -> Result<Receipt> {
        let placement = &self.placements[index];
        if self.work.options.mode == Mode::Update && placement.details.merge_key.is_empty() {
            return drain(batches).await.map(Receipt::of);
        }
        let batches = recast(batches, &self.work.loads[index], &placement.load, self.target.server.fine_times);
        // What a chunk has written cannot be told from the rest, so it is not tried again.
        self.write(index, batches).await.map(Receipt::of).map_err(Error::lasting)
    }

    async fn link(
        &self,
        _: &dyn veilflow_connectors::Source,
        _: &[Vec<Receipt>],
    ) -> Result<Vec<veilflow_connectors::Concern>> {
        let warn = |&index: &usize| {
            let message = format!(
                "some documents of {} break its validator, and are copied as they are",
                self.placements[index].details.name
            );
            veilflow_connectors::Concern::warning(
                message,
                "they are older than the validator, or a mask gives values that it refuses",
            )
        };
        Ok(self.bypassed.lock().unwrap_or_else(PoisonError::into_inner).iter().map(warn).collect())
    }

    async fn seal(&self, index: usize) -> Result<()> {
        self.build_indexes(index, &self.placements[index]).await
    }

    async fn commit(&self, receipts: &[Vec<Receipt>]) -> Result<Committed> {
        let committed = commit_table_by_table(self, &self.placements, self.work.options.mode, receipts).await?;
        self.abort(false).await.ok();
        Ok(committed)
    }

    async fn abort(&self, _: bool) -> Result<()> {
        clear(&self.target.database, &self.run).await?;
        self.lock.stop();
        let ledger = self.target.database.collection::<Document>(LEDGER);
        Ok(ledger.delete_one(doc! {"_id": LOCK, "run": &self.run}).await.map(drop).map_err(driver_error)?)
    }
}
