//! A lock for a server that has none: a record that lapses unless its holder renews it.

use std::time::Duration;

use futures::future::BoxFuture;
use tokio_util::task::AbortOnDropHandle;

use crate::Result;
use crate::error::target_is_busy;

/// How long the record outlives a run that was killed.
pub const LIFE_SECONDS: u64 = 10;

/// `claim` takes the record if it is free or ours, and says whether it did. It is renewed until the result is dropped.
pub async fn hold(
    claim: impl Fn() -> BoxFuture<'static, Result<bool>> + Send + 'static,
) -> Result<AbortOnDropHandle<()>> {
    let pause = |seconds| tokio::time::sleep(Duration::from_secs(seconds));
    for _ in 0..LIFE_SECONDS + 2 {
        if claim().await? {
            let renew = async move {
                loop {
                    pause(2).await;
                    claim().await.ok();
                }
            };
            return Ok(AbortOnDropHandle::new(tokio::spawn(renew)));
        }
        pause(1).await;
    }
    Err(target_is_busy())
}
