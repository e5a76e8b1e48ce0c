//! Short ways to make schemas and columns.

use std::iter::repeat_n;
use std::sync::Arc;

use anabranch::Result;
use anabranch::arrow::array::{ArrayRef, Float64Array, Int64Array, RecordBatch, StringArray, StructArray};
use anabranch::arrow::compute::{CastOptions, cast_with_options};
use anabranch::arrow::datatypes::{DataType, Field, Schema};

/// Every field is nullable.
pub fn schema<'a>(fields: impl IntoIterator<Item = (&'a str, DataType)>) -> Schema {
    Schema::new(
        fields.into_iter().map(|(name, data_type)| Field::new(name, data_type, true)).collect::<Vec<_>>(),
    )
}

pub fn integers(values: impl IntoIterator<Item = impl Into<Option<i64>>>) -> ArrayRef {
    Arc::new(values.into_iter().map(Into::into).collect::<Int64Array>())
}

pub fn floats(values: impl IntoIterator<Item = impl Into<Option<f64>>>) -> ArrayRef {
    Arc::new(values.into_iter().map(Into::into).collect::<Float64Array>())
}

pub fn texts(values: impl IntoIterator<Item = impl AsRef<str>>) -> ArrayRef {
    Arc::new(values.into_iter().map(Some).collect::<StringArray>())
}

pub fn repeated_text(text: &str, rows: usize) -> ArrayRef {
    texts(repeat_n(text, rows))
}

/// Every field is nullable.
pub fn structs<'a>(fields: impl IntoIterator<Item = (&'a str, ArrayRef)>) -> ArrayRef {
    let field = |(name, values): (&str, ArrayRef)| {
        (Arc::new(Field::new(name, values.data_type().clone(), true)), values)
    };
    Arc::new(StructArray::from(Vec::from_iter(fields.into_iter().map(field))))
}

/// Every column is nullable.
pub fn batch<'a>(columns: impl IntoIterator<Item = (&'a str, ArrayRef)>) -> Result<RecordBatch> {
    Ok(RecordBatch::try_from_iter_with_nullable(
        columns.into_iter().map(|(name, values)| (name, values, true)),
    )?)
}

/// A cast that fails where a value does not fit, and does not give NULL.
pub fn cast(column: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    Ok(cast_with_options(column, to, &CastOptions { safe: false, ..CastOptions::default() })?)
}

/// Adds to a total, and fails if that overflows.
pub fn add(total: &mut i64, value: i64) -> Result<()> {
    *total = total.checked_add(value).ok_or_else(|| anabranch::Error::invalid("the sum overflows"))?;
    Ok(())
}
