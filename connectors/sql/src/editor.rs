//! Implements in-place edits with hidden tables as stages, because not every system has temporary tables that a query
//! can name twice.

use crate::ddl::{bare_column, foreign_key};
use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};
use veilflow_connectors::ReplicaKey;

use async_trait::async_trait;
use futures::StreamExt;
use tokio::runtime::Handle;
use tokio::task::spawn_blocking;
use veilflow_connectors::editor::{CONTROL_TABLE_PREFIX, stage_name};
use veilflow_connectors::{
    Batches, Column, Editor, Error, Load, ROW_ID, Result, Table, TableName, TransactionStep, quote,
};

use crate::catalog::{internal_tables, optional_query};
use crate::ddl::{as_created, create_stage};
use crate::{CurrentDatabase, Dialect, Driver, EncodedBatch, Listing, Session, open};

pub struct DatabaseEditor {
    session: Arc<Mutex<Box<dyn Session>>>,
    dialect: &'static Dialect,
    /// Each stage's load, and its columns as they were created, by the stage's quoted name.
    stages: HashMap<String, (Load, Vec<Column>)>,
    /// When clocks go back, two instants look the same in a local time zone. Matching rows by a zoned timestamp, or
    /// copying one, must therefore happen in UTC.
    has_zoned_key: bool,
    has_zoned_values: bool,
}

impl DatabaseEditor {
    pub fn open(driver: &dyn Driver) -> Result<Self> {
        let mut session = open(driver)?;
        let dialect = session.dialect();
        session.run_all(dialect.write_dialect.settings)?;
        session.run_all(&[dialect.write_dialect.isolation])?;
        crate::staging::lock_for_session(&mut *session)?;
        drop_stages(&mut *session)?;
        Ok(Self {
            session: Arc::new(session.into()),
            dialect,
            stages: HashMap::new(),
            has_zoned_key: false,
            has_zoned_values: false,
        })
    }

    async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut dyn Session) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let session = self.session.clone();
        spawn_blocking(move || work(&mut **session.lock().unwrap_or_else(PoisonError::into_inner))).await?
    }

    /// Runs in the clients' time zone, for statements that may contain a flow's condition, fire a trigger or compute a
    /// column.
    async fn run_as_client<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut dyn Session) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let stays_in_utc = self.has_zoned_key;
        self.run(
            move |session| if stays_in_utc { work(session) } else { session.in_client_zone(|session| work(session)) },
        )
        .await
    }

    async fn deleted_rows(&self) -> Result<Option<u64>> {
        let rows = self.run(|session| optional_query(session, session.dialect().queries.deleted_rows, 2)).await?;
        Ok(rows.first().and_then(|row| row[1].parse().ok()))
    }
}

/// Drops all stages, including those left by a session that was killed.
fn drop_stages(session: &mut dyn Session) -> Result<()> {
    let names = internal_tables(session)?.into_iter();
    let mut stages = names.filter(|name| name.starts_with(stage_name(0).trim_end_matches('0')));
    stages.try_for_each(|name| session.execute(&format!("DROP TABLE {}", session.dialect().quote(&name))))
}

#[async_trait]
impl Editor for DatabaseEditor {
    fn table(&self, table: &Table) -> String {
        Dialect::STANDARD.qualify(&table.name)
    }

    fn same(&self, _: &Column, left: &str, right: &str) -> String {
        (self.dialect.write_dialect.same)(left, right)
    }

    async fn execute(&mut self, sql: &str) -> Result<()> {
        let sql = self.dialect.requote(sql);
        match self.has_zoned_values && !sql.starts_with("DELETE") {
            true => self.run(move |session| session.execute(&sql)).await,
            false => self.run_as_client(move |session| session.execute(&sql)).await,
        }
    }

    async fn texts(&mut self, sql: &str, width: usize) -> Result<Vec<Vec<String>>> {
        let sql = self.dialect.requote(sql);
        self.run_as_client(move |session| session.texts(&sql, width)).await
    }

    async fn transact(&mut self, step: TransactionStep) -> Result<()> {
        self.run(move |session| session.transact(step)).await
    }

    fn locks_plain_reads(&self) -> bool {
        false
    }

    async fn add_stage(&mut self, table: &Table, load: &Load) -> Result<String> {
        let dialect = self.dialect;
        let name = stage_name(self.stages.len());
        let column = |column: &Column| match column.name == ROW_ID {
            true => Some(as_created(dialect, &load.table, column)),
            false => Some(Column { counts_up: false, ..table.columns[table.column_index(&column.name)?].clone() }),
        };
        self.has_zoned_values |=
            dialect.write_dialect.has_ambiguous_local_times && load.carried().any(|column| column.ty.has_zone());
        self.has_zoned_key |= load.table.row_key().iter().flatten().any(|&at| load.table.columns[at].ty.has_zone());
        let columns: Option<Vec<Column>> = load.carried().map(column).collect();
        let columns = columns
            .ok_or_else(|| Error::new(format!("{} lacks a column", table.name), "add the column back to the table"))?;
        let stage = dialect.quote(&name);
        let create = create_stage(dialect, &stage, &columns);
        self.run(move |session| session.execute(&create)).await?;
        if let Some(key) = load.table.row_key().filter(|_| dialect.write_dialect.has_indexes) {
            let key = dialect.list(key.iter().map(|&index| &load.table.columns[index].name));
            let sql = format!("CREATE INDEX {} ON {stage} ({key})", dialect.quote(&format!("{name}_key")));
            // A failure to create the index is ignored: it only saves time, and a long text key cannot be indexed.
            self.run(move |session| Ok(session.execute(&sql).is_ok())).await?;
        }
        self.stages.insert(quote(&name), (load.clone(), columns));
        Ok(quote(&name))
    }

    async fn fill(&mut self, stage: &str, mut batches: Batches) -> Result<u64> {
        let (load, columns) =
            self.stages.get(stage).cloned().ok_or_else(|| Error::internal("there is no such stage"))?;
        self.execute(&format!("DELETE FROM {stage}")).await?;
        let name = TableName::bare(stage.trim_matches('"'));
        let dialect = self.dialect;
        self.run(move |session| {
            let batches = std::iter::from_fn(|| Handle::current().block_on(batches.next()));
            let mut encoded_batches = batches
                .map(|batch| EncodedBatch::of(&batch?, &load, &columns, dialect))
                .filter(|encoded_batch| !matches!(encoded_batch, Ok(EncodedBatch { rows: 0, .. })));
            session.load(&name, &columns, &mut encoded_batches)
        })
        .await
    }

    fn delete_statement(&self, table: &Table, key: &[String], stage: &str) -> String {
        let name = self.table(table);
        let on = veilflow_connectors::equijoin_condition("veilflow_s", &name, key.iter().zip(key));
        match self.dialect.write_dialect.update {
            // With a subquery, MySQL would scan the whole table.
            crate::UpdateSyntax::Join => format!("DELETE {name} FROM {stage} veilflow_s JOIN {name} ON {on}"),
            _ => format!("DELETE FROM {name} WHERE EXISTS (SELECT 1 FROM {stage} veilflow_s WHERE {on})"),
        }
    }

    async fn delete_together(&mut self, removals: &[(&Table, String)]) -> Result<Option<u64>> {
        let before = self.deleted_rows().await?;
        let mut counted_twice = 0;
        let dialect = self.dialect;
        for (table, sql) in removals {
            let sql = dialect.requote(sql);
            let name = dialect.literal(&table.name.name);
            let remove = move |session: &mut dyn Session| {
                let query = |query: Option<fn(&str) -> String>| query.map(|query| query(&name)).unwrap_or_default();
                if let Some(row) = optional_query(session, &query(dialect.queries.irreversible_deletes), 2)?.first() {
                    let message =
                        format!("its trigger {} may delete from {}, which has no transactions", row[0], row[1]);
                    let help = "drop the trigger for the delete, as the archive could not bring those rows back";
                    return Err(Error::new(message, help));
                }
                session.execute(&sql)?;
                optional_query(session, &query(dialect.queries.counted_twice), 1)
            };
            counted_twice += self.run_as_client(remove).await?.concat().concat().parse().unwrap_or(0);
        }
        Ok(self.deleted_rows().await?.zip(before).map(|(after, before)| after.saturating_sub(before + counted_twice)))
    }

    fn insert_statements(&self, table: &Table, columns: &str, stage: &str) -> Vec<String> {
        let has_identity = table.columns.iter().any(|column| column.counts_up);
        self.dialect.insert(&self.table(table), columns, &format!("SELECT {columns} FROM {stage}"), has_identity)
    }

    async fn become_replica(&mut self) -> Result<bool> {
        if let Some(muting) = self.dialect.write_dialect.muted_triggers {
            self.run(move |session| session.execute(muting.mute)).await?;
        }
        Ok(self.dialect.accepts_orphans())
    }

    async fn add_column(&mut self, table: &Table, column: &Column, value: Option<&str>) -> Result<bool> {
        if value.is_some() || !column.nullable || column.default.is_some() {
            return Ok(false);
        }
        let dialect = self.dialect;
        let clause = bare_column(dialect, &as_created(dialect, table, column));
        let sql = format!("ALTER TABLE {} ADD {clause}{}", dialect.qualify(&table.name), dialect.types.nullable);
        self.run(move |session| session.execute(&sql)).await.map(|()| true)
    }

    async fn add_foreign_key(&mut self, ReplicaKey { table, key, .. }: &ReplicaKey) -> Result<()> {
        let [add, _] = foreign_key(self.dialect, &self.dialect.qualify(table), key);
        self.run(move |session| session.execute(&add)).await
    }

    async fn drop_foreign_key(&mut self, ReplicaKey { table, key, .. }: &ReplicaKey) -> Result<()> {
        let [_, drop] = foreign_key(self.dialect, &self.dialect.qualify(table), key);
        self.run(move |session| session.execute(&drop)).await
    }

    fn control_table(&self, name: &str) -> String {
        quote(&format!("{CONTROL_TABLE_PREFIX}{name}"))
    }

    async fn make_control_table(&mut self, name: &str, columns: &[(&str, u32)]) -> Result<()> {
        let dialect = self.dialect;
        let name = format!("{CONTROL_TABLE_PREFIX}{name}");
        let ty = |chars| if chars == 0 { dialect.types.signed[3].into() } else { dialect.types.varchar(chars) };
        let column_clauses: Vec<_> =
            columns.iter().map(|(name, chars)| format!("{name} {}{}", ty(*chars), dialect.types.nullable)).collect();
        self.run(move |session| {
            if !internal_tables(session)?.contains(&name) {
                session.execute(&dialect.create_hidden_table(&dialect.quote(&name), &column_clauses.join(", ")))?;
            }
            Ok(())
        })
        .await
    }

    async fn drop_table(&mut self, table: &TableName) -> Result<()> {
        let table = table.clone();
        self.run(move |session| {
            let current_database = CurrentDatabase::of(session)?;
            let rows = session.list(Listing::Tables)?;
            let mut names =
                rows.iter().map(|row| current_database.name(&row[0], &row[1])).filter(|name| *name == table);
            names.try_for_each(|name| session.execute(&format!("DROP TABLE {}", session.dialect().qualify(&name))))
        })
        .await
    }

    async fn clear(&mut self) -> Result<()> {
        self.stages.clear();
        self.run(drop_stages).await
    }
}
