//! Column sums that do not depend on how the input was cut up or ordered.

mod float;
mod total;

use anabranch_core::arrow::array::RecordBatch;
use anabranch_core::arrow::datatypes::{Field, Schema};
use anabranch_core::{
    Batches, Bind, Buffering, Context, Error, Function, Output, Result, Spool, States, TableInOut,
};
use futures::TryStreamExt;

use self::total::stored_sum_type;
pub(crate) use self::total::{Total, sum_type};

/// `partial_sum(TABLE)`: the sum of each numeric column, over the substreams of one execution.
pub fn partial_sum() -> Function {
    Function::table_in_out("partial_sum", Sum)
        .with_description(
            "Sums each numeric column. A client that finalizes each substream gets a row for each.",
        )
        .with_projection_pushdown()
}

/// `sum_columns(TABLE)`: the sum of each numeric column, over all the input under every client.
pub fn sum_columns() -> Function {
    Function::buffering("sum_columns", Sum).with_description("Sums each numeric column, in one row.")
}

/// A total for each of [`kept_columns`], or none before the first batch.
type Totals = Vec<Total>;

struct Sum;

impl TableInOut for Sum {
    type Args = ();
    type State = Totals;

    async fn bind(&self, bind: &mut Bind<()>) -> Result<Schema> {
        sum_schema(bind.input_schema())
    }

    async fn process(&self, cx: &Context<()>, totals: &mut Totals, input: RecordBatch) -> Result<Output> {
        add(cx, totals, &input).map(|()| Output::empty())
    }

    async fn finalize(&self, cx: &Context<()>, states: States<Totals>) -> Result<Batches> {
        merge(cx, states).await
    }
}

impl Buffering for Sum {
    type Args = ();
    type State = Totals;

    async fn bind(&self, bind: &mut Bind<()>) -> Result<Schema> {
        sum_schema(bind.input_schema())
    }

    async fn process(
        &self,
        cx: &Context<()>,
        totals: &mut Totals,
        _: &mut Spool,
        input: RecordBatch,
    ) -> Result<()> {
        add(cx, totals, &input)
    }

    async fn finalize(&self, cx: &Context<()>, states: States<Totals>) -> Result<Batches> {
        merge(cx, states).await
    }
}

fn sum_schema(input: &Schema) -> Result<Schema> {
    let sums =
        input.fields().iter().filter_map(|field| Some(Field::new(field.name(), sum_type(field)?, true)));
    let schema = Schema::new(sums.collect::<Vec<_>>());
    if schema.fields().is_empty() {
        return Err(Error::invalid("the input has no numeric column to sum"));
    }
    Ok(schema)
}

/// The columns that have a total: those stored as numbers, and then the numbers that are stored as bytes.
///
/// A state from release 0.1.0 has only the former. So they keep their places, though a `BOOLEAN` in a byte is not summed.
fn kept_columns(input: &Schema) -> impl Iterator<Item = usize> + Clone {
    let (all, is_stored) =
        (0..input.fields().len(), |at: &usize| stored_sum_type(input.field(*at).data_type()).is_some());
    let in_bytes = all.clone().filter(move |at| !is_stored(at) && sum_type(input.field(*at)).is_some());
    all.filter(is_stored).chain(in_bytes)
}

/// Starts the totals if there are none, and refuses a state that lacks some.
fn prepare(totals: &mut Totals, input: &Schema) -> Result<()> {
    if totals.is_empty() {
        totals.resize_with(kept_columns(input).count(), Total::default);
    }
    kept_columns(input).nth(totals.len()).map_or(Ok(()), |missing| {
        let name = input.field(missing).name();
        Err(Error::invalid(format!(
            "an earlier release began this sum, and left out `{name}`; run the call again"
        )))
    })
}

fn add(cx: &Context<()>, totals: &mut Totals, input: &RecordBatch) -> Result<()> {
    let (schema, kept) = (cx.input_schema(), kept_columns(cx.input_schema()));
    prepare(totals, schema)?;
    let mut numeric = totals.iter_mut().zip(kept).filter(|(_, at)| sum_type(schema.field(*at)).is_some());
    numeric.try_for_each(|(total, at)| total.add(schema.field(at), input.column(at)))
}

async fn merge(cx: &Context<()>, mut states: States<Totals>) -> Result<Batches> {
    let (schema, kept) = (cx.input_schema(), kept_columns(cx.input_schema()));
    let mut totals = vec![Total::default(); schema.fields().len()];
    while let Some(mut state) = states.try_next().await? {
        prepare(&mut state, schema)?;
        kept.clone().zip(state).for_each(|(at, part)| totals[at].merge(part));
    }
    let columns = totals.iter().zip(schema.fields()).filter_map(|(total, field)| {
        let sum_type = sum_type(field)?;
        let overflow = || Error::invalid(format!("the sum of `{}` overflows {sum_type}", field.name()));
        Some(total.to_array(&sum_type).ok_or_else(overflow))
    });
    Ok(cx.batch(columns.collect::<Result<Vec<_>>>()?)?.into())
}
