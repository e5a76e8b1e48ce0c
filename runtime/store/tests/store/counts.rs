//! The bound on the number of executions: never too low, exact at a limit, and otherwise found without counting.

use anabranch_store::{Count, Definition, ExecutionId};
use tempfile::TempDir;

use crate::fixture::{Fixture, LEASE, definition};

crate::on_every_back_end!(executions_are_counted_only_at_a_limit);

const FAR: Count = Count { all: 1000, own: 1000 };

async fn create(store: &Fixture, principal: &str) -> ExecutionId {
    let id = ExecutionId::random();
    store.create(id, Definition { principal: principal.into(), ..definition() }, LEASE).await.unwrap();
    id
}

async fn executions_are_counted_only_at_a_limit(store: Fixture) {
    create(&store, "bob").await;
    assert_eq!(store.bound("ada", FAR).await, Ok(Count { all: 1, own: 0 }));
    for limits in [Count { all: 2, ..FAR }, Count { own: 1, ..FAR }] {
        store.release(create(&store, "ada").await).await.unwrap();
        // A count would have noticed the release.
        let bound = store.bound("ada", FAR).await.unwrap();
        assert!(bound.all >= 2 && bound.own >= 1, "{bound:?}");
        assert_eq!(store.bound("ada", limits).await, Ok(Count { all: 1, own: 0 }));
    }
    assert_eq!(store.bound("bob", Count { own: 1, ..FAR }).await, Ok(Count { all: 1, own: 1 }));
    store.pass(LEASE).await;
    assert_eq!(store.bound("bob", Count { own: 1, ..FAR }).await, Ok(Count::default()));
}

async fn each_sees_what_the_other_creates(stores: [Fixture; 2]) {
    for stored in 0..12 {
        let store = &stores[stored as usize / 3 % 2];
        let bound = store.bound("ada", FAR).await.unwrap();
        assert!(bound.all >= stored && bound.own >= stored, "{bound:?} of {stored}");
        create(store, "ada").await;
    }
}

#[tokio::test]
async fn the_bound_covers_another_process_on_the_same_file() {
    let directory = TempDir::new().unwrap();
    each_sees_what_the_other_creates([(); 2].map(|()| Fixture::at(&directory.path().join("store.db")))).await;
}

#[cfg(feature = "postgres")]
#[tokio::test]
#[ignore = "needs PostgreSQL, which .ci/run installs"]
async fn the_bound_covers_another_replica() {
    let server = crate::postgres::Server::start();
    each_sees_what_the_other_creates([Fixture::on(&server).await, Fixture::on(&server).await]).await;
}
