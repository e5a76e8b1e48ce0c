//! Batches in the form that Airport reads correctly.

use std::sync::Arc;

use anabranch_core::Result;
use anabranch_values::{assemble, cast_strictly, children, values_of, with_children};
use arrow::array::{RecordBatch, new_null_array};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};

use crate::wire::{BatchWriter, Outgoing};

/// Airport hides a column that has this key in its metadata, and then misplaces the others.
const ROW_ID: &str = "is_rowid";

/// The schema without dictionaries, whose indices Airport would take for their values.
pub(super) fn plain_schema(schema: &Schema) -> Schema {
    Schema::new(schema.fields().iter().map(|field| plain_column(field)).collect::<Vec<_>>())
}

fn plain_column(field: &Field) -> Field {
    let mut column = plain_field(field).with_nullable(true);
    column.metadata_mut().remove(ROW_ID);
    column
}

fn plain_field(field: &Field) -> Field {
    Field::new(field.name(), plain_type(field.data_type()), field.is_nullable())
        .with_metadata(field.metadata().clone())
}

fn plain_type(data_type: &DataType) -> DataType {
    let values = values_of(data_type);
    let within: Vec<_> = children(values).into_iter().map(|field| Arc::new(plain_field(field))).collect();
    if within.is_empty() { values.clone() } else { with_children(values, within) }
}

/// Writes the batches of one stream.
pub(super) struct Output {
    writer: BatchWriter,
    schema: SchemaRef,
    /// For each column to send, its place in the runtime's batches, if it was asked for.
    sources: Vec<Option<usize>>,
}

impl Output {
    /// Starts a stream of every column. The message is its schema.
    pub(super) fn whole(given: &Schema) -> Result<(Self, Outgoing)> {
        Self::spread(given, (0..given.fields().len()).map(Some).collect())
    }

    /// Starts a stream in which a column of NULLs keeps the place of each one that has no source.
    pub(super) fn spread(given: &Schema, sources: Vec<Option<usize>>) -> Result<(Self, Outgoing)> {
        let field = |source: &Option<usize>| match source {
            Some(index) => plain_column(given.field(*index)),
            None => Field::new("", DataType::Null, true),
        };
        let schema = Arc::new(Schema::new(sources.iter().map(field).collect::<Vec<_>>()));
        let (writer, message) = BatchWriter::new(&schema)?;
        Ok((Self { writer, schema, sources }, message))
    }

    pub(super) fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    /// One of the runtime's batches, with the columns of the stream.
    pub(super) fn plain(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        let columns = self.sources.iter().zip(self.schema.fields()).map(|(source, field)| match source {
            Some(index) => cast_strictly(batch.column(*index), field.data_type()),
            None => Ok(new_null_array(&DataType::Null, batch.num_rows())),
        });
        Ok(assemble(&self.schema, columns.collect::<Result<_, _>>()?, batch.num_rows())?)
    }

    /// Writes a batch that is [plain](Self::plain).
    pub(super) fn write(&mut self, batch: &RecordBatch, app_metadata: &[u8]) -> Result<Outgoing> {
        self.writer.write(batch, app_metadata)
    }
}
