//! `DoExchange`: one call, or one substream of an execution.

use anabranch_core::{Function, Replies, Result};
use anabranch_proto::v1;
use arrow_flight::FlightDescriptor;
use arrow_flight::flight_descriptor::DescriptorType;
use prost::Message;

use super::upload::Upload;
use super::{Native, Request, described, is_scan, send};
use crate::service::Messages;
use crate::wire::Reader;
use crate::wire::status::{bad_request, invalid};

impl Native {
    pub(crate) async fn do_exchange(self, mut reader: Reader) -> Result<Messages> {
        let first = self.opening(reader.flight_data()).await?.filter(|first| !first.descriptor.is_empty());
        let mut first = first.ok_or_else(|| bad_request("an exchange starts with a descriptor"))?;
        let descriptor = std::mem::take(&mut first.descriptor);
        let descriptor = FlightDescriptor::decode(descriptor.as_slice()).map_err(bad_request)?;
        let upload = Upload::new(reader, first);

        let (request, encoding) = described(&descriptor)?;
        let replies = match request {
            Request::Call(call) => self.one_call(*call, descriptor.r#type(), upload).await?,
            Request::Substream(substream) => self.substream(substream, upload).await?,
            Request::Finalize(_) => return Err(bad_request("send a `finalize` as the ticket of a DoGet")),
        };
        send(replies, encoding)
    }

    async fn one_call(
        &self,
        call: v1::Call,
        named_by: DescriptorType,
        mut upload: Upload,
    ) -> Result<Replies> {
        let asked = self.call(call).await?;
        // A wrong name is refused without waiting for the schema.
        let overloads = self.runtime.function_for(&self.principal, asked.call.function())?;
        if overloads.iter().any(is_scan) {
            return self.scan(asked, upload.into_inputs()).await;
        }
        let call = asked.unconditional()?;
        // A stock client knows no `end`. We take its half-close for one, unless a mistake would last.
        upload.close_is_end =
            named_by == DescriptorType::Path && !overloads.iter().any(Function::has_effects);
        let schema = self.opening(upload.schema()).await?;
        let schema = schema.ok_or_else(|| invalid("missing_schema", "the input ended before its schema"))?;
        self.runtime.exchange(call, schema, upload.into_inputs()).await
    }

    async fn substream(&self, substream: v1::Substream, mut upload: Upload) -> Result<Replies> {
        let (execution, id) = self.join(substream).await?;
        let schema = if is_scan(execution.function()) { None } else { self.opening(upload.schema()).await? };
        execution.substream(id, schema, upload.into_inputs()).await
    }
}
