//! What a runtime allows.

use std::fmt::Display;
use std::future::poll_fn;
use std::pin::Pin;
use std::task::Poll;
use std::time::Duration;

use futures::FutureExt;
use tokio::task::coop::unconstrained;
use tokio::time::sleep;

use crate::{Error, ErrorKind};

const MIB: usize = 1 << 20;

/// What a runtime allows. A refusal names the field that it ran into.
///
/// ```
/// # use anabranch_core as anabranch;
/// let mut limits = anabranch::Limits::default();
/// limits.call_deadline = std::time::Duration::from_secs(10);
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Limits {
    /// How long one handler call may take, unless its function or its caller says less. Five minutes by default.
    pub call_deadline: Duration,
    /// How often in a row a failed call is repeated from a snapshot. 3 by default.
    pub max_restarts: u32,
    /// The wait before the first of those restarts. It doubles each time, from 20 ms by default.
    pub restart_backoff: Duration,
    /// How long an execution with no running attempt is kept. An hour by default.
    pub execution_lease: Duration,
    /// The size of one substream's encoded state. 256 MiB by default.
    pub max_state_bytes: usize,
    /// The size of one substream's spool. 64 GiB by default.
    pub max_spool_bytes: u64,
    /// The size of a reply whose pages are joined, for a client that cannot page. 256 MiB by default.
    pub max_joined_reply_bytes: usize,
    /// How much memory all that grows with the input may take: messages, batches, states, replies and finalizes.
    /// From half of it on, what can spill does. Past it, the call that holds the most fails, of the principal
    /// that holds the most; nothing waits. 4 GiB by default.
    pub memory_budget: usize,
    /// How much of it one principal may have. By default, all.
    pub memory_budget_per_principal: Option<usize>,
    /// How much all spools, recorded results, jobs and spilled runs may hold together. By default, what the disks can.
    pub disk_budget: Option<u64>,
    /// How many substreams may be open. 65,536 by default.
    pub max_substreams: usize,
    /// How many of them one principal may have. By default, all.
    pub max_substreams_per_principal: Option<usize>,
    /// How many executions the store may hold, and again how many ephemeral ones may be open. Opens that race
    /// can take the store a little past it. 100,000 by default.
    pub max_executions: usize,
    /// How many of them one principal may have. By default, all.
    pub max_executions_per_principal: Option<usize>,
    /// How long a substream waits for a reader that has stopped reading. Ten minutes by default.
    pub stall_timeout: Duration,
    /// How long a substream waits for its next message. An hour by default.
    pub input_timeout: Duration,
    /// The size from which a [job](crate::Call::job) makes no more calls. 64 GiB by default.
    pub max_job_bytes: u64,
    /// How long a job is kept after its last use. Seven days by default.
    pub job_retention: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            call_deadline: Duration::from_secs(300),
            max_restarts: 3,
            restart_backoff: Duration::from_millis(20),
            execution_lease: Duration::from_secs(3600),
            max_state_bytes: 256 * MIB,
            max_spool_bytes: 64 << 30,
            max_joined_reply_bytes: 256 * MIB,
            memory_budget: MIB.saturating_mul(4096),
            memory_budget_per_principal: None,
            disk_budget: None,
            max_substreams: 65_536,
            max_substreams_per_principal: None,
            max_executions: 100_000,
            max_executions_per_principal: None,
            stall_timeout: Duration::from_secs(600),
            input_timeout: Duration::from_secs(3600),
            max_job_bytes: 64 << 30,
            job_retention: Duration::from_secs(7 * 24 * 3600),
        }
    }
}

impl Limits {
    /// How much of its states, spools and results a store in memory holds before it spills to disk.
    pub(crate) fn spill_threshold(&self) -> usize {
        (self.memory_budget / 16).min(64 * MIB)
    }
}

/// The refusal for something that is larger than `setting` allows.
pub(crate) fn exceeded(reason: &str, what: &str, setting: &str, limit: impl Display) -> Error {
    Error::new(ErrorKind::ResourceExhausted, reason, format!("{what} is past the limit {setting} = {limit}"))
}

/// Like tokio's `timeout`, but it sets a timer only if `work` has to wait, which on the path of a batch is seldom.
pub(crate) fn within<T>(
    limit: impl Fn() -> Duration,
    mut work: Pin<&mut impl Future<Output = T>>,
) -> impl Future<Output = Option<T>> {
    let mut timer = None;
    poll_fn(move |cx| match work.as_mut().poll(cx) {
        Poll::Ready(done) => Poll::Ready(Some(done)),
        // Unconstrained, or work that always uses up the task's budget would keep the timer from firing.
        Poll::Pending => {
            timer.get_or_insert_with(|| Box::pin(unconstrained(sleep(limit())))).poll_unpin(cx).map(|()| None)
        }
    })
}

/// The error for a peer that kept a substream waiting for longer than `setting` allows.
pub(crate) fn timed_out(reason: &str, what: &str, setting: &str, limit: Duration) -> Error {
    Error::new(ErrorKind::DeadlineExceeded, reason, format!("{what} for {setting} = {limit:?}"))
}
