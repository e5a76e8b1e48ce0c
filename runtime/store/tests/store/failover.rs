//! A URL with several hosts, a synchronous standby, and its promotion.

use std::net::TcpListener;
use std::time::Duration;

use anabranch_store::{Error, PostgresStore, Store};
use futures::future::join_all;
use tokio::time::timeout;

use crate::fixture::{Fixture, commit};
use crate::postgres::Server;

const PATIENCE: Duration = Duration::from_secs(30);

fn url(first: &str, second: &str) -> String {
    format!("postgres://postgres@{first},{second}/postgres")
}

#[tokio::test]
#[ignore = "needs PostgreSQL, which .ci/run installs"]
async fn the_store_leaves_a_primary_that_turns_read_only_for_the_promoted_standby() {
    let primary = Server::start();
    let standby = primary.standby();
    let both = url(primary.address(), standby.address());
    let (store, reader) = (Fixture::through(&both, &primary).await, Fixture::through(&both, &primary).await);
    let id = store.execution().await;
    join_all((0..8).map(|substream| store.committed(id, substream, "before", &[]))).await;

    primary.set("default_transaction_read_only", "on");
    assert!(
        matches!(store.probe().await, Err(Error::Unavailable(cause)) if cause.contains("does not allow writes"))
    );
    standby.set("synchronous_standby_names", "");
    assert_eq!(standby.sql("SELECT pg_promote()"), "t");

    store.probe().await.unwrap();
    store.committed(id, 0, "after", &[]).await;
    // The reader's connection is still to the old primary, which knows nothing of that commit.
    assert_eq!(reader.all_states(id).await, [&["after"][..], &["before"; 7]].concat());
}

#[tokio::test]
#[ignore = "needs PostgreSQL, which .ci/run installs"]
async fn a_commit_waits_for_the_synchronous_standby_whatever_the_default_is() {
    let primary = Server::start();
    let standby = primary.standby();
    let store = Fixture::on(&primary).await;
    let id = store.execution().await;
    for (substream, level) in (0..).zip(["local", "off"]) {
        let attempt = store.spooled(id, substream, &[]).await;
        primary.set("synchronous_commit", level);
        standby.control("crash", "");
        let mut write = store.commit(attempt, commit("", 0));
        assert!(timeout(Duration::from_millis(500), &mut write).await.is_err(), "{level}");
        standby.control("start", "");
        write.await.unwrap();
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL, which .ci/run installs"]
async fn probes_fail_without_the_synchronous_standby_and_do_not_pile_up() {
    let primary = Server::start();
    let standby = primary.standby();
    let store = Fixture::on(&primary).await;
    standby.control("crash", "");
    for _ in 0..4 {
        assert!(!matches!(timeout(Duration::from_millis(500), store.probe()).await, Ok(Ok(()))));
    }
    primary.until(
        "count(*) = 1 FROM pg_stat_activity WHERE application_name = 'anabranch' AND state = 'active'",
    );
    standby.control("start", "");
    primary.until("count(*) = 0 FROM pg_stat_activity WHERE wait_event = 'SyncRep'");
    store.probe().await.unwrap();
}

#[tokio::test]
#[ignore = "needs PostgreSQL, which .ci/run installs"]
async fn a_host_that_accepts_and_is_silent_is_passed_over() {
    let (server, listener) = (Server::start(), TcpListener::bind("127.0.0.1:0").unwrap());
    let silent = listener.local_addr().unwrap().to_string();
    let connect = async |second| {
        let url = url(&silent, second) + "?connect_timeout=2";
        timeout(PATIENCE, PostgresStore::connect(&url)).await.unwrap()
    };
    connect(server.address()).await.unwrap().probe().await.unwrap();
    let error = connect(&silent).await.unwrap_err().to_string();
    assert!(error.contains("host 2: no connection within connect_timeout"), "{error}");
}

#[tokio::test]
#[ignore = "needs PostgreSQL, which .ci/run installs"]
async fn a_caller_with_less_patience_than_connect_timeout_gets_past_a_silent_host() {
    let (first, second) = (Server::start(), Server::start());
    Fixture::on(&second).await;
    let store =
        Fixture::through(&(url(first.address(), second.address()) + "?connect_timeout=600"), &first).await;
    first.control("crash", "");
    let silent = TcpListener::bind(first.address()).unwrap();
    let probing =
        async { while !matches!(timeout(Duration::from_secs(2), store.probe()).await, Ok(Ok(()))) {} };
    timeout(PATIENCE, probing).await.unwrap();
    drop(silent);
    first.control("start", "");
}
