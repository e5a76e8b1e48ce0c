//! Set-up before the first call, and shutdown after the last.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use anabranch_core::*;
use futures::FutureExt;
use futures::future::{join, join_all};
use tokio::time::{sleep, timeout};

use crate::support::*;

const MINUTE: Duration = Duration::from_secs(60);

/// Its set-up fires the hook, and gives 100.
fn hundred(hook: &Hook) -> Resource<i64> {
    let hook = hook.clone();
    Resource::new("the offset", async move || hook.fire().await.map(|()| 100))
}

fn adding(name: &str, resource: &Resource<i64>) -> Function {
    let offset = resource.clone();
    Function::from_fn(name, ["n"], move |n: i64| n + *offset).with_resource(resource)
}

async fn add_one(runtime: &Runtime, name: &str) -> Result<Vec<i64>> {
    run(runtime, Call::new(name), vec![batch([1])]).await
}

fn is_ready(runtime: &Runtime) -> bool {
    matches!(runtime.set_up().now_or_never(), Some(Ok(())))
}

/// The shutdown hooks that have run.
#[derive(Clone, Default)]
struct Closed(Arc<Mutex<Vec<&'static str>>>);

impl Closed {
    fn watch(&self, name: &'static str, resource: Resource<i64>) -> Resource<i64> {
        let closed = self.clone();
        resource.on_shutdown(async move |offset| {
            assert_eq!(*offset, 100);
            closed.0.lock().unwrap().push(name);
        })
    }

    fn names(&self) -> Vec<&'static str> {
        self.0.lock().unwrap().clone()
    }
}

#[tokio::test(start_paused = true)]
async fn one_set_up_serves_every_call_and_counts_against_no_deadline() {
    let hook = Hook::sleeping(60_000);
    let offset = hundred(&hook);
    let functions =
        [adding("a", &offset), adding("b", &offset), Function::from_fn("plain", ["n"], |n: i64| n)];
    let runtime = limited(functions, |limits| limits.call_deadline = Duration::from_secs(1));
    assert_eq!((add_one(&runtime, "plain").await.unwrap(), hook.calls()), (vec![1], 0));

    for answer in join_all(["a", "b", "a"].map(|name| add_one(&runtime, name))).await {
        assert_eq!(answer.unwrap(), [101]);
    }
    assert_eq!((add_one(&runtime, "b").await.unwrap(), hook.calls()), (vec![101], 1));
}

#[tokio::test(start_paused = true)]
async fn every_way_to_a_handler_waits_for_the_set_up() {
    for way in ["describe", "scan", "fan_out"] {
        let hook = Hook::new(|_| async { Err(Error::failed("no route to the database")) });
        let (resource, handlers) = (hundred(&hook), Hook::none());
        let runtime =
            runtime([numbers(&handlers), partials(&handlers)].map(|it| it.with_resource(&resource)));
        let outcome = match way {
            "describe" => runtime.describe(numbers_below(1), None).await.map(drop),
            "scan" => runtime.scan(numbers_below(1), 2).await.map(drop),
            _ => runtime.fan_out(Call::new("partials"), schema(), [source(vec![batch([1])])]).await.map(drop),
        };
        assert_fails(outcome, "setup_failed", "no route");
        assert_eq!(handlers.calls(), 0);
    }
}

#[tokio::test]
async fn a_finalize_in_another_runtime_sets_up_there() {
    let (store, set_ups) = (Arc::new(anabranch_store::MemoryStore::default()), Hook::none());
    let start = || {
        let function = partials(&Hook::none()).with_resource(&hundred(&set_ups));
        Runtime::builder().function(function).shared_store(store.clone()).build().unwrap()
    };
    let (first, second) = (start(), start());
    let execution = first.open(Call::new("partials")).await.unwrap();
    commit(&execution, 0, vec![batch([1, 2])]).await.unwrap();
    let found = second.execution(execution.id(), "").await.unwrap();
    assert_eq!((finalize(&found, 1).await.unwrap(), set_ups.calls()), (vec![3], 2));
}

#[tokio::test(start_paused = true)]
async fn callers_that_give_up_do_not_start_it_over() {
    let hook = Hook::sleeping(60_000);
    let runtime = runtime([adding("a", &hundred(&hook))]);
    for _ in 0..5 {
        timeout(MINUTE / 6, add_one(&runtime, "a")).await.unwrap_err();
        assert!(!is_ready(&runtime));
    }
    // It goes on while nobody waits.
    sleep(MINUTE / 4).await;
    assert!(is_ready(&runtime));
    assert_eq!((add_one(&runtime, "a").await.unwrap(), hook.calls()), (vec![101], 1));
    assert_idle(&runtime).await;
}

#[tokio::test(start_paused = true)]
async fn a_runtime_sets_up_side_by_side_and_one_resource_can_wait_for_another() {
    let hook = Hook::sleeping(1000);
    let (first, second) = (hundred(&hook), hundred(&hook));
    let inner = first.clone();
    let twice = Resource::new("twice", async move || inner.set_up().await.map(|offset| 2 * offset));
    let runtime = runtime([adding("a", &first), adding("b", &second), adding("c", &twice)]);
    runtime.set_up().await.unwrap();
    assert_eq!((hook.calls(), hook.peak(), *twice), (2, 2, 200));
}

#[tokio::test(start_paused = true)]
async fn a_failure_is_shared_for_a_moment_and_then_tried_again() {
    let hook =
        Hook::new(|call| async move { if call == 1 { Err(Error::failed("refused")) } else { Ok(()) } });
    let runtime = runtime([adding("a", &hundred(&hook))]);
    for _ in 0..10 {
        let error = add_one(&runtime, "a").await.unwrap_err();
        assert_eq!((error.kind(), error.function()), (ErrorKind::Unavailable, Some("a")));
        assert_fails(Err::<(), _>(error), "setup_failed", "cannot set up the offset: refused");
    }
    // No row is at fault, so none may become NULL for it.
    let lenient = run(&runtime, Call::new("a").on_error(OnError::Null), vec![batch([1])]);
    assert_fails(lenient.await, "setup_failed", "refused");
    assert_fails(runtime.set_up().await, "setup_failed", "refused");
    assert_eq!(hook.calls(), 1);

    sleep(Duration::from_secs(2)).await;
    assert_eq!((add_one(&runtime, "a").await.unwrap(), hook.calls()), (vec![101], 2));
}

#[tokio::test(start_paused = true)]
async fn a_set_up_that_panics_or_hangs_fails() {
    let panicking = runtime([adding("a", &hundred(&Hook::panicking(|_| true)))]);
    assert_fails(add_one(&panicking, "a").await, "setup_failed", "boom");
    let hanging = runtime([adding("a", &hundred(&Hook::sleeping(3_600_000)).with_timeout(MINUTE))]);
    assert_fails(add_one(&hanging, "a").await, "setup_failed", "timeout = 60s");
}

#[tokio::test]
async fn a_resource_that_is_used_but_not_declared_says_so() {
    let offset = hundred(&Hook::none());
    let runtime = runtime([Function::from_fn("a", ["n"], move |n: i64| n + *offset).without_restarts()]);
    assert_fails(add_one(&runtime, "a").await, "handler_panicked", "add `with_resource`");
}

#[tokio::test]
async fn shutdown_closes_what_was_set_up_once_and_the_last_first() {
    let closed = Closed::default();
    let [a, b, unused] =
        ["a", "b", "unused"].map(|name| adding(name, &closed.watch(name, hundred(&Hook::none()))));
    let broken = hundred(&Hook::none()).on_shutdown(async |_| std::panic::resume_unwind(Box::new("boom")));
    let runtime = runtime([a, b, unused, adding("broken", &broken)]);
    for name in ["b", "a", "broken"] {
        add_one(&runtime, name).await.unwrap();
    }
    join(runtime.shutdown(), runtime.shutdown()).await;
    assert_eq!(closed.names(), ["b", "a"]);
    assert_fails(runtime.set_up().await, "shutting_down", "");
}

#[tokio::test]
async fn a_shared_resource_closes_with_its_last_runtime() {
    let (closed, hook) = (Closed::default(), Hook::none());
    let offset = closed.watch("shared", hundred(&hook));
    let start = || runtime([adding("a", &offset)]);
    let (first, second) = (start(), start());
    add_one(&first, "a").await.unwrap();
    first.shutdown().await;
    assert_eq!((add_one(&second, "a").await.unwrap(), closed.names()), (vec![101], vec![]));

    second.shutdown().await;
    assert_eq!((closed.names(), hook.calls()), (vec!["shared"], 1));
    assert_fails(add_one(&start(), "a").await, "shutting_down", "the offset has been shut down");
}

#[tokio::test(start_paused = true)]
async fn shutdown_stops_a_set_up_and_those_who_wait_for_it() {
    let (closed, hook) = (Closed::default(), Hook::sleeping(600_000));
    let offset = closed.watch("a", hundred(&hook));
    let runtime = runtime([adding("a", &offset)]);
    let (call, outsider, ()) = tokio::join!(
        add_one(&runtime, "a"),
        sleep(MINUTE).then(|()| offset.set_up()),
        sleep(2 * MINUTE).then(|()| runtime.shutdown()),
    );
    assert_fails(call, "shutting_down", "");
    assert_fails(outsider, "shutting_down", "");
    assert_eq!((hook.calls(), closed.names()), (1, vec![]));
}

#[test]
fn a_set_up_that_ended_with_its_tokio_runtime_starts_again_on_the_next() {
    let tokio =
        || tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    let offset = hundred(&Hook::sleeping(600_000));
    tokio().block_on(async { timeout(MINUTE, offset.set_up()).await.unwrap_err() });
    let later = async { sleep(MINUTE).then(|()| offset.set_up()).await };
    assert_eq!(tokio().block_on(later).unwrap(), &100);
}
