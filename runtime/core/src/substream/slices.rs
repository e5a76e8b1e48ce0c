//! Cuts one input batch to `input_rows_per_call`, and puts the pages of its slices together in input order.

use anabranch_filter::Predicates;
use arrow::array::RecordBatch;

use super::side_by_side::{JOIN_BYTES, Outlet, SideBySide};
use crate::batch::weight;
use crate::function::Steering;
use crate::function::kernel::{Action, HandlerCall};
use crate::supervisor::Supervisor;
use crate::{Error, Reply, Result};

pub(super) struct Slices {
    slices: SideBySide<Reply>,
    input: RecordBatch,
    /// The number of its first row in the substream.
    first_row: u64,
    filters: Predicates,
    rows_per_slice: usize,
    /// The first row that no slice has taken.
    next_row: usize,
    /// An error that was met while joining, and comes after the pages before it.
    failure: Option<Error>,
}

impl Slices {
    pub(super) fn start(
        supervisor: &Supervisor,
        input: RecordBatch,
        first_row: u64,
        rows_per_slice: usize,
        filters: Predicates,
    ) -> Self {
        Self {
            slices: SideBySide::new(supervisor),
            input,
            first_row,
            filters,
            rows_per_slice,
            next_row: 0,
            failure: None,
        }
    }

    pub(super) async fn next_page(&mut self) -> Result<Reply> {
        self.failure.take().map_or(Ok(()), Err)?;
        let first = loop {
            self.start_slices();
            if let Some(page) = self.slices.next().await? {
                break page;
            }
        };
        // A page that the handler itself cut short stays a page.
        let (mut later, mut bytes) = (Vec::new(), weight(&first.batch));
        while !later.last().unwrap_or(&first).more && bytes < JOIN_BYTES {
            match self.slices.try_next() {
                Some(Ok(page)) => {
                    bytes += weight(&page.batch);
                    later.push(page);
                }
                other => {
                    self.failure = other.and_then(Result::err);
                    break;
                }
            }
        }
        let more = !self.slices.is_empty() || self.next_row < self.input.num_rows();
        Ok(Reply { more, ..first.join(&later, self.slices.template.binding.has_parent_rows())? })
    }

    fn start_slices(&mut self) {
        while self.next_row < self.input.num_rows() && self.slices.has_room() {
            let (start, rows) =
                (self.next_row, self.rows_per_slice.min(self.input.num_rows() - self.next_row));
            self.slices.start(|mut supervisor, outlet| {
                supervisor.first_row = Some(self.first_row + start as u64);
                run_slice(
                    supervisor,
                    self.input.slice(start, rows),
                    self.filters.clone(),
                    start as u32,
                    outlet,
                )
            });
            self.next_row += rows;
        }
    }
}

async fn run_slice(
    mut supervisor: Box<Supervisor>,
    slice: RecordBatch,
    filters: Predicates,
    start: u32,
    outlet: Outlet<Reply>,
) -> Result<Option<Box<Supervisor>>> {
    supervisor.check_errors()?;
    let rows = slice.num_rows();
    // What a client has cached is the answer to its whole batch, so a slice neither checks nor sets that.
    let steering = Steering { filters, ..Steering::default() };
    let (mut next, mut more) = (Action::Process(slice), true);
    while more {
        let call =
            HandlerCall { action: std::mem::replace(&mut next, Action::Resume), steering: steering.clone() };
        let page = supervisor.call(call, rows).await?;
        let rebased = || page.parents_from(start);
        let (parent_rows, weight) = (supervisor.binding.has_parent_rows().then(rebased), page.weight());
        more = page.more;
        if !more {
            supervisor.tally.answered(rows);
        }
        outlet.send(Reply { parent_rows, cache: None, ..page }, weight, more).await?;
    }
    Ok(supervisor.has_nothing_to_replay().then_some(supervisor))
}
