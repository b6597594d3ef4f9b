//! Keeps a replica in Hive. A transactional table takes each round's changes by one MERGE.

use std::sync::PoisonError;

use arrow::array::RecordBatch;
use async_trait::async_trait;
use futures::{StreamExt, stream};
use veilflow_connectors::recast::{recast, recast_load};
use veilflow_connectors::sql::Joined;
use veilflow_connectors::{
    Batches, Error, LakeTarget, Load, ReplicaFolder, ReplicaPosition, Result, RowChanges, TableName, Target, run_id,
};
use veilflow_files::{Format, LakeReplicaFolder, WriteOptions, write_files};
use veilflow_sql::{INTERNAL_TABLE_PREFIX, keys_match_sql};

use crate::describe::{self, TableDescription};
use crate::session::HIVE;
use crate::staging::{check_values, columns_of, create_table_sql, drop_staging_tables};
use crate::target::HiveTarget;

/// The column of a MERGE's source that tells a new row from the key of an old one.
const IS_NEW: &str = "veilflow_is_new";

impl HiveTarget {
    /// Writes the rows as the only file of a folder, and returns the statement that creates a table over it.
    async fn write_external_table(&self, name: &str, load: &Load, rows: Batches) -> Result<String> {
        let stored = recast_load(load, |column| Format::Delta.storage_type(&column.ty));
        let unpartitioned = Load { partition_by: Vec::new(), ..stored.clone() };
        let rows = recast(rows, load, &stored, Default::default()).map(move |batch| check_values(batch?, &stored));
        let options = WriteOptions { format: Format::Parquet, compression: None, budget: self.budget, cipher: None };
        // Hadoop skips a folder whose name starts with an underscore.
        let folder = name.trim_start_matches('_');
        write_files(&self.warehouse.open()?, folder, (0, ""), &unpartitioned, rows.boxed(), options).await?;
        Ok(create_table_sql(name, &columns_of(&unpartitioned), &[], &format!("{}/{folder}", self.warehouse_location)))
    }

    async fn describe(&self, table: &TableName) -> Result<Option<TableDescription>> {
        let name = self.table_location(table);
        let description = self.pool.run(move |session| {
            describe::tables(session)?.contains(&name).then(|| TableDescription::of(session, &name)).transpose()
        });
        description.await
    }
}

/// Hive cannot update a column that partitions or buckets a table, so the old rows are deleted and the new ones inserted.
fn merge_statement(
    table: &str,
    description: &TableDescription,
    load: &Load,
    key: &Load,
    [rows, keys]: [String; 2],
) -> String {
    let key: Vec<String> = key.carried().map(|column| HIVE.quote(&column.name.to_lowercase())).collect();
    let columns: Vec<String> = description.columns.iter().map(|(name, _)| HIVE.quote(name)).collect();
    let carried: Vec<String> = load.carried().map(|column| HIVE.quote(&column.name.to_lowercase())).collect();
    let list = |given: &[String]| {
        let value = |name: &String| if given.contains(name) { name.clone() } else { format!("NULL AS {name}") };
        columns.iter().map(value).joined(", ")
    };
    // With a collation that ignores case, the source may return a row whose key is spelled differently.
    let old_keys = format!("SELECT {0} FROM {keys} UNION SELECT {0} FROM {rows}", key.join(", "));
    format!(
        "MERGE INTO {table} t USING (SELECT {}, TRUE AS {IS_NEW} FROM {rows} UNION ALL SELECT {}, FALSE AS {IS_NEW} FROM ({old_keys}) k) s \
         ON {} AND NOT s.{IS_NEW} WHEN MATCHED THEN DELETE WHEN NOT MATCHED AND s.{IS_NEW} THEN INSERT VALUES ({})",
        list(&carried),
        list(&key),
        keys_match_sql("t", "s", &key),
        columns.iter().map(|name| format!("s.{name}")).joined(", ")
    )
}

#[async_trait]
impl LakeTarget for HiveTarget {
    fn replica_folder(&self) -> Box<dyn ReplicaFolder> {
        Box::new(LakeReplicaFolder { place: self.warehouse.clone(), change_log_options: None })
    }

    async fn drop_table(&self, table: &TableName) -> Result<()> {
        let sql = format!("DROP TABLE IF EXISTS {}", HIVE.quote(&self.table_location(table)));
        self.pool.run(move |session| session.execute(&sql)).await
    }

    async fn can_update(&self, table: &TableName, are_all_changed: bool) -> Result<bool> {
        Ok(!are_all_changed && self.describe(table).await?.is_some_and(|table| table.supports_merge()))
    }

    async fn update_table(&self, RowChanges { load, keys, rows }: RowChanges, _: ReplicaPosition<'_>) -> Result<()> {
        let name = &load.table.name;
        let description = self.describe(name).await?.ok_or_else(|| Error::replica_lacks(name))?;
        let (key, keys) = keys.ok_or_else(|| {
            Error::new(
                format!("the changed rows of {name} cannot be told apart"),
                "resume the table, which loads it again",
            )
        })?;
        let prefix = format!("{INTERNAL_TABLE_PREFIX}_round_");
        let id = run_id()?;
        let [rows_stage, keys_stage] = ["rows", "keys"].map(|part| format!("{prefix}{id}_{part}"));
        let statements = [
            self.write_external_table(&rows_stage, &load, rows).await?,
            self.write_external_table(&keys_stage, &key, stream::iter([Ok(keys)]).boxed()).await?,
            "SET hive.exec.dynamic.partition.mode = nonstrict".into(),
            merge_statement(
                &HIVE.quote(&self.table_location(name)),
                &description,
                &load,
                &key,
                [rows_stage, keys_stage].map(|name| HIVE.quote(&name)),
            ),
        ];
        let merged = self.pool.run(move |session| {
            let merged = statements.iter().try_for_each(|sql| session.execute(sql));
            merged.and(drop_staging_tables(session, &prefix))
        });
        merged.await
    }

    async fn show_control_table(&self, load: &Load, rows: RecordBatch) -> Result<()> {
        let name = load.table.name.name.clone();
        let create = self.write_external_table(&name, load, stream::iter([Ok(rows)]).boxed()).await?;
        if !self.control_tables.lock().unwrap_or_else(PoisonError::into_inner).insert(name.clone()) {
            return Ok(());
        }
        self.pool
            .run(
                move |session| {
                    if describe::tables(session)?.contains(&name) { Ok(()) } else { session.execute(&create) }
                },
            )
            .await
    }
}
