//! The results of the action `activity`, which are always JSON.

use serde::{Deserialize, Serialize};

/// A substream that is open on a server.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct OpenSubstream {
    /// Its execution.
    pub execution_id: String,
    /// The function that it runs.
    pub function: String,
    /// Its number.
    pub id: u64,
    /// How long it has been open.
    pub age_seconds: f64,
    /// How many input batches it has answered, or how many batches a scan has given.
    pub batches: u64,
    /// The rows in those batches, and those that it has answered of the batch in hand.
    pub rows: u64,
    /// How many of them got their answer from their job.
    #[serde(default)]
    pub reused: u64,
    /// How many of them failed.
    #[serde(default)]
    pub failed: u64,
    /// How often a call or a request was made again.
    #[serde(default)]
    pub retries: u64,
}

impl From<anabranch_core::OpenSubstream> for OpenSubstream {
    fn from(open: anabranch_core::OpenSubstream) -> Self {
        Self {
            execution_id: open.execution.to_string(),
            function: open.function,
            id: open.id,
            age_seconds: open.age.as_secs_f64(),
            batches: open.batches,
            rows: open.rows,
            reused: open.counts.reused,
            failed: open.counts.failed.count,
            retries: open.counts.retries.count,
        }
    }
}
