//! One function of each kind. Whatever their arguments and states, they do little work and never panic.

use std::sync::Arc;

use anabranch_core::*;
use arrow::array::{ArrayRef, Int64Array, RecordBatch};
use arrow::datatypes::{DataType, Field, Schema};
use futures::TryStreamExt;

pub(crate) fn all() -> [Function; 7] {
    [
        Function::from_fn("length", ["text"], |text: &str| text.len() as i64),
        Function::table_in_out("echo", Echo).with_projection_pushdown().with_filter_pushdown(),
        Function::table_in_out("tally", Tally),
        Function::buffering("hoard", Hoard),
        Function::row_transform("pages", Pages).with_filter_pushdown(),
        Function::table("numbers", Numbers).with_projection_pushdown().with_filter_pushdown(),
        Function::aggregate("count", Count),
    ]
}

pub(crate) fn catalog() -> catalog::Catalog {
    let table = catalog::Table::new("t", "numbers").with_arg("count", 3);
    let schema = catalog::Schema::new("main").with_table(table).with_function("numbers");
    let option = Param::constant("o", Some(DataType::Int64), true);
    catalog::Catalog::new("c").with_option(option).with_schema(schema)
}

fn one_column() -> Schema {
    Schema::new(vec![Field::new("n", DataType::Int64, true)])
}

fn batch(numbers: impl IntoIterator<Item = u8>) -> Result<RecordBatch> {
    let numbers = Int64Array::from_iter_values(numbers.into_iter().map(i64::from));
    Ok(RecordBatch::try_new(Arc::new(one_column()), vec![Arc::new(numbers)])?)
}

#[derive(Args)]
struct OneColumn {
    n: Column<i64>,
}

struct Echo;

impl TableInOut for Echo {
    type Args = ();
    type State = ();

    async fn process(&self, _: &Context<()>, (): &mut (), input: RecordBatch) -> Result<Output> {
        Ok(input.into())
    }
}

/// Counts each substream's batches.
struct Tally;

impl TableInOut for Tally {
    type Args = ();
    type State = u8;

    async fn bind(&self, _: &mut Bind<()>) -> Result<Schema> {
        Ok(one_column())
    }

    async fn process(&self, _: &Context<()>, batches: &mut u8, _: RecordBatch) -> Result<Output> {
        *batches = batches.wrapping_add(1);
        Ok(Output::empty())
    }

    async fn finalize(&self, _: &Context<()>, states: States<u8>) -> Result<Batches> {
        Ok(vec![batch(states.try_collect::<Vec<_>>().await?)?].into())
    }
}

/// Returns its input at the end.
struct Hoard;

impl Buffering for Hoard {
    type Args = ();
    type State = ();

    async fn process(
        &self,
        _: &Context<()>,
        (): &mut (),
        spool: &mut Spool,
        input: RecordBatch,
    ) -> Result<()> {
        spool.append(input);
        Ok(())
    }

    async fn finalize(&self, _: &Context<()>, states: States<()>) -> Result<Batches> {
        Ok(Batches::new(states.spool()))
    }
}

/// Answers each of the first rows with a page of its own.
struct Pages;

impl RowTransform for Pages {
    type Args = OneColumn;
    type Cursor = u8;

    async fn bind(&self, _: &mut Bind<OneColumn>) -> Result<Schema> {
        Ok(one_column())
    }

    async fn process(&self, cx: &Context<OneColumn>, owed: &mut u8, input: RecordBatch) -> Result<Output> {
        *owed = cx.args().n.of(&input).len().min(3) as u8;
        self.resume(cx, owed).await
    }

    async fn resume(&self, _: &Context<OneColumn>, owed: &mut u8) -> Result<Output> {
        let row = owed.checked_sub(1);
        *owed = row.unwrap_or(0);
        let parents = row.into_iter().map(u32::from).collect();
        Ok(Output::new(batch(row)?).with_parent_rows(parents).with_more(*owed > 0))
    }
}

#[derive(Args)]
struct NumbersArgs {
    #[arg(default = 2, ge = 0, le = 4)]
    count: i64,
    #[arg(setting)]
    #[expect(dead_code, reason = "only parsed")]
    weights: Option<Vec<Option<f64>>>,
}

/// Two pieces, which each count down.
struct Numbers;

impl TableFunction for Numbers {
    type Args = NumbersArgs;
    type Piece = u8;

    async fn bind(&self, _: &mut Bind<NumbersArgs>) -> Result<Schema> {
        Ok(one_column())
    }

    async fn plan(&self, cx: &Context<NumbersArgs>) -> Result<Vec<u8>> {
        Ok(vec![cx.args().count as u8; 2])
    }

    async fn next(&self, _: &Context<NumbersArgs>, left: &mut u8) -> Result<Option<Output>> {
        let Some(number) = left.checked_sub(1) else { return Ok(None) };
        *left = number;
        Ok(Some(batch([number])?.into()))
    }
}

struct Count;

impl Aggregate for Count {
    type Args = OneColumn;
    type State = i64;
    type Returns = i64;

    fn update(&self, _: &Context<OneColumn>, groups: &mut Groups<i64>, input: &RecordBatch) -> Result<()> {
        (0..input.num_rows()).for_each(|row| *groups.state(row) += 1);
        Ok(())
    }

    fn merge(&self, _: &Context<OneColumn>, count: &mut i64, other: &i64) -> Result<()> {
        *count = count.saturating_add(*other);
        Ok(())
    }

    fn finish(&self, _: &Context<OneColumn>, states: &[Option<&i64>]) -> Result<ArrayRef> {
        Ok(Arc::new(states.iter().map(|count| count.copied()).collect::<Int64Array>()))
    }
}
