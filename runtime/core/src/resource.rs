//! What functions need before their first call, such as a pool of connections: its set-up, and its shutdown.

use std::fmt;
use std::ops::Deref;
use std::panic::AssertUnwindSafe;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures::future::{BoxFuture, Shared, try_join_all};
use futures::{FutureExt, TryFutureExt};
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::task::AbortHandle;
use tokio::time::{Instant, timeout};
use tokio_util::task::AbortOnDropHandle;

use crate::{Error, ErrorKind, Result};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(1800);

/// For so long a failed set-up answers for itself, so that many callers do not become many tries.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(1);

/// A value that is made once, asynchronously, before the first call of any function that
/// [declares](crate::Function::with_resource) it. It derefs to that value, and clones share it.
///
/// The set-up runs on a task of its own, so it goes on when a caller gives up, and counts against no call's deadline.
/// If it fails, so do the calls that wait for it, with `setup_failed`, and a later call tries again. It must not block
/// its thread: load a model inside `spawn_blocking`.
///
/// ```
/// # use anabranch_core as anabranch;
/// use anabranch::{Function, Resource};
///
/// let words = Resource::new("the word list", async || tokio::fs::read_to_string("words.txt").await);
/// let list = words.clone();
/// let is_word = Function::from_fn("is_word", ["text"], move |text: &str| list.lines().any(|word| word == text))
///     .with_resource(&words);
/// ```
pub struct Resource<T> {
    value: Arc<OnceLock<T>>,
    life: Arc<Life>,
}

impl<T: Send + Sync + 'static> Resource<T> {
    /// Nothing is set up yet. `name` is for messages.
    pub fn new<F, E>(
        name: impl Into<String>,
        set_up: impl FnOnce() -> F + Clone + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<T, E>> + Send + 'static,
        E: Into<Box<dyn std::error::Error + Send + Sync>>,
    {
        let value = Arc::new(OnceLock::new());
        let slot = value.clone();
        let set_up = Box::new(move || {
            let (set_up, slot) = (set_up.clone(), slot.clone());
            async move { set_up().await.map(|made| drop(slot.set(made))).map_err(|error| error.into().into()) }
                .boxed()
        });
        let state = State { timeout: DEFAULT_TIMEOUT, ..State::default() };
        Self { value, life: Arc::new(Life { name: name.into(), set_up, state: Mutex::new(state) }) }
    }

    /// Replaces how long one try at the set-up may take, which is 30 minutes.
    #[must_use]
    pub fn with_timeout(self, timeout: Duration) -> Self {
        self.life.state.lock().timeout = timeout;
        self
    }

    /// Runs `close` once the last runtime that uses the resource has [shut down](crate::Runtime::shutdown), if it was
    /// set up. It cannot be used after that.
    #[must_use]
    pub fn on_shutdown<F>(self, close: impl FnOnce(Self) -> F + Send + 'static) -> Self
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let value = self.value.clone();
        let close = move |life| async move { close(Self { value, life }).await }.boxed();
        self.life.state.lock().close = Some(Box::new(close));
        self
    }

    /// Sets it up, unless that is done, for code outside a handler.
    pub async fn set_up(&self) -> Result<&T> {
        self.life.set_up(&Handle::current()).await.map(|()| &**self)
    }

    pub(crate) fn life(&self) -> Arc<Life> {
        self.life.clone()
    }
}

/// # Panics
/// Before it is set up. In a handler it is, if the function declares it.
impl<T> Deref for Resource<T> {
    type Target = T;

    fn deref(&self) -> &T {
        let name = &self.life.name;
        self.value
            .get()
            .unwrap_or_else(|| panic!("{name} is not set up; add `with_resource` to the function"))
    }
}

impl<T> Clone for Resource<T> {
    fn clone(&self) -> Self {
        Self { value: self.value.clone(), life: self.life.clone() }
    }
}

impl<T> fmt::Debug for Resource<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Resource").field("name", &self.life.name).finish_non_exhaustive()
    }
}

/// A resource without its type.
pub(crate) struct Life {
    name: String,
    set_up: Box<dyn Fn() -> BoxFuture<'static, Result<()>> + Send + Sync>,
    state: Mutex<State>,
}

/// A failure has the time at which it happened. A try that was stopped has that of its start.
type Outcome = Shared<BoxFuture<'static, Result<(), (Error, Instant)>>>;

type Close = Box<dyn FnOnce(Arc<Life>) -> BoxFuture<'static, ()> + Send>;

#[derive(Default)]
struct State {
    timeout: Duration,
    /// The latest try.
    latest: Option<(Outcome, AbortHandle)>,
    close: Option<Close>,
    is_closed: bool,
    runtimes: usize,
}

impl Life {
    async fn set_up(&self, tokio: &Handle) -> Result<()> {
        let asked = Instant::now();
        loop {
            let (outcome, task) = self.latest_try(tokio)?;
            let was_running = !task.is_finished();
            match outcome.clone().await {
                Ok(()) => return Ok(()),
                Err((error, at)) if was_running || asked < at + PAUSE_AFTER_FAILURE => return Err(error),
                Err(_) => drop(self.state.lock().latest.take_if(|(latest, _)| latest.ptr_eq(&outcome))),
            }
        }
    }

    fn latest_try(&self, tokio: &Handle) -> Result<(Outcome, AbortHandle)> {
        let mut state = self.state.lock();
        if state.is_closed {
            return Err(Error::shutting_down(format!("{} has been shut down", self.name)));
        }
        let limit = state.timeout;
        Ok(state.latest.get_or_insert_with(|| self.start(tokio, limit)).clone())
    }

    fn start(&self, tokio: &Handle, limit: Duration) -> (Outcome, AbortHandle) {
        let (name, set_up) = (self.name.clone(), AssertUnwindSafe((self.set_up)()).catch_unwind());
        let task = tokio.spawn(async move {
            let late = |_| Ok(Err(Error::failed(format!("it took longer than its timeout = {limit:?}"))));
            let outcome = timeout(limit, set_up).await.unwrap_or_else(late);
            outcome.unwrap_or_else(|panic| Err(Error::panicked(&*panic))).map_err(|cause| {
                let message = format!("cannot set up {name}: {}", cause.message());
                tracing::warn!("{}", message.escape_debug());
                (Error::new(ErrorKind::Unavailable, "setup_failed", message).caused_by(cause), Instant::now())
            })
        });
        let (abort, started) = (task.abort_handle(), Instant::now());
        let stopped = move |_| Err((Error::shutting_down("a set-up was stopped"), started));
        (AbortOnDropHandle::new(task).unwrap_or_else(stopped).boxed().shared(), abort)
    }

    async fn shut_down(self: Arc<Self>) {
        let Some((outcome, task)) = self.state.lock().latest.clone() else { return };
        task.abort();
        if outcome.await.is_err() {
            self.state.lock().latest = None;
            return;
        }
        let Some(close) = self.state.lock().close.take() else { return };
        self.state.lock().is_closed = true;
        if AssertUnwindSafe(close(self.clone())).catch_unwind().await.is_err() {
            tracing::error!("the shutdown of {} panicked", self.name);
        }
    }
}

/// The resources of one runtime.
pub(crate) struct Resources {
    tokio: Handle,
    all: Vec<Arc<Life>>,
    /// Those that it has not let go of yet.
    held: tokio::sync::Mutex<Vec<Arc<Life>>>,
}

impl Resources {
    pub(crate) fn new<'a>(declared: impl Iterator<Item = &'a Arc<Life>>, tokio: Handle) -> Self {
        let mut all = Vec::new();
        for life in declared {
            if !all.iter().any(|known| Arc::ptr_eq(known, life)) {
                life.state.lock().runtimes += 1;
                all.push(life.clone());
            }
        }
        Self { tokio, held: all.clone().into(), all }
    }

    pub(crate) async fn set_up<'a>(&self, some: impl Iterator<Item = &'a Arc<Life>>) -> Result<()> {
        try_join_all(some.map(|life| life.set_up(&self.tokio))).await.map(drop)
    }

    pub(crate) async fn set_up_all(&self) -> Result<()> {
        self.set_up(self.all.iter()).await
    }

    /// The last that was declared goes first, since it may use the others.
    pub(crate) async fn shut_down(&self) {
        let mut held = self.held.lock().await;
        while let Some(life) = held.pop() {
            if let_go(&life) {
                life.shut_down().await;
            }
        }
    }
}

impl Drop for Resources {
    fn drop(&mut self) {
        self.held.get_mut().iter().for_each(|life| _ = let_go(life));
    }
}

/// Says whether that was the last runtime.
fn let_go(life: &Life) -> bool {
    let mut state = life.state.lock();
    state.runtimes -= 1;
    state.runtimes == 0
}
