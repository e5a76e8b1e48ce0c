//! From untrusted messages to valid batches.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, new_empty_array};
use arrow::buffer::Buffer;
use arrow::datatypes::{Schema, SchemaRef};
use arrow::ipc::{self, Endianness, MetadataVersion, convert, reader};
use flatbuffers::VerifierOptions;

use crate::error::{Error, contain};
use crate::text::{TextColumns, arrays_in};

/// What one message held.
#[derive(Debug)]
pub enum Decoded {
    /// The stream's schema.
    Schema(SchemaRef),
    /// A dictionary, which the decoder keeps for the batches that follow.
    Dictionary,
    /// A validated batch.
    Batch {
        /// The rows. Their buffers are slices of the body, unless it was compressed or misaligned.
        batch: RecordBatch,
        /// The message's `custom_metadata`, in order.
        custom_metadata: Vec<(String, String)>,
    },
}

/// Reads the messages of one stream: a schema, then dictionaries and batches. An error ends the stream.
#[derive(Debug)]
pub struct Decoder {
    max_bytes: u64,
    schema: Option<SchemaRef>,
    text: Option<TextColumns>,
    dictionaries: HashMap<i64, ArrayRef>,
    dictionary_bytes: HashMap<i64, u64>,
    total_bytes: u64,
}

impl Decoder {
    /// A decoder that accepts `max_bytes` of uncompressed data in a batch, and as much again in all the
    /// dictionaries that it holds.
    pub fn new(max_bytes: usize) -> Self {
        Self {
            max_bytes: max_bytes as u64,
            schema: None,
            text: None,
            dictionaries: HashMap::new(),
            dictionary_bytes: HashMap::new(),
            total_bytes: 0,
        }
    }

    /// The schema, once its message has been decoded.
    pub fn schema(&self) -> Option<&SchemaRef> {
        self.schema.as_ref()
    }

    /// How many bytes of body follow this header in an IPC stream. The answer is within the limit.
    pub fn body_len(&self, header: &[u8]) -> Result<usize, Error> {
        let len = count(self.parse(header)?.bodyLength())?;
        within("the size of a message body in bytes", len, self.max_bytes)?;
        Ok(len as usize)
    }

    /// How much memory decoding this message takes beside its body, which is none unless that is compressed.
    /// What is wrong with a message is left for [`decode`](Self::decode) to say.
    pub fn inflated_len(&self, header: &[u8], body: &Buffer) -> usize {
        let batch = self.parse(header).ok().and_then(|message| {
            message.header_as_record_batch().or_else(|| message.header_as_dictionary_batch()?.data())
        });
        let compressed = batch.filter(|batch| batch.compression().is_some());
        compressed.and_then(|batch| self.size(batch, body).ok()).unwrap_or(0) as usize
    }

    /// The size of the dictionaries that it holds.
    pub fn dictionary_bytes(&self) -> usize {
        self.dictionary_bytes.values().sum::<u64>() as usize
    }

    /// Decodes the next message. A body that is aligned to 16 bytes is not copied.
    pub fn decode(&mut self, header: &[u8], body: Buffer) -> Result<Decoded, Error> {
        let message = self.parse(header)?;
        contain(|| {
            if let Some(batch) = message.header_as_record_batch() {
                let batch = self.read_batch(batch, &body, message.version())?;
                let pairs = message.custom_metadata().into_iter().flatten();
                let text = |part: Option<&str>| part.unwrap_or_default().to_owned();
                let custom_metadata = pairs.map(|pair| (text(pair.key()), text(pair.value()))).collect();
                Ok(Decoded::Batch { batch, custom_metadata })
            } else if let Some(dictionary) = message.header_as_dictionary_batch() {
                self.read_dictionary(dictionary, &body, message.version()).map(|()| Decoded::Dictionary)
            } else if let Some(schema) = message.header_as_schema() {
                self.read_schema(schema).map(Decoded::Schema)
            } else {
                Err(Error::invalid("the message is not a schema, a dictionary or a batch"))
            }
        })
    }

    /// Takes the schema from the footer of an IPC file. Gives it, and where each dictionary and then each batch starts.
    pub fn decode_footer(&mut self, footer: &[u8]) -> Result<(SchemaRef, Vec<u64>), Error> {
        let footer = ipc::root_as_footer_with_opts(&self.verifier_options(footer), footer)
            .map_err(|_| Error::invalid("its footer is damaged"))?;
        let schema = footer.schema().ok_or_else(|| Error::invalid("its footer has no schema"))?;
        let blocks = footer.dictionaries().into_iter().chain(footer.recordBatches()).flatten();
        let starts = blocks.map(|block| count(block.offset())).collect::<Result<_, _>>()?;
        Ok((contain(|| self.read_schema(schema))?, starts))
    }

    /// The uncompressed size of everything decoded so far.
    pub(crate) fn total_bytes(&self) -> u64 {
        self.total_bytes
    }

    /// The parts of a flatbuffer can be shared, so a small one can stand for gigabytes.
    fn verifier_options(&self, header: &[u8]) -> VerifierOptions {
        let max_apparent_size = header.len().saturating_mul(4).max(self.max_bytes.min(1 << 30) as usize);
        VerifierOptions { max_apparent_size, ..VerifierOptions::default() }
    }

    fn parse<'a>(&self, header: &'a [u8]) -> Result<ipc::Message<'a>, Error> {
        let message =
            ipc::root_as_message_with_opts(&self.verifier_options(header), header).map_err(|error| {
                let cause = error.to_string();
                let cause = cause.lines().next().unwrap_or_default();
                Error::invalid(format!("the header is not an Arrow IPC message: {cause}"))
            })?;
        match message.version() {
            MetadataVersion::V4 | MetadataVersion::V5 => Ok(message),
            other => Err(Error::invalid(format!("Arrow metadata version {other:?} is not supported"))),
        }
    }

    fn read_schema(&mut self, schema: ipc::Schema<'_>) -> Result<SchemaRef, Error> {
        if self.schema.is_some() {
            return Err(Error::invalid("a second schema arrived, and a stream has only one"));
        }
        if schema.endianness() != Endianness::Little {
            return Err(Error::invalid("big-endian data is not supported"));
        }
        let schema = convert::try_fb_to_schema(schema)?;
        // A type that no array can have, such as a map of integers, would fail later in code that trusts it.
        for field in schema.fields() {
            new_empty_array(field.data_type()).to_data().validate_full()?;
        }
        self.text = TextColumns::of(&schema);
        Ok(Arc::clone(self.schema.insert(Arc::new(schema))))
    }

    fn read_dictionary(
        &mut self,
        dictionary: ipc::DictionaryBatch<'_>,
        body: &Buffer,
        version: MetadataVersion,
    ) -> Result<(), Error> {
        let schema = Arc::clone(self.schema_for("a dictionary")?);
        let values = dictionary.data().ok_or_else(|| Error::invalid("a dictionary has no data"))?;
        let size = self.measure(values, body)?;
        let held = self.dictionary_bytes.entry(dictionary.id()).or_default();
        *held = if dictionary.isDelta() { *held + size } else { size };
        within(
            "the size of the dictionaries in bytes",
            self.dictionary_bytes.values().sum(),
            self.max_bytes,
        )?;
        Ok(reader::read_dictionary(body, dictionary, &schema, &mut self.dictionaries, &version)?)
    }

    fn read_batch(
        &mut self,
        batch: ipc::RecordBatch<'_>,
        body: &Buffer,
        version: MetadataVersion,
    ) -> Result<RecordBatch, Error> {
        self.measure(batch, body)?;
        let schema = self.schema_for("a batch")?;
        // Arrow's reader would drop the columns that the schema does not have.
        let (found, expected) = (batch.nodes().map_or(0, |nodes| nodes.len()), arrays_in_batch(schema));
        if found != expected {
            return Err(Error::invalid(format!(
                "the batch has {found} arrays, and its schema has {expected}"
            )));
        }
        let read = |columns: Option<&[usize]>| {
            reader::read_record_batch(body, batch, Arc::clone(schema), &self.dictionaries, columns, &version)
        };
        let quickly = |text: &TextColumns| text.read(batch, body, schema, |others| read(Some(others)).ok());
        Ok(self.text.as_ref().and_then(quickly).map_or_else(|| read(None), Ok)?)
    }

    fn schema_for(&self, what: &str) -> Result<&SchemaRef, Error> {
        self.schema.as_ref().ok_or_else(|| Error::invalid(format!("{what} arrived before the schema")))
    }

    fn measure(&mut self, batch: ipc::RecordBatch<'_>, body: &Buffer) -> Result<u64, Error> {
        self.size(batch, body).inspect(|size| self.total_bytes = self.total_bytes.saturating_add(*size))
    }

    /// The size that a batch will have in memory, checked before anything is allocated for it.
    fn size(&self, batch: ipc::RecordBatch<'_>, body: &Buffer) -> Result<u64, Error> {
        // Null, run-end and zero-column data can claim any length for free. Let each row cost one bit.
        let max_rows = self.max_bytes.saturating_mul(8);
        within("the number of rows", count(batch.length())?, max_rows)?;
        for node in batch.nodes().into_iter().flatten() {
            within("the number of values in an array", count(node.length())?, max_rows)?;
            count(node.null_count())?;
        }
        let compressed = batch.compression().is_some();
        let mut size = 0_u64;
        for buffer in batch.buffers().into_iter().flatten() {
            let (offset, len) = (count(buffer.offset())?, count(buffer.length())?);
            let bytes = body
                .get(offset as usize..(offset + len) as usize)
                .ok_or_else(|| Error::invalid("a buffer lies outside the body of its message"))?;
            // A compressed buffer starts with its full length, or with -1 if it was left as it is.
            let declared = bytes.first_chunk().filter(|_| compressed).map(|len| i64::from_le_bytes(*len));
            size = size.saturating_add(declared.and_then(|len| u64::try_from(len).ok()).unwrap_or(len));
        }
        within("the uncompressed size of a batch in bytes", size, self.max_bytes)?;
        Ok(size)
    }
}

fn count(value: i64) -> Result<u64, Error> {
    u64::try_from(value).map_err(|_| Error::invalid(format!("a length, count or offset is {value}")))
}

fn within(what: &'static str, size: u64, limit: u64) -> Result<(), Error> {
    if size > limit { Err(Error::TooLarge { what, size, limit }) } else { Ok(()) }
}

fn arrays_in_batch(schema: &Schema) -> usize {
    schema.fields().iter().map(|field| arrays_in(field.data_type())).sum()
}
