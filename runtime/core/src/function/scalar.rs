//! Functions that give one value for each row.

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::{DataType, Schema};

use super::kernel::{Action, Kernel};
use super::optional::{absent, is_written};
use super::returns;
use crate::{Args, Bind, ColumnType, Context, Error, Function, Kind, Output, Result};

/// A function that gives one value for each row, a whole column at a time.
///
/// For one that works row by row, [`Function::from_fn`] takes a closure.
///
/// ```
/// # use anabranch_core as anabranch;
/// use anabranch::arrow::array::{ArrayRef, Int64Array, RecordBatch};
/// use anabranch::arrow::compute::kernels::numeric::mul;
/// use anabranch::{Args, Column, Context, Function, Result, ScalarFunction};
///
/// #[derive(Args)]
/// struct ScaleArgs {
///     value: Column<i64>,
///     factor: i64,
/// }
///
/// struct Scale;
///
/// impl ScalarFunction for Scale {
///     type Args = ScaleArgs;
///     type Returns = i64;
///
///     async fn call(&self, cx: &Context<ScaleArgs>, input: RecordBatch) -> Result<ArrayRef> {
///         let ScaleArgs { value, factor } = cx.args();
///         Ok(mul(value.of(&input), &Int64Array::new_scalar(*factor))?)
///     }
/// }
///
/// let scale = Function::scalar("scale", Scale);
/// ```
pub trait ScalarFunction: Send + Sync + 'static {
    /// Its columns and constants.
    type Args: Args;

    /// The type of its result, or [`Any`](crate::Any) if `bind` decides.
    type Returns: ColumnType;

    /// Checks a call, and gives the type of its result. It is optional, unless the function returns `Any`.
    fn bind(&self, bind: &mut Bind<Self::Args>) -> impl Future<Output = Result<DataType>> + Send {
        let _ = bind;
        absent()
    }

    /// Computes a value for every row of `input`, null rows included.
    fn call(
        &self,
        cx: &Context<Self::Args>,
        input: RecordBatch,
    ) -> impl Future<Output = Result<ArrayRef>> + Send;
}

impl Function {
    /// Declares a scalar. Its output is one column, `result`.
    pub fn scalar<F: ScalarFunction>(name: &str, handler: F) -> Self {
        returns::declare::<F::Returns>(Self::new(name, Kind::Scalar, ScalarKernel(handler)), has_bind::<F>())
    }
}

fn has_bind<F: ScalarFunction>() -> bool {
    is_written(|(handler, bind)| F::bind(handler, bind))
}

struct ScalarKernel<F>(F);

impl<F: ScalarFunction> Kernel for ScalarKernel<F> {
    type Args = F::Args;
    type State = ();

    async fn bind(&self, bind: &mut Bind<F::Args>) -> Result<Schema> {
        let bound = if has_bind::<F>() { Some(self.0.bind(bind).await?) } else { None };
        Ok(Schema::new(vec![returns::field::<F::Returns>(bound)?]))
    }

    async fn call(&self, cx: &Context<F::Args>, (): &mut (), action: Action) -> Result<Output> {
        let Action::Process(input) = action else { return Err(action.unsupported()) };
        let rows = input.num_rows();
        let result = self.0.call(cx, input).await?;
        if result.len() != rows {
            return Err(Error::invalid_output(format!("it returned {} rows for {rows}", result.len())));
        }
        cx.batch([result]).map(Output::new)
    }
}
