//! The bytes of the columns that a scan needs, and no others.

use std::ops::Range;

use bytes::Bytes;
use parquet::errors::{ParquetError, Result};
use parquet::file::reader::{ChunkReader, Length};

use crate::storage::{OpenFile, Window, WindowReader};

/// What all the columns together read ahead. A page that is larger is read whole.
const MOST_AHEAD_BYTES: u64 = 64 << 20;

#[derive(Clone, Debug)]
pub(super) struct Chunks {
    file_size: u64,
    /// In the file's order.
    windows: Vec<Window>,
}

impl Chunks {
    pub(super) fn new(file: &OpenFile, mut chunks: Vec<Range<u64>>) -> Self {
        let size = file.read_ahead().min(MOST_AHEAD_BYTES / chunks.len().max(1) as u64);
        chunks.retain(|chunk| !chunk.is_empty());
        chunks.sort_by_key(|chunk| chunk.start);
        // Neighbours that are small together take one read.
        chunks.dedup_by(|next, span| {
            let joins = next.start <= span.end && next.end - span.start <= size;
            span.end = if joins { span.end.max(next.end) } else { span.end };
            joins
        });
        let windows = chunks.into_iter().map(|span| Window::new(file.clone(), span, size)).collect();
        Self { file_size: file.size(), windows }
    }

    fn window(&self, start: u64) -> Result<&Window> {
        let before = self.windows.partition_point(|window| window.span.start <= start);
        self.windows[..before]
            .last()
            .ok_or_else(|| ParquetError::General("a page is outside its column".into()))
    }
}

impl Length for Chunks {
    fn len(&self) -> u64 {
        self.file_size
    }
}

impl ChunkReader for Chunks {
    type T = WindowReader;

    fn get_read(&self, start: u64) -> Result<WindowReader> {
        Ok(self.window(start)?.reader(start))
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes> {
        let bytes = self.window(start)?.at(start, length as u64);
        Ok(bytes.map_err(|error| ParquetError::General(error.to_string()))?.slice(..length))
    }
}
