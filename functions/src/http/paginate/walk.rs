//! One row's way through its pages: which request is next, and whether the pages end where they should.

use anabranch_files::json::point;
use serde::{Deserialize, Deserializer, Serialize};
use url::Url;

use super::args::{PaginateArgs, Style};
use super::end::End;
use super::link::next_link;
use super::page::{Page, no_array};
use super::parameter::{in_body, in_query, plain, with_body, with_query};
use super::seen::{Digest, Seen, digest};

/// With a new cursor each, a few pages of equal items may be real.
const MOST_EQUAL_PAGES: i64 = 32;

/// Cursors and jobs hold this layout.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Walk {
    pub(super) first: String,
    next: String,
    pub(super) pages: i64,
    seen: Seen,
    #[serde(deserialize_with = "unless_absent")]
    course: Course,
}

#[derive(Default, Serialize, Deserialize)]
struct Course {
    /// The parameter's JSON, if it goes in the body.
    token: Option<String>,
    /// The first offset or page number.
    start: u64,
    items: u64,
    total: Option<u64>,
    /// How many items the first page that had any had, and the last.
    sizes: Option<(usize, usize)>,
    last_items: Digest,
    /// The request after the last page whose number is a power of two.
    landmark: Digest,
    /// Until a page has the array of items, where any has had another.
    other_array: Option<Option<String>>,
    /// Whether all items have come, unless this page has more.
    is_confirming: bool,
    /// A Bloom filter of the keys of the pages that had the array.
    keys: [u64; 4],
    /// How many pages have had the items of the one before.
    repeats: i64,
}

/// A cursor of format 1 ends before the course.
fn unless_absent<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Course, D::Error> {
    Ok(Course::deserialize(deserializer).unwrap_or_default())
}

/// The URL of a request, and the parameter's JSON if that goes in the body.
type Next = (Url, Option<String>);

/// What a page comes to.
#[derive(Default)]
pub(super) struct Step {
    /// Whether its items have come before.
    pub(super) is_repeat: bool,
    pub(super) more: bool,
    pub(super) warning: Option<String>,
}

impl Walk {
    pub(super) fn start(first: Url, args: &PaginateArgs) -> Result<Self, String> {
        let ((argument, name), mut start, mut next) = (args.parameter(), 0, (first.clone(), None));
        if let style @ (Style::Offset | Style::Number) = args.style() {
            let own = if args.is_in_body() {
                args.body.as_deref().and_then(|it| in_body(it, name))
            } else {
                in_query(&first, name)
            };
            let given = own.map(|own| {
                own.parse::<u32>()
                    .map_err(|_| format!("the value of {argument} = {name:?} is not a whole number"))
            });
            start = given.clone().transpose()?.map_or((style == Style::Number).into(), u64::from);
            if given.is_none() {
                next = with_parameter(&first, args, &start.to_string());
            }
        }
        let course = Course { start, other_array: Some(None), ..Course::default() };
        let mut walk = Self { first: first.into(), course, ..Self::default() };
        walk.seen.is_new(identity(&next));
        (walk.next, walk.course.token) = (next.0.into(), next.1);
        Ok(walk)
    }

    /// The next request's URL and body.
    pub(super) fn request(&self, args: &PaginateArgs) -> Result<(Url, Option<String>), String> {
        let body = match (&self.course.token, args.body.as_deref()) {
            (Some(token), body) => Some(with_body(body.unwrap_or("{}"), args.parameter().1, token)?),
            (None, body) => body.or(args.is_in_body().then_some("{}")).map(str::to_owned),
        };
        Ok((Url::parse(&self.next).map_err(|error| error.to_string())?, body))
    }

    /// Whether the API may refuse the next page for being past the last.
    pub(super) fn is_confirming(&self) -> bool {
        self.course.is_confirming
    }

    /// Takes in the page that the last request gave.
    pub(super) fn step(&mut self, page: &Page<'_>, first: &Url, args: &PaginateArgs) -> Result<Step, String> {
        let (style, items) = (args.style(), digest(page.items.iter().map(|item| item.get())));
        self.check_items_are_found(page, args)?;
        let is_same =
            !page.items.is_empty() && std::mem::replace(&mut self.course.last_items, items) == items;
        self.course.repeats += i64::from(is_same);
        let mut step = Step { is_repeat: is_same && self.course.is_confirming, ..Step::default() };
        match style {
            _ if step.is_repeat => return Ok(step),
            Style::Single => return self.check_items_were_found(args).map(|()| step),
            Style::Offset | Style::Number | Style::LastItem(_) if is_same => return Err(not_advancing(args)),
            Style::Cursor(pointer) if is_same && self.course.repeats + 1 == self.pages => {
                let is_a_path = page.cursor(pointer)?.is_some_and(|json| plain(json).starts_with('/'));
                if is_a_path || self.pages == MOST_EQUAL_PAGES {
                    return Err(not_advancing(args));
                }
            }
            _ => {}
        }
        let next = match self.next_request(page, first, args)? {
            Some(next) if self.is_stuck(&next, page, args)? => None,
            next => next,
        };
        let link = next
            .as_ref()
            .map_or(String::new(), |(url, token)| format!("{url}{}", token.as_deref().unwrap_or_default()));
        let is_link = matches!(style, Style::Link | Style::Cursor(_) | Style::NextUrl(_));
        // A loop can come back under another URL, as `?page=1`. Then both the items and the next link repeat.
        if is_link
            && !self
                .seen
                .is_new(digest(["page", &link].into_iter().chain(page.items.iter().map(|item| item.get()))))
        {
            step = Step {
                is_repeat: true,
                more: false,
                warning: Some("repeats an earlier page, so the pages end before it".into()),
            };
            return self.check_end(page, first, args).map(|()| step);
        }
        self.count(page, args)?;
        // Any other style has a way of its own to end, and a total may be capped.
        let is_whole =
            matches!(style, Style::Offset | Style::Number) && self.course.total == Some(self.position(style));
        // A page size that shrank gives some items twice, which can make up the total too.
        let is_short = self.course.sizes.is_some_and(|(first, _)| (1..first).contains(&page.items.len()));
        self.course.is_confirming = is_whole && style == Style::Number && is_short && page.has_more.is_none();
        let goes_on = page.has_more.unwrap_or(!is_whole || self.course.is_confirming);
        if let Some(next) = next.filter(|_| goes_on) {
            step.more = self.turn_to(next)?;
            step.warning =
                (!step.more).then(|| "leads back to an earlier page, so it is taken for the last".into());
        } else if let (Style::Cursor(pointer) | Style::NextUrl(pointer), 1, true) =
            (style, self.pages, goes_on)
        {
            step.warning = page
                .raw(pointer)
                .is_none()
                .then(|| format!("has nothing at {pointer:?}, so it is taken for the last"));
        }
        if step.more { Ok(step) } else { self.check_end(page, first, args).map(|()| step) }
    }

    fn next_request(
        &self,
        page: &Page<'_>,
        first: &Url,
        args: &PaginateArgs,
    ) -> Result<Option<Next>, String> {
        let (linked, passed) = (
            |link: &str| page.join(link).map(|url| (url, None)),
            |json: &str| with_parameter(first, args, json),
        );
        let Course { start, items, .. } = self.course;
        Ok(match args.style() {
            Style::Single => None,
            Style::Link => next_link(page.response)?.map(linked).transpose()?,
            Style::NextUrl(pointer) => page.cursor(pointer)?.map(|json| linked(&plain(json))).transpose()?,
            Style::Cursor(pointer) => match page.cursor(pointer)?.map(|json| (plain(json), json)) {
                Some((link, _)) if link.starts_with("http://") || link.starts_with("https://") => {
                    Some(linked(&link)?)
                }
                cursor => cursor.map(|(_, json)| passed(json)),
            },
            Style::LastItem(pointer) => {
                let value =
                    page.items.last().map(|last| point(last, pointer).filter(|value| value.get() != "null"));
                let value = value.map(|value| {
                    value.ok_or_else(|| format!("its last item has nothing at last_item = {pointer:?}"))
                });
                value.transpose()?.map(|value| passed(value.get()))
            }
            Style::Offset => (!page.items.is_empty())
                .then(|| passed(&(start + items + page.items.len() as u64).to_string())),
            Style::Number => (!page.items.is_empty() || page.has_more == Some(true))
                .then(|| passed(&(start + self.pages as u64).to_string())),
        })
    }

    /// Says whether a page that has items leads to itself, and fails if more may follow it.
    fn is_stuck(&self, next: &Next, page: &Page<'_>, args: &PaginateArgs) -> Result<bool, String> {
        let last = (self.request(args)?.0, self.course.token.clone());
        let is_whole = page.total == Some(self.course.items + page.items.len() as u64);
        match args.style() {
            _ if page.items.is_empty() || identity(next) != identity(&last) => Ok(false),
            _ if !page.has_more.unwrap_or(!is_whole) && self.course.repeats == 0 => Ok(true),
            Style::Link | Style::NextUrl(_) => {
                Err("its next link leads to itself, so more may follow".to_owned())
            }
            _ => Err(not_advancing(args)),
        }
    }

    /// Says no if the request was made before.
    fn turn_to(&mut self, next: Next) -> Result<bool, String> {
        let request = identity(&next);
        if !self.seen.is_new(request) {
            return Ok(false);
        }
        if request == self.course.landmark {
            return Err("the pages go round in a loop".to_owned());
        }
        if (self.pages as u64).is_power_of_two() {
            self.course.landmark = request;
        }
        (self.next, self.course.token) = (next.0.into(), next.1);
        Ok(true)
    }

    fn count(&mut self, page: &Page<'_>, args: &PaginateArgs) -> Result<(), String> {
        let (course, size) = (&mut self.course, page.items.len());
        (course.items, course.total) = (course.items + size as u64, page.total.or(course.total));
        if let (Some(pointer), None, 1..) = (&args.total, course.total, size) {
            return Err(format!("it has nothing at total = {pointer:?}"));
        }
        if size == 0 {
            return Ok(());
        }
        let (first, last) = course.sizes.unwrap_or((size, size));
        course.sizes = Some((first, size));
        match (args.style(), course.total) {
            (Style::Number, None) if size > first || last < first => Err(format!(
                "it has {size} items after pages of {first} and {last}, so page numbers may skip or repeat items; give `total` to check them by"
            )),
            (style @ (Style::Offset | Style::Number), Some(total)) if self.position(style) > total => {
                Err(format!("more items have come than the total of {total}, so some may have come twice"))
            }
            _ => Ok(()),
        }
    }

    /// How many items have come, with those before the first page.
    fn position(&self, style: Style<'_>) -> u64 {
        let Course { start, items, sizes, .. } = self.course;
        match style {
            Style::Offset => start + items,
            Style::Number => start.saturating_sub(1) * sizes.map_or(0, |(first, _)| first as u64) + items,
            _ => items,
        }
    }

    /// A page without the array is empty, unless the pointer has never led to one and the page has items elsewhere.
    fn check_items_are_found(&mut self, page: &Page<'_>, args: &PaginateArgs) -> Result<(), String> {
        if !page.lacks_its_array {
            page.signs.keys().flat_map(bits).for_each(|(word, bit)| self.course.keys[word] |= bit);
        }
        self.course.other_array.take_if(|_| page.raw(&args.items).is_some());
        let Some(other) = self.course.other_array.as_mut() else { return Ok(()) };
        let Some((pointer, has_items)) = page.signs.array() else { return Ok(()) };
        *other = Some(pointer.to_owned());
        if has_items { self.check_items_were_found(args) } else { Ok(()) }
    }

    fn check_items_were_found(&self, args: &PaginateArgs) -> Result<(), String> {
        let other = self.course.other_array.as_ref().and_then(Option::as_ref);
        other.map_or(Ok(()), |other| Err(no_array(args, &format!(", but one at {other:?}"))))
    }

    fn check_end(&self, page: &Page<'_>, first: &Url, args: &PaginateArgs) -> Result<(), String> {
        self.check_items_were_found(args)?;
        let (is_first, total) = (self.pages == 1, self.course.total);
        if page.lacks_its_array && self.course.keys != [0; 4] && page.has_more.is_none() {
            self.check_is_a_page(page, args)?;
        }
        let number = self.course.start.max((args.style() != Style::Number).into()) + self.pages as u64 - 1;
        End { items: self.position(args.style()), total, is_first, number }.check(page, first, args)
    }

    /// A last page without its array could be an error under the status 200, unless it looks like those before it.
    fn check_is_a_page(&self, page: &Page<'_>, args: &PaginateArgs) -> Result<(), String> {
        let is_known = |key: &str| bits(key).all(|(word, bit)| self.course.keys[word] & bit != 0);
        // A last page may hand over a token for a later walk.
        let is_foreign = |key: &&str| !is_known(key) && !key.to_ascii_lowercase().contains("token");
        match (page.signs.keys().find(is_foreign), &args.has_more) {
            (Some(key), _) => Err(format!("it has no items, and {key:?}, which no page before it had")),
            (_, Some(pointer)) => Err(format!("it has no items, and nothing at has_more = {pointer:?}")),
            _ => Ok(()),
        }
    }
}

/// The places of a key in the Bloom filter.
fn bits(key: &str) -> impl Iterator<Item = (usize, u64)> + use<> {
    digest([key]).into_iter().take(6).map(|byte| (usize::from(byte / 64), 1 << (byte % 64)))
}

fn with_parameter(first: &Url, args: &PaginateArgs, json: &str) -> Next {
    match args.is_in_body() {
        true => (first.clone(), Some(json.to_owned())),
        false => (with_query(first, args.parameter().1, &plain(json)), None),
    }
}

fn identity((url, token): &Next) -> Digest {
    digest([&url[..url::Position::AfterQuery]].into_iter().chain(token.as_deref()))
}

fn not_advancing(args: &PaginateArgs) -> String {
    let ((argument, name), is_cursor) = (args.parameter(), matches!(args.style(), Style::Cursor(_)));
    let or_link = if is_cursor { " If the cursor is a relative URL, use `next_url`." } else { "" };
    format!("the pages do not advance; does the API read {argument} = {name:?}?{or_link}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cursor_of_format_2_is_read() {
        let sizes = [1, 5, 4];
        let course =
            [&[1, 1, b'7', 2, 9, 1, 30][..], &sizes, &[3; 16], &[4; 16], &[1, 0, 1, 1, 2, 3, 4, 2]].concat();
        let stored = [&[1, b'a', 1, b'b', 6, 0][..], &course].concat();
        let walk: Walk = postcard::from_bytes(&stored).unwrap();
        let Course { token, start, items, total, sizes, last_items, landmark, .. } = &walk.course;
        assert_eq!(
            (token.as_deref(), *start, *items, *total, *sizes),
            (Some("7"), 2, 9, Some(30), Some((5, 4)))
        );
        assert_eq!((last_items[0], landmark[0], walk.pages, walk.is_confirming()), (3, 4, 3, true));
        assert_eq!((walk.course.keys, walk.course.repeats), ([1, 2, 3, 4], 1));
        assert_eq!(postcard::to_stdvec(&walk).unwrap(), stored);
    }

    #[test]
    fn a_cursor_of_format_1_is_read() {
        let released = ("http://a/", "http://a/?p=2", 1_i64, std::collections::BTreeSet::from([[7_u8; 16]]));
        let (mut walk, rest): (Walk, _) =
            postcard::take_from_bytes(Vec::leak(postcard::to_stdvec(&released).unwrap())).unwrap();
        assert_eq!((&*walk.first, &*walk.next, walk.pages, rest.len()), ("http://a/", "http://a/?p=2", 1, 0));
        assert!(!walk.seen.is_new([7; 16]) && walk.course.other_array.is_none());
    }
}
