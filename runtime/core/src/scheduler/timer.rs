//! Times a handler's calls, so that the deadline fires even while a call keeps its thread.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::OwnedSemaphorePermit;
use tokio_util::sync::CancellationToken;

use super::{Lane, Overdue};
use crate::error::Phase;
use crate::{Error, ErrorKind};

/// How long a handler call may take, and who said so.
#[derive(Clone, Copy)]
pub(crate) struct Deadline {
    pub(super) length: Duration,
    name: &'static str,
}

impl Deadline {
    pub(crate) fn new(length: Duration, name: &'static str) -> Self {
        // The bound keeps a time from overflowing the clock.
        Self { length: length.min(Duration::from_secs(1_000_000_000)), name }
    }

    pub(crate) fn lowered_to(self, length: Option<Duration>, name: &'static str) -> Self {
        length.filter(|length| *length < self.length).map_or(self, |length| Self::new(length, name))
    }

    pub(super) fn missed(self) -> Error {
        let message = format!("the call took longer than {} = {:?}", self.name, self.length);
        Error::new(ErrorKind::DeadlineExceeded, "deadline_exceeded", message)
    }
}

/// The way to an actor's caller that does not need the actor, whose task may be stuck in a handler.
pub(crate) struct Alarm {
    /// Fires when the caller has gone.
    pub(crate) cancel: CancellationToken,
    pub(crate) fail: Box<dyn Fn(Error, Phase) + Send + Sync>,
}

/// One handler's calls, which come one at a time. The handler, the thread that runs it and the watchdog share it.
pub(crate) struct Timer {
    pub(super) lane: Arc<Lane>,
    pub(super) alarm: Option<Arc<Alarm>>,
    /// The present call's place among its function's `max_workers`.
    pub(super) worker: Mutex<Option<OwnedSemaphorePermit>>,
    told_of_cancel: AtomicBool,
    is_watched: AtomicBool,
    call: Mutex<Call>,
}

struct Call {
    phase: Phase,
    started: Instant,
    excused: Excused,
    /// Whether a thread is inside the call.
    on_thread: bool,
    is_abandoned: bool,
    overdue: Option<Overdue>,
}

/// The time of a call that does not count against its deadline.
#[derive(Default)]
struct Excused {
    past: Duration,
    /// How many such waits are under way, and since when any has been.
    waits: Option<(usize, tokio::time::Instant)>,
}

impl Excused {
    fn total(&self) -> Duration {
        self.past + self.waits.map_or(Duration::ZERO, |(_, since)| since.elapsed())
    }
}

impl Timer {
    pub(crate) fn new(lane: &Arc<Lane>, alarm: Option<Arc<Alarm>>) -> Arc<Self> {
        let call = Call {
            phase: Phase::Bind,
            started: Instant::now(),
            excused: Excused::default(),
            on_thread: false,
            is_abandoned: false,
            overdue: None,
        };
        Arc::new(Self {
            lane: lane.clone(),
            alarm,
            worker: Mutex::default(),
            told_of_cancel: AtomicBool::new(false),
            is_watched: AtomicBool::new(false),
            call: Mutex::new(call),
        })
    }

    /// When the present call will be late.
    pub(crate) fn deadline(&self) -> Instant {
        self.deadline_of(&self.call.lock())
    }

    fn deadline_of(&self, call: &Call) -> Instant {
        call.started + call.excused.total() + self.lane.deadline.length
    }

    /// Stops the call's clock until `wait` is over.
    pub(crate) async fn excuse<T>(&self, wait: impl Future<Output = T>) -> T {
        self.call.lock().excused.waits.get_or_insert_with(|| (0, tokio::time::Instant::now())).0 += 1;
        let _stopped = Stopped(self);
        wait.await
    }

    /// For how long the present call's clock has stood, and whether it stands now.
    pub(super) fn excused(&self) -> (Duration, bool) {
        let call = self.call.lock();
        (call.excused.total(), call.excused.waits.is_some())
    }

    /// Whether nobody waits for the present call any more.
    pub(crate) fn is_cancelled(&self) -> bool {
        let caller_left = self.alarm.as_ref().is_some_and(|alarm| alarm.cancel.is_cancelled());
        self.told_of_cancel.fetch_or(caller_left, Ordering::Relaxed);
        let is_abandoned = self.call.lock().is_abandoned;
        caller_left || is_abandoned || self.deadline() <= Instant::now()
    }

    pub(super) fn has_told_of_cancel(&self) -> bool {
        self.told_of_cancel.load(Ordering::Relaxed)
    }

    /// Unless the call is [finished](Waiting::finish), dropping what this returns abandons it.
    pub(super) fn start(&self, phase: Phase, started: Instant) -> Waiting<'_> {
        let mut call = self.call.lock();
        (call.phase, call.started, call.is_abandoned) = (phase, started, false);
        call.excused.past = Duration::ZERO;
        Waiting(self)
    }

    /// Notes that a thread is inside the call until [`leave`](Self::leave), unless it was abandoned while it waited for one.
    pub(super) fn enter(&self) -> bool {
        let mut call = self.call.lock();
        call.on_thread = !call.is_abandoned;
        call.on_thread
    }

    /// Says yes only once, to whoever must tell the watchdog of this timer.
    pub(super) fn needs_watching(&self) -> bool {
        !self.is_watched.load(Ordering::Relaxed) && !self.is_watched.swap(true, Ordering::Relaxed)
    }

    pub(super) fn leave(&self) {
        let mut call = self.call.lock();
        (call.on_thread, call.overdue) = (false, None);
    }

    /// Fails the caller of a call that has kept its thread past the deadline.
    pub(super) fn sound_if_late(&self, now: Instant) {
        let mut call = self.call.lock();
        if call.on_thread && call.overdue.is_none() && now > self.deadline_of(&call) {
            call.overdue = Some(self.lane.overdue(call.started, call.phase));
            self.alarm.iter().for_each(|alarm| (alarm.fail)(self.lane.deadline.missed(), call.phase));
        }
    }
}

struct Stopped<'a>(&'a Timer);

impl Drop for Stopped<'_> {
    fn drop(&mut self) {
        let excused = &mut self.0.call.lock().excused;
        match &mut excused.waits {
            Some((waits @ 2.., _)) => *waits -= 1,
            _ => *excused = Excused { past: excused.total(), waits: None },
        }
    }
}

pub(super) struct Waiting<'a>(&'a Timer);

impl Waiting<'_> {
    pub(super) fn finish(self) {
        std::mem::forget(self);
    }
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        let mut call = self.0.call.lock();
        call.is_abandoned = true;
        if call.on_thread && call.overdue.is_none() {
            call.overdue = Some(self.0.lane.overdue(call.started, call.phase));
        }
    }
}
