//! Functions that are declared as data, and whose state is bytes: those of another language, or another process.

mod arguments;
mod fold;
mod kernel;

use std::num::NonZero;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::{DataType, Schema};
use bytes::Bytes;

pub use self::arguments::Arguments;
use self::fold::DynamicFold;
use self::kernel::DynamicKernel;
use crate::function::optional::absent;
use crate::{Batches, Bind, Context, Function, Kind, Output, Param, Result, States};

/// What a [`Dynamic`] function says in data, where a typed one has its types and methods.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Declaration {
    /// Its kind.
    pub kind: Kind,
    /// Its parameters and settings.
    pub params: Vec<Param>,
    /// A scalar's or an aggregate's type, unless `bind` decides.
    pub return_type: Option<DataType>,
    /// Whether a row transform or a table-in-out function answers in pages.
    pub has_resume: bool,
    /// Whether a table-in-out function has a finalize. A buffering function and an aggregate always have one.
    pub has_finalize: bool,
    /// How many rows it works on at once, if a call of more rows only takes longer. A [job](crate::Call::job) then
    /// keeps its calls short, with as few rows as that.
    pub rows_at_once: Option<NonZero<u32>>,
}

impl Declaration {
    /// With no declared type, no pages, and a finalize only if the kind has one.
    pub fn new(kind: Kind, params: impl IntoIterator<Item = Param>) -> Self {
        Self {
            kind,
            params: Vec::from_iter(params),
            return_type: None,
            has_resume: false,
            has_finalize: false,
            rows_at_once: None,
        }
    }
}

/// What a [`Dynamic`] handler is asked to do.
#[derive(Debug)]
#[non_exhaustive]
pub enum Step {
    /// Answers a batch.
    Process(RecordBatch),
    /// Gives the next page of an answer, or a scan's next batch. A piece ends with an output that has no
    /// [`more`](Output::with_more).
    Resume,
    /// Frees what an unfinished piece holds, as [`TableFunction::cancel`](crate::TableFunction::cancel) does.
    Cancel,
}

/// A function of any kind whose shape is known only at run time, and whose state may live elsewhere.
///
/// It is supervised like any other. The substream owns the state, as snapshots, so a handler is only a cache of it: after
/// a [transient](crate::Error::transient) failure the runtime drops the handler, restores another, and calls again. It
/// aborts a call, at its deadline or when its caller has gone, by dropping the call's future and then the handler.
///
/// ```
/// # use anabranch_core as anabranch;
/// use std::sync::Arc;
///
/// use anabranch::arrow::array::Int64Array;
/// use anabranch::arrow::datatypes::{DataType, Field, Schema};
/// use anabranch::bytes::Bytes;
/// use anabranch::{Arguments, Bind, Context, Declaration, Dynamic, Function, Kind, Output, Result, Step};
///
/// /// Answers each batch with the rows so far.
/// struct Count;
///
/// impl Dynamic for Count {
///     type Bound = ();
///     type Handler = i64;
///
///     async fn bind(&self, _: &mut Bind<Arguments>) -> Result<Schema> {
///         Ok(Schema::new(vec![Field::new("rows", DataType::Int64, false)]))
///     }
///
///     async fn restore(&self, _: &Context<Arguments>, snapshot: Bytes) -> Result<i64> {
///         Ok(snapshot.first_chunk().map_or(0, |bytes| i64::from_le_bytes(*bytes)))
///     }
///
///     async fn call(&self, cx: &Context<Arguments>, rows: &mut i64, step: Step) -> Result<Output> {
///         if let Step::Process(input) = step {
///             *rows += input.num_rows() as i64;
///         }
///         Ok(cx.batch([Arc::new(Int64Array::from(vec![*rows])) as _])?.into())
///     }
///
///     async fn snapshot(&self, _: &Context<Arguments>, rows: &mut i64) -> Result<Bytes> {
///         Ok(rows.to_le_bytes().to_vec().into())
///     }
/// }
///
/// let count = Function::dynamic("count", Declaration::new(Kind::TableInOut, []), Count);
/// ```
pub trait Dynamic: Send + Sync + 'static {
    /// What `bind` leaves in [`Arguments::bound`] for the later calls.
    type Bound: Default + Send + Sync + 'static;

    /// One substream's hold on its state. An aggregate has none.
    type Handler: Send + 'static;

    /// Checks a call, and gives the schema of its output. For a scalar or an aggregate that is one column.
    fn bind(&self, bind: &mut Bind<Arguments<Self::Bound>>) -> impl Future<Output = Result<Schema>> + Send;

    /// Makes a handler from a snapshot, which is empty for a substream that has seen nothing.
    fn restore(
        &self,
        cx: &Context<Arguments<Self::Bound>>,
        snapshot: Bytes,
    ) -> impl Future<Output = Result<Self::Handler>> + Send;

    /// Makes one call, under the rules of the function's kind.
    fn call(
        &self,
        cx: &Context<Arguments<Self::Bound>>,
        handler: &mut Self::Handler,
        step: Step,
    ) -> impl Future<Output = Result<Output>> + Send;

    /// Writes the state down. That is asked after each call while it is small, and otherwise ever more seldom.
    fn snapshot(
        &self,
        cx: &Context<Arguments<Self::Bound>>,
        handler: &mut Self::Handler,
    ) -> impl Future<Output = Result<Bytes>> + Send;

    /// Cuts a scan into pieces, each as the snapshot of a handler that is about to read it.
    fn plan(&self, cx: &Context<Arguments<Self::Bound>>) -> impl Future<Output = Result<Vec<Bytes>>> + Send {
        let _ = cx;
        absent()
    }

    /// Gives the last rows of a table-in-out or a buffering function, from the snapshot of each substream.
    fn finalize(
        &self,
        cx: &Context<Arguments<Self::Bound>>,
        snapshots: States<Bytes>,
    ) -> impl Future<Output = Result<Batches>> + Send {
        let _ = (cx, snapshots);
        absent()
    }

    /// Gives one state for each of an aggregate's `groups`, or `None` for no state: its states merged in order, and
    /// then updated with its rows. `places` says which of them each row of `input` belongs to.
    ///
    /// The runtime keeps a group as a list of states, and passes a large one again only once as much is behind it.
    fn update(
        &self,
        cx: &Context<Arguments<Self::Bound>>,
        groups: Vec<Vec<Bytes>>,
        places: Vec<u32>,
        input: RecordBatch,
    ) -> impl Future<Output = Result<Vec<Option<Bytes>>>> + Send {
        let _ = (cx, groups, places, input);
        absent()
    }

    /// Gives the value of each of an aggregate's groups, from its states, of which it may have none.
    fn finish(
        &self,
        cx: &Context<Arguments<Self::Bound>>,
        groups: Vec<Vec<Bytes>>,
    ) -> impl Future<Output = Result<ArrayRef>> + Send {
        let _ = (cx, groups);
        absent()
    }
}

impl Function {
    /// Declares a function whose shape is data.
    pub fn dynamic(name: &str, declaration: Declaration, handler: impl Dynamic) -> Self {
        let Declaration { kind, mut params, return_type, has_resume, has_finalize, rows_at_once } =
            declaration;
        let mut function = match kind {
            Kind::Aggregate => Self::fold(name, DynamicFold(Arc::new(handler))),
            _ => Self::new(name, kind, DynamicKernel { handler, kind }),
        };
        params.sort_by_key(Param::is_setting);
        function.params = params.into();
        (function.return_type, function.rows_at_once) = (return_type, rows_at_once);
        function.has_remote_state = kind != Kind::Aggregate;
        function.has_cancel = kind == Kind::Table;
        function.has_resume = has_resume && matches!(kind, Kind::RowTransform | Kind::TableInOut);
        function.has_finalize |= kind == Kind::Buffering || (has_finalize && kind == Kind::TableInOut);
        function
    }
}
