//! JSON cannot spell Arrow's types and values, so they travel beside it, as one row.

use std::sync::Arc;

use anabranch_core::{AttachOptions, Error, Result, Value};
use anabranch_values::assemble;
use arrow::array::{ArrayRef, RecordBatch, StringArray, StructArray};
use arrow::datatypes::{DataType, Field, Fields, Schema};
use bytes::Bytes;

use crate::wire::encode;

/// A column of the row that came with a reply, which has a type or a value.
pub(crate) type Place = usize;

pub(crate) fn value(row: &RecordBatch, place: Place) -> Result<Value> {
    let column = row.columns().get(place).ok_or_else(|| Error::failed("a description names no column"))?;
    Value::from_array(column.clone())
}

pub(crate) fn data_type(row: &RecordBatch, place: Option<Place>) -> Result<Option<DataType>> {
    place.map(|place| Ok(value(row, place)?.data_type().clone())).transpose()
}

/// The stream of a row to send.
pub(crate) fn encode_row(columns: Vec<(&str, ArrayRef)>) -> Result<Bytes> {
    let (fields, columns) = named(columns);
    encode(&assemble(&Arc::new(Schema::new(fields)), columns, 1)?)
}

pub(crate) fn record(columns: Vec<(&str, ArrayRef)>) -> Result<ArrayRef> {
    let (fields, columns) = named(columns);
    Ok(Arc::new(StructArray::try_new_with_length(fields, columns, None, 1)?))
}

pub(crate) fn text(text: &str) -> ArrayRef {
    Arc::new(StringArray::from(vec![text]))
}

pub(crate) fn options(options: &AttachOptions) -> Result<ArrayRef> {
    record(options.iter().map(|(name, value)| (name, value.array().clone())).collect())
}

fn named(columns: Vec<(&str, ArrayRef)>) -> (Fields, Vec<ArrayRef>) {
    let fields =
        columns.iter().map(|(name, column)| Field::new(*name, column.data_type().clone(), true)).collect();
    (fields, columns.into_iter().map(|(_, column)| column).collect())
}
