//! The accept loop, which owns the task of each connection.

use std::future::poll_fn;
use std::io;
use std::pin::pin;
use std::task::{Context, Poll};
use std::time::Duration;

use futures::{Stream, StreamExt, stream};
use tokio::task::JoinSet;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

/// Out of file descriptors, asking again at once would spin.
const ACCEPT_BACKOFF: Duration = Duration::from_millis(100);

/// The connections of a listener, given its `poll_accept`. A failure is logged, and asked again.
pub fn accepted<S, Address>(
    poll_accept: impl FnMut(&mut Context<'_>) -> Poll<io::Result<(S, Address)>>,
) -> impl Stream<Item = S> {
    stream::unfold(poll_accept, |mut poll_accept| async move {
        loop {
            match poll_fn(&mut poll_accept).await {
                Ok((socket, _)) => return Some((socket, poll_accept)),
                Err(error) => tracing::warn!(%error, "could not accept a connection"),
            }
            sleep(ACCEPT_BACKOFF).await;
        }
    })
}

/// Serves each socket on a task, until `shutdown` completes, `sockets` ends, or none has been open for `idle_timeout`.
/// Then it drops `sockets`, cancels the tasks' token, and waits for them. Dropping this future aborts them.
pub async fn serve_each<S, F: Future<Output = io::Result<()>> + Send + 'static>(
    sockets: impl Stream<Item = S>,
    serve: impl Fn(S, CancellationToken) -> F,
    idle_timeout: Option<Duration>,
    shutdown: impl Future<Output = ()>,
) {
    let (mut sockets, mut shutdown) = (Box::pin(sockets), pin!(shutdown));
    let (draining, mut connections) = (CancellationToken::new(), JoinSet::new());
    let drain = draining.drop_guard_ref();
    loop {
        let may_idle = idle_timeout.is_some() && connections.is_empty();
        tokio::select! {
            biased;
            () = &mut shutdown => break,
            Some(ended) = connections.join_next() => {
                // Not a warning, because some clients hang up without reading after every error and cancel.
                if let Ok(Err(error)) = ended {
                    tracing::debug!(%error, "a connection broke");
                }
            }
            socket = sockets.next() => match socket {
                Some(socket) => drop(connections.spawn(serve(socket, draining.clone()))),
                None => break,
            },
            () = sleep(idle_timeout.unwrap_or_default()), if may_idle => break,
        }
    }
    drop((sockets, drain));
    while connections.join_next().await.is_some() {}
}
