//! The writers. What one of them has written without an error reads back the same, as far as its format can say it.

#[cfg(feature = "all-formats")]
mod cells;
#[cfg(feature = "all-formats")]
mod delimited;
#[cfg(feature = "all-formats")]
mod dictionaries;
#[cfg(feature = "all-formats")]
mod ipc;
#[cfg(feature = "all-formats")]
mod json;
#[cfg(feature = "all-formats")]
mod ndjson;
mod parquet;
#[cfg(feature = "all-formats")]
mod times;

use arrow::array::RecordBatch;

pub use self::parquet::{ParquetEncoder, ParquetOptions};
#[cfg(feature = "all-formats")]
pub use self::{
    cells::{Cells, plain_columns},
    delimited::Delimited,
    ipc::{ArrowFile, ArrowStream},
    ndjson::Ndjson,
};
use crate::Result;

/// Turns batches into the next bytes of a format. It does no I/O, so no library wraps or hides an error of that.
pub trait Encoder: Send {
    /// The bytes that this batch completes.
    fn encode(&mut self, batch: &RecordBatch) -> Result<Vec<u8>>;

    /// The last bytes. It is called only if all rows came.
    fn end(&mut self) -> Result<Vec<u8>>;
}

/// Makes text safe to show, where the output is a terminal.
pub type Escape = Option<fn(&str) -> String>;
