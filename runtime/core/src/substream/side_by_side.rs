//! Runs the slices of one input batch side by side, and hands over what they give in the order of their start.
//!
//! Each slice runs on a task, not inside a step, because a call must go on while the substream waits for a slow
//! reader: otherwise its permit would wait on that reader too. The slice of a function whose calls are brief is first
//! tried on the spot, and gets a task only if it has to wait.

use std::collections::VecDeque;
use std::num::NonZero;
use std::sync::LazyLock;

use futures::FutureExt;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tracing::Instrument;

use crate::batch::OUTPUT_ALLOWANCE;
use crate::gauge::{Charge, Gauge};
use crate::memory::Account;
use crate::supervisor::Supervisor;
use crate::{Error, Reservation, Result};

/// Slices that are done by the time they are read are joined, up to about this size.
pub(super) const JOIN_BYTES: usize = 1 << 20;

/// How many pages a slice may run ahead of the reader.
const PAGES_AHEAD: usize = 2;

static CORES: LazyLock<usize> =
    LazyLock::new(|| std::thread::available_parallelism().map_or(1, NonZero::get));

struct Sent<T> {
    page: T,
    more: bool,
    _held: (Charge, Option<Reservation>),
}

type Message<T> = Box<Result<Sent<T>>>;

pub(super) struct SideBySide<T> {
    pub(super) template: Supervisor,
    /// That of a slice which ended on the spot. The next takes it over, and so needs no new handler.
    spare: Option<Box<Supervisor>>,
    width: usize,
    running: JoinSet<()>,
    /// The pages of each slice that was started and is not fully read, oldest first.
    started: VecDeque<mpsc::Receiver<Message<T>>>,
    /// The bytes in those pages. A slow first slice holds up no other until they reach the allowance.
    unread: Gauge,
}

/// Where one slice sends its pages.
pub(super) struct Outlet<T> {
    pages: mpsc::Sender<Message<T>>,
    unread: Gauge,
    account: Account,
}

impl<T: Send + 'static> SideBySide<T> {
    pub(super) fn new(supervisor: &Supervisor) -> Self {
        let (width, (running, started, unread)) =
            (supervisor.invocation.lane.limit().unwrap_or(*CORES), Default::default());
        Self { template: supervisor.sibling(), spare: None, width, running, started, unread }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.started.is_empty()
    }

    pub(super) fn has_room(&mut self) -> bool {
        while self.running.try_join_next().is_some() {}
        self.is_empty() || (self.running.len() < self.width && self.unread.get() < OUTPUT_ALLOWANCE)
    }

    /// A slice gives its supervisor back if that is as good as new.
    pub(super) fn start<F>(&mut self, slice: impl FnOnce(Box<Supervisor>, Outlet<T>) -> F)
    where
        F: Future<Output = Result<Option<Box<Supervisor>>>> + Send + 'static,
    {
        let (pages, receiver) = mpsc::channel(PAGES_AHEAD);
        let outlet = Outlet {
            pages: pages.clone(),
            unread: self.unread.clone(),
            account: self.template.account.clone(),
        };
        let supervisor = self.spare.take().unwrap_or_else(|| Box::new(self.template.sibling()));
        let mut slice = Box::pin(slice(supervisor, outlet));
        let invocation = &self.template.invocation;
        match invocation.entry.processing.is_brief().then(|| slice.as_mut().now_or_never()).flatten() {
            Some(Ok(spare)) => self.spare = spare,
            ended => {
                let failure = ended.and_then(Result::err);
                let task = async move {
                    let outcome = match failure {
                        Some(error) => Err(error),
                        None => slice.await,
                    };
                    if let Err(error) = outcome {
                        // A reader that has gone is owed no error.
                        let _ = pages.send(Box::new(Err(error))).await;
                    }
                };
                self.running.spawn(invocation.services.tasks.track_future(task.in_current_span()));
            }
        }
        self.started.push_back(receiver);
    }

    /// Has the slice that was started last be read first.
    pub(super) fn put_last_first(&mut self) {
        self.started.rotate_right(1);
    }

    /// The next page, if it is there.
    pub(super) fn try_next(&mut self) -> Option<Result<T>> {
        let message = self.started.front_mut()?.try_recv().ok()?;
        Some(self.read(message))
    }

    /// Waits for the next page. It gives none if a slice ends first, which makes room for another.
    pub(super) async fn next(&mut self) -> Result<Option<T>> {
        let lost = || Error::failed("a slice ended before its last page");
        let oldest = self.started.front_mut().ok_or_else(lost)?;
        tokio::select! {
            biased;
            message = oldest.recv() => self.read(message.ok_or_else(lost)?).map(Some),
            Some(_) = self.running.join_next() => Ok(None),
        }
    }

    #[expect(clippy::boxed_local, reason = "that is how the channel holds it")]
    fn read(&mut self, message: Message<T>) -> Result<T> {
        let Sent { page, more, .. } = (*message)?;
        if !more {
            self.started.pop_front();
        }
        Ok(page)
    }
}

impl<T> Outlet<T> {
    /// If there are `more` pages, this waits until the next has room.
    pub(super) async fn send(&self, page: T, weight: usize, more: bool) -> Result<()> {
        let _held = (self.unread.charge(weight), self.account.reserve_if_large("a reply", weight)?);
        self.pages.send(Box::new(Ok(Sent { page, more, _held }))).await.map_err(|_| Error::reader_gone())?;
        if more {
            drop(self.pages.reserve().await.map_err(|_| Error::reader_gone())?);
        }
        Ok(())
    }
}
