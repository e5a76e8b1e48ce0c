//! Small IPC streams that travel whole, inside another message.

use arrow::array::RecordBatch;
use arrow::buffer::Buffer;
use arrow::datatypes::{Schema, SchemaRef};

use crate::message::CONTINUATION;
use crate::{Decoded, Decoder, Encoder, Error, Message};

/// Decodes a whole IPC stream, with the checks of a [`Decoder`]. `max_bytes` bounds all its batches together.
pub fn read_stream(mut bytes: &[u8], max_bytes: usize) -> Result<(SchemaRef, Vec<RecordBatch>), Error> {
    let mut decoder = Decoder::new(max_bytes);
    let mut batches = Vec::new();
    while !bytes.is_empty() {
        if take(&mut bytes, CONTINUATION.len())? != CONTINUATION {
            return Err(Error::invalid("the bytes are not an Arrow IPC stream"));
        }
        let len = take(&mut bytes, 4)?;
        let header = take(&mut bytes, u32::from_le_bytes([len[0], len[1], len[2], len[3]]) as usize)?;
        if header.is_empty() {
            break;
        }
        let body = Buffer::from(take(&mut bytes, decoder.body_len(header)?)?);
        if let Decoded::Batch { batch, .. } = decoder.decode(header, body)? {
            batches.push(batch);
        }
        if decoder.total_bytes() > max_bytes as u64 {
            let (size, limit) = (decoder.total_bytes(), max_bytes as u64);
            return Err(Error::TooLarge { what: "the uncompressed size of a stream in bytes", size, limit });
        }
    }
    if !bytes.is_empty() {
        return Err(Error::invalid("bytes follow the end of the Arrow IPC stream"));
    }
    let schema = decoder.schema().ok_or_else(|| Error::invalid("the Arrow IPC stream has no schema"))?;
    Ok((schema.clone(), batches))
}

/// Encodes batches as a whole IPC stream.
pub fn write_stream<'a>(
    schema: &Schema,
    batches: impl IntoIterator<Item = &'a RecordBatch>,
) -> Result<Vec<u8>, Error> {
    let mut bytes = Vec::new();
    let (mut encoder, schema) = Encoder::new(schema)?;
    schema.append_to(&mut bytes);
    for batch in batches {
        let (dictionaries, batch) = encoder.encode(batch)?;
        dictionaries.iter().chain([&batch]).for_each(|message| message.append_to(&mut bytes));
    }
    bytes.extend_from_slice(&Message::END_OF_STREAM);
    Ok(bytes)
}

fn take<'a>(bytes: &mut &'a [u8], len: usize) -> Result<&'a [u8], Error> {
    bytes.split_off(..len).ok_or_else(|| Error::invalid("the Arrow IPC stream ends inside a message"))
}
