//! Implements [`Target`] for SQL databases.

use std::sync::Arc;
use veilflow_connectors::editor::{CONTROL_TABLE_PREFIX, STATE_TABLE, state_query};

use async_trait::async_trait;
use tokio::task::spawn_blocking;
use veilflow_connectors::{
    Budget, Endpoint, Result, Source, Staging, TableName, Target, TargetCapabilities, TargetCheck, TargetWork,
};

use crate::catalog::internal_tables;
use crate::load_plan::{LoadPlan, target_table_name};
use crate::staging::DatabaseStaging;
use crate::{CurrentDatabase, Database, Dialect, Session, open};

#[derive(Clone)]
pub struct DatabaseTarget {
    database: Database,
    pub dialect: &'static Dialect,
    pub current_database: CurrentDatabase,
    pub budget: Budget,
}

impl DatabaseTarget {
    pub fn open(database: Database, budget: Budget) -> Result<Self> {
        let mut session = open(&*database.driver)?;
        Ok(Self { dialect: session.dialect(), current_database: CurrentDatabase::of(&mut *session)?, database, budget })
    }

    /// Opens a session with the settings for writing.
    pub fn session(&self, work: &TargetWork) -> Result<Box<dyn Session>> {
        let mut session = open(&*self.database.driver)?;
        session.run_all(self.dialect.write_dialect.settings)?;
        if let Some((set_timeout, wait)) = self.dialect.write_dialect.lock_timeout.zip(work.options.lock_timeout) {
            session.execute(&set_timeout(wait.as_secs_f64().ceil() as u64, wait.as_millis()))?;
        }
        Ok(session)
    }
}

#[async_trait]
impl Target for DatabaseTarget {
    fn capabilities(&self) -> TargetCapabilities {
        TargetCapabilities {
            system: self.dialect.system,
            writers: self.budget.workers(),
            is_database: true,
            rebuilds_tables: self.dialect.system == "mysql",
            enforces_keys: self.dialect.enforces_keys(),
            max_name_bytes: self.dialect.max_name_bytes,
            names_ignore_case: self.dialect.names_ignore_case,
            ..TargetCapabilities::PLAIN
        }
    }

    fn mute_for_replica(&self, trigger: &mut veilflow_connectors::Definition) {
        self.dialect.write_dialect.muted_triggers.inspect(|muting| (muting.guard)(&mut trigger.statements));
    }

    fn identity(&self) -> &str {
        &self.current_database.identity
    }

    fn table_location(&self, table: &TableName) -> String {
        self.name_in_copy(table).to_string()
    }

    async fn open_copy(&self, _: &TargetWork) -> Result<Arc<dyn Source>> {
        self.database.open_source(self.budget).await
    }

    fn name_in_copy(&self, table: &TableName) -> TableName {
        target_table_name(self.dialect, &self.current_database, table)
    }

    async fn replica_state_pieces(&self) -> Result<Vec<String>> {
        let database = self.database.clone();
        let read = move || {
            let mut session = open(&*database.driver)?;
            let name = format!("{CONTROL_TABLE_PREFIX}{STATE_TABLE}");
            if !internal_tables(&mut *session)?.contains(&name) {
                return Ok(Vec::new());
            }
            let query = state_query(&session.dialect().quote(&name));
            Ok(session.texts(&query, 1)?.concat())
        };
        spawn_blocking(read).await?
    }

    async fn check(&self, work: &Arc<TargetWork>) -> Result<TargetCheck> {
        let target = self.clone();
        let work = work.clone();
        let plan = spawn_blocking(move || LoadPlan::of(&mut *target.session(&work)?, &target.current_database, &work));
        let LoadPlan { diagnostics, migration, .. } = plan.await??;
        Ok(TargetCheck { schema_changes: migration.changes, ..diagnostics.into() })
    }

    async fn prepare(&self, work: &Arc<TargetWork>) -> Result<Arc<dyn Staging>> {
        let target = self.clone();
        let work = work.clone();
        Ok(Arc::new(spawn_blocking(move || DatabaseStaging::open(target, work)).await??))
    }
}
