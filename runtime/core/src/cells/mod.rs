//! Arrow values as bytes, one row at a time, for the keys and the answers of jobs.
//!
//! Stores hold these bytes, so they never change. Arrow's own row format makes no such promise.
//!
//! A cell is a 0 for NULL, or a 1 and then the value. A length is an unsigned LEB128.
//!
//! | Type | Value |
//! |---|---|
//! | Boolean | One byte |
//! | Of a fixed width | Its bytes, little-endian |
//! | Text, binary | Its length and its bytes |
//! | List, map | Its length, and a cell for each item |
//! | Struct | A cell for each field |
//! | Union | Its type id, and a cell |
//!
//! A dictionary or a run is the cell of the value that it stands for.

mod read;
mod write;

use anabranch_values::{children, values_of};
use arrow::datatypes::{DataType, Field};

pub(crate) use self::read::{CellReader, take_length};
pub(crate) use self::write::{CellWriter, put_bytes, put_length};

/// A type as text that stays the same from one release of Arrow to the next, which its `Display` does not.
pub(crate) fn spell_type(field: &Field) -> String {
    use DataType::*;
    let plain = values_of(field.data_type());
    let name = match plain {
        List(_) | LargeList(_) | ListView(_) | LargeListView(_) => "List".to_owned(),
        FixedSizeList(_, length) => format!("List{length}"),
        Map(..) => "Map".to_owned(),
        Struct(fields) => format!("Struct{:?}", Vec::from_iter(fields.iter().map(|field| field.name()))),
        Union(fields, _) => {
            format!("Union{:?}", Vec::from_iter(fields.iter().map(|(id, field)| (id, field.name()))))
        }
        LargeUtf8 | Utf8View => "Utf8".to_owned(),
        LargeBinary | BinaryView => "Binary".to_owned(),
        leaf => format!("{leaf:?}"),
    };
    let children = Vec::from_iter(children(plain).into_iter().map(|child| spell_type(child)));
    let extension =
        field.extension_type_name().map(|name| (name, field.extension_type_metadata().unwrap_or_default()));
    let extension = extension.map(|(name, metadata)| format!("{name}({}:{metadata})", metadata.len()));
    format!("{}{name}[{}]", extension.unwrap_or_default(), children.join(","))
}

/// Whether it has a dictionary whose order has a meaning, which cells do not keep.
pub(crate) fn has_ordered_dictionary(field: &Field) -> bool {
    field.dict_is_ordered() == Some(true)
        || children(values_of(field.data_type())).into_iter().any(|child| has_ordered_dictionary(child))
}

/// The width of a type whose values all take the same bytes.
fn fixed_width(data_type: &DataType) -> Option<usize> {
    match data_type {
        DataType::FixedSizeBinary(width) => usize::try_from(*width).ok(),
        other => other.primitive_width(),
    }
}
