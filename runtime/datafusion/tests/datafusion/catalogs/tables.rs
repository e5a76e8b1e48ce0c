//! Tables: what reaches their functions, and what DataFusion takes for granted.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use anabranch::arrow::datatypes::DataType;
use anabranch::catalog::{Column, Schema, Table};
use anabranch::{Attach, Function, Statistics};
use anabranch_datafusion::attach;
use fastrand::Rng;

use super::shop::{self, Held, WIDE, attached, attached_with};
use crate::cancelling::Endless;
use crate::data::TABLE;
use crate::harness::{PLACES, Rig, assert_says, reason, rows};
use crate::seeded::condition;

fn schema(tables: impl IntoIterator<Item = Table>) -> [Schema; 1] {
    [Schema::new("s").with_tables(tables)]
}

fn columns() -> impl Iterator<Item = Column> {
    TABLE.schema_ref().fields().iter().cloned().map(Column::from)
}

#[tokio::test(flavor = "multi_thread")]
async fn a_table_gives_the_rows_of_plain_sql() {
    for place in PLACES {
        let tables =
            [Table::new("bound", "stored"), Table::new("declared", "stored").with_columns(columns())];
        let rig = attached(place, schema(tables)).await;
        for seed in 0..40 {
            let (table, list) = (["bound", "declared"][seed % 2], ["*", "zoned, id", "count(*)"][seed % 3]);
            let filter = condition(&mut Rng::with_seed(seed as u64), 2);
            let [ours, plain] =
                [&format!("c.s.{table}"), "t"].map(|it| format!("SELECT {list} FROM {it} WHERE {filter}"));
            rig.assert_same(&ours, &plain).await;
        }
        rig.probe.reads.lock().unwrap().clear();
        rig.assert_same("SELECT id FROM c.s.bound WHERE n > 3", "SELECT id FROM t WHERE n > 3").await;
        let (_, filters, needed) = rig.probe.reads.lock().unwrap().remove(0);
        assert_eq!((&*filters.replace('"', ""), needed), ("n > 3", 2));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_required_filter_reaches_the_scan() {
    let paths = ["k", "s", "x", "day", "viewed", "large", "coded", "pair.k", "pair.b", "pair.deep.s"];
    let long = Vec::from_iter((2..500).map(|it| it.to_string())).join(", ");
    let mut conditions = vec![format!("k IN ({long})")];
    conditions.extend(
        [
            "k = 2",
            "2 < k AND id % 2 = 0",
            "k IN (1, 2)",
            "k IN (1, 2, 3, 4, NULL)",
            "k BETWEEN 1 AND 3",
            "k = 1 OR (s = 'a' AND id > 7)",
            "k IS NULL",
            "x < 1.5",
            "day >= '2026-03-29'",
            "pair.k = 2",
            "pair.k IN (1, 2, 3, 4)",
            "pair.k IS NULL",
            "pair.b",
            "NOT pair.b",
        ]
        .map(String::from),
    );
    for text in ["s", "viewed", "large", "coded", "pair.deep.s"] {
        let tests =
            ["= 'a'", "= 'a'::VARCHAR", "> 'a'", "IN ('a', 'é')", "IN ('a', 'B', 'é', '')", "LIKE 'a%'"];
        conditions.extend(tests.map(|test| format!("{text} {test}")));
    }
    for place in PLACES {
        let functions = ["held", "held_filtered"];
        let rig =
            attached(place, schema(functions.map(|it| Table::new(it, it).with_required_filter(paths)))).await;
        for table in functions {
            for condition in &conditions {
                let ours = format!("SELECT id, pair.k FROM c.s.{table} WHERE {condition}");
                let count =
                    rig.assert_same(&ours, &format!("SELECT id, pair.k FROM wide WHERE {condition}")).await;
                assert!(count > 0, "{condition}");
            }
            for condition in [
                "true",
                "id = 1",
                "k <> 1",
                "k = 1 OR id = 1",
                "k % 2 = 1",
                "k::VARCHAR > '10'",
                "k IN (SELECT k FROM t)",
            ] {
                let error = rig.error(&format!("SELECT id FROM c.s.{table} WHERE {condition}")).await;
                assert_eq!(reason(&error), "missing_filter", "{condition}");
                assert_says(error, "A scan is not sent a condition with a join");
            }
        }
        rig.rows("PREPARE of_key(INT) AS SELECT id FROM c.s.held WHERE k = $1").await;
        rig.assert_same("EXECUTE of_key(2)", "SELECT id FROM t WHERE k = 2").await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_limit_ends_a_table_that_has_no_end() {
    for place in PLACES {
        let functions = vec![Function::table("endless", Endless)];
        let rig = attached_with(place, schema([Table::new("ones", "endless")]), functions).await;
        assert_eq!(rig.rows("SELECT n FROM c.s.ones LIMIT 250").await, ["1"; 250]);
        rig.assert_idle().await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn two_tables_of_a_function_are_two_tables() {
    let first = |name, rows: i64| Table::new(name, "stored").with_arg("rows", rows);
    let schemas = [("a", 3), ("b", 5)].map(|(name, rows)| Schema::new(name).with_table(first("first", rows)));
    let rig = attached(PLACES[0], schemas).await;
    let each = "SELECT (SELECT max(id) FROM c.a.first x) a, (SELECT max(id) FROM c.b.first x) b";
    assert_eq!(rig.rows(each).await, ["2|4"]);
    let twice = "SELECT x.id, y.id FROM c.b.first x JOIN c.b.first y ON x.id = y.id + 1 WHERE x.id > 2";
    assert_eq!(rig.rows(twice).await, ["3|2", "4|3"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_row_id_and_generated_columns_are_columns() {
    let generated = |name, data_type, sql| Column::new(name, data_type).generated_as(sql);
    let read = || columns().map(|column| if column.name() == "id" { column.row_id() } else { column });
    let table = |name| Table::new(name, "stored").with_columns(read()).with_required_filter(["k"]);
    let computed = table("computed").with_columns([
        generated("Key", DataType::Int32, "k"),
        generated("label", DataType::Utf8, "\"Key\" * 2"),
        generated("cost", DataType::Int64, "at_rate(id)"),
    ]);
    let unplanned = table("unplanned").with_columns([generated("bad", DataType::Int64, "k; DROP TABLE t")]);
    for place in PLACES {
        let [schema] = schema([computed.clone(), unplanned.clone()]);
        let rig = attached(place, [schema.with_function_as("rated", "at_rate")]).await;
        let plain = "SELECT *, k AS same, k * 2, id * 3 FROM t WHERE k = 2";
        rig.assert_same("SELECT * FROM c.s.computed WHERE k = 2", plain).await;
        rig.assert_same("SELECT * FROM c.s.computed WHERE \"Key\" = 2", plain).await;
        assert_eq!(
            rig.rows("SELECT DISTINCT arrow_typeof(label) FROM c.s.computed WHERE k = 2").await,
            ["Utf8"]
        );
        assert_says(rig.error("SELECT id FROM c.s.unplanned").await, "its column `bad` is `k; DROP TABLE t`");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_items_of_a_list_may_be_declared_under_another_name() {
    let declared = WIDE.schema_ref().fields().iter().map(|field| match field.name().as_str() {
        "list" => Column::new("list", DataType::new_list(DataType::Int64, true)),
        _ => field.clone().into(),
    });
    for place in PLACES {
        let rig = attached(place, schema([Table::new("lists", "held").with_columns(declared.clone())])).await;
        rig.assert_same("SELECT * FROM c.s.lists ORDER BY id", "SELECT * FROM wide").await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn keys_and_statistics_are_not_taken_for_facts() {
    let bounded = |column: Column| match column.name() {
        "k" => column.with_statistics(Statistics::between(0, 1).without_nulls()),
        _ => column,
    };
    let table = Table::new("wrong", "stored").with_columns(columns().map(bounded));
    let table = table.with_unchanging_rows().with_primary_key(["k"]).with_estimated_rows(7);
    for place in PLACES {
        let rig = attached(place, schema([table.clone()])).await;
        for query in
            ["SELECT count(*), max(k) FROM t", "SELECT DISTINCT k FROM t", "SELECT id FROM t WHERE k > 1"]
        {
            rig.assert_same(&query.replace("FROM t", "FROM c.s.wrong"), query).await;
        }
        rig.rows("SET datafusion.explain.show_statistics = true").await;
        assert_says(rig.rows("EXPLAIN SELECT id FROM c.s.wrong").await.concat(), "Rows=Inexact(7)");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn columns_that_change_after_the_attach_are_an_error() {
    let before = TABLE.project(&[0, 2]).unwrap();
    let changes = [&[2, 0][..], &[0], &[0, 2, 1]].map(|places| TABLE.project(places).unwrap());
    for (place, after) in PLACES.into_iter().flat_map(|place| changes.iter().map(move |it| (place, it))) {
        let held = Held::new(&before);
        let declared =
            Table::new("declared", "moving").with_columns(before.schema().fields().iter().cloned());
        let functions = vec![Function::table("moving", held.clone())];
        let rig = attached_with(place, schema([Table::new("bound", "moving"), declared]), functions).await;
        rig.assert_same("SELECT * FROM c.s.bound", "SELECT id, n FROM t").await;
        let planned = rig.frame("SELECT * FROM c.s.bound").await;
        *held.0.lock().unwrap() = after.clone();
        assert_eq!(reason(&rows(planned).await.unwrap_err()), "schema_changed");
        for query in
            ["* FROM c.s.bound", "id FROM c.s.bound", "count(*) FROM c.s.bound", "* FROM c.s.declared"]
        {
            assert_eq!(reason(&rig.error(&format!("SELECT {query}")).await), "schema_changed", "{query}");
        }
        rig.rows("DROP DATABASE c").await;
        attach(&rig.session, rig.source.clone(), "c", Attach::new("shop")).await.unwrap();
        rig.session.register_batch("changed", after.clone()).unwrap();
        rig.assert_same("SELECT * FROM c.s.bound", "SELECT * FROM changed").await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_generated_column_that_changes_is_an_error_too() {
    for place in PLACES {
        let has_changed = Arc::new(AtomicBool::new(false));
        let catalog = shop::catalog([]).on_attach(move |_| {
            let sql = if has_changed.swap(true, SeqCst) { "id * 2" } else { "id" };
            let columns = columns().chain([Column::new("more", DataType::Int64).generated_as(sql)]);
            async { Ok(schema([Table::new("computed", "stored").with_columns(columns)]).into()) }
        });
        let rig = Rig::with_catalogs(place, 1, Vec::new(), vec![catalog]).await;
        for alias in ["earlier", "later"] {
            attach(&rig.session, rig.source.clone(), alias, Attach::new("shop")).await.unwrap();
        }
        assert_eq!(reason(&rig.error("SELECT more FROM earlier.s.computed").await), "schema_changed");
        rig.assert_same("SELECT more FROM later.s.computed", "SELECT id * 2 FROM t").await;
    }
}
