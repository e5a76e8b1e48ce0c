//! Scans that nobody will release, and scans that would leave pieces unread.

use std::time::Duration;

use anabranch_core::arrow::datatypes::Schema;
use anabranch_core::front_end::{CheckpointRef, Turns, expect_readers};
use anabranch_core::*;
use futures::{StreamExt, TryStreamExt, stream};
use tokio::time::sleep;

use crate::support::*;

async fn join(runtime: &Runtime, scan: &Execution, id: u64) -> (Turns, CheckpointRef) {
    let turns = Turns::substream(runtime, scan.clone(), id, None).unwrap();
    let first = turns.take(None, Vec::new()).await.unwrap().checkpoint.unwrap();
    (turns, first)
}

/// Takes up to `most` turns, counts their rows, and leaves `at` where the last one began.
async fn read((turns, at): &mut (Turns, CheckpointRef), most: usize) -> Result<usize> {
    let mut rows = 0;
    for _ in 0..most {
        let stepped = turns.take(Some(at), vec![Input::Resume]).await?;
        rows += stepped.reply.map_or(0, |reply| reply.batch.num_rows());
        let Some(next) = stepped.checkpoint else { break };
        *at = next;
    }
    Ok(rows)
}

#[tokio::test(start_paused = true)]
async fn a_scan_in_turns_goes_a_moment_after_its_last_stream_has_ended() {
    let runtime = runtime([numbers(&Hook::none())]);
    let scan = runtime.open(numbers_below(300)).await.unwrap();
    let (mut slow, mut quick) = (join(&runtime, &scan, 1).await, join(&runtime, &scan, 2).await);
    assert_eq!((read(&mut slow, 1).await.unwrap(), read(&mut quick, 100).await.unwrap()), (10, 200));
    sleep(Duration::from_secs(600)).await;
    assert_eq!(read(&mut slow, 100).await.unwrap(), 90);
    sleep(Duration::from_secs(4)).await;
    assert_eq!(read(&mut slow, 1).await.unwrap(), 0, "the last turn can be repeated");
    assert!(!Turns::is_used_up(&runtime, scan.id(), ""));
    sleep(Duration::from_secs(7)).await;
    assert_eq!(runtime.stored_executions().await.unwrap(), 0);
    assert!(Turns::is_used_up(&runtime, scan.id(), "") && !Turns::is_used_up(&runtime, scan.id(), "eve"));
    assert_fails(read(&mut slow, 1).await, "unknown_execution", "");
}

#[tokio::test(start_paused = true)]
async fn a_scan_that_was_cancelled_goes_too_but_is_not_taken_for_used_up() {
    let runtime = runtime([numbers(&Hook::none())]);
    let scan = runtime.open(numbers_below(300)).await.unwrap();
    let (turns, first) = join(&runtime, &scan, 1).await;
    turns.take(Some(&first), vec![Input::End]).await.unwrap();
    sleep(Duration::from_secs(7)).await;
    assert_eq!(runtime.stored_executions().await.unwrap(), 0);
    assert!(!Turns::is_used_up(&runtime, scan.id(), ""));
}

#[tokio::test(start_paused = true)]
async fn endpoints_can_be_read_again_until_their_place_is_needed() {
    let runtime = limited([numbers(&Hook::none())], |limits| limits.max_executions = 1);
    let scan = runtime.open(numbers_below(300)).await.unwrap();
    expect_readers(&scan, 0..2);
    let read = async |id| {
        Ok(scan.substream(id, None, stream::empty()).await?.into_rows().concat().await?.num_rows())
    };
    assert_eq!(read(0).await.unwrap(), 300);
    assert_fails(runtime.open(numbers_below(1)).await, "too_many_executions", "max_executions = 1");
    assert_eq!(read(1).await.unwrap(), 0);
    sleep(Duration::from_secs(600)).await;
    assert_eq!(read(0).await.unwrap(), 300);
    runtime.open(numbers_below(1)).await.unwrap();
    assert_fails::<usize>(read(0).await, "unknown_execution", "");
}

/// Two pieces, each of which gives its number for ever.
struct Topic;

impl TableFunction for Topic {
    type Args = ();
    type Piece = i64;

    async fn bind(&self, _: &mut Bind<()>) -> Result<Schema> {
        Ok(Schema::clone(&schema()))
    }

    async fn plan(&self, _: &Context<()>) -> Result<Vec<i64>> {
        Ok(vec![0, 1])
    }

    async fn next(&self, _: &Context<()>, piece: &mut i64) -> Result<Option<Output>> {
        sleep(Duration::from_millis(100)).await;
        Ok(Some(batch([*piece]).into()))
    }
}

#[tokio::test(start_paused = true)]
async fn endless_pieces_need_a_substream_each() {
    let runtime = runtime([Function::table("topic", Topic).with_endless_pieces()]);
    let some = async |substreams| {
        runtime.scan(Call::new("topic"), substreams).await?.take(500).try_collect::<Vec<_>>().await
    };
    assert_fails(some(1).await, "pieces_unread", "fewer substreams than pieces");
    let pieces: Vec<_> = some(2).await.unwrap().iter().flat_map(|rows| column(rows, 0)).collect();
    assert!(pieces[490..].contains(&0) && pieces[490..].contains(&1));

    let scan = runtime.open(Call::new("topic")).await.unwrap();
    assert_fails(read(&mut join(&runtime, &scan, 1).await, 2000).await, "pieces_unread", "");
}
