//! The standard functions, and the order of an enum.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, UInt64Array};
use arrow::datatypes::DataType;

use super::cast::convert;
use super::decode::cast;
use super::types::Type;
use super::value::{Kernel, Value, align, comparator};
use crate::error::{Error, Result};

/// The kernel is one of Arrow's that match text literally.
pub(super) fn match_text(kernel: Kernel<BooleanArray>, text: Value, needle: Value) -> Result<Value> {
    let (text, needle) = align(text, needle)?;
    Ok(Value::of_pair(&text, &needle, kernel(&text, &needle)?))
}

/// NULL elements match nothing, and unlike in `IN` they do not make a miss NULL.
pub(super) fn list_contains(list: &Value, value: &Value, item: &Type, common: &Type) -> Result<Value> {
    let lists = list.array.as_list::<i64>();
    let items = convert(lists.values(), item, common)?;
    let order = comparator(&items, &cast(&value.array, items.data_type())?)?;
    let nulls = value.array.logical_nulls();
    let found = (0..list.rows_with(value)).map(|row| {
        let (list, value) = (list.place(row), value.place(row));
        let known = lists.is_valid(list) && nulls.as_ref().is_none_or(|nulls| nulls.is_valid(value));
        let mut items = lists.offsets()[list] as usize..lists.offsets()[list + 1] as usize;
        known.then(|| items.any(|item| order(item, value).is_eq()))
    });
    Ok(Value::of_pair(list, value, found.collect()))
}

/// The labels of an enum, with their places in its declaration.
#[derive(Debug)]
pub(super) struct Labels(HashMap<String, u64, ahash::RandomState>);

impl Labels {
    pub(super) fn new(declaration: &ArrayRef) -> Result<Self> {
        let labels = cast(declaration, &DataType::Utf8View)?;
        let places = labels.as_string_view().iter().zip(0..);
        Ok(Self(places.filter_map(|(label, place)| Some((label?.to_owned(), place))).collect()))
    }

    pub(super) fn places(&self, labels: &ArrayRef) -> Result<ArrayRef> {
        let place = |label: &str| {
            self.0
                .get(label)
                .copied()
                .ok_or_else(|| Error::evaluation(format!("the enum has no label {label:?}")))
        };
        let labels = cast(labels, &DataType::Utf8View)?;
        let places = labels.as_string_view().iter().map(|label| label.map(place).transpose());
        Ok(Arc::new(places.collect::<Result<UInt64Array>>()?))
    }
}
