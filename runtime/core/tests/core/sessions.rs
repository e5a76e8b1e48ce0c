//! Executions whose caller never counts its substreams: they are exact, and under the runtime's limits and lease.

use std::time::Duration;

use anabranch_core::front_end::{Recent, ScanSession, TableSession, sessions};
use anabranch_core::*;
use futures::FutureExt;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use tokio::time::sleep;

use crate::support::*;

/// What a caller does to the substream of a name.
#[derive(Clone, Debug)]
enum Move {
    Join,
    Send(i64),
    /// Sends a batch, and goes away before the reply.
    SendAndLeave,
    Commit,
    Abandon,
}

fn moves() -> impl Strategy<Value = Vec<(usize, Move)>> {
    let any = prop_oneof![
        4 => Just(Move::Join),
        12 => (0..1000_i64).prop_map(Move::Send),
        1 => Just(Move::SendAndLeave),
        2 => Just(Move::Commit),
        1 => Just(Move::Abandon),
    ];
    prop::collection::vec((0..3_usize, any), 0..30)
}

/// A substream that was joined again starts over. One that was cut off has no sum, and then neither has the whole.
async fn play(moves: Vec<(usize, Move)>, hook: Hook) {
    let runtime = limited([partials(&hook)], |limits| limits.max_restarts = 10);
    let session = sessions(&runtime).table(Call::new("partials"), schema()).await.unwrap();
    let mut substreams = [const { None }; 3];
    for (name, next) in moves {
        let joined = &mut substreams[name];
        if joined.is_none() || matches!(next, Move::Join) {
            *joined =
                Some((session.start_substream(Some(vec![name as u8].into())).await.unwrap(), Some(0), false));
        }
        let Some((actor, sum, committed)) = joined else { unreachable!() };
        let is_open = sum.is_some() && !*committed;
        match next {
            Move::Join => {}
            Move::Send(n) => {
                assert_eq!(actor.step(vec![Input::Batch(batch([n]))]).await.is_ok(), is_open);
                *sum = sum.map(|sum| if is_open { sum + n } else { sum });
            }
            Move::SendAndLeave => drop(actor.step(vec![Input::Batch(batch([1]))]).now_or_never()),
            Move::Commit => *committed = actor.commit().await.is_ok(),
            Move::Abandon => actor.abandon().await,
        }
        sum.take_if(|_| is_open && matches!(next, Move::SendAndLeave | Move::Abandon));
    }
    let expected: Option<i64> = substreams.into_iter().flatten().map(|(_, sum, _)| sum).sum();
    let result = async { session.finalize().await?.into_rows().concat().await }.await;
    match expected {
        Some(sum) => assert_eq!(column(&result.unwrap(), 0).iter().sum::<i64>(), sum),
        None => assert_fails(result, "input_not_ended", "dropped before its end"),
    }
    sessions(&runtime).release("", session.id());
    drop(session);
    assert_idle(&runtime).await;
}

proptest! {
    #![proptest_config(Config { cases: 128, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() })]

    #[test]
    fn a_session_is_exact_or_an_error(moves in moves(), faults in prop::collection::btree_set(1..30_usize, 0..8)) {
        let hook = Hook::panicking(move |call| faults.contains(&call));
        tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap().block_on(play(moves, hook));
    }
}

#[tokio::test]
async fn a_batch_that_was_lost_on_its_way_leaves_no_result() {
    let runtime = runtime([Function::buffering("hoard", Hoard(Hook::none()))]);
    let session = sessions(&runtime).table(Call::new("hoard"), schema()).await.unwrap();
    session.process(Ok(batch([1]))).await.unwrap();
    assert_fails(session.process(Err(Error::invalid("garbled"))).await, "invalid_argument", "garbled");
    assert_fails(session.finalize().await, "invalid_argument", "garbled");
}

#[tokio::test]
async fn a_session_is_an_execution_of_its_principal() {
    let runtime = limited([partials(&Hook::none())], |limits| limits.max_executions_per_principal = Some(1));
    let open = || sessions(&runtime).table(Call::new("partials").principal("ada"), schema());
    let session = open().await.unwrap();
    let (id, _actor) = (session.id(), session.start_substream(None).await.unwrap());
    assert_fails(open().await, "too_many_executions", "per_principal");
    assert_fails(sessions(&runtime).find::<TableSession>("bob", id), "unknown_execution", "");
    assert_fails(sessions(&runtime).find::<ScanSession>("ada", id), "unknown_execution", "");

    assert_eq!(runtime.open_substreams()[0].execution, id);
    let execution = runtime.execution(id, "ada").await.unwrap();
    assert_eq!(execution.status().await.unwrap().substreams.len(), 1);
    execution.release().await.unwrap();
    assert_eq!(runtime.open_substreams(), [], "a release joins the execution's actors");
    assert_fails(session.finalize().await, "unknown_execution", "");
}

#[tokio::test(start_paused = true)]
async fn a_session_expires_once_nobody_has_held_or_found_it_for_the_lease() {
    let runtime =
        limited([numbers(&Hook::none())], |limits| limits.execution_lease = Duration::from_secs(100));
    let held = sessions(&runtime).scan(numbers_below(10)).await.unwrap();
    let (id, find) = (held.id(), |id| sessions(&runtime).find::<ScanSession>("", id));
    sleep(Duration::from_secs(1000)).await;
    drop(held);
    for _ in 0..3 {
        sleep(Duration::from_secs(90)).await;
        assert!(find(id).unwrap().execution().is_some());
    }
    sleep(Duration::from_secs(151)).await;
    assert_fails(find(id), "unknown_execution", "");
    assert_idle(&runtime).await;
}

#[test]
fn a_full_table_forgets_what_was_used_longest_ago_and_is_not_held() {
    let recent = Recent::new(3);
    let _held = recent.get_or_insert("held", 0.into(), 1);
    for key in ["read", "unread"] {
        recent.get_or_insert(key, 1.into(), 1);
    }
    assert_eq!(*recent.get_or_insert("read", 2.into(), 1), 1);
    recent.get_or_insert("new", 3.into(), 1);
    assert_eq!(
        ["held", "read", "unread", "new"].map(|key| recent.get(&key).as_deref().copied()),
        [Some(0), Some(1), None, Some(3)]
    );
}
