//! Runs a query as a binary COPY, and decodes its rows into batches.

use std::pin::Pin;
use std::sync::Arc;

use arrow::array::RecordBatch;
use futures::{StreamExt, TryStreamExt, stream};
use tokio_postgres::CopyOutStream;
use veilflow_connectors::{Batches, Budget, Error, Form, Result, Scan, Type};

use crate::COPY_HEADER;
use crate::connect::{Server, Session};
use crate::decode::{Decoder, next_field};
use crate::error::{describe, describe_among_rows};
use crate::locks::{NONE_REWRITTEN, UNLOCK};
use crate::meter::Allowance;

/// What the driver may have read ahead, beside a batch and one more row.
const READ_AHEAD_BYTES: usize = 8 << 20;

/// The session goes back to `server` when all rows are read. `reads_any` says that the query may read tables which
/// were not locked and checked before.
pub async fn copy_out(
    server: &Arc<Server>,
    session: Session,
    query: &str,
    reads_any: bool,
    scan: Scan,
    budget: Budget,
) -> Result<Batches> {
    session.allowance.set(budget.largest_row() + READ_AHEAD_BYTES);
    let rows = session.copy_out(&format!("COPY ({query}) TO STDOUT (FORMAT binary)")).await;
    let decoders = scan.columns.iter().map(|carried| match carried.form {
        Form::Neutral => Decoder::new(&scan.table.columns[carried.column].ty),
        Form::Verbatim => Decoder::new(&Type::BYTES),
    });
    let reader = Reader {
        rows: Box::pin(rows.map_err(|error| describe(error).in_table(&scan.table.name))?),
        allowance: session.allowance.clone(),
        session: Some(session),
        server: server.clone(),
        decoders: decoders.collect(),
        scan,
        budget,
        reads_any,
        header_bytes: COPY_HEADER.len(),
    };
    Ok(stream::try_unfold(reader, |mut reader| async { Ok(reader.next_batch().await?.map(|batch| (batch, reader))) })
        .boxed())
}

struct Reader {
    rows: Pin<Box<CopyOutStream>>,
    /// `None` once the COPY has ended.
    session: Option<Session>,
    allowance: Allowance,
    server: Arc<Server>,
    decoders: Vec<Decoder>,
    scan: Scan,
    budget: Budget,
    reads_any: bool,
    header_bytes: usize,
}

impl Reader {
    async fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        let mut rows = 0;
        let mut bytes = 0;
        let batch_bytes = self.budget.batch_bytes();
        if self.session.is_some() && !self.allowance.is_overdrawn() {
            self.allowance.set(self.budget.largest_row() + READ_AHEAD_BYTES);
        }
        while rows < Budget::BATCH_ROWS && bytes < batch_bytes && self.session.is_some() {
            // The server sends each row in a message of its own.
            match self.rows.try_next().await.map_err(|error| self.failure(error))? {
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
                None => self.finish().await.map_err(|error| error.in_table(&self.scan.table.name))?,
            }
        }
        if rows == 0 {
            return Ok(None);
        }
        let finish = |(index, decoder): (usize, &mut Decoder)| {
            let help = "correct it, or exclude the column; other bytes go only from SQL_ASCII to SQL_ASCII, unmasked";
            decoder
                .finish()
                .map_err(|_| Error::new(format!("{} holds text that is not UTF-8", self.scan.label(index)), help))
        };
        let columns = self.decoders.iter_mut().enumerate().map(finish).collect::<Result<_>>()?;
        RecordBatch::try_new(self.scan.schema.clone(), columns).map(Some).map_err(Error::internal)
    }

    fn failure(&self, error: tokio_postgres::Error) -> Error {
        let error = if self.allowance.is_overdrawn() { Error::row_too_large() } else { describe_among_rows(error) };
        error.in_table(&self.scan.table.name)
    }

    async fn finish(&mut self) -> Result<()> {
        let Some(session) = self.session.take() else { return Ok(()) };
        session.allowance.set(usize::MAX);
        let check = if self.reads_any { NONE_REWRITTEN } else { "SELECT true::text" };
        let is_whole = session.json(&format!("{check}; {UNLOCK}")).await?;
        self.server.give_back(session);
        if is_whole { Ok(()) } else { Err(Error::altered_meanwhile()) }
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
