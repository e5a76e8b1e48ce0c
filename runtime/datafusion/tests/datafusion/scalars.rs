//! Scalars in SQL, and how a source is registered.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use anabranch::chrono::{DateTime, Utc};
use anabranch::{Decimal, Function, MaxErrors, OnError, RowValue, Runtime, Stability};
use anabranch_datafusion::{Source, register};
use datafusion::datasource::MemTable;
use datafusion::prelude::SessionContext;

use crate::data::{BATCH_ROWS, ROWS, TABLE};
use crate::harness::{PLACES, Place, Rig, assert_says, reason, rows, session};

#[tokio::test(flavor = "multi_thread")]
async fn a_scalar_binds_once_for_each_partition() {
    for place in PLACES {
        let rig = Rig::new(place, 4).await;
        let plan = rig.frame("SELECT scale(n, 2) FROM t").await.create_physical_plan().await.unwrap();
        assert_eq!(rig.probe.binds.swap(0, SeqCst), 1, "to plan");
        datafusion::physical_plan::collect(plan, rig.session.task_ctx()).await.unwrap();
        assert_eq!((rig.probe.binds.load(SeqCst), rig.probe.calls.load(SeqCst)), (4, ROWS / BATCH_ROWS));
        rig.assert_idle().await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_scalar_works_wherever_an_expression_does() {
    let queries = [
        "SELECT F(7), F(NULL), F(1 + 2)",
        "SELECT F(F(n)) FROM t",
        "SELECT CASE WHEN k > 2 THEN F(n) ELSE F(k) END FROM t",
        "SELECT F(k), sum(F(n)) FROM t GROUP BY 1",
        "SELECT id FROM t ORDER BY F(n), id LIMIT 7",
        "SELECT a.id, b.id FROM t a JOIN t b ON F(a.n) = b.id",
        "SELECT a.id, value FROM t a JOIN range(4) ON F(a.k) < value + a.id % 2",
        "SELECT sum(F(n)) OVER (PARTITION BY F(k) ORDER BY id) FROM t",
        "SELECT F(n) FROM t UNION ALL SELECT F(k) FROM t",
        "SELECT id FROM t WHERE n > (SELECT max(F(k)) FROM t)",
        "WITH RECURSIVE r AS (SELECT 1 n UNION ALL SELECT F(n) FROM r WHERE n < 9) SELECT * FROM r",
    ];
    for place in PLACES {
        let plus_one = Function::from_fn("plus_one", ["n"], |n: i64| n + 1);
        let rig = Rig::with(place, 4, vec![plus_one]).await;
        for query in queries {
            assert!(
                rig.assert_same(&query.replace("F(", "plus_one("), &query.replace("F(", "(1 + ")).await > 0
            );
        }
        rig.assert_same("SELECT later(n) FROM t", "SELECT n + 1 FROM t").await;
        rig.assert_same("SELECT scale(n, 2), scale(n, 1 + 2) FROM t", "SELECT n * 2, n * 3 FROM t").await;
        rig.assert_idle().await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn more_partitions_may_wait_than_tokio_has_threads() {
    let nap = Function::from_async_fn("nap", ["n"], async |n: i64| {
        tokio::time::sleep(Duration::from_millis(500)).await;
        n
    });
    let rig = Rig::with(Place::Local, 1, vec![nap.with_max_workers(600)]).await;
    let rows = Vec::from_iter((0..600).map(|row| vec![TABLE.slice(row, 1)]));
    rig.session.register_table("wide", Arc::new(MemTable::try_new(TABLE.schema(), rows).unwrap())).unwrap();
    rig.assert_same("SELECT nap(id) FROM wide", "SELECT id FROM wide").await;
}

#[derive(RowValue)]
struct Sale {
    at: DateTime<Utc>,
    price: Decimal<10, 2>,
}

#[tokio::test(flavor = "multi_thread")]
async fn types_cross_as_they_are() {
    for place in PLACES {
        let sale = Function::from_fn("sale", ["at", "price"], |at: DateTime<Utc>, price| Sale { at, price });
        let json =
            Function::from_fn("json", ["n"], |n: i64| format!("[{n}]")).with_extension_type("arrow.json", "");
        let rig = Rig::with(place, 1, vec![sale, json]).await;
        let at = r#"arrow_cast('2026-01-01 05:30:00', 'Timestamp(ns, "Asia/Kolkata")')"#;
        let sold = &format!("SELECT sale({at}, d) FROM t WHERE d = 1");
        assert_eq!(rig.rows(sold).await[0], "{at: 2026-01-01T00:00:00Z, price: 1.00}");
        assert_says(rig.error("SELECT sale(zoned, d) FROM t").await, "`at`");
        let batches = rig.frame("SELECT json(id) FROM t").await.collect().await.unwrap();
        assert_eq!(batches[0].schema().field(0).extension_type_name(), Some("arrow.json"));
        let dictionary = "arrow_cast(s, 'Dictionary(Int32, Utf8)')";
        let ours = format!(
            "SELECT exclaim({dictionary}), exclaim(arrow_cast(s, 'Utf8View')), same(struct(k, s)) FROM t"
        );
        rig.assert_same(&ours, "SELECT s || '!' a, s || '!' b, struct(k, s) FROM t").await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_volatile_scalar_is_called_for_each_row() {
    for place in PLACES {
        let next = std::sync::atomic::AtomicI64::new(0);
        let ticket = Function::from_fn("ticket", ["n"], move |_: i64| next.fetch_add(1, SeqCst));
        let rig = Rig::with(place, 4, vec![ticket.with_stability(Stability::Volatile)]).await;
        assert_eq!(rig.rows("SELECT count(DISTINCT ticket(1)) FROM t").await, [ROWS.to_string()]);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn mistakes_are_named() {
    for place in PLACES {
        let rig = Rig::new(place, 4).await;
        assert_says(rig.error("SELECT scale(n) FROM t").await, "scale(n: Int64, by: Int64, plus := 0)");
        assert_says(rig.error("SELECT scale(n, k) FROM t").await, "argument 2 of `scale` must be a constant");
        assert_says(rig.error("SELECT scale(n, 2, {plsu: 1}) FROM t").await, "did you mean `plus`");
        assert_says(rig.error("SELECT scale(n, 2.5) FROM t").await, "`by`");
        assert_says(rig.error("SELECT halve(s) FROM t WHERE false").await, "`x`");
        let failed = rig.error("SELECT share(k) FROM t").await;
        assert_says(&failed, "nothing to share");
        assert_eq!(reason(&failed), "invalid_argument");
        rig.probe.panics_left.store(usize::MAX, SeqCst);
        rig.probe.calls.store(3, SeqCst);
        assert_says(rig.error("SELECT exclaim(s) FROM t").await, "injected");
        rig.assert_idle().await;
    }
}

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
        with("try_", OnError::Null, MaxErrors::Percent(1.0)).await;
        assert_eq!(reason(&rig.error("SELECT try_share(k) FROM t WHERE id < 90").await), "too_many_errors");
        with("try_", OnError::Column, MaxErrors::Percent(50.0)).await;
        assert_says(rig.error("SELECT try_share(k) FROM t").await, "`lateral`");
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
}

#[tokio::test(flavor = "multi_thread")]
async fn registering_takes_nothing_from_the_session() {
    let rig = Rig::new(Place::Local, 1).await;
    let id = rig.session.session_id();
    let functions = ["fresh", "sum"].map(|name| Function::from_fn(name, ["n"], |n: i64| n));
    let runtime = Runtime::builder().functions(functions).build().unwrap();
    assert_says(register(&rig.session, &runtime).await.unwrap_err(), "has a function `sum` already");
    assert!(rig.session.sql("SELECT fresh(1)").await.is_err());
    register(&rig.session, Source::from(&runtime).with_prefix("my_")).await.unwrap();
    assert_eq!(rig.rows("SELECT my_sum(sum(id)), total(id) FROM t WHERE id < 4").await, ["6|6"]);
    assert_eq!(rig.session.state().session_id(), id);
}

#[tokio::test(flavor = "current_thread")]
async fn one_thread_is_refused_rather_than_hung() {
    let runtime = Runtime::builder().build().unwrap();
    assert_says(register(&SessionContext::new(), &runtime).await.unwrap_err(), "multi-thread");
}
