//! The Rust client.

mod builder;
mod connection;
mod execution;
mod functions;
mod inputs;
mod replies;

use std::fmt::{self, Display};
use std::pin::Pin;
use std::sync::Arc;

use anabranch_core::catalog::Catalog;
use anabranch_core::front_end::{self, Caller, Mailbox, Opened, ReplyStream};
use anabranch_core::{Attach, Call, Error, ErrorKind, ExecutionId, Input, Job, Result, Rows};
use anabranch_proto::v1;
use anabranch_proto::v1::request::Kind;
use arrow::array::RecordBatch;
use arrow::datatypes::{Schema, SchemaRef};
use arrow_flight::{Action, Criteria, FlightDescriptor, FlightInfo, SchemaResult, Ticket};
use async_trait::async_trait;
use futures::{FutureExt, Stream, StreamExt, stream};
use prost::Message;

pub use self::builder::ClientBuilder;
use self::connection::Connection;
use self::execution::Ephemeral;
pub use self::execution::Execution;
pub use self::functions::{FunctionInfo, ParamInfo};
pub use self::replies::{Replies, Reply};
use crate::{OpenSubstream, cache, call, catalog, jobs};

/// Calls the functions of an Anabranch server. Clones share one connection, which reopens when it is lost.
///
/// An error from the server has the kind and reason that it had there. The end of a stream of batches is the end
/// of the input; if that stream fails, or the output is dropped, the call is cancelled and commits nothing.
/// The server decides a call's principal and paging, so those parts of a [`Call`] are not sent.
///
/// ```no_run
/// # mod anabranch { pub use anabranch_core::*; pub use anabranch_flight as flight; }
/// use anabranch::futures::{TryStreamExt, stream};
/// use anabranch::{Call, Result};
///
/// # async fn sum(left: arrow::array::RecordBatch, right: arrow::array::RecordBatch) -> Result<()> {
/// let client = anabranch::flight::Client::connect("grpc://127.0.0.1:8815").await?;
/// let schema = left.schema();
/// let partitions = [left, right].map(|batch| stream::iter([Ok(batch)]));
/// let total: Vec<_> = client.fan_out(Call::new("sum_columns"), schema, partitions).await?.try_collect().await?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Client {
    connection: Arc<Connection>,
}

impl Client {
    /// Connects to a URL such as `grpc://127.0.0.1:8815`.
    pub async fn connect(url: impl AsRef<str>) -> Result<Self> {
        Self::builder().connect(url).await
    }

    /// Starts on a client that has a token, or TLS settings.
    pub fn builder() -> ClientBuilder {
        ClientBuilder::default()
    }

    /// The server's functions by name, one entry for each overload.
    pub async fn functions(&self) -> Result<Vec<FunctionInfo>> {
        let expression =
            v1::ListFunctions { function: Some(String::new()), tables: None }.encode_to_vec().into();
        let mut reader = self.connection.ask("ListFlights", &Criteria { expression }).await?;
        let mut functions = Vec::new();
        while let Some(info) = reader.message::<FlightInfo>().await? {
            let wire = anabranch_proto::decode(&info.app_metadata).map_err(bad_reply)?;
            functions.push(functions::from_wire(wire));
        }
        Ok(functions)
    }

    /// The server's catalogs, without their schemas. The one that has every function is first.
    pub async fn catalogs(&self) -> Result<Vec<Catalog>> {
        let v1::Catalogs { catalogs } = self.act("catalogs", &v1::ListCatalogs {}).await?;
        catalogs.into_iter().map(catalog::from_wire).collect()
    }

    /// All that a catalog holds for this principal now, but for statistics. [`Call::table`] reads its tables.
    pub async fn attach(&self, attach: &Attach) -> Result<Catalog> {
        catalog::from_wire(self.act("attach", &call::attach::to_wire(attach)?).await?)
    }

    /// The substreams that this principal has open on the server, by execution and then by number.
    pub async fn open_substreams(&self) -> Result<Vec<OpenSubstream>> {
        let mut reader = self.connection.ask("DoAction", &Action::new("activity", "")).await?;
        let mut open = Vec::new();
        while let Some(result) = reader.message::<arrow_flight::Result>().await? {
            open.push(serde_json::from_slice(&result.body).map_err(bad_reply)?);
        }
        Ok(open)
    }

    /// The [jobs](Call::job) of this principal, by name. Their `principal` is left empty.
    pub async fn jobs(&self) -> Result<Vec<Job>> {
        let v1::Jobs { jobs } = self.act("jobs", &v1::ListJobs {}).await?;
        Ok(jobs.into_iter().map(jobs::job_from_wire).collect())
    }

    /// Deletes one of them with its answers.
    pub async fn delete_job(&self, name: &str) -> Result<()> {
        self.act("delete_job", &v1::JobRef { name: name.to_owned() }).await.map(|v1::Released {}| ())
    }

    /// Runs a function over one stream of batches, and gives its rows. Finalize output comes last.
    /// An aggregate gives a row for each [group](Call::group_by).
    pub async fn call(
        &self,
        call: Call,
        schema: SchemaRef,
        batches: impl Stream<Item = Result<RecordBatch>> + Send + 'static,
    ) -> Result<Rows> {
        self.exchange(call, schema, Input::from_batches(batches)).await.map(Replies::into_rows)
    }

    /// Like [`call`](Self::call), but it can also send filter deltas and validators, and its input is complete
    /// only at [`Input::End`]. It gives every reply, even an empty one, with its cache control and logs.
    pub async fn exchange(
        &self,
        call: Call,
        schema: SchemaRef,
        inputs: impl Stream<Item = Result<Input>> + Send + 'static,
    ) -> Result<Replies> {
        self.do_exchange(Kind::Call(Box::new(call::to_wire(&call)?)), Some(schema), inputs).await
    }

    /// Reads a table function on up to `substreams` substreams side by side. One keeps the order of its plan.
    pub async fn scan(&self, call: Call, substreams: usize) -> Result<Rows> {
        if substreams <= 1 {
            return self.do_get(Kind::Call(Box::new(call::to_wire(&call)?))).await.map(Replies::into_rows);
        }
        front_end::scan(self, call, substreams).await
    }

    /// Reads a table function on one substream, and sends it [filter deltas](Input::Filters) as they come.
    /// The scan ends when its rows do, whether or not `inputs` has. [Validators](Input::Validators) count if
    /// they come first, and are ready at once.
    pub async fn exchange_scan(
        &self,
        call: Call,
        inputs: impl Stream<Item = Result<Input>> + Send + 'static,
    ) -> Result<Replies> {
        let mut wire = call::to_wire(&call)?;
        // The server does not wait for a message before it starts, so validators have to travel in the call.
        let mut inputs = inputs.boxed().peekable();
        let are_validators = |input: &Result<Input>| matches!(input, Ok(Input::Validators(_)));
        if let Some(Some(Ok(Input::Validators(validators)))) =
            Pin::new(&mut inputs).next_if(are_validators).now_or_never()
        {
            let sent = cache::validators_to_wire(validators)?;
            (wire.if_none_match, wire.if_modified_since) = (sent.if_none_match, sent.if_modified_since);
        }
        self.do_exchange(Kind::Call(Box::new(wire)), None, inputs).await
    }

    /// Opens a fan-out or a scan, whose substreams the caller runs and retries. The handle keeps the call's secrets.
    pub async fn open(&self, call: Call) -> Result<Execution> {
        let opened: v1::Opened = self.act("open", &call::to_wire(&call)?).await?;
        let max_workers = usize::try_from(opened.max_workers).unwrap_or(usize::MAX);
        let id = opened.execution_id.parse().map_err(bad_reply)?;
        Ok(Execution::new(self.clone(), id, Some(max_workers)).with_secrets(call.secrets().iter().cloned()))
    }

    /// A handle on an execution that was opened elsewhere. The server is not asked until it is used.
    pub fn execution(&self, id: ExecutionId) -> Execution {
        Execution::new(self.clone(), id, None)
    }

    /// Runs each partition as a substream, side by side, and then finalizes. The substreams' rows come in
    /// any order, and the finalize output after them. The execution is released however the stream ends.
    pub async fn fan_out<S>(
        &self,
        call: Call,
        schema: SchemaRef,
        partitions: impl IntoIterator<Item = S>,
    ) -> Result<Rows>
    where
        S: Stream<Item = Result<RecordBatch>> + Send + 'static,
    {
        front_end::fan_out(self, call, schema, partitions).await
    }

    async fn do_exchange(
        &self,
        request: Kind,
        schema: Option<SchemaRef>,
        inputs: impl Stream<Item = Result<Input>> + Send + 'static,
    ) -> Result<Replies> {
        let messages = inputs::messages(request, schema, inputs)?;
        Replies::start(self.connection.call("DoExchange", messages).await?).await
    }

    async fn do_get(&self, request: Kind) -> Result<Replies> {
        let ticket = Ticket::new(v1::Request::from(request).encode_to_vec());
        Replies::start(self.connection.ask("DoGet", &ticket).await?).await
    }

    async fn act<R: Message + Default>(&self, name: &str, body: &impl Message) -> Result<R> {
        let reader = self.connection.ask("DoAction", &Action::new(name, body.encode_to_vec())).await?;
        R::decode(reader.only_message::<arrow_flight::Result>().await?.body).map_err(bad_reply)
    }
}

#[async_trait]
impl Caller for Client {
    async fn start(&self, call: Call, schema: Option<SchemaRef>, mailbox: Mailbox) -> Result<ReplyStream> {
        Ok(match schema {
            Some(schema) => self.exchange(call, schema, mailbox).await?.into_stream(),
            None => self.exchange_scan(call, mailbox).await?.into_stream(),
        })
    }

    async fn output_schema(&self, call: Call, schema: Option<SchemaRef>) -> Result<SchemaRef> {
        if let Some(schema) = schema {
            // An exchange that is dropped before its first batch has only been bound.
            return Ok(self.exchange(call, schema, stream::pending()).await?.schema().clone());
        }
        let request = v1::Request::from(Kind::Call(Box::new(call::to_wire(&call)?)));
        let reader =
            self.connection.ask("GetSchema", &FlightDescriptor::new_cmd(request.encode_to_vec())).await?;
        Ok(Arc::new(Schema::try_from(reader.only_message::<SchemaResult>().await?).map_err(bad_reply)?))
    }

    async fn open_ephemeral(&self, call: Call) -> Result<Arc<dyn Opened>> {
        Ok(Arc::new(Ephemeral::new(self.open(call).await?)))
    }
}

fn bad_reply(problem: impl Display) -> Error {
    Error::new(ErrorKind::Internal, "bad_reply", problem)
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client").field("server", self.connection.authority()).finish_non_exhaustive()
    }
}
