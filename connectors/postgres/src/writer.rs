//! Sends batches into a staged table, by binary COPY.

use std::pin::pin;

use arrow::array::{RecordBatch, StringArray};
use bytes::Bytes;
use futures::{SinkExt, TryStreamExt};
use serde::{Deserialize, Serialize};
use veilflow_connectors::sql::{literal, name_list, quote};
use veilflow_connectors::target::drain;
use veilflow_connectors::{Batches, Carried, ChunkPlace, Column, Error, Form, Result, TableName, Type, texts};

use crate::blueprint::Blueprint;
use crate::connect::Session;
use crate::encode::Encoder;
use crate::error::describe;
use crate::names::{Names, quoted};
use crate::types::{Types, Wire};
use crate::{COPY_HEADER, STAGING};

const SEND_BYTES: usize = 256 << 10;

/// The table that takes a load's rows.
#[derive(Clone, Serialize, Deserialize)]
pub struct Receiver {
    label: TableName,
    /// Quoted, with its staging schema.
    pub name: String,
    columns: Vec<Slot>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Slot {
    name: String,
    label: String,
    ty: Type,
    wire: Wire,
    /// The type to cast to, if the column is sent as text.
    cast: Option<String>,
}

impl Slot {
    /// `wire` and `type_name` are of the column that is to take the values.
    fn new(
        name: String,
        table: &TableName,
        column: &Column,
        carried: Carried,
        wire: Option<Wire>,
        type_name: &str,
    ) -> Self {
        let (ty, wire, cast) = match (carried.form, column.ty.clone(), wire) {
            (Form::Verbatim, ..) => (Type::BYTES, Wire::Scalar(Type::BYTES), None),
            (_, ty @ Type::Duration { .. }, _) => (ty.clone(), Wire::Scalar(ty), None),
            (_, ty, Some(wire)) if ty != Type::Other || wire == Wire::Scalar(Type::TEXT) => (ty, wire, None),
            (_, ty, _) => (ty, Wire::Scalar(Type::TEXT), Some(type_name.into())),
        };
        Self { name, label: table.label(&column.name), ty, wire, cast }
    }
}

/// All that a session needs to write a table's chunks.
#[derive(Serialize, Deserialize)]
pub struct Inlet {
    pub journal: String,
    /// `None` if the rows are only to be counted.
    pub receiver: Option<Receiver>,
}

impl Inlet {
    /// The journal's row commits with the chunk's, so a chunk that is written again finds it, or waits for it.
    pub async fn write(
        &self,
        session: &Session,
        staged: &Names,
        at: ChunkPlace,
        mark: &str,
        batches: Batches,
    ) -> Result<u64> {
        let journal = &self.journal;
        let id = format!("'{}/{}'", at.load, at.chunk);
        let claim =
            format!("INSERT INTO {journal} VALUES ({id}, 0, {}) ON CONFLICT DO NOTHING RETURNING 1", literal(mark));
        let rows = match (session.json::<Option<u8>>(&format!("BEGIN; {claim}")).await?, &self.receiver) {
            (Some(_), Some(receiver)) => receiver.load_rows(session, staged, batches).await?,
            _ => drain(batches).await?,
        };
        session.run(&format!("UPDATE {journal} SET rows = {rows} WHERE id = {id}; COMMIT")).await.map(|()| rows)
    }
}

/// One for each load. Binary forms hold the OIDs of types, so these are read from the tables as they were made.
pub async fn receivers(session: &Session, blueprint: &Blueprint) -> Result<Vec<Receiver>> {
    let query = format!(
        "SELECT to_json(array(
            SELECT json_build_array(json_build_array(nspname, relname, attname), json_build_array(atttypid::int8, format_type(atttypid, atttypmod)))
            FROM pg_namespace n JOIN pg_class c ON relnamespace = n.oid JOIN pg_attribute ON attrelid = c.oid
            WHERE nspname ~ '^{STAGING}' AND relkind IN ('r', 'p') AND NOT relispartition AND attnum > 0))"
    );
    let found: Vec<([String; 3], (u32, String))> = session.json(&query).await?;
    let types = Types::load(session, found.iter().map(|(_, (oid, _))| *oid)).await?;
    let found: std::collections::HashMap<_, _> = found.into_iter().collect();
    let receiver = |(index, load): (usize, &veilflow_connectors::Load)| {
        let holder = blueprint.holder(index);
        let slots = load.columns.iter().zip(load.carried()).map(|(carried, column)| {
            let name = blueprint.held_name(index, column).to_owned();
            let staged_type = found.get(&[holder.0.clone(), holder.1.clone(), name.clone()]);
            let (oid, type_name) = staged_type.ok_or_else(|| Error::internal("a staged column is missing"))?;
            Ok(Slot::new(name, &load.table.name, column, *carried, types.wire(*oid), type_name))
        });
        Ok(Receiver { label: load.table.name.clone(), name: quoted(&holder), columns: slots.collect::<Result<_>>()? })
    };
    blueprint.work.loads.iter().enumerate().map(receiver).collect()
}

impl Receiver {
    /// For a temporary table of this session, whose columns are the load's.
    pub async fn of_temporary(session: &Session, name: &str, load: &veilflow_connectors::Load) -> Result<Self> {
        let query = format!(
            "SELECT json_agg(json_build_array(atttypid::int8, format_type(atttypid, atttypmod)) ORDER BY attnum)
             FROM pg_attribute WHERE attrelid = 'pg_temp.{name}'::regclass AND attnum > 0"
        );
        let found: Vec<(u32, String)> = session.json(&query).await?;
        let types = Types::load(session, found.iter().map(|(oid, _)| *oid)).await?;
        let slots = load.carried().zip(&load.columns).zip(&found).map(|((column, carried), (oid, type_name))| {
            Slot::new(column.name.clone(), &load.table.name, column, *carried, types.wire(*oid), type_name)
        });
        Ok(Self { label: load.table.name.clone(), name: format!("pg_temp.{name}"), columns: slots.collect() })
    }

    pub fn has_casts(&self) -> bool {
        self.columns.iter().any(|column| column.cast.is_some())
    }

    /// Whether some values name tables or types, and so must follow them into the staging area.
    pub fn follows_names(&self) -> bool {
        self.columns.iter().flat_map(|slot| &slot.cast).any(|ty| ty.starts_with("reg"))
    }

    /// Binary COPY cannot take a type's text form, so such a table's rows go by way of a table that has it as text.
    pub async fn load_rows(&self, session: &Session, staged: &Names, batches: Batches) -> Result<u64> {
        let name = &self.name;
        let names = name_list(self.columns.iter().map(|column| &column.name));
        if !self.has_casts() {
            return self.copy(session, &format!("{name} ({names})"), staged, batches).await;
        }
        let list = |as_text: &dyn Fn(&str, &str) -> String| {
            let column = |column: &Slot| {
                column.cast.as_ref().map_or_else(|| quote(&column.name), |ty| as_text(&quote(&column.name), ty))
            };
            self.columns.iter().map(column).collect::<Vec<_>>().join(", ")
        };
        let (schema, kind) = if name.starts_with("pg_temp.") { ("pg_temp", "TEMP") } else { (STAGING, "UNLOGGED") };
        let inbox = format!("{schema}.texts_{}", session.facts.process);
        let as_text = list(&|name, _| format!("NULL::text AS {name}"));
        let cast = list(&|name, ty| format!("{name}::{ty}"));
        session.run(&format!("CREATE {kind} TABLE {inbox} AS SELECT {as_text} FROM {name} WITH NO DATA")).await?;
        let rows = self.copy(session, &inbox, staged, batches).await?;
        let moved = session
            .change(&format!("INSERT INTO {name} ({names}) OVERRIDING SYSTEM VALUE SELECT {cast} FROM {inbox}"))
            .await;
        moved.map_err(|error| error.within(&self.label))?;
        session.run(&format!("DROP TABLE {inbox}")).await.map(|()| rows)
    }

    async fn copy(&self, session: &Session, into: &str, staged: &Names, mut batches: Batches) -> Result<u64> {
        let failed = |error| describe(error).within(&self.label);
        let mut sink = pin!(
            session.copy_in::<_, Bytes>(&format!("COPY {into} FROM STDIN (FORMAT binary)")).await.map_err(failed)?
        );
        let mut buffer = COPY_HEADER.to_vec();
        while let Some(batch) = batches.try_next().await? {
            let mut encoders = self.encoders(&batch, staged)?;
            let mut row = 0;
            while row < batch.num_rows() {
                row = self.encode(&mut encoders, row..batch.num_rows(), &mut buffer)?;
                if buffer.len() >= SEND_BYTES {
                    let full = std::mem::replace(&mut buffer, Vec::with_capacity(SEND_BYTES + SEND_BYTES / 8));
                    sink.feed(full.into()).await.map_err(failed)?;
                }
            }
        }
        buffer.extend_from_slice(&(-1i16).to_be_bytes());
        sink.feed(buffer.into()).await.map_err(failed)?;
        sink.finish().await.map_err(failed)
    }

    fn encoders(&self, batch: &RecordBatch, staged: &Names) -> Result<Vec<Encoder>> {
        let columns = batch.columns().iter().zip(&self.columns).enumerate();
        columns
            .map(|(index, (values, column))| {
                // A value that names a table or a type must find it where it is now, and then follows it by its OID.
                let names = column
                    .cast
                    .iter()
                    .any(|ty| ty.starts_with("reg"))
                    .then(|| texts(values, &Type::TEXT))
                    .transpose()?;
                let names =
                    names.map(|all| all.iter().map(|name| Some(staged.rewrite(None, name?))).collect::<StringArray>());
                let values = names.map_or_else(|| values.clone(), |names| std::sync::Arc::new(names));
                Encoder::new(&values, &column.ty, &column.wire)
                    .map_err(|error| error.within(&self.columns[index].label))
            })
            .collect()
    }

    /// Encodes rows until the buffer is full, and returns the next.
    fn encode(&self, encoders: &mut [Encoder], rows: std::ops::Range<usize>, buffer: &mut Vec<u8>) -> Result<usize> {
        for row in rows.clone() {
            if buffer.len() >= SEND_BYTES {
                return Ok(row);
            }
            buffer.extend_from_slice(&(encoders.len() as i16).to_be_bytes());
            for (index, encoder) in encoders.iter().enumerate() {
                encoder.write(row, buffer).map_err(|why| {
                    Error::new(why, "exclude the column, or mask it").within(&self.columns[index].label)
                })?;
            }
        }
        Ok(rows.end)
    }
}
