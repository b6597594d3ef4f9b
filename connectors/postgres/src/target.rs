//! Implements [`Target`] for a PostgreSQL database.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};
use veilflow_connectors::editor::{STATE_TABLE, state_query};

use async_trait::async_trait;
use veilflow_connectors::error::fail_on_blocking;
use veilflow_connectors::{
    Batches, Budget, ChunkId, DefinitionKind, Error, Receipt, Result, Source, Staging, TableName, Target,
    TargetCapabilities, TargetCheck, TargetWork,
};

use crate::connect::{Server, Session};
use crate::load_plan::PostgresLoadPlan;
use crate::schema_plan::published_names;
use crate::source::PostgresSource;
use crate::staging::PostgresStaging;
use crate::writer::ChunkWriter;
use crate::{DEFAULT_SCHEMA, SYSTEM, bookkeeping, schema_of};

pub const CAPABILITIES: TargetCapabilities = TargetCapabilities {
    system: SYSTEM,
    is_database: true,
    rebuilds_tables: true,
    loads_beside_edits: true,
    enforces_keys: true,
    default_schema: DEFAULT_SCHEMA,
    max_name_bytes: 63,
    has_sequences: true,
    can_resume: true,
    ..TargetCapabilities::PLAIN
};

pub struct PostgresTarget {
    server: Arc<Server>,
    session: Arc<Session>,
    budget: Budget,
    /// The plan from the last check, if that check found no blocking problem.
    load_plan: Mutex<Option<PostgresLoadPlan>>,
}

impl PostgresTarget {
    pub fn new(server: Server, session: Session, budget: Budget) -> Self {
        Self { server: Arc::new(server), session: Arc::new(session), budget, load_plan: Mutex::default() }
    }

    /// A plan for the target's state now that it is locked. The cached plan is reused if nothing has changed.
    async fn fresh_load_plan(&self, work: &Arc<TargetWork>) -> Result<PostgresLoadPlan> {
        let cached = self.load_plan.lock().unwrap_or_else(PoisonError::into_inner).take();
        let snapshot: String = self.session.json("SELECT to_json(pg_current_snapshot()::text)").await?;
        if let Some(load_plan) =
            cached.filter(|load_plan| load_plan.snapshot == snapshot && Arc::ptr_eq(&load_plan.schema_plan.work, work))
        {
            return Ok(load_plan);
        }
        let (load_plan, verdict) = PostgresLoadPlan::of(&self.session, work).await?;
        fail_on_blocking(verdict.diagnostics).map(|()| load_plan)
    }

    async fn stage(&self, work: &Arc<TargetWork>) -> Result<PostgresStaging> {
        let mut resumed = match bookkeeping::Leftovers::find(&self.session).await? {
            Some(leftovers) => leftovers.resume_or_clear(&self.session, work).await?,
            None => None,
        };
        let mut load_plan = self.fresh_load_plan(work).await?;
        if resumed.take_if(|earlier| !earlier.has_same_layout(&load_plan)).is_some() {
            bookkeeping::clear(&self.session).await?;
            load_plan = self.fresh_load_plan(work).await?;
        }
        PostgresStaging::open(self.server.clone(), self.session.clone(), load_plan, resumed, self.budget.workers())
            .await
    }
}

#[async_trait]
impl Target for PostgresTarget {
    fn capabilities(&self) -> TargetCapabilities {
        TargetCapabilities { writers: self.budget.workers(), ..CAPABILITIES }
    }

    fn mute_for_replica(&self, trigger: &mut veilflow_connectors::Definition) {
        trigger.statements.retain(|sql| !(sql.starts_with("ALTER ") && sql.contains(" ENABLE ALWAYS ")));
        for sql in trigger.statements.iter_mut().filter(|sql| sql.starts_with("ALTER ")) {
            *sql = sql.replacen(" ENABLE REPLICA ", " DISABLE ", 1);
        }
    }

    fn foreign_key_statements(&self, work: &TargetWork) -> HashMap<String, String> {
        let ids =
            work.loads.iter().enumerate().filter_map(|(index, load)| Some((load.table.definition.clone()?, index)));
        let names = published_names(work, &work.definitions, &ids.collect(), &Default::default());
        let keys = work.definitions.of_kind(DefinitionKind::ForeignKey).filter(|key| key.system == crate::SYSTEM);
        keys.map(|key| (key.id.clone(), names.rewrite(Some(key), &key.statements.join("; ")))).collect()
    }

    fn identity(&self) -> &str {
        &self.session.info.identity
    }

    fn has_identity_of(&self, identity: &str) -> bool {
        let info = &self.session.info;
        identity == info.identity || info.has_standbys && identity.ends_with(&format!(" standby of {}", info.lineage))
    }

    fn table_location(&self, table: &TableName) -> String {
        TableName { schema: Some(schema_of(table).into()), ..table.clone() }.to_string()
    }

    async fn open_copy(&self, _: &TargetWork) -> Result<Arc<dyn Source>> {
        Ok(Arc::new(
            PostgresSource::open(self.server.sibling(), self.server.connect().await?, None, self.budget).await?,
        ))
    }

    async fn replica_state_pieces(&self) -> Result<Vec<String>> {
        let is_readable = format!(
            "SELECT to_json(count(*) > 0) FROM pg_class JOIN pg_namespace n ON n.oid = relnamespace
             WHERE nspname = '_veilflow' AND relname = 'cdc_{STATE_TABLE}'
               AND has_schema_privilege(n.oid, 'USAGE') AND has_table_privilege(pg_class.oid, 'SELECT')"
        );
        if !self.session.json::<bool>(&is_readable).await? {
            return Ok(Vec::new());
        }
        let query = state_query(&format!("_veilflow.cdc_{STATE_TABLE}"));
        self.session.json(&format!("SELECT to_json(array({query}))")).await
    }

    async fn check(&self, work: &Arc<TargetWork>) -> Result<TargetCheck> {
        if let Some(limit) = work.options.lock_timeout {
            self.session.run(&format!("SET lock_timeout = {}", limit.as_millis().clamp(1, i32::MAX as u128))).await?;
        }
        let (load_plan, verdict) = PostgresLoadPlan::of(&self.session, work).await?;
        let can_run = verdict.diagnostics.iter().all(|diagnostic| !diagnostic.blocks_run);
        *self.load_plan.lock().unwrap_or_else(PoisonError::into_inner) = can_run.then_some(load_plan);
        Ok(verdict)
    }

    async fn prepare(&self, work: &Arc<TargetWork>) -> Result<Arc<dyn Staging>> {
        bookkeeping::lock(&self.session).await?;
        let staged = self.stage(work).await;
        if staged.is_err() {
            let _ = bookkeeping::unlock(&self.session).await;
        }
        Ok(Arc::new(staged?))
    }

    async fn write_remote_chunk(
        &self,
        handle: &str,
        _: &TargetWork,
        chunk: ChunkId,
        batches: Batches,
    ) -> Result<Receipt> {
        let (setup, chunk_writer): (String, ChunkWriter) = serde_json::from_str(handle).map_err(Error::internal)?;
        let session = self.server.acquire(&setup).await?;
        let rows = chunk_writer.write(&session, &Default::default(), chunk, "", batches).await?;
        self.server.release(session);
        Ok(Receipt::of(rows))
    }
}
