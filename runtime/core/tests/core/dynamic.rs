//! Functions that are declared as data, and keep their state elsewhere.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use anabranch_core::arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch};
use anabranch_core::arrow::datatypes::{DataType, Int64Type, Schema};
use anabranch_core::bytes::Bytes;
use anabranch_core::testing::Check;
use anabranch_core::*;
use futures::TryStreamExt;
use tokio::time::sleep;

use crate::support::*;

/// Keeps every number, as a buffering function or an aggregate.
#[derive(Clone, Default)]
struct Keep {
    /// Calls and snapshots whose number this divides fail.
    fails_every: Option<usize>,
    steps: Arc<AtomicUsize>,
    bytes_crossed: Arc<AtomicUsize>,
}

impl Keep {
    fn stumble(&self) -> Result<()> {
        let step = self.steps.fetch_add(1, Relaxed) + 1;
        self.fails_every
            .filter(|every| step.is_multiple_of(*every))
            .map_or(Ok(()), |_| Err(Error::transient("lost")))
    }

    fn crossed(&self, numbers: &[i64]) -> Bytes {
        self.bytes_crossed.fetch_add(8 * numbers.len(), Relaxed);
        numbers.iter().flat_map(|number| number.to_le_bytes()).collect()
    }

    fn function(&self, kind: Kind) -> Function {
        let column = (kind == Kind::Aggregate).then(|| Param::column("n", Some(DataType::Int64)));
        Function::dynamic("keep", Declaration::new(kind, column), self.clone())
    }
}

fn decoded(states: &[Bytes]) -> Vec<i64> {
    states.iter().flat_map(|state| state.as_chunks().0).map(|bytes| i64::from_le_bytes(*bytes)).collect()
}

impl Dynamic for Keep {
    type Bound = ();
    type Handler = Vec<i64>;

    async fn bind(&self, _: &mut Bind<Arguments>) -> Result<Schema> {
        Ok(Schema::clone(&schema()))
    }

    async fn restore(&self, _: &Context<Arguments>, snapshot: Bytes) -> Result<Vec<i64>> {
        Ok(decoded(&[snapshot]))
    }

    async fn call(&self, _: &Context<Arguments>, kept: &mut Vec<i64>, step: Step) -> Result<Output> {
        let Step::Process(input) = step else { panic!("{step:?}") };
        kept.extend(column(&input, 0));
        // A replay is not made to fail, or a long one would never get through.
        if kept.last().is_some_and(|&last| last < 100) {
            self.stumble()?;
        }
        Ok(Output::empty())
    }

    async fn snapshot(&self, _: &Context<Arguments>, kept: &mut Vec<i64>) -> Result<Bytes> {
        self.stumble().map(|()| self.crossed(kept))
    }

    async fn finalize(&self, _: &Context<Arguments>, snapshots: States<Bytes>) -> Result<Batches> {
        Ok(batch(decoded(&snapshots.try_collect::<Vec<_>>().await?)).into())
    }

    async fn update(
        &self,
        _: &Context<Arguments>,
        groups: Vec<Vec<Bytes>>,
        places: Vec<u32>,
        input: RecordBatch,
    ) -> Result<Vec<Option<Bytes>>> {
        let mut groups = Vec::from_iter(groups.iter().map(|states| decoded(states)));
        places.iter().zip(column(&input, 0)).for_each(|(&place, number)| groups[place as usize].push(number));
        Ok(groups.iter().map(|group| Some(self.crossed(group))).collect())
    }

    /// A sum that depends on the order.
    async fn finish(&self, _: &Context<Arguments>, groups: Vec<Vec<Bytes>>) -> Result<ArrayRef> {
        Ok(Arc::new(Int64Array::from_iter_values(groups.iter().map(|states| weighed(decoded(states))))))
    }
}

fn weighed(numbers: impl IntoIterator<Item = i64>) -> i64 {
    numbers.into_iter().zip(1..).map(|(number, place)| number * place).sum()
}

#[tokio::test]
async fn a_snapshot_that_fails_is_made_again_with_its_call() {
    for (rows, every) in [(10, 3), (20_000, 3), (20_000, 4), (20_000, 5)] {
        let runtime =
            runtime([Keep { fails_every: Some(every), ..Keep::default() }.function(Kind::Buffering)]);
        let kept = run(&runtime, Call::new("keep"), batches(0..rows, 100)).await.unwrap();
        assert_eq!(kept, Vec::from_iter(0..rows));
        assert_idle(&runtime).await;
    }
}

#[tokio::test]
async fn a_growing_state_crosses_only_a_few_times_its_size() {
    const ROWS: i64 = 400_000;
    for (kind, expected) in
        [(Kind::Buffering, Vec::from_iter(0..ROWS)), (Kind::Aggregate, vec![weighed(0..ROWS)])]
    {
        let keep = Keep::default();
        let kept = run(&runtime([keep.function(kind)]), Call::new("keep"), batches(0..ROWS, 500)).await;
        assert!(kept.unwrap() == expected, "{kind}");
        assert!(keep.bytes_crossed.load(Relaxed) < 4 * 8 * ROWS as usize, "{kind}: {:?}", keep.bytes_crossed);
    }
}

#[tokio::test]
async fn it_passes_a_check() {
    for kind in [Kind::Buffering, Kind::Aggregate] {
        Check::new(Keep::default().function(kind)).batch_sizes([7, 2048]).run(&batch(0..3000)).await.unwrap();
    }
}

/// Waits for its first number of seconds outside its deadline, and then for its second within it.
struct Waits;

impl TableInOut for Waits {
    type Args = ();
    type State = ();

    async fn process(&self, cx: &Context<()>, (): &mut (), input: RecordBatch) -> Result<Output> {
        let seconds = input.column(0).as_primitive::<Int64Type>();
        let wait = |row| sleep(Duration::from_secs(seconds.value(row) as u64));
        // Waits that overlap count once.
        futures::join!(cx.outside_deadline(wait(0)), cx.outside_deadline(wait(0)));
        wait(1).await;
        Ok(input.into())
    }
}

#[tokio::test(start_paused = true)]
async fn a_wait_outside_the_deadline_moves_it_by_as_much() {
    let runtime = runtime([Function::table_in_out("waits", Waits).with_deadline(Duration::from_secs(10))]);
    for outside in [0, 5, 1000] {
        run(&runtime, Call::new("waits"), vec![batch([outside, 9]); 2]).await.unwrap();
        let late =
            run(&runtime, Call::new("waits"), vec![batch([outside, 9]), batch([outside / 2, 11])]).await;
        assert_fails(late, "deadline_exceeded", "10s");
    }
}

#[tokio::test]
async fn a_scalar_in_slices_gives_one_reply_in_order() {
    let double = Function::from_fn("double", ["n"], |n: i64| 2 * n).with_input_rows_per_call(3);
    let replies = replies(&runtime([double]), Call::new("double"), batches(0..100, 50)).await.unwrap();
    assert!(replies.iter().all(|reply| reply.parent_rows.is_none() && !reply.more));
    let doubled = Vec::from_iter(replies.iter().map(|reply| column(&reply.batch, 0)));
    assert_eq!(doubled, [0, 100].map(|first| Vec::from_iter((first..first + 100).step_by(2))));
}
