//! Statements on an execution's result.

use bytes::Bytes;

use super::executions::{self, bytea};
use super::garbage::{Garbage, Rest};
use super::transaction::{Transaction, payload};
use crate::stored::{checksum, sought};
use crate::{ExecutionId, Recording, Result, rules};

pub(super) async fn put_chunk(
    db: &Transaction,
    id: ExecutionId,
    key: u64,
    index: u32,
    chunk: Bytes,
) -> Result<()> {
    executions::renew(db, id).await?.check_unretired()?;
    let key = rules::signed("recording key", key)?;
    let sql = "INSERT INTO anabranch.result_chunks VALUES ($1, $2, $3, $4, $5)
               ON CONFLICT (execution, recording, chunk) DO UPDATE SET checksum = $4, payload = $5";
    db.run(sql, &[&bytea(&id), &key, &i64::from(index), &checksum(&chunk), &&chunk[..]]).await.map(drop)
}

pub(super) async fn abandon(db: &Transaction, id: ExecutionId, key: u64) -> Result<Rest> {
    executions::renew(db, id).await?;
    Garbage::Recording(id, key).free(db).await
}

pub(super) async fn record(
    db: &Transaction,
    id: ExecutionId,
    recording: Recording,
) -> Result<(Recording, Rest)> {
    let status = executions::renew(db, id).await?;
    if let Some(standing) = status.result {
        return Ok((standing, None));
    }
    if !status.sealed {
        return Err(rules::not_sealed());
    }
    let key = rules::signed("recording key", recording.key)?;
    let sql = "WITH result AS (
                   UPDATE anabranch.executions SET result_key = $2, result_chunks = $3 WHERE execution = $1)
               SELECT count(*) FROM anabranch.result_chunks WHERE execution = $1 AND recording = $2 AND chunk < $3";
    let found = db.number(sql, &[&bytea(&id), &key, &i64::from(recording.chunks)]).await?;
    if found < recording.chunks.into() {
        Err(rules::incomplete_recording(recording, found))
    } else {
        Ok((recording, Garbage::Retired(id).free(db).await?))
    }
}

pub(super) async fn chunk(db: &Transaction, id: ExecutionId, index: u32) -> Result<Bytes> {
    let absent = || rules::no_result_chunk(index);
    let result =
        executions::status(db, id).await?.result.filter(|result| index < result.chunks).ok_or_else(absent)?;
    let sql = "SELECT checksum, payload FROM anabranch.result_chunks
               WHERE execution = $1 AND recording = $2 AND chunk = $3";
    let row = db.one(sql, &[&bytea(&id), &sought(result.key), &i64::from(index)]).await?;
    payload(&row.ok_or_else(absent)?, 0)
}
