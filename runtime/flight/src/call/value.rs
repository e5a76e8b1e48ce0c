//! Values by name: arguments, settings and the contents of secrets.
//!
//! Each untyped one gets its natural Arrow type. The core then converts it to the declared one.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anabranch_core::{Error, Result, Value};
use anabranch_proto::v1;
use anabranch_proto::v1::value::Kind;
use arrow::array::{
    ArrayRef, BooleanArray, Float64Array, Int64Array, ListArray, NullArray, RecordBatch, StringArray,
    StructArray, UInt64Array,
};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::datatypes::Field;
use bytes::Bytes;

use super::read_stream;
use crate::wire::status::{arrow_error, bad_request};

/// A list of objects becomes a table with a cell for every name in every row, which can dwarf the request.
pub(super) const MAX_CELLS: usize = 1 << 22;

/// The values that will share an array. `None` is null.
type Items<'a> = [Option<&'a Kind>];

/// Reads values, each of which is a `noun`, with their names.
pub(super) fn from_untyped(
    noun: &str,
    values: &BTreeMap<String, v1::Value>,
    max_cells: usize,
) -> Result<Vec<(String, Value)>> {
    let mut builder = Builder { cells: 0, max_cells };
    let convert = values.iter().map(|(name, value)| match builder.array(&[value.kind.as_ref()]) {
        Ok(array) => Ok((name.clone(), Value::from_array(array)?)),
        Err(error) => Err(Error::invalid(format_args!("{noun} `{name}`: {}", error.message()))),
    });
    convert.collect()
}

/// Reads the columns of the IPC stream in `field`, which has one row. No bytes are no values.
pub(crate) fn from_row(field: &str, stream: &[u8], max_bytes: usize) -> Result<Vec<(String, Value)>> {
    if stream.is_empty() {
        return Ok(Vec::new());
    }
    let (schema, batches) = read_stream(field, stream, max_bytes)?;
    let rows: usize = batches.iter().map(RecordBatch::num_rows).sum();
    let row = batches.into_iter().find(|batch| rows == 1 && batch.num_rows() == 1);
    let row = row.ok_or_else(|| bad_request(format_args!("`{field}` must hold one row, not {rows}")))?;
    let columns = schema.fields().iter().zip(row.columns());
    columns.map(|(field, column)| Ok((field.name().clone(), Value::from_array(column.clone())?))).collect()
}

/// Writes values as an IPC stream of one row, so that they keep their types.
pub(crate) fn to_row<'a>(values: impl Iterator<Item = (&'a str, &'a Value)>) -> Result<Bytes> {
    let columns: Vec<_> = values.map(|(name, value)| (name, value.array().clone(), true)).collect();
    if columns.is_empty() {
        return Ok(Bytes::new());
    }
    let row = RecordBatch::try_from_iter_with_nullable(columns)?;
    Ok(anabranch_ipc::write_stream(row.schema_ref(), [&row]).map_err(arrow_error)?.into())
}

struct Builder {
    cells: usize,
    max_cells: usize,
}

impl Builder {
    fn array(&mut self, items: &Items<'_>) -> Result<ArrayRef> {
        self.cells += items.len();
        if self.cells > self.max_cells {
            return Err(Error::invalid(format_args!("there are more than {} values", self.max_cells)));
        }
        let array = match items.iter().flatten().next() {
            None => Some(Arc::new(NullArray::new(items.len())) as ArrayRef),
            Some(Kind::Bool(_)) => flat::<BooleanArray, _>(items, boolean),
            Some(Kind::Text(_)) => flat::<StringArray, _>(items, text),
            Some(Kind::Int(_) | Kind::Uint(_) | Kind::Float(_)) => {
                flat::<Int64Array, _>(items, |kind| i64::try_from(integer(kind)?).ok())
                    .or_else(|| flat::<UInt64Array, _>(items, |kind| u64::try_from(integer(kind)?).ok()))
                    .or_else(|| flat::<Float64Array, _>(items, float))
            }
            Some(Kind::List(_)) => all(items, list).map(|lists| self.lists(&lists)).transpose()?,
            Some(Kind::Object(_)) => all(items, object).map(|objects| self.objects(&objects)).transpose()?,
        };
        array.ok_or_else(|| Error::invalid("no one type holds all the items of a list exactly"))
    }

    fn lists(&mut self, lists: &[Option<&[v1::Value]>]) -> Result<ArrayRef> {
        let items: Vec<_> =
            lists.iter().flatten().copied().flatten().map(|item| item.kind.as_ref()).collect();
        let items = self.array(&items)?;
        let field = Arc::new(Field::new_list_field(items.data_type().clone(), true));
        let offsets = OffsetBuffer::from_lengths(lists.iter().map(|list| list.map_or(0, <[_]>::len)));
        Ok(Arc::new(ListArray::try_new(field, offsets, items, Some(validity(lists)))?))
    }

    fn objects(&mut self, objects: &[Option<&v1::Object>]) -> Result<ArrayRef> {
        let names: BTreeSet<_> = objects.iter().flatten().flat_map(|object| object.values.keys()).collect();
        let (mut fields, mut columns) = (Vec::new(), Vec::new());
        for name in names {
            let members: Vec<_> =
                objects.iter().map(|&object| object?.values.get(name)?.kind.as_ref()).collect();
            let column = self.array(&members)?;
            fields.push(Field::new(name, column.data_type().clone(), true));
            columns.push(column);
        }
        Ok(Arc::new(StructArray::try_new_with_length(
            fields.into(),
            columns,
            Some(validity(objects)),
            objects.len(),
        )?))
    }
}

/// Reads every item that is not null, or gives up at the first that `read` does not take.
fn all<'a, T>(items: &Items<'a>, read: impl Fn(&'a Kind) -> Option<T>) -> Option<Vec<Option<T>>> {
    items.iter().map(|item| item.map_or(Some(None), |kind| read(kind).map(Some))).collect()
}

fn flat<'a, A, T>(items: &Items<'a>, read: impl Fn(&'a Kind) -> Option<T>) -> Option<ArrayRef>
where
    A: arrow::array::Array + From<Vec<Option<T>>> + 'static,
{
    Some(Arc::new(A::from(all(items, read)?)))
}

fn validity<T>(items: &[Option<T>]) -> NullBuffer {
    items.iter().map(Option::is_some).collect()
}

fn boolean(kind: &Kind) -> Option<bool> {
    if let Kind::Bool(value) = kind { Some(*value) } else { None }
}

fn text(kind: &Kind) -> Option<&str> {
    if let Kind::Text(value) = kind { Some(value) } else { None }
}

fn list(kind: &Kind) -> Option<&[v1::Value]> {
    if let Kind::List(list) = kind { Some(&list.values) } else { None }
}

fn object(kind: &Kind) -> Option<&v1::Object> {
    if let Kind::Object(object) = kind { Some(object) } else { None }
}

fn integer(kind: &Kind) -> Option<i128> {
    match *kind {
        Kind::Int(value) => Some(value.into()),
        Kind::Uint(value) => Some(value.into()),
        _ => None,
    }
}

/// An integer counts only if a float holds it exactly.
fn float(kind: &Kind) -> Option<f64> {
    match *kind {
        Kind::Float(value) => Some(value),
        _ => integer(kind).filter(|&value| value as f64 as i128 == value).map(|value| value as f64),
    }
}
