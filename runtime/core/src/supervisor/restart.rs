//! The one restart loop. Binds, plans, handler calls and finalizes all go through it.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use bytes::Bytes;
use parking_lot::Mutex;

use crate::call::Secrets;
use crate::error::Phase;
use crate::function::BindNotes;
use crate::handler::Binding;
use crate::invocation::Invocation;
use crate::{Error, Function, Limits, Result};

/// What can be tried again. Each try undoes whatever the one before it left behind.
pub(crate) trait Work<T> {
    fn try_once(&mut self) -> impl Future<Output = Result<T>> + Send;

    fn note_restart(&mut self, _: &Error) {}
}

impl<T, C: FnMut() -> F, F: Future<Output = Result<T>> + Send> Work<T> for C {
    fn try_once(&mut self) -> impl Future<Output = Result<T>> + Send {
        self()
    }
}

/// Does `work` again after each panic or transient error, as often as the function and the limits allow.
pub(crate) async fn with_restarts<T>(
    invocation: &Invocation,
    function: &Function,
    mut work: impl Work<T>,
) -> Result<T> {
    match work.try_once().await {
        Err(error) => restart(invocation, function, work, error).await,
        done => done,
    }
}

/// The same, once the first try has failed with `error`.
pub(super) async fn restart<T>(
    invocation: &Invocation,
    function: &Function,
    mut work: impl Work<T>,
    mut error: Error,
) -> Result<T> {
    let Limits { max_restarts, restart_backoff, .. } = *invocation.limits();
    let mut restarts = 0;
    while error.is_restartable() {
        error = error.restartable(false);
        if !function.restarts {
            break;
        }
        if restarts >= max_restarts {
            return Err(error.reworded(|why| format!("{why} (gave up after max_restarts = {max_restarts})")));
        }
        invocation.meters().restarts.increment(1);
        work.note_restart(&error);
        tracing::warn!(%error, "restarting from the last snapshot");
        Box::pin(tokio::time::sleep(restart_backoff.saturating_mul(1 << restarts.min(10)))).await;
        restarts += 1;
        error = match work.try_once().await {
            Err(error) => error,
            done => return done,
        };
    }
    Err(error)
}

pub(crate) async fn bind(
    invocation: &Invocation,
    input_schema: Option<&SchemaRef>,
    secrets: &Secrets,
    substream: Option<u64>,
) -> Result<Arc<Binding>> {
    bind_noting(invocation, input_schema, secrets, substream, &Arc::default()).await
}

pub(crate) async fn bind_noting(
    invocation: &Invocation,
    input_schema: Option<&SchemaRef>,
    secrets: &Secrets,
    substream: Option<u64>,
    notes: &Arc<Mutex<BindNotes>>,
) -> Result<Arc<Binding>> {
    if invocation.entry.resources().next().is_some() {
        Box::pin(invocation.set_up())
            .await
            .map_err(|error| invocation.locate(error, substream, Phase::Bind))?;
    }
    let bind = || async {
        let bound = Binding::new(invocation, input_schema, secrets, notes.clone()).await;
        bound.map_err(|error| invocation.locate(error, substream, Phase::Bind))
    };
    with_restarts(invocation, invocation.function(), bind).await.map(Arc::new)
}

/// The pieces of a scan.
pub(crate) async fn plan(invocation: &Invocation, secrets: &Secrets) -> Result<Vec<Bytes>> {
    let binding = bind(invocation, None, secrets, None).await?;
    let plan = || async {
        binding.plan(invocation).await.map_err(|error| invocation.locate(error, None, Phase::Plan))
    };
    with_restarts(invocation, invocation.function(), plan).await
}
