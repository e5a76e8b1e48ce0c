//! Runs the slices of one input batch side by side, and hands their pages over in input order.
//!
//! Each slice runs on a task, not inside a step, because a call must go on while the substream waits for a slow
//! reader: otherwise its permit would wait on that reader too.

use std::collections::VecDeque;
use std::num::NonZero;
use std::sync::LazyLock;

use anabranch_filter::Predicates;
use arrow::array::{RecordBatch, UInt32Array};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tracing::Instrument;

use crate::batch::{OUTPUT_ALLOWANCE, weight};
use crate::function::Steering;
use crate::function::kernel::{Action, HandlerCall};
use crate::gauge::{Charge, Gauge};
use crate::supervisor::Supervisor;
use crate::{Error, Reply, Reservation, Result};

/// How many pages a slice may run ahead of the reader.
const PAGES_AHEAD: usize = 2;

/// Slices that are done by the time they are read are joined, up to about this size.
const JOIN_BYTES: usize = 1 << 20;

static CORES: LazyLock<usize> =
    LazyLock::new(|| std::thread::available_parallelism().map_or(1, NonZero::get));

type Page = Result<(Reply, (Charge, Option<Reservation>))>;

pub(super) struct Slices {
    template: Supervisor,
    input: RecordBatch,
    filters: Predicates,
    rows_per_slice: usize,
    /// The first row that no slice has taken.
    next_row: usize,
    side_by_side: usize,
    running: JoinSet<()>,
    /// The pages of each slice that was started and is not fully read, oldest first.
    started: VecDeque<mpsc::Receiver<Box<Page>>>,
    /// The bytes in those pages. A slow first slice holds up no other until they reach the allowance.
    unread: Gauge,
    /// An error that was met while joining, and comes after the pages before it.
    failure: Option<Error>,
}

impl Slices {
    pub(super) fn start(
        supervisor: &Supervisor,
        input: RecordBatch,
        rows_per_slice: usize,
        filters: Predicates,
    ) -> Self {
        Self {
            template: supervisor.sibling(),
            input,
            filters,
            rows_per_slice,
            next_row: 0,
            side_by_side: supervisor.invocation.lane.limit().unwrap_or(*CORES),
            running: JoinSet::new(),
            started: VecDeque::new(),
            unread: Gauge::default(),
            failure: None,
        }
    }

    pub(super) async fn next_page(&mut self) -> Result<Reply> {
        let first = match self.failure.take() {
            Some(error) => Err(error),
            None => self.wait_for_page().await,
        }?;
        // A page that the handler itself cut short stays a page.
        let (mut later, mut bytes) = (Vec::new(), weight(&first.batch));
        while !later.last().unwrap_or(&first).more && bytes < JOIN_BYTES {
            let Some(page) = self.started.front_mut().and_then(|oldest| oldest.try_recv().ok()) else {
                break;
            };
            match self.read(*page) {
                Ok(page) => {
                    bytes += weight(&page.batch);
                    later.push(page);
                }
                Err(error) => {
                    self.failure = Some(error);
                    break;
                }
            }
        }
        let more = !self.started.is_empty() || self.next_row < self.input.num_rows();
        Ok(Reply { more, ..first.join(&later, self.template.binding.has_parent_rows())? })
    }

    async fn wait_for_page(&mut self) -> Result<Reply> {
        loop {
            self.start_slices();
            let lost = || Error::failed("a slice ended before its last page");
            let oldest = self.started.front_mut().ok_or_else(lost)?;
            tokio::select! {
                biased;
                page = oldest.recv() => return self.read(*page.ok_or_else(lost)?),
                Some(_) = self.running.join_next() => {}
            }
        }
    }

    fn read(&mut self, page: Page) -> Result<Reply> {
        let (page, _unread) = page?;
        if !page.more {
            self.started.pop_front();
        }
        Ok(page)
    }

    fn start_slices(&mut self) {
        while self.running.try_join_next().is_some() {}
        while self.next_row < self.input.num_rows() {
            let has_room = self.running.len() < self.side_by_side && self.unread.get() < OUTPUT_ALLOWANCE;
            if !has_room && !self.started.is_empty() {
                return;
            }
            let rows = self.rows_per_slice.min(self.input.num_rows() - self.next_row);
            let (pages, receiver) = mpsc::channel(PAGES_AHEAD);
            let slice = self.input.slice(self.next_row, rows);
            let task = run_slice(
                self.template.sibling(),
                slice,
                self.filters.clone(),
                self.next_row as u32,
                pages,
                self.unread.clone(),
            );
            self.running.spawn(self.template.invocation.services.tasks.track_future(task.in_current_span()));
            self.started.push_back(receiver);
            self.next_row += rows;
        }
    }
}

async fn run_slice(
    mut supervisor: Supervisor,
    slice: RecordBatch,
    filters: Predicates,
    first_row: u32,
    pages: mpsc::Sender<Box<Page>>,
    unread: Gauge,
) {
    let rows = slice.num_rows();
    // What a client has cached is the answer to its whole batch, so a slice neither checks nor sets that.
    let steering = Steering { filters, ..Steering::default() };
    let mut next = Action::Process(slice);
    while let Ok(room) = pages.reserve().await {
        let call =
            HandlerCall { action: std::mem::replace(&mut next, Action::Resume), steering: steering.clone() };
        let page = supervisor.call(call, rows).await.and_then(|page| {
            let rebased = || UInt32Array::from_iter_values(page.parents().map(|row| first_row + row));
            let parent_rows = supervisor.binding.has_parent_rows().then(rebased);
            let weight = page.weight();
            let held = (unread.charge(weight), supervisor.account.reserve_if_large("a reply", weight)?);
            Ok((Reply { parent_rows, cache: None, ..page }, held))
        });
        let more = page.as_ref().is_ok_and(|(page, _)| page.more);
        room.send(Box::new(page));
        if !more {
            return;
        }
    }
}
