//! Functions whose finalize gives as many rows as a caller asks for, so that a test can kill a server in it.

use anabranch::arrow::array::RecordBatch;
use anabranch::arrow::datatypes::{DataType, Schema};
use anabranch::{
    Args, Batches, Bind, Buffering, Context, Function, Output, Result, Spool, States, TableInOut,
};
use futures::stream;

use crate::columns::{integers, schema};

pub fn all() -> [Function; 2] {
    [
        Function::table_in_out("count_at_finalize", Late).with_description("Counts from 0, after its input."),
        Function::buffering("count_after_buffering", Late)
            .with_description("Counts from 0, after its input."),
    ]
}

#[derive(Args, Clone, Copy)]
struct LateArgs {
    /// How many rows to give.
    #[arg(ge = 0)]
    count: i64,
    /// The most rows in one batch.
    #[arg(ge = 1)]
    batch_size: i64,
}

struct Late;

fn numbers(cx: &Context<LateArgs>) -> Batches {
    let (LateArgs { count, batch_size }, cx) = (*cx.args(), cx.clone());
    let batch = move |start: i64| cx.batch([integers(start..count.min(start.saturating_add(batch_size)))]);
    Batches::new(stream::iter((0..count).step_by(batch_size as usize).map(batch)))
}

impl TableInOut for Late {
    type Args = LateArgs;
    type State = ();

    async fn bind(&self, _: &mut Bind<LateArgs>) -> Result<Schema> {
        Ok(schema([("n", DataType::Int64)]))
    }

    async fn process(&self, _: &Context<LateArgs>, (): &mut (), _: RecordBatch) -> Result<Output> {
        Ok(Output::empty())
    }

    async fn finalize(&self, cx: &Context<LateArgs>, _: States<()>) -> Result<Batches> {
        Ok(numbers(cx))
    }
}

impl Buffering for Late {
    type Args = LateArgs;
    type State = ();

    async fn bind(&self, _: &mut Bind<LateArgs>) -> Result<Schema> {
        Ok(schema([("n", DataType::Int64)]))
    }

    async fn process(&self, _: &Context<LateArgs>, (): &mut (), _: &mut Spool, _: RecordBatch) -> Result<()> {
        Ok(())
    }

    async fn finalize(&self, cx: &Context<LateArgs>, _: States<()>) -> Result<Batches> {
        Ok(numbers(cx))
    }
}
