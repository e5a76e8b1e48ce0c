//! Tests a function without a server, in the ways that engines and failures will run it.

mod encodings;
mod outcome;
mod pushdown;
mod run;

use std::fmt;

use arrow::array::RecordBatch;

use self::outcome::Outcome;
use self::pushdown::Pushdown;
use self::run::Run;
use crate::invocation::Rehearsal;
use crate::{Call, Error, ErrorKind, Function, Kind, Result};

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
    extras: Extras,
}

/// The runs that are made only on request.
#[derive(Default)]
struct Extras {
    pushdown: bool,
    empty_batches: bool,
    encodings: bool,
    large_state: bool,
}

impl Check {
    /// Checks a call with no arguments, in batches of 1, 7 and 2,048 rows, on 1, 2 and 5 substreams.
    pub fn new(function: Function) -> Self {
        let call = Call::new(function.name());
        let (batch_sizes, substreams) = (vec![1, 7, 2048], vec![1, 2, 5]);
        Self { function, call, batch_sizes, substreams, agree: None, extras: Extras::default() }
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

    /// Also runs it under filters on the values that it gave, and with each column alone. That finds a function
    /// which skips rows or columns that are needed. A scalar takes neither. [`compare_with`](Self::compare_with)
    /// then also gets outputs of one column.
    pub fn with_pushdown(mut self) -> Self {
        self.extras.pushdown = true;
        self
    }

    /// Also sends batches without rows, before, between and after the others.
    pub fn with_empty_batches(mut self) -> Self {
        self.extras.empty_batches = true;
        self
    }

    /// Also sends the input as dictionaries, runs, views and large types, and with other values behind its NULLs. The
    /// function may refuse a type in `bind`, but must not panic on it or give other rows.
    pub fn with_encodings(mut self) -> Self {
        self.extras.encodings = true;
        self
    }

    /// Also restarts it as if its state had outgrown 16 KiB, from a snapshot that is some calls old. That finds a function
    /// which could then not be restarted, or is wrongly declared deterministic. It takes at least three batches.
    pub fn with_large_state(mut self) -> Self {
        self.extras.large_state = true;
        self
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
        let run = |run: Run, call, input| run.of(&self.function, call, input);
        let plain = run(Run::PLAIN, self.call.clone(), input).await?;
        for way in self.runs(input.is_some()) {
            self.compare(way, &plain, run(way, self.call.clone(), input).await)?;
        }
        if self.extras.pushdown && self.function.kind() != Kind::Scalar {
            for pushdown in Pushdown::all_for(&plain, &self.call.request) {
                let Some(expected) = pushdown.expected(&plain)? else { continue };
                let output = run(Run::PLAIN, pushdown.applied_to(self.call.clone()), input).await;
                self.compare(pushdown.name, &expected, output)?;
            }
        }
        let encoded = input.filter(|_| self.extras.encodings).map(encodings::of).transpose()?;
        for (name, input) in encoded.iter().flatten() {
            let output = match Run::PLAIN.of(&self.function, self.call.clone(), Some(input)).await {
                Err(error) if (error.kind(), error.phase()) == (ErrorKind::InvalidArgument, Some("bind")) => {
                    continue;
                }
                output => output,
            };
            let undo =
                |it: Outcome| Ok(Outcome { rows: encodings::undo(&it.rows, plain.rows.schema_ref())?, ..it });
            self.compare(format!("with {name} in its input"), &plain, output.and_then(undo))?;
        }
        Ok(plain.rows)
    }

    fn compare(&self, way: impl fmt::Display, expected: &Outcome, output: Result<Outcome>) -> Result<()> {
        let failed = |how| Error::new(ErrorKind::Internal, "check_failed", format!("{way}, {how}"));
        let output = output.map_err(|error| failed(format!("it failed: {error}")))?;
        let difference = match &self.agree {
            Some(agree) => {
                (!agree(&expected.rows, &output.rows)).then(|| "its output does not agree".to_owned())
            }
            None => output.difference_from(expected)?,
        };
        difference.map_or(Ok(()), |difference| Err(failed(difference)))
    }

    /// The simplest come first, so that the first to fail points at the cause.
    fn runs(&self, has_input: bool) -> Vec<Run> {
        let batch_sizes = self.batch_sizes.iter().map(|&size| Some(size)).filter(|_| has_input);
        let batch_sizes: Vec<_> = [None].into_iter().chain(batch_sizes).collect();
        let ways = [
            Some(Run::PLAIN),
            Some(Run { rehearsal: Rehearsal::Restarts, ..Run::PLAIN }),
            (self.extras.empty_batches && has_input).then_some(Run { has_empty_batches: true, ..Run::PLAIN }),
            self.extras.large_state.then_some(Run { rehearsal: Rehearsal::LargeStates, ..Run::PLAIN }),
        ];
        let mut runs = Vec::new();
        for way in ways.into_iter().flatten() {
            for &substreams in &self.substreams {
                runs.extend(batch_sizes.iter().map(|&batch_size| Run { batch_size, substreams, ..way }));
            }
        }
        runs
    }
}

impl fmt::Debug for Check {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Check").field("function", &self.function).finish_non_exhaustive()
    }
}
