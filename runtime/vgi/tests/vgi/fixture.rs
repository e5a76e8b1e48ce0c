//! The built-in functions, and a few more.

use std::sync::Arc;
use std::time::Duration;

use anabranch_core::*;
use anabranch_vgi::VgiService;
use arrow::array::{ArrayRef, Int64Array, RecordBatch};
use arrow::datatypes::Schema;

use crate::wire::numbers;

/// `late` takes this long to give its one row.
pub const LATE: Duration = Duration::from_secs(2);

pub fn runtime(more: impl IntoIterator<Item = Function>) -> Runtime {
    let late = Function::table("late", OneBatch { batch: numbers([7]), delay: LATE });
    Runtime::builder()
        .functions(anabranch_functions::all(&Default::default()))
        .functions([Function::aggregate("sum", Sum), late])
        .functions(more)
        .build()
        .unwrap()
}

pub fn service() -> VgiService {
    serve(runtime([]))
}

pub fn serve(runtime: Runtime) -> VgiService {
    VgiService::builder(runtime).build().unwrap()
}

pub struct OneBatch {
    pub batch: RecordBatch,
    pub delay: Duration,
}

impl TableFunction for OneBatch {
    type Args = ();
    /// Whether the batch was given.
    type Piece = bool;

    async fn bind(&self, _: &mut Bind<()>) -> Result<Schema> {
        Ok(Schema::clone(self.batch.schema_ref()))
    }

    async fn plan(&self, _: &Context<()>) -> Result<Vec<bool>> {
        Ok(vec![false])
    }

    async fn next(&self, _: &Context<()>, given: &mut bool) -> Result<Option<Output>> {
        if std::mem::replace(given, true) {
            return Ok(None);
        }
        tokio::time::sleep(self.delay).await;
        Ok(Some(Output::new(self.batch.clone())))
    }
}

#[derive(Args)]
struct SumArgs {
    value: Column<i64>,
}

struct Sum;

impl Aggregate for Sum {
    type Args = SumArgs;
    type State = i64;
    type Returns = i64;

    fn update(&self, cx: &Context<SumArgs>, groups: &mut Groups<i64>, input: &RecordBatch) -> Result<()> {
        for (row, value) in cx.args().value.of(input).values().iter().enumerate() {
            self.merge(cx, groups.state(row), value)?;
        }
        Ok(())
    }

    fn merge(&self, _: &Context<SumArgs>, sum: &mut i64, other: &i64) -> Result<()> {
        *sum = sum.checked_add(*other).ok_or_else(|| Error::failed("the sum overflows"))?;
        Ok(())
    }

    fn finish(&self, _: &Context<SumArgs>, sums: &[Option<&i64>]) -> Result<ArrayRef> {
        Ok(Arc::new(sums.iter().map(|sum| sum.copied()).collect::<Int64Array>()))
    }
}
