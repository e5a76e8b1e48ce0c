//! What is known for certain of a column's values.

use arrow::array::make_comparator;
use arrow::compute::SortOptions;
use arrow::datatypes::Field;

use crate::args::convert;
use crate::{Error, Result, Value};

/// Bounds on a column whose rows never change. An engine takes them for facts, and answers from them without a scan.
///
/// Text is ordered by its bytes, and NaN is above infinity. A geometry's bounds are the WKB points of two corners.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
#[must_use]
pub struct Statistics {
    /// No value is below it.
    pub min: Value,
    /// No value is above it.
    pub max: Value,
    /// Whether a row may be NULL.
    pub has_nulls: bool,
    /// About how many distinct values there are.
    pub distinct: Option<u64>,
    /// If all text is ASCII, how long it is at most.
    pub ascii_length: Option<u32>,
}

impl Statistics {
    /// Every value is from `min` to `max`, or NULL.
    pub fn between(min: impl Into<Value>, max: impl Into<Value>) -> Self {
        Self { min: min.into(), max: max.into(), has_nulls: true, distinct: None, ascii_length: None }
    }

    /// No row is NULL.
    pub fn without_nulls(self) -> Self {
        Self { has_nulls: false, ..self }
    }

    /// There are about this many distinct values.
    pub fn with_distinct(self, count: u64) -> Self {
        Self { distinct: Some(count), ..self }
    }

    /// All text is ASCII, and none is longer than this.
    pub fn with_ascii_length(self, most: u32) -> Self {
        Self { ascii_length: Some(most), ..self }
    }

    /// The same, with bounds of the column's own type.
    pub(crate) fn fitted(&self, column: &Field) -> Result<Self> {
        let refuse = |why: &str| Error::invalid(format!("the statistics of `{}`: {why}", column.name()));
        if column.data_type().is_nested() || self.min.is_null() || self.max.is_null() {
            return Err(refuse("bounds are plain values, and not NULL"));
        }
        let convert = |bound| convert::constant(bound, column.data_type()).map_err(|it| refuse(it.message()));
        let (min, max) = (convert(&self.min)?, convert(&self.max)?);
        let is_reversed = make_comparator(min.array(), max.array(), SortOptions::default())?(0, 0).is_gt();
        if is_reversed && column.extension_type_name().is_none() {
            return Err(refuse("the minimum is above the maximum"));
        }
        Ok(Self { min, max, ..*self })
    }
}
