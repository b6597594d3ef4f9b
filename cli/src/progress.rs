//! Shows progress bars on a terminal, or a periodic log line when standard error is not a terminal.

use std::collections::HashMap;
use std::io::IsTerminal;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use indicatif::{HumanCount, HumanDuration, MultiProgress, ProgressBar, ProgressState, ProgressStyle};
use veilflow_engine::Progress;

use crate::output::{printable, say};

const LINE_INTERVAL: Duration = Duration::from_secs(5);

pub struct Display {
    bars: MultiProgress,
    total: ProgressBar,
    state: Mutex<State>,
}

struct State {
    tables: Vec<(String, u64)>,
    /// The bars of the tables that are in progress.
    open: HashMap<usize, ProgressBar>,
    last_line: Instant,
}

fn bar(name: &str, rows: u64) -> ProgressBar {
    let template = "{prefix:24!} {wide_bar} {human_pos:>13} rows {rate:>12}/s {eta:>4} left {msg}";
    let rate = |state: &ProgressState, out: &mut dyn std::fmt::Write| {
        let _ = write!(out, "{}", HumanCount(state.per_sec() as u64));
    };
    let style =
        ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar()).with_key("rate", rate);
    ProgressBar::with_draw_target(Some(rows), indicatif::ProgressDrawTarget::hidden())
        .with_style(style)
        .with_prefix(printable(name))
}

/// Advances a bar. Its length is only an estimate, so it grows if the row count exceeds it.
fn advance(bar: &ProgressBar, rows: u64) {
    bar.update(|state| state.set_len(state.len().unwrap_or(0).max(state.pos() + rows)));
    bar.inc(rows);
}

impl Display {
    pub fn new() -> Self {
        let state = State { tables: Vec::new(), open: HashMap::new(), last_line: Instant::now() };
        Self { bars: MultiProgress::new(), total: bar("all tables", 0), state: Mutex::new(state) }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn clear(&self) {
        self.state().open.drain().for_each(|(_, bar)| bar.finish_and_clear());
        self.total.finish_and_clear();
    }
}

impl Progress for Display {
    fn selecting(&self) {
        if std::io::stderr().is_terminal() {
            self.state()
                .open
                .insert(0, self.bars.add(ProgressBar::new_spinner().with_message("working out the subset")));
            self.state().open[&0].enable_steady_tick(Duration::from_millis(100));
        }
    }

    fn started(&self, tables: &[(String, u64)]) {
        self.clear();
        self.state().tables = tables.to_vec();
        self.total.reset();
        self.total.set_length(tables.iter().map(|(_, rows)| rows).sum());
        self.bars.add(self.total.clone());
    }

    fn advanced(&self, table: usize, rows: u64) {
        let State { tables, open, last_line } = &mut *self.state();
        advance(&self.total, rows);
        if tables.len() > 1 {
            advance(
                open.entry(table)
                    .or_insert_with(|| self.bars.insert_from_back(1, bar(&tables[table].0, tables[table].1))),
                rows,
            );
        }
        if last_line.elapsed() >= LINE_INTERVAL && !std::io::stderr().is_terminal() {
            *last_line = Instant::now();
            let total = &self.total;
            let [done, estimated, rate] =
                [total.position(), total.length().unwrap_or(0), total.per_sec() as u64].map(HumanCount);
            say(format_args!("{done} of about {estimated} rows, {rate} a second, {} left", HumanDuration(total.eta())));
        }
    }

    fn written(&self, table: usize) {
        self.state().open.remove(&table).inspect(|bar| bar.finish_and_clear());
    }

    fn committing(&self) {
        self.total.set_message("committing");
    }
}
