//! A database as a target.

use std::sync::Arc;

use async_trait::async_trait;
use tokio::task::spawn_blocking;

use super::staging::DatabaseStaging;
use super::survey::{LoadPlan, name_in};
use super::{CurrentDatabase, Database, Facts, Session, fill, open};
use crate::{Budget, Endpoint, Result, Source, Staging, TableName, Target, TargetAbilities, Verdict, Work};

#[derive(Clone)]
pub struct DatabaseTarget {
    database: Database,
    pub facts: &'static Facts,
    pub current_database: CurrentDatabase,
    pub budget: Budget,
}

impl DatabaseTarget {
    pub fn open(database: Database, budget: Budget) -> Result<Self> {
        let mut session = open(&*database.driver)?;
        Ok(Self { facts: session.facts(), current_database: CurrentDatabase::of(&mut *session)?, database, budget })
    }

    /// A session to write with.
    pub fn session(&self, work: &Work) -> Result<Box<dyn Session>> {
        let mut session = open(&*self.database.driver)?;
        session.run_all(self.facts.writing.settings)?;
        if let Some((template, wait)) = self.facts.writing.lock_timeout.zip(work.options.lock_timeout) {
            session
                .execute(&fill(template, &[&wait.as_secs_f64().ceil().to_string(), &wait.as_millis().to_string()]))?;
        }
        Ok(session)
    }
}

#[async_trait]
impl Target for DatabaseTarget {
    fn abilities(&self) -> TargetAbilities {
        TargetAbilities {
            system: self.facts.system,
            writers: self.budget.workers(),
            is_database: true,
            enforces_keys: self.facts.writing.keys != super::Keys::Unenforced,
            most_name_bytes: self.facts.most_name_bytes,
            names_ignore_case: self.facts.names_ignore_case,
            ..TargetAbilities::PLAIN
        }
    }

    fn identity(&self) -> &str {
        &self.current_database.identity
    }

    fn place_of(&self, table: &TableName) -> String {
        self.name_in_copy(table).to_string()
    }

    async fn open_copy(&self, _: &Work) -> Result<Arc<dyn Source>> {
        self.database.open_source(self.budget).await
    }

    fn name_in_copy(&self, table: &TableName) -> TableName {
        name_in(self.facts, &self.current_database, table)
    }

    async fn check(&self, work: &Arc<Work>) -> Result<Verdict> {
        let (target, work) = (self.clone(), work.clone());
        let survey =
            spawn_blocking(move || LoadPlan::of(&mut *target.session(&work)?, &target.current_database, &work));
        Ok(Verdict { concerns: survey.await??.concerns, preconditions: Vec::new() })
    }

    async fn prepare(&self, work: &Arc<Work>) -> Result<Arc<dyn Staging>> {
        let (target, work) = (self.clone(), work.clone());
        Ok(Arc::new(spawn_blocking(move || DatabaseStaging::open(target, work)).await??))
    }
}
