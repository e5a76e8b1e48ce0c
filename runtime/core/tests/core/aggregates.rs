//! Aggregates: grouped by the runtime, or by a caller that numbers the groups.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use anabranch_core::arrow::array::*;
use anabranch_core::arrow::datatypes::{Float64Type, Int8Type, Int64Type};
use anabranch_core::*;
use futures::TryStreamExt;

use crate::support::*;

#[derive(Args)]
struct SumArgs {
    value: Column<i64>,
}

/// Panics after every `period`-th update has changed the states, and refuses negative numbers.
struct Sum {
    updates: AtomicUsize,
    period: usize,
}

impl Aggregate for Sum {
    type Args = SumArgs;
    type State = i64;
    type Returns = i64;

    fn update(&self, cx: &Context<SumArgs>, groups: &mut Groups<i64>, input: &RecordBatch) -> Result<()> {
        for (row, value) in cx.args().value.of(input).iter().enumerate() {
            match value {
                Some(..0) => return Err(Error::invalid("a negative number")),
                Some(value) => *groups.state(row) += value,
                None => {}
            }
        }
        if (self.updates.fetch_add(1, Ordering::Relaxed) + 1).is_multiple_of(self.period) {
            std::panic::resume_unwind(Box::new("boom"));
        }
        Ok(())
    }

    fn merge(&self, _: &Context<SumArgs>, sum: &mut i64, other: &i64) -> Result<()> {
        *sum += other;
        Ok(())
    }

    fn finish(&self, _: &Context<SumArgs>, states: &[Option<&i64>]) -> Result<ArrayRef> {
        Ok(Arc::new(states.iter().map(|sum| sum.copied()).collect::<Int64Array>()))
    }
}

fn summing(period: usize) -> Runtime {
    runtime([Function::aggregate("sum", Sum { updates: AtomicUsize::new(0), period })])
}

/// Each row is a substream of its own.
async fn grouped(keys: ArrayRef, values: ArrayRef) -> RecordBatch {
    let input = RecordBatch::try_from_iter([("key", keys), ("value", values)]).unwrap();
    let partitions = (0..input.num_rows()).map(|row| source(vec![input.slice(row, 1)]));
    let rows =
        summing(usize::MAX).fan_out(Call::new("sum").group_by(["key"]), input.schema(), partitions).await;
    rows.unwrap().concat().await.unwrap()
}

fn sums(result: &ArrayRef) -> Vec<Option<i64>> {
    result.as_primitive::<Int64Type>().iter().collect()
}

#[tokio::test]
async fn groups_come_out_sorted_and_null_is_a_key() {
    let keys: DictionaryArray<Int8Type> =
        [Some("b"), None, Some("a"), Some("b"), Some("c")].into_iter().collect();
    let result =
        grouped(Arc::new(keys), create_array!(Int32, [Some(1), Some(2), Some(3), Some(4), None])).await;
    assert_eq!(
        result.column(0).as_string::<i32>(),
        &StringArray::from(vec![Some("a"), Some("b"), Some("c"), None])
    );
    assert_eq!(sums(result.column_by_name("result").unwrap()), [Some(3), Some(5), None, Some(2)]);
}

#[tokio::test]
async fn both_zeros_are_one_group_and_so_are_all_nans() {
    let result =
        grouped(create_array!(Float64, [0.0, -0.0, f64::NAN, -f64::NAN]), create_array!(Int64, [1, 2, 3, 4]))
            .await;
    assert!(result.column(0).as_primitive::<Float64Type>().value(1).is_nan());
    assert_eq!(sums(result.column(1)), [Some(3), Some(7)]);
}

#[tokio::test]
async fn keys_in_runs_make_more_groups_than_their_ends_can_count() {
    let part = |start: i64| {
        let (ends, keys) =
            (Int16Array::from_iter_values(1..=20_000), Int64Array::from_iter_values(start..start + 20_000));
        let runs: ArrayRef = Arc::new(RunArray::try_new(&ends, &keys).unwrap());
        RecordBatch::try_from_iter([("key", runs), ("value", Arc::new(keys) as _)]).unwrap()
    };
    let partitions = [(); 2].map(|()| source(vec![part(20_000), part(0)]));
    let (runtime, call) = (summing(usize::MAX), Call::new("sum").group_by(["key"]));
    let rows = runtime.fan_out(call, part(0).schema(), partitions).await.unwrap();
    let batches: Vec<_> = rows.try_collect().await.unwrap();
    assert!(batches.iter().flat_map(|batch| sums(batch.column(1))).eq((0..40_000).map(|key| Some(2 * key))));
}

#[tokio::test]
async fn without_group_by_there_is_one_row_even_for_no_input() {
    for (input, expected) in [(batches(0..10, 3), Some(45)), (vec![], None), (vec![batch([])], None)] {
        let rows =
            summing(2).call(Call::new("sum"), schema(), source(input)).await.unwrap().concat().await.unwrap();
        assert_eq!(sums(rows.column(0)), [expected]);
    }
    assert_fails(
        run(&summing(2), Call::new("sum").group_by(["m"]), vec![]).await,
        "invalid_argument",
        "no column `m`",
    );
    assert_fails(
        run(&summing(2), Call::new("sum").group_by(["n"]), vec![]).await,
        "invalid_argument",
        "0 column(s)",
    );
}

#[tokio::test]
async fn many_groups_are_exact_across_stored_substreams_and_restarts() {
    let key_of = |n: i64| n * 7919 % 20_000;
    let mut expected = BTreeMap::new();
    (0..120_000).for_each(|n| *expected.entry(key_of(n)).or_insert(0) += n);
    let with_key = |values: &RecordBatch| {
        let keys = batch(column(values, 0).into_iter().map(key_of));
        RecordBatch::try_from_iter([("value", values.column(0).clone()), ("key", keys.column(0).clone())])
            .unwrap()
    };
    let execution = summing(47).open(Call::new("sum").group_by(["key"])).await.unwrap();
    for id in 0..3 {
        let input: Vec<_> = batches(40_000 * id..40_000 * (id + 1), 1500).iter().map(with_key).collect();
        let replies = execution.substream(id as u64, Some(input[0].schema()), ended(input)).await.unwrap();
        replies.try_collect::<Vec<_>>().await.unwrap();
    }
    let result = execution.finalize(3).await.unwrap().into_rows().concat().await.unwrap();
    assert!(column(&result, 0).into_iter().zip(column(&result, 1)).eq(expected));
}

fn ids(ids: &[i64]) -> Int64Array {
    ids.to_vec().into()
}

#[tokio::test]
async fn a_table_of_groups_updates_combines_and_finishes() {
    let runtime = summing(2);
    let mut table = front_end::sessions(&runtime).group_table(Call::new("sum"), schema()).await.unwrap();
    assert_eq!(sums(&table.finish(ids(&[1])).await.unwrap()), [None]);
    table.update(ids(&[1, 2, 1]), batch([1, 10, 100])).await.unwrap();
    table.update(ids(&[3]), batch([1000])).await.unwrap();
    // Into a group with a state, into one without, from one without, and between two without.
    table.combine(ids(&[1, 1, 8, 8]), ids(&[2, 4, 3, 9])).await.unwrap();
    let finished = table.finish(ids(&[4, 3, 2, 1, 9, 77])).await.unwrap();
    assert_eq!(sums(&finished), [Some(101), Some(1000), Some(111), Some(101), None, None]);
    drop(table);
    assert_idle(&runtime).await;
}

#[tokio::test]
async fn a_table_that_may_be_missing_rows_gives_no_result() {
    let runtime = summing(usize::MAX);
    let mut table = front_end::sessions(&runtime).group_table(Call::new("sum"), schema()).await.unwrap();
    assert_fails(table.update(ids(&[1, 1]), batch([1, -1])).await, "invalid_argument", "negative");
    assert_fails(table.finish(ids(&[1])).await, "invalid_argument", "negative");
}

#[tokio::test]
async fn keys_whose_equal_values_can_differ_in_bytes_are_refused() {
    let lists = ListArray::from_iter_primitive::<Float64Type, _, _>([Some([Some(0.0)])]);
    let input =
        RecordBatch::try_from_iter([("key", Arc::new(lists) as _), ("value", batch([1]).column(0).clone())])
            .unwrap();
    let outcome = summing(2).describe(Call::new("sum").group_by(["key"]), Some(input.schema())).await;
    assert_fails(outcome, "invalid_argument", "cannot be grouped by");
}

#[tokio::test]
async fn a_table_of_groups_counts_against_the_limits_only_while_it_has_groups() {
    let runtime = limited(summing(usize::MAX).functions().cloned(), |limits| limits.max_substreams = 1);
    let bind = async || front_end::sessions(&runtime).group_table(Call::new("sum"), schema()).await.unwrap();
    let (mut first, mut second) = (bind().await, bind().await);
    first.update(ids(&[1]), batch([5])).await.unwrap();
    let open = runtime.open_substreams();
    assert_eq!((open.len(), open[0].execution, open[0].rows), (1, first.id(), 1));
    assert_fails(second.update(ids(&[1]), batch([7])).await, "too_many_substreams", "");

    first.stand_aside();
    assert_fails(second.finish(ids(&[1])).await, "too_many_substreams", "");
    second.clear();
    second.update(ids(&[2]), batch([7])).await.unwrap();
    assert_eq!(sums(&second.finish(ids(&[1, 2])).await.unwrap()), [None, Some(7)]);

    second.clear();
    assert_eq!(sums(&first.finish(ids(&[1])).await.unwrap()), [Some(5)]);
    assert_eq!(runtime.open_substreams().len(), 1);
}
