//! A small whole service: a PostgreSQL pool, an authenticated route that streams a fan-out, and a graceful shutdown.
//!
//! ```text
//! CREATE TABLE tokens (digest bytea PRIMARY KEY, shop text NOT NULL);
//! CREATE TABLE sales (shop text NOT NULL, day date NOT NULL, product text NOT NULL, cents bigint NOT NULL);
//! INSERT INTO tokens VALUES (sha256('a-long-secret'), 'ada');
//!
//! DATABASE_URL=postgres://localhost/shops cargo run --example service
//! curl --header 'authorization: Bearer a-long-secret' http://127.0.0.1:8080/sales/2026
//! ```

use std::sync::Arc;
use std::time::Duration;

use anabranch::arrow::array::{AsArray, Int32Array, Int64Array, RecordBatch, StringArray, record_batch};
use anabranch::arrow::datatypes::{DataType, Field, Int32Type, Int64Type, Schema};
use anabranch::futures::{FutureExt, StreamExt, TryStreamExt, stream};
use anabranch::vgi::axum::body::Body;
use anabranch::vgi::axum::extract::{Path, State};
use anabranch::vgi::axum::http::{HeaderMap, StatusCode, header};
use anabranch::vgi::axum::{self, Router, routing::get};
use anabranch::{
    Args, Bind, Call, Column, Context, Error, Function, Output, Resource, Result, RowTransform, Runtime,
};
use deadpool_postgres::tokio_postgres::NoTls;
use deadpool_postgres::{Manager, Pool};
use serde_json::json;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::{sleep, timeout};

type BoxError = Box<dyn std::error::Error + Send + Sync>;

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let pool = Resource::new("the database", connect).on_shutdown(async |pool| {
        pool.close();
        println!("closed the pool");
    });
    let monthly_sales = Function::row_transform("monthly_sales", MonthlySales(pool.clone()))
        .with_input_rows_per_call(1)
        .with_resource(&pool);
    let runtime = Runtime::builder().function(monthly_sales).build()?;
    runtime.set_up().await?;

    let mut terminate = signal(SignalKind::terminate())?;
    let stop = async move { _ = terminate.recv().await }.shared();
    let routes = Router::new().route("/sales/{year}", get(sales)).with_state((runtime.clone(), pool));
    let listener = TcpListener::bind(std::env::var("LISTEN").unwrap_or("127.0.0.1:8080".into())).await?;
    println!("http://{}", listener.local_addr()?);

    // The server goes first, so that open answers can finish. A client can be slow for ever, hence the deadline.
    tokio::select! {
        served = axum::serve(listener, routes).with_graceful_shutdown(stop.clone()) => served?,
        () = stop.then(|()| sleep(Duration::from_secs(25))) => eprintln!("cutting off the open answers"),
    }
    Ok(timeout(Duration::from_secs(5), runtime.shutdown()).await?)
}

async fn connect() -> Result<Pool, BoxError> {
    let url = std::env::var("DATABASE_URL").map_err(|_| "DATABASE_URL is not set")?;
    let pool = Pool::builder(Manager::new(url.parse()?, NoTls)).max_size(8).build()?;
    // A pool connects on demand, and a wrong URL should stop the start.
    drop(pool.get().await?);
    Ok(pool)
}

/// A year's sales of the caller's shop, as lines of JSON. Each month is a substream, and is sent as soon as it is known.
async fn sales(
    State((runtime, pool)): State<(Runtime, Resource<Pool>)>,
    Path(year): Path<i32>,
    headers: HeaderMap,
) -> Result<Body, StatusCode> {
    let shop = shop_of(&headers, &pool).await.map_err(unavailable)?.ok_or(StatusCode::UNAUTHORIZED)?;
    let months = record_batch!(("month", Int32, Vec::from_iter(1..=12))).map_err(unavailable)?;
    let partitions = (0..12).map(|row| stream::iter([Ok(months.slice(row, 1))]));
    let call = Call::new("monthly_sales").arg("year", year).principal(shop);
    let rows = runtime.fan_out(call, months.schema(), partitions).await.map_err(unavailable)?;

    // The status has left by the time that a month fails. So the error cuts the connection, and the last line never
    // comes, which a client sees even through a proxy that hides the cut.
    let last = stream::iter([Ok(format!("{}\n", json!({"complete": true})))]);
    let lines = rows.map_ok(|batch| json_lines(&batch)).inspect_err(|error| eprintln!("{error}"));
    Ok(Body::from_stream(lines.chain(last)))
}

/// Whose token the request has.
async fn shop_of(headers: &HeaderMap, pool: &Pool) -> Result<Option<String>, BoxError> {
    let token =
        headers.get(header::AUTHORIZATION).and_then(|value| value.as_bytes().strip_prefix(b"Bearer "));
    let Some(token) = token else { return Ok(None) };
    let query = "SELECT shop FROM tokens WHERE digest = sha256($1)";
    Ok(pool.get().await?.query_opt(query, &[&token]).await?.map(|row| row.get(0)))
}

/// The cause is for the log, and not for a stranger.
fn unavailable(error: impl std::fmt::Display) -> StatusCode {
    eprintln!("{error}");
    StatusCode::SERVICE_UNAVAILABLE
}

fn json_lines(batch: &RecordBatch) -> String {
    let months = batch["month"].as_primitive::<Int32Type>();
    let (products, cents) = (batch["product"].as_string::<i32>(), batch["cents"].as_primitive::<Int64Type>());
    let object =
        |row| json!({"month": months.value(row), "product": products.value(row), "cents": cents.value(row)});
    (0..batch.num_rows()).map(|row| object(row).to_string() + "\n").collect()
}

#[derive(Args)]
struct MonthlySalesArgs {
    month: Column<i32>,
    #[arg(named)]
    year: i32,
}

/// What each product of the calling shop brought in, for the one month of each call.
struct MonthlySales(Resource<Pool>);

impl RowTransform for MonthlySales {
    type Args = MonthlySalesArgs;
    type Cursor = ();

    async fn bind(&self, _: &mut Bind<MonthlySalesArgs>) -> Result<Schema> {
        let columns = [("month", DataType::Int32), ("product", DataType::Utf8), ("cents", DataType::Int64)];
        Ok(Schema::new(columns.map(|(name, data_type)| Field::new(name, data_type, false)).to_vec()))
    }

    async fn process(
        &self,
        cx: &Context<MonthlySalesArgs>,
        (): &mut (),
        input: RecordBatch,
    ) -> Result<Output> {
        let (year, month) = (cx.args().year, cx.args().month.of(&input).value(0));
        let query = "SELECT product, sum(cents)::bigint FROM sales WHERE shop = $1 AND day >= make_date($2, $3, 1) \
                     AND day < (make_date($2, $3, 1) + interval '1 month')::date GROUP BY product";
        // After a transient error, the runtime calls again.
        let database = self.0.get().await.map_err(Error::transient)?;
        let rows = database.query(query, &[&cx.principal(), &year, &month]).await.map_err(BoxError::from)?;
        let batch = cx.batch([
            Arc::new(Int32Array::from_value(month, rows.len())) as _,
            Arc::new(StringArray::from_iter_values(rows.iter().map(|row| row.get::<_, &str>(0)))) as _,
            Arc::new(Int64Array::from_iter_values(rows.iter().map(|row| row.get(1)))) as _,
        ])?;
        Ok(Output::new(batch).with_parent_rows(vec![0; rows.len()]))
    }
}
