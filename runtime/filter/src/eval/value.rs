//! What an expression evaluates to, and how two such values are compared.

use std::cmp::Ordering;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BooleanArray, Datum, DynComparator, make_comparator};
use arrow::compute::SortOptions;
use arrow::compute::kernels::cmp;

use super::decode::cast;
use super::types::Type;
use crate::error::Result;
use crate::expression::Comparison;

pub(super) type Kernel<T> = fn(&dyn Datum, &dyn Datum) -> arrow::error::Result<T>;

/// A value for each row, or a one-row array that stands for all of them.
#[derive(Clone, Debug)]
pub(super) struct Value {
    pub(super) array: ArrayRef,
    pub(super) constant: bool,
}

impl Value {
    pub(super) fn constant(array: ArrayRef) -> Self {
        Self { array, constant: true }
    }

    pub(super) fn map(self, change: impl FnOnce(&ArrayRef) -> Result<ArrayRef>) -> Result<Self> {
        Ok(Self { array: change(&self.array)?, constant: self.constant })
    }

    /// The outcome of a test of two values.
    pub(super) fn of_pair(left: &Self, right: &Self, outcome: BooleanArray) -> Self {
        Self { array: Arc::new(outcome), constant: left.constant && right.constant }
    }

    /// Where a row's value is in the array.
    pub(super) fn place(&self, row: usize) -> usize {
        if self.constant { 0 } else { row }
    }

    /// How many rows an operation on this value and another gives.
    pub(super) fn rows_with(&self, other: &Self) -> usize {
        if self.constant { other.array.len() } else { self.array.len() }
    }
}

impl Datum for Value {
    fn get(&self) -> (&dyn Array, bool) {
        (&self.array, self.constant)
    }
}

/// Gives two values of one type the same layout, by changing a constant if there is one.
pub(super) fn align(left: Value, right: Value) -> Result<(Value, Value)> {
    let layout = match (left.array.data_type(), right.array.data_type()) {
        (a, b) if a == b => return Ok((left, right)),
        (layout, _) if right.constant => layout.clone(),
        (_, layout) if left.constant => layout.clone(),
        (either, _) => Type::of_storage(either).storage(),
    };
    Ok((left.map(|array| cast(array, &layout))?, right.map(|array| cast(array, &layout))?))
}

/// Inside a list or struct, NULLs are equal to each other and greater than any value.
pub(super) fn comparator(left: &ArrayRef, right: &ArrayRef) -> Result<DynComparator> {
    Ok(make_comparator(left, right, SortOptions { descending: false, nulls_first: false })?)
}

pub(super) fn compare(op: Comparison, left: Value, right: Value) -> Result<Value> {
    let (kernel, holds): (Kernel<BooleanArray>, fn(Ordering) -> bool) = match op {
        Comparison::Eq => (cmp::eq, Ordering::is_eq),
        Comparison::Ne => (cmp::neq, Ordering::is_ne),
        Comparison::Lt => (cmp::lt, Ordering::is_lt),
        Comparison::Le => (cmp::lt_eq, Ordering::is_le),
        Comparison::Gt => (cmp::gt, Ordering::is_gt),
        Comparison::Ge => (cmp::gt_eq, Ordering::is_ge),
        Comparison::DistinctFrom => (cmp::distinct, Ordering::is_ne),
        Comparison::NotDistinctFrom => (cmp::not_distinct, Ordering::is_eq),
    };
    let (left, right) = align(left, right)?;
    let outcome = if left.array.data_type().is_nested() {
        let order = comparator(&left.array, &right.array)?;
        let never_null = matches!(op, Comparison::DistinctFrom | Comparison::NotDistinctFrom);
        let places = (0..left.rows_with(&right)).map(|row| (left.place(row), right.place(row)));
        let known = |a, b| never_null || left.array.is_valid(a) && right.array.is_valid(b);
        places.map(|(a, b)| known(a, b).then(|| holds(order(a, b)))).collect()
    } else {
        kernel(&left, &right)?
    };
    Ok(Value::of_pair(&left, &right, outcome))
}
