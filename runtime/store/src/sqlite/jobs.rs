//! Statements on jobs and their answers.

use std::collections::HashMap;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use rusqlite::{Connection, Row};

use super::SqliteStore;
use super::sql::{Sql, failure, get, now_ms, unsigned};
use super::writer::Survives::Crash;
use crate::stored::{answer_checksum, damaged, lease_ms, verify_answer};
use crate::{Answer, Job, JobName, JobStore, Key, Recorded, Result};

/// What one transaction frees, so that other writes do not wait long.
const FREED_ROWS: usize = 4096;
const FREED_BYTES: usize = 16 << 20;

/// An answer up to this size costs less to read than to look up.
const SMALL_ANSWER: usize = 2048;

#[async_trait]
impl JobStore for SqliteStore {
    async fn record_answers(
        &self,
        job: &JobName,
        retention: Duration,
        answers: Vec<Answer>,
    ) -> Result<Recorded> {
        let (job, bytes) = (job.clone(), answers.iter().map(Answer::bytes).sum());
        self.writer.write(Crash, bytes, move |db| record(db, &job, retention, &answers)).await
    }

    async fn answers(&self, job: &JobName, keys: Vec<Key>, max_bytes: usize) -> Result<Vec<Option<Bytes>>> {
        let job = job.clone();
        let read = move |db: &_| match find(db, &job)? {
            Some(job) => read(db, job, &keys, max_bytes),
            None => Ok(vec![None; keys.len()]),
        };
        self.readers.read(read).await
    }

    async fn jobs(&self, principal: Option<&str>) -> Result<Vec<Job>> {
        let principal = principal.map(str::to_owned);
        self.readers.read(move |db| list(db, principal.as_deref())).await
    }

    async fn delete_job(&self, job: &JobName) -> Result<bool> {
        let job = job.clone();
        let end =
            move |db: &Connection| db.run("UPDATE jobs SET name = NULL WHERE job = ?1", [find(db, &job)?]);
        Ok(self.writer.write(Crash, 0, end).await? > 0)
    }

    async fn free_jobs(&self) -> Result<()> {
        let mut has_freed = false;
        while self.writer.write(Crash, 0, free_some).await? {
            has_freed = true;
        }
        if has_freed { self.shrink().await } else { Ok(()) }
    }
}

fn find(db: &Connection, JobName { principal, name }: &JobName) -> Result<Option<i64>> {
    let sql = "SELECT job FROM jobs WHERE principal = ?1 AND name = ?2 AND ?3 - used_ms < retention_ms";
    db.one(sql, (principal, name, now_ms()), |row| get(row, 0))
}

fn record(db: &Connection, job: &JobName, retention: Duration, answers: &[Answer]) -> Result<Recorded> {
    let (JobName { principal, name }, now, retention) = (job, now_ms(), lease_ms(retention));
    let job = match find(db, job)? {
        Some(job) => job,
        None => {
            db.run("UPDATE jobs SET name = NULL WHERE principal = ?1 AND name = ?2", (principal, name))?;
            let sql = "INSERT INTO jobs (principal, name, retention_ms, used_ms) VALUES (?1, ?2, ?3, ?4)";
            db.run(sql, (principal, name, retention, now)).map(|_| db.last_insert_rowid())?
        }
    };
    let sql = "INSERT INTO answers VALUES (?1, ?2, ?3, ?4) ON CONFLICT DO NOTHING";
    let mut insert = db.prepare_cached(sql).map_err(failure)?;
    let (mut earlier, mut rows, mut bytes) = (Vec::new(), 0, 0);
    for (place, answer @ Answer { key, payload, is_last }) in answers.iter().enumerate() {
        if insert.execute((job, key, answer_checksum(key, payload), &payload[..])).map_err(failure)? == 1 {
            (rows, bytes) = (rows + i64::from(*is_last), bytes + answer.bytes() as i64);
        } else {
            let standing = read(db, job, &[*key], 0)?.pop().flatten();
            earlier.push((place, standing.ok_or_else(|| damaged("an answer of the job is missing"))?));
        }
    }
    let sql =
        "UPDATE jobs SET retention_ms = ?2, used_ms = ?3, rows = rows + ?4, bytes = bytes + ?5 WHERE job = ?1
               RETURNING bytes";
    Ok(Recorded { earlier, job_bytes: db.number(sql, (job, retention, now, rows, bytes))? })
}

/// A lookup by hash reads pages all over the file. So after each one this reads on through the rows that were
/// recorded next, for as long as that finds as many as it passes over.
fn read(db: &Connection, job: i64, keys: &[Key], max_bytes: usize) -> Result<Vec<Option<Bytes>>> {
    let sql = "SELECT job, key, checksum, payload FROM answers
               WHERE rowid >= (SELECT rowid FROM answers WHERE job = ?1 AND key = ?2) ORDER BY rowid";
    let mut from_key = db.prepare_cached(sql).map_err(failure)?;
    let mut unread: HashMap<&Key, usize> = keys.iter().zip(0..).collect();
    let (mut found, mut bytes) = (vec![None; keys.len()], 0);
    for (place, key) in keys.iter().enumerate() {
        if found[place].is_some() {
            continue;
        }
        if bytes > max_bytes {
            found.truncate(place);
            break;
        }
        let (mut rows, mut credit) = (from_key.query((job, key)).map_err(failure)?, 1);
        while let Some(row) = rows.next().map_err(failure)? {
            let (key, payload): (Key, _) = (get(row, 1)?, row.get_ref(3).map_err(failure)?);
            let payload = payload.as_blob().map_err(damaged)?;
            match if get::<i64>(row, 0)? == job { unread.remove(&key) } else { None } {
                Some(place) => {
                    verify_answer(&key, payload, get(row, 2)?)?;
                    found[place] = Some(Bytes::copy_from_slice(payload));
                    (credit, bytes) = (credit + 1, bytes + payload.len());
                }
                None => credit -= 1,
            }
            if credit == 0 || payload.len() > SMALL_ANSWER || bytes > max_bytes || unread.is_empty() {
                break;
            }
        }
    }
    Ok(found)
}

fn list(db: &Connection, principal: Option<&str>) -> Result<Vec<Job>> {
    let sql = "SELECT principal, name, rows, bytes, max(?2 - used_ms, 0), retention_ms FROM jobs
               WHERE principal = coalesce(?1, principal) AND name IS NOT NULL AND ?2 - used_ms < retention_ms
               ORDER BY principal, name";
    let read = |row: &Row| {
        Ok(Job {
            principal: get(row, 0)?,
            name: get(row, 1)?,
            rows: unsigned(row, 2)?,
            bytes: unsigned(row, 3)?,
            idle: Duration::from_millis(unsigned(row, 4)?),
            retention: Duration::from_millis(unsigned(row, 5)?),
        })
    };
    db.all(sql, (principal, now_ms()), read)
}

/// Frees some answers of a job that is gone, and the job with its last. Says whether there was one.
fn free_some(db: &Connection) -> Result<bool> {
    db.run("UPDATE jobs SET name = NULL WHERE ?1 - used_ms >= retention_ms", [now_ms()])?;
    let gone = db.one("SELECT job FROM jobs WHERE name IS NULL LIMIT 1", [], |row| get::<i64>(row, 0))?;
    let Some(job) = gone else { return Ok(false) };
    let sql = format!(
        "DELETE FROM answers WHERE rowid IN (
             SELECT place FROM (
                 SELECT place, sum(bytes) OVER (ROWS UNBOUNDED PRECEDING) - bytes AS before
                 FROM (SELECT rowid AS place, length(payload) AS bytes FROM answers WHERE job = ?1 LIMIT {FREED_ROWS}))
             WHERE before < {FREED_BYTES})"
    );
    if db.run(&sql, [job])? == 0 {
        db.run("DELETE FROM jobs WHERE job = ?1", [job])?;
    }
    Ok(true)
}
