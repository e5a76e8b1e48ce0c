use std::ops::{Bound, Range};
use std::sync::Arc;

use anabranch_core::arrow::array::Int64Array;
use anabranch_core::arrow::datatypes::{DataType, Field, Schema};
use anabranch_core::{Args, Bind, Cardinality, Context, Function, Output, Result, TableFunction};

/// `sequence(count, batch_size := 2048)`: the numbers 0 to `count` - 1, in parallel pieces.
pub fn sequence() -> Function {
    Function::table("sequence", Sequence)
        .with_description("Returns the numbers 0 to count - 1.")
        .with_example("SELECT * FROM sequence(10) WHERE n > 6", "The numbers 7, 8 and 9.")
        .with_projection_pushdown()
        .with_filter_pushdown()
        .with_deterministic_output()
}

#[derive(Args)]
struct SequenceArgs {
    /// How many rows to make.
    #[arg(ge = 0)]
    count: i64,
    /// The most rows in one batch.
    #[arg(default = 2048, ge = 1, le = 16_777_216)]
    batch_size: usize,
}

/// A piece is worth claiming from this many batches on.
const LEAST_BATCHES_PER_PIECE: usize = 8;
const MOST_PIECES: usize = 64;

struct Sequence;

impl TableFunction for Sequence {
    type Args = SequenceArgs;
    type Piece = Range<i64>;

    async fn bind(&self, bind: &mut Bind<SequenceArgs>) -> Result<Schema> {
        bind.set_cardinality(Cardinality::exactly(bind.args().count as u64));
        Ok(Schema::new(vec![Field::new("n", DataType::Int64, true)]))
    }

    async fn plan(&self, cx: &Context<SequenceArgs>) -> Result<Vec<Range<i64>>> {
        let SequenceArgs { count, batch_size } = *cx.args();
        // An advisory filter may be lifted before the scan gets there.
        let is_settled = cx.filters().iter().all(|predicate| predicate.is_required());
        let numbers = if is_settled { narrowed(cx, 0..count) } else { 0..count };
        let batches = numbers.size_hint().0.div_ceil(batch_size);
        let rows = batches.div_ceil(MOST_PIECES).max(LEAST_BATCHES_PER_PIECE) * batch_size;
        let piece = |start: i64| start..start.saturating_add(rows as i64).min(numbers.end);
        Ok(numbers.clone().step_by(rows).map(piece).collect())
    }

    async fn next(&self, cx: &Context<SequenceArgs>, numbers: &mut Range<i64>) -> Result<Option<Output>> {
        let mut wanted = narrowed(cx, numbers.clone());
        let rows = cx.args().batch_size.min(cx.batch_bytes() / size_of::<i64>());
        let _memory = cx.reserve(rows.min(wanted.size_hint().0) * size_of::<i64>())?;
        let batch = Int64Array::from_iter_values(wanted.by_ref().take(rows));
        numbers.start = wanted.start;
        (!batch.is_empty()).then(|| cx.batch([Arc::new(batch) as _]).map(Output::new)).transpose()
    }
}

/// Leaves out the numbers that the filters are sure to drop.
fn narrowed(cx: &Context<SequenceArgs>, numbers: Range<i64>) -> Range<i64> {
    let (lower, upper) = cx.filters().bounds::<i64>("n");
    let start = match lower {
        Bound::Included(n) => n,
        Bound::Excluded(n) => n.saturating_add(1),
        Bound::Unbounded => i64::MIN,
    };
    let end = match upper {
        Bound::Included(n) => n.saturating_add(1),
        Bound::Excluded(n) => n,
        Bound::Unbounded => i64::MAX,
    };
    numbers.start.max(start)..numbers.end.min(end)
}
