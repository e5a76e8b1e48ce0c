//! Jobs and the counts of rows, on the wire.

use std::time::Duration;

use anabranch_core::{Causes, Job, RowCounts};
use anabranch_proto::v1;

pub(crate) fn job_to_wire(Job { name, rows, bytes, idle, retention, .. }: Job) -> v1::Job {
    v1::Job {
        name,
        rows,
        bytes,
        idle_seconds: idle.as_secs_f64(),
        retention_seconds: retention.as_secs_f64(),
    }
}

pub(crate) fn job_from_wire(wire: v1::Job) -> Job {
    let (mut job, time) =
        (Job::default(), |seconds| Duration::try_from_secs_f64(seconds).unwrap_or_default());
    (job.name, job.rows, job.bytes) = (wire.name, wire.rows, wire.bytes);
    (job.idle, job.retention) = (time(wire.idle_seconds), time(wire.retention_seconds));
    job
}

pub(crate) fn counts_to_wire(RowCounts { answered, reused, failed, retries, .. }: RowCounts) -> v1::Counts {
    let causes = |causes: Causes| {
        causes.commonest.into_iter().map(|(message, count)| v1::Cause { message, count }).collect()
    };
    v1::Counts {
        answered,
        reused,
        failed: failed.count,
        retries: retries.count,
        failure_causes: causes(failed),
        retry_causes: causes(retries),
    }
}

pub(crate) fn counts_from_wire(wire: v1::Counts) -> RowCounts {
    let causes =
        |causes: Vec<v1::Cause>| causes.into_iter().map(|cause| (cause.message, cause.count)).collect();
    let mut counts = RowCounts::default();
    (counts.answered, counts.reused) = (wire.answered, wire.reused);
    (counts.failed.count, counts.failed.commonest) = (wire.failed, causes(wire.failure_causes));
    (counts.retries.count, counts.retries.commonest) = (wire.retries, causes(wire.retry_causes));
    counts
}
