//! Signs in a page that no argument points to: of further pages, of items elsewhere, and of an error.
//!
//! They are only ever a reason to fail. Nothing is fetched on a guess.

use std::collections::BTreeMap;

use serde_json::value::RawValue;

use super::parameter::plain;

/// Paging is told of near the top of a page.
const DEPTH: usize = 4;

/// A value in a page.
struct Member<'a> {
    pointer: String,
    /// Its key in lower case, with nothing but the letters.
    name: String,
    json: &'a str,
    /// Whether its object has an `id`. That is a thing, such as an order with a `total`, and no envelope.
    is_of_a_thing: bool,
}

pub(super) struct Signs<'a>(Vec<Member<'a>>);

impl<'a> Signs<'a> {
    pub(super) fn of(page: Option<&'a RawValue>) -> Self {
        let mut members = Vec::new();
        page.into_iter().for_each(|page| gather(page.get(), "", DEPTH, &mut members));
        Self(members)
    }

    fn find(&self, test: impl Fn(&str, &str) -> bool) -> Option<&str> {
        self.0.iter().find(|it| !it.is_of_a_thing && test(&it.name, it.json)).map(|it| it.pointer.as_str())
    }

    /// A boolean that says that more follow, or that none does.
    pub(super) fn flag(&self, says_more: bool) -> Option<&str> {
        self.find(|name, json| match json.parse::<bool>() {
            Ok(value)
                if ["hasmore", "more", "hasnext", "hasnextpage", "moreresults", "istruncated"]
                    .contains(&name) =>
            {
                value == says_more
            }
            Ok(value) if ["done", "islast", "last", "lastpage", "islastpage"].contains(&name) => {
                value != says_more
            }
            _ => false,
        })
    }

    /// A link or a cursor for the next page.
    pub(super) fn next(&self) -> Option<&str> {
        let kinds = ["page", "url", "uri", "link", "cursor", "token", "offset", "marker", "href"];
        self.find(|name, json| {
            let kind =
                name.trim_start_matches("odata").strip_prefix("next").or(name.strip_prefix("continuation"));
            let is_next =
                kind.is_some_and(|kind| kind.is_empty() || kinds.iter().any(|it| kind.contains(it)));
            is_next && !name.contains("sync") && !["null", "false", "0", "-1", "\"\"", "{}"].contains(&json)
        })
    }

    /// A number of all items that is above `items`, or of all pages that is above `pages`.
    pub(super) fn total(&self, items: u64, pages: u64) -> Option<&str> {
        let of_items = [
            "total",
            "totalcount",
            "totalitems",
            "totalresults",
            "totalsize",
            "totalelements",
            "totalrecords",
            "odatacount",
        ];
        self.find(|name, json| match plain(json).parse::<u64>() {
            Ok(total) if of_items.contains(&name) => total > items,
            Ok(total) => ["totalpages", "pagecount", "lastpage"].contains(&name) && total > pages.max(1),
            Err(_) => false,
        })
    }

    /// An array, and whether it has items. One that has comes first.
    pub(super) fn array(&self) -> Option<(&str, bool)> {
        let arrays = self
            .0
            .iter()
            .filter_map(|it| Some((it.pointer.as_str(), it.json.strip_prefix('[')?.trim_start() != "]")));
        arrays.min_by_key(|(_, has_items)| !has_items)
    }

    /// What some APIs answer with, under a status of 200.
    pub(super) fn error(&self) -> Option<&str> {
        let is_error = |it: &&Member<'_>| match it.name.as_str() {
            "error" | "errors" | "message" | "errormessage" | "errormessages" => {
                !["null", "false", "[]", "\"\""].contains(&it.json)
            }
            "ok" | "success" => it.json == "false",
            _ => false,
        };
        self.0.iter().find(is_error).map(|it| it.pointer.as_str())
    }
}

fn gather<'a>(json: &'a str, pointer: &str, depth: usize, members: &mut Vec<Member<'a>>) {
    let Some(object) =
        (depth > 0).then(|| serde_json::from_str::<BTreeMap<String, &RawValue>>(json).ok()).flatten()
    else {
        return;
    };
    let is_of_a_thing = object.contains_key("id");
    for (key, value) in object {
        let pointer = format!("{pointer}/{}", key.replace('~', "~0").replace('/', "~1"));
        let name = key.chars().filter(char::is_ascii_alphabetic).collect::<String>().to_ascii_lowercase();
        members.push(Member { pointer: pointer.clone(), name, json: value.get(), is_of_a_thing });
        gather(value.get(), &pointer, depth - 1, members);
    }
}
