//! From the chunks of an HTTP/2 stream to messages.

use std::future::poll_fn;
use std::pin::pin;

use anabranch_core::front_end::{Account, TRIFLE};
use anabranch_core::{Error, Reservation, Result};
use anabranch_ipc::{Decoded, Decoder};
use arrow::buffer::{Buffer, MutableBuffer};
use arrow::datatypes::SchemaRef;
use bytes::{Buf, Bytes};
use futures::stream::BoxStream;
use futures::{Stream, StreamExt};

use super::status::{UNSUPPORTED_COMPRESSION, arrow_error, bad_request, exhausted, invalid, too_large};
use super::{PREFIX_LEN, field};

/// The limit on anything that is not Arrow data. Parsed, it can take many times its size.
const MAX_CONTROL_BYTES: usize = 4 << 20;

/// One `FlightData`. A part that was absent is empty.
#[derive(Default)]
pub(crate) struct Incoming {
    pub(crate) descriptor: Vec<u8>,
    pub(crate) app_metadata: Vec<u8>,
    header: Vec<u8>,
    body: Option<Buffer>,
}

/// Reads gRPC messages as their bytes arrive. A read that is dropped halfway loses its place.
pub(crate) struct Reader {
    chunks: BoxStream<'static, Result<Bytes>>,
    chunk: Bytes,
    /// The bytes of the current message that are still to be read.
    remaining: usize,
    max_bytes: usize,
    decoder: Decoder,
    memory: Option<Box<Memory>>,
}

struct Memory {
    account: Account,
    held: Reservation,
    window: usize,
    received: usize,
    /// A guess at what the transport holds. It does not say, and a sender that is ahead of us fills its window.
    waiting: usize,
}

impl Reader {
    pub(crate) fn new(chunks: impl Stream<Item = Result<Bytes>> + Send + 'static, max_bytes: usize) -> Self {
        let decoder = Decoder::new(max_bytes);
        Self { chunks: chunks.boxed(), chunk: Bytes::new(), remaining: 0, max_bytes, decoder, memory: None }
    }

    /// Counts its messages against a budget, and with them the transport's `window` while input waits there.
    pub(crate) fn counted(self, account: &Account, window: usize) -> Self {
        let (held, account) = (account.hold("a message", 0), account.clone());
        Self { memory: Some(Box::new(Memory { account, held, window, received: 0, waiting: 0 })), ..self }
    }

    /// The schema of its Arrow data, once that has been decoded.
    pub(crate) fn schema(&self) -> Option<&SchemaRef> {
        self.decoder.schema()
    }

    /// Decodes the Arrow data of the last message, if it has any. From here on, whoever takes a batch counts it.
    pub(crate) fn decode(&mut self, message: &mut Incoming) -> Result<Option<Decoded>> {
        let body = match message.body.take() {
            None if message.header.is_empty() => return Ok(None),
            body => body.unwrap_or_default(),
        };
        let inflated = |memory: &Memory| {
            memory.account.reserve_if_large("a message", self.decoder.inflated_len(&message.header, &body))
        };
        let _inflated = self.memory.as_deref().map(inflated).transpose()?;
        let decoded = self.decoder.decode(&message.header, body).map_err(arrow_error)?;
        self.count(0).map(|()| Some(decoded))
    }

    fn count(&mut self, message: usize) -> Result<()> {
        let Some(memory) = &mut self.memory else { return Ok(()) };
        let bytes = message + memory.waiting + self.decoder.dictionary_bytes();
        memory.held.resize(if bytes > TRIFLE { bytes } else { 0 })
    }

    /// The next message, of a type that holds no Arrow data.
    pub(crate) async fn message<M: prost::Message + Default>(&mut self) -> Result<Option<M>> {
        if !self.start_message().await? {
            return Ok(None);
        }
        let bytes = Bytes::from(self.control_bytes(self.remaining).await?);
        M::decode(bytes).map(Some).map_err(bad_request)
    }

    /// The only message of the stream.
    pub(crate) async fn only_message<M: prost::Message + Default>(mut self) -> Result<M> {
        match self.message().await? {
            Some(message) if !self.start_message().await? => Ok(message),
            _ => Err(bad_request("expected exactly one message")),
        }
    }

    /// The next `FlightData`. Its body is copied straight from the transport into an aligned buffer.
    pub(crate) async fn flight_data(&mut self) -> Result<Option<Incoming>> {
        if !self.start_message().await? {
            return Ok(None);
        }
        let mut data = Incoming::default();
        while self.remaining > 0 {
            let key = self.varint().await?;
            // The low bits are protobuf's wire type. Every field that we know is length-delimited.
            let (number, len) = match key & 7 {
                0 => self.varint().await.map(|_| (None, 0))?,
                1 => (None, 8),
                2 => (u32::try_from(key >> 3).ok(), self.varint().await?),
                5 => (None, 4),
                _ => return Err(bad_request("a message is not protobuf")),
            };
            let len = self.within_message(len)?;
            match number {
                Some(field::DESCRIPTOR) => data.descriptor = self.control_bytes(len).await?,
                Some(field::APP_METADATA) => data.app_metadata = self.control_bytes(len).await?,
                Some(field::HEADER) => data.header = self.bytes(len).await?,
                Some(field::BODY) if len > 0 => data.body = Some(self.aligned_bytes(len).await?),
                _ => self.read(len, |_| {}).await?,
            }
        }
        Ok(Some(data))
    }

    /// Reads the prefix of a message, or returns false at the end of the stream.
    async fn start_message(&mut self) -> Result<bool> {
        let mut polls = 0;
        let has_more = {
            let mut fill = pin!(self.fill());
            poll_fn(|cx| {
                polls += 1;
                fill.as_mut().poll(cx)
            })
            .await?
        };
        if !has_more {
            self.memory = None;
            return Ok(false);
        }
        self.remaining = PREFIX_LEN;
        let mut prefix = 0_u64;
        self.read(PREFIX_LEN, |part| part.iter().for_each(|&byte| prefix = prefix << 8 | u64::from(byte)))
            .await?;
        if prefix >> 32 != 0 {
            return Err(invalid(
                UNSUPPORTED_COMPRESSION,
                "gRPC compression is not supported; compress the Arrow data instead",
            ));
        }
        self.remaining = prefix as usize;
        if self.remaining > self.max_bytes {
            let (len, limit) = (self.remaining, self.max_bytes);
            return Err(too_large(format_args!("a message is {len} bytes, over the limit of {limit}")));
        }
        if let Some(memory) = &mut self.memory {
            memory.waiting = if polls == 1 { memory.received.min(memory.window) } else { 0 };
            memory.received = memory.received.saturating_add(self.remaining);
        }
        self.count(self.remaining).map(|()| true)
    }

    async fn varint(&mut self) -> Result<u64> {
        let mut value = 0;
        for shift in (0..64).step_by(7) {
            let mut byte = 0;
            self.read(self.within_message(1)?, |part| byte = part[0]).await?;
            value |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(value);
            }
        }
        Err(bad_request("a message is not protobuf"))
    }

    fn within_message(&self, len: u64) -> Result<usize> {
        if len > self.remaining as u64 {
            return Err(bad_request("a field runs past the end of its message"));
        }
        Ok(len as usize)
    }

    async fn control_bytes(&mut self, len: usize) -> Result<Vec<u8>> {
        if len > MAX_CONTROL_BYTES {
            let problem =
                format!("a control message is {len} bytes, over the fixed limit of {MAX_CONTROL_BYTES}");
            return Err(exhausted("message_too_large", problem));
        }
        self.bytes(len).await
    }

    async fn bytes(&mut self, len: usize) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        bytes.try_reserve_exact(len).map_err(|_| out_of_memory(len))?;
        self.read(len, |part| bytes.extend_from_slice(part)).await?;
        Ok(bytes)
    }

    async fn aligned_bytes(&mut self, len: usize) -> Result<Buffer> {
        let mut buffer = MutableBuffer::try_with_capacity(len).map_err(|_| out_of_memory(len))?;
        self.read(len, |part| buffer.extend_from_slice(part)).await?;
        Ok(buffer.into())
    }

    /// Gives the next `len` bytes of the message to `receive`, in one or more parts.
    async fn read(&mut self, mut len: usize, mut receive: impl FnMut(&[u8])) -> Result<()> {
        self.remaining -= len;
        while len > 0 {
            if !self.fill().await? {
                return Err(bad_request("the stream ended inside a message"));
            }
            let part = len.min(self.chunk.len());
            receive(&self.chunk[..part]);
            len -= part;
            if part < self.chunk.len() {
                self.chunk.advance(part);
            } else {
                // Even an empty view of a chunk would keep the connection's read buffer alive.
                self.chunk = Bytes::new();
            }
        }
        Ok(())
    }

    /// Waits for at least one byte, or returns false at the end of the stream.
    async fn fill(&mut self) -> Result<bool> {
        while self.chunk.is_empty() {
            match self.chunks.next().await {
                Some(chunk) => self.chunk = chunk?,
                None => return Ok(false),
            }
        }
        Ok(true)
    }
}

fn out_of_memory(len: usize) -> Error {
    exhausted("out_of_memory", format!("could not allocate {len} bytes for a message"))
}

#[cfg(test)]
mod tests {
    use arrow_flight::{FlightData, FlightDescriptor};
    use futures::stream;
    use prost::Message;

    use super::*;

    fn framed(message: &[u8]) -> Vec<u8> {
        [&[0], &(message.len() as u32).to_be_bytes()[..], message].concat()
    }

    fn reader(bytes: &[u8], chunk_len: usize) -> Reader {
        let chunks: Vec<_> = bytes.chunks(chunk_len).map(|chunk| Ok(Bytes::copy_from_slice(chunk))).collect();
        Reader::new(stream::iter(chunks), 1000)
    }

    #[tokio::test]
    async fn messages_do_not_depend_on_how_they_were_cut() {
        let descriptor = FlightDescriptor::new_path(vec!["f".into()]);
        let data = FlightData {
            flight_descriptor: Some(descriptor.clone()),
            data_header: vec![1; 130].into(),
            app_metadata: vec![2; 3].into(),
            data_body: vec![3; 300].into(),
        };
        let unknown_fields = [0x20, 0x80, 1, 0x29, 0, 0, 0, 0, 0, 0, 0, 0, 0x32, 1, 9, 0x3d, 0, 0, 0, 0];
        let bytes = [framed(&[&unknown_fields[..], &data.encode_to_vec()].concat()), framed(&[])].concat();
        for chunk_len in 1..=bytes.len() {
            let mut reader = reader(&bytes, chunk_len);
            let first = reader.flight_data().await.unwrap().unwrap();
            let body = first.body.unwrap();
            assert_eq!((first.descriptor, first.header), (descriptor.encode_to_vec(), vec![1; 130]));
            assert_eq!((first.app_metadata, body.to_vec()), (vec![2; 3], vec![3; 300]));
            assert_eq!(body.as_ptr().addr() % 16, 0);
            assert!(reader.flight_data().await.unwrap().unwrap().body.is_none());
            assert!(reader.flight_data().await.unwrap().is_none());
        }
    }

    #[tokio::test]
    async fn broken_framing_is_refused() {
        for (bytes, cause) in [
            (vec![0, 0], "ended inside a message"),
            (vec![0, 0, 0, 0, 9, 0x12, 7, 1], "ended inside a message"),
            (vec![1, 0, 0, 0, 0], "compression"),
            (vec![0, 0xff, 0xff, 0xff, 0xff], "max_message_bytes"),
            (framed(&[0x12, 5, 1]), "past the end"),
            (framed(&[0x12]), "past the end"),
            (framed(&[0x13]), "not protobuf"),
            (framed(&[0xff; 11]), "not protobuf"),
        ] {
            let error = reader(&bytes, 64).flight_data().await.err().unwrap().to_string();
            assert!(error.contains(cause), "{error}");
        }
    }
}
