//! What a row group's statistics say about the values in it.

use anabranch_core::arrow::array::{Array, ArrayRef, AsArray, make_comparator};
use anabranch_core::arrow::compute::{SortOptions, cast};
use anabranch_core::arrow::datatypes::{DataType, Field, Float64Type};
use anabranch_core::filter::{ColumnRange, Predicates};
use anabranch_core::{OrderBy, Value};
use anabranch_files::dataset::Dataset;
use anabranch_values::values_of;
use parquet::arrow::arrow_reader::ArrowReaderMetadata;
use parquet::arrow::arrow_reader::statistics::StatisticsConverter;
use parquet::basic::{ColumnOrder, Type};

/// Whether the filters are sure to drop every row of a row group.
pub(super) fn rules_out(
    filters: &Predicates,
    dataset: &Dataset,
    file: &ArrowReaderMetadata,
    row_group: usize,
) -> bool {
    let columns = dataset.schema().fields().iter().enumerate();
    columns.filter(|(column, _)| filters.uses_column(*column) && !dataset.is_key(*column)).any(
        |(_, field)| {
            Statistics::of(file, row_group, field.name())
                .is_some_and(|known| !filters.may_match(field.name(), &known.range()))
        },
    )
}

/// The value of a row group that comes first in the caller's order. Files can differ in their types, and values of
/// two types have no order, so it gets the type of the table's column.
pub(super) fn best_value(
    order: &OrderBy,
    column: &Field,
    file: &ArrowReaderMetadata,
    row_group: usize,
) -> Option<Value> {
    let known = Statistics::of(file, row_group, &order.column)?;
    let data_type = values_of(column.data_type());
    Value::from_array(cast(&if order.descending { known.max } else { known.min }?, data_type).ok()?).ok()
}

/// Row groups whose best value is unknown come first, since they must be read anyway.
pub(super) fn compare(order: &OrderBy, a: &Option<Value>, b: &Option<Value>) -> std::cmp::Ordering {
    let options = SortOptions { descending: order.descending, nulls_first: true };
    let compared =
        a.as_ref().zip(b.as_ref()).and_then(|(a, b)| make_comparator(a.array(), b.array(), options).ok());
    compared.map_or(a.is_some().cmp(&b.is_some()), |compare| compare(0, 0))
}

struct Statistics {
    min: Option<ArrayRef>,
    max: Option<ArrayRef>,
    may_have_nulls: bool,
    may_have_nans: bool,
}

impl Statistics {
    fn of(file: &ArrowReaderMetadata, row_group: usize, column: &str) -> Option<Self> {
        let converter = StatisticsConverter::try_new(column, file.schema(), file.parquet_schema())
            .ok()?
            .with_missing_null_counts_as_zero(false);
        let group = file.metadata().row_group(row_group);
        let leaf = converter.parquet_column_index()?;
        let written = group.column(leaf).statistics()?;
        let order = file.metadata().file_metadata().column_order(leaf);
        // Old writers compared text and unsigned numbers as if they were signed, and INT96 by its bytes.
        if written.is_min_max_deprecated()
            || order == ColumnOrder::UNKNOWN
            || written.physical_type() == Type::INT96
        {
            return None;
        }
        let known = |bound: ArrayRef| (bound.null_count() == 0 && !is_nan(&bound)).then_some(bound);
        let null_counts = converter.row_group_null_counts([group]).ok()?;
        let min = known(converter.row_group_mins([group]).ok()?);
        let max = known(converter.row_group_maxes([group]).ok()?);
        // Some did the same in the newer fields, where it shows as a minimum above the maximum.
        if let Some((min, max)) = min.as_ref().zip(max.as_ref())
            && make_comparator(min, max, SortOptions::default()).ok()?(0, 0).is_gt()
        {
            return None;
        }
        Some(Self {
            min,
            max,
            may_have_nulls: null_counts.is_null(0) || null_counts.value(0) > 0,
            may_have_nans: written.nan_count_opt() != Some(0),
        })
    }

    fn range(self) -> ColumnRange {
        // Statistics leave out NaN, which filters put above every other float.
        let max = self.max.filter(|max| !(max.data_type().is_floating() && self.may_have_nans));
        let range = ColumnRange::new().nullable(self.may_have_nulls);
        let range = self.min.into_iter().fold(range, ColumnRange::min);
        max.into_iter().fold(range, ColumnRange::max)
    }
}

/// Some writers let a NaN become a bound, which then says nothing of the other values.
fn is_nan(bound: &ArrayRef) -> bool {
    bound.data_type().is_floating()
        && cast(bound, &DataType::Float64)
            .is_ok_and(|bound| bound.as_primitive::<Float64Type>().value(0).is_nan())
}
