//! One response of a paged API: its items, and what the call's pointers lead to in it.

use anabranch_files::json::{parse_json, point};
use reqwest::StatusCode;
use serde_json::value::RawValue;
use url::Url;

use super::args::PaginateArgs;
use super::parameter::plain;
use super::signs::Signs;
use crate::http::response::Response;

pub(super) struct Page<'a> {
    pub(super) response: &'a Response,
    /// A 204 has none.
    json: Option<&'a RawValue>,
    /// As they were written.
    pub(super) items: Vec<&'a RawValue>,
    pub(super) lacks_its_array: bool,
    pub(super) signs: Signs<'a>,
    pub(super) has_more: Option<bool>,
    pub(super) total: Option<u64>,
}

impl<'a> Page<'a> {
    pub(super) fn read(response: &'a Response, text: &'a str, args: &PaginateArgs) -> Result<Self, String> {
        let json = (response.status != StatusCode::NO_CONTENT).then(|| parse_json(text)).transpose();
        let json = json.map_err(|error| format!("it is not JSON: {error}"))?;
        let (items, signs) = (Vec::new(), Signs::of(json));
        let mut page =
            Self { response, json, items, lacks_its_array: false, signs, has_more: None, total: None };
        match page.at(&args.items) {
            Some(items) => page.items = serde_json::from_str(items.get()).map_err(|_| no_array(args, ""))?,
            None if json.is_some_and(|json| !json.get().starts_with('{')) => return Err(no_array(args, "")),
            // Some APIs leave an empty array out.
            None => page.lacks_its_array = json.is_some(),
        }
        if page.items.is_empty()
            && let Some(pointer) = page.signs.error(page.lacks_its_array)
        {
            return Err(format!("it has no items, and something like an error at {pointer:?}"));
        }
        page.has_more = page.value("has_more", &args.has_more, "a boolean")?;
        page.total = page.value("total", &args.total, "a whole number")?;
        Ok(page)
    }

    /// What a pointer leads to, even if that is `null`.
    pub(super) fn raw(&self, pointer: &str) -> Option<&'a RawValue> {
        point(self.json?, pointer)
    }

    fn at(&self, pointer: &str) -> Option<&'a RawValue> {
        self.raw(pointer).filter(|value| value.get() != "null")
    }

    fn value<T: std::str::FromStr>(
        &self,
        name: &str,
        pointer: &Option<String>,
        kind: &str,
    ) -> Result<Option<T>, String> {
        let value = pointer.as_deref().and_then(|pointer| self.at(pointer));
        value
            .map(|value| {
                plain(value.get())
                    .parse()
                    .map_err(|_| format!("`{name}` leads to something that is not {kind}"))
            })
            .transpose()
    }

    /// The JSON of a cursor or a URL. Absent, `null`, `false` and `""` are none.
    pub(super) fn cursor(&self, pointer: &str) -> Result<Option<&'a str>, String> {
        match self.at(pointer).map(RawValue::get) {
            None | Some("false" | "\"\"") => Ok(None),
            Some(json) if json.starts_with(['{', '[', 't']) => {
                Err("its cursor is neither text nor a number".to_owned())
            }
            cursor => Ok(cursor),
        }
    }

    pub(super) fn join(&self, link: &str) -> Result<Url, String> {
        self.response.url.join(link).map_err(|error| format!("its next link is not a URL: {error}"))
    }

    /// Whether its status says that it is a part, and its `Content-Range` not that it is the last.
    pub(super) fn is_partial(&self) -> bool {
        let is_last = || {
            let (range, total) = self.response.header("content-range")?.split_once('/')?;
            Some(
                range.rsplit('-').next()?.parse::<u64>().ok()?.checked_add(1)?
                    == total.parse::<u64>().ok()?,
            )
        };
        self.response.status == StatusCode::PARTIAL_CONTENT && is_last() != Some(true)
    }
}

pub(super) fn no_array(args: &PaginateArgs, but: &str) -> String {
    format!("it has no array at {:?}{but}; point to the items with `items`", args.items)
}
