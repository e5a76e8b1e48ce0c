//! Functions in Python.

use anabranch::Call;
use anabranch::python::Pool;
use anabranch_datafusion::Calls;

use crate::harness::{PLACES, Rig, assert_says, rows};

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
