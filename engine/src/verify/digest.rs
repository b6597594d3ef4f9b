//! Sums of hashes, which are equal for the same rows in any order and in any system's types.

use std::sync::Arc;

use arrow::array::RecordBatch;
use futures::{StreamExt, TryStreamExt, stream};
use tokio_util::task::AbortOnDropHandle;
use veilflow_connectors::{Batches, Result, Type};

pub use crate::common::Common;
use crate::common::mix;

/// A column of the batches, and how to hash it.
#[derive(Clone)]
pub struct Part {
    pub index: usize,
    pub ty: Type,
    pub common: Common,
    /// Whether its values belong to their rows, as shuffled ones do not.
    pub is_in_row: bool,
}

#[derive(Clone, Default)]
pub struct Digest {
    pub count: u64,
    pub columns: Vec<u64>,
    pub rows: u64,
}

impl Digest {
    pub async fn of(chunks: Vec<Batches>, parts: Vec<Part>, workers: usize) -> Result<Self> {
        let empty = Self { columns: vec![0; parts.len()], ..Self::default() };
        let parts = Arc::new(parts);
        let start = |batches: Batches| {
            let parts = parts.clone();
            AbortOnDropHandle::new(tokio::spawn(
                batches.try_fold(empty.clone(), move |digest, batch| std::future::ready(digest.with(&batch, &parts))),
            ))
        };
        let mut digests = stream::iter(chunks).map(start).buffer_unordered(workers);
        let mut total = empty.clone();
        while let Some(digest) = digests.next().await {
            let digest = digest??;
            (total.count, total.rows) = (total.count + digest.count, total.rows.wrapping_add(digest.rows));
            total
                .columns
                .iter_mut()
                .zip(digest.columns)
                .for_each(|(sum, column_digest)| *sum = sum.wrapping_add(column_digest));
        }
        Ok(total)
    }

    fn with(mut self, batch: &RecordBatch, parts: &[Part]) -> Result<Self> {
        let mut rows = vec![0; batch.num_rows()];
        for (part, sum) in parts.iter().zip(&mut self.columns) {
            let hashes = part.common.hashes(batch.column(part.index), &part.ty)?;
            *sum = hashes.iter().fold(*sum, |sum, hash| sum.wrapping_add(*hash));
            if part.is_in_row {
                mix(&mut rows, &hashes);
            }
        }
        self.rows = rows.iter().fold(self.rows, |sum, row| sum.wrapping_add(*row));
        self.count += batch.num_rows() as u64;
        Ok(self)
    }
}
