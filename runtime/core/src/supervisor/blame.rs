//! Names the row that a call failed for.

use std::ops::Range;
use std::time::Duration;

use arrow::array::RecordBatch;

use super::Supervisor;
use crate::batch::halves;
use crate::error::list;
use crate::function::Steering;
use crate::function::kernel::{Action, HandlerCall};
use crate::{Error, ErrorKind, Result, Stability, Value};

/// How long an error may be held up for the sake of its row.
const SEARCH_TIME: Duration = Duration::from_secs(10);
const LONGEST_VALUE: usize = 60;
const MOST_VALUES: usize = 8;

impl Supervisor {
    /// Converts a batch for the handler, or names the first row that cannot be.
    pub(crate) fn admit(&self, offered: RecordBatch, first_row: u64) -> Result<RecordBatch> {
        let intake = &self.binding.intake;
        if intake.takes_as_it_is(&offered) {
            return Ok(offered);
        }
        intake.admit(offered.clone()).map_err(|error| match intake.refused_rows(&offered).next() {
            Some((place, error)) => name_row(error, &offered, place, first_row + place as u64),
            None => error,
        })
    }

    /// `first_row` is the number of the first row of `input` in its substream.
    pub(super) async fn blame(&mut self, error: Error, input: &RecordBatch, first_row: u64) -> Error {
        let place = match error.place() {
            _ if !error.may_be_a_rows() => None,
            None if input.num_rows() == 1 => Some(0),
            None if self.may_search(&error) => {
                tokio::time::timeout(SEARCH_TIME, self.search(&error, input)).await.ok().flatten()
            }
            told => told.filter(|place| *place < input.num_rows()),
        };
        match place {
            Some(place) => name_row(error, input, place, first_row + place as u64),
            None => error,
        }
    }

    /// Nothing is called again for a name alone if each call matters, or if the failure may well be chance.
    pub(crate) fn may_search(&self, error: &Error) -> bool {
        let function = &self.binding.function;
        function.restarts
            && !function.has_effects()
            && function.metadata().stability != Stability::Volatile
            && error.phase() == Some("process")
            && !matches!(error.kind(), ErrorKind::Unavailable | ErrorKind::DeadlineExceeded)
    }

    /// Halves the input until one row gives the same error alone. That calls at most as many rows again, and one.
    async fn search(&mut self, error: &Error, input: &RecordBatch) -> Option<usize> {
        let mut suspects = 0..input.num_rows();
        while suspects.len() > 1 {
            let [second, first] = halves(suspects);
            suspects = if self.failure_of(input, &first).await.is_some() { first } else { second };
        }
        let alone = self.failure_of(input, &suspects).await?;
        (!suspects.is_empty() && error.message().starts_with(alone.message())).then_some(suspects.start)
    }

    fn failure_of(
        &self,
        input: &RecordBatch,
        rows: &Range<usize>,
    ) -> impl Future<Output = Option<Error>> + use<> {
        let (action, mut supervisor) = (Action::Process(input.slice(rows.start, rows.len())), self.sibling());
        async move { supervisor.try_call(HandlerCall { action, steering: Steering::default() }).await.err() }
    }
}

/// Says that an error is of the row at `place` in `input`, which has this `number` in its substream.
pub(crate) fn name_row(error: Error, input: &RecordBatch, place: usize, number: u64) -> Error {
    let named =
        input.schema_ref().fields().iter().zip(input.columns()).take(MOST_VALUES).map(|(field, column)| {
            let shown = Value::from_array(column.slice(place, 1)).map(|value| shown(&value));
            format!("{} = {}", field.name(), shown.unwrap_or_default())
        });
    error.with_row(number, list(named))
}

/// The start of a value, on one line. A URL is shown without its user and its query, which may hold a key.
fn shown(value: &Value) -> String {
    let whole = value.to_string();
    let text = match whole.split_once("://") {
        Some((scheme, rest)) => {
            let rest = rest.split(['?', '#']).next().unwrap_or_default();
            let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
            format!("{scheme}://{}{path}", authority.rsplit('@').next().unwrap_or_default())
        }
        None => whole.clone(),
    };
    let start: String = text.chars().take(LONGEST_VALUE).collect();
    let cut = if start.len() < whole.len() { "..." } else { "" };
    match anabranch_values::values_of(value.data_type()).is_string() && !value.is_null() {
        true => format!("{start:?}{cut}"),
        false => format!("{}{cut}", start.escape_debug()),
    }
}
