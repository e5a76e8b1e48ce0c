//! Why a file could not be read or written.

use std::fmt::Display;
use std::io;
use std::path::Path;

use anabranch_core::ErrorKind;
use arrow::error::ArrowError;

/// The result of work on files.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure. Whoever chose the file adds its name, with [`of`](Self::of).
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    reason: &'static str,
    message: String,
}

impl Error {
    fn new(kind: ErrorKind, reason: &'static str, message: impl Display) -> Self {
        Self { kind, reason, message: message.to_string() }
    }

    pub(crate) fn invalid(message: impl Display) -> Self {
        Self::new(ErrorKind::InvalidArgument, "invalid_argument", message)
    }

    /// The file is no longer the one that was found.
    pub fn changed() -> Self {
        Self::new(ErrorKind::FailedPrecondition, "file_changed", "it changed while it was read")
    }

    pub(crate) fn outside() -> Self {
        Self::new(ErrorKind::PermissionDenied, "outside_data_dir", "it leads outside --data-dir")
    }

    pub(crate) fn not_permitted(message: impl Display) -> Self {
        Self::new(ErrorKind::PermissionDenied, "file_not_permitted", message)
    }

    #[cfg(feature = "s3")]
    pub(crate) fn unavailable(message: impl Display) -> Self {
        Self::new(ErrorKind::Unavailable, "storage_unavailable", message)
    }

    /// Names the file.
    #[must_use]
    pub fn of(self, path: impl AsRef<Path>) -> Self {
        Self { message: format!("{:?}: {}", path.as_ref(), self.message), ..self }
    }

    pub(crate) fn in_column(self, name: &str) -> Self {
        Self { message: format!("column `{name}`: {}", self.message), ..self }
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        use io::ErrorKind::{
            InvalidFilename, InvalidInput, IsADirectory, NotADirectory, NotFound, PermissionDenied,
        };
        let error = match error.downcast() {
            Ok(ours) => return ours,
            Err(other) => other,
        };
        match error.kind() {
            // cap-std refuses a path that escapes, where the system would have allowed it.
            PermissionDenied if error.raw_os_error().is_none() => Self::outside(),
            PermissionDenied => Self::not_permitted(error),
            InvalidFilename | InvalidInput | IsADirectory | NotADirectory | NotFound => Self::invalid(error),
            _ => Self::new(ErrorKind::Internal, "handler_failed", error),
        }
    }
}

impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        Self::other(error)
    }
}

impl From<ArrowError> for Error {
    fn from(error: ArrowError) -> Self {
        Self::invalid(error)
    }
}

impl From<Error> for anabranch_core::Error {
    fn from(error: Error) -> Self {
        Self::new(error.kind, error.reason, error.message)
    }
}
