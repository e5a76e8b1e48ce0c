//! Statements on an execution as a whole: its definition, its lease and its end.

use std::time::Duration;

use bytes::Bytes;
use tokio_postgres::Row;

use super::garbage::{Garbage, Rest};
use super::transaction::{Transaction, blob, get, payload, unsigned};
use crate::stored::{self, Status, checksum, damaged, lease_ms};
use crate::{Count, Definition, Error, ExecutionId, Record, Recording, Result, rules};

/// An id as a parameter.
pub(super) fn bytea(id: &ExecutionId) -> &[u8] {
    id.as_bytes()
}

fn read_status(row: Option<Row>) -> Result<Status> {
    let row = row.ok_or(Error::UnknownExecution)?;
    let result = match get::<Option<i64>>(&row, 1)? {
        Some(_) => Some(Recording { key: unsigned(&row, 1)?, chunks: unsigned(&row, 2)? }),
        None => None,
    };
    Ok(Status { sealed: get(&row, 0)?, result })
}

/// The first step of every read.
pub(super) async fn status(db: &Transaction, id: ExecutionId) -> Result<Status> {
    let sql = "SELECT sealed, result_key, result_chunks FROM anabranch.executions
               WHERE execution = $1 AND anabranch.now_ms() - renewed_ms < lease_ms";
    read_status(db.one(sql, &[&bytea(&id)]).await?)
}

/// The first step of every write. A refusal later on undoes it.
///
/// A lease that has 99% left is not written again, or all the execution's substreams would queue on its row.
pub(super) async fn renew(db: &Transaction, id: ExecutionId) -> Result<Status> {
    let sql = "WITH renewal AS (
                   UPDATE anabranch.executions SET renewed_ms = anabranch.now_ms()
                   WHERE execution = $1 AND anabranch.now_ms() - renewed_ms BETWEEN lease_ms / 100 AND lease_ms - 1)
               SELECT sealed, result_key, result_chunks FROM anabranch.executions
               WHERE execution = $1 AND anabranch.now_ms() - renewed_ms < lease_ms";
    read_status(db.one(sql, &[&bytea(&id)]).await?)
}

/// Renews the lease, offers an input schema and returns the one that stands.
pub(super) async fn join(db: &Transaction, id: ExecutionId, offered: Option<Bytes>) -> Result<Option<Bytes>> {
    renew(db, id).await?.check_unsealed()?;
    let read = |row: Option<Row>| blob(&row.ok_or(Error::UnknownExecution)?, 0);
    let sql = "SELECT input_schema FROM anabranch.executions WHERE execution = $1";
    let standing = read(db.one(sql, &[&bytea(&id)]).await?)?;
    let Some(offered) = offered.filter(|_| standing.is_none()) else { return Ok(standing) };
    let sql = "UPDATE anabranch.executions SET input_schema = coalesce(input_schema, $2) WHERE execution = $1
               RETURNING input_schema";
    read(db.one(sql, &[&bytea(&id), &&offered[..]]).await?)
}

pub(super) async fn create(
    db: &Transaction,
    id: ExecutionId,
    definition: Definition,
    lease: Duration,
) -> Result<()> {
    let Definition { principal, function, state_version, call } = definition;
    let sql = "INSERT INTO anabranch.executions
               (execution, lease_ms, renewed_ms, principal, function, state_version, checksum, payload)
               VALUES ($1, $2, anabranch.now_ms(), $3, $4, $5, $6, $7) ON CONFLICT DO NOTHING";
    let (lease, principal, version) = (lease_ms(lease), principal.as_bytes(), i64::from(state_version));
    let created = db
        .run(sql, &[&bytea(&id), &lease, &principal, &function, &version, &checksum(&call), &&call[..]])
        .await?;
    if created == 0 { Err(rules::already_created()) } else { Ok(()) }
}

pub(super) async fn load(
    db: &Transaction,
    id: ExecutionId,
    Status { sealed, result }: Status,
) -> Result<Record> {
    let sql = "SELECT principal, function, state_version, checksum, payload, input_schema, pieces
               FROM anabranch.executions WHERE execution = $1";
    let row = db.one(sql, &[&bytea(&id)]).await?.ok_or(Error::UnknownExecution)?;
    let definition = Definition {
        principal: String::from_utf8(get(&row, 0)?).map_err(damaged)?,
        function: get(&row, 1)?,
        state_version: unsigned(&row, 2)?,
        call: payload(&row, 3)?,
    };
    Ok(Record { definition, input_schema: blob(&row, 5)?, pieces: unsigned(&row, 6)?, sealed, result })
}

pub(super) async fn count(db: &Transaction, principal: &str) -> Result<Count> {
    // The subquery reads the clock once, and not for each row.
    let sql = "SELECT count(*), count(*) FILTER (WHERE principal = $1) FROM anabranch.executions
               WHERE (SELECT anabranch.now_ms()) - renewed_ms < lease_ms";
    let Some(row) = db.one(sql, &[&principal.as_bytes()]).await? else { return Ok(Count::default()) };
    Ok(Count { all: unsigned(&row, 0)?, own: unsigned(&row, 1)? })
}

/// PostgreSQL knows a value's length without reading it.
pub(super) async fn chunk_bytes(db: &Transaction) -> Result<u64> {
    let sql = "SELECT (SELECT coalesce(sum(octet_length(payload)), 0) FROM anabranch.spool_chunks)
                    + (SELECT coalesce(sum(octet_length(payload)), 0) FROM anabranch.result_chunks)";
    db.one(sql, &[]).await?.map_or(Ok(0), |row| unsigned(&row, 0))
}

pub(super) async fn expired(db: &Transaction) -> Result<Vec<ExecutionId>> {
    let sql = "SELECT execution FROM anabranch.executions WHERE (SELECT anabranch.now_ms()) - renewed_ms >= lease_ms";
    let read = |row: &Row| get::<&[u8]>(row, 0)?.try_into().map(ExecutionId::from_bytes).map_err(damaged);
    db.all(sql, &[]).await?.iter().map(read).collect()
}

/// Ends an execution's lease and starts to delete it. Says whether it was live.
pub(super) async fn release(db: &Transaction, id: ExecutionId) -> Result<(bool, Rest)> {
    let live = is_live(db, id).await?;
    let rest = Garbage::Lapsed(id).free(db).await?;
    if rest.is_some() {
        let sql = "UPDATE anabranch.executions SET renewed_ms = 0, lease_ms = 0 WHERE execution = $1";
        db.run(sql, &[&bytea(&id)]).await?;
    }
    Ok((live, rest))
}

/// Like [`release`], unless the execution was renewed meanwhile or another replica has deleted it.
pub(super) async fn expire(db: &Transaction, id: ExecutionId) -> Result<(bool, Rest)> {
    let sql = "SELECT 1 FROM anabranch.executions
               WHERE execution = $1 AND anabranch.now_ms() - renewed_ms >= lease_ms";
    if db.one(sql, &[&bytea(&id)]).await?.is_none() {
        return Ok((false, None));
    }
    Ok((true, release(db, id).await?.1))
}

async fn is_live(db: &Transaction, id: ExecutionId) -> Result<bool> {
    match status(db, id).await {
        Err(Error::UnknownExecution) => Ok(false),
        status => status.map(|_| true),
    }
}

/// Writes a row and deletes it, which needs all that a real write does: the right, the disk and the standby.
pub(super) async fn probe(db: &Transaction) -> Result<()> {
    let (id, definition) = stored::probe();
    create(db, id, definition, Duration::ZERO).await?;
    db.run("DELETE FROM anabranch.executions WHERE execution = $1", &[&bytea(&id)]).await.map(drop)
}

/// Counts the server's transactions that have written and ended. Each execution was created by one of them.
pub(super) async fn mark(db: &Transaction) -> Result<Count> {
    let sql = "SELECT txid_snapshot_xmax(now) - (SELECT count(*) FROM txid_snapshot_xip(now))
               FROM txid_current_snapshot() now";
    let ended = db.number(sql, &[]).await?;
    Ok(Count { all: ended, own: ended })
}
