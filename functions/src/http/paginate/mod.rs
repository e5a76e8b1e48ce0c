//! `http_paginate`: every item of every page, for each row.

mod args;
mod end;
mod link;
mod page;
mod parameter;
mod seen;
mod signs;
mod walk;

use std::sync::Arc;

use anabranch_core::arrow::array::{Int64Array, RecordBatch, StringArray};
use anabranch_core::arrow::datatypes::{DataType, Field, Schema};
use anabranch_core::{Bind, Context, Error, ErrorKind, Function, Level, Output, Result, RowTransform};
use url::Url;

use self::args::PaginateArgs;
use self::page::Page;
use self::walk::Walk;
use super::client::{Client, Request};
use super::response::Failure;

pub(super) fn function(client: &Arc<Client>) -> Function {
    Function::row_transform("http_paginate", Paginate(client.clone()))
        .with_description("Follows each row's URL page by page, and returns each item as JSON text. A page that fails fails its row.")
        .with_example("SELECT item FROM http_paginate('https://api.example.com/users')", "Lists every user.")
}

struct Paginate(Arc<Client>);

impl RowTransform for Paginate {
    type Args = PaginateArgs;
    type Cursor = Walk;

    async fn bind(&self, bind: &mut Bind<PaginateArgs>) -> Result<Schema> {
        PaginateArgs::settle(bind, &self.0)?;
        Ok(Schema::new(vec![
            Field::new("page", DataType::Int64, true),
            Field::new("item", DataType::Utf8, true),
        ]))
    }

    /// Each call has one row, because the function declares that.
    async fn process(
        &self,
        cx: &Context<PaginateArgs>,
        walk: &mut Walk,
        input: RecordBatch,
    ) -> Result<Output> {
        let Some(url) = cx.args().url.of(&input).iter().next().flatten() else { return Ok(Output::empty()) };
        *walk = Walk::start(parse(url)?, cx.args()).map_err(Error::invalid)?;
        self.resume(cx, walk).await
    }

    async fn resume(&self, cx: &Context<PaginateArgs>, walk: &mut Walk) -> Result<Output> {
        let first = parse(&walk.first)?;
        walk.pages += 1;
        // The query is left out, since it may hold a key.
        let place =
            format!("page {} of {}{}", walk.pages, first.origin().ascii_serialization(), first.path());
        self.next_page(cx, walk, &first, &place).await.map_err(|failure| {
            let kind = if failure.is_transient { ErrorKind::Unavailable } else { ErrorKind::InvalidArgument };
            failure
                .refusal
                .unwrap_or_else(|| Error::new(kind, "page_failed", format!("{place}: {}", failure.message)))
        })
    }
}

impl Paginate {
    async fn next_page(
        &self,
        cx: &Context<PaginateArgs>,
        walk: &mut Walk,
        first: &Url,
        place: &str,
    ) -> Result<Output, Failure> {
        let (args, options) = (cx.args(), &cx.args().options);
        if walk.pages > args.max_pages {
            return Err(format!("there are more pages than max_pages = {}", args.max_pages).into());
        }
        // A host may answer a stranger with fewer items, and no error.
        let check_scope = |url: &Url| {
            let has_secret = |url| options.credentials.for_url(url).is_some();
            match url.origin() == first.origin() && has_secret(first) && !has_secret(url) {
                true => Err(format!(
                    "it is at {}, outside the scope of the first page's secret; widen the scope",
                    url.path()
                )),
                false => Ok(()),
            }
        };
        let (url, body) = walk.request(args)?;
        check_scope(&url)?;
        let request = Request { home: first, url, headers: &options.headers, body: body.as_deref() };
        let mut response = self.0.send(cx, options, request).await?;
        check_scope(&response.url)?;
        if walk.is_confirming() && matches!(response.status.as_u16(), 400 | 404 | 416 | 422) {
            return Ok(Output::empty());
        }
        if !response.status.is_success() {
            return Err(response.failure());
        }
        let text = response.take_text()?;
        let page = Page::read(&response, &text, args)?;
        let step = walk.step(&page, first, args)?;
        step.warning.into_iter().for_each(|warning| cx.log(Level::Warn, format!("{place} {warning}")));
        let items = if step.is_repeat { &[][..] } else { &page.items };
        let batch = cx.batch([
            Arc::new(Int64Array::from_value(walk.pages, items.len())) as _,
            Arc::new(StringArray::from_iter_values(items.iter().map(|item| item.get()))) as _,
        ])?;
        Ok(Output::new(batch).with_parent_rows(vec![0; items.len()]).with_more(step.more))
    }
}

fn parse(url: &str) -> Result<Url> {
    Url::parse(url).map_err(|error| Error::invalid(format!("a row's url is not a URL: {error}")))
}
