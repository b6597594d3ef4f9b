//! Computes sums of hashes, which are equal for the same rows in any order and in any system's types.

use std::sync::Arc;

use arrow::array::RecordBatch;
use futures::{StreamExt, TryStreamExt, stream};
use tokio_util::task::AbortOnDropHandle;
use veilflow_connectors::{Batches, Result, Type};

pub use crate::canonical::CanonicalForm;
use crate::canonical::mix;

/// A column of the batches, and how to hash it.
#[derive(Clone)]
pub struct DigestColumn {
    pub index: usize,
    pub ty: Type,
    pub form: CanonicalForm,
    /// Whether the column is part of the row hash. A shuffled column is not, because its values move between rows.
    pub is_in_row_hash: bool,
}

#[derive(Clone, Default)]
pub struct Digest {
    pub count: u64,
    pub columns: Vec<u64>,
    pub rows: u64,
}

impl Digest {
    pub async fn of(chunks: Vec<Batches>, digest_columns: Vec<DigestColumn>, workers: usize) -> Result<Self> {
        let empty = Self { columns: vec![0; digest_columns.len()], ..Self::default() };
        let digest_columns = Arc::new(digest_columns);
        let start = |batches: Batches| {
            let digest_columns = digest_columns.clone();
            AbortOnDropHandle::new(tokio::spawn(batches.try_fold(empty.clone(), move |digest, batch| {
                std::future::ready(digest.add_batch(&batch, &digest_columns))
            })))
        };
        let mut digests = stream::iter(chunks).map(start).buffer_unordered(workers);
        let mut total = empty.clone();
        while let Some(digest) = digests.next().await {
            let digest = digest??;
            total.count += digest.count;
            total.rows = total.rows.wrapping_add(digest.rows);
            for (sum, column_digest) in total.columns.iter_mut().zip(digest.columns) {
                *sum = sum.wrapping_add(column_digest);
            }
        }
        Ok(total)
    }

    fn add_batch(mut self, batch: &RecordBatch, digest_columns: &[DigestColumn]) -> Result<Self> {
        let mut rows = vec![0; batch.num_rows()];
        for (column, sum) in digest_columns.iter().zip(&mut self.columns) {
            let hashes = column.form.hashes(batch.column(column.index), &column.ty)?;
            *sum = hashes.iter().fold(*sum, |sum, hash| sum.wrapping_add(*hash));
            if column.is_in_row_hash {
                mix(&mut rows, &hashes);
            }
        }
        self.rows = rows.iter().fold(self.rows, |sum, row| sum.wrapping_add(*row));
        self.count += batch.num_rows() as u64;
        Ok(self)
    }
}
