//! What a restart needs: the last snapshot of the state, and the calls since.

use crate::Output;
use crate::batch::weight;
use crate::function::kernel::HandlerCall;

/// A state up to this size is snapshotted after every call, so that only a failed call is repeated.
const SMALL_STATE: usize = 16 << 10;

/// A larger one is snapshotted once this multiple of its size has passed through. The snapshots then cost a
/// fixed share of the work, however large the state grows.
const WORK_PER_SNAPSHOT: usize = 2;

#[derive(Default)]
pub(super) struct Journal {
    /// `None` before the first one, when the state to go back to is the initial one.
    snapshot: Option<Vec<u8>>,
    calls: Vec<Entry>,
    work: usize,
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
    /// Notes a call that succeeded, and says whether it is time for a snapshot.
    pub(super) fn record(&mut self, call: HandlerCall, output: &Output, deterministic: bool) -> bool {
        let state_bytes = self.snapshot.as_ref().map_or(0, Vec::len);
        if state_bytes <= SMALL_STATE {
            return true;
        }
        self.work += call.action.weight();
        self.work += output.batch.iter().chain(&output.spooled).map(weight).sum::<usize>();
        self.diverged |= output.rows() > 0 && !deterministic;
        if self.diverged {
            self.calls.clear();
        } else {
            self.calls.push(Entry { call, outline: (output.rows(), output.more) });
        }
        self.work >= WORK_PER_SNAPSHOT * state_bytes
    }

    /// Takes the old snapshot's allocation, for writing the next one.
    pub(super) fn take_buffer(&mut self) -> Vec<u8> {
        self.snapshot.take().unwrap_or_default()
    }

    pub(super) fn restart_from(&mut self, snapshot: Vec<u8>) {
        *self = Self { snapshot: Some(snapshot), ..Self::default() };
    }

    pub(super) fn snapshot(&self) -> Option<&[u8]> {
        self.snapshot.as_deref()
    }

    /// About how many bytes the state takes, live and as a snapshot, together with the calls that are kept.
    pub(super) fn memory(&self) -> usize {
        2 * self.snapshot.as_ref().map_or(0, Vec::len) + self.work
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
