//! Records: one-row batches, read by name and written field by field.

use std::sync::Arc;

use anabranch_core::front_end::Sessions;
use anabranch_core::{Constant, Error, ExecutionId, Result, Value};
use anabranch_ipc::{Encoder, read_stream, write_stream};
use anabranch_values::assemble;
use arrow::array::{
    Array, ArrayRef, AsArray, DictionaryArray, ListArray, MapArray, RecordBatch, StringArray, StructArray,
    new_empty_array, new_null_array,
};
use arrow::buffer::OffsetBuffer;
use arrow::compute::concat;
use arrow::datatypes::{DataType, Field, Int16Type, Schema, SchemaRef};

use super::{bad_request, from_ipc};

/// A record that a client sent. A field that is absent reads like one that is NULL, so that one reader serves
/// every version. It can hold secrets, so it has no `Debug`.
pub(crate) struct Record {
    row: StructArray,
    max_bytes: usize,
}

impl Record {
    pub(crate) fn new(batch: RecordBatch, max_bytes: usize) -> Result<Self> {
        if batch.num_rows() != 1 && batch.num_columns() > 0 {
            return Err(bad_request(format!("a record has one row, not {}", batch.num_rows())));
        }
        Ok(Self { row: batch.into(), max_bytes })
    }

    pub(crate) fn decode(bytes: &[u8], max_bytes: usize) -> Result<Self> {
        Self::new(one_batch(bytes, max_bytes)?, max_bytes)
    }

    /// Reads a field with one of the methods below, and refuses a record that lacks it.
    pub(crate) fn required<'a, T>(
        &'a self,
        read: impl FnOnce(&'a Self, &str) -> Result<Option<T>>,
        name: &str,
    ) -> Result<T> {
        read(self, name)?.ok_or_else(|| bad_request(format!("the request has no `{name}`")))
    }

    /// Every field, NULL ones too.
    pub(crate) fn values(&self) -> impl Iterator<Item = (&str, Value)> {
        let values = self.row.columns().iter().filter_map(|column| Value::from_array(column.clone()).ok());
        self.row.fields().iter().map(|field| field.name().as_str()).zip(values)
    }

    pub(crate) fn get<T: Constant>(&self, name: &str) -> Result<Option<T>> {
        self.column(name)
            .map(|column| Value::from_array(column.clone())?.get().map_err(|_| wrong_type(name, column)))
            .transpose()
    }

    pub(crate) fn text(&self, name: &str) -> Result<Option<String>> {
        self.get(name)
    }

    pub(crate) fn blob(&self, name: &str) -> Result<Option<&[u8]>> {
        let read = |column| match Array::data_type(column) {
            DataType::Binary => Ok(AsArray::as_binary::<i32>(column).value(0)),
            DataType::LargeBinary => Ok(AsArray::as_binary::<i64>(column).value(0)),
            _ => Err(wrong_type(name, column)),
        };
        self.column(name).map(read).transpose()
    }

    pub(crate) fn record(&self, name: &str) -> Result<Option<Self>> {
        self.stream(name)?.map(|bytes| self.nested(bytes)).transpose()
    }

    /// A record that came in some other way within this one.
    pub(crate) fn nested(&self, bytes: &[u8]) -> Result<Self> {
        Self::decode(bytes, self.max_bytes)
    }

    pub(crate) fn batch(&self, name: &str) -> Result<Option<RecordBatch>> {
        self.stream(name)?.map(|bytes| one_batch(bytes, self.max_bytes)).transpose()
    }

    pub(crate) fn schema(&self, name: &str) -> Result<Option<SchemaRef>> {
        self.stream(name)?
            .map(|bytes| Ok(read_stream(bytes, self.max_bytes).map_err(from_ipc)?.0))
            .transpose()
    }

    /// A struct field.
    pub(crate) fn child(&self, name: &str) -> Result<Option<Self>> {
        let read =
            |column: &ArrayRef| column.as_struct_opt().cloned().ok_or_else(|| wrong_type(name, column));
        self.column(name).map(|column| Ok(Self { row: read(column)?, max_bytes: self.max_bytes })).transpose()
    }

    pub(crate) fn execution_id(&self, name: &str) -> Result<Option<ExecutionId>> {
        let read =
            |bytes: &[u8]| bytes.try_into().map(ExecutionId::from_bytes).map_err(|_| Sessions::unknown());
        self.blob(name)?.map(read).transpose()
    }

    /// The execution that a unary call belongs to.
    pub(crate) fn execution(&self) -> Result<ExecutionId> {
        self.required(Self::execution_id, "execution_id")
    }

    fn stream(&self, name: &str) -> Result<Option<&[u8]>> {
        Ok(self.blob(name)?.filter(|bytes| !bytes.is_empty()))
    }

    fn column(&self, name: &str) -> Option<&ArrayRef> {
        self.row.column_by_name(name).filter(|column| column.logical_null_count() == 0)
    }
}

fn wrong_type(name: &str, column: &ArrayRef) -> Error {
    bad_request(format!("`{name}` of the request cannot be this {}", column.data_type()))
}

fn one_batch(bytes: &[u8], max_bytes: usize) -> Result<RecordBatch> {
    let (schema, mut batches) = read_stream(bytes, max_bytes).map_err(from_ipc)?;
    match (batches.pop(), batches.is_empty()) {
        (batch, true) => Ok(batch.unwrap_or_else(|| RecordBatch::new_empty(schema))),
        (_, false) => Err(bad_request("a nested stream must hold one batch")),
    }
}

/// A record being written. DuckDB checks the order, names, types and nullability of its fields.
#[derive(Clone, Default)]
pub(crate) struct Row {
    fields: Vec<Field>,
    columns: Vec<ArrayRef>,
}

/// The value of one field.
pub(crate) struct Cell(pub(crate) ArrayRef);

impl<T: Into<Value>> From<T> for Cell {
    fn from(value: T) -> Self {
        Self(value.into().array().clone())
    }
}

impl Row {
    pub(crate) fn new() -> Self {
        Self::default()
    }

    /// A field that is never NULL.
    pub(crate) fn with(self, name: &str, value: impl Into<Cell>) -> Self {
        self.push(name, value.into().0, false)
    }

    /// A nullable field that has a value.
    pub(crate) fn some(self, name: &str, value: impl Into<Cell>) -> Self {
        self.push(name, value.into().0, true)
    }

    pub(crate) fn null(self, name: &str, data_type: DataType) -> Self {
        self.push(name, new_null_array(&data_type, 1), true)
    }

    pub(crate) fn maybe(self, name: &str, data_type: DataType, value: Option<impl Into<Cell>>) -> Self {
        match value {
            Some(value) => self.some(name, value),
            None => self.null(name, data_type),
        }
    }

    /// Adds fields that only some versions have.
    pub(crate) fn when(self, present: bool, add: impl FnOnce(Self) -> Self) -> Self {
        if present { add(self) } else { self }
    }

    fn push(mut self, name: &str, column: ArrayRef, nullable: bool) -> Self {
        self.fields.push(Field::new(name, column.data_type().clone(), nullable));
        self.columns.push(column);
        self
    }

    /// A record without fields has no row either.
    pub(crate) fn into_batch(self) -> Result<RecordBatch> {
        let rows = usize::from(!self.fields.is_empty());
        Ok(assemble(&Arc::new(Schema::new(self.fields)), self.columns, rows)?)
    }

    pub(crate) fn encode(self) -> Result<Vec<u8>> {
        encode_batch(&self.into_batch()?)
    }
}

pub(crate) fn encode_batch(batch: &RecordBatch) -> Result<Vec<u8>> {
    write_stream(batch.schema_ref(), [batch]).map_err(Error::failed)
}

/// A schema as one IPC message, with no end marker.
pub(crate) fn encode_schema(schema: &Schema) -> Result<Vec<u8>> {
    let (_, message) = Encoder::new(schema).map_err(Error::failed)?;
    Ok([&message.prefix(), message.header()].concat())
}

/// A member of one of the protocol's enums.
pub(crate) fn member(name: &str) -> Cell {
    Cell(Arc::new(DictionaryArray::<Int16Type>::from_iter([name])))
}

pub(crate) fn list_type(item: DataType) -> DataType {
    DataType::new_list(item, true)
}

pub(crate) fn list(item: DataType, items: impl IntoIterator<Item = impl Into<Cell>>) -> Result<Cell> {
    let items: Vec<_> = items.into_iter().map(|item| item.into().0).collect();
    let values = if items.is_empty() {
        new_empty_array(&item)
    } else {
        concat(&items.iter().map(AsRef::as_ref).collect::<Vec<_>>())?
    };
    let field = Arc::new(Field::new_list_field(item, true));
    Ok(Cell(Arc::new(ListArray::try_new(field, OffsetBuffer::from_lengths([items.len()]), values, None)?)))
}

pub(crate) fn empty_list(item: DataType) -> Result<Cell> {
    list(item, None::<Cell>)
}

pub(crate) fn texts(items: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Cell> {
    list(DataType::Utf8, items.into_iter().map(|item| Cell::from(item.as_ref())))
}

/// A list of nested records.
pub(crate) fn records(rows: impl IntoIterator<Item = Result<Row>>) -> Result<Cell> {
    list(DataType::Binary, rows.into_iter().map(|row| row?.encode()).collect::<Result<Vec<_>>>()?)
}

/// A list of structs, whose fields are those of `like`.
pub(crate) fn structs(like: Row, rows: impl IntoIterator<Item = Row>) -> Result<Cell> {
    let cells = rows.into_iter().map(|row| Ok(Cell(Arc::new(StructArray::from(row.into_batch()?)))));
    list(DataType::Struct(like.fields.into()), cells.collect::<Result<Vec<_>>>()?)
}

pub(crate) fn map<'a>(keys: impl IntoIterator<Item = &'a str>, values: ArrayRef) -> Result<Cell> {
    let fields =
        vec![Field::new("key", DataType::Utf8, false), Field::new("value", values.data_type().clone(), true)];
    let entries = StructArray::try_new(
        fields.into(),
        vec![Arc::new(StringArray::from_iter_values(keys)), values],
        None,
    )?;
    let field = Arc::new(Field::new("entries", entries.data_type().clone(), false));
    Ok(Cell(Arc::new(MapArray::try_new(
        field,
        OffsetBuffer::from_lengths([entries.len()]),
        entries,
        None,
        false,
    )?)))
}

pub(crate) fn text_map(pairs: &[(String, String)]) -> Result<Cell> {
    let values = StringArray::from_iter_values(pairs.iter().map(|(_, value)| value));
    map(pairs.iter().map(|(key, _)| key.as_str()), Arc::new(values))
}
