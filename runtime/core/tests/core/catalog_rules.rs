//! The catalogs and the statistics that are refused.

use anabranch_core::arrow::datatypes::{DataType, Schema as Columns};
use anabranch_core::catalog::{Catalog, Column, ForeignKey, MAIN, Macro, Schema, Table, View};
use anabranch_core::*;

use crate::catalogs::{Lengths, integers, shop};
use crate::support::*;

fn build(catalog: Catalog) -> Result<Runtime> {
    let functions = [Lengths::of(&["a", "A"]).function(), Function::from_fn("same", ["n"], |n: i64| n)];
    Runtime::builder().functions(functions).catalogs([catalog]).build()
}

#[tokio::test]
async fn a_table_that_cannot_work_is_refused_by_name() {
    let table = |columns: &[Column]| Table::new("t", "lengths").with_columns(columns.to_vec());
    let [a, b] = integers(["a", "b"]);
    let plain = || table(&[a.clone(), b.clone()]);
    let bounded = |known| table(&[a.clone().with_statistics(known)]);
    for (table, fault) in [
        (Table::new("t", "lenghts"), "did you mean `lengths`"),
        (Table::new("t", "same"), "not a table function"),
        (table(&integers(["a", "A"])), "more than one column is named"),
        (table(&[a.clone().row_id()]), "needs a column that is read"),
        (table(&[a.clone().generated_as("1"), b.clone()]), "must come last"),
        (table(&[a.clone(), b.clone().generated_as("a").with_default("1")]), "a generated column cannot"),
        (table(&[a.clone().with_default(" ")]), "has no SQL"),
        (table(&[a.clone().row_id(), b.clone()]).with_required_filter(["a"]), "`a` is a row id"),
        (plain().with_primary_key(["c"]), "a key names `c`"),
        (table(&[a.clone().row_id(), b.clone()]).with_unique(["a"]), "a key names `a`"),
        (plain().with_foreign_key(ForeignKey::new("sales", "t", [("c", "a")])), "a key names `c`"),
        (plain().with_required_filter(["a.x"]), "`a.x`, which it does not read"),
        (plain().with_required_filter(Vec::<String>::new()), "names no column"),
        (bounded(Statistics::between(0, 9)), "need `with_unchanging_rows`"),
        (bounded(Statistics::between(9, 0)).with_unchanging_rows(), "above the maximum"),
        (bounded(Statistics::between(0, 9.5)).with_unchanging_rows(), "the statistics of `a`"),
        (bounded(Statistics::between(0, 9)).with_unchanging_rows().with_required_filter(["a"]), "would drop"),
    ] {
        let outcome = build(shop(table));
        assert_fails(
            outcome.clone(),
            "invalid_catalog",
            "\"shop\" cannot be offered: schema \"sales\": table \"t\"",
        );
        assert_fails(outcome, "invalid_catalog", fault);
    }
}

#[tokio::test]
async fn names_and_options_that_sql_cannot_use_are_refused() {
    let with = |schema| shop(Table::new("t", "lengths")).with_schema(schema);
    let option = |name, data_type| Catalog::new("shop").with_option(Param::constant(name, data_type, false));
    for (catalog, fault) in [
        (Catalog::new(""), "cannot name a catalog"),
        (with(Schema::new("SALES").with_view(View::new("T", "SELECT 1"))), "more than one table or view"),
        (with(Schema::new(MAIN).with_function("other")), "there is no function `other`"),
        (
            with(Schema::new(MAIN).with_function("same").with_macro(Macro::scalar("same", [], "1"))),
            "function or macro",
        ),
        (option("Region", Some(DataType::Utf8)), "lower case"),
        (option("location", Some(DataType::Utf8)), "`location`"),
        (option("region", None), "needs a type"),
    ] {
        assert_fails(build(catalog), "invalid_catalog", fault);
    }
}

#[tokio::test]
async fn a_macro_cannot_name_a_table_of_its_catalog() {
    let with = |sql| {
        let schema = Schema::new(MAIN).with_view(View::new("a view", "SELECT 1"));
        build(shop(Table::new("t", "lengths")).with_schema(schema.with_macro(Macro::table("m", ["a"], sql))))
    };
    for sql in ["SELECT * FROM t", "from\nSales.T x", "FROM range(a) JOIN \"a view\" ON true"] {
        assert_fails(with(sql), "invalid_catalog", "its caller's own tables");
    }
    for sql in ["FROM t(a)", "FROM query_table(a) t", "SELECT extract(year FROM a) AS t", "FROM total"] {
        assert!(with(sql).is_ok(), "{sql}");
    }
}

#[tokio::test]
async fn a_table_whose_function_gives_unusable_columns_is_left_out_and_says_why() {
    let runtime = build(shop(Table::new("t", "lengths"))).unwrap();
    assert!(runtime.attach(&Attach::new("shop"), "").await.unwrap().schemas[0].tables.is_empty());
    let scan = Call::table("sales", "t").attach(Attach::new("shop"));
    assert_fails(runtime.describe(scan, None).await, "invalid_catalog", "shop.sales.t");
}

#[tokio::test]
async fn what_is_computed_keeps_to_the_same_rules_and_lists_no_function() {
    for (schema, fault) in [
        (Schema::new(MAIN).with_table(Table::new("t", "same")), "not a table function"),
        (Schema::new(MAIN).with_function("same"), "functions are declared with it"),
    ] {
        let runtime =
            build(Catalog::new("shop").on_attach(move |_| std::future::ready(Ok(vec![schema.clone()]))));
        assert_fails(runtime.unwrap().attach(&Attach::new("shop"), "").await, "invalid_catalog", fault);
    }
}

struct Bounded;

impl TableFunction for Bounded {
    type Args = ();
    type Piece = ();

    async fn bind(&self, bind: &mut Bind<()>) -> Result<Columns> {
        bind.set_statistics("n", Statistics::between("1", 5));
        Ok(Columns::clone(&schema()))
    }

    async fn plan(&self, _: &Context<()>) -> Result<Vec<()>> {
        Ok(Vec::new())
    }

    async fn next(&self, _: &Context<()>, (): &mut ()) -> Result<Option<Output>> {
        Ok(None)
    }
}

#[tokio::test]
async fn a_function_has_statistics_only_if_its_rows_never_change() {
    let functions =
        [Function::table("live", Bounded), Function::table("fixed", Bounded).with_unchanging_rows()];
    let catalog = shop(Table::new("t", "fixed").with_required_filter(["n"]));
    let runtime = Runtime::builder().functions(functions).catalogs([catalog]).build().unwrap();
    let statistics = async |call| runtime.describe(call, None).await.map(|it| it.statistics);
    assert_fails(statistics(Call::new("live")).await, "handler_failed", "needs `with_unchanging_rows`");
    assert_eq!(
        statistics(Call::new("fixed")).await.unwrap(),
        [("n".into(), Statistics::between(1_i64, 5_i64))]
    );
    assert_eq!(statistics(Call::table("sales", "t").attach(Attach::new("shop"))).await.unwrap(), []);
}
