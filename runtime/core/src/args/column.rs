//! Parameters that are input columns.

use std::fmt;
use std::marker::PhantomData;

use arrow::array::{self, AsArray, RecordBatch};
use arrow::datatypes::DataType;

use super::row_value::{RowValue, read};
use crate::Result;

/// A parameter that is an input column. Callers' columns bind to these by position.
///
/// A column of a related type (a narrower integer, a dictionary, a string view) is converted first.
pub struct Column<T> {
    index: usize,
    of: PhantomData<fn() -> T>,
}

impl<T: ColumnType> Column<T> {
    pub(super) fn at(index: usize) -> Self {
        Self { index, of: PhantomData }
    }

    /// This column of an input batch.
    ///
    /// # Panics
    /// If `input` is not a batch that the runtime passed to this function.
    pub fn of<'a>(&self, input: &'a RecordBatch) -> &'a T::Array {
        T::downcast(input.column(self.index))
    }

    /// Its place in the input schema, where `bind` finds the type of a `Column<Any>`.
    pub fn index(&self) -> usize {
        self.index
    }
}

impl<T: RowValue> Column<T> {
    /// This column's values, with `None` for NULL. One that `T` cannot hold, such as an infinite date, is an error.
    ///
    /// # Panics
    /// As [`of`](Self::of) does.
    pub fn values<'a>(
        &self,
        input: &'a RecordBatch,
    ) -> impl ExactSizeIterator<Item = Result<Option<T>>> + use<'a, T> {
        let array = self.of(input);
        (0..input.num_rows()).map(move |row| read(array, row))
    }
}

impl<T> fmt::Debug for Column<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Column({})", self.index)
    }
}

/// A Rust type that stands for an Arrow type, in [`Column<T>`] and as the result of a scalar.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not the type of a column",
    note = "any column may hold NULL, so leave out `Option`; for `&str` write `String`, and for `usize` and small integers `i64`",
    note = "add `#[derive(RowValue)]` to a struct of your own, or write `Any` to take any type"
)]
pub trait ColumnType: 'static {
    /// The array that holds it.
    type Array;

    /// The Arrow type, or `None` for any.
    fn data_type() -> Option<DataType>;

    /// Views an array that has this type.
    fn downcast(array: &array::ArrayRef) -> &Self::Array;
}

/// Whatever type the caller brings.
#[derive(Debug)]
pub enum Any {}

impl ColumnType for Any {
    type Array = array::ArrayRef;

    fn data_type() -> Option<DataType> {
        None
    }

    fn downcast(array: &array::ArrayRef) -> &Self::Array {
        array
    }
}

macro_rules! column_types {
    ($($native:ty => $array:ident, $data_type:ident, $view:ident;)*) => {$(
        impl ColumnType for $native {
            type Array = array::$array;

            fn data_type() -> Option<DataType> {
                Some(DataType::$data_type)
            }

            fn downcast(array: &array::ArrayRef) -> &Self::Array {
                array.$view()
            }
        }
    )*};
}

column_types! {
    bool => BooleanArray, Boolean, as_boolean;
    i32 => Int32Array, Int32, as_primitive;
    i64 => Int64Array, Int64, as_primitive;
    u32 => UInt32Array, UInt32, as_primitive;
    u64 => UInt64Array, UInt64, as_primitive;
    f32 => Float32Array, Float32, as_primitive;
    f64 => Float64Array, Float64, as_primitive;
    String => StringArray, Utf8, as_string;
    Vec<u8> => BinaryArray, Binary, as_binary;
}
