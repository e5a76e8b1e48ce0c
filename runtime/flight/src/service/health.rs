//! gRPC's health service. tonic's own never ends a watch, so one watcher would hold up every drain.

use std::time::Duration;

use anabranch_net::{PATIENCE, stranger};
use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt};
use tokio_util::sync::CancellationToken;
use tonic::{Request, Response, Status};
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::health_server::{Health, HealthServer};
use tonic_health::pb::{HealthCheckRequest, HealthCheckResponse};

use crate::wire::SERVICE;

/// It needs no token, so it reads no more than a service's name takes.
const MAX_REQUEST_BYTES: usize = 1024;

pub(super) fn service(draining: CancellationToken) -> HealthServer<UntilDraining> {
    HealthServer::new(UntilDraining(draining)).max_decoding_message_size(MAX_REQUEST_BYTES)
}

pub(super) struct UntilDraining(CancellationToken);

impl UntilDraining {
    fn status(&self, request: &HealthCheckRequest) -> ServingStatus {
        match request.service.as_str() {
            "" | SERVICE if self.0.is_cancelled() => ServingStatus::NotServing,
            "" | SERVICE => ServingStatus::Serving,
            _ => ServingStatus::ServiceUnknown,
        }
    }
}

#[tonic::async_trait]
impl Health for UntilDraining {
    type WatchStream = BoxStream<'static, Result<HealthCheckResponse, Status>>;

    async fn check(
        &self,
        request: Request<HealthCheckRequest>,
    ) -> Result<Response<HealthCheckResponse>, Status> {
        extend_stay(&request, PATIENCE);
        match self.status(request.get_ref()) {
            ServingStatus::ServiceUnknown => Err(Status::not_found(format!("the only service is {SERVICE}"))),
            status => Ok(Response::new(HealthCheckResponse { status: status.into() })),
        }
    }

    async fn watch(
        &self,
        request: Request<HealthCheckRequest>,
    ) -> Result<Response<Self::WatchStream>, Status> {
        extend_stay(&request, Duration::MAX);
        let now = self.status(request.get_ref());
        let last = (now == ServingStatus::Serving).then_some(ServingStatus::NotServing);
        let at_drain = self.0.clone().cancelled_owned().map(move |()| stream::iter(last)).flatten_stream();
        let statuses = stream::iter([now]).chain(at_drain);
        Ok(Response::new(statuses.map(|status| Ok(HealthCheckResponse { status: status.into() })).boxed()))
    }
}

/// A probe has no token, so its connection stays a stranger.
fn extend_stay(request: &Request<HealthCheckRequest>, patience: Duration) {
    request.extensions().get().inspect(|peer| stranger(peer).extend(patience));
}
