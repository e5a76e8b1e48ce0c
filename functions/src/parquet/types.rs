//! DuckDB's extension types, as the types that Parquet has for them.

use std::sync::Arc;

use anabranch_core::Result;
use anabranch_core::arrow::array::{RecordBatch, new_empty_array};
use anabranch_core::arrow::datatypes::{Field, Schema, SchemaRef};

use crate::extension::to_native;

/// A schema with Arrow's own types where [`to_native`] has them, since Parquet has those too.
pub(super) fn native_schema(schema: &Schema) -> Result<SchemaRef> {
    let fields = schema.fields().iter().map(|field| native_field(field)).collect::<Result<Vec<_>>>()?;
    Ok(Arc::new(Schema::new_with_metadata(fields, schema.metadata().clone())))
}

pub(super) fn native_field(field: &Field) -> Result<Field> {
    Ok(to_native(field, &new_empty_array(field.data_type()))?.0)
}

/// The rows of a batch that `input` describes, under its [`native_schema`].
pub(super) fn native_batch(input: &Schema, native: &SchemaRef, batch: &RecordBatch) -> Result<RecordBatch> {
    let columns =
        input.fields().iter().zip(batch.columns()).map(|(field, column)| Ok(to_native(field, column)?.1));
    Ok(RecordBatch::try_new(native.clone(), columns.collect::<Result<_>>()?)?)
}
