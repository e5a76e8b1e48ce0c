//! One encoded message.

use arrow::buffer::Buffer;
use arrow::ipc::{self, KeyValue, KeyValueArgs, MessageArgs, MessageHeader, RecordBatchArgs};
use flatbuffers::FlatBufferBuilder;

use crate::Error;

/// In an IPC stream each message starts with this, and then with the length of its header.
pub(crate) const CONTINUATION: [u8; 4] = [0xff; 4];
pub(crate) const PREFIX_LEN: usize = 8;

/// An encoded schema, dictionary or batch.
#[derive(Clone, Debug)]
pub struct Message {
    header: Vec<u8>,
    body: Vec<Buffer>,
}

impl Message {
    /// The bytes that end an IPC stream.
    pub const END_OF_STREAM: [u8; PREFIX_LEN] = [0xff, 0xff, 0xff, 0xff, 0, 0, 0, 0];

    pub(crate) fn new(mut header: Vec<u8>, body: Vec<Buffer>) -> Self {
        header.resize(header.len().next_multiple_of(8), 0);
        Self { header, body }
    }

    /// What goes before the header in an IPC stream. Flight leaves it out.
    pub fn prefix(&self) -> [u8; PREFIX_LEN] {
        let mut prefix = Self::END_OF_STREAM;
        prefix[CONTINUATION.len()..].copy_from_slice(&(self.header.len() as u32).to_le_bytes());
        prefix
    }

    /// The length of the header that follows a prefix, which is 0 at the end of a stream. `None` if it is no prefix.
    pub fn header_len(prefix: &[u8; PREFIX_LEN]) -> Option<usize> {
        let len = prefix.strip_prefix(&CONTINUATION)?.try_into().ok()?;
        Some(u32::from_le_bytes(len) as usize)
    }

    /// The flatbuffer header, padded to a multiple of 8 bytes.
    pub fn header(&self) -> &[u8] {
        &self.header
    }

    /// The body, in pieces to be written one after another. They share the batch's memory.
    pub fn body(&self) -> &[Buffer] {
        &self.body
    }

    /// The pieces of the body, owned.
    pub fn into_body(self) -> Vec<Buffer> {
        self.body
    }

    /// The length of the body in bytes.
    pub fn body_len(&self) -> usize {
        self.body.iter().map(Buffer::len).sum()
    }

    /// Like [`with_custom_metadata`](Self::with_custom_metadata), and adds zeros to the body, so that it has one.
    pub fn padded_with_custom_metadata<K: AsRef<str>, V: AsRef<str>>(
        mut self,
        pairs: impl IntoIterator<Item = (K, V)>,
    ) -> Result<Self, Error> {
        self.body.push(Buffer::from([0; PREFIX_LEN]));
        self.with_custom_metadata(pairs)
    }

    /// Sets the `custom_metadata` of a batch's message. Any other message is refused.
    pub fn with_custom_metadata<K: AsRef<str>, V: AsRef<str>>(
        self,
        pairs: impl IntoIterator<Item = (K, V)>,
    ) -> Result<Self, Error> {
        let old = parse(&self.header)?;
        let batch = old
            .header_as_record_batch()
            .ok_or_else(|| Error::invalid("only a batch takes custom metadata"))?;

        // A flatbuffer cannot grow, so the header is built again.
        let mut builder = FlatBufferBuilder::with_capacity(2 * self.header.len());
        let pairs: Vec<_> = pairs
            .into_iter()
            .map(|(key, value)| {
                let key = Some(builder.create_string(key.as_ref()));
                let value = Some(builder.create_string(value.as_ref()));
                KeyValue::create(&mut builder, &KeyValueArgs { key, value })
            })
            .collect();
        let batch = RecordBatchArgs {
            length: batch.length(),
            nodes: batch.nodes().map(|nodes| builder.create_vector_from_iter(nodes.iter())),
            buffers: batch.buffers().map(|buffers| builder.create_vector_from_iter(buffers.iter())),
            compression: None,
            variadicBufferCounts: batch
                .variadicBufferCounts()
                .map(|counts| builder.create_vector_from_iter(counts.iter())),
        };
        let message = MessageArgs {
            version: old.version(),
            header_type: MessageHeader::RecordBatch,
            header: Some(ipc::RecordBatch::create(&mut builder, &batch).as_union_value()),
            bodyLength: self.body_len() as i64,
            custom_metadata: Some(builder.create_vector(&pairs)),
        };
        let message = ipc::Message::create(&mut builder, &message);
        builder.finish(message, None);
        Ok(Self::new(builder.finished_data().to_vec(), self.body))
    }

    /// Writes the message as a stream holds it.
    pub fn append_to(&self, out: &mut Vec<u8>) {
        out.reserve(self.prefix().len() + self.header().len() + self.body_len());
        out.extend_from_slice(&self.prefix());
        out.extend_from_slice(self.header());
        self.body().iter().for_each(|piece| out.extend_from_slice(piece));
    }
}

/// Parses a header that we wrote ourselves.
pub(crate) fn parse(header: &[u8]) -> Result<ipc::Message<'_>, Error> {
    ipc::root_as_message(header).map_err(|error| Error::invalid(error.to_string()))
}
