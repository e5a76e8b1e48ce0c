//! How a closure gets the values of a row.

use arrow::array::{Array, RecordBatch};

use crate::args::row_value::read;
use crate::{ColumnType, Param, Result, RowValue};

/// A parameter of a closure.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be a parameter of a closure",
    note = "take `&str`, `&[u8]` or a `RowValue`, such as `i64`, `Vec<String>` or `DateTime<Utc>`, or an `Option` of one",
    note = "add `#[derive(RowValue)]` to a struct of your own, and take it by value"
)]
pub trait Cell {
    const NULLABLE: bool = false;

    type Column: ColumnType;
    /// The same type, borrowing from an array.
    type Borrowed<'a>: Send;

    /// `None` makes the row's result NULL.
    fn read(array: &<Self::Column as ColumnType>::Array, row: usize) -> Result<Option<Self::Borrowed<'_>>>;
}

#[diagnostic::do_not_recommend]
impl<T: RowValue> Cell for T {
    type Column = T;
    type Borrowed<'a> = T;

    fn read(array: &T::Array, row: usize) -> Result<Option<T>> {
        read(array, row)
    }
}

macro_rules! borrowed {
    ($($unsized:ty: $owned:ty),*) => {$(
        impl Cell for &$unsized {
            type Column = $owned;
            type Borrowed<'a> = &'a $unsized;

            #[inline]
            fn read(array: &<$owned as ColumnType>::Array, row: usize) -> Result<Option<&$unsized>> {
                Ok(array.is_valid(row).then(|| array.value(row)))
            }
        }
    )*};
}

borrowed!(str: String, [u8]: Vec<u8>);

impl<T: Cell> Cell for Option<T> {
    const NULLABLE: bool = true;

    type Column = T::Column;
    type Borrowed<'a> = Option<T::Borrowed<'a>>;

    fn read(array: &<T::Column as ColumnType>::Array, row: usize) -> Result<Option<Self::Borrowed<'_>>> {
        T::read(array, row).map(Some)
    }
}

/// A closure's `N` parameters, as a tuple.
pub trait Cells<const N: usize> {
    const TAKES_NULLS: bool;

    type Row<'a>: Send;

    fn params(names: [&str; N]) -> Vec<Param>;

    /// Reads rows by their number. `None` is a row that the closure is not called for.
    fn reader<'a>(input: &'a RecordBatch) -> impl Fn(usize) -> Result<Option<Self::Row<'a>>>;
}

/// What can be called with a tuple of `N` arguments.
#[diagnostic::on_unimplemented(
    message = "this is not a closure of {N} parameter(s)",
    note = "name each of its parameters, of which it may have six, as in `[\"a\", \"b\"], |a: i64, b: &str| ...`"
)]
pub trait Callable<Row, const N: usize> {
    type Out;

    fn call_with(self, row: Row) -> Self::Out;
}

macro_rules! arity {
    ($count:literal: $($cell:ident $index:tt)*) => {
        impl<$($cell: Cell),*> Cells<$count> for ($($cell,)*) {
            const TAKES_NULLS: bool = false $(|| $cell::NULLABLE)*;

            type Row<'a> = ($($cell::Borrowed<'a>,)*);

            fn params(_names: [&str; $count]) -> Vec<Param> {
                vec![$(Param::column(_names[$index], $cell::Column::data_type())),*]
            }

            fn reader<'a>(_input: &'a RecordBatch) -> impl Fn(usize) -> Result<Option<Self::Row<'a>>> {
                let _columns = ($($cell::Column::downcast(_input.column($index)),)*);
                move |_row| {
                    Ok(Some(($(match $cell::read(_columns.$index, _row)? {
                        Some(cell) => cell,
                        None => return Ok(None),
                    },)*)))
                }
            }
        }

        impl<F: FnOnce($($cell),*) -> R, $($cell,)* R> Callable<($($cell,)*), $count> for F {
            type Out = R;

            fn call_with(self, _row: ($($cell,)*)) -> R {
                self($(_row.$index),*)
            }
        }
    };
}

arity!(0:);
arity!(1: A 0);
arity!(2: A 0 B 1);
arity!(3: A 0 B 1 C 2);
arity!(4: A 0 B 1 C 2 D 3);
arity!(5: A 0 B 1 C 2 D 3 E 4);
arity!(6: A 0 B 1 C 2 D 3 E 4 G 5);
