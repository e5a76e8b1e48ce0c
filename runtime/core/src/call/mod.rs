//! What a caller asks for.

mod attach;
mod hints;
mod request;
mod row_errors;
mod secret;
mod stored;

use std::sync::Arc;
use std::time::Duration;

use anabranch_filter::Filter;

pub use self::attach::{Attach, AttachOptions, TableName};
pub(crate) use self::attach::{TableTerms, schema_changed};
pub use self::hints::{At, CopyFile, OrderBy, Sample};
pub use self::request::{Columns, Paging, Request};
pub use self::row_errors::{MaxErrors, OnError};
pub(crate) use self::secret::Secrets;
pub use self::secret::{Secret, SecretKey, SecretLookup, SecretType};
use crate::Value;

/// A function's name, its arguments, and how the caller wants the answer.
///
/// ```
/// # use anabranch_core as anabranch;
/// use anabranch::Call;
/// use anabranch::filter::col;
///
/// let call = Call::new("sequence").arg("count", 1000).filter(col("n").ge(990));
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Call {
    pub(crate) request: Arc<Request>,
    pub(crate) secrets: Secrets,
    pub(crate) principal: String,
    pub(crate) ephemeral: bool,
}

impl Call {
    /// A call to the function of this name.
    pub fn new(function: impl Into<String>) -> Self {
        Self::of(Arc::new(Request { function: function.into(), ..Request::default() }))
    }

    /// A scan of a table, in the catalog that [`attach`](Self::attach) names, or else in the one that has every function.
    pub fn table(schema: impl Into<String>, name: impl Into<String>) -> Self {
        let table = TableName { schema: schema.into(), name: name.into(), fingerprint: None };
        Self::new(format!("{}.{}", table.schema, table.name)).edit(|request| request.table = Some(table))
    }

    pub(crate) fn of(request: Arc<Request>) -> Self {
        Self { request, secrets: Secrets::default(), principal: String::new(), ephemeral: false }
    }

    /// Passes a constant by its declared name. It is converted to the declared type exactly, or refused.
    pub fn arg(self, name: impl Into<String>, value: impl Into<Value>) -> Self {
        self.edit(|request| request.arguments.push((Some(name.into()), value.into())))
    }

    /// Passes the next positional constant.
    pub fn positional(self, value: impl Into<Value>) -> Self {
        self.edit(|request| request.arguments.push((None, value.into())))
    }

    /// Passes a setting. The function need not use it, but one of the runtime's functions must.
    pub fn setting(self, name: impl Into<String>, value: impl Into<Value>) -> Self {
        self.edit(|request| request.settings.push((name.into(), value.into())))
    }

    /// Makes the call through a catalog, whose options the function can then [read](crate::Bind::attach_options).
    pub fn attach(self, attach: Attach) -> Self {
        self.edit(|request| request.attach = Some(attach))
    }

    /// Refuses a [table's](Self::table) scan with `schema_changed`, unless the table still has this
    /// [fingerprint](crate::catalog::Table::fingerprint).
    pub fn fingerprint(self, listed: impl Into<String>) -> Self {
        self.edit(|request| {
            request.table.as_mut().map_or((), |table| table.fingerprint = Some(listed.into()))
        })
    }

    /// Lends a secret. It is never stored, so an execution that is [found](crate::Runtime::execution) again
    /// needs it [again](crate::Execution::with_secrets).
    pub fn secret(mut self, secret: Secret) -> Self {
        self.secrets = self.secrets.and([secret]);
        self
    }

    /// Asks for these output columns only, in this order.
    pub fn columns(self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.edit(|request| {
            request.columns = Some(Columns::Named(names.into_iter().map(Into::into).collect()))
        })
    }

    /// The same, by their places in the output schema.
    pub fn columns_at(self, indices: impl IntoIterator<Item = usize>) -> Self {
        self.edit(|request| request.columns = Some(Columns::At(indices.into_iter().collect())))
    }

    /// Keeps only the output rows that pass, in place of any earlier filter. It may use columns that are not
    /// asked for. [Deltas](crate::Input::Filters) need a filter to start from, if only an empty one.
    pub fn filter(self, filter: impl Into<Filter>) -> Self {
        self.edit(|request| request.filter = Some(filter.into()))
    }

    /// Names the input columns that an aggregate groups by. The other columns are its arguments, by position.
    /// Intervals, half floats and nested floats are refused, because equal ones can differ in their bytes.
    pub fn group_by(self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.edit(|request| request.group_by = names.into_iter().map(Into::into).collect())
    }

    /// Tells the function how the caller will sort. The runtime sorts nothing.
    pub fn order_by(self, order: OrderBy) -> Self {
        self.edit(|request| request.order_by = Some(order))
    }

    /// Asks for a sample. A function that cannot take one refuses the call.
    pub fn sample(self, sample: Sample) -> Self {
        self.edit(|request| request.sample = Some(sample))
    }

    /// Asks for a point in the source's history. A function that has none refuses the call.
    pub fn at(self, at: At) -> Self {
        self.edit(|request| request.at = Some(at))
    }

    /// Calls the function as the format of a COPY statement.
    pub fn copy(self, copy: CopyFile) -> Self {
        self.edit(|request| request.copy = Some(copy))
    }

    /// Adds a last column, `parent_row`, to a row transform's output: the number of the input row that each
    /// row came from, counted from 0 across the substream.
    pub fn parent_row(self, wanted: bool) -> Self {
        self.edit(|request| request.parent_row = wanted)
    }

    /// Lowers the number of handler calls that this execution runs at once.
    pub fn max_workers(self, limit: usize) -> Self {
        self.edit(|request| request.max_workers = Some(limit))
    }

    /// Lowers how long each handler call may take. It cannot raise the function's deadline, or the runtime's.
    pub fn deadline(self, deadline: Duration) -> Self {
        self.edit(|request| request.deadline = Some(deadline))
    }

    /// Records each row's answer under this name, and reuses those that are recorded, so that a call which is made
    /// again pays only for the rest. It is for a scalar or a row transform, on a store that outlives the process.
    ///
    /// An answer is found by the principal, the job, the function, its [state version](crate::Function::with_state_version),
    /// the constants, the attach options and the row's values. So equal rows share one. Failures are not recorded.
    pub fn job(self, name: impl Into<String>) -> Self {
        self.edit(|request| request.job = Some(name.into()))
    }

    /// Says what becomes of a row that fails in a scalar or a row transform.
    pub fn on_error(self, on_error: OnError) -> Self {
        self.edit(|request| request.on_error = on_error)
    }

    /// Fails the call with `too_many_errors` once more rows have failed than this.
    pub fn max_errors(self, most: MaxErrors) -> Self {
        self.edit(|request| request.max_errors = Some(most))
    }

    /// Chooses how pages are delivered.
    pub fn paging(self, paging: Paging) -> Self {
        self.edit(|request| request.paging = paging)
    }

    /// Names who is calling. Only they can find the execution again.
    pub fn principal(mut self, principal: impl Into<String>) -> Self {
        self.principal = principal.into();
        self
    }

    /// Keeps an [opened](crate::Runtime::open) execution out of the store. It then ends with its last handle,
    /// and can be finalized once.
    pub fn ephemeral(mut self) -> Self {
        self.ephemeral = true;
        self
    }

    /// The function's name.
    pub fn function(&self) -> &str {
        &self.request.function
    }

    /// The secrets that it lends.
    pub fn secrets(&self) -> &[Secret] {
        self.secrets.all()
    }

    pub(crate) fn edit(mut self, edit: impl FnOnce(&mut Request)) -> Self {
        edit(Arc::make_mut(&mut self.request));
        self
    }
}
