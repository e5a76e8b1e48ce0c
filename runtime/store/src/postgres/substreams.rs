//! Statements on an execution's input: attempts, spools, commits and the seal.

use bytes::Bytes;
use tokio_postgres::Row;

use super::executions::{self, bytea};
use super::garbage::{Garbage, Rest};
use super::transaction::{Transaction, get, payload, unsigned};
use crate::stored::{Status, checksum, damaged, sought};
use crate::{Attempt, Begun, Commit, CommittedState, ExecutionId, Record, Result, Slot, rules};

pub(super) async fn begin(
    db: &Transaction,
    id: ExecutionId,
    substream: u64,
    schema: Option<Bytes>,
) -> Result<Begun> {
    let input_schema = executions::join(db, id, schema).await?;
    let sql = "INSERT INTO anabranch.slots (execution, substream, attempts) VALUES ($1, $2, 1)
               ON CONFLICT (execution, substream) DO UPDATE SET attempts = slots.attempts + 1
               RETURNING attempts";
    let number = db.number(sql, &[&bytea(&id), &rules::signed("substream", substream)?]).await?;
    Ok(Begun { attempt: Attempt { execution: id, substream, number }, input_schema })
}

pub(super) async fn begin_turn(db: &Transaction, turn: Attempt, schema: Option<Bytes>) -> Result<Begun> {
    let input_schema = executions::join(db, turn.execution, schema).await?;
    let (substream, number) =
        (rules::signed("substream", turn.substream)?, rules::signed("turn", turn.number)?);
    let sql = "INSERT INTO anabranch.slots (execution, substream, attempts) VALUES ($1, $2, $3)
               ON CONFLICT (execution, substream) DO UPDATE SET attempts = greatest(slots.attempts, $3)";
    db.run(sql, &[&bytea(&turn.execution), &substream, &number]).await?;
    Ok(Begun { attempt: turn, input_schema })
}

pub(super) async fn put_spool_chunk(
    db: &Transaction,
    attempt: Attempt,
    index: u32,
    chunk: Bytes,
) -> Result<()> {
    executions::renew(db, attempt.execution).await?.check_unsealed()?;
    if can_still_commit(db, attempt).await? {
        let (id, substream, number) = key(&attempt);
        let sql = "INSERT INTO anabranch.spool_chunks VALUES ($1, $2, $3, $4, $5, $6)
                   ON CONFLICT (execution, substream, attempt, chunk) DO UPDATE SET checksum = $5, payload = $6";
        db.run(sql, &[&id, &substream, &number, &i64::from(index), &checksum(&chunk), &&chunk[..]]).await?;
    }
    Ok(())
}

pub(super) async fn commit(
    db: &Transaction,
    attempt: Attempt,
    Commit { state, spool_chunks }: Commit,
) -> Result<Rest> {
    executions::renew(db, attempt.execution).await?.check_unsealed()?;
    if !can_still_commit(db, attempt).await? {
        return Ok(None);
    }
    let ((id, substream, number), chunks) = (key(&attempt), i64::from(spool_chunks));
    let sql = "WITH slot AS (UPDATE anabranch.slots SET committed = $3 WHERE execution = $1 AND substream = $2),
               freed AS (
                   DELETE FROM anabranch.spool_chunks
                   WHERE execution = $1 AND substream = $2 AND attempt = $3 AND chunk >= $4),
               state AS (
                   INSERT INTO anabranch.states VALUES ($1, $2, $4, $5, $6)
                   ON CONFLICT (execution, substream) DO UPDATE SET spool_chunks = $4, checksum = $5, payload = $6)
               SELECT count(*) FROM anabranch.spool_chunks
               WHERE execution = $1 AND substream = $2 AND attempt = $3 AND chunk < $4";
    let found = db.number(sql, &[&id, &substream, &number, &chunks, &checksum(&state), &&state[..]]).await?;
    if found < spool_chunks.into() {
        Err(rules::incomplete_spool(attempt, found, spool_chunks))
    } else if attempt.number > 1 {
        Garbage::Superseded(attempt).free(db).await
    } else {
        Ok(None)
    }
}

pub(super) async fn abandon(db: &Transaction, attempt: Attempt) -> Result<Rest> {
    executions::renew(db, attempt.execution).await?;
    lock_slot(db, attempt).await?;
    Garbage::Abandoned(attempt).free(db).await
}

pub(super) async fn slots(db: &Transaction, id: ExecutionId) -> Result<Vec<Slot>> {
    executions::status(db, id).await?;
    let sql =
        "SELECT substream, attempts, committed > 0 FROM anabranch.slots WHERE execution = $1 ORDER BY 1";
    let read = |row: &Row| {
        Ok(Slot { substream: unsigned(row, 0)?, attempts: unsigned(row, 1)?, committed: get(row, 2)? })
    };
    db.all(sql, &[&bytea(&id)]).await?.iter().map(read).collect()
}

pub(super) async fn seal(
    db: &Transaction,
    id: ExecutionId,
    substreams: Option<u64>,
) -> Result<(Record, Rest)> {
    let status = executions::renew(db, id).await?;
    let sql = match substreams {
        Some(_) => "SELECT substream FROM anabranch.slots WHERE execution = $1 AND committed > 0 ORDER BY 1",
        None => {
            "SELECT substream FROM anabranch.slots WHERE execution = $1 AND committed < attempts ORDER BY 1"
        }
    };
    let rows = db.all(sql, &[&bytea(&id)]).await?;
    let found: Vec<u64> = rows.iter().map(|row| unsigned(row, 0)).collect::<Result<_>>()?;
    match substreams {
        Some(count) => rules::check_seal(found, count)?,
        None => rules::check_turns(found)?,
    }
    let mut rest = None;
    if !status.sealed {
        db.run("UPDATE anabranch.executions SET sealed = true WHERE execution = $1", &[&bytea(&id)]).await?;
        rest = Garbage::Uncommitted(id).free(db).await?;
    }
    Ok((executions::load(db, id, Status { sealed: true, ..status }).await?, rest))
}

pub(super) async fn states(
    db: &Transaction,
    id: ExecutionId,
    from: u64,
    max_bytes: usize,
) -> Result<Vec<CommittedState>> {
    executions::status(db, id).await?.check_unretired()?;
    let Ok(from) = i64::try_from(from) else { return Ok(Vec::new()) };
    // An outer join, so that a state that was lost is an error and not a shorter list. It is lateral so that
    // the plan does not rest on statistics, which short-lived rows never have.
    let sql = "SELECT substream, committed, spool_chunks, checksum, payload FROM (
                   SELECT *, sum(length(payload)) OVER (ORDER BY substream) - length(payload) AS bytes_before
                   FROM (SELECT substream, committed FROM anabranch.slots
                         WHERE execution = $1 AND substream >= $2 AND committed > 0 ORDER BY 1 LIMIT 1024) slot
                   LEFT JOIN LATERAL (SELECT spool_chunks, checksum, payload FROM anabranch.states
                                      WHERE execution = $1 AND substream = slot.substream LIMIT 1) state ON true
               ) page WHERE coalesce(bytes_before, 0) <= $3 ORDER BY substream";
    let read = |row: &Row| {
        let attempt = Attempt { execution: id, substream: unsigned(row, 0)?, number: unsigned(row, 1)? };
        if get::<Option<i64>>(row, 2)?.is_none() {
            return Err(damaged(format_args!("the state of substream {} is missing", attempt.substream)));
        }
        Ok(CommittedState {
            attempt,
            commit: Commit { state: payload(row, 3)?, spool_chunks: unsigned(row, 2)? },
        })
    };
    let max_bytes = i64::try_from(max_bytes).unwrap_or(i64::MAX);
    db.all(sql, &[&bytea(&id), &from, &max_bytes]).await?.iter().map(read).collect()
}

pub(super) async fn spool_chunk(db: &Transaction, attempt: Attempt, index: u32) -> Result<Bytes> {
    executions::status(db, attempt.execution).await?.check_unretired()?;
    let (id, substream, number) = key(&attempt);
    let sql = "SELECT checksum, payload FROM anabranch.spool_chunks JOIN anabranch.slots USING (execution, substream)
               WHERE execution = $1 AND substream = $2 AND attempt = $3 AND committed = $3 AND chunk = $4";
    let row = db.one(sql, &[&id, &substream, &number, &i64::from(index)]).await?;
    payload(&row.ok_or_else(|| rules::no_spool_chunk(attempt, index))?, 0)
}

/// Whether an attempt is later than the commit that stands. It stays so until the transaction ends.
async fn can_still_commit(db: &Transaction, attempt: Attempt) -> Result<bool> {
    let (attempts, committed) = lock_slot(db, attempt).await?;
    rules::check_begun(attempt, attempts).map(|()| attempt.number > committed)
}

/// Orders the writes to one substream. Gives the number of its attempts, and that of the one that stands or 0.
async fn lock_slot(db: &Transaction, attempt: Attempt) -> Result<(u64, u64)> {
    let (id, substream, _) = key(&attempt);
    let sql =
        "SELECT attempts, committed FROM anabranch.slots WHERE execution = $1 AND substream = $2 FOR UPDATE";
    let Some(row) = db.one(sql, &[&id, &substream]).await? else { return Ok((0, 0)) };
    Ok((unsigned(&row, 0)?, unsigned(&row, 1)?))
}

fn key(attempt: &Attempt) -> (&[u8], i64, i64) {
    (bytea(&attempt.execution), sought(attempt.substream), sought(attempt.number))
}
