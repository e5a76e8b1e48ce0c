//! From an input batch to the replies that answer it.

use arrow::array::RecordBatch;

use super::by_row::RowByRow;
use super::portions::Portions;
use super::slices::Slices;
use super::{Part, Substream};
use crate::batch::weight;
use crate::error::Phase;
use crate::function::kernel::{Action, HandlerCall};
use crate::limits::exceeded;
use crate::{Paging, Reply, Reservation, Result};

/// The answer to one input batch.
pub(super) struct Answer {
    pub(super) input_rows: usize,
    /// Of the whole batch, or of the portion in hand.
    pub(super) source: Source,
    pub(super) portions: Option<Box<Portions>>,
    pub(super) _memory: Option<Reservation>,
}

pub(super) enum Source {
    /// The substream's own handler, and its next call.
    Whole(Action),
    Sliced(Box<Slices>),
    ByRow(Box<RowByRow>),
}

impl Substream {
    pub(super) fn start_answer(&mut self, input: RecordBatch) -> Result<Answer> {
        let input_rows = input.num_rows();
        let start = || {
            let supervisor = &self.supervisor;
            supervisor.binding.bound()?;
            if u32::try_from(input_rows).is_err() {
                return Err(exceeded("batch_too_large", "the batch", "rows", u32::MAX));
            }
            let input_weight = weight(&input);
            let _memory = supervisor.account.reserve_if_large("a batch", input_weight)?;
            let (first, portions) = Portions::cut(supervisor, input, input_weight)?;
            supervisor.tally.arrived(input_rows);
            Ok(Answer { input_rows, source: self.source(first, 0)?, portions, _memory })
        };
        start().map_err(|error| self.refuse(error))
    }

    /// `input` is the part of a batch that begins at its row `start`.
    fn source(&mut self, input: RecordBatch, start: usize) -> Result<Source> {
        let (supervisor, first_row) = (&self.supervisor, self.rows + start as u64);
        if supervisor.binding.by_row.is_some() {
            return Ok(Source::ByRow(Box::new(RowByRow::start(
                supervisor,
                input,
                first_row,
                self.predicates(),
            )?)));
        }
        let (input, function) = (supervisor.admit(input, first_row)?, &supervisor.binding.function);
        Ok(match function.input_rows_per_call() {
            Some(rows) if input.num_rows() > rows => {
                Source::Sliced(Box::new(Slices::start(supervisor, input, first_row, rows, self.predicates())))
            }
            _ => {
                self.supervisor.first_row = function.kind().has_independent_rows().then_some(first_row);
                Source::Whole(Action::Process(input))
            }
        })
    }

    pub(super) async fn reply(&mut self, mut answer: Answer) -> Result<Reply> {
        let mut page = self.next_page(&mut answer).await?;
        if page.more {
            let function = &self.supervisor.binding.function;
            let is_cut = answer.portions.as_ref().is_some_and(|portions| portions.are_several())
                || !matches!(answer.source, Source::Whole(_));
            // A caller of a function that never pages counts on one reply, however the batch was worked on.
            if !function.has_resume() && (function.input_rows_per_call().is_none() || !self.has_parent_rows())
            {
                page = Box::pin(self.join_pages(page, &mut answer, usize::MAX)).await?;
            } else if self.paging() == Paging::Joined || (self.in_turns && is_cut) {
                let limit = self.supervisor.invocation.limits().max_joined_reply_bytes;
                page = Box::pin(self.join_pages(page, &mut answer, limit)).await?;
            }
        }
        let reply =
            Reply { sequence: self.batches, ..self.supervisor.binding.shape.number_rows(page, self.rows)? };
        if reply.more {
            self.pending = Some(answer);
        } else {
            self.batches += 1;
            self.rows += answer.input_rows as u64;
        }
        Ok(reply)
    }

    async fn next_page(&mut self, answer: &mut Answer) -> Result<Reply> {
        let (mut steering, mut rows) = (self.steering(), answer.input_rows);
        if let Some(portions) = answer.portions.as_mut().filter(|portions| portions.are_several()) {
            if let Some(next) = portions.next().map_err(|error| self.refuse(error))? {
                answer.source = self.source(next, portions.start()).map_err(|error| self.refuse(error))?;
            }
            // What a client has cached is the answer to its whole batch.
            (steering.validators, rows) = (None, portions.rows_in_hand());
        }
        let page = match &mut answer.source {
            Source::Whole(next) => {
                let call = HandlerCall { action: std::mem::replace(next, Action::Resume), steering };
                self.supervisor.call(call, rows).await?
            }
            Source::Sliced(slices) => Box::pin(slices.next_page()).await?,
            Source::ByRow(rows) => Box::pin(rows.next_page()).await?,
        };
        if let Part::Attempt(attempt) = &mut self.part
            && let Some(batches) = self.supervisor.take_settled_spool()
        {
            let spooled = Box::pin(attempt.spool(batches, page.source_weight)).await;
            spooled.map_err(|error| self.supervisor.locate(error, Phase::Process))?;
        }
        Ok(match answer.portions.as_mut().filter(|portions| portions.are_several()) {
            Some(portions) => portions.place(page, self.has_parent_rows()),
            None => page,
        })
    }

    async fn join_pages(&mut self, first: Reply, answer: &mut Answer, limit: usize) -> Result<Reply> {
        let (mut later, mut bytes) = (Vec::new(), 0);
        let mut memory = self.supervisor.account.hold("the answer to one batch", 0);
        while later.last().unwrap_or(&first).more {
            bytes += weight(&later.last().unwrap_or(&first).batch);
            let room = match bytes > limit {
                true => Err(exceeded(
                    "reply_too_large",
                    "the answer to one batch",
                    "max_joined_reply_bytes",
                    limit,
                )),
                // The pages, and their copy in the reply.
                false => memory.resize(2 * bytes),
            };
            room.map_err(|error| self.supervisor.locate(error, Phase::Resume))?;
            later.push(self.next_page(answer).await?);
            tokio::task::coop::consume_budget().await;
        }
        first.join(&later, self.has_parent_rows())
    }

    fn has_parent_rows(&self) -> bool {
        self.supervisor.binding.has_parent_rows()
    }
}
