//! A function as it is registered: its handler, its name, and what it declares about itself.

use std::fmt;
use std::num::NonZero;
use std::sync::Arc;
use std::time::Duration;

use arrow::datatypes::DataType;

use super::kernel::{Definition, Kernel};
use super::returns::ExtensionType;
use crate::error::list;
use crate::resource::Life;
use crate::{Args, Metadata, Param, Resource};

/// The shape of a function's input and output.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Kind {
    /// A [`ScalarFunction`](crate::ScalarFunction), or a [closure](Function::from_fn).
    Scalar,
    /// A [`RowTransform`](crate::RowTransform).
    RowTransform,
    /// A [`TableFunction`](crate::TableFunction).
    Table,
    /// A [`TableInOut`](crate::TableInOut).
    TableInOut,
    /// A [`Buffering`](crate::Buffering).
    Buffering,
    /// An [`Aggregate`](crate::Aggregate).
    Aggregate,
}

impl Kind {
    /// Whether its input binds to [`Column`](crate::Column) parameters.
    pub fn takes_columns(self) -> bool {
        matches!(self, Self::Scalar | Self::RowTransform | Self::Aggregate)
    }

    /// Whether each of its input rows is answered by itself, so that a job can record it, and it can fail alone.
    pub fn has_independent_rows(self) -> bool {
        matches!(self, Self::Scalar | Self::RowTransform)
    }

    /// Whether its input is a whole table, of any schema.
    pub fn takes_table(self) -> bool {
        matches!(self, Self::TableInOut | Self::Buffering)
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Scalar => "scalar",
            Self::RowTransform => "row transform",
            Self::TableInOut => "table-in-out",
            Self::Buffering => "buffering",
            Self::Table => "table",
            Self::Aggregate => "aggregate",
        })
    }
}

/// A handler with its name and its declarations, ready to register.
///
/// Functions that share a name are overloads. What cannot work is refused when the runtime is built.
///
/// ```
/// # use anabranch_core as anabranch;
/// use anabranch::Function;
///
/// let add = Function::from_fn("add", ["a", "b"], |a: i64, b: i64| a.checked_add(b).ok_or("overflow"))
///     .with_description("Adds two integers.")
///     .with_max_workers(4);
/// assert_eq!(add.signature(), "add(a: Int64, b: Int64)");
/// ```
#[derive(Clone)]
#[must_use]
pub struct Function {
    name: Arc<str>,
    kind: Kind,
    description: String,
    /// The parameters, and then the settings.
    pub(crate) params: Arc<[Param]>,
    pub(super) metadata: Arc<Metadata>,
    pub(super) return_type: Option<DataType>,
    pub(crate) extension_type: Option<ExtensionType>,
    pub(crate) resources: Vec<Arc<Life>>,
    pub(crate) has_finalize: bool,
    pub(crate) has_cancel: bool,
    pub(super) has_resume: bool,
    /// What its constructor found wrong with it.
    pub(super) fault: Option<&'static str>,
    max_workers: Option<usize>,
    input_rows_per_call: Option<usize>,
    pub(crate) rows_at_once: Option<NonZero<u32>>,
    pub(crate) deadline: Option<Duration>,
    has_effects: bool,
    pub(crate) state_version: u32,
    pub(crate) is_deterministic: bool,
    pub(crate) is_blocking: bool,
    pub(crate) has_endless_pieces: bool,
    pub(crate) restarts: bool,
    pub(crate) has_error_column: bool,
    /// Whether its state is elsewhere, so that a snapshot must be asked for with a call.
    pub(crate) has_remote_state: bool,
    pub(crate) definition: Arc<dyn Definition>,
}

impl Function {
    pub(crate) fn new<K: Kernel>(name: &str, kind: Kind, kernel: K) -> Self {
        Self {
            name: name.into(),
            kind,
            description: String::new(),
            params: K::Args::params().into(),
            metadata: Arc::default(),
            has_cancel: false,
            return_type: None,
            extension_type: None,
            resources: Vec::new(),
            has_finalize: false,
            has_resume: false,
            fault: None,
            max_workers: None,
            input_rows_per_call: None,
            rows_at_once: None,
            deadline: None,
            has_effects: false,
            state_version: 0,
            is_deterministic: false,
            is_blocking: false,
            has_endless_pieces: false,
            restarts: true,
            has_error_column: false,
            has_remote_state: false,
            definition: Arc::new(kernel),
        }
    }

    /// Says what it does, for listings and catalogs.
    pub fn with_description(self, description: impl Into<String>) -> Self {
        Self { description: description.into(), ..self }
    }

    /// Declares that it uses a resource, which is then set up before its first bind, and shut down with the runtime.
    pub fn with_resource<T: Send + Sync + 'static>(mut self, resource: &Resource<T>) -> Self {
        self.resources.push(resource.life());
        self
    }

    /// Limits how many of its handler calls run at once, across all callers of the runtime.
    pub fn with_max_workers(self, limit: usize) -> Self {
        Self { max_workers: Some(limit), ..self }
    }

    /// Cuts the input of a row transform or a scalar into slices of at most this many rows. They run side by side, up to
    /// `max_workers` or else one for each core, and their output keeps the input's order.
    pub fn with_input_rows_per_call(self, rows: usize) -> Self {
        Self { input_rows_per_call: Some(rows), ..self }
    }

    /// Lowers how long each of its handler calls may take, below the runtime's [limit](crate::Limits::call_deadline).
    /// Overloads share the shortest.
    pub fn with_deadline(self, deadline: Duration) -> Self {
        Self { deadline: Some(deadline), ..self }
    }

    /// Numbers the layout of its state, from 0. Raise it whenever the state's type changes: an execution that
    /// was opened under another version is then refused, and not misread. A [job](crate::Call::job) reuses only the
    /// answers of the same version, so raise it when those change, too.
    pub fn with_state_version(self, state_version: u32) -> Self {
        Self { state_version, ..self }
    }

    /// Declares that it changes something outside the runtime, such as a file. It is then finalized only after
    /// an explicit end of input, never after a close that might be an abandoned upload.
    pub fn with_effects(self) -> Self {
        Self { has_effects: true, ..self }
    }

    /// Declares that the same state and input always give the same output. A restart may then replay calls
    /// whose rows were already sent, which only a large state makes necessary.
    pub fn with_deterministic_output(self) -> Self {
        Self { is_deterministic: true, ..self }
    }

    /// Declares that it may block its thread, so that it never runs on one that serves other work. Without
    /// this, it runs there for as long as its calls have proved to be quick.
    pub fn with_blocking_calls(self) -> Self {
        Self { is_blocking: true, ..self }
    }

    /// Declares that a table function's pieces never end, as the partitions of a topic do not. Each then needs a
    /// substream of its own, and a scan that still has fewer after five seconds fails, rather than leave some unread.
    pub fn with_endless_pieces(self) -> Self {
        Self { has_endless_pieces: true, ..self }
    }

    /// Makes a panic or a transient error fail the substream at once, so that no call is ever repeated.
    pub fn without_restarts(self) -> Self {
        Self { restarts: false, ..self }
    }

    /// Declares that a row transform without pages tells of a failed row itself, in a last column `error` of text.
    /// Such a row fails no call, but counts for [`max_errors`](crate::Call::max_errors), and no job records it.
    pub fn with_error_column(self) -> Self {
        Self { has_error_column: true, ..self }
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its kind.
    pub fn kind(&self) -> Kind {
        self.kind
    }

    /// What it does.
    pub fn description(&self) -> &str {
        &self.description
    }

    /// Its parameters, in the order of their declaration.
    pub fn params(&self) -> &[Param] {
        &self.params[..self.params.partition_point(|param| !param.is_setting())]
    }

    /// The settings that it reads.
    pub fn settings(&self) -> &[Param] {
        &self.params[self.params().len()..]
    }

    /// A scalar's or an aggregate's type, unless that depends on the call.
    pub fn return_type(&self) -> Option<&DataType> {
        self.return_type.as_ref()
    }

    /// Whether it has output after the end of its input.
    pub fn has_finalize(&self) -> bool {
        self.has_finalize
    }

    /// Whether it [changes something](Self::with_effects) outside the runtime.
    pub fn has_effects(&self) -> bool {
        self.has_effects
    }

    /// Whether it can answer in pages.
    pub fn has_resume(&self) -> bool {
        self.has_resume
    }

    /// Its [limit](Self::with_max_workers) on calls at once.
    pub fn max_workers(&self) -> Option<usize> {
        self.max_workers
    }

    /// Its [limit](Self::with_input_rows_per_call) on rows in a call.
    pub fn input_rows_per_call(&self) -> Option<usize> {
        self.input_rows_per_call
    }

    /// How it is called, such as `explode(n: Int64, page_size := 2048)`.
    pub fn signature(&self) -> String {
        let spelled =
            |named| self.params().iter().filter(move |param| param.is_named() == named).map(Param::to_string);
        let table = self.kind.takes_table().then(|| "TABLE".to_owned());
        format!("{}({})", self.name, list(spelled(false).chain(table).chain(spelled(true))))
    }
}

impl fmt::Debug for Function {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind, self.signature())
    }
}
