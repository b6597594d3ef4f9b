//! A PostgreSQL database as a target.

use std::sync::{Arc, Mutex, PoisonError};

use async_trait::async_trait;
use veilflow_connectors::error::refuse_blocking;
use veilflow_connectors::{
    Batches, Budget, ChunkPlace, Error, Receipt, Result, Source, Staging, TableName, Target, TargetAbilities, Verdict,
    Work,
};

use crate::connect::{Server, Session};
use crate::source::PostgresSource;
use crate::staging::PostgresStaging;
use crate::survey::PostgresLoadPlan;
use crate::writer::Inlet;
use crate::{DEFAULT_SCHEMA, SYSTEM, ledger, schema_of};

pub struct PostgresTarget {
    server: Arc<Server>,
    session: Arc<Session>,
    budget: Budget,
    /// The last one that found no fault.
    survey: Mutex<Option<PostgresLoadPlan>>,
}

impl PostgresTarget {
    pub fn new(server: Server, session: Session, budget: Budget) -> Self {
        Self { server: Arc::new(server), session: Arc::new(session), budget, survey: Mutex::default() }
    }

    /// What the target has now that it is locked.
    async fn fresh_survey(&self, work: &Arc<Work>) -> Result<PostgresLoadPlan> {
        let earlier = self.survey.lock().unwrap_or_else(PoisonError::into_inner).take();
        let snapshot: String = self.session.json("SELECT to_json(pg_current_snapshot()::text)").await?;
        if let Some(survey) =
            earlier.filter(|survey| survey.snapshot == snapshot && Arc::ptr_eq(&survey.blueprint.work, work))
        {
            return Ok(survey);
        }
        let (survey, verdict) = PostgresLoadPlan::of(&self.session, work).await?;
        refuse_blocking(verdict.concerns).map(|()| survey)
    }

    async fn stage(&self, work: &Arc<Work>) -> Result<PostgresStaging> {
        let leftovers = ledger::Leftovers::find(&self.session).await?;
        let mut resumed = None;
        if let Some(leftovers) = leftovers {
            resumed = leftovers.resume_or_clear(&self.session, work).await?;
        }
        let mut survey = self.fresh_survey(work).await?;
        if let Some(earlier) = resumed.take_if(|earlier| !earlier.suits(&survey)) {
            earlier.clear(&self.session).await?;
            survey = self.fresh_survey(work).await?;
        }
        PostgresStaging::open(self.server.clone(), self.session.clone(), survey, resumed, self.budget.workers()).await
    }
}

#[async_trait]
impl Target for PostgresTarget {
    fn abilities(&self) -> TargetAbilities {
        TargetAbilities {
            system: SYSTEM,
            writers: self.budget.workers(),
            is_database: true,
            enforces_keys: true,
            default_schema: DEFAULT_SCHEMA,
            most_name_bytes: 63,
            has_sequences: true,
            can_resume: true,
            ..TargetAbilities::PLAIN
        }
    }

    fn identity(&self) -> &str {
        &self.session.facts.identity
    }

    fn is(&self, identity: &str) -> bool {
        let facts = &self.session.facts;
        identity == facts.identity
            || facts.has_standbys && identity.ends_with(&format!(" standby of {}", facts.lineage))
    }

    fn place_of(&self, table: &TableName) -> String {
        TableName { schema: Some(schema_of(table).into()), ..table.clone() }.to_string()
    }

    async fn open_copy(&self, _: &Work) -> Result<Arc<dyn Source>> {
        Ok(Arc::new(
            PostgresSource::open(self.server.sibling(), self.server.connect().await?, None, self.budget).await?,
        ))
    }

    async fn check(&self, work: &Arc<Work>) -> Result<Verdict> {
        if let Some(limit) = work.options.lock_timeout {
            self.session.run(&format!("SET lock_timeout = {}", limit.as_millis().clamp(1, i32::MAX as u128))).await?;
        }
        let (survey, verdict) = PostgresLoadPlan::of(&self.session, work).await?;
        let is_clear = verdict.concerns.iter().all(|concern| !concern.blocks_run);
        *self.survey.lock().unwrap_or_else(PoisonError::into_inner) = is_clear.then_some(survey);
        Ok(verdict)
    }

    async fn prepare(&self, work: &Arc<Work>) -> Result<Arc<dyn Staging>> {
        ledger::lock(&self.session).await?;
        let staged = self.stage(work).await;
        if staged.is_err() {
            let _ = ledger::unlock(&self.session).await;
        }
        Ok(Arc::new(staged?))
    }

    async fn write_through(&self, handle: &str, _: &Work, at: ChunkPlace, batches: Batches) -> Result<Receipt> {
        let (setup, inlet): (String, Inlet) = serde_json::from_str(handle).map_err(Error::internal)?;
        let session = self.server.take(&setup).await?;
        let rows = inlet.write(&session, &Default::default(), at, "", batches).await?;
        self.server.give_back(session);
        Ok(Receipt::of(rows))
    }
}
