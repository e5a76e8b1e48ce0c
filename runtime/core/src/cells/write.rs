//! From columns to cells.

use std::ops::Range;

use arrow::array::{
    Array, ArrayRef, AsArray, GenericListViewArray, OffsetSizeTrait, downcast_dictionary_array,
    downcast_run_array,
};
use arrow::datatypes::DataType;

use super::fixed_width;

/// Appends what one row of a column holds.
type Put<'a> = Box<dyn Fn(usize, &mut Vec<u8>) + Send + Sync + 'a>;

/// Writes any row of some columns.
pub(crate) struct CellWriter<'a>(Vec<Put<'a>>);

impl<'a> CellWriter<'a> {
    pub(crate) fn new(columns: &'a [ArrayRef]) -> Self {
        Self(columns.iter().map(|column| cells(column)).collect())
    }

    pub(crate) fn put(&self, row: usize, out: &mut Vec<u8>) {
        self.0.iter().for_each(|put| put(row, out));
    }
}

pub(crate) fn put_length(mut length: usize, out: &mut Vec<u8>) {
    while length >= 0x80 {
        out.push(length as u8 | 0x80);
        length >>= 7;
    }
    out.push(length as u8);
}

pub(crate) fn put_bytes(bytes: &[u8], out: &mut Vec<u8>) {
    put_length(bytes.len(), out);
    out.extend_from_slice(bytes);
}

fn cells(array: &dyn Array) -> Put<'_> {
    downcast_dictionary_array! {
        array => {
            let values = cells(array.values());
            Box::new(move |row, out| match array.key(row) {
                Some(key) => values(key, out),
                None => out.push(0),
            })
        },
        _ => downcast_run_array! {
            array => {
                let values = cells(array.values());
                Box::new(move |row, out| values(array.get_physical_index(row), out))
            },
            _ => {
                let (value, nulls) = (values(array), array.logical_nulls());
                Box::new(move |row, out| {
                    let is_valid = nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row));
                    out.push(is_valid.into());
                    if is_valid {
                        value(row, out);
                    }
                })
            }
        }
    }
}

fn values(array: &dyn Array) -> Put<'_> {
    use DataType::*;
    macro_rules! bytes {
        ($typed:expr) => {{
            let typed = $typed;
            Box::new(move |row, out| put_bytes(typed.value(row).as_ref(), out))
        }};
    }
    match array.data_type() {
        Boolean => Box::new(|row, out| out.push(array.as_boolean().value(row).into())),
        Utf8 => bytes!(array.as_string::<i32>()),
        LargeUtf8 => bytes!(array.as_string::<i64>()),
        Utf8View => bytes!(array.as_string_view()),
        Binary => bytes!(array.as_binary::<i32>()),
        LargeBinary => bytes!(array.as_binary::<i64>()),
        BinaryView => bytes!(array.as_binary_view()),
        List(_) => list(array.as_list::<i32>().values(), between(array.as_list::<i32>().offsets())),
        LargeList(_) => list(array.as_list::<i64>().values(), between(array.as_list::<i64>().offsets())),
        Map(..) => list(array.as_map().entries(), between(array.as_map().offsets())),
        ListView(_) => list_view(array.as_list_view::<i32>()),
        LargeListView(_) => list_view(array.as_list_view::<i64>()),
        &FixedSizeList(_, length) => list(array.as_fixed_size_list().values(), move |row| {
            row * length as usize..(row + 1) * length as usize
        }),
        Struct(_) => {
            let fields = CellWriter::new(array.as_struct().columns());
            Box::new(move |row, out| fields.put(row, out))
        }
        Union(fields, _) => {
            let union = array.as_union();
            let members = Vec::from_iter(fields.iter().map(|(id, _)| (id, cells(union.child(id)))));
            Box::new(move |row, out| {
                out.push(union.type_id(row) as u8);
                let chosen = members.iter().filter(|(id, _)| *id == union.type_id(row));
                chosen.for_each(|(_, put)| put(union.value_offset(row), out));
            })
        }
        // The type Null has no width, and no value either.
        other => {
            let (data, width) = (array.to_data(), fixed_width(other).unwrap_or(0));
            Box::new(move |row, out| {
                out.extend_from_slice(&data.buffers()[0][(data.offset() + row) * width..][..width])
            })
        }
    }
}

fn between<O: OffsetSizeTrait>(offsets: &[O]) -> impl Fn(usize) -> Range<usize> + Send + Sync {
    |row| offsets[row].as_usize()..offsets[row + 1].as_usize()
}

fn list_view<O: OffsetSizeTrait>(lists: &GenericListViewArray<O>) -> Put<'_> {
    list(lists.values(), |row| {
        lists.value_offset(row).as_usize()..(lists.value_offset(row) + lists.value_size(row)).as_usize()
    })
}

fn list<'a>(items: &'a dyn Array, range: impl Fn(usize) -> Range<usize> + Send + Sync + 'a) -> Put<'a> {
    let item = cells(items);
    Box::new(move |row, out| {
        put_length(range(row).len(), out);
        range(row).for_each(|at| item(at, out));
    })
}
