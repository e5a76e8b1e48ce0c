//! Creates the store's file, or makes sure that an existing one is ours before anything is written to it.

use std::fs::{self, DirBuilder, OpenOptions, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rusqlite::config::DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE;
use rusqlite::{Connection, ErrorCode, OpenFlags};

use super::sql::{Sql, failure, get};
use crate::stored::{FORMAT_VERSION, check_version, damaged, job_tables};
use crate::{Error, Result};

/// What takes a store from each format version to the next. A blank file has version 0.
const MIGRATIONS: [&str; FORMAT_VERSION as usize] =
    [include_str!("formats/1.sql"), include_str!("formats/2.sql")];

/// The tables whose rows belong to an execution.
pub(super) const TABLES: [&str; 8] =
    ["executions", "definitions", "pieces", "claims", "slots", "states", "spool_chunks", "result_chunks"];

const APPLICATION_ID: i32 = i32::from_be_bytes(*b"Anab");
const BUSY_TIMEOUT: Duration = Duration::from_secs(30);
const SMALLEST_DATABASE: u64 = 512;
const PRIVATE: u32 = 0o600;

/// Opens the connection that writes. `path` is absolute, so SQLite cannot take it for a URI or `:memory:`.
pub(super) fn open_writer(path: &Path) -> Result<Connection> {
    create(path).map_err(io_failure)?;
    // SQLite would take a file of one byte for an empty one, and overwrite it.
    if (1..SMALLEST_DATABASE).contains(&fs::metadata(path).map_err(io_failure)?.len()) {
        return Err(Error::Unreadable("it is not an SQLite database".into()));
    }
    // Closing a connection folds a log that it found into the file, which a refusal must not do.
    let has_log = fs::canonicalize(path).is_ok_and(|real| {
        let mut log = real.into_os_string();
        log.push("-wal");
        Path::new(&log).exists()
    });
    let db = connect(path)?;
    db.set_db_config(SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, has_log).map_err(failure)?;

    db.run("BEGIN", [])?;
    let version = inspect(&db)?;
    check_pages(&db, version)?;
    db.run("COMMIT", [])?;

    db.set_db_config(SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, false).map_err(failure)?;
    if version == 0 {
        // SQLite gives its log the same permissions.
        fs::set_permissions(path, Permissions::from_mode(PRIVATE)).map_err(io_failure)?;
        configure(&db, &["page_size = 8192", "auto_vacuum = INCREMENTAL"])?;
    }
    configure(&db, &["journal_mode = WAL", "journal_size_limit = 33554432"])?;
    // These two matter on macOS alone, where a plain fsync does not reach the disk.
    configure(&db, &["fullfsync = ON", "checkpoint_fullfsync = ON"])?;
    if version < MIGRATIONS.len() {
        migrate(&db)?;
    }
    Ok(db)
}

/// Opens a connection that only reads, to a file that [`open_writer`] accepted.
pub(super) fn open_reader(path: &Path) -> Result<Connection> {
    let db = connect(path)?;
    configure(&db, &["query_only = ON", "checkpoint_fullfsync = ON"])?;
    Ok(db)
}

pub(super) fn io_failure(error: io::Error) -> Error {
    match error.kind() {
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded => Error::Full(error.to_string()),
        _ => Error::Unavailable(error.to_string()),
    }
}

fn create(path: &Path) -> io::Result<()> {
    // Closing any descriptor of a file drops all of the process's locks on it, so ours is closed
    // before another thread can go on to open the file with SQLite.
    static CREATING: Mutex<()> = Mutex::new(());
    let _creating = CREATING.lock();

    if let Some(parent) = path.parent() {
        DirBuilder::new().recursive(true).mode(0o700).create(parent)?;
    }
    match OpenOptions::new().write(true).create_new(true).mode(PRIVATE).open(path) {
        Err(error) if error.kind() != ErrorKind::AlreadyExists => Err(error),
        _ if fs::metadata(path)?.is_file() => Ok(()),
        _ => Err(io::Error::other("it is not a regular file")),
    }
}

fn connect(path: &Path) -> Result<Connection> {
    let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
    let db = Connection::open_with_flags(path, flags).map_err(failure)?;
    db.busy_timeout(BUSY_TIMEOUT).map_err(failure)?;
    db.set_prepared_statement_cache_capacity(64);
    Ok(db)
}

/// Runs pragmas. Changing the journal mode does not wait for another process as statements do, so this retries.
fn configure(db: &Connection, pragmas: &[&str]) -> Result<()> {
    let started = Instant::now();
    // Some give a row, which `execute_batch` refuses in an old rusqlite that has the feature `extra_check`.
    let run = |pragma| db.prepare(&format!("PRAGMA {pragma}"))?.query([])?.next().map(drop);
    loop {
        match pragmas.iter().try_for_each(run) {
            Err(error)
                if error.sqlite_error_code() == Some(ErrorCode::DatabaseBusy)
                    && started.elapsed() < BUSY_TIMEOUT =>
            {
                thread::sleep(Duration::from_millis(5));
            }
            outcome => return outcome.map_err(failure),
        }
    }
}

/// The format version of the file.
fn inspect(db: &Connection) -> Result<usize> {
    let pragma = |name| db.pragma_query_value(None, name, |row| row.get::<_, i32>(0)).map_err(failure);
    let (application, version) = (pragma("application_id")?, pragma("user_version")?);
    let names = || db.all("SELECT name FROM sqlite_schema", [], |row| get::<String>(row, 0));
    let version = match application {
        APPLICATION_ID => check_version(version.into())?,
        0 if version == 0 && names()?.is_empty() => return Ok(0),
        _ => return Err(Error::Unreadable("it is an SQLite database of another program".into())),
    };
    let names = names()?;
    match TABLES.iter().chain(job_tables(version)).find(|&table| !names.iter().any(|name| name == table)) {
        Some(table) => Err(damaged(format_args!("the table {table} is missing"))),
        None => Ok(version),
    }
}

/// Reading all the answers of jobs could make a start take minutes. Each is checked when it is read instead.
fn check_pages(db: &Connection, version: usize) -> Result<()> {
    let has_answers = version >= 2 && db.number("SELECT EXISTS (SELECT 1 FROM answers)", [])? == 1;
    let parts = if has_answers { [&TABLES[..], &["jobs"]].concat() } else { vec!["1"] };
    for part in parts {
        let faults = db.all(&format!("PRAGMA quick_check({part})"), [], |row| get::<String>(row, 0))?;
        if let Some(fault) = faults.iter().find(|fault| *fault != "ok") {
            return Err(damaged(fault.lines().last().unwrap_or_default()));
        }
    }
    Ok(())
}

/// One transaction, so a process that is killed leaves the version that it found.
fn migrate(db: &Connection) -> Result<()> {
    db.run("BEGIN IMMEDIATE", [])?;
    // Another process may have come first.
    for migration in &MIGRATIONS[inspect(db)?..] {
        db.execute_batch(migration).map_err(failure)?;
    }
    db.pragma_update(None, "application_id", APPLICATION_ID).map_err(failure)?;
    db.pragma_update(None, "user_version", FORMAT_VERSION).map_err(failure)?;
    db.run("COMMIT", []).map(drop)
}
