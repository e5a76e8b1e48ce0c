//! Functions that answer each batch of a table, and keep state across them.

use std::future::ready;

use arrow::array::RecordBatch;
use arrow::datatypes::Schema;

use super::kernel::{Action, Kernel};
use super::optional::{absent, is_written};
use crate::{Args, Batches, Bind, Context, Function, Kind, Output, Result, State, States};

/// A function that answers each batch of a table, and keeps a state for each substream.
///
/// A substream's calls come one at a time, in input order. If a call panics or fails
/// [transiently](crate::Error::transient), the state is put back and the call is made again. When the caller
/// goes away, the call's future is dropped.
///
/// ```
/// # use anabranch_core as anabranch;
/// use std::sync::Arc;
///
/// use anabranch::arrow::array::{RecordBatch, UInt64Array};
/// use anabranch::arrow::datatypes::{DataType, Field, Schema};
/// use anabranch::{Batches, Bind, Context, Function, Output, Result, States, TableInOut};
/// use anabranch::futures::TryStreamExt;
///
/// struct CountRows;
///
/// impl TableInOut for CountRows {
///     type Args = ();
///     type State = u64;
///
///     async fn bind(&self, _: &mut Bind<()>) -> Result<Schema> {
///         Ok(Schema::new(vec![Field::new("rows", DataType::UInt64, false)]))
///     }
///
///     async fn process(&self, _: &Context<()>, rows: &mut u64, input: RecordBatch) -> Result<Output> {
///         *rows += input.num_rows() as u64;
///         Ok(Output::empty())
///     }
///
///     async fn finalize(&self, cx: &Context<()>, states: States<u64>) -> Result<Batches> {
///         let total = states.try_collect::<Vec<_>>().await?.iter().sum();
///         Ok(cx.batch([Arc::new(UInt64Array::from_value(total, 1)) as _])?.into())
///     }
/// }
///
/// let count_rows = Function::table_in_out("count_rows", CountRows);
/// assert!(count_rows.has_finalize());
/// ```
pub trait TableInOut: Send + Sync + 'static {
    /// Its constants. The table itself is not among them.
    type Args: Args;

    /// What one substream keeps.
    type State: State;

    /// Checks a call, and gives the schema of its output: by default, the input's.
    fn bind(&self, bind: &mut Bind<Self::Args>) -> impl Future<Output = Result<Schema>> + Send {
        ready(Ok(Schema::clone(bind.input_schema())))
    }

    /// Answers a batch, or gives the first page of the answer.
    fn process(
        &self,
        cx: &Context<Self::Args>,
        state: &mut Self::State,
        input: RecordBatch,
    ) -> impl Future<Output = Result<Output>> + Send;

    /// Gives the next page after an output that said [`more`](Output::with_more).
    fn resume(
        &self,
        cx: &Context<Self::Args>,
        state: &mut Self::State,
    ) -> impl Future<Output = Result<Output>> + Send {
        let _ = (cx, state);
        absent()
    }

    /// Gives the last rows, from the states of an execution's substreams. It may run more than once.
    ///
    /// Some clients make each substream an execution of its own, and so get one partial result for each. A
    /// result that needs all the input belongs in a [`Buffering`](crate::Buffering) function.
    fn finalize(
        &self,
        cx: &Context<Self::Args>,
        states: States<Self::State>,
    ) -> impl Future<Output = Result<Batches>> + Send {
        let _ = (cx, states);
        absent()
    }

    /// About how many bytes of memory a state takes. It is asked after every call, so it must be quick.
    ///
    /// Without it a state is taken to be as large as its snapshot, which for a hash map is several times too little.
    fn state_size(&self, state: &Self::State) -> usize {
        let _ = state;
        0
    }
}

impl Function {
    /// Declares a table-in-out function.
    pub fn table_in_out<F: TableInOut>(name: &str, handler: F) -> Self {
        let mut function = Self::new(name, Kind::TableInOut, TableInOutKernel(handler));
        function.has_resume = is_written(|(handler, cx, state)| F::resume(handler, cx, state));
        function.has_finalize = is_written(|(handler, cx, states)| F::finalize(handler, cx, states));
        function
    }
}

struct TableInOutKernel<F>(F);

impl<F: TableInOut> Kernel for TableInOutKernel<F> {
    type Args = F::Args;
    type State = F::State;

    async fn bind(&self, bind: &mut Bind<F::Args>) -> Result<Schema> {
        self.0.bind(bind).await
    }

    async fn call(&self, cx: &Context<F::Args>, state: &mut F::State, action: Action) -> Result<Output> {
        match action {
            Action::Process(input) => self.0.process(cx, state, input).await,
            Action::Resume => self.0.resume(cx, state).await,
            _ => Err(action.unsupported()),
        }
    }

    async fn finalize(&self, cx: &Context<F::Args>, states: States<F::State>) -> Result<Batches> {
        self.0.finalize(cx, states).await
    }

    fn state_size(&self, state: &F::State) -> usize {
        self.0.state_size(state)
    }
}
