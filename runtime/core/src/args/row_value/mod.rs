//! Rust types for the value of one row, and how they are read from arrays and written to them.

mod decimal;
mod nested;
mod plain;
mod time;

use arrow::array::{Array, ArrayRef};
use arrow::datatypes::DataType;

pub use self::decimal::Decimal;
pub use self::nested::{NotVec, Slot, field, read_field, structs};
pub use self::time::Nanos;
use super::ColumnType;
use crate::Result;

/// A type for one row of a [`Column`](crate::Column), and for a [closure](crate::Function::from_fn)'s parameters and
/// result. Derive it for a struct. It is not for implementing by hand.
///
/// | Rust | Arrow |
/// |---|---|
/// | `bool`, `i32`, `i64`, `u32`, `u64`, `f32`, `f64` | The same |
/// | `String`, `Vec<u8>`, `[u8; N]` | `Utf8`, `Binary`, `FixedSizeBinary` |
/// | [`chrono`]'s `DateTime<Utc>`, `NaiveDateTime` | `Timestamp` in microseconds, with a zone and without |
/// | `NaiveDate`, `NaiveTime`, `TimeDelta` | `Date32`, and `Time64` and `Duration` in microseconds |
/// | [`Nanos<T>`] | Those that have a unit, in nanoseconds |
/// | [`Decimal<P, S>`] | `Decimal128` |
/// | `Vec<T>`, `Box<[T]>` | `List` |
/// | A struct that derives it | `Struct`, whose fields are found by name |
///
/// An item or a field that may be NULL is an `Option`. A value that would change on its way in or out fails its row.
///
/// ```
/// # use anabranch_core as anabranch;
/// use anabranch::chrono::NaiveDate;
/// use anabranch::{Decimal, RowValue};
///
/// #[derive(RowValue)]
/// struct Invoice {
///     #[field(rename = "dueOn")]
///     due_on: Option<NaiveDate>,
///     total: Decimal<18, 2>,
///     #[field(extension = "arrow.json")]
///     details: String,
/// }
/// ```
#[diagnostic::on_unimplemented(
    message = "`{Self}` has no Arrow type",
    note = "add `#[derive(RowValue)]` to a struct of your own; for `usize` and small integers, write `i64`",
    note = "the documentation of `RowValue` lists the types that have one"
)]
pub trait RowValue: ColumnType<Array: Array> + Send + Sized {
    /// Makes a column, in which `None` is NULL. A value that the Arrow type cannot hold exactly is refused.
    fn array(values: impl IntoIterator<Item = Option<Self>>) -> Result<ArrayRef>;

    /// Reads a row that is not NULL.
    #[doc(hidden)]
    fn read_valid(array: &Self::Array, row: usize) -> Result<Self>;
}

pub(crate) fn read<T: RowValue>(array: &T::Array, row: usize) -> Result<Option<T>> {
    array.is_valid(row).then(|| T::read_valid(array, row)).transpose()
}

/// Only [`Any`](crate::Any) has no type, and it is no `RowValue`.
pub(crate) fn type_of<T: RowValue>() -> DataType {
    T::data_type().unwrap_or(DataType::Null)
}
