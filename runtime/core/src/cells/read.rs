//! From cells to columns.

use std::collections::HashMap;
use std::slice::from_ref;

use anabranch_values::{cast_strictly, children, values_of};
use arrow::array::{
    ArrayData, ArrayRef, BooleanArray, Int64Array, NullBufferBuilder, UInt64Array, make_array,
};
use arrow::buffer::Buffer;
use arrow::compute::take;
use arrow::datatypes::{DataType, UnionMode};
use arrow::error::ArrowError;

use super::{CellWriter, fixed_width};

/// Gathers the cells of one column. After one that it cannot read, it is of no more use.
pub(crate) struct CellReader {
    data_type: DataType,
    layout: Layout,
    validity: NullBufferBuilder,
    /// The values, or a union's type ids.
    bytes: Vec<u8>,
    /// Where each value or list starts, and the last ends. For a dense union, each row's place in its member.
    offsets: Vec<i64>,
    children: Vec<Self>,
}

enum Layout {
    Null,
    Fixed(usize),
    Bytes,
    List,
    FixedList(usize),
    Struct,
    Union(Vec<i8>, UnionMode),
}

impl CellReader {
    pub(crate) fn new(data_type: &DataType) -> Self {
        use DataType::*;
        let plain = values_of(data_type);
        let layout = match plain {
            Boolean => Layout::Fixed(1),
            Utf8 | LargeUtf8 | Utf8View | Binary | LargeBinary | BinaryView => Layout::Bytes,
            List(_) | LargeList(_) | ListView(_) | LargeListView(_) | Map(..) => Layout::List,
            FixedSizeList(_, length) => Layout::FixedList(*length as usize),
            Struct(_) => Layout::Struct,
            Union(fields, mode) => Layout::Union(fields.iter().map(|(id, _)| id).collect(), *mode),
            other => fixed_width(other).map_or(Layout::Null, Layout::Fixed),
        };
        Self {
            data_type: data_type.clone(),
            validity: NullBufferBuilder::new(0),
            bytes: Vec::new(),
            offsets: if matches!(layout, Layout::Union(..)) { Vec::new() } else { vec![0] },
            children: children(plain).into_iter().map(|child| Self::new(child.data_type())).collect(),
            layout,
        }
    }

    /// Takes one cell off the front of `from`.
    pub(crate) fn read(&mut self, from: &mut &[u8]) -> Option<()> {
        match (from.split_off_first()?, &self.layout) {
            (0, _) => {
                self.push_null();
                return Some(());
            }
            (2.., _) | (_, Layout::Null) => return None,
            (_, Layout::Fixed(width)) => self.bytes.extend_from_slice(from.split_off(..*width)?),
            (_, Layout::Bytes) => {
                self.bytes.extend_from_slice(take_bytes(from)?);
                self.offsets.push(self.bytes.len() as i64);
            }
            (_, Layout::List) => {
                (0..take_length(from)?).try_for_each(|_| self.children[0].read(from))?;
                self.offsets.push(self.children[0].validity.len() as i64);
            }
            (_, &Layout::FixedList(length)) => {
                take_length(from).filter(|given| *given == length)?;
                (0..length).try_for_each(|_| self.children[0].read(from))?;
            }
            (_, Layout::Struct) => self.children.iter_mut().try_for_each(|field| field.read(from))?,
            (_, Layout::Union(ids, _)) => {
                let id = *from.split_off_first()? as i8;
                let member = ids.iter().position(|known| *known == id)?;
                self.choose(member)?.read(from)?;
            }
        }
        self.validity.append_non_null();
        Some(())
    }

    pub(crate) fn push_null(&mut self) {
        match self.layout {
            Layout::Null => {}
            Layout::Fixed(width) => self.bytes.resize(self.bytes.len() + width, 0),
            Layout::Bytes | Layout::List => self.offsets.extend_from_within(self.offsets.len() - 1..),
            Layout::FixedList(length) => (0..length).for_each(|_| self.children[0].push_null()),
            Layout::Struct => self.children.iter_mut().for_each(Self::push_null),
            Layout::Union(..) => self.choose(0).into_iter().for_each(Self::push_null),
        }
        self.validity.append_null();
    }

    /// The member of a union that takes the next cell.
    fn choose(&mut self, member: usize) -> Option<&mut Self> {
        let Layout::Union(ids, mode) = &self.layout else { return None };
        self.bytes.push(*ids.get(member)? as u8);
        self.offsets.push(self.children[member].validity.len() as i64);
        if *mode == UnionMode::Sparse {
            let others = self.children.iter_mut().enumerate().filter(|(other, _)| *other != member);
            others.for_each(|(_, other)| other.push_null());
        }
        Some(&mut self.children[member])
    }

    pub(crate) fn finish(mut self) -> Result<ArrayRef, ArrowError> {
        use DataType::*;
        let plain = values_of(&self.data_type).clone();
        let (rows, nulls) = (self.validity.len(), self.validity.finish());
        let narrow = |wide: &[i64]| -> Result<Buffer, ArrowError> {
            let narrow = cast_strictly(&Int64Array::from(wide.to_vec()), &Int32)?;
            Ok(narrow.to_data().buffers()[0].clone())
        };
        let sizes = || Vec::from_iter(self.offsets.windows(2).map(|ends| ends[1] - ends[0]));
        let (built_as, buffers) = match (&self.layout, &plain) {
            (_, Boolean) => {
                let bits = BooleanArray::from_iter(self.bytes.iter().map(|byte| *byte != 0));
                (Boolean, vec![bits.values().inner().clone()])
            }
            (Layout::Fixed(_), _) | (Layout::Union(_, UnionMode::Sparse), _) => {
                (plain.clone(), vec![self.bytes.into()])
            }
            (Layout::Union(..), _) => (plain.clone(), vec![self.bytes.into(), narrow(&self.offsets)?]),
            (Layout::Bytes, _) if plain.is_string() => {
                (LargeUtf8, vec![self.offsets.into(), self.bytes.into()])
            }
            (Layout::Bytes, _) => (LargeBinary, vec![self.offsets.into(), self.bytes.into()]),
            (_, List(_) | Map(..)) => (plain.clone(), vec![narrow(&self.offsets)?]),
            (_, LargeList(_)) => (plain.clone(), vec![self.offsets.into()]),
            (_, ListView(_)) => (plain.clone(), vec![narrow(&self.offsets[..rows])?, narrow(&sizes())?]),
            (_, LargeListView(_)) => {
                (plain.clone(), vec![self.offsets[..rows].to_vec().into(), sizes().into()])
            }
            _ => (plain.clone(), Vec::new()),
        };
        let children = self.children.into_iter().map(|child| Ok(child.finish()?.to_data()));
        let data = ArrayData::builder(built_as)
            .len(rows)
            .nulls(nulls.filter(|_| !matches!(self.layout, Layout::Null | Layout::Union(..))))
            .buffers(buffers)
            .child_data(children.collect::<Result<_, ArrowError>>()?);
        encode(cast_strictly(&make_array(data.align_buffers(true).build()?), &plain)?, &self.data_type)
    }
}

/// Makes a dictionary or runs of plain values, which Arrow's cast does for only some types.
fn encode(plain: ArrayRef, encoded: &DataType) -> Result<ArrayRef, ArrowError> {
    let data = ArrayData::builder(encoded.clone()).len(plain.len());
    let data = match encoded {
        DataType::Dictionary(key_type, value_type) => {
            let (cells, mut known, mut firsts) =
                (CellWriter::new(from_ref(&plain)), HashMap::new(), Vec::new());
            let key = |row: usize| {
                let mut cell = Vec::new();
                cells.put(row, &mut cell);
                let add = || {
                    firsts.push(row as u64);
                    firsts.len() as u64 - 1
                };
                (cell != [0]).then(|| *known.entry(cell).or_insert_with(add))
            };
            let keys = cast_strictly(&UInt64Array::from_iter((0..plain.len()).map(key)), key_type)?.to_data();
            let values = encode(take(&plain, &UInt64Array::from(firsts), None)?, value_type)?;
            keys.into_builder().data_type(encoded.clone()).add_child_data(values.to_data())
        }
        DataType::RunEndEncoded(ends, values) => {
            let ends =
                cast_strictly(&UInt64Array::from_iter_values(1..=plain.len() as u64), ends.data_type())?;
            data.child_data(vec![ends.to_data(), encode(plain, values.data_type())?.to_data()])
        }
        _ => return Ok(plain),
    };
    data.build().map(make_array)
}

pub(crate) fn take_length(from: &mut &[u8]) -> Option<usize> {
    let mut length = 0;
    for shift in (0..usize::BITS).step_by(7) {
        let byte = from.split_off_first()?;
        length |= usize::from(byte & 0x7f) << shift;
        if byte & 0x80 == 0 {
            return Some(length);
        }
    }
    None
}

fn take_bytes<'a>(from: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = take_length(from)?;
    from.split_off(..length)
}
