//! One response of a paged API: its items, and where the next page is.

use std::collections::HashMap;

use reqwest::StatusCode;
use reqwest::header::LINK;
use serde_json::value::RawValue;
use url::Url;

use super::client::Response;
use super::paginate::PaginateArgs;

pub(super) struct Page<'a> {
    /// As they were written.
    pub(super) items: Vec<&'a str>,
    pub(super) next: Option<Url>,
    /// The cursor's pointer leads nowhere, as on many a last page, or after a typing mistake.
    pub(super) lacks_cursor: bool,
}

impl<'a> Page<'a> {
    /// A cursor goes in the query of the `first` page's URL.
    pub(super) fn read(response: &'a Response, args: &PaginateArgs, first: &Url) -> Result<Self, String> {
        let (items, cursor) = match response.status {
            StatusCode::NO_CONTENT => (Vec::new(), None),
            _ => items_and_cursor(&response.body, args)?,
        };
        let join = |link: &str| {
            response.url.join(link).map_err(|error| format!("its next link is not a URL: {error}"))
        };
        let next = match cursor.map(cursor_text).transpose()?.flatten() {
            None if args.cursor.is_none() => next_link(response)?.map(join).transpose()?,
            Some(link) if link.starts_with("http://") || link.starts_with("https://") => Some(join(&link)?),
            text => text.map(|text| with_parameter(first, &args.cursor_param, &text)),
        };
        Ok(Self { items, next, lacks_cursor: cursor.is_none() })
    }
}

fn items_and_cursor<'a>(
    body: &'a [u8],
    args: &PaginateArgs,
) -> Result<(Vec<&'a str>, Option<&'a RawValue>), String> {
    let json = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
    let page: &RawValue = serde_json::from_slice(json).map_err(|error| format!("it is not JSON: {error}"))?;
    let items = point(page, &args.items)
        .and_then(|items| serde_json::from_str::<Vec<&RawValue>>(items.get()).ok())
        .ok_or_else(|| format!("it has no array at {:?}; point to the items with `items`", args.items))?;
    let cursor = args.cursor.as_ref().and_then(|cursor| point(page, cursor));
    Ok((items.into_iter().map(RawValue::get).collect(), cursor))
}

/// Follows a JSON pointer without parsing numbers, which would round the long ones.
fn point<'a>(root: &'a RawValue, pointer: &str) -> Option<&'a RawValue> {
    pointer.split('/').skip(1).try_fold(root, |value, step| {
        match serde_json::from_str::<HashMap<String, &RawValue>>(value.get()) {
            Ok(object) => object.get(&step.replace("~1", "/").replace("~0", "~")).copied(),
            Err(_) => serde_json::from_str::<Vec<&RawValue>>(value.get())
                .ok()?
                .get(step.parse::<usize>().ok()?)
                .copied(),
        }
    })
}

fn cursor_text(value: &RawValue) -> Result<Option<String>, String> {
    match serde_json::from_str(value.get()) {
        Ok(serde_json::Value::Null | serde_json::Value::Bool(false)) => Ok(None),
        Ok(serde_json::Value::String(text)) => Ok(Some(text).filter(|text| !text.is_empty())),
        Ok(serde_json::Value::Number(_)) => Ok(Some(value.get().to_owned())),
        _ => Err("its cursor is neither text nor a number".to_owned()),
    }
}

fn with_parameter(url: &Url, name: &str, value: &str) -> Url {
    let mut next = url.clone();
    next.query_pairs_mut()
        .clear()
        .extend_pairs(url.query_pairs().filter(|(other, _)| other != name))
        .append_pair(name, value);
    next
}

/// The target of the `Link` header's `rel="next"`. A header that cannot be read might hide one, so it is an error.
fn next_link(response: &Response) -> Result<Option<&str>, String> {
    let unreadable = || "its Link header cannot be read".to_owned();
    for header in response.headers.get_all(LINK) {
        let mut rest = std::str::from_utf8(header.as_bytes()).map_err(|_| unreadable())?.trim();
        while !rest.is_empty() {
            let (target, after) =
                rest.strip_prefix('<').and_then(|link| link.split_once('>')).ok_or_else(unreadable)?;
            let parameters = split_unquoted(after, ',').next().unwrap_or_default();
            let relations = split_unquoted(parameters, ';')
                .filter_map(|parameter| parameter.split_once('='))
                .filter(|(name, _)| name.trim().eq_ignore_ascii_case("rel"));
            if relations
                .flat_map(|(_, value)| value.trim().trim_matches('"').split_whitespace())
                .any(|relation| relation.eq_ignore_ascii_case("next"))
            {
                return Ok(Some(target));
            }
            rest = after[parameters.len()..].trim_start_matches([',', ' ', '\t']);
        }
    }
    Ok(None)
}

fn split_unquoted(text: &str, separator: char) -> impl Iterator<Item = &str> {
    let (mut quoted, mut escaped) = (false, false);
    text.split(move |character| {
        quoted ^= character == '"' && !escaped;
        escaped = quoted && character == '\\' && !escaped;
        character == separator && !quoted
    })
}
