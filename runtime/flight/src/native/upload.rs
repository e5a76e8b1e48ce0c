//! From the messages of an exchange to the inputs of a substream.

use anabranch_core::filter::Delta;
use anabranch_core::{Input, Result};
use anabranch_ipc::Decoded;
use anabranch_proto::v1;
use arrow::datatypes::SchemaRef;
use futures::{Stream, stream};

use crate::cache;
use crate::wire::status::bad_request;
use crate::wire::{Incoming, Reader};

/// What the client sends. The actor that takes it as its mailbox does the reading and decoding, so input is
/// taken off the network only as fast as it is used.
pub(super) struct Upload {
    reader: Reader,
    /// The message that brought the descriptor, which may have brought more.
    first: Option<Incoming>,
    pub(super) close_is_end: bool,
    /// No further message will be read.
    is_over: bool,
    unread: Unread,
}

/// What the latest message brought that the actor has yet to take.
#[derive(Default)]
struct Unread {
    delta: Option<Input>,
    validators: Option<Input>,
    batch: Option<Input>,
    end: bool,
}

impl Unread {
    /// A delta and validators concern the batch that carries them, so they come before it.
    fn take(&mut self) -> Option<Input> {
        let before = self.delta.take().or_else(|| self.validators.take());
        before.or_else(|| self.batch.take()).or_else(|| std::mem::take(&mut self.end).then_some(Input::End))
    }
}

impl Upload {
    pub(super) fn new(reader: Reader, first: Incoming) -> Self {
        Self { reader, first: Some(first), close_is_end: false, is_over: false, unread: Unread::default() }
    }

    /// Reads as far as the schema. There is none if the input stops before it.
    pub(super) async fn schema(&mut self) -> Result<Option<SchemaRef>> {
        while !self.is_over && self.reader.schema().is_none() {
            if self.unread.take().is_some() {
                return Err(bad_request("send the schema before a `filter_delta` or a validator"));
            }
            self.read().await?;
        }
        Ok(self.reader.schema().cloned())
    }

    pub(super) fn into_inputs(self) -> impl Stream<Item = Result<Input>> + Send + 'static {
        stream::try_unfold(Box::new(self), |mut upload| async {
            Ok(upload.next().await?.map(|input| (input, upload)))
        })
    }

    async fn next(&mut self) -> Result<Option<Input>> {
        loop {
            match self.unread.take() {
                None if !self.is_over => self.read().await?,
                next => return Ok(next),
            }
        }
    }

    /// Reads one message.
    async fn read(&mut self) -> Result<()> {
        let message = match self.first.take() {
            None => self.reader.flight_data().await?,
            first => first,
        };
        let Some(mut message) = message else {
            (self.is_over, self.unread.end) = (true, self.close_is_end);
            return Ok(());
        };
        let decoded = self.reader.decode(&mut message)?;
        let v1::Input { end, filter_delta, if_none_match, if_modified_since } =
            anabranch_proto::decode(&message.app_metadata)
                .map_err(|error| bad_request(format_args!("app_metadata: {error}")))?;
        let batch = match decoded {
            Some(Decoded::Batch { batch, .. }) => Some(Input::Batch(batch)),
            // Some encoders put a stream's metadata on its schema. To obey it there would drop every batch.
            Some(_) if end => return Err(bad_request("`end` goes on the last batch, or alone after it")),
            _ => None,
        };
        let delta = (!filter_delta.is_empty()).then(|| Input::Filters(Delta::from_ipc(filter_delta)));
        let validators =
            cache::validators_from_wire(if_none_match, &if_modified_since)?.map(Input::Validators);
        (self.is_over, self.unread) = (end, Unread { delta, validators, batch, end });
        Ok(())
    }
}
