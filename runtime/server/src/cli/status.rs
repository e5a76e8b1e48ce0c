//! `status`: shows what the caller has open on a server.

use std::time::Duration;

use anabranch_flight::OpenSubstream;
use anyhow::Context;
use tokio::time::timeout;

use super::print;
use super::remote::{Remote, from_server};
use super::terminal::{columns, counted};

const ANSWER_TIMEOUT: Duration = Duration::from_secs(20);

pub(super) async fn run(remote: &Remote) -> anyhow::Result<()> {
    let asking = async { remote.connect().await?.open_substreams().await.map_err(from_server) };
    let open = timeout(ANSWER_TIMEOUT, asking).await.ok();
    print(&table(&open.with_context(|| format!("the server did not answer within {ANSWER_TIMEOUT:?}"))??))
}

fn table(open: &[OpenSubstream]) -> String {
    let executions = open.chunk_by(|a, b| a.execution_id == b.execution_id).count() as u64;
    let summary = format!(
        "{}, {}\n",
        counted(executions, "live execution"),
        counted(open.len() as u64, "open substream")
    );
    if open.is_empty() {
        return summary;
    }
    let header =
        ["EXECUTION", "FUNCTION", "SUBSTREAM", "AGE", "BATCHES", "ROWS", "REUSED", "FAILED", "RETRIES"]
            .map(String::from);
    let rows = open.iter().map(|substream| {
        let OpenSubstream {
            execution_id,
            function,
            id,
            age_seconds,
            batches,
            rows,
            reused,
            failed,
            retries,
            ..
        } = substream;
        let [id, batches, rows, reused, failed, retries] =
            [id, batches, rows, reused, failed, retries].map(u64::to_string);
        [
            execution_id.clone(),
            function.clone(),
            id,
            format!("{age_seconds:.1}s"),
            batches,
            rows,
            reused,
            failed,
            retries,
        ]
    });
    format!("{}\n{summary}", columns("", [header].into_iter().chain(rows).collect()))
}
