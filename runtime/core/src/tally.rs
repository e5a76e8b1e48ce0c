//! Counts what becomes of rows as it happens: for the caller, `status`, the log and the metrics alike.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::admission::Progress;
use crate::counts::cause;
use crate::scheduler::Workers;
use crate::{Error, ErrorKind, MaxErrors, OpenSubstream, Result, RowCounts};

/// A share of fewer rows says little, so until the input ends it is taken of this many.
const LEAST_ROWS: u64 = 1000;
const LOG_PERIOD: Duration = Duration::from_secs(10);

/// What the substreams of one call count together, in this process.
#[derive(Default)]
pub(crate) struct Totals {
    arrived: AtomicU64,
    failed: AtomicU64,
    has_warned: AtomicBool,
}

/// One substream's.
pub(crate) struct Tally {
    progress: Arc<Progress>,
    workers: Arc<Workers>,
    totals: Arc<Totals>,
    max_errors: Option<MaxErrors>,
    arrived: AtomicU64,
    is_notable: AtomicBool,
    /// The latest warning that cannot wait for its call to end, until the caller is told.
    notice: Mutex<Option<String>>,
    logged: Mutex<Instant>,
}

impl Tally {
    pub(crate) fn new(
        progress: Arc<Progress>,
        workers: Arc<Workers>,
        totals: Arc<Totals>,
        max_errors: Option<MaxErrors>,
    ) -> Arc<Self> {
        let ((arrived, is_notable, notice), logged) = (Default::default(), Mutex::new(Instant::now()));
        Arc::new(Self { progress, workers, totals, max_errors, arrived, is_notable, notice, logged })
    }

    pub(crate) fn arrived(&self, rows: usize) {
        if self.max_errors.is_some() {
            self.arrived.fetch_add(rows as u64, Relaxed);
            self.totals.arrived.fetch_add(rows as u64, Relaxed);
        }
    }

    pub(crate) fn answered(&self, rows: usize) {
        self.progress.add_rows(rows);
    }

    pub(crate) fn reused(&self, rows: usize) {
        if rows > 0 {
            self.workers.meters.reused_rows.increment(rows as u64);
            self.note(|counts| counts.reused += rows as u64);
        }
    }

    pub(crate) fn retried(&self, message: &str) {
        self.workers.meters.retries.increment(1);
        self.note(|counts| counts.retries.note(message));
    }

    /// Counts a row that failed and does not fail the call, unless it is one too many.
    pub(crate) fn failed(&self, message: &str) -> Result<()> {
        self.workers.meters.failed_rows.increment(1);
        self.totals.failed.fetch_add(1, Relaxed);
        if !self.totals.has_warned.swap(true, Relaxed) {
            self.announce(format!("a row failed, and the call goes on: {}", cause(message)));
        }
        self.note(|counts| counts.failed.note(message));
        self.check(false)
    }

    /// Fails once more rows have than `max_errors` allows.
    pub(crate) fn check(&self, input_has_ended: bool) -> Result<()> {
        let Some(most) = self.max_errors else { return Ok(()) };
        let (failed, arrived) = (self.totals.failed.load(Relaxed), self.totals.arrived.load(Relaxed));
        if most.allows(failed, if input_has_ended { arrived } else { arrived.max(LEAST_ROWS) }) {
            return Ok(());
        }
        let commonest = self
            .progress
            .counts
            .lock()
            .failed
            .commonest
            .first()
            .map(|(cause, _)| format!(", most often: {cause}"));
        let message = format!(
            "{failed} of {arrived} rows failed, which is past max_errors = {most}{}",
            commonest.unwrap_or_default()
        );
        Err(Error::new(ErrorKind::FailedPrecondition, "too_many_errors", message))
    }

    /// Takes the rows of an attempt that failed out of the totals, since the next will bring them again.
    pub(crate) fn withdraw(&self) {
        self.totals.arrived.fetch_sub(self.arrived.swap(0, Relaxed), Relaxed);
        self.totals.failed.fetch_sub(self.progress.counts.lock().failed.count, Relaxed);
    }

    pub(crate) fn counts(&self) -> RowCounts {
        self.progress.counts()
    }

    pub(crate) fn is_notable(&self) -> bool {
        self.is_notable.load(Relaxed)
    }

    pub(crate) fn announce(&self, notice: String) {
        tracing::warn!("{notice}");
        *self.notice.lock() = Some(notice);
        self.is_notable.store(true, Relaxed);
    }

    pub(crate) fn has_notice(&self) -> bool {
        self.notice.lock().is_some()
    }

    pub(crate) fn take_notice(&self) -> Option<String> {
        self.notice.lock().take()
    }

    fn note(&self, change: impl FnOnce(&mut RowCounts)) {
        change(&mut self.progress.counts.lock());
        self.is_notable.store(true, Relaxed);
        let mut logged = self.logged.lock();
        if logged.elapsed() >= LOG_PERIOD {
            *logged = Instant::now();
            self.log("rows so far");
        }
    }

    fn log(&self, message: &str) {
        let OpenSubstream { execution, function, counts, .. } = self.progress.report();
        let RowCounts { answered, reused, failed, retries } = counts;
        let cause = failed.commonest.first().or(retries.commonest.first()).map(|(cause, _)| cause.as_str());
        let (failed, retries) = (failed.count, retries.count);
        match failed {
            0 => {
                tracing::info!(parent: None, %execution, function, answered, reused, failed, retries, cause, "{message}")
            }
            _ => {
                tracing::warn!(parent: None, %execution, function, answered, reused, failed, retries, cause, "{message}")
            }
        }
    }
}

impl Drop for Tally {
    fn drop(&mut self) {
        if self.is_notable() {
            self.log("rows in all");
        }
    }
}
