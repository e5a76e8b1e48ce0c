//! Statements on an execution's pieces of work.

use bytes::Bytes;

use super::executions::{self, bytea};
use super::transaction::{Transaction, get, payload};
use crate::stored::{checksum, damaged, sought};
use crate::{ExecutionId, Result, rules};

pub(super) async fn enqueue(db: &Transaction, id: ExecutionId, pieces: Vec<Bytes>) -> Result<()> {
    executions::renew(db, id).await?;
    let sql = "UPDATE anabranch.executions SET pieces = $2 WHERE execution = $1 AND pieces = 0";
    if db.run(sql, &[&bytea(&id), &(pieces.len() as i64)]).await? == 0 {
        return Err(rules::already_enqueued());
    }
    let (checksums, payloads): (Vec<_>, Vec<_>) =
        pieces.iter().map(|piece| (checksum(piece), &piece[..])).unzip();
    let sql = "INSERT INTO anabranch.pieces SELECT $1, place - 1, checksum, payload
               FROM unnest($2::bigint[], $3::bytea[]) WITH ORDINALITY AS piece (checksum, payload, place)";
    db.run(sql, &[&bytea(&id), &checksums, &payloads]).await.map(drop)
}

pub(super) async fn claim(
    db: &Transaction,
    id: ExecutionId,
    substream: u64,
    nth: u64,
) -> Result<Option<Bytes>> {
    executions::renew(db, id).await?;
    rules::signed("substream", substream)?;
    let piece = match claimed(db, id, substream, nth).await? {
        Some(piece) => Some(piece),
        None => take(db, id, substream, nth).await?,
    };
    let Some(piece) = piece else { return Ok(None) };
    let sql = "SELECT checksum, payload FROM anabranch.pieces WHERE execution = $1 AND piece = $2";
    let row = db.one(sql, &[&bytea(&id), &piece]).await?;
    payload(&row.ok_or_else(|| damaged(format_args!("piece {piece} is missing")))?, 0).map(Some)
}

/// The piece that this claim gave before.
async fn claimed(db: &Transaction, id: ExecutionId, substream: u64, nth: u64) -> Result<Option<i64>> {
    let sql = "SELECT piece FROM anabranch.claims WHERE execution = $1 AND substream = $2 AND nth = $3";
    db.one(sql, &[&bytea(&id), &sought(substream), &sought(nth)]).await?.map(|row| get(&row, 0)).transpose()
}

/// Gives the first piece that is waiting to a new claim.
async fn take(db: &Transaction, id: ExecutionId, substream: u64, nth: u64) -> Result<Option<i64>> {
    let sql =
        "UPDATE anabranch.executions SET claimed = claimed + 1 WHERE execution = $1 AND claimed < pieces
               RETURNING claimed - 1";
    let Some(row) = db.one(sql, &[&bytea(&id)]).await? else { return Ok(None) };
    if nth > 0 && claimed(db, id, substream, nth - 1).await?.is_none() {
        return Err(rules::claim_out_of_order(substream, nth));
    }
    let piece: i64 = get(&row, 0)?;
    let sql = "INSERT INTO anabranch.claims VALUES ($1, $2, $3, $4)";
    db.run(sql, &[&bytea(&id), &sought(substream), &sought(nth), &piece]).await?;
    Ok(Some(piece))
}
