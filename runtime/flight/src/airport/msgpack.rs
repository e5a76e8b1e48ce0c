//! Airport's control messages: msgpack maps. It puts binary data in strings, so read that as `Bytes`.

use anabranch_core::Result;
use bytes::Bytes;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::wire::status::{bad_request, unsendable};

const MAX_DEPTH: usize = 16;

pub(super) fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    let mut decoder = rmp_serde::Deserializer::from_read_ref(bytes);
    decoder.set_max_depth(MAX_DEPTH);
    T::deserialize(&mut decoder).map_err(|error| bad_request(format_args!("Airport's msgpack: {error}")))
}

pub(super) fn encode(message: &impl Serialize) -> Result<Bytes> {
    rmp_serde::to_vec_named(message).map(Bytes::from).map_err(unsendable)
}

/// The message's length and its zstd frame, as an array.
pub(super) fn compress(message: &impl Serialize) -> Result<Bytes> {
    let plain = encode(message)?;
    let frame = zstd::bulk::compress(&plain, zstd::DEFAULT_COMPRESSION_LEVEL).map_err(unsendable)?;
    encode(&(plain.len(), Bytes::from(frame)))
}
