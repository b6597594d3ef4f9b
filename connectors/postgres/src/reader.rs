//! Runs a query as a binary COPY, and decodes its rows into batches.

use std::pin::Pin;
use std::sync::Arc;

use arrow::array::RecordBatch;
use futures::{StreamExt, TryStreamExt, stream};
use tokio_postgres::CopyOutStream;
use veilflow_connectors::{Batches, Budget, Error, Result, Scan, Type, ValueForm};

use crate::COPY_HEADER;
use crate::connect::{Server, Session};
use crate::decode::{Decoder, next_field};
use crate::error::{describe, describe_row_error};
use crate::locks::{CHECK_NONE_REWRITTEN, RELEASE_LOCKS};
use crate::read_limit::ReadLimit;

/// The bytes that the driver may read ahead, in addition to a batch and one more row.
const READ_AHEAD_BYTES: usize = 8 << 20;

/// The session is returned to `server` when all rows are read. Set `reads_unchecked_tables` if the query may read
/// tables that were not locked and checked beforehand.
pub async fn copy_out(
    server: &Arc<Server>,
    session: Session,
    query: &str,
    reads_unchecked_tables: bool,
    scan: Scan,
    budget: Budget,
) -> Result<Batches> {
    session.read_limit.set(budget.max_row_size() + READ_AHEAD_BYTES);
    let rows = session.copy_out(&format!("COPY ({query}) TO STDOUT (FORMAT binary)")).await;
    let decoders = scan.columns.iter().map(|carried| match carried.form {
        ValueForm::Neutral => Decoder::new(&scan.table.columns[carried.column].ty),
        ValueForm::Verbatim => Decoder::new(&Type::BYTES),
    });
    let reader = Reader {
        rows: Box::pin(rows.map_err(|error| describe(error).in_table(&scan.table.name))?),
        read_limit: session.read_limit.clone(),
        session: Some(session),
        server: server.clone(),
        decoders: decoders.collect(),
        scan,
        budget,
        reads_unchecked_tables,
        header_bytes: COPY_HEADER.len(),
    };
    Ok(stream::try_unfold(reader, |mut reader| async { Ok(reader.next_batch().await?.map(|batch| (batch, reader))) })
        .boxed())
}

struct Reader {
    rows: Pin<Box<CopyOutStream>>,
    /// `None` once the COPY has ended.
    session: Option<Session>,
    read_limit: ReadLimit,
    server: Arc<Server>,
    decoders: Vec<Decoder>,
    scan: Scan,
    budget: Budget,
    reads_unchecked_tables: bool,
    header_bytes: usize,
}

impl Reader {
    async fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        let mut rows = 0;
        let mut bytes = 0;
        let batch_bytes = self.budget.batch_bytes();
        if self.session.is_some() && !self.read_limit.is_exceeded() {
            self.read_limit.set(self.budget.max_row_size() + READ_AHEAD_BYTES);
        }
        while rows < Budget::BATCH_ROWS && bytes < batch_bytes && self.session.is_some() {
            // The server sends each row in a message of its own.
            match self.rows.try_next().await.map_err(|error| self.describe_error(error))? {
                Some(message) => match message.get(std::mem::take(&mut self.header_bytes)..).unwrap_or_default() {
                    [0xff, 0xff] | [] => {}
                    row => {
                        if row.len() > batch_bytes {
                            self.check_row_size(row)?;
                        }
                        self.decode(row)?;
                        rows += 1;
                        bytes += row.len();
                    }
                },
                None => self.finish().await.map_err(|error| error.in_table(&self.scan.table.name))?,
            }
        }
        if rows == 0 {
            return Ok(None);
        }
        let finish = |(index, decoder): (usize, &mut Decoder)| {
            let help =
                "correct it, or exclude the column; such text can be copied only unmasked, between SQL_ASCII databases";
            decoder
                .finish()
                .map_err(|_| Error::new(format!("{} holds text that is not UTF-8", self.scan.label(index)), help))
        };
        let columns = self.decoders.iter_mut().enumerate().map(finish).collect::<Result<_>>()?;
        RecordBatch::try_new(self.scan.schema.clone(), columns).map(Some).map_err(Error::internal)
    }

    fn describe_error(&self, error: tokio_postgres::Error) -> Error {
        let error = if self.read_limit.is_exceeded() { Error::row_too_large() } else { describe_row_error(error) };
        error.in_table(&self.scan.table.name)
    }

    async fn finish(&mut self) -> Result<()> {
        let Some(session) = self.session.take() else { return Ok(()) };
        session.read_limit.set(usize::MAX);
        let check = if self.reads_unchecked_tables { CHECK_NONE_REWRITTEN } else { "SELECT true::text" };
        let is_unaltered = session.json(&format!("{check}; {RELEASE_LOCKS}")).await?;
        self.server.release(session);
        if is_unaltered { Ok(()) } else { Err(Error::altered_during_run()) }
    }

    #[inline]
    fn decode(&mut self, row: &[u8]) -> Result<()> {
        let mut fields = row.get(2..).unwrap_or_default();
        match self.decoders.iter_mut().position(|decoder| decoder.read(&mut fields).is_none()) {
            None => Ok(()),
            Some(index) => {
                let column = self.scan.columns[index].column;
                Err(match self.scan.table.columns[column].ty {
                    Type::Decimal { .. } => Error::type_mismatch_error(&self.scan.label(index), column, Type::Numeric),
                    Type::Timestamp { .. } | Type::List { .. } | Type::Struct { .. } => {
                        Error::type_mismatch_error(&self.scan.label(index), column, Type::Other)
                    }
                    _ => Error::internal(format_args!("{} cannot be decoded", self.scan.label(index))),
                })
            }
        }
    }

    fn check_row_size(&self, row: &[u8]) -> Result<()> {
        self.budget.check_value_size(row.len(), || {
            let mut fields = &row[2..];
            let lengths = std::iter::from_fn(|| next_field(&mut fields)).map(|field| field.map_or(0, <[u8]>::len));
            self.scan.label(lengths.enumerate().max_by_key(|(_, length)| *length).map_or(0, |(index, _)| index))
        })
    }
}
