//! VGI's bytes from the client's side: requests, and what a client makes of the replies.

use std::sync::Arc;

use anabranch_core::Value;
use anabranch_ipc::{Decoded, Decoder, Encoder, Message, read_stream, write_stream};
use arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch, StructArray};
use arrow::buffer::Buffer;
use arrow::datatypes::{Int64Type, Schema};

const MAX_BYTES: usize = 1 << 30;

pub type Fields<'a> = &'a [(&'a str, ArrayRef)];

pub fn cell(value: impl Into<Value>) -> ArrayRef {
    value.into().array().clone()
}

pub fn ints(values: impl IntoIterator<Item = i64>) -> ArrayRef {
    Arc::new(Int64Array::from_iter_values(values))
}

pub fn batch(fields: Fields) -> RecordBatch {
    RecordBatch::try_from_iter(fields.to_vec()).unwrap()
}

pub fn numbers(values: impl IntoIterator<Item = i64>) -> RecordBatch {
    batch(&[("n", ints(values))])
}

/// A batch within a record.
pub fn nested(batch: &RecordBatch) -> ArrayRef {
    cell(write_stream(batch.schema_ref(), [batch]).unwrap())
}

pub fn schema_blob(schema: &Schema) -> ArrayRef {
    cell(write_stream(schema, []).unwrap())
}

pub fn bind(function: &str, input: Option<&RecordBatch>) -> Vec<(&'static str, ArrayRef)> {
    let input = input.map(|input| ("input_schema", schema_blob(input.schema_ref())));
    [("function_name", cell(function))].into_iter().chain(input).collect()
}

pub fn arguments(fields: Fields) -> (&'static str, ArrayRef) {
    ("arguments", nested(&batch(&[("args", Arc::new(StructArray::from(batch(fields))))])))
}

/// A whole stream, whose batches all carry these keys.
pub fn stream(batches: &[RecordBatch], keys: &[(&str, &str)]) -> Vec<u8> {
    let (mut encoder, schema) = Encoder::new(batches[0].schema_ref()).unwrap();
    let mut messages = vec![schema];
    for batch in batches {
        let (dictionaries, message) = encoder.encode(batch).unwrap();
        messages.extend(dictionaries);
        messages.push(message.with_custom_metadata(keys.iter().copied()).unwrap());
    }
    let mut bytes = Vec::new();
    for message in messages {
        bytes.extend(message.prefix().iter().chain(message.header()));
        bytes.extend(message.body().iter().flat_map(Buffer::as_slice));
    }
    [bytes, Message::END_OF_STREAM.into()].concat()
}

pub fn ticks(count: usize) -> Vec<u8> {
    stream(&vec![RecordBatch::new_empty(Arc::new(Schema::empty())); count], &[])
}

pub fn request(method: &str, fields: Fields) -> Vec<u8> {
    request_in("vgi.v2", "2.0.0", method, fields)
}

pub fn request_in(protocol: &str, version: &str, method: &str, fields: Fields) -> Vec<u8> {
    let keys = [
        ("vgi_rpc.method", method),
        ("vgi_rpc.protocol", protocol),
        ("vgi_rpc.protocol_version", version),
        ("vgi_rpc.request_version", "1"),
    ];
    stream(&[batch(&[("request", nested(&batch(fields)))])], &keys)
}

pub fn init(bind: Fields, more: Fields) -> Vec<u8> {
    request("init", &[&[("bind_call", nested(&batch(bind)))], more].concat())
}

/// What a client has read when the bytes end.
#[derive(Debug, Default)]
pub struct Read {
    pub batches: Vec<RecordBatch>,
    /// The control keys of those batches.
    pub keys: Vec<(String, String)>,
    pub error: Option<String>,
    pub fillers: usize,
    pub whole_streams: usize,
    /// The one place where a client takes a close for an error.
    pub ends_inside_body: bool,
}

impl Read {
    pub fn of(mut bytes: &[u8]) -> Self {
        let (mut read, mut decoder) = (Self::default(), Decoder::new(MAX_BYTES));
        while let Some((prefix, rest)) = bytes.split_first_chunk() {
            let Some((header, rest)) = rest.split_at_checked(Message::header_len(prefix).unwrap()) else {
                break;
            };
            if header.is_empty() {
                (bytes, decoder) = (rest, Decoder::new(MAX_BYTES));
                read.whole_streams += 1;
                continue;
            }
            let Some((body, rest)) = rest.split_at_checked(decoder.body_len(header).unwrap()) else {
                return Self { ends_inside_body: true, ..read };
            };
            if let Decoded::Batch { batch, custom_metadata } = decoder.decode(header, body.into()).unwrap() {
                read.take(batch, custom_metadata);
            }
            bytes = rest;
        }
        read
    }

    fn take(&mut self, batch: RecordBatch, keys: Vec<(String, String)>) {
        match find(&keys, "vgi_rpc.log_level") {
            Some("EXCEPTION") => self.error = find(&keys, "vgi_rpc.log_message").map(str::to_owned),
            Some(_) => self.fillers += 1,
            None => {
                self.batches.push(batch);
                self.keys.extend(keys);
            }
        }
    }

    pub fn key(&self, key: &str) -> Option<&str> {
        find(&self.keys, key)
    }

    #[track_caller]
    pub fn ok(self) -> Self {
        assert_eq!(self.error, None);
        self
    }

    #[track_caller]
    pub fn assert_fails(&self, fragment: &str) {
        assert!(self.error.as_ref().is_some_and(|error| error.contains(fragment)), "{fragment:?}: {self:?}");
    }

    /// The record of a unary reply.
    #[track_caller]
    pub fn record(self) -> RecordBatch {
        unnest(&self.ok().batches[0], "result")
    }

    /// The execution that an init's header names.
    pub fn execution(&self) -> (&'static str, ArrayRef) {
        ("execution_id", self.batches[0]["execution_id"].clone())
    }

    /// The batches after an init's header.
    #[track_caller]
    pub fn output(self) -> Vec<RecordBatch> {
        self.ok().batches.split_off(1)
    }
}

fn find<'a>(keys: &'a [(String, String)], key: &str) -> Option<&'a str> {
    keys.iter().find(|(candidate, _)| candidate == key).map(|(_, value)| value.as_str())
}

pub fn unnest(record: &RecordBatch, name: &str) -> RecordBatch {
    read_stream(record[name].as_binary::<i32>().value(0), MAX_BYTES).unwrap().1.remove(0)
}

pub fn first_column(batches: &[RecordBatch]) -> Vec<i64> {
    batches.iter().flat_map(|batch| batch.column(0).as_primitive::<Int64Type>().values().to_vec()).collect()
}
