//! Deletes what an execution no longer needs, a batch in each transaction.
//!
//! One statement for a whole spool would outlast any timeout, and do so again on each try. No read can reach
//! garbage, so a batch that fails costs only disk, until the execution ends.

use super::executions::bytea;
use super::schema::TABLES;
use super::transaction::{Param, Transaction, get};
use crate::stored::sought;
use crate::{Attempt, ExecutionId, Result};

const BATCH_ROWS: usize = 4096;
/// A payload that is larger goes whole.
const BATCH_BYTES: usize = 16 << 20;

#[derive(Clone, Copy)]
pub(super) enum Garbage {
    /// The spools of the attempts before one that has committed.
    Superseded(Attempt),
    /// An attempt's spool, unless its commit stands.
    Abandoned(Attempt),
    /// The spools that had not committed at the seal.
    Uncommitted(ExecutionId),
    /// A recording, unless it stands.
    Recording(ExecutionId, u64),
    /// The states, the spools and the other recordings, once a result stands.
    Retired(ExecutionId),
    /// All of an execution whose lease has run out.
    Lapsed(ExecutionId),
}

/// The garbage that a transaction has left for the next.
pub(super) type Rest = Option<Garbage>;

impl Garbage {
    pub(super) fn execution(self) -> ExecutionId {
        match self {
            Self::Superseded(attempt) | Self::Abandoned(attempt) => attempt.execution,
            Self::Uncommitted(id) | Self::Recording(id, _) | Self::Retired(id) | Self::Lapsed(id) => id,
        }
    }

    /// Deletes a batch from each table in turn, and stops at the first that has more.
    pub(super) async fn free(self, db: &Transaction) -> Result<Rest> {
        let (id, (tables, numbers)) = (self.execution(), self.rows());
        let id = bytea(&id);
        let mut params: Vec<&dyn Param> = vec![&id];
        params.extend(numbers.iter().map(|number| number as &dyn Param));
        for (table, condition) in tables {
            let row = db.one(&batch(table, &format!("execution = $1 AND {condition}")), &params).await?;
            if row.map_or(Ok(false), |row| get(&row, 0))? {
                return Ok(Some(self));
            }
        }
        Ok(None)
    }

    /// Each table with a condition on its rows, and the parameters after the execution. Other writes come between
    /// two batches, so a condition itself checks whatever they could change.
    fn rows(self) -> (Vec<(&'static str, &'static str)>, Vec<i64>) {
        let key = |attempt: Attempt| vec![sought(attempt.substream), sought(attempt.number)];
        match self {
            Self::Superseded(attempt) => {
                (vec![("spool_chunks", "substream = $2 AND attempt < $3")], key(attempt))
            }
            Self::Abandoned(attempt) => {
                let condition = "substream = $2 AND attempt = $3 AND attempt <>
                    (SELECT committed FROM anabranch.slots WHERE execution = $1 AND substream = $2)";
                (vec![("spool_chunks", condition)], key(attempt))
            }
            Self::Uncommitted(_) => {
                let condition = "attempt <> (SELECT committed FROM anabranch.slots
                    WHERE execution = $1 AND substream = spool_chunks.substream)";
                (vec![("spool_chunks", condition)], Vec::new())
            }
            Self::Recording(_, key) => {
                let condition = "recording = $2 AND NOT EXISTS
                    (SELECT FROM anabranch.executions WHERE execution = $1 AND result_key = $2)";
                (vec![("result_chunks", condition)], vec![sought(key)])
            }
            Self::Retired(_) => {
                let rivals = "EXISTS (SELECT FROM anabranch.executions
                    WHERE execution = $1 AND (recording <> result_key OR chunk >= executions.result_chunks))";
                (vec![("spool_chunks", "true"), ("states", "true"), ("result_chunks", rivals)], Vec::new())
            }
            // The execution's own row goes last, so that a sweep finds what an interrupted one has left.
            Self::Lapsed(_) => (TABLES.iter().rev().map(|&table| (table, "true")).collect(), Vec::new()),
        }
    }
}

/// A statement that deletes one batch, and says whether there may be more.
pub(super) fn batch(table: &str, condition: &str) -> String {
    let bytes = match table {
        "claims" | "slots" | "executions" => "0",
        _ => "length(payload)",
    };
    format!(
        "WITH found AS (
             SELECT place, sum(bytes) OVER (ROWS UNBOUNDED PRECEDING) - bytes < {BATCH_BYTES} AS fits
             FROM (SELECT ctid AS place, {bytes} AS bytes FROM anabranch.{table}
                   WHERE {condition} LIMIT {BATCH_ROWS}) candidates),
         freed AS (DELETE FROM anabranch.{table} WHERE ctid = ANY (ARRAY(SELECT place FROM found WHERE fits)))
         SELECT count(*) = {BATCH_ROWS} OR count(*) FILTER (WHERE NOT fits) > 0 FROM found"
    )
}
