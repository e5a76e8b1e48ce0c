//! Catalogs: what a caller is shown, and what a table's scan is held to.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use anabranch_core::arrow::array::{ArrayRef, Int64Array, RecordBatch};
use anabranch_core::arrow::datatypes::{DataType, Field, Schema as Columns};
use anabranch_core::catalog::{Catalog, Column, MAIN, Schema, Table, View};
use anabranch_core::filter::{Expr, col};
use anabranch_core::*;
use anabranch_store::MemoryStore;
use futures::stream;
use parking_lot::Mutex;

use crate::support::*;

/// Gives one row, in which each column has its name's length times the option `factor`. A name of `null` gives NULL.
#[derive(Clone)]
pub struct Lengths(Arc<Mutex<Vec<&'static str>>>);

impl Lengths {
    pub fn of(names: &[&'static str]) -> Self {
        Self(Arc::new(Mutex::new(names.to_vec())))
    }

    pub fn function(&self) -> Function {
        Function::table("lengths", self.clone())
    }
}

impl TableFunction for Lengths {
    type Args = ();
    type Piece = bool;

    async fn bind(&self, bind: &mut Bind<()>) -> Result<Columns> {
        let names = bind.at().map_or_else(|| self.0.lock().clone(), |_| vec!["past"]);
        Ok(Columns::new(Vec::from_iter(names.iter().map(|name| Field::new(*name, DataType::Int64, true)))))
    }

    async fn plan(&self, _: &Context<()>) -> Result<Vec<bool>> {
        Ok(vec![true])
    }

    async fn next(&self, cx: &Context<()>, is_due: &mut bool) -> Result<Option<Output>> {
        let factor = cx.attach_options().get("factor").unwrap_or(1);
        let cell = |name: &String| Some(name.len() as i64 * factor).filter(|_| name != "null");
        let cells = cx.output_schema().fields().iter().map(|field| cell(field.name()));
        let row = cx.batch(cells.map(|cell| Arc::new(Int64Array::from(vec![cell])) as ArrayRef))?;
        Ok(std::mem::take(is_due).then(|| row.into()))
    }
}

pub fn integers<const N: usize>(names: [&str; N]) -> [Column; N] {
    names.map(|name| Column::new(name, DataType::Int64))
}

pub fn shop(table: Table) -> Catalog {
    Catalog::new("shop").with_schema(Schema::new("sales").with_table(table))
}

fn factor() -> Param {
    Param::constant("factor", Some(DataType::Int64), false).with_ge(1)
}

fn serving(function: Function, catalog: Catalog) -> Runtime {
    Runtime::builder().function(function).catalogs([catalog]).build().unwrap()
}

fn scan_of(attach: Attach) -> Call {
    Call::table("sales", "t").attach(attach)
}

fn scan() -> Call {
    scan_of(Attach::new("shop"))
}

async fn row(runtime: &Runtime, call: Call) -> Result<Vec<i64>> {
    let rows = runtime.scan(call, 2).await?.concat().await?;
    Ok((0..rows.num_columns()).flat_map(|index| column(&rows, index)).collect())
}

async fn listed(runtime: &Runtime) -> Table {
    runtime.attach(&Attach::new("shop"), "").await.unwrap().schemas.remove(0).tables.remove(0)
}

#[tokio::test]
async fn a_table_without_declared_columns_is_held_to_those_of_its_listing() {
    let lengths = Lengths::of(&["a", "bb"]);
    let runtime = serving(lengths.function(), shop(Table::new("t", "lengths")));
    let as_listed = scan().fingerprint(listed(&runtime).await.fingerprint);
    assert_eq!(row(&runtime, as_listed.clone()).await.unwrap(), [1, 2]);

    for changed in [vec!["bb", "a"], vec!["a"], vec!["a", "bb", "ccc"], vec!["a", "cc"]] {
        *lengths.0.lock() = changed.clone();
        assert_fails(row(&runtime, as_listed.clone()).await, "schema_changed", "shop.sales.t have changed");
        let again = scan().fingerprint(listed(&runtime).await.fingerprint);
        assert_eq!(
            row(&runtime, again).await.unwrap(),
            Vec::from_iter(changed.iter().map(|it| it.len() as i64))
        );
    }
}

#[tokio::test]
async fn declared_columns_hold_for_each_substream_and_in_another_process() {
    let (lengths, store) = (Lengths::of(&["a", "bb"]), Arc::new(MemoryStore::new()));
    let start = || {
        let catalog =
            shop(Table::new("t", "lengths").with_columns(integers(["a", "bb"]))).with_option(factor());
        Runtime::builder()
            .function(lengths.function())
            .catalogs([catalog])
            .shared_store(store.clone())
            .build()
            .unwrap()
    };
    let id = start().open(scan_of(Attach::new("shop").option("factor", "10"))).await.unwrap().id();
    let execution = start().execution(id, "").await.unwrap();
    let read = async || execution.substream(0, None, stream::empty()).await?.into_rows().concat().await;
    assert_eq!(column(&read().await.unwrap(), 1), [20]);

    *lengths.0.lock() = vec!["bb", "a"];
    assert_fails(
        read().await,
        "schema_changed",
        "(a: Int64, bb: Int64), but its function now gives (bb: Int64, a",
    );
}

#[tokio::test]
async fn a_null_in_a_column_that_forbids_it_fails_the_scan() {
    let [a, null] = integers(["a", "null"]);
    let table = Table::new("t", "lengths").with_columns([a.not_null(), null.not_null()]);
    let runtime = serving(Lengths::of(&["a", "null"]).function(), shop(table));
    assert_fails(row(&runtime, scan()).await, "invalid_output", "null");
    let rows = runtime.scan(scan().columns(["a"]), 1).await.unwrap();
    assert!(!rows.schema().field(0).is_nullable());
}

#[tokio::test]
async fn a_required_filter_must_compare_its_column_with_constants() {
    let table = Table::new("t", "lengths").with_required_filter(["a", "bb"]).with_required_filter(["ccc"]);
    let runtime = serving(Lengths::of(&["a", "bb", "ccc", "dddd"]).function(), shop(table));
    let with = async |first: Expr| row(&runtime, scan().filter(first.and(col("ccc").gt(0)))).await;
    for enough in
        [col("a").eq(1), col("bb").is_in([2, 5]), col("a").lt(9), col("a").eq(7).or(col("bb").eq(2))]
    {
        assert_eq!(with(enough).await.unwrap(), [1, 2, 3, 4]);
    }
    for mere_mention in [
        col("dddd").eq(4),
        col("a").ne(5),
        col("a").is_not_null(),
        col("a").lt(col("bb")),
        !col("a").is_in([7, 8]),
        col("a").eq(1).or(col("dddd").eq(4)),
    ] {
        assert_fails(with(mere_mention).await, "missing_filter", "one of `a`, `bb`");
    }
    assert_fails(row(&runtime, scan().filter(col("a").eq(1))).await, "missing_filter", "compares `ccc`");
    assert!(runtime.describe(scan(), None).await.is_ok(), "a planner has no filters yet");
}

#[tokio::test]
async fn a_table_travels_in_time_if_its_function_does() {
    let (lengths, at) = (Lengths::of(&["a"]), At::new("VERSION", "1"));
    let table = || shop(Table::new("t", "lengths").with_columns(integers(["a"])).with_primary_key(["a"]));
    let timeless = serving(lengths.function(), table());
    assert_fails(
        row(&timeless, scan().at(at.clone())).await,
        "invalid_argument",
        "does not support time travel",
    );

    let runtime = serving(lengths.function().with_time_travel(), table());
    assert_eq!(row(&runtime, scan().at(at.clone())).await.unwrap(), [4]);
    let as_listed = scan().at(at).fingerprint(listed(&runtime).await.fingerprint);
    assert_fails(row(&runtime, as_listed).await, "schema_changed", "had other columns then");
}

#[tokio::test]
async fn options_are_converted_checked_and_filled_in() {
    let catalog = shop(Table::new("t", "lengths")).with_option(factor().with_default(3));
    let runtime = serving(Lengths::of(&["bb"]).function(), catalog);
    let with =
        async |name, value: &str| row(&runtime, scan_of(Attach::new("SHOP").option(name, value))).await;
    assert_eq!(row(&runtime, scan()).await.unwrap(), [6]);
    assert_eq!(with("FACTOR", "5").await.unwrap(), [10]);
    assert_fails(with("factor", "0").await, "invalid_argument", "must be >= 1");
    assert_fails(with("factor", "1.5").await, "invalid_argument", "`factor`");
    assert_fails(with("factr", "1").await, "invalid_argument", "did you mean `factor`");

    let runtime =
        serving(Lengths::of(&["a"]).function(), shop(Table::new("t", "lengths")).with_option(factor()));
    assert_fails(row(&runtime, scan()).await, "invalid_argument", "required option 'factor'");
}

/// Has a table for each of its principal's letters, and refuses the factor 13.
fn computed(attaches: &Arc<AtomicUsize>) -> Catalog {
    let (attaches, catalog) = (attaches.clone(), Catalog::new("shop").with_option(factor().with_default(1)));
    catalog.with_schema(Schema::new(MAIN).with_function("scaled")).on_attach(move |attaching| {
        attaches.fetch_add(1, SeqCst);
        async move {
            tokio::task::yield_now().await;
            match attaching.options.get("factor")? {
                13 => Err(Error::invalid("that is unlucky")),
                14 => panic!("that is worse"),
                15_i64 => std::future::pending().await,
                _ => {
                    let tables = attaching.principal.chars().map(|letter| Table::new(letter, "lengths"));
                    Ok(vec![Schema::new("sales").with_tables(tables).with_view(View::new("v", "SELECT 1"))])
                }
            }
        }
    })
}

/// Multiplies by the option, and counts its rows.
struct Scaled(Arc<AtomicUsize>);

#[derive(Args)]
struct Number {
    n: anabranch_core::Column<i64>,
}

impl ScalarFunction for Scaled {
    type Args = Number;
    type Returns = i64;

    async fn call(&self, cx: &Context<Number>, input: RecordBatch) -> Result<ArrayRef> {
        self.0.fetch_add(input.num_rows(), SeqCst);
        let factor: i64 = cx.attach_options().get("factor")?;
        Ok(Arc::new(Int64Array::from_iter(cx.args().n.of(&input).iter().map(|n| n.map(|n| n * factor)))))
    }
}

fn computing(attaches: &Arc<AtomicUsize>, rows: &Arc<AtomicUsize>) -> RuntimeBuilder {
    let functions = [Lengths::of(&["a"]).function(), Function::scalar("scaled", Scaled(rows.clone()))];
    Runtime::builder().functions(functions).catalogs([computed(attaches)])
}

#[tokio::test(start_paused = true)]
async fn a_computed_catalog_is_asked_at_each_attach_and_serves_the_calls_of_a_minute() {
    let attaches = Arc::default();
    let runtime = computing(&attaches, &Arc::default()).build().unwrap();
    let scans = || futures::future::try_join_all((0..5).map(|_| row(&runtime, scan().principal("ut"))));
    scans().await.unwrap();
    assert_eq!(attaches.load(SeqCst), 1);

    let listing = runtime.attach(&Attach::new("shop"), "ut").await.unwrap();
    let names = Vec::from_iter(listing.schema("SALES").unwrap().tables.iter().map(|table| &*table.name));
    assert_eq!((names, attaches.load(SeqCst)), (vec!["u", "t"], 2));
    scans().await.unwrap();
    assert_eq!(attaches.load(SeqCst), 2);
    tokio::time::sleep(Duration::from_secs(61)).await;
    scans().await.unwrap();
    assert_eq!(attaches.load(SeqCst), 3);

    assert_fails(row(&runtime, scan().principal("u")).await, "unknown_table", "no table \"t\"");
    let view = Call::table("sales", "v").attach(Attach::new("shop"));
    assert_fails(row(&runtime, view).await, "unknown_table", "that is a view");
}

#[tokio::test(start_paused = true)]
async fn no_function_gets_options_that_its_catalog_refuses() {
    let runtime = computing(&Arc::default(), &Arc::default()).build().unwrap();
    let through =
        |function, factor: i64| Call::new(function).attach(Attach::new("shop").option("factor", factor));
    let scaled = async |call| run(&runtime, call, vec![batch([2])]).await;
    assert_eq!(scaled(through("scaled", 4)).await.unwrap(), [8]);
    assert_fails(scaled(through("scaled", 13)).await, "invalid_argument", "\"shop\": that is unlucky");
    assert_fails(scaled(through("scaled", 14)).await, "handler_panicked", "that is worse");
    assert_fails(scaled(through("scaled", 15)).await, "deadline_exceeded", "call_deadline");
    assert_fails(
        scaled(Call::new("scaled")).await,
        "invalid_argument",
        "through a catalog with the option `factor`",
    );
    assert_fails(row(&runtime, through("lengths", 4)).await, "unknown_function", "does not list `lengths`");
}

#[tokio::test]
async fn a_job_keeps_the_answers_of_other_options_apart() {
    let (rows, directory) = (Arc::default(), tempfile::tempdir().unwrap());
    let store = anabranch_store::SqliteStore::open(directory.path().join("jobs.db")).unwrap();
    let runtime = computing(&Arc::default(), &rows).store(store).build().unwrap();
    for factor in [2, 3, 2, 3] {
        let call = Call::new("scaled").attach(Attach::new("shop").option("factor", factor)).job("j");
        assert_eq!(run(&runtime, call, vec![batch([5])]).await.unwrap(), [5 * factor]);
    }
    assert_eq!(rows.load(SeqCst), 2);
}

#[tokio::test]
async fn a_principal_sees_no_table_whose_function_it_may_not_call() {
    let builder = computing(&Arc::default(), &Arc::default());
    let runtime = builder.permit(|who, function| who == "tu" || function.name() == "scaled").build().unwrap();
    let tables = async |who| runtime.attach(&Attach::new("shop"), who).await.unwrap().schemas[1].tables.len();
    assert_eq!((tables("tu").await, tables("t").await), (2, 0));
    assert_fails(row(&runtime, scan().principal("t")).await, "permission_denied", "lengths");
}

#[tokio::test]
async fn the_catalog_of_every_function_has_their_own_tables_and_what_is_declared_under_its_name() {
    let declared = |name| {
        Catalog::new("anabranch").with_schema(Schema::new(MAIN).with_table(Table::new(name, "lengths")))
    };
    let builder = Runtime::builder().function(Lengths::of(&["bb"]).function().with_table("own"));
    let runtime =
        builder.catalogs([shop(Table::new("t", "lengths")), declared("x"), declared("y")]).build().unwrap();
    assert_eq!(Vec::from_iter(runtime.catalogs().into_iter().map(|it| it.name)), ["anabranch", "shop"]);
    let main = runtime.attach(&Attach::new("anabranch"), "").await.unwrap().schemas.remove(0);
    assert_eq!(Vec::from_iter(main.tables.iter().map(|it| &*it.name)), ["x", "y", "own"]);
    assert_eq!(main.functions, [("lengths".into(), "lengths".into())]);
    assert_eq!(row(&runtime, Call::table(MAIN, "OWN")).await.unwrap(), [2]);
    assert_fails(row(&runtime, Call::table(MAIN, "x").arg("n", 1)).await, "invalid_argument", "no arguments");
    assert_fails(runtime.attach(&Attach::new("shp"), "").await, "unknown_catalog", "'anabranch', 'shop'");
}
