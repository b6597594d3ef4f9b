//! Limits the combined rate of a run's readers to `source.max_rate`.

use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use arrow::array::RecordBatch;
use tokio::time::Instant;

/// An amount per second.
#[derive(Clone, Copy)]
pub enum Rate {
    Rows(f64),
    Bytes(f64),
}

pub struct RateLimiter {
    rate: Rate,
    /// The time at which reading may continue, given the amount read so far.
    resume_at: Mutex<Instant>,
}

impl RateLimiter {
    pub fn new(rate: Rate) -> Self {
        Self { rate, resume_at: Instant::now().into() }
    }

    pub async fn throttle(&self, batch: &RecordBatch) {
        /// Time spent on other work counts towards the wait, up to this limit, which prevents a burst after a pause.
        const MAX_CREDIT: Duration = Duration::from_millis(100);
        let bytes = || {
            batch.columns().iter().map(|column| column.to_data().get_slice_memory_size().unwrap_or(0)).sum::<usize>()
        };
        let seconds = match self.rate {
            Rate::Rows(rate) => batch.num_rows() as f64 / rate,
            Rate::Bytes(rate) => bytes() as f64 / rate,
        };
        let until = {
            let mut resume_at = self.resume_at.lock().unwrap_or_else(PoisonError::into_inner);
            *resume_at = (*resume_at + MAX_CREDIT).max(Instant::now()) - MAX_CREDIT + Duration::from_secs_f64(seconds);
            *resume_at
        };
        tokio::time::sleep_until(until).await;
    }
}
