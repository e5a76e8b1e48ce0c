//! Decides when and where a handler call runs.
//!
//! A permit covers one call, never a stream and never a wait on a peer. So any number of streams can be open,
//! and feed one another, under any limit.

mod executor;
mod placement;
mod watchdog;

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::FutureExt;
use tokio::sync::{Mutex, OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;

pub use self::executor::{Executor, on_executor, spawn_nearby};
pub(crate) use self::placement::{Placement, Seats};
pub(crate) use self::watchdog::Watchdog;
use crate::memory::{Charge, Gauge};
use crate::meters::Meters;
use crate::{Error, ErrorKind, Result};

/// A number of calls at once, and a permit for each.
type Limit = (usize, Arc<Semaphore>);

/// One function's workers, which all of its executions share.
pub(crate) struct Workers {
    limit: Option<Limit>,
    pub(crate) meters: Meters,
    pub(crate) running: Gauge,
    /// Calls that still hold a thread and a permit, although nobody waits for them any more.
    pub(crate) overdue: Gauge,
}

impl Workers {
    pub(crate) fn new(name: &str, limit: Option<usize>) -> Arc<Self> {
        Arc::new(Self {
            limit: limit.map(permits),
            meters: Meters::new(name),
            running: Gauge::default(),
            overdue: Gauge::default(),
        })
    }

    pub(crate) fn are_stuck(&self) -> bool {
        all_overdue(&self.limit, &self.overdue)
    }
}

fn permits(limit: usize) -> Limit {
    (limit, Arc::new(Semaphore::new(limit.min(Semaphore::MAX_PERMITS))))
}

fn all_overdue(limit: &Option<Limit>, overdue: &Gauge) -> bool {
    limit.as_ref().is_some_and(|(limit, _)| overdue.get() >= *limit)
}

/// One execution's way to its function's workers.
pub(crate) struct Lane {
    workers: Arc<Workers>,
    own_limit: Option<Limit>,
    overdue: Gauge,
    /// Lets one call of this execution at a time into the workers' queue, which is first come, first served.
    /// Executions are therefore served alike, however many calls each has waiting.
    gate: Mutex<()>,
    deadline: Duration,
}

type Permit = (Option<OwnedSemaphorePermit>, Option<OwnedSemaphorePermit>, Charge);

impl Lane {
    pub(crate) fn new(workers: Arc<Workers>, own_limit: Option<usize>, deadline: Duration) -> Self {
        Self {
            workers,
            own_limit: own_limit.map(permits),
            overdue: Gauge::default(),
            gate: Mutex::new(()),
            deadline,
        }
    }

    /// How many of this execution's calls can run at once.
    pub(crate) fn limit(&self) -> Option<usize> {
        self.workers.limit.iter().chain(&self.own_limit).map(|(limit, _)| *limit).min()
    }

    /// Runs a handler call once it has a permit. A panic or a missed deadline comes back as an error.
    pub(crate) async fn run<T, F>(&self, placement: &Placement, call: F) -> Result<T>
    where
        T: Send + 'static,
        F: Future<Output = Result<T>> + Send + 'static,
    {
        let permit = self.acquire().await?;
        // The call owns its permit, so one that outlives its deadline on another thread still counts.
        let call = async move {
            let _permit = permit;
            call.await
        };
        let started = Instant::now();
        let outcome = self.run_at_once(placement, call, &[&self.workers.overdue, &self.overdue]).await;
        self.workers.meters.called(started.elapsed());
        outcome
    }

    /// The same without a permit. A bind takes none, or planning a query would wait for other queries' work.
    pub(crate) async fn run_at_once<T: Send + 'static>(
        &self,
        placement: &Placement,
        call: impl Future<Output = Result<T>> + Send + 'static,
        overdue: &[&Gauge],
    ) -> Result<T> {
        let call = AssertUnwindSafe(call).catch_unwind();
        match timeout(self.deadline, placement.run(call, overdue)).await {
            Ok(Ok((outcome, busy))) if busy <= self.deadline => {
                outcome.unwrap_or_else(|panic| Err(Error::panicked(&*panic)))
            }
            Ok(Err(error)) => Err(error),
            // No timer can interrupt a call that runs in place, so such a call is found to be late afterwards.
            Ok(Ok(_)) | Err(_) => {
                let message = format!("the call took longer than call_deadline = {:?}", self.deadline);
                Err(Error::new(ErrorKind::DeadlineExceeded, "deadline_exceeded", message))
            }
        }
    }

    async fn acquire(&self) -> Result<Permit> {
        let try_take = |limit: &Option<Limit>| {
            limit.as_ref().map(|(_, permits)| permits.clone().try_acquire_owned()).transpose()
        };
        // A released permit goes straight to the first waiter, so this never jumps the queue.
        let at_once = try_take(&self.own_limit).and_then(|own| Ok((own, try_take(&self.workers.limit)?)));
        let (own, shared) = match at_once {
            Ok(permits) => permits,
            Err(_) => {
                let started = Instant::now();
                let permits = Box::pin(self.wait_in_line()).await?;
                self.workers.meters.queue_wait_seconds.record(started.elapsed());
                permits
            }
        };
        Ok((own, shared, self.workers.running.charge(1)))
    }

    async fn wait_in_line(&self) -> Result<(Option<OwnedSemaphorePermit>, Option<OwnedSemaphorePermit>)> {
        let take = async |limit: &Option<Limit>| limit.as_ref()?.1.clone().acquire_owned().await.ok();
        let mut waiting = std::pin::pin!(async {
            let own = take(&self.own_limit).await;
            let _ahead = self.gate.lock().await;
            (own, take(&self.workers.limit).await)
        });
        loop {
            match timeout(self.deadline, &mut waiting).await {
                Ok(permits) => return Ok(permits),
                Err(_) if self.workers.are_stuck() || all_overdue(&self.own_limit, &self.overdue) => {
                    let message = "every worker that the call may use is stuck in a handler call that is past its deadline";
                    return Err(Error::new(ErrorKind::Unavailable, "workers_stuck", message));
                }
                Err(_) => {}
            }
        }
    }
}
