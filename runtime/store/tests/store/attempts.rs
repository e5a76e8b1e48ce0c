//! Attempts, their spools and their commits.

use anabranch_store::{Attempt, Commit, CommittedState, Error, Slot};
use bytes::Bytes;
use futures::future::join_all;

use crate::fixture::{Fixture, bytes, commit};

crate::on_every_back_end!(
    attempts_are_numbered_per_substream,
    the_first_schema_offered_stands,
    a_spool_counts_only_once_committed,
    the_highest_commit_stands_in_either_order,
    a_commit_that_stands_cannot_be_changed,
    a_commit_needs_every_chunk_it_names,
    abandoning_frees_only_a_spool_that_does_not_stand,
    attempts_that_were_never_begun_are_refused,
    states_come_in_pages_and_stay,
    payloads_may_be_empty_or_large,
    concurrent_attempts_leave_one_whole_commit,
);

async fn attempts_are_numbered_per_substream(store: Fixture) {
    let (id, other) = (store.execution().await, store.execution().await);
    let last = i64::MAX as u64;
    for (execution, substream, number) in [(id, last, 1), (id, 3, 1), (id, 3, 2), (other, 3, 1)] {
        assert_eq!(store.spooled(execution, substream, &[]).await, Attempt { execution, substream, number });
    }
    store.committed(id, 0, "", &[]).await;
    let slots = [(0, 1, true), (3, 2, false), (last, 1, false)]
        .map(|(substream, attempts, committed)| Slot { substream, attempts, committed });
    assert_eq!(store.slots(id).await.unwrap(), slots);
}

async fn the_first_schema_offered_stands(store: Fixture) {
    let id = store.execution().await;
    assert!(matches!(store.begin(id, u64::MAX, Some(bytes("refused"))).await, Err(Error::Invalid(_))));
    for (offered, stands) in [(None, None), (Some("a"), Some("a")), (Some("b"), Some("a")), (None, Some("a"))]
    {
        assert_eq!(store.begin(id, 0, offered.map(bytes)).await.unwrap().input_schema, stands.map(bytes));
        assert_eq!(store.load(id).await.unwrap().input_schema, stands.map(bytes));
    }
}

async fn a_spool_counts_only_once_committed(store: Fixture) {
    let attempt = store.spooled(store.execution().await, 0, &["a", "stale", "unnamed"]).await;
    store.put_spool_chunk(attempt, 1, bytes("b")).await.unwrap();
    assert!(matches!(store.spool_chunk(attempt, 0).await, Err(Error::Unreadable(_))));

    store.commit(attempt, commit("state", 2)).await.unwrap();
    assert_eq!(store.spool_chunk(attempt, 0).await.unwrap(), "a");
    assert_eq!(store.spool_chunk(attempt, 1).await.unwrap(), "b");
    assert!(matches!(store.spool_chunk(attempt, 2).await, Err(Error::Unreadable(_))));
}

async fn the_highest_commit_stands_in_either_order(store: Fixture) {
    for order in [[0, 1], [1, 0]] {
        let id = store.execution().await;
        let attempts = [store.spooled(id, 0, &["low"]).await, store.spooled(id, 0, &["high"]).await];
        for at in order {
            store.commit(attempts[at], commit(["low", "high"][at], 1)).await.unwrap();
        }
        let standing = CommittedState { attempt: attempts[1], commit: commit("high", 1) };
        assert_eq!(store.states(id, 0, 100).await.unwrap(), [standing]);
        assert_eq!(store.spool_chunk(attempts[1], 0).await.unwrap(), "high");
        assert!(matches!(store.spool_chunk(attempts[0], 0).await, Err(Error::Unreadable(_))));
    }
}

async fn a_commit_that_stands_cannot_be_changed(store: Fixture) {
    let id = store.execution().await;
    let attempt = store.committed(id, 0, "state", &["chunk"]).await;
    store.put_spool_chunk(attempt, 0, bytes("late")).await.unwrap();
    store.commit(attempt, commit("again", 0)).await.unwrap();
    assert_eq!(store.all_states(id).await, ["state"]);
    assert_eq!(store.spool_chunk(attempt, 0).await.unwrap(), "chunk");
}

async fn a_commit_needs_every_chunk_it_names(store: Fixture) {
    let id = store.execution().await;
    let first = store.committed(id, 0, "first", &["kept"]).await;
    let second = store.spooled(id, 0, &["a"]).await;
    store.put_spool_chunk(second, 2, bytes("c")).await.unwrap();
    for named in [2, 3, u32::MAX] {
        assert!(matches!(store.commit(second, commit("second", named)).await, Err(Error::Unreadable(_))));
    }
    assert_eq!(store.all_states(id).await, ["first"]);
    assert_eq!(store.spool_chunk(first, 0).await.unwrap(), "kept");

    store.put_spool_chunk(second, 1, bytes("b")).await.unwrap();
    store.commit(second, commit("second", 3)).await.unwrap();
    assert_eq!(store.all_states(id).await, ["second"]);
}

async fn abandoning_frees_only_a_spool_that_does_not_stand(store: Fixture) {
    let id = store.execution().await;
    let standing = store.committed(id, 0, "state", &["kept"]).await;
    let abandoned = store.spooled(id, 0, &["freed"]).await;
    store.abandon(standing).await.unwrap();
    store.abandon(abandoned).await.unwrap();
    assert!(matches!(store.commit(abandoned, commit("", 1)).await, Err(Error::Unreadable(_))));
    assert_eq!(store.spool_chunk(standing, 0).await.unwrap(), "kept");
}

async fn attempts_that_were_never_begun_are_refused(store: Fixture) {
    let execution = store.execution().await;
    store.spooled(execution, 0, &[]).await;
    for (substream, number) in [(0, 0), (0, 2), (0, u64::MAX), (1, 1), (u64::MAX, 1)] {
        let attempt = Attempt { execution, substream, number };
        assert!(matches!(store.put_spool_chunk(attempt, 0, bytes("")).await, Err(Error::Invalid(_))));
        assert!(matches!(store.commit(attempt, commit("", 0)).await, Err(Error::Invalid(_))));
    }
    assert!(store.all_states(execution).await.is_empty());
}

async fn states_come_in_pages_and_stay(store: Fixture) {
    let id = store.execution().await;
    for substream in [300, 0, 7, 1] {
        store.committed(id, substream, "four", &[]).await;
    }
    store.spooled(id, 2, &[]).await;
    let pages: [(u64, usize, &[u64]); 7] = [
        (0, usize::MAX, &[0, 1, 7, 300]),
        (0, 0, &[0]),
        (0, 7, &[0, 1]),
        (0, 8, &[0, 1, 7]),
        (2, 0, &[7]),
        (301, 100, &[]),
        (u64::MAX, 100, &[]),
    ];
    for (from, max_bytes, expected) in pages {
        let page = store.states(id, from, max_bytes).await.unwrap();
        assert_eq!(page.iter().map(|state| state.attempt.substream).collect::<Vec<_>>(), expected);
    }
}

async fn payloads_may_be_empty_or_large(store: Fixture) {
    // Larger than both the memory store's budget and the SQLite writer's queue.
    let large = Bytes::from((0..=250).collect::<Vec<u8>>().repeat(270_000));
    for payload in [Bytes::new(), large] {
        let id = store.execution().await;
        let begun = store.begin(id, 0, Some(Bytes::new())).await.unwrap();
        assert_eq!(begun.input_schema, Some(Bytes::new()));
        store.put_spool_chunk(begun.attempt, 0, payload.clone()).await.unwrap();
        store.commit(begun.attempt, Commit { state: payload.clone(), spool_chunks: 1 }).await.unwrap();
        assert!(store.spool_chunk(begun.attempt, 0).await.unwrap() == payload);
        assert!(store.all_states(id).await == [payload]);
    }
}

async fn concurrent_attempts_leave_one_whole_commit(store: Fixture) {
    let (store, id) = (&store, store.execution().await);
    let label = |attempt: Attempt| format!("{}/{}", attempt.substream, attempt.number);
    join_all((0..32 * 8).map(|nth| async move {
        let attempt = store.spooled(id, nth % 32, &[]).await;
        let chunks = 1 + nth as u32 % 5;
        for index in 0..chunks {
            tokio::task::yield_now().await;
            store.put_spool_chunk(attempt, index, label(attempt).into()).await.unwrap();
        }
        store.commit(attempt, commit(&label(attempt), chunks)).await.unwrap();
    }))
    .await;

    store.seal(id, 32).await.unwrap();
    let states = store.states(id, 0, usize::MAX).await.unwrap();
    assert_eq!(states.len(), 32);
    for CommittedState { attempt, commit } in states {
        assert_eq!((attempt.number, commit.state), (8, label(attempt).into()));
        for index in 0..commit.spool_chunks {
            assert_eq!(store.spool_chunk(attempt, index).await.unwrap(), label(attempt));
        }
    }
}
