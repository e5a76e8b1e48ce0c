//! Why a filter was refused or could not be applied.

use std::fmt;

use arrow::error::ArrowError;

/// The result of a filter operation.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a filter was refused or could not be applied.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
}

/// The class of an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The filter breaks the rules of the encoding, or does not fit the schema.
    Malformed,
    /// The filter is valid, but cannot be applied exactly.
    Unsupported,
    /// The filter is past a limit.
    Limit,
    /// A required predicate failed on the data, as when a sum overflows.
    Evaluation,
    /// A required predicate reads a column that the batch lacks.
    MissingColumn,
}

impl Error {
    /// The class of this error.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    pub(crate) fn malformed(message: impl Into<String>) -> Self {
        Self { kind: ErrorKind::Malformed, message: message.into() }
    }

    pub(crate) fn unsupported(message: impl Into<String>) -> Self {
        Self { kind: ErrorKind::Unsupported, message: message.into() }
    }

    pub(crate) fn limit(message: impl Into<String>) -> Self {
        Self { kind: ErrorKind::Limit, message: message.into() }
    }

    pub(crate) fn evaluation(message: impl Into<String>) -> Self {
        Self { kind: ErrorKind::Evaluation, message: message.into() }
    }

    pub(crate) fn missing_column(name: impl AsRef<str>) -> Self {
        let message = format!("the batch lacks the column {:?}", name.as_ref());
        Self { kind: ErrorKind::MissingColumn, message }
    }

    /// Says where the error arose.
    pub(crate) fn within(self, place: impl fmt::Display) -> Self {
        Self { kind: self.kind, message: format!("{place}: {}", self.message) }
    }
}

impl From<ArrowError> for Error {
    fn from(error: ArrowError) -> Self {
        Self::evaluation(error.to_string())
    }
}

impl From<anabranch_ipc::Error> for Error {
    fn from(error: anabranch_ipc::Error) -> Self {
        match error {
            anabranch_ipc::Error::TooLarge { .. } => Self::limit(error.to_string()),
            _ => Self::malformed(error.to_string()),
        }
    }
}
