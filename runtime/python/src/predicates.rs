//! What a scan's filters say of each column, as a worker is told when it plans.

use std::ops::Bound;
use std::sync::Arc;

use anabranch_core::Result;
use anabranch_core::filter::Predicates;
use arrow::array::{ArrayRef, LargeListArray, NullArray, new_null_array};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::{Field, Schema};
use bytes::Bytes;

use crate::row::{encode_row, record};

/// A row with a struct for each column that they narrow.
pub(crate) fn encode_predicates(predicates: &Predicates, schema: &Schema) -> Result<Bytes> {
    let used = schema.fields().iter().enumerate().filter(|(index, _)| predicates.uses_column(*index));
    let columns = used.map(|(index, field)| Ok((&**field.name(), narrowed(predicates, index, field)?)));
    encode_row(columns.collect::<Result<_>>()?)
}

fn narrowed(predicates: &Predicates, index: usize, field: &Field) -> Result<ArrayRef> {
    let unknown = || Arc::new(NullArray::new(1)) as ArrayRef;
    let values = predicates.values(field.name()).map(as_list).transpose()?.unwrap_or_else(unknown);
    // A source that is given a bound leaves out its NULLs too.
    let has_bounds = !field.is_nullable() || drops_nulls(predicates, index, field);
    let bound = |bound| match bound {
        Bound::Included(value) | Bound::Excluded(value) if has_bounds => value,
        _ => unknown(),
    };
    let (low, high) = predicates.bounds(field.name());
    record(vec![("values", values), ("low", bound(low)), ("high", bound(high))])
}

fn drops_nulls(predicates: &Predicates, index: usize, field: &Field) -> bool {
    let null = new_null_array(field.data_type(), 1);
    predicates.could_keep(1, |asked| (asked == index).then_some(&null)).is_some_and(|kept| !kept.value(0))
}

fn as_list(values: ArrayRef) -> Result<ArrayRef> {
    let item = Field::new_list_field(values.data_type().clone(), true);
    let offsets = OffsetBuffer::from_lengths([values.len()]);
    Ok(Arc::new(LargeListArray::try_new(item.into(), offsets, values, None)?))
}
