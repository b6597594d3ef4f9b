//! Edits by way of hidden tables, as not every system has temporary ones that a query can name twice.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use async_trait::async_trait;
use futures::StreamExt;
use tokio::runtime::Handle;
use tokio::task::spawn_blocking;

use super::catalog::optional;
use super::ddl::{as_created, bare_column};
use super::{CurrentDatabase, Driver, Facts, Keys, Listing, Parcel, Session, TransactionStep, fill, open};
use crate::editor::{CONTROL, stage_name};
use crate::{Batches, Column, Editor, Error, Load, ROW_ID, Result, Table, TableName, quote};

pub struct DatabaseEditor {
    session: Arc<Mutex<Box<dyn Session>>>,
    facts: &'static Facts,
    /// Each with its columns as they were made.
    stages: HashMap<String, (Load, Vec<Column>)>,
    /// Where clocks go back, two times look alike in any zone but UTC. That matters to matching rows by such a
    /// key, and to copying any such value.
    has_zoned_key: bool,
    has_zoned_values: bool,
}

impl DatabaseEditor {
    pub fn open(driver: &dyn Driver) -> Result<Self> {
        let mut session = open(driver)?;
        let facts = session.facts();
        session.run_all(facts.writing.settings)?;
        session.run_all(&[facts.writing.isolation])?;
        super::staging::lock_for_session(&mut *session)?;
        drop_stages(&mut *session)?;
        Ok(Self {
            session: Arc::new(session.into()),
            facts,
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

    /// For a statement that may have a flow's condition, fire a trigger or compute a column.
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
        let rows = self.run(|session| optional(session, session.facts().queries.deleted_rows, 2)).await?;
        Ok(rows.first().and_then(|row| row[1].parse().ok()))
    }
}

/// Those of a session that was killed, too.
fn drop_stages(session: &mut dyn Session) -> Result<()> {
    let names = session.list(Listing::Tables)?.into_iter().map(|row| row[1].to_lowercase());
    let mut stages = names.filter(|name| name.starts_with(stage_name(0).trim_end_matches('0')));
    stages.try_for_each(|name| session.execute(&format!("DROP TABLE {}", session.facts().quote(&name))))
}

#[async_trait]
impl Editor for DatabaseEditor {
    fn table(&self, table: &Table) -> String {
        table.name.schema.iter().chain([&table.name.name]).map(|part| quote(part)).collect::<Vec<_>>().join(".")
    }

    fn same(&self, _: &Column, one: &str, other: &str) -> String {
        fill(self.facts.writing.same, &[one, other])
    }

    async fn execute(&mut self, sql: &str) -> Result<()> {
        let sql = self.facts.spell(sql);
        match self.has_zoned_values && !sql.starts_with("DELETE") {
            true => self.run(move |session| session.execute(&sql)).await,
            false => self.run_as_client(move |session| session.execute(&sql)).await,
        }
    }

    async fn texts(&mut self, sql: &str, width: usize) -> Result<Vec<Vec<String>>> {
        let sql = self.facts.spell(sql);
        self.run_as_client(move |session| session.texts(&sql, width)).await
    }

    async fn transact(&mut self, step: TransactionStep) -> Result<()> {
        self.run(move |session| session.transact(step)).await
    }

    fn reads_hold(&self) -> bool {
        false
    }

    async fn add_stage(&mut self, table: &Table, load: &Load) -> Result<String> {
        let facts = self.facts;
        let name = stage_name(self.stages.len());
        let column = |column: &Column| match column.name == ROW_ID {
            true => Some(as_created(facts, &load.table, column)),
            false => Some(Column { counts_up: false, ..table.columns[table.column_index(&column.name)?].clone() }),
        };
        self.has_zoned_values |= facts.writing.blurs_times && load.carried().any(|column| column.ty.has_zone());
        self.has_zoned_key |= load.table.row_key().iter().flatten().any(|&at| load.table.columns[at].ty.has_zone());
        let columns: Option<Vec<Column>> = load.carried().map(column).collect();
        let columns = columns.ok_or_else(|| Error::new(format!("{} lacks a column", table.name), "add it again"))?;
        let members: Vec<_> = columns.iter().map(|column| bare_column(facts, column) + facts.types.nullable).collect();
        let mut statements = vec![facts.create_hidden_table(&facts.quote(&name), &members.join(", "))];
        if let Some(key) = load.table.row_key().filter(|_| facts.writing.has_indexes) {
            let key = facts.list(key.iter().map(|&index| &load.table.columns[index].name));
            statements.push(format!(
                "CREATE INDEX {} ON {} ({key})",
                facts.quote(&format!("{name}_key")),
                facts.quote(&name)
            ));
        }
        // The index only saves time, and a key on a long text cannot have it.
        self.run(move |session| {
            session.execute(&statements[0]).map(|()| statements[1..].iter().for_each(|sql| drop(session.execute(sql))))
        })
        .await?;
        self.stages.insert(quote(&name), (load.clone(), columns));
        Ok(quote(&name))
    }

    async fn fill(&mut self, stage: &str, mut batches: Batches) -> Result<u64> {
        let (load, columns) =
            self.stages.get(stage).cloned().ok_or_else(|| Error::internal("there is no such stage"))?;
        self.execute(&format!("DELETE FROM {stage}")).await?;
        let name = TableName::bare(stage.trim_matches('"'));
        let facts = self.facts;
        self.run(move |session| {
            let batches = std::iter::from_fn(|| Handle::current().block_on(batches.next()));
            let mut parcels = batches.map(|batch| Parcel::of(&batch?, &load, &columns, facts));
            session.load(
                &name,
                &columns,
                &mut parcels.by_ref().filter(|parcel| !matches!(parcel, Ok(Parcel { rows: 0, .. }))),
            )
        })
        .await
    }

    fn removal(&self, table: &Table, key: &[String], stage: &str) -> String {
        let name = self.table(table);
        let on = crate::equal("veilflow_s", &name, key.iter().zip(key));
        match self.facts.writing.update {
            // With a subquery, MySQL would look at every row of the table.
            super::Update::Join => format!("DELETE {name} FROM {stage} veilflow_s JOIN {name} ON {on}"),
            _ => format!("DELETE FROM {name} WHERE EXISTS (SELECT 1 FROM {stage} veilflow_s WHERE {on})"),
        }
    }

    async fn delete_together(&mut self, removals: &[(&Table, String)]) -> Result<Option<u64>> {
        let before = self.deleted_rows().await?;
        let mut counted_twice = 0;
        let facts = self.facts;
        for (table, sql) in removals {
            let sql = facts.spell(sql);
            let name = facts.literal(&table.name.name);
            let remove = move |session: &mut dyn Session| {
                if let Some(row) = optional(session, &fill(facts.queries.lasting_deletes, &[&name]), 2)?.first() {
                    let message =
                        format!("its trigger {} may delete from {}, which has no transactions", row[0], row[1]);
                    return Err(Error::new(
                        message,
                        "drop the trigger for the delete, as the archive could not bring those rows back",
                    ));
                }
                session.execute(&sql)?;
                optional(session, &fill(facts.queries.counted_twice, &[&name]), 1)
            };
            counted_twice += self.run_as_client(remove).await?.concat().concat().parse().unwrap_or(0);
        }
        Ok(self.deleted_rows().await?.zip(before).map(|(after, before)| after.saturating_sub(before + counted_twice)))
    }

    fn insertion(&self, table: &Table, columns: &str, stage: &str) -> Vec<String> {
        let name = self.table(table);
        let writing = &self.facts.writing;
        let counts = table.columns.iter().any(|column| column.counts_up);
        let [before, after] =
            writing.identity_insert.filter(|_| counts).unwrap_or_default().map(|template| fill(template, &[&name]));
        let overriding = if counts { writing.overriding } else { "" };
        let insert = format!("INSERT INTO {name} ({columns}) {overriding} SELECT {columns} FROM {stage}");
        [before, insert, after].into_iter().filter(|statement| !statement.is_empty()).collect()
    }

    async fn become_replica(&mut self) -> Result<bool> {
        Ok(matches!(self.facts.writing.keys, Keys::OffForSession(_) | Keys::Unenforced))
    }

    fn control_table(&self, name: &str) -> String {
        quote(&format!("{CONTROL}{name}"))
    }

    async fn make_control_table(&mut self, name: &str, columns: &[(&str, u32)]) -> Result<()> {
        let facts = self.facts;
        let name = format!("{CONTROL}{name}");
        let ty = |chars| if chars == 0 { facts.types.signed[3].into() } else { facts.types.varchar(chars) };
        let members: Vec<_> =
            columns.iter().map(|(name, chars)| format!("{name} {}{}", ty(*chars), facts.types.nullable)).collect();
        self.run(move |session| {
            if !session.list(Listing::Tables)?.iter().any(|row| row[1].eq_ignore_ascii_case(&name)) {
                session.execute(&facts.create_hidden_table(&facts.quote(&name), &members.join(", ")))?;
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
            names.try_for_each(|name| session.execute(&format!("DROP TABLE {}", session.facts().qualify(&name))))
        })
        .await
    }

    async fn clear(&mut self) -> Result<()> {
        self.stages.clear();
        self.run(drop_stages).await
    }
}
