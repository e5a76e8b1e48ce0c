//! Reads back what substreams committed.

use std::sync::Arc;

use anabranch_store::{CommittedState, Store};
use bytes::Bytes;
use futures::{Stream, StreamExt, TryStreamExt, stream};

use crate::batch::{self, CHUNK_BYTES};
use crate::memory::Account;
use crate::{Batches, Error, ExecutionId, Result};

/// The snapshot and the spool of every substream that was sealed, or an error.
pub(super) fn read_commits(
    store: Arc<dyn Store>,
    id: ExecutionId,
    count: u64,
    account: &Account,
) -> impl Stream<Item = Result<(Bytes, Batches)>> + use<> {
    let start = (store.clone(), account.hold("a committed state", 0), 0, count);
    let pages = stream::try_unfold(start, move |(store, mut memory, from, left)| async move {
        if left == 0 {
            return Ok(None);
        }
        let page = store.states(id, from, CHUNK_BYTES).await?;
        // As it is stored, and as it is once it has been read.
        memory.resize(2 * page.iter().map(|committed| committed.commit.state.len()).sum::<usize>())?;
        match (page.last().map(|last| last.attempt.substream + 1), left.checked_sub(page.len() as u64)) {
            (Some(next), Some(left)) => Ok(Some((stream::iter(page).map(Ok), (store, memory, next, left)))),
            _ => Err(Error::unreadable("states", format!("there are not {count} of them"))),
        }
    });
    pages.try_flatten().map_ok(move |CommittedState { attempt, commit }| {
        let store = store.clone();
        let chunks = stream::iter(0..commit.spool_chunks).then(move |index| {
            let store = store.clone();
            async move { store.spool_chunk(attempt, index).await }
        });
        (commit.state, decode_chunks(chunks))
    })
}

pub(super) fn decode_chunks(
    chunks: impl Stream<Item = anabranch_store::Result<Bytes>> + Send + 'static,
) -> Batches {
    let decoded = chunks.map(|chunk| Ok::<_, Error>(stream::iter(batch::decode(&chunk?)?.1).map(Ok)));
    Batches::new(decoded.try_flatten())
}
