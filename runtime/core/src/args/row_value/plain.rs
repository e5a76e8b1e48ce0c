//! Booleans, numbers, text and bytes.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, AsArray, BinaryArray, BooleanArray, FixedSizeBinaryArray, NullBufferBuilder, PrimitiveArray,
    StringArray,
};
use arrow::datatypes::{
    ArrowPrimitiveType, DataType, Float32Type, Float64Type, Int32Type, Int64Type, UInt32Type, UInt64Type,
};

use super::{NotVec, RowValue, type_of};
use crate::{ColumnType, Result};

/// A column of `T`, each of which `native` turns into a number or refuses.
pub(super) fn numbers<T: RowValue, A: ArrowPrimitiveType>(
    values: impl IntoIterator<Item = Option<T>>,
    native: impl Fn(T) -> Result<A::Native>,
) -> Result<ArrayRef> {
    let values = values.into_iter();
    let (mut nulls, mut refusal) = (NullBufferBuilder::new(values.size_hint().0), None);
    // Collecting into a `Result` would lose the length, and with it half the speed.
    let numbers = Vec::from_iter(values.map(|value| {
        nulls.append(value.is_some());
        let number = value.map(&native).transpose().map_err(|error| _ = refusal.get_or_insert(error));
        number.ok().flatten().unwrap_or_default()
    }));
    refusal.map_or(Ok(()), Err)?;
    Ok(Arc::new(PrimitiveArray::<A>::new(numbers.into(), nulls.finish()).with_data_type(type_of::<T>())))
}

macro_rules! plain {
    ($($native:ty: $array:ty, |$values:ident| $make:expr;)*) => {$(
        impl RowValue for $native {
            fn array($values: impl IntoIterator<Item = Option<Self>>) -> Result<ArrayRef> {
                $make
            }

            #[inline]
            fn read_valid(array: &$array, row: usize) -> Result<Self> {
                Ok(array.value(row).to_owned())
            }
        }
    )*};
}

plain! {
    bool: BooleanArray, |values| Ok(Arc::new(BooleanArray::from(Vec::from_iter(values))));
    i32: PrimitiveArray<Int32Type>, |values| numbers::<_, Int32Type>(values, Ok);
    i64: PrimitiveArray<Int64Type>, |values| numbers::<_, Int64Type>(values, Ok);
    u32: PrimitiveArray<UInt32Type>, |values| numbers::<_, UInt32Type>(values, Ok);
    u64: PrimitiveArray<UInt64Type>, |values| numbers::<_, UInt64Type>(values, Ok);
    f32: PrimitiveArray<Float32Type>, |values| numbers::<_, Float32Type>(values, Ok);
    f64: PrimitiveArray<Float64Type>, |values| numbers::<_, Float64Type>(values, Ok);
    String: StringArray, |values| Ok(Arc::new(StringArray::from_iter(values)));
    Vec<u8>: BinaryArray, |values| Ok(Arc::new(BinaryArray::from_iter(values)));
}

impl NotVec for bool {}
impl NotVec for f32 {}
impl NotVec for f64 {}
impl NotVec for String {}
impl<const N: usize> NotVec for [u8; N] {}

impl<const N: usize> ColumnType for [u8; N] {
    type Array = FixedSizeBinaryArray;

    fn data_type() -> Option<DataType> {
        Some(DataType::FixedSizeBinary(N as i32))
    }

    fn downcast(array: &ArrayRef) -> &Self::Array {
        array.as_fixed_size_binary()
    }
}

impl<const N: usize> RowValue for [u8; N] {
    fn array(values: impl IntoIterator<Item = Option<Self>>) -> Result<ArrayRef> {
        Ok(Arc::new(FixedSizeBinaryArray::try_from_sparse_iter_with_size(values.into_iter(), N as i32)?))
    }

    fn read_valid(array: &Self::Array, row: usize) -> Result<Self> {
        array.value(row).try_into().map_err(crate::Error::invalid)
    }
}
