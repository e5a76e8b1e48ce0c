//! Batches that are small as they are sent, and large once they are unpacked.

use std::sync::Arc;

use anabranch_core::arrow::array::*;
use anabranch_core::arrow::buffer::OffsetBuffer;
use anabranch_core::arrow::datatypes::{DataType, Field, Int8Type, Int32Type, Schema};
use anabranch_core::*;
use futures::TryStreamExt;

use crate::support::*;

const MIB: usize = 1 << 20;

/// Under it a portion is 1 MiB.
fn small(function: Function) -> Runtime {
    limited([function], |limits| limits.memory_budget = 32 * MIB)
}

fn repeated(value: ArrayRef, rows: usize) -> ArrayRef {
    Arc::new(DictionaryArray::<Int8Type>::new(Int8Array::from_value(0, rows), value))
}

fn text(bytes: usize) -> ArrayRef {
    Arc::new(StringArray::from(vec!["x".repeat(bytes)]))
}

async fn answer(runtime: &Runtime, call: Call, column: ArrayRef) -> Result<Vec<Reply>> {
    let input = RecordBatch::try_from_iter([("v", column)])?;
    runtime.exchange(call, input.schema(), ended(vec![input])).await?.try_collect().await
}

/// Gives the number of rows in each of its calls.
struct Calls;

impl Buffering for Calls {
    type Args = ();
    type State = Vec<i64>;

    async fn bind(&self, _: &mut Bind<()>) -> Result<Schema> {
        Ok(Schema::clone(&schema()))
    }

    async fn process(
        &self,
        _: &Context<()>,
        calls: &mut Vec<i64>,
        _: &mut Spool,
        input: RecordBatch,
    ) -> Result<()> {
        calls.push(input.num_rows() as i64);
        Ok(())
    }

    async fn finalize(&self, _: &Context<()>, states: States<Vec<i64>>) -> Result<Batches> {
        Ok(Batches::new(states.map_ok(batch)))
    }
}

#[tokio::test]
async fn every_packed_type_is_worked_on_in_portions_and_answered_once() {
    const ROWS: usize = 10_000;
    let item = |values: &ArrayRef| Arc::new(Field::new("item", values.data_type().clone(), true));
    let (dictionary, nulls) =
        (repeated(text(10_000), ROWS), Arc::new(NullArray::new(1250 * ROWS)) as ArrayRef);
    let mut views = StringViewBuilder::new();
    let block = views.append_block(vec![b'x'; 10_000].into());
    (0..ROWS).for_each(|_| views.try_append_view(block, 0, 10_000).unwrap());
    let (starts, sizes) = (vec![0; ROWS].into(), vec![1; ROWS].into());
    let columns: [ArrayRef; 7] = [
        Arc::new(
            RunArray::<Int32Type>::try_new(&vec![ROWS as i32 + 5].into(), &text(10_000))
                .unwrap()
                .slice(5, ROWS),
        ),
        Arc::new(views.finish()),
        Arc::new(StructArray::from(vec![(item(&dictionary), dictionary.clone())])),
        Arc::new(ListArray::new(item(&nulls), OffsetBuffer::from_lengths([1250; ROWS]), nulls.clone(), None)),
        Arc::new(FixedSizeListArray::new(item(&nulls), 1250, nulls, None)),
        Arc::new(ListViewArray::new(item(&text(0)), starts, sizes, text(10_000), None)),
        dictionary,
    ];
    let runtime = small(Function::buffering("calls", Calls));
    for packed in columns {
        let kind = packed.data_type().clone();
        let replies = answer(&runtime, Call::new("calls"), packed).await.unwrap();
        let [_, result] = &replies[..] else { panic!("{kind} has {} replies", replies.len()) };
        let calls = column(&result.batch, 0);
        assert_eq!(calls.iter().sum::<i64>(), ROWS as i64, "{kind}");
        assert!((52..=104).contains(calls.iter().max().unwrap()), "{kind}: {calls:?}");
    }
}

#[tokio::test]
async fn a_scalar_gives_one_reply_with_every_row_in_its_place() {
    let runtime = small(Function::from_fn("length", ["text"], |text: &str| text.len() as i64));
    let values = Arc::new(StringArray::from(vec!["x".repeat(10_000), "y".repeat(7)]));
    let keys = Int8Array::from_iter_values((0..10_000).map(|row| (row % 3 == 0).into()));
    let replies =
        answer(&runtime, Call::new("length"), Arc::new(DictionaryArray::new(keys, values))).await.unwrap();
    let [reply] = &replies[..] else { panic!("{} replies", replies.len()) };
    assert_eq!(
        column(&reply.batch, 0),
        Vec::from_iter((0..10_000).map(|row| if row % 3 == 0 { 7 } else { 10_000 }))
    );
}

#[tokio::test]
async fn the_parent_rows_of_pages_count_from_the_whole_batch() {
    const ROWS: usize = 300_000;
    let counts = Int8Array::from_iter_values((0..ROWS).map(|row| (row % 1000 == 1).into()));
    let counts: ArrayRef = Arc::new(DictionaryArray::new(counts, Arc::new(Int64Array::from(vec![0, 2]))));
    for function in
        [count(&Hook::panicking(|call| call % 7 == 0)), count(&Hook::none()).with_input_rows_per_call(50_000)]
    {
        let replies =
            answer(&small(function), Call::new("count").arg("page_size", 99), counts.clone()).await.unwrap();
        let parents = replies.iter().flat_map(|reply| reply.parent_rows.as_ref().unwrap().values().to_vec());
        assert_eq!(
            Vec::from_iter(parents),
            Vec::from_iter((1..ROWS as u32).step_by(1000).flat_map(|row| [row; 2]))
        );
        assert!(replies.iter().all(|reply| column(&reply.batch, 1).iter().all(|&rows| rows <= 131_072)));
        assert_eq!(replies.iter().position(|reply| !reply.more), Some(replies.len() - 1));
    }
}

#[tokio::test]
async fn one_row_that_could_never_be_unpacked_is_refused() {
    let items = repeated(text(MIB), 1000);
    let item = Arc::new(Field::new("item", items.data_type().clone(), true));
    let list = ListArray::new(item, OffsetBuffer::from_lengths([1000]), items, None);
    let runtime = small(Function::buffering("calls", Calls));
    assert_fails(
        answer(&runtime, Call::new("calls"), Arc::new(list)).await,
        "memory_exhausted",
        "once it is unpacked",
    );
}

struct Barrier;

impl Buffering for Barrier {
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
        Ok(states.spool())
    }
}

#[tokio::test]
async fn a_spool_of_slices_is_about_as_large_as_their_table() {
    let words = StringArray::from_iter_values((0..200_000).map(|n| format!("customer-number-{n}")));
    let dictionary = DictionaryArray::new(
        Int32Array::from_iter_values((0..400_000).map(|n| n % 131_072)),
        Arc::new(words.clone()),
    );
    for whole in [
        Arc::new(dictionary) as ArrayRef,
        anabranch_core::arrow::compute::cast(&words, &DataType::Utf8View).unwrap(),
    ] {
        let table = RecordBatch::try_from_iter([("who", whole.clone())]).unwrap();
        // The spool and the recorded result, with room for half as much again.
        let room = 3 * whole.get_buffer_memory_size() as u64;
        let runtime =
            limited([Function::buffering("barrier", Barrier)], |limits| limits.disk_budget = Some(room));
        let execution = runtime.open(Call::new("barrier")).await.unwrap();
        let slices: Vec<_> = (0..whole.len()).step_by(2000).map(|start| table.slice(start, 2000)).collect();
        execution
            .substream(0, Some(table.schema()), ended(slices.clone()))
            .await
            .unwrap()
            .try_collect::<Vec<_>>()
            .await
            .unwrap();
        let rows: Vec<_> = execution.finalize(1).await.unwrap().into_rows().try_collect().await.unwrap();
        assert!(rows.iter().map(|rows| rows.column(0)).eq(slices.iter().map(|slice| slice.column(0))));
    }
}
