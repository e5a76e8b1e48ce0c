//! What a binding has beside the rest when each row gets an answer of its own: under a job, or with row errors.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::time::Duration;

use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use parking_lot::Mutex;

use super::checks::{Shape, nullable};
use crate::call::Request;
use crate::cells::has_ordered_dictionary;
use crate::job::Keys;
use crate::{Error, Function, OnError, Result};

const ERROR: &str = "error";

/// Enough rows for an async handler to overlap, and few enough to pay for again.
const LEAST_ROWS: usize = 32;
const MOST_ROWS: usize = 8192;
/// A call that takes this long has made up for its overhead.
const LONG_ENOUGH: Duration = Duration::from_millis(10);

pub(crate) struct ByRow {
    /// The handler's output, whole. The caller's filters and columns apply only after it is recorded.
    pub(crate) whole: Shape,
    /// Only a job has them.
    pub(crate) keys: Option<Keys>,
    /// Whether the runtime adds the column `error`.
    pub(crate) adds_error: bool,
    /// How much work has failed since a row last succeeded, in calls.
    pub(crate) failed_calls: AtomicU32,
    /// The rows in a call. Within this, they follow from how long calls take.
    rows: RangeInclusive<usize>,
    /// The rows in the next call, and how long the quickest one took.
    pace: Mutex<(usize, Duration)>,
}

impl ByRow {
    /// With it comes the schema that the caller's filters and columns are of.
    pub(super) fn new(
        function: &Function,
        request: &Request,
        input: &Schema,
        bound: SchemaRef,
        keys: Option<Keys>,
    ) -> Result<(Self, SchemaRef)> {
        let keyed = input.fields().iter().filter(|_| keys.is_some());
        if let Some(field) = keyed.chain(bound.fields()).find(|field| has_ordered_dictionary(field)) {
            return Err(Error::invalid(format!(
                "a job or on_error would lose the order of the dictionary in `{}`",
                field.name()
            )));
        }
        let adds_error = request.on_error == OnError::Column && !function.has_error_column;
        let mut shown = if request.on_error == OnError::Fail { bound.clone() } else { nullable(&bound) };
        if adds_error {
            if bound.column_with_name(ERROR).is_some() {
                return Err(Error::invalid(
                    "on_error = column needs the name `error`, which the output has already",
                ));
            }
            let fields =
                shown.fields().iter().cloned().chain([Arc::new(Field::new(ERROR, DataType::Utf8, true))]);
            shown = Arc::new(Schema::new_with_metadata(Vec::from_iter(fields), shown.metadata().clone()));
        }
        // Only one row at a time finds a bad one without repeating a call, or has a cursor of its own to record.
        let rows =
            match (function.rows_at_once.map(|rows| rows.get() as usize), function.input_rows_per_call()) {
                _ if request.on_error != OnError::Fail && !function.restarts => 1..=1,
                (_, None) if keys.is_some() && function.has_resume() && !function.has_remote_state => 1..=1,
                (at_once, Some(most)) => at_once.unwrap_or(most).min(most)..=most,
                (at_once, None) => at_once.unwrap_or(LEAST_ROWS).min(MOST_ROWS)..=MOST_ROWS,
            };
        let (whole, pace) =
            (Shape::new(function, &Request::default(), bound)?, Mutex::new((*rows.start(), Duration::MAX)));
        Ok((Self { whole, keys, adds_error, failed_calls: 0.into(), rows, pace }, shown))
    }

    pub(crate) fn rows_per_call(&self) -> usize {
        self.pace.lock().0
    }

    /// Keeps calls short, since one that is cut off is paid for again. More rows go into a call for as long as they
    /// add little to its time.
    pub(crate) fn note_call(&self, rows: usize, took: Duration) {
        let ((next_rows, quickest), (least, most)) = (&mut *self.pace.lock(), self.rows.clone().into_inner());
        if rows >= least {
            *quickest = took.min(*quickest);
            let is_short = took < LONG_ENOUGH.max(*quickest * 3 / 2);
            *next_rows = if is_short { (2 * rows).max(*next_rows) } else { rows / 2 }.clamp(least, most);
        }
    }
}

pub(super) fn check_error_column(function: &Function, bound: &Schema) -> Result<()> {
    let last =
        bound.fields().last().filter(|last| last.name() == ERROR && *last.data_type() == DataType::Utf8);
    match last.is_none() && function.has_error_column {
        true => Err(Error::invalid_output(
            "it declares an error column, so its last must be `error`, of type Utf8",
        )),
        false => Ok(()),
    }
}
