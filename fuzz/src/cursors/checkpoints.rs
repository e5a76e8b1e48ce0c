//! What a cursor holds, as if its encryption had been broken.
//!
//! An input is a byte for the function, a byte for the message, and a checkpoint.

use anabranch_core::front_end::{CheckpointRef, Stepped, Turns};
use anabranch_core::{Call, Input, Paging, Runtime};

use crate::harness::with_runtime;
use crate::{Outcome, samples};

const FUNCTIONS: [&str; 4] = ["echo", "pages", "tally", "numbers"];
const BATCH: u8 = 0;
const RESUME: u8 = 1;

pub(super) fn run(input: &[u8]) -> Outcome {
    let [function, message, checkpoint @ ..] = input else { return Err("the input is too short".into()) };
    let checkpoint: CheckpointRef = postcard::from_bytes(checkpoint)?;
    with_runtime(async |runtime| turn(runtime, *function, *message, Some(&checkpoint)).await.map(drop))
}

async fn turn(
    runtime: &Runtime,
    function: u8,
    message: u8,
    from: Option<&CheckpointRef>,
) -> Outcome<Stepped> {
    let function = FUNCTIONS[usize::from(function) % FUNCTIONS.len()];
    let rows = samples::rows(samples::numbers())?;
    let schema = rows.schema();
    let mut call = Call::new(function).paging(Paging::OnRequest);
    let mut inputs = Vec::new();
    if function != "tally" {
        call = call.filter(samples::filter());
        inputs.extend(from.is_none().then(|| Input::Filters(samples::delta())));
    }
    inputs.push(match message {
        BATCH => Input::Batch(rows),
        RESUME => Input::Resume,
        _ => Input::End,
    });
    let turns = match function {
        "tally" => Turns::substream(runtime, runtime.open(call).await?, 0, Some(schema))?,
        "numbers" => Turns::substream(runtime, runtime.open(call).await?, 0, None)?,
        _ => Turns::exchange(runtime, call, schema)?,
    };
    Ok(turns.take(from, inputs).await?)
}

/// Each function's first checkpoint, with the message that comes next.
pub(super) fn seeds() -> Outcome<Vec<Vec<u8>>> {
    with_runtime(async |runtime| {
        let mut seeds = Vec::new();
        for (function, [first, next]) in (0..).zip([[BATCH; 2], [BATCH, RESUME], [BATCH; 2], [RESUME; 2]]) {
            let checkpoint = turn(runtime, function, first, None).await?.checkpoint.ok_or("no checkpoint")?;
            seeds.push([vec![function, next], postcard::to_stdvec(&checkpoint)?].concat());
        }
        Ok(seeds)
    })
}
