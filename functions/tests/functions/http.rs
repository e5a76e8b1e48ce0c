//! `http_fetch` and `http_paginate`, against a server of the test's own on loopback.

use std::sync::{Arc, Mutex};

use anabranch_core::arrow::array::{RecordBatch, StringArray};
use anabranch_core::testing::Check;
use anabranch_core::{Call, Result, Secret, Value};
use anabranch_functions::Access;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

use crate::support::*;

#[derive(Clone, Default)]
struct Request {
    method: String,
    target: String,
    authorization: String,
    body: String,
    /// How many requests for the same target came before it.
    repeats: usize,
}

/// A status, lines of headers, and a body.
type Response = (u16, String, String);

fn ok(body: impl Into<String>) -> Response {
    (200, String::new(), body.into())
}

fn status(status: u16) -> Response {
    (status, String::new(), "no".to_owned())
}

struct Api {
    origin: String,
    access: Access,
    requests: Arc<Mutex<Vec<Request>>>,
    _server: JoinSet<()>,
}

impl Api {
    async fn start(answer: fn(&Request) -> Response) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let host = listener.local_addr().unwrap().to_string();
        let requests = Arc::new(Mutex::new(Vec::<Request>::new()));
        let (seen, mut server) = (requests.clone(), JoinSet::new());
        server.spawn(async move {
            loop {
                let mut connection = BufReader::new(listener.accept().await.unwrap().0);
                let mut request = read_request(&mut connection).await;
                request.repeats =
                    seen.lock().unwrap().iter().filter(|old| old.target == request.target).count();
                let (status, headers, body) = answer(&request);
                seen.lock().unwrap().push(request);
                let head =
                    format!("HTTP/1.1 {status} X\r\nConnection: close\r\nContent-Length: {}\r\n", body.len());
                connection.write_all(format!("{head}{headers}\r\n{body}").as_bytes()).await.unwrap();
            }
        });
        let access = Access::default().with_host(&host).unwrap();
        Self { origin: format!("http://{host}"), access, requests, _server: server }
    }

    fn urls(&self, targets: &[&str]) -> Column {
        column(
            "url",
            StringArray::from_iter_values(targets.iter().map(|target| format!("{}{target}", self.origin))),
        )
    }

    async fn run(&self, call: Call, targets: &[&str]) -> Result<Vec<String>> {
        Ok(rows(&fan_out(&self.access, call, &table([self.urls(targets)]), 1).await?))
    }

    async fn checked(&self, call: Call, input: &RecordBatch) -> Vec<String> {
        let function =
            anabranch_functions::http(&self.access).into_iter().find(|found| found.name() == call.function());
        let check = Check::new(function.unwrap()).call(|_| call).batch_sizes([2]).substreams([1, 3]);
        rows(&check.run(input).await.unwrap())
    }

    fn requests(&self) -> usize {
        self.requests.lock().unwrap().len()
    }
}

async fn read_request(connection: &mut BufReader<TcpStream>) -> Request {
    let (mut request, mut length, mut lines) = (Request::default(), 0, (&mut *connection).lines());
    while let Some(line) = lines.next_line().await.unwrap().filter(|line| !line.is_empty()) {
        match line.split_once(' ').unwrap() {
            ("content-length:", value) => length = value.parse().unwrap(),
            ("authorization:", value) => request.authorization = value.to_owned(),
            (method, rest) if request.method.is_empty() => {
                (request.method, request.target) = (method.to_owned(), rest.replace(" HTTP/1.1", ""));
            }
            _ => {}
        }
    }
    connection.take(length).read_to_string(&mut request.body).await.unwrap();
    request
}

fn fetch() -> Call {
    Call::new("http_fetch")
}

fn paginate() -> Call {
    Call::new("http_paginate")
}

#[tokio::test]
async fn each_row_gets_its_own_response_and_a_failure_stops_no_other() {
    let api = Api::start(|request| match &*request.target {
        "/gone" => status(404),
        "/moved" => (302, "Location: /b\r\n".to_owned(), String::new()),
        target => ok(target),
    });
    let api = api.await;
    assert_eq!(
        api.checked(fetch(), &table([api.urls(&["/a", "/gone", "/moved", "/c?d=e"])])).await,
        ["200 | /a | NULL", "404 | no | HTTP 404 Not Found", "200 | /b | NULL", "200 | /c?d=e | NULL"]
    );
    let no_url = table([column("url", StringArray::new_null(1))]);
    assert_eq!(api.checked(fetch(), &no_url).await, ["NULL | NULL | NULL"]);
}

#[tokio::test]
async fn a_row_sends_its_own_body_or_else_the_calls() {
    let api = Api::start(|request| ok(format!("{} {}", request.method, request.body))).await;
    let input = table([api.urls(&["/", "/"]), column("body", StringArray::from(vec![Some("own"), None]))]);
    let found = api.checked(fetch().arg("method", "PUT").arg("body", "shared"), &input).await;
    assert_eq!(found, ["200 | PUT own | NULL", "200 | PUT shared | NULL"]);
}

#[tokio::test]
async fn a_request_is_repeated_only_if_that_is_safe() {
    let api = Api::start(|request| if request.repeats == 0 { status(503) } else { ok("yes") }).await;
    let post = || fetch().arg("method", "POST");
    assert_eq!(api.run(fetch(), &["/get"]).await.unwrap(), ["200 | yes | NULL"]);
    assert_eq!(api.run(post().arg("idempotent", true), &["/safe"]).await.unwrap(), ["200 | yes | NULL"]);
    assert_eq!(api.requests(), 4);
    for (call, target) in [(post(), "/post"), (fetch().arg("retries", 0), "/once")] {
        assert!(api.run(call, &[target]).await.unwrap()[0].starts_with("503 | no | HTTP 503"));
    }
    assert_eq!(api.requests(), 6);
}

#[tokio::test]
async fn a_secret_goes_only_within_its_scope() {
    let api = Api::start(|request| ok(format!("<{}>", request.authorization))).await;
    let secret =
        Secret::new("shop", "http").with_scope(format!("{}/in/", api.origin)).with_value("bearer_token", "t");
    let found = api.run(fetch().secret(secret), &["/in/a", "/out"]).await.unwrap();
    assert_eq!(found, ["200 | <Bearer t> | NULL", "200 | <> | NULL"]);
}

#[tokio::test]
async fn a_header_is_sent_as_what_its_value_means() {
    let api = Api::start(|request| ok(&request.authorization)).await;
    for (value, text) in [(bool8("authorization", &[1]), "true"), (hugeint("authorization", &[-5]), "-5")] {
        let [_, (_, headers), ..] = nestings(value);
        let call = fetch().arg("headers", Value::from_array(headers).unwrap());
        assert_eq!(api.run(call, &["/"]).await.unwrap(), [format!("200 | {text} | NULL")]);
    }
}

#[tokio::test]
async fn a_host_that_is_not_allowed_is_never_called() {
    let (allowed, other) = (Api::start(|_| ok("")).await, Api::start(|_| ok("")).await);
    let input = table([other.urls(&["/"])]);
    assert!(rows(&fan_out(&allowed.access, fetch(), &input, 1).await.unwrap())[0].contains("--allow-host"));
    assert_refused(fan_out(&Access::default(), fetch(), &input, 1).await, "--allow-host");
    assert_eq!(other.requests(), 0);
}

#[tokio::test]
async fn pages_are_followed_by_link_or_by_cursor() {
    let api = Api::start(|request| match &*request.target {
        "/linked" => (200, "Link: </linked?page=2>; rel=\"next\"\r\n".to_owned(), "[1, 2]".to_owned()),
        "/linked?page=2" => ok(r#"[{"a":3}]"#),
        "/empty" => ok("[]"),
        "/cursor" => ok(r#"{"data": ["x"], "next": "k"}"#),
        "/cursor?after=k" => ok(r#"{"data": ["y"], "next": null}"#),
        _ => status(404),
    });
    let api = api.await;
    let found = api.checked(paginate(), &table([api.urls(&["/linked", "/empty", "/linked?page=2"])])).await;
    assert_eq!(found, ["1 | 1", "1 | 2", r#"2 | {"a":3}"#, r#"1 | {"a":3}"#]);
    let by_cursor = paginate().arg("items", "/data").arg("cursor", "/next").arg("cursor_param", "after");
    assert_eq!(api.checked(by_cursor, &table([api.urls(&["/cursor"])])).await, [r#"1 | "x""#, r#"2 | "y""#]);
}

#[tokio::test]
async fn a_walk_that_cannot_be_finished_fails_the_call() {
    let api = Api::start(|request| match &*request.target {
        "/" => (200, "Link: </gone>; rel=\"next\"\r\n".to_owned(), "[1]".to_owned()),
        _ => status(404),
    });
    let api = api.await;
    assert_refused(api.run(paginate(), &["/"]).await, "HTTP 404");
    assert_refused(api.run(paginate().arg("max_pages", 1), &["/"]).await, "more pages than max_pages");
}
