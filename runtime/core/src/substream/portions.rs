//! Cuts a batch that would be too large once unpacked into portions, which are worked on one after another.

use arrow::array::RecordBatch;

use crate::batch::{LEAST_ROW_WEIGHT, may_expand, rows_within};
use crate::supervisor::Supervisor;
use crate::{Kind, Reply, Reservation, Result};

/// About what a row adds to an aggregate's state if it starts a group.
const GROUP_WEIGHT: usize = 256;

pub(super) struct Portions {
    input: RecordBatch,
    most_rows: usize,
    most_bytes: usize,
    /// A row that weighs more could never be unpacked.
    ceiling: usize,
    /// The portion in hand is the rows `start..end`.
    start: usize,
    end: usize,
    is_answered: bool,
    /// The portion in hand, unpacked.
    memory: Reservation,
}

impl Portions {
    /// The first portion of an `input` that weighs `weight` as it is. Most batches are that alone, and need no more.
    pub(super) fn cut(
        supervisor: &Supervisor,
        input: RecordBatch,
        weight: usize,
    ) -> Result<(RecordBatch, Option<Box<Self>>)> {
        let (account, binding) = (&supervisor.account, &supervisor.binding);
        // Cutting a batch that is plain saves nothing if the answers must be joined again.
        let most_bytes = match binding.function.kind() {
            Kind::Buffering | Kind::Aggregate => account.batch_bytes(),
            // Its handler can tell where batches end, so they are left whole for as long as possible.
            Kind::TableInOut => (8 * account.batch_bytes()).max(2 * weight),
            _ => account.batch_bytes().max(2 * weight),
        };
        let most_rows = most_bytes / if binding.has_groups() { GROUP_WEIGHT } else { LEAST_ROW_WEIGHT };
        if input.num_rows() <= most_rows && weight <= most_bytes && !may_expand(input.schema_ref()) {
            return Ok((input, None));
        }
        let (ceiling, memory) = (account.share(), account.hold("a batch once it is unpacked", 0));
        let mut portions =
            Self { input, most_rows, most_bytes, ceiling, start: 0, end: 0, is_answered: false, memory };
        Ok((portions.advance()?, Some(Box::new(portions))))
    }

    pub(super) fn are_several(&self) -> bool {
        self.rows_in_hand() < self.input.num_rows()
    }

    /// The first row of the portion in hand.
    pub(super) fn start(&self) -> usize {
        self.start
    }

    pub(super) fn rows_in_hand(&self) -> usize {
        self.end - self.start
    }

    /// The next portion, if the one in hand has had its last page.
    pub(super) fn next(&mut self) -> Result<Option<RecordBatch>> {
        std::mem::take(&mut self.is_answered).then(|| self.advance()).transpose()
    }

    /// Makes a page of the portion in hand a page of the whole batch.
    pub(super) fn place(&mut self, page: Reply, has_parent_rows: bool) -> Reply {
        self.is_answered = !page.more;
        let rebased = || page.parents_from(self.start as u32);
        let (parent_rows, more) =
            (has_parent_rows.then(rebased), page.more || self.end < self.input.num_rows());
        Reply { parent_rows, more, cache: None, ..page }
    }

    fn advance(&mut self) -> Result<RecordBatch> {
        let rest = self.input.slice(self.end, self.input.num_rows() - self.end);
        let (rows, bytes) = rows_within(&rest, self.most_rows, self.most_bytes, self.ceiling);
        self.memory.resize(bytes)?;
        (self.start, self.end) = (self.end, self.end + rows);
        Ok(if self.are_several() { rest.slice(0, rows) } else { self.input.clone() })
    }
}
