//! Creates the tables, or checks and migrates those that are there.

use super::transaction::{Transaction, get};
use crate::stored::{FORMAT_VERSION, check_version, damaged, job_tables};
use crate::{Error, Result};

/// The tables whose rows belong to an execution.
pub(super) const TABLES: [&str; 7] =
    ["executions", "pieces", "claims", "slots", "states", "spool_chunks", "result_chunks"];

/// What takes a store from each format version to the next. An empty schema has version 0.
const MIGRATIONS: [&str; FORMAT_VERSION as usize] =
    [include_str!("formats/1.sql"), include_str!("formats/2.sql")];

/// The caller holds the lock on the schema, so of replicas that start together only the first changes it.
pub(super) async fn prepare(db: &Transaction) -> Result<()> {
    let version = inspect(db).await?;
    // IF NOT EXISTS would ask for the right to create schemas even of a role that was given this one.
    if db.number("SELECT count(*) FROM pg_namespace WHERE nspname = 'anabranch'", &[]).await? == 0 {
        db.script("CREATE SCHEMA anabranch").await?;
    }
    for migration in &MIGRATIONS[version..] {
        db.script(migration).await.map_err(|error| match error {
            Error::Invalid(cause) if version > 0 => Error::Invalid(format!(
                "it has format version {version}, and only the role that owns its tables can migrate it: {cause}"
            )),
            error => error,
        })?;
    }
    Ok(())
}

/// The format version of the tables.
async fn inspect(db: &Transaction) -> Result<usize> {
    let rows = db.all("SELECT tablename::text FROM pg_tables WHERE schemaname = 'anabranch'", &[]).await?;
    let tables: Vec<&str> = rows.iter().map(|row| get(row, 0)).collect::<Result<_>>()?;
    if tables.is_empty() {
        return Ok(0);
    }
    if !tables.contains(&"format") {
        return Err(Error::Unreadable("its schema `anabranch` holds another program's tables".into()));
    }
    let version = db.one("SELECT version FROM anabranch.format", &[]).await?;
    let version = check_version(get(&version.ok_or_else(|| damaged("it has no format version"))?, 0)?)?;
    match TABLES.iter().chain(job_tables(version)).find(|table| !tables.contains(table)) {
        Some(table) => Err(damaged(format_args!("the table {table} is missing"))),
        None => Ok(version),
    }
}
