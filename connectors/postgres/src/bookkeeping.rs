//! Keeps the state that runs share in a target: the lock, the current run's journal, and the key fingerprints.

use std::collections::{HashMap, HashSet};

use serde::Deserialize;
use veilflow_connectors::error::target_is_busy;
use veilflow_connectors::sql::{Joined, literal};
use veilflow_connectors::{DefinitionKind, Error, FinishedChunk, Receipt, Result, TargetWork};

use crate::connect::Session;
use crate::load_plan::PostgresLoadPlan;
use crate::{STAGING, qualified};

/// The bytes of "veilflow", as the key of an advisory lock.
const LOCK_KEY: i64 = i64::from_be_bytes(*b"veilflow");
const FORMAT_VERSION: u32 = 1;
const FINGERPRINTS: &str = "_veilflow.masked_table";

/// Waits briefly, because the server may not yet have noticed that the previous lock holder was killed.
pub async fn lock(session: &Session) -> Result<()> {
    let outcome = session.run(&format!("SET LOCAL lock_timeout = '1500ms'; SELECT pg_advisory_lock({LOCK_KEY})")).await;
    outcome.map_err(|error| if error.is_transient { error } else { target_is_busy() })
}

pub async fn unlock(session: &Session) -> Result<()> {
    session.run(&format!("SELECT pg_advisory_unlock({LOCK_KEY})")).await
}

/// The fingerprint of the key that each table was masked with, by the table's quoted name.
pub async fn fingerprints(session: &Session) -> Result<HashMap<String, String>> {
    if !has_table(session, FINGERPRINTS).await? {
        return Ok(HashMap::new());
    }
    session
        .json("SELECT coalesce(json_object_agg(table_name, key_fingerprint), '{}') FROM _veilflow.masked_table")
        .await
}

/// Whether a table in the schema `_veilflow` exists, and this role may use that schema.
pub async fn has_table(session: &Session, table: &str) -> Result<bool> {
    let test = "SELECT FROM pg_namespace WHERE nspname = '_veilflow' AND has_schema_privilege(oid, 'USAGE')";
    session.json(&format!("SELECT to_json(EXISTS ({test}) AND to_regclass('{table}') IS NOT NULL)")).await
}

/// Creates a table in the schema `_veilflow`, unless it exists. It accepts deletes even if the database is published.
pub async fn create_table(session: &Session, table: &str, columns: &str) -> Result<()> {
    if has_table(session, table).await? {
        return Ok(());
    }
    let create = format!("CREATE TABLE {table} ({columns}); ALTER TABLE {table} REPLICA IDENTITY FULL");
    session.run(&format!("CREATE SCHEMA IF NOT EXISTS _veilflow; {create}")).await
}

pub async fn record_fingerprint(session: &Session, work: &TargetWork) -> Result<()> {
    let names = work.loads.iter().map(|load| literal(&qualified(&load.table.name))).joined(", ");
    let names = format!("ARRAY[{names}]::text[]");
    let delete = format!("DELETE FROM {FINGERPRINTS} WHERE table_name = ANY ({names})");
    match &work.stamp.mask_record() {
        Some(fingerprint) => {
            create_table(session, FINGERPRINTS, "table_name text, key_fingerprint text, format_version int").await?;
            let rows = format!("SELECT unnest({names}), {}, {FORMAT_VERSION}", literal(fingerprint));
            session.run(&format!("{delete}; INSERT INTO {FINGERPRINTS} {rows}")).await
        }
        None if !work.options.mode.adds() && has_table(session, FINGERPRINTS).await? => session.run(&delete).await,
        None => Ok(()),
    }
}

/// The table in which each step of a run commits a row. It is unlogged, so a server crash empties it. Its name is
/// unique to the run, so that a run that has lost the lock can no longer write.
pub struct Journal {
    pub table: String,
}

#[derive(Deserialize)]
struct JournalEntry {
    id: String,
    rows: u64,
    mark: String,
}

/// A hash that is equal for runs that would create the same staging area, given the target's current contents.
fn layout_hash(load_plan: &PostgresLoadPlan) -> String {
    let existing: Vec<u32> = load_plan.target_state.tables.iter().map(|table| table.relation.oid).collect();
    let created = load_plan.schema_plan.created().filter(|definition| definition.kind > DefinitionKind::Extension);
    let created: Vec<&String> = created.map(|definition| &definition.id).collect();
    blake3::hash(format!("{FORMAT_VERSION} {existing:?} {created:?}").as_bytes()).to_hex().to_string()
}

impl Journal {
    pub fn new(session: &Session) -> Self {
        Self { table: format!("{STAGING}.journal_{}_{}", session.info.process, chrono::Utc::now().timestamp_micros()) }
    }

    pub async fn create(&self, session: &Session) -> Result<()> {
        let create = format!(
            "CREATE SCHEMA {STAGING};
             CREATE UNLOGGED TABLE {} (id text PRIMARY KEY, rows int8 DEFAULT 0, mark text DEFAULT '')",
            self.table
        );
        session.run(&create).await
    }

    /// Records that the staged tables are ready for rows.
    pub async fn begin(&self, session: &Session, load_plan: &PostgresLoadPlan) -> Result<()> {
        let work = &load_plan.schema_plan.work;
        let fingerprint = work.stamp.key_fingerprint.as_deref();
        let key = fingerprint.map(|fingerprint| format!(", ('key', {})", literal(fingerprint))).unwrap_or_default();
        let rows = format!("('work', '{}'), ('layout', '{}'){key}", work.digest(), layout_hash(load_plan));
        session.run(&format!("INSERT INTO {} (id, mark) VALUES {rows}", self.table)).await
    }

    /// Records a statement to run when the staging area is cleared. It removes an object that was created outside that
    /// area.
    pub fn record_undo(statement: &str) -> [String; 2] {
        [
            format!("CREATE TABLE IF NOT EXISTS {STAGING}.undo (place serial, statement text)"),
            format!("INSERT INTO {STAGING}.undo (statement) VALUES ({})", literal(statement)),
        ]
    }

    pub fn record_steps<'a>(&self, ids: impl Iterator<Item = &'a String>) -> String {
        let rows: Vec<String> = ids.map(|id| format!("({})", literal(id))).collect();
        format!("INSERT INTO {} (id) VALUES {}", self.table, rows.join(", "))
    }

    /// Fails unless the journal records exactly this many staged rows.
    pub async fn check(&self, session: &Session, rows: u64) -> Result<()> {
        let query = format!("SELECT to_json(sum(rows)) FROM {}", self.table);
        match session.json::<Option<u64>>(&query).await? == Some(rows) {
            true => Ok(()),
            false => Err(Error::new("the server lost staged rows, as it does when it crashes", "run again")),
        }
    }
}

/// The staging area of a run that failed or was killed.
pub struct Leftovers {
    journal: Option<String>,
    steps: HashMap<String, JournalEntry>,
}

impl Leftovers {
    pub async fn find(session: &Session) -> Result<Option<Self>> {
        let query = format!(
            "SELECT to_json(array(SELECT (SELECT oid::regclass FROM pg_class WHERE relnamespace = n.oid AND relkind = 'r' AND relname ~ '^journal_')
                                  FROM pg_namespace n WHERE nspname ~ '^{STAGING}(_[0-9]+)?$' ORDER BY nspname))"
        );
        let journals: Vec<Option<String>> = session.json(&query).await?;
        Ok(journals.into_iter().next().map(|journal| Self { journal, steps: HashMap::new() }))
    }

    fn mark(&self, id: &str) -> Option<&str> {
        self.steps.get(id).map(|step| step.mark.as_str())
    }

    pub async fn resume_or_clear(mut self, session: &Session, work: &TargetWork) -> Result<Option<Self>> {
        if let Some(journal) = self.journal.as_ref().filter(|_| work.resumes) {
            // The lock waits for any chunk that is still committing.
            let steps: Vec<JournalEntry> =
                session.json(&format!("LOCK {journal}; SELECT to_json(array(SELECT j FROM {journal} j))")).await?;
            self.steps = steps.into_iter().map(|step| (step.id.clone(), step)).collect();
            work.key_conflict("the run to resume", self.mark("key")).map_or(Ok(()), Err)?;
            if self.mark("work") == Some(&work.digest()) {
                return Ok(Some(self));
            }
        }
        clear(session).await.map(|()| None)
    }

    pub fn has_same_layout(&self, load_plan: &PostgresLoadPlan) -> bool {
        self.mark("layout") == Some(&layout_hash(load_plan))
    }

    /// Returns the finished chunks, and the ids of the other finished steps. Foreign keys are dropped, so that they are
    /// checked again.
    pub async fn adopt(self, session: &Session, journal: &Journal) -> Result<(Vec<FinishedChunk>, HashSet<String>)> {
        let earlier = self.journal.unwrap_or_default();
        let name = &journal.table[STAGING.len() + 1..];
        session.run(&format!("ALTER TABLE {earlier} RENAME TO {name}")).await?;
        run_generated(session, &drop_foreign_keys()).await?;
        let finished = self.steps.values().filter_map(|JournalEntry { id, rows, mark }| {
            let (load, chunk) = id.split_once('/')?;
            let receipt = Receipt::of(*rows);
            Some(FinishedChunk { load: load.parse().ok()?, chunk: chunk.parse().ok()?, mark: mark.clone(), receipt })
        });
        Ok((finished.collect(), self.steps.into_keys().collect()))
    }
}

fn staging_schemas_query() -> String {
    format!("(SELECT oid FROM pg_namespace WHERE nspname ~ '^{STAGING}(_[0-9]+)?$')")
}

fn drop_foreign_keys() -> String {
    format!(
        "SELECT format('ALTER TABLE %s DROP CONSTRAINT %I', conrelid::regclass, conname) FROM pg_constraint
         WHERE contype = 'f' AND conparentid = 0 AND connamespace IN {}",
        staging_schemas_query()
    )
}

/// Runs the statements that a query returns. Each has its own transaction, because a single one could run out of locks.
async fn run_generated(session: &Session, query: &str) -> Result<()> {
    let statements: Vec<String> = session.json(&format!("SELECT to_json(array({query}))")).await?;
    session.run_for("clear the staging area", statements).await
}

/// Removes the staging area, and the objects that were created outside it for the run.
pub async fn clear(session: &Session) -> Result<()> {
    let schemas = staging_schemas_query();
    let has_undo: bool = session.json(&format!("SELECT to_json(to_regclass('{STAGING}.undo') IS NOT NULL)")).await?;
    let undo = format!("SELECT to_json(array(SELECT statement FROM {STAGING}.undo ORDER BY place DESC))");
    let undo: Vec<String> = if has_undo { session.json(&undo).await? } else { Vec::new() };
    let tables = |condition: &str| {
        format!(
            "SELECT format('DROP TABLE IF EXISTS %s CASCADE', oid::regclass) FROM pg_class
             WHERE relkind = 'r' AND relnamespace IN {schemas} AND {condition}"
        )
    };
    // The journal is dropped first, so that the remaining tables cannot be mistaken for finished work.
    let is_journal = format!("relnamespace::regnamespace::text = '{STAGING}' AND relname ~ '^journal_'");
    run_generated(session, &tables(&is_journal)).await?;
    run_generated(session, &drop_foreign_keys()).await?;
    run_generated(session, &tables("true")).await?;
    run_generated(session, &format!("SELECT format('DROP SCHEMA %s CASCADE', oid::regnamespace) FROM {schemas} own"))
        .await?;
    for statement in undo {
        // If another object now depends on this one, the DROP fails and the object stays.
        let _ = session.run_one(&statement).await;
    }
    Ok(())
}
