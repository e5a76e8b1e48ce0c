//! Signs in a page that no argument points to: of further pages, of items elsewhere, and of an error.
//!
//! They are only ever a reason to fail. Nothing is fetched on a guess.

use std::collections::BTreeMap;

use anabranch_files::json::pointer_to;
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
    /// Whether its object has an `id`. That is a thing, such as an order with a `total`, unless it is the page itself.
    is_of_a_thing: bool,
}

impl Member<'_> {
    fn is_at_the_top(&self) -> bool {
        self.pointer.rfind('/') == Some(0)
    }

    fn is_set(&self) -> bool {
        !["null", "false", "0", "-1", "\"\"", "\"0\"", "{}", "[]"].contains(&self.json)
    }
}

pub(super) struct Signs<'a>(Vec<Member<'a>>);

impl<'a> Signs<'a> {
    pub(super) fn of(page: Option<&'a RawValue>) -> Self {
        let mut members = Vec::new();
        page.into_iter().for_each(|page| gather(page.get(), "", DEPTH, &mut members));
        Self(members)
    }

    fn find(&self, test: impl Fn(&Member<'_>) -> bool) -> Option<&str> {
        let mut of_the_page = self.0.iter().filter(|it| !it.is_of_a_thing || it.is_at_the_top());
        of_the_page.find(|it| test(it)).map(|it| it.pointer.as_str())
    }

    /// A boolean that says that more follow, or that none does.
    pub(super) fn flag(&self, says_more: bool) -> Option<&str> {
        self.find(|it| match (it.name.as_str(), it.json.parse::<bool>()) {
            ("hasmore" | "more" | "hasnext" | "hasnextpage" | "moreresults" | "istruncated", Ok(value)) => {
                value == says_more
            }
            ("islast" | "lastpage" | "islastpage", Ok(value)) => value != says_more,
            ("done" | "last", Ok(value)) => it.is_at_the_top() && value != says_more,
            _ => false,
        })
    }

    /// A link or a cursor for the next page.
    pub(super) fn next(&self) -> Option<&str> {
        let kinds = ["page", "url", "uri", "link", "cursor", "token", "offset", "marker", "href"];
        self.find(|it| {
            let kind = it
                .name
                .trim_start_matches("odata")
                .strip_prefix("next")
                .or(it.name.strip_prefix("continuation"));
            let is_next =
                kind.is_some_and(|kind| kind.is_empty() || kinds.iter().any(|it| kind.contains(it)));
            is_next && !it.name.contains("sync") && it.is_set()
        })
    }

    /// A cursor that may be the next page's, though some APIs have one on their last page too.
    pub(super) fn cursor(&self) -> Option<&str> {
        let names = ["cursor", "after", "offset", "continue", "marker", "scrollid", "lastevaluatedkey"];
        let is_token =
            |it: &Member<'_>| it.json.starts_with(['"', '{']) && plain(it.json).parse::<u64>().is_err();
        self.find(|it| names.contains(&it.name.as_str()) && it.is_set() && is_token(it))
    }

    /// A number of all items that is above this.
    pub(super) fn more_items_than(&self, items: u64) -> Option<&str> {
        let kinds = ["", "count", "items", "results", "size", "elements", "records"];
        let is_total = |name: &str| {
            name.strip_prefix("total").is_some_and(|kind| kinds.contains(&kind))
                || ["odatacount", "numfound", "nbhits"].contains(&name)
        };
        self.number_above(items, is_total)
    }

    /// A number of all pages that is above this.
    pub(super) fn more_pages_than(&self, pages: u64) -> Option<&str> {
        self.number_above(pages, |name| {
            ["totalpages", "pagecount", "lastpage", "pages", "nbpages"].contains(&name)
        })
    }

    fn number_above(&self, least: u64, is_named: impl Fn(&str) -> bool) -> Option<&str> {
        self.find(|it| !it.is_of_a_thing && is_named(&it.name) && plain(it.json).parse().ok() > Some(least))
    }

    /// The pointers of the page's own members.
    pub(super) fn keys(&self) -> impl Iterator<Item = &str> {
        self.0.iter().filter(|it| it.is_at_the_top()).map(|it| it.pointer.as_str())
    }

    /// An array, and whether it has items. One that has comes first.
    pub(super) fn array(&self) -> Option<(&str, bool)> {
        let arrays = self
            .0
            .iter()
            .filter_map(|it| Some((it.pointer.as_str(), it.json.strip_prefix('[')?.trim_start() != "]")));
        arrays.min_by_key(|(_, has_items)| !has_items)
    }

    /// What some APIs answer with, under a status of 200. Any message counts on a page that `lacks_its_array`.
    pub(super) fn error(&self, lacks_its_array: bool) -> Option<&str> {
        let words = ["error", "fail", "limit", "denied", "invalid"];
        self.find(|it| match it.name.as_str() {
            "error" | "errors" | "errorcode" | "errormessage" | "errormessages" | "fault" => it.is_set(),
            "message" | "msg" | "detail" => lacks_its_array && it.is_set(),
            "ok" | "success" => it.is_at_the_top() && it.json == "false",
            "status" | "code" if it.is_at_the_top() => {
                let text = plain(it.json).to_ascii_lowercase();
                matches!(text.parse(), Ok(400..600)) || words.iter().any(|word| text.contains(word))
            }
            _ => false,
        })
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
        let pointer = format!("{pointer}{}", pointer_to(&key));
        let name = key.chars().filter(char::is_ascii_alphabetic).collect::<String>().to_ascii_lowercase();
        members.push(Member { pointer: pointer.clone(), name, json: value.get(), is_of_a_thing });
        gather(value.get(), &pointer, depth - 1, members);
    }
}
