//! `http_paginate`: every item of every page, for each row.

use std::collections::BTreeSet;
use std::sync::Arc;

use anabranch_core::arrow::array::{Int64Array, RecordBatch, StringArray};
use anabranch_core::arrow::datatypes::{DataType, Field, Schema};
use anabranch_core::{
    Bind, Column, Context, Error, ErrorKind, Function, Level, Output, Result, RowTransform,
};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use url::Url;

use super::Client;
use super::client::{Failure, is_transient};
use super::page::Page;
use super::request::request_args;

pub(super) fn function(client: &Arc<Client>) -> Function {
    Function::row_transform("http_paginate", Paginate(client.clone()))
        .with_description("Follows each row's URL page by page, and returns each item as JSON text. A page that fails fails the call.")
        .with_example("SELECT item FROM http_paginate('https://api.example.com/users')", "Lists every user.")
}

request_args! {
    struct PaginateArgs {
        /// The first page. NULL gives no rows.
        url: Column<String>,
        /// A JSON pointer to a page's array of items, such as `/data`. By default the page is the array.
        #[arg(default = "")]
        pub(super) items: String,
        /// A JSON pointer to the next page's cursor, or to its URL. By default the `Link` header is followed.
        #[arg(named)]
        pub(super) cursor: Option<String>,
        /// The query parameter that the cursor goes in.
        #[arg(default = "cursor")]
        pub(super) cursor_param: String,
        /// A row that has more pages than this fails the call.
        #[arg(default = 100_000, ge = 1)]
        max_pages: i64,
        /// The body of every request.
        #[arg(named)]
        body: Option<String>,
    }
}

/// Each call has one row, because the function declares that.
#[derive(Default, Serialize, Deserialize)]
struct Walk {
    first: String,
    next: String,
    pages: i64,
    /// Digests of the URLs that were requested, and of the pages that came.
    seen: BTreeSet<[u8; 16]>,
}

impl Walk {
    fn is_new_url(&mut self, url: &Url) -> bool {
        self.is_new([&url[..url::Position::AfterQuery]])
    }

    /// A loop can come back under another URL, as `?page=1`. Then both the items and the next link repeat.
    fn is_new_page(&mut self, page: &Page) -> bool {
        let next = page.next.as_ref().map_or("", Url::as_str);
        self.is_new(["page", next].into_iter().chain(page.items.iter().copied()))
    }

    fn is_new<'a>(&mut self, parts: impl IntoIterator<Item = &'a str>) -> bool {
        let hasher =
            parts.into_iter().fold(Sha256::new(), |hasher, part| hasher.chain_update(part).chain_update([0]));
        let mut digest = [0; 16];
        digest.copy_from_slice(&hasher.finalize()[..16]);
        self.seen.insert(digest)
    }
}

struct Paginate(Arc<Client>);

impl RowTransform for Paginate {
    type Args = PaginateArgs;
    type Cursor = Walk;

    async fn bind(&self, bind: &mut Bind<PaginateArgs>) -> Result<Schema> {
        let args = bind.args();
        for (name, pointer) in
            [("items", args.items.as_str()), ("cursor", args.cursor.as_deref().unwrap_or("/"))]
        {
            let is_whole_page = name == "items" && pointer.is_empty();
            if !pointer.starts_with('/') && !is_whole_page {
                return Err(Error::invalid(format!(
                    "`{name}` must be a JSON pointer, which has a slash before each key as in /meta/next, but is {pointer:?}"
                )));
            }
        }
        PaginateArgs::check(bind, &self.0)?;
        Ok(Schema::new(vec![
            Field::new("page", DataType::Int64, true),
            Field::new("item", DataType::Utf8, true),
        ]))
    }

    async fn process(
        &self,
        cx: &Context<PaginateArgs>,
        walk: &mut Walk,
        input: RecordBatch,
    ) -> Result<Output> {
        let Some(url) = cx.args().url.of(&input).iter().next().flatten() else { return Ok(Output::empty()) };
        (walk.first, walk.next) = (url.to_owned(), url.to_owned());
        walk.is_new_url(&parse(url)?);
        self.resume(cx, walk).await
    }

    async fn resume(&self, cx: &Context<PaginateArgs>, walk: &mut Walk) -> Result<Output> {
        let (args, first, url) = (cx.args(), parse(&walk.first)?, parse(&walk.next)?);
        walk.pages += 1;
        // The query is left out, since it may hold a key.
        let place =
            format!("page {} of {}{}", walk.pages, first.origin().ascii_serialization(), first.path());
        let failed = |failure: Failure| {
            let kind = if failure.is_transient { ErrorKind::Unavailable } else { ErrorKind::InvalidArgument };
            failure
                .refusal
                .unwrap_or_else(|| Error::new(kind, "page_failed", format!("{place}: {}", failure.message)))
        };
        if walk.pages > args.max_pages {
            return Err(failed(format!("there are more pages than max_pages = {}", args.max_pages).into()));
        }
        let response = self
            .0
            .send(cx, &args.options, &first, url.clone(), args.body.as_deref())
            .await
            .map_err(failed)?;
        if !response.status.is_success() {
            return Err(failed(Failure {
                is_transient: is_transient(response.status),
                ..format!("HTTP {}", response.status).into()
            }));
        }
        let page = Page::read(&response, args, &first).map_err(|fault| failed(fault.into()))?;
        if args.cursor.is_some() && page.next.as_ref() == Some(&url) && !page.items.is_empty() {
            let fault = format!(
                "its cursor does not advance; does the API read it from cursor_param = {:?}?",
                args.cursor_param
            );
            return Err(failed(fault.into()));
        }
        if let Some(pointer) = args.cursor.as_ref().filter(|_| page.lacks_cursor && walk.pages == 1) {
            cx.log(Level::Warn, format!("{place} has no cursor at {pointer:?}, so it is taken for the last"));
        }
        if !walk.is_new_page(&page) {
            cx.log(Level::Warn, format!("{place} repeats an earlier page, so the pages end before it"));
            return Ok(Output::empty());
        }
        let Page { items, next, .. } = page;
        let more = next.as_ref().is_some_and(|next| walk.is_new_url(next));
        if next.is_some() && !more {
            cx.log(
                Level::Warn,
                format!("{place} leads back to an earlier page, so it is taken for the last"),
            );
        }
        walk.next = next.map(String::from).unwrap_or_default();
        let batch = cx.batch([
            Arc::new(Int64Array::from_value(walk.pages, items.len())) as _,
            Arc::new(StringArray::from_iter_values(&items)) as _,
        ])?;
        Ok(Output::new(batch).with_parent_rows(vec![0; items.len()]).with_more(more))
    }
}

fn parse(url: &str) -> Result<Url> {
    Url::parse(url).map_err(|error| Error::invalid(format!("a row's url is not a URL: {error}")))
}
