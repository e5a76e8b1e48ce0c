//! A file may be one huge batch, which substreams could not share and a server would refuse.

use std::sync::Arc;

use anabranch_values::assemble;
use anyhow::Result;
use arrow::array::{ArrayRef, AsArray, RecordBatch};
use arrow::datatypes::DataType::{BinaryView, LargeListView, ListView, Utf8View};
use arrow::datatypes::Schema;

use crate::{BATCH_ROWS, Sink};

pub(super) fn each(batch: &RecordBatch, most_rows: usize, sink: Sink<'_>) -> Result<()> {
    let rows = batch.num_rows();
    let is_short = rows <= most_rows.min(BATCH_ROWS);
    if is_short || (rows <= most_rows && has_nested_views(batch.schema_ref())) {
        return sink(batch.clone());
    }
    for start in (0..rows).step_by(most_rows.min(BATCH_ROWS)) {
        let slice = batch.slice(start, most_rows.min(BATCH_ROWS).min(rows - start));
        sink(assemble(
            slice.schema_ref(),
            slice.columns().iter().map(compacted).collect(),
            slice.num_rows(),
        )?)?;
    }
    Ok(())
}

/// A slice of a view is written with all the values of the whole, and only a column's own can be cut down.
fn has_nested_views(schema: &Schema) -> bool {
    let all = schema.flattened_fields().into_iter().map(|field| field.data_type());
    let views = all.filter(|it| matches!(it, Utf8View | BinaryView | ListView(_) | LargeListView(_))).count();
    views > schema.fields().iter().filter(|it| matches!(it.data_type(), Utf8View | BinaryView)).count()
}

fn compacted(column: &ArrayRef) -> ArrayRef {
    match column.data_type() {
        Utf8View => Arc::new(column.as_string_view().gc()),
        BinaryView => Arc::new(column.as_binary_view().gc()),
        _ => column.clone(),
    }
}
