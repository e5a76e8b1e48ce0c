//! Scalars that are a plain closure over one row.

use std::marker::PhantomData;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, RecordBatch};

use crate::{ColumnType, Context, Error, Function, Param, Result, ScalarFunction};

impl Function {
    /// Declares a scalar from a closure that takes one row. `params` names its parameters.
    ///
    /// It takes up to six of `bool`, `i32`, `i64`, `u32`, `u64`, `f32`, `f64`, `&str` and `&[u8]`, and returns
    /// one of those, with `String` and `Vec<u8>` for the last two. A NULL gives NULL without a call, unless the
    /// parameter is an `Option`. A returned `None` is NULL, and a returned `Err` fails its row.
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
        let mut function = Self::scalar(name, Closure(closure, PhantomData));
        function.params = F::params(params).into();
        if F::TAKES_NULLS { function.with_null_handling() } else { function }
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

struct Closure<F, M, const N: usize>(F, PhantomData<fn() -> M>);

impl<F: RowFn<M, N>, M: 'static, const N: usize> ScalarFunction for Closure<F, M, N> {
    type Args = ();
    type Returns = F::Returns;

    async fn call(&self, cx: &Context<()>, input: RecordBatch) -> Result<ArrayRef> {
        self.0.apply(cx, &input)
    }
}

/// A parameter of a closure.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be a parameter of a scalar closure",
    note = "use `bool`, `i32`, `i64`, `u32`, `u64`, `f32`, `f64`, `&str` or `&[u8]`, or an `Option` of one"
)]
pub trait Cell {
    const NULLABLE: bool = false;

    type Column: ColumnType;
    /// The same type, borrowing from an array.
    type Borrowed<'a>;

    /// `None` makes the row's result NULL.
    fn read(array: &<Self::Column as ColumnType>::Array, row: usize) -> Option<Self::Borrowed<'_>>;
}

/// The result of a closure.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be the result of a scalar closure",
    note = "return `bool`, `i32`, `i64`, `u32`, `u64`, `f32`, `f64`, `String` or `Vec<u8>`, \
            perhaps in an `Option` or a `Result`; for other types, implement `ScalarFunction`"
)]
pub trait Outcome {
    type Plain: ColumnType<Array: Array + FromIterator<Option<Self::Plain>> + 'static>;

    fn into_plain(self) -> Result<Option<Self::Plain>>;
}

macro_rules! plain_types {
    ($($cell:ty, $borrowed:ty, $owned:ty;)*) => {$(
        impl Cell for $cell {
            type Column = $owned;
            type Borrowed<'a> = $borrowed;

            fn read(array: &<$owned as ColumnType>::Array, row: usize) -> Option<Self::Borrowed<'_>> {
                array.is_valid(row).then(|| array.value(row))
            }
        }

        impl Outcome for $owned {
            type Plain = Self;

            fn into_plain(self) -> Result<Option<Self>> {
                Ok(Some(self))
            }
        }
    )*};
}

plain_types! {
    bool, bool, bool;
    i32, i32, i32;
    i64, i64, i64;
    u32, u32, u32;
    u64, u64, u64;
    f32, f32, f32;
    f64, f64, f64;
    &str, &'a str, String;
    &[u8], &'a [u8], Vec<u8>;
}

impl<T: Cell> Cell for Option<T> {
    const NULLABLE: bool = true;

    type Column = T::Column;
    type Borrowed<'a> = Option<T::Borrowed<'a>>;

    fn read(array: &<T::Column as ColumnType>::Array, row: usize) -> Option<Self::Borrowed<'_>> {
        Some(T::read(array, row))
    }
}

impl<T: Outcome> Outcome for Option<T> {
    type Plain = T::Plain;

    fn into_plain(self) -> Result<Option<T::Plain>> {
        self.map_or(Ok(None), T::into_plain)
    }
}

impl<T: Outcome, E: Into<Box<dyn std::error::Error + Send + Sync>>> Outcome for Result<T, E> {
    type Plain = T::Plain;

    /// An error of another type is taken to be about the row's data.
    fn into_plain(self) -> Result<Option<T::Plain>> {
        self.map_err(|error| Error::unboxed(error.into(), Error::invalid))?.into_plain()
    }
}

macro_rules! row_fn {
    ($count:literal: $($cell:ident $index:tt)*) => {
        // The first bound lets the compiler infer the types, and the second lets the closure borrow.
        impl<F, R: Outcome, $($cell: Cell),*> RowFn<fn($($cell),*) -> R, $count> for F
        where
            F: Fn($($cell),*) -> R + for<'a> Fn($($cell::Borrowed<'a>),*) -> R + Send + Sync + 'static,
        {
            type Returns = R::Plain;

            const TAKES_NULLS: bool = false $(|| $cell::NULLABLE)*;

            fn params(_names: [&str; $count]) -> Vec<Param> {
                vec![$(Param::column(_names[$index], $cell::Column::data_type())),*]
            }

            fn apply(&self, cx: &Context<()>, input: &RecordBatch) -> Result<ArrayRef> {
                fn call<$($cell,)* R>(closure: impl Fn($($cell),*) -> R, _row: ($($cell,)*)) -> R {
                    closure($(_row.$index),*)
                }
                let _columns = ($($cell::Column::downcast(input.column($index)),)*);
                let outcome = |_row| Some(call::<$($cell::Borrowed<'_>,)* R>(self, ($($cell::read(_columns.$index, _row)?,)*)));
                let results = (0..input.num_rows()).map(|row| {
                    outcome(row).into_plain().or_else(|error| cx.fail_row(row, error).map(|()| None))
                });
                Ok(Arc::new(results.collect::<Result<<R::Plain as ColumnType>::Array>>()?))
            }
        }
    };
}

row_fn!(0:);
row_fn!(1: A 0);
row_fn!(2: A 0 B 1);
row_fn!(3: A 0 B 1 C 2);
row_fn!(4: A 0 B 1 C 2 D 3);
row_fn!(5: A 0 B 1 C 2 D 3 E 4);
row_fn!(6: A 0 B 1 C 2 D 3 E 4 G 5);
