//! Writes to the three kinds of replica: a database, a lake of tables, and a change log.

use std::collections::HashMap;
use std::sync::Arc;

use chrono::{DateTime, Utc};
use futures::{StreamExt, stream};
use veilflow_connectors::{
    Column, Editor, Endpoint, Error, ErrorKind, LakeTarget, Load, ReplicaFolder, ReplicaKey, ReplicaPosition, Result,
    RowChanges, Table, TableName, Target, TargetWork, TransactionStep, Type, match_table_names, quote,
};

use super::change_log;
use super::control::ControlStore;
use super::monitor::age_ms;
use super::rows::TableChange;
use super::state::State;

pub struct ReplicaSink {
    pub endpoint: Arc<dyn Endpoint>,
    target: Arc<dyn Target>,
    replica_folder: Option<Box<dyn ReplicaFolder>>,
    _lock: Option<Box<dyn Send + Sync>>,
    /// The editor is opened on demand, because it may hold a lock that a full load needs.
    editor: Option<Box<dyn Editor>>,
    /// The target's tables, once they have been looked up.
    tables: Option<Vec<Table>>,
    /// The names of the scratch tables, keyed by their purpose, table and columns.
    stages: HashMap<String, String>,
    /// Whether the editor's session ignores foreign keys and triggers, once an editor has been opened.
    keys_are_disabled: Option<bool>,
    is_in_transaction: bool,
    pub control: ControlStore,
}

impl ReplicaSink {
    pub async fn open(
        endpoint: Arc<dyn Endpoint>,
        target: Arc<dyn Target>,
        task: &str,
    ) -> Result<(Self, Option<State>)> {
        let replica_folder = target.lake().map(|lake| lake.replica_folder());
        let mut control = ControlStore::new(task);
        let mut lock = None;
        let state = match replica_folder.as_deref() {
            Some(replica_folder) => {
                lock = Some(replica_folder.lock().await?);
                control.read_file(replica_folder).await?
            }
            None => {
                endpoint.create_if_missing()?;
                let help = "replicate into an SQL database, Delta Lake, Hive or a folder of Parquet files".to_owned();
                let opened = endpoint.open_editor().await.map_err(|error| {
                    if error.kind == ErrorKind::Unsupported { Error { help, ..error } } else { error }
                });
                control.read_tables(&mut *opened?).await?
            }
        };
        let sink = Self {
            endpoint,
            target,
            replica_folder,
            _lock: lock,
            editor: None,
            tables: None,
            stages: HashMap::new(),
            keys_are_disabled: None,
            is_in_transaction: false,
            control,
        };
        Ok((sink, state))
    }

    /// Whether the task has stored anything in the target. Creates nothing.
    pub async fn has_started(endpoint: &dyn Endpoint, target: &dyn Target, task: &str) -> Result<bool> {
        if let Some(lake) = target.lake() {
            return Ok(ControlStore::new(task).read_file(&*lake.replica_folder()).await?.is_some());
        }
        // A new target has no control tables to query, and may not exist yet.
        let has_state = async { ControlStore::has_state(task, &mut *endpoint.open_editor().await?).await };
        has_state
            .await
            .or_else(|error| if error.is_transient || error.outage.is_some() { Err(error) } else { Ok(false) })
    }

    pub fn is_change_log(&self) -> bool {
        self.replica_folder.as_ref().is_some_and(|folder| folder.is_change_log())
    }

    /// Whether the target can make these changes to a table without loading it again.
    pub async fn can_update(&self, table: &TableName, are_all_changed: bool) -> Result<bool> {
        match self.target.lake() {
            Some(lake) => lake.can_update(table, are_all_changed).await,
            None => Ok(true),
        }
    }

    pub async fn disables_keys_and_triggers(&mut self) -> Result<bool> {
        if self.is_database() && self.keys_are_disabled.is_none() {
            self.editor().await?;
        }
        Ok(self.keys_are_disabled != Some(false))
    }

    pub fn name_in_copy(&self, table: &TableName) -> TableName {
        self.target.name_in_copy(table)
    }

    async fn tables(&mut self) -> Result<&[Table]> {
        if self.tables.is_none() {
            self.tables = Some(self.target.open_copy(&TargetWork::default()).await?.catalog().tables.clone());
        }
        Ok(self.tables.as_deref().unwrap_or_default())
    }

    /// Whether the target now has a table, and not a view, of this name.
    pub async fn has_table(&mut self, table: &TableName) -> Result<bool> {
        let name = self.name_in_copy(table);
        match self.tables().await {
            Err(error) if error.kind == ErrorKind::EmptyLocation => Ok(false),
            tables => Ok(match_table_names(&[name], tables?)[0].is_some_and(|table| !table.is_view)),
        }
    }

    /// Makes the next question about the target's tables look at the target again.
    pub fn forget_tables(&mut self) {
        self.tables = None;
    }

    /// Removes a table's entries from a change log.
    pub async fn remove_entries(&self, table: &TableName) -> Result<()> {
        match self.replica_folder.as_deref().filter(|folder| folder.is_change_log()) {
            Some(folder) => folder.remove_entries(table).await,
            None => Ok(()),
        }
    }

    /// Whether the target has a key of this name on this table.
    pub async fn has_foreign_key(&mut self, key: &ReplicaKey) -> Result<bool> {
        let table = match_table_names(std::slice::from_ref(&key.table), self.tables().await?)[0];
        Ok(table.is_some_and(|table| table.foreign_keys.iter().any(|existing| existing.name == key.key.name)))
    }

    /// Remembers that a key has been added or dropped, which saves reading the target's catalog again.
    pub fn note_foreign_key(&mut self, key: &ReplicaKey, exists: bool) {
        if let Some(table) =
            self.tables.iter_mut().flatten().find(|table| table.name == key.table && key.partition.is_none())
        {
            table.foreign_keys.retain(|existing| existing.name != key.key.name);
            table.foreign_keys.extend(exists.then(|| key.key.clone()));
        }
    }

    /// Drops and adds columns, each with the value of the existing rows. Returns `false` if the target cannot do so.
    pub async fn alter_table(
        &mut self,
        table: &Table,
        dropped: &[String],
        added: Vec<(&Column, Option<String>)>,
    ) -> Result<bool> {
        self.close_editor().await?;
        let table = Table { name: self.name_in_copy(&table.name), ..table.clone() };
        let editor = self.editor().await?;
        for (column, value) in added {
            if !editor.add_column(&table, column, value.as_deref()).await? {
                return Ok(false);
            }
        }
        for name in dropped {
            editor.execute(&format!("ALTER TABLE {} DROP COLUMN {}", editor.table(&table), quote(name))).await?;
        }
        Ok(true)
    }

    pub fn is_database(&self) -> bool {
        self.replica_folder.is_none()
    }

    pub async fn editor(&mut self) -> Result<&mut (dyn Editor + 'static)> {
        let editor = match self.editor.take() {
            Some(editor) => editor,
            None => {
                let mut editor = self.endpoint.open_editor().await?;
                self.keys_are_disabled = Some(editor.become_replica().await?);
                editor
            }
        };
        Ok(&mut **self.editor.insert(editor))
    }

    /// Drops the scratch tables and closes the editor. Call it before a full load, and at the end.
    pub async fn close_editor(&mut self) -> Result<()> {
        self.tables = None;
        self.stages = HashMap::new();
        match self.editor.take() {
            Some(mut editor) => editor.clear().await,
            None => Ok(()),
        }
    }

    pub async fn drop_table(&mut self, table: &TableName) -> Result<()> {
        if let Some(lake) = self.target.lake() {
            return lake.drop_table(table).await;
        }
        let name = self.target.name_in_copy(table);
        self.editor().await?.drop_table(&name).await
    }

    /// Commits changes together with the state. An error includes the plan index of the table that caused it, if any.
    pub async fn commit(
        &mut self,
        changes: Vec<TableChange<'_>>,
        state: Option<&State>,
        status: &str,
        oldest_change: Option<DateTime<Utc>>,
    ) -> Result<(), (Option<usize>, Error)> {
        if let Some((lake, folder)) = self.target.lake().zip(self.replica_folder.as_deref()) {
            for (change, state) in changes.into_iter().zip(state.into_iter().cycle()) {
                let index = Some(change.index);
                let at = ReplicaPosition { task: &self.control.task, round: state.round, position: &state.position };
                write_to_lake(lake, folder, change, at).await.map_err(|error| (index, error))?;
            }
            veilflow_connectors::failpoint("applied").map_err(|error| (None, error))?;
            let written = self.control.write_file(lake, folder, state, status, age_ms(oldest_change)).await;
            return written.map_err(|error| (None, error));
        }
        let outcome = async {
            self.write(changes).await?;
            self.finish_transaction(state, status, age_ms(oldest_change)).await.map_err(|error| (None, error))
        };
        let outcome = outcome.await;
        self.roll_back().await;
        outcome
    }

    /// Whether [`Self::write`] may be called several times before a commit.
    pub async fn takes_slices(&mut self) -> Result<bool> {
        Ok(self.is_database() && self.editor().await?.adds_stages_in_transactions())
    }

    /// Writes changes to a database, in a transaction that [`Self::commit`] or [`Self::roll_back`] ends.
    pub async fn write(&mut self, changes: Vec<TableChange<'_>>) -> Result<(), (Option<usize>, Error)> {
        let mut prepared = Vec::new();
        for change in changes {
            let index = Some(change.index);
            let key = change.keys.as_ref().map(|(load, _)| load);
            prepared.push((self.prepare(&change.load, key).await.map_err(|error| (index, error))?, change));
        }
        let must_begin = !std::mem::replace(&mut self.is_in_transaction, true);
        let editor = self.editor().await.map_err(|error| (None, error))?;
        if must_begin {
            editor.transact(TransactionStep::Begin).await.map_err(|error| (None, error))?;
        }
        for ((table, stages), change) in prepared {
            let index = Some(change.index);
            let counters = change.load.carried().filter(|column| column.counts_up && column.ty.is_exact_number());
            let counters: Vec<Column> = counters.cloned().collect();
            apply(editor, &table, &stages, change).await.map_err(|error| (index, error))?;
            for column in counters {
                let last = column.last_sequence_value.filter(|_| !column.is_masked);
                editor.advance_sequence(&table, &column.name, last).await.map_err(|error| (index, error))?;
            }
        }
        Ok(())
    }

    async fn finish_transaction(&mut self, state: Option<&State>, status: &str, lag_ms: u64) -> Result<()> {
        let editor = self.editor.as_deref_mut().ok_or_else(|| Error::internal("no transaction is open"))?;
        self.control.write_tables(editor, state, status, lag_ms).await?;
        veilflow_connectors::failpoint("applied")?;
        editor.transact(TransactionStep::Commit).await?;
        self.is_in_transaction = false;
        state.iter().for_each(|state| self.control.saved(state));
        Ok(())
    }

    /// Undoes the open transaction, if there is one. A session that fails here is dropped, which has the same effect.
    pub async fn roll_back(&mut self) {
        if std::mem::take(&mut self.is_in_transaction)
            && let Some(editor) = &mut self.editor
        {
            _ = editor.transact(TransactionStep::Rollback).await;
            // The transaction may have created scratch tables.
            _ = self.close_editor().await;
        }
    }

    /// Returns the target's table, and the scratch tables for a change's rows and keys.
    async fn prepare(&mut self, load: &Load, key: Option<&Load>) -> Result<(Table, Vec<String>)> {
        let keys_are_disabled = self.disables_keys_and_triggers().await?;
        let name = self.name_in_copy(&load.table.name);
        let tables = self.tables().await?;
        let table = match_table_names(std::slice::from_ref(&name), tables)[0]
            .ok_or_else(|| Error::replica_lacks(&name))?
            .with_column_case_of(&load.table);
        if !keys_are_disabled
            && tables.iter().flat_map(|target_table| &target_table.foreign_keys).any(|key| key.parent == table.name)
        {
            let help = "drop that key, or let the target's role set `session_replication_role`";
            let message =
                format!("a foreign key of the target refers to {name}, and would block or cascade its changes");
            return Err(Error::new(message, help));
        }
        let mut stages = Vec::new();
        for (part, load) in [("rows", load)].into_iter().chain(key.map(|key_load| ("keys", key_load))) {
            let types: Vec<_> = load.carried().map(|column| (&column.name, &column.ty)).collect();
            let purpose = format!("{part} {name} {types:?} {:?}", load.columns);
            if !self.stages.contains_key(&purpose) {
                let stage = self.editor().await?.add_stage(&table, load).await?;
                self.stages.insert(purpose.clone(), stage);
            }
            stages.push(self.stages[&purpose].clone());
        }
        Ok((table, stages))
    }
}

async fn write_to_lake(
    lake: &dyn LakeTarget,
    folder: &dyn ReplicaFolder,
    change: TableChange<'_>,
    at: ReplicaPosition<'_>,
) -> Result<()> {
    if folder.is_change_log() {
        let (load, batches) = change_log::entries(folder, change, at.round).await?;
        return folder.append(&load, at.round, batches).await;
    }
    lake.update_table(RowChanges { load: change.load, keys: change.keys, rows: change.rows.await? }, at).await
}

async fn apply(editor: &mut dyn Editor, table: &Table, stages: &[String], change: TableChange<'_>) -> Result<()> {
    let key = change.keys.iter().flat_map(|(key, _)| key.carried());
    let (names, types): (Vec<String>, Vec<Type>) = key.map(|column| (column.name.clone(), column.ty.clone())).unzip();
    let remove = async {
        let Some((_, keys)) = change.keys else {
            return editor.execute(&format!("DELETE FROM {}", editor.table(table))).await;
        };
        editor.fill(&stages[1], stream::iter([Ok(keys)]).boxed()).await?;
        editor.execute(&editor.delete_statement(table, &names, &stages[1])).await
    };
    // Both futures run to completion, because a session must not be left in the middle of a statement.
    let (removed, rows) = futures::join!(remove, change.rows);
    let rows = removed.and(rows)?;
    let is_written = |name: &&String| table.column(name).is_none_or(|column| column.generated_from.is_none());
    let columns: Vec<String> =
        change.load.carried().map(|column| &column.name).filter(is_written).map(|name| quote(name)).collect();
    // With a case- or accent-insensitive collation, the source may return a row whose key is spelled differently.
    let has_text = types.iter().any(|ty| matches!(ty, Type::Text { .. }));
    let rows = match !has_text && columns.len() == change.load.columns.len() {
        true => editor.add_directly(table, &stages[0], rows).await?,
        false => Some(rows),
    };
    let Some(rows) = rows else { return Ok(()) };
    if editor.fill(&stages[0], rows).await? == 0 {
        return Ok(());
    }
    let removal = has_text.then(|| editor.delete_statement(table, &names, &stages[0]));
    for sql in removal.into_iter().chain(editor.insert_statements(table, &columns.join(", "), &stages[0])) {
        editor.execute(&sql).await?;
    }
    Ok(())
}
