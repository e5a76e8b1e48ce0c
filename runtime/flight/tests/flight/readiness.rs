//! The health service, while the functions' resources are being set up.

use std::sync::Arc;

use anabranch_core::{Call, Error, Function, Resource};
use futures::TryStreamExt;
use tokio::sync::Semaphore;
use tonic::transport::Channel;
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_check_response::ServingStatus::{NotServing, Serving};
use tonic_health::pb::health_client::HealthClient;

use crate::fixture::*;

/// A server whose set-up waits for a permit of `gate`, and fails if that is closed.
async fn gated(gate: &Arc<Semaphore>) -> (Server, HealthClient<Channel>) {
    let gate = gate.clone();
    let offset =
        Resource::new("the offset", async move || gate.acquire().await.map(|_| 100).map_err(Error::failed));
    let used = offset.clone();
    let server =
        Server::of([Function::from_fn("add", ["n"], move |n: i64| n + *used).with_resource(&offset)]).await;
    let channel =
        Channel::from_shared(format!("http://{}", server.address)).unwrap().connect().await.unwrap();
    (server, HealthClient::new(channel))
}

#[tokio::test]
async fn it_serves_from_the_end_of_the_set_up_and_an_early_call_waits() {
    let gate = Arc::new(Semaphore::new(0));
    let (server, mut health) = gated(&gate).await;
    let (client, request) = (server.client().await, HealthCheckRequest::default);
    let mut watch = health.watch(request()).await.unwrap().into_inner().map_ok(|reply| reply.status());
    assert_eq!(watch.try_next().await.unwrap(), Some(NotServing));

    let early = async { all(client.call(Call::new("add"), schema(), input([numbers([1])])).await).await };
    let open_the_gate = async {
        until(|| server.runtime.activity().substreams == 1).await;
        assert_eq!(health.check(request()).await.unwrap().get_ref().status(), NotServing);
        gate.add_permits(1);
    };
    assert_eq!(values(&tokio::join!(early, open_the_gate).0), [101]);
    assert_eq!(soon(watch.try_next()).await.unwrap(), Some(Serving));
    assert_eq!(health.check(request()).await.unwrap().get_ref().status(), Serving);
    server.shutdown.cancel();
    assert_eq!(soon(watch.try_collect::<Vec<_>>()).await.unwrap(), [NotServing]);
}

#[tokio::test]
async fn after_a_failed_set_up_it_does_not_serve_and_a_watcher_does_not_hold_the_drain() {
    let gate = Arc::new(Semaphore::new(0));
    gate.close();
    let (mut server, mut health) = gated(&gate).await;
    let error = failure(server.client().await.call(Call::new("add"), schema(), input([])).await).await;
    assert_eq!(error.reason(), "setup_failed");

    let watch = health.watch(HealthCheckRequest::default()).await.unwrap().into_inner();
    server.shutdown.cancel();
    assert_eq!(
        soon(watch.map_ok(|reply| reply.status()).try_collect::<Vec<_>>()).await.unwrap(),
        [NotServing]
    );
    soon(server.serving.join_next()).await.unwrap().unwrap().unwrap();
}
