//! From messages to the writes of an HTTP/2 stream.

use std::collections::VecDeque;
use std::pin::Pin;
use std::task::{Context, Poll};

use anabranch_core::front_end::{Account, TRIFLE};
use anabranch_core::{Error, Reservation, Result};
use anabranch_ipc::{Encoder, Message};
use arrow::array::RecordBatch;
use arrow::buffer::Buffer;
use arrow::datatypes::Schema;
use arrow_flight::FlightData;
use bytes::Bytes;
use futures::stream::BoxStream;
use futures::{Stream, StreamExt};
use prost::encoding::{WireType, encode_key, encode_varint};

use super::status::{exhausted, unsendable};
use super::{LARGEST_MESSAGE, PREFIX_LEN, field};

/// Each write costs a system call. Below this size, copying a buffer into its neighbours' write is cheaper.
const SHARE_FROM: usize = 64 << 10;

/// Messages that are ready are gathered up to this size. More would only keep the peer waiting.
const GATHER_UP_TO: usize = 256 << 10;

/// One or more whole gRPC messages, in pieces.
#[derive(Default)]
pub(crate) struct Outgoing(Vec<Buffer>);

impl Outgoing {
    /// A message that holds no Arrow data.
    pub(crate) fn message(message: &impl prost::Message) -> Result<Self> {
        let mut outgoing = Self::default();
        outgoing.push([&[0; PREFIX_LEN], &message.encode_to_vec()[..]].concat(), Vec::new())?;
        Ok(outgoing)
    }

    /// A `FlightData` that holds only `app_metadata`.
    pub(crate) fn metadata(app_metadata: Vec<u8>) -> Result<Self> {
        Self::message(&FlightData::new().with_app_metadata(app_metadata))
    }

    /// Appends a `FlightData`. Its body is the last field, so the batch's own buffers can follow the head.
    fn push_arrow(&mut self, message: Message, app_metadata: &[u8]) -> Result<()> {
        const FIELD_OVERHEAD: usize = 8;
        let (header, body_len) = (message.header(), message.body_len());
        let mut head =
            Vec::with_capacity(PREFIX_LEN + header.len() + app_metadata.len() + 3 * FIELD_OVERHEAD);
        head.extend_from_slice(&[0; PREFIX_LEN]);
        for (number, len, bytes) in [
            (field::HEADER, header.len(), header),
            (field::APP_METADATA, app_metadata.len(), app_metadata),
            (field::BODY, body_len, &[]),
        ] {
            if len > 0 {
                encode_key(number, WireType::LengthDelimited, &mut head);
                encode_varint(len as u64, &mut head);
                head.extend_from_slice(bytes);
            }
        }
        self.push(head, message.into_body())
    }

    /// Appends a message whose `head` starts with room for the prefix.
    fn push(&mut self, mut head: Vec<u8>, body: Vec<Buffer>) -> Result<()> {
        let len = head.len() - PREFIX_LEN + body.iter().map(Buffer::len).sum::<usize>();
        if len > LARGEST_MESSAGE {
            let problem = format!("a message to send is {len} bytes, over gRPC's limit of {LARGEST_MESSAGE}");
            return Err(exhausted("message_too_large", problem));
        }
        head[1..PREFIX_LEN].copy_from_slice(&(len as u32).to_be_bytes());
        self.0.reserve(1 + body.len());
        self.0.push(Buffer::from_vec(head));
        self.0.extend(body);
        Ok(())
    }
}

/// Turns the batches of one stream into `FlightData`.
pub(crate) struct BatchWriter(Encoder);

impl BatchWriter {
    /// Starts a stream. The message is its schema, which goes first.
    pub(crate) fn new(schema: &Schema) -> Result<(Self, Outgoing)> {
        let (encoder, schema) = Encoder::new(schema).map_err(unsendable)?;
        let mut outgoing = Outgoing::default();
        outgoing.push_arrow(schema, &[])?;
        Ok((Self(encoder), outgoing))
    }

    /// The batch with its `app_metadata`, after any dictionaries that it needs.
    pub(crate) fn write(&mut self, batch: &RecordBatch, app_metadata: &[u8]) -> Result<Outgoing> {
        let (dictionaries, batch) = self.0.encode(batch).map_err(unsendable)?;
        let mut outgoing = Outgoing::default();
        for dictionary in dictionaries {
            outgoing.push_arrow(dictionary, &[])?;
        }
        outgoing.push_arrow(batch, app_metadata)?;
        Ok(outgoing)
    }
}

/// A schema as `FlightInfo` and `SchemaResult` hold it.
pub(crate) fn schema_bytes(schema: &Schema) -> Result<Bytes> {
    anabranch_ipc::write_stream(schema, []).map(Bytes::from).map_err(unsendable)
}

/// The writes for a stream of messages. Small pieces that are ready together become one write, and nothing
/// is ever held back to wait for more. An error follows all that came before it, and ends the stream.
pub(crate) struct Writes {
    messages: Option<BoxStream<'static, Result<Outgoing>>>,
    pieces: VecDeque<Buffer>,
    error: Option<Error>,
    account: Option<Account>,
    /// For the pieces. A piece that has left is counted again by itself, since it may outlive them.
    held: Option<Reservation>,
}

impl Writes {
    pub(crate) fn new(messages: BoxStream<'static, Result<Outgoing>>, account: Option<Account>) -> Self {
        Self { messages: Some(messages), pieces: VecDeque::new(), error: None, account, held: None }
    }

    fn gather(&mut self, cx: &mut Context<'_>) {
        let mut gathered = 0;
        while gathered < GATHER_UP_TO
            && let Some(messages) = &mut self.messages
            && let Poll::Ready(next) = messages.poll_next_unpin(cx)
        {
            match next.transpose() {
                Ok(Some(Outgoing(pieces))) => {
                    gathered += pieces.iter().map(Buffer::len).sum::<usize>();
                    self.pieces.extend(pieces);
                }
                end => (self.messages, self.error) = (None, end.err()),
            }
        }
        self.held = self
            .account
            .as_ref()
            .filter(|_| gathered > TRIFLE)
            .map(|account| account.hold("a reply", gathered));
    }

    fn next_write(&mut self) -> Option<Bytes> {
        let write = self.take_write()?;
        let Some(account) = &self.account else { return Some(write.into()) };
        self.held.take_if(|_| self.pieces.is_empty());
        Some(account.attach(write))
    }

    fn take_write(&mut self) -> Option<Buffer> {
        let (mut count, mut len) = (0, 0);
        for piece in self.pieces.iter().take_while(|piece| piece.len() < SHARE_FROM) {
            (count, len) = (count + 1, len + piece.len());
            if len >= 2 * GATHER_UP_TO {
                break;
            }
        }
        // What the transport has taken cannot be freed until the peer reads, and even a part keeps its whole batch.
        if count == 0 && self.account.as_ref().is_some_and(Account::is_tight) {
            let piece = self.pieces.pop_front()?;
            let (part, rest) = piece.split_at(piece.len().min(GATHER_UP_TO));
            if !rest.is_empty() {
                self.pieces.push_front(piece.slice(part.len()));
            }
            return Some(Buffer::from_vec(part.to_vec()));
        }
        if count <= 1 {
            return self.pieces.pop_front();
        }
        let mut joined = Vec::with_capacity(len);
        self.pieces.drain(..count).for_each(|piece| joined.extend_from_slice(&piece));
        Some(Buffer::from_vec(joined))
    }
}

impl Stream for Writes {
    type Item = Result<Bytes>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        if self.pieces.is_empty() {
            self.gather(cx);
        }
        match self.next_write() {
            Some(write) => Poll::Ready(Some(Ok(write))),
            None if self.messages.is_none() => Poll::Ready(self.error.take().map(Err)),
            None => {
                self.pieces = VecDeque::new();
                Poll::Pending
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::Int64Array;
    use futures::stream;

    use super::*;

    #[tokio::test]
    async fn small_messages_share_a_write_and_large_buffers_are_not_copied() {
        let values = Int64Array::from_iter_values(0..10_000);
        let address = values.values().inner().as_ptr();
        let large = RecordBatch::try_from_iter([("n", Arc::new(values) as _)]).unwrap();
        let (mut writer, schema) = BatchWriter::new(large.schema_ref()).unwrap();
        let batches =
            [large.slice(0, 1), large.slice(1, 100), large].map(|batch| writer.write(&batch, b"{}"));
        let messages = [Ok(schema)].into_iter().chain(batches).chain([Err(Error::failed("after the data"))]);

        let writes: Vec<_> = Writes::new(stream::iter(messages).boxed(), None).collect().await;
        let [Ok(joined), Ok(shared), Err(_)] = &writes[..] else { panic!("{} writes", writes.len()) };
        assert!(joined.len() > 800);
        assert_eq!((shared.as_ptr(), shared.len()), (address, 80_000));
    }
}
