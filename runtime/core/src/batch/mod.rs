//! Small things that the core does with batches: weighing, assembling, and writing them down for the store.

mod chunk;
mod unpacked;

use std::ops::Range;

pub(crate) use anabranch_values::{assemble, places};
use arrow::array::{Array, AsArray, RecordBatch};
use arrow::datatypes::{DataType, Schema, SchemaRef};
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use bytes::Bytes;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};

pub(crate) use self::chunk::{Chunk, without_unused_bytes};
pub(crate) use self::unpacked::{LEAST_ROW_WEIGHT, may_expand, rows_within};
use crate::error::{list, suggestion};
use crate::{Error, Result};

/// Spools and results are stored in chunks of about this size.
pub(crate) const CHUNK_BYTES: usize = 2 << 20;

/// How much of one substream's output may wait for its reader. One larger batch still passes, alone.
pub(crate) const OUTPUT_ALLOWANCE: usize = 4 << 20;

/// What even an empty batch is taken to weigh, so that a bound in bytes also bounds their number.
pub(crate) const LEAST_WEIGHT: usize = 1024;

/// About how many bytes a batch shows. Arrow's own figure counts whole allocations, which the columns of a
/// decoded batch share, and so counts them many times.
pub(crate) fn weight(batch: &RecordBatch) -> usize {
    LEAST_WEIGHT + data_bytes(batch)
}

pub(crate) fn data_bytes(batch: &RecordBatch) -> usize {
    batch.columns().iter().map(|column| array_weight(column)).sum()
}

fn array_weight(array: &dyn Array) -> usize {
    if let Some(width) = array.data_type().primitive_width() {
        return width * array.len();
    }
    // Many views may show the same bytes.
    let views = |shown: usize| (16 * array.len() + shown).min(array.get_buffer_memory_size());
    match array.data_type() {
        DataType::Utf8View => views(array.as_string_view().total_buffer_bytes_used()),
        DataType::BinaryView => views(array.as_binary_view().total_buffer_bytes_used()),
        _ => array.to_data().get_slice_memory_size().unwrap_or_else(|_| array.get_buffer_memory_size()),
    }
}

/// The second half of some rows and then the first, for a stack that is to give them in order.
pub(crate) fn halves(rows: Range<usize>) -> [Range<usize>; 2] {
    let middle = rows.start + rows.len() / 2;
    [middle..rows.end, rows.start..middle]
}

/// The place of the one column that has this name.
pub(crate) fn find_column(schema: &Schema, name: &str) -> Result<usize> {
    let names = || schema.fields().iter().map(|field| field.name().as_str());
    let mut found = names().enumerate().filter(|(_, candidate)| *candidate == name);
    match (found.next(), found.next()) {
        (Some((index, _)), None) => Ok(index),
        (Some(_), Some(_)) => Err(Error::invalid(format!("more than one column is named `{name}`"))),
        (None, _) => Err(Error::invalid(format!("there is no column `{name}`{}", suggestion(name, names())))),
    }
}

/// Writes batches as one Arrow IPC stream.
pub(crate) fn encode(schema: &Schema, batches: &[RecordBatch]) -> Result<Bytes> {
    encode_into(Vec::with_capacity(LEAST_WEIGHT + batches.iter().map(weight).sum::<usize>()), schema, batches)
}

fn encode_into(buffer: Vec<u8>, schema: &Schema, batches: &[RecordBatch]) -> Result<Bytes> {
    let mut writer = StreamWriter::try_new(buffer, schema)?;
    for batch in batches {
        writer.write(batch)?;
    }
    Ok(writer.into_inner()?.into())
}

/// A batch within a state, as an Arrow IPC stream.
pub(crate) fn serialize<S: Serializer>(batch: &RecordBatch, serializer: S) -> Result<S::Ok, S::Error> {
    encode(batch.schema_ref(), std::slice::from_ref(batch)).map_err(ser::Error::custom)?.serialize(serializer)
}

pub(crate) fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<RecordBatch, D::Error> {
    let (_, mut batches) = decode(&Bytes::deserialize(deserializer)?).map_err(de::Error::custom)?;
    batches.pop().ok_or_else(|| de::Error::custom("a stream without a batch"))
}

/// Reads what [`encode`] wrote.
pub(crate) fn decode(bytes: &[u8]) -> Result<(SchemaRef, Vec<RecordBatch>)> {
    let read = || {
        let reader = StreamReader::try_new(bytes, None)?;
        Ok((reader.schema(), reader.collect::<Result<_, _>>()?))
    };
    read().map_err(|error: arrow::error::ArrowError| Error::unreadable("Arrow data", error))
}

/// A schema's columns, for a message.
pub(crate) fn spell(schema: &Schema) -> String {
    list(schema.fields().iter().map(|field| format!("{}: {}", field.name(), field.data_type())))
}
