//! Chunks, held in memory while a budget lasts and in a temporary file after that.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock, Weak};

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::runtime::Handle;

use crate::{Error, Result};

/// Chunks up to this size may take the budget twice over, so that one large spool does not make every small call
/// open a file.
const SMALL: usize = 16 << 10;

/// The bytes of a store's chunks.
pub(super) struct Budget {
    most_resident: usize,
    resident: AtomicUsize,
    spilled: AtomicUsize,
}

impl Budget {
    pub(super) fn new(most_resident: usize) -> Arc<Self> {
        Arc::new(Self { most_resident, resident: 0.into(), spilled: 0.into() })
    }

    pub(super) fn total(&self) -> u64 {
        (self.resident.load(Relaxed) + self.spilled.load(Relaxed)) as u64
    }

    fn take(&self, bytes: usize) -> bool {
        let fits =
            |total: &usize| *total <= self.most_resident.saturating_mul(if bytes <= SMALL { 2 } else { 1 });
        self.resident.try_update(Relaxed, Relaxed, |resident| Some(resident + bytes).filter(fits)).is_ok()
    }
}

/// A chunk. Dropping it frees its memory or its part of a file.
pub(super) enum Payload {
    Resident { bytes: Bytes, budget: Arc<Budget> },
    Spilled { file: Arc<SpillFile>, offset: u64, len: usize, budget: Arc<Budget> },
}

impl Payload {
    /// Keeps `bytes` in memory if the budget allows, and otherwise writes them to `file`.
    pub(super) async fn keep(bytes: Bytes, budget: &Arc<Budget>, file: Arc<SpillFile>) -> Result<Arc<Self>> {
        let budget = budget.clone();
        if budget.take(bytes.len()) {
            // The allocation may be far larger than the bytes in it.
            let mut bytes = Vec::from(bytes);
            bytes.shrink_to_fit();
            return Ok(Arc::new(Self::Resident { bytes: bytes.into(), budget }));
        }
        // The blocking task owns the extent, so a cancelled write cannot land in one that was reused.
        blocking(move || {
            let offset = file.space.lock().allocate(bytes.len());
            budget.spilled.fetch_add(bytes.len(), Relaxed);
            let payload = Self::Spilled { file: file.clone(), offset, len: bytes.len(), budget };
            file.open()?.write_all_at(&bytes, offset)?;
            Ok(Arc::new(payload))
        })
        .await
    }

    pub(super) fn len(&self) -> usize {
        match self {
            Self::Resident { bytes, .. } => bytes.len(),
            Self::Spilled { len, .. } => *len,
        }
    }

    pub(super) async fn read(self: Arc<Self>) -> Result<Bytes> {
        match &*self {
            Self::Resident { bytes, .. } => Ok(bytes.clone()),
            Self::Spilled { file, offset, len, .. } => {
                let (file, offset, len) = (file.clone(), *offset, *len);
                blocking(move || {
                    let _extent = self;
                    let mut bytes = vec![0; len];
                    file.open()?.read_exact_at(&mut bytes, offset)?;
                    Ok(bytes.into())
                })
                .await
            }
        }
    }
}

impl Drop for Payload {
    fn drop(&mut self) {
        match self {
            Self::Resident { bytes, budget } => _ = budget.resident.fetch_sub(bytes.len(), Relaxed),
            Self::Spilled { file, offset, len, budget } => {
                budget.spilled.fetch_sub(*len, Relaxed);
                file.space.lock().free.insert((*len, *offset));
            }
        }
    }
}

/// Finds the file that a family of chunks spills to, without keeping it open past the last of them.
#[derive(Default)]
pub(super) struct Spill(Weak<SpillFile>);

impl Spill {
    pub(super) fn file(&mut self) -> Arc<SpillFile> {
        let file = self.0.upgrade().unwrap_or_default();
        self.0 = Arc::downgrade(&file);
        file
    }
}

/// An anonymous temporary file, created by the first write.
#[derive(Default)]
pub(super) struct SpillFile {
    file: OnceLock<File>,
    space: Mutex<Space>,
}

impl SpillFile {
    fn open(&self) -> io::Result<&File> {
        match self.file.get() {
            Some(file) => Ok(file),
            None => tempfile::tempfile().map(|created| self.file.get_or_init(|| created)),
        }
    }
}

impl Drop for SpillFile {
    fn drop(&mut self) {
        // Closing the file frees its blocks, which for gigabytes is too slow for an async thread.
        if let (Some(file), Ok(runtime)) = (self.file.take(), Handle::try_current()) {
            runtime.spawn_blocking(move || drop(file));
        }
    }
}

/// Which parts of a file are free, so that retried attempts reuse the room of those they replace.
#[derive(Default)]
struct Space {
    end: u64,
    /// The length and offset of each freed extent.
    free: BTreeSet<(usize, u64)>,
}

impl Space {
    fn allocate(&mut self, len: usize) -> u64 {
        let Some(&(room, offset)) = self.free.range((len, 0)..).next() else {
            let offset = self.end;
            self.end += len as u64;
            return offset;
        };
        self.free.remove(&(room, offset));
        if room > len {
            self.free.insert((room - len, offset + len as u64));
        }
        offset
    }
}

async fn blocking<T: Send + 'static>(work: impl FnOnce() -> io::Result<T> + Send + 'static) -> Result<T> {
    let outcome = tokio::task::spawn_blocking(work).await.unwrap_or_else(|stopped| Err(stopped.into()));
    outcome.map_err(|error| {
        let cause = format!("cannot use a spill file in the temporary directory (TMPDIR): {error}");
        match error.kind() {
            ErrorKind::StorageFull | ErrorKind::QuotaExceeded | ErrorKind::FileTooLarge => Error::Full(cause),
            _ => Error::Unavailable(cause),
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn chunks_spill_past_the_budget_and_give_their_room_back() {
        let (budget, mut spill) = (Budget::new(500), Spill::default());
        let mut keep =
            async |byte, len| Payload::keep(vec![byte; len].into(), &budget, spill.file()).await.unwrap();
        let (resident, first, second) = (keep(1, 800).await, keep(2, 800).await, keep(3, 800).await);
        assert!(matches!(*resident, Payload::Resident { .. }));
        assert!(matches!(*second, Payload::Spilled { offset: 800, .. }));

        drop(first);
        let (front, back) = (keep(4, 500).await, keep(5, 300).await);
        assert!(matches!(*front, Payload::Spilled { offset: 0, .. }));
        assert!(matches!(*back, Payload::Spilled { offset: 500, .. }));
        for (payload, bytes) in
            [(resident, &[1; 800][..]), (second, &[3; 800]), (front, &[4; 500]), (back, &[5; 300])]
        {
            assert_eq!(payload.read().await.unwrap(), bytes);
        }

        assert_eq!(budget.total(), 0);
        assert_eq!(spill.0.strong_count(), 0);
    }
}
