//! Catalogs, through our client.

use anabranch_core::catalog::{Catalog, Column, ForeignKey, Macro, Schema, Table, View};
use anabranch_core::filter::col;
use anabranch_core::{Attach, Call, Function, Param, Runtime};
use anabranch_functions::sequence;
use arrow::datatypes::DataType::{Date32, Int64, Utf8};

use crate::fixture::*;

async fn server() -> Server {
    let columns = [
        Column::new("n", Int64).not_null().with_comment("counts").with_default("0"),
        Column::new("twice", Int64).generated_as("2 * n"),
    ];
    let table = Table::new("t", "sequence").with_arg("count", 10).with_columns(columns).with_comment("ten");
    let table = (table.with_primary_key(["n"]).with_unique(["n"]).with_check("n >= 0").with_tag("k", "v"))
        .with_foreign_key(ForeignKey::new("sales", "t", [("n", "n")]))
        .with_required_filter(["n"])
        .with_estimated_rows(10);
    let schema = (Schema::new("sales").with_comment("all").with_tag("a", "b").with_table(table))
        .with_view(
            View::new("v", "FROM t").with_comment("c").with_tag("d", "e").with_column_comment("n", "f"),
        )
        .with_macro(
            Macro::table("m", ["x"], "SELECT x + y").with_default("y", 1.5).with_param_comment("x", "g"),
        )
        .with_function_as("same", "alias");
    let catalog = (Catalog::new("shop").with_comment("h").with_tag("i", "j").with_schema(schema))
        .with_option(Param::constant("day", Some(Date32), false).with_doc("when"))
        .with_option(Param::constant("region", Some(Utf8), false).with_default("eu"))
        .with_option(Param::constant("most", Some(Int64), true));
    let functions = [sequence(), Function::from_fn("same", ["n"], |n: i64| n)];
    Server::serving(Runtime::builder().functions(functions).catalogs([catalog]).build().unwrap()).await
}

fn shop() -> Attach {
    Attach::new("shop").option("day", "2026-03-29")
}

#[tokio::test]
async fn a_listing_arrives_whole_but_for_the_functions_behind_its_tables() {
    let server = server().await;
    let (client, here) = (server.client().await, server.runtime.attach(&shop(), "").await.unwrap());
    let there = client.attach(&shop()).await.unwrap();
    let behind = r#"function: "sequence", arguments: [(Some("count"), 10: Int32)]"#;
    assert_eq!(format!("{there:?}"), format!("{here:?}").replace(behind, r#"function: "", arguments: []"#));

    let catalogs = client.catalogs().await.unwrap();
    assert_eq!(Vec::from_iter(catalogs.iter().map(|it| &*it.name)), ["anabranch", "shop"]);
    let head = |it: &Catalog| {
        let options =
            it.options.iter().map(|it| (it.to_string(), it.data_type().cloned(), it.doc().to_owned()));
        (it.comment.clone(), it.tags.clone(), Vec::from_iter(options))
    };
    assert_eq!((head(&catalogs[1]), head(&there)), (head(&here), head(&here)));
}

#[tokio::test]
async fn a_table_is_read_on_one_substream_or_on_several() {
    let server = server().await;
    let client = server.client().await;
    let listed = client.attach(&shop()).await.unwrap().schemas[0].tables[0].fingerprint.clone();
    let scan = || Call::table("sales", "t").attach(shop());
    for substreams in [1, 3] {
        let rows =
            all(client.scan(scan().fingerprint(&listed).filter(col("n").ge(8)), substreams).await).await;
        assert_eq!(values(&rows), [8, 9]);
        for (call, reason) in [
            (scan(), "missing_filter"),
            (scan().fingerprint("other").filter(col("n").ge(8)), "schema_changed"),
            (scan().attach(Attach::new("shop")), "invalid_argument"),
            (Call::table("sales", "t"), "unknown_schema"),
        ] {
            assert_eq!(failure(client.scan(call, substreams).await).await.reason(), reason);
        }
    }
}
