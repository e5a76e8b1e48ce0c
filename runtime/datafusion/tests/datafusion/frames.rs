//! Functions over a `DataFrame`.

use anabranch::{Call, OnError};
use anabranch_datafusion::Calls;
use datafusion::error::DataFusionError;
use datafusion::logical_expr::Partitioning;
use datafusion::physical_plan::ExecutionPlanProperties;
use datafusion::prelude::{col, lit};

use crate::harness::{PLACES, Rig, assert_says, lines, rows};

#[tokio::test(flavor = "multi_thread")]
async fn each_partition_is_a_substream() {
    for place in PLACES {
        let rig = Rig::new(place, 4).await;
        let frame = rig.frame("SELECT id FROM t").await.call(Call::new("running")).await.unwrap();
        let by_partition = "SELECT id, sum(id) OVER (PARTITION BY id / 50 % 4 ORDER BY id) FROM t";
        assert_eq!(rows(frame).await.unwrap(), rig.rows(by_partition).await);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_repartition_keeps_each_key_in_one_substream() {
    for place in PLACES {
        let rig = Rig::new(place, 4).await;
        let frame = rig.frame("SELECT id, id % 5 AS key FROM t").await;
        let frame = frame.repartition(Partitioning::Hash(vec![col("key")], 3)).unwrap();
        let frame = frame.lateral(Call::new("or_zero"), &["id"]).await.unwrap();
        let plan = frame.clone().create_physical_plan().await.unwrap();
        assert_eq!(plan.output_partitioning().partition_count(), 3);
        let mut keys = Vec::new();
        for partition in frame.select_columns(&["key"]).unwrap().collect_partitioned().await.unwrap() {
            keys.extend(std::collections::BTreeSet::from_iter(partition.iter().flat_map(lines)));
        }
        keys.sort();
        assert_eq!(keys, ["0", "1", "2", "3", "4"]);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn calls_chain_with_the_rest_of_a_query() {
    for place in PLACES {
        let rig = Rig::new(place, 4).await;
        let frame = rig.frame("SELECT id, scale(k, 2) AS twice FROM stored()").await;
        let frame = frame.lateral(Call::new("count_to"), &["twice"]).await.unwrap();
        let frame = frame.filter(col("i").gt(lit(3))).unwrap().select_columns(&["id", "i"]).unwrap();
        let frame = frame.call(Call::new("total").group_by(["id"])).await.unwrap();
        let plain = "SELECT id, sum(value) FROM t JOIN range(4, 12) ON value < 2 * k GROUP BY id";
        assert_eq!(rows(frame.clone()).await.unwrap(), rig.rows(plain).await);
        assert_eq!(frame.count().await.unwrap(), rig.rows(plain).await.len());
        rig.assert_idle().await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_failed_row_stays_beside_its_input() {
    for place in PLACES {
        let rig = Rig::new(place, 4).await;
        let call = Call::new("share").on_error(OnError::Column);
        let frame = rig.frame("SELECT id, k FROM t").await.lateral(call, &["k"]).await.unwrap();
        rig.session.register_table("shared", frame.into_view()).unwrap();
        let plain = "SELECT id, 1000 / nullif(k, 0), k IS NOT DISTINCT FROM 0 FROM t";
        rig.assert_same("SELECT id, result, error IS NOT NULL FROM shared", plain).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_input_that_fails_keeps_its_error_and_finalizes_nothing() {
    for place in PLACES {
        let rig = Rig::new(place, 4).await;
        for function in ["total", "count_to"] {
            let frame =
                rig.frame("SELECT 5 / (id - 1100) FROM t").await.call(Call::new(function)).await.unwrap();
            let error = rows(frame).await.unwrap_err();
            assert!(matches!(error.find_root(), DataFusionError::ArrowError(..)), "{error}");
        }
        rig.assert_idle().await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn mistakes_are_named() {
    let rig = Rig::new(PLACES[0], 1).await;
    let frame = rig.frame("SELECT * FROM t").await;
    assert_says(frame.clone().call(Call::new("stored")).await.unwrap_err(), "Use `scan`");
    assert_says(frame.clone().lateral(Call::new("total"), &["n"]).await.unwrap_err(), "no single row");
    assert_says(frame.clone().lateral(Call::new("count_to"), &["m"]).await.unwrap_err(), "No field named m");
    assert_says(frame.lateral(Call::new("count_to"), &["s"]).await.unwrap_err(), "`n`");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_lateral_call_keeps_the_names_of_tables() {
    let rig = Rig::new(PLACES[0], 4).await;
    let joined = rig.frame("SELECT a.n, b.n FROM t a JOIN t b ON a.id = b.id + 1").await;
    let frame = joined.lateral(Call::new("or_zero"), &["b.n"]).await.unwrap();
    let frame = frame.lateral(Call::new("later"), &["result"]).await.unwrap();
    assert_says(frame.clone().lateral(Call::new("later"), &["a.n"]).await.unwrap_err(), "Rename");
    let frame = frame.select([col("a.n"), col("or_zero.result"), col("later.result")]).unwrap();
    let plain = "SELECT a, b, b + 1 FROM (SELECT a.n a, CASE WHEN b.n IS NULL THEN 0 ELSE b.n END b FROM t a JOIN t b ON a.id = b.id + 1)";
    assert_eq!(rows(frame).await.unwrap(), rig.rows(plain).await);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_order_and_a_partitioning_outlast_projections_and_filters() {
    let rig = Rig::new(PLACES[0], 4).await;
    let plain = "SELECT id * 2, sum(id * 2) OVER (ORDER BY id DESC) FROM t WHERE k > 0";
    let sorted = rig.frame("SELECT * FROM t ORDER BY id DESC").await;
    let one = sorted.clone().repartition(Partitioning::Hash(vec![col("k")], 1)).unwrap();
    for frame in [sorted.clone(), sorted.limit(0, Some(5000)).unwrap(), one] {
        let frame =
            frame.filter(col("k").gt(lit(0))).unwrap().select([(col("id") * lit(2)).alias("id")]).unwrap();
        let frame = frame.call(Call::new("running")).await.unwrap();
        assert_eq!(rows(frame).await.unwrap(), rig.rows(plain).await);
    }
}
