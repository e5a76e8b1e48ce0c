//! The store that outlives the process, in one SQLite file.

mod executions;
mod file;
mod jobs;
mod queue;
mod readers;
mod results;
mod sql;
mod substreams;
mod writer;

use std::fmt;
use std::path::{self, Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;

use self::readers::Readers;
use self::sql::Sql;
use self::writer::Survives::{Crash, PowerLoss};
use self::writer::Writer;
use crate::census::{Census, Creations};
use crate::{
    Attempt, Begun, Commit, CommittedState, Count, Definition, Error, ExecutionId, JobStore, Record,
    Recording, Result, Slot, Store, stored,
};

/// How many free pages one transaction gives back, so that other writes do not wait long.
const VACUUM_PAGES: u64 = 2048;

/// A [`Store`] in an SQLite file, which several processes on one machine may share.
///
/// An acknowledged write survives the end of the process. A power loss can take back the latest writes,
/// which shows as an unknown execution or a missing substream. It never brings back a commit that was
/// replaced, gives a piece of work out twice, or changes a recorded result. Leases follow the wall clock.
///
/// Dropping the store waits for the writes that are queued.
pub struct SqliteStore {
    path: PathBuf,
    readers: Readers,
    writer: Writer,
    /// Used on the writer's thread only, so that a mark never runs ahead of what is committed.
    creations: Arc<Creations>,
    census: Census,
}

impl SqliteStore {
    /// Opens the store at `path`, or creates it and its directories, private to the user.
    ///
    /// This blocks while it checks the file's structure, and migrates an older format. A file that is damaged, belongs to
    /// another program or is newer than [`FORMAT_VERSION`](crate::FORMAT_VERSION) gives [`Error::Unreadable`], and is left as it was.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        Self::start(path).map_err(|error| stored::opening(format_args!("{path:?}"), error))
    }

    fn start(path: &Path) -> Result<Self> {
        let path = path::absolute(path).map_err(file::io_failure)?;
        let writer = Writer::start(file::open_writer(&path)?)?;
        Ok(Self {
            readers: Readers::open(&path)?,
            writer,
            path,
            creations: Arc::default(),
            census: Census::default(),
        })
    }

    /// Gives free pages back to the file system.
    async fn shrink(&self) -> Result<()> {
        let free = self.readers.read(|db| db.number("PRAGMA freelist_count", [])).await?;
        for _ in 0..free.div_ceil(VACUUM_PAGES) {
            let sql = format!("PRAGMA incremental_vacuum({VACUUM_PAGES})");
            self.writer.write(Crash, 0, move |db| db.all(&sql, [], |_| Ok(()))).await?;
        }
        if free > 0 { self.writer.checkpoint().await } else { Ok(()) }
    }
}

impl fmt::Debug for SqliteStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SqliteStore").field("path", &self.path).finish()
    }
}

#[async_trait]
impl Store for SqliteStore {
    fn job_store(self: Arc<Self>) -> Option<Arc<dyn JobStore>> {
        Some(self)
    }

    async fn create(&self, id: ExecutionId, definition: Definition, lease: Duration) -> Result<()> {
        let (bytes, creations) = (definition.call.len(), self.creations.clone());
        let create = move |db: &_| {
            creations.add(&definition.principal);
            executions::create(db, id, &definition, lease)
        };
        self.writer.write(Crash, bytes, create).await
    }

    async fn load(&self, id: ExecutionId) -> Result<Record> {
        self.readers.read(move |db| executions::load(db, id, executions::status(db, id)?)).await
    }

    async fn count(&self, principal: &str) -> Result<Count> {
        let principal = principal.to_owned();
        self.readers.read(move |db| executions::count(db, &principal)).await
    }

    async fn bound(&self, principal: &str, limits: Count) -> Result<Count> {
        let (owner, creations) = (principal.to_owned(), self.creations.clone());
        let mark =
            self.writer.write(Crash, 0, move |db| executions::mark(db, creations.mark(&owner))).await?;
        self.census.bound(self, principal, mark, limits).await
    }

    async fn chunk_bytes(&self) -> Result<u64> {
        self.readers.read(executions::chunk_bytes).await
    }

    async fn probe(&self) -> Result<()> {
        self.writer.write(Crash, 0, executions::probe).await
    }

    async fn renew(&self, id: ExecutionId) -> Result<()> {
        self.writer.write(Crash, 0, move |db| executions::renew(db, id).map(drop)).await
    }

    async fn release(&self, id: ExecutionId) -> Result<()> {
        let was_live = self.writer.write(Crash, 0, move |db| executions::release(db, id)).await?;
        if was_live { Ok(()) } else { Err(Error::UnknownExecution) }
    }

    async fn expire(&self) -> Result<u64> {
        let expired = self.writer.write(Crash, 0, executions::expire).await?;
        if let Err(error) = self.shrink().await {
            tracing::warn!(%error, "the store could not shrink its file");
        }
        Ok(expired)
    }

    async fn enqueue(&self, id: ExecutionId, pieces: Vec<Bytes>) -> Result<()> {
        let bytes = pieces.iter().map(Bytes::len).sum();
        self.writer.write(PowerLoss, bytes, move |db| queue::enqueue(db, id, &pieces)).await
    }

    async fn claim(&self, id: ExecutionId, substream: u64, nth: u64) -> Result<Option<Bytes>> {
        self.writer.write(PowerLoss, 0, move |db| queue::claim(db, id, substream, nth)).await
    }

    async fn begin(&self, id: ExecutionId, substream: u64, input_schema: Option<Bytes>) -> Result<Begun> {
        let bytes = input_schema.as_ref().map_or(0, Bytes::len);
        self.writer
            .write(Crash, bytes, move |db| substreams::begin(db, id, substream, input_schema.as_deref()))
            .await
    }

    async fn put_spool_chunk(&self, attempt: Attempt, index: u32, chunk: Bytes) -> Result<()> {
        let bytes = chunk.len();
        self.writer
            .write(Crash, bytes, move |db| substreams::put_spool_chunk(db, attempt, index, &chunk))
            .await
    }

    async fn commit(&self, attempt: Attempt, commit: Commit) -> Result<()> {
        // A first attempt has no commit to replace.
        let survives = if attempt.number > 1 { PowerLoss } else { Crash };
        self.writer
            .write(survives, commit.state.len(), move |db| substreams::commit(db, attempt, &commit))
            .await
    }

    async fn abandon(&self, attempt: Attempt) -> Result<()> {
        self.writer.write(Crash, 0, move |db| substreams::abandon(db, attempt)).await
    }

    async fn slots(&self, id: ExecutionId) -> Result<Vec<Slot>> {
        self.readers.read(move |db| substreams::slots(db, id)).await
    }

    async fn seal(&self, id: ExecutionId, substreams: u64) -> Result<Record> {
        self.writer.write(Crash, 0, move |db| substreams::seal(db, id, Some(substreams))).await
    }

    async fn seal_turns(&self, id: ExecutionId) -> Result<Record> {
        self.writer.write(Crash, 0, move |db| substreams::seal(db, id, None)).await
    }

    async fn begin_turn(&self, turn: Attempt, input_schema: Option<Bytes>) -> Result<Begun> {
        let bytes = input_schema.as_ref().map_or(0, Bytes::len);
        self.writer
            .write(Crash, bytes, move |db| substreams::begin_turn(db, turn, input_schema.as_deref()))
            .await
    }

    async fn commit_turn(&self, turn: Attempt, commit: Commit) -> Result<()> {
        let bytes = commit.state.len();
        let both = move |db: &_| {
            substreams::begin_turn(db, turn, None).and_then(|_| substreams::commit(db, turn, &commit))
        };
        self.writer.write(PowerLoss, bytes, both).await
    }

    async fn states(&self, id: ExecutionId, from: u64, max_bytes: usize) -> Result<Vec<CommittedState>> {
        self.readers.read(move |db| substreams::states(db, id, from, max_bytes)).await
    }

    async fn spool_chunk(&self, attempt: Attempt, index: u32) -> Result<Bytes> {
        self.readers.read(move |db| substreams::spool_chunk(db, attempt, index)).await
    }

    async fn put_result_chunk(&self, id: ExecutionId, key: u64, index: u32, chunk: Bytes) -> Result<()> {
        self.writer.write(Crash, chunk.len(), move |db| results::put_chunk(db, id, key, index, &chunk)).await
    }

    async fn abandon_recording(&self, id: ExecutionId, key: u64) -> Result<()> {
        self.writer.write(Crash, 0, move |db| results::abandon(db, id, key)).await
    }

    async fn record(&self, id: ExecutionId, recording: Recording) -> Result<Recording> {
        self.writer.write(PowerLoss, 0, move |db| results::record(db, id, recording)).await
    }

    async fn result_chunk(&self, id: ExecutionId, index: u32) -> Result<Bytes> {
        self.readers.read(move |db| results::chunk(db, id, index)).await
    }
}
