//! Row transforms that give 0 to `n` - 1 for each row: at once, in pages, and from sliced input.

use std::collections::VecDeque;
use std::iter::repeat_n;
use std::ops::Range;
use std::time::Duration;

use anabranch::arrow::array::{Int64Array, RecordBatch};
use anabranch::arrow::datatypes::{DataType, Schema};
use anabranch::{Args, Bind, CacheControl, Column, Context, Error, Function, Output, Result, RowTransform};
use serde::{Deserialize, Serialize};

use crate::columns::{integers, schema};

const SLICE_ROWS: usize = 3;

/// What sets a revalidated answer apart from the first one.
const CHANGED_BY: i64 = 1000;

pub fn all() -> [Function; 3] {
    [
        Function::row_transform("blended_explode", Explode).with_description("Counts up to each number."),
        Function::row_transform("blended_paged", Paged)
            .with_description("Counts up to each number, in pages."),
        Function::row_transform("blended_sliced", Sliced)
            .with_description("Counts up to each number, three input rows at a time.")
            .with_input_rows_per_call(SLICE_ROWS),
    ]
}

/// What is left of an answer.
#[derive(Default, Serialize, Deserialize)]
pub struct Remaining {
    /// Each input row that still has values. No range is empty.
    rows: VecDeque<(u32, Range<i64>)>,
    input_rows: usize,
    pages: u64,
}

impl Remaining {
    pub fn new(counts: &Int64Array, first: i64) -> Self {
        let ranges = counts.iter().map(|count| first..first.saturating_add(count.unwrap_or(0)));
        let rows = (0..).zip(ranges).filter(|(_, values)| !values.is_empty()).collect();
        Self { rows, input_rows: counts.len(), pages: 0 }
    }

    /// The next page. Its second column, if the schema has one, is the size of the input.
    pub fn page<A>(&mut self, cx: &Context<A>, size: usize) -> Result<Output> {
        let all = self.rows.iter_mut().flat_map(|(row, values)| values.map(|value| (*row, value)));
        let (parents, values): (Vec<u32>, Vec<i64>) = all.take(size).unzip();
        while self.rows.pop_front_if(|(_, values)| values.is_empty()).is_some() {}
        self.pages += 1;
        let columns = [integers(values), integers(repeat_n(self.input_rows as i64, parents.len()))];
        let batch = cx.batch(columns.into_iter().take(cx.output_schema().fields().len()))?;
        Ok(Output::new(batch).with_parent_rows(parents).with_more(!self.rows.is_empty()))
    }
}

fn cached_for(seconds: u64) -> CacheControl {
    CacheControl::ttl(Duration::from_secs(seconds))
}

#[derive(Args)]
struct ExplodeArgs {
    /// How many rows to give.
    n: Column<i64>,
}

struct Explode;

impl RowTransform for Explode {
    type Args = ExplodeArgs;
    type Cursor = ();

    async fn bind(&self, _: &mut Bind<ExplodeArgs>) -> Result<Schema> {
        Ok(schema([("i", DataType::Int64)]))
    }

    async fn process(&self, cx: &Context<ExplodeArgs>, (): &mut (), input: RecordBatch) -> Result<Output> {
        Remaining::new(cx.args().n.of(&input), 0).page(cx, usize::MAX)
    }
}

#[derive(Args)]
struct PagedArgs {
    /// How many rows to give.
    n: Column<i64>,
    /// The most rows in a page.
    #[arg(default = 2, ge = 1)]
    page_size: usize,
    /// For how many seconds a client may keep an answer.
    #[arg(default = 0, ge = 0)]
    cache_ttl: u64,
    /// The page that is an error, from 1.
    #[arg(default = 0, ge = 0)]
    fail_on_page: u64,
    /// Whether to invite conditional calls, and answer those with other values.
    #[arg(default = false)]
    revalidate: bool,
    /// Whether to answer a conditional call with both "not modified" and "more", which the runtime refuses.
    #[arg(default = false)]
    not_modified_more: bool,
}

struct Paged;

impl RowTransform for Paged {
    type Args = PagedArgs;
    type Cursor = Remaining;

    async fn bind(&self, _: &mut Bind<PagedArgs>) -> Result<Schema> {
        Ok(schema([("i", DataType::Int64)]))
    }

    async fn process(
        &self,
        cx: &Context<PagedArgs>,
        rest: &mut Remaining,
        input: RecordBatch,
    ) -> Result<Output> {
        let args = cx.args();
        let is_conditional = args.revalidate && cx.validators().is_some();
        *rest = Remaining::new(args.n.of(&input), if is_conditional { CHANGED_BY } else { 0 });
        let version = |etag| cached_for(0).with_etag(etag);
        Ok(if is_conditional && args.not_modified_more {
            Output::empty().with_cache(version("v1").not_modified()).with_more(true)
        } else if is_conditional {
            self.resume(cx, rest).await?.with_cache(version("v2"))
        } else if args.revalidate {
            rest.page(cx, usize::MAX)?.with_cache(version("v1"))
        } else if args.cache_ttl > 0 {
            self.resume(cx, rest).await?.with_cache(cached_for(args.cache_ttl))
        } else {
            self.resume(cx, rest).await?
        })
    }

    async fn resume(&self, cx: &Context<PagedArgs>, rest: &mut Remaining) -> Result<Output> {
        let page = rest.page(cx, cx.args().page_size)?;
        if rest.pages == cx.args().fail_on_page {
            return Err(Error::failed(format!("Intentional failure on page {}", rest.pages)));
        }
        Ok(page)
    }
}

#[derive(Args)]
struct SlicedArgs {
    /// How many rows to give.
    n: Column<i64>,
    /// The most rows in a page.
    #[arg(default = 1_000_000, ge = 1)]
    page_size: usize,
    /// For how many seconds a client may keep the answer for each value.
    #[arg(default = 0, ge = 0)]
    cache_ttl: u64,
}

struct Sliced;

impl RowTransform for Sliced {
    type Args = SlicedArgs;
    type Cursor = Remaining;

    async fn bind(&self, _: &mut Bind<SlicedArgs>) -> Result<Schema> {
        Ok(schema([("i", DataType::Int64), ("call_rows", DataType::Int64)]))
    }

    async fn process(
        &self,
        cx: &Context<SlicedArgs>,
        rest: &mut Remaining,
        input: RecordBatch,
    ) -> Result<Output> {
        if input.num_rows() > SLICE_ROWS {
            return Err(Error::failed(format!("it got {} rows in one call", input.num_rows())));
        }
        *rest = Remaining::new(cx.args().n.of(&input), 0);
        let page = self.resume(cx, rest).await?;
        let mut cache = cached_for(cx.args().cache_ttl);
        cache.per_value = true;
        Ok(if cx.args().cache_ttl > 0 { page.with_cache(cache) } else { page })
    }

    async fn resume(&self, cx: &Context<SlicedArgs>, rest: &mut Remaining) -> Result<Output> {
        rest.page(cx, cx.args().page_size)
    }
}
