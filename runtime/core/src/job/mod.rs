//! Jobs: answers that are recorded row by row, and found again by a hash. Nothing else calls the store of jobs.

mod keys;
mod open;
mod page;

use std::sync::Arc;

use anabranch_store::{Job, JobName, JobStore};
use futures::future::BoxFuture;
use tokio::sync::OnceCell;

pub(crate) use self::keys::Keys;
pub(crate) use self::open::OpenJob;
pub(crate) use self::page::{Page, PageReader};
use crate::{Error, ErrorKind, Result};

const LONGEST_NAME: usize = 200;

/// Opens a store for jobs, when the first one needs it.
pub type JobStoreOpener = Box<dyn Fn() -> BoxFuture<'static, Result<Arc<dyn JobStore>>> + Send + Sync>;

/// A runtime's jobs.
pub(crate) struct Jobs {
    store: OnceCell<Arc<dyn JobStore>>,
    opener: Option<JobStoreOpener>,
}

impl Jobs {
    pub(crate) fn new(store: Option<Arc<dyn JobStore>>, opener: Option<JobStoreOpener>) -> Arc<Self> {
        Arc::new(Self { store: OnceCell::new_with(store), opener })
    }

    async fn store(&self) -> Result<&Arc<dyn JobStore>> {
        self.store.get_or_try_init(|| async { self.opener.as_ref().ok_or_else(no_store)?().await }).await
    }

    /// Refuses a job that could not be kept.
    fn check(&self, name: &str) -> Result<()> {
        if !(1..=LONGEST_NAME).contains(&name.len()) || name.contains(char::is_control) {
            return Err(Error::invalid(format!(
                "a job's name has 1 to {LONGEST_NAME} bytes, and no control character"
            )));
        }
        if self.store.initialized() || self.opener.is_some() { Ok(()) } else { Err(no_store()) }
    }

    pub(crate) async fn list(&self, principal: &str) -> Result<Vec<Job>> {
        Ok(self.store().await?.jobs(Some(principal)).await?)
    }

    /// Its answers are freed by the next [sweep](Self::sweep).
    pub(crate) async fn delete(&self, principal: &str, name: &str) -> Result<()> {
        self.check(name)?;
        let job = JobName { principal: principal.to_owned(), name: name.to_owned() };
        match self.store().await?.delete_job(&job).await? {
            true => Ok(()),
            false => Err(Error::new(ErrorKind::NotFound, "unknown_job", format!("there is no job {name:?}"))),
        }
    }

    pub(crate) async fn bytes(&self) -> Result<u64> {
        let Some(store) = self.store.get() else { return Ok(0) };
        Ok(store.jobs(None).await?.iter().map(|job| job.bytes).sum())
    }

    pub(crate) async fn sweep(&self) {
        if let Some(store) = self.store.get()
            && let Err(error) = store.free_jobs().await
        {
            tracing::warn!(%error, "could not free the jobs that are gone");
        }
    }
}

fn no_store() -> Error {
    let message = "a job needs a store that outlives the process, such as a `SqliteStore`";
    Error::new(ErrorKind::FailedPrecondition, "no_job_store", message)
}
