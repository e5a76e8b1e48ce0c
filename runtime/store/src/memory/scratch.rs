//! A temporary file for work that does not fit in memory.

use std::sync::Arc;

use bytes::Bytes;

use super::payload::{Budget, Payload, SpillFile};
use crate::Result;

/// Blocks of bytes in an anonymous file, which goes with the last of them.
#[doc(hidden)]
#[expect(missing_debug_implementations, reason = "it holds users' data")]
pub struct Scratch {
    file: Arc<SpillFile>,
    budget: Arc<Budget>,
}

impl Default for Scratch {
    fn default() -> Self {
        Self { file: Arc::default(), budget: Budget::new(0) }
    }
}

impl Scratch {
    /// Writes a block.
    pub async fn write(&self, bytes: Bytes) -> Result<ScratchBlock> {
        Payload::keep(bytes, &self.budget, self.file.clone()).await.map(ScratchBlock)
    }
}

/// A part of a [`Scratch`] file, which is free again once this is read or dropped.
#[doc(hidden)]
#[expect(missing_debug_implementations, reason = "it holds users' data")]
pub struct ScratchBlock(Arc<Payload>);

impl ScratchBlock {
    /// Reads it back.
    pub async fn read(self) -> Result<Bytes> {
        self.0.read().await
    }
}
