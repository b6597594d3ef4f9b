//! The threads that a command runs on, and the signals that stop it.

use veilflow_engine::{CancellationToken, Job, Options, Purpose, RunError};

use crate::args::JobArgs;
use crate::output::{Failure, say, say_findings};

/// This is shorter than the ten seconds that container runtimes wait before they kill a process.
const GRACE_PERIOD: std::time::Duration = std::time::Duration::from_secs(8);

/// The stack must fit the most deeply nested SQL that is accepted. Only the part in use takes memory.
const STACK_BYTES: usize = 32 << 20;

/// Runs `work` on a new runtime, with a token that is cancelled when a signal arrives.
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
    // Wait briefly, so that the process does not exit while a C driver is closing a connection on another thread.
    runtime.shutdown_timeout(std::time::Duration::from_secs(1));
    outcome
}

/// Plans a flow, prints its warnings if the purpose is a copy, and passes the job to `work`.
pub fn with_job<T>(
    args: &JobArgs,
    purpose: Purpose,
    work: impl AsyncFnOnce(Job, &CancellationToken) -> Result<T, Failure>,
) -> Result<T, Failure> {
    let options = args.options()?;
    let flow = args.load_flow()?;
    block_on(options.threads, async |cancel| {
        let job = cancel.run_until_cancelled(Job::plan(flow, purpose, options)).await.ok_or(RunError::Cancelled)??;
        if purpose == Purpose::Copy {
            say_findings(job.report().findings.iter(), Some(&args.flow));
        }
        work(job, cancel).await
    })
}

/// The first signal cancels the run, which then cleans up. After a second signal, or if a server blocks the run for the
/// whole grace period, the process exits immediately and leaves the cleanup to the next run.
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
                    tokio::time::sleep(GRACE_PERIOD).await;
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
