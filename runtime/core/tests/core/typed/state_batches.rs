//! States that hold a batch.

use std::sync::Arc;

use anabranch_core::arrow::array::{
    DictionaryArray, RecordBatch, RecordBatchOptions, RunArray, StringViewArray,
};
use anabranch_core::arrow::datatypes::{Int8Type, Int32Type, Schema};
use anabranch_core::testing::Check;
use anabranch_core::*;
use futures::TryStreamExt;

use super::{array, table};
use crate::support::*;

/// Answers each batch with the one before it. Its hook fires after the state has changed.
struct Lag(Hook);

impl TableInOut for Lag {
    type Args = ();
    type State = Option<StateBatch>;

    async fn process(&self, _: &Context<()>, held: &mut Self::State, input: RecordBatch) -> Result<Output> {
        let before = held.replace(input.into());
        self.0.fire().await.map(|()| before.map_or_else(Output::empty, |StateBatch(rows)| rows.into()))
    }

    async fn finalize(&self, _: &Context<()>, states: States<Self::State>) -> Result<Batches> {
        Ok(Batches::new(states.try_filter_map(async |held| Ok(held.map(|StateBatch(rows)| rows)))))
    }
}

#[tokio::test]
async fn a_batch_outlives_a_panic_and_reaches_finalize() {
    let hook = Hook::panicking(|call| call.is_multiple_of(3));
    let runtime = runtime([Function::table_in_out("lag", Lag(hook.clone()))]);
    let output = run(&runtime, Call::new("lag"), batches(0..50, 10));
    assert_eq!((output.await.unwrap(), hook.calls()), (Vec::from_iter(0..50), 7));
}

#[tokio::test]
async fn it_keeps_every_layout() {
    let texts = ["longer than a view holds", "b", "c"];
    let input = table([
        Arc::new(StringViewArray::from_iter_values(texts)) as _,
        Arc::new(DictionaryArray::<Int8Type>::from_iter(texts)) as _,
        Arc::new(RunArray::<Int32Type>::from_iter(["a", "a", "b"])) as _,
        array([vec![Some(1.5), None], vec![], vec![None]]),
    ]);
    let check = Check::new(Function::table_in_out("lag", Lag(Hook::none())).with_deterministic_output());
    assert_eq!(check.with_empty_batches().with_large_state().run(&input).await.unwrap(), input);
}

#[test]
fn only_its_own_rows_are_written() {
    let texts = StringViewArray::from_iter_values((0..10_000).map(|n| format!("{n:0>100}")));
    let slice = table([Arc::new(texts) as _, array(0..10_000_i64)]).slice(5000, 2);
    let options = RecordBatchOptions::new().with_row_count(Some(3));
    let no_columns = RecordBatch::try_new_with_options(Arc::new(Schema::empty()), vec![], &options).unwrap();
    for rows in [slice.slice(0, 0), slice, no_columns] {
        let bytes = postcard::to_extend(&StateBatch(rows.clone()), Vec::new()).unwrap();
        assert!(bytes.len() < 2000, "{} bytes", bytes.len());
        assert_eq!(*postcard::from_bytes::<StateBatch>(&bytes).unwrap(), rows);
    }
}
