//! Statements on an execution as a whole: its definition, its lease and its end.

use std::time::Duration;

use bytes::Bytes;
use rusqlite::{Connection, Row};

use super::file::TABLES;
use super::sql::{Sql, blob, get, now_ms, payload, unsigned};
use crate::stored::{self, Status, checksum, damaged, lease_ms};
use crate::{Count, Definition, Error, ExecutionId, Record, Recording, Result, rules};

fn read_status(row: &Row) -> Result<Status> {
    let result = match get::<Option<u32>>(row, 2)? {
        Some(chunks) => Some(Recording { key: unsigned(row, 1)?, chunks }),
        None => None,
    };
    Ok(Status { sealed: get(row, 0)?, result })
}

/// The first step of every read.
pub(super) fn status(db: &Connection, id: ExecutionId) -> Result<Status> {
    let sql = "SELECT sealed, result_key, result_chunks FROM executions
               WHERE execution = ?1 AND ?2 - renewed_ms < lease_ms";
    db.one(sql, (id.as_bytes(), now_ms()), read_status)?.ok_or(Error::UnknownExecution)
}

/// The first step of every write. A refusal later on undoes it.
pub(super) fn renew(db: &Connection, id: ExecutionId) -> Result<Status> {
    // `RETURNING` builds a temporary table, which costs more than a second statement.
    let status = status(db, id)?;
    db.run("UPDATE executions SET renewed_ms = ?2 WHERE execution = ?1", (id.as_bytes(), now_ms()))?;
    Ok(status)
}

/// Renews the lease, offers an input schema and returns the one that stands.
pub(super) fn join(db: &Connection, id: ExecutionId, offered: Option<&[u8]>) -> Result<Option<Bytes>> {
    renew(db, id)?.check_unsealed()?;
    if offered.is_some() {
        let sql = "UPDATE executions SET input_schema = ?2 WHERE execution = ?1 AND input_schema IS NULL";
        db.run(sql, (id.as_bytes(), offered))?;
    }
    let sql = "SELECT input_schema FROM executions WHERE execution = ?1";
    Ok(db.one(sql, [id.as_bytes()], |row| blob(row, 0))?.flatten())
}

pub(super) fn create(
    db: &Connection,
    id: ExecutionId,
    definition: &Definition,
    lease: Duration,
) -> Result<()> {
    let sql =
        "INSERT INTO executions (execution, lease_ms, renewed_ms) VALUES (?1, ?2, ?3) ON CONFLICT DO NOTHING";
    if db.run(sql, (id.as_bytes(), lease_ms(lease), now_ms()))? == 0 {
        return Err(rules::already_created());
    }
    let Definition { principal, function, state_version, call } = definition;
    let sql = "INSERT INTO definitions VALUES (?1, ?2, ?3, ?4, ?5, ?6)";
    db.run(sql, (id.as_bytes(), principal, function, state_version, checksum(call), &call[..])).map(drop)
}

pub(super) fn load(db: &Connection, id: ExecutionId, Status { sealed, result }: Status) -> Result<Record> {
    let sql = "SELECT principal, function, state_version, checksum, payload, input_schema, pieces
               FROM definitions JOIN executions USING (execution) WHERE execution = ?1";
    let read = |row: &Row| {
        let definition = Definition {
            principal: get(row, 0)?,
            function: get(row, 1)?,
            state_version: get(row, 2)?,
            call: payload(row, 3)?,
        };
        Ok(Record { definition, input_schema: blob(row, 5)?, pieces: unsigned(row, 6)?, sealed, result })
    };
    db.one(sql, [id.as_bytes()], read)?.ok_or_else(|| damaged("an execution has no definition"))
}

pub(super) fn count(db: &Connection, principal: &str) -> Result<Count> {
    let all = "SELECT count(*) FROM executions WHERE ?1 - renewed_ms < lease_ms";
    let own = "SELECT count(*) FROM definitions JOIN executions USING (execution)
               WHERE principal = ?2 AND ?1 - renewed_ms < lease_ms";
    Ok(Count { all: db.number(all, [now_ms()])?, own: db.number(own, (now_ms(), principal))? })
}

/// SQLite knows a blob's length without reading it.
pub(super) fn chunk_bytes(db: &Connection) -> Result<u64> {
    let sql = "SELECT (SELECT coalesce(sum(length(payload)), 0) FROM spool_chunks)
                    + (SELECT coalesce(sum(length(payload)), 0) FROM result_chunks)";
    db.number(sql, [])
}

/// Adds other processes' work to the mark of `ours`. SQLite tells only that one has written, and not how much, so
/// each change of `data_version` counts for more executions than a file could have gained.
pub(super) fn mark(writer: &Connection, ours: Count) -> Result<Count> {
    let others = u64::from(writer.number("PRAGMA data_version", [])? as u32) << 32;
    Ok(Count { all: ours.all.wrapping_add(others), own: ours.own.wrapping_add(others) })
}

/// Writes an execution and deletes it. The pages that it touched still go to the log.
pub(super) fn probe(db: &Connection) -> Result<()> {
    let (id, definition) = stored::probe();
    create(db, id, &definition, Duration::ZERO)?;
    delete(db, id.as_bytes())
}

/// Deletes an execution, live or not, and says whether it was live.
pub(super) fn release(db: &Connection, id: ExecutionId) -> Result<bool> {
    let live = match status(db, id) {
        Err(Error::UnknownExecution) => false,
        status => status.map(|_| true)?,
    };
    delete(db, id.as_bytes())?;
    Ok(live)
}

pub(super) fn expire(db: &Connection) -> Result<u64> {
    let sql = "SELECT execution FROM executions WHERE ?1 - renewed_ms >= lease_ms";
    let expired = db.all(sql, [now_ms()], |row| get(row, 0))?;
    expired.iter().try_for_each(|id| delete(db, id))?;
    Ok(expired.len() as u64)
}

fn delete(db: &Connection, id: &[u8; 16]) -> Result<()> {
    for table in TABLES {
        db.run(&format!("DELETE FROM {table} WHERE execution = ?1"), [id])?;
    }
    Ok(())
}
