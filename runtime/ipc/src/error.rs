//! Why a message could not be read or written.

use std::panic::{AssertUnwindSafe, catch_unwind};

use arrow::error::ArrowError;

/// Why a message could not be read or written.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The data is not valid Arrow, or comes out of order.
    #[error("{0}")]
    Invalid(String),
    /// The data may be valid, but is larger than the decoder accepts.
    #[error("{what} is {size}, over the limit of {limit}")]
    TooLarge {
        /// What was measured.
        what: &'static str,
        /// The measure.
        size: u64,
        /// The most that is accepted.
        limit: u64,
    },
}

impl Error {
    pub(crate) fn invalid(message: impl Into<String>) -> Self {
        Self::Invalid(message.into())
    }
}

impl From<ArrowError> for Error {
    fn from(error: ArrowError) -> Self {
        Self::Invalid(error.to_string())
    }
}

/// Runs Arrow code that answers some malformed data with a panic.
// The fuzz targets tell such a panic from any other by this function's frame in its backtrace.
#[inline(never)]
pub(crate) fn contain<T>(work: impl FnOnce() -> Result<T, Error>) -> Result<T, Error> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str);
        let cause = text.or_else(|| panic.downcast_ref::<&str>().copied()).unwrap_or("no cause given");
        Err(Error::invalid(format!("malformed Arrow data: {cause}")))
    })
}
