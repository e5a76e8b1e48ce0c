//! The contract for jobs, which only the back ends that outlive a process keep.

use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;

use crate::Result;

/// What an answer is found by. It is a hash, and says nothing of its row.
pub type Key = [u8; 16];

/// Whose job it is, and what they call it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct JobName {
    /// Empty without authentication.
    pub principal: String,
    /// It has no NUL.
    pub name: String,
}

/// A job, and what it has recorded.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Job {
    /// Who owns it. Empty without authentication.
    pub principal: String,
    /// What they call it.
    pub name: String,
    /// How many rows have a whole answer. Equal rows count once.
    pub rows: u64,
    /// The size of the answers and their keys.
    pub bytes: u64,
    /// How long ago it was last used.
    pub idle: Duration,
    /// How long it is kept after its last use.
    pub retention: Duration,
}

/// One row's answer, or a page of it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Answer {
    /// What it is found by.
    pub key: Key,
    /// Opaque, and without secrets.
    pub payload: Bytes,
    /// Whether it makes its row's answer whole.
    pub is_last: bool,
}

impl Answer {
    /// What it adds to the size of its job.
    pub fn bytes(&self) -> usize {
        size_of::<Key>() + self.payload.len()
    }
}

/// What became of some answers.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Recorded {
    /// For each whose key had one already, its place among them and the payload that stands.
    pub earlier: Vec<(usize, Bytes)>,
    /// The size of the job now.
    pub job_bytes: u64,
}

/// Where jobs keep their answers. Like those of [`Store`](crate::Store), its methods are not part of the public API.
///
/// A job that was deleted, or has been idle for its retention, is gone at once. Its answers may be freed later.
#[async_trait]
pub trait JobStore: Send + Sync + 'static {
    /// Creates the job if need be, marks it as used, and records the answers whose keys have none yet.
    ///
    /// When this returns, they survive the end of the process. A power loss may take the latest back.
    async fn record_answers(
        &self,
        job: &JobName,
        retention: Duration,
        answers: Vec<Answer>,
    ) -> Result<Recorded>;

    /// The payload of each key in turn, if it has one. The keys are distinct. The list may end early once it has
    /// passed `max_bytes`.
    async fn answers(&self, job: &JobName, keys: Vec<Key>, max_bytes: usize) -> Result<Vec<Option<Bytes>>>;

    /// Lists one principal's jobs, or everyone's, by principal and then by name.
    async fn jobs(&self, principal: Option<&str>) -> Result<Vec<Job>>;

    /// Deletes a job, and says whether there was one.
    async fn delete_job(&self, job: &JobName) -> Result<bool>;

    /// Frees the answers of the jobs that are gone.
    async fn free_jobs(&self) -> Result<()>;
}
