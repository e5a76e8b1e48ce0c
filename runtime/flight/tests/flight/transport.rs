//! Flow control, lost peers, shutdown, and life on another's server.

use std::convert::Infallible;
use std::future::{Ready, ready};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::{Context, Poll};
use std::time::Duration;

use anabranch_core::{Call, ErrorKind, Input, Result};
use anabranch_flight::{Client, FlightService, Replies};
use arrow_flight::FlightData;
use futures::channel::mpsc;
use futures::future::{join_all, try_join_all};
use futures::{SinkExt, StreamExt, stream};
use prost::Message;
use tokio::io::copy_bidirectional;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tonic::body::Body;
use tonic::transport::server::TcpIncoming;
use tonic::{Code, Status};

use crate::fixture::*;

/// An echo that is fed for ever and never read, and the number of bytes that it has taken.
async fn unread_echo(client: &Client) -> (Replies, Arc<AtomicUsize>) {
    let taken = Arc::new(AtomicUsize::new(0));
    let counter = Arc::clone(&taken);
    let endless = stream::repeat(numbers(0..8192)).map(move |batch| {
        counter.fetch_add(8 * batch.num_rows(), Ordering::Relaxed);
        Result::<_>::Ok(batch)
    });
    (client.exchange(Call::new("echo"), schema(), Input::from_batches(endless)).await.unwrap(), taken)
}

async fn until_stalled(taken: &AtomicUsize) -> usize {
    loop {
        let before = taken.load(Ordering::Relaxed);
        assert!(before < 32 << 20, "an unread exchange took {before} bytes");
        tokio::time::sleep(Duration::from_millis(100)).await;
        if taken.load(Ordering::Relaxed) == before {
            return before;
        }
    }
}

#[tokio::test]
async fn unread_exchanges_stall_alone_and_are_freed_when_dropped() {
    let server = Server::start().await;
    let idle = server.runtime.activity().tasks;
    let client = server.client().await;
    let mut unread = Vec::new();
    for _ in 0..31 {
        unread.push(unread_echo(&client).await);
    }
    for (_, taken) in &unread {
        assert!(until_stalled(taken).await > 0);
    }
    let rows = client.call(Call::new("echo"), schema(), input(vec![numbers(0..1 << 18); 8])).await;
    assert_eq!(all(rows).await.len(), 8);

    drop(unread);
    until(|| server.runtime.activity().tasks == idle).await;
    assert!(!client.functions().await.unwrap().is_empty());
}

#[tokio::test]
async fn one_connection_holds_1024_exchanges_and_still_takes_an_action() {
    let server = Server::start().await;
    let execution = server.client().await.open(Call::new("sum")).await.unwrap();
    let (senders, inputs): (Vec<_>, Vec<_>) = (0..1024).map(|_| mpsc::channel::<Result<_>>(0)).unzip();
    let starting = (0..)
        .zip(inputs)
        .map(|(id, batches)| execution.substream(id, Some(schema()), Input::from_batches(batches)));
    let substreams = soon(try_join_all(starting)).await.unwrap();
    assert_eq!(soon(execution.status()).await.unwrap().substreams.len(), 1024);

    for (mut sender, replies) in senders.into_iter().zip(substreams) {
        sender.send(Ok(numbers([1]))).await.unwrap();
        drop(sender);
        all(Ok(replies)).await;
    }
    assert_eq!(values(&all(execution.finalize(1024).await.map(|it| it.into_rows())).await), [1024]);
}

/// Such a connection pauses its reading, and its socket leaves and rejoins the reactor.
#[tokio::test(flavor = "multi_thread")]
async fn a_wide_fan_out_of_large_batches_loses_nothing() {
    let server = Server::start().await;
    let client = server.client().await;
    let echo = async |id: i64| {
        let batches = Vec::from_iter((0..8).map(|nth| numbers(id..id + 9000 * nth)));
        let echoed =
            all(client.call(Call::new("echo"), schema(), stream::iter(batches.clone()).map(Ok)).await).await;
        assert_eq!(values(&echoed), values(&batches));
    };
    for _ in 0..2 {
        soon(join_all((0..48).map(echo))).await;
    }
}

#[tokio::test]
async fn a_reset_stops_the_call() {
    let server = Server::start().await;
    let (mut requests, connection) =
        h2::client::handshake(TcpStream::connect(server.address).await.unwrap()).await.unwrap();
    let mut driver = JoinSet::new();
    driver.spawn(connection);
    let idle = server.runtime.activity().tasks;

    let url = format!("http://{}/arrow.flight.protocol.FlightService/DoExchange", server.address);
    let (_response, mut sender) =
        requests.send_request(http::Request::post(url).body(()).unwrap(), false).unwrap();
    for message in [vec![FlightData::new().with_descriptor(path("sum"))], upload(&[numbers([1])])].concat() {
        let length = (message.encoded_len() as u32).to_be_bytes();
        sender.send_data([&[0], &length[..], &message.encode_to_vec()].concat().into(), false).unwrap();
    }
    until(|| server.runtime.activity().tasks > idle).await;
    sender.send_reset(h2::Reason::CANCEL);
    until(|| server.runtime.activity().tasks == idle).await;
}

#[tokio::test]
async fn a_client_that_falls_silent_is_let_go() {
    let quick = |service: FlightService| service.keepalive(Duration::from_secs(1));
    let server = Server::start_with("127.0.0.1:0".parse().unwrap(), quick).await;
    let idle = server.runtime.activity().tasks;
    let proxy = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let client = Client::connect(format!("grpc://{}", proxy.local_addr().unwrap())).await.unwrap();
    let (mut near, mut far) =
        (proxy.accept().await.unwrap().0, TcpStream::connect(server.address).await.unwrap());

    // The proxy forwards until the exchange is open, and then keeps its sockets but does no more.
    let _replies = tokio::select! {
        replies = client.exchange(Call::new("sum"), schema(), ended([numbers([1])]).take(1).chain(stream::pending())) => replies.unwrap(),
        _ = copy_bidirectional(&mut near, &mut far) => panic!("the connection closed"),
    };
    assert!(server.runtime.activity().tasks > idle);
    until(|| server.runtime.activity().tasks == idle).await;
}

#[tokio::test]
async fn shutdown_lets_open_calls_finish_and_the_client_finds_the_next_server() {
    let mut server = Server::start().await;
    let client = server.client().await;
    let (mut sender, batches) = mpsc::channel::<Result<_>>(1);
    let rows = client.call(Call::new("sum"), schema(), batches).await;

    server.shutdown.cancel();
    let refusal = soon(async {
        loop {
            if let Err(error) = client.functions().await {
                break error;
            }
        }
    });
    assert_eq!(refusal.await.kind(), ErrorKind::Unavailable);
    assert!(server.serving.try_join_next().is_none());

    sender.send(Ok(numbers(1..4))).await.unwrap();
    drop(sender);
    assert_eq!(values(&all(rows).await), [6]);
    soon(server.serving.join_next()).await.unwrap().unwrap().unwrap();

    let _next = Server::start_with(server.address, |service| service).await;
    assert!(!client.functions().await.unwrap().is_empty());
}

#[tokio::test]
async fn stopping_the_runtime_fails_open_calls_with_a_status_to_retry_on() {
    let server = Server::start().await;
    let rows =
        server.client().await.call(Call::new("sum"), schema(), input([]).chain(stream::pending())).await;
    soon(server.runtime.shutdown()).await;
    assert_eq!(failure(rows).await.kind(), ErrorKind::Unavailable);
}

/// Somebody's own gRPC service.
#[derive(Clone)]
struct Neighbour;

impl tonic::server::NamedService for Neighbour {
    const NAME: &'static str = "example.Neighbour";
}

impl tower_service::Service<http::Request<Body>> for Neighbour {
    type Response = http::Response<Body>;
    type Error = Infallible;
    type Future = Ready<Result<Self::Response, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, _: http::Request<Body>) -> Self::Future {
        ready(Ok(Status::already_exists("hello").into_http()))
    }
}

#[tokio::test]
async fn the_service_mounts_beside_another() {
    let incoming = TcpIncoming::bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let url = format!("http://{}", incoming.local_addr().unwrap());
    let router =
        tonic::transport::Server::builder().add_service(Neighbour).add_service(FlightService::new(runtime()));
    let mut serving = JoinSet::new();
    serving.spawn(router.serve_with_incoming(incoming));

    let client = Client::connect(&url).await.unwrap();
    let rows = client.call(Call::new("sum"), schema(), input([numbers(0..1 << 20)])).await;
    assert_eq!(values(&all(rows).await), [(0..1 << 20).sum::<i64>()]);

    let mut channel = tonic::transport::Endpoint::new(url.clone()).unwrap().connect().await.unwrap();
    std::future::poll_fn(|cx| tower_service::Service::poll_ready(&mut channel, cx)).await.unwrap();
    let request = http::Request::post(format!("{url}/example.Neighbour/Greet")).body(Body::empty()).unwrap();
    let response = tower_service::Service::call(&mut channel, request).await.unwrap();
    assert_eq!(Status::from_header_map(response.headers()).unwrap().code(), Code::AlreadyExists);
}
