//! `DoGet`: a whole scan, one substream of a scan, or the result of a fan-out.

use anabranch_core::{Replies, Result};
use anabranch_proto::v1;
use arrow_flight::Ticket;
use futures::stream;

use super::{Native, Request, is_scan, request, send};
use crate::service::Messages;
use crate::wire::Reader;
use crate::wire::status::bad_request;

impl Native {
    pub(crate) async fn do_get(self, reader: Reader) -> Result<Messages> {
        let Ticket { ticket } = self.opening(reader.only_message()).await?;
        let (request, encoding) = request(&ticket)?;
        let replies = match request {
            Request::Call(call) => self.scan(self.call(*call).await?, stream::empty()).await?,
            Request::Substream(substream) => self.endpoint(substream).await?,
            Request::Finalize(finalize) => self.finalize(finalize).await?,
        };
        send(replies, encoding)
    }

    async fn endpoint(&self, substream: v1::Substream) -> Result<Replies> {
        let (execution, id) = self.join(substream).await?;
        if !is_scan(execution.function()) {
            return Err(bad_request("this execution takes input, so send its substreams with DoExchange"));
        }
        execution.substream(id, None, stream::empty()).await
    }

    async fn finalize(&self, finalize: v1::Finalize) -> Result<Replies> {
        let v1::Finalize { execution_id, substreams, secrets } = finalize;
        if substreams == 0 {
            return Err(bad_request(
                "`finalize` needs `substreams`, the number of partitions, of at least 1",
            ));
        }
        self.execution_with(&execution_id, secrets).await?.finalize(substreams).await
    }
}
