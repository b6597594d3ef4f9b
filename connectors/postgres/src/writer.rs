//! Sends batches into a staged table, by binary COPY.

use std::pin::pin;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringArray};
use bytes::Bytes;
use futures::{SinkExt, TryStreamExt};
use serde::{Deserialize, Serialize};
use veilflow_connectors::sql::{literal, name_list, quote};
use veilflow_connectors::target::drain;
use veilflow_connectors::{Batches, Carried, ChunkId, Column, Error, Result, TableName, Type, ValueForm, texts};

use crate::connect::Session;
use crate::encode::Encoder;
use crate::error::describe;
use crate::names::{NameMap, names_an_object, quoted};
use crate::schema_plan::SchemaPlan;
use crate::types::{Types, WireFormat};
use crate::{COPY_HEADER, STAGING};

const SEND_BUFFER_BYTES: usize = 256 << 10;

/// Writes a load's rows into one table.
#[derive(Clone, Serialize, Deserialize)]
pub struct TableWriter {
    label: TableName,
    /// Quoted, with its staging schema.
    pub name: String,
    columns: Vec<CopyColumn>,
}

#[derive(Clone, Serialize, Deserialize)]
struct CopyColumn {
    name: String,
    label: String,
    ty: Type,
    wire: WireFormat,
    /// The type to cast to, if the column is sent as text.
    cast: Option<String>,
}

impl CopyColumn {
    /// `wire` and `type_name` describe the column that receives the values.
    fn new(
        name: String,
        table: &TableName,
        column: &Column,
        carried: Carried,
        wire: Option<WireFormat>,
        type_name: &str,
    ) -> Self {
        let (ty, wire, cast) = match (carried.form, column.ty.clone(), wire) {
            (ValueForm::Verbatim, ..) => (Type::BYTES, WireFormat::Scalar(Type::BYTES), None),
            (_, ty @ Type::Duration { .. }, _) => (ty.clone(), WireFormat::Scalar(ty), None),
            (_, ty, Some(wire)) if ty != Type::Other || wire == WireFormat::Scalar(Type::TEXT) => (ty, wire, None),
            (_, ty, _) => (ty, WireFormat::Scalar(Type::TEXT), Some(type_name.into())),
        };
        Self { name, label: table.label(&column.name), ty, wire, cast }
    }
}

/// Everything that a session needs to write a table's chunks.
#[derive(Serialize, Deserialize)]
pub struct ChunkWriter {
    pub journal: String,
    /// `None` if the rows are only to be counted.
    #[serde(rename = "receiver")]
    pub table_writer: Option<TableWriter>,
}

impl ChunkWriter {
    /// The journal entry commits together with the chunk's rows, so a retry of the chunk finds the entry or waits for
    /// it.
    pub async fn write(
        &self,
        session: &Session,
        staged: &NameMap,
        chunk: ChunkId,
        mark: &str,
        batches: Batches,
    ) -> Result<u64> {
        let journal = &self.journal;
        let id = format!("'{}/{}'", chunk.load, chunk.chunk);
        let claim =
            format!("INSERT INTO {journal} VALUES ({id}, 0, {}) ON CONFLICT DO NOTHING RETURNING 1", literal(mark));
        let rows = match (session.json::<Option<u8>>(&format!("BEGIN; {claim}")).await?, &self.table_writer) {
            (Some(_), Some(table_writer)) => table_writer.load_rows(session, staged, batches).await?,
            _ => drain(batches).await?,
        };
        session.run(&format!("UPDATE {journal} SET rows = {rows} WHERE id = {id}; COMMIT")).await.map(|()| rows)
    }
}

/// Returns a writer for each load. Binary formats contain the OIDs of types, so the OIDs are read from the staged
/// tables.
pub async fn table_writers(session: &Session, schema_plan: &SchemaPlan) -> Result<Vec<TableWriter>> {
    let query = format!(
        "SELECT to_json(array(
            SELECT json_build_array(json_build_array(nspname, relname, attname), json_build_array(atttypid::int8, format_type(atttypid, atttypmod)))
            FROM pg_namespace n JOIN pg_class c ON relnamespace = n.oid JOIN pg_attribute ON attrelid = c.oid
            WHERE nspname ~ '^{STAGING}' AND relkind IN ('r', 'p') AND NOT relispartition AND attnum > 0))"
    );
    let column_types: Vec<([String; 3], (u32, String))> = session.json(&query).await?;
    let types = Types::load(session, column_types.iter().map(|(_, (oid, _))| *oid)).await?;
    let column_types: std::collections::HashMap<_, _> = column_types.into_iter().collect();
    let table_writer = |(index, load): (usize, &veilflow_connectors::Load)| {
        let staged_table = schema_plan.staged_table(index);
        let copy_columns = load.columns.iter().zip(load.carried()).map(|(carried, column)| {
            let name = schema_plan.staged_column_name(index, column).to_owned();
            let staged_type = column_types.get(&[staged_table.0.clone(), staged_table.1.clone(), name.clone()]);
            let (oid, type_name) = staged_type.ok_or_else(|| Error::internal("a staged column is missing"))?;
            Ok(CopyColumn::new(name, &load.table.name, column, *carried, types.wire(*oid), type_name))
        });
        Ok(TableWriter {
            label: load.table.name.clone(),
            name: quoted(&staged_table),
            columns: copy_columns.collect::<Result<_>>()?,
        })
    };
    schema_plan.work.loads.iter().enumerate().map(table_writer).collect()
}

impl TableWriter {
    /// For a temporary table of this session, whose columns are the load's.
    pub async fn for_temporary_table(session: &Session, name: &str, load: &veilflow_connectors::Load) -> Result<Self> {
        let query = format!(
            "SELECT json_agg(json_build_array(atttypid::int8, format_type(atttypid, atttypmod)) ORDER BY attnum)
             FROM pg_attribute WHERE attrelid = 'pg_temp.{name}'::regclass AND attnum > 0"
        );
        let column_types: Vec<(u32, String)> = session.json(&query).await?;
        let types = Types::load(session, column_types.iter().map(|(oid, _)| *oid)).await?;
        let copy_columns =
            load.carried().zip(&load.columns).zip(&column_types).map(|((column, carried), (oid, type_name))| {
                CopyColumn::new(column.name.clone(), &load.table.name, column, *carried, types.wire(*oid), type_name)
            });
        Ok(Self { label: load.table.name.clone(), name: format!("pg_temp.{name}"), columns: copy_columns.collect() })
    }

    pub fn has_casts(&self) -> bool {
        self.columns.iter().any(|column| column.cast.is_some())
    }

    /// Whether some values name tables or types, and so must be rewritten to the staged names.
    pub fn has_object_names(&self) -> bool {
        self.columns.iter().flat_map(|column| &column.cast).any(|ty| names_an_object(ty))
    }

    /// Binary COPY does not accept a type's text form, so rows that need a cast go through a table with text columns.
    pub async fn load_rows(&self, session: &Session, staged: &NameMap, batches: Batches) -> Result<u64> {
        let name = &self.name;
        let names = name_list(self.columns.iter().map(|column| &column.name));
        if !self.has_casts() {
            return self.copy(session, &format!("{name} ({names})"), staged, batches).await;
        }
        let list = |as_text: &dyn Fn(&str, &str) -> String| {
            let column = |column: &CopyColumn| {
                column.cast.as_ref().map_or_else(|| quote(&column.name), |ty| as_text(&quote(&column.name), ty))
            };
            self.columns.iter().map(column).collect::<Vec<_>>().join(", ")
        };
        let (schema, kind) = if name.starts_with("pg_temp.") { ("pg_temp", "TEMP") } else { (STAGING, "UNLOGGED") };
        let text_table = format!("{schema}.texts_{}", session.info.process);
        let as_text = list(&|name, _| format!("NULL::text AS {name}"));
        let cast = list(&|name, ty| format!("{name}::{ty}"));
        session.run(&format!("CREATE {kind} TABLE {text_table} AS SELECT {as_text} FROM {name} WITH NO DATA")).await?;
        let rows = self.copy(session, &text_table, staged, batches).await?;
        let insert = format!("INSERT INTO {name} ({names}) OVERRIDING SYSTEM VALUE SELECT {cast} FROM {text_table}");
        session.execute_on_values(&insert).await.map_err(|error| error.within(&self.label))?;
        session.run(&format!("DROP TABLE {text_table}")).await.map(|()| rows)
    }

    async fn copy(&self, session: &Session, into: &str, staged: &NameMap, mut batches: Batches) -> Result<u64> {
        let failed = |error| describe(error).within(&self.label);
        let mut sink = pin!(
            session.copy_in::<_, Bytes>(&format!("COPY {into} FROM STDIN (FORMAT binary)")).await.map_err(failed)?
        );
        let mut buffer = COPY_HEADER.to_vec();
        while let Some(batch) = batches.try_next().await? {
            let encoders = self.encoders(&batch, staged)?;
            let mut row = 0;
            while row < batch.num_rows() {
                row = self.encode(&encoders, row..batch.num_rows(), &mut buffer)?;
                if buffer.len() >= SEND_BUFFER_BYTES {
                    let full =
                        std::mem::replace(&mut buffer, Vec::with_capacity(SEND_BUFFER_BYTES + SEND_BUFFER_BYTES / 8));
                    sink.feed(full.into()).await.map_err(failed)?;
                }
            }
        }
        buffer.extend_from_slice(&(-1i16).to_be_bytes());
        sink.feed(buffer.into()).await.map_err(failed)?;
        sink.finish().await.map_err(failed)
    }

    fn encoders(&self, batch: &RecordBatch, staged: &NameMap) -> Result<Vec<Encoder>> {
        let encoder = |(values, column): (&ArrayRef, &CopyColumn)| {
            let mut values = values.clone();
            // A value that names a table or a type must use the staged name. It is stored as an OID, and so stays
            // valid when the object is moved.
            if column.cast.as_deref().is_some_and(names_an_object) {
                let names = texts(&values, &Type::TEXT)?;
                values = Arc::new(StringArray::from_iter(names.iter().map(|name| Some(staged.rewrite(None, name?)))));
            }
            Encoder::new(&values, &column.ty, &column.wire).map_err(|error| error.within(&column.label))
        };
        batch.columns().iter().zip(&self.columns).map(encoder).collect()
    }

    /// Encodes rows until the buffer is full, and returns the index of the next row.
    fn encode(&self, encoders: &[Encoder], rows: std::ops::Range<usize>, buffer: &mut Vec<u8>) -> Result<usize> {
        for row in rows.clone() {
            if buffer.len() >= SEND_BUFFER_BYTES {
                return Ok(row);
            }
            buffer.extend_from_slice(&(encoders.len() as i16).to_be_bytes());
            for (index, encoder) in encoders.iter().enumerate() {
                encoder.write(row, buffer).map_err(|reason| {
                    Error::new(reason, "exclude the column, or mask it").within(&self.columns[index].label)
                })?;
            }
        }
        Ok(rows.end)
    }
}
