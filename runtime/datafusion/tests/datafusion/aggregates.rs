//! Aggregates under each way that DataFusion has of running one.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use anabranch::{Function, Runtime};
use datafusion::execution::memory_pool::FairSpillPool;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::physical_plan::display::DisplayableExecutionPlan;
use datafusion::prelude::{SessionConfig, SessionContext};

use crate::harness::{PLACES, Place, Rig, assert_says, lines};

/// Runs a query with ours for `SUM` and `COUNT`, and then with DataFusion's own.
async fn assert_as_built_in(rig: &Rig, query: &str) {
    let ours = query.replace("SUM(", "total(").replace("COUNT(1", "tally(s");
    assert!(rig.assert_same(&ours, query).await > 0, "{query}");
}

#[tokio::test(flavor = "multi_thread")]
async fn an_aggregate_works_wherever_a_built_in_does() {
    let queries = [
        "SELECT SUM(n), COUNT(1) FROM t WHERE id < 0",
        "SELECT SUM(NULL::BIGINT), SUM(2) FROM t",
        "SELECT k, b, SUM(n), COUNT(1) FROM t GROUP BY ROLLUP (k, b)",
        "SELECT k, b, SUM(n), COUNT(1) FROM t WHERE id < 0 GROUP BY ROLLUP (k, b)",
        "SELECT s, SUM(n), avg(n) FROM t GROUP BY s HAVING SUM(k) > 10",
        "SELECT s, SUM(DISTINCT k) FROM t GROUP BY s",
        "SELECT value / 7, SUM(value) FROM range(1000) GROUP BY 1",
        "SELECT k, SUM(n) FROM (SELECT * FROM t ORDER BY k, id LIMIT 1000) GROUP BY k",
        "SELECT id, SUM(n) OVER (PARTITION BY k) FROM t",
        "SELECT id, SUM(n) OVER (PARTITION BY k ORDER BY id) FROM t WHERE id < 60",
        "SELECT id, COUNT(1) OVER (ORDER BY id ROWS BETWEEN UNBOUNDED PRECEDING AND 2 PRECEDING) FROM t WHERE id < 9",
        "SELECT value, (SELECT COUNT(1) FROM t WHERE k = r.value), (SELECT SUM(n) FROM t WHERE k = r.value) FROM range(9) r",
    ];
    for place in PLACES {
        for partitions in [1, 4] {
            let rig = Rig::new(place, partitions).await;
            for query in queries {
                assert_as_built_in(&rig, query).await;
            }
            rig.assert_idle().await;
        }
    }
}

async fn metrics(session: &SessionContext, query: &str) -> (Vec<String>, String) {
    let plan = session.sql(query).await.unwrap().create_physical_plan().await.unwrap();
    let batches = datafusion::physical_plan::collect(plan.clone(), session.task_ctx()).await.unwrap();
    (
        batches.iter().flat_map(lines).collect(),
        DisplayableExecutionPlan::with_metrics(&*plan).indent(true).to_string(),
    )
}

fn has_some(metrics: &str, name: &str) -> bool {
    metrics.split(name).skip(1).any(|rest| !rest.starts_with("=0"))
}

#[tokio::test(flavor = "multi_thread")]
async fn rows_may_skip_the_first_stage() {
    for place in PLACES {
        let rig = Rig::new(place, 4).await;
        rig.rows("SET datafusion.execution.skip_partial_aggregation_probe_rows_threshold = 10").await;
        rig.rows("SET datafusion.execution.skip_partial_aggregation_probe_ratio_threshold = 0.01").await;
        let query = "SELECT id % 400, SUM(n), COUNT(1), COUNT(1) FILTER (WHERE b) FROM t GROUP BY 1";
        assert_as_built_in(&rig, query).await;
        let (_, metrics) = metrics(&rig.session, "SELECT id % 400, total(n) FROM t GROUP BY 1").await;
        assert!(has_some(&metrics, "skipped_aggregation_rows"), "{metrics}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn groups_count_against_the_memory_pool_and_spill() {
    for place in PLACES {
        let rig = Rig::new(place, 1).await;
        let pool = RuntimeEnvBuilder::new().with_memory_pool(Arc::new(FairSpillPool::new(1_500_000)));
        let config = SessionConfig::new().with_target_partitions(1).with_batch_size(1000);
        let session = SessionContext::new_with_config_rt(config, pool.build_arc().unwrap());
        anabranch_datafusion::register(&session, rig.source.clone()).await.unwrap();
        let groups =
            "SELECT value * 7919 % 50000 g, total(value) sum, tally(value) n FROM range(100000) GROUP BY 1";
        let (rows, metrics) =
            metrics(&session, &format!("SELECT count(*), sum(sum), min(n), max(n) FROM ({groups})")).await;
        assert_eq!(rows, ["50000|4999950000|2|2"]);
        assert!(has_some(&metrics, "spill_count"), "{metrics}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn what_cannot_be_honoured_is_refused() {
    for place in PLACES {
        let rig = Rig::new(place, 4).await;
        assert_says(rig.error("SELECT total(n ORDER BY id) FROM t").await, "takes no ORDER BY");
        assert_says(rig.error("SELECT total(DISTINCT n), total(DISTINCT k) FROM t").await, "DISTINCT");
        assert_says(rig.error("SELECT count_above(n, k) FROM t").await, "must be a constant");
        assert_says(rig.error("SELECT total(n) OVER (ORDER BY id ROWS 2 PRECEDING) FROM t").await, "sliding");
        let correlated = "SELECT (SELECT count_above(n, 1) FROM t WHERE k = r.value) FROM range(9) r";
        assert_says(rig.error(correlated).await, "for no rows");
        assert_says(rig.error("SELECT tally(s) IGNORE NULLS OVER () FROM t").await, "IGNORE NULLS");
        assert_says(rig.error("SELECT tally() FROM t").await, "without an argument");
        assert_says(rig.error("SELECT total(s) FROM t").await, "`n`");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn panics_that_keep_coming_do_not_catch_up_with_a_replay() {
    let rig = Rig::new(Place::Local, 1).await;
    rig.probe.panics_left.store(usize::MAX, SeqCst);
    assert_eq!(rig.rows("SELECT total(value) FROM range(20000)").await, ["199990000"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_server_gets_more_rows_than_one_message_holds() {
    let large = Function::from_fn("large", ["n"], |_: i64| "x".repeat(1 << 20));
    let rig = Rig::new(Place::Remote, 2).await;
    let runtime = Runtime::builder().function(large).build().unwrap();
    anabranch_datafusion::register(&rig.session, &runtime).await.unwrap();
    assert_eq!(rig.rows("SELECT tally(large(id)) FROM t WHERE id % 15 = 0").await, ["80"]);
}
