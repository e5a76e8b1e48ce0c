//! The Arrow types of a file's columns.

use std::sync::Arc;

use anabranch_values::{children, with_children};
use arrow::datatypes::{DataType, FieldRef, Fields, Schema, TimeUnit};
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};
use parquet::basic::Type;
use parquet::errors::Result;
use parquet::file::metadata::ParquetMetaData;

use super::old_types::has_arrow_types;

pub(super) fn typed(footer: ParquetMetaData, int96_unit: TimeUnit) -> Result<ArrowReaderMetadata> {
    let footer = ArrowReaderMetadata::try_new(Arc::new(footer), ArrowReaderOptions::new())?;
    let int96_unit = (!has_arrow_types(&footer)).then_some(int96_unit);
    let mut stored = footer.parquet_schema().columns().iter().map(|leaf| leaf.physical_type());
    let fields: Fields =
        footer.schema().fields().iter().map(|it| retyped(it, int96_unit, &mut stored)).collect();
    if fields == *footer.schema().fields() {
        return Ok(footer);
    }
    let schema = Schema::new_with_metadata(fields, footer.schema().metadata().clone());
    ArrowReaderMetadata::try_new(
        footer.metadata().clone(),
        ArrowReaderOptions::new().with_schema(schema.into()),
    )
}

/// Takes one of `stored` for each leaf of the field.
fn retyped(
    field: &FieldRef,
    int96_unit: Option<TimeUnit>,
    stored: &mut dyn Iterator<Item = Type>,
) -> FieldRef {
    let within: Vec<_> =
        children(field.data_type()).into_iter().map(|it| retyped(it, int96_unit, stored)).collect();
    let data_type = match (within.is_empty().then(|| stored.next()).flatten(), field.data_type(), int96_unit)
    {
        (None, ..) if !within.is_empty() => with_children(field.data_type(), within),
        (Some(Type::INT96), _, Some(unit)) => DataType::Timestamp(unit, None),
        (Some(stored), DataType::Dictionary(_, values), _) if !can_pack(stored, values) => (**values).clone(),
        _ => return field.clone(),
    };
    Arc::new(field.as_ref().clone().with_data_type(data_type))
}

/// Whether the decoder can give these values as a dictionary, as the Arrow schema in a footer may ask it to.
fn can_pack(stored: Type, values: &DataType) -> bool {
    match stored {
        Type::INT32 | Type::INT64 | Type::FLOAT | Type::DOUBLE => values.is_primitive(),
        Type::BYTE_ARRAY => !values.is_numeric(),
        Type::FIXED_LEN_BYTE_ARRAY => matches!(values, DataType::FixedSizeBinary(_)),
        Type::BOOLEAN | Type::INT96 => false,
    }
}
