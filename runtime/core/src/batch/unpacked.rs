//! What rows weigh once their dictionaries, runs and views are unpacked. A hundred bytes can stand for gigabytes.

use std::ops::Range;

use anabranch_values::children;
use arrow::array::{
    Array, AsArray, GenericListViewArray, OffsetSizeTrait, RecordBatch, RunArray, downcast_dictionary_array,
    downcast_run_array,
};
use arrow::datatypes::{ArrowNativeType, DataType, RunEndIndexType, Schema};

/// A handler makes about this much of a row, however little the row holds.
pub(crate) const LEAST_ROW_WEIGHT: usize = 8;

/// Whether a batch of this schema can weigh more when it is unpacked.
pub(crate) fn may_expand(schema: &Schema) -> bool {
    fn is_packed(data_type: &DataType) -> bool {
        use DataType::*;
        matches!(data_type, Null | Dictionary(..) | RunEndEncoded(..) | Union(..))
            || matches!(data_type, Utf8View | BinaryView | ListView(_) | LargeListView(_))
            || children(data_type).iter().any(|child| is_packed(child.data_type()))
    }
    schema.fields().iter().any(|field| !field.data_type().is_primitive() && is_packed(field.data_type()))
}

/// How many of the first `most_rows` rows to take so that they weigh at most `limit` unpacked, and their weight.
/// A row that is heavier is taken alone, and past `ceiling` its weight is not looked into.
pub(crate) fn rows_within(
    batch: &RecordBatch,
    most_rows: usize,
    limit: usize,
    ceiling: usize,
) -> (usize, usize) {
    let mut rows = batch.num_rows().min(most_rows.max(1));
    loop {
        let mut scale = Scale { bytes: 0, most: if rows > 1 { limit } else { ceiling } };
        let fits = batch.columns().iter().try_for_each(|column| scale.weigh(column, 0..rows));
        if fits.is_some() || rows <= 1 {
            return (rows, scale.bytes);
        }
        rows /= 2;
    }
}

/// Gives up past `most` bytes. Each value weighs something, so that bounds the time too.
struct Scale {
    bytes: usize,
    most: usize,
}

impl Scale {
    fn add(&mut self, count: usize, each: usize) -> Option<()> {
        self.bytes = self.bytes.saturating_add(count.saturating_mul(each));
        (self.bytes <= self.most).then_some(())
    }

    fn weigh(&mut self, array: &dyn Array, mut rows: Range<usize>) -> Option<()> {
        use DataType::*;
        let count = rows.len();
        match array.data_type() {
            Utf8 => self.bytes_between(array.as_string::<i32>().value_offsets(), rows),
            LargeUtf8 => self.bytes_between(array.as_string::<i64>().value_offsets(), rows),
            Binary => self.bytes_between(array.as_binary::<i32>().value_offsets(), rows),
            LargeBinary => self.bytes_between(array.as_binary::<i64>().value_offsets(), rows),
            Utf8View => self.views(&array.as_string_view().views()[rows]),
            BinaryView => self.views(&array.as_binary_view().views()[rows]),
            FixedSizeBinary(width) => self.add(count, (*width).max(1) as usize),
            List(_) => {
                self.lists(array.as_list::<i32>().value_offsets(), array.as_list::<i32>().values(), rows)
            }
            LargeList(_) => {
                self.lists(array.as_list::<i64>().value_offsets(), array.as_list::<i64>().values(), rows)
            }
            Map(..) => self.lists(array.as_map().value_offsets(), array.as_map().entries(), rows),
            ListView(_) => self.list_views(array.as_list_view::<i32>(), rows),
            LargeListView(_) => self.list_views(array.as_list_view::<i64>(), rows),
            FixedSizeList(_, width) => {
                let items = rows.start * *width as usize..rows.end * *width as usize;
                self.add(count, 1).and_then(|()| self.weigh(array.as_fixed_size_list().values(), items))
            }
            Struct(_) => {
                self.add(count, 1)?;
                array.as_struct().columns().iter().try_for_each(|column| self.weigh(column, rows.clone()))
            }
            Union(..) => {
                let union = array.as_union();
                rows.try_for_each(|row| self.value(union.child(union.type_id(row)), union.value_offset(row)))
            }
            Dictionary(_, values) if values.is_primitive() => self.add(count, values.primitive_width()?),
            Dictionary(..) => downcast_dictionary_array!(
                array => rows.try_for_each(|row| match array.key(row) {
                    Some(key) => self.value(array.values(), key),
                    None => self.add(1, LEAST_ROW_WEIGHT),
                }),
                _ => None
            ),
            RunEndEncoded(..) => downcast_run_array!(array => self.runs(array, rows), _ => None),
            Boolean => self.add(count, 1),
            other => self.add(count, other.primitive_width().unwrap_or(LEAST_ROW_WEIGHT)),
        }
    }

    fn value(&mut self, array: &dyn Array, at: usize) -> Option<()> {
        self.weigh(array, at..at + 1)
    }

    fn bytes_between<O: OffsetSizeTrait>(&mut self, offsets: &[O], rows: Range<usize>) -> Option<()> {
        self.add(rows.len(), size_of::<O>())?;
        self.add((offsets[rows.end] - offsets[rows.start]).as_usize(), 1)
    }

    /// A view's low 32 bits are its length.
    fn views(&mut self, views: &[u128]) -> Option<()> {
        views.iter().try_for_each(|view| self.add(size_of::<u128>() + *view as u32 as usize, 1))
    }

    fn lists<O: OffsetSizeTrait>(
        &mut self,
        offsets: &[O],
        items: &dyn Array,
        rows: Range<usize>,
    ) -> Option<()> {
        self.add(rows.len(), size_of::<O>())?;
        self.weigh(items, offsets[rows.start].as_usize()..offsets[rows.end].as_usize())
    }

    fn list_views<O: OffsetSizeTrait>(
        &mut self,
        lists: &GenericListViewArray<O>,
        mut rows: Range<usize>,
    ) -> Option<()> {
        rows.try_for_each(|row| {
            let start = lists.value_offset(row);
            self.lists(&[start, start + lists.value_size(row)], lists.values(), 0..1)
        })
    }

    fn runs<R: RunEndIndexType>(&mut self, runs: &RunArray<R>, mut rows: Range<usize>) -> Option<()> {
        while !rows.is_empty() {
            let (run, before) = (runs.get_physical_index(rows.start), self.bytes);
            let end = (runs.run_ends().values()[run].as_usize() - runs.run_ends().offset()).min(rows.end);
            self.value(runs.values(), run)?;
            self.add(end - rows.start - 1, self.bytes - before)?;
            rows.start = end;
        }
        Some(())
    }
}
