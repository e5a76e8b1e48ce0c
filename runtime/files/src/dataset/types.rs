//! When two types are one, and which type holds the values of both.

use std::sync::Arc;

use anabranch_values::{Extension, children, values_of, with_children};
use arrow::datatypes::{DECIMAL128_MAX_PRECISION, DataType, Field, FieldRef, Fields};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Rule {
    /// Types may differ only in how Arrow spells them.
    SameColumns,
    /// Structs are united too, and numbers and times are widened.
    UnionByName,
}

/// The field that holds the values of both. It is spelled like the first wherever that will do.
pub(super) fn common(a: &FieldRef, b: &FieldRef, rule: Rule) -> Option<FieldRef> {
    match (values_of(a.data_type()), values_of(b.data_type())) {
        (_, DataType::Null) => Some(a.clone()),
        (DataType::Null, _) => Some(Arc::new(nullable_within(b).as_ref().clone().with_name(a.name()))),
        _ if meaning(a) != meaning(b) => None,
        (ours, theirs) => match common_type(ours, theirs, rule)? {
            same if same == *ours => Some(a.clone()),
            wider => Some(Arc::new(a.as_ref().clone().with_data_type(wider))),
        },
    }
}

fn common_type(a: &DataType, b: &DataType, rule: Rule) -> Option<DataType> {
    use DataType::*;
    Some(match (a, b) {
        _ if a == b || (a.is_string() && b.is_string()) => a.clone(),
        (Binary | LargeBinary | BinaryView, Binary | LargeBinary | BinaryView) => a.clone(),
        // A zone says only how to show an instant.
        (Timestamp(unit, Some(_)), Timestamp(other, Some(_))) if unit == other => a.clone(),
        _ if decimal(a).is_some() && decimal(a) == decimal(b) => a.clone(),
        (FixedSizeList(ours, size), FixedSizeList(theirs, other)) if size == other => {
            FixedSizeList(common(ours, theirs, rule)?, *size)
        }
        (
            List(ours) | LargeList(ours) | ListView(ours) | LargeListView(ours),
            List(theirs) | LargeList(theirs) | ListView(theirs) | LargeListView(theirs),
        ) => with_children(a, vec![common(ours, theirs, rule)?]),
        (Map(ours, is_sorted), Map(theirs, is_also_sorted)) if is_sorted <= is_also_sorted => {
            let pairs = children(ours.data_type()).into_iter().zip(children(theirs.data_type()));
            let entry =
                Struct(pairs.map(|(ours, theirs)| common(ours, theirs, rule)).collect::<Option<_>>()?);
            Map(Arc::new(ours.as_ref().clone().with_data_type(entry)), *is_sorted)
        }
        (Struct(ours), Struct(theirs)) => Struct(common_members(ours, theirs, rule)?),
        _ if rule == Rule::UnionByName => wider(a, b)?,
        _ => return None,
    })
}

fn common_members(ours: &Fields, theirs: &Fields, rule: Rule) -> Option<Fields> {
    if same_names(ours, theirs) {
        return ours.iter().zip(theirs).map(|(ours, theirs)| common(ours, theirs, rule)).collect();
    } else if rule == Rule::SameColumns {
        return None;
    }
    let shared = ours.iter().map(|member| match theirs.find(member.name()) {
        Some((_, other)) => common(member, other, rule),
        None => Some(member.clone()),
    });
    let new = theirs.iter().filter(|member| ours.find(member.name()).is_none());
    shared.chain(new.map(|member| Some(nullable_within(member)))).collect()
}

pub(super) fn same_names(a: &Fields, b: &Fields) -> bool {
    a.iter().map(|field| field.name()).eq(b.iter().map(|field| field.name()))
}

/// A value that the wider type cannot hold after all, such as a huge integer among floats, fails when it is read.
fn wider(a: &DataType, b: &DataType) -> Option<DataType> {
    use DataType::*;
    let larger = || if a.primitive_width() >= b.primitive_width() { a.clone() } else { b.clone() };
    let is_plain_number = |it: &DataType| it.is_integer() || it.is_floating();
    Some(match (a, b) {
        _ if a.is_floating() && b.is_floating() => larger(),
        _ if a.is_integer() && b.is_integer() && a.is_signed_integer() == b.is_signed_integer() => larger(),
        _ if a.is_integer() && b.is_integer() => Int64,
        _ if is_plain_number(a) && is_plain_number(b) => Float64,
        (Timestamp(unit, zone), Timestamp(other, other_zone)) if zone.is_some() == other_zone.is_some() => {
            Timestamp(*unit.max(other), zone.clone())
        }
        _ => {
            let ((precision, scale), (other_precision, other_scale)) = (decimal(a)?, decimal(b)?);
            let whole = (precision - scale).max(other_precision - other_scale);
            let scale = scale.max(other_scale);
            let precision = u8::try_from(whole + scale).ok().filter(|it| *it <= DECIMAL128_MAX_PRECISION)?;
            Decimal128(precision, scale as i8)
        }
    })
}

fn decimal(data_type: &DataType) -> Option<(i16, i16)> {
    use DataType::*;
    match *data_type {
        Decimal32(precision, scale)
        | Decimal64(precision, scale)
        | Decimal128(precision, scale)
        | Decimal256(precision, scale) => Some((precision.into(), scale.into())),
        _ => None,
    }
}

/// The type without those dictionaries and runs whose values pass a test, at any depth outside a union.
pub(crate) fn unpacked(data_type: &DataType, test: fn(&DataType) -> bool) -> DataType {
    let values = values_of(data_type);
    let within = children(values).into_iter();
    let within =
        within.map(|it| Arc::new(it.as_ref().clone().with_data_type(unpacked(it.data_type(), test))));
    match within.collect::<Vec<_>>() {
        _ if values != data_type && !test(values) => data_type.clone(),
        within if within.is_empty() || matches!(values, DataType::Union(..)) => values.clone(),
        within => with_children(values, within),
    }
}

/// How many values the narrowest dictionary within a type has keys for.
pub(crate) fn most_values(data_type: &DataType) -> usize {
    match data_type {
        DataType::Dictionary(keys, _) if keys.primitive_width() == Some(1) => i8::MAX as usize,
        DataType::Dictionary(keys, _) if keys.primitive_width() == Some(2) => i16::MAX as usize,
        _ => children(data_type).iter().map(|it| most_values(it.data_type())).min().unwrap_or(usize::MAX),
    }
}

/// The field with NULL allowed at every depth, but for a map's entries and keys, which never have one.
pub(super) fn nullable_within(field: &FieldRef) -> FieldRef {
    use DataType::*;
    let relaxed = |fields: Vec<&FieldRef>| fields.into_iter().map(nullable_within).collect::<Vec<_>>();
    let data_type =
        match field.data_type() {
            Map(entry, is_sorted) => {
                let mut members = relaxed(children(entry.data_type()));
                members.iter_mut().take(1).for_each(|key| Arc::make_mut(key).set_nullable(false));
                Map(Arc::new(entry.as_ref().clone().with_data_type(Struct(members.into()))), *is_sorted)
            }
            nested @ (List(_) | LargeList(_) | ListView(_) | LargeListView(_) | FixedSizeList(..)
            | Struct(_)) => with_children(nested, relaxed(children(nested))),
            other => other.clone(),
        };
    Arc::new(field.as_ref().clone().with_data_type(data_type).with_nullable(true))
}

/// Whether two fields that are nested alike have the same extension types, where those change what is stored.
pub fn means_the_same(a: &Field, b: &Field) -> bool {
    let mut pairs = children(a.data_type()).into_iter().zip(children(b.data_type()));
    meaning(a) == meaning(b) && pairs.all(|(a, b)| means_the_same(a, b))
}

fn meaning(field: &Field) -> Option<Extension<'_>> {
    Extension::of(field).filter(|extension| !extension.is_readable_as_stored())
}

pub(super) fn describe(field: &Field) -> String {
    meaning(field).map_or_else(|| field.data_type().to_string(), |extension| extension.to_string())
}
