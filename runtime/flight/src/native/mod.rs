//! The native dialect, `anabranch.v1`: each method reads a request, and hands it to the runtime.

mod actions;
mod exchange;
mod get;
mod list;
mod plan;
mod upload;

use anabranch_core::catalog::Catalog;
use anabranch_core::front_end::{home, resolve};
use anabranch_core::{Execution, Function, Input, Kind, Replies, Result, Runtime};
use anabranch_proto::v1::request::Kind as Request;
use anabranch_proto::{Encoding, v1};
use arrow_flight::FlightDescriptor;
use arrow_flight::flight_descriptor::DescriptorType;
use futures::{Stream, StreamExt, stream};

use crate::call::{self, Asked, secret};
use crate::service::{Messages, opening, send_each};
use crate::wire::BatchWriter;
use crate::wire::status::{bad_request, invalid};
use crate::{cache, jobs, log};

/// Answers one gRPC call.
pub(crate) struct Native {
    runtime: Runtime,
    principal: String,
    max_message_bytes: usize,
}

impl Native {
    pub(crate) fn new(runtime: Runtime, principal: String, max_message_bytes: usize) -> Self {
        Self { runtime, principal, max_message_bytes }
    }

    async fn opening<T>(&self, read: impl Future<Output = Result<T>>) -> Result<T> {
        opening(&self.runtime, read).await
    }

    async fn call(&self, call: v1::Call) -> Result<Asked> {
        let asked = call::from_wire(call, home(&self.runtime), self.max_message_bytes)?;
        Ok(Asked { call: resolve(&self.runtime, asked.call.principal(&self.principal)).await?, ..asked })
    }

    async fn attach(&self, attach: v1::Attach) -> Result<Catalog> {
        let attach = call::attach::from_wire(attach, home(&self.runtime), self.max_message_bytes)?;
        self.runtime.attach(&attach, &self.principal).await
    }

    async fn execution(&self, id: &str) -> Result<Execution> {
        if id.is_empty() {
            return Err(bad_request("the request needs an `execution_id`"));
        }
        self.runtime.execution(id.parse()?, &self.principal).await
    }

    async fn execution_with(&self, id: &str, secrets: Vec<v1::Secret>) -> Result<Execution> {
        let secrets = secret::from_wire(secrets, self.max_message_bytes)?;
        Ok(self.execution(id).await?.with_secrets(secrets))
    }

    /// The execution that a substream belongs to, and its number there.
    async fn join(&self, substream: v1::Substream) -> Result<(Execution, u64)> {
        let v1::Substream { execution_id, id, secrets, needs_secrets } = substream;
        if needs_secrets && secrets.is_empty() {
            let problem =
                "the server does not keep the call's secrets, so add them to the ticket as `secrets`";
            return Err(invalid("secrets_not_sent", problem));
        }
        Ok((self.execution_with(&execution_id, secrets).await?, id))
    }

    /// Reads a whole scan on one stream.
    async fn scan(
        &self,
        Asked { call, validators }: Asked,
        inputs: impl Stream<Item = Result<Input>> + Send + 'static,
    ) -> Result<Replies> {
        let validators = stream::iter(validators.map(Input::Validators).map(Ok));
        self.runtime.exchange_scan(call, validators.chain(inputs)).await
    }
}

fn is_scan(function: &Function) -> bool {
    function.kind() == Kind::Table
}

/// A request, and the encoding to answer it in.
fn request(bytes: &[u8]) -> Result<(Request, Encoding)> {
    let request: v1::Request = anabranch_proto::decode(bytes).map_err(bad_request)?;
    let request = request.kind.map(|kind| (kind, Encoding::of(bytes)));
    request.ok_or_else(|| bad_request("a request needs one of `call`, `substream` and `finalize`"))
}

/// The same, for a descriptor. A path is a call with no arguments, or a table.
fn described(descriptor: &FlightDescriptor) -> Result<(Request, Encoding)> {
    match (descriptor.r#type(), descriptor.path.as_slice()) {
        (DescriptorType::Cmd, _) => request(&descriptor.cmd),
        (DescriptorType::Path, [function]) => {
            let call = v1::Call { function: function.clone(), ..v1::Call::default() };
            Ok((Request::Call(Box::new(call)), Encoding::Json))
        }
        (DescriptorType::Path, [catalog, schema, name]) => {
            let attach = Some(v1::Attach { catalog: catalog.clone(), ..v1::Attach::default() });
            let table =
                Some(v1::TableRef { schema: schema.clone(), name: name.clone(), ..v1::TableRef::default() });
            Ok((Request::Call(Box::new(v1::Call { attach, table, ..v1::Call::default() })), Encoding::Json))
        }
        _ => Err(bad_request(
            "a descriptor is a command, or a path that holds only a function's name, or a catalog, a schema and a table",
        )),
    }
}

fn opened(execution: &Execution) -> v1::Opened {
    v1::Opened { execution_id: execution.id().to_string(), max_workers: execution.max_workers() as u64 }
}

/// The output schema, and then each reply as one batch.
fn send(replies: Replies, encoding: Encoding) -> Result<Messages> {
    let (mut writer, schema) = BatchWriter::new(replies.schema())?;
    let batches = replies.map(move |reply| {
        let reply = reply?;
        let metadata = v1::Reply {
            sequence: reply.sequence,
            more: reply.more,
            r#final: reply.is_final,
            committed: reply.committed,
            cache: reply.cache.as_deref().map(cache::to_wire).transpose()?,
            logs: reply.logs.into_iter().map(log::to_wire).collect(),
            counts: reply.counts.map(|counts| jobs::counts_to_wire(*counts)),
        };
        writer.write(&reply.batch, &encoding.encode(&metadata))
    });
    Ok(stream::iter([Ok(schema)]).chain(batches).boxed())
}
