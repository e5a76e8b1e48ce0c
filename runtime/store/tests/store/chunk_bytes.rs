//! The measure behind the limit on disk.

use anabranch_store::Recording;

use crate::fixture::{Fixture, bytes};

crate::on_every_back_end!(spools_and_results_count_until_they_are_freed);

async fn spools_and_results_count_until_they_are_freed(store: Fixture) {
    let (id, chunk) = (store.execution().await, "x".repeat(1000));
    // A store in memory counts the call too, since that may spill like a chunk.
    let call = store.chunk_bytes().await.unwrap();
    assert!(call < 100);
    store.committed(id, 0, "", &[&chunk, &chunk]).await;
    store.seal(id, 1).await.unwrap();
    store.put_result_chunk(id, 7, 0, bytes(&chunk)).await.unwrap();
    assert_eq!(store.chunk_bytes().await, Ok(call + 3000));
    store.record(id, Recording { key: 7, chunks: 1 }).await.unwrap();
    assert_eq!(store.chunk_bytes().await, Ok(call + 1000));
    store.release(id).await.unwrap();
    assert_eq!(store.chunk_bytes().await, Ok(0));
}
