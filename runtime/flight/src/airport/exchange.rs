//! `DoExchange`: a scalar, or a function that takes a table.

use anabranch_core::front_end::request;
use anabranch_core::{Input, Kind, Result};
use anabranch_ipc::Decoded;
use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use bytes::Bytes;
use futures::{Stream, StreamExt, stream};
use serde::Deserialize;

use super::answers::Answers;
use super::output::Output;
use super::resends::Resends;
use super::validity::Validity;
use super::{Airport, msgpack};
use crate::service::{Messages, opening};
use crate::wire::Reader;
use crate::wire::status::{bad_request, invalid};

/// What comes before a table. Its filters are left to DuckDB.
#[derive(Default, Deserialize)]
struct Preamble {
    parameters: Bytes,
}

/// What the client sends before its first batch.
struct Start {
    descriptor: Vec<u8>,
    preamble: Preamble,
    schema: SchemaRef,
}

impl Airport {
    pub(super) async fn do_exchange(self, mut reader: Reader) -> Result<Messages> {
        let start = opening(&self.runtime, read_start(&mut reader)).await?;
        let call = self.call(&start.descriptor, &start.preamble.parameters, None).await?;
        if request(&call).reads_table() {
            return Err(invalid("not_offered", "the catalog is read-only"));
        }
        let is_scalar =
            self.runtime.function_for(&self.principal, call.function())?[0].kind() == Kind::Scalar;
        let (resends, mut chunks) = (Resends::default(), read_batches(reader).boxed());
        if !is_scalar {
            let resends = resends.clone();
            chunks = chunks.map(move |chunk| resends.admit(chunk?)).boxed();
        }
        // The half-close is the end. It also follows a LIMIT or a failure, but DuckDB then drops what finalize gives.
        let replies = self.runtime.exchange(call, start.schema, Input::from_batches(chunks)).await?;

        let (mut output, schema) = Output::whole(replies.schema())?;
        let batches = if is_scalar {
            let mut validity = Validity::default();
            replies.map(move |reply| output.write(&validity.pad(output.plain(&reply?.batch)?)?, &[])).boxed()
        } else {
            Answers::messages(&self, replies, output, resends)
        };
        Ok(stream::iter([Ok(schema)]).chain(batches).boxed())
    }
}

async fn read_start(reader: &mut Reader) -> Result<Start> {
    let (mut descriptor, mut preamble) = (Vec::new(), Preamble::default());
    while let Some(mut message) = reader.flight_data().await? {
        if descriptor.is_empty() {
            descriptor = std::mem::take(&mut message.descriptor);
        }
        if descriptor.is_empty() {
            return Err(bad_request("an exchange starts with a descriptor"));
        }
        if !message.app_metadata.is_empty() {
            preamble = msgpack::decode(&message.app_metadata)?;
        }
        if let Some(Decoded::Schema(schema)) = reader.decode(&mut message)? {
            return Ok(Start { descriptor, preamble, schema });
        }
    }
    Err(invalid("missing_schema", "the input ended before its schema"))
}

fn read_batches(reader: Reader) -> impl Stream<Item = Result<RecordBatch>> + Send + 'static {
    stream::try_unfold(reader, |mut reader| async move {
        while let Some(mut message) = reader.flight_data().await? {
            if let Some(Decoded::Batch { batch, .. }) = reader.decode(&mut message)? {
                return Ok(Some((batch, reader)));
            }
        }
        Ok(None)
    })
}
