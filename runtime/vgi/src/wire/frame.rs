//! Reads and writes one IPC stream among the many of a connection.

use anabranch_core::front_end::{Account, TRIFLE};
use anabranch_core::{Error, ErrorKind, Log, Reservation, Result};
use anabranch_ipc::{Decoded, Decoder, Encoder, Message};
use arrow::array::RecordBatch;
use arrow::buffer::Buffer;
use arrow::datatypes::{Schema, SchemaRef};
use tokio::io::{AsyncRead, AsyncReadExt, copy, sink};

use super::keys::{self, Metadata};
use super::{bad_request, from_ipc, too_large};

/// A batch, with the control keys that came on it.
pub(crate) struct Frame {
    pub(crate) batch: RecordBatch,
    pub(crate) metadata: Metadata,
}

impl Frame {
    pub(crate) fn get(&self, key: &str) -> Option<&str> {
        self.metadata.iter().find(|(candidate, _)| candidate == key).map(|(_, value)| value.as_str())
    }
}

/// Never reads past its stream's end marker.
pub(crate) struct StreamReader {
    decoder: Decoder,
    max_bytes: usize,
    ended: bool,
    account: Account,
    dictionaries: Option<Reservation>,
}

impl StreamReader {
    pub(crate) fn new(max_bytes: usize, account: &Account) -> Self {
        Self {
            decoder: Decoder::new(max_bytes),
            max_bytes,
            ended: false,
            account: account.clone(),
            dictionaries: None,
        }
    }

    /// The next batch, or `None` from the end marker on. Bytes that stop before that are an error.
    pub(crate) async fn next(&mut self, source: &mut (impl AsyncRead + Unpin)) -> Result<Option<Frame>> {
        while !self.ended {
            let mut prefix = Message::END_OF_STREAM;
            source.read_exact(&mut prefix).await.map_err(|_| cut_off())?;
            let header_len = Message::header_len(&prefix)
                .ok_or_else(|| bad_request("the bytes are not an Arrow IPC stream"))?;
            if header_len > self.max_bytes {
                return Err(too_large(format!(
                    "a message header of {header_len} bytes is over the limit of {}",
                    self.max_bytes
                )));
            }
            self.ended = header_len == 0;
            if !self.ended {
                let decoded = self.message(source, header_len).await?;
                if let Decoded::Batch { batch, custom_metadata } = decoded {
                    return Ok(Some(Frame { batch, metadata: custom_metadata }));
                }
            }
        }
        Ok(None)
    }

    /// Once it has been read, whoever takes a batch counts it.
    async fn message(&mut self, source: &mut (impl AsyncRead + Unpin), header_len: usize) -> Result<Decoded> {
        let (header, _header_memory) = self.read(source, header_len).await?;
        let (body, arrived) = self.read(source, self.decoder.body_len(&header).map_err(from_ipc)?).await?;
        let body = Buffer::from_vec(body);
        let inflated = self.reserve(self.decoder.inflated_len(&header, &body))?;
        let decoded = self.decoder.decode(&header, body).map_err(from_ipc)?;
        if let Decoded::Dictionary = decoded {
            drop((arrived, inflated, self.dictionaries.take()));
            self.dictionaries = self.reserve(self.decoder.dictionary_bytes())?;
        }
        Ok(decoded)
    }

    /// Each reservation has an account of its own, since one that was stopped is of no further use.
    fn reserve(&self, bytes: usize) -> Result<Option<Reservation>> {
        (bytes > TRIFLE).then(|| self.account.another().reserve("a message", bytes)).transpose()
    }

    async fn read(
        &self,
        source: &mut (impl AsyncRead + Unpin),
        len: usize,
    ) -> Result<(Vec<u8>, Option<Reservation>)> {
        if len <= TRIFLE {
            return Ok((read(source, len).await?, None));
        }
        let account = self.account.another();
        let memory = account.reserve("a message", len);
        if memory.is_err() {
            // A client that is still sending would not hear of it.
            copy(&mut source.take(len as u64), &mut sink()).await.map_err(|_| cut_off())?;
        }
        let memory = memory?;
        Ok((account.unless_stopped(read(source, len)).await??, Some(memory)))
    }

    /// Reads on from a stream's `first` batch, which must be its only one.
    pub(crate) async fn sole(
        mut self,
        first: Option<Frame>,
        source: &mut (impl AsyncRead + Unpin),
    ) -> Result<Frame> {
        match (first, self.next(source).await?) {
            (Some(frame), None) => Ok(frame),
            _ => Err(bad_request("a request must hold exactly one batch")),
        }
    }
}

async fn read(source: &mut (impl AsyncRead + Unpin), len: usize) -> Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(len);
    let mut source = source.take(len as u64);
    while bytes.len() < len {
        if source.read_buf(&mut bytes).await.map_err(|_| cut_off())? == 0 {
            return Err(cut_off());
        }
    }
    Ok(bytes)
}

fn cut_off() -> Error {
    Error::new(ErrorKind::Aborted, "input_not_ended", "the connection closed inside an Arrow IPC stream")
}

/// Appends one stream to a buffer, so that all of a reply leaves in one write.
pub(crate) struct StreamWriter {
    encoder: Encoder,
    schema: SchemaRef,
}

impl StreamWriter {
    pub(crate) fn start(schema: &SchemaRef, out: &mut Vec<u8>) -> Result<Self> {
        let (encoder, message) = Encoder::new(schema).map_err(Error::failed)?;
        message.append_to(out);
        Ok(Self { encoder, schema: schema.clone() })
    }

    pub(crate) fn batch(&mut self, batch: &RecordBatch, metadata: Metadata, out: &mut Vec<u8>) -> Result<()> {
        let (dictionaries, mut message) = self.encoder.encode(batch).map_err(Error::failed)?;
        if !metadata.is_empty() {
            message = message.with_custom_metadata(metadata).map_err(Error::failed)?;
        }
        dictionaries.iter().chain([&message]).for_each(|message| message.append_to(out));
        Ok(())
    }

    /// Keys that travel alone ride on a batch without rows.
    pub(crate) fn signal(&mut self, metadata: Metadata, out: &mut Vec<u8>) -> Result<()> {
        self.batch(&RecordBatch::new_empty(self.schema.clone()), metadata, out)
    }

    /// An empty log message with a body of zeros, which may stand anywhere after the dictionaries that this writes.
    pub(super) fn filler(&mut self, out: &mut Vec<u8>) -> Result<Message> {
        let no_rows = RecordBatch::new_empty(self.schema.clone());
        let (dictionaries, message) = self.encoder.encode(&no_rows).map_err(Error::failed)?;
        dictionaries.iter().for_each(|message| message.append_to(out));
        message.padded_with_custom_metadata(keys::of_filler()).map_err(Error::failed)
    }

    pub(crate) fn logs(&mut self, logs: &[Log], out: &mut Vec<u8>) -> Result<()> {
        logs.iter().try_for_each(|log| self.signal(keys::of_log(log), out))
    }

    pub(crate) fn end(self, out: &mut Vec<u8>) {
        out.extend_from_slice(&Message::END_OF_STREAM);
    }

    pub(crate) fn fail(mut self, error: &Error, out: &mut Vec<u8>) -> Result<()> {
        tracing::debug!(%error, "a VGI call failed");
        self.signal(keys::of_error(error), out).map(|()| self.end(out))
    }

    /// A whole stream of logs and one batch.
    pub(crate) fn whole(batch: &RecordBatch, logs: &[Log], out: &mut Vec<u8>) -> Result<()> {
        let mut writer = Self::start(batch.schema_ref(), out)?;
        writer.logs(logs, out)?;
        writer.batch(batch, Metadata::new(), out).map(|()| writer.end(out))
    }

    /// A whole stream that is an error.
    pub(crate) fn failure(error: &Error) -> Vec<u8> {
        let mut out = Vec::new();
        // Encoding a batch without columns cannot fail.
        let _ =
            Self::start(&Schema::empty().into(), &mut out).and_then(|writer| writer.fail(error, &mut out));
        out
    }
}
