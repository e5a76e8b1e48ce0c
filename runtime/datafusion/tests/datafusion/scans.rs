//! Table functions: what reaches them of a query, and what DataFusion gets.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use anabranch::arrow::array::RecordBatch;
use anabranch::arrow::datatypes::{DataType, Field, Schema};
use anabranch::filter::col;
use anabranch::{Bind, Call, Context, Function, Output, Result, TableFunction};
use anabranch_datafusion::scan;
use datafusion::physical_plan::execution_plan::reset_plan_states;
use datafusion::physical_plan::{ExecutionPlanProperties, collect};

use crate::data::ROWS;
use crate::harness::{PLACES, Rig, assert_says, reason, rows};

#[tokio::test(flavor = "multi_thread")]
async fn the_function_hears_of_columns_and_filters() {
    let cases = [
        ("n > 3 AND k + n < 100", "n > 3", 3),
        ("s LIKE 'a%' OR k IN (1, 2, 3, 4)", "starts_with(s, 'a') OR k IN (1, 2, 3, 4)", 3),
        ("x < 1.5", "x <= 1.5 OR x = 'NaN'", 2),
        ("zoned >= '2026-03-29T01:00:00Z'", "zoned >= ", 2),
        ("x <> 1.5", "", 2),
    ];
    for place in PLACES {
        let rig = Rig::new(place, 1).await;
        for (condition, told, columns) in cases {
            let query = format!("SELECT id FROM stored() WHERE {condition}");
            rig.assert_same(&query, &query.replace("stored()", "t")).await;
            let (_, filters, needed) = std::mem::take(&mut *rig.probe.reads.lock().unwrap()).remove(0);
            let filters = filters.replace('"', "");
            assert_says(&filters, told);
            assert_eq!((filters.contains("x <>"), needed), (false, columns), "{condition}");
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_scan_has_a_substream_for_each_partition() {
    for place in PLACES {
        let rig = Rig::new(place, 4).await;
        for (pieces, partitions) in [(1, 1), (3, 3), (24, 4)] {
            let frame = rig.frame(&format!("SELECT * FROM stored({{pieces: {pieces}}})")).await;
            let plan = frame.create_physical_plan().await.unwrap();
            assert_eq!(plan.output_partitioning().partition_count(), partitions);
            let batches = collect(plan, rig.session.task_ctx()).await.unwrap();
            assert_eq!(batches.iter().map(RecordBatch::num_rows).sum::<usize>(), ROWS);
            let readers = BTreeSet::from_iter(rig.probe.reads.lock().unwrap().drain(..).map(|read| read.0));
            assert!(readers.iter().all(|reader| reader.unwrap() < partitions as u64));
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_plan_runs_again_only_when_it_is_reset() {
    for place in PLACES {
        let rig = Rig::new(place, 4).await;
        let plan = rig.frame("SELECT id FROM stored()").await.create_physical_plan().await.unwrap();
        let run = async |plan| {
            collect(plan, rig.session.task_ctx())
                .await
                .map(|it| it.iter().map(RecordBatch::num_rows).sum::<usize>())
        };
        assert_eq!(run(plan.clone()).await.unwrap(), ROWS);
        assert_says(run(plan.clone()).await.unwrap_err(), "Reset a plan");
        assert_eq!(run(reset_plan_states(plan).unwrap()).await.unwrap(), ROWS);
        let twice = "WITH s AS (SELECT * FROM stored()) SELECT a.id, b.id FROM s a JOIN s b ON a.id = b.n";
        rig.assert_same(twice, &twice.replace("stored()", "t")).await;
        let each_round = "WITH RECURSIVE r AS (SELECT 0 m UNION ALL SELECT id + 1 FROM stored() JOIN r ON id = m \
                          WHERE m < 3) SELECT * FROM r";
        assert_eq!(rig.rows(each_round).await, ["0", "1", "2", "3"]);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_call_keeps_its_own_filter_and_columns() {
    for place in PLACES {
        let rig = Rig::new(place, 4).await;
        let call = Call::new("stored").arg("pieces", 5).filter(col("k").eq(2)).columns(["n", "id"]);
        rig.session.register_table("own", scan(&rig.session, call).await.unwrap().into_view()).unwrap();
        rig.assert_same("SELECT id FROM own WHERE n > 0", "SELECT id FROM t WHERE k = 2 AND n > 0").await;
        assert_says(scan(&rig.session, Call::new("stoerd")).await.unwrap_err(), "did you mean `stored`");
        assert_says(rig.error("SELECT * FROM stored({pieces: 0})").await, "must be >= 1");
        assert_says(rig.error("SELECT * FROM running()").await, "DataFrame's `call`");
    }
}

/// Its column is an integer when it is first bound, and then a float.
#[derive(Default)]
struct Changing(AtomicBool);

impl TableFunction for Changing {
    type Args = ();
    type Piece = ();

    async fn bind(&self, _: &mut Bind<()>) -> Result<Schema> {
        let data_type = if self.0.swap(true, SeqCst) { DataType::Float64 } else { DataType::Int64 };
        Ok(Schema::new(vec![Field::new("v", data_type, true)]))
    }

    async fn plan(&self, _: &Context<()>) -> Result<Vec<()>> {
        Ok(vec![()])
    }

    async fn next(&self, _: &Context<()>, (): &mut ()) -> Result<Option<Output>> {
        Ok(None)
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn columns_that_change_after_planning_are_an_error() {
    for place in PLACES {
        let rig = Rig::with(place, 1, vec![Function::table("changing", Changing::default())]).await;
        let error = rows(rig.frame("SELECT * FROM changing()").await).await.unwrap_err();
        assert_eq!(reason(&error), "schema_changed");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_query_may_need_no_column() {
    for place in PLACES {
        let rig = Rig::new(place, 4).await;
        for query in [
            "SELECT count(*) FROM stored()",
            "SELECT value FROM range(2) WHERE EXISTS (SELECT 1 FROM stored())",
        ] {
            rig.assert_same(query, &query.replace("stored()", "t")).await;
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn two_calls_of_a_function_are_two_tables() {
    let rig = Rig::new(PLACES[0], 4).await;
    let [few, more] = [3, 5].map(|rows| format!("stored({{rows: {rows}}})"));
    assert_eq!(
        rig.rows(&format!("SELECT (SELECT max(id) FROM {few}) a, (SELECT max(id) FROM {more}) b")).await,
        ["2|4"]
    );
    for (join, expected) in [("AND", "3"), ("OR", "5")] {
        let both = format!("id IN (SELECT id FROM {more}) {join} id IN (SELECT id FROM {few})");
        assert_eq!(rig.rows(&format!("SELECT count(*) FROM t WHERE {both}")).await, [expected]);
    }
}
