//! Statements on jobs and their answers.

use std::collections::HashSet;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use tokio_postgres::Row;

use super::transaction::{Lock, Transaction, blob, get, unsigned};
use super::{PostgresStore, garbage};
use crate::stored::{answer_checksum, checksum, damaged, lease_ms, verify_answer};
use crate::{Answer, Job, JobName, JobStore, Key, Recorded, Result};

#[async_trait]
impl JobStore for PostgresStore {
    async fn record_answers(
        &self,
        job: &JobName,
        retention: Duration,
        answers: Vec<Answer>,
    ) -> Result<Recorded> {
        let db = self.transaction(lock(job)).await?;
        db.finish(record(&db, job, retention, &answers)).await
    }

    async fn answers(&self, job: &JobName, keys: Vec<Key>, max_bytes: usize) -> Result<Vec<Option<Bytes>>> {
        let db = self.transaction(Lock::None).await?;
        let read = async {
            match find(&db, job).await? {
                Some(job) => read(&db, job, &keys, max_bytes).await,
                None => Ok(vec![None; keys.len()]),
            }
        };
        db.finish(read).await
    }

    async fn jobs(&self, principal: Option<&str>) -> Result<Vec<Job>> {
        let db = self.transaction(Lock::None).await?;
        db.finish(list(&db, principal)).await
    }

    async fn delete_job(&self, job: &JobName) -> Result<bool> {
        let db = self.transaction(lock(job)).await?;
        let end = async {
            let Some(job) = find(&db, job).await? else { return Ok(false) };
            db.run("UPDATE anabranch.jobs SET name = NULL WHERE job = $1", &[&job]).await.map(|_| true)
        };
        db.finish(end).await
    }

    async fn free_jobs(&self) -> Result<()> {
        loop {
            let db = self.transaction(Lock::Freeing).await?;
            if !db.finish(free_some(&db)).await? {
                return Ok(());
            }
        }
    }
}

/// Two writers of one job could each wait for a key that the other has inserted.
fn lock(JobName { principal, name }: &JobName) -> Lock {
    Lock::Job(checksum(format!("{principal}/{name}").as_bytes()))
}

async fn find(db: &Transaction, JobName { principal, name }: &JobName) -> Result<Option<i64>> {
    let sql = "SELECT job FROM anabranch.jobs
               WHERE principal = $1 AND name = $2 AND anabranch.now_ms() - used_ms < retention_ms";
    db.one(sql, &[&principal.as_bytes(), name]).await?.map(|row| get(&row, 0)).transpose()
}

/// Locks the job's row too, so that it cannot be freed under the answers that follow.
async fn use_or_create(
    db: &Transaction,
    JobName { principal, name }: &JobName,
    retention: Duration,
) -> Result<i64> {
    let (principal, retention) = (principal.as_bytes(), lease_ms(retention));
    let sql = "UPDATE anabranch.jobs SET retention_ms = $3, used_ms = anabranch.now_ms(),
                   name = CASE WHEN anabranch.now_ms() - used_ms < retention_ms THEN name END
               WHERE principal = $1 AND name = $2 RETURNING job, name IS NOT NULL";
    match db.one(sql, &[&principal, name, &retention]).await? {
        Some(row) if get(&row, 1)? => get(&row, 0),
        _ => {
            let sql = "INSERT INTO anabranch.jobs (principal, name, retention_ms, used_ms)
                       VALUES ($1, $2, $3, anabranch.now_ms()) RETURNING job";
            Ok(db.number(sql, &[&principal, name, &retention]).await? as i64)
        }
    }
}

async fn record(
    db: &Transaction,
    job: &JobName,
    retention: Duration,
    answers: &[Answer],
) -> Result<Recorded> {
    let job = use_or_create(db, job, retention).await?;
    let keys = Vec::from_iter(answers.iter().map(|answer| &answer.key[..]));
    let checksums =
        Vec::from_iter(answers.iter().map(|answer| answer_checksum(&answer.key, &answer.payload)));
    let payloads = Vec::from_iter(answers.iter().map(|answer| &answer.payload[..]));
    let sql = "INSERT INTO anabranch.answers SELECT $1, * FROM unnest($2::bytea[], $3::bigint[], $4::bytea[])
               ON CONFLICT DO NOTHING RETURNING key";
    let inserted = db.all(sql, &[&job, &keys, &checksums, &payloads]).await?;
    let mut inserted: HashSet<&[u8]> = inserted.iter().map(|row| get(row, 0)).collect::<Result<_>>()?;
    let (new, old): (Vec<_>, Vec<_>) =
        answers.iter().enumerate().partition(|(_, answer)| inserted.remove(&answer.key[..]));
    let standing =
        read(db, job, &Vec::from_iter(old.iter().map(|(_, answer)| answer.key)), usize::MAX).await?;
    let earlier = old.iter().zip(standing).map(|((place, _), payload)| Some((*place, payload?)));
    let earlier = earlier.collect::<Option<_>>().ok_or_else(|| damaged("an answer of the job is missing"))?;
    let rows = new.iter().filter(|(_, answer)| answer.is_last).count() as i64;
    let bytes = new.iter().map(|(_, answer)| answer.bytes()).sum::<usize>() as i64;
    let sql = "UPDATE anabranch.jobs SET rows = rows + $2, bytes = bytes + $3 WHERE job = $1 RETURNING bytes";
    Ok(Recorded { earlier, job_bytes: db.number(sql, &[&job, &rows, &bytes]).await? })
}

async fn read(db: &Transaction, job: i64, keys: &[Key], max_bytes: usize) -> Result<Vec<Option<Bytes>>> {
    if keys.is_empty() {
        return Ok(Vec::new());
    }
    // The subquery's LIMIT keeps the planner to the index, which statistics of a new job would not.
    let sql = "SELECT place - 1, checksum,
                   CASE WHEN sum(length(payload)) OVER (ORDER BY place) - length(payload) <= $3 THEN payload END
               FROM unnest($2::bytea[]) WITH ORDINALITY wanted (key, place),
                   LATERAL (SELECT * FROM anabranch.answers WHERE job = $1 AND key = wanted.key LIMIT 1) found
               ORDER BY place";
    let (wanted, max_bytes) =
        (Vec::from_iter(keys.iter().map(|key| &key[..])), max_bytes.try_into().unwrap_or(i64::MAX));
    let mut found = vec![None; keys.len()];
    for row in db.all(sql, &[&job, &wanted, &max_bytes]).await? {
        let place = unsigned(&row, 0)?;
        let Some(payload) = blob(&row, 2)? else {
            found.truncate(place);
            break;
        };
        verify_answer(&keys[place], &payload, get(&row, 1)?)?;
        found[place] = Some(payload);
    }
    Ok(found)
}

async fn list(db: &Transaction, principal: Option<&str>) -> Result<Vec<Job>> {
    let sql = "SELECT principal, name, rows, bytes, greatest(anabranch.now_ms() - used_ms, 0), retention_ms
               FROM anabranch.jobs
               WHERE (principal = ANY ($1) OR cardinality($1) = 0) AND name IS NOT NULL
                   AND anabranch.now_ms() - used_ms < retention_ms
               ORDER BY principal, name";
    let read = |row: &Row| {
        Ok(Job {
            principal: String::from_utf8(get(row, 0)?).map_err(damaged)?,
            name: get(row, 1)?,
            rows: unsigned(row, 2)?,
            bytes: unsigned(row, 3)?,
            idle: Duration::from_millis(unsigned(row, 4)?),
            retention: Duration::from_millis(unsigned(row, 5)?),
        })
    };
    db.all(sql, &[&Vec::from_iter(principal.map(str::as_bytes))]).await?.iter().map(read).collect()
}

/// Frees some answers of a job that is gone, and the job with its last. Says whether there was one.
async fn free_some(db: &Transaction) -> Result<bool> {
    let sql = "UPDATE anabranch.jobs SET name = NULL WHERE job = (
                   SELECT job FROM anabranch.jobs WHERE name IS NULL OR anabranch.now_ms() - used_ms >= retention_ms
                   LIMIT 1 FOR UPDATE SKIP LOCKED)
               RETURNING job";
    let Some(row) = db.one(sql, &[]).await? else { return Ok(false) };
    let job: i64 = get(&row, 0)?;
    let has_more = db.one(&garbage::batch("answers", "job = $1"), &[&job]).await?;
    if !has_more.map_or(Ok(false), |row| get(&row, 0))? {
        db.run("DELETE FROM anabranch.jobs WHERE job = $1", &[&job]).await?;
    }
    Ok(true)
}
