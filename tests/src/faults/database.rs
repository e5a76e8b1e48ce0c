//! The store that the replicas of a run share.

use std::mem;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use tempfile::TempDir;
use tokio::io::AsyncWriteExt;
use tokio::process::Command;
use tokio::time::sleep;

use crate::tally::Tally;

const CONTROL: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/postgres");
const STANDBY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/standby");

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum BackEnd {
    Sqlite,
    Postgres,
}

pub struct Database {
    /// A path or a URL.
    pub location: String,
    back_end: BackEnd,
    directory: TempDir,
    standby: Option<TempDir>,
    rng: Rng,
}

impl Database {
    pub async fn start(back_end: BackEnd, rng: Rng) -> Result<Self> {
        let mut database =
            Self { location: String::new(), back_end, directory: TempDir::new()?, standby: None, rng };
        database.location = match back_end {
            BackEnd::Sqlite => database.directory.path().join("store.db").display().to_string(),
            BackEnd::Postgres => database.control("start").await?,
        };
        Ok(database)
    }

    /// Adds a synchronous standby, and its host to the URL.
    pub async fn add_standby(&mut self) -> Result<()> {
        ensure!(self.back_end == BackEnd::Postgres, "only PostgreSQL has a standby");
        let standby = self.standby.insert(TempDir::new()?);
        let url = run(STANDBY, [self.directory.path(), standby.path()], "").await?;
        let (_, standby) = url.split_once('@').context("the standby has no URL")?;
        self.location = format!("{},{standby}", self.location.trim_end_matches("/postgres"));
        Ok(())
    }

    /// Crashes the primary and promotes the standby. Commits then wait until the old primary is the new standby.
    pub async fn fail_over(&mut self, tally: &Tally) -> Result<()> {
        self.control("crash").await?;
        let standby = self.standby.as_mut().context("there is no standby")?;
        mem::swap(&mut self.directory, standby);
        let promoted = run(CONTROL, ["sql".as_ref(), self.directory.path()], "SELECT pg_promote()").await?;
        ensure!(promoted == "t", "the standby was not promoted");
        tally.count("fault: PostgreSQL failed over");
        run(STANDBY, [self.directory.path(), standby.path()], "").await.map(drop)
    }

    pub async fn restart(&mut self, tally: &Tally) -> Result<()> {
        let (action, fault) = match self.rng.u8(..3) {
            0 => ("stop", "fault: PostgreSQL shut down"),
            _ => ("crash", "fault: PostgreSQL crashed"),
        };
        self.control(action).await?;
        tally.count(fault);
        sleep(Duration::from_millis(self.rng.u64(..100))).await;
        self.control("start").await.map(drop)
    }

    async fn control(&self, action: &str) -> Result<String> {
        run(CONTROL, [action.as_ref(), self.directory.path()], "").await
    }
}

async fn run(script: &str, arguments: [&Path; 2], input: &str) -> Result<String> {
    let mut command = Command::new(script);
    command.args(arguments).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut child = command.spawn().with_context(|| script.to_owned())?;
    child.stdin.take().context("it has no pipe")?.write_all(input.as_bytes()).await?;
    let output = child.wait_with_output().await?;
    ensure!(output.status.success(), "{script} {arguments:?} failed");
    Ok(String::from_utf8(output.stdout)?.trim().into())
}

impl Drop for Database {
    fn drop(&mut self) {
        if self.back_end == BackEnd::Postgres {
            for directory in self.standby.iter().chain([&self.directory]) {
                // The script says why, if it fails.
                _ = std::process::Command::new(CONTROL).arg("crash").arg(directory.path()).status();
            }
        }
    }
}
