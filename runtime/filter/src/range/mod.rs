//! What the predicates say about one column, for authors who want to read less data.

mod domain;
mod exact;
mod narrow;
mod pinned;

use std::ops::Bound;

use arrow::array::{Array, ArrayRef, make_array, new_null_array};
use arrow::datatypes::DataType;

use self::domain::{Domain, Interval};
pub(crate) use self::exact::exactly;
use self::narrow::Column;
pub use self::pinned::find_path;
use crate::{FromValue, Literal, Predicates};

/// What is known of a column's values in some part of the data, such as a file or a partition.
///
/// The minimum and maximum are in the filters' order: strings by their bytes, and NaN above infinity. Parquet's
/// statistics leave NaN out, so give no maximum for floats that may include it.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct ColumnRange {
    min: Option<ArrayRef>,
    max: Option<ArrayRef>,
    never_null: bool,
}

impl ColumnRange {
    /// A range that may hold any value, and NULL.
    pub fn new() -> Self {
        Self::default()
    }

    /// No value is below this one. It is ignored if it is NULL, or not exactly a value of the column's type.
    pub fn min(self, min: impl Literal) -> Self {
        Self { min: known(min), ..self }
    }

    /// No value is above this one. It is ignored if it is NULL, or not exactly a value of the column's type.
    pub fn max(self, max: impl Literal) -> Self {
        Self { max: known(max), ..self }
    }

    /// Whether a row may be NULL, which is assumed unless this says otherwise.
    pub fn nullable(self, nullable: bool) -> Self {
        Self { never_null: !nullable, ..self }
    }

    fn domain(&self, data_type: &DataType) -> Domain {
        let bound = |value: &Option<ArrayRef>| {
            value
                .as_ref()
                .and_then(|value| exactly(value, data_type))
                .map_or(Bound::Unbounded, Bound::Included)
        };
        let values = Interval { lower: bound(&self.min), upper: bound(&self.max) };
        Domain { values: Some(values), null: !self.never_null }
    }
}

fn known<T: Literal>(value: T) -> Option<ArrayRef> {
    T::array(vec![Some(value)]).ok().filter(|value| value.len() == 1 && value.logical_null_count() == 0)
}

impl Predicates {
    /// Whether a row could pass if this column's value is within the range. If not, such rows need not be read.
    ///
    /// Advisory predicates count too. When in doubt, as about an unknown column, the answer is `true`.
    ///
    /// ```
    /// # mod anabranch { pub use anabranch_filter as filter; }
    /// use anabranch::filter::{ColumnRange, col};
    /// # use arrow::datatypes::{DataType, Field, Schema};
    ///
    /// let filter = col("n").is_in([5, 250]);
    /// # let schema = Schema::new(vec![Field::new("n", DataType::Int64, true)]);
    /// # let history = anabranch_filter::History::bind(&filter.into(), &schema)?;
    /// # let predicates = history.predicates();
    /// assert!(predicates.may_match("n", &ColumnRange::new().min(0).max(99)));
    /// assert!(!predicates.may_match("n", &ColumnRange::new().min(100).max(199)));
    /// # Ok::<(), anabranch_filter::Error>(())
    /// ```
    pub fn may_match(&self, column: &str, range: &ColumnRange) -> bool {
        self.narrow(column, range).is_none_or(|(domain, _)| domain.null || domain.values.is_some())
    }

    /// The lower and upper bound on this column in rows that could pass. Rows where it is NULL may pass too, and
    /// so may NaN if there is no upper bound.
    ///
    /// Advisory predicates count too. When in doubt, or if `T` cannot hold it, a bound is `Unbounded`. If no value
    /// can pass, the bounds enclose nothing.
    pub fn bounds<T: FromValue>(&self, column: &str) -> (Bound<T>, Bound<T>) {
        let Interval { lower, upper } = match self.narrow(column, &ColumnRange::new()) {
            Some((Domain { values: Some(values), .. }, _)) => values,
            Some((_, data_type)) => empty(data_type).unwrap_or(Interval::ALL),
            None => Interval::ALL,
        };
        let convert = |bound| match bound {
            Bound::Included(value) => T::from_value(&value).map_or(Bound::Unbounded, Bound::Included),
            Bound::Excluded(value) => T::from_value(&value).map_or(Bound::Unbounded, Bound::Excluded),
            Bound::Unbounded => Bound::Unbounded,
        };
        (convert(lower), convert(upper))
    }

    /// The part of the range that could pass, unless nothing can be said about the column.
    fn narrow(&self, name: &str, range: &ColumnRange) -> Option<(Domain, &DataType)> {
        let column = Column::find(self.schema()?, name)?;
        Some((column.all(self.applied(), true, range.domain(column.data_type)), column.data_type))
    }
}

/// From the type's zero up to, but not including, the same.
fn empty(data_type: &DataType) -> Option<Interval> {
    let zero = make_array(new_null_array(data_type, 1).to_data().into_builder().nulls(None).build().ok()?);
    Some(Interval { lower: Bound::Included(zero.clone()), upper: Bound::Excluded(zero) })
}
