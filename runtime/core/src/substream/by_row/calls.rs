//! Gets an outcome for each row of a slice, and records it. A call that fails is halved until the bad rows stand alone.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use anabranch_store::{Answer, Key};
use arrow::array::{Array, AsArray, RecordBatch};
use bytes::Bytes;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::outcome::{Delivery, Outcome};
use super::{by_row, walk};
use crate::batch::halves;
use crate::cells::CellWriter;
use crate::function::kernel::{Action, HandlerCall};
use crate::function::{FailedRows, Steering};
use crate::job::Page;
use crate::substream::side_by_side::Outlet;
use crate::supervisor::{Supervisor, name_row};
use crate::{Error, ErrorKind, Log, OnError, Reply, Result};

/// Once this many further calls have failed with no row succeeding between them, the failure is not taken for a row's.
/// One bad row costs about 20.
const MOST_FAILED_CALLS: u32 = 128;
/// A call that ran into its deadline counts for this many.
const LATE_CALL: u32 = 8;

/// Rows that the handler is to answer.
pub(super) struct Slice {
    pub(super) input: RecordBatch,
    /// The number of each in its substream, and its key.
    pub(super) rows: Vec<(u64, Key)>,
    /// Whether the job has some pages of its only row.
    pub(super) is_begun: bool,
}

impl Slice {
    pub(super) async fn answer(self, mut supervisor: Supervisor, outlet: Outlet<Delivery>) -> Result<()> {
        let function = &supervisor.binding.function;
        // A cursor in another process may have to run its row again from the start, so it is not worth recording.
        if let (Some(job), [_], true, false) = (
            supervisor.invocation.job.clone(),
            &self.rows[..],
            function.has_resume(),
            function.has_remote_state,
        ) {
            return Box::pin(walk::walk(&self, supervisor, &job, &outlet)).await;
        }
        let mut delivery = Delivery { outcomes: vec![Outcome::default(); self.rows.len()], logs: Vec::new() };
        let mut parts = Vec::from([(0..self.rows.len(), false)]);
        while let Some((part, is_repeat)) = parts.pop() {
            before_call(&mut supervisor).await?;
            let mut own = supervisor.sibling();
            // Halving is a restart too.
            own.may_restart = !is_repeat || part.len() == 1;
            let input = self.input.slice(part.start, part.len());
            let outcomes = match call(&mut own, input, &mut delivery.logs).await {
                Ok(outcomes) => outcomes,
                Err(error) => {
                    check_is_a_rows(&own, &error, is_repeat)?;
                    if part.len() > 1 {
                        if own.invocation.call.request.on_error == OnError::Fail && !own.may_search(&error) {
                            return Err(error);
                        }
                        parts.extend(halves(part).map(|half| (half, true)));
                        continue;
                    }
                    vec![Outcome::failed(error)]
                }
            };
            delivery.outcomes.splice(part.clone(), outcomes);
            self.record(&mut supervisor, &mut delivery.outcomes, part.clone()).await?;
            let mut answered = part.len();
            for place in part {
                let Some(failure) = &delivery.outcomes[place].failure else { continue };
                if failure.is_restartable() && supervisor.binding.function.restarts {
                    supervisor.tally.retried(failure.message());
                    parts.push((place..place + 1, true));
                    answered -= 1;
                } else {
                    self.count_failure(&supervisor, place, &delivery.outcomes[place])?;
                }
            }
            supervisor.tally.answered(answered);
        }
        let weight = delivery.weight();
        outlet.send(delivery, weight, false).await
    }

    /// Where another call has recorded a row meanwhile, its answer stands for this one too.
    async fn record(
        &self,
        supervisor: &mut Supervisor,
        outcomes: &mut [Outcome],
        part: Range<usize>,
    ) -> Result<()> {
        let places = Vec::from_iter(part.filter(|place| outcomes[*place].failure.is_none()));
        if places.is_empty() {
            return Ok(());
        }
        by_row(&supervisor.binding)?.failed_calls.store(0, Relaxed);
        let Some(job) = &supervisor.invocation.job else { return Ok(()) };
        let answers = places.iter().filter_map(|&place| {
            Some(Answer { key: self.rows[place].1, payload: outcomes[place].page.clone()?.0, is_last: true })
        });
        for (at, page) in job.record(answers.collect()).await? {
            if page.is_last() {
                outcomes[places[at]] = Outcome::given(page);
            }
        }
        Ok(())
    }

    /// Fails the call, unless the row may fail alone.
    pub(super) fn count_failure(
        &self,
        supervisor: &Supervisor,
        place: usize,
        outcome: &Outcome,
    ) -> Result<()> {
        match &outcome.failure {
            Some(error)
                if outcome.page.is_none() && supervisor.invocation.call.request.on_error == OnError::Fail =>
            {
                Err(name_row(error.clone().restartable(false), &self.input, place, self.rows[place].0))
            }
            Some(error) => supervisor.tally.failed(error.message()),
            None => Ok(()),
        }
    }
}

pub(super) async fn before_call(supervisor: &mut Supervisor) -> Result<()> {
    supervisor.check_errors()?;
    match supervisor.invocation.job.clone() {
        Some(job) => job.check_room().await,
        None => Ok(()),
    }
}

/// Gives the error back if every row would meet it. A caller who has set `max_errors` has said how long to go on.
pub(super) fn check_is_a_rows(supervisor: &Supervisor, error: &Error, is_repeat: bool) -> Result<()> {
    if !error.may_be_a_rows() {
        return Err(error.clone());
    }
    let late = if error.kind() == ErrorKind::DeadlineExceeded { LATE_CALL } else { 0 };
    let further = supervisor.restarts + late.max(is_repeat.into());
    let failed = by_row(&supervisor.binding)?.failed_calls.fetch_add(further, Relaxed) + further;
    if failed < MOST_FAILED_CALLS || supervisor.invocation.call.request.max_errors.is_some() {
        return Ok(());
    }
    let advice = "every row seems to fail alike, so this fails the call; set max_errors to go on";
    Err(error.clone().reworded(|why| format!("{advice}: {why}")))
}

/// One call with all its pages, as an outcome for each row.
async fn call(supervisor: &mut Supervisor, input: RecordBatch, logs: &mut Vec<Log>) -> Result<Vec<Outcome>> {
    let (rows, started) = (input.num_rows(), Instant::now());
    // A row that is alone fails as the call does, and so gets its restarts.
    let failed_rows = (rows > 1).then(Arc::<Mutex<FailedRows>>::default);
    let steering = Steering { failed_rows: failed_rows.clone(), ..Steering::default() };
    let (mut pages, mut next) = (Vec::<Reply>::new(), Action::Process(input));
    let (mut memory, mut bytes) = (supervisor.account.hold("the answer to a slice", 0), 0);
    while pages.last().is_none_or(|page| page.more) {
        let call =
            HandlerCall { action: std::mem::replace(&mut next, Action::Resume), steering: steering.clone() };
        let mut page = supervisor.call(call, rows).await?;
        // The pages, and their copy row by row.
        bytes += 2 * page.weight();
        memory.resize(bytes)?;
        logs.append(&mut page.logs);
        pages.push(page);
        tokio::task::coop::consume_budget().await;
    }
    by_row(&supervisor.binding)?.note_call(rows, started.elapsed());
    let mut outcomes = split(&pages, rows, supervisor.binding.function.has_error_column);
    for (place, error) in failed_rows.iter().flat_map(|failed_rows| std::mem::take(&mut *failed_rows.lock()))
    {
        let outside =
            || Error::invalid_output(format!("failed row {place} is outside the input of {rows} rows"));
        *outcomes.get_mut(place).ok_or_else(outside)? = Outcome::failed(error);
    }
    Ok(outcomes)
}

/// Gives each of `rows` input rows the output rows that came from it.
fn split(pages: &[Reply], rows: usize, has_error_column: bool) -> Vec<Outcome> {
    let mut places = Vec::new();
    for (number, page) in pages.iter().enumerate() {
        places.extend(page.parents().enumerate().map(|(row, parent)| (parent as usize, number, row)));
    }
    places.sort_by_key(|(parent, ..)| *parent);
    let cells = Vec::from_iter(pages.iter().map(|page| CellWriter::new(page.batch.columns())));
    let told = |&(_, number, row): &(usize, usize, usize)| {
        let errors =
            pages[number].batch.columns().last().filter(|_| has_error_column)?.as_string_opt::<i32>()?;
        errors.is_valid(row).then(|| Error::failed(errors.value(row)))
    };
    let (mut bytes, mut ends, mut rest) = (Vec::new(), Vec::with_capacity(rows), &places[..]);
    for input_row in 0..rows {
        let own;
        (own, rest) = rest.split_at(rest.iter().take_while(|(parent, ..)| *parent == input_row).count());
        Page::put_head(None, own.len(), &mut bytes);
        own.iter().for_each(|&(_, number, row)| cells[number].put(row, &mut bytes));
        ends.push((bytes.len(), own.iter().find_map(told)));
    }
    let (bytes, mut start) = (Bytes::from(bytes), 0);
    let outcome = |(end, failure)| Outcome {
        page: Some(Page(bytes.slice(std::mem::replace(&mut start, end)..end))),
        failure,
    };
    ends.into_iter().map(outcome).collect()
}
