//! Functions that need all of their input before they answer.

use std::future::ready;

use arrow::array::RecordBatch;
use arrow::datatypes::Schema;

use super::kernel::{Action, Kernel};
use crate::{Args, Batches, Bind, Context, Function, Kind, Output, Result, State, States};

/// A function that answers only at finalize, which sees all the input under every client.
///
/// Each substream folds its batches into a state, and may keep batches in its [`Spool`]. A call that fails is
/// undone in both.
///
/// ```
/// # use anabranch_core as anabranch;
/// use anabranch::arrow::array::RecordBatch;
/// use anabranch::{Batches, Buffering, Context, Function, Result, Spool, States};
///
/// /// Gives its input back, but only once all of it has arrived.
/// struct Barrier;
///
/// impl Buffering for Barrier {
///     type Args = ();
///     type State = ();
///
///     async fn process(&self, _: &Context<()>, _: &mut (), spool: &mut Spool, input: RecordBatch) -> Result<()> {
///         spool.append(input);
///         Ok(())
///     }
///
///     async fn finalize(&self, _: &Context<()>, states: States<()>) -> Result<Batches> {
///         Ok(states.spool())
///     }
/// }
///
/// let barrier = Function::buffering("barrier", Barrier);
/// ```
pub trait Buffering: Send + Sync + 'static {
    /// Its constants. The table itself is not among them.
    type Args: Args;

    /// What one substream keeps, beside its spool.
    type State: State;

    /// Checks a call, and gives the schema of its output: by default, the input's.
    fn bind(&self, bind: &mut Bind<Self::Args>) -> impl Future<Output = Result<Schema>> + Send {
        ready(Ok(Schema::clone(bind.input_schema())))
    }

    /// Takes in a batch.
    fn process(
        &self,
        cx: &Context<Self::Args>,
        state: &mut Self::State,
        spool: &mut Spool,
        input: RecordBatch,
    ) -> impl Future<Output = Result<()>> + Send;

    /// Gives the result. It may run more than once, so its effects must be idempotent.
    fn finalize(
        &self,
        cx: &Context<Self::Args>,
        states: States<Self::State>,
    ) -> impl Future<Output = Result<Batches>> + Send;

    /// About how many bytes of memory a state takes. It is asked after every call, so it must be quick.
    ///
    /// Without it a state is taken to be as large as its snapshot, which for a hash map is several times too little.
    fn state_size(&self, state: &Self::State) -> usize {
        let _ = state;
        0
    }
}

/// Where a substream keeps batches for finalize, which reads them with [`States::spool`].
///
/// It spills to disk, so it can be far larger than memory, and it is committed together with the state.
#[derive(Debug)]
pub struct Spool(Vec<RecordBatch>);

impl Spool {
    /// Keeps a batch, of any schema.
    pub fn append(&mut self, batch: RecordBatch) {
        self.0.push(batch);
    }
}

impl Function {
    /// Declares a buffering function.
    pub fn buffering<F: Buffering>(name: &str, handler: F) -> Self {
        let mut function = Self::new(name, Kind::Buffering, BufferingKernel(handler));
        function.has_finalize = true;
        function
    }
}

struct BufferingKernel<F>(F);

impl<F: Buffering> Kernel for BufferingKernel<F> {
    type Args = F::Args;
    type State = F::State;

    async fn bind(&self, bind: &mut Bind<F::Args>) -> Result<Schema> {
        self.0.bind(bind).await
    }

    async fn call(&self, cx: &Context<F::Args>, state: &mut F::State, action: Action) -> Result<Output> {
        let Action::Process(input) = action else { return Err(action.unsupported()) };
        let mut spool = Spool(Vec::new());
        self.0.process(cx, state, &mut spool, input).await?;
        Ok(Output { spooled: spool.0, ..Output::empty() })
    }

    async fn finalize(&self, cx: &Context<F::Args>, states: States<F::State>) -> Result<Batches> {
        self.0.finalize(cx, states).await
    }

    fn state_size(&self, state: &F::State) -> usize {
        self.0.state_size(state)
    }
}
