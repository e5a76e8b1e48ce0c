//! A transaction on a pooled connection, and what its values mean to the store.

use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use deadpool::managed::{Object, PoolError};
use deadpool_postgres::ClientWrapper;
use tokio::time::timeout;
use tokio_postgres::types::{FromSql, IsNull, ToSql, Type, to_sql_checked};
use tokio_postgres::{Row, SimpleQueryMessage};

use super::connector::{Connector, Pool};
use super::failure::failure;
use crate::stored::{damaged, verified};
use crate::{Error, ExecutionId, Result};

/// How long to wait for a connection and a lock, and as long again for the work.
const PATIENCE: Duration = Duration::from_secs(60);
/// The key of the lock on the schema: "anabranc" in ASCII.
const SCHEMA_LOCK: i64 = i64::from_be_bytes(*b"anabranc");
const PROBE_LOCK: i64 = SCHEMA_LOCK + 1;
const FREEING_LOCK: i64 = SCHEMA_LOCK + 2;
/// Whether the server has stopped taking writes since the connection was made.
const IS_DEMOTED: &str =
    "SELECT current_setting('default_transaction_read_only')::bool OR pg_is_in_recovery()";

type Params<'a> = &'a [&'a dyn Param];

/// A value that knows its type in SQL, so that its statement need not be prepared first.
pub(super) trait Param: ToSql + Sync {
    fn sql_type(&self) -> Type;
}

macro_rules! params {
    ($($rust:ty => $sql:ident),+) => {
        $(impl Param for $rust {
            fn sql_type(&self) -> Type {
                Type::$sql
            }
        })+
    };
}
params!(i64 => INT8, String => TEXT, &[u8] => BYTEA, Vec<i64> => INT8_ARRAY, Vec<&[u8]> => BYTEA_ARRAY);

/// What a transaction keeps others from doing.
///
/// These are advisory locks. Locking the execution's row would let only one of its substreams commit for each
/// flush of the log, and a shared row lock can starve a seal.
#[derive(Clone, Copy)]
pub(super) enum Lock {
    /// Nothing. It reads one snapshot.
    None,
    /// Changing the execution as a whole. Its substreams write side by side.
    Shared(ExecutionId),
    /// Any write to the execution.
    Exclusive(ExecutionId),
    /// Any write to the job whose name has this checksum.
    Job(i64),
    /// Freeing the answers of jobs that are gone.
    Freeing,
    /// Creating the tables.
    Schema,
    /// Another probe.
    Probe,
}

impl Lock {
    fn begin(self) -> String {
        // Executions whose keys collide only wait for each other.
        let key = |id: ExecutionId| i128::from_be_bytes(*id.as_bytes()) as i64;
        let (function, key) = match self {
            Self::None => return format!("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; {IS_DEMOTED}"),
            Self::Shared(id) => ("pg_advisory_xact_lock_shared", key(id)),
            Self::Exclusive(id) => ("pg_advisory_xact_lock", key(id)),
            Self::Job(key) => ("pg_advisory_xact_lock", key),
            Self::Freeing => ("pg_advisory_xact_lock", FREEING_LOCK),
            Self::Schema => ("pg_advisory_xact_lock", SCHEMA_LOCK),
            Self::Probe => ("pg_advisory_xact_lock", PROBE_LOCK),
        };
        // A commit that waits for a lost standby outlives its client. The probes behind it must not, or they would
        // use up the server's connections.
        let impatience = if matches!(self, Self::Probe) { "SET LOCAL lock_timeout = '1s';" } else { "" };
        // Each later statement must see what the last holder wrote. A replica that freezes loses its lock.
        // A commit waits for the log and for a synchronous standby, whatever the database's default is.
        format!(
            "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL idle_in_transaction_session_timeout = '30s';
             SELECT set_config('synchronous_commit', 'on', true)
             WHERE current_setting('synchronous_commit') NOT IN ('on', 'remote_apply');
             {impatience} {IS_DEMOTED}, {function}({key})"
        )
    }
}

pub(super) struct Transaction {
    /// `None` only while it is dropped.
    connection: Option<Object<Connector>>,
    prepares: bool,
    ended: AtomicBool,
}

impl Transaction {
    pub(super) async fn begin(pool: &Pool, lock: Lock) -> Result<Self> {
        patiently(async {
            loop {
                let connection = pool.get().await.map_err(|error| match error {
                    PoolError::Backend(error) => error,
                    other => Error::Unavailable(other.to_string()),
                })?;
                let prepares = connection.prepares;
                let db = Self { connection: Some(connection), prepares, ended: false.into() };
                let replies = db.connection().simple_query(&lock.begin()).await.map_err(failure)?;
                let is_demoted = replies.iter().rev().find_map(|reply| match reply {
                    SimpleQueryMessage::Row(row) => Some(row.get(0) == Some("t")),
                    _ => None,
                });
                // Even a read there could be stale. Dropping `db` closes it, and a new connection seeks the primary.
                if is_demoted != Some(true) {
                    return Ok(db);
                }
            }
        })
        .await
    }

    /// Commits if `work` succeeds, and otherwise undoes it.
    pub(super) async fn finish<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        patiently(async {
            let outcome = work.await;
            let ended = self.script(if outcome.is_ok() { "COMMIT" } else { "ROLLBACK" }).await;
            self.ended.store(ended.is_ok(), Ordering::Relaxed);
            outcome.and_then(|value| ended.map(|()| value))
        })
        .await
    }

    /// Runs statements that take no parameters.
    pub(super) async fn script(&self, sql: &str) -> Result<()> {
        self.connection().batch_execute(sql).await.map_err(failure)
    }

    /// Counts the rows that changed.
    pub(super) async fn run(&self, sql: &str, params: Params<'_>) -> Result<u64> {
        if !self.prepares {
            return self.connection().execute_typed(sql, &typed(params)).await.map_err(failure);
        }
        let statement = self.connection().prepare_cached(sql).await.map_err(failure)?;
        self.connection().execute_raw(&statement, unlogged(params)).await.map_err(failure)
    }

    pub(super) async fn all(&self, sql: &str, params: Params<'_>) -> Result<Vec<Row>> {
        if !self.prepares {
            return self.connection().query_typed(sql, &typed(params)).await.map_err(failure);
        }
        let statement = self.connection().prepare_cached(sql).await.map_err(failure)?;
        let params = unlogged(params);
        let params: Vec<_> = params.iter().map(|param| param as &(dyn ToSql + Sync)).collect();
        self.connection().query(&statement, &params).await.map_err(failure)
    }

    /// Reads the only row, if there is one.
    pub(super) async fn one(&self, sql: &str, params: Params<'_>) -> Result<Option<Row>> {
        Ok(self.all(sql, params).await?.pop())
    }

    /// Reads a number that is not negative, or 0 if there is no row.
    pub(super) async fn number(&self, sql: &str, params: Params<'_>) -> Result<u64> {
        self.one(sql, params).await?.map_or(Ok(0), |row| unsigned(&row, 0))
    }

    fn connection(&self) -> &ClientWrapper {
        &self.connection.as_ref().expect("only `drop` takes the connection").client
    }
}

impl Drop for Transaction {
    /// A connection that was left in mid-transaction is closed, which rolls it back, and is never used again.
    fn drop(&mut self) {
        if !*self.ended.get_mut() {
            drop(self.connection.take().map(Object::take));
        }
    }
}

/// tokio-postgres logs each prepared statement's parameters, and ours hold users' data.
struct Unlogged<'a>(&'a dyn Param);

fn typed<'a>(params: Params<'a>) -> Vec<(&'a (dyn ToSql + Sync), Type)> {
    params.iter().map(|&param| (param as _, param.sql_type())).collect()
}

fn unlogged(params: Params<'_>) -> Vec<Unlogged<'_>> {
    params.iter().map(|&param| Unlogged(param)).collect()
}

impl fmt::Debug for Unlogged<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("_")
    }
}

impl ToSql for Unlogged<'_> {
    fn to_sql(
        &self,
        as_type: &Type,
        out: &mut BytesMut,
    ) -> Result<IsNull, Box<dyn std::error::Error + Sync + Send>> {
        self.0.to_sql_checked(as_type, out)
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    to_sql_checked!();
}

async fn patiently<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let late = |_| Error::Unavailable(format!("PostgreSQL did not answer within {PATIENCE:?}"));
    timeout(PATIENCE, work).await.map_err(late)?
}

pub(super) fn get<'a, T: FromSql<'a>>(row: &'a Row, column: usize) -> Result<T> {
    row.try_get(column).map_err(damaged)
}

pub(super) fn unsigned<T: TryFrom<i64>>(row: &Row, column: usize) -> Result<T> {
    get::<i64>(row, column)?.try_into().map_err(|_| damaged("a count is out of range"))
}

pub(super) fn blob(row: &Row, column: usize) -> Result<Option<Bytes>> {
    Ok(get::<Option<Vec<u8>>>(row, column)?.map(Bytes::from))
}

/// Reads the checksum at `column` and the payload after it.
pub(super) fn payload(row: &Row, column: usize) -> Result<Bytes> {
    verified(get(row, column + 1)?, get(row, column)?)
}
