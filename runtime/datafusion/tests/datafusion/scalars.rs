//! Scalars in SQL.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use anabranch::arrow::array::{ArrayRef, RecordBatch};
use anabranch::arrow::datatypes::Int64Type;
use anabranch::chrono::{DateTime, Utc};
use anabranch::{Args, Column, Context, Decimal, Function, RowValue, ScalarFunction, Stability};
use datafusion::datasource::MemTable;

use crate::data::{BATCH_ROWS, ROWS, TABLE};
use crate::harness::{PATIENCE, PLACES, Place, Rig, assert_says, reason};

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
        "SELECT id, count(*) OVER (PARTITION BY F(k), b) FROM t",
        "SELECT id FROM t WHERE k = F(2)",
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
        assert_says(rig.error("SELECT sale(naive, d) FROM t").await, "which has no time zone");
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
async fn constants_are_answered_once_in_a_partition_and_never_while_planning() {
    for place in PLACES {
        let rig = Rig::new(place, 4).await;
        rig.rows("EXPLAIN SELECT scale(3, 2)").await;
        assert_eq!(rig.probe.calls.load(SeqCst), 0);
        rig.assert_same("SELECT id + scale(3, 2) FROM t", "SELECT id + 6 FROM t").await;
        assert_eq!(rig.probe.calls.load(SeqCst), 4);
        rig.assert_same("SELECT scale(n, later(1)) FROM t", "SELECT n * 2 FROM t").await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn more_calls_may_be_open_than_a_connection_has_streams() {
    let rig = Rig::new(Place::Remote, 12).await;
    let query = |call: fn(i32) -> String| {
        format!(
            "SELECT {} FROM t",
            Vec::from_iter((0..100).map(|by| format!("sum({})", call(by)))).join(", ")
        )
    };
    let (ours, plain) = (query(|by| format!("scale(n, {by})")), query(|by| format!("n * {by}")));
    tokio::time::timeout(PATIENCE, rig.assert_same(&ours, &plain)).await.unwrap();
}

#[derive(Args)]
struct LabelFirst {
    label: String,
    n: Column<i64>,
}

#[derive(Args)]
struct ColumnFirst {
    n: Column<i64>,
    by: i64,
}

struct MinusLength;

impl ScalarFunction for MinusLength {
    type Args = LabelFirst;
    type Returns = i64;

    async fn call(&self, cx: &Context<LabelFirst>, input: RecordBatch) -> anabranch::Result<ArrayRef> {
        Ok(Arc::new(cx.args().n.of(&input).unary::<_, Int64Type>(|n| n - cx.args().label.len() as i64)))
    }
}

struct Minus;

impl ScalarFunction for Minus {
    type Args = ColumnFirst;
    type Returns = i64;

    async fn call(&self, cx: &Context<ColumnFirst>, input: RecordBatch) -> anabranch::Result<ArrayRef> {
        Ok(Arc::new(cx.args().n.of(&input).unary::<_, Int64Type>(|n| n - cx.args().by)))
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn overloads_never_swap_a_constant_and_a_column() {
    for place in PLACES {
        let rig =
            Rig::with(place, 1, vec![Function::scalar("less", MinusLength), Function::scalar("less", Minus)])
                .await;
        let ours = "SELECT less(10, 3), less(id, 3), less('ab', id), less('ab', 10) FROM t";
        rig.assert_same(ours, "SELECT 7, id - 3, id - 2, 8 FROM t").await;
        assert_says(rig.error("SELECT less(3, id) FROM t").await, "must be a constant");
    }
}
