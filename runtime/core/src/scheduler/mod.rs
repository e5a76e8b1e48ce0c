//! Decides when and where a handler call runs.
//!
//! A permit covers one call, never a stream and never a wait on a peer. So any number of streams can be open,
//! and feed one another, under any limit.

mod executor;
mod placement;
mod timer;
mod watchdog;

use std::panic::AssertUnwindSafe;
use std::pin::{Pin, pin};
use std::sync::{Arc, Weak};
use std::task::Poll;
use std::time::{Duration, Instant};

use futures::FutureExt;
use tokio::sync::{Mutex, OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;

pub use self::executor::{Executor, on_executor, spawn_nearby};
pub(crate) use self::placement::{Placement, Seats};
pub(crate) use self::timer::{Alarm, Deadline, Timer};
pub(crate) use self::watchdog::Watchdog;
use crate::error::Phase;
use crate::gauge::{Charge, Gauge};
use crate::limits::within;
use crate::meters::Meters;
use crate::{Error, ErrorKind, Result};

/// Each stuck call keeps a thread. Past this many a function gets no more, so that it cannot take all of the pool.
const MOST_STUCK: usize = 64;

/// A call whose clock stands is looked at no more often than this.
const LEAST_EXTENSION: Duration = Duration::from_millis(50);

/// A number of calls at once, and a permit for each.
type Limit = (usize, Arc<Semaphore>);

/// One function's workers, which all of its executions share.
pub(crate) struct Workers {
    limit: Option<Limit>,
    deadline: Deadline,
    pub(crate) meters: Meters,
    pub(crate) running: Gauge,
    /// Calls that still hold a thread and a permit, although nobody waits for them any more.
    pub(crate) overdue: Gauge,
    /// When each of those started, and each such bind.
    overdue_since: parking_lot::Mutex<Vec<Weak<Instant>>>,
}

/// Counts a call as overdue, until it is dropped.
type Overdue = (Arc<Instant>, Option<[Charge; 2]>);

impl Workers {
    pub(crate) fn new(name: &str, limit: Option<usize>, deadline: Deadline) -> Arc<Self> {
        let (running, overdue, overdue_since) = Default::default();
        Arc::new(Self {
            limit: limit.map(permits),
            deadline,
            meters: Meters::new(name),
            running,
            overdue,
            overdue_since,
        })
    }

    /// A caller's own deadline does not count here, or any caller could make the server look ill.
    pub(crate) fn stuck_calls(&self) -> usize {
        let since = self.overdue_since.lock();
        since
            .iter()
            .filter_map(Weak::upgrade)
            .filter(|started| started.elapsed() >= self.deadline.length)
            .count()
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
    deadline: Deadline,
}

type Permit = (Option<OwnedSemaphorePermit>, Option<OwnedSemaphorePermit>, Charge);

impl Lane {
    pub(crate) fn new(
        workers: Arc<Workers>,
        own_limit: Option<usize>,
        own_deadline: Option<Duration>,
    ) -> Arc<Self> {
        let deadline = workers.deadline.lowered_to(own_deadline, "the caller's deadline");
        let (own_limit, overdue, gate) = (own_limit.map(permits), Gauge::default(), Mutex::new(()));
        Arc::new(Self { workers, own_limit, overdue, gate, deadline })
    }

    /// How many of this execution's calls can run at once.
    pub(crate) fn limit(&self) -> Option<usize> {
        self.workers.limit.iter().chain(&self.own_limit).map(|(limit, _)| *limit).min()
    }

    fn overdue(&self, started: Instant, phase: Phase) -> Overdue {
        let (started, mut since) = (Arc::new(started), self.workers.overdue_since.lock());
        since.retain(|earlier| earlier.strong_count() > 0);
        since.push(Arc::downgrade(&started));
        (started, (phase != Phase::Bind).then(|| [self.workers.overdue.charge(1), self.overdue.charge(1)]))
    }

    async fn acquire(&self) -> Result<Permit> {
        if self.workers.overdue.get() >= MOST_STUCK && self.workers.stuck_calls() >= MOST_STUCK {
            return Err(workers_stuck());
        }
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
        let mut waiting = pin!(async {
            let own = take(&self.own_limit).await;
            let _ahead = self.gate.lock().await;
            (own, take(&self.workers.limit).await)
        });
        loop {
            match timeout(self.workers.deadline.length, &mut waiting).await {
                Ok(permits) => return Ok(permits),
                Err(_)
                    if all_overdue(&self.workers.limit, &self.workers.overdue)
                        || all_overdue(&self.own_limit, &self.overdue) =>
                {
                    return Err(workers_stuck());
                }
                Err(_) => {}
            }
        }
    }
}

fn workers_stuck() -> Error {
    let message = "every worker that the call may use is stuck in a handler call that is past its deadline";
    Error::new(ErrorKind::Unavailable, "workers_stuck", message)
}

impl Timer {
    /// Runs a handler call once it has a permit. A panic or a missed deadline comes back as an error.
    ///
    /// A bind takes no permit, or planning a query would wait for other queries' work.
    pub(crate) async fn run<T: Send + 'static>(
        self: &Arc<Self>,
        placement: &Arc<Placement>,
        phase: Phase,
        call: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Result<T> {
        let Lane { workers, deadline, .. } = &*self.lane;
        let permit = if phase == Phase::Bind { None } else { Some(self.lane.acquire().await?) };
        let permit =
            permit.map(|(own, shared, running)| (own, shared.map(|shared| self.hold(shared)), running));
        // The call owns its permit, so one that outlives its deadline on another thread still counts.
        let call = AssertUnwindSafe(async move {
            let _permit = permit;
            call.await
        });
        let started = Instant::now();
        let waiting = self.start(phase, started);
        let left = || deadline.length.saturating_sub(started.elapsed());
        let mut work = pin!(placement.run(self, Box::pin(call.catch_unwind())));
        let outcome = match within(left, work.as_mut()).await {
            None => Box::pin(self.make_up_for_waits(work)).await,
            in_time => in_time,
        };
        let took = started.elapsed();
        if phase != Phase::Bind {
            workers.meters.called(took);
            placement.note_call(took);
        }
        // A handler that saw its deadline or its cancellation may have stopped halfway, so what it returns is void.
        let is_in_time = took < deadline.length || took < deadline.length + self.excused().0;
        let outcome = outcome.filter(|_| is_in_time).ok_or_else(|| deadline.missed())??;
        if self.has_told_of_cancel() {
            // The actor knows why it was cancelled, and says so if it is polled first.
            tokio::task::yield_now().await;
            return Err(Error::reader_gone());
        }
        waiting.finish();
        outcome.unwrap_or_else(|panic| Err(Error::panicked(&*panic)))
    }

    /// Stops the call's clock until `wait` is over, and lets other executions have its worker meanwhile.
    pub(crate) async fn step_aside<T>(&self, wait: impl Future<Output = T>) -> T {
        let Lane { workers, gate, .. } = &*self.lane;
        let mut wait = pin!(wait);
        if let Poll::Ready(outcome) = futures::poll!(wait.as_mut()) {
            return outcome;
        }
        let aside = async {
            let had_worker = self.worker.lock().take().is_some();
            let outcome = wait.await;
            if let Some((_, permits)) = workers.limit.as_ref().filter(|_| had_worker) {
                let _ahead = gate.lock().await;
                let permit = permits.clone().acquire_owned().await.ok();
                *self.worker.lock() = permit;
            }
            outcome
        };
        self.excuse(aside).await
    }

    /// Keeps a permit where [`step_aside`](Self::step_aside) finds it, until what this returns is dropped.
    fn hold(self: &Arc<Self>, permit: OwnedSemaphorePermit) -> impl Drop + use<> {
        struct Held(Arc<Timer>);
        impl Drop for Held {
            fn drop(&mut self) {
                self.0.worker.lock().take();
            }
        }
        *self.worker.lock() = Some(permit);
        Held(self.clone())
    }

    /// Gives a call whose time is up as much again as its clock has stood.
    async fn make_up_for_waits<T>(&self, mut work: Pin<&mut impl Future<Output = T>>) -> Option<T> {
        let mut given = Duration::ZERO;
        loop {
            let (excused, is_waiting) = self.excused();
            if excused <= given && !is_waiting {
                return None;
            }
            let more = excused.saturating_sub(given).max(LEAST_EXTENSION);
            given += more;
            if let Some(done) = within(|| more, work.as_mut()).await {
                return Some(done);
            }
        }
    }
}
