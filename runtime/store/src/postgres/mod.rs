//! The store that replicas share, in a PostgreSQL database.

mod address;
mod connector;
mod executions;
mod failure;
mod garbage;
mod jobs;
mod queue;
mod results;
mod schema;
mod substreams;
mod tls;
mod transaction;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;

use self::connector::Pool;
use self::garbage::Rest;
use self::transaction::Lock::{self, Exclusive, Shared};
use self::transaction::Transaction;
use crate::census::Census;
use crate::{
    Attempt, Begun, Commit, CommittedState, Count, Definition, Error, ExecutionId, JobStore, Record,
    Recording, Result, Slot, Store, stored,
};

/// A [`Store`] in the schema `anabranch` of a PostgreSQL database, which replicas on many machines may share.
///
/// Every acknowledged write is in PostgreSQL's log on disk. While the database is away, methods give
/// [`Error::Unavailable`], and they work again once it is back. Leases follow the database's clock.
pub struct PostgresStore {
    pool: Pool,
    name: String,
    census: Census,
}

impl PostgresStore {
    /// Connects to a `postgres://` URL, and creates or migrates the tables unless another replica has.
    ///
    /// A host other than this machine is reached over TLS, unless the URL has `sslmode=disable`. The server's
    /// certificate and name are checked against `sslrootcert`, or else the system's roots unless `sslmode` is
    /// `prefer` or `allow`. `sslcert` and `sslkey` name a client certificate, and `pool_size` the most connections to
    /// hold, which is 16 by default. `prepared_statements=false` suits a pooler that is not noticed by itself.
    /// Without a password in the URL, the one in `PGPASSWORD` is used.
    ///
    /// Tables that are incomplete, another program's, or newer than [`FORMAT_VERSION`](crate::FORMAT_VERSION)
    /// give [`Error::Unreadable`], and are left as they were.
    pub async fn connect(url: &str) -> Result<Self> {
        let (pool, name) = address::pool(url)?;
        let store = Self { pool, name, census: Census::default() };
        let prepared = async {
            let db = store.transaction(Lock::Schema).await?;
            db.finish(schema::prepare(&db)).await
        };
        prepared.await.map_err(|error| stored::opening(&store.name, error))?;
        Ok(store)
    }

    async fn transaction(&self, lock: Lock) -> Result<Transaction> {
        Transaction::begin(&self.pool, lock).await
    }

    /// Deletes the garbage that `ended` has left. That gives its connection back first, as the pool may have no other.
    async fn free(&self, ended: Transaction, mut rest: Rest) -> Result<()> {
        drop(ended);
        while let Some(garbage) = rest {
            let db = self.transaction(Exclusive(garbage.execution())).await?;
            rest = db.finish(garbage.free(&db)).await?;
        }
        Ok(())
    }

    /// Like [`free`](Self::free), after an operation that has taken effect and so must not fail.
    async fn tidy(&self, ended: Transaction, rest: Rest) {
        if let Err(error) = self.free(ended, rest).await {
            tracing::warn!(%error, "the store keeps some rows until their execution expires");
        }
    }

    async fn expire_one(&self, id: ExecutionId) -> Result<bool> {
        let db = self.transaction(Exclusive(id)).await?;
        let (lapsed, rest) = db.finish(executions::expire(&db, id)).await?;
        self.free(db, rest).await.map(|()| lapsed)
    }

    async fn seal_with(&self, id: ExecutionId, substreams: Option<u64>) -> Result<Record> {
        let db = self.transaction(Exclusive(id)).await?;
        let (record, rest) = db.finish(substreams::seal(&db, id, substreams)).await?;
        self.tidy(db, rest).await;
        Ok(record)
    }
}

impl fmt::Debug for PostgresStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "PostgresStore({})", self.name)
    }
}

#[async_trait]
impl Store for PostgresStore {
    fn job_store(self: Arc<Self>) -> Option<Arc<dyn JobStore>> {
        Some(self)
    }

    async fn create(&self, id: ExecutionId, definition: Definition, lease: Duration) -> Result<()> {
        let db = self.transaction(Exclusive(id)).await?;
        db.finish(executions::create(&db, id, definition, lease)).await
    }

    async fn load(&self, id: ExecutionId) -> Result<Record> {
        let db = self.transaction(Lock::None).await?;
        db.finish(async { executions::load(&db, id, executions::status(&db, id).await?).await }).await
    }

    async fn count(&self, principal: &str) -> Result<Count> {
        let db = self.transaction(Lock::None).await?;
        db.finish(executions::count(&db, principal)).await
    }

    async fn bound(&self, principal: &str, limits: Count) -> Result<Count> {
        let mark = {
            let db = self.transaction(Lock::None).await?;
            db.finish(executions::mark(&db)).await?
        };
        self.census.bound(self, principal, mark, limits).await
    }

    async fn chunk_bytes(&self) -> Result<u64> {
        let db = self.transaction(Lock::None).await?;
        db.finish(executions::chunk_bytes(&db)).await
    }

    async fn probe(&self) -> Result<()> {
        let db = self.transaction(Lock::Probe).await?;
        db.finish(executions::probe(&db)).await
    }

    async fn renew(&self, id: ExecutionId) -> Result<()> {
        let db = self.transaction(Shared(id)).await?;
        db.finish(executions::renew(&db, id)).await.map(drop)
    }

    async fn release(&self, id: ExecutionId) -> Result<()> {
        let db = self.transaction(Exclusive(id)).await?;
        let (was_live, rest) = db.finish(executions::release(&db, id)).await?;
        self.tidy(db, rest).await;
        if was_live { Ok(()) } else { Err(Error::UnknownExecution) }
    }

    async fn expire(&self) -> Result<u64> {
        let lapsed = {
            let db = self.transaction(Lock::None).await?;
            db.finish(executions::expired(&db)).await?
        };
        let (mut deleted, mut outcome) = (0, Ok(()));
        // One execution that cannot be deleted must not keep all the others.
        for id in lapsed {
            match self.expire_one(id).await {
                Ok(was_ours) => deleted += u64::from(was_ours),
                Err(error) => {
                    outcome = Err(error);
                    // A database that has gone away ends the sweep, though.
                    let db = self.transaction(Lock::None).await?;
                    db.finish(async { Ok(()) }).await?;
                }
            }
        }
        outcome.map(|()| deleted)
    }

    async fn enqueue(&self, id: ExecutionId, pieces: Vec<Bytes>) -> Result<()> {
        let db = self.transaction(Exclusive(id)).await?;
        db.finish(queue::enqueue(&db, id, pieces)).await
    }

    async fn claim(&self, id: ExecutionId, substream: u64, nth: u64) -> Result<Option<Bytes>> {
        let db = self.transaction(Exclusive(id)).await?;
        db.finish(queue::claim(&db, id, substream, nth)).await
    }

    async fn begin(&self, id: ExecutionId, substream: u64, input_schema: Option<Bytes>) -> Result<Begun> {
        let db = self.transaction(Shared(id)).await?;
        db.finish(substreams::begin(&db, id, substream, input_schema)).await
    }

    async fn begin_turn(&self, turn: Attempt, input_schema: Option<Bytes>) -> Result<Begun> {
        let db = self.transaction(Shared(turn.execution)).await?;
        db.finish(substreams::begin_turn(&db, turn, input_schema)).await
    }

    async fn commit_turn(&self, turn: Attempt, commit: Commit) -> Result<()> {
        let db = self.transaction(Shared(turn.execution)).await?;
        let both = async {
            substreams::begin_turn(&db, turn, None).await?;
            substreams::commit(&db, turn, commit).await
        };
        let rest = db.finish(both).await?;
        self.tidy(db, rest).await;
        Ok(())
    }

    async fn put_spool_chunk(&self, attempt: Attempt, index: u32, chunk: Bytes) -> Result<()> {
        let db = self.transaction(Shared(attempt.execution)).await?;
        db.finish(substreams::put_spool_chunk(&db, attempt, index, chunk)).await
    }

    async fn commit(&self, attempt: Attempt, commit: Commit) -> Result<()> {
        let db = self.transaction(Shared(attempt.execution)).await?;
        let rest = db.finish(substreams::commit(&db, attempt, commit)).await?;
        self.tidy(db, rest).await;
        Ok(())
    }

    async fn abandon(&self, attempt: Attempt) -> Result<()> {
        let db = self.transaction(Shared(attempt.execution)).await?;
        let rest = db.finish(substreams::abandon(&db, attempt)).await?;
        self.tidy(db, rest).await;
        Ok(())
    }

    async fn slots(&self, id: ExecutionId) -> Result<Vec<Slot>> {
        let db = self.transaction(Lock::None).await?;
        db.finish(substreams::slots(&db, id)).await
    }

    async fn seal(&self, id: ExecutionId, substreams: u64) -> Result<Record> {
        self.seal_with(id, Some(substreams)).await
    }

    async fn seal_turns(&self, id: ExecutionId) -> Result<Record> {
        self.seal_with(id, None).await
    }

    async fn states(&self, id: ExecutionId, from: u64, max_bytes: usize) -> Result<Vec<CommittedState>> {
        let db = self.transaction(Lock::None).await?;
        db.finish(substreams::states(&db, id, from, max_bytes)).await
    }

    async fn spool_chunk(&self, attempt: Attempt, index: u32) -> Result<Bytes> {
        let db = self.transaction(Lock::None).await?;
        db.finish(substreams::spool_chunk(&db, attempt, index)).await
    }

    async fn put_result_chunk(&self, id: ExecutionId, key: u64, index: u32, chunk: Bytes) -> Result<()> {
        let db = self.transaction(Shared(id)).await?;
        db.finish(results::put_chunk(&db, id, key, index, chunk)).await
    }

    async fn abandon_recording(&self, id: ExecutionId, key: u64) -> Result<()> {
        let db = self.transaction(Shared(id)).await?;
        let rest = db.finish(results::abandon(&db, id, key)).await?;
        self.tidy(db, rest).await;
        Ok(())
    }

    async fn record(&self, id: ExecutionId, recording: Recording) -> Result<Recording> {
        let db = self.transaction(Exclusive(id)).await?;
        let (standing, rest) = db.finish(results::record(&db, id, recording)).await?;
        self.tidy(db, rest).await;
        Ok(standing)
    }

    async fn result_chunk(&self, id: ExecutionId, index: u32) -> Result<Bytes> {
        let db = self.transaction(Lock::None).await?;
        db.finish(results::chunk(&db, id, index)).await
    }
}
