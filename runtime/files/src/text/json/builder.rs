//! The second pass over JSON: values into nested Arrow arrays.

use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use arrow::array::{ArrayRef, ListArray, NullBufferBuilder, StructArray};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::{DataType, Field, FieldRef, Fields};
use indexmap::IndexMap;
use serde_json::value::RawValue;

use super::super::column::{Column, Reading};
use super::super::evidence::Conventions;
use super::super::quote;
use super::rows::{Object, Value};
use super::shape::{Keys, Shape, find};
use crate::options::InputOptions;

/// Every absent key takes room as a null, so a short row of sparse objects can be huge in Arrow.
const MAX_BATCH_MIB: usize = 128;

/// The columns of an object. NULLs are filled in only before a value, so an absent key costs no time.
pub(super) struct Members {
    pub fields: Fields,
    /// How many values one of these objects takes room for.
    pub width: usize,
    builders: IndexMap<String, Builder>,
}

impl Members {
    pub(super) fn new(keys: Keys, conventions: &Conventions, notes: &mut Vec<String>) -> Result<Self> {
        let builders =
            keys.shapes.into_iter().map(|(key, it)| Ok((key, Builder::new(it, conventions, notes)?)));
        let builders: IndexMap<_, _> = builders.collect::<Result<_>>()?;
        let fields = builders.iter().map(|(name, it)| Field::new(name, it.data_type(), true)).collect();
        Ok(Self { fields, width: builders.values().map(Builder::width).sum(), builders })
    }

    /// Adds to `bytes` about what the object's text and items take in Arrow.
    pub(super) fn push(
        &mut self,
        row: usize,
        object: &Object<'_>,
        line: u64,
        options: &InputOptions,
        bytes: &mut usize,
    ) -> Result<()> {
        for (likely, (key, value)) in object.0.iter().enumerate() {
            match find(&self.builders, key, likely) {
                Some(index) => self.builders[index].push(row, value, line, options, bytes)?,
                None => bail!("line {line} changed while it was read"),
            }
        }
        Ok(())
    }

    pub(super) fn finish(&mut self, rows: usize) -> Result<Vec<ArrayRef>> {
        self.builders.values_mut().map(|builder| builder.finish(rows)).collect()
    }
}

enum Builder {
    Scalar(Column),
    List { field: FieldRef, items: Box<Builder>, offsets: Vec<i32>, nulls: NullBufferBuilder },
    Struct { members: Members, nulls: NullBufferBuilder },
}

impl Builder {
    fn new(shape: Shape, conventions: &Conventions, notes: &mut Vec<String>) -> Result<Self> {
        let nulls = NullBufferBuilder::new(0);
        let reading = match (shape.mixed_at, shape.items, shape.keys) {
            (Some(line), ..) => {
                let column = quote(&shape.path);
                notes.push(format!("column {column} is read as text: its structure changes on line {line}"));
                Reading::Text
            }
            (_, Some(items), _) => {
                let items = Box::new(Self::new(*items, conventions, notes)?);
                let field = Arc::new(Field::new_list_field(items.data_type(), true));
                return Ok(Self::List { field, items, offsets: vec![0], nulls });
            }
            (_, _, Some(keys)) if !keys.shapes.is_empty() => {
                return Ok(Self::Struct { members: Members::new(keys, conventions, notes)?, nulls });
            }
            _ => shape.scalars.decide(&shape.path, conventions, notes)?,
        };
        Ok(Self::Scalar(Column::new(&shape.path, reading)))
    }

    fn data_type(&self) -> DataType {
        match self {
            Self::Scalar(column) => column.data_type(),
            Self::List { field, .. } => DataType::List(field.clone()),
            Self::Struct { members, .. } => DataType::Struct(members.fields.clone()),
        }
    }

    fn width(&self) -> usize {
        if let Self::Struct { members, .. } = self { 1 + members.width } else { 1 }
    }

    fn push(
        &mut self,
        row: usize,
        raw: &RawValue,
        line: u64,
        options: &InputOptions,
        bytes: &mut usize,
    ) -> Result<()> {
        match (self, Value::parse(raw, line, options)?) {
            (_, Value::Null) => {}
            (Self::Scalar(column), value) => {
                let text: &str = if let Value::String(text) = &value { text } else { raw.get() };
                *bytes += text.len();
                column.push(row, text, line)?;
            }
            (Self::List { items, offsets, nulls, .. }, Value::Array(values)) => {
                *bytes += 8 * items.width() * values.len();
                ensure!(
                    *bytes < MAX_BATCH_MIB << 20,
                    "the row on line {line} takes more than {MAX_BATCH_MIB} MiB; --type NAME=text keeps a value as JSON"
                );
                let first = fill_to(row, offsets, nulls);
                offsets.push((first + values.len()) as i32);
                nulls.append_non_null();
                (first..)
                    .zip(values)
                    .try_for_each(|(at, value)| items.push(at, value, line, options, bytes))?;
            }
            (Self::Struct { members, nulls }, Value::Object(object)) => {
                nulls.append_n_nulls(row.saturating_sub(nulls.len()));
                nulls.append_non_null();
                members.push(row, &object, line, options, bytes)?;
            }
            _ => bail!("line {line} changed while it was read"),
        }
        Ok(())
    }

    fn finish(&mut self, rows: usize) -> Result<ArrayRef> {
        Ok(match self {
            Self::Scalar(column) => column.finish(rows)?,
            Self::List { field, items, offsets, nulls } => {
                let items = items.finish(fill_to(rows, offsets, nulls))?;
                let offsets = OffsetBuffer::new(std::mem::replace(offsets, vec![0]).into());
                Arc::new(ListArray::try_new(field.clone(), offsets, items, nulls.finish())?)
            }
            Self::Struct { members, nulls } => {
                nulls.append_n_nulls(rows.saturating_sub(nulls.len()));
                Arc::new(StructArray::try_new(members.fields.clone(), members.finish(rows)?, nulls.finish())?)
            }
        })
    }
}

/// Adds NULL lists until there are `rows`, and gives the number of their items.
fn fill_to(rows: usize, offsets: &mut Vec<i32>, nulls: &mut NullBufferBuilder) -> usize {
    let end = offsets.last().copied().unwrap_or(0);
    nulls.append_n_nulls(rows.saturating_sub(nulls.len()));
    offsets.resize(rows + 1, end);
    end as usize
}
