//! Runs a query as a binary COPY, and decodes its rows into batches.

use std::pin::Pin;
use std::sync::Arc;

use arrow::array::RecordBatch;
use futures::{StreamExt, TryStreamExt, stream};
use tokio_postgres::CopyOutStream;

use super::COPY_HEADER;
use super::connect::{Server, Session};
use super::decode::{Decoder, next_field};
use super::error::{describe, describe_among_rows};
use crate::{Batches, Budget, Error, Form, Result, Scan, Type};

/// The session goes back to `server` when all rows are read.
pub async fn copy_out(
    server: &Arc<Server>,
    session: Session,
    query: &str,
    scan: Scan,
    budget: Budget,
) -> Result<Batches> {
    let rows = session.copy_out(&format!("COPY ({query}) TO STDOUT (FORMAT binary)")).await;
    let decoders = scan.columns.iter().map(|carried| match carried.form {
        Form::Neutral => Decoder::new(&scan.table.columns[carried.column].ty),
        Form::Verbatim => Decoder::new(&Type::BYTES),
    });
    let reader = Reader {
        rows: Box::pin(rows.map_err(|error| describe(error).within(&scan.table.name))?),
        session: Some(session),
        server: server.clone(),
        decoders: decoders.collect(),
        scan,
        budget,
        header_bytes: COPY_HEADER.len(),
    };
    Ok(stream::try_unfold(reader, |mut reader| async { Ok(reader.next_batch().await?.map(|batch| (batch, reader))) })
        .boxed())
}

struct Reader {
    rows: Pin<Box<CopyOutStream>>,
    /// `None` once the COPY has ended.
    session: Option<Session>,
    server: Arc<Server>,
    decoders: Vec<Decoder>,
    scan: Scan,
    budget: Budget,
    header_bytes: usize,
}

impl Reader {
    async fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        let (mut rows, mut bytes, batch_bytes) = (0, 0, self.budget.batch_bytes());
        while rows < Budget::BATCH_ROWS && bytes < batch_bytes && self.session.is_some() {
            // The server sends each row in a message of its own.
            match self
                .rows
                .try_next()
                .await
                .map_err(|error| describe_among_rows(error).within(&self.scan.table.name))?
            {
                Some(message) => match message.get(std::mem::take(&mut self.header_bytes)..).unwrap_or_default() {
                    [0xff, 0xff] | [] => {}
                    row => {
                        if row.len() > batch_bytes {
                            self.admit(row)?;
                        }
                        self.decode(row)?;
                        (rows, bytes) = (rows + 1, bytes + row.len());
                    }
                },
                None => self.session.take().into_iter().for_each(|session| self.server.give_back(session)),
            }
        }
        if rows == 0 {
            return Ok(None);
        }
        let columns = self.decoders.iter_mut().map(Decoder::finish).collect::<Result<_, _>>();
        columns
            .and_then(|columns| RecordBatch::try_new(self.scan.schema.clone(), columns))
            .map(Some)
            .map_err(Error::internal)
    }

    #[inline]
    fn decode(&mut self, row: &[u8]) -> Result<()> {
        let mut fields = row.get(2..).unwrap_or_default();
        match self.decoders.iter_mut().position(|decoder| decoder.read(&mut fields).is_none()) {
            None => Ok(()),
            Some(index) => {
                let column = self.scan.columns[index].column;
                Err(match self.scan.table.columns[column].ty {
                    Type::Decimal { .. } => Error::misfit(&self.scan.label(index), column, Type::Numeric),
                    Type::Timestamp { .. } | Type::List { .. } | Type::Struct { .. } => {
                        Error::misfit(&self.scan.label(index), column, Type::Other)
                    }
                    _ => Error::internal(format_args!("{} cannot be decoded", self.scan.label(index))),
                })
            }
        }
    }

    fn admit(&self, row: &[u8]) -> Result<()> {
        self.budget.admit(row.len(), || {
            let mut fields = &row[2..];
            let lengths = std::iter::from_fn(|| next_field(&mut fields)).map(|field| field.map_or(0, <[u8]>::len));
            self.scan.label(lengths.enumerate().max_by_key(|(_, length)| *length).map_or(0, |(index, _)| index))
        })
    }
}
