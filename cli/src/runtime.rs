//! The threads that a command runs on, and the signals that stop it.

use veilflow_engine::{CancellationToken, Job, Options, Purpose, RunError};

use crate::args::JobArgs;
use crate::output::{Failure, say, say_findings};

/// Less than the ten seconds after which container runtimes kill.
const GRACE: std::time::Duration = std::time::Duration::from_secs(8);

/// Enough for the deepest SQL that is accepted. Only what is used takes memory.
const STACK_BYTES: usize = 32 << 20;

/// Hands `work` a token that a signal cancels.
pub fn block_on<T>(
    threads: usize,
    work: impl AsyncFnOnce(&CancellationToken) -> Result<T, Failure>,
) -> Result<T, Failure> {
    let threads = threads.min(Options::default().threads);
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(threads)
        .thread_stack_size(STACK_BYTES)
        .enable_all()
        .build();
    let runtime = runtime
        .map_err(|cause| Failure::failed(format!("cannot start threads: {cause}"), "try a smaller `--threads`"))?;
    let outcome = runtime.block_on(async { work(&cancel_on_signal()).await });
    // A driver in C must not be closing a connection on one thread while the process exits on another.
    runtime.shutdown_timeout(std::time::Duration::from_secs(1));
    outcome
}

/// Plans a flow, says its warnings, and hands it to `work`.
pub fn with_job<T>(
    args: &JobArgs,
    purpose: Purpose,
    work: impl AsyncFnOnce(Job, &CancellationToken) -> Result<T, Failure>,
) -> Result<T, Failure> {
    let (options, flow) = (args.options()?, args.load_flow()?);
    block_on(options.threads, async |cancel| {
        let job = cancel.run_until_cancelled(Job::plan(flow, purpose, options)).await.ok_or(RunError::Cancelled)??;
        say_findings(job.report().findings.iter().filter(|_| purpose == Purpose::Copy), Some(&args.flow));
        work(job, cancel).await
    })
}

/// A signal stops the run and cleans up. After a second one, or if a server keeps the run waiting, it leaves at
/// once, and the next run cleans up.
fn cancel_on_signal() -> CancellationToken {
    let cancel = CancellationToken::new();
    #[cfg(unix)]
    let signals = {
        use tokio::signal::unix::{SignalKind, signal};
        [SignalKind::interrupt(), SignalKind::terminate()].map(signal)
    };
    #[cfg(windows)]
    let signals = [tokio::signal::windows::ctrl_c()];
    for mut signal in signals.into_iter().flatten() {
        let cancel = cancel.clone();
        tokio::spawn(async move {
            while signal.recv().await.is_some() {
                if cancel.is_cancelled() {
                    std::process::exit(1);
                }
                cancel.cancel();
                tokio::spawn(async {
                    tokio::time::sleep(GRACE).await;
                    say(
                        "error: interrupted, and still waiting for a server\n  help: the next run clears what is left; if this one was committing, `veilflow verify` tells whether it did",
                    );
                    std::process::exit(1);
                });
            }
        });
    }
    cancel
}
