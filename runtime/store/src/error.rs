//! Why the store refused or failed.

/// The result of a store operation.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why the store refused or failed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// It was never created, was released, or has expired.
    #[error("the execution is unknown, released or expired")]
    UnknownExecution,
    /// Input came after the seal.
    #[error("the execution was finalized, and takes no more input")]
    Sealed,
    /// The committed substreams are not the ones that a seal named.
    #[doc(hidden)]
    #[error("the committed substreams are not the expected ones")]
    WrongSubstreams {
        /// The first [`LISTED`] that have not committed.
        missing: Vec<u64>,
        /// How many have not committed.
        missing_count: u64,
        /// The first [`LISTED`] that committed although they are past the count.
        unexpected: Vec<u64>,
    },
    /// A result stands, and the states are gone.
    #[error("the execution's result is already recorded")]
    Retired,
    /// There is no room left.
    #[error("the store is full: {0}")]
    Full(String),
    /// The back end failed, and may work on another try.
    #[error("the store failed: {0}")]
    Unavailable(String),
    /// What is stored cannot be read: it is damaged, incomplete, or of a newer format.
    #[error("{0}")]
    Unreadable(String),
    /// The store cannot be opened as it is set up.
    #[error("{0}")]
    Misconfigured(String),
    /// The caller broke the store's contract or lacks a right in the database, so another try would fail too.
    #[error("the store refused the request: {0}")]
    Invalid(String),
}

/// How many substreams an [`Error::WrongSubstreams`] names on each side.
pub const LISTED: usize = 100;
