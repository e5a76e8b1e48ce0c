//! Hive keys: folders that are named `key=value`. They are read as DuckDB reads them.

use std::collections::BTreeMap;
use std::path::Path;

use anabranch_values::cast_strictly;
use arrow::array::{ArrayRef, StringArray};
use arrow::datatypes::{DataType, Field};
use chrono::NaiveDate;
use percent_encoding::percent_decode;

use crate::{Error, Result};

/// A key has the first of these that fits all its values.
const TYPES: [DataType; 3] = [DataType::Int64, DataType::Date32, DataType::Utf8];

type Pairs = BTreeMap<String, Option<String>>;

/// The keys that all the paths have, in the order of their names.
pub(super) fn keys<'a>(mut paths: impl Iterator<Item = &'a Path>) -> Result<Vec<Field>> {
    let Some(first) = paths.next() else { return Ok(Vec::new()) };
    let names: Vec<_> = pairs(first)?.into_keys().collect();
    let mut candidates = vec![(TYPES.to_vec(), false); names.len()];
    for path in std::iter::once(first).chain(paths) {
        let mut found = pairs(path)?;
        let missing = names.iter().find(|name| !found.contains_key(*name));
        if let Some(odd) = missing.or_else(|| found.keys().find(|name| !names.contains(name))) {
            let cause = format!("its Hive keys are not those of {first:?}: only one of the two has `{odd}`");
            return Err(Error::invalid(cause).of(path));
        }
        for (name, (types, has_value)) in names.iter().zip(&mut candidates) {
            if let Some(value) = found.remove(name).flatten() {
                types.retain(|data_type| fits(&value, data_type));
                *has_value = true;
            }
        }
    }
    let field = |(name, (mut types, has_value)): (String, (Vec<_>, bool))| {
        Field::new(name, if has_value { types.remove(0) } else { DataType::Utf8 }, true)
    };
    Ok(names.into_iter().zip(candidates).map(field).collect())
}

/// A column for each key, with a row for each path.
pub(super) fn values(keys: &[Field], paths: &[&Path]) -> Result<Vec<ArrayRef>> {
    let mut texts = vec![Vec::new(); keys.len()];
    for path in if keys.is_empty() { &[] } else { paths } {
        let mut found = pairs(path)?;
        for (key, texts) in keys.iter().zip(&mut texts) {
            // The keys were chosen from the files that there were a moment ago.
            let is_fit = |value: &Option<String>| value.as_ref().is_none_or(|it| fits(it, key.data_type()));
            texts.push(found.remove(key.name()).filter(is_fit).ok_or_else(|| Error::changed().of(path))?);
        }
    }
    let typed = |(key, texts): (&Field, _)| Ok(cast_strictly(&StringArray::from(texts), key.data_type())?);
    keys.iter().zip(texts).map(typed).collect()
}

fn pairs(path: &Path) -> Result<Pairs> {
    let decoded = |bytes| {
        let text = percent_decode(bytes).decode_utf8();
        text.map(String::from).map_err(|_| Error::invalid("a Hive key or its value is not UTF-8").of(path))
    };
    let (mut pairs, mut folders) = (Pairs::new(), Vec::new());
    for name in path.parent().into_iter().flatten() {
        if name == ".." { folders.truncate(folders.len().saturating_sub(1)) } else { folders.push(name) }
    }
    for folder in folders.into_iter().map(|name| name.as_encoded_bytes()) {
        let Some(sign @ 1..) = folder.iter().position(|byte| *byte == b'=') else { continue };
        let (key, value) = (decoded(&folder[..sign])?, decoded(&folder[sign + 1..])?);
        let is_null = value == "__HIVE_DEFAULT_PARTITION__" || value.eq_ignore_ascii_case("null");
        let value = (!is_null).then_some(value);
        if pairs.insert(key.clone(), value.clone()).is_some_and(|earlier| earlier != value) {
            return Err(Error::invalid(format!("it has two values for the Hive key `{key}`")).of(path));
        }
    }
    Ok(pairs)
}

/// Whether the type would write the value in just this way. So `007` and `+1` stay text.
fn fits(value: &str, data_type: &DataType) -> bool {
    match data_type {
        DataType::Int64 => value.parse().is_ok_and(|number: i64| number.to_string() == value),
        DataType::Date32 => {
            value.len() == 10 && value.parse().is_ok_and(|day: NaiveDate| day.to_string() == value)
        }
        _ => true,
    }
}
