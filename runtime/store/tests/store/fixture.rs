//! A store under test, and short ways to fill it.

use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anabranch_store::{Attempt, Commit, Definition, ExecutionId, JobStore, MemoryStore, SqliteStore, Store};
use bytes::Bytes;
use rusqlite::{Connection, OptionalExtension};
use tempfile::TempDir;

pub const LEASE: Duration = Duration::from_secs(3600);

#[derive(Clone)]
pub struct Fixture {
    store: Arc<dyn Store>,
    clock: Clock,
}

/// Where the store gets the time from.
#[derive(Clone)]
enum Clock {
    Tokio,
    File {
        path: PathBuf,
        _directory: Option<Arc<TempDir>>,
    },
    #[cfg(feature = "postgres")]
    Database(Arc<crate::postgres::Server>),
}

impl Fixture {
    pub fn memory() -> Self {
        Self { store: Arc::new(MemoryStore::new()), clock: Clock::Tokio }
    }

    pub fn spilling() -> Self {
        Self { store: Arc::new(MemoryStore::spilling_past(0)), clock: Clock::Tokio }
    }

    pub fn sqlite() -> Self {
        let directory = Arc::new(TempDir::new().unwrap());
        let path = directory.path().join("store.db");
        Self { store: Self::at(&path).store, clock: Clock::File { path, _directory: Some(directory) } }
    }

    pub fn at(path: &Path) -> Self {
        let clock = Clock::File { path: path.into(), _directory: None };
        Self { store: Arc::new(SqliteStore::open(path).unwrap()), clock }
    }

    #[cfg(feature = "postgres")]
    pub async fn postgres() -> Self {
        Self::on(&crate::postgres::Server::start()).await
    }

    #[cfg(feature = "postgres")]
    pub async fn on(server: &Arc<crate::postgres::Server>) -> Self {
        Self::through(&server.url, server).await
    }

    #[cfg(feature = "postgres")]
    pub async fn through(url: &str, server: &Arc<crate::postgres::Server>) -> Self {
        let store = anabranch_store::PostgresStore::connect(url).await.unwrap();
        Self { store: Arc::new(store), clock: Clock::Database(server.clone()) }
    }

    pub fn jobs(&self) -> Arc<dyn JobStore> {
        self.store.clone().job_store().unwrap()
    }

    /// Ages every lease and every job, without waiting.
    pub async fn pass(&self, time: Duration) {
        if let Clock::Tokio = self.clock {
            tokio::time::pause();
            tokio::time::advance(time).await;
            return tokio::time::resume();
        }
        for (table, column) in [("executions", "renewed_ms"), ("jobs", "used_ms")] {
            self.sql(&format!("UPDATE {table} SET {column} = {column} - {}", time.as_millis()));
        }
    }

    /// Runs a statement behind the store's back, and gives the number that it selects, if any.
    pub fn sql(&self, statement: &str) -> Option<i64> {
        match &self.clock {
            Clock::Tokio => unreachable!("a store in memory has no tables"),
            Clock::File { path, .. } => {
                Connection::open(path).unwrap().query_row(statement, [], |row| row.get(0)).optional().unwrap()
            }
            #[cfg(feature = "postgres")]
            Clock::Database(server) => {
                server.sql(&format!("SET search_path = anabranch; {statement}")).lines().last()?.parse().ok()
            }
        }
    }

    pub async fn execution(&self) -> ExecutionId {
        let id = ExecutionId::random();
        self.create(id, definition(), LEASE).await.unwrap();
        id
    }

    /// Begins an attempt and spools `chunks`.
    pub async fn spooled(&self, id: ExecutionId, substream: u64, chunks: &[&str]) -> Attempt {
        let attempt = self.begin(id, substream, None).await.unwrap().attempt;
        for (index, chunk) in (0..).zip(chunks) {
            self.put_spool_chunk(attempt, index, bytes(chunk)).await.unwrap();
        }
        attempt
    }

    pub async fn committed(&self, id: ExecutionId, substream: u64, state: &str, chunks: &[&str]) -> Attempt {
        let attempt = self.spooled(id, substream, chunks).await;
        self.commit(attempt, commit(state, chunks.len() as u32)).await.unwrap();
        attempt
    }

    /// A sealed execution of one substream, with one spooled chunk.
    pub async fn sealed(&self) -> Attempt {
        let attempt = self.committed(self.execution().await, 0, "state", &["spool"]).await;
        self.seal(attempt.execution, 1).await.unwrap();
        attempt
    }

    pub async fn all_states(&self, id: ExecutionId) -> Vec<Bytes> {
        self.states(id, 0, usize::MAX).await.unwrap().into_iter().map(|state| state.commit.state).collect()
    }
}

impl Deref for Fixture {
    type Target = dyn Store;

    fn deref(&self) -> &Self::Target {
        &*self.store
    }
}

pub fn definition() -> Definition {
    Definition {
        principal: "o'brien\0; --".into(),
        function: "sum_é".into(),
        state_version: u32::MAX,
        call: Bytes::from_static(b"\0\xff call"),
    }
}

pub fn bytes(text: &str) -> Bytes {
    Bytes::copy_from_slice(text.as_bytes())
}

pub fn commit(state: &str, spool_chunks: u32) -> Commit {
    Commit { state: bytes(state), spool_chunks }
}
