//! Merges many streams of batches into one.

use futures::{StreamExt, stream};
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use crate::Batches;

/// Polls up to `workers` streams at once, each in its own task, and yields batches as they arrive.
pub fn in_parallel(chunks: Vec<Batches>, workers: usize) -> Batches {
    let start = |mut batches: Batches| {
        let (sender, mut receiver) = mpsc::channel(2);
        let task = AbortOnDropHandle::new(tokio::spawn(async move {
            while let Some(batch) = batches.next().await
                && sender.send(batch).await.is_ok()
            {}
        }));
        // A task that panicked must not be mistaken for one that finished.
        let failure = stream::once(task).filter_map(async |outcome| Some(Err(outcome.err()?.into())));
        stream::poll_fn(move |context| receiver.poll_recv(context)).chain(failure).boxed()
    };
    stream::iter(chunks).map(start).flatten_unordered(workers).boxed()
}
