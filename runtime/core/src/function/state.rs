//! Handler state: how it is written down, and how finalize reads it back.

use std::fmt;
use std::marker::PhantomData;
use std::ops::Deref;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use arrow::array::RecordBatch;
use bytes::Bytes;
use futures::stream::BoxStream;
use futures::{Stream, StreamExt, TryStreamExt};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::{Batches, Error, ErrorKind, Result, batch};

/// What a handler keeps between calls. Any `Default + Serialize + Deserialize` type is one. Keep a batch in
/// it as a [`StateBatch`], and a connection or a model outside it, in a [`Resource`](crate::Resource).
///
/// It is written with [postcard](https://docs.rs/postcard), which stores no field names: `#[serde(flatten)]`,
/// untagged enums and `skip_serializing_if` do not work, and a changed type needs a new
/// [state version](crate::Function::with_state_version). A `#[serde(skip)]` field is lost at a restart, so use
/// one only for what the handler can build again.
pub trait State: Default + Serialize + DeserializeOwned + Send + 'static {}

impl<T: Default + Serialize + DeserializeOwned + Send + 'static> State for T {}

/// A batch that a [`State`] can hold, as an `Option<StateBatch>` or in a `Vec`. It derefs to the batch.
///
/// It is written again with each snapshot, so many rows belong in a [spool](crate::Spool).
#[derive(Clone, Debug, PartialEq)]
pub struct StateBatch(pub RecordBatch);

impl From<RecordBatch> for StateBatch {
    fn from(batch: RecordBatch) -> Self {
        Self(batch)
    }
}

impl Deref for StateBatch {
    type Target = RecordBatch;

    fn deref(&self) -> &RecordBatch {
        &self.0
    }
}

impl Serialize for StateBatch {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        batch::serialize(
            &batch::without_unused_bytes(self.0.clone()).map_err(serde::ser::Error::custom)?,
            serializer,
        )
    }
}

impl<'de> Deserialize<'de> for StateBatch {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        batch::deserialize(deserializer).map(Self)
    }
}

/// Writes a state over `buffer`, whose allocation is reused.
pub(crate) fn encode(state: &impl Serialize, mut buffer: Vec<u8>) -> Result<Vec<u8>> {
    buffer.clear();
    postcard::to_extend(state, buffer).map_err(|error| unusable("written", error))
}

pub(crate) fn decode<S: DeserializeOwned>(bytes: &[u8]) -> Result<S> {
    match postcard::take_from_bytes(bytes) {
        Ok((state, [])) => Ok(state),
        Ok(_) => Err(unusable("read back", "bytes are left over")),
        Err(error) => Err(unusable("read back", error)),
    }
}

fn unusable(verb: &str, cause: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Internal, "invalid_state", format!("its state cannot be {verb}: {cause}"))
}

/// Reads the snapshot and the spool of each substream, from the beginning each time that it is called.
pub(crate) type Commits = Arc<dyn Fn() -> BoxStream<'static, Result<(Bytes, Batches)>> + Send + Sync>;

/// The state that each substream committed: a stream of exactly one for each, in substream order.
pub struct States<S> {
    commits: Commits,
    unread: BoxStream<'static, Result<(Bytes, Batches)>>,
    state: PhantomData<fn() -> S>,
}

impl<S: State> States<S> {
    pub(super) fn new(commits: Commits) -> Self {
        Self { unread: commits(), commits, state: PhantomData }
    }

    /// The same states, as a type that is written alike.
    pub(super) fn read_as<T>(self) -> States<T> {
        States { commits: self.commits, unread: self.unread, state: PhantomData }
    }

    /// Everything that the substreams [spooled](crate::Spool), in substream order and then in the order of
    /// appending. It is read as it is polled, and each call starts at the beginning.
    pub fn spool(&self) -> Batches {
        Batches::new(self.spools().try_flatten())
    }

    /// The same, as one stream for each substream.
    pub fn spools(&self) -> impl Stream<Item = Result<Batches>> + Send + Unpin + use<S> {
        (self.commits)().map_ok(|(_, spool)| spool)
    }
}

impl<S: State> Stream for States<S> {
    type Item = Result<S>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<S>>> {
        self.unread.poll_next_unpin(cx).map(|next| next.map(|commit| decode(&commit?.0)))
    }
}

impl<S> fmt::Debug for States<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("States").finish_non_exhaustive()
    }
}
