//! The methods that have one request and one reply, on every transport.

use anabranch_core::{Log, Result};
use arrow::datatypes::DataType;
use futures::TryStreamExt;

use crate::aggregate::is_change;
use crate::bind;
use crate::catalog::{self, not_implemented};
use crate::service::Responder;
use crate::wire::record::{empty_list, list};
use crate::wire::{Record, Request, Row, StreamWriter, repeated_request};

impl Responder {
    /// The whole reply stream.
    pub(crate) async fn unary(&self, request: &Request) -> Result<Vec<u8>> {
        let (runtime, principal) = (&self.service.runtime, self.principal.as_str());
        let mut logs = Vec::new();
        let result = |row: Row| row.encode().map(|record| Row::new().with("result", record));
        let reply = match request.method.as_str() {
            "bind" => result(bind::bind(runtime, &request.record()?, principal).await?)?,
            "table_function_cardinality" => {
                result(bind::cardinality(runtime, &request.record()?, principal).await?)?
            }
            "table_function_statistics" => bind::statistics(runtime, &request.record()?, principal).await?,
            "table_function_dynamic_to_string" => result(
                Row::new()
                    .with("keys", empty_list(DataType::Utf8)?)
                    .with("values", empty_list(DataType::Utf8)?),
            )?,
            "table_buffering_process" => result(self.buffer(request, &mut logs).await?)?,
            "table_buffering_combine" => result(self.combine_buffered(&request.record()?, &mut logs).await?)?,
            "table_buffering_destructor" => {
                self.sessions().release(principal, request.record()?.execution()?);
                result(Row::new())?
            }
            "aggregate_bind" => result(self.bind_aggregate(&request.record()?).await?)?,
            method if is_change(method) => result(self.change_groups(request).await?)?,
            "aggregate_finalize" => result(self.finish_groups(request).await?)?,
            "aggregate_destructor" => result(self.destruct_groups(&request.record()?).await?)?,
            method if method.starts_with("aggregate_window") => {
                return Err(not_implemented(method, "an aggregate over a window must take a column"));
            }
            method if method.starts_with("catalog_") => catalog::answer(runtime, principal, request).await?,
            method => return Err(not_implemented(method, "none of its functions needs it")),
        };
        let mut out = Vec::new();
        StreamWriter::whole(&reply.into_batch()?, &logs, &mut out).map(|()| out)
    }

    /// The client gets one name for all the states, since finalize drains the whole execution.
    async fn buffer(&self, request: &Request, logs: &mut Vec<Log>) -> Result<Row> {
        let record = request.record()?;
        let session = self.table_session(record.execution()?)?;
        let batch = match request.fingerprint {
            Some(print) if !session.is_new(print.request) => Err(repeated_request()),
            _ => record.required(Record::batch, "input_batch"),
        };
        *logs = session.process(batch).await?;
        Ok(Row::new().with("state_id", &session.id().as_bytes()[..]))
    }

    async fn combine_buffered(&self, request: &Record, logs: &mut Vec<Log>) -> Result<Row> {
        let id = request.execution()?;
        let session = self.table_session(id)?;
        // The finalize of a COPY TO writes a file, and has no rows.
        let to_drain = if session.request().copy.is_some() {
            let mut replies = session.finalize().await?;
            while let Some(reply) = replies.try_next().await? {
                logs.extend(reply.logs);
            }
            None
        } else {
            session.commit_all().await.map(|_| Some(&id.as_bytes()[..]))?
        };
        Ok(Row::new().with("finalize_state_ids", list(DataType::Binary, to_drain)?))
    }
}
