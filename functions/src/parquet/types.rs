//! Extension types in Parquet files.

use std::sync::Arc;

use anabranch_core::Result;
use anabranch_core::arrow::array::{RecordBatch, new_empty_array};
use anabranch_core::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use anabranch_core::filter::extension::{Extension, children};
use parquet::arrow::ArrowSchemaConverter;
use parquet::basic::LogicalType;
use parquet::errors::ParquetError;
use parquet::schema::types::{SchemaDescriptor, Type, TypePtr};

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

/// Whether two fields that are nested alike have the same extension types, where those change what is stored.
pub(super) fn means_the_same(a: &Field, b: &Field) -> bool {
    let meaning = |field| Extension::of(field).filter(|extension| !extension.is_readable_as_stored());
    let mut pairs = children(a.data_type()).into_iter().zip(children(b.data_type()));
    meaning(a) == meaning(b) && pairs.all(|(a, b)| means_the_same(a, b))
}

/// A file's own schema, in which UUIDs and JSON are marked for readers that ignore Arrow's.
pub(super) fn file_schema(schema: &Schema) -> Result<SchemaDescriptor, ParquetError> {
    let mut marks = Vec::new();
    schema.fields().iter().for_each(|field| mark_leaves(field, &mut marks));
    let root = ArrowSchemaConverter::new().convert(schema)?.root_schema_ptr();
    Ok(SchemaDescriptor::new(marked(&root, &mut marks.into_iter())?))
}

fn mark_leaves(field: &Field, marks: &mut Vec<Option<LogicalType>>) {
    match (field.data_type(), &children(field.data_type())[..]) {
        (DataType::RunEndEncoded(_, values), _) => mark_leaves(values, marks),
        (_, []) => marks.push(match Extension::of(field) {
            Some(Extension::Uuid) => Some(LogicalType::Uuid),
            Some(Extension::Json) => Some(LogicalType::Json),
            _ => None,
        }),
        (_, children) => children.iter().for_each(|child| mark_leaves(child, marks)),
    }
}

/// Takes one of `marks` for each leaf of the node.
fn marked(
    node: &TypePtr,
    marks: &mut dyn Iterator<Item = Option<LogicalType>>,
) -> Result<TypePtr, ParquetError> {
    Ok(Arc::new(match &**node {
        Type::GroupType { basic_info, fields } => Type::GroupType {
            basic_info: basic_info.clone(),
            fields: fields.iter().map(|field| marked(field, marks)).collect::<Result<_, _>>()?,
        },
        Type::PrimitiveType { basic_info, physical_type, type_length, .. } => {
            let Some(mark) = marks.next().flatten() else { return Ok(node.clone()) };
            Type::primitive_type_builder(basic_info.name(), *physical_type)
                .with_repetition(basic_info.repetition())
                .with_id(basic_info.has_id().then(|| basic_info.id()))
                .with_length(*type_length)
                .with_logical_type(Some(mark))
                .build()?
        }
    }))
}
