//! Inputs for the tests, and ways to run a function on them.

use std::collections::HashMap;
use std::sync::Arc;

use anabranch_core::arrow::array::*;
use anabranch_core::arrow::buffer::OffsetBuffer;
use anabranch_core::arrow::datatypes::{Field, Float64Type, Int64Type, IntervalMonthDayNano, Schema};
use anabranch_core::testing::Check;
use anabranch_core::{Call, Function, Result, Runtime};
use anabranch_functions::Access;
use futures::stream;

/// An array, and the field that says what it holds.
pub type Column = (Field, ArrayRef);

pub fn column(name: &str, array: impl Array + 'static) -> Column {
    (Field::new(name, array.data_type().clone(), true), Arc::new(array))
}

pub fn table(columns: impl IntoIterator<Item = Column>) -> RecordBatch {
    let (fields, arrays): (Vec<_>, Vec<_>) = columns.into_iter().unzip();
    RecordBatch::try_new(Arc::new(Schema::new(fields)), arrays).unwrap()
}

pub fn extension(name: &str, (field, array): Column) -> Column {
    (field.with_metadata(HashMap::from([("ARROW:extension:name".to_owned(), name.to_owned())])), array)
}

/// A column as DuckDB sends one of its own types.
pub fn duckdb(type_name: &str, (field, array): Column) -> Column {
    let details = format!(r#"{{"type_name": "{type_name}", "vendor_name": "DuckDB"}}"#);
    let metadata =
        [("ARROW:extension:name", "arrow.opaque".to_owned()), ("ARROW:extension:metadata", details)];
    (field.with_metadata(HashMap::from(metadata.map(|(key, value)| (key.to_owned(), value)))), array)
}

pub fn fixed<const N: usize>(name: &str, values: impl IntoIterator<Item = [u8; N]>) -> Column {
    column(name, FixedSizeBinaryArray::try_from_iter(values.into_iter()).unwrap())
}

pub fn hugeint(name: &str, values: &[i128]) -> Column {
    duckdb("hugeint", fixed(name, values.iter().map(|n| n.to_le_bytes())))
}

pub fn uhugeint(name: &str, values: &[u128]) -> Column {
    duckdb("uhugeint", fixed(name, values.iter().map(|n| n.to_le_bytes())))
}

pub fn uuid(name: &str, values: &[u128]) -> Column {
    extension("arrow.uuid", fixed(name, values.iter().map(|n| n.to_be_bytes())))
}

pub fn bool8(name: &str, values: &[i8]) -> Column {
    extension("arrow.bool8", column(name, Int8Array::from(values.to_vec())))
}

pub fn foreign(name: &str, values: &[i64]) -> Column {
    extension("arrow.opaque", int64(name, values))
}

pub fn int64(name: &str, values: &[i64]) -> Column {
    column(name, Int64Array::from(values.to_vec()))
}

pub fn float64(name: &str, values: &[f64]) -> Column {
    column(name, Float64Array::from(values.to_vec()))
}

/// From months, days and hours.
pub fn intervals(name: &str, values: &[(i32, i32, i64)]) -> Column {
    let interval =
        |&(months, days, hours)| IntervalMonthDayNano::new(months, days, hours * 3_600_000_000_000);
    column(name, IntervalMonthDayNanoArray::from_iter_values(values.iter().map(interval)))
}

/// The column as it is, and with each value alone in a struct, a list, and a struct of a list.
pub fn nestings(flat: Column) -> [Column; 4] {
    let in_struct = |(field, array): Column| {
        column(&field.name().clone(), StructArray::from(vec![(Arc::new(field), array)]))
    };
    let in_list = |(field, array): Column| {
        let offsets = OffsetBuffer::from_repeated_length(1, array.len());
        column(
            &field.name().clone(),
            ListArray::new(Arc::new(field.with_name("element")), offsets, array, None),
        )
    };
    [flat.clone(), in_struct(flat.clone()), in_list(flat.clone()), in_struct(in_list(flat))]
}

pub fn runtime(access: &Access) -> Runtime {
    Runtime::builder().functions(anabranch_functions::all(access)).build().unwrap()
}

/// Runs a call once, with the rows of `input` dealt in stretches to some substreams.
pub async fn fan_out(
    access: &Access,
    call: Call,
    input: &RecordBatch,
    substreams: usize,
) -> Result<RecordBatch> {
    let edge = |part| input.num_rows() * part / substreams;
    let parts =
        (0..substreams).map(|part| stream::iter([Ok(input.slice(edge(part), edge(part + 1) - edge(part)))]));
    runtime(access).fan_out(call, input.schema(), parts).await?.concat().await
}

/// The output of a call with no arguments, which must not change with the batches, the substreams or a restart.
pub async fn checked(function: Function, columns: impl IntoIterator<Item = Column>) -> Result<RecordBatch> {
    Check::new(function).batch_sizes([1]).substreams([1, 3]).run(&table(columns)).await
}

pub fn integers(array: &ArrayRef) -> Vec<i64> {
    array.as_primitive::<Int64Type>().iter().map(Option::unwrap).collect()
}

pub fn floats(array: &ArrayRef) -> Vec<Option<f64>> {
    array.as_primitive::<Float64Type>().iter().collect()
}

/// Each row as text, with ` | ` between its values.
pub fn rows(batch: &RecordBatch) -> Vec<String> {
    let cell =
        |column: &ArrayRef, row| anabranch_core::Value::from_array(column.slice(row, 1)).unwrap().to_string();
    let row = |row| batch.columns().iter().map(|column| cell(column, row)).collect::<Vec<_>>().join(" | ");
    (0..batch.num_rows()).map(row).collect()
}

#[track_caller]
pub fn assert_refused<T: std::fmt::Debug>(outcome: Result<T>, cause: &str) {
    let error = outcome.unwrap_err();
    assert!(error.message().contains(cause), "{error} does not say {cause:?}");
}
