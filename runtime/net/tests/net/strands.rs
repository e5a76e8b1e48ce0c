//! The tasks of a connection share a thread, and yet hold one another up for no longer than a moment.

use std::future::pending;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use anabranch_core::Runtime;
use anabranch_core::front_end::spawn_nearby;
use futures::FutureExt;
use futures::future::join_all;
use tokio::sync::oneshot;
use tokio::task::yield_now;
use tokio::time::{sleep, timeout};

const PATIENCE: Duration = Duration::from_secs(60);

async fn on_strand<T: Send + 'static>(connection: impl Future<Output = T> + Send + 'static) -> T {
    let runtime = Runtime::builder().build().unwrap();
    timeout(PATIENCE, anabranch_net::on_strand(&runtime, connection)).await.unwrap()
}

fn nearby<T: Send + 'static>(task: impl Future<Output = T> + Send + 'static) -> oneshot::Receiver<T> {
    let (report, outcome) = oneshot::channel();
    spawn_nearby(task.map(|output| drop(report.send(output))));
    outcome
}

/// Blocks the thread for long enough to spread the strand, or to gather it if the connection does it.
fn toil() {
    std::thread::sleep(Duration::from_millis(10));
}

/// Has a task wake the connection and then wait, with `block`, for its answer.
async fn ask_the_connection(block: fn(&dyn Fn() -> bool) -> bool) -> bool {
    let ((ask, asked), (answer, answered)) = (oneshot::channel(), std::sync::mpsc::channel());
    let outcome = nearby(async move {
        ask.send(()).unwrap();
        block(&|| answered.recv_timeout(PATIENCE).is_ok())
    });
    asked.await.unwrap();
    answer.send(()).is_ok() && outcome.await.unwrap()
}

#[tokio::test]
async fn light_tasks_share_one_tokio_task() {
    let ids = on_strand(async {
        // This leaves room for any hiccup of the machine.
        (0..3).for_each(|_| toil());
        join_all([(); 2].map(|()| nearby(async { tokio::task::id() }))).await
    });
    assert!(matches!(ids.await[..], [Ok(first), Ok(second)] if first == second));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 3)]
async fn the_connection_goes_on_while_a_task_blocks_its_thread() {
    assert!(on_strand(ask_the_connection(|wait| wait())).await);
    let once_spread = async {
        nearby(async { toil() }).await.unwrap();
        ask_the_connection(|wait| wait()).await
    };
    assert!(on_strand(once_spread).await);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn the_connection_goes_on_while_a_task_blocks_in_place_on_the_only_worker() {
    assert!(on_strand(ask_the_connection(|wait| tokio::task::block_in_place(wait))).await);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 3)]
async fn tasks_with_real_work_spread_over_the_threads() {
    let (working, overlapped) = (Arc::new(AtomicUsize::new(0)), Arc::new(AtomicBool::new(false)));
    let work = move |_| {
        let (working, overlapped) = (working.clone(), overlapped.clone());
        nearby(async move {
            for _ in 0..200 {
                overlapped.fetch_or(working.fetch_add(1, SeqCst) > 0, SeqCst);
                std::thread::sleep(Duration::from_micros(200));
                working.fetch_sub(1, SeqCst);
                yield_now().await;
            }
            overlapped.load(SeqCst)
        })
    };
    assert_eq!(on_strand(async { join_all((0..8).map(work)).await }).await, vec![Ok(true); 8]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 3)]
async fn no_wake_up_is_lost_as_the_strand_spreads_and_gathers() {
    let hops = || async {
        let mut total = 0;
        for hop in 0..50 {
            total += tokio::task::spawn_blocking(move || hop).await.unwrap();
        }
        total
    };
    on_strand(async move {
        for round in 0..20 {
            let tasks = Vec::from_iter((0..16).map(|_| nearby(hops())));
            match round % 2 {
                0 => nearby(async { toil() }).await.unwrap(),
                _ => toil(),
            }
            assert_eq!(join_all(tasks).await, vec![Ok(1225); 16]);
        }
    })
    .await;
}

#[tokio::test]
async fn a_panic_ends_its_own_task_alone() {
    let outcomes = on_strand(async { join_all([0, 2].map(|n| nearby(async move { 4 / n }))).await }).await;
    assert!(matches!(outcomes[..], [Err(_), Ok(2)]));
}

#[tokio::test]
async fn a_strand_lasts_until_its_last_task_has_ended() {
    let late = sleep(Duration::from_millis(10)).map(|()| "done");
    assert_eq!(on_strand(async { (nearby(late),) }).await.0.try_recv(), Ok("done"));
}

#[test]
fn a_connection_and_its_tasks_are_dropped_with_tokio() {
    let tokio = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    let held = Arc::new(());
    let (by_connection, by_task) = (held.clone(), held.clone());
    let (started, has_started) = oneshot::channel();
    tokio.spawn(on_strand(async move {
        let (_open, closed) = oneshot::channel::<()>();
        spawn_nearby(async move {
            started.send(()).unwrap();
            let _ = closed.await;
            pending::<()>().await;
            drop(by_task);
        });
        pending::<()>().await;
        drop(by_connection);
    }));
    tokio.block_on(has_started).unwrap();
    assert_eq!(Arc::strong_count(&held), 3);
    drop(tokio);
    assert_eq!(Arc::strong_count(&held), 1);
}
