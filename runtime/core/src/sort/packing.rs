//! Takes dictionaries, runs and views out of columns, at any depth, and puts them back.
//!
//! A block of a sort holds rows from many batches, and would be written with every dictionary and buffer of them all.

use std::collections::HashMap;
use std::sync::Arc;

use ahash::RandomState;
use anabranch_values::{cast_strictly, children, values_of, with_children};
use arrow::array::{Array, ArrayRef, UInt64Array, make_array};
use arrow::compute::{cast, take};
use arrow::datatypes::DataType;
use arrow::row::{RowConverter, SortField};

use crate::Result;

pub(super) fn plain_type(data_type: &DataType) -> DataType {
    match values_of(data_type) {
        DataType::Utf8View => DataType::LargeUtf8,
        DataType::BinaryView => DataType::LargeBinary,
        leaf if children(leaf).is_empty() => leaf.clone(),
        nested => {
            let plain = children(nested)
                .into_iter()
                .map(|child| Arc::new(child.as_ref().clone().with_data_type(plain_type(child.data_type()))));
            with_children(nested, plain.collect())
        }
    }
}

/// From a type to its [plain](plain_type) one, or back. The way back fails if a dictionary has too few keys.
pub(super) fn convert(array: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    use DataType::{Dictionary, RunEndEncoded};
    Ok(match (array.data_type(), to) {
        (from, to) if from == to => array.clone(),
        (Dictionary(_, values), _) => convert(&cast(array, values)?, to)?,
        (RunEndEncoded(_, values), _) => convert(&cast(array, values.data_type())?, to)?,
        (_, Dictionary(keys, values)) => {
            let (numbers, distinct) = number(array)?;
            let keys = cast_strictly(&numbers, keys)?.to_data().into_builder();
            make_array(
                keys.data_type(to.clone()).child_data(vec![convert(&distinct, values)?.to_data()]).build()?,
            )
        }
        (_, RunEndEncoded(_, values)) => cast(&convert(array, values.data_type())?, to)?,
        _ if children(to).is_empty() => cast(array, to)?,
        _ => {
            // A slice of a list has the items of the whole list, and a copy only its own.
            let own = take(array, &UInt64Array::from_iter_values(0..array.len() as u64), None)?.to_data();
            let pairs = own.child_data().iter().zip(children(to));
            let converted =
                pairs.map(|(child, to)| Ok(convert(&make_array(child.clone()), to.data_type())?.to_data()));
            let converted = converted.collect::<Result<_>>()?;
            make_array(own.into_builder().data_type(to.clone()).child_data(converted).build()?)
        }
    })
}

/// Each row's number among the distinct values, and those values. Arrow's own cast does this only for some types.
fn number(array: &ArrayRef) -> Result<(UInt64Array, ArrayRef)> {
    let converter = RowConverter::new(vec![SortField::new(array.data_type().clone())])?;
    let (rows, nulls) = (converter.convert_columns(std::slice::from_ref(array))?, array.logical_nulls());
    let (mut seen, mut firsts) = (HashMap::with_hasher(RandomState::new()), Vec::new());
    let mut number = |row: usize| {
        *seen.entry(rows.row(row)).or_insert_with(|| {
            firsts.push(row as u64);
            firsts.len() as u64 - 1
        })
    };
    let is_valid = |row| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row));
    let numbers = (0..array.len()).map(|row| is_valid(row).then(|| number(row))).collect();
    Ok((numbers, take(array, &UInt64Array::from(firsts), None)?))
}
