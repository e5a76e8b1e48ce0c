//! Executions that this process holds between calls.
//!
//! One VGI execution spans many connections, and often no call ends it. So its handle is kept here, by
//! principal and id, until it is finalized or has been idle for the runtime's lease.

mod aggregate;
mod fan_out;
mod lifetimes;
mod lockstep;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use anabranch_core::{Error, ErrorKind, Execution, ExecutionId, Result};
use parking_lot::Mutex;
use tokio::time::Instant;

pub(crate) use aggregate::{Aggregate, Change};
pub(crate) use fan_out::{FanOut, Substream};
pub(crate) use lockstep::Lockstep;

use crate::wire::unknown_execution;

/// Past this many, the one that has been idle longest makes room.
const MAX_HELD: usize = 100_000;
/// How often idle executions are looked for.
const SWEEP: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub(crate) enum Held {
    Scan(Execution),
    /// A scan that has nothing left for a stream that joins late.
    FinishedScan,
    FanOut(Arc<FanOut>),
    Aggregate(Arc<Aggregate>),
}

impl Held {
    fn is_in_use(&self) -> bool {
        match self {
            Self::FanOut(fan_out) => Arc::strong_count(fan_out) > 1,
            Self::Aggregate(aggregate) => Arc::strong_count(aggregate) > 1,
            Self::Scan(_) | Self::FinishedScan => false,
        }
    }
}

#[derive(Default)]
pub(crate) struct Executions(Mutex<HashMap<(String, ExecutionId), (Held, Instant)>>);

impl Executions {
    pub(crate) fn hold(&self, principal: &str, id: ExecutionId, held: Held) {
        let mut all = self.0.lock();
        if all.len() >= MAX_HELD {
            // A tenth at a time, so that finding them is not repeated for every execution.
            let mut times: Vec<_> = all.values().map(|(_, used)| *used).collect();
            let cutoff = *times.select_nth_unstable(MAX_HELD / 10).1;
            all.retain(|_, (held, used)| *used > cutoff || held.is_in_use());
        }
        all.insert((principal.to_owned(), id), (held, Instant::now()));
    }

    pub(crate) fn get(&self, principal: &str, id: ExecutionId) -> Result<Held> {
        let mut all = self.0.lock();
        let (held, used) = all.get_mut(&(principal.to_owned(), id)).ok_or_else(unknown_execution)?;
        *used = Instant::now();
        Ok(held.clone())
    }

    pub(crate) fn fan_out(&self, principal: &str, id: ExecutionId) -> Result<Arc<FanOut>> {
        let Held::FanOut(fan_out) = self.get(principal, id)? else { return Err(unknown_execution()) };
        Ok(fan_out)
    }

    pub(crate) fn aggregate(&self, principal: &str, id: ExecutionId) -> Result<Arc<Aggregate>> {
        let Ok(Held::Aggregate(aggregate)) = self.get(principal, id) else {
            let message = "the aggregate is unknown or expired, or is held by another replica; \
                           a prepared statement must be prepared again";
            return Err(Error::new(ErrorKind::NotFound, "unknown_execution", message));
        };
        Ok(aggregate)
    }

    pub(crate) fn release(&self, principal: &str, id: ExecutionId) {
        self.0.lock().remove(&(principal.to_owned(), id));
    }

    pub(crate) async fn expire_idle(self: Arc<Self>, lease: Duration) {
        loop {
            tokio::time::sleep((lease / 2).min(SWEEP)).await;
            self.0.lock().retain(|_, (held, used)| {
                if held.is_in_use() {
                    *used = Instant::now();
                }
                let idle = used.elapsed();
                match held {
                    // A prepared statement may wait for days, and holds no groups while it does.
                    Held::Aggregate(aggregate) if idle >= lease.min(SWEEP) => {
                        aggregate.drop_if_destructed() || idle < lease
                    }
                    _ => idle < lease,
                }
            });
        }
    }
}
