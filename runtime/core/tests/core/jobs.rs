//! Jobs: what is reused, what never is, and how a row with pages goes on.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::SeqCst};

use anabranch_core::arrow::array::{Int64Array, RecordBatch};
use anabranch_core::arrow::datatypes::Schema;
use anabranch_core::*;
use anabranch_filter::col;
use anabranch_store::SqliteStore;
use futures::future::try_join_all;
use proptest::prelude::*;
use tempfile::TempDir;

use crate::support::*;

/// A store that outlives its runtimes, and a count of the rows that were paid for.
struct Rig {
    home: TempDir,
    paid: Arc<AtomicI64>,
}

#[derive(Args)]
struct BillArgs {
    n: Column<i64>,
    #[arg(default = 0)]
    factor: i64,
}

/// Gives each row `n` times a million, and a number that no other answer has.
struct Bill(Arc<AtomicI64>);

impl RowTransform for Bill {
    type Args = BillArgs;
    type Cursor = ();

    async fn bind(&self, _: &mut Bind<BillArgs>) -> Result<Schema> {
        Ok(Schema::clone(&schema()))
    }

    async fn process(&self, cx: &Context<BillArgs>, (): &mut (), input: RecordBatch) -> Result<Output> {
        tokio::task::yield_now().await;
        let numbers = cx.args().n.of(&input).values().iter();
        Ok(batch(numbers.map(|n| (n + cx.args().factor) * 1_000_000 + self.0.fetch_add(1, SeqCst))).into())
    }
}

impl Rig {
    fn new() -> Self {
        Self { home: TempDir::new().unwrap(), paid: Arc::default() }
    }

    fn bill(&self) -> Function {
        Function::row_transform("bill", Bill(self.paid.clone()))
    }

    fn start(&self, function: Function, edit: impl FnOnce(&mut Limits)) -> Runtime {
        let (store, mut limits) =
            (SqliteStore::open(self.home.path().join("jobs.db")).unwrap(), Limits::default());
        edit(&mut limits);
        Runtime::builder().function(function).store(store).limits(limits).build().unwrap()
    }

    fn paid(&self) -> i64 {
        self.paid.load(SeqCst)
    }
}

fn bill() -> Call {
    Call::new("bill").job("j")
}

#[test]
fn each_distinct_row_is_paid_for_once_whatever_the_batches_the_order_and_the_process() {
    let numbers = || prop::collection::vec(0..200_i64, 0..300);
    let config =
        ProptestConfig { cases: 24, rng_seed: prop::test_runner::RngSeed::Fixed(17), ..Default::default() };
    let tokio = tokio::runtime::Runtime::new().unwrap();
    proptest!(config, |(runs in prop::collection::vec((numbers(), 1..90_usize, 1..9_usize), 3))| {
        let (rig, mut known) = (Rig::new(), std::collections::HashMap::new());
        for (numbers, batch_rows, call_rows) in runs {
            let input = numbers.chunks(batch_rows).map(|chunk| batch(chunk.to_vec())).collect();
            let answers = tokio.block_on(async {
                let runtime = rig.start(rig.bill().with_input_rows_per_call(call_rows).with_max_workers(4), |_| {});
                run(&runtime, bill(), input).await.unwrap()
            });
            prop_assert_eq!(Vec::from_iter(answers.iter().map(|answer| answer / 1_000_000)), numbers.clone());
            for (n, answer) in numbers.into_iter().zip(answers) {
                prop_assert_eq!(*known.entry(n).or_insert(answer), answer);
            }
            prop_assert_eq!(rig.paid(), known.len() as i64);
        }
    });
}

#[tokio::test]
async fn calls_that_race_get_the_same_answers() {
    let rig = Rig::new();
    let runtimes = [(); 4].map(|()| rig.start(rig.bill(), |_| {}));
    let all = try_join_all(runtimes.iter().map(|runtime| run(runtime, bill(), batches(0..500, 100))))
        .await
        .unwrap();
    assert!(all.iter().all(|answers| *answers == all[0]));
}

#[tokio::test]
async fn other_constants_another_version_or_another_principal_get_no_recorded_answer() {
    let rig = Rig::new();
    let pays = async |function: Function, call: Call| {
        let before = rig.paid();
        run(&rig.start(function, |_| {}), call, batches(0..10, 10)).await.unwrap();
        rig.paid() - before
    };
    let others = [
        (rig.bill(), bill()),
        (rig.bill(), bill().arg("factor", 1)),
        (rig.bill(), bill().principal("ada")),
        (rig.bill(), bill().principal("bo")),
        (rig.bill(), bill().job("k")),
        (rig.bill().with_state_version(2), bill()),
        (Function::row_transform("other", Bill(rig.paid.clone())), Call::new("other").job("j")),
    ];
    for expected in [10, 0] {
        for (function, call) in others.clone() {
            assert_eq!(pays(function, call).await, expected);
        }
    }
    assert_eq!(pays(rig.bill(), Call::new("bill")).await, 10);

    let token = Secret::new("key", "http").with_value("bearer_token", "hunter2-hunter2");
    for same in [
        bill().arg("factor", 0),
        bill().secret(token),
        bill().max_workers(1),
        bill().on_error(OnError::Column),
    ] {
        assert_eq!(pays(rig.bill(), same).await, 0);
    }
}

#[tokio::test]
async fn a_filter_or_a_choice_of_columns_does_not_narrow_the_record() {
    let (rig, hook) = (Rig::new(), Hook::none());
    let (runtime, call) = (rig.start(count(&hook), |_| {}), Call::new("count").job("j"));
    let narrow = call.clone().columns(["call_rows"]).filter(col("i").ge(2));
    assert_eq!(run(&runtime, narrow, vec![batch([3, 4])]).await.unwrap(), [1, 1, 1]);
    assert_eq!(run(&runtime, call, vec![batch([4, 3])]).await.unwrap(), [0, 1, 2, 3, 0, 1, 2]);
    assert_eq!(hook.calls(), 2);
}

#[tokio::test]
async fn a_row_with_pages_goes_on_from_its_last() {
    let rig = Rig::new();
    let hook = Hook::new(async |call| if call == 81 { Err(Error::invalid("stop")) } else { Ok(()) });
    let call = Call::new("count").job("j").arg("page_size", 2);
    assert_fails(
        run(&rig.start(count(&hook), |_| {}), call.clone(), vec![batch([200])]).await,
        "invalid_argument",
        "stop",
    );
    for _ in 0..2 {
        let rows = run(&rig.start(count(&hook), |_| {}), call.clone(), vec![batch([200, 0, 200])]).await;
        assert_eq!(rows.unwrap(), Vec::from_iter((0..200).chain(0..200)));
        assert_eq!(hook.calls(), 100 + 1 + 1);
    }
}

#[tokio::test]
async fn only_the_rows_that_failed_are_tried_again() {
    let (rig, seen) = (Rig::new(), Arc::new(parking_lot::Mutex::new(Vec::new())));
    let flaky = |is_broken: bool| {
        let seen = seen.clone();
        Function::from_fn("f", ["n"], move |n: i64| {
            seen.lock().push(n);
            if is_broken && n % 10 == 3 { Err(Error::invalid("no")) } else { Ok(n) }
        })
    };
    let call = Call::new("f").job("j").on_error(OnError::Null);
    run(&rig.start(flaky(true), |_| {}), call.clone(), batches(0..30, 30)).await.unwrap();
    seen.lock().clear();
    let replies = replies(&rig.start(flaky(false), |_| {}), call, batches(0..30, 30)).await.unwrap();
    assert_eq!(replies[0].batch.column(0).as_ref(), &Int64Array::from_iter_values(0..30));
    assert_eq!(*seen.lock(), [3, 13, 23]);
    let counts = replies[0].counts.as_ref().unwrap();
    assert_eq!((counts.answered, counts.reused, counts.failed.count), (30, 27, 0));
}

#[tokio::test]
async fn a_volatile_function_is_not_called_again_to_find_the_row_that_fails_its_call() {
    let hook = Hook::new(async |_| Err(Error::invalid("no")));
    let function = count(&hook).with_input_rows_per_call(32).with_stability(Stability::Volatile);
    let rig = Rig::new();
    let outcome = run(&rig.start(function, |_| {}), Call::new("count").job("j"), batches(0..32, 32)).await;
    assert_fails(outcome, "invalid_argument", "no");
    assert_eq!(hook.calls(), 1);
}

#[tokio::test]
async fn a_job_at_its_limit_keeps_what_was_paid_for() {
    let rig = Rig::new();
    let small = rig.start(rig.bill().with_input_rows_per_call(10), |limits| limits.max_job_bytes = 1000);
    assert_fails(run(&small, bill(), batches(0..1000, 100)).await, "job_too_large", "max_job_bytes");
    small.shutdown().await;
    assert!(rig.paid() < 200);
    run(&rig.start(rig.bill(), |_| {}), bill(), batches(0..1000, 100)).await.unwrap();
    assert_eq!(rig.paid(), 1000);
}

#[tokio::test]
async fn a_principal_lists_and_deletes_its_own_jobs() {
    let rig = Rig::new();
    let runtime = rig.start(rig.bill(), |_| {});
    run(&runtime, bill().principal("ada"), vec![batch([1, 2, 1])]).await.unwrap();
    assert_eq!(runtime.jobs("bo").await.unwrap(), []);
    assert_fails(runtime.delete_job("j", "bo").await, "unknown_job", "\"j\"");
    let listed = runtime.jobs("ada").await.unwrap();
    assert_eq!((listed.len(), &*listed[0].name, listed[0].rows), (1, "j", 2));
    runtime.delete_job("j", "ada").await.unwrap();
    run(&runtime, bill().principal("ada"), vec![batch([1])]).await.unwrap();
    assert_eq!(rig.paid(), 3);
}

#[tokio::test]
async fn a_job_that_could_not_be_kept_is_refused_before_any_call() {
    let rig = Rig::new();
    assert_fails(run(&runtime([rig.bill()]), bill(), vec![batch([1])]).await, "no_job_store", "SqliteStore");
    for name in [String::new(), "a\nb".into(), "x".repeat(201)] {
        let refused = run(&rig.start(rig.bill(), |_| {}), bill().job(name), vec![batch([1])]).await;
        assert_fails(refused, "invalid_argument", "a job's name");
    }
    let stateful = rig.start(partials(&Hook::none()), |_| {});
    assert_fails(
        run(&stateful, Call::new("partials").job("j"), vec![batch([1])]).await,
        "invalid_argument",
        "job",
    );
    assert_eq!(rig.paid(), 0);
}
