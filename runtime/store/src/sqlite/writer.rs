//! The one thread that writes. It commits whatever has queued up as one transaction.

use std::sync::Arc;
use std::thread::{self, JoinHandle};

use rusqlite::Connection;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot};

use super::file::io_failure;
use super::sql::{Sql, failure};
use crate::{Error, Result};

const QUEUED_WRITES: usize = 1024;
/// Bounds the payloads that are queued or being committed. A larger one passes alone.
const QUEUED_BYTES: usize = 64 << 20;

/// What a write must survive once it is acknowledged.
///
/// With `synchronous = NORMAL` the log is not flushed at each commit. That survives `kill -9`, and a power
/// loss takes back only the latest transactions, each of them whole. For most writes that ends in an
/// error: the execution is unknown, or the seal names the substream that is missing. Four writes would be
/// undone in silence: a work queue, because the scan would look empty; a claim, because its piece would go
/// out twice; a commit that replaces another, because the older one would stand again; and a recording,
/// because a second finalize could give other rows. A group that holds one of those is committed with
/// `synchronous = FULL`, which also flushes all that came before it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Survives {
    Crash,
    PowerLoss,
}

pub(super) struct Writer {
    // Fields drop in order: closing the queue is what lets the thread end.
    queue: mpsc::Sender<Queued>,
    room: Arc<Semaphore>,
    _thread: Joined,
}

impl Writer {
    pub(super) fn start(db: Connection) -> Result<Self> {
        let (queue, writes) = mpsc::channel(QUEUED_WRITES);
        let thread = thread::Builder::new()
            .name("anabranch-store".into())
            .spawn(move || serve(&db, writes))
            .map_err(io_failure)?;
        Ok(Self { queue, room: Arc::new(Semaphore::new(QUEUED_BYTES)), _thread: Joined(Some(thread)) })
    }

    /// Runs `work`, which holds `bytes` of payload, all or nothing. Returns once it is committed.
    pub(super) async fn write<T: Send + 'static>(
        &self,
        survives: Survives,
        bytes: usize,
        work: impl Fn(&Connection) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.submit(survives, bytes, false, work).await
    }

    /// Folds the log into the file, as far as that needs no waiting. Only then does the file shrink.
    ///
    /// A program's other crates may choose an SQLite before 3.51.3, which can lose a commit that races with the
    /// checkpoint of another connection. So this is the writer's work too.
    pub(super) async fn checkpoint(&self) -> Result<()> {
        self.submit(Survives::Crash, 0, true, |_| Ok(())).await
    }

    async fn submit<T: Send + 'static>(
        &self,
        survives: Survives,
        bytes: usize,
        wants_checkpoint: bool,
        work: impl Fn(&Connection) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let share = bytes.min(QUEUED_BYTES) as u32;
        let room = self.room.clone().acquire_many_owned(share).await.map_err(|_| stopped())?;
        let (reply, outcome) = oneshot::channel();
        let write = Box::new(Pending { work, outcome: None, reply });
        self.queue
            .send(Queued { write, survives, wants_checkpoint, _room: room })
            .await
            .map_err(|_| stopped())?;
        outcome.await.map_err(|_| stopped())?
    }
}

struct Joined(Option<JoinHandle<()>>);

impl Drop for Joined {
    fn drop(&mut self) {
        if self.0.take().is_some_and(|thread| thread.join().is_err()) {
            tracing::error!("the store's writer panicked");
        }
    }
}

struct Queued {
    write: Box<dyn Write>,
    survives: Survives,
    wants_checkpoint: bool,
    _room: OwnedSemaphorePermit,
}

/// A write whose result type is hidden.
trait Write: Send {
    /// Does the work, and keeps its outcome.
    fn apply(&mut self, db: &Connection) -> Result<()>;

    /// Sends that outcome, or the group's failure: even a refusal may rest on a neighbour that was undone.
    fn reply(self: Box<Self>, group: Result<()>);
}

struct Pending<T, F> {
    work: F,
    outcome: Option<Result<T>>,
    reply: oneshot::Sender<Result<T>>,
}

impl<T: Send, F: Fn(&Connection) -> Result<T> + Send> Write for Pending<T, F> {
    fn apply(&mut self, db: &Connection) -> Result<()> {
        self.outcome.insert((self.work)(db)).as_ref().map(drop).map_err(Error::clone)
    }

    fn reply(self: Box<Self>, group: Result<()>) {
        _ = self.reply.send(group.and(self.outcome.unwrap_or_else(|| Err(stopped()))));
    }
}

fn serve(db: &Connection, mut writes: mpsc::Receiver<Queued>) {
    let mut group = Vec::new();
    let mut setting = None;
    while writes.blocking_recv_many(&mut group, QUEUED_WRITES) > 0 {
        let needed = group.iter().map(|queued| queued.survives).max();
        let outcome = synchronize(db, &mut setting, needed).and_then(|()| commit(db, &mut group));
        if let Err(error) = &outcome {
            tracing::warn!(%error, writes = group.len(), "the store could not commit");
            // SQLite has often rolled back already, and then this fails.
            _ = db.run("ROLLBACK", []);
        }
        for queued in group.drain(..) {
            queued.write.reply(match outcome {
                Ok(()) if queued.wants_checkpoint => {
                    db.all("PRAGMA wal_checkpoint(PASSIVE)", [], |_| Ok(())).map(drop)
                }
                _ => outcome.clone(),
            });
        }
    }
}

fn synchronize(db: &Connection, setting: &mut Option<Survives>, needed: Option<Survives>) -> Result<()> {
    if *setting != needed {
        let level = if needed == Some(Survives::PowerLoss) { "FULL" } else { "NORMAL" };
        db.pragma_update(None, "synchronous", level).map_err(failure)?;
        *setting = needed;
    }
    Ok(())
}

fn commit(db: &Connection, group: &mut [Queued]) -> Result<()> {
    db.run("BEGIN IMMEDIATE", [])?;
    for queued in group {
        db.run("SAVEPOINT write", [])?;
        match queued.write.apply(db) {
            Ok(()) => {}
            // A full or failing disk can make SQLite abandon the whole transaction.
            Err(error) if db.is_autocommit() => return Err(error),
            Err(_) => _ = db.run("ROLLBACK TO write", [])?,
        }
        db.run("RELEASE write", [])?;
    }
    db.run("COMMIT", []).map(drop)
}

fn stopped() -> Error {
    Error::Unavailable("its writer has stopped".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn database(setup: &str) -> Connection {
        let db = Connection::open_in_memory().unwrap();
        db.execute_batch(setup).unwrap();
        db
    }

    /// Serves `statements` as exactly one group.
    fn group(db: &Connection, survives: Survives, statements: &[&'static str]) -> Vec<Result<()>> {
        let (queue, writes) = mpsc::channel(QUEUED_WRITES);
        let enqueue = |&sql: &&'static str| {
            let (reply, outcome) = oneshot::channel();
            let work = move |db: &Connection| db.execute_batch(sql).map_err(failure);
            let write = Box::new(Pending { work, outcome: None, reply });
            let room = Arc::new(Semaphore::new(1)).try_acquire_owned().unwrap();
            assert!(queue.try_send(Queued { write, survives, wants_checkpoint: false, _room: room }).is_ok());
            outcome
        };
        let outcomes: Vec<_> = statements.iter().map(enqueue).collect();
        drop(queue);
        serve(db, writes);
        outcomes.into_iter().map(|outcome| outcome.blocking_recv().unwrap()).collect()
    }

    #[test]
    fn a_refusal_undoes_only_itself() {
        let db = database("CREATE TABLE t (n NOT NULL)");
        let refused = "INSERT INTO t VALUES (10); INSERT INTO t VALUES (NULL)";
        let outcomes =
            group(&db, Survives::Crash, &["INSERT INTO t VALUES (1)", refused, "INSERT INTO t VALUES (100)"]);
        assert!(matches!(outcomes[..], [Ok(()), Err(_), Ok(())]));
        assert_eq!(db.number("SELECT sum(n) FROM t", []), Ok(101));
    }

    #[test]
    fn a_failed_commit_fails_its_whole_group() {
        let db = database(
            "PRAGMA foreign_keys = ON;
             CREATE TABLE t (n PRIMARY KEY, parent REFERENCES t DEFERRABLE INITIALLY DEFERRED)",
        );
        let (sound, dangling) = ("INSERT INTO t VALUES (1, NULL)", "INSERT INTO t VALUES (2, 9)");
        assert!(matches!(group(&db, Survives::Crash, &[sound, dangling])[..], [Err(_), Err(_)]));
        assert_eq!(db.number("SELECT count(*) FROM t", []), Ok(0));
        assert_eq!(group(&db, Survives::Crash, &[sound]), [Ok(())]);
    }

    #[test]
    fn a_full_database_says_so_and_acknowledges_only_what_it_kept() {
        let db = database("CREATE TABLE t (n); PRAGMA max_page_count = 8");
        let (small, large) = ("INSERT INTO t VALUES (1)", "INSERT INTO t VALUES (zeroblob(1000000))");
        let outcomes = group(&db, Survives::Crash, &[small, large, small]);
        assert!(matches!(outcomes[1], Err(Error::Full(_))));
        let acknowledged = outcomes.iter().flatten().count() as u64;
        assert_eq!(db.number("SELECT count(*) FROM t", []), Ok(acknowledged));
        assert_eq!(group(&db, Survives::Crash, &[small]), [Ok(())]);
    }

    #[test]
    fn the_log_is_flushed_only_for_writes_that_ask() {
        let db = database("CREATE TABLE t (n)");
        for (survives, level) in [(Survives::Crash, 1), (Survives::PowerLoss, 2)] {
            assert_eq!(group(&db, survives, &["INSERT INTO t VALUES (1)"]), [Ok(())]);
            assert_eq!(db.number("SELECT * FROM pragma_synchronous", []), Ok(level));
        }
    }
}
