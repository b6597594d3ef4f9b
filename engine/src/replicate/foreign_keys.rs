//! Keeps the source's foreign keys on the replica. A key is there only while both its tables are up to date.

use std::collections::HashSet;

use veilflow_connectors::{ReplicaKey, Result, TableName};
use veilflow_planner::Plan;

use super::Replicator;
use super::fault::is_transient;
use super::review::ReplicatedTable;
use crate::RunError;

fn identity(key: &ReplicaKey) -> String {
    serde_json::json!(key).to_string()
}

impl Replicator<'_> {
    fn wanted_keys<'a>(&self, plan: &'a Plan, replicated: &[ReplicatedTable]) -> Vec<&'a ReplicaKey> {
        let target = &plan.targets[0];
        let current = replicated.iter().filter(|table| self.is_current(&self.state.schema.tables[table.state_index]));
        let current: HashSet<TableName> = current.map(|table| target.target.name_in_copy(&table.made.0)).collect();
        target
            .replica_keys
            .iter()
            .filter(|key| current.contains(&key.table) && current.contains(&key.key.parent))
            .collect()
    }

    /// Drops the keys that the source no longer has, and those of the tables that are not up to date.
    pub(super) async fn drop_foreign_keys(&mut self, plan: &Plan, replicated: &[ReplicatedTable]) -> Result<()> {
        let wanted: HashSet<String> = self.wanted_keys(plan, replicated).into_iter().map(identity).collect();
        self.drop_keys(|key| !wanted.contains(&identity(key))).await
    }

    /// Drops the keys that use these columns of a table.
    pub(super) async fn drop_foreign_keys_on(&mut self, table: &TableName, columns: &[String]) -> Result<()> {
        let table = self.sink.name_in_copy(table);
        self.drop_keys(|key| key.table == table && key.key.columns.iter().any(|name| columns.contains(name))).await
    }

    async fn drop_keys(&mut self, is_obsolete: impl Fn(&ReplicaKey) -> bool) -> Result<()> {
        let obsolete: Vec<ReplicaKey> =
            self.state.schema.foreign_keys.iter().filter(|key| is_obsolete(key)).cloned().collect();
        for key in obsolete {
            if key.partition.is_some() || self.sink.has_foreign_key(&key).await? {
                self.sink.editor().await?.drop_foreign_key(&key).await?;
            }
            self.state.schema.foreign_keys.retain(|made| *made != key);
            self.checked_keys.remove(&identity(&key));
            self.sink.note_foreign_key(&key, false);
        }
        Ok(())
    }

    /// Call this after a round's commit, when all current tables are as the source was at one moment.
    pub(super) async fn add_foreign_keys(
        &mut self,
        plan: &Plan,
        replicated: &[ReplicatedTable],
    ) -> Result<(), RunError> {
        self.drop_foreign_keys(plan, replicated).await?;
        let mut missing = self.wanted_keys(plan, replicated);
        missing.retain(|key| !self.checked_keys.contains(&identity(key)));
        if missing.is_empty() {
            return Ok(());
        } else if !self.sink.disables_keys_and_triggers().await? {
            let message =
                "the replica gets no foreign keys, because the target's role may not set `session_replication_role`";
            self.warn_once(&TableName::default(), message.into());
            return Ok(());
        }
        let recorded: HashSet<String> = self.state.schema.foreign_keys.iter().map(identity).collect();
        self.state
            .schema
            .foreign_keys
            .extend(missing.iter().filter(|key| !recorded.contains(&identity(key))).copied().cloned());
        if self.state.schema.foreign_keys.len() > recorded.len() {
            self.save(if self.loads.is_running() { "loading" } else { "running" }).await?;
        }
        for key in missing {
            if !self.sink.has_foreign_key(key).await? {
                match self.sink.editor().await?.add_foreign_key(key).await.map_err(RunError::from) {
                    Ok(()) => self.sink.note_foreign_key(key, true),
                    Err(error) if is_transient(&error) => return Err(error),
                    Err(error) => {
                        let name = key.key.name.as_deref().unwrap_or_default();
                        self.warn_once(&key.table, format!("the foreign key {name} cannot be added: {error}"));
                    }
                }
            }
            self.checked_keys.insert(identity(key));
        }
        Ok(())
    }
}
