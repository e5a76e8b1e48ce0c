//! Converts what a caller sent to the declared type, exactly or not at all.

pub(super) mod decimal;
mod time;

use std::sync::Arc;

use anabranch_values::{Extension, cast_exactly, cast_strictly, children, values_of};
use arrow::array::{Array, ArrayRef, AsArray, ListArray, MapArray, StructArray, UInt64Array, new_null_array};
use arrow::buffer::OffsetBuffer;
use arrow::compute::take;
use arrow::datatypes::{DataType, Field, FieldRef, Float64Type};

use super::value::Value;
use crate::{Error, Result};

pub(crate) const EXTENSION_NAME: &str = "ARROW:extension:name";
pub(crate) const EXTENSION_METADATA: &str = "ARROW:extension:metadata";

/// How well a type suits a parameter. Overloads prefer the earlier variants.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Fit {
    Exact,
    Family,
    Any,
    Converted,
}

#[derive(Clone, Copy, PartialEq)]
enum Family {
    Null,
    Integer,
    Float,
    Decimal,
    Text,
    Binary,
    List,
    Other,
}

fn family(data_type: &DataType) -> Family {
    use DataType::*;
    let data_type = values_of(data_type);
    match data_type {
        Null => Family::Null,
        Utf8 | LargeUtf8 | Utf8View => Family::Text,
        Binary | LargeBinary | BinaryView | FixedSizeBinary(_) => Family::Binary,
        List(_) | LargeList(_) | ListView(_) | LargeListView(_) | FixedSizeList(..) => Family::List,
        _ if data_type.is_integer() => Family::Integer,
        _ if data_type.is_floating() => Family::Float,
        _ if data_type.is_numeric() => Family::Decimal,
        _ => Family::Other,
    }
}

/// How a column suits a parameter, if it does. An extension type suits by its meaning, and not by its storage.
pub(crate) fn field_fit(from: &Field, to: &DataType) -> Option<Fit> {
    match Extension::of(from) {
        Some(Extension::Bool8) => type_fit(&DataType::Boolean, to),
        Some(extension) if !extension.is_readable_as_stored() => None,
        _ => type_fit(from.data_type(), to),
    }
}

/// The same for an array without its field, where an `Int8` may be a Boolean in a byte.
pub(crate) fn column_fit(from: &DataType, to: &DataType) -> Option<Fit> {
    let is_bool8 = (from, to) == (&DataType::Int8, &DataType::Boolean);
    type_fit(from, to).or(is_bool8.then_some(Fit::Converted))
}

fn type_fit(from: &DataType, to: &DataType) -> Option<Fit> {
    use Family::*;
    match (family(from), family(to)) {
        _ if from == to => Some(Fit::Exact),
        _ if values_of(from) == to => Some(Fit::Family),
        (Integer, Integer) | (Float | Decimal, Float | Decimal) | (Text, Text) | (Binary, Binary) => {
            Some(Fit::Family)
        }
        (Null, _) | (Integer, Float | Decimal) => Some(Fit::Converted),
        _ if matches!((values_of(from), to), (DataType::Interval(_), DataType::Duration(_))) => {
            Some(Fit::Converted)
        }
        _ => is_respelled(values_of(from), to).then_some(Fit::Family),
    }
}

/// Whether a nested or temporal type differs from another only in units, layout, and what its own values may.
fn is_respelled(from: &DataType, to: &DataType) -> bool {
    use DataType::*;
    let (given, wanted) = (children(from), children(to));
    let fits = |(given, wanted): (&FieldRef, &FieldRef)| field_fit(given, wanted.data_type()).is_some();
    match (from, to) {
        (Timestamp(_, given), Timestamp(_, wanted)) => given.is_some() == wanted.is_some(),
        (Date32 | Date64, Date32 | Date64) | (Duration(_), Duration(_)) => true,
        (Time32(_) | Time64(_), Time32(_) | Time64(_)) => true,
        (Struct(given), Struct(wanted)) => {
            let named =
                |wanted: &FieldRef| given.find(wanted.name()).is_some_and(|(_, given)| fits((given, wanted)));
            given.len() == wanted.len() && wanted.iter().all(named)
        }
        (Map(..), Map(..)) => {
            children(given[0].data_type()).into_iter().zip(children(wanted[0].data_type())).all(fits)
        }
        _ => family(from) == Family::List && family(to) == Family::List && fits((given[0], wanted[0])),
    }
}

/// How a constant suits a parameter. It has more ways than a column, since JSON and command lines have only text and plain numbers.
pub(crate) fn constant_fit(from: &DataType, to: &DataType) -> Option<Fit> {
    use Family::*;
    column_fit(from, to).or(match (family(from), family(to)) {
        (List, List) => Some(Fit::Family),
        (Text, Integer | Float | Decimal | Binary | Other) | (Float | Decimal, Integer) => {
            Some(Fit::Converted)
        }
        _ => None,
    })
}

/// Converts a column that [fits](column_fit). A decimal becomes the nearest float; nothing else is rounded.
pub(crate) fn column(array: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    let from = array.data_type();
    if from == to {
        return Ok(array.clone());
    }
    if values_of(from) != from {
        return column(&cast(array, values_of(from))?, to);
    }
    if from.is_null() {
        return Ok(new_null_array(to, array.len()));
    }
    match (from, to) {
        _ if to.is_nested() => nested(array, to).or_else(|error| {
            // A NULL list or struct can still have values within it, which are no row's.
            let nulls = array.nulls().filter(|nulls| nulls.null_count() > 0).ok_or(error)?;
            let rows = UInt64Array::new((0..array.len() as u64).collect(), Some(nulls.clone()));
            nested(&take(array, &rows, None)?, to)
        }),
        (DataType::Interval(_), DataType::Duration(unit)) => time::durations(array, *unit),
        // Arrow has no cast between these.
        (DataType::BinaryView, DataType::FixedSizeBinary(_)) => column(&cast(array, &DataType::Binary)?, to),
        _ if from.is_temporal() => {
            let converted = cast(array, to)?;
            if cast(&converted, from)? == array.clone() { Ok(converted) } else { Err(inexact(from, to)) }
        }
        _ if family(to) == Family::Decimal => decimal::converted(array, to)?.ok_or_else(|| inexact(from, to)),
        _ => cast_exactly(array, to).map_err(Error::invalid)?.ok_or_else(|| inexact(from, to)),
    }
}

fn nested(array: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    let rounded = || inexact(array.data_type(), to);
    match to {
        DataType::Struct(fields) => {
            let given = array.as_struct_opt().ok_or_else(rounded)?;
            let field = |field: &FieldRef| {
                column(given.column_by_name(field.name()).ok_or_else(rounded)?, field.data_type())
            };
            let columns = fields.iter().map(field).collect::<Result<_>>()?;
            let structs = StructArray::try_new_with_length(
                fields.clone(),
                columns,
                given.nulls().cloned(),
                given.len(),
            );
            Ok(Arc::new(structs.map_err(Error::invalid)?))
        }
        DataType::Map(entry, is_sorted) => {
            let (given, DataType::Struct(pair)) =
                (array.as_map_opt().ok_or_else(rounded)?, entry.data_type())
            else {
                return Err(rounded());
            };
            let sides = given
                .entries()
                .columns()
                .iter()
                .zip(pair)
                .map(|(side, field)| column(side, field.data_type()));
            let entries = StructArray::try_new(pair.clone(), sides.collect::<Result<_>>()?, None)
                .map_err(Error::invalid)?;
            Ok(Arc::new(MapArray::try_new(
                entry.clone(),
                given.offsets().clone(),
                entries,
                given.nulls().cloned(),
                *is_sorted,
            )?))
        }
        _ => lists(array, to, column),
    }
}

/// Converts lists of any layout to another, and their items with `items`.
fn lists(
    array: &ArrayRef,
    to: &DataType,
    items: fn(&ArrayRef, &DataType) -> Result<ArrayRef>,
) -> Result<ArrayRef> {
    let ([given], [wanted]) = (&children(array.data_type())[..], &children(to)[..]) else {
        return Err(Error::invalid(format!("expected {to}, but got {}", array.data_type())));
    };
    let lists = cast(array, &DataType::List(FieldRef::clone(given)))?;
    let lists = lists.as_list::<i32>();
    let (first, last) = (lists.value_offsets()[0] as usize, lists.value_offsets()[lists.len()] as usize);
    let items = items(&lists.values().slice(first, last - first), wanted.data_type())?;
    let offsets = OffsetBuffer::from_lengths(lists.offsets().lengths());
    let lists = ListArray::try_new(FieldRef::clone(wanted), offsets, items, lists.nulls().cloned());
    cast(&(Arc::new(lists.map_err(Error::invalid)?) as ArrayRef), to)
}

/// Converts a constant, or says why it cannot be done exactly.
pub(crate) fn constant(value: &Value, to: &DataType) -> Result<Value> {
    constants(&value.0, to).map(Value)
}

fn constants(array: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    let from = array.data_type();
    if constant_fit(from, to).is_none() {
        return Err(Error::invalid(format!("expected {to}, but got {from}")));
    }
    if from.is_floating() && to.is_integer() {
        // Past this, the number may have been rounded before it reached us.
        const LAST_EXACT: f64 = (1_u64 << f64::MANTISSA_DIGITS) as f64;
        let floats = cast(array, &DataType::Float64)?;
        if floats.as_primitive::<Float64Type>().iter().flatten().any(|float| float.abs() >= LAST_EXACT) {
            return Err(Error::invalid("a float this large is not an exact integer; send it as text"));
        }
    }
    match (family(from), to) {
        (Family::List, _) if from.is_nested() => lists(array, to, constants),
        (
            Family::Text,
            DataType::Date32 | DataType::Time32(_) | DataType::Time64(_) | DataType::Timestamp(..),
        ) => time::parsed(&cast(array, &DataType::Utf8)?, to),
        (Family::Text, _) if family(to) == Family::Decimal => {
            decimal::parsed(cast(array, &DataType::Utf8)?.as_string(), to)
        }
        _ => column(array, to),
    }
}

fn inexact(from: &DataType, to: &DataType) -> Error {
    Error::invalid(format!("a value of type {from} cannot be held exactly as {to}"))
}

/// How many digits follow a text's point, without the zeros at their end.
fn fraction_digits(text: &str) -> usize {
    let fraction = text.split_once('.').map_or("", |(_, fraction)| fraction);
    fraction
        .split(|it: char| !it.is_ascii_digit())
        .next()
        .map_or(0, |digits| digits.trim_end_matches('0').len())
}

fn cast(array: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    cast_strictly(array, to).map_err(Error::invalid)
}
