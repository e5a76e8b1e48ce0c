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
    /// a call, unless the parameter is an `Option`. A returned `None` is NULL, and a returned `Err` fails its row. A list
    /// is returned as a `Box<[T]>`, because a returned `Vec` is always bytes.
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

/// A program may have spelled out `M`, so it stays the type of the closure as a function.
macro_rules! row_fn {
    ($count:literal: $($cell:ident)*) => {
        impl<F, R: Outcome, $($cell),*> RowFn<fn($($cell),*) -> R, $count> for F
        where
            ($($cell,)*): Cells<$count>,
            F: Callable<($($cell,)*), $count, Out = R> + Send + Sync + 'static,
            for<'f, 'a> &'f F: Callable<<($($cell,)*) as Cells<$count>>::Row<'a>, $count, Out = R>,
        {
            type Returns = R::Plain;

            const TAKES_NULLS: bool = <($($cell,)*)>::TAKES_NULLS;

            fn params(names: [&str; $count]) -> Vec<Param> {
                <($($cell,)*)>::params(names)
            }

            fn apply(&self, cx: &Context<()>, input: &RecordBatch) -> Result<ArrayRef> {
                let read = <($($cell,)*)>::reader(input);
                each_row::<R>(cx, input, |row| Ok(read(row)?.map(|cells| <&F>::call_with(self, cells))))
            }
        }
    };
}

row_fn!(0:);
row_fn!(1: A);
row_fn!(2: A B);
row_fn!(3: A B C);
row_fn!(4: A B C D);
row_fn!(5: A B C D E);
row_fn!(6: A B C D E G);

fn each_row<R: Outcome>(
    cx: &Context<()>,
    input: &RecordBatch,
    call: impl Fn(usize) -> Result<Option<R>>,
) -> Result<ArrayRef> {
    let mut failure = None;
    let values = R::Plain::array((0..input.num_rows()).map(|row| {
        if failure.is_some() {
            return None;
        }
        call(row)
            .and_then(Outcome::into_plain)
            .map_err(|error| failure = cx.fail_row(row, error).err())
            .ok()?
    }));
    failure.map_or(values, Err)
}

struct Closure<F, M, const N: usize>(F, PhantomData<fn() -> M>);

impl<F: RowFn<M, N>, M: 'static, const N: usize> ScalarFunction for Closure<F, M, N> {
    type Args = ();
    type Returns = F::Returns;

    async fn call(&self, cx: &Context<()>, input: RecordBatch) -> Result<ArrayRef> {
        self.0.apply(cx, &input)
    }
}
