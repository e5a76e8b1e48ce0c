//! What Arrow's values mean, for every crate that converts or compares them.

mod extension;

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{ArrowPrimitiveType, DataType, Float16Type, Float32Type, Float64Type};
use arrow::error::Result;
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
