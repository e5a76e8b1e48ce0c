//! Replacing the values inside a column, however deeply they are nested.

use std::sync::Arc;

use anabranch_core::Result;
use anabranch_core::arrow::array::{Array, ArrayRef, AsArray, make_array};
use anabranch_core::arrow::compute::take;
use anabranch_core::arrow::datatypes::Field;
use anabranch_values::{children, with_children};

/// An array, and the field that describes it.
pub(crate) type Described = (Field, ArrayRef);

/// Replaces each array for which `replace` gives another. `field` must be nested as the array is.
pub(crate) fn rewrite(
    field: &Field,
    array: &ArrayRef,
    replace: fn(&Field, &ArrayRef) -> Result<Option<Described>>,
) -> Result<Described> {
    Ok(rewritten(field, array, replace)?.unwrap_or_else(|| (field.clone(), array.clone())))
}

/// `None` if nothing within the array was replaced.
fn rewritten(
    field: &Field,
    array: &ArrayRef,
    replace: fn(&Field, &ArrayRef) -> Result<Option<Described>>,
) -> Result<Option<Described>> {
    if let Some(dictionary) = array.as_any_dictionary_opt() {
        let values = dictionary.values();
        let replaced = rewritten(&field.clone().with_data_type(values.data_type().clone()), values, replace)?;
        let Some((field, values)) = replaced else { return Ok(None) };
        return Ok(Some((field, take(&values, dictionary.keys(), None)?)));
    }
    if let Some(replaced) = replace(field, array)? {
        return Ok(Some(replaced));
    }
    let mut fields: Vec<_> = children(field.data_type()).into_iter().cloned().collect();
    if fields.is_empty() {
        return Ok(None);
    }
    let data = array.to_data();
    let (mut arrays, mut is_changed) = (data.child_data().to_vec(), false);
    for (field, data) in fields.iter_mut().zip(&mut arrays) {
        if let Some((new_field, new_array)) = rewritten(field, &make_array(data.clone()), replace)? {
            (*field, *data, is_changed) = (Arc::new(new_field), new_array.to_data(), true);
        }
    }
    if !is_changed {
        return Ok(None);
    }
    let data_type = with_children(field.data_type(), fields);
    let data = data.into_builder().data_type(data_type.clone()).child_data(arrays).build()?;
    Ok(Some((field.clone().with_data_type(data_type), make_array(data))))
}
