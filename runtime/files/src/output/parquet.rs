//! Writing Parquet.

use std::mem::take;
use std::sync::Arc;

use anabranch_values::{Extension, children, has_type};
use arrow::array::{Array, ArrayData, RecordBatch};
use arrow::datatypes::{DataType, Field, IntervalUnit, Schema, SchemaRef};
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::arrow::{ArrowSchemaConverter, ArrowWriter};
use parquet::basic::{Compression, ConvertedType, LogicalType};
use parquet::errors::ParquetError;
use parquet::file::properties::{DEFAULT_MAX_ROW_GROUP_ROW_COUNT, EnabledStatistics, WriterProperties};
use parquet::schema::types::{SchemaDescriptor, Type, TypePtr};

use super::Encoder;
use crate::dataset::{conform, most_values, unpacked};
use crate::{Error, Result};

/// A row group is built in memory, so one of wide rows ends early.
const MAX_ROW_GROUP_BYTES: usize = 64 << 20;
/// Each column's dictionary and page index take memory before its first value, so a wider file has neither.
const MOST_COLUMNS_WITH_EXTRAS: usize = 500;

/// How to write a file.
#[derive(Clone, Copy, Debug)]
pub struct ParquetOptions {
    /// How its pages are compressed.
    pub compression: Compression,
    /// The most rows in one row group.
    pub row_group_rows: usize,
}

impl Default for ParquetOptions {
    fn default() -> Self {
        Self { compression: Compression::SNAPPY, row_group_rows: DEFAULT_MAX_ROW_GROUP_ROW_COUNT }
    }
}

/// The crate's writer counts its own offsets, so its buffer can be emptied as it fills.
#[derive(Debug)]
pub struct ParquetEncoder {
    writer: ArrowWriter<Vec<u8>>,
    schema: SchemaRef,
    /// The values of the last batch's dictionaries that have narrow keys.
    dictionaries: Vec<ArrayData>,
}

impl ParquetEncoder {
    /// Refuses a type that Parquet cannot hold.
    pub fn new(schema: &SchemaRef, options: ParquetOptions) -> Result<Self> {
        if schema.fields().is_empty() {
            return Err(Error::invalid("a Parquet file needs at least one column"));
        }
        if let Some(field) = schema.fields().iter().find(|field| !is_writable(field.data_type())) {
            let (name, data_type) = (field.name(), field.data_type());
            return Err(Error::invalid(format!("column `{name}` is {data_type}, which Parquet cannot hold")));
        }
        // pyarrow would restore neither the unit nor the zone of times in a dictionary.
        let stored =
            |field: &Field| field.clone().with_data_type(unpacked(field.data_type(), DataType::is_temporal));
        let fields: Vec<_> = schema.fields().iter().map(|field| stored(field)).collect();
        let schema = Arc::new(Schema::new_with_metadata(fields, schema.metadata().clone()));
        let columns = file_schema(&schema).map_err(Error::invalid)?;
        let mut properties = WriterProperties::builder()
            .set_compression(options.compression)
            .set_max_row_group_row_count(Some(options.row_group_rows));
        if columns.num_columns() > MOST_COLUMNS_WITH_EXTRAS {
            properties = properties
                .set_dictionary_enabled(false)
                .set_statistics_enabled(EnabledStatistics::Chunk)
                .set_offset_index_disabled(true);
        }
        let options =
            ArrowWriterOptions::new().with_properties(properties.build()).with_parquet_schema(columns);
        let writer = ArrowWriter::try_new_with_options(Vec::new(), schema.clone(), options);
        Ok(Self { writer: writer.map_err(Error::invalid)?, schema, dictionaries: Vec::new() })
    }

    /// The bytes of the row group that it is building.
    pub fn memory(&self) -> usize {
        self.writer.memory_size()
    }

    fn write(&mut self, batch: &RecordBatch) -> Result<(), ParquetError> {
        let columns = batch.columns().iter().zip(self.schema.fields());
        let columns =
            columns.map(|(column, field)| conform(column, field.data_type())).collect::<Result<_, _>>()?;
        let (batch, mut dictionaries) = (RecordBatch::try_new(self.schema.clone(), columns)?, Vec::new());
        for column in batch.columns().iter().filter(|column| most_values(column.data_type()) < usize::MAX) {
            find_dictionaries(&column.to_data(), &mut dictionaries);
        }
        // A row group has one dictionary, and the values of two could be more than a reader has keys for.
        if dictionaries != self.dictionaries {
            self.writer.flush()?;
            self.dictionaries = dictionaries;
        }
        self.writer.write(&batch)?;
        if self.writer.memory_size() > MAX_ROW_GROUP_BYTES { self.writer.flush() } else { Ok(()) }
    }
}

impl Encoder for ParquetEncoder {
    fn encode(&mut self, batch: &RecordBatch) -> Result<Vec<u8>> {
        self.write(batch).map_err(Error::invalid)?;
        Ok(take(self.writer.inner_mut()))
    }

    fn end(&mut self) -> Result<Vec<u8>> {
        self.writer.finish().map_err(Error::invalid)?;
        Ok(take(self.writer.inner_mut()))
    }
}

fn find_dictionaries(array: &ArrayData, found: &mut Vec<ArrayData>) {
    match array.data_type() {
        DataType::Dictionary(..) => found.extend_from_slice(array.child_data()),
        _ => array.child_data().iter().for_each(|child| find_dictionaries(child, found)),
    }
}

/// The writer panics at a union, and objects to an interval in nanoseconds only when it gets one.
fn is_writable(data_type: &DataType) -> bool {
    !has_type(data_type, |part| match part {
        DataType::Struct(fields) => fields.is_empty(),
        _ => matches!(part, DataType::Union(..) | DataType::Interval(IntervalUnit::MonthDayNano)),
    })
}

/// A file's own schema, for readers that ignore Arrow's: UUIDs and JSON are marked, and names are the standard's.
fn file_schema(schema: &Schema) -> Result<SchemaDescriptor, ParquetError> {
    let mut marks = Vec::new();
    schema.fields().iter().for_each(|field| mark_leaves(field, &mut marks));
    // The converter could choose the names itself, but would then cut the time off a `Date64` too.
    let root = ArrowSchemaConverter::new().convert(schema)?.root_schema_ptr();
    Ok(SchemaDescriptor::new(standard(&root, root.name(), &[], &mut marks.into_iter())?))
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

/// The node under a new name, and its children under any that are given. Takes one of `marks` for each leaf.
fn standard(
    node: &TypePtr,
    name: &str,
    child_names: &[&str],
    marks: &mut dyn Iterator<Item = Option<LogicalType>>,
) -> Result<TypePtr, ParquetError> {
    let info = node.get_basic_info();
    let id = info.has_id().then(|| info.id());
    let built = match &**node {
        Type::GroupType { fields, .. } => {
            let member = |(place, field): (usize, &TypePtr)| match info.converted_type() {
                ConvertedType::LIST => standard(field, "list", &["element"], marks),
                ConvertedType::MAP => standard(field, "key_value", &["key", "value"], marks),
                _ => standard(field, child_names.get(place).unwrap_or(&field.name()), &[], marks),
            };
            let fields = fields.iter().enumerate().map(member).collect::<Result<_, _>>()?;
            let group = Type::group_type_builder(name).with_fields(fields).with_id(id);
            let group = group.with_logical_type(info.logical_type_ref().cloned());
            if info.has_repetition() {
                group.with_repetition(info.repetition()).build()
            } else {
                group.build()
            }
        }
        Type::PrimitiveType { physical_type, type_length, scale, precision, .. } => {
            let mark = marks.next().flatten();
            Type::primitive_type_builder(name, *physical_type)
                .with_repetition(info.repetition())
                .with_id(id)
                .with_length(*type_length)
                .with_precision(*precision)
                .with_scale(*scale)
                .with_converted_type(if mark.is_some() { ConvertedType::NONE } else { info.converted_type() })
                .with_logical_type(mark.or(info.logical_type_ref().cloned()))
                .build()
        }
    };
    built.map(Arc::new)
}
