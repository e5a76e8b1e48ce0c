//! A session with the table `t` and our functions, in this process or behind a Flight server.

use std::sync::Arc;
use std::time::Duration;

use anabranch::arrow::array::RecordBatch;
use anabranch::arrow::util::display::{ArrayFormatter, FormatOptions};
use anabranch::catalog::Catalog;
use anabranch::flight::{Client, FlightService, serve};
use anabranch::{Function, Limits, Runtime};
use anabranch_datafusion::{Source, register};
use datafusion::datasource::MemTable;
use datafusion::error::{DataFusionError, Result};
use datafusion::prelude::{DataFrame, SessionConfig, SessionContext};
use tokio::net::TcpListener;
use tokio::task::JoinSet;

use crate::data::{TABLE, partitions};
use crate::functions::{self, Probe};

#[derive(Clone, Copy, Debug)]
pub enum Place {
    Local,
    Remote,
}

pub const PLACES: [Place; 2] = [Place::Local, Place::Remote];

/// How long a test waits for what should come at once.
pub const PATIENCE: Duration = Duration::from_secs(60);

pub struct Rig {
    pub session: SessionContext,
    pub runtime: Runtime,
    pub source: Source,
    pub probe: Arc<Probe>,
    _server: JoinSet<std::io::Result<()>>,
}

impl Rig {
    pub async fn new(place: Place, partitions: usize) -> Self {
        Self::with(place, partitions, Vec::new()).await
    }

    pub async fn with(place: Place, partitions: usize, more: Vec<Function>) -> Self {
        Self::with_catalogs(place, partitions, more, Vec::new()).await
    }

    pub async fn with_catalogs(
        place: Place,
        partitions: usize,
        more: Vec<Function>,
        catalogs: Vec<Catalog>,
    ) -> Self {
        let (probe, mut limits) = (Arc::default(), Limits::default());
        limits.restart_backoff = Duration::from_millis(1);
        let functions = functions::all(&probe).into_iter().chain(more);
        let runtime =
            Runtime::builder().functions(functions).catalogs(catalogs).limits(limits).build().unwrap();
        let mut server = JoinSet::new();
        let source = match place {
            Place::Local => Source::from(&runtime),
            Place::Remote => {
                let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
                let url = format!("grpc://{}", listener.local_addr().unwrap());
                server.spawn(serve(listener, FlightService::new(runtime.clone()), std::future::pending()));
                Source::from(&Client::connect(url).await.unwrap())
            }
        };
        let session = session(partitions);
        register(&session, source.clone()).await.unwrap();
        Self { session, runtime, source, probe, _server: server }
    }

    pub async fn frame(&self, sql: &str) -> DataFrame {
        self.session.sql(sql).await.unwrap_or_else(|error| panic!("{sql}: {error}"))
    }

    pub async fn rows(&self, sql: &str) -> Vec<String> {
        rows(self.frame(sql).await).await.unwrap_or_else(|error| panic!("{sql}: {error}"))
    }

    pub async fn error(&self, sql: &str) -> DataFusionError {
        async { self.session.sql(sql).await?.collect().await }.await.expect_err(sql)
    }

    /// Returns the number of rows.
    pub async fn assert_same(&self, ours: &str, plain: &str) -> usize {
        let expected = self.rows(plain).await;
        assert_eq!(self.rows(ours).await, expected, "{ours}");
        expected.len()
    }

    /// Waits until nothing runs, and nothing is held.
    pub async fn assert_idle(&self) {
        let is_idle = || {
            let activity = self.runtime.activity();
            activity.substreams + activity.running_calls == 0
        };
        eventually(is_idle).await;
    }
}

pub fn session(count: usize) -> SessionContext {
    let config = SessionConfig::new().with_target_partitions(count).with_batch_size(100);
    let session = SessionContext::new_with_config(config.with_information_schema(true));
    session
        .register_table("t", Arc::new(MemTable::try_new(TABLE.schema(), partitions(count)).unwrap()))
        .unwrap();
    session
}

/// The rows as text, sorted.
pub async fn rows(frame: DataFrame) -> Result<Vec<String>> {
    let mut rows = Vec::from_iter(frame.collect().await?.iter().flat_map(lines));
    rows.sort();
    Ok(rows)
}

pub fn lines(batch: &RecordBatch) -> Vec<String> {
    let options = FormatOptions::new().with_null("NULL");
    let columns =
        Vec::from_iter(batch.columns().iter().map(|it| ArrayFormatter::try_new(it, &options).unwrap()));
    let line = |row| Vec::from_iter(columns.iter().map(|column| column.value(row).to_string())).join("|");
    (0..batch.num_rows()).map(line).collect()
}

/// The reason of the runtime's error, which keeps its type inside DataFusion's.
pub fn reason(error: &DataFusionError) -> &str {
    match error.find_root() {
        DataFusionError::External(error) => error.downcast_ref::<anabranch::Error>().unwrap().reason(),
        other => panic!("not an error of the runtime: {other}"),
    }
}

#[track_caller]
pub fn assert_says(error: impl ToString, part: &str) {
    assert!(error.to_string().contains(part), "{:?} lacks {part:?}", error.to_string());
}

pub async fn eventually(holds: impl Fn() -> bool) {
    let wait = async {
        while !holds() {
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
    };
    tokio::time::timeout(PATIENCE, wait).await.expect("it never came about");
}
