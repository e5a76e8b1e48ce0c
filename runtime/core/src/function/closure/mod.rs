//! Functions that are a closure over one row.
//!
//! Each trait here has two bounds on the closure: the first lets the compiler infer its types, and the second lets it borrow.

mod awaiting;
mod cells;
mod iterating;
mod outcome;

use std::marker::PhantomData;

use arrow::array::{ArrayRef, RecordBatch};

pub use self::awaiting::AsyncRowFn;
use self::cells::{Callable, Cells};
pub use self::iterating::IterRowFn;
use self::outcome::Outcome;
use crate::{ColumnType, Context, Function, Param, Result, RowValue, ScalarFunction};

impl Function {
    /// Declares a scalar from a closure that takes one row. `params` names its parameters.
    ///
    /// It takes up to six of `&str`, `&[u8]` and any [`RowValue`], and returns a `RowValue`. A NULL gives NULL without
    /// a call, unless the parameter is an `Option`. A returned `None` is NULL, and a returned `Err` fails its row. A list of
    /// integers is returned as a `Box<[T]>`, because a `Vec` of them is taken for bytes.
    ///
    /// ```
    /// # use anabranch_core as anabranch;
    /// use anabranch::Function;
    ///
    /// let shout = Function::from_fn("shout", ["text"], |text: &str| text.to_uppercase());
    /// let parse = Function::from_fn("parse", ["text"], |text: &str| text.parse::<i64>());
    /// let or_zero = Function::from_fn("or_zero", ["n"], |n: Option<i64>| n.unwrap_or(0));
    /// ```
    pub fn from_fn<F: RowFn<M, N>, M: 'static, const N: usize>(
        name: &str,
        params: [&str; N],
        closure: F,
    ) -> Self {
        Self::scalar(name, Closure(closure, PhantomData)).taking(F::params(params), F::TAKES_NULLS)
    }

    fn taking(mut self, params: Vec<Param>, takes_nulls: bool) -> Self {
        self.params = params.into();
        if takes_nulls { self.with_null_handling() } else { self }
    }
}

/// A closure of `N` parameters that [`Function::from_fn`] takes. `M` only tells the implementations apart.
///
/// It is not for implementing by hand.
#[diagnostic::on_unimplemented(
    message = "this closure cannot be a scalar function of {N} parameter(s)",
    note = "annotate each parameter with one of the types that `Function::from_fn` lists, and return one"
)]
pub trait RowFn<M, const N: usize>: Send + Sync + 'static {
    #[doc(hidden)]
    type Returns: ColumnType;

    #[doc(hidden)]
    const TAKES_NULLS: bool;

    #[doc(hidden)]
    fn params(names: [&str; N]) -> Vec<Param>;

    #[doc(hidden)]
    fn apply(&self, cx: &Context<()>, input: &RecordBatch) -> Result<ArrayRef>;
}

impl<F, P: Cells<N>, R: Outcome, const N: usize> RowFn<fn(P) -> R, N> for F
where
    F: Callable<P, N, Out = R> + Send + Sync + 'static,
    for<'f, 'a> &'f F: Callable<P::Row<'a>, N, Out = R>,
{
    type Returns = R::Plain;

    const TAKES_NULLS: bool = P::TAKES_NULLS;

    fn params(names: [&str; N]) -> Vec<Param> {
        P::params(names)
    }

    fn apply(&self, cx: &Context<()>, input: &RecordBatch) -> Result<ArrayRef> {
        let (read, mut failure) = (P::reader(input), None);
        let answer = |row| read(row)?.map(|cells| <&F>::call_with(self, cells)).into_plain();
        let values = R::Plain::array((0..input.num_rows()).map(|row| {
            if failure.is_some() {
                return None;
            }
            answer(row).map_err(|error| failure = cx.fail_row(row, error).err()).ok()?
        }));
        failure.map_or(values, Err)
    }
}

struct Closure<F, M, const N: usize>(F, PhantomData<fn() -> M>);

impl<F: RowFn<M, N>, M: 'static, const N: usize> ScalarFunction for Closure<F, M, N> {
    type Args = ();
    type Returns = F::Returns;

    async fn call(&self, cx: &Context<()>, input: RecordBatch) -> Result<ArrayRef> {
        self.0.apply(cx, &input)
    }
}
