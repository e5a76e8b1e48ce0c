//! A fan-out or a parallel scan, from the client's side.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anabranch_core::front_end::{Mailbox, Opened, ReplyStream};
use anabranch_core::{ExecutionId, Input, Result, Secret, Status, SubstreamStatus};
use anabranch_proto::v1;
use anabranch_proto::v1::request::Kind;
use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use futures::Stream;
use futures::future::OptionFuture;

use super::{Client, Replies};
use crate::call::secret;
use crate::wire::http2::MAX_EXCHANGES;

/// An execution on a server. It outlives this handle, until it is released or expires.
#[derive(Clone)]
pub struct Execution {
    client: Client,
    id: ExecutionId,
    max_workers: Option<usize>,
    secrets: Arc<[Secret]>,
}

impl Execution {
    pub(super) fn new(client: Client, id: ExecutionId, max_workers: Option<usize>) -> Self {
        Self { client, id, max_workers, secrets: Arc::default() }
    }

    /// Lends secrets to the substreams and the finalize that this handle starts. The server keeps none.
    #[must_use]
    pub fn with_secrets(self, secrets: impl IntoIterator<Item = Secret>) -> Self {
        Self { secrets: self.secrets.iter().cloned().chain(secrets).collect(), ..self }
    }

    /// What names it to [`Client::execution`], on any connection.
    pub fn id(&self) -> ExecutionId {
        self.id
    }

    /// The most handler calls that it runs at once. Only the handle from [`Client::open`] knows.
    pub fn max_workers(&self) -> Option<usize> {
        self.max_workers
    }

    /// Makes an attempt at partition `id`, which commits at [`Input::End`]. It has committed when the replies
    /// end cleanly. An id can be run again, and counts once. An empty partition may leave its schema out.
    ///
    /// A scan's substream takes no schema. Another attempt at it gives the same rows, so read to its end every
    /// id that was begun.
    pub async fn substream(
        &self,
        id: u64,
        schema: Option<SchemaRef>,
        inputs: impl Stream<Item = Result<Input>> + Send + 'static,
    ) -> Result<Replies> {
        self.client.do_exchange(self.substream_request(id)?, schema, inputs).await
    }

    /// Seals the execution and gives its result, if the committed ids are exactly 0 to `substreams` - 1.
    /// Asking again gives the same rows.
    pub async fn finalize(&self, substreams: u64) -> Result<Replies> {
        let (execution_id, secrets) = (self.id.to_string(), secret::to_wire(&self.secrets)?);
        self.client.do_get(Kind::Finalize(v1::Finalize { execution_id, substreams, secrets })).await
    }

    /// Which substreams have been attempted, and which have committed.
    pub async fn status(&self) -> Result<Status> {
        self.client.act("status", &self.reference()).await.map(status_from_wire)
    }

    /// Stops its work, and frees it.
    pub async fn release(&self) -> Result<()> {
        self.client.act("release", &self.reference()).await.map(|v1::Released {}| ())
    }

    fn reference(&self) -> v1::ExecutionRef {
        v1::ExecutionRef { execution_id: self.id.to_string() }
    }

    fn substream_request(&self, id: u64) -> Result<Kind> {
        let (execution_id, secrets) = (self.id.to_string(), secret::to_wire(&self.secrets)?);
        Ok(Kind::Substream(v1::Substream { execution_id, id, secrets, needs_secrets: false }))
    }
}

fn status_from_wire(v1::Status { substreams, sealed, finalized }: v1::Status) -> Status {
    let substream = |v1::SubstreamStatus { id, committed, attempts }| {
        let mut substream = SubstreamStatus::default();
        (substream.id, substream.committed, substream.attempts) = (id, committed, attempts);
        substream
    };
    let mut status = Status::default();
    (status.sealed, status.finalized) = (sealed, finalized);
    status.substreams = substreams.into_iter().map(substream).collect();
    status
}

/// An execution that nobody else knows of, and that is released with this handle.
pub(super) struct Ephemeral {
    execution: Execution,
    is_released: AtomicBool,
}

impl Ephemeral {
    pub(super) fn new(execution: Execution) -> Self {
        Self { execution, is_released: false.into() }
    }

    /// A failure does not spoil the result, and the execution will expire.
    fn release_once(&self) -> Option<impl Future<Output = ()> + use<>> {
        let execution = (!self.is_released.swap(true, Ordering::Relaxed)).then(|| self.execution.clone())?;
        Some(async move {
            if let Err(error) = execution.release().await {
                tracing::debug!(execution = %execution.id, ?error, "could not release an execution");
            }
        })
    }
}

#[async_trait]
impl Opened for Ephemeral {
    fn max_workers(&self) -> usize {
        self.execution.max_workers.unwrap_or(1)
    }

    fn max_open(&self) -> Option<usize> {
        Some(MAX_EXCHANGES as usize)
    }

    async fn substream(&self, id: u64, schema: Option<SchemaRef>, mailbox: Mailbox) -> Result<ReplyStream> {
        let execution = &self.execution;
        Ok(match schema {
            Some(_) => execution.substream(id, schema, mailbox).await?.into_stream(),
            None => execution.client.do_get(execution.substream_request(id)?).await?.into_stream(),
        })
    }

    async fn finalize(&self, substreams: u64) -> Result<ReplyStream> {
        Ok(self.execution.finalize(substreams).await?.into_stream())
    }

    async fn close(&self) {
        OptionFuture::from(self.release_once()).await;
    }
}

impl Drop for Ephemeral {
    fn drop(&mut self) {
        self.release_once()
            .into_iter()
            .for_each(|release| self.execution.client.connection.in_background(release));
    }
}

impl fmt::Debug for Execution {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Execution").field("id", &self.id).finish_non_exhaustive()
    }
}
