//! A caller gets its error on time wherever its handler runs, and a handler can tell when to stop.

use std::num::NonZero;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

use anabranch_core::arrow::array::RecordBatch;
use anabranch_core::arrow::datatypes::Schema;
use anabranch_core::front_end::Turns;
use anabranch_core::*;
use futures::future::join_all;
use tokio::time::timeout;

use crate::support::*;

const DEADLINE: Duration = Duration::from_millis(500);
const PATIENCE: Duration = Duration::from_secs(60);

/// Keeps a thread from when it is set until it is dropped.
#[derive(Default)]
struct Trap(Arc<Springs>);

#[derive(Default)]
struct Springs {
    is_set: AtomicBool,
    caught: AtomicUsize,
}

impl Springs {
    fn pass(&self) {
        self.caught.fetch_add(self.is_set.load(SeqCst).into(), SeqCst);
        while self.is_set.load(SeqCst) {
            std::thread::sleep(Duration::from_millis(1));
        }
    }
}

impl Drop for Trap {
    fn drop(&mut self) {
        self.0.is_set.store(false, SeqCst);
    }
}

/// Passes its trap in one phase.
struct Trapped(Arc<Springs>, &'static str);

impl Trapped {
    fn pass(&self, phase: &str) {
        if phase == self.1 {
            self.0.pass();
        }
    }
}

impl TableInOut for Trapped {
    type Args = ();
    type State = ();

    async fn bind(&self, _: &mut Bind<()>) -> Result<Schema> {
        self.pass("bind");
        Ok(Schema::clone(&schema()))
    }

    async fn process(&self, _: &Context<()>, (): &mut (), input: RecordBatch) -> Result<Output> {
        self.pass("process");
        Ok(input.into())
    }

    async fn finalize(&self, _: &Context<()>, _: States<()>) -> Result<Batches> {
        self.pass("finalize");
        Ok(Batches::empty())
    }
}

fn trapped(trap: &Trap, phase: &'static str) -> Function {
    Function::table_in_out("trapped", Trapped(trap.0.clone(), phase)).with_deadline(DEADLINE)
}

async fn call_trapped(runtime: &Runtime) -> Result<Vec<i64>> {
    timeout(PATIENCE, run(runtime, Call::new("trapped"), vec![batch([1])])).await.unwrap()
}

/// Makes enough quick calls for the function to run on the async threads, and then sets the trap.
async fn earn_trust(runtime: &Runtime, trap: &Trap) {
    for _ in 0..50 {
        call_trapped(runtime).await.unwrap();
    }
    trap.0.is_set.store(true, SeqCst);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 64)]
async fn a_quick_function_that_stops_returning_fails_its_callers_and_shows_as_stuck() {
    for phase in ["bind", "process", "finalize"] {
        let trap = Trap::default();
        let runtime = runtime([trapped(&trap, phase), Function::table_in_out("echo", Echo(Hook::none()))]);
        earn_trust(&runtime, &trap).await;
        for outcome in join_all((0..4).map(|_| call_trapped(&runtime))).await {
            assert_fails(
                outcome,
                "deadline_exceeded",
                &format!("in {phase}: the call took longer than the function's"),
            );
        }
        assert_eq!(trap.0.caught.load(SeqCst), 4);
        assert_eq!(Vec::from_iter(runtime.stuck_functions()), ["trapped"]);
        assert_eq!(runtime.activity().overdue_calls, if phase == "bind" { 0 } else { 4 });
        assert_eq!(run(&runtime, Call::new("echo"), vec![batch([1])]).await.unwrap(), [1]);
        drop(trap);
        assert_idle(&runtime).await;
        eventually("nothing was stuck", || runtime.stuck_functions().count() == 0).await;
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 64)]
async fn a_turn_fails_on_time_too() {
    let trap = Trap::default();
    let runtime = runtime([trapped(&trap, "process")]);
    earn_trust(&runtime, &trap).await;
    let execution = runtime.open(Call::new("trapped")).await.unwrap();
    let turns = Turns::substream(&runtime, execution, 0, Some(schema())).unwrap();
    let turn = timeout(PATIENCE, turns.take(None, vec![Input::Batch(batch([1]))])).await.unwrap();
    assert_fails(turn, "deadline_exceeded", "in process");
}

#[test]
fn handlers_on_their_own_threads_leave_the_host_its_only_thread_and_its_pool() {
    let host =
        tokio::runtime::Builder::new_current_thread().enable_time().max_blocking_threads(1).build().unwrap();
    host.block_on(async {
        let trap = Trap::default();
        let functions = [trapped(&trap, "process"), Function::table_in_out("echo", Echo(Hook::sleeping(1)))];
        let runtime = Runtime::builder()
            .functions(functions)
            .handler_threads(NonZero::new(5).unwrap())
            .build()
            .unwrap();
        earn_trust(&runtime, &trap).await;
        for outcome in join_all((0..4).map(|_| call_trapped(&runtime))).await {
            assert_fails(outcome, "deadline_exceeded", "");
        }
        assert_eq!(tokio::task::spawn_blocking(|| 7).await.unwrap(), 7);
        assert_eq!(run(&runtime, Call::new("echo"), vec![batch([1])]).await.unwrap(), [1]);
    });
}

#[tokio::test]
async fn a_function_with_many_stuck_calls_gets_no_more_threads() {
    let trap = Trap::default();
    let runtime = runtime([trapped(&trap, "process").with_blocking_calls()]);
    trap.0.is_set.store(true, SeqCst);
    join_all((0..64).map(|_| call_trapped(&runtime))).await;
    assert_fails(call_trapped(&runtime).await, "workers_stuck", "");
    assert_eq!(runtime.activity().overdue_calls, 64);
}

#[tokio::test(start_paused = true)]
async fn the_shortest_deadline_counts_in_every_process() {
    let seconds = Duration::from_secs;
    for (own, asked, expected) in [
        (20, 30, "call_deadline = 10s"),
        (5, 30, "function's deadline = 5s"),
        (5, 2, "caller's deadline = 2s"),
    ] {
        let (store, slow) =
            (Arc::new(anabranch_store::MemoryStore::new()), partials(&Hook::sleeping(60_000)));
        let replica = || {
            let mut limits = Limits::default();
            limits.call_deadline = seconds(10);
            let function = slow.clone().with_deadline(seconds(own));
            Runtime::builder().function(function).limits(limits).shared_store(store.clone()).build().unwrap()
        };
        let id = replica().open(Call::new("partials").deadline(seconds(asked))).await.unwrap().id();
        let execution = replica().execution(id, "").await.unwrap();
        assert_fails(commit(&execution, 0, vec![batch([1])]).await, "deadline_exceeded", expected);
    }
}

#[tokio::test]
async fn a_callers_own_deadline_does_not_make_a_function_look_stuck() {
    let trap = Trap::default();
    let runtime =
        runtime([Function::table_in_out("trapped", Trapped(trap.0.clone(), "process")).with_max_workers(1)]);
    trap.0.is_set.store(true, SeqCst);
    let outcome = run(&runtime, Call::new("trapped").deadline(DEADLINE), vec![batch([1])]).await;
    assert_fails(outcome, "deadline_exceeded", "the caller's deadline");
    assert_eq!((runtime.activity().overdue_calls, runtime.stuck_functions().count()), (1, 0));
}

/// Loops on a negative number until it is cancelled, and notes how much time it had at first.
struct Polite(Arc<std::sync::Mutex<Option<Duration>>>);

impl TableInOut for Polite {
    type Args = ();
    type State = ();

    async fn process(&self, cx: &Context<()>, (): &mut (), input: RecordBatch) -> Result<Output> {
        if column(&input, 0)[0] < 0 {
            *self.0.lock().unwrap() = Some(cx.deadline() - Instant::now());
            while !cx.is_cancelled() {
                std::thread::sleep(Duration::from_millis(1));
            }
        }
        Ok(input.into())
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 64)]
async fn a_handler_sees_its_deadline_and_that_its_caller_has_gone() {
    for quick_calls in [0, 50] {
        let time_left = Arc::default();
        let runtime = runtime([Function::table_in_out("polite", Polite(Arc::clone(&time_left)))]);
        let call = |n| runtime.call(Call::new("polite"), schema(), source(vec![batch([n])]));
        for _ in 0..quick_calls {
            call(1).await.unwrap().concat().await.unwrap();
        }
        let rows = call(-1).await.unwrap();
        eventually("the handler looped", || time_left.lock().unwrap().is_some()).await;
        assert!((240..=300).contains(&time_left.lock().unwrap().unwrap().as_secs()));
        drop(rows);
        assert_idle(&runtime).await;

        let late = run(&runtime, Call::new("polite").deadline(DEADLINE), vec![batch([-1])]).await;
        assert_fails(late, "deadline_exceeded", "");
        assert_idle(&runtime).await;
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 64)]
async fn a_handler_that_stops_early_at_its_deadline_never_commits() {
    let runtime = runtime([Function::table_in_out("polite", Polite(Arc::default()))]);
    let execution = runtime.open(Call::new("polite").deadline(DEADLINE)).await.unwrap();
    for outcome in join_all((0..60).map(|substream| commit(&execution, substream, vec![batch([-1])]))).await {
        assert_fails(outcome, "deadline_exceeded", "");
    }
}

#[tokio::test]
async fn a_call_that_misses_its_deadline_while_it_waits_for_a_thread_never_runs() {
    let (busy, waiting) = (Trap::default(), Trap::default());
    let other = Function::table_in_out("other", Trapped(waiting.0.clone(), "bind")).with_deadline(DEADLINE);
    let functions = [trapped(&busy, "process"), other];
    let runtime =
        Runtime::builder().functions(functions).handler_threads(NonZero::<usize>::MIN).build().unwrap();
    [&busy, &waiting].iter().for_each(|trap| trap.0.is_set.store(true, SeqCst));
    assert_fails(call_trapped(&runtime).await, "deadline_exceeded", "");
    assert_fails(run(&runtime, Call::new("other"), vec![batch([1])]).await, "deadline_exceeded", "");
    assert_eq!(Vec::from_iter(runtime.stuck_functions()), ["trapped"]);
    drop(busy);
    assert_eq!(call_trapped(&runtime).await.unwrap(), [1]);
    assert_eq!(waiting.0.caught.load(SeqCst), 0);
}
