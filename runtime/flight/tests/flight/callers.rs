//! Checks of the caller that take a while, and what each caller may call.

use std::future::pending;
use std::time::Duration;

use anabranch_core::{Call, Error, ErrorKind, Function, Result, Runtime};
use anabranch_flight::{Client, FlightService};
use arrow_flight::{Criteria, FlightClient};
use futures::{StreamExt, TryStreamExt};
use http::{Request, header};
use http_body_util::BodyExt;
use serde_json::json;
use tonic::body::Body;
use tonic::{Code, Status};
use tower_service::Service;

use crate::fixture::*;

/// The token is the name. It never answers at once, so the response's headers leave before it does.
async fn slow_check(header: Option<String>) -> Result<String> {
    tokio::time::sleep(Duration::from_millis(1)).await;
    match header.as_deref().and_then(|header| header.strip_prefix("Bearer ")) {
        Some("hang") => pending().await,
        Some("panic") => std::panic::resume_unwind(Box::new("hunter2")),
        Some(name) => Ok(name.to_owned()),
        None => Err(Error::new(ErrorKind::Unauthenticated, "unauthenticated", "no token")),
    }
}

/// Only `ada` may call anything but `twice`.
async fn guarded() -> Server {
    let functions = [
        anabranch_functions::sequence(),
        anabranch_functions::sum_columns(),
        Function::from_fn("salary", ["n"], |n: i64| n + 1),
        Function::from_fn("twice", ["n"], |n: i64| 2 * n),
    ];
    let builder = Runtime::builder().functions(functions);
    let runtime = builder.permit(|who, function| who == "ada" || function.name() == "twice").build().unwrap();
    Server::listen(runtime, "127.0.0.1:0".parse().unwrap(), |it| it.authenticate_async(slow_check)).await
}

async fn client_of(server: &Server, token: &str) -> Client {
    Client::builder().token(token).connect(format!("grpc://{}", server.address)).await.unwrap()
}

#[tokio::test]
async fn an_async_check_names_the_principal_or_refuses() {
    let server = guarded().await;
    assert_refused(
        server.stock().await.get("{}").await,
        Code::Unauthenticated,
        "unauthenticated",
        "no token",
    );
    let ada = client_of(&server, "ada").await;
    let partitions = (0..4).map(|_| input([numbers(0..100_000)]));
    let total = all(ada.fan_out(Call::new("sum_columns"), schema(), partitions).await).await;
    assert_eq!(values(&total), [4 * (0..100_000).sum::<i64>()]);

    let id = ada.open(Call::new("sum_columns")).await.unwrap().id();
    let theirs = client_of(&server, "bo").await.execution(id).status().await;
    assert_eq!(theirs.unwrap_err().reason(), "unknown_execution");
}

#[tokio::test(start_paused = true)]
async fn a_check_that_hangs_or_panics_is_an_error() {
    let mut service = FlightService::new(runtime()).authenticate_async(slow_check);
    let cases = [
        ("hang", Code::Unavailable, "authentication_timeout"),
        ("panic", Code::Internal, "handler_panicked"),
    ];
    for (token, code, reason) in cases {
        let request = Request::post("/arrow.flight.protocol.FlightService/ListActions");
        let request = request.header(header::AUTHORIZATION, format!("Bearer {token}")).body(Body::empty());
        let body = service.call(request.unwrap()).await.unwrap().into_body().collect().await.unwrap();
        let status = Status::from_header_map(body.trailers().unwrap()).unwrap();
        assert!(!status.message().contains("hunter2"));
        assert_refused(Err::<(), _>(status), code, reason, "the check of the caller");
    }
}

#[tokio::test]
async fn every_method_refuses_a_function_that_is_not_permitted() {
    let server = guarded().await;
    let scan = || Call::new("sequence").positional(3);
    let described = || command(json!({"call": {"function": "sequence", "arguments": {"count": 3}}}));
    for principal in ["ada", "bo"] {
        let client = client_of(&server, principal).await;
        let mut stock = FlightClient::new_from_inner(server.stock().await.0);
        stock.add_header("authorization", &format!("Bearer {principal}")).unwrap();
        let ours = [
            client.call(Call::new("salary"), schema(), input([numbers([1])])).await.map(drop),
            client.fan_out(Call::new("sum_columns"), schema(), [input([numbers([1])])]).await.map(drop),
            client.scan(scan(), 1).await.map(drop),
            client.scan(scan(), 2).await.map(drop),
            client.exchange_scan(scan(), futures::stream::pending()).await.map(drop),
            client.open(scan()).await.map(drop),
        ];
        let named = Criteria { expression: json!({"function": "salary"}).to_string().into() };
        let theirs = [
            stock.get_schema(described()).await.map(drop),
            stock.get_flight_info(described()).await.map(drop),
            stock.get_flight_info(path("salary")).await.map(drop),
            async { stock.list_flights(named.expression).await?.next().await.unwrap().map(drop) }.await,
        ];
        let ours = ours.map(|outcome| outcome.map_err(|error| error.to_string()));
        let theirs = theirs.map(|outcome| outcome.map_err(|error| Status::from(error).message().to_owned()));
        for (number, outcome) in ours.into_iter().chain(theirs).enumerate() {
            let reason = outcome.as_ref().err().and_then(|error| error.split(':').next());
            assert_eq!(reason, (principal == "bo").then_some("permission_denied"), "{number}: {outcome:?}");
        }
    }
}

#[tokio::test]
async fn a_ticket_is_of_no_use_to_another_principal() {
    let server = guarded().await;
    let mut stock = FlightClient::new_from_inner(server.stock().await.0);
    stock.add_header("authorization", "Bearer ada").unwrap();
    let scan = command(json!({"call": {"function": "sequence", "arguments": {"count": 3}}}));
    let ticket = stock.get_flight_info(scan).await.unwrap().endpoint.remove(0).ticket.unwrap();
    let mut read_as = async |principal: &str| {
        stock.add_header("authorization", &format!("Bearer {principal}")).unwrap();
        let batches = async { stock.do_get(ticket.clone()).await?.try_collect::<Vec<_>>().await };
        batches.await.map_err(Status::from)
    };
    assert_refused(read_as("bo").await, Code::NotFound, "unknown_execution", "");
    assert_eq!(values(&read_as("ada").await.unwrap()), [0, 1, 2]);
}

#[tokio::test]
async fn a_listing_and_a_suggestion_name_only_what_is_permitted() {
    let server = guarded().await;
    for (principal, names) in
        [("ada", &["salary", "sequence", "sum_columns", "twice"][..]), ("bo", &["twice"])]
    {
        let client = client_of(&server, principal).await;
        assert_eq!(Vec::from_iter(client.functions().await.unwrap().into_iter().map(|it| it.name)), names);
        let error = failure(client.call(Call::new("salarx"), schema(), input([])).await).await;
        assert_eq!(
            (error.reason(), error.message().contains("`salary`")),
            ("unknown_function", principal == "ada")
        );
    }
}
