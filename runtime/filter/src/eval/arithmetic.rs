//! Arithmetic on operands of the types that [`super::coerce`] chose. Integers and decimals fail on overflow.

use anabranch_values::canonical_floats;
use arrow::array::{ArrayRef, AsArray};
use arrow::compute::kernels::numeric;
use arrow::datatypes::Decimal128Type;

use super::decode::wide;
use super::types::Type;
use super::value::{Kernel, Value};
use crate::error::{Error, Result};
use crate::expression::Arithmetic;

/// Only the operators that need no session context have one.
pub(super) fn kernel(op: Arithmetic) -> Result<Kernel<ArrayRef>> {
    match op {
        Arithmetic::Add => Ok(numeric::add),
        Arithmetic::Subtract => Ok(numeric::sub),
        Arithmetic::Multiply => Ok(numeric::mul),
        Arithmetic::Divide | Arithmetic::Modulo => {
            Err(Error::unsupported("divide and modulo need DuckDB's session context"))
        }
    }
}

pub(super) fn apply(
    kernel: Kernel<ArrayRef>,
    left: &Value,
    right: &Value,
    result: &Type,
) -> Result<ArrayRef> {
    // Decimals are held without their point, so the kernels rescale nothing.
    let array = kernel(left, right)?;
    let Some(values) = array.as_primitive_opt::<Decimal128Type>() else {
        return Ok(canonical_floats(array));
    };
    let (min, max) = result.range();
    if values.iter().flatten().any(|value| value < min || value > max) {
        return Err(Error::evaluation(format!("arithmetic overflows {result}")));
    }
    Ok(wide(values.clone()))
}

/// An unsigned integer wraps.
pub(super) fn negate(array: &ArrayRef) -> Result<ArrayRef> {
    if array.data_type().is_unsigned_integer() {
        return Ok(numeric::neg_wrapping(array)?);
    }
    Ok(canonical_floats(numeric::neg(array)?))
}
