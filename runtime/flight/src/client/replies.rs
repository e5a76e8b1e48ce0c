//! What a call gives back.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};

use anabranch_core::front_end::ReplyStream;
use anabranch_core::{CacheControl, Log, Result, RowCounts, Rows};
use anabranch_ipc::Decoded;
use anabranch_proto::v1;
use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use futures::stream::{self, BoxStream};
use futures::{Stream, StreamExt, TryStreamExt};

use super::bad_reply;
use crate::wire::Reader;
use crate::{cache, jobs, log};

/// One output batch, and what the server said about it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Reply {
    /// The rows, of which there may be none.
    pub batch: RecordBatch,
    /// Which input batch it answers, from 0. A scan numbers its replies.
    pub sequence: u64,
    /// More output follows for the same input.
    pub more: bool,
    /// This is output of the finalize.
    pub is_final: bool,
    /// The substream's state is stored.
    pub committed: bool,
    /// How the answer that it starts may be cached.
    pub cache: Option<Box<CacheControl>>,
    /// What the handler said while it made these rows.
    pub logs: Vec<Log>,
    /// What has become of the substream's rows so far, once any has failed, was retried or was reused.
    pub counts: Option<Box<RowCounts>>,
}

/// The replies of one call, in order. It ends cleanly only if the call did, and dropping it cancels the call.
#[must_use = "dropping the replies cancels the call"]
pub struct Replies {
    schema: SchemaRef,
    replies: BoxStream<'static, Result<Reply>>,
}

impl Replies {
    /// Waits for the schema.
    pub(super) async fn start(mut reader: Reader) -> Result<Self> {
        let schema = loop {
            let mut message =
                reader.flight_data().await?.ok_or_else(|| bad_reply("the output has no schema"))?;
            if let Some(Decoded::Schema(schema)) = reader.decode(&mut message)? {
                break schema;
            }
        };
        let replies = stream::try_unfold(Box::new(reader), |mut reader| async {
            Ok(next_reply(&mut reader).await?.map(|reply| (reply, reader)))
        });
        Ok(Self { schema, replies: replies.fuse().boxed() })
    }

    /// The schema of every batch.
    pub fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    /// Only the batches that have rows.
    pub fn into_rows(self) -> Rows {
        Rows::from_batches(self.schema, self.replies.map_ok(|reply| reply.batch))
    }

    pub(super) fn into_stream(self) -> ReplyStream {
        let replies = self.replies.map_ok(
            |Reply { batch, sequence, more, is_final, committed, cache, logs, counts }| {
                let mut page = ReplyStream::reply(batch);
                (page.sequence, page.more, page.is_final) = (sequence, more, is_final);
                (page.committed, page.cache, page.logs, page.counts) = (committed, cache, logs, counts);
                page
            },
        );
        ReplyStream { schema: self.schema, replies: replies.boxed() }
    }
}

async fn next_reply(reader: &mut Reader) -> Result<Option<Reply>> {
    while let Some(mut message) = reader.flight_data().await? {
        if let Some(Decoded::Batch { batch, .. }) = reader.decode(&mut message)? {
            let v1::Reply { sequence, more, r#final, committed, cache, logs, counts } =
                anabranch_proto::decode(&message.app_metadata).map_err(bad_reply)?;
            let cache = cache
                .map(cache::from_wire)
                .transpose()
                .map_err(|error| bad_reply(error.message()))?
                .map(Box::new);
            let logs = logs.into_iter().map(log::from_wire).collect();
            let counts = counts.map(|counts| Box::new(jobs::counts_from_wire(counts)));
            return Ok(Some(Reply {
                batch,
                sequence,
                more,
                is_final: r#final,
                committed,
                cache,
                logs,
                counts,
            }));
        }
    }
    Ok(None)
}

impl Stream for Replies {
    type Item = Result<Reply>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.replies.poll_next_unpin(cx)
    }
}

impl fmt::Debug for Replies {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Replies").field("schema", &self.schema).finish_non_exhaustive()
    }
}
