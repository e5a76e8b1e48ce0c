//! What a destructor drops, and what it must leave.

use std::future::pending;
use std::time::Duration;

use tokio::time::sleep;

use crate::client::{Sum, talk};
use crate::fixture::{runtime, serve, service};

#[tokio::test]
async fn a_group_that_was_filled_just_before_another_s_destructor_survives_it() {
    let sum = Sum::bind(service()).await;
    sum.update(&[(0, 1)]).await.ok();
    assert_eq!(sum.values(&[0]).await, [Some(1)]);
    sum.update(&[(1, 20)]).await.ok();
    sum.destruct().await;
    sum.update(&[(1, 300)]).await.ok();
    assert_eq!(sum.values(&[1, 2]).await, [Some(320), None]);
}

#[tokio::test]
async fn a_dropped_group_is_refused_and_not_answered_as_empty() {
    let sum = Sum::bind(service()).await;
    sum.update(&[(0, 1), (1, 2)]).await.ok();
    sum.destruct().await;
    sum.finalize(&[1, 2]).await.assert_fails("group_dropped");
    sum.update(&[(0, 1)]).await.assert_fails("group_dropped");
}

/// Threads fill, merge and read groups, and each destructor that DuckDB would send arrives some steps late.
#[tokio::test]
async fn late_destructors_never_cost_a_live_group() {
    for seed in 0..20 {
        let (sum, mut random) = (Sum::bind(service()).await, fastrand::Rng::with_seed(seed));
        let (mut threads, mut next_id, mut destructors) = ([None::<(i64, i64)>; 3], 0, 0);
        let mut new_id = || {
            next_id += 1;
            next_id - 1
        };
        for _ in 0..150 {
            let thread = random.usize(..2 + seed as usize % 2);
            match (threads[thread], random.u8(..6)) {
                (_, 0) if destructors > 0 => {
                    destructors -= 1;
                    sum.destruct().await;
                }
                (Some((id, total)), 1) => {
                    let target = new_id();
                    talk(&sum.service, &[sum.combine_request(id, target)]).await.ok();
                    threads[thread] = Some((target, total));
                }
                (Some((id, total)), 2) => assert_eq!(sum.values(&[id]).await, [Some(total)], "seed {seed}"),
                (Some((id, total)), 3..=4) => {
                    assert_eq!(sum.values(&[id]).await, [Some(total)], "seed {seed}");
                    threads[thread] = None;
                    destructors += usize::from(threads.iter().all(Option::is_none));
                }
                (group, _) => {
                    let ((id, total), value) = (group.unwrap_or_else(|| (new_id(), 0)), random.i64(0..1000));
                    sum.update(&[(id, value)]).await.ok();
                    threads[thread] = Some((id, total + value));
                }
            }
        }
    }
}

#[tokio::test]
async fn the_last_destructor_of_a_query_frees_its_groups_at_once() {
    let runtime = runtime([]);
    let sum = Sum::bind(serve(runtime.clone())).await;
    for run in [0, 10] {
        sum.update(&[(run, 1)]).await.ok();
        sum.update(&[(run + 1, 2)]).await.ok();
        assert_eq!(sum.values(&[run, run + 1]).await, [Some(1), Some(2)]);
        assert!(runtime.activity().memory_bytes > 0);
        sum.destruct().await;
        while runtime.activity().tasks > 0 {
            tokio::task::yield_now().await;
        }
        assert_eq!(runtime.activity().memory_bytes, 0);
    }
}

#[tokio::test]
async fn groups_that_outlast_a_destructor_keep_no_other_query_out() {
    let runtime = runtime([]);
    let sum = Sum::bind(serve(runtime.clone())).await;
    for id in 0..3 {
        sum.update(&[(id, 1)]).await.ok();
    }
    assert_eq!(runtime.activity().substreams, 1);
    sum.destruct().await;
    assert_eq!(runtime.activity().substreams, 0);
    assert_eq!(sum.values(&[2]).await, [Some(1)]);
}

#[tokio::test(start_paused = true)]
async fn groups_that_no_destructor_accounts_for_go_with_time() {
    let sum = Sum::bind(service()).await;
    for id in 0..3 {
        sum.update(&[(id, 1)]).await.ok();
    }
    sleep(Duration::from_secs(30)).await;
    sum.update(&[(3, 5)]).await.ok();
    sum.destruct().await;
    sum.finalize(&[2]).await.assert_fails("group_dropped");

    // A client that pauses keeps its group, unless a destructor was its last word.
    assert_eq!(sum.values(&[3]).await, [Some(5)]);
    sleep(Duration::from_secs(600)).await;
    assert_eq!(sum.values(&[3]).await, [Some(5)]);
    sum.update(&[(4, 1)]).await.ok();
    sum.destruct().await;
    sleep(Duration::from_secs(600)).await;
    sum.finalize(&[4]).await.assert_fails("group_dropped");
}

#[tokio::test(start_paused = true)]
async fn a_prepared_aggregate_outlasts_the_lease_and_a_failed_run() {
    let sum = Sum::bind(service()).await;
    sum.update(&[(0, i64::MAX), (0, 1)]).await.assert_fails("overflows");
    sum.finalize(&[0]).await.assert_fails("overflows");
    sum.destruct().await;
    sleep(Duration::from_secs(86_400)).await;
    sum.update(&[(1, 4)]).await.ok();
    assert_eq!(sum.values(&[1]).await, [Some(4)]);
}

#[tokio::test]
async fn an_update_whose_reply_could_not_be_sent_fails_the_run() {
    let sum = Sum::bind(service()).await;
    let (update, (gone, _)) = (sum.update_request(&[(0, 1)]), tokio::io::duplex(1));
    sum.service.serve_connection(tokio::io::join(&update[..], gone), pending()).await.unwrap_err();
    sum.update(&[(0, 1)]).await.assert_fails("counted twice");
    sum.finalize(&[0]).await.assert_fails("counted twice");
}
