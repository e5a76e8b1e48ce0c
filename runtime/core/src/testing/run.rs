//! One way to run a function under a check.

use std::fmt;
use std::ops::Range;

use arrow::array::RecordBatch;
use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt, stream};

use super::outcome::Outcome;
use crate::caller::start_each;
use crate::invocation::Rehearsal;
use crate::{Call, Function, Input, Kind, Reply, Result, Runtime};

#[derive(Clone, Copy)]
pub(super) struct Run {
    /// `None` is all of a substream's rows at once.
    pub(super) batch_size: Option<usize>,
    pub(super) substreams: usize,
    pub(super) rehearsal: Rehearsal,
    /// Whether a batch without rows stands before, between and after the others.
    pub(super) has_empty_batches: bool,
}

impl Run {
    pub(super) const PLAIN: Self =
        Self { batch_size: None, substreams: 1, rehearsal: Rehearsal::None, has_empty_batches: false };

    pub(super) async fn of(
        self,
        function: &Function,
        call: Call,
        input: Option<&RecordBatch>,
    ) -> Result<Outcome> {
        let mut builder = Runtime::builder().function(function.clone());
        builder.rehearsal = self.rehearsal;
        let runtime = builder.build()?;
        let Some(input) = input else {
            let rows = runtime.scan(call, self.substreams).await?;
            return Outcome::new(&rows.schema().clone(), &rows.try_collect::<Vec<_>>().await?, Vec::new());
        };
        let execution = runtime.open(call).await?;
        let partitions: Vec<_> =
            (0..self.substreams).map(|id| self.partition(input.num_rows(), id)).collect();
        let mailbox = |ranges: &Vec<Range<usize>>| {
            let batches: Vec<_> = ranges.iter().map(|rows| Ok(input.slice(rows.start, rows.len()))).collect();
            Input::from_batches(stream::iter(batches)).boxed()
        };
        let started =
            start_each(&execution, Some(input.schema()), partitions.iter().map(mailbox).collect()).await?;
        let schema = started[0].schema.clone();
        let answers: Vec<Vec<_>> =
            try_join_all(started.into_iter().map(|pages| pages.replies.try_collect())).await?;
        let (mut rows, mut parent_rows) = (Vec::new(), Vec::new());
        for (replies, ranges) in answers.iter().zip(&partitions) {
            rows.extend(replies.iter().map(|reply| reply.batch.clone()));
            if function.kind() == Kind::RowTransform {
                parent_rows.extend(replies.iter().flat_map(|reply| parents(reply, ranges)));
            }
        }
        rows.extend(
            execution.finalize(self.substreams as u64).await?.into_rows().try_collect::<Vec<_>>().await?,
        );
        Outcome::new(&schema, &rows, parent_rows)
    }

    /// A substream's stretch of the input, as the rows of each batch.
    fn partition(self, input_rows: usize, id: usize) -> Vec<Range<usize>> {
        let [start, end] = [id, id + 1].map(|id| input_rows * id / self.substreams);
        let size = self.batch_size.unwrap_or(usize::MAX);
        let batches = (start..end).step_by(size).map(|row| row..row + size.min(end - row));
        let empty_at = |row| self.has_empty_batches.then_some(row..row);
        batches.flat_map(|rows| [empty_at(rows.start), Some(rows)]).chain([empty_at(end)]).flatten().collect()
    }
}

impl fmt::Display for Run {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "on {} substream{}", self.substreams, if self.substreams == 1 { "" } else { "s" })?;
        if let Some(size) = self.batch_size {
            write!(f, ", in batches of {size}")?;
        }
        f.write_str(if self.has_empty_batches { ", with empty batches" } else { "" })?;
        f.write_str(match self.rehearsal {
            Rehearsal::None => "",
            Rehearsal::Restarts => ", with restarts",
            Rehearsal::LargeStates => ", with restarts as of a large state",
        })
    }
}

fn parents(reply: &Reply, batches: &[Range<usize>]) -> impl Iterator<Item = usize> {
    reply.parents().map(|row| batches[reply.sequence as usize].start + row as usize)
}
