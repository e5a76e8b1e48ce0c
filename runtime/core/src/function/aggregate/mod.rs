//! Functions that give one value for each group of rows.

mod finalize;
mod fold;
mod groups;
mod kernel;
mod numbered;
mod spilled;

use std::future::ready;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::{DataType, Field};

pub(super) use self::fold::{Fold, Values};
pub use self::groups::Groups;
use crate::function::optional::{absent, is_written};
use crate::function::returns;
use crate::{Args, Bind, ColumnType, Context, Function, Result, State};

/// The groups in one batch of a result.
const GROUPS_PER_BATCH: usize = 8192;

/// A function that gives one value for each group of rows.
///
/// A group's rows may be spread over any number of states, which are merged in any order. The methods only
/// compute, so they are not async. Groups that outgrow the memory budget spill to disk.
///
/// ```
/// # use anabranch_core as anabranch;
/// use std::sync::Arc;
///
/// use anabranch::arrow::array::{ArrayRef, Int64Array, RecordBatch};
/// use anabranch::{Aggregate, Args, Column, Context, Function, Groups, Result};
///
/// #[derive(Args)]
/// struct BitOrArgs {
///     value: Column<i64>,
/// }
///
/// struct BitOr;
///
/// impl Aggregate for BitOr {
///     type Args = BitOrArgs;
///     type State = i64;
///     type Returns = i64;
///
///     fn update(&self, cx: &Context<BitOrArgs>, groups: &mut Groups<i64>, input: &RecordBatch) -> Result<()> {
///         for (row, value) in cx.args().value.of(input).iter().enumerate() {
///             if let Some(value) = value {
///                 *groups.state(row) |= value;
///             }
///         }
///         Ok(())
///     }
///
///     fn merge(&self, _: &Context<BitOrArgs>, bits: &mut i64, other: &i64) -> Result<()> {
///         *bits |= other;
///         Ok(())
///     }
///
///     fn finish(&self, _: &Context<BitOrArgs>, states: &[Option<&i64>]) -> Result<ArrayRef> {
///         Ok(Arc::new(states.iter().map(|bits| bits.copied()).collect::<Int64Array>()))
///     }
/// }
///
/// let bit_or = Function::aggregate("bit_or", BitOr);
/// ```
pub trait Aggregate: Send + Sync + 'static {
    /// Its columns and constants.
    type Args: Args;

    /// What it keeps for one group.
    type State: State;

    /// The type of its result, or [`Any`](crate::Any) if `bind` decides.
    type Returns: ColumnType;

    /// Checks a call, and gives the type of its result. It is optional, unless the function returns `Any`.
    fn bind(&self, bind: &mut Bind<Self::Args>) -> impl Future<Output = Result<DataType>> + Send {
        let _ = bind;
        absent()
    }

    /// Adds each row of a batch, null rows included, to the state of its group.
    fn update(
        &self,
        cx: &Context<Self::Args>,
        groups: &mut Groups<'_, Self::State>,
        input: &RecordBatch,
    ) -> Result<()>;

    /// Adds one state of a group to another.
    fn merge(&self, cx: &Context<Self::Args>, state: &mut Self::State, other: &Self::State) -> Result<()>;

    /// Gives a value for each group. One whose state `update` never asked for has `None`.
    fn finish(&self, cx: &Context<Self::Args>, states: &[Option<&Self::State>]) -> Result<ArrayRef>;

    /// About how many bytes a group's state has on the heap. A few are asked after every call, so it must be quick.
    ///
    /// It decides when groups spill. Without it they are taken to be as large as their snapshot.
    fn state_size(&self, state: &Self::State) -> usize {
        let _ = state;
        0
    }
}

impl Function {
    /// Declares an aggregate. Its output is the [group's columns](crate::Call::group_by) and `result`, sorted
    /// by the former.
    pub fn aggregate<F: Aggregate>(name: &str, handler: F) -> Self {
        returns::declare::<F::Returns>(Self::fold(name, Typed(handler)), has_bind::<F>())
    }
}

fn has_bind<F: Aggregate>() -> bool {
    is_written(|(handler, bind)| F::bind(handler, bind))
}

struct Typed<F>(F);

impl<F: Aggregate> Fold for Typed<F> {
    type Args = F::Args;
    type State = F::State;

    async fn bind(&self, bind: &mut Bind<F::Args>) -> Result<Field> {
        returns::field::<F::Returns>(if has_bind::<F>() { Some(self.0.bind(bind).await?) } else { None })
    }

    async fn update(
        &self,
        cx: &Context<F::Args>,
        mut groups: Groups<'_, F::State>,
        input: RecordBatch,
    ) -> Result<()> {
        self.0.update(cx, &mut groups, &input)
    }

    fn merge(&self, cx: &Context<F::Args>, state: &mut F::State, other: &F::State) -> Result<()> {
        self.0.merge(cx, state, other)
    }

    fn finish(self: &Arc<Self>, cx: &Context<F::Args>, states: &[Option<&F::State>]) -> Values {
        Box::pin(ready(self.0.finish(cx, states)))
    }

    fn state_size(&self, state: &F::State) -> usize {
        self.0.state_size(state)
    }
}
