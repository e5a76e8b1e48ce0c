//! JSON that stays as it was written, since parsing its numbers would round the long ones.

use std::collections::HashMap;

use serde_json::value::RawValue;

/// A whole document, with or without a byte order mark.
pub fn parse_json(text: &str) -> serde_json::Result<&RawValue> {
    serde_json::from_str(text.strip_prefix('\u{feff}').unwrap_or(text))
}

/// The keys of a JSON pointer.
pub fn steps(pointer: &str) -> impl Iterator<Item = String> {
    pointer.split('/').skip(1).map(|step| step.replace("~1", "/").replace("~0", "~"))
}

/// The pointer to a key of the top object.
pub fn pointer_to(key: &str) -> String {
    format!("/{}", key.replace('~', "~0").replace('/', "~1"))
}

/// What a JSON pointer leads to.
pub fn point<'a>(root: &'a RawValue, pointer: &str) -> Option<&'a RawValue> {
    steps(pointer).try_fold(root, |value, step| match value.get().starts_with('{') {
        true => serde_json::from_str::<HashMap<String, &RawValue>>(value.get()).ok()?.get(&step).copied(),
        false => serde_json::from_str::<Vec<&RawValue>>(value.get())
            .ok()?
            .get(step.parse::<usize>().ok()?)
            .copied(),
    })
}
