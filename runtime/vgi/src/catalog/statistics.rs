//! Statistics, as a stream with a row for each column.

use std::sync::Arc;

use anabranch_core::{Result, Statistics, Value};
use anabranch_values::values_of;
use arrow::array::{
    ArrayRef, BooleanArray, Int64Array, RecordBatch, StringArray, UInt64Array, UnionArray, new_null_array,
};
use arrow::compute::concat;
use arrow::datatypes::{DataType, Field, UnionFields};

use crate::wire::record::encode_batch;

/// DuckDB reads the stream into one vector, and a union has only so many members.
const MOST_COLUMNS: usize = 2048;
const MOST_TYPES: usize = i8::MAX as usize;

/// DuckDB adds to a text's length in 32 bits to size its sort keys, so the largest would wrap around and cut them short.
const LONGEST_TEXT: u32 = u32::MAX / 2;

/// `None` if there are none.
pub(crate) fn statistics<'a>(
    all: impl IntoIterator<Item = (&'a Field, &'a Statistics)>,
) -> Result<Option<Vec<u8>>> {
    let (mut types, mut rows) = (Vec::<Field>::new(), Vec::new());
    // DuckDB would read the bounds of a dictionary as its keys.
    let is_plain = |(field, _): &(&Field, _)| values_of(field.data_type()) == field.data_type();
    for (field, statistics) in all.into_iter().filter(is_plain).take(MOST_COLUMNS) {
        let is_alike = |it: &Field| {
            it.data_type() == field.data_type() && it.extension_type_name() == field.extension_type_name()
        };
        let member = types.iter().position(is_alike).unwrap_or(types.len());
        if member == types.len() && member < MOST_TYPES {
            types.push(field.clone().with_name(member.to_string()).with_nullable(true));
        }
        rows.extend((member < MOST_TYPES).then_some((field, statistics, member)));
    }
    if rows.is_empty() {
        return Ok(None);
    }
    let bounds = |bound: fn(&Statistics) -> &Value| -> Result<ArrayRef> {
        let child = |(member, of): (usize, &Field)| {
            let null = new_null_array(of.data_type(), 1);
            let cells =
                rows.iter().map(|(_, it, own)| if *own == member { bound(it).array() } else { &null });
            concat(&Vec::from_iter(cells.map(AsRef::as_ref)))
        };
        let children = types.iter().enumerate().map(child).collect::<Result<_, _>>()?;
        let members = UnionFields::try_new(0..types.len() as i8, types.clone())?;
        Ok(Arc::new(UnionArray::try_new(
            members,
            rows.iter().map(|row| row.2 as i8).collect(),
            None,
            children,
        )?))
    };
    let each = || rows.iter().map(|(_, statistics, _)| statistics);
    // Told nothing of a text's length, DuckDB would take that of its bounds.
    let of_text = || rows.iter().map(|(field, it, _)| is_text(field.data_type()).then_some(it.ascii_length));
    let distinct = each().map(|it| it.distinct.and_then(|count| i64::try_from(count).ok()));
    let most = |length: Option<u32>| u64::from(length.unwrap_or(LONGEST_TEXT).min(LONGEST_TEXT));
    let lengths = of_text().map(|text| text.map(most));
    let columns: [(_, ArrayRef); _] = [
        ("column_name", Arc::new(StringArray::from_iter_values(rows.iter().map(|row| row.0.name())))),
        ("min", bounds(|it| &it.min)?),
        ("max", bounds(|it| &it.max)?),
        ("has_null", Arc::new(BooleanArray::from_iter(each().map(|it| Some(it.has_nulls))))),
        ("has_not_null", Arc::new(BooleanArray::from(vec![true; rows.len()]))),
        ("distinct_count", Arc::new(Int64Array::from_iter(distinct))),
        (
            "contains_unicode",
            Arc::new(BooleanArray::from_iter(of_text().map(|text| text.map(|it| it.is_none())))),
        ),
        ("max_string_length", Arc::new(UInt64Array::from_iter(lengths))),
    ];
    let batch = RecordBatch::try_from_iter_with_nullable(columns.map(|(name, column)| (name, column, true)))?;
    encode_batch(&batch).map(Some)
}

/// DuckDB keeps bytes as it keeps text.
fn is_text(data_type: &DataType) -> bool {
    data_type.is_string() || data_type.is_binary()
}
