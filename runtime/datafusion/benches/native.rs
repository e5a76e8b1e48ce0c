//! Each function through the adapter, against the same logic as a function of DataFusion's own.
//!
//! Under `cargo test` it runs once on little data, and only checks that the results agree.

use std::sync::Arc;
use std::time::Instant;

use anabranch::arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, Int64Array, RecordBatch, StringArray, StringBuilder,
};
use anabranch::arrow::datatypes::{DataType, Field, Int64Type};
use anabranch::{Aggregate, Args, Column, Context, Function, Groups, Runtime, ScalarFunction};
use datafusion::common::ScalarValue;
use datafusion::datasource::MemTable;
use datafusion::error::Result;
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, ColumnarValue, EmitTo, GroupsAccumulator, Signature,
    Volatility, create_udf,
};
use datafusion::physical_plan::collect;
use datafusion::prelude::SessionContext;

const BATCH_ROWS: usize = 8192;
const PAIRS: usize = 15;

/// `@` stands for `ours_` or `native_`.
const CASES: [(&str, &str); 6] = [
    ("A scalar on columns: a hash of each integer", "SELECT max(@mix(n)) FROM t"),
    ("A closure: the same, row by row", "SELECT max(@mix_row(n)) FROM t"),
    ("A closure: text to upper case", "SELECT max(@shout(text)) FROM t"),
    ("An aggregate: a checksum of all rows", "SELECT @checksum(n) FROM t"),
    ("The same in 1,000 groups", "SELECT max(c) FROM (SELECT @checksum(n) c FROM t GROUP BY few)"),
    ("The same in 100,000 groups", "SELECT max(c) FROM (SELECT @checksum(n) c FROM t GROUP BY many)"),
];

fn mix(n: i64) -> i64 {
    let n = (n ^ (n >> 30)).wrapping_mul(0x3f58_476d_1ce4_e5b9);
    (n ^ (n >> 27)).wrapping_mul(0x14d0_49bb_1331_11eb)
}

fn mix_all(column: &Int64Array) -> ArrayRef {
    Arc::new(column.unary::<_, Int64Type>(mix))
}

/// Both sides take this shorter way without GROUP BY.
fn fold(column: &Int64Array, term: impl Fn(i64) -> i64) -> Option<i64> {
    column.iter().flatten().map(term).reduce(|sum, term| sum ^ term)
}

#[derive(Args)]
struct Integers {
    n: Column<i64>,
}

struct Mix;

impl ScalarFunction for Mix {
    type Args = Integers;
    type Returns = i64;

    async fn call(&self, cx: &Context<Integers>, input: RecordBatch) -> anabranch::Result<ArrayRef> {
        Ok(mix_all(cx.args().n.of(&input)))
    }
}

struct Checksum;

impl Aggregate for Checksum {
    type Args = Integers;
    type State = i64;
    type Returns = i64;

    fn update(
        &self,
        cx: &Context<Integers>,
        groups: &mut Groups<i64>,
        input: &RecordBatch,
    ) -> anabranch::Result<()> {
        let column = cx.args().n.of(input);
        if column.null_count() < column.len()
            && let Some(sum) = groups.only()
        {
            *sum ^= fold(column, mix).unwrap_or(0);
            return Ok(());
        }
        for (row, n) in column.iter().enumerate() {
            if let Some(n) = n {
                *groups.state(row) ^= mix(n);
            }
        }
        Ok(())
    }

    fn merge(&self, _: &Context<Integers>, sum: &mut i64, other: &i64) -> anabranch::Result<()> {
        *sum ^= other;
        Ok(())
    }

    fn finish(&self, _: &Context<Integers>, sums: &[Option<&i64>]) -> anabranch::Result<ArrayRef> {
        Ok(Arc::new(sums.iter().map(|sum| sum.copied()).collect::<Int64Array>()))
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct NativeChecksum(Signature);

impl AggregateUDFImpl for NativeChecksum {
    fn name(&self) -> &str {
        "native_checksum"
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::Int64)
    }

    fn state_fields(&self, args: StateFieldsArgs) -> Result<Vec<Arc<Field>>> {
        Ok(vec![Arc::new(Field::new(args.name, DataType::Int64, true))])
    }

    fn accumulator(&self, _: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        Ok(Box::new(Sums(vec![None])))
    }

    fn groups_accumulator_supported(&self, _: AccumulatorArgs) -> bool {
        true
    }

    fn create_groups_accumulator(&self, _: AccumulatorArgs) -> Result<Box<dyn GroupsAccumulator>> {
        Ok(Box::new(Sums(Vec::new())))
    }
}

#[derive(Debug)]
struct Sums(Vec<Option<i64>>);

impl Sums {
    fn add(
        &mut self,
        values: &ArrayRef,
        groups: impl Iterator<Item = usize>,
        term: impl Fn(i64) -> i64,
    ) -> Result<()> {
        for (group, n) in groups.zip(values.as_primitive::<Int64Type>()) {
            if let Some(n) = n {
                *self.0[group].get_or_insert(0) ^= term(n);
            }
        }
        Ok(())
    }
}

impl GroupsAccumulator for Sums {
    fn update_batch(
        &mut self,
        values: &[ArrayRef],
        groups: &[usize],
        _: Option<&BooleanArray>,
        total: usize,
    ) -> Result<()> {
        self.0.resize(total, None);
        self.add(&values[0], groups.iter().copied(), mix)
    }

    fn merge_batch(&mut self, states: &[ArrayRef], groups: &[usize], total: usize) -> Result<()> {
        self.0.resize(total, None);
        self.add(&states[0], groups.iter().copied(), |sum| sum)
    }

    fn evaluate(&mut self, to: EmitTo) -> Result<ArrayRef> {
        Ok(Arc::new(Int64Array::from(to.take_needed(&mut self.0))))
    }

    fn state(&mut self, to: EmitTo) -> Result<Vec<ArrayRef>> {
        Ok(vec![GroupsAccumulator::evaluate(self, to)?])
    }

    fn convert_to_state(&self, values: &[ArrayRef], _: Option<&BooleanArray>) -> Result<Vec<ArrayRef>> {
        Ok(vec![mix_all(values[0].as_primitive())])
    }

    fn size(&self) -> usize {
        size_of_val(&self.0[..])
    }
}

impl Accumulator for Sums {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        if let Some(sum) = fold(values[0].as_primitive(), mix) {
            *self.0[0].get_or_insert(0) ^= sum;
        }
        Ok(())
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        self.add(&states[0], std::iter::repeat(0), |sum| sum)
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        Ok(self.0[0].into())
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        Ok(vec![self.0[0].into()])
    }

    fn size(&self) -> usize {
        size_of::<Self>()
    }
}

fn register_native(session: &SessionContext) {
    let scalar = |name, data_type: DataType, logic: fn(&ArrayRef) -> ArrayRef| {
        let call =
            move |values: &[ColumnarValue]| Ok(logic(&ColumnarValue::values_to_arrays(values)?[0]).into());
        session.register_udf(create_udf(
            name,
            vec![data_type.clone()],
            data_type,
            Volatility::Immutable,
            Arc::new(call),
        ));
    };
    scalar("native_mix", DataType::Int64, |column| mix_all(column.as_primitive()));
    scalar("native_mix_row", DataType::Int64, |column| {
        Arc::new(column.as_primitive::<Int64Type>().iter().map(|n| n.map(mix)).collect::<Int64Array>())
    });
    scalar("native_shout", DataType::Utf8, |column| {
        let mut shouted = StringBuilder::new();
        shouted.extend(column.as_string::<i32>().iter().map(|text| text.map(str::to_uppercase)));
        Arc::new(shouted.finish())
    });
    let signature = Signature::exact(vec![DataType::Int64], Volatility::Immutable);
    session.register_udaf(AggregateUDF::from(NativeChecksum(signature)));
}

fn table(batches: usize, partitions: usize) -> Result<MemTable> {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut batch = || {
        let mut below = |limit| {
            Arc::new(Int64Array::from_iter_values((0..BATCH_ROWS).map(|_| rng.i64(0..limit)))) as ArrayRef
        };
        let (n, few, many) = (below(i64::MAX), below(1000), below(100_000));
        let text = StringArray::from_iter_values((0..BATCH_ROWS).map(|_| format!("item {}", rng.u32(..))));
        RecordBatch::try_from_iter([("n", n), ("few", few), ("many", many), ("text", Arc::new(text))])
    };
    let partitions = (0..partitions).map(|_| (0..batches / partitions).map(|_| batch()).collect());
    let partitions: Vec<Vec<_>> = partitions.collect::<Result<_, _>>()?;
    MemTable::try_new(partitions[0][0].schema(), partitions)
}

/// The seconds that a query's plan takes to run, and its only value.
async fn time(session: &SessionContext, query: &str) -> Result<(f64, ScalarValue)> {
    let plan = session.sql(query).await?.create_physical_plan().await?;
    let start = Instant::now();
    let batches = collect(plan, session.task_ctx()).await?;
    Ok((start.elapsed().as_secs_f64(), ScalarValue::try_from_array(batches[0].column(0), 0)?))
}

fn median(values: impl Iterator<Item = f64>) -> f64 {
    let mut values = Vec::from_iter(values);
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let session = SessionContext::new();
    let partitions = session.copied_config().target_partitions();
    let is_measured = std::env::args().any(|argument| argument == "--bench");
    let (batches, pairs) =
        if is_measured { (2048_usize.next_multiple_of(partitions), PAIRS) } else { (partitions, 1) };
    session.register_table("t", Arc::new(table(batches, partitions)?))?;
    register_native(&session);
    let functions = [
        Function::scalar("ours_mix", Mix),
        Function::from_fn("ours_mix_row", ["n"], mix),
        Function::from_fn("ours_shout", ["text"], |text: &str| text.to_uppercase()),
        Function::aggregate("ours_checksum", Checksum),
    ];
    anabranch_datafusion::register(&session, &Runtime::builder().functions(functions).build()?).await?;

    println!("| Function | Native, million rows/s | Through the adapter | Share |\n|---|--:|--:|--:|");
    let wanted = std::env::args().skip(1).find(|argument| !argument.starts_with('-')).unwrap_or_default();
    for (name, query) in CASES.into_iter().filter(|(name, _)| name.contains(&wanted)) {
        let mut times = Vec::new();
        for _ in 0..pairs {
            let native = time(&session, &query.replace('@', "native_")).await?;
            let ours = time(&session, &query.replace('@', "ours_")).await?;
            assert_eq!(ours.1, native.1, "{name}");
            times.push((native.0, ours.0));
        }
        let rate = |seconds: f64| (batches * BATCH_ROWS) as f64 / seconds / 1e6;
        let (native, ours) =
            (median(times.iter().map(|it| rate(it.0))), median(times.iter().map(|it| rate(it.1))));
        println!(
            "| {name} | {native:.0} | {ours:.0} | {:.0}% |",
            100.0 * median(times.iter().map(|it| it.0 / it.1))
        );
    }
    Ok(())
}
