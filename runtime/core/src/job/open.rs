//! A job as one call uses it. What its handler calls give is written in groups, as they end.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use anabranch_store::{Answer, JobName, Key, Recorded};
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::time::Instant;
use tokio_util::task::TaskTracker;

use super::{Jobs, Page};
use crate::disk::Disk;
use crate::limits::exceeded;
use crate::{Error, Limits, Result};

/// A group takes no more answers once it is this large.
const GROUP_BYTES: usize = 16 << 20;
/// How often a call that only reads marks its job as used.
const TOUCH_PERIOD: Duration = Duration::from_secs(60);

pub(crate) struct OpenJob {
    name: JobName,
    jobs: Arc<Jobs>,
    disk: Arc<Disk>,
    tasks: TaskTracker,
    max_bytes: u64,
    retention: Duration,
    /// Its size after the last write.
    bytes: AtomicU64,
    queue: Mutex<Queue>,
}

#[derive(Default)]
struct Queue {
    waiting: Vec<Waiting>,
    is_writing: bool,
    written: Option<Instant>,
}

/// For each answer whose key had one already, its place and the page that stands.
type Earlier = Vec<(usize, Page)>;
type Waiting = (Vec<Answer>, oneshot::Sender<Result<Earlier>>);

impl OpenJob {
    pub(crate) fn new(
        name: JobName,
        jobs: &Arc<Jobs>,
        disk: &Arc<Disk>,
        tasks: &TaskTracker,
        limits: &Limits,
    ) -> Result<Arc<Self>> {
        jobs.check(&name.name)?;
        let (jobs, disk, tasks) = (jobs.clone(), disk.clone(), tasks.clone());
        let (max_bytes, retention, (bytes, queue)) =
            (limits.max_job_bytes, limits.job_retention, Default::default());
        Ok(Arc::new(Self { name, jobs, disk, tasks, max_bytes, retention, bytes, queue }))
    }

    /// The page of each of these distinct keys, if it has one. The list may end early once it has passed `max_bytes`.
    pub(crate) async fn look_up(
        self: &Arc<Self>,
        keys: Vec<Key>,
        max_bytes: usize,
    ) -> Result<Vec<Option<Page>>> {
        let written = self.queue.lock().written;
        if written.is_none_or(|written| written.elapsed() >= TOUCH_PERIOD.min(self.retention / 4)) {
            self.record(Vec::new()).await?;
        }
        let found = self.jobs.store().await?.answers(&self.name, keys, max_bytes).await?;
        Ok(found.into_iter().map(|payload| payload.map(Page)).collect())
    }

    /// Comes before each handler call, so that an answer which was paid for is never refused.
    pub(crate) async fn check_room(&self) -> Result<()> {
        if self.bytes.load(Relaxed) >= self.max_bytes {
            return Err(exceeded(
                "job_too_large",
                &format!("the job {:?}", self.name.name),
                "max_job_bytes",
                self.max_bytes,
            ));
        }
        self.disk.admit(0).await
    }

    /// The write has a task of its own, so it goes on if the caller has gone, and a shutdown waits for it.
    pub(crate) fn record(
        self: &Arc<Self>,
        answers: Vec<Answer>,
    ) -> impl Future<Output = Result<Earlier>> + use<> {
        let ((reply, outcome), mut queue) = (oneshot::channel(), self.queue.lock());
        queue.waiting.push((answers, reply));
        if !std::mem::replace(&mut queue.is_writing, true) {
            self.tasks.spawn(self.clone().write_groups());
        }
        async { outcome.await.map_err(|_| Error::shutting_down("the job's writer was dropped"))? }
    }

    async fn write_groups(self: Arc<Self>) {
        while let Some(group) = self.next_group() {
            let (mut all, mut replies) = (Vec::new(), Vec::new());
            for (answers, reply) in group {
                replies.push((all.len()..all.len() + answers.len(), reply));
                all.extend(answers);
            }
            let outcome = self.write(all).await;
            for (places, reply) in replies {
                let own = outcome.as_ref().map_err(Error::clone).map(|recorded| {
                    let own = recorded.earlier.iter().filter(|(place, _)| places.contains(place));
                    own.map(|(place, payload)| (place - places.start, Page(payload.clone()))).collect()
                });
                // A caller that has gone is owed no answer.
                let _ = reply.send(own);
            }
        }
    }

    fn next_group(&self) -> Option<Vec<Waiting>> {
        let (mut queue, mut bytes) = (self.queue.lock(), 0);
        let fits = |(answers, _): &&Waiting| {
            let before = bytes;
            bytes += answers.iter().map(Answer::bytes).sum::<usize>();
            before < GROUP_BYTES
        };
        let count = queue.waiting.iter().take_while(fits).count();
        queue.is_writing = count > 0;
        (count > 0).then(|| queue.waiting.drain(..count).collect())
    }

    async fn write(&self, answers: Vec<Answer>) -> Result<Recorded> {
        let bytes = answers.iter().map(Answer::bytes).sum();
        let recorded = self.jobs.store().await?.record_answers(&self.name, self.retention, answers).await?;
        self.bytes.store(recorded.job_bytes, Relaxed);
        self.queue.lock().written = Some(Instant::now());
        self.disk.count(bytes).await;
        Ok(recorded)
    }
}
