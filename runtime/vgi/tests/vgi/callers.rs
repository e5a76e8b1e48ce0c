//! Checks of the caller that take a while, and what each caller may call.

use std::future::pending;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anabranch_core::{Error, ErrorKind, Function, Result, Runtime};
use anabranch_vgi::VgiService;
use anabranch_vgi::axum::http::{StatusCode, header};

use crate::client::{Response, post_with, talk};
use crate::fixture::runtime;
use crate::wire::*;

/// The header is the name.
async fn slow_check(header: Option<String>) -> Result<String> {
    tokio::time::sleep(Duration::from_secs(1)).await;
    match header {
        Some(name) if name == "hang" => pending().await,
        Some(name) => Ok(name),
        None => Err(Error::new(ErrorKind::Unauthenticated, "unauthenticated", "no token")),
    }
}

fn guarded(rule: impl Fn(&str, &Function) -> bool + Send + Sync + 'static) -> VgiService {
    let runtime =
        Runtime::builder().functions(runtime([]).functions().cloned()).permit(rule).build().unwrap();
    VgiService::builder(runtime).authenticate_async(slow_check).build().unwrap()
}

async fn post_as(service: &VgiService, principal: &str, route: &str, body: Vec<u8>) -> Response {
    post_with(service, &format!("/vgi.v2/{route}"), Some((header::AUTHORIZATION, principal)), body).await
}

/// The route and the body of each request that names a function.
fn openings() -> Vec<(&'static str, Vec<u8>)> {
    let fed = |name| bind(name, Some(&numbers([])));
    let (scan, phase) = (bind("late", None), |name: &str| [("phase", cell(name))]);
    let cardinality = [("bind_call", nested(&batch(&scan)))];
    vec![
        ("bind", request("bind", &scan)),
        ("table_function_cardinality", request("table_function_cardinality", &cardinality)),
        ("aggregate_bind", request("aggregate_bind", &fed("sum"))),
        ("init/init", init(&scan, &[])),
        ("init/init", init(&fed("explode"), &phase("INPUT"))),
        ("init/init", init(&fed("partial_sum"), &phase("INPUT"))),
        ("init/init", init(&fed("sum_columns"), &phase("TABLE_BUFFERING"))),
    ]
}

#[tokio::test(start_paused = true)]
async fn an_async_check_can_refuse_or_take_too_long() {
    let (service, body) = (guarded(|_, _| true), || request("bind", &bind("late", None)));
    let refused = post_with(&service, "/vgi.v2/bind", None, body()).await;
    assert_eq!(refused.status, StatusCode::UNAUTHORIZED);
    refused.read.assert_fails("no token");
    post_as(&service, "hang", "bind", body()).await.read.assert_fails("authentication_timeout");
}

#[tokio::test(start_paused = true)]
async fn every_opening_asks_the_rule_on_either_transport() {
    let service = guarded(|principal, _| principal == "ada");
    for (route, body) in openings() {
        post_as(&service, "ada", route, body.clone()).await.read.ok();
        post_as(&service, "bo", route, body.clone()).await.read.assert_fails("\"bo\" may not call");
        let turns = if route == "init/init" { ticks(1) } else { Vec::new() };
        talk(&service, &[body, turns]).await.assert_fails("\"\" may not call");
    }
}

#[tokio::test(start_paused = true)]
async fn a_cursor_serves_only_its_principal_and_only_while_that_is_permitted() {
    const TOKENS: [&str; 2] = ["vgi_rpc.call_state#b64", "vgi_rpc.stream_state#b64"];
    let is_allowed = Arc::new(AtomicBool::new(true));
    let rule = is_allowed.clone();
    let service = guarded(move |_, _| rule.load(Ordering::SeqCst));
    let opening = init(&bind("explode", Some(&numbers([]))), &[("phase", cell("INPUT"))]);
    let start = post_as(&service, "ada", "init/init", opening).await;
    let turn = stream(&[numbers([2])], &TOKENS.map(|key| (key, start.read.key(key).unwrap())));
    let turn_as = async |principal| post_as(&service, principal, "init/exchange", turn.clone()).await.read;

    assert_eq!(turn_as("ada").await.ok().batches[0].num_rows(), 2);
    turn_as("bo").await.assert_fails("invalid_cursor");
    is_allowed.store(false, Ordering::SeqCst);
    turn_as("ada").await.assert_fails("permission_denied");
}
