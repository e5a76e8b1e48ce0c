//! A column in another type, with the same values.

use std::sync::Arc;

use anabranch_values::{cast_exactly, cast_strictly, children, values_of, with_children};
use arrow::array::{Array, ArrayRef, AsArray, MapArray, StructArray, make_array, new_null_array};
use arrow::compute::take;
use arrow::datatypes::{DataType, FieldRef};
use arrow::error::{ArrowError, Result};

use super::types::same_names;

/// `to` must be a common type of the array's and another, or the array's own with less packing.
pub(crate) fn conform(array: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    use DataType::*;
    let from = array.data_type();
    match (from, to) {
        _ if from == to => Ok(array.clone()),
        _ if array.logical_null_count() == array.len() => Ok(new_null_array(to, array.len())),
        (Dictionary(..), _) => {
            let dictionary = array.as_any_dictionary();
            conform(&take(dictionary.values(), dictionary.keys(), None)?, to)
        }
        (RunEndEncoded(_, values), _) => conform(&cast_strictly(array, values.data_type())?, to),
        (_, Dictionary(..) | RunEndEncoded(..)) => cast_strictly(&conform(array, values_of(to))?, to),
        (Struct(theirs), Struct(ours)) => {
            let (array, is_in_order) = (array.as_struct(), same_names(theirs, ours));
            let member = |(place, field): (usize, &FieldRef)| match if is_in_order {
                Some(array.column(place))
            } else {
                array.column_by_name(field.name())
            } {
                Some(column) => conform(column, field.data_type()),
                None => Ok(new_null_array(field.data_type(), array.len())),
            };
            let (members, nulls) = (ours.iter().enumerate().map(member), array.nulls().cloned());
            let members = members.collect::<Result<_>>()?;
            Ok(Arc::new(StructArray::try_new_with_length(ours.clone(), members, nulls, array.len())?))
        }
        (Map(..), Map(entry, is_sorted)) => {
            let (map, fields) = (array.as_map(), children(entry.data_type()));
            let parts = map.entries().columns().iter().zip(&fields);
            let parts = parts.map(|(part, field)| conform(part, field.data_type())).collect::<Result<_>>()?;
            let entries = StructArray::try_new(fields.into_iter().cloned().collect(), parts, None)?;
            let (offsets, nulls) = (map.offsets().clone(), map.nulls().cloned());
            Ok(Arc::new(MapArray::try_new(entry.clone(), offsets, entries, nulls, *is_sorted)?))
        }
        (
            List(_) | LargeList(_) | ListView(_) | LargeListView(_) | FixedSizeList(..),
            List(item) | LargeList(item) | ListView(item) | LargeListView(item) | FixedSizeList(item, _),
        ) => {
            let data = array.to_data();
            let items = conform(&make_array(data.child_data()[0].clone()), item.data_type())?;
            let lists = data.into_builder().data_type(with_children(from, vec![item.clone()]));
            cast_strictly(&make_array(lists.child_data(vec![items.to_data()]).build()?), to)
        }
        _ if !from.is_integer() => cast_strictly(array, to),
        _ => cast_exactly(array, to)?
            .ok_or_else(|| ArrowError::CastError(format!("it has an integer that {to} would round"))),
    }
}
