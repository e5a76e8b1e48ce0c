//! A function of each kind whose result plain SQL can say too, and which panics when `panics` tells it to.
//!
//! Each panics at the end of a call, so its result is right only if the restart restores its state.

use std::ops::Range;
use std::sync::Arc;

use anabranch::arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch, StringArray};
use anabranch::arrow::compute::kernels::numeric::sub;
use anabranch::arrow::datatypes::DataType::{Int64, Utf8};
use anabranch::arrow::datatypes::{Int64Type, Schema};
use anabranch::{
    Aggregate, Args, Batches, Bind, Buffering, Column, Context, Error, Function, Groups, Output, Result,
    RowTransform, ScalarFunction, Spool, States, TableFunction, TableInOut,
};
use futures::{Stream, StreamExt};

use crate::columns::{add, integers, schema};
use crate::paging::Remaining;
use crate::panics::or_panic;

pub fn all() -> [Function; 8] {
    let filtered = |function: Function| function.with_projection_pushdown().with_filter_pushdown();
    [
        Function::scalar("unsteady_minus", Minus).with_description("Subtracts integers."),
        filtered(Function::table("unsteady_rows", Rows))
            .with_description("Gives numbered rows, in parallel."),
        Function::row_transform("unsteady_explode", Explode)
            .with_description("Counts up to each number, in pages.")
            .with_deterministic_output(),
        Function::table_in_out("unsteady_echo", Echo).with_description("Gives each batch back."),
        Function::table_in_out("unsteady_hold", Hold)
            .with_description("Gives its input back, and the first rows of it only at finalize.")
            .with_deterministic_output(),
        filtered(Function::buffering("unsteady_buffer", Hold))
            .with_description("Gives its input back, from its states and its spool."),
        Function::aggregate("unsteady_sum", Sum).with_description("Adds up integers."),
        Function::aggregate("unsteady_concat", Concat).with_description("Joins texts with commas, in order."),
    ]
}

/// The columns of the scan, and of the tables that `Hold` takes.
fn row_schema() -> Schema {
    schema([("k", Int64), ("v", Int64), ("s", Utf8)])
}

type Row = (Option<i64>, Option<i64>, Option<String>);

fn batch_of<A>(cx: &Context<A>, rows: &[Row]) -> Result<RecordBatch> {
    let texts: StringArray = rows.iter().map(|row| row.2.as_deref()).collect();
    cx.batch([
        integers(rows.iter().map(|row| row.0)),
        integers(rows.iter().map(|row| row.1)),
        Arc::new(texts),
    ])
}

#[derive(Args)]
struct MinusArgs {
    /// What to subtract from.
    left: Column<i64>,
    /// What to subtract.
    right: Column<i64>,
}

struct Minus;

impl ScalarFunction for Minus {
    type Args = MinusArgs;
    type Returns = i64;

    async fn call(&self, cx: &Context<MinusArgs>, input: RecordBatch) -> Result<ArrayRef> {
        or_panic(Ok(sub(cx.args().left.of(&input), cx.args().right.of(&input))?))
    }
}

#[derive(Args)]
struct RowsArgs {
    /// How many rows to give. `v` is each one's number.
    #[arg(ge = 0)]
    count: i64,
    /// How many values `k` has, besides NULL.
    #[arg(ge = 1)]
    keys: i64,
    /// The most rows in one piece.
    #[arg(ge = 1)]
    piece_size: i64,
    /// The most rows in one batch.
    #[arg(ge = 1)]
    batch_size: i64,
}

struct Rows;

impl TableFunction for Rows {
    type Args = RowsArgs;
    type Piece = Range<i64>;

    async fn bind(&self, _: &mut Bind<RowsArgs>) -> Result<Schema> {
        Ok(row_schema())
    }

    async fn plan(&self, cx: &Context<RowsArgs>) -> Result<Vec<Range<i64>>> {
        let RowsArgs { count, piece_size, .. } = *cx.args();
        let piece = |start: i64| start..count.min(start.saturating_add(piece_size));
        or_panic(Ok((0..count).step_by(piece_size as usize).map(piece).collect()))
    }

    async fn next(&self, cx: &Context<RowsArgs>, piece: &mut Range<i64>) -> Result<Option<Output>> {
        let RowsArgs { keys, batch_size, .. } = *cx.args();
        let row =
            |n: i64| ((n % 11 != 3).then_some(n % keys), Some(n), (n % 7 != 2).then(|| (n % 13).to_string()));
        let rows: Vec<Row> = piece.take(batch_size as usize).map(row).collect();
        or_panic((!rows.is_empty()).then(|| batch_of(cx, &rows).map(Output::new)).transpose())
    }
}

#[derive(Args)]
struct ExplodeArgs {
    /// How many rows to give.
    n: Column<i64>,
    /// The most rows in a page.
    #[arg(default = 2048, ge = 1)]
    page_size: usize,
}

struct Explode;

impl RowTransform for Explode {
    type Args = ExplodeArgs;
    type Cursor = Remaining;

    async fn bind(&self, _: &mut Bind<ExplodeArgs>) -> Result<Schema> {
        Ok(schema([("i", Int64)]))
    }

    async fn process(
        &self,
        cx: &Context<ExplodeArgs>,
        rest: &mut Remaining,
        input: RecordBatch,
    ) -> Result<Output> {
        *rest = Remaining::new(cx.args().n.of(&input), 0);
        self.resume(cx, rest).await
    }

    async fn resume(&self, cx: &Context<ExplodeArgs>, rest: &mut Remaining) -> Result<Output> {
        or_panic(rest.page(cx, cx.args().page_size))
    }
}

struct Echo;

impl TableInOut for Echo {
    type Args = ();
    type State = ();

    async fn process(&self, _: &Context<()>, (): &mut (), input: RecordBatch) -> Result<Output> {
        or_panic(Ok(input.into()))
    }
}

#[derive(Args)]
struct HoldArgs {
    /// How many rows each substream keeps in its state.
    #[arg(ge = 0)]
    rows: i64,
}

struct Hold;

impl Hold {
    fn check(bind: &Bind<HoldArgs>) -> Result<Schema> {
        let types = bind.input_schema().fields().iter().map(|field| field.data_type());
        match types.eq(&[Int64, Int64, Utf8]) {
            true => Ok(row_schema()),
            false => Err(Error::invalid("it takes two columns of Int64 and one of Utf8")),
        }
    }

    /// Moves as many rows to the state as it has room for, and gives the others.
    fn keep(cx: &Context<HoldArgs>, held: &mut Vec<Row>, input: &RecordBatch) -> Result<RecordBatch> {
        let kept = input.num_rows().min(cx.args().rows as usize - held.len());
        let numbers = |column| -> &Int64Array { input.column(column).as_primitive::<Int64Type>() };
        let rows = numbers(0).iter().zip(numbers(1)).zip(input.column(2).as_string::<i32>());
        held.extend(rows.take(kept).map(|((k, v), s)| (k, v, s.map(str::to_owned))));
        cx.batch(input.slice(kept, input.num_rows() - kept).columns().to_vec())
    }

    fn release(
        cx: &Context<HoldArgs>,
        states: States<Vec<Row>>,
    ) -> impl Stream<Item = Result<RecordBatch>> + use<> {
        let cx = cx.clone();
        states.map(move |held| or_panic(batch_of(&cx, &held?)))
    }
}

impl TableInOut for Hold {
    type Args = HoldArgs;
    type State = Vec<Row>;

    async fn bind(&self, bind: &mut Bind<HoldArgs>) -> Result<Schema> {
        Self::check(bind)
    }

    async fn process(
        &self,
        cx: &Context<HoldArgs>,
        held: &mut Vec<Row>,
        input: RecordBatch,
    ) -> Result<Output> {
        or_panic(Self::keep(cx, held, &input).map(Output::new))
    }

    async fn finalize(&self, cx: &Context<HoldArgs>, states: States<Vec<Row>>) -> Result<Batches> {
        Ok(Batches::new(Self::release(cx, states)))
    }
}

impl Buffering for Hold {
    type Args = HoldArgs;
    type State = Vec<Row>;

    async fn bind(&self, bind: &mut Bind<HoldArgs>) -> Result<Schema> {
        Self::check(bind)
    }

    async fn process(
        &self,
        cx: &Context<HoldArgs>,
        held: &mut Vec<Row>,
        spool: &mut Spool,
        input: RecordBatch,
    ) -> Result<()> {
        spool.append(Self::keep(cx, held, &input)?);
        or_panic(Ok(()))
    }

    async fn finalize(&self, cx: &Context<HoldArgs>, states: States<Vec<Row>>) -> Result<Batches> {
        Ok(Batches::new(states.spool().chain(Self::release(cx, states))))
    }
}

#[derive(Args)]
struct SumArgs {
    /// NULLs are skipped.
    value: Column<i64>,
}

struct Sum;

impl Aggregate for Sum {
    type Args = SumArgs;
    type State = i64;
    type Returns = i64;

    fn update(&self, cx: &Context<SumArgs>, groups: &mut Groups<i64>, input: &RecordBatch) -> Result<()> {
        let mut values = cx.args().value.of(input).iter().enumerate();
        or_panic(
            values.try_for_each(|(row, value)| value.map_or(Ok(()), |value| add(groups.state(row), value))),
        )
    }

    /// It does not panic: one call merges thousands of groups, and would never get through.
    fn merge(&self, _: &Context<SumArgs>, sum: &mut i64, other: &i64) -> Result<()> {
        add(sum, *other)
    }

    fn finish(&self, _: &Context<SumArgs>, sums: &[Option<&i64>]) -> Result<ArrayRef> {
        or_panic(Ok(integers(sums.iter().map(|sum| sum.copied()))))
    }
}

#[derive(Args)]
struct ConcatArgs {
    /// NULLs are skipped.
    text: Column<String>,
}

struct Concat;

impl Aggregate for Concat {
    type Args = ConcatArgs;
    type State = Vec<String>;
    type Returns = String;

    fn update(
        &self,
        cx: &Context<ConcatArgs>,
        groups: &mut Groups<Vec<String>>,
        input: &RecordBatch,
    ) -> Result<()> {
        for (row, text) in cx.args().text.of(input).iter().enumerate() {
            if let Some(text) = text {
                groups.state(row).push(text.to_owned());
            }
        }
        or_panic(Ok(()))
    }

    fn merge(&self, _: &Context<ConcatArgs>, texts: &mut Vec<String>, other: &Vec<String>) -> Result<()> {
        texts.extend_from_slice(other);
        Ok(())
    }

    fn finish(&self, _: &Context<ConcatArgs>, states: &[Option<&Vec<String>>]) -> Result<ArrayRef> {
        let joined = states.iter().map(|texts| texts.map(|texts| texts.join(",")));
        or_panic(Ok(Arc::new(joined.collect::<StringArray>())))
    }
}
