//! Functions and a catalog in Python.

use std::process::Stdio;

use anabranch::python::Pool;
use anabranch::{Attach, Call};
use anabranch_datafusion::{Calls, attach};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::Command;

use crate::harness::{PATIENCE, PLACES, Rig, assert_says, reason, rows};

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs a `python3` on PATH that has the package `anabranch`"]
async fn python_functions_give_the_rows_of_plain_sql() {
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/datafusion/udfs.py");
    let pool = Pool::builder().source(source).interpreter("python3").workers(2).start().await.unwrap();
    for place in PLACES {
        let rig = Rig::with(place, 4, pool.functions()).await;
        rig.assert_same("SELECT py_suffix(s, '?'), py_suffix(s) FROM t", "SELECT s || '?', s || '.' FROM t")
            .await;
        rig.assert_same("SELECT s, py_sum(id) FROM t GROUP BY s", "SELECT s, sum(id) FROM t GROUP BY s")
            .await;
        rig.assert_same(
            "SELECT * FROM py_squares(40) WHERE n > 7",
            "SELECT value, value * value FROM range(8, 40)",
        )
        .await;
        let frame = rig.frame("SELECT id, k FROM t").await.lateral(Call::new("py_count_to"), &["k"]).await;
        let plain = "SELECT id, k, value, value * value FROM t JOIN range(9) ON value < k";
        assert_eq!(rows(frame.unwrap()).await.unwrap(), rig.rows(plain).await);
        assert_says(rig.error("SELECT py_suffix(s, '') FROM t").await, "an empty suffix");
    }
    pool.shutdown().await;
}

/// The orders that the mock API serves.
const ORDERS: &str = "CREATE VIEW orders AS SELECT n AS id, n % 50 + 1 AS customer_id, \
    CASE n % 3 WHEN 0 THEN 'eu' WHEN 1 THEN 'us' ELSE 'apac' END AS region, \
    DATE '2026-01-01' + n % 28 AS day, 100 + n * 37 % 1000 AS cents FROM generate_series(1, 300) s(n)";

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs a `python3` on PATH that has the package `anabranch`"]
async fn the_example_connector_gives_the_rows_of_its_api() {
    let in_repository = |path| format!("{}/../../{path}", env!("CARGO_MANIFEST_DIR"));
    let mut api = Command::new("python3");
    api.arg(in_repository("tests/interop/connector_api.py")).stdout(Stdio::piped()).kill_on_drop(true);
    let mut api = api.spawn().unwrap();
    let mut printed = BufReader::new(api.stdout.take().unwrap()).lines();
    let url = tokio::time::timeout(PATIENCE, printed.next_line()).await.unwrap().unwrap().unwrap();
    let pool = Pool::builder().source(in_repository("python/examples/connector.py"));
    let pool = pool.interpreter("python3").workers(1).start().await.unwrap();
    for place in PLACES {
        let rig = Rig::with_catalogs(place, 4, pool.functions(), pool.catalogs()).await;
        let attached = async |how| attach(&rig.session, rig.source.clone(), "api", how).await;
        assert_says(attached(Attach::new("shop")).await.unwrap_err(), "url");
        attached(Attach::new("shop").option("url", &*url)).await.unwrap();
        rig.rows(ORDERS).await;
        for (ours, plain) in [
            ("* FROM api.crm.customers", "value, 'customer ' || value FROM generate_series(1, 50)"),
            ("* FROM api.sales.orders WHERE region = 'us'", "* FROM orders WHERE region = 'us'"),
            (
                "o.id, name FROM api.sales.orders o JOIN api.crm.customers c ON c.id = customer_id \
                 WHERE region IN ('eu', 'apac') AND cents > 500",
                "id, 'customer ' || customer_id FROM orders WHERE region <> 'us' AND cents > 500",
            ),
            (
                "* FROM api.sales.eu_totals",
                "customer_id, sum(cents) FROM orders WHERE region = 'eu' GROUP BY 1",
            ),
        ] {
            assert!(rig.assert_same(&format!("SELECT {ours}"), &format!("SELECT {plain}")).await > 0);
        }
        for condition in ["true", "region > 'a'"] {
            let error = rig.error(&format!("SELECT * FROM api.sales.orders WHERE {condition}")).await;
            assert_eq!(reason(&error), "missing_filter");
        }
    }
    pool.shutdown().await;
    api.kill().await.unwrap();
}
