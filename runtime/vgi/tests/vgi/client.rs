//! Carries requests to a service, on a byte stream or through its HTTP routes.

use std::future::pending;
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};

use anabranch_vgi::VgiService;
use anabranch_vgi::axum::body::{Body, to_bytes};
use anabranch_vgi::axum::http::{HeaderName, Request, StatusCode, header};
use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::Int64Type;
use tokio::io::AsyncWrite;
use tower_service::Service;

use crate::wire::*;

/// The writes of a connection on which the client sent these bytes, and then closed.
pub async fn writes(service: &VgiService, sent: &[u8]) -> Vec<Vec<u8>> {
    let mut writes = Writes(Vec::new());
    // A client that leaves in mid-stream is an error here.
    let _ = service.serve_connection(tokio::io::join(sent, &mut writes), pending()).await;
    writes.0
}

pub async fn talk(service: &VgiService, sent: &[Vec<u8>]) -> Read {
    Read::of(&writes(service, &sent.concat()).await.concat())
}

struct Writes(Vec<Vec<u8>>);

impl AsyncWrite for Writes {
    fn poll_write(mut self: Pin<&mut Self>, _: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.0.push(bytes.to_vec());
        Poll::Ready(Ok(bytes.len()))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}

pub struct Response {
    pub status: StatusCode,
    pub cookie: Option<String>,
    pub read: Read,
}

pub async fn post(service: &VgiService, path: &str, cookie: Option<&str>, body: Vec<u8>) -> Response {
    post_with(service, path, cookie.map(|cookie| (header::COOKIE, cookie)), body).await
}

pub async fn post_with(
    service: &VgiService,
    path: &str,
    extra: Option<(HeaderName, &str)>,
    body: Vec<u8>,
) -> Response {
    let request = Request::post(path).header(header::CONTENT_TYPE, "application/vnd.apache.arrow.stream");
    let request = extra.into_iter().fold(request, |request, (name, value)| request.header(name, value));
    let (head, body) =
        service.router().call(request.body(Body::from(body)).unwrap()).await.unwrap().into_parts();
    Response {
        status: head.status,
        cookie: head.headers.get(header::SET_COOKIE).map(|cookie| cookie.to_str().unwrap().to_owned()),
        read: Read::of(&to_bytes(body, usize::MAX).await.unwrap()),
    }
}

/// A bound `sum`, whose calls each take a connection of their own.
pub struct Sum {
    pub service: VgiService,
    execution: (&'static str, ArrayRef),
}

impl Sum {
    pub async fn bind(service: VgiService) -> Self {
        let bound = talk(&service, &[request("aggregate_bind", &bind("sum", Some(&numbers([]))))]).await;
        Self { service, execution: ("execution_id", bound.record()["execution_id"].clone()) }
    }

    /// Each row is a group and a value.
    pub fn update_request(&self, rows: &[(i64, i64)]) -> Vec<u8> {
        let (groups, values): (Vec<_>, Vec<_>) = rows.iter().copied().unzip();
        let input = batch(&[("__vgi_group_id", ints(groups)), ("col_0", ints(values))]);
        request("aggregate_update", &[self.execution.clone(), ("input_batch", nested(&input))])
    }

    pub fn combine_request(&self, source: i64, target: i64) -> Vec<u8> {
        let pairs = batch(&[("source_group_id", ints([source])), ("target_group_id", ints([target]))]);
        request("aggregate_combine", &[self.execution.clone(), ("merge_batch", nested(&pairs))])
    }

    pub fn finalize_request(&self, groups: &[i64]) -> Vec<u8> {
        let groups = batch(&[("group_id", ints(groups.iter().copied()))]);
        request("aggregate_finalize", &[self.execution.clone(), ("group_ids_batch", nested(&groups))])
    }

    pub async fn update(&self, rows: &[(i64, i64)]) -> Read {
        talk(&self.service, &[self.update_request(rows)]).await
    }

    pub async fn finalize(&self, groups: &[i64]) -> Read {
        talk(&self.service, &[self.finalize_request(groups)]).await
    }

    pub async fn values(&self, groups: &[i64]) -> Vec<Option<i64>> {
        let result = unnest(&self.finalize(groups).await.record(), "result_batch");
        result.column(0).as_primitive::<Int64Type>().iter().collect()
    }

    pub async fn destruct(&self) {
        let destructor = request("aggregate_destructor", std::slice::from_ref(&self.execution));
        talk(&self.service, &[destructor]).await.ok();
    }
}
