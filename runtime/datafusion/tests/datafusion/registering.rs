//! Sources, and what registering one does to a session.

use anabranch::{Function, MaxErrors, OnError, Runtime};
use anabranch_datafusion::{Source, register};
use datafusion::prelude::SessionContext;

use crate::harness::{PLACES, Place, Rig, assert_says, reason, rows, session};

#[tokio::test(flavor = "multi_thread")]
async fn a_source_adds_options_to_its_calls() {
    for place in PLACES {
        let rig = Rig::new(place, 4).await;
        let with = async |prefix, on_error, most| {
            let source = rig.source.clone().with_prefix(prefix);
            let source = source.with_calls(move |call| call.on_error(on_error).max_errors(most));
            register(&rig.session, source).await.unwrap();
        };
        with("try_", OnError::Null, MaxErrors::Percent(50.0)).await;
        rig.assert_same("SELECT try_share(k) FROM t", "SELECT 1000 / nullif(k, 0) FROM t").await;
        with("strict_", OnError::Null, MaxErrors::Percent(1.0)).await;
        assert_eq!(
            reason(&rig.error("SELECT strict_share(k) FROM t WHERE id < 90").await),
            "too_many_errors"
        );
        with("wide_", OnError::Column, MaxErrors::Percent(50.0)).await;
        assert_says(rig.error("SELECT wide_share(k) FROM t").await, "`lateral`");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_principal_gets_only_its_functions() {
    let functions = ["ours", "theirs"].map(|name| Function::from_fn(name, ["n"], |n: i64| n));
    let runtime =
        Runtime::builder().functions(functions).permit(|who, it| who == "ann" && it.name() == "ours");
    let session = session(1);
    register(&session, Source::from(&runtime.build().unwrap()).with_principal("ann")).await.unwrap();
    assert_eq!(rows(session.sql("SELECT ours(1)").await.unwrap()).await.unwrap(), ["1"]);
    assert_says(session.sql("SELECT theirs(1)").await.unwrap_err(), "Invalid function 'theirs'");
    let remote = Rig::new(Place::Remote, 1).await.source.with_principal("ann");
    assert_says(register(&session, remote).await.unwrap_err(), "takes no principal");
}

#[tokio::test(flavor = "multi_thread")]
async fn registering_takes_nothing_from_the_session() {
    let rig = Rig::new(Place::Local, 1).await;
    let id = rig.session.session_id();
    let functions = ["fresh", "sum", "total"].map(|name| Function::from_fn(name, ["n"], |n: i64| n));
    let runtime = Runtime::builder().functions(functions).build().unwrap();
    assert_says(register(&rig.session, &runtime).await.unwrap_err(), "has `sum`, `total` already");
    assert!(rig.session.sql("SELECT fresh(1)").await.is_err());
    register(&rig.session, Source::from(&runtime).with_prefix("my_")).await.unwrap();
    assert_eq!(rig.rows("SELECT my_sum(sum(id)), total(id) FROM t WHERE id < 4").await, ["6|6"]);
    register(&rig.session, Source::from(&runtime).with_only(|name| name == "fresh")).await.unwrap();
    assert_eq!(rig.rows("SELECT fresh(1)").await, ["1"]);
    assert_eq!(rig.session.state().session_id(), id);
}

#[tokio::test(flavor = "current_thread")]
async fn one_thread_is_refused_rather_than_hung() {
    let runtime = Runtime::builder().build().unwrap();
    assert_says(register(&SessionContext::new(), &runtime).await.unwrap_err(), "multi-thread");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_local_set_is_refused_too() {
    let rig = Rig::new(Place::Remote, 1).await;
    assert_says(tokio::task::LocalSet::new().run_until(rig.error("SELECT later(1)")).await, "`LocalSet`");
}
