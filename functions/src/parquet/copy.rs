//! COPY FROM: a file's columns as those of a table.

use anabranch_core::arrow::array::ArrayRef;
use anabranch_core::arrow::compute::can_cast_types;
use anabranch_core::arrow::datatypes::{DataType, Field, Schema};
use anabranch_core::{Error, Result};
use anabranch_files::dataset::means_the_same;
use anabranch_values::cast_strictly;

use super::types::native_field;
use crate::extension::{from_native, to_native, type_name};

/// A file's column as a table's, if [`check_copy`] let it pass.
pub(super) fn copied(found: &Field, column: &ArrayRef, wanted: &Field) -> Result<ArrayRef> {
    if found.data_type().equals_datatype(wanted.data_type()) && means_the_same(found, wanted) {
        return Ok(cast_strictly(column, wanted.data_type())?);
    }
    let (_, native) = to_native(found, column)?;
    from_native(wanted, &cast_strictly(&native, native_field(wanted)?.data_type())?)
}

/// Columns go by position. A cast that can round is left to the user, who can write it in a query.
pub(super) fn check_copy(file: &Schema, table: &Schema) -> Result<()> {
    if file.fields().len() != table.fields().len() {
        return Err(Error::invalid(format!(
            "the file has {} columns, and the table {}",
            file.fields().len(),
            table.fields().len()
        )));
    }
    for (found, wanted) in file.fields().iter().zip(table.fields()) {
        let (native_found, native_wanted) = (native_field(found)?, native_field(wanted)?);
        let (from, to) = (native_found.data_type(), native_wanted.data_type());
        if !never_rounds(from, to)
            || !can_cast_types(from, to)
            || !means_the_same(&native_found, &native_wanted)
        {
            let (from, to) = (type_name(found), type_name(wanted));
            return Err(Error::invalid(format!(
                "column `{}` of the file is {from}, and the table's is {to}; use INSERT with read_parquet",
                found.name()
            )));
        }
    }
    Ok(())
}

/// Whether a cast keeps each value, or else fails.
fn never_rounds(from: &DataType, to: &DataType) -> bool {
    use DataType::*;
    match (from, to) {
        (Dictionary(_, from), to) => never_rounds(from, to),
        (from, Dictionary(_, to)) => never_rounds(from, to),
        (List(from) | LargeList(from), List(to) | LargeList(to)) => {
            never_rounds(from.data_type(), to.data_type())
        }
        (Timestamp(from, from_zone), Timestamp(to, to_zone)) => {
            from <= to && from_zone.is_some() == to_zone.is_some()
        }
        (Decimal128(_, from), Decimal128(_, to)) => from <= to,
        (Float32, Float64) | (Binary | LargeBinary | BinaryView, Binary | LargeBinary | BinaryView) => true,
        _ => {
            from.equals_datatype(to)
                || (from.is_integer() && to.is_integer())
                || (from.is_string() && to.is_string())
        }
    }
}
