//! Reading ahead within a part of a file, so that many small reads take few large ones.

use std::io::{self, Read};
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;

use super::open_file::OpenFile;
use crate::Result;

/// Its clones share the bytes that it holds.
#[derive(Clone, Debug)]
pub(crate) struct Window {
    file: OpenFile,
    /// Reading ahead stops at its end.
    pub span: Range<u64>,
    size: u64,
    held: Arc<Mutex<(u64, Bytes)>>,
}

impl Window {
    pub(crate) fn new(file: OpenFile, span: Range<u64>, size: u64) -> Self {
        Self { file, span, size, held: Arc::default() }
    }

    #[cfg(feature = "all-formats")]
    pub(crate) fn whole(file: OpenFile) -> Self {
        let (span, size) = (0..file.size(), file.read_ahead());
        Self::new(file, span, size)
    }

    /// At least `least` bytes from `start` on.
    pub(crate) fn at(&self, start: u64, least: u64) -> Result<Bytes> {
        let mut held = self.held.lock();
        let skipped = start.checked_sub(held.0).filter(|skipped| *skipped < held.1.len() as u64);
        let known = skipped.map_or_else(Bytes::new, |skipped| held.1.slice(skipped as usize..));
        if known.len() as u64 >= least {
            return Ok(known);
        }
        let end = start.saturating_add(self.size).min(self.span.end).max(start.saturating_add(least));
        let more = self.file.read(start + known.len() as u64..end)?;
        *held = (start, if known.is_empty() { more } else { [known, more].concat().into() });
        Ok(held.1.clone())
    }

    /// Reads from `start` to the end of the span.
    pub(crate) fn reader(&self, start: u64) -> WindowReader {
        WindowReader { window: self.clone(), position: start, ahead: Bytes::new() }
    }
}

#[derive(Debug)]
pub(crate) struct WindowReader {
    window: Window,
    position: u64,
    ahead: Bytes,
}

impl Read for WindowReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.ahead.is_empty() && self.position < self.window.span.end {
            self.ahead = self.window.at(self.position, 1)?;
            self.position += self.ahead.len() as u64;
        }
        let count = buffer.len().min(self.ahead.len());
        bytes::Buf::copy_to_slice(&mut self.ahead, &mut buffer[..count]);
        Ok(count)
    }
}
