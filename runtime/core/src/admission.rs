//! Who has what open, so that limits hold and an operator can look.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::limits::exceeded;
use crate::{ExecutionId, Limits, Result, RowCounts};

/// Something that a principal can have only so many of.
#[derive(Clone, Copy)]
pub(crate) enum Counted {
    Substreams,
    Executions,
}

impl Counted {
    /// Refuses one more, given how many there are in all and how many the caller has.
    pub(crate) fn check(self, limits: &Limits, all: usize, own: usize) -> Result<()> {
        let (noun, limit, own_limit) = match self {
            Self::Substreams => ("substreams", limits.max_substreams, limits.max_substreams_per_principal),
            Self::Executions => ("executions", limits.max_executions, limits.max_executions_per_principal),
        };
        let refuse =
            |setting: String, limit| Err(exceeded(&format!("too_many_{noun}"), "one more", &setting, limit));
        match own_limit {
            Some(own_limit) if own >= own_limit => refuse(format!("max_{noun}_per_principal"), own_limit),
            _ if all >= limit => refuse(format!("max_{noun}"), limit),
            _ => Ok(()),
        }
    }
}

/// The things of one kind that are open in this process.
pub(crate) struct Roster<T> {
    counted: Counted,
    open: Mutex<Open<T>>,
}

struct Open<T> {
    next_key: u64,
    items: HashMap<u64, Arc<T>>,
    by_principal: HashMap<String, usize>,
}

impl<T> Roster<T> {
    pub(crate) fn new(counted: Counted) -> Arc<Self> {
        Arc::new(Self {
            counted,
            open: Mutex::new(Open { next_key: 0, items: HashMap::new(), by_principal: HashMap::new() }),
        })
    }

    pub(crate) fn admit(self: &Arc<Self>, limits: &Limits, principal: &str, item: T) -> Result<Admitted<T>> {
        let mut open = self.open.lock();
        self.counted.check(
            limits,
            open.items.len(),
            open.by_principal.get(principal).copied().unwrap_or(0),
        )?;
        let (key, item) = (open.next_key, Arc::new(item));
        open.next_key += 1;
        open.items.insert(key, item.clone());
        *open.by_principal.entry(principal.to_owned()).or_default() += 1;
        Ok(Admitted { roster: self.clone(), key, principal: principal.to_owned(), item })
    }

    pub(crate) fn len(&self) -> usize {
        self.open.lock().items.len()
    }

    pub(crate) fn items(&self) -> Vec<Arc<T>> {
        self.open.lock().items.values().cloned().collect()
    }
}

/// A place on a roster, until it is dropped.
pub(crate) struct Admitted<T> {
    roster: Arc<Roster<T>>,
    key: u64,
    principal: String,
    pub(crate) item: Arc<T>,
}

impl<T> Drop for Admitted<T> {
    fn drop(&mut self) {
        let mut open = self.roster.open.lock();
        open.items.remove(&self.key);
        match open.by_principal.get_mut(&self.principal) {
            Some(count @ 2..) => *count -= 1,
            _ => drop(open.by_principal.remove(&self.principal)),
        }
    }
}

/// What a substream shows of itself.
pub(crate) struct Progress {
    /// As it was when it started.
    opened: OpenSubstream,
    started: Instant,
    batches: AtomicU64,
    rows: AtomicU64,
    /// But for the rows that are answered, which change too often for a lock.
    pub(crate) counts: Mutex<RowCounts>,
}

impl Progress {
    pub(crate) fn new(execution: ExecutionId, function: &str, principal: &str, id: u64) -> Self {
        let (function, principal, age) = (function.to_owned(), principal.to_owned(), Duration::ZERO);
        let (batches, rows, counts) = Default::default();
        let opened = OpenSubstream { execution, function, principal, id, age, batches, rows, counts };
        let (batches, rows, counts) = Default::default();
        Self { opened, started: Instant::now(), batches, rows, counts }
    }

    pub(crate) fn show(&self, batches: u64, rows: u64) {
        self.batches.store(batches, Ordering::Relaxed);
        self.rows.fetch_max(rows, Ordering::Relaxed);
    }

    /// Counts rows of a batch that is not fully answered yet.
    pub(crate) fn add_rows(&self, rows: usize) {
        self.rows.fetch_add(rows as u64, Ordering::Relaxed);
    }

    pub(crate) fn counts(&self) -> RowCounts {
        RowCounts { answered: self.rows.load(Ordering::Relaxed), ..self.counts.lock().clone() }
    }

    pub(crate) fn age(&self) -> Duration {
        self.started.elapsed()
    }

    pub(crate) fn report(&self) -> OpenSubstream {
        let (batches, counts) = (self.batches.load(Ordering::Relaxed), self.counts());
        OpenSubstream { age: self.age(), batches, rows: counts.answered, counts, ..self.opened.clone() }
    }
}

/// A substream that is open in this process.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct OpenSubstream {
    /// Its execution.
    pub execution: ExecutionId,
    /// The function that it runs.
    pub function: String,
    /// Who opened it.
    pub principal: String,
    /// Its number.
    pub id: u64,
    /// How long it has been open.
    pub age: Duration,
    /// How many input batches it has answered, or how many batches a scan has given.
    pub batches: u64,
    /// The rows in those batches, and those that it has answered of the batch in hand.
    pub rows: u64,
    /// What became of them.
    pub counts: RowCounts,
}
