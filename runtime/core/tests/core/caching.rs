//! Cache control, revalidation and logs.

use std::time::Duration;

use anabranch_core::arrow::array::RecordBatch;
use anabranch_core::arrow::datatypes::Schema;
use anabranch_core::*;
use futures::{StreamExt, TryStreamExt, stream};

use crate::support::*;

#[derive(Args)]
struct OneColumn {
    _n: Column<i64>,
}

/// Answers `process` and `resume` with the same closure, which is told which it is.
struct Scripted(fn(&Context<OneColumn>, bool) -> Output);

impl RowTransform for Scripted {
    type Args = OneColumn;
    type Cursor = ();

    async fn bind(&self, _: &mut Bind<OneColumn>) -> Result<Schema> {
        Ok(Schema::clone(&schema()))
    }

    async fn process(&self, cx: &Context<OneColumn>, (): &mut (), _: RecordBatch) -> Result<Output> {
        Ok(self.0(cx, false))
    }

    async fn resume(&self, cx: &Context<OneColumn>, (): &mut ()) -> Result<Output> {
        Ok(self.0(cx, true))
    }
}

fn scripted(script: fn(&Context<OneColumn>, bool) -> Output) -> Function {
    Function::row_transform("f", Scripted(script))
}

async fn exchange(function: Function, call: Call, inputs: Vec<Input>) -> Result<Vec<Reply>> {
    runtime([function]).exchange(call, schema(), stream::iter(inputs).map(Ok)).await?.try_collect().await
}

fn v1() -> CacheControl {
    CacheControl::ttl(Duration::ZERO).with_etag("v1")
}

fn if_v1() -> Input {
    Input::Validators(Validators::new(Some("v1".into()), None).unwrap())
}

fn revalidating(cx: &Context<OneColumn>, _: bool) -> Output {
    match cx.validators() {
        Some(_) => Output::empty().with_cache(v1().not_modified()),
        None => Output::new(batch([7])).with_cache(v1()),
    }
}

#[tokio::test]
async fn validators_concern_one_input_and_an_empty_reply_keeps_its_cache_control() {
    let inputs = vec![if_v1(), Input::Batch(batch([1])), Input::Batch(batch([1]))];
    let replies = exchange(scripted(revalidating), Call::new("f"), inputs).await.unwrap();
    let seen: Vec<_> =
        replies.into_iter().map(|reply| (reply.batch.num_rows(), *reply.cache.unwrap())).collect();
    assert_eq!(seen, [(0, v1().not_modified()), (1, v1())]);
}

#[tokio::test]
async fn sliced_input_gets_no_validators_and_returns_none() {
    let inputs = vec![if_v1(), Input::Batch(batch([1, 2]))];
    let sliced = scripted(revalidating).with_input_rows_per_call(1);
    let replies = exchange(sliced, Call::new("f").paging(Paging::Joined), inputs).await.unwrap();
    assert_eq!((column(&replies[0].batch, 0), &replies[0].cache), (vec![7, 7], &None));
}

#[tokio::test]
async fn cache_control_that_could_mislead_is_an_error() {
    let unasked = || vec![Input::Batch(batch([1]))];
    let asked = || vec![if_v1(), Input::Batch(batch([1]))];
    for (function, inputs, fragment) in [
        (
            scripted(|_, resumed| Output::empty().with_more(!resumed).with_cache(v1())),
            unasked(),
            "only the first page",
        ),
        (scripted(|_, _| Output::empty().with_cache(v1().not_modified())), unasked(), "sent no validators"),
        (
            scripted(|_, _| {
                Output::empty()
                    .with_cache(v1().with_last_modified(std::time::UNIX_EPOCH + Duration::from_secs(1 << 50)))
            }),
            unasked(),
            "outside the years",
        ),
        (
            scripted(|_, _| Output::new(batch([1])).with_cache(v1().not_modified())),
            asked(),
            "also returned rows",
        ),
        (
            scripted(|_, _| Output::empty().with_more(true).with_cache(v1().not_modified())),
            asked(),
            "also returned rows",
        ),
    ] {
        assert_fails(exchange(function, Call::new("f"), inputs).await, "invalid_output", fragment);
    }
}

fn messages(reply: &Reply) -> Vec<&str> {
    reply.logs.iter().map(|log| log.message.as_str()).collect()
}

#[tokio::test]
async fn logs_keep_their_order_and_add_no_reply() {
    let chatty = scripted(|cx, resumed| {
        cx.log(Level::Info, if resumed { "c" } else { "a" });
        cx.log(Level::Error, if resumed { "d" } else { "b" });
        Output::empty().with_more(!resumed)
    });
    let pages = exchange(chatty.clone(), Call::new("f"), vec![Input::Batch(batch([1]))]).await.unwrap();
    assert_eq!(pages.iter().map(messages).collect::<Vec<_>>(), [["a", "b"], ["c", "d"]]);
    let joined = exchange(chatty, Call::new("f").paging(Paging::Joined), vec![Input::Batch(batch([1]))])
        .await
        .unwrap();
    assert_eq!(joined.iter().map(messages).collect::<Vec<_>>(), [["a", "b", "c", "d"]]);
}

#[tokio::test]
async fn logs_are_bounded() {
    let flood = scripted(|cx, _| {
        (0..2000).for_each(|_| cx.log(Level::Debug, "€".repeat(2000)));
        Output::empty()
    });
    let logs = exchange(flood, Call::new("f"), vec![Input::Batch(batch([1]))]).await.unwrap().remove(0).logs;
    assert_eq!((logs.len(), logs[0].message.len(), logs[1000].level), (1001, 4095, Level::Warn));
}

struct Farewell;

impl Buffering for Farewell {
    type Args = ();
    type State = ();

    async fn process(&self, _: &Context<()>, (): &mut (), _: &mut Spool, _: RecordBatch) -> Result<()> {
        Ok(())
    }

    async fn finalize(&self, cx: &Context<()>, _: States<()>) -> Result<Batches> {
        cx.log(Level::Info, "done");
        Ok(Batches::empty())
    }
}

#[tokio::test]
async fn a_finalize_without_rows_still_delivers_its_logs() {
    let replies =
        exchange(Function::buffering("f", Farewell), Call::new("f"), vec![Input::End]).await.unwrap();
    assert_eq!(replies.iter().map(messages).collect::<Vec<_>>(), [["done"]]);
}
