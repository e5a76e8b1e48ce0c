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
