//! Keeps slow handlers off the threads that serve the network, and spares quick ones the detour.
//!
//! A hop to another thread costs more than most calls do. But authors cannot be relied on to say which calls
//! are slow, so a function starts on the blocking pool, and runs in place only while its calls prove quick.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, Wake, Waker};
use std::thread;
use std::time::{Duration, Instant};

use tokio::runtime::Handle;
use tokio::sync::Notify;

use crate::memory::{Charge, Gauge};
use crate::{Error, Result};

/// A call is quick if it never keeps its thread for longer than this.
const QUICK: Duration = Duration::from_millis(2);

/// How many quick calls in a row earn a place on the async threads.
const PROBATION: u32 = 8;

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
}

impl Seats {
    pub(crate) fn of(tokio: &Handle) -> Arc<Self> {
        let count = tokio.metrics().num_workers();
        Arc::new(Self {
            taken: Gauge::default(),
            count,
            lends_the_last: count <= thread::available_parallelism().map_or(1, usize::from),
            epoch: Instant::now(),
            all_free_at: AtomicU64::new(0),
        })
    }

    pub(super) fn any_taken(&self) -> bool {
        self.taken.get() > 0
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
}

impl Placement {
    pub(crate) fn new(seats: &Arc<Seats>, always_blocking: bool) -> Self {
        Self { seats: seats.clone(), always_blocking, quick_calls: AtomicU32::new(0) }
    }

    /// Runs `call`, and says for how long it kept an async thread. If this future is dropped while another
    /// thread is inside the call, each of `overdue` counts it until that thread comes out.
    pub(super) async fn run<F>(&self, call: F, overdue: &[&Gauge]) -> Result<(F::Output, Duration)>
    where
        F: Future<Output: Send> + Send + 'static,
    {
        let mut call = Box::pin(call);
        let mut busy = Duration::ZERO;
        let in_place = poll_fn(|cx| {
            let trusted = !self.always_blocking && self.quick_calls.load(Ordering::Relaxed) >= PROBATION;
            let Some(_seat) = trusted.then(|| self.seats.take(Instant::now())).flatten() else {
                return Poll::Ready(None);
            };
            let (poll, took) = timed_poll(call.as_mut(), cx);
            self.note(took);
            busy += took;
            poll.map(Some)
        });
        let output = match in_place.await {
            Some(output) => output,
            None => Box::pin(self.run_on_blocking_pool(call, overdue)).await?,
        };
        Ok((output, busy))
    }

    /// Borrows a thread for each poll, so a call that waits for I/O holds none.
    async fn run_on_blocking_pool<F>(&self, mut call: Pin<Box<F>>, overdue: &[&Gauge]) -> Result<F::Output>
    where
        F: Future<Output: Send> + Send + 'static,
    {
        let wakeup = Arc::new(Wakeup(Notify::new()));
        let watch = OverdueWatch { overdue, mark: Arc::default() };
        let mut always_quick = true;
        loop {
            let (waker, mark) = (Waker::from(wakeup.clone()), watch.mark.clone());
            let polled = tokio::task::spawn_blocking(move || {
                let _mark = mark;
                let (poll, took) = timed_poll(call.as_mut(), &mut Context::from_waker(&waker));
                (call, poll, took)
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

fn timed_poll<F: Future>(call: Pin<&mut F>, cx: &mut Context<'_>) -> (Poll<F::Output>, Duration) {
    let start = Instant::now();
    (call.poll(cx), start.elapsed())
}

struct Wakeup(Notify);

impl Wake for Wakeup {
    fn wake(self: Arc<Self>) {
        self.0.notify_one();
    }
}

/// Leaves counts behind in `mark`, which lasts for as long as a polling thread shares it.
struct OverdueWatch<'a> {
    overdue: &'a [&'a Gauge],
    mark: Arc<OnceLock<Vec<Charge>>>,
}

impl Drop for OverdueWatch<'_> {
    fn drop(&mut self) {
        if Arc::strong_count(&self.mark) > 1 {
            self.mark.get_or_init(|| self.overdue.iter().map(|gauge| gauge.charge(1)).collect());
        }
    }
}
