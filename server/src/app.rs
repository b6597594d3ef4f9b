//! The state that all requests and jobs share.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use axum::http::StatusCode;
use tokio::runtime::Handle;
use tokio::sync::Semaphore;
use veilflow_engine::{Budget, CancellationToken, Error, Key, Options, format_bytes};

use crate::Settings;
use crate::access::LoginLimiter;
use crate::api::{Metrics, PendingLogins};
use crate::jobs::Queue;
use crate::reply::{ApiError, Result};
use crate::store::Store;
use crate::vault::Vault;

/// The maximum number of requests that use the engine at once. Together they get one job's share of memory.
const ENGINE_REQUESTS: usize = 4;
/// Engine threads need a large stack, because plans are deeply nested.
const STACK_BYTES: usize = 16 << 20;

pub type Shared = axum::extract::State<Arc<App>>;

pub struct App {
    pub settings: Settings,
    pub store: Store,
    pub vault: Vault,
    pub key: Key,
    pub queue: Queue,
    pub login_limiter: LoginLimiter,
    pub pending_logins: PendingLogins,
    pub metrics: Metrics,
    pub stop: CancellationToken,
    engine: Handle,
    engine_requests: Arc<Semaphore>,
    _lock: File,
}

pub fn now() -> String {
    time_text(chrono::Utc::now())
}

/// Formats a time so that the strings sort in chronological order.
pub fn time_text(time: chrono::DateTime<chrono::Utc>) -> String {
    time.to_rfc3339_opts(chrono::SecondsFormat::Millis, true)
}

fn private_folder(path: &Path) -> Result<PathBuf, Error> {
    let mut builder = std::fs::DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    let made = builder.recursive(true).create(path).and_then(|()| path.canonicalize());
    made.map_err(|cause| Error::io(format_args!("use the folder {}", path.display()), &cause))
}

impl App {
    pub fn open(mut settings: Settings, stop: CancellationToken) -> Result<Self, Error> {
        let min_memory = (settings.jobs + 1) * Budget::MIN_MEMORY;
        if settings.options.memory < min_memory {
            let message = format!("{} jobs at once need {}", settings.jobs, format_bytes(min_memory as u64));
            return Err(Error::new(message, "give a larger `--memory`, or fewer `--jobs`"));
        }
        settings.data = private_folder(&settings.data)?;
        if settings.folders.is_empty() {
            settings.folders.push(settings.data.join("files"));
        }
        settings.folders = settings.folders.iter().map(|folder| private_folder(folder)).collect::<Result<_, _>>()?;
        if settings.folders.iter().any(|folder| settings.data.starts_with(folder)) {
            let help = "allow only folders that do not hold `--data`";
            return Err(Error::new("flows could read the server's own state through an allowed folder", help));
        }
        let lock =
            File::create(settings.data.join("lock")).map_err(|cause| Error::io("lock the data folder", &cause))?;
        lock.try_lock()
            .map_err(|_| Error::new("another server is using this data folder", "stop it, or name another `--data`"))?;
        let store = Store::open(&settings.data.join("state.db"))?;
        let vault = Vault::open(&settings)?;
        Ok(Self {
            key: vault.masking_key(&store, &settings)?,
            store,
            vault,
            settings,
            queue: Queue::default(),
            login_limiter: LoginLimiter::default(),
            pending_logins: PendingLogins::default(),
            metrics: Metrics::default(),
            stop,
            engine: Handle::current(),
            engine_requests: Semaphore::new(ENGINE_REQUESTS).into(),
            _lock: lock,
        })
    }

    pub fn job_options(&self) -> Options {
        let Settings { options, jobs, .. } = &self.settings;
        Options { key: Some(self.key.clone()), memory: options.memory / (jobs + 1), ..options.clone() }
    }

    /// Runs engine work on a dedicated thread, so that it cannot block the threads that serve requests.
    pub async fn on_engine<T: Send + 'static>(
        &self,
        work: impl AsyncFnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let engine = self.engine.clone();
        let (sender, outcome) = tokio::sync::oneshot::channel();
        let thread = std::thread::Builder::new().stack_size(STACK_BYTES);
        thread.spawn(move || sender.send(engine.block_on(work())).is_ok()).map_err(ApiError::internal)?;
        outcome.await.map_err(|_| ApiError::internal("a worker stopped unexpectedly"))?
    }

    /// Runs engine work for a request, with options that have no masking key. The work is cancelled if the client
    /// disconnects.
    pub async fn compute<T: Send + 'static>(
        &self,
        work: impl AsyncFnOnce(Options) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let permit = self.engine_requests.clone().acquire_owned().await;
        let job = self.job_options();
        let options = Options { key: None, memory: (job.memory / ENGINE_REQUESTS).max(Budget::MIN_MEMORY), ..job };
        let cancel = self.stop.child_token();
        let _cancel_on_drop = cancel.clone().drop_guard();
        self.on_engine(async move || {
            let _permit = permit;
            let stopping = || ApiError::new(StatusCode::SERVICE_UNAVAILABLE, "the server is stopping", "try again");
            cancel.run_until_cancelled(work(options)).await.ok_or_else(stopping)?
        })
        .await
    }

    /// Returns the free space on the fullest disk that the server writes to.
    pub fn free_bytes(&self) -> u64 {
        let Settings { data, folders, options, .. } = &self.settings;
        [data, &options.temp_dir]
            .into_iter()
            .chain(folders)
            .filter_map(|folder| fs4::available_space(folder).ok())
            .min()
            .unwrap_or(0)
    }

    pub fn check_space(&self) -> Result<()> {
        match self.free_bytes() {
            free if free < self.settings.min_free_bytes => Err(ApiError::new(
                StatusCode::INSUFFICIENT_STORAGE,
                format!("a disk of the server has only {} free", format_bytes(free)),
                "free some space, as with `maintenance/disk/prune`; queued jobs then go on",
            )),
            _ => Ok(()),
        }
    }
}
