//! The threads that a command runs on.

use std::thread;
use std::time::Duration;

use anabranch_core::Limits;
use anyhow::Context;
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

/// As much as a process's first thread has.
const STACK_BYTES: usize = 8 << 20;

#[derive(Clone, Default)]
pub(super) struct Threads {
    /// Fires when nobody waits for the command any more.
    abandoned: CancellationToken,
}

impl Threads {
    /// Runs `command` on a thread of its own, and ends its [`block_on`](Self::block_on) if this future is dropped.
    pub(super) async fn apart<T: Send + 'static>(
        self,
        command: impl FnOnce() -> T + Send + 'static,
    ) -> anyhow::Result<T> {
        let (_abandon, (report, outcome)) = (self.abandoned.drop_guard(), oneshot::channel());
        let thread = thread::Builder::new().name("anabranch-cli".into()).stack_size(STACK_BYTES);
        thread.spawn(move || drop(report.send(command()))).context("cannot start a thread")?;
        outcome.await.context("the command panicked")
    }

    pub(super) fn block_on(&self, command: impl Future<Output = anyhow::Result<()>>) -> anyhow::Result<()> {
        self.block_on_sized(None, Limits::default().memory_budget, command)
    }

    pub(super) fn block_on_sized(
        &self,
        count: Option<u16>,
        memory_budget: usize,
        command: impl Future<Output = anyhow::Result<()>>,
    ) -> anyhow::Result<()> {
        #[cfg(feature = "mimalloc")]
        super::allocator::keep_near(memory_budget)?;
        // The runtime lends no handler the one extra thread, so the network is served whatever handlers do.
        let cores = thread::available_parallelism().map_or(1, usize::from);
        let threads = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(count.map_or(cores + 1, usize::from))
            // An allocator keeps megabytes for each thread, and idle ones take work in turn, so a trickle keeps them all.
            .thread_keep_alive(Duration::from_millis((memory_budget >> 24).clamp(10, 10_000) as u64))
            .enable_all()
            .build()
            .context("cannot start the worker threads")?;
        let outcome = threads.block_on(self.abandoned.run_until_cancelled(command));
        // A handler that blocks for ever must not keep the process alive.
        threads.shutdown_background();
        anabranch_files::storage::discard_unfinished();
        outcome.unwrap_or(Ok(()))
    }
}
