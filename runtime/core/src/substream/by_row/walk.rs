//! One row whose answer has pages, under a job. Each page is recorded with its cursor, so the row goes on from its last.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use anabranch_store::Answer;

use super::by_row;
use super::calls::{Slice, before_call, check_is_a_rows};
use super::outcome::{Delivery, Outcome};
use crate::function::Steering;
use crate::function::kernel::{Action, HandlerCall};
use crate::job::{Keys, OpenJob, Page};
use crate::substream::side_by_side::Outlet;
use crate::supervisor::Supervisor;
use crate::{Log, OnError, Result};

pub(super) async fn walk(
    slice: &Slice,
    mut supervisor: Supervisor,
    job: &Arc<OpenJob>,
    outlet: &Outlet<Delivery>,
) -> Result<()> {
    // A row that fails alone gives nothing but its error, so its pages wait for its end.
    let holds_back = supervisor.invocation.call.request.on_error != OnError::Fail;
    let (mut delivery, mut memory, mut held) =
        (Delivery::default(), supervisor.account.hold("the answer to one row", 0), 0);
    let (mut key, mut action) = (slice.rows[0].1, Action::Process(slice.input.clone()));
    let (mut is_recorded, mut is_reused) = (slice.is_begun, true);
    loop {
        let recorded = if is_recorded { job.look_up(vec![key], 0).await?.pop().flatten() } else { None };
        (is_recorded, is_reused) = (recorded.is_some(), is_reused && recorded.is_some());
        let page = match recorded {
            Some(page) => page,
            None => {
                before_call(&mut supervisor).await?;
                let page = match call(&mut supervisor, action, &mut delivery.logs).await {
                    Ok(page) => page,
                    Err(error) => {
                        check_is_a_rows(&supervisor, &error, false)?;
                        delivery.outcomes = vec![Outcome::failed(error)];
                        slice.count_failure(&supervisor, 0, &delivery.outcomes[0])?;
                        break;
                    }
                };
                by_row(&supervisor.binding)?.failed_calls.store(0, Relaxed);
                let answer = Answer { key, payload: page.0.clone(), is_last: page.is_last() };
                // If another call was first, this one follows it from here on.
                let earlier = job.record(vec![answer]).await?.pop();
                is_recorded = earlier.is_some();
                earlier.map_or(page, |(_, standing)| standing)
            }
        };
        delivery.outcomes.push(Outcome::given(page.clone()));
        let Some(cursor) = page.cursor()? else { break };
        supervisor.restore(cursor.to_vec());
        (key, action) = (Keys::after(&key, &page.0), Action::Resume);
        if holds_back {
            held += page.0.len();
            memory.resize(held)?;
        } else {
            let weight = delivery.weight();
            outlet.send(std::mem::take(&mut delivery), weight, true).await?;
        }
    }
    supervisor.tally.answered(1);
    supervisor.tally.reused(is_reused.into());
    let weight = delivery.weight();
    drop(memory);
    outlet.send(delivery, weight, false).await
}

async fn call(supervisor: &mut Supervisor, action: Action, logs: &mut Vec<Log>) -> Result<Page> {
    let mut reply = supervisor.call(HandlerCall { action, steering: Steering::default() }, 1).await?;
    logs.append(&mut reply.logs);
    let cursor = if reply.more { Some(supervisor.take_last_snapshot().await?) } else { None };
    Ok(Page::new(cursor.as_deref(), reply.batch.columns(), reply.batch.num_rows()))
}
