//! What DataFusion's synchronous functions lack: a way to wait, to hear of a dropped stream, and to keep a bind.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;

use anabranch_core::front_end::Reader;
use anabranch_core::{Error, Result};
use datafusion::common::{exec_datafusion_err, exec_err, resources_datafusion_err};
use futures::FutureExt;
use futures::future::BoxFuture;
use parking_lot::Mutex;
use tokio::runtime::{Handle, RuntimeFlavor};
use tokio::sync::{Semaphore, mpsc};
use tokio::task::{block_in_place, unconstrained};
use tokio_util::sync::CancellationToken;

use crate::error::external;

// Each wait takes one of tokio's 512 blocking threads, and if they took all, none would be left to end them. So
// partitions take turns. Planning cannot, and is refused past the second limit.
static POLLS: Semaphore = Semaphore::const_new(256);
static WAITS: Semaphore = Semaphore::const_new(MAX_WAITS);
const MAX_WAITS: usize = 448;

const NEEDS_THREADS: &str = "Anabranch's functions need tokio's multi-thread runtime and no `LocalSet`, because DataFusion calls them synchronously";

tokio::task_local! {
    static SCOPE: Arc<Scope>;
}

/// One partition of the operators under a [guard](crate::guard).
pub(crate) struct Scope {
    reader: Reader,
    kept: Mutex<Vec<Box<dyn Kept>>>,
}

/// A substream that stays open from one batch of a partition to the next.
pub(crate) trait Kept: Any + Send {
    fn end(self: Box<Self>) -> BoxFuture<'static, Result<()>>;
}

impl Scope {
    /// The receiver gets a missed deadline, which a handler that is stuck on the partition's thread cannot report.
    pub(crate) fn new(gone: CancellationToken) -> (Arc<Self>, mpsc::Receiver<Error>) {
        let (failures, failure) = mpsc::channel(1);
        let fail = Arc::new(move |error| drop(failures.try_send(error)));
        (Arc::new(Self { reader: Reader { gone, fail }, kept: Mutex::default() }), failure)
    }

    /// There is none in a plan that was made without our rule, or on a task that an operator starts unseen.
    pub(crate) fn current() -> Option<Arc<Self>> {
        SCOPE.try_with(Arc::clone).ok()
    }

    pub(crate) fn reader() -> Option<Reader> {
        SCOPE.try_with(|scope| scope.reader.clone()).ok()
    }

    /// A place among the polls is not held between them, so a partition that waits for another holds none.
    pub(crate) async fn enter<F: Future>(self: Arc<Self>, work: F) -> F::Output {
        let mut work = pin!(SCOPE.scope(self, work));
        loop {
            let place = POLLS.acquire().await;
            if let Poll::Ready(output) = futures::poll!(&mut work) {
                return output;
            }
            drop(place);
            futures::pending!();
        }
    }

    pub(crate) fn keep(&self, substream: Box<dyn Kept>) {
        self.kept.lock().push(substream);
    }

    pub(crate) fn take<T: Kept>(&self, is_wanted: impl Fn(&T) -> bool) -> Option<Box<T>> {
        let mut kept = self.kept.lock();
        let at = kept.iter().position(|it| (&**it as &dyn Any).downcast_ref().is_some_and(&is_wanted))?;
        (kept.swap_remove(at) as Box<dyn Any>).downcast().ok()
    }

    /// Ends the input of what was kept, which can still fail: a share of failed rows is known only now.
    pub(crate) async fn end(&self) -> Result<()> {
        let kept = std::mem::take(&mut *self.kept.lock());
        for substream in kept {
            substream.end().await?;
        }
        Ok(())
    }
}

pub(crate) fn threaded_runtime() -> datafusion::error::Result<Handle> {
    match Handle::try_current() {
        Ok(handle) if handle.runtime_flavor() == RuntimeFlavor::MultiThread => Ok(handle),
        _ => exec_err!("{NEEDS_THREADS}"),
    }
}

/// Runs a future to its end on this thread, or until the partition's stream is dropped.
pub(crate) fn wait<T>(work: impl Future<Output = Result<T>>) -> datafusion::error::Result<T> {
    let runtime = threaded_runtime()?;
    let mut work = pin!(unconstrained(work));
    // A quick call is over at once, and handing the thread's other tasks away would cost more than it did.
    if let Some(outcome) = work.as_mut().now_or_never() {
        return outcome.map_err(external);
    }
    let _thread = WAITS.try_acquire().map_err(|_| {
        resources_datafusion_err!("{MAX_WAITS} threads wait for Anabranch's functions already")
    })?;
    let gone = Scope::reader().map(|reader| reader.gone).unwrap_or_default();
    let mut has_begun = false;
    let block = || {
        has_begun = true;
        runtime.block_on(gone.run_until_cancelled(work))
    };
    // Inside a `LocalSet` tokio panics, and it has no way to ask beforehand.
    let outcome = match catch_unwind(AssertUnwindSafe(|| block_in_place(block))) {
        Ok(outcome) => outcome,
        Err(panic) if has_begun => resume_unwind(panic),
        Err(_) => return exec_err!("{NEEDS_THREADS}"),
    };
    outcome.ok_or_else(|| exec_datafusion_err!("the query was dropped"))?.map_err(external)
}
