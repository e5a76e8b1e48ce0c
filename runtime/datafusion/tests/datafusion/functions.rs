//! A function of each kind, whose logic plain SQL can repeat.

use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use anabranch::arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch, UInt64Array};
use anabranch::arrow::compute::take_record_batch;
use anabranch::arrow::datatypes::{DataType, Field, Int64Type, Schema};
use anabranch::{
    Aggregate, Any, Args, Batches, Bind, Buffering, Column, Context, Function, Groups, Keyed, Output, Result,
    RowTransform, ScalarFunction, Spool, States, TableFunction, TableInOut,
};

use crate::data::{BATCH_ROWS, ROWS, TABLE};

/// What the functions did, and the panics that they are still to have.
#[derive(Default)]
pub struct Probe {
    pub binds: AtomicUsize,
    pub calls: AtomicUsize,
    pub panics_left: AtomicUsize,
    pub panics: AtomicUsize,
    /// Of each call of `stored`: its substream, its filters, and the columns that were needed.
    pub reads: Mutex<Vec<(Option<u64>, String, usize)>>,
}

impl Probe {
    /// A handler calls this after it has changed its state, so that a restart has something to undo.
    fn call(&self) {
        let is_due = self.calls.fetch_add(1, SeqCst) % 5 == 3;
        if is_due && self.panics_left.fetch_update(SeqCst, SeqCst, |left| left.checked_sub(1)).is_ok() {
            self.panics.fetch_add(1, SeqCst);
            // Unlike `panic!`, this prints nothing.
            std::panic::resume_unwind(Box::new("injected"));
        }
    }
}

pub fn all(probe: &Arc<Probe>) -> Vec<Function> {
    let probed = probe.clone();
    let exclaim = move |text: &str| {
        probed.call();
        format!("{text}!")
    };
    let probed = || probe.clone();
    vec![
        Function::from_fn("exclaim", ["text"], exclaim),
        Function::from_fn("halve", ["x"], |x: f64| x / 2.0),
        Function::from_fn("or_zero", ["n"], |n: Option<i64>| n.unwrap_or(0)),
        Function::from_fn("share", ["n"], |n: i64| 1000_i64.checked_div(n).ok_or("nothing to share")),
        Function::from_async_fn("later", ["n"], async |n: i64| {
            tokio::task::yield_now().await;
            n + 1
        }),
        Function::scalar("scale", Scale(probed())),
        Function::scalar("same", Same),
        Function::aggregate("total", Total(probed())),
        Function::aggregate("count_above", CountAbove(probed())),
        Function::aggregate("tally", Tally),
        Function::table("stored", Stored(probed())).with_projection_pushdown().with_filter_pushdown(),
        Function::row_transform("count_to", CountTo(probed())).with_input_rows_per_call(20),
        Function::table_in_out("running", Running(probed())),
        Function::buffering("hold", Hold(probed())),
        Function::keyed("repeated", Repeated),
    ]
}

#[derive(Args)]
struct ScaleArgs {
    n: Column<i64>,
    by: i64,
    #[arg(default = 0)]
    plus: i64,
}

struct Scale(Arc<Probe>);

impl ScalarFunction for Scale {
    type Args = ScaleArgs;
    type Returns = i64;

    async fn bind(&self, _: &mut Bind<ScaleArgs>) -> Result<DataType> {
        self.0.binds.fetch_add(1, SeqCst);
        Ok(DataType::Int64)
    }

    async fn call(&self, cx: &Context<ScaleArgs>, input: RecordBatch) -> Result<ArrayRef> {
        self.0.call();
        let ScaleArgs { n, by, plus } = cx.args();
        Ok(Arc::new(n.of(&input).unary::<_, Int64Type>(|n| n * by + plus)))
    }
}

#[derive(Args)]
struct AnyArgs {
    value: Column<Any>,
}

/// Gives its argument, of whatever type.
struct Same;

impl ScalarFunction for Same {
    type Args = AnyArgs;
    type Returns = Any;

    async fn bind(&self, bind: &mut Bind<AnyArgs>) -> Result<DataType> {
        Ok(bind.input_schema().field(0).data_type().clone())
    }

    async fn call(&self, cx: &Context<AnyArgs>, input: RecordBatch) -> Result<ArrayRef> {
        Ok(cx.args().value.of(&input).clone())
    }
}

#[derive(Args)]
struct TotalArgs {
    n: Column<i64>,
}

struct Total(Arc<Probe>);

impl Aggregate for Total {
    type Args = TotalArgs;
    type State = i64;
    type Returns = i64;

    fn update(&self, cx: &Context<TotalArgs>, groups: &mut Groups<i64>, input: &RecordBatch) -> Result<()> {
        for (row, n) in cx.args().n.of(input).iter().enumerate() {
            n.into_iter().for_each(|n| *groups.state(row) += n);
        }
        self.0.call();
        Ok(())
    }

    fn merge(&self, _: &Context<TotalArgs>, total: &mut i64, other: &i64) -> Result<()> {
        *total += other;
        self.0.call();
        Ok(())
    }

    fn finish(&self, _: &Context<TotalArgs>, states: &[Option<&i64>]) -> Result<ArrayRef> {
        self.0.call();
        Ok(Arc::new(states.iter().map(|total| total.copied()).collect::<Int64Array>()))
    }
}

#[derive(Args)]
struct CountAboveArgs {
    n: Column<i64>,
    bound: i64,
}

struct CountAbove(Arc<Probe>);

impl Aggregate for CountAbove {
    type Args = CountAboveArgs;
    type State = i64;
    type Returns = i64;

    fn update(&self, cx: &Context<Self::Args>, groups: &mut Groups<i64>, input: &RecordBatch) -> Result<()> {
        for (row, n) in cx.args().n.of(input).iter().enumerate() {
            *groups.state(row) += i64::from(n > Some(cx.args().bound));
        }
        self.0.call();
        Ok(())
    }

    fn merge(&self, _: &Context<Self::Args>, count: &mut i64, other: &i64) -> Result<()> {
        *count += other;
        Ok(())
    }

    fn finish(&self, _: &Context<Self::Args>, states: &[Option<&i64>]) -> Result<ArrayRef> {
        Ok(counts(states))
    }
}

/// Counts rows, those with a NULL too.
struct Tally;

impl Aggregate for Tally {
    type Args = AnyArgs;
    type State = i64;
    type Returns = i64;

    fn update(&self, _: &Context<AnyArgs>, groups: &mut Groups<i64>, input: &RecordBatch) -> Result<()> {
        match groups.only() {
            Some(count) => *count += input.num_rows() as i64,
            None => (0..input.num_rows()).for_each(|row| *groups.state(row) += 1),
        }
        Ok(())
    }

    fn merge(&self, _: &Context<AnyArgs>, count: &mut i64, other: &i64) -> Result<()> {
        *count += other;
        Ok(())
    }

    fn finish(&self, _: &Context<AnyArgs>, states: &[Option<&i64>]) -> Result<ArrayRef> {
        Ok(counts(states))
    }
}

fn counts(states: &[Option<&i64>]) -> ArrayRef {
    Arc::new(Int64Array::from_iter_values(states.iter().map(|count| count.copied().unwrap_or(0))))
}

#[derive(Args)]
struct StoredArgs {
    #[arg(default = 24, ge = 1)]
    pieces: usize,
    #[arg(default = ROWS)]
    rows: usize,
}

/// The first rows of `t`.
struct Stored(Arc<Probe>);

impl TableFunction for Stored {
    type Args = StoredArgs;
    type Piece = Range<usize>;

    async fn bind(&self, _: &mut Bind<StoredArgs>) -> Result<Schema> {
        Ok(Schema::clone(&TABLE.schema()))
    }

    async fn plan(&self, cx: &Context<StoredArgs>) -> Result<Vec<Range<usize>>> {
        let StoredArgs { pieces, rows } = *cx.args();
        Ok((0..pieces).map(|piece| piece * rows / pieces..(piece + 1) * rows / pieces).collect())
    }

    async fn next(&self, cx: &Context<StoredArgs>, piece: &mut Range<usize>) -> Result<Option<Output>> {
        let rows = TABLE.slice(piece.start, piece.len().min(BATCH_ROWS));
        piece.start += rows.num_rows();
        let needed = (0..TABLE.num_columns()).filter(|&at| cx.needs_column(at)).count();
        self.0.reads.lock().unwrap().push((cx.substream(), cx.filters().to_string(), needed));
        self.0.call();
        Ok((rows.num_rows() > 0).then(|| rows.into()))
    }
}

/// For each `n`, the numbers from 0 up to it, in pages of 16.
struct CountTo(Arc<Probe>);

impl RowTransform for CountTo {
    type Args = TotalArgs;
    type Cursor = Vec<(u32, i64)>;

    async fn bind(&self, _: &mut Bind<TotalArgs>) -> Result<Schema> {
        Ok(Schema::new(vec![Field::new("i", DataType::Int64, false)]))
    }

    async fn process(
        &self,
        cx: &Context<TotalArgs>,
        rest: &mut Self::Cursor,
        input: RecordBatch,
    ) -> Result<Output> {
        for (row, n) in (0..).zip(cx.args().n.of(&input)) {
            rest.extend((0..n.unwrap_or(0)).map(|i| (row, i)));
        }
        self.resume(cx, rest).await
    }

    async fn resume(&self, cx: &Context<TotalArgs>, rest: &mut Self::Cursor) -> Result<Output> {
        let (parents, numbers): (Vec<_>, Vec<_>) = rest.drain(..rest.len().min(16)).unzip();
        self.0.call();
        let page = cx.batch([Arc::new(Int64Array::from(numbers)) as _])?;
        Ok(Output::new(page).with_parent_rows(parents).with_more(!rest.is_empty()))
    }
}

/// Beside each `id`, the sum of the ids of its substream so far.
struct Running(Arc<Probe>);

impl TableInOut for Running {
    type Args = ();
    type State = i64;

    async fn bind(&self, _: &mut Bind<()>) -> Result<Schema> {
        Ok(Schema::new(["id", "so_far"].map(|name| Field::new(name, DataType::Int64, true)).to_vec()))
    }

    async fn process(&self, cx: &Context<()>, sum: &mut i64, input: RecordBatch) -> Result<Output> {
        let sums = input["id"].as_primitive::<Int64Type>().values().iter().map(|id| {
            *sum += id;
            *sum
        });
        let output = cx.batch([input["id"].clone(), Arc::new(Int64Array::from_iter_values(sums))])?;
        self.0.call();
        Ok(output.into())
    }
}

/// Gives its input, once it has all of it.
struct Hold(Arc<Probe>);

impl Buffering for Hold {
    type Args = ();
    type State = ();

    async fn process(
        &self,
        _: &Context<()>,
        (): &mut (),
        spool: &mut Spool,
        input: RecordBatch,
    ) -> Result<()> {
        spool.append(input);
        self.0.call();
        Ok(())
    }

    async fn finalize(&self, _: &Context<()>, states: States<()>) -> Result<Batches> {
        self.0.call();
        Ok(states.spool())
    }
}

/// The rows whose `n` is in another row too.
struct Repeated;

impl Keyed for Repeated {
    type Args = ();

    fn key(&self, _: &()) -> Vec<String> {
        vec!["n".into()]
    }

    async fn process(
        &self,
        _: &Context<()>,
        rows: RecordBatch,
        keys: &[Range<usize>],
    ) -> Result<RecordBatch> {
        let kept = keys.iter().filter(|key| key.len() > 1).flat_map(Range::clone);
        Ok(take_record_batch(&rows, &UInt64Array::from_iter_values(kept.map(|row| row as u64)))?)
    }
}
