//! The one error type, for handlers and callers alike.

use std::fmt;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use anabranch_store::Error as StoreError;
use arrow::error::ArrowError;

/// The result of a handler, or of a call to the runtime.
pub type Result<T, E = Error> = std::result::Result<T, E>;

type BoxedError = Box<dyn std::error::Error + Send + Sync>;

/// What a caller can do about an error. The kinds mean what gRPC's statuses of the same names mean.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A bad request, argument, schema or batch, or data that the function refuses.
    InvalidArgument,
    /// An unknown function or execution.
    NotFound,
    /// The execution is not ready for this, or is past it.
    FailedPrecondition,
    /// The input stopped before its end.
    Aborted,
    /// A limit was reached.
    ResourceExhausted,
    /// Something took too long.
    DeadlineExceeded,
    /// Another try can help.
    Unavailable,
    /// The caller did not prove who it is.
    Unauthenticated,
    /// The caller may not do this.
    PermissionDenied,
    /// The handler failed or panicked.
    Internal,
}

/// An error with a [kind](Self::kind), a stable [reason](Self::reason) and a message for people.
///
/// It displays as ``reason: function `f`, substream 3, in process: message (row 7: n = 0)``. One that `?` made of another error
/// keeps that as its `source`. From a server only the kind, the reason and the text arrive.
#[derive(Clone)]
pub struct Error(Arc<Details>);

#[derive(Clone)]
struct Details {
    kind: ErrorKind,
    reason: String,
    message: String,
    origin: Option<Origin>,
    /// The row that failed, by its place in the handler's input.
    place: Option<usize>,
    /// That row's number in its substream, and its values.
    row: Option<(u64, String)>,
    /// `Error` is unwind safe, which a boxed error does not promise. It is only ever read.
    source: Option<Arc<AssertUnwindSafe<BoxedError>>>,
    restartable: bool,
}

#[derive(Clone)]
struct Origin {
    function: String,
    substream: Option<u64>,
    phase: Phase,
}

/// What a function was doing when it failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Phase {
    Bind,
    Plan,
    Input,
    Process,
    Resume,
    Next,
    Cancel,
    Combine,
    Output,
    Commit,
    Finalize,
}

impl Phase {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Bind => "bind",
            Self::Input => "input",
            Self::Process => "process",
            Self::Resume => "resume",
            Self::Plan => "plan",
            Self::Next => "next",
            Self::Cancel => "cancel",
            Self::Combine => "combine",
            Self::Output => "output",
            Self::Commit => "commit",
            Self::Finalize => "finalize",
        }
    }
}

impl Error {
    /// An error of any kind. `reason` is a `snake_case` word that programs can match.
    pub fn new(kind: ErrorKind, reason: &str, message: impl fmt::Display) -> Self {
        let (reason, message) = (reason.to_owned(), message.to_string());
        let (origin, place, row, source) = Default::default();
        Self(Arc::new(Details { kind, reason, message, origin, place, row, source, restartable: false }))
    }

    /// The caller's arguments or data are at fault, so that no retry can help.
    pub fn invalid(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::InvalidArgument, "invalid_argument", message)
    }

    /// The handler failed for good.
    pub fn failed(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Internal, "handler_failed", message)
    }

    /// The handler failed, but may succeed on another try: the runtime restores its state and calls again.
    pub fn transient(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Unavailable, "handler_unavailable", message).restartable(true)
    }

    /// What a caller can do about it.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// A word that never changes, such as `missing_substreams`.
    pub fn reason(&self) -> &str {
        &self.0.reason
    }

    /// The message, without the reason or the place.
    pub fn message(&self) -> &str {
        &self.0.message
    }

    /// The message up to its first indented line.
    pub(crate) fn without_traceback(&self) -> &str {
        self.message().split("\n  ").next().unwrap_or_default()
    }

    /// The function that failed, if one did.
    pub fn function(&self) -> Option<&str> {
        Some(&self.0.origin.as_ref()?.function)
    }

    /// The substream that failed, if one did.
    pub fn substream(&self) -> Option<u64> {
        self.0.origin.as_ref()?.substream
    }

    /// What the function was doing, such as `bind`, `process` or `finalize`.
    pub fn phase(&self) -> Option<&str> {
        Some(self.0.origin.as_ref()?.phase.name())
    }

    /// The input row that failed, counted from 0 in its substream, if one row is known to be the cause.
    pub fn row(&self) -> Option<u64> {
        Some(self.0.row.as_ref()?.0)
    }

    pub(crate) fn place(&self) -> Option<usize> {
        self.0.place
    }

    pub(crate) fn with_place(mut self, place: usize) -> Self {
        Arc::make_mut(&mut self.0).place = Some(place);
        self
    }

    pub(crate) fn with_row(mut self, number: u64, values: String) -> Self {
        Arc::make_mut(&mut self.0).row = Some((number, values));
        self
    }

    /// Whether other rows might not have met it. They would meet a limit, or a set-up that fails.
    pub(crate) fn may_be_a_rows(&self) -> bool {
        use ErrorKind::{DeadlineExceeded, Internal, InvalidArgument, NotFound, Unavailable};
        let is_everyones =
            ["setup_failed", "shutting_down", "workers_stuck", "missing_secret"].contains(&self.reason());
        self.place().is_some()
            || (matches!(self.kind(), InvalidArgument | NotFound | DeadlineExceeded | Unavailable | Internal)
                && !is_everyones)
    }

    /// Keeps the error whose text this one has.
    pub(crate) fn caused_by(mut self, source: impl Into<BoxedError>) -> Self {
        Arc::make_mut(&mut self.0).source = Some(Arc::new(AssertUnwindSafe(source.into())));
        self
    }

    /// Takes an error of ours out of its box, and makes one with `wrap` of any other.
    pub(crate) fn unboxed(error: BoxedError, wrap: fn(String) -> Self) -> Self {
        error.downcast().map_or_else(|other| wrap(other.to_string()).caused_by(other), |ours| *ours)
    }

    pub(crate) fn reader_gone() -> Self {
        Self::new(ErrorKind::Aborted, "cancelled", "the caller went away")
    }

    pub(crate) fn input_not_ended(message: &str) -> Self {
        Self::new(ErrorKind::Aborted, "input_not_ended", message)
    }

    pub(crate) fn panicked(payload: &(dyn std::any::Any + Send)) -> Self {
        let text = payload.downcast_ref::<String>().map(String::as_str).or(payload.downcast_ref().copied());
        Self::new(ErrorKind::Internal, "handler_panicked", text.unwrap_or("a panic with no message"))
            .restartable(true)
    }

    pub(crate) fn shutting_down(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Unavailable, "shutting_down", message)
    }

    pub(crate) fn invalid_input(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::InvalidArgument, "invalid_input", message)
    }

    pub(crate) fn invalid_output(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Internal, "invalid_output", message)
    }

    pub(crate) fn unreadable(what: &str, cause: impl fmt::Display) -> Self {
        StoreError::Unreadable(format!("the stored {what} cannot be read: {cause}")).into()
    }

    pub(crate) fn is_restartable(&self) -> bool {
        self.0.restartable
    }

    /// Says whether the runtime restores the state and calls again, as it does after a [transient](Self::transient) error.
    pub fn restartable(mut self, restartable: bool) -> Self {
        Arc::make_mut(&mut self.0).restartable = restartable;
        self
    }

    pub(crate) fn reworded(mut self, reword: impl FnOnce(&str) -> String) -> Self {
        Arc::make_mut(&mut self.0).message = reword(&self.0.message);
        self
    }

    /// Says where the error happened, unless it already says so.
    pub(crate) fn at(mut self, function: &str, substream: Option<u64>, phase: Phase) -> Self {
        let origin = || Origin { function: function.to_owned(), substream, phase };
        Arc::make_mut(&mut self.0).origin.get_or_insert_with(origin);
        self
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Details { reason, origin, message, row, .. } = &*self.0;
        write!(f, "{reason}: ")?;
        if let Some(Origin { function, substream, phase }) = origin {
            let substream = substream.map(|id| format!(" substream {id},")).unwrap_or_default();
            write!(f, "function `{function}`,{substream} in {}: ", phase.name())?;
        }
        let Some((number, values)) = row else { return f.write_str(message) };
        // Before the traceback, which may be cut off.
        let (first, rest) = message.split_at(self.without_traceback().len());
        write!(f, "{first} (row {number}{}{values}){rest}", if values.is_empty() { "" } else { ": " })
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}({self})", self.kind())
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        Some(&*self.0.source.as_ref()?.0)
    }
}

impl From<ArrowError> for Error {
    fn from(error: ArrowError) -> Self {
        use ArrowError::{ArithmeticOverflow, CastError, DivideByZero, ExternalError, ParseError};
        match error {
            ExternalError(cause) => cause.into(),
            ArithmeticOverflow(_) | CastError(_) | DivideByZero | ParseError(_) => {
                Self::invalid(&error).caused_by(error)
            }
            _ => Self::failed(&error).caused_by(error),
        }
    }
}

impl From<BoxedError> for Error {
    fn from(error: BoxedError) -> Self {
        Self::unboxed(error, Self::failed)
    }
}

impl From<anabranch_filter::Error> for Error {
    fn from(error: anabranch_filter::Error) -> Self {
        use anabranch_filter::ErrorKind as Cause;
        let (kind, reason) = match error.kind() {
            Cause::Limit => (ErrorKind::ResourceExhausted, "filter_too_large"),
            Cause::Unsupported => (ErrorKind::InvalidArgument, "unsupported_filter"),
            Cause::Evaluation => (ErrorKind::InvalidArgument, "filter_failed"),
            Cause::MissingColumn => (ErrorKind::Internal, "invalid_output"),
            _ => (ErrorKind::InvalidArgument, "invalid_filter"),
        };
        Self::new(kind, reason, &error).caused_by(error)
    }
}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        Self::failed(&error).caused_by(error)
    }
}

impl From<std::convert::Infallible> for Error {
    fn from(never: std::convert::Infallible) -> Self {
        match never {}
    }
}

impl From<StoreError> for Error {
    fn from(error: StoreError) -> Self {
        use ErrorKind::{FailedPrecondition, Internal, NotFound, ResourceExhausted, Unavailable};
        let ours = match &error {
            StoreError::UnknownExecution => Self::new(NotFound, "unknown_execution", &error),
            StoreError::Sealed | StoreError::Retired => Self::new(FailedPrecondition, "sealed", &error),
            StoreError::WrongSubstreams { missing, missing_count: count @ 1.., .. } => {
                let more = count.saturating_sub(missing.len() as u64);
                let more = if more > 0 { format!(" and {more} more") } else { String::new() };
                let message = format!("these substreams have not committed: {}{more}", list(missing));
                Self::new(FailedPrecondition, "missing_substreams", message)
            }
            StoreError::WrongSubstreams { unexpected, .. } => {
                let message =
                    format!("these substreams committed, but are past the count: {}", list(unexpected));
                Self::new(FailedPrecondition, "unexpected_substreams", message)
            }
            StoreError::Full(_) => Self::new(ResourceExhausted, "store_full", &error),
            StoreError::Unreadable(_) => Self::new(Internal, "store_unreadable", &error),
            StoreError::Invalid(_) => Self::new(Internal, "store_refused", &error),
            _ => Self::new(Unavailable, "store_unavailable", &error),
        };
        ours.caused_by(error)
    }
}

/// Joins items for a message.
pub(crate) fn list(items: impl IntoIterator<Item = impl fmt::Display>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

/// The known name that a mistyped one is most like, if it is much like any.
pub fn closest<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    const LONGEST_TYPO: usize = 256;
    let typed: String = typed.chars().take(LONGEST_TYPO).flat_map(char::to_lowercase).collect();
    let scored = known.into_iter().map(|name| (strsim::jaro_winkler(&typed, &name.to_lowercase()), name));
    Some(scored.filter(|(score, _)| *score > 0.8).max_by(|a, b| a.0.total_cmp(&b.0))?.1)
}

/// The end of a message about a mistyped name, which is empty unless a known one is close.
pub fn suggestion<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    closest(typed, known).map(|name| format!("; did you mean `{name}`?")).unwrap_or_default()
}
