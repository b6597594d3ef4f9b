//! Holds all of a run's readers to `source.max_rate`.

use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use arrow::array::RecordBatch;
use tokio::time::Instant;

/// For each second.
#[derive(Clone, Copy)]
pub enum Rate {
    Rows(f64),
    Bytes(f64),
}

pub struct Pace {
    rate: Rate,
    /// When all that has been read will have been paid for.
    paid: Mutex<Instant>,
}

impl Pace {
    pub fn new(rate: Rate) -> Self {
        Self { rate, paid: Instant::now().into() }
    }

    pub async fn pay_for(&self, batch: &RecordBatch) {
        /// Time spent on other work counts, but not so much of it that a burst would follow.
        const MOST_CREDIT: Duration = Duration::from_millis(100);
        let bytes = || {
            batch.columns().iter().map(|column| column.to_data().get_slice_memory_size().unwrap_or(0)).sum::<usize>()
        };
        let seconds = match self.rate {
            Rate::Rows(rate) => batch.num_rows() as f64 / rate,
            Rate::Bytes(rate) => bytes() as f64 / rate,
        };
        let until = {
            let mut paid = self.paid.lock().unwrap_or_else(PoisonError::into_inner);
            *paid = (*paid + MOST_CREDIT).max(Instant::now()) - MOST_CREDIT + Duration::from_secs_f64(seconds);
            *paid
        };
        tokio::time::sleep_until(until).await;
    }
}
