//! Statements on an execution's pieces of work.

use bytes::Bytes;
use rusqlite::Connection;

use super::executions;
use super::sql::{Sql, get, payload};
use crate::stored::{checksum, damaged, sought};
use crate::{ExecutionId, Result, rules};

pub(super) fn enqueue(db: &Connection, id: ExecutionId, pieces: &[Bytes]) -> Result<()> {
    executions::renew(db, id)?;
    let sql = "UPDATE executions SET pieces = ?2 WHERE execution = ?1 AND pieces = 0";
    if db.run(sql, (id.as_bytes(), pieces.len() as i64))? == 0 {
        return Err(rules::already_enqueued());
    }
    for (index, piece) in (0_i64..).zip(pieces) {
        let sql = "INSERT INTO pieces VALUES (?1, ?2, ?3, ?4)";
        db.run(sql, (id.as_bytes(), index, checksum(piece), &piece[..]))?;
    }
    Ok(())
}

pub(super) fn claim(db: &Connection, id: ExecutionId, substream: u64, nth: u64) -> Result<Option<Bytes>> {
    executions::renew(db, id)?;
    rules::signed("substream", substream)?;
    let piece = match claimed(db, id, substream, nth)? {
        Some(piece) => Some(piece),
        None => take(db, id, substream, nth)?,
    };
    let read = |piece| {
        let sql = "SELECT checksum, payload FROM pieces WHERE execution = ?1 AND piece = ?2";
        db.one(sql, (id.as_bytes(), piece), |row| payload(row, 0))?
            .ok_or_else(|| damaged(format_args!("piece {piece} is missing")))
    };
    piece.map(read).transpose()
}

/// The piece that this claim gave before.
fn claimed(db: &Connection, id: ExecutionId, substream: u64, nth: u64) -> Result<Option<i64>> {
    let sql = "SELECT piece FROM claims WHERE execution = ?1 AND substream = ?2 AND nth = ?3";
    db.one(sql, (id.as_bytes(), sought(substream), sought(nth)), |row| get(row, 0))
}

/// Gives the first piece that is waiting to a new claim.
fn take(db: &Connection, id: ExecutionId, substream: u64, nth: u64) -> Result<Option<i64>> {
    let sql = "UPDATE executions SET claimed = claimed + 1 WHERE execution = ?1 AND claimed < pieces
               RETURNING claimed - 1";
    let Some(piece) = db.one(sql, [id.as_bytes()], |row| get(row, 0))? else { return Ok(None) };
    if nth > 0 && claimed(db, id, substream, nth - 1)?.is_none() {
        return Err(rules::claim_out_of_order(substream, nth));
    }
    let sql = "INSERT INTO claims VALUES (?1, ?2, ?3, ?4)";
    db.run(sql, (id.as_bytes(), sought(substream), sought(nth), piece))?;
    Ok(Some(piece))
}
