//! Conversions that change neither a value nor how it compares.

use anabranch_values::canonical_floats;
use arrow::array::{Array, ArrayRef};
use arrow::compute::cast;
use arrow::datatypes::DataType::{self, *};

/// Whether Arrow orders this type as the filters do, once floats are normalized.
pub(super) fn is_ordered(data_type: &DataType) -> bool {
    is_exact_number(data_type)
        || is_float(data_type)
        || data_type.is_string()
        || is_binary(data_type)
        || matches!(data_type, Boolean | Date32 | Time32(_) | Time64(_) | Timestamp(..))
}

/// The same values in another type, with one zero and one NaN. `None` unless all of them fit exactly.
///
/// A float never becomes an integer or a decimal. Those are compared with a float by rounding them to it, so
/// many of them can equal one float.
pub(crate) fn exactly(values: &ArrayRef, to: &DataType) -> Option<ArrayRef> {
    let (values, from) = (canonical_floats(values.clone()), values.data_type());
    if from == to {
        return Some(values);
    }
    let is_comparable = match (from, to) {
        (Timestamp(from, Some(_)), Timestamp(to, Some(_))) => from == to,
        _ if is_float(to) => is_float(from) || from.is_integer(),
        _ => [is_exact_number, DataType::is_string, is_binary]
            .iter()
            .any(|is_family| is_family(from) && is_family(to)),
    };
    let converted = is_comparable.then(|| cast(&values, to))?.ok()?;
    (*canonical_floats(cast(&converted, from).ok()?) == *values).then(|| canonical_floats(converted))
}

fn is_exact_number(data_type: &DataType) -> bool {
    data_type.is_integer() || matches!(data_type, Decimal32(_, 0..) | Decimal64(_, 0..) | Decimal128(_, 0..))
}

fn is_float(data_type: &DataType) -> bool {
    matches!(data_type, Float32 | Float64)
}

fn is_binary(data_type: &DataType) -> bool {
    matches!(data_type, Binary | LargeBinary | BinaryView)
}
