//! The one parameter that differs from page to page, in a URL's query or in a JSON body. All else stays as it was written.

use std::collections::BTreeMap;

use anabranch_files::json::{parse_json, point, pointer_to, steps};
use serde_json::value::RawValue;
use url::{Url, form_urlencoded};

/// A JSON string's text, or any other value as it was written.
pub(super) fn plain(json: &str) -> String {
    serde_json::from_str(json).unwrap_or_else(|_| json.to_owned())
}

pub(super) fn in_query(url: &Url, name: &str) -> Option<String> {
    url.query_pairs().find(|(other, _)| other == name).map(|(_, value)| value.into_owned())
}

pub(super) fn with_query(url: &Url, name: &str, value: &str) -> Url {
    let is_other =
        |pair: &&str| form_urlencoded::parse(pair.as_bytes()).next().is_some_and(|(other, _)| other != name);
    let encoded =
        |text: &str| String::from_iter(form_urlencoded::byte_serialize(text.as_bytes())).replace('+', "%20");
    let own = format!("{}={}", encoded(name), encoded(value));
    let pairs = url.query().unwrap_or_default().split('&').filter(is_other).chain([own.as_str()]);
    let mut next = url.clone();
    next.set_query(Some(&Vec::from_iter(pairs).join("&")));
    next
}

/// `name` is a key, or a JSON pointer.
fn pointer(name: &str) -> String {
    if name.starts_with('/') { name.to_owned() } else { pointer_to(name) }
}

pub(super) fn in_body(body: &str, name: &str) -> Option<String> {
    point(parse_json(body).ok()?, &pointer(name))
        .filter(|value| value.get() != "null")
        .map(|value| plain(value.get()))
}

pub(super) fn with_body(body: &str, name: &str, json: &str) -> Result<String, String> {
    set(body, &Vec::from_iter(steps(&pointer(name))), json)
        .map_err(|_| format!("`body` has no object for {name:?} to go in"))
}

fn set(object: &str, keys: &[String], json: &str) -> serde_json::Result<String> {
    let Some((key, deeper)) = keys.split_first() else { return Ok(json.to_owned()) };
    let mut members: BTreeMap<String, Box<RawValue>> = serde_json::from_str(object)?;
    let value = set(members.get(key).map_or("{}", |inner| inner.get()), deeper, json)?;
    members.insert(key.clone(), RawValue::from_string(value)?);
    serde_json::to_string(&members)
}
