//! Evaluates expressions as DuckDB 1.5.5 would, or refuses them.
//!
//! Binding checks the types once and makes every conversion explicit. Values are then held in a form in which
//! Arrow's order and equality are DuckDB's, so that the stock kernels give the right answer.

mod arithmetic;
mod bind;
mod cast;
mod coerce;
mod decode;
mod functions;
mod node;
mod set;
mod types;
mod value;

use std::cmp::Ordering;

use arrow::array::{ArrayRef, BooleanArray};
use arrow::datatypes::{DataType, Schema};

use self::node::{Batch, Node};
use self::types::Type;
use self::value::Value;
use crate::error::Result;
use crate::expression::Expression;

/// A condition that is ready to be evaluated.
#[derive(Debug)]
pub(crate) struct Program(Node);

impl Program {
    pub(crate) fn bind(expression: &Expression, schema: &Schema) -> Result<Self> {
        bind::condition(expression, schema).map(Self)
    }

    /// TRUE, FALSE or NULL for each row. `column` finds a column by its place in the bind schema.
    pub(crate) fn evaluate<'a>(
        &self,
        rows: usize,
        column: &dyn Fn(usize) -> Option<&'a ArrayRef>,
    ) -> Result<BooleanArray> {
        let column = |index| column(index).cloned();
        self.0.select(Batch { rows, column: &column, decided: None })
    }
}

/// Orders two one-row arrays, unless one is NULL or their order is not known for certain.
pub(crate) fn compare(a: &ArrayRef, b: &ArrayRef) -> Option<Ordering> {
    let (a_type, b_type) = (Type::of_storage(a.data_type()), Type::of_storage(b.data_type()));
    // Only a whole predicate tells whether a dictionary is in the order of its labels or of its declaration.
    if a_type.has_enum() || b_type.has_enum() {
        return None;
    }
    // Without its field, such an array may be a 128-bit integer or a zoned time, which bytes do not order.
    if [a, b].iter().any(|array| matches!(array.data_type(), DataType::FixedSizeBinary(8 | 16))) {
        return None;
    }
    let common = coerce::for_comparison(&a_type, &b_type).ok()?;
    let prepare = |array: &ArrayRef, from: &Type| {
        let array = cast::convert(&decode::decode(array, from).ok()?, from, &common).ok()?;
        (array.len() == 1 && array.logical_null_count() == 0).then(|| Value::constant(array))
    };
    let (a, b) = value::align(prepare(a, &a_type)?, prepare(b, &b_type)?).ok()?;
    Some(value::comparator(&a.array, &b.array).ok()?(0, 0))
}
