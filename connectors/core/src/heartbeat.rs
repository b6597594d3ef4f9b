//! Implements a lock for servers that have none: a record that expires unless its holder renews it.

use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use tokio_util::task::AbortOnDropHandle;

use crate::error::target_is_busy;
use crate::{Error, Outage, Result};

/// How long the lock record lasts after its run is killed.
pub const LOCK_TTL_SECONDS: u64 = 10;

#[derive(Clone, Copy, PartialEq)]
pub enum Claim {
    /// Acquires the lock if it is free.
    First,
    Renewal,
}

pub struct Heartbeat {
    claim: Arc<dyn Fn(Claim) -> BoxFuture<'static, Result<bool>> + Send + Sync>,
    renewals: AbortOnDropHandle<()>,
}

impl Heartbeat {
    /// `claim` returns whether this run now holds the lock. The lock is renewed until the heartbeat is stopped or
    /// dropped.
    pub async fn start(
        claim: impl Fn(Claim) -> BoxFuture<'static, Result<bool>> + Send + Sync + 'static,
    ) -> Result<Self> {
        let claim = Arc::new(claim);
        let pause = |seconds| tokio::time::sleep(Duration::from_secs(seconds));
        for _ in 0..LOCK_TTL_SECONDS + 2 {
            if claim(Claim::First).await? {
                let claim_again = claim.clone();
                let renew = async move {
                    while claim_again(Claim::Renewal).await.unwrap_or(true) {
                        pause(2).await;
                    }
                };
                return Ok(Self { claim, renewals: AbortOnDropHandle::new(tokio::spawn(renew)) });
            }
            pause(1).await;
        }
        Err(target_is_busy())
    }

    /// Fails if the lock expired while this run was stalled, and another run has acquired it since.
    pub async fn confirm(&self) -> Result<()> {
        if !self.renewals.is_finished() && (self.claim)(Claim::Renewal).await? {
            return Ok(());
        }
        let message = format!("this run was stalled for over {LOCK_TTL_SECONDS} s, and another took the target");
        Err(Error::new(message, "run again").outage(Outage::Locked))
    }

    pub fn stop(&self) {
        self.renewals.abort();
    }
}
