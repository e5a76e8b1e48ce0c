//! Views: where their names are found, and what becomes of those that cannot be planned.

use anabranch::Attach;
use anabranch::catalog::{Schema, Table, View};
use anabranch_datafusion::attach;
use datafusion::arrow::datatypes::DataType;

use super::shop::attached;
use crate::harness::{PLACES, assert_says, reason, rows, session};

fn schema<'a>(views: impl IntoIterator<Item = (&'a str, &'a str)>) -> Schema {
    let schema =
        Schema::new("s").with_table(Table::new("keyed", "held").with_required_filter(["k", "pair.k"]));
    views.into_iter().fold(schema, |schema, (name, sql)| schema.with_view(View::new(name, sql)))
}

#[tokio::test(flavor = "multi_thread")]
async fn a_view_finds_names_in_its_own_schema() {
    let first = |rows: i64| Table::new("t", "stored").with_arg("rows", rows);
    let views = [
        ("own", "SELECT max(id) FROM t WHERE \"id\" = t.id AND s.t.id >= 0"),
        (
            "counting",
            "WITH RECURSIVE t AS (SELECT 1 n UNION ALL SELECT n + 1 FROM t WHERE n < 9) SELECT max(n) FROM t",
        ),
        ("both", "SELECT * FROM Own, OWN again, Other.own"),
        ("shadowed", "WITH shadowed AS (SELECT 7), t AS (SELECT 8) SELECT * FROM shadowed, t"),
    ];
    let other =
        Schema::new("other").with_table(first(5)).with_view(View::new("own", "SELECT max(id) FROM t"));
    for place in PLACES {
        let rig = attached(place, [schema(views).with_table(first(3)), other.clone()]).await;
        let session = session(1);
        for setting in ["catalog.default_schema = 'other'", "sql_parser.dialect = 'mysql'"] {
            session.sql(&format!("SET datafusion.{setting}")).await.unwrap();
        }
        attach(&session, rig.source.clone(), "An.Alias", Attach::new("shop")).await.unwrap();
        for (view, expected) in [("own", "2"), ("`both`", "2|2|4"), ("shadowed", "7|8"), ("counting", "9")] {
            assert_eq!(rig.rows(&format!("SELECT * FROM c.s.{view}")).await, [expected]);
            let frame = session.sql(&format!("SELECT * FROM `An.Alias`.s.{view}")).await.unwrap();
            assert_eq!(rows(frame).await.unwrap(), [expected]);
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_filter_passes_through_views() {
    let views = [
        ("renamed", "SELECT id, k AS kind, pair FROM keyed"),
        ("counted", "SELECT kind, count(*) FROM renamed GROUP BY kind"),
        ("twos", "SELECT id FROM keyed WHERE k = 2"),
    ];
    for place in PLACES {
        let rig = attached(place, [schema(views)]).await;
        for (ours, plain) in [
            ("* FROM c.s.counted WHERE kind IN (1, 2)", "k, count(*) FROM t WHERE k IN (1, 2) GROUP BY k"),
            ("id FROM c.s.renamed WHERE pair.k = 2", "id FROM wide WHERE pair.k = 2"),
            ("* FROM c.s.twos", "id FROM t WHERE k = 2"),
        ] {
            assert!(rig.assert_same(&format!("SELECT {ours}"), &format!("SELECT {plain}")).await > 0);
        }
        assert_eq!(reason(&rig.error("SELECT * FROM c.s.counted").await), "missing_filter");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_view_has_the_types_of_its_rows() {
    let rig = attached(PLACES[0], [schema([("mixed", "SELECT 1 AS n UNION ALL SELECT 2.5")])]).await;
    assert_eq!(rig.frame("SELECT * FROM c.s.mixed").await.schema().field(0).data_type(), &DataType::Float64);
    assert_eq!(rig.rows("SELECT * FROM c.s.mixed").await, ["1.0", "2.5"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_view_calls_the_functions_of_its_schema_with_the_options() {
    let schema = schema([("numbers", "SELECT nullif(exclaim(id)) FROM numbers({rows: 4})")])
        .with_function_as("stored", "numbers")
        .with_function_as("rated", "exclaim")
        .with_function_as("total", "nullif");
    for place in PLACES {
        let rig = attached(place, [schema.clone()]).await;
        assert_eq!(rig.rows("SELECT *, exclaim('a'), nullif(1, 2) FROM c.s.numbers").await, ["18|a!|1"]);
        let bare = session(1);
        attach(&bare, rig.source.clone(), "c", Attach::new("shop").option("rate", 5)).await.unwrap();
        assert_eq!(rows(bare.table("c.s.numbers").await.unwrap()).await.unwrap(), ["30"]);
        let explained = rows(bare.sql("EXPLAIN SELECT * FROM c.s.numbers").await.unwrap()).await.unwrap();
        assert_says(explained.concat(), "AnabranchGuardExec");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_view_that_cannot_be_planned_fails_alone() {
    let cases = [
        ("foreign_sql", "SELECT no_such_function(1)", "Invalid function 'no_such_function'"),
        ("unparsed", "SELECT (", "ParserError"),
        ("mistyped", "SELECT true + 1", "Boolean + Int64"),
        ("itself", "SELECT * FROM itself", "it refers to itself"),
        ("ping", "SELECT * FROM pong", "it refers to itself"),
        ("pong", "SELECT 1 WHERE EXISTS (SELECT * FROM s.ping)", "it refers to itself"),
        ("above", "SELECT * FROM unparsed", "cannot plan the view c.s.unparsed"),
        ("outside", "SELECT * FROM datafusion.public.t", "not found"),
        ("aliased", "SELECT * FROM c.s.sound", "table 'c.s.sound' not found"),
        ("dropping", "DROP TABLE datafusion.public.t", "its text is not a query"),
        ("setting", "SET datafusion.execution.batch_size = 1", "its text is not a query"),
        ("explaining", "EXPLAIN SELECT 1", "its text is not a query"),
        ("creating", "SELECT 1 AS n INTO made", "its text is not a query"),
        ("two", "SELECT 1; DROP TABLE datafusion.public.t", "single SQL statement"),
    ];
    let views = cases.map(|(name, sql, _)| (name, sql)).into_iter().chain([("sound", "SELECT 1 AS n")]);
    for place in PLACES {
        let rig = attached(place, [schema(views.clone())]).await;
        for (name, _, cause) in cases {
            for statement in ["SELECT * FROM", "SELECT n FROM", "SELECT count(*) FROM", "DESCRIBE"] {
                let error = rig.error(&format!("{statement} c.s.{name}")).await.to_string();
                assert_says(&error, &format!("DataFusion cannot plan the view c.s.{name}"));
                assert_says(&error, cause);
            }
        }
        let listed = async |what, table| {
            rig.rows(&format!("SELECT {what} FROM information_schema.{table} WHERE table_catalog = 'c'"))
                .await
        };
        assert_eq!(listed("DISTINCT table_name", "columns").await, ["keyed", "sound"]);
        assert_eq!(listed("count(definition)", "views").await, [(cases.len() + 1).to_string()]);
        assert_eq!(rig.rows("SELECT sound.n, id FROM c.s.sound, t WHERE id = 5").await, ["1|5"]);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn views_stand_on_one_another_to_a_limit() {
    let above = |at: usize| {
        View::new(format!("v{at}"), format!("SELECT k, id + 1 AS id FROM v{} WHERE id >= 0", at - 1))
    };
    let views = (2..=2000).map(above).fold(schema([("v1", "SELECT k, id FROM keyed")]), Schema::with_view);
    let rig = attached(PLACES[0], [views]).await;
    rig.assert_same("SELECT id FROM c.s.v16 WHERE k = 2", "SELECT id + 15 FROM t WHERE k = 2").await;
    for view in ["v17", "v2000"] {
        assert_says(rig.error(&format!("SELECT * FROM c.s.{view}")).await, "more than 16 deep");
    }
}
