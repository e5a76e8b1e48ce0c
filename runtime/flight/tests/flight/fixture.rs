//! A server with a few functions, and helpers for speaking to it message by message.

use std::fmt::Debug;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anabranch_core::{
    Args, Batches, Bind, Context, Error, Function, Input, Output, Result, Runtime, States, TableInOut, Value,
};
use anabranch_flight::{Client, FlightService, serve};
use arrow::array::{AsArray, Int64Array, RecordBatch};
use arrow::datatypes::{DataType, Field, Int64Type, Schema, SchemaRef};
use arrow_flight::decode::{DecodedPayload, FlightDataDecoder};
use arrow_flight::flight_service_client::FlightServiceClient;
use arrow_flight::{Action, FlightData, FlightDescriptor, Ticket};
use futures::{Stream, StreamExt, TryStreamExt, stream};
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use tonic::transport::Channel;
use tonic::{Code, Status, Streaming};

struct Echo;

impl TableInOut for Echo {
    type Args = ();
    type State = ();

    async fn process(&self, _: &Context<()>, _: &mut (), input: RecordBatch) -> Result<Output> {
        Ok(input.into())
    }
}

struct Sum;

impl TableInOut for Sum {
    type Args = ();
    type State = i64;

    async fn process(&self, _: &Context<()>, total: &mut i64, input: RecordBatch) -> Result<Output> {
        *total += values(&[input]).iter().sum::<i64>();
        Ok(Output::empty())
    }

    async fn finalize(&self, _: &Context<()>, states: States<i64>) -> Result<Batches> {
        Ok(numbers([states.try_collect::<Vec<_>>().await?.iter().sum()]).into())
    }
}

/// Answers each row with a page of its own.
struct Pages;

impl TableInOut for Pages {
    type Args = ();
    type State = Vec<i64>;

    async fn process(&self, cx: &Context<()>, rest: &mut Vec<i64>, input: RecordBatch) -> Result<Output> {
        *rest = values(&[input]);
        self.resume(cx, rest).await
    }

    async fn resume(&self, _: &Context<()>, rest: &mut Vec<i64>) -> Result<Output> {
        Ok(Output::new(numbers(rest.pop())).with_more(!rest.is_empty()))
    }
}

#[derive(Args)]
struct OneValue {
    value: Value,
}

/// Answers each batch with its argument.
struct Constant;

impl TableInOut for Constant {
    type Args = OneValue;
    type State = ();

    async fn bind(&self, bind: &mut Bind<OneValue>) -> Result<Schema> {
        Ok(Schema::new(vec![Field::new("value", bind.args().value.data_type().clone(), true)]))
    }

    async fn process(&self, cx: &Context<OneValue>, _: &mut (), _: RecordBatch) -> Result<Output> {
        Ok(cx.batch([cx.args().value.array().clone()])?.into())
    }
}

/// Fails with its argument as the message.
struct Fail;

impl TableInOut for Fail {
    type Args = OneValue;
    type State = ();

    async fn process(&self, cx: &Context<OneValue>, _: &mut (), _: RecordBatch) -> Result<Output> {
        Err(Error::failed(&cx.args().value))
    }
}

pub fn runtime() -> Runtime {
    let functions = [
        Function::table_in_out("constant", Constant),
        Function::table_in_out("echo", Echo).with_description("The input, unchanged."),
        Function::table_in_out("fail", Fail),
        Function::table_in_out("pages", Pages),
        Function::table_in_out("sum", Sum),
        Function::table_in_out("sum_with_effects", Sum).with_effects(),
        Function::from_fn("twice", ["n"], |n: i64| 2 * n).with_max_workers(1),
    ];
    Runtime::builder().functions(functions).build().unwrap()
}

pub struct Server {
    pub runtime: Runtime,
    pub address: SocketAddr,
    pub shutdown: CancellationToken,
    pub serving: JoinSet<std::io::Result<()>>,
}

impl Server {
    pub async fn start() -> Self {
        Self::start_with("127.0.0.1:0".parse().unwrap(), |service| service).await
    }

    pub async fn start_with(address: SocketAddr, configure: fn(FlightService) -> FlightService) -> Self {
        Self::listen(runtime(), address, configure).await
    }

    pub async fn of(functions: impl IntoIterator<Item = Function>) -> Self {
        Self::serving(Runtime::builder().functions(functions).build().unwrap()).await
    }

    pub async fn serving(runtime: Runtime) -> Self {
        Self::listen(runtime, "127.0.0.1:0".parse().unwrap(), |service| service).await
    }

    pub async fn listen(
        runtime: Runtime,
        address: SocketAddr,
        configure: fn(FlightService) -> FlightService,
    ) -> Self {
        let listener = TcpListener::bind(address).await.unwrap();
        let address = listener.local_addr().unwrap();
        let (shutdown, mut serving) = (CancellationToken::new(), JoinSet::new());
        let service = configure(FlightService::new(runtime.clone()));
        serving.spawn(serve(listener, service, shutdown.clone().cancelled_owned()));
        Self { runtime, address, shutdown, serving }
    }

    pub async fn client(&self) -> Client {
        Client::connect(format!("grpc://{}", self.address)).await.unwrap()
    }

    pub async fn stock(&self) -> Stock {
        Stock::connect(self.address).await
    }
}

/// The stock client.
pub struct Stock(pub FlightServiceClient<Channel>);

/// Output batches, each with its `app_metadata`.
pub type Answer = Vec<(RecordBatch, Vec<u8>)>;

impl Stock {
    pub async fn connect(address: SocketAddr) -> Self {
        let channel = Channel::from_shared(format!("http://{address}")).unwrap().connect().await.unwrap();
        Self(FlightServiceClient::new(channel).max_decoding_message_size(usize::MAX))
    }

    /// Sends the descriptor alone, then the messages, and half-closes.
    pub async fn exchange(
        &mut self,
        descriptor: FlightDescriptor,
        messages: Vec<FlightData>,
    ) -> Result<Answer, Status> {
        self.send([vec![FlightData::new().with_descriptor(descriptor)], messages].concat()).await
    }

    pub async fn send(&mut self, messages: Vec<FlightData>) -> Result<Answer, Status> {
        read(self.0.do_exchange(stream::iter(messages)).await?.into_inner()).await
    }

    pub async fn get(&mut self, ticket: impl Into<Vec<u8>>) -> Result<Answer, Status> {
        read(self.0.do_get(Ticket::new(ticket.into())).await?.into_inner()).await
    }

    pub async fn act(&mut self, name: &str, body: impl Into<Vec<u8>>) -> Result<Vec<u8>, Status> {
        let results = self.0.do_action(Action::new(name, body.into())).await?.into_inner();
        let results: Vec<_> = results.try_collect().await?;
        assert_eq!(results.len(), 1);
        Ok(results[0].body.to_vec())
    }
}

pub async fn read(messages: Streaming<FlightData>) -> Result<Answer, Status> {
    let messages: Vec<_> = soon(messages.try_collect()).await?;
    let mut decoder = FlightDataDecoder::new(stream::iter(messages).map(Ok));
    let mut answer = Vec::new();
    while let Some(message) = decoder.try_next().await.unwrap() {
        match message.payload {
            DecodedPayload::RecordBatch(batch) => answer.push((batch, message.inner.app_metadata.to_vec())),
            DecodedPayload::Schema(_) => {}
            DecodedPayload::None => panic!("the server sent a message with no Arrow data"),
        }
    }
    assert!(decoder.schema().is_some());
    Ok(answer)
}

pub fn path(function: &str) -> FlightDescriptor {
    FlightDescriptor::new_path(vec![function.into()])
}

pub fn command(json: impl ToString) -> FlightDescriptor {
    FlightDescriptor::new_cmd(json.to_string())
}

/// The schema and then the batches.
pub fn upload(batches: &[RecordBatch]) -> Vec<FlightData> {
    arrow_flight::utils::batches_to_flight_data(batches[0].schema_ref(), batches).unwrap()
}

pub fn end() -> FlightData {
    FlightData::new().with_app_metadata(r#"{"end": true}"#)
}

pub fn schema() -> SchemaRef {
    Arc::new(Schema::new(vec![Field::new("n", DataType::Int64, true)]))
}

pub fn numbers(values: impl IntoIterator<Item = i64>) -> RecordBatch {
    RecordBatch::try_new(schema(), vec![Arc::new(Int64Array::from_iter_values(values))]).unwrap()
}

pub fn values<'a>(batches: impl IntoIterator<Item = &'a RecordBatch>) -> Vec<i64> {
    batches
        .into_iter()
        .flat_map(|batch| batch.column(0).as_primitive::<Int64Type>().values().to_vec())
        .collect()
}

pub fn answered(answer: &Answer) -> Vec<i64> {
    values(answer.iter().map(|(batch, _)| batch))
}

pub fn input(
    batches: impl IntoIterator<Item = RecordBatch>,
) -> impl Stream<Item = Result<RecordBatch>> + 'static {
    stream::iter(batches.into_iter().map(Ok).collect::<Vec<_>>())
}

pub fn ended(batches: impl IntoIterator<Item = RecordBatch>) -> impl Stream<Item = Result<Input>> + 'static {
    Input::from_batches(stream::iter(batches.into_iter().map(Ok).collect::<Vec<_>>()))
}

/// Reads a stream that must end cleanly.
pub async fn all<T>(items: Result<impl Stream<Item = Result<T>>>) -> Vec<T> {
    soon(items.unwrap().try_collect()).await.unwrap()
}

/// The error with which a call fails, at its start or later.
pub async fn failure<T: Debug>(items: Result<impl Stream<Item = Result<T>>>) -> Error {
    soon(async { items?.try_collect::<Vec<_>>().await }).await.unwrap_err()
}

#[track_caller]
pub fn assert_refused<T: Debug>(result: Result<T, Status>, code: Code, reason: &str, cause: &str) {
    let status = result.unwrap_err();
    let message = status.message();
    assert!(
        status.code() == code && message.starts_with(&format!("{reason}: ")) && message.contains(cause),
        "{status}"
    );
}

/// Turns a hang into a failure.
pub async fn soon<T>(work: impl Future<Output = T>) -> T {
    tokio::time::timeout(Duration::from_secs(120), work).await.expect("it hung")
}

pub async fn until(condition: impl Fn() -> bool) {
    soon(async {
        while !condition() {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    })
    .await;
}
