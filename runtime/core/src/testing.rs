//! Tests a function without a server, in the ways that engines and failures will run it.

use std::fmt;
use std::ops::Range;

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use arrow::util::display::{ArrayFormatter, FormatOptions};
use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt, stream};

use crate::caller::start_each;
use crate::{Call, Error, ErrorKind, Function, Input, Kind, Reply, Result, Runtime};

type Agree = Box<dyn Fn(&RecordBatch, &RecordBatch) -> bool + Send + Sync>;

/// Runs a function with several batch sizes and numbers of substreams, with and without restarts, and fails
/// unless every run gives the same rows, in any order. A row transform must also give them the same parent rows.
///
/// In a run with restarts, each call is made, undone and made again, and finalize runs twice. That finds what a
/// handler keeps outside its state, and a state that does not survive being stored. Calls that the runtime would
/// not repeat are made once.
///
/// ```
/// # use anabranch_core as anabranch;
/// use std::sync::Arc;
///
/// use anabranch::arrow::array::{AsArray, RecordBatch, StringArray};
/// use anabranch::Function;
/// use anabranch::testing::Check;
///
/// # #[tokio::main] async fn main() -> anabranch::Result<()> {
/// let shout = Function::from_fn("shout", ["text"], |text: &str| text.to_uppercase());
/// let input = RecordBatch::try_from_iter([("text", Arc::new(StringArray::from(vec!["a", "b"])) as _)])?;
///
/// let output = Check::new(shout).run(&input).await?;
/// assert_eq!(output.column(0).as_string::<i32>(), &StringArray::from(vec!["A", "B"]));
/// # Ok(()) }
/// ```
#[must_use = "nothing is checked until it is run"]
pub struct Check {
    function: Function,
    call: Call,
    batch_sizes: Vec<usize>,
    substreams: Vec<usize>,
    agree: Option<Agree>,
}

/// One way to run a function.
#[derive(Clone, Copy)]
struct Run {
    /// `None` is all of a substream's rows at once.
    batch_size: Option<usize>,
    substreams: usize,
    restarts: bool,
}

/// What a run gave.
struct Outcome {
    rows: RecordBatch,
    /// For a row transform, the row of the whole input that each row came from.
    parents: Vec<usize>,
}

impl Check {
    /// Checks a call with no arguments, in batches of 1, 7 and 2,048 rows, on 1, 2 and 5 substreams.
    pub fn new(function: Function) -> Self {
        let call = Call::new(function.name());
        Self { function, call, batch_sizes: vec![1, 7, 2048], substreams: vec![1, 2, 5], agree: None }
    }

    /// Adds arguments and options to the call, as in `.call(|call| call.arg("page_size", 2))`.
    pub fn call(self, edit: impl FnOnce(Call) -> Call) -> Self {
        Self { call: edit(self.call), ..self }
    }

    /// Replaces the numbers of rows in a batch.
    pub fn batch_sizes(self, sizes: impl IntoIterator<Item = usize>) -> Self {
        Self { batch_sizes: sizes.into_iter().collect(), ..self }
    }

    /// Replaces the numbers of substreams. A function that answers for each substream apart needs `[1]`.
    pub fn substreams(self, counts: impl IntoIterator<Item = usize>) -> Self {
        Self { substreams: counts.into_iter().collect(), ..self }
    }

    /// Replaces the test of whether two outputs agree, as for floats that may differ in their last digits.
    /// Their rows may be in different orders.
    pub fn compare_with(
        self,
        agree: impl Fn(&RecordBatch, &RecordBatch) -> bool + Send + Sync + 'static,
    ) -> Self {
        Self { agree: Some(Box::new(agree)), ..self }
    }

    /// Gives the output for `input` as one batch on one substream, if all the other runs agree with it.
    ///
    /// An error of that first run is returned as it is. Any other has the reason `check_failed`, and names the run.
    pub async fn run(&self, input: &RecordBatch) -> Result<RecordBatch> {
        self.compare_runs(Some(input)).await
    }

    /// The same for a table function, which takes no input.
    pub async fn scan(&self) -> Result<RecordBatch> {
        self.compare_runs(None).await
    }

    async fn compare_runs(&self, input: Option<&RecordBatch>) -> Result<RecordBatch> {
        if [&self.batch_sizes, &self.substreams].iter().any(|list| list.is_empty() || list.contains(&0)) {
            return Err(Error::invalid(
                "a check needs batch sizes and numbers of substreams, all above zero",
            ));
        }
        let expected = self.output(Run { batch_size: None, substreams: 1, restarts: false }, input).await?;
        for run in self.runs(input.is_some()) {
            let failed = |how| Error::new(ErrorKind::Internal, "check_failed", format!("{run}, {how}"));
            let output =
                self.output(run, input).await.map_err(|error| failed(format!("it failed: {error}")))?;
            let difference = match &self.agree {
                Some(agree) => {
                    (!agree(&expected.rows, &output.rows)).then(|| "its output does not agree".to_owned())
                }
                None => difference(&expected, &output)?,
            };
            difference.map_or(Ok(()), |difference| Err(failed(difference)))?;
        }
        Ok(expected.rows)
    }

    /// The simplest come first, so that the first to fail points at the cause.
    fn runs(&self, has_input: bool) -> Vec<Run> {
        let batch_sizes = self.batch_sizes.iter().map(|&size| Some(size)).filter(|_| has_input);
        let batch_sizes: Vec<_> = [None].into_iter().chain(batch_sizes).collect();
        let mut runs = Vec::new();
        for restarts in [false, true] {
            for &substreams in &self.substreams {
                runs.extend(batch_sizes.iter().map(|&batch_size| Run { batch_size, substreams, restarts }));
            }
        }
        runs
    }

    async fn output(&self, run: Run, input: Option<&RecordBatch>) -> Result<Outcome> {
        let runtime =
            Runtime::builder().function(self.function.clone()).rehearsing_restarts(run.restarts).build()?;
        let Some(input) = input else {
            let rows = runtime.scan(self.call.clone(), run.substreams).await?.concat().await?;
            return Ok(Outcome { rows, parents: Vec::new() });
        };
        let execution = runtime.open(self.call.clone()).await?;
        let partitions: Vec<_> = (0..run.substreams).map(|id| run.partition(input.num_rows(), id)).collect();
        let mailbox = |ranges: &Vec<Range<usize>>| {
            let batches: Vec<_> = ranges.iter().map(|rows| Ok(input.slice(rows.start, rows.len()))).collect();
            Input::from_batches(stream::iter(batches)).boxed()
        };
        let started =
            start_each(&execution, Some(input.schema()), partitions.iter().map(mailbox).collect()).await?;
        let answers: Vec<Vec<_>> =
            try_join_all(started.into_iter().map(|pages| pages.replies.try_collect())).await?;
        let (mut rows, mut parent_rows) = (Vec::new(), Vec::new());
        for (replies, ranges) in answers.iter().zip(&partitions) {
            rows.extend(replies.iter().map(|reply| reply.batch.clone()));
            if self.function.kind() == Kind::RowTransform {
                parent_rows.extend(replies.iter().flat_map(|reply| parents(reply, ranges)));
            }
        }
        rows.push(execution.finalize(run.substreams as u64).await?.into_rows().concat().await?);
        Ok(Outcome { rows: concat_batches(rows[0].schema_ref(), &rows)?, parents: parent_rows })
    }
}

impl fmt::Debug for Check {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Check").field("function", &self.function).finish_non_exhaustive()
    }
}

impl Run {
    /// A substream's stretch of the input, as the rows of each batch.
    fn partition(self, input_rows: usize, id: usize) -> Vec<Range<usize>> {
        let [start, end] = [id, id + 1].map(|id| input_rows * id / self.substreams);
        let size = self.batch_size.unwrap_or(usize::MAX);
        (start..end).step_by(size).map(|row| row..row + size.min(end - row)).collect()
    }
}

impl fmt::Display for Run {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "on {} substream{}", self.substreams, if self.substreams == 1 { "" } else { "s" })?;
        if let Some(size) = self.batch_size {
            write!(f, ", in batches of {size}")?;
        }
        f.write_str(if self.restarts { ", with restarts" } else { "" })
    }
}

fn parents(reply: &Reply, batches: &[Range<usize>]) -> impl Iterator<Item = usize> {
    reply.parents().map(|row| batches[reply.sequence as usize].start + row as usize)
}

fn difference(expected: &Outcome, output: &Outcome) -> Result<Option<String>> {
    let (expected, output) = (sorted_rows(expected)?, sorted_rows(output)?);
    Ok(match expected.iter().zip(&output).find(|(expected, row)| expected != row) {
        _ if output.len() != expected.len() => {
            Some(format!("it gave {} rows, where a plain run gave {}", output.len(), expected.len()))
        }
        Some((expected, row)) => Some(format!("it gave the row {row}, where a plain run gave {expected}")),
        None => None,
    })
}

/// As text, which every type has and a message can show.
fn sorted_rows(Outcome { rows: batch, parents }: &Outcome) -> Result<Vec<String>> {
    let options = FormatOptions::new().with_null("NULL").with_quoted_strings(true);
    let columns = batch.columns().iter().map(|column| ArrayFormatter::try_new(column, &options));
    let columns = columns.collect::<Result<Vec<_>, _>>()?;
    let text = |row| {
        let values = columns.iter().map(|column| column.value(row).try_to_string());
        let parent = parents.get(row).map(|parent| format!(" for input row {parent}")).unwrap_or_default();
        Ok(format!("({}){parent}", values.collect::<Result<Vec<_>, _>>()?.join(", ")))
    };
    let mut rows = (0..batch.num_rows()).map(text).collect::<Result<Vec<_>>>()?;
    rows.sort();
    Ok(rows)
}
