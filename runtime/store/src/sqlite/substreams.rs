//! Statements on an execution's input: attempts, spools, commits and the seal.

use bytes::Bytes;
use rusqlite::{Connection, Row};

use super::executions;
use super::sql::{Sql, failure, get, payload, unsigned};
use crate::stored::{Status, checksum, damaged, sought};
use crate::{Attempt, Begun, Commit, CommittedState, ExecutionId, Record, Result, Slot, rules};

pub(super) fn begin(
    db: &Connection,
    id: ExecutionId,
    substream: u64,
    schema: Option<&[u8]>,
) -> Result<Begun> {
    let input_schema = executions::join(db, id, schema)?;
    let sql = "INSERT INTO slots (execution, substream, attempts) VALUES (?1, ?2, 1)
               ON CONFLICT (execution, substream) DO UPDATE SET attempts = slots.attempts + 1";
    let slot = (id.as_bytes(), rules::signed("substream", substream)?);
    db.run(sql, slot)?;
    let number = db.number("SELECT attempts FROM slots WHERE execution = ?1 AND substream = ?2", slot)?;
    Ok(Begun { attempt: Attempt { execution: id, substream, number }, input_schema })
}

pub(super) fn begin_turn(db: &Connection, turn: Attempt, schema: Option<&[u8]>) -> Result<Begun> {
    let input_schema = executions::join(db, turn.execution, schema)?;
    let sql = "INSERT INTO slots (execution, substream, attempts) VALUES (?1, ?2, ?3)
               ON CONFLICT (execution, substream) DO UPDATE SET attempts = max(slots.attempts, ?3)";
    db.run(
        sql,
        (
            turn.execution.as_bytes(),
            rules::signed("substream", turn.substream)?,
            rules::signed("turn", turn.number)?,
        ),
    )?;
    Ok(Begun { attempt: turn, input_schema })
}

pub(super) fn put_spool_chunk(db: &Connection, attempt: Attempt, index: u32, chunk: &[u8]) -> Result<()> {
    executions::renew(db, attempt.execution)?.check_unsealed()?;
    if attempt.number > standing(db, attempt)? {
        let (id, substream, number) = key(&attempt);
        let sql = "INSERT OR REPLACE INTO spool_chunks VALUES (?1, ?2, ?3, ?4, ?5, ?6)";
        db.run(sql, (id, substream, number, index, checksum(chunk), chunk))?;
    }
    Ok(())
}

pub(super) fn commit(
    db: &Connection,
    attempt: Attempt,
    Commit { state, spool_chunks }: &Commit,
) -> Result<()> {
    executions::renew(db, attempt.execution)?.check_unsealed()?;
    let (id, substream, number) = key(&attempt);
    let sql = "UPDATE slots SET committed = ?3
               WHERE execution = ?1 AND substream = ?2 AND committed < ?3 AND ?3 <= attempts";
    if db.run(sql, (id, substream, number))? == 0 {
        // It was never begun, or the commit that stands has already freed its spool or kept it.
        return standing(db, attempt).map(drop);
    }
    if *spool_chunks > 0 {
        let sql = "SELECT count(*) FROM spool_chunks
                   WHERE execution = ?1 AND substream = ?2 AND attempt = ?3 AND chunk < ?4";
        let found = db.number(sql, (id, substream, number, spool_chunks))?;
        if found < u64::from(*spool_chunks) {
            return Err(rules::incomplete_spool(attempt, found, *spool_chunks));
        }
    }
    let sql = "DELETE FROM spool_chunks
               WHERE execution = ?1 AND substream = ?2 AND attempt <= ?3 AND (attempt < ?3 OR chunk >= ?4)";
    db.run(sql, (id, substream, number, spool_chunks))?;
    // Updated in place, so that a turn's commit does not also write the index to the log.
    let sql = "INSERT INTO states VALUES (?1, ?2, ?3, ?4, ?5)
               ON CONFLICT DO UPDATE SET spool_chunks = ?3, checksum = ?4, payload = ?5";
    db.run(sql, (id, substream, spool_chunks, checksum(state), &state[..])).map(drop)
}

pub(super) fn abandon(db: &Connection, attempt: Attempt) -> Result<()> {
    executions::renew(db, attempt.execution)?;
    let sql = "DELETE FROM spool_chunks WHERE execution = ?1 AND substream = ?2 AND attempt = ?3
               AND ?3 <> (SELECT committed FROM slots WHERE execution = ?1 AND substream = ?2)";
    db.run(sql, key(&attempt)).map(drop)
}

pub(super) fn slots(db: &Connection, id: ExecutionId) -> Result<Vec<Slot>> {
    executions::status(db, id)?;
    let sql = "SELECT substream, attempts, committed > 0 FROM slots WHERE execution = ?1 ORDER BY substream";
    db.all(sql, [id.as_bytes()], |row| {
        Ok(Slot { substream: unsigned(row, 0)?, attempts: unsigned(row, 1)?, committed: get(row, 2)? })
    })
}

pub(super) fn seal(db: &Connection, id: ExecutionId, substreams: Option<u64>) -> Result<Record> {
    let status = executions::renew(db, id)?;
    let those = |sql| db.all(sql, [id.as_bytes()], |row| unsigned(row, 0));
    match substreams {
        Some(count) => rules::check_seal(
            those("SELECT substream FROM slots WHERE execution = ?1 AND committed > 0 ORDER BY 1")?,
            count,
        )?,
        None => rules::check_turns(those(
            "SELECT substream FROM slots WHERE execution = ?1 AND committed < attempts ORDER BY 1",
        )?)?,
    }
    if !status.sealed {
        db.run("UPDATE executions SET sealed = 1 WHERE execution = ?1", [id.as_bytes()])?;
        let sql = "DELETE FROM spool_chunks WHERE execution = ?1 AND attempt <>
                   (SELECT committed FROM slots WHERE execution = ?1 AND substream = spool_chunks.substream)";
        db.run(sql, [id.as_bytes()])?;
    }
    executions::load(db, id, Status { sealed: true, ..status })
}

pub(super) fn states(
    db: &Connection,
    id: ExecutionId,
    from: u64,
    max_bytes: usize,
) -> Result<Vec<CommittedState>> {
    executions::status(db, id)?.check_unretired()?;
    let (mut page, mut bytes) = (Vec::new(), 0);
    let Ok(from) = i64::try_from(from) else { return Ok(page) };
    // An outer join, so that a state that was lost is an error and not a shorter list.
    let sql = "SELECT substream, committed, spool_chunks, checksum, payload
               FROM slots LEFT JOIN states USING (execution, substream)
               WHERE execution = ?1 AND substream >= ?2 AND committed > 0 ORDER BY substream";
    let mut statement = db.prepare_cached(sql).map_err(failure)?;
    let mut rows = statement.query((id.as_bytes(), from)).map_err(failure)?;
    while bytes <= max_bytes
        && let Some(row) = rows.next().map_err(failure)?
    {
        let attempt = Attempt { execution: id, substream: unsigned(row, 0)?, number: unsigned(row, 1)? };
        let spool_chunks = get::<Option<u32>>(row, 2)?.ok_or_else(|| {
            damaged(format_args!("the state of substream {} is missing", attempt.substream))
        })?;
        let state = payload(row, 3)?;
        bytes += state.len();
        page.push(CommittedState { attempt, commit: Commit { state, spool_chunks } });
    }
    Ok(page)
}

pub(super) fn spool_chunk(db: &Connection, attempt: Attempt, index: u32) -> Result<Bytes> {
    executions::status(db, attempt.execution)?.check_unretired()?;
    let (id, substream, number) = key(&attempt);
    let sql = "SELECT checksum, payload FROM spool_chunks JOIN slots USING (execution, substream)
               WHERE execution = ?1 AND substream = ?2 AND attempt = ?3 AND committed = ?3 AND chunk = ?4";
    db.one(sql, (id, substream, number, index), |row| payload(row, 0))?
        .ok_or_else(|| rules::no_spool_chunk(attempt, index))
}

/// The number of the attempt whose commit stands, or 0, at the substream of an attempt that was begun.
fn standing(db: &Connection, attempt: Attempt) -> Result<u64> {
    let (id, substream, _) = key(&attempt);
    let sql = "SELECT attempts, committed FROM slots WHERE execution = ?1 AND substream = ?2";
    let read = |row: &Row| Ok((unsigned(row, 0)?, unsigned(row, 1)?));
    let (attempts, committed) = db.one(sql, (id, substream), read)?.unwrap_or_default();
    rules::check_begun(attempt, attempts).map(|()| committed)
}

fn key(attempt: &Attempt) -> (&[u8; 16], i64, i64) {
    (attempt.execution.as_bytes(), sought(attempt.substream), sought(attempt.number))
}
