//! Gathers batches into a chunk of a spool or a result.

use std::sync::Arc;

use anabranch_values::children;
use arrow::array::{ArrayData, ArrayRef, AsArray, RecordBatch};
use arrow::datatypes::{DataType, Schema};
use bytes::Bytes;

use super::{LEAST_WEIGHT, assemble, encode_into, weight};
use crate::Result;

/// Each chunk is read alone, and so holds its dictionaries again. It therefore takes in at least their size in rows.
#[derive(Default)]
pub(crate) struct Chunk {
    batches: Vec<RecordBatch>,
    /// With a dictionary counted once for all the batches in a row that share it.
    bytes: usize,
    /// Those of the last batch, and their weights.
    dictionaries: Vec<(ArrayData, usize)>,
}

impl Chunk {
    pub(crate) fn push(&mut self, batch: RecordBatch) -> Result<()> {
        let batch = without_unused_bytes(batch)?;
        let mut dictionaries = Vec::new();
        for column in batch.columns().iter().filter(|column| has_dictionary(column.data_type())) {
            find_dictionaries(&column.to_data(), &mut dictionaries);
        }
        let pairs = dictionaries.iter().zip(&self.dictionaries);
        let shared = pairs.filter(|((new, _), (old, _))| new.ptr_eq(old)).map(|((_, bytes), _)| bytes).sum();
        self.bytes += weight(&batch).saturating_sub(shared);
        self.dictionaries = dictionaries;
        self.batches.push(batch);
        Ok(())
    }

    pub(crate) fn first(&self) -> Option<&RecordBatch> {
        self.batches.first()
    }

    pub(crate) fn bytes(&self) -> usize {
        self.bytes
    }

    /// Whether it is worth writing, if chunks are to be of `size` and it keeps `more` alive beside its own bytes.
    pub(crate) fn is_full(&self, size: usize, more: usize) -> bool {
        self.bytes + more >= size.max(2 * self.dictionaries.iter().map(|(_, bytes)| bytes).sum::<usize>())
    }

    /// Writes it down, and starts the next.
    pub(crate) fn take(&mut self, schema: &Schema) -> Result<Bytes> {
        let Self { batches, bytes, .. } = std::mem::take(self);
        encode_into(Vec::with_capacity(LEAST_WEIGHT + bytes), schema, &batches)
    }
}

fn has_dictionary(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Dictionary(..))
        || children(data_type).iter().any(|child| has_dictionary(child.data_type()))
}

fn find_dictionaries(array: &ArrayData, found: &mut Vec<(ArrayData, usize)>) {
    for child in array.child_data() {
        match array.data_type() {
            DataType::Dictionary(..) => {
                found.push((child.clone(), child.get_slice_memory_size().unwrap_or(0)))
            }
            _ => find_dictionaries(child, found),
        }
    }
}

/// A slice of a column of views would be written with the text of the whole column.
pub(crate) fn without_unused_bytes(batch: RecordBatch) -> Result<RecordBatch> {
    let is_sparse =
        |used: usize, column: &ArrayRef| 2 * (used + 16 * column.len()) < column.get_buffer_memory_size();
    let trim = |column: &ArrayRef| match (column.as_string_view_opt(), column.as_binary_view_opt()) {
        (Some(text), _) if is_sparse(text.total_buffer_bytes_used(), column) => {
            Arc::new(text.gc()) as ArrayRef
        }
        (_, Some(bytes)) if is_sparse(bytes.total_buffer_bytes_used(), column) => Arc::new(bytes.gc()),
        _ => column.clone(),
    };
    Ok(assemble(batch.schema_ref(), batch.columns().iter().map(trim).collect(), batch.num_rows())?)
}
