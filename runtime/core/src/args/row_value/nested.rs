//! Lists, and what the code of `#[derive(RowValue)]` calls for structs.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, ListArray, NullBufferBuilder, StructArray};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::{DataType, Field};

use super::{RowValue, read, type_of};
use crate::args::convert::EXTENSION_NAME;
use crate::{ColumnType, Error, Result};

/// An item of a list or a field of a struct: a [`RowValue`], or an `Option` of one.
#[diagnostic::on_unimplemented(
    message = "`{Self}` has no Arrow type, so it cannot be an item or a field",
    note = "add `#[derive(RowValue)]` to a struct of your own; for `&str` write `String`, and for `usize` and small integers `i64`"
)]
pub trait Slot: Send + Sized + 'static {
    /// The type without its `Option`.
    type Value: RowValue;

    /// Gives `None` for a NULL that it has no place for.
    fn fill(value: Option<Self::Value>) -> Option<Self>;

    /// Gives `None` for NULL.
    fn empty(slot: Self) -> Option<Self::Value>;
}

#[diagnostic::do_not_recommend]
impl<T: RowValue> Slot for T {
    type Value = T;

    fn fill(value: Option<T>) -> Option<T> {
        value
    }

    fn empty(slot: T) -> Option<T> {
        Some(slot)
    }
}

impl<T: RowValue> Slot for Option<T> {
    type Value = T;

    fn fill(value: Option<T>) -> Option<Self> {
        Some(value)
    }

    fn empty(slot: Self) -> Option<T> {
        slot
    }
}

/// Every [`RowValue`] that a closure returns as it is, but for the integers. A closure returns no `Vec` but `Vec<u8>`,
/// because programs rely on the compiler to infer that for `vec![0; n]` or a `Vec<_>`.
pub trait NotVec: RowValue {}

impl<T: Slot> NotVec for Box<[T]> {}

fn read_slot<T: Slot>(array: &ArrayRef, row: usize, what: impl FnOnce() -> String) -> Result<T> {
    let refusal = || Error::invalid(format!("{} is NULL, and its type is no `Option`", what()));
    T::fill(read(T::Value::downcast(array), row)?).ok_or_else(refusal)
}

fn lists<T: Slot>(values: impl Iterator<Item = Option<Vec<T>>>) -> Result<ArrayRef> {
    let (mut items, mut offsets, mut nulls) = (Vec::new(), vec![0], NullBufferBuilder::new(0));
    for list in values {
        nulls.append(list.is_some());
        items.extend(list.into_iter().flatten().map(T::empty));
        offsets
            .push(i32::try_from(items.len()).map_err(|_| Error::invalid("the lists have too many items"))?);
    }
    let (item, offsets) =
        (Field::new_list_field(type_of::<T::Value>(), true), OffsetBuffer::new(offsets.into()));
    Ok(Arc::new(ListArray::try_new(item.into(), offsets, T::Value::array(items)?, nulls.finish())?))
}

macro_rules! list {
    ($($list:ty),*) => {$(
        impl<T: Slot> ColumnType for $list {
            type Array = ListArray;

            fn data_type() -> Option<DataType> {
                Some(DataType::new_list(type_of::<T::Value>(), true))
            }

            fn downcast(array: &ArrayRef) -> &ListArray {
                array.as_list()
            }
        }

        impl<T: Slot> RowValue for $list {
            fn array(values: impl IntoIterator<Item = Option<Self>>) -> Result<ArrayRef> {
                lists::<T>(values.into_iter().map(|list| list.map(Vec::from)))
            }

            fn read_valid(array: &ListArray, row: usize) -> Result<Self> {
                let items = array.value_offsets()[row] as usize..array.value_offsets()[row + 1] as usize;
                items.map(|item| read_slot(array.values(), item, || "an item of a list".into())).collect()
            }
        }
    )*};
}

list!(Vec<T>, Box<[T]>);

/// A struct's field. It may always be NULL, so that a NULL fails only its own row.
pub fn field<T: Slot>(name: &str, extension: Option<&str>) -> Field {
    let metadata = HashMap::from_iter(extension.map(|name| (EXTENSION_NAME.to_owned(), name.to_owned())));
    Field::new(name, type_of::<T::Value>(), true).with_metadata(metadata)
}

/// Reads a field of a struct that is not NULL.
pub fn read_field<T: Slot>(array: &StructArray, field: usize, row: usize) -> Result<T> {
    read_slot(array.column(field), row, || format!("the field `{}`", array.fields()[field].name()))
}

/// Puts a struct's columns together.
pub fn structs<T: RowValue>(columns: Vec<ArrayRef>, is_valid: Vec<bool>) -> Result<ArrayRef> {
    let DataType::Struct(fields) = type_of::<T>() else { return Err(Error::failed("it is no struct")) };
    Ok(Arc::new(StructArray::try_new(fields, columns, Some(is_valid.into()))?))
}
