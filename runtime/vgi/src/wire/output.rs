//! A stream's output on a socket, written so that a close cannot pass for its end.
//!
//! Clients take a close between two messages, or inside a header, for the end of the data. Only a close inside a
//! body is an error to them. So whenever the output pauses, it does so inside the body of a filler, which is an
//! empty log message: its header is sent, and its body is held back until there is more to say.

use std::iter;

use anabranch_core::{Log, Result};
use anabranch_ipc::Message;
use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;

use super::StreamWriter;
use super::keys::Metadata;

/// Between two replies a pipe or a socket has this much room, so a write of this size is taken whole.
const WHOLE_WRITE: usize = 32 << 10;

pub(crate) struct Output {
    writer: StreamWriter,
    filler: Option<Message>,
    /// How many bytes of a filler's body the client is waiting for. They are the start of `unsent`.
    owed: usize,
    unsent: Vec<u8>,
}

impl Output {
    /// `unsent` is the header stream, which goes first.
    pub(crate) fn start(mut unsent: Vec<u8>, schema: &SchemaRef) -> Result<Self> {
        Ok(Self { writer: StreamWriter::start(schema, &mut unsent)?, filler: None, owed: 0, unsent })
    }

    pub(crate) fn logs(&mut self, logs: &[Log]) -> Result<()> {
        self.writer.logs(logs, &mut self.unsent)
    }

    pub(crate) fn batch(&mut self, batch: &RecordBatch, metadata: Metadata) -> Result<()> {
        self.writer.batch(batch, metadata, &mut self.unsent)
    }

    /// What is to be sent before a pause. It ends with a filler's header.
    pub(crate) fn pause(&mut self) -> Result<Unsent> {
        let filler = match &self.filler {
            Some(filler) => filler,
            None => self.filler.insert(self.writer.filler(&mut self.unsent)?),
        };
        self.unsent.extend_from_slice(&filler.prefix());
        self.unsent.extend_from_slice(filler.header());
        Ok(Unsent {
            bytes: std::mem::replace(&mut self.unsent, vec![0; filler.body_len()]),
            owed: std::mem::replace(&mut self.owed, filler.body_len()),
        })
    }

    /// The rest of the stream.
    pub(crate) fn end(mut self, outcome: &Result<()>) -> Result<Unsent> {
        match outcome {
            Ok(()) => self.writer.end(&mut self.unsent),
            Err(error) => self.writer.fail(error, &mut self.unsent)?,
        }
        Ok(Unsent { bytes: self.unsent, owed: self.owed })
    }
}

/// Messages on their way to a client that has yet to get the first `owed` bytes, which end a body.
#[derive(Default)]
pub(crate) struct Unsent {
    pub(crate) bytes: Vec<u8>,
    pub(crate) owed: usize,
}

impl Unsent {
    /// The bytes, in writes that each end inside a body. A large write can stop at any byte, so one is never
    /// allowed to run on into a header.
    pub(crate) fn writes(&self) -> impl Iterator<Item = &[u8]> {
        let (mut sent, mut next_message) = (0, self.owed);
        iter::from_fn(move || {
            let start = sent;
            sent = loop {
                if self.bytes.len() - start <= WHOLE_WRITE {
                    break self.bytes.len();
                }
                let Some(extent) = self.bytes.get(next_message..).and_then(Extent::of) else {
                    break self.bytes.len();
                };
                next_message += extent.head + extent.body;
                if extent.body > 0 && next_message <= self.bytes.len() {
                    break next_message - 1;
                }
            };
            (start < sent).then(|| &self.bytes[start..sent])
        })
    }
}

/// The sizes of a message's two parts. The head is its prefix and its header.
struct Extent {
    head: usize,
    body: usize,
}

impl Extent {
    /// `None` at the end of the bytes, or of their stream.
    fn of(bytes: &[u8]) -> Option<Self> {
        let (prefix, rest) = bytes.split_first_chunk()?;
        let header = rest.get(..Message::header_len(prefix)?)?;
        let body = arrow::ipc::root_as_message(header).ok()?.bodyLength().try_into().ok()?;
        Some(Self { head: prefix.len() + header.len(), body })
    }
}
