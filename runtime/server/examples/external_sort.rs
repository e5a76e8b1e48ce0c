//! Sorts a table that may be far larger than memory.
//!
//! ```text
//! cargo run --example external_sort -- run external_sort events.parquet --arg column=time
//! ```

use std::process::ExitCode;

use anabranch::arrow::array::RecordBatch;
use anabranch::arrow::compute::{SortColumn, SortOptions};
use anabranch::arrow::datatypes::Schema;
use anabranch::{Args, Batches, Bind, Buffering, Context, Function, Result, Spool, States};

fn main() -> ExitCode {
    anabranch::main([
        Function::buffering("external_sort", Sort).with_description("Sorts a table, with NULL last.")
    ])
}

#[derive(Args)]
struct SortArgs {
    /// The column to sort by.
    #[arg(named)]
    column: String,
    /// Whether the largest comes first.
    #[arg(default = false)]
    descending: bool,
    #[arg(skip)]
    place: usize,
}

struct Sort;

impl Buffering for Sort {
    type Args = SortArgs;
    type State = ();

    async fn bind(&self, bind: &mut Bind<SortArgs>) -> Result<Schema> {
        bind.args_mut().place = bind.input_column(&bind.args().column)?;
        Ok(Schema::clone(bind.input_schema()))
    }

    async fn process(
        &self,
        _: &Context<SortArgs>,
        (): &mut (),
        spool: &mut Spool,
        input: RecordBatch,
    ) -> Result<()> {
        spool.append(input);
        Ok(())
    }

    async fn finalize(&self, cx: &Context<SortArgs>, states: States<()>) -> Result<Batches> {
        let SortArgs { place, descending, .. } = *cx.args();
        let options = Some(SortOptions { descending, nulls_first: false });
        Ok(cx.sort(states.spool(), move |rows| {
            Ok(vec![SortColumn { values: rows.column(place).clone(), options }])
        }))
    }
}
