//! Lets a front end say where the actors run that its connection starts.

use std::sync::Arc;

use futures::future::BoxFuture;

tokio::task_local! {
    static CURRENT: Arc<dyn Executor>;
}

/// Runs tasks in place of tokio.
pub trait Executor: Send + Sync {
    /// Starts a task.
    fn spawn(self: Arc<Self>, task: BoxFuture<'static, ()>);

    /// Gets its other tasks moving if one has held them up since this was last called, and says whether one has.
    fn relieve_if_stuck(self: Arc<Self>) -> bool;
}

/// Makes `executor` take the actors that `task` starts, and what else it [spawns nearby](spawn_nearby).
pub fn on_executor<F: Future>(executor: Arc<dyn Executor>, task: F) -> impl Future<Output = F::Output> {
    CURRENT.scope(executor, task)
}

/// Starts a task on the caller's [executor](on_executor), or else on tokio.
#[expect(clippy::disallowed_methods, reason = "the caller tracks the task")]
pub fn spawn_nearby(task: impl Future<Output = ()> + Send + 'static) {
    match CURRENT.try_with(Arc::clone) {
        Ok(executor) => executor.spawn(Box::pin(task)),
        Err(_) => drop(tokio::spawn(task)),
    }
}
