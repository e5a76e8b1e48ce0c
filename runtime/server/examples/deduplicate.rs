//! Keeps one row for each key, of a table that may be far larger than memory. Only each key's rows must fit.
//!
//! ```text
//! cargo run --example deduplicate -- run deduplicate events.parquet --arg key=user --arg keep=last
//! ```

use std::ops::Range;
use std::process::ExitCode;

use anabranch::arrow::array::{RecordBatch, UInt64Array};
use anabranch::arrow::compute::take_record_batch;
use anabranch::{Args, Context, Function, Keyed, Result};

fn main() -> ExitCode {
    anabranch::main([
        Function::keyed("deduplicate", Deduplicate).with_description("Keeps one row for each key.")
    ])
}

#[derive(Args)]
struct DeduplicateArgs {
    /// The column that makes rows duplicates of one another.
    #[arg(named)]
    key: String,
    /// Which of a key's rows stays.
    #[arg(default = "first", choices = ["first", "last"])]
    keep: String,
}

struct Deduplicate;

impl Keyed for Deduplicate {
    type Args = DeduplicateArgs;

    fn key(&self, args: &DeduplicateArgs) -> Vec<String> {
        vec![args.key.clone()]
    }

    async fn process(
        &self,
        cx: &Context<DeduplicateArgs>,
        rows: RecordBatch,
        keys: &[Range<usize>],
    ) -> Result<RecordBatch> {
        let keeps_first = cx.args().keep == "first";
        let kept = keys.iter().map(|key| if keeps_first { key.start } else { key.end - 1 } as u64);
        Ok(take_record_batch(&rows, &UInt64Array::from_iter_values(kept))?)
    }
}
