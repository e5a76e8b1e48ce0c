//! The types that a field of an `Args` struct may have.

use std::ops::Deref;

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::{DataType, Float64Type, Int32Type, Int64Type};
use bytes::Bytes;
use chrono::{DateTime, NaiveDate, NaiveDateTime, NaiveTime, TimeDelta, Utc};

use super::row_value::type_of;
use super::{Column, ColumnType, Decimal, Nanos, Param, RowValue, Value, convert};
use crate::{Error, Result};

/// What a call gave for one parameter.
#[derive(Clone, Debug)]
pub struct Supplied {
    pub(crate) name: String,
    pub(crate) items: Vec<Item>,
}

#[derive(Clone, Debug)]
pub enum Item {
    Constant(Value),
    Column(usize),
}

/// A type that a field of `Args` may have.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be an argument of a function",
    note = "write `Column<T>` for an input column, or a constant such as `i64`, `f64` or `String`",
    note = "the `T` of a column is `Any` or a `RowValue`; any column may hold NULL, so leave out `Option`",
    note = "add `#[arg(skip)]` to a field that `bind` fills in; the documentation of `Args` lists all the types"
)]
pub trait Arg: Sized {
    /// The parameter that a field of this type and name declares.
    fn declare(name: &str) -> Param;

    /// Reads the items that were matched to that parameter.
    fn from_items(items: &[Item]) -> Result<Self>;
}

/// Reads one field, and names it if that fails.
pub fn read<T: Arg>(supplied: &Supplied) -> Result<T> {
    T::from_items(&supplied.items)
        .map_err(|error| error.reworded(|why| format!("argument `{}`: {why}", supplied.name)))
}

/// A type that a [`Value`] can be read as, and so a constant of [`Args`](crate::Args).
pub trait Constant: Sized {
    /// Whether a NULL is allowed.
    const NULLABLE: bool = false;

    /// The declared type, or `None` for any.
    fn data_type() -> Option<DataType>;

    /// Converts a value exactly, or refuses it.
    fn from_value(value: &Value) -> Result<Self>;
}

#[diagnostic::do_not_recommend]
impl<T: Constant> Arg for T {
    fn declare(name: &str) -> Param {
        Param::constant(name, T::data_type(), T::NULLABLE)
    }

    fn from_items(items: &[Item]) -> Result<Self> {
        match items {
            [Item::Constant(value)] => T::from_value(value),
            _ => Err(Error::failed("it was not matched to one constant")),
        }
    }
}

impl<T: ColumnType> Arg for Column<T> {
    fn declare(name: &str) -> Param {
        Param::column(name, T::data_type())
    }

    fn from_items(items: &[Item]) -> Result<Self> {
        match items {
            [Item::Column(index)] => Ok(Self::at(*index)),
            _ => Err(Error::failed("it was not matched to one column")),
        }
    }
}

/// The last positional parameter, repeated: constants, or [`Column`]s. It derefs to a slice.
///
/// A scalar or an aggregate needs at least one. Each `Column<Any>` or [`Value`] may have a type of its own.
#[derive(Debug)]
pub struct Varargs<T>(Vec<T>);

impl<T> Deref for Varargs<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.0
    }
}

impl<T: Arg> Arg for Varargs<T> {
    fn declare(name: &str) -> Param {
        T::declare(name).repeated()
    }

    fn from_items(items: &[Item]) -> Result<Self> {
        items.chunks(1).map(T::from_items).collect::<Result<_>>().map(Self)
    }
}

fn non_null(value: &Value, data_type: &DataType) -> Result<ArrayRef> {
    if value.is_null() {
        return Err(Error::invalid("it cannot be NULL"));
    }
    convert::constant(value, data_type).map(|converted| converted.0)
}

/// Unsigned types are declared as `Int64`, which is what SQL's and JSON's integers arrive as.
fn unsigned<T: TryFrom<i64>>(array: &ArrayRef) -> Result<T> {
    let number = array.as_primitive::<Int64Type>().value(0);
    let bound = if number < 0 { "must be >= 0" } else { "is too large" };
    T::try_from(number).map_err(|_| Error::invalid(format!("it {bound}, but is {number}")))
}

macro_rules! constants {
    ($($native:ty: $data_type:ident, |$array:ident| $read:expr;)*) => {$(
        impl Constant for $native {
            fn data_type() -> Option<DataType> {
                Some(DataType::$data_type)
            }

            fn from_value(value: &Value) -> Result<Self> {
                let $array = non_null(value, &DataType::$data_type)?;
                $read
            }
        }
    )*};
}

constants! {
    bool: Boolean, |array| Ok(array.as_boolean().value(0));
    i32: Int32, |array| Ok(array.as_primitive::<Int32Type>().value(0));
    i64: Int64, |array| Ok(array.as_primitive::<Int64Type>().value(0));
    u32: Int64, |array| unsigned(&array);
    u64: Int64, |array| unsigned(&array);
    usize: Int64, |array| unsigned(&array);
    f64: Float64, |array| Ok(array.as_primitive::<Float64Type>().value(0));
    String: Utf8, |array| Ok(array.as_string::<i32>().value(0).to_owned());
    Bytes: Binary, |array| Ok(Bytes::copy_from_slice(array.as_binary::<i32>().value(0)));
}

macro_rules! row_values {
    ($([$($generics:tt)*] $native:ty),*) => {$(
        impl<$($generics)*> Constant for $native where Self: RowValue {
            fn data_type() -> Option<DataType> {
                <Self as ColumnType>::data_type()
            }

            fn from_value(value: &Value) -> Result<Self> {
                Self::read_valid(Self::downcast(&non_null(value, &type_of::<Self>())?), 0)
            }
        }
    )*};
}

row_values!([] DateTime<Utc>, [] NaiveDateTime, [] NaiveDate, [] NaiveTime, [] TimeDelta);
row_values!([T] Nanos<T>, [const P: u8, const S: u8] Decimal<P, S>);

impl Constant for Value {
    fn data_type() -> Option<DataType> {
        None
    }

    fn from_value(value: &Value) -> Result<Self> {
        Ok(value.clone())
    }
}

impl<T: Constant> Constant for Option<T> {
    const NULLABLE: bool = true;

    fn data_type() -> Option<DataType> {
        T::data_type()
    }

    fn from_value(value: &Value) -> Result<Self> {
        (!value.is_null()).then(|| T::from_value(value)).transpose()
    }
}

impl<T: Constant> Constant for Vec<T> {
    fn data_type() -> Option<DataType> {
        T::data_type().map(|item| DataType::new_list(item, true))
    }

    fn from_value(value: &Value) -> Result<Self> {
        items(value)?.iter().map(T::from_value).collect()
    }
}

/// The items of a list.
pub(crate) fn items(list: &Value) -> Result<Vec<Value>> {
    let items = match list.data_type() {
        _ if list.is_null() => return Err(Error::invalid("it cannot be NULL")),
        DataType::List(_) => list.0.as_list::<i32>().value(0),
        DataType::LargeList(_) => list.0.as_list::<i64>().value(0),
        DataType::FixedSizeList(..) => list.0.as_fixed_size_list().value(0),
        other => return Err(Error::invalid(format!("expected a list, but got {other}"))),
    };
    Ok((0..items.len()).map(|row| Value(items.slice(row, 1))).collect())
}
