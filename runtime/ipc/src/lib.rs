//! Arrow IPC messages, one at a time, for front ends that do their own framing.
//!
//! A message is a flatbuffer header and a body. The [`Decoder`] trusts neither: what it returns is valid
//! Arrow of a bounded size. The [`Encoder`] hands out a batch's own buffers, and never splits or drops one.
//!
//! ```
//! use std::sync::Arc;
//! use anabranch_ipc::{Decoded, Decoder, Encoder};
//! use arrow::array::{Int64Array, RecordBatch};
//! use arrow::buffer::Buffer;
//!
//! let batch = RecordBatch::try_from_iter([("n", Arc::new(Int64Array::from(vec![1, 2])) as _)])?;
//! let (mut encoder, schema) = Encoder::new(batch.schema_ref())?;
//! let (_dictionaries, message) = encoder.encode(&batch)?;
//!
//! let mut decoder = Decoder::new(1 << 20);
//! decoder.decode(schema.header(), Buffer::default())?;
//! let body: Vec<u8> = message.body().iter().flat_map(|buffer| buffer.to_vec()).collect();
//! let decoded = decoder.decode(message.header(), Buffer::from(body))?;
//! assert!(matches!(decoded, Decoded::Batch { batch: copy, .. } if copy == batch));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod decode;
mod encode;
mod error;
mod message;
mod stream;
mod text;

pub use decode::{Decoded, Decoder};
pub use encode::Encoder;
pub use error::Error;
pub use message::Message;
pub use stream::{read_stream, write_stream};
