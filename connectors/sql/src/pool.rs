//! Lends sessions to blocking work, which runs on dedicated threads.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use futures::future::BoxFuture;
use tokio::sync::Semaphore;
use tokio::task::{JoinError, spawn_blocking};
use veilflow_connectors::{Error, Result};

use crate::{Canceller, Session};

type Opener = Box<dyn Fn() -> Result<Box<dyn Session>> + Send + Sync>;

/// Holds a session's canceller for as long as its work runs.
type RunningStatement = Arc<Mutex<Option<Canceller>>>;

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A server goes on with a statement, and keeps its locks, until it has rows to send to the client that has gone.
struct CancelOnDrop(RunningStatement);

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        /// Work that is sending rows ends by itself within this time.
        const GRACE: Duration = Duration::from_millis(300);
        if lock(&self.0).is_some() {
            let running = self.0.clone();
            std::thread::spawn(move || {
                std::thread::sleep(GRACE);
                // The lock keeps the session from starting other work until the server has had the request.
                let mut canceller = lock(&running);
                canceller.take().into_iter().for_each(|cancel| cancel());
            });
        }
    }
}

pub struct Pool {
    idle: Mutex<Vec<Box<dyn Session>>>,
    permits: Arc<Semaphore>,
    /// `None` for sessions that hold a snapshot, which no new one can join.
    opener: Option<Opener>,
    size: usize,
    lost_sessions: Mutex<usize>,
}

impl Pool {
    pub fn of(sessions: Vec<Box<dyn Session>>) -> Arc<Self> {
        Self::new(sessions.len(), sessions, None)
    }

    pub fn on_demand(
        max_sessions: usize,
        opener: impl Fn() -> Result<Box<dyn Session>> + Send + Sync + 'static,
    ) -> Arc<Self> {
        Self::new(max_sessions, Vec::new(), Some(Box::new(opener)))
    }

    fn new(size: usize, idle: Vec<Box<dyn Session>>, opener: Option<Opener>) -> Arc<Self> {
        Arc::new(Self {
            idle: idle.into(),
            permits: Semaphore::new(size).into(),
            opener,
            size,
            lost_sessions: 0.into(),
        })
    }

    /// Starts `work` as soon as a session is free. If the result is dropped, a source's statement is cancelled.
    pub async fn start<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&mut dyn Session) -> Result<T> + Send + 'static,
    ) -> Result<BoxFuture<'static, Result<Result<T>, JoinError>>> {
        let permit = self.permits.clone().acquire_owned().await.map_err(|_| {
            Error::new("the source's snapshot was lost with its last connection", "check the server, and run again")
        })?;
        let pool = self.clone();
        let running = RunningStatement::default();
        let guard = CancelOnDrop(running.clone());
        let task = spawn_blocking(move || {
            let idle = || lock(&pool.idle);
            let idle_session = idle().pop();
            let mut session = match (idle_session, &pool.opener) {
                (Some(session), _) => session,
                (None, Some(open)) => open()?,
                (None, None) => return Err(Error::internal("no idle connection")),
            };
            *lock(&running) = session.canceller().filter(|_| pool.opener.is_none());
            let outcome = work(&mut *session);
            *lock(&running) = None;
            let is_lost = pool.opener.is_none()
                && (outcome.as_ref().is_err_and(|error| error.is_transient)
                    || session.run_all(&[session.dialect().unlock]).is_err());
            match &outcome {
                _ if is_lost => {
                    permit.forget();
                    let mut lost_sessions = lock(&pool.lost_sessions);
                    *lost_sessions += 1;
                    if *lost_sessions == pool.size {
                        pool.permits.close();
                    }
                }
                Err(_) if pool.opener.is_some() => {}
                _ => idle().push(session),
            }
            outcome
        });
        Ok(Box::pin(async move {
            let _guard = guard;
            task.await
        }))
    }

    pub async fn run<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&mut dyn Session) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.start(work).await?.await?
    }

    /// Waits for all the work that has been started.
    pub async fn wait_until_idle(&self) {
        drop(self.permits.acquire_many(self.size as u32).await);
    }
}
