//! Answers a batch row by row, under a job or with row errors.
//!
//! Each row's outcome is recorded already, or is that of an equal row, or comes from a call. The plan says which. Only
//! the last kind go to the handler, in slices, and the pages here put all in input order again.

mod calls;
mod outcome;
mod plan;
mod walk;

use std::collections::VecDeque;
use std::sync::Arc;

use anabranch_filter::Predicates;
use arrow::array::{RecordBatch, StringBuilder};
use futures::TryFutureExt;

use self::calls::Slice;
use self::outcome::{Delivery, Outcome};
use self::plan::{Origin, Plan};
use super::side_by_side::{JOIN_BYTES, SideBySide};
use crate::batch::assemble;
use crate::error::Phase;
use crate::handler::{Binding, ByRow};
use crate::job::PageReader;
use crate::supervisor::Supervisor;
use crate::{Error, Log, Output, Reply, Result};

pub(super) struct RowByRow {
    plan: Plan,
    slices: SideBySide<Delivery>,
    /// What the oldest slice has given for the rows that are next.
    delivered: VecDeque<Outcome>,
    /// The same, while a row before those is read from the job.
    set_aside: VecDeque<Outcome>,
    filters: Predicates,
    logs: Vec<Log>,
}

impl RowByRow {
    pub(super) fn start(
        supervisor: &Supervisor,
        offered: RecordBatch,
        first_row: u64,
        filters: Predicates,
    ) -> Result<Self> {
        let (plan, slices) = (Plan::new(supervisor, offered, first_row)?, SideBySide::new(supervisor));
        Ok(Self {
            plan,
            slices,
            delivered: VecDeque::new(),
            set_aside: VecDeque::new(),
            filters,
            logs: Vec::new(),
        })
    }

    pub(super) async fn next_page(&mut self) -> Result<Reply> {
        self.read_page().await.map_err(|error| self.slices.template.locate(error, Phase::Process))
    }

    async fn read_page(&mut self) -> Result<Reply> {
        let binding = self.slices.template.binding.clone();
        let by_row = by_row(&binding)?;
        let (mut columns, mut errors) = (PageReader::new(by_row.whole.bound_schema()), StringBuilder::new());
        let (mut parents, mut bytes) = (Vec::new(), 0);
        while !self.plan.is_done() && bytes < JOIN_BYTES {
            let row = self.plan.next_row() as u32;
            let Some(outcome) = self.try_next()? else {
                if bytes > 0 {
                    break;
                }
                self.wait(by_row).await?;
                continue;
            };
            bytes += outcome.weight();
            let rows = match &outcome.page {
                Some(page) => columns.read(page)?,
                None => {
                    columns.push_nulls();
                    1
                }
            };
            parents.resize(parents.len() + rows, row);
            match (&outcome.page, &outcome.failure) {
                (None, Some(failure)) => errors.append_value(failure.without_traceback()),
                _ => errors.append_nulls(rows),
            }
        }
        self.plan.count()?;
        self.start_slices(by_row)?;

        let mut columns = columns.finish()?;
        let errors = errors.finish();
        if by_row.adds_error {
            columns.push(Arc::new(errors));
        } else if let Some(own) = columns.last_mut().filter(|_| binding.function.has_error_column) {
            *own = arrow::compute::kernels::zip::zip(&arrow::compute::is_null(&errors)?, own, &errors)?;
        }
        let batch =
            assemble(binding.shape.bound_schema(), columns, parents.len()).map_err(Error::invalid_output)?;
        let (parent_rows, logs) =
            (binding.has_parent_rows().then_some(parents), std::mem::take(&mut self.logs));
        let output = Output { parent_rows, logs, ..Output::new(batch) };
        Ok(Reply {
            more: !self.plan.is_done(),
            ..binding.shape.emit(output, self.plan.rows(), &self.filters)?
        })
    }

    /// The next outcome in input order, if it is there.
    fn try_next(&mut self) -> Result<Option<Outcome>> {
        loop {
            match self.plan.origin() {
                None => return Ok(None),
                Some(Origin::Recorded(_) | Origin::Refused(_)) => return self.plan.take_known().map(Some),
                Some(Origin::Equal) => match self.plan.take_equal()? {
                    Some(outcome) => return Ok(Some(outcome)),
                    // Pages are not kept for equal rows, which read them from the job.
                    None => {
                        let slice = self.plan.call_next_row()?;
                        self.start_slice(slice);
                        self.slices.put_last_first();
                        self.set_aside = std::mem::take(&mut self.delivered);
                    }
                },
                Some(Origin::Called) => {
                    if let Some(outcome) = self.delivered.pop_front() {
                        if !outcome.has_more() {
                            self.delivered.append(&mut self.set_aside);
                        }
                        self.plan.take_called(&outcome);
                        return Ok(Some(outcome));
                    }
                    let Some(delivery) = self.slices.try_next() else { return Ok(None) };
                    self.accept(delivery?);
                }
            }
        }
    }

    async fn wait(&mut self, by_row: &ByRow) -> Result<()> {
        self.start_slices(by_row)?;
        if self.plan.should_look_ahead() && (self.plan.origin().is_none() || self.slices.has_room()) {
            return self.plan.look_ahead(by_row).await;
        }
        if let Some(delivery) = self.slices.next().await? {
            self.accept(delivery);
        }
        Ok(())
    }

    fn accept(&mut self, delivery: Delivery) {
        self.delivered.extend(delivery.outcomes);
        self.logs.extend(delivery.logs);
    }

    fn start_slices(&mut self, by_row: &ByRow) -> Result<()> {
        while self.slices.has_room()
            && let Some(slice) = self.plan.next_slice(by_row.rows_per_call())?
        {
            self.start_slice(slice);
        }
        Ok(())
    }

    fn start_slice(&mut self, slice: Slice) {
        self.slices.start(|supervisor, outlet| slice.answer(*supervisor, outlet).map_ok(|()| None));
    }
}

fn by_row(binding: &Binding) -> Result<&ByRow> {
    binding.by_row.as_deref().ok_or_else(|| Error::failed("the call was not bound row by row"))
}
