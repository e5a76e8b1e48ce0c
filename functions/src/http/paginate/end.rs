//! Whether a walk may end where it has found no next page.

use url::Url;

use super::args::{PaginateArgs, Style};
use super::link::next_link;
use super::page::Page;
use super::parameter::in_query;

pub(super) struct End {
    /// How many items have come, with those before the first page.
    pub(super) items: u64,
    pub(super) total: Option<u64>,
    /// Whether the last page is the first.
    pub(super) is_first: bool,
    /// The last page's number, in the API's own count.
    pub(super) number: u64,
}

impl End {
    /// Fails unless `page` can be the last.
    pub(super) fn check(&self, page: &Page<'_>, first: &Url, args: &PaginateArgs) -> Result<(), String> {
        let (style, signs) = (args.style(), &page.signs);
        let position = self.items;
        let unnamed = |sign: &str| {
            let ways = "`cursor`, `next_url`, `last_item`, `offset_param` or `page_param`";
            Err(match style {
                Style::Link => format!(
                    "{sign} says that there is more; say how to get it with {ways}, or set `single_page`"
                ),
                Style::Cursor(pointer) => {
                    format!("{sign} says that there is more, but nothing is at cursor = {pointer:?}")
                }
                Style::NextUrl(pointer) => {
                    format!("{sign} says that there is more, but nothing is at next_url = {pointer:?}")
                }
                _ => format!("{sign} says that there is more, but the pages end after {position} items"),
            })
        };
        match (page.has_more, self.total) {
            (Some(true), _) => return unnamed("`has_more`"),
            (_, Some(total)) if position < total => {
                return Err(format!("the pages end after {position} items, short of the total of {total}"));
            }
            (None, Some(_)) => {
                return signs.flag(true).map_or(Ok(()), |pointer| unnamed(&format!("{pointer:?}")));
            }
            (_, Some(_)) => return Ok(()),
            (Some(false), None) if style != Style::Number => return Ok(()),
            _ => {}
        }
        let is_counted = matches!(style, Style::Offset | Style::Number | Style::LastItem(_));
        // A way that has led to a second page, or to a `null`, is the right one.
        let is_unproven = self.is_first
            && signs.flag(false).is_none()
            && match style {
                Style::Cursor(pointer) | Style::NextUrl(pointer) => page.raw(pointer).is_none(),
                _ => !is_counted,
            };
        // A total says nothing of a walk that began in the middle.
        let begins_late =
            |name| in_query(first, name).is_some_and(|value| !matches!(&*value, "" | "0" | "1"));
        let is_from_start = matches!(style, Style::Offset | Style::Number)
            || !["page", "offset", args.parameter().1].into_iter().any(begins_late);
        let counts = (is_counted || is_unproven) && is_from_start;
        // Counting has ended at an empty page, which need not be the API's last.
        let may_go_on = is_unproven || (is_counted && page.items.is_empty());
        let pointer = (signs.flag(true))
            .or(signs.next().filter(|_| may_go_on))
            .or(signs.cursor().filter(|_| is_unproven && style == Style::Link))
            .or(signs.more_items_than(position).filter(|_| counts))
            .or(signs
                .more_pages_than(self.number.max(1))
                .filter(|_| counts && (is_unproven || style == Style::Number)));
        let header = |name| page.response.header(name).filter(|value| !value.is_empty());
        match pointer {
            Some(pointer) => unnamed(&format!("{pointer:?}")),
            None if may_go_on && style != Style::Link && next_link(page.response)?.is_some() => {
                unnamed("its Link header")
            }
            None if may_go_on && header("x-next-page").is_some() => unnamed("its X-Next-Page header"),
            None if counts && header("x-total-count").and_then(|it| it.parse().ok()) > Some(position) => {
                unnamed("its X-Total-Count header")
            }
            None if !is_counted && page.is_partial() => unnamed("its status 206"),
            None => Ok(()),
        }
    }
}
