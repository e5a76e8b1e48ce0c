//! What a restart needs: the last snapshot of the state, and the calls since.

use crate::Output;
use crate::batch::{LEAST_WEIGHT, weight};
use crate::function::kernel::{Action, HandlerCall};

/// A state up to this size is snapshotted after every call, so that only a failed call is repeated.
const SMALL_STATE: usize = 16 << 10;

/// A larger one is snapshotted once this multiple of its size has passed through. The snapshots then cost a
/// fixed share of the work, however large the state grows.
const WORK_PER_SNAPSHOT: usize = 2;

/// Groups that an engine has numbered are updated as fast as they are written down, and send no rows meanwhile. So
/// a small state of them waits for a few calls, and a larger one for a higher multiple, up to a bound on what is kept.
const NUMBERED_CALLS_PER_SNAPSHOT: usize = 4;
const NUMBERED_WORK_PER_SNAPSHOT: usize = 16;
const MOST_NUMBERED_WORK: usize = 16 << 20;

/// When memory is tight, the calls that are kept may be only one in this many parts of the snapshot's size.
const TIGHT_PARTS: usize = 2;

/// How many calls lie between the snapshots of a state that only passes for large.
const REHEARSED_CALLS: usize = 3;

#[derive(Default)]
pub(super) struct Journal {
    /// Whether every state that has any bytes passes for large, for a check.
    pretends_large: bool,
    /// Whether the state is an engine's numbered groups.
    is_numbered: bool,
    /// `None` before the first one, when the state to go back to is the initial one.
    snapshot: Option<Vec<u8>>,
    calls: Vec<Entry>,
    work: usize,
    /// By how many bytes the last snapshot grew for each byte of work, so that a fast growth does not go unseen.
    growth: f64,
    /// Whether rows have left since the snapshot that a replay might not give again.
    diverged: bool,
}

/// A call that succeeded, and enough of its output to notice a replay that goes another way.
#[derive(Clone)]
pub(super) struct Entry {
    pub(super) call: HandlerCall,
    outline: (usize, bool),
}

impl Entry {
    pub(super) fn gave(&self, output: &Output) -> bool {
        self.outline == (output.rows(), output.more)
    }
}

impl Journal {
    pub(super) fn new(pretends_large: bool) -> Self {
        Self { pretends_large, ..Self::default() }
    }

    fn is_small(&self) -> bool {
        !self.is_numbered && self.snapshot_bytes() <= if self.pretends_large { 0 } else { SMALL_STATE }
    }

    /// Notes a call that succeeded, and the weight of its input.
    pub(super) fn record(
        &mut self,
        call: HandlerCall,
        input_weight: usize,
        output: &Output,
        deterministic: bool,
    ) {
        self.work += input_weight;
        self.is_numbered = matches!(call.action, Action::Numbered(_));
        if self.is_small() {
            return;
        }
        self.work += output.batch.iter().chain(&output.spooled).map(weight).sum::<usize>();
        self.diverged |= output.rows() > 0 && !deterministic;
        if self.diverged {
            self.calls.clear();
        } else {
            self.calls.push(Entry { call, outline: (output.rows(), output.more) });
        }
    }

    /// Whether it is time for a snapshot, after `more_work`.
    pub(super) fn is_due(&self, more_work: usize, memory_is_tight: bool) -> bool {
        if self.pretends_large {
            return self.is_small() || self.calls.len() >= REHEARSED_CALLS;
        }
        let bytes = self.snapshot_bytes();
        if self.is_numbered && bytes <= SMALL_STATE {
            return memory_is_tight || self.calls.len() >= NUMBERED_CALLS_PER_SNAPSHOT;
        }
        let allowed = match (memory_is_tight, WORK_PER_SNAPSHOT * bytes) {
            (true, _) => bytes / TIGHT_PARTS,
            (_, usual) if self.is_numbered => {
                (NUMBERED_WORK_PER_SNAPSHOT * bytes).min(MOST_NUMBERED_WORK).max(usual)
            }
            (_, usual) => usual,
        };
        self.is_small() || (self.work + more_work).max(self.next_snapshot_bytes() - bytes) >= allowed
    }

    /// Takes the old snapshot's allocation, for writing the next one.
    pub(super) fn take_buffer(&mut self) -> Vec<u8> {
        self.snapshot.take().unwrap_or_default()
    }

    /// Starts again from a snapshot of the present state. The one before had `earlier_bytes`.
    pub(super) fn advance(&mut self, snapshot: Vec<u8>, earlier_bytes: usize) {
        let growth = snapshot.len().saturating_sub(earlier_bytes) as f64 / self.work.max(LEAST_WEIGHT) as f64;
        *self = Self { snapshot: Some(snapshot), growth, ..Self::new(self.pretends_large) };
    }

    pub(super) fn restart_from(&mut self, snapshot: Vec<u8>) {
        *self = Self { snapshot: Some(snapshot), ..Self::new(self.pretends_large) };
    }

    pub(super) fn snapshot_bytes(&self) -> usize {
        self.snapshot.as_ref().map_or(0, Vec::len)
    }

    /// About how large a snapshot would be now.
    pub(super) fn next_snapshot_bytes(&self) -> usize {
        let bytes = self.snapshot_bytes();
        bytes + (self.growth * self.work as f64).min((WORK_PER_SNAPSHOT * bytes) as f64) as usize
    }

    pub(super) fn snapshot(&self) -> Option<&[u8]> {
        self.snapshot.as_deref()
    }

    /// About how many bytes the state takes, live and as a snapshot, together with the calls that are kept.
    pub(super) fn memory(&self, reported: usize) -> usize {
        reported.max(self.next_snapshot_bytes()).saturating_add(self.snapshot_bytes() + self.work)
    }

    /// Whether the snapshot is the present state.
    pub(super) fn is_current(&self) -> bool {
        self.snapshot.is_some() && self.work == 0
    }

    /// The calls that lead from the snapshot to the present state, unless they cannot be made again.
    pub(super) fn replay(&self) -> Option<&[Entry]> {
        (!self.diverged).then_some(&self.calls)
    }
}
