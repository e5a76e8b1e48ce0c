//! Reading Arrow files and streams, with the checks that the Flight port makes.

mod slices;

use std::io::{BufRead, BufReader, Read};
use std::vec;

use anabranch_ipc::{Decoded, Decoder};
use anyhow::{Context, Result, bail, ensure};
use arrow::buffer::Buffer;
use arrow::datatypes::SchemaRef;

use crate::Sink;
use crate::storage::{OpenFile, Window};

/// The most that one batch may take once it is decompressed, and the same for all dictionaries.
const MAX_BATCH_BYTES: usize = 16 << 30;
const MAGIC: &[u8] = b"ARROW1";

/// Whether the bytes start a stream. Before Arrow 0.15 one began with its first length, and then a small offset.
pub(crate) fn starts_stream(head: &[u8]) -> bool {
    matches!(head, [0xff, 0xff, 0xff, 0xff, ..] | [_, _, _, 0, 4..=32, 0, 0, 0, ..])
}

pub(crate) fn starts_file(head: &[u8]) -> bool {
    head.strip_prefix(MAGIC).is_some_and(|padding| padding.starts_with(&[0, 0]))
}

pub(crate) struct ArrowReader {
    pub schema: SchemaRef,
    decoder: Decoder,
    messages: Messages,
}

enum Messages {
    Stream(Box<dyn BufRead + Send>),
    /// Where each one starts, dictionaries first.
    File(Window, vec::IntoIter<u64>),
}

impl ArrowReader {
    pub(crate) fn stream(bytes: impl Read + Send + 'static) -> Result<Self> {
        let (mut decoder, mut bytes) = (Decoder::new(MAX_BATCH_BYTES), BufReader::new(bytes));
        let first = message(&mut decoder, &mut bytes).context("it cannot be read as an Arrow stream")?;
        let Some(Decoded::Schema(schema)) = first else { bail!("its Arrow stream has no schema") };
        Ok(Self { schema, decoder, messages: Messages::Stream(Box::new(bytes)) })
    }

    pub(crate) fn file(file: OpenFile) -> Result<Self> {
        let cut = "it is not a whole Arrow file";
        let end = file.size().checked_sub(4 + MAGIC.len() as u64).context(cut)?;
        let tail = file.read(end..file.size())?;
        let (length, _) = tail.split_first_chunk().filter(|(_, magic)| *magic == MAGIC).context(cut)?;
        let footer = file.read(end.checked_sub(u32::from_le_bytes(*length).into()).context(cut)?..end)?;
        let mut decoder = Decoder::new(MAX_BATCH_BYTES);
        let (schema, starts) =
            decoder.decode_footer(&footer).context("it cannot be read as an Arrow file")?;
        Ok(Self { schema, decoder, messages: Messages::File(Window::whole(file), starts.into_iter()) })
    }

    /// `reached` hears how far into a file each batch lies. A stream's own reader can count that.
    pub(crate) fn read(mut self, most_rows: usize, reached: impl Fn(u64), sink: Sink<'_>) -> Result<()> {
        loop {
            let decoded = match &mut self.messages {
                Messages::Stream(bytes) => {
                    let decoded = message(&mut self.decoder, bytes)?;
                    let has_more = decoded.is_none() && !bytes.fill_buf()?.is_empty();
                    ensure!(!has_more, "more follows the end of its Arrow stream");
                    decoded
                }
                Messages::File(window, starts) => match starts.next() {
                    None => None,
                    Some(start) => {
                        reached(start);
                        let decoded = message(&mut self.decoder, &mut window.reader(start))?;
                        Some(decoded.context("its footer lists a batch that is not there")?)
                    }
                },
            };
            match decoded {
                None => return Ok(()),
                Some(Decoded::Batch { batch, .. }) => slices::each(&batch, most_rows, sink)?,
                Some(_) => {}
            }
        }
    }
}

/// `None` is the end marker. Without one, a writer that died between two batches would pass for one that ended.
fn message(decoder: &mut Decoder, bytes: &mut impl Read) -> Result<Option<Decoded>> {
    let mut take = |length: usize| {
        // A length is not believed until its bytes have come.
        let mut taken = Vec::with_capacity(length.min(64 << 20));
        bytes.by_ref().take(length as u64).read_to_end(&mut taken)?;
        ensure!(
            taken.len() == length,
            "the Arrow data has no end marker: its writer failed, or was not closed"
        );
        Ok(taken)
    };
    let length = match take(4)? {
        marker if marker == [0xff; 4] => take(4)?,
        length => length,
    };
    let header = take(u32::from_le_bytes(length[..].try_into()?) as usize)?;
    if header.is_empty() {
        return Ok(None);
    }
    let body = take(decoder.body_len(&header)?)?;
    Ok(Some(decoder.decode(&header, Buffer::from_vec(body))?))
}
