//! What Arrow's types and values mean, for every crate that converts or compares them.

mod columns;
mod extension;

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, RecordBatchOptions};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{
    ArrowPrimitiveType, DataType, Float16Type, Float32Type, Float64Type, Schema, SchemaRef, TimeUnit,
};
use arrow::error::Result;
pub use columns::{is_foreign_to_duckdb, same_columns};
pub use extension::{Extension, children, has_type, with_children};

/// Arrow's cast, failing where it would give NULL. It can still round.
pub fn cast_strictly(array: &dyn Array, to: &DataType) -> Result<ArrayRef> {
    cast_with_options(array, to, &CastOptions { safe: false, ..CastOptions::default() })
}

/// The same, but `None` if a number would be rounded. Only a decimal may become the nearest float.
pub fn cast_exactly(array: &dyn Array, to: &DataType) -> Result<Option<ArrayRef>> {
    let (from, converted) = (array.data_type(), cast_strictly(array, to)?);
    let may_round = match (from.is_floating(), to.is_floating()) {
        (true, true) => to.primitive_width() < from.primitive_width(),
        (false, true) => from.is_integer(),
        (_, false) => from.is_numeric() && !from.is_integer() && to.is_numeric(),
    };
    let is_exact = !may_round || cast_strictly(&converted, from).is_ok_and(|back| *back == *array);
    Ok(is_exact.then_some(converted))
}

/// Leaves one zero and one NaN in a column of floats, as SQL compares them. Arrow orders that NaN above infinity.
pub fn canonical_floats(array: ArrayRef) -> ArrayRef {
    type Half = <Float16Type as ArrowPrimitiveType>::Native;
    macro_rules! canonical {
        ($arrow:ty, $nan:expr, $zero:expr) => {
            Arc::new(
                array
                    .as_primitive::<$arrow>()
                    .unary::<_, $arrow>(|x| if x.is_nan() { $nan } else { x + $zero }),
            )
        };
    }
    match array.data_type() {
        DataType::Float16 => canonical!(Float16Type, Half::NAN, Half::ZERO),
        DataType::Float32 => canonical!(Float32Type, f32::NAN.abs(), 0.0),
        DataType::Float64 => canonical!(Float64Type, f64::NAN.abs(), 0.0),
        _ => array,
    }
}

/// Like `RecordBatch::try_new`, but a batch without columns keeps its rows.
pub fn assemble(schema: &SchemaRef, columns: Vec<ArrayRef>, rows: usize) -> Result<RecordBatch> {
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    RecordBatch::try_new_with_options(schema.clone(), columns, &options)
}

/// Where each name is, unless it is there more than once. To search for each of many would take quadratic time.
pub fn places(schema: &Schema) -> HashMap<&str, Option<usize>> {
    let mut places = HashMap::with_capacity(schema.fields().len());
    for (index, field) in schema.fields().iter().enumerate() {
        places.entry(field.name().as_str()).and_modify(|place| *place = None).or_insert(Some(index));
    }
    places
}

/// The type without its dictionary or runs.
pub fn values_of(data_type: &DataType) -> &DataType {
    match data_type {
        DataType::Dictionary(_, values) => values_of(values),
        DataType::RunEndEncoded(_, values) => values_of(values.data_type()),
        plain => plain,
    }
}

/// A key's first 16 bytes, padded with zeros, as numbers that compare as the bytes do.
#[inline]
pub fn prefix(key: &[u8]) -> (u64, u64) {
    let mut bytes = [0; 16];
    let len = key.len().min(bytes.len());
    bytes[..len].copy_from_slice(&key[..len]);
    let prefix = u128::from_be_bytes(bytes);
    ((prefix >> 64) as u64, prefix as u64)
}

/// How many of a unit make a second.
pub fn per_second(unit: TimeUnit) -> i64 {
    match unit {
        TimeUnit::Second => 1,
        TimeUnit::Millisecond => 1_000,
        TimeUnit::Microsecond => 1_000_000,
        TimeUnit::Nanosecond => 1_000_000_000,
    }
}
