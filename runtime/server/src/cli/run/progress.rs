//! What stderr shows during a run: a progress bar, the handler's warnings, and a summary.

use std::collections::BTreeMap;
use std::io::{self, IsTerminal, Write};
use std::pin::pin;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anabranch_core::{Level, Reply, RowCounts};
use indicatif::{HumanBytes, HumanCount, ProgressBar, ProgressDrawTarget, ProgressStyle};
use tokio::time::timeout;

use super::summary;
use crate::cli::terminal::printable;

/// Work that ends sooner shows no bar.
const DELAY: Duration = Duration::from_millis(500);
const REDRAW: Duration = Duration::from_millis(100);

const WITH_TOTAL: &str = "{spinner} {elapsed_precise} {wide_bar} {percent}%, {eta} left, {msg}";
const WITHOUT_TOTAL: &str = "{spinner} {elapsed_precise} {msg}";

#[derive(Clone)]
pub(super) struct Progress {
    bar: ProgressBar,
    bytes_read: Arc<AtomicU64>,
    rows_out: Arc<AtomicU64>,
    /// The latest of each substream.
    counts: Arc<Mutex<BTreeMap<usize, RowCounts>>>,
}

impl Progress {
    pub(super) fn new() -> Self {
        let bar = ProgressBar::hidden().with_style(style(WITHOUT_TOTAL));
        Self { bar, bytes_read: Arc::default(), rows_out: Arc::default(), counts: Arc::default() }
    }

    pub(super) async fn shown_during<T>(&self, work: impl Future<Output = T>) -> T {
        if !io::stderr().is_terminal() {
            return work.await;
        }
        let mut work = pin!(work);
        if let Ok(outcome) = timeout(DELAY, &mut work).await {
            return outcome;
        }
        if !self.bar.is_finished() {
            self.bar.set_draw_target(ProgressDrawTarget::stderr());
        }
        while !self.bar.is_finished() {
            self.bar.set_message(self.message());
            self.bar.tick();
            if let Ok(outcome) = timeout(REDRAW, &mut work).await {
                return outcome;
            }
        }
        work.await
    }

    fn message(&self) -> String {
        let (out, counts) = (self.rows_out.load(Ordering::Relaxed), self.total());
        let rows = match counts.answered {
            0 => format!("{} rows out", HumanCount(out)),
            done => format!("{} rows done{}", HumanCount(done), summary::brief(&counts)),
        };
        match self.bytes_read.load(Ordering::Relaxed) {
            bytes @ 1.. if counts.answered == 0 => format!("{} read, {rows}", HumanBytes(bytes)),
            _ => rows,
        }
    }

    fn counts(&self) -> MutexGuard<'_, BTreeMap<usize, RowCounts>> {
        self.counts.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn total(&self) -> RowCounts {
        let mut total = RowCounts::default();
        self.counts().values().for_each(|counts| total.add(counts));
        total
    }

    /// The counter that the input keeps. It is all that moves during the first pass over a text file.
    pub(super) fn bytes_read(&self) -> Arc<AtomicU64> {
        self.bytes_read.clone()
    }

    pub(super) fn expect_bytes(&self, total: Option<u64>) {
        if let Some(total) = total {
            self.bar.set_length(total);
            self.bar.reset_eta();
            self.bar.set_style(style(WITH_TOTAL));
        }
    }

    /// Says how much of the input has been answered.
    pub(super) fn reach(&self, bytes: u64) {
        self.bar.set_position(bytes);
    }

    pub(super) fn wrote(&self, rows: usize) {
        self.rows_out.fetch_add(rows as u64, Ordering::Relaxed);
    }

    /// Takes the counts of a substream's reply, and shows its logs at `warn` and above.
    pub(super) fn hear(&self, substream: usize, reply: &Reply) {
        self.counts().extend(reply.counts.as_deref().map(|counts| (substream, counts.clone())));
        for log in reply.logs.iter().filter(|log| log.level >= Level::Warn) {
            let level = if log.level == Level::Warn { "warning" } else { "error" };
            let _ = self.bar.suspend(|| writeln!(io::stderr(), "{level}: {}", printable(&log.message)));
        }
    }

    /// Says so if any row failed, was retried or was reused.
    pub(super) fn sum_up(&self) {
        self.clear();
        if let Some(counts) = Some(self.total()).filter(RowCounts::is_notable) {
            let _ = write!(io::stderr(), "{}", summary::full(&counts));
        }
    }

    pub(super) fn note(&self, text: &str) {
        let _ = self.bar.suspend(|| writeln!(io::stderr(), "note: {}", printable(text)));
    }

    /// Takes the bar away for good.
    pub(super) fn clear(&self) {
        if !self.bar.is_finished() {
            self.bar.finish_and_clear();
        }
    }
}

fn style(template: &str) -> ProgressStyle {
    ProgressStyle::with_template(template).expect("the templates are constants")
}
