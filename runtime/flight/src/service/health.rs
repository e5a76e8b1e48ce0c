//! gRPC's health service. tonic's own never ends a watch, so one watcher would hold up every drain.

use std::time::Duration;

use anabranch_core::Runtime;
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

/// How soon a watch asks again after a set-up has failed.
const SET_UP_PAUSE: Duration = Duration::from_secs(1);

pub(super) fn service(runtime: Runtime, draining: CancellationToken) -> HealthServer<Readiness> {
    HealthServer::new(Readiness { runtime, draining }).max_decoding_message_size(MAX_REQUEST_BYTES)
}

/// It serves from the end of the set-up, which asking starts, until the drain.
#[derive(Clone)]
pub(super) struct Readiness {
    runtime: Runtime,
    draining: CancellationToken,
}

impl Readiness {
    fn status(&self, request: &HealthCheckRequest) -> ServingStatus {
        let is_set_up = || matches!(self.runtime.set_up().now_or_never(), Some(Ok(())));
        match request.service.as_str() {
            "" | SERVICE if !self.draining.is_cancelled() && is_set_up() => ServingStatus::Serving,
            "" | SERVICE => ServingStatus::NotServing,
            _ => ServingStatus::ServiceUnknown,
        }
    }

    /// The status after `now`, unless the drain leaves none.
    async fn next(&self, now: ServingStatus) -> Option<ServingStatus> {
        let set_up = async {
            while self.runtime.set_up().await.is_err() {
                tokio::time::sleep(SET_UP_PAUSE).await;
            }
        };
        if now == ServingStatus::NotServing {
            return self.draining.run_until_cancelled(set_up).await.map(|()| ServingStatus::Serving);
        }
        self.draining.cancelled().await;
        (now == ServingStatus::Serving).then_some(ServingStatus::NotServing)
    }
}

#[tonic::async_trait]
impl Health for Readiness {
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
        let later = stream::unfold((self.clone(), now), async |(readiness, now)| {
            readiness.next(now).await.map(|next| (next, (readiness, next)))
        });
        let statuses = stream::iter([now]).chain(later);
        Ok(Response::new(statuses.map(|status| Ok(HealthCheckResponse { status: status.into() })).boxed()))
    }
}

/// A probe has no token, so its connection stays a stranger.
fn extend_stay(request: &Request<HealthCheckRequest>, patience: Duration) {
    request.extensions().get().inspect(|peer| stranger(peer).extend(patience));
}
