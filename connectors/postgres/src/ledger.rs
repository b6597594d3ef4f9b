//! What runs keep in a target for one another: the lock, the journal of a run in progress, and the keys' fingerprints.

use std::collections::{HashMap, HashSet};

use serde::Deserialize;
use veilflow_connectors::error::target_is_busy;
use veilflow_connectors::sql::literal;
use veilflow_connectors::{Error, Finished, Receipt, Result, Work};

use crate::connect::Session;
use crate::survey::PostgresLoadPlan;
use crate::{STAGING, qualified};

/// The bytes of "veilflow", as the key of an advisory lock.
const LOCK: i64 = i64::from_be_bytes(*b"veilflow");
const FORMAT_VERSION: u32 = 1;

/// Waits a moment, as the server may not yet have noticed that the last holder was killed.
pub async fn lock(session: &Session) -> Result<()> {
    let outcome = session.run(&format!("SET LOCAL lock_timeout = '1500ms'; SELECT pg_advisory_lock({LOCK})")).await;
    outcome.map_err(|error| if error.is_transient { error } else { target_is_busy() })
}

pub async fn unlock(session: &Session) -> Result<()> {
    session.run(&format!("SELECT pg_advisory_unlock({LOCK})")).await
}

/// The key that each masked table was made with, by the table's quoted name.
pub async fn fingerprints(session: &Session) -> Result<HashMap<String, String>> {
    if !has_fingerprints(session).await? {
        return Ok(HashMap::new());
    }
    session
        .json("SELECT coalesce(json_object_agg(table_name, key_fingerprint), '{}') FROM _veilflow.masked_table")
        .await
}

async fn has_fingerprints(session: &Session) -> Result<bool> {
    let test = "SELECT FROM pg_namespace WHERE nspname = '_veilflow' AND has_schema_privilege(oid, 'USAGE')";
    session
        .json(&format!("SELECT to_json(EXISTS ({test}) AND to_regclass('_veilflow.masked_table') IS NOT NULL)"))
        .await
}

pub async fn record_fingerprint(session: &Session, work: &Work) -> Result<()> {
    let names: Vec<String> = work.loads.iter().map(|load| literal(&qualified(&load.table.name))).collect();
    let names = format!("ARRAY[{}]::text[]", names.join(", "));
    let create = "CREATE SCHEMA IF NOT EXISTS _veilflow;
                  CREATE TABLE _veilflow.masked_table (table_name text, key_fingerprint text, format_version int);
                  ALTER TABLE _veilflow.masked_table REPLICA IDENTITY FULL";
    let forget = format!("DELETE FROM _veilflow.masked_table WHERE table_name = ANY ({names})");
    match (&work.stamp.mask_record(), has_fingerprints(session).await?) {
        (Some(fingerprint), is_there) => {
            let rows = format!("SELECT unnest({names}), {}, {FORMAT_VERSION}", literal(fingerprint));
            session
                .run(&format!("{}; INSERT INTO _veilflow.masked_table {rows}", if is_there { &forget } else { create }))
                .await
        }
        (None, true) if !work.options.mode.adds() => session.run(&forget).await,
        (None, _) => Ok(()),
    }
}

/// Each step of a run commits with its row here. It is unlogged, so a crash of the server empties it.
/// Its name is the run's own, so that a run which has lost the lock can write no more.
pub struct Journal {
    pub table: String,
}

#[derive(Deserialize)]
struct StagedChunk {
    id: String,
    rows: u64,
    mark: String,
}

/// The same for runs that would stage alike, given what the target has.
fn layout(survey: &PostgresLoadPlan) -> String {
    let existing: Vec<u32> = survey.target_state.tables.iter().map(|table| table.relation.oid).collect();
    let blueprint = &survey.blueprint;
    let created = blueprint.definitions.iter().filter(|definition| {
        definition.kind > veilflow_connectors::Kind::Extension && blueprint.creates(&definition.id)
    });
    let created: Vec<&String> = created.map(|definition| &definition.id).collect();
    blake3::hash(format!("{FORMAT_VERSION} {existing:?} {created:?}").as_bytes()).to_hex().to_string()
}

impl Journal {
    pub fn new(session: &Session) -> Self {
        Self { table: format!("{STAGING}.journal_{}_{}", session.facts.process, chrono::Utc::now().timestamp_micros()) }
    }

    pub async fn create(&self, session: &Session) -> Result<()> {
        let create = format!(
            "CREATE SCHEMA {STAGING};
             CREATE UNLOGGED TABLE {} (id text PRIMARY KEY, rows int8 DEFAULT 0, mark text DEFAULT '')",
            self.table
        );
        session.run(&create).await
    }

    /// Says that the tables are ready for rows.
    pub async fn begin(&self, session: &Session, survey: &PostgresLoadPlan) -> Result<()> {
        let work = &survey.blueprint.work;
        let key = work
            .stamp
            .key_fingerprint
            .iter()
            .map(|fingerprint| format!(", ('key', {})", literal(fingerprint)))
            .collect::<String>();
        let rows = format!("('work', '{}'), ('layout', '{}'){key}", work.digest(), layout(survey));
        session.run(&format!("INSERT INTO {} (id, mark) VALUES {rows}", self.table)).await
    }

    /// Has whoever clears the staging area run this statement, for something made outside it.
    pub fn undo_by(statement: &str) -> [String; 2] {
        [
            format!("CREATE TABLE IF NOT EXISTS {STAGING}.undo (place serial, statement text)"),
            format!("INSERT INTO {STAGING}.undo (statement) VALUES ({})", literal(statement)),
        ]
    }

    pub fn note<'a>(&self, ids: impl Iterator<Item = &'a String>) -> String {
        let rows: Vec<String> = ids.map(|id| format!("({})", literal(id))).collect();
        format!("INSERT INTO {} (id) VALUES {}", self.table, rows.join(", "))
    }

    /// Fails unless the staged tables have these rows and no others.
    pub async fn check(&self, session: &Session, rows: u64) -> Result<()> {
        let query = format!("SELECT to_json(sum(rows)) FROM {}", self.table);
        match session.json::<Option<u64>>(&query).await? == Some(rows) {
            true => Ok(()),
            false => Err(Error::new("the server lost staged rows, as it does when it crashes", "run again")),
        }
    }
}

/// The staging area of a run that did not end well.
pub struct Leftovers {
    journal: Option<String>,
    steps: HashMap<String, StagedChunk>,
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

    pub async fn resume_or_clear(mut self, session: &Session, work: &Work) -> Result<Option<Self>> {
        if let Some(journal) = self.journal.as_ref().filter(|_| work.resumes) {
            // The lock waits for any chunk that is still committing.
            let steps: Vec<StagedChunk> =
                session.json(&format!("LOCK {journal}; SELECT to_json(array(SELECT j FROM {journal} j))")).await?;
            self.steps = steps.into_iter().map(|step| (step.id.clone(), step)).collect();
            work.key_conflict("the run to resume", self.mark("key")).map_or(Ok(()), Err)?;
            if self.mark("work") == Some(&work.digest()) {
                return Ok(Some(self));
            }
        }
        self.clear(session).await.map(|()| None)
    }

    pub fn suits(&self, survey: &PostgresLoadPlan) -> bool {
        self.mark("layout") == Some(&layout(survey))
    }

    /// Returns the finished chunks, and the ids of the other steps that are done. Foreign keys are checked afresh.
    pub async fn adopt(self, session: &Session, journal: &Journal) -> Result<(Vec<Finished>, HashSet<String>)> {
        let earlier = self.journal.unwrap_or_default();
        let name = &journal.table[STAGING.len() + 1..];
        session.run(&format!("ALTER TABLE {earlier} RENAME TO {name}")).await?;
        run_each(session, &drop_foreign_keys()).await?;
        let finished = self.steps.values().filter_map(|StagedChunk { id, rows, mark }| {
            let (load, chunk) = id.split_once('/')?;
            let receipt = Receipt::of(*rows);
            Some(Finished { load: load.parse().ok()?, chunk: chunk.parse().ok()?, mark: mark.clone(), receipt })
        });
        Ok((finished.collect(), self.steps.into_keys().collect()))
    }

    pub async fn clear(self, session: &Session) -> Result<()> {
        clear(session).await
    }
}

fn staging_schemas() -> String {
    format!("(SELECT oid FROM pg_namespace WHERE nspname ~ '^{STAGING}(_[0-9]+)?$')")
}

fn drop_foreign_keys() -> String {
    format!(
        "SELECT format('ALTER TABLE %s DROP CONSTRAINT %I', conrelid::regclass, conname) FROM pg_constraint
         WHERE contype = 'f' AND conparentid = 0 AND connamespace IN {}",
        staging_schemas()
    )
}

/// Runs the statements that a query gives, each in a transaction of its own, as one could run out of locks.
async fn run_each(session: &Session, query: &str) -> Result<()> {
    let statements: Vec<String> = session.json(&format!("SELECT to_json(array({query}))")).await?;
    session.run_all(statements.into_iter().map(|sql| ("clear the staging area".into(), sql)).collect()).await
}

/// Removes all that was staged, and all that was made for it.
pub async fn clear(session: &Session) -> Result<()> {
    let schemas = staging_schemas();
    let has_undo: bool = session.json(&format!("SELECT to_json(to_regclass('{STAGING}.undo') IS NOT NULL)")).await?;
    let undo = format!("SELECT to_json(array(SELECT statement FROM {STAGING}.undo ORDER BY place DESC))");
    let undo: Vec<String> = if has_undo { session.json(&undo).await? } else { Vec::new() };
    let tables = |which: &str| {
        format!(
            "SELECT format('DROP TABLE IF EXISTS %s CASCADE', oid::regclass) FROM pg_class
             WHERE relkind = 'r' AND relnamespace IN {schemas} AND {which}"
        )
    };
    // With the journal gone, what is left cannot be mistaken for finished work.
    run_each(session, &tables(&format!("relnamespace::regnamespace::text = '{STAGING}' AND relname ~ '^journal_'")))
        .await?;
    run_each(session, &drop_foreign_keys()).await?;
    run_each(session, &tables("true")).await?;
    run_each(session, &format!("SELECT format('DROP SCHEMA %s CASCADE', oid::regnamespace) FROM {schemas} own"))
        .await?;
    for statement in undo {
        // Someone may have come to depend on it, and then it stays.
        let _ = session.run_one(&statement).await;
    }
    Ok(())
}
