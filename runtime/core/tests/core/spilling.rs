//! More groups, keys and rows than fit in memory, against answers that were worked out in memory.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use anabranch_core::arrow::array::*;
use anabranch_core::arrow::buffer::OffsetBuffer;
use anabranch_core::arrow::compute::{SortColumn, cast};
use anabranch_core::arrow::datatypes::{DataType, Field, Int32Type, Int64Type, Schema};
use anabranch_core::arrow::util::display::array_value_to_string;
use anabranch_core::*;
use anabranch_store::{MemoryStore, Store};
use futures::TryStreamExt;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use crate::support::*;

const MIB: usize = 1 << 20;

/// The rows `(key, n)`, where `n` counts from 0 and `key` is one of `keys` numbers in no order.
fn scattered(rows: i64, keys: i64) -> Vec<(i64, i64)> {
    (0..rows).map(|n| (n * 1_000_003 % keys, n)).collect()
}

fn table(rows: &[(i64, i64)]) -> RecordBatch {
    let (keys, numbers): (Vec<_>, Vec<_>) = rows.iter().copied().unzip();
    let columns =
        [("key", keys), ("n", numbers)].map(|(name, values)| (name, Arc::new(Int64Array::from(values)) as _));
    RecordBatch::try_from_iter(columns).unwrap()
}

fn pairs(batch: &RecordBatch) -> Vec<(i64, i64)> {
    column(batch, 0).into_iter().zip(column(batch, 1)).collect()
}

/// Each of `substreams` takes its stretch of the rows, one after another.
async fn fan_out(
    runtime: &Runtime,
    call: Call,
    input: &RecordBatch,
    substreams: usize,
    batch_rows: usize,
) -> Result<RecordBatch> {
    let (execution, share) = (runtime.open(call).await?, input.num_rows().div_ceil(substreams));
    for id in 0..substreams {
        let end = input.num_rows().min((id + 1) * share);
        let batches = (id * share..end)
            .step_by(batch_rows)
            .map(|start| input.slice(start, batch_rows.min(end - start)));
        execution
            .substream(id as u64, Some(input.schema()), ended(batches.collect()))
            .await?
            .try_collect::<Vec<_>>()
            .await?;
    }
    execution.finalize(substreams as u64).await?.into_rows().concat().await
}

#[derive(Args)]
struct SumArgs {
    n: Column<i64>,
}

/// Never asks for the state of a row whose number is a multiple of 5, and panics in every 23rd update.
struct Sum(AtomicUsize);

impl Aggregate for Sum {
    type Args = SumArgs;
    type State = i64;
    type Returns = i64;

    fn update(&self, cx: &Context<SumArgs>, groups: &mut Groups<i64>, input: &RecordBatch) -> Result<()> {
        for (row, n) in cx.args().n.of(input).values().iter().enumerate().filter(|(_, n)| *n % 5 != 0) {
            *groups.state(row) += n;
        }
        if self.0.fetch_add(1, Ordering::Relaxed) % 23 == 22 {
            std::panic::resume_unwind(Box::new("boom"));
        }
        Ok(())
    }

    fn merge(&self, _: &Context<SumArgs>, sum: &mut i64, other: &i64) -> Result<()> {
        *sum += other;
        Ok(())
    }

    fn finish(&self, _: &Context<SumArgs>, states: &[Option<&i64>]) -> Result<ArrayRef> {
        Ok(Arc::new(Int64Array::from_iter_values(states.iter().map(|sum| sum.map_or(-1, |sum| *sum)))))
    }
}

fn sum() -> Function {
    Function::aggregate("sum", Sum(AtomicUsize::new(0)))
}

fn sums(rows: &[(i64, i64)]) -> Vec<(i64, i64)> {
    let mut sums = BTreeMap::new();
    for &(key, n) in rows {
        let sum: &mut Option<i64> = sums.entry(key).or_default();
        *sum = if n % 5 == 0 { *sum } else { Some(sum.unwrap_or(0) + n) };
    }
    sums.into_iter().map(|(key, sum)| (key, sum.unwrap_or(-1))).collect()
}

#[tokio::test]
async fn groups_that_outgrow_the_budget_or_the_largest_state_spill_and_stay_exact() {
    let rows = scattered(400_000, 150_001);
    // One substream spills as it goes. Many small ones fit, and only their finalize does not.
    for (budget, most_state, substreams) in
        [(8 * MIB, usize::MAX, 1), (8 * MIB, usize::MAX, 200), (4096 * MIB, MIB, 2)]
    {
        let runtime =
            limited([sum()], |limits| (limits.memory_budget, limits.max_state_bytes) = (budget, most_state));
        let result =
            fan_out(&runtime, Call::new("sum").group_by(["key"]), &table(&rows), substreams, 2000).await;
        assert!(pairs(&result.unwrap()) == sums(&rows), "on {substreams} substreams");
        assert_idle(&runtime).await;
    }
}

#[tokio::test]
async fn a_state_with_spilled_groups_is_unreadable_as_one_without() {
    let (store, mut limits) = (Arc::new(MemoryStore::new()), Limits::default());
    limits.memory_budget = 8 * MIB;
    let runtime =
        Runtime::builder().function(sum()).limits(limits).shared_store(store.clone()).build().unwrap();
    let (execution, input) =
        (runtime.open(Call::new("sum").group_by(["key"])).await.unwrap(), table(&scattered(50_000, 50_000)));
    for (id, rows) in [(0, 10), (1, 50_000)] {
        let replies =
            execution.substream(id, Some(input.schema()), ended(vec![input.slice(0, rows)])).await.unwrap();
        replies.try_collect::<Vec<_>>().await.unwrap();
    }
    // As the first release reads a state: its keys are an IPC stream.
    let states = store.states(execution.id(), 0, usize::MAX).await.unwrap();
    let seen = states.iter().map(|committed| {
        let (keys, _) = postcard::take_from_bytes::<&[u8]>(&committed.commit.state).unwrap();
        (committed.commit.spool_chunks > 0, arrow::ipc::reader::StreamReader::try_new(keys, None).is_ok())
    });
    assert_eq!(Vec::from_iter(seen), [(false, true), (true, false)]);
}

/// Sorts by its first column.
struct Sort;

impl Buffering for Sort {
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
        Ok(())
    }

    async fn finalize(&self, cx: &Context<()>, states: States<()>) -> Result<Batches> {
        Ok(cx.sort(states.spool(), |rows| {
            Ok(vec![SortColumn { values: rows.column(0).clone(), options: None }])
        }))
    }
}

/// Gives each key's number of rows, and checks that they came in order.
struct Sizes;

impl Keyed for Sizes {
    type Args = ();

    fn key(&self, (): &()) -> Vec<String> {
        vec!["key".into()]
    }

    async fn bind(&self, bind: &mut Bind<()>) -> Result<Schema> {
        Ok(Schema::new(vec![
            bind.input_schema().field(0).clone(),
            Field::new("rows", DataType::Int64, false),
        ]))
    }

    async fn process(
        &self,
        cx: &Context<()>,
        rows: RecordBatch,
        keys: &[Range<usize>],
    ) -> Result<RecordBatch> {
        let numbers = column(&rows, 1);
        assert!(keys.iter().all(|key| numbers[key.clone()].is_sorted()));
        let firsts = UInt64Array::from_iter_values(keys.iter().map(|key| key.start as u64));
        let sizes = Int64Array::from_iter_values(keys.iter().map(|key| key.len() as i64));
        cx.batch([arrow::compute::take(rows.column(0), &firsts, None)?, Arc::new(sizes)])
    }
}

fn sorting(budget: usize) -> Runtime {
    limited([Function::buffering("sort", Sort), Function::keyed("sizes", Sizes)], |limits| {
        limits.memory_budget = budget
    })
}

proptest! {
    #![proptest_config(Config { cases: 12, rng_seed: RngSeed::Fixed(15), failure_persistence: None, ..Config::default() })]

    #[test]
    fn a_sort_is_stable_and_a_key_is_never_parted(
        rows in prop_oneof![0..3_i64, 50_000..150_000_i64],
        keys in prop_oneof![8..100_i64, 100..200_000_i64],
        substreams in 1..5_usize,
        batch_rows in 500..20_000_usize,
    ) {
        let mut rows = scattered(rows, keys);
        let (sorted, sizes) = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
            let (runtime, input) = (sorting(8 * MIB), table(&rows));
            let run = async |name| pairs(&fan_out(&runtime, Call::new(name), &input, substreams, batch_rows).await.unwrap());
            (run("sort").await, run("sizes").await)
        });
        rows.sort();
        prop_assert!(sorted == rows);
        prop_assert!(sizes == Vec::from_iter(rows.chunk_by(|a, b| a.0 == b.0).map(|key| (key[0].0, key.len() as i64))));
    }
}

#[tokio::test]
async fn more_runs_than_one_merge_takes_are_merged_in_passes() {
    let (runtime, mut rows) = (sorting(8 * MIB), scattered(400_000, 777));
    // With memory tight, each batch is a run.
    let _others = front_end::account(&runtime, "").reserve("other work", 4 * MIB + 1).unwrap();
    let sorted = fan_out(&runtime, Call::new("sort"), &table(&rows), 1, 2500).await.unwrap();
    rows.sort();
    assert!(pairs(&sorted) == rows);
}

#[tokio::test]
async fn packed_columns_come_out_of_a_sort_as_they_went_in() {
    let texts = |numbers: &mut dyn Iterator<Item = i64>| {
        StringArray::from_iter_values(numbers.map(|n| format!("a text that is not short: {:03}", n % 100)))
    };
    let (given, mut expected) = (texts(&mut (0..100_000)), Vec::from_iter(0..100_000));
    expected.sort_by_key(|n| n % 100);
    let runs = RunArray::<Int32Type>::try_new(&vec![1].into(), &given.slice(0, 1)).unwrap();
    let dictionary = DataType::Dictionary(DataType::Int8.into(), DataType::Utf8.into());
    for packed in [dictionary, DataType::Utf8View, runs.data_type().clone()] {
        let numbers = Arc::new(Int64Array::from_iter_values(0..100_000)) as _;
        let input =
            RecordBatch::try_from_iter([("key", cast(&given, &packed).unwrap()), ("n", numbers)]).unwrap();
        let runtime = sorting(16 * MIB);
        let batches = source((0..100_000).step_by(1000).map(|start| input.slice(start, 1000)).collect());
        let sorted: Vec<_> = runtime
            .call(Call::new("sort"), input.schema(), batches)
            .await
            .unwrap()
            .try_collect()
            .await
            .unwrap();
        assert!(sorted.iter().flat_map(|rows| column(rows, 1)).eq(expected.iter().copied()), "{packed}");
        for rows in sorted {
            assert_eq!(rows.column(0).data_type(), &packed);
            assert_eq!(
                cast(rows.column(0), &DataType::Utf8).unwrap().as_string(),
                &texts(&mut column(&rows, 1).into_iter())
            );
        }
    }
}

#[tokio::test]
async fn packed_types_at_any_depth_survive_a_sort_that_spills_about_their_size() {
    const ROWS: usize = 50_000;
    let item = |values: &ArrayRef| Arc::new(Field::new("item", values.data_type().clone(), true));
    // Each batch has dictionaries of its own, with narrow keys.
    let batch = |first: usize| {
        let (numbers, keys) =
            (Int64Array::from_iter_values((first as i64..).take(100)), Int8Array::from_iter_values(0..100));
        let texts = StringArray::from_iter_values(
            numbers.values().iter().map(|n| format!("a text that is not short: {n}")),
        );
        let (views, words) = (
            cast(&texts, &DataType::Utf8View).unwrap(),
            Arc::new(DictionaryArray::new(keys.clone(), Arc::new(texts))) as _,
        );
        let flags = Arc::new(DictionaryArray::new(
            keys,
            Arc::new(BooleanArray::from_unary(&numbers, |n| n % 3 == 0)),
        )) as _;
        let members = [(0, item(&words))].into_iter().collect();
        let columns: [ArrayRef; 6] = [
            Arc::new(numbers.unary::<_, Int64Type>(|n| n % 1000)),
            Arc::new(numbers),
            Arc::new(ListArray::new(item(&views), OffsetBuffer::from_lengths([1; 100]), views.clone(), None)),
            Arc::new(StructArray::from(vec![(item(&words), words.clone())])),
            Arc::new(UnionArray::try_new(members, vec![0; 100].into(), None, vec![words]).unwrap()),
            flags,
        ];
        RecordBatch::try_from_iter(["key", "n", "list", "struct", "union", "flag"].into_iter().zip(columns))
            .unwrap()
    };
    let input: Vec<_> = (0..ROWS).step_by(100).map(batch).collect();
    let runtime = limited([Function::buffering("sort", Sort), Function::keyed("sizes", Sizes)], |limits| {
        (limits.memory_budget, limits.disk_budget) = (16 * MIB, Some(40 * MIB as u64))
    });
    let call = async |name| {
        runtime
            .call(Call::new(name), input[0].schema(), source(input.clone()))
            .await?
            .try_collect::<Vec<_>>()
            .await
    };
    let sorted = call("sort").await.unwrap();
    let order = (0..1000).flat_map(|key| (key..ROWS as i64).step_by(1000));
    assert!(sorted.iter().flat_map(|rows| column(rows, 1)).eq(order));
    let show = |rows: &RecordBatch, row| {
        Vec::from_iter(rows.columns().iter().map(|column| array_value_to_string(column, row).unwrap()))
    };
    for rows in &sorted {
        let n = column(rows, 1)[0] as usize;
        assert_eq!(show(rows, 0), show(&input[n / 100], n % 100));
    }
    let sizes: Vec<_> = call("sizes").await.unwrap().iter().flat_map(|rows| column(rows, 1)).collect();
    assert_eq!(sizes, [50; 1000]);
}

#[tokio::test]
async fn keys_are_those_of_a_group_by() {
    let keys = Float64Array::from(vec![
        Some(-0.0),
        None,
        Some(f64::NAN),
        Some(0.0),
        Some(-f64::NAN),
        None,
        Some(0.0),
    ]);
    let input = |keys: ArrayRef| {
        let numbers = Arc::new(Int64Array::from_iter_values(0..keys.len() as i64)) as _;
        RecordBatch::try_from_iter([("key", keys), ("n", numbers)]).unwrap()
    };
    let runtime = sorting(8 * MIB);
    let sizes = fan_out(&runtime, Call::new("sizes"), &input(Arc::new(keys)), 3, 2).await.unwrap();
    assert_eq!(column(&sizes, 1), [3, 2, 2]);
    let intervals = input(Arc::new(IntervalDayTimeArray::new_null(1)));
    assert_fails(
        fan_out(&runtime, Call::new("sizes"), &intervals, 1, 1).await,
        "invalid_argument",
        "cannot be grouped by",
    );
}

#[tokio::test]
async fn a_key_that_does_not_fit_is_refused_and_not_parted() {
    let outcome =
        fan_out(&sorting(8 * MIB), Call::new("sizes"), &table(&scattered(300_000, 1)), 2, 5000).await;
    assert_fails(outcome, "memory_exhausted", "one key with all its rows");
}

#[tokio::test]
async fn the_runs_of_a_sort_count_against_the_disk() {
    let runtime = limited([Function::buffering("sort", Sort)], |limits| {
        (limits.memory_budget, limits.disk_budget) = (8 * MIB, Some(4 * MIB as u64))
    });
    let input = table(&scattered(200_000, 1000));
    let batches = source((0..200_000).step_by(1000).map(|start| input.slice(start, 1000)).collect());
    let sorted = runtime.call(Call::new("sort"), input.schema(), batches).await.unwrap();
    assert_fails(sorted.concat().await, "disk_exhausted", "in finalize");
    assert_idle(&runtime).await;
}
