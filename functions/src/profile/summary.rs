//! What `profile` keeps for one column. Two summaries merge into the one that their rows together would give.

use std::cmp::Ordering;

use anabranch_core::arrow::array::{
    Array, ArrayRef, ArrowNativeTypeOp, AsArray, UInt64Array, downcast_primitive_array, make_comparator,
};
use anabranch_core::arrow::compute::{SortOptions, cast, take};
use anabranch_core::arrow::datatypes::{DataType, Field, Float64Type};
use anabranch_core::{Error, Result, Value};
use anabranch_values::Extension;
use serde::{Deserialize, Serialize};

use super::quantiles::Quantiles;
use crate::distinct::Distinct;
use crate::extension::integers;
use crate::sum::{Total, sum_type};
use crate::values::{check_comparable, plain, sortable, value_field};

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Summary {
    pub(super) rows: i64,
    pub(super) nulls: i64,
    min: Option<Value>,
    max: Option<Value>,
    total: Total,
    distinct: Distinct,
    quantiles: Quantiles,
}

impl Summary {
    pub(super) fn add(&mut self, field: &Field, column: &ArrayRef) -> Result<()> {
        let (field, column) = plain(field, column)?;
        self.rows += column.len() as i64;
        self.nulls += column.logical_null_count() as i64;
        self.distinct.add_column(&field, &column)?;
        if let Some((min, max)) = bounds(&field, &column)? {
            self.widen(&field, Some(min), Some(max))?;
        }
        if sum_type(&field).is_none() {
            return Ok(());
        }
        self.total.add(&field, &column)?;
        if let Some(extension) = Extension::of(&field) {
            for number in integers(extension, &column)?.iter().flatten() {
                let nearest = number.to_string().parse().ok().filter(|x: &f64| x.is_finite());
                let too_large =
                    || Error::invalid(format!("a number in `{}` is too large for a float", field.name()));
                self.quantiles.add(nearest.ok_or_else(too_large)?, 1);
            }
        } else {
            let numbers = cast(&column, &DataType::Float64)?;
            let finite = numbers.as_primitive::<Float64Type>().iter().flatten().filter(|x| x.is_finite());
            finite.for_each(|x| self.quantiles.add(x, 1));
        }
        Ok(())
    }

    pub(super) fn merge(&mut self, field: &Field, other: Self) -> Result<()> {
        self.rows += other.rows;
        self.nulls += other.nulls;
        self.total.merge(other.total);
        self.distinct.merge(&other.distinct);
        self.quantiles.merge(other.quantiles)?;
        self.widen(field, other.min, other.max)
    }

    /// Whether a state from release 0.1.0 leaves some of the column's figures unknown.
    pub(super) fn is_incomplete(&self, field: &Field) -> bool {
        self.was_misread(field)
            || matches!(self.quantiles, Quantiles::Lost)
            || self.distinct.estimate().is_none()
    }

    pub(super) fn min(&self, field: &Field) -> Option<&Value> {
        self.min.as_ref().filter(|_| is_ordered(field) && !self.was_misread(field))
    }

    pub(super) fn max(&self, field: &Field) -> Option<&Value> {
        self.max.as_ref().filter(|_| is_ordered(field) && !self.was_misread(field))
    }

    pub(super) fn mean(&self, field: &Field) -> Option<f64> {
        let values = self.rows - self.nulls;
        let sum_type = sum_type(field).filter(|_| values > 0 && !self.was_misread(field))?;
        Some(self.total.mean(&sum_type, values as u64))
    }

    pub(super) fn distinct(&self, field: &Field) -> Option<i64> {
        check_comparable(field).ok()?;
        Some(self.distinct.estimate()?.min(self.rows - self.nulls))
    }

    pub(super) fn quantile(&self, field: &Field, percent: u8) -> Option<f64> {
        self.quantiles.get(percent).filter(|_| sum_type(field).is_some() && !self.was_misread(field))
    }

    /// Release 0.1.0 took these types for their storage, which has another order or is no number.
    fn was_misread(&self, field: &Field) -> bool {
        use Extension::*;
        self.quantiles.is_inherited()
            && matches!(Extension::of(value_field(field)), Some(HugeInt | UHugeInt | BigNum | TimeTz))
    }

    fn widen(&mut self, field: &Field, min: Option<Value>, max: Option<Value>) -> Result<()> {
        let key = |value: &Value| {
            sortable(&value_field(field).clone().with_data_type(value.data_type().clone()), value.array())
        };
        for (ours, theirs, wins) in
            [(&mut self.min, min, Ordering::Less), (&mut self.max, max, Ordering::Greater)]
        {
            match (&*ours, theirs) {
                (Some(held), Some(theirs))
                    if make_comparator(&key(&theirs)?, &key(held)?, SortOptions::default())?(0, 0)
                        != wins => {}
                (_, Some(theirs)) => *ours = Some(theirs),
                (_, None) => {}
            }
        }
        Ok(())
    }
}

/// Nested types have no bounds, nor have intervals, whose months vary in length.
fn is_ordered(field: &Field) -> bool {
    use Extension::*;
    let field = value_field(field);
    !field.data_type().is_nested()
        && !matches!(field.data_type(), DataType::Interval(_))
        && !matches!(Extension::of(field), Some(Geometry(_) | Unordered(_) | Unknown(_)))
}

/// Copies of the least and the greatest value.
fn bounds(field: &Field, column: &ArrayRef) -> Result<Option<(Value, Value)>> {
    if !is_ordered(field) || column.logical_null_count() == column.len() {
        return Ok(None);
    }
    let keys = &sortable(field, column)?;
    // A comparator works for every type, but costs a call for each value.
    let rows = downcast_primitive_array!(
        keys => extremes(keys.iter(), |a, b| a.is_lt(b)),
        DataType::Utf8 => extremes(keys.as_string::<i32>().iter(), |a, b| a < b),
        _ => {
            let compare = make_comparator(keys, keys, SortOptions::default())?;
            extremes((0..column.len()).map(|row| column.is_valid(row).then_some(row)), |a, b| compare(a, b).is_lt())
        }
    );
    let value = |row: usize| Value::from_array(take(column, &UInt64Array::from(vec![row as u64]), None)?);
    rows.map(|[least, greatest]| Ok((value(least)?, value(greatest)?))).transpose()
}

/// The places of the first least value, and of the last greatest one.
fn extremes<T: Copy>(
    values: impl Iterator<Item = Option<T>>,
    is_less: impl Fn(T, T) -> bool,
) -> Option<[usize; 2]> {
    let mut values = values.enumerate().filter_map(|(row, value)| Some((row, value?)));
    let [(least, _), (greatest, _)] = values.next().map(|first| {
        values.fold([first; 2], |[least, greatest], next| {
            [
                if is_less(next.1, least.1) { next } else { least },
                if is_less(next.1, greatest.1) { greatest } else { next },
            ]
        })
    })?;
    Some([least, greatest])
}
