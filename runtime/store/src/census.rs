//! Keeps the limits on executions without counting them at each open.
//!
//! A back end has a cheap *mark*, which rises by at least one for each execution that any process creates. The
//! last count plus the rise since then bounds the count now, and only a bound that reaches a limit needs a new one.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use parking_lot::Mutex;

use crate::{Count, Result, Store};

/// Past this many principals, all are forgotten and counted anew.
const PRINCIPALS: usize = 65_536;
const BUCKETS: usize = 1024;

#[derive(Default)]
pub(crate) struct Census(Mutex<Counts>);

#[derive(Default)]
struct Counts {
    all: Option<Counted>,
    own: HashMap<String, Counted>,
}

#[derive(Clone, Copy)]
struct Counted {
    executions: u64,
    /// Read before the executions were counted.
    mark: u64,
}

impl Counted {
    /// A mark that has fallen, as after a failover, bounds nothing.
    fn bound(self, mark: u64) -> Option<u64> {
        self.executions.checked_add(mark.checked_sub(self.mark)?)
    }
}

impl Census {
    /// [`Store::bound`], given the mark as it is now.
    pub(crate) async fn bound(
        &self,
        store: &dyn Store,
        principal: &str,
        mark: Count,
        limits: Count,
    ) -> Result<Count> {
        let known = self.known(principal, mark);
        if let Some(bound) = known.filter(|bound| bound.all < limits.all && bound.own < limits.own) {
            return Ok(bound);
        }
        let count = store.count(principal).await?;
        let mut counts = self.0.lock();
        if counts.own.len() >= PRINCIPALS {
            counts.own.clear();
        }
        counts.all = Some(Counted { executions: count.all, mark: mark.all });
        counts.own.insert(principal.to_owned(), Counted { executions: count.own, mark: mark.own });
        Ok(count)
    }

    fn known(&self, principal: &str, mark: Count) -> Option<Count> {
        let counts = self.0.lock();
        let all = counts.all?.bound(mark.all)?;
        let own = counts.own.get(principal).and_then(|own| own.bound(mark.own));
        Some(Count { all, own: own.unwrap_or(all) })
    }
}

/// A mark for the executions that this process has created. Principals that share a bucket only raise each other's.
pub(crate) struct Creations {
    all: AtomicU64,
    own: Box<[AtomicU64]>,
}

impl Default for Creations {
    fn default() -> Self {
        Self { all: AtomicU64::new(0), own: (0..BUCKETS).map(|_| AtomicU64::new(0)).collect() }
    }
}

impl Creations {
    pub(crate) fn add(&self, principal: &str) {
        self.all.fetch_add(1, SeqCst);
        self.bucket(principal).fetch_add(1, SeqCst);
    }

    pub(crate) fn mark(&self, principal: &str) -> Count {
        Count { all: self.all.load(SeqCst), own: self.bucket(principal).load(SeqCst) }
    }

    fn bucket(&self, principal: &str) -> &AtomicU64 {
        &self.own[crc32fast::hash(principal.as_bytes()) as usize % BUCKETS]
    }
}
