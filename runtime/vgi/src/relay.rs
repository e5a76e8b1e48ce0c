//! Passes a server's replies on to a client, and tells the client if the server dies.
//!
//! A close would not do: DuckDB takes any broken connection for the end of a row transform whose arguments are
//! literals. So the client is only ever left where an error can follow, which is between two streams or inside
//! the body of a filler.

use std::io::{self, BufReader, Read, Write};

use anabranch_core::{Error, Result};
use anabranch_ipc::{Decoder, Message};
use arrow::buffer::Buffer;

use crate::wire::{StreamWriter, Unsent};

/// The replies of one connection. Not part of the public API.
#[doc(hidden)]
#[derive(Default)]
#[expect(missing_debug_implementations, reason = "it holds users' rows")]
pub struct Relay {
    unsent: Unsent,
    /// The header of the schema of the stream that the server is writing.
    schema: Vec<u8>,
}

impl Relay {
    /// Returns when the server's output has ended, in whatever way. An error is the client's.
    pub fn forward(&mut self, mut server: BufReader<impl Read>, mut client: impl Write) -> io::Result<()> {
        while let Some(owed) = self.read_to_pause(&mut server) {
            self.unsent.writes().try_for_each(|bytes| client.write_all(bytes))?;
            self.unsent.bytes.clear();
            self.unsent.owed = owed;
        }
        Ok(())
    }

    /// The bytes that take the client from where `forward` left it to this error.
    pub fn failure(self, error: &Error) -> Result<Vec<u8>> {
        if self.unsent.owed == 0 {
            return Ok(StreamWriter::failure(error));
        }
        let mut decoder = Decoder::new(self.schema.len());
        decoder.decode(&self.schema, Buffer::default()).map_err(Error::failed)?;
        let schema = decoder.schema().ok_or_else(|| Error::failed("the stream has no schema"))?;
        let mut bytes = vec![0; self.unsent.owed];
        StreamWriter::start(schema, &mut Vec::new())?.fail(error, &mut bytes).map(|()| bytes)
    }

    /// Reads up to the end of a stream, or up to the body of a batch without rows, whose size it gives.
    fn read_to_pause(&mut self, server: &mut BufReader<impl Read>) -> Option<usize> {
        let mut body_len = self.unsent.owed;
        loop {
            append(server, body_len, &mut self.unsent.bytes)?;
            let prefix = append(server, Message::END_OF_STREAM.len(), &mut self.unsent.bytes)?;
            let header_len = Message::header_len(prefix.first_chunk()?)?;
            if header_len == 0 {
                // An init's header stream and the start of its output must arrive together.
                if server.buffer().is_empty() {
                    return Some(0);
                }
                body_len = 0;
                continue;
            }
            let header = append(server, header_len, &mut self.unsent.bytes)?;
            let message = arrow::ipc::root_as_message(header).ok()?;
            body_len = message.bodyLength().try_into().ok()?;
            if message.header_as_schema().is_some() {
                header.clone_into(&mut self.schema);
            } else if body_len > 0
                && message.header_as_record_batch().is_some_and(|batch| batch.length() == 0)
            {
                return Some(body_len);
            }
        }
    }
}

/// The next `len` bytes of `source`, which now end `bytes`.
fn append<'a>(source: &mut impl Read, len: usize, bytes: &'a mut Vec<u8>) -> Option<&'a [u8]> {
    let start = bytes.len();
    bytes.reserve(len);
    (source.take(len as u64).read_to_end(bytes).ok()? == len).then(|| &bytes[start..])
}
