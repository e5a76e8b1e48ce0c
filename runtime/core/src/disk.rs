//! The limit on all the bytes that are spooled, recorded or spilled.

use std::sync::Arc;
use std::time::Duration;

use anabranch_store::{Scratch, ScratchBlock};
use bytes::Bytes;
use futures::future::BoxFuture;
use tokio::sync::Mutex;
use tokio::time::Instant;

use crate::Result;
use crate::gauge::{Charge, Gauge};
use crate::limits::exceeded;

/// How long a measure of the stores is trusted, and so how long other processes' writes can go unseen.
const FRESH: Duration = Duration::from_secs(10);

type Measure = Box<dyn Fn() -> BoxFuture<'static, Result<u64>> + Send + Sync>;

/// It counts what is written, and not what is freed. So before it refuses, it asks the stores what they hold.
pub(crate) struct Disk {
    limit: Option<u64>,
    measure: Measure,
    /// When the stores were last measured, and what they held then with all that was written since.
    stored: Mutex<Option<(Instant, u64)>>,
    spilled: Gauge,
}

/// A block in a temporary file.
pub(crate) struct Spilled(ScratchBlock, #[expect(dead_code, reason = "only held")] Charge);

impl Disk {
    pub(crate) fn new(limit: Option<u64>, measure: Measure) -> Arc<Self> {
        Arc::new(Self { limit, measure, stored: Mutex::default(), spilled: Gauge::default() })
    }

    /// Lets this many bytes go to a store.
    pub(crate) async fn admit(&self, bytes: usize) -> Result<()> {
        let Some(limit) = self.limit else { return Ok(()) };
        let mut stored = self.stored.lock().await;
        let fits = |held: u64| held + (self.spilled.get() + bytes) as u64 <= limit;
        let (when, held) = match *stored {
            Some((when, held)) if when.elapsed() < FRESH && fits(held) => (when, held),
            _ => (Instant::now(), (self.measure)().await?),
        };
        if !fits(held) {
            return Err(exceeded(
                "disk_exhausted",
                "what is spooled, recorded and spilled",
                "disk_budget",
                limit,
            ));
        }
        *stored = Some((when, held + bytes as u64));
        Ok(())
    }

    /// Counts bytes that could not be refused.
    pub(crate) async fn count(&self, bytes: usize) {
        self.stored.lock().await.iter_mut().for_each(|(_, held)| *held += bytes as u64);
    }

    pub(crate) async fn spill(&self, file: &Scratch, bytes: Bytes) -> Result<Spilled> {
        let charge = self.spilled.charge(bytes.len());
        self.admit(0).await?;
        Ok(Spilled(file.write(bytes).await?, charge))
    }
}

impl Spilled {
    pub(crate) async fn read(self) -> Result<Bytes> {
        Ok(self.0.read().await?)
    }
}
