//! Wherever a server stops, its client must not take that for the end of the data.

use std::io::BufReader;
use std::sync::Arc;

use anabranch_core::Error;
use anabranch_vgi::Relay;
use arrow::array::{DictionaryArray, RecordBatch, StringViewArray};
use arrow::datatypes::Int32Type;

use crate::client::{talk, writes};
use crate::fixture::service;
use crate::wire::*;

/// Batches of each sort that the framing treats in its own way: empty, small, large, and with dictionaries.
fn inputs(rows: &[usize]) -> Vec<RecordBatch> {
    let input = |&rows: &usize| {
        let words: Vec<_> = (0..rows).map(|row| format!("word number {row}")).collect();
        let words = || words.iter().map(String::as_str);
        batch(&[
            ("n", ints(0..rows as i64)),
            ("coded", Arc::new(words().collect::<DictionaryArray<Int32Type>>())),
            ("viewed", Arc::new(StringViewArray::from_iter_values(words()))),
        ])
    };
    rows.iter().map(input).collect()
}

async fn echoed(inputs: &[RecordBatch]) -> Vec<Vec<u8>> {
    let init = init(&bind("echo", Some(&inputs[0])), &[("phase", cell("INPUT"))]);
    writes(&service(), &[init, stream(inputs, &[])].concat()).await
}

#[tokio::test]
async fn every_write_but_the_last_ends_inside_a_body() {
    let inputs = inputs(&[3, 0, 10_000, 0, 1, 5_000]);
    let writes = echoed(&inputs).await;
    assert!(writes.len() > inputs.len() + 2, "a large reply takes several writes");
    for count in 1..writes.len() {
        assert!(Read::of(&writes[..count].concat()).ends_inside_body, "after {count} writes");
    }
    let whole = Read::of(&writes.concat());
    assert_eq!((whole.whole_streams, whole.ends_inside_body), (2, false));
    assert_eq!(whole.output(), inputs);
}

#[tokio::test]
async fn a_write_that_may_stop_half_way_has_its_headers_at_the_front() {
    let mut sent = Vec::new();
    for write in echoed(&inputs(&[10_000, 20_000])).await {
        if write.len() > 32 << 10 {
            for taken in (2048..write.len()).step_by(4096).chain(write.len() - 64..write.len()) {
                assert!(Read::of(&[&sent, &write[..taken]].concat()).ends_inside_body);
            }
        }
        sent.extend(write);
    }
    assert!(sent.len() > 1 << 20);
}

#[tokio::test(start_paused = true)]
async fn a_slow_step_sends_fillers_so_that_the_client_can_be_interrupted() {
    let read = talk(&service(), &[init(&bind("late", None), &[]), ticks(2)]).await;
    assert!(read.fillers >= 10, "{read:?}");
    assert_eq!(first_column(&read.output()), [7]);
}

#[tokio::test]
async fn a_relay_turns_a_cut_at_any_byte_into_an_error_that_the_client_can_read() {
    let inputs = inputs(&[2, 0, 1]);
    let replies = echoed(&inputs).await.concat();
    for cut in 0..=replies.len() {
        let (mut relay, mut relayed) = (Relay::default(), Vec::new());
        relay.forward(BufReader::new(&replies[..cut]), &mut relayed).unwrap();
        if cut == replies.len() {
            assert_eq!(relayed, replies);
            break;
        }
        relayed.extend(relay.failure(&Error::failed("it died")).unwrap());
        let read = Read::of(&relayed);
        read.assert_fails("it died");
        assert!(inputs.starts_with(read.batches.get(1..).unwrap_or_default()), "cut at {cut}");
    }
}
