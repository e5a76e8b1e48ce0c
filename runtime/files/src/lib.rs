//! Files, for `anabranch run` and the built-in functions alike: one reader and one writer for each format.
//!
//! Each module imports only those above it.
//!
//! | Module | Has |
//! |---|---|
//! | [`storage`] | Disks and buckets: finding files, reading one version of each, and publishing whole ones |
//! | [`dataset`] | The columns that several files have together, and their Hive keys |
//! | [`json`] | Pointers into JSON |
//! | [`output`] | The writers |
//! | [`parquet`], `ipc` | The readers of Parquet and Arrow |
//! | `options`, `source` | `run`'s flags, and one of its inputs as bytes |
//! | `text` | The readers of CSV and JSON |
//! | `input` | `run`'s paths as one table, in whatever format |
//!
//! Everything here blocks, so call it from a thread that may.

pub mod dataset;
mod error;
#[cfg(feature = "all-formats")]
pub mod input;
#[cfg(feature = "all-formats")]
mod ipc;
pub mod json;
#[cfg(feature = "all-formats")]
mod options;
pub mod output;
pub mod parquet;
#[cfg(feature = "all-formats")]
mod source;
pub mod storage;
#[cfg(feature = "all-formats")]
mod text;

pub use self::error::{Error, Result};

/// A batch ends at this many rows, or sooner if it reaches [`batch_bytes`].
#[cfg(feature = "all-formats")]
const BATCH_ROWS: usize = 8192;

/// Each column of a batch has a fixed cost, which a very wide one of few rows would pay too often.
#[cfg(feature = "all-formats")]
fn batch_bytes(columns: usize) -> usize {
    (columns << 11).clamp(4 << 20, 32 << 20)
}

/// Takes a reader's batches, and stops it with an error.
#[cfg(feature = "all-formats")]
pub type Sink<'a> = &'a mut dyn FnMut(arrow::array::RecordBatch) -> anyhow::Result<()>;
