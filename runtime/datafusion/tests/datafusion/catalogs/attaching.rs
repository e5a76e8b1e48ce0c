//! Attaching and listing a catalog, who its calls are made as, and what it refuses.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use anabranch::arrow::array::{RecordBatch, StringArray};
use anabranch::arrow::datatypes::{DataType, Field, Schema as Columns};
use anabranch::catalog::{Column, Macro, Schema, Table, View};
use anabranch::{
    Args, Attach, Bind, Context, Function, Output, Result, Runtime, Secret, SecretLookup, TableFunction,
};
use anabranch_datafusion::{Source, attach, register};

use super::shop::{Held, attached, attached_with, catalog};
use crate::data::TABLE;
use crate::harness::{PLACES, Place, assert_says, reason, rows, session};

#[derive(Args)]
struct EchoArgs {
    #[arg(setting, default = "none")]
    mood: String,
}

/// Gives the principal, the option, the setting and the secret of its call, and counts its binds.
#[derive(Clone, Default)]
struct Echo(Arc<AtomicUsize>);

impl Echo {
    fn function(&self) -> Function {
        Function::table("echo", self.clone()).with_secret(SecretLookup::of_type("key"))
    }

    fn table(name: impl Into<String>) -> Table {
        Table::new(name, "echo").with_columns([Column::new("said", DataType::Utf8)])
    }
}

impl TableFunction for Echo {
    type Args = EchoArgs;
    /// Whether the row is still to come.
    type Piece = bool;

    async fn bind(&self, _: &mut Bind<EchoArgs>) -> Result<Columns> {
        self.0.fetch_add(1, SeqCst);
        Ok(Columns::new(vec![Field::new("said", DataType::Utf8, true)]))
    }

    async fn plan(&self, _: &Context<EchoArgs>) -> Result<Vec<bool>> {
        Ok(vec![true])
    }

    async fn next(&self, cx: &Context<EchoArgs>, is_due: &mut bool) -> Result<Option<Output>> {
        let secret = cx.secret(&SecretLookup::of_type("key")).map_or("none", Secret::name);
        let rate: i64 = cx.attach_options().get("rate")?;
        let said = format!("{}, {rate}, {}, {secret}", cx.principal(), cx.args().mood);
        let row = cx.batch([Arc::new(StringArray::from(vec![said])) as _])?;
        Ok(std::mem::take(is_due).then(|| row.into()))
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_listing_binds_no_table_and_plans_no_view() {
    let schema = Schema::new("s").with_tables((0..2000).map(|at| Echo::table(format!("t{at}"))));
    let schema = schema.with_function("echo").with_view(View::new("v", "SELECT * FROM echo()"));
    for place in PLACES {
        let echo = Echo::default();
        let rig = attached_with(place, [schema.clone()], vec![echo.function()]).await;
        let shown = rig.rows("SHOW TABLES").await;
        assert_eq!(
            shown.iter().filter(|row| row.starts_with("c|s|t") && row.ends_with("|BASE TABLE")).count(),
            2000
        );
        assert!(shown.contains(&"c|s|v|VIEW".to_owned()));
        let definitions = "SELECT definition FROM information_schema.views WHERE definition IS NOT NULL";
        assert_eq!(rig.rows(definitions).await, ["SELECT * FROM echo()"]);
        assert_eq!(rig.rows("DESCRIBE c.s.t7").await, ["said|Utf8|YES"]);
        assert_eq!(echo.0.load(SeqCst), 0);
        let columns = "SELECT count(*) FROM information_schema.columns WHERE column_name = 'said'";
        assert_eq!((rig.rows(columns).await, echo.0.load(SeqCst)), (vec!["2001".to_owned()], 1));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn each_alias_has_its_own_options_and_source() {
    let schema =
        Schema::new("s").with_table(Echo::table("echo")).with_view(View::new("v", "SELECT * FROM echo"));
    for place in PLACES {
        let rig = attached_with(place, [schema.clone()], vec![Echo::default().function()]).await;
        let lending = rig
            .source
            .clone()
            .with_calls(|call| call.setting("mood", "glad").secret(Secret::new("mine", "key")));
        attach(&rig.session, lending, "d", Attach::new("shop").option("rate", 5)).await.unwrap();
        let both = "SELECT (SELECT said FROM c.s.echo x) a, (SELECT said FROM d.s.echo x) b, * FROM d.s.v";
        assert_eq!(rig.rows(both).await, [", 3, none, none|, 5, glad, mine|, 5, glad, mine"]);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_principal_gets_only_its_tables() {
    let schema = Schema::new("s").with_tables([Echo::table("ours"), Table::new("theirs", "held")]);
    let runtime = Runtime::builder()
        .functions([Echo::default().function(), Function::table("held", Held::new(&TABLE))])
        .catalogs([catalog([schema])])
        .permit(|who, it| who == "ann" && it.name() == "echo");
    let (session, source) = (session(1), Source::from(&runtime.build().unwrap()).with_principal("ann"));
    attach(&session, source, "c", Attach::new("shop")).await.unwrap();
    assert_eq!(session.catalog("c").unwrap().schema("s").unwrap().table_names(), ["ours"]);
    assert_eq!(rows(session.table("c.s.ours").await.unwrap()).await.unwrap(), ["ann, 1, none, none"]);
    let remote = attached(Place::Remote, []).await;
    let refused = attach(&session, remote.source.with_principal("ann"), "d", Attach::new("shop")).await;
    assert_says(refused.unwrap_err(), "takes no principal");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_failed_attach_leaves_the_session_as_it_was() {
    for place in PLACES {
        let rig = attached(place, [Schema::new("s").with_table(Table::new("rows", "stored"))]).await;
        let refused =
            async |alias, how| attach(&rig.session, rig.source.clone(), alias, how).await.unwrap_err();
        for alias in ["c", "datafusion"] {
            assert_says(
                refused(alias, Attach::new("anabranch")).await,
                &format!("has a catalog `{alias}` already"),
            );
        }
        assert_eq!(reason(&refused("d", Attach::new("shoe")).await), "unknown_catalog");
        assert_says(refused("d", Attach::new("shop").option("rat", 1)).await, "did you mean `rate`");
        assert!(rig.session.catalog("d").is_none());
        rig.assert_same("SELECT * FROM c.s.rows", "SELECT * FROM t").await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn names_are_found_in_any_case_and_columns_in_their_own() {
    let rows = RecordBatch::try_from_iter([("Order.Id", TABLE["id"].clone())]).unwrap();
    let schema = Schema::new("Sales")
        .with_table(Table::new("Open.Orders", "orders").with_required_filter(["Order.Id"]))
        .with_view(View::new("FirstOrders", r#"SELECT * FROM "open.orders" WHERE "Order.Id" < 2"#));
    for place in PLACES {
        let rig =
            attached_with(place, [schema.clone()], vec![Function::table("orders", Held::new(&rows))]).await;
        for name in ["c.Sales.FirstOrders", r#"c."Sales"."FirstOrders""#, r#"C."SALES"."OPEN.ORDERS""#] {
            assert_eq!(
                rig.rows(&format!(r#"SELECT "Order.Id" FROM {name} WHERE "Order.Id" = 1"#)).await,
                ["1"]
            );
        }
        let listed = "SELECT table_name FROM information_schema.tables WHERE table_schema = 'Sales'";
        assert_eq!(rig.rows(listed).await, ["FirstOrders", "Open.Orders"]);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_functions_of_a_schema_are_registered_with_the_options() {
    let schema =
        Schema::new("s").with_function_as("rated", "cost").with_function("total").with_function("echo");
    for place in PLACES {
        let rig = attached_with(place, [schema.clone()], vec![Echo::default().function()]).await;
        let of = |schema| rig.source.clone().with_schema(Attach::new("shop").option("rate", 5), schema);
        register(&rig.session, of("S").with_prefix("shop_")).await.unwrap();
        rig.assert_same("SELECT shop_total(shop_cost(n)) FROM t", "SELECT sum(n * 5) FROM t").await;
        assert_eq!(rig.rows("SELECT * FROM shop_echo()").await, [", 5, none, none"]);
        assert_says(rig.error("SELECT shop_halve(1)").await, "Invalid function");
        assert_eq!(reason(&register(&rig.session, of("z")).await.unwrap_err()), "unknown_schema");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn writes_macros_and_history_are_refused() {
    let schema = Schema::new("s")
        .with_table(Table::new("keyed", "stored").with_required_filter(["k"]))
        .with_view(View::new("v", "SELECT 1 AS n"))
        .with_macro(Macro::scalar("twice", ["n"], "n * 2"));
    for place in PLACES {
        let rig = attached(place, [schema.clone()]).await;
        for statement in [
            "INSERT INTO c.s.keyed SELECT * FROM t",
            "INSERT INTO c.s.v VALUES (1)",
            "UPDATE c.s.keyed SET n = 1",
            "DELETE FROM c.s.keyed WHERE false",
            "TRUNCATE TABLE c.s.keyed",
            "CREATE TABLE c.s.made (n INT)",
            "CREATE OR REPLACE TABLE c.s.keyed AS SELECT 1",
            "CREATE VIEW c.s.made AS SELECT 1",
            "CREATE SCHEMA c.made",
            "DROP SCHEMA c.s CASCADE",
        ] {
            assert_says(rig.error(statement).await, "the catalog `c` is read-only");
        }
        // DataFusion puts its own words in place of any refusal of these.
        for statement in ["DROP TABLE c.s.keyed", "DROP VIEW c.s.v"] {
            assert_says(rig.error(statement).await, "doesn't exist");
        }
        assert_says(rig.session.deregister_table("c.s.keyed").unwrap_err(), "read-only");
        rig.assert_same("SELECT id FROM c.s.keyed, c.s.v WHERE k = 1", "SELECT id FROM t WHERE k = 1").await;
        rig.rows("CREATE TABLE own (id BIGINT)").await;
        assert_eq!(rig.rows("INSERT INTO own SELECT n FROM c.s.v").await, ["1"]);

        assert_says(rig.error("SELECT twice(1)").await, "Invalid function 'twice'");
        let then = "SELECT * FROM c.s.keyed AT(VERSION => 1) WHERE k = 1";
        assert_says(rig.error(then).await, "ParserError");
        rig.rows("SET datafusion.sql_parser.dialect = 'snowflake'").await;
        assert_says(rig.error(then).await, "DataFusion cannot read c.s.keyed");
    }
}
