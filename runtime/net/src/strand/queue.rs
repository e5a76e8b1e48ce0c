//! Who runs a strand's tasks: the hand-over between a keeper and helpers. It starts nothing, and only says whom to start.

use std::collections::VecDeque;
use std::time::Duration;

/// The floor of the balance. The leader may read for a thousand streams before any of them works.
const LEAST_BALANCE: f64 = -32.0;
/// The balance is well above zero by then, to allow for a poll that the kernel interrupts.
const SPREADS_AT: f64 = 4.0;

pub(super) struct Queue<T> {
    /// The tasks that can run. Either there is a keeper, or a helper is on its way for each.
    ready: VecDeque<T>,
    /// The number of the keeper in charge. Any other keeper has been relieved.
    keeper: Option<u64>,
    keepers: u64,
    /// Whether no keeper has moved on since the watchdog last looked.
    is_still: bool,
    /// The followers' time less the leader's, of late, in milliseconds.
    balance: f64,
}

/// The connection leads, and the tasks that it starts follow.
#[derive(Clone, Copy)]
pub(super) enum Role {
    Leader,
    Follower,
}

/// What the caller must start, once it has let go of the queue.
#[must_use]
pub(super) enum Runners {
    /// It runs tasks for as long as it is in charge.
    Keeper(u64),
    /// Each runs one task, on any thread.
    Helpers(usize),
}

impl<T> Default for Queue<T> {
    fn default() -> Self {
        Self { ready: VecDeque::new(), keeper: None, keepers: 0, is_still: false, balance: 0.0 }
    }
}

impl<T> Queue<T> {
    pub(super) fn note(&mut self, role: Role, poll_took: Duration) {
        let millis = poll_took.as_secs_f64() * 1e3;
        self.balance = match role {
            Role::Leader => (self.balance - millis).max(LEAST_BALANCE),
            Role::Follower => (self.balance + millis).min(2.0 * SPREADS_AT),
        };
    }

    pub(super) fn push(&mut self, task: T) -> Runners {
        self.ready.push_back(task);
        if self.balance > SPREADS_AT || self.keeper.is_some() {
            return Runners::Helpers((self.balance > SPREADS_AT).into());
        }
        self.keepers += 1;
        (self.keeper, self.is_still) = (Some(self.keepers), false);
        Runners::Keeper(self.keepers)
    }

    pub(super) fn pop(&mut self) -> Option<T> {
        self.ready.pop_front()
    }

    /// The keeper's next task, or else those who take over from it.
    pub(super) fn pop_for_keeper(&mut self, number: u64) -> Result<T, Runners> {
        if self.keeper != Some(number) {
            return Err(Runners::Helpers(0));
        }
        let task = (self.balance <= SPREADS_AT).then(|| self.pop()).flatten().ok_or_else(|| self.spread())?;
        self.is_still = false;
        Ok(task)
    }

    /// Calls for helpers if the strand has not moved since the last look. Tasks that have helpers get more: a helper
    /// may never start, because tokio lets no other thread take the last task that a blocked thread spawned.
    pub(super) fn relieve_if_stuck(&mut self) -> Option<Runners> {
        let has_work = self.keeper.is_some() || !self.ready.is_empty();
        (std::mem::replace(&mut self.is_still, true) && has_work).then(|| self.spread())
    }

    fn spread(&mut self) -> Runners {
        self.keeper = None;
        Runners::Helpers(self.ready.len())
    }
}
