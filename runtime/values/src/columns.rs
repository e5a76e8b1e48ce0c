//! What a client makes of columns that it is told of.

use arrow::datatypes::{DataType, Field, Fields};

/// Clients read columns and the fields of structs by their place, so a name that has moved is another's data.
pub fn same_columns(theirs: &Fields, ours: &Fields) -> bool {
    theirs.len() == ours.len()
        && theirs
            .iter()
            .zip(ours)
            .all(|(theirs, ours)| theirs.name() == ours.name() && same_meaning(theirs, ours))
}

/// Arrow libraries rename the items of lists and the entries of maps, so those names do not count.
fn same_meaning(theirs: &Field, ours: &Field) -> bool {
    use DataType::{FixedSizeList, LargeList, LargeListView, List, ListView, Map, Struct, Union};
    let same_inside = match (theirs.data_type(), ours.data_type()) {
        (Struct(theirs), Struct(ours)) => same_columns(theirs, ours),
        (Union(theirs, _), Union(ours, _)) => same_columns(
            &theirs.iter().map(|(_, member)| member.clone()).collect(),
            &ours.iter().map(|(_, member)| member.clone()).collect(),
        ),
        (Map(theirs, _), Map(ours, _)) => match (theirs.data_type(), ours.data_type()) {
            (Struct(theirs), Struct(ours)) => theirs.iter().zip(ours).all(|(a, b)| same_meaning(a, b)),
            _ => false,
        },
        (List(theirs), List(ours))
        | (LargeList(theirs), LargeList(ours))
        | (ListView(theirs), ListView(ours))
        | (LargeListView(theirs), LargeListView(ours))
        | (FixedSizeList(theirs, _), FixedSizeList(ours, _)) => same_meaning(theirs, ours),
        _ => true,
    };
    same_inside
        && theirs.data_type().equals_datatype(ours.data_type())
        && theirs.extension_type_name() == ours.extension_type_name()
}

/// One such type in a catalog would keep all of it from loading.
pub fn is_foreign_to_duckdb(data_type: &DataType) -> bool {
    use DataType::*;
    match data_type {
        Float16 | Decimal256(..) | Union(..) => true,
        Decimal32(_, scale) | Decimal64(_, scale) | Decimal128(_, scale) => *scale < 0,
        List(item) | LargeList(item) | FixedSizeList(item, _) | Map(item, _) => {
            is_foreign_to_duckdb(item.data_type())
        }
        Struct(fields) => {
            fields.is_empty() || fields.iter().any(|field| is_foreign_to_duckdb(field.data_type()))
        }
        Dictionary(_, values) => is_foreign_to_duckdb(values),
        _ => false,
    }
}
