//! How a call says that its pages go on.

use anabranch_core::{Bind, Column, Error, Result};
use anabranch_files::json::steps;
use reqwest::header::{CONTENT_TYPE, HeaderValue};

use crate::http::Client;
use crate::http::request::request_args;

request_args! {
    struct PaginateArgs {
        /// The first page. NULL gives no rows.
        pub(super) url: Column<String>,
        /// A JSON pointer to a page's array of items, such as `/data`. By default the page is the array.
        #[arg(default = "")]
        pub(super) items: String,
        /// A JSON pointer to the next page's cursor, or to its absolute URL. By default the `Link` header is followed.
        #[arg(named)]
        cursor: Option<String>,
        /// The parameter that the cursor goes in.
        #[arg(default = "cursor")]
        cursor_param: String,
        /// A JSON pointer to the next page's URL, absolute or relative.
        #[arg(named)]
        next_url: Option<String>,
        /// A JSON pointer into a page's last item, to the value that is the next page's cursor.
        #[arg(named)]
        last_item: Option<String>,
        /// The parameter that counts items from 0, or from the URL's own value.
        #[arg(named)]
        offset_param: Option<String>,
        /// The parameter that counts pages from 1, or from the URL's own value.
        #[arg(named)]
        page_param: Option<String>,
        /// Whether the parameter goes in the URL's query, or in the JSON body.
        #[arg(default = "query", choices = ["query", "body"])]
        cursor_in: String,
        /// A JSON pointer to a boolean that says whether more pages follow.
        #[arg(named)]
        pub(super) has_more: Option<String>,
        /// A JSON pointer to the number of all items. Pages that end short of it fail the row.
        #[arg(named)]
        pub(super) total: Option<String>,
        /// Takes the first page for the whole, whatever it says.
        #[arg(default = false)]
        single_page: bool,
        /// A row that has more pages than this fails.
        #[arg(default = 100_000, ge = 1)]
        pub(super) max_pages: i64,
        /// The body of every request.
        #[arg(named)]
        pub(super) body: Option<String>,
    }
}

/// Where the way to the next page comes from. Each has its pointer, if it needs one.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Style<'a> {
    Single,
    Link,
    NextUrl(&'a str),
    Cursor(&'a str),
    LastItem(&'a str),
    Offset,
    Number,
}

impl PaginateArgs {
    pub(super) fn settle(bind: &mut Bind<Self>, client: &Client) -> Result<()> {
        let args = bind.args();
        let ways = [("cursor", &args.cursor), ("next_url", &args.next_url), ("last_item", &args.last_item)];
        let pointers = ways.into_iter().chain([("has_more", &args.has_more), ("total", &args.total)]);
        let pointers = pointers.filter_map(|(name, pointer)| Some((name, pointer.as_deref()?)));
        for (name, pointer) in pointers.chain([("items", args.items.as_str())]) {
            if !(pointer.starts_with('/') || (pointer.is_empty() && matches!(name, "items" | "last_item"))) {
                return Err(Error::invalid(format!(
                    "`{name}` must be a JSON pointer, which has a slash before each key as in /meta/next, but is {pointer:?}"
                )));
            }
        }
        let ways =
            ways.into_iter().chain([("offset_param", &args.offset_param), ("page_param", &args.page_param)]);
        if let [first, second, ..] =
            Vec::from_iter(ways.filter(|(_, given)| given.is_some()).map(|(name, _)| name))[..]
        {
            return Err(Error::invalid(format!(
                "`{first}` and `{second}` are two ways to the next page; give one"
            )));
        }
        let flag = args.has_more.as_deref().and_then(|pointer| steps(pointer).last()).unwrap_or_default();
        if ["done", "last", "islast", "lastpage", "islastpage"]
            .contains(&&*flag.to_ascii_lowercase().replace('_', ""))
        {
            return Err(Error::invalid(format!(
                "`has_more` must be true while pages follow, and {flag:?} is true at their end; leave it out"
            )));
        }
        let is_in_body = args.is_in_body();
        if is_in_body
            && args
                .body
                .as_deref()
                .is_some_and(|body| serde_json::from_str::<serde_json::Map<_, _>>(body).is_err())
        {
            return Err(Error::invalid("with cursor_in := 'body', `body` must be a JSON object"));
        }
        Self::check(bind, client)?;
        if is_in_body {
            bind.args_mut()
                .options
                .headers
                .entry(CONTENT_TYPE)
                .or_insert(HeaderValue::from_static("application/json"));
        }
        Ok(())
    }

    pub(super) fn style(&self) -> Style<'_> {
        let pointed = [
            (&self.cursor, Style::Cursor as fn(_) -> _),
            (&self.next_url, Style::NextUrl),
            (&self.last_item, Style::LastItem),
        ];
        match pointed.into_iter().find_map(|(pointer, style)| pointer.as_deref().map(style)) {
            _ if self.single_page => Style::Single,
            Some(style) => style,
            None if self.offset_param.is_some() => Style::Offset,
            None if self.page_param.is_some() => Style::Number,
            None => Style::Link,
        }
    }

    /// The argument that names the parameter of each request, and that name.
    pub(super) fn parameter(&self) -> (&'static str, &str) {
        match (&self.offset_param, &self.page_param) {
            (Some(name), _) => ("offset_param", name),
            (_, Some(name)) => ("page_param", name),
            _ => ("cursor_param", &self.cursor_param),
        }
    }

    pub(super) fn is_in_body(&self) -> bool {
        self.cursor_in == "body"
    }
}
