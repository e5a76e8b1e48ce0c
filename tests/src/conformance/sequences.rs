//! Scans of numbered rows. Most of them echo something that the client pushed down.

use std::iter::repeat_n;
use std::marker::PhantomData;
use std::ops::Range;
use std::sync::Arc;

use anabranch::arrow::array::{ArrayRef, Int64Array, ListArray, StructArray};
use anabranch::arrow::compute::kernels::numeric::mul;
use anabranch::arrow::datatypes::DataType::{self, Float64, Int64, Utf8};
use anabranch::arrow::datatypes::{Fields, Int64Type, Schema};
use anabranch::{Args, Bind, Cardinality, Context, Function, Output, Result, Statistics, TableFunction};

use crate::columns::{floats, integers, repeated_text, schema, texts};
use crate::filter_text;

const PARALLEL_PIECES: usize = 24;
const PARALLEL_BATCH_SIZE: usize = 1000;

pub fn all() -> [Function; 9] {
    let filtered = |function: Function| function.with_projection_pushdown().with_filter_pushdown();
    [
        filtered(declare::<Sequence>("sequence", "Counts from 0, in steps.")).with_unchanging_rows(),
        declare::<DoubleSequence>("double_sequence", "Counts from 0, in steps that need not be whole.")
            .with_unchanging_rows(),
        filtered(declare::<Nested>(
            "nested_sequence",
            "Counts from 0, with a struct and a list in each row.",
        )),
        filtered(declare::<FilterEcho>("filter_echo", "Counts from 0, and shows the filters of the call.")),
        filtered(declare::<DynamicEcho>(
            "dynamic_filter_echo",
            "Counts down, and shows each batch's filters.",
        )),
        filtered(declare::<OrderEcho>(
            "order_echo",
            "Counts from 0, and shows the order that was asked for.",
        )),
        declare::<SampleEcho>("sample_echo", "Counts from 0, and shows the sample that was asked for.")
            .with_projection_pushdown()
            .with_sampling(),
        declare::<Partitioned>("partitioned_sequence", "Counts from 0, in steps and in parallel."),
        filtered(declare::<PartitionedEcho>("filter_echo_partitioned", "Is `filter_echo`, in parallel.")),
    ]
}

/// The arguments of a scan whose rows follow from their numbers.
trait Numbered: Args {
    fn schema() -> Schema;
    fn layout(&self) -> Layout;
    fn columns(cx: &Context<Self>, rows: Range<usize>) -> Result<Vec<ArrayRef>>;

    /// Those of the column `n`.
    fn statistics(&self) -> Option<Statistics> {
        None
    }
}

struct Layout {
    count: usize,
    pieces: usize,
    batch_size: usize,
}

impl Layout {
    fn serial(count: usize, batch_size: usize) -> Self {
        Self { count, pieces: 1, batch_size }
    }

    fn parallel(count: usize) -> Self {
        Self { count, pieces: PARALLEL_PIECES, batch_size: PARALLEL_BATCH_SIZE }
    }
}

fn declare<A: Numbered>(name: &str, description: &str) -> Function {
    Function::table(name, Scan::<A>(PhantomData)).with_description(description)
}

struct Scan<A>(PhantomData<A>);

impl<A: Numbered> TableFunction for Scan<A> {
    type Args = A;
    type Piece = Range<usize>;

    async fn bind(&self, bind: &mut Bind<A>) -> Result<Schema> {
        bind.set_cardinality(Cardinality::exactly(bind.args().layout().count as u64));
        bind.args()
            .statistics()
            .into_iter()
            .for_each(|known| bind.set_statistics("n", known.without_nulls()));
        Ok(A::schema())
    }

    async fn plan(&self, cx: &Context<A>) -> Result<Vec<Range<usize>>> {
        let Layout { count, pieces, .. } = cx.args().layout();
        let size = count.div_ceil(pieces).max(1);
        Ok((0..count).step_by(size).map(|start| start..count.min(start + size)).collect())
    }

    async fn next(&self, cx: &Context<A>, piece: &mut Range<usize>) -> Result<Option<Output>> {
        let rows = piece.start..piece.end.min(piece.start + cx.args().layout().batch_size);
        piece.start = rows.end;
        if rows.is_empty() { Ok(None) } else { Ok(Some(cx.batch(A::columns(cx, rows)?)?.into())) }
    }
}

fn numbers(rows: impl Iterator<Item = usize>) -> ArrayRef {
    integers(rows.map(|row| row as i64))
}

fn multiples(rows: Range<usize>, increment: i64) -> Result<ArrayRef> {
    Ok(mul(&numbers(rows), &Int64Array::new_scalar(increment))?)
}

fn labels(rows: Range<usize>) -> ArrayRef {
    texts(rows.map(|row| format!("row_{row}")))
}

#[derive(Args)]
struct Sequence {
    /// How many rows to give.
    #[arg(ge = 0)]
    count: usize,
    /// The most rows in a batch.
    #[arg(default = 2048, ge = 1)]
    batch_size: usize,
    /// The step from one row to the next.
    #[arg(default = 1, ge = 1)]
    increment: i64,
}

impl Numbered for Sequence {
    fn schema() -> Schema {
        schema([("n", Int64)])
    }

    fn layout(&self) -> Layout {
        Layout::serial(self.count, self.batch_size)
    }

    fn columns(cx: &Context<Self>, rows: Range<usize>) -> Result<Vec<ArrayRef>> {
        Ok(vec![multiples(rows, cx.args().increment)?])
    }

    fn statistics(&self) -> Option<Statistics> {
        let last = i64::try_from(self.count.checked_sub(1)?).ok()?.checked_mul(self.increment)?;
        Some(Statistics::between(0_i64, last))
    }
}

#[derive(Args)]
struct DoubleSequence {
    /// How many rows to give.
    #[arg(ge = 0)]
    count: usize,
    /// The most rows in a batch.
    #[arg(default = 2048, ge = 1)]
    batch_size: usize,
    /// The step from one row to the next.
    #[arg(default = 1.0, gt = 0.0)]
    increment: f64,
}

impl Numbered for DoubleSequence {
    fn schema() -> Schema {
        schema([("n", Float64)])
    }

    fn layout(&self) -> Layout {
        Layout::serial(self.count, self.batch_size)
    }

    fn columns(cx: &Context<Self>, rows: Range<usize>) -> Result<Vec<ArrayRef>> {
        Ok(vec![floats(rows.map(|row| row as f64 * cx.args().increment))])
    }

    fn statistics(&self) -> Option<Statistics> {
        let last = self.count.checked_sub(1)? as f64 * self.increment;
        self.increment.is_finite().then(|| Statistics::between(0.0, last))
    }
}

#[derive(Args)]
struct Nested {
    /// How many rows to give.
    #[arg(ge = 0)]
    count: usize,
    /// The most rows in a batch.
    #[arg(default = 2048, ge = 1)]
    batch_size: usize,
    /// The most numbers in a row's list.
    #[arg(default = 20, ge = 1)]
    history_size: usize,
}

impl Nested {
    fn metadata() -> Fields {
        schema([("index", Int64), ("label", Utf8)]).fields
    }
}

impl Numbered for Nested {
    fn schema() -> Schema {
        schema([
            ("n", Int64),
            ("metadata", DataType::Struct(Self::metadata())),
            ("history", DataType::new_list(Int64, true)),
        ])
    }

    fn layout(&self) -> Layout {
        Layout::serial(self.count, self.batch_size)
    }

    fn columns(cx: &Context<Self>, rows: Range<usize>) -> Result<Vec<ArrayRef>> {
        let n = numbers(rows.clone());
        let metadata = StructArray::try_new(Self::metadata(), vec![n.clone(), labels(rows.clone())], None)?;
        let recent =
            |row: usize| ((row + 1).saturating_sub(cx.args().history_size)..=row).map(|n| Some(n as i64));
        let history = ListArray::from_iter_primitive::<Int64Type, _, _>(rows.map(recent).map(Some));
        Ok(vec![n, Arc::new(metadata), Arc::new(history)])
    }
}

#[derive(Args)]
struct FilterEcho {
    /// How many rows to give.
    #[arg(ge = 0)]
    count: usize,
    /// The most rows in a batch.
    #[arg(default = 2048, ge = 1)]
    batch_size: usize,
}

impl Numbered for FilterEcho {
    fn schema() -> Schema {
        schema([("n", Int64), ("s", Utf8), ("pushed_filters", Utf8)])
    }

    fn layout(&self) -> Layout {
        Layout::serial(self.count, self.batch_size)
    }

    fn columns(cx: &Context<Self>, rows: Range<usize>) -> Result<Vec<ArrayRef>> {
        let filters = repeated_text(&filter_text::snapshot(cx.filters()), rows.len());
        Ok(vec![numbers(rows.clone()), labels(rows), filters])
    }
}

#[derive(Args)]
struct DynamicEcho {
    /// How many rows to give.
    #[arg(ge = 1)]
    count: usize,
    /// The most rows in a batch.
    #[arg(default = 100, ge = 1)]
    batch_size: usize,
}

impl Numbered for DynamicEcho {
    fn schema() -> Schema {
        schema([("n", Int64), ("pushed_filters", Utf8)])
    }

    fn layout(&self) -> Layout {
        Layout::serial(self.count, self.batch_size)
    }

    fn columns(cx: &Context<Self>, rows: Range<usize>) -> Result<Vec<ArrayRef>> {
        let filters = repeated_text(&filter_text::in_force(cx.filters()), rows.len());
        Ok(vec![numbers(rows.map(|row| cx.args().count - 1 - row)), filters])
    }
}

#[derive(Args)]
struct OrderEcho {
    /// How many rows to give.
    #[arg(ge = 0)]
    count: usize,
    /// The most rows in a batch.
    #[arg(default = 2048, ge = 1)]
    batch_size: usize,
}

impl Numbered for OrderEcho {
    fn schema() -> Schema {
        let texts = ["s", "order_column", "order_direction", "order_null_order"].map(|name| (name, Utf8));
        schema([("n", Int64)].into_iter().chain(texts).chain([("order_limit", Int64)]))
    }

    fn layout(&self) -> Layout {
        Layout::serial(self.count, self.batch_size)
    }

    fn columns(cx: &Context<Self>, rows: Range<usize>) -> Result<Vec<ArrayRef>> {
        let (order, count) = (cx.order_by(), rows.len());
        let hint = |text: Option<&str>| repeated_text(text.unwrap_or("(none)"), count);
        Ok(vec![
            numbers(rows.clone()),
            labels(rows),
            hint(order.map(|order| order.column.as_str())),
            hint(order.map(|order| if order.descending { "DESC" } else { "ASC" })),
            hint(order.map(|order| if order.nulls_first { "NULLS_FIRST" } else { "NULLS_LAST" })),
            integers(repeat_n(order.and_then(|order| order.limit).map_or(-1, |limit| limit as i64), count)),
        ])
    }
}

#[derive(Args)]
struct SampleEcho {
    /// How many rows to give, whatever the sample.
    #[arg(ge = 0)]
    count: usize,
    /// The most rows in a batch.
    #[arg(default = 2048, ge = 1)]
    batch_size: usize,
}

impl Numbered for SampleEcho {
    fn schema() -> Schema {
        schema([("n", Int64), ("s", Utf8), ("sample_percentage", Float64), ("sample_seed", Int64)])
    }

    fn layout(&self) -> Layout {
        Layout::serial(self.count, self.batch_size)
    }

    fn columns(cx: &Context<Self>, rows: Range<usize>) -> Result<Vec<ArrayRef>> {
        let percentage = floats(repeat_n(cx.sample().map_or(-1.0, |sample| sample.percentage), rows.len()));
        let seed = integers(repeat_n(cx.sample().and_then(|sample| sample.seed).unwrap_or(-1), rows.len()));
        Ok(vec![numbers(rows.clone()), labels(rows), percentage, seed])
    }
}

#[derive(Args)]
struct Partitioned {
    /// How many rows to give.
    #[arg(ge = 0)]
    count: usize,
    /// The step from one row to the next.
    #[arg(default = 1, ge = 1)]
    increment: i64,
}

impl Numbered for Partitioned {
    fn schema() -> Schema {
        schema([("n", Int64)])
    }

    fn layout(&self) -> Layout {
        Layout::parallel(self.count)
    }

    fn columns(cx: &Context<Self>, rows: Range<usize>) -> Result<Vec<ArrayRef>> {
        Ok(vec![multiples(rows, cx.args().increment)?])
    }
}

#[derive(Args)]
struct PartitionedEcho {
    /// How many rows to give.
    #[arg(ge = 0)]
    count: usize,
}

impl Numbered for PartitionedEcho {
    fn schema() -> Schema {
        schema([("n", Int64), ("worker_pid", Int64), ("pushed_filters", Utf8)])
    }

    fn layout(&self) -> Layout {
        Layout::parallel(self.count)
    }

    fn columns(cx: &Context<Self>, rows: Range<usize>) -> Result<Vec<ArrayRef>> {
        let pid = integers(repeat_n(i64::from(std::process::id()), rows.len()));
        let filters = repeated_text(&filter_text::snapshot(cx.filters()), rows.len());
        Ok(vec![numbers(rows), pid, filters])
    }
}
