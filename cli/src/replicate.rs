//! The `replicate` command.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use veilflow_engine::Progress;
use veilflow_engine::replicate::{self, Event, ReplicateOptions, ReplicationObserver, Status};

use crate::args::JobArgs;
use crate::output::{Failure, print, print_json, printable, say, say_findings};
use crate::progress::Display;
use crate::runtime::block_on;

const LINE_INTERVAL: Duration = Duration::from_secs(5);

struct StatusPrinter {
    display: Mutex<Option<Arc<Display>>>,
    /// The time at which the last status line was printed, and the number of changes at that time.
    last: Mutex<(Instant, u64)>,
}

impl ReplicationObserver for StatusPrinter {
    fn progress(self: Arc<Self>) -> Arc<dyn Progress> {
        let display = Arc::new(Display::new());
        self.display
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .replace(display.clone())
            .inspect(|previous| previous.clear());
        display
    }

    fn on_status(&self, status: &Status) {
        let (time, changes) = &mut *self.last.lock().unwrap_or_else(PoisonError::into_inner);
        // A replica is behind for as long as a table is being loaded.
        if status.lag_ms == 0 {
            self.display.lock().unwrap_or_else(PoisonError::into_inner).take().inspect(|display| display.clear());
        }
        let lag = Duration::from_millis(status.lag_ms);
        if time.elapsed() >= LINE_INTERVAL && (status.changes > *changes || lag >= LINE_INTERVAL) {
            let rate = (status.changes - *changes) as f64 / time.elapsed().as_secs_f64();
            let lag = lag.as_secs_f64();
            say(format_args!(
                "{} changes, {rate:.0} a second, {lag:.2} s behind, at {}",
                status.changes, status.position
            ));
            *time = Instant::now();
            *changes = status.changes;
        }
    }

    fn on_event(&self, Event { table, details, .. }: &Event) {
        say(printable(&format!("note: {table}{}{details}", if table.is_empty() { "" } else { ": " })));
    }
}

pub fn replicate(args: &JobArgs, until_caught_up: bool, resume_tables: &[String], json: bool) -> Result<(), Failure> {
    let options = args.options()?;
    let flow = args.load_flow()?;
    let replicate_options = ReplicateOptions { until_caught_up, resume_tables: resume_tables.into() };
    let printer = Arc::new(StatusPrinter { display: None.into(), last: (Instant::now(), 0).into() });
    let status = block_on(options.threads, async |cancel| {
        Ok(replicate::replicate(&flow, &replicate_options, &options, printer, cancel).await?)
    })?;
    if !status.suspended.is_empty() {
        let tables: Vec<String> =
            status.suspended.iter().map(|(table, reason)| format!("{table} is suspended: {reason}")).collect();
        return Err(Failure::failed(
            tables.join("\n"),
            "the other tables are up to date; `--resume-table TABLE` tries one again",
        ));
    } else if json {
        print_json(&status);
    } else {
        print(format_args!(
            "Loaded {} rows and applied {} changes, up to {}.",
            status.loaded_rows, status.changes, status.position
        ));
    }
    Ok(())
}

pub fn plan(args: &JobArgs, json: bool) -> Result<(), Failure> {
    let options = args.options()?;
    let flow = args.load_flow()?;
    let findings = block_on(options.threads, async |_| Ok(replicate::check_replication(&flow, &options).await?))?;
    say_findings(findings.iter(), Some(&args.flow));
    if json {
        print_json(&serde_json::json!({"status": "planned", "findings": findings}))
    } else {
        print("The flow can be replicated.")
    }
    Ok(())
}

pub fn remove(args: &JobArgs) -> Result<(), Failure> {
    let options = args.options()?;
    let flow = args.load_flow()?;
    block_on(options.threads, async |_| Ok(replicate::remove_replication(&flow, &options).await?))?;
    print("The source keeps nothing more for this replica. The target's tables stay.");
    Ok(())
}
