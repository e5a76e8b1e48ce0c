//! Keeps slow handlers off the threads that serve the network, and spares quick ones the detour.
//!
//! A hop to another thread costs more than most calls do. But authors cannot be relied on to say which calls
//! are slow, so a function starts on the blocking pool, and runs in place only while its calls prove quick.

use std::future::poll_fn;
use std::num::NonZero;
use std::pin::Pin;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, Wake, Waker};
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::runtime::{Builder, Handle};
use tokio::sync::{Notify, oneshot};

use super::{Timer, spawn_nearby};
use crate::gauge::{Charge, Gauge};
use crate::{Error, Result};

/// A call is quick if it never keeps its thread for longer than this.
const QUICK: Duration = Duration::from_millis(2);

/// How many quick calls in a row earn a place on the async threads.
const PROBATION: u32 = 8;

/// A whole call is brief if a task of its own would cost about as much. Unoptimized code is that much slower.
const BRIEF: Duration = Duration::from_micros(if cfg!(debug_assertions) { 200 } else { 10 });

/// So many brief calls, with no slow one among them, show that the next is unlikely to keep others waiting.
const BRIEF_CALLS: u32 = 1024;

/// The async threads. A quick function can still become slow, so the last of them is kept for the network.
pub(crate) struct Seats {
    taken: Gauge,
    count: usize,
    /// With no more threads than cores, keeping the last would waste a core. It is then lent if the others
    /// were all free a moment ago, which shows that none is stuck yet.
    lends_the_last: bool,
    epoch: Instant,
    /// When a seat was last taken while all were free, in microseconds since `epoch`.
    all_free_at: AtomicU64,
    /// Of the handlers that have run in place.
    timers: Mutex<Vec<Weak<Timer>>>,
    own_threads: OwnThreads,
}

impl Seats {
    pub(crate) fn of(tokio: &Handle, own_threads: Option<NonZero<usize>>) -> Result<Arc<Self>> {
        let count = tokio.metrics().num_workers();
        let own = |most: NonZero<usize>| {
            Builder::new_current_thread()
                .thread_name("anabranch-handler")
                .max_blocking_threads(most.get())
                .build()
        };
        Ok(Arc::new(Self {
            taken: Gauge::default(),
            count,
            lends_the_last: count <= thread::available_parallelism().map_or(1, usize::from),
            epoch: Instant::now(),
            all_free_at: AtomicU64::new(0),
            timers: Mutex::default(),
            own_threads: OwnThreads(own_threads.map(own).transpose()?),
        }))
    }

    /// Sounds the alarm of each call that has kept its seat past its deadline, and says whether any seat is taken.
    pub(super) fn look(&self) -> bool {
        let any_taken = self.taken.get() > 0;
        if any_taken {
            let (timers, now) =
                (Vec::from_iter(self.timers.lock().iter().filter_map(Weak::upgrade)), Instant::now());
            timers.iter().for_each(|timer| timer.sound_if_late(now));
        }
        any_taken
    }

    fn watch(&self, timer: &Arc<Timer>) {
        let mut timers = self.timers.lock();
        // Pruned only when full, and then given room to double, so that the cost for each timer is constant.
        if timers.len() == timers.capacity() {
            timers.retain(|timer| timer.strong_count() > 0);
            let live = timers.len();
            timers.reserve(live);
        }
        timers.push(Arc::downgrade(timer));
    }

    fn take(&self, now: Instant) -> Option<Charge> {
        // Counted before the check, or two calls could each take the last seat but one.
        let seat = self.taken.charge(1);
        let (now, taken) = ((now - self.epoch).as_micros() as u64, self.taken.get());
        if taken == 1 {
            self.all_free_at.store(now, Ordering::Relaxed);
        }
        let none_stuck =
            now.saturating_sub(self.all_free_at.load(Ordering::Relaxed)) <= QUICK.as_micros() as u64;
        (taken < self.count || (self.lends_the_last && none_stuck)).then_some(seat)
    }
}

/// Where one phase of one function runs.
pub(crate) struct Placement {
    seats: Arc<Seats>,
    always_blocking: bool,
    quick_calls: AtomicU32,
    /// Less those that were not.
    brief_calls: AtomicU32,
}

impl Placement {
    pub(crate) fn new(seats: &Arc<Seats>, always_blocking: bool) -> Arc<Self> {
        let always_blocking = always_blocking || seats.own_threads.0.is_some();
        let (quick_calls, brief_calls) = Default::default();
        Arc::new(Self { seats: seats.clone(), always_blocking, quick_calls, brief_calls })
    }

    /// Whether its calls end sooner one after another than side by side.
    pub(crate) fn is_brief(&self) -> bool {
        self.brief_calls.load(Ordering::Relaxed) >= BRIEF_CALLS
    }

    pub(super) fn note_call(&self, took: Duration) {
        let count = |calls: u32| {
            let counted = match took {
                _ if took > QUICK => 0,
                _ if took > BRIEF => calls.saturating_sub(1),
                _ => (calls + 1).min(BRIEF_CALLS + PROBATION),
            };
            (counted != calls).then_some(counted)
        };
        let _ = self.brief_calls.fetch_update(Ordering::Relaxed, Ordering::Relaxed, count);
    }

    pub(super) async fn run<F>(self: &Arc<Self>, timer: &Arc<Timer>, call: Pin<Box<F>>) -> Result<F::Output>
    where
        F: Future<Output: Send> + Send + 'static,
    {
        match (self.is_trusted(), &timer.alarm) {
            (false, _) => Box::pin(self.run_on_blocking_pool(timer, call)).await,
            (true, Some(_)) => self.run_in_place(timer, call).await,
            // With no alarm, the task that waits must itself stay free to notice the deadline.
            (true, None) => {
                let (placement, timer) = (self.clone(), timer.clone());
                let (mut report, outcome) = oneshot::channel();
                spawn_nearby(async move {
                    tokio::select! {
                        biased;
                        () = report.closed() => {}
                        ran = placement.run_in_place(&timer, call) => drop(report.send(ran)),
                    }
                });
                outcome.await.map_err(Error::shutting_down)?
            }
        }
    }

    fn is_trusted(&self) -> bool {
        !self.always_blocking && self.quick_calls.load(Ordering::Relaxed) >= PROBATION
    }

    async fn run_in_place<F>(&self, timer: &Arc<Timer>, mut call: Pin<Box<F>>) -> Result<F::Output>
    where
        F: Future<Output: Send> + Send + 'static,
    {
        let in_place = poll_fn(|cx| {
            let start = Instant::now();
            let Some(_seat) = self.is_trusted().then(|| self.seats.take(start)).flatten() else {
                return Poll::Ready(None);
            };
            if timer.needs_watching() {
                self.seats.watch(timer);
            }
            if !timer.enter() {
                return Poll::Pending;
            }
            let poll = call.as_mut().poll(cx);
            timer.leave();
            self.note(start.elapsed());
            poll.map(Some)
        });
        match in_place.await {
            Some(output) => Ok(output),
            None => Box::pin(self.run_on_blocking_pool(timer, call)).await,
        }
    }

    /// Borrows a thread for each poll, so a call that waits for I/O holds none.
    async fn run_on_blocking_pool<F>(&self, timer: &Arc<Timer>, mut call: Pin<Box<F>>) -> Result<F::Output>
    where
        F: Future<Output: Send> + Send + 'static,
    {
        let (wakeup, host) = (Arc::new(Wakeup(Notify::new())), Handle::current());
        let pool = self.seats.own_threads.0.as_ref().map_or(&host, |own| own.handle());
        let mut always_quick = true;
        loop {
            let (waker, timer, host) = (Waker::from(wakeup.clone()), timer.clone(), host.clone());
            let polled = pool.spawn_blocking(move || {
                // The handler's sockets and timers are the host's, whichever pool it is on.
                let _host = host.enter();
                if !timer.enter() {
                    return (call, Poll::Pending, Duration::ZERO);
                }
                let start = Instant::now();
                let poll = call.as_mut().poll(&mut Context::from_waker(&waker));
                timer.leave();
                (call, poll, start.elapsed())
            });
            let (returned, poll, took) = polled.await.map_err(Error::shutting_down)?;
            self.note(took);
            always_quick &= took <= QUICK;
            if let Poll::Ready(output) = poll {
                let promote = |calls| (always_quick && calls < PROBATION).then(|| calls + 1);
                let _ = self.quick_calls.fetch_update(Ordering::Relaxed, Ordering::Relaxed, promote);
                return Ok(output);
            }
            call = returned;
            wakeup.0.notified().await;
        }
    }

    fn note(&self, poll_took: Duration) {
        if poll_took > QUICK {
            self.quick_calls.store(0, Ordering::Relaxed);
        }
    }
}

struct Wakeup(Notify);

impl Wake for Wakeup {
    fn wake(self: Arc<Self>) {
        self.0.notify_one();
    }
}

/// Threads that are the runtime's own. It is a tokio runtime only for its blocking pool, and is never run.
struct OwnThreads(Option<tokio::runtime::Runtime>);

impl Drop for OwnThreads {
    fn drop(&mut self) {
        // A plain drop would wait for handlers that are stuck, and panics on an async thread.
        self.0.take().into_iter().for_each(tokio::runtime::Runtime::shutdown_background);
    }
}
