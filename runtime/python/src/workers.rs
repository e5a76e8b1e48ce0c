//! The running pool. It carries out the queue's orders, and lends each worker to one call at a time.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock, Weak};
use std::task::Poll;
use std::time::{Duration, Instant};

use anabranch_core::{Error, ErrorKind, Result};
use futures::FutureExt;
use futures::future::{BoxFuture, poll_fn};
use parking_lot::Mutex;
use serde::Deserialize;
use tokio::runtime::Handle;
use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::description::Description;
use crate::parked::Parked;
use crate::process::Process;
use crate::queue::{Order, Queue, Waiter};
use crate::wire::{Op, Reply, Request, Reserve, VERSION};
use crate::worker::Worker;

/// A call whose caller has gone may go on for this long. To kill its worker would cost the set-up, and others' states.
const GRACE: Duration = Duration::from_secs(2);
const TIDYING_PERIOD: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub(crate) struct Settings {
    pub(crate) sources: Vec<String>,
    pub(crate) interpreter: PathBuf,
    pub(crate) workers: usize,
    pub(crate) worker_memory: usize,
    pub(crate) setup_timeout: Duration,
}

pub(crate) struct Workers {
    settings: Settings,
    queue: Mutex<Queue<Lease>>,
    /// What the first worker said of its functions, catalogs and files, which every later one must say too.
    loaded: OnceLock<(serde_json::Value, BTreeMap<String, u32>)>,
    pub(crate) parked: Parked,
    tokio: Handle,
    tasks: TaskTracker,
    /// Ends the tasks, and so the processes.
    stop: CancellationToken,
}

impl Workers {
    /// Starts the first worker. Its reply describes the functions and the catalogs.
    pub(crate) async fn start(settings: Settings) -> Result<(Arc<Self>, Vec<Arc<Description>>, Reply)> {
        let (queue, tokio) = (Mutex::new(Queue::new(settings.workers)), Handle::current());
        let (loaded, parked, tasks, stop) = Default::default();
        let workers = Arc::new(Self { settings, queue, loaded, parked, tokio, tasks, stop });
        let (worker, reply) = workers.load().await?;
        let functions = Vec::deserialize(&reply.described["functions"]).map_err(Error::failed)?;
        workers.queue.lock().declare(&functions);
        workers.update(|queue| queue.started(Ok(worker)));
        workers.spawn(tidy(Arc::downgrade(&workers)));
        Ok((workers, functions, reply))
    }

    /// Waits for a worker that has set the function up, or for the `only` one. If that one dies, so does the wait.
    pub(crate) async fn lease(
        self: &Arc<Self>,
        function: usize,
        only: Option<&Arc<Process>>,
    ) -> Result<Lease> {
        let (reply, lent) = oneshot::channel();
        self.update(|queue| queue.wait(Waiter { function, only: only.cloned(), reply }));
        let died =
            async { if let Some(only) = only { only.ended().await } else { std::future::pending().await } };
        tokio::select! {
            biased;
            Ok(lent) = lent => lent,
            error = died => Err(error),
            () = self.stop.cancelled() => Err(Error::new(ErrorKind::Unavailable, "shutting_down", "the Python workers have stopped")),
        }
    }

    /// Waits for any worker, for work that is no function's.
    pub(crate) async fn lease_any(self: &Arc<Self>) -> Result<Lease> {
        let function = self.queue.lock().no_function();
        self.lease(function, None).await
    }

    /// Lets the idle workers exit, and kills those that have not after `patience`.
    pub(crate) async fn shutdown(&self, patience: Duration) {
        let idle = self.queue.lock().take_idle(|_| true);
        let processes = Vec::from_iter(idle.into_iter().map(|worker| worker.process));
        let _ = timeout(patience, futures::future::join_all(processes.iter().map(|process| process.ended())))
            .await;
        self.stop.cancel();
        self.tasks.close();
        self.tasks.wait().await;
    }

    fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.tasks.spawn_on(self.stop.clone().run_until_cancelled_owned(task), &self.tokio);
    }

    /// The orders are carried out without the lock, since a lease that nobody takes comes straight back.
    fn update(self: &Arc<Self>, change: impl FnOnce(&mut Queue<Lease>) -> Vec<Order<Lease>>) {
        let orders = change(&mut self.queue.lock());
        for order in orders {
            match order {
                Order::Lend(worker, waiter) => drop(waiter.reply.send(Ok(self.lend(worker)))),
                Order::Refuse(error, waiter) => drop(waiter.reply.send(Err(error))),
                Order::SetUp(worker, function) => self.spawn(self.clone().set_up(worker, function)),
                Order::Start => self.spawn(self.clone().grow()),
            }
        }
    }

    fn lend(self: &Arc<Self>, worker: Worker) -> Lease {
        Lease { process: worker.process.clone(), worker: Some(worker), workers: self.clone() }
    }

    fn grow(self: Arc<Self>) -> BoxFuture<'static, ()> {
        Box::pin(async move {
            let outcome = self.load().await.map(|(worker, _)| worker);
            self.update(|queue| queue.started(outcome));
        })
    }

    async fn load(self: &Arc<Self>) -> Result<(Worker, Reply)> {
        let interpreter = &self.settings.interpreter;
        let (process, socket, watching) = Process::start(interpreter).map_err(|error| {
            self.queue.lock().not_started();
            unavailable(format_args!("cannot run {}: {error}", interpreter.display()))
        })?;
        let workers = Arc::downgrade(self);
        self.spawn(
            watching.map(move |()| workers.upgrade().iter().for_each(|workers| workers.update(Queue::ended))),
        );
        let loaded = self.load_into(Worker::new(process.clone(), socket)).await;
        // A thread that its imports started would keep it, and its place, for ever.
        loaded.inspect_err(|_| process.kill("it could not load its functions"))
    }

    async fn load_into(&self, mut worker: Worker) -> Result<(Worker, Reply)> {
        let Settings { sources, interpreter, .. } = &self.settings;
        let reply =
            match self.ask_slowly(&mut worker, Op::Load { version: VERSION, sources: sources.clone() }).await
            {
                Ok(reply) => reply,
                Err((error, false)) => return Err(error),
                Err((error, true))
                    if error.reason() == "worker_died" && error.message().contains("No module named") =>
                {
                    let advice = "install it there, or name another Python with python_interpreter";
                    return Err(unavailable(format_args!(
                        "{} lacks the package `anabranch`, or one that it needs; {advice}",
                        interpreter.display()
                    )));
                }
                Err((error, true)) => return Err(unavailable(error.message())),
            };
        let (described, checksums) =
            self.loaded.get_or_init(|| (reply.described.clone(), reply.checksums.clone()));
        let differs = |(file, sum): &(&String, &u32)| checksums.get(*file).is_some_and(|first| first != *sum);
        let changed = reply.checksums.iter().find(differs).map(|(file, _)| file.as_str());
        match changed.or((*described != reply.described).then_some("a declaration")) {
            Some(what) => {
                Err(unavailable(format_args!("{what} has changed since the server started; start it again")))
            }
            None => Ok((worker, reply)),
        }
    }

    async fn set_up(self: Arc<Self>, mut worker: Worker, function: usize) {
        let outcome = self.ask_slowly(&mut worker, Op::SetUp { function }).await.map(drop);
        let outcome = outcome.map_err(|(error, is_final)| match is_final {
            true => (
                Error::new(
                    ErrorKind::Internal,
                    "setup_failed",
                    format_args!("its set-up failed: {}", error.message()),
                ),
                true,
            ),
            false => (error, false),
        });
        self.update(|queue| queue.set_up(worker, function, outcome));
    }

    /// For imports and set-up, which have their own time limit and may take any memory. With an error comes whether
    /// another try would only give it again.
    async fn ask_slowly(&self, worker: &mut Worker, op: Op) -> Result<Reply, (Error, bool)> {
        let Settings { setup_timeout, worker_memory, .. } = self.settings;
        worker.process.allow_growth(None);
        let Ok(outcome) = timeout(setup_timeout, worker.ask(Request::new(op), None)).await else {
            worker.process.kill("a set-up took too long");
            return Err((
                Error::failed(format!("it took longer than python_setup_timeout = {setup_timeout:?}")),
                true,
            ));
        };
        worker.process.allow_growth(Some(worker_memory));
        outcome.map_err(|error| {
            let is_final = match error.reason() {
                "worker_died" => worker.process.is_own_fault(),
                _ => error.kind() != ErrorKind::Unavailable,
            };
            (error, is_final)
        })
    }
}

fn unavailable(why: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::FailedPrecondition, "python_unavailable", why)
}

impl Drop for Workers {
    fn drop(&mut self) {
        self.stop.cancel();
    }
}

/// Frees what idle workers keep for calls that are over. A busy one hears of those with its next request.
async fn tidy(workers: Weak<Workers>) {
    loop {
        sleep(TIDYING_PERIOD).await;
        let Some(workers) = workers.upgrade() else { return };
        workers.parked.expire();
        // To take one that is in use between two calls would start another.
        let is_untidy = |worker: &Worker| {
            worker.last_asked.elapsed() > TIDYING_PERIOD && !worker.process.forgotten.lock().is_empty()
        };
        let untidy = workers.queue.lock().take_idle(is_untidy);
        for worker in untidy {
            // Dropped at once, it is finished like a call whose caller has gone.
            drop(workers.lend(worker).ask(Request::new(Op::Forget), None, None));
        }
    }
}

/// One call's use of a worker.
pub(crate) struct Lease {
    pub(crate) process: Arc<Process>,
    worker: Option<Worker>,
    workers: Arc<Workers>,
}

impl Lease {
    /// If this is dropped, the worker has until the `deadline` to answer, or its grace if that is less.
    pub(crate) fn ask(
        mut self,
        request: Request,
        reserve: Option<Reserve>,
        deadline: Option<Instant>,
    ) -> impl Future<Output = Result<(Self, Reply)>> + Send {
        let (workers, process) = (self.workers.clone(), self.process.clone());
        let exchange = async move {
            // The lease is without its worker meanwhile, so one that was left half-way is never lent again.
            let mut worker = self.worker.take().ok_or_else(|| Error::failed("a lease has no worker"))?;
            let outcome = worker.ask(request, reserve).await;
            self.worker = Some(worker);
            Ok((self, outcome?))
        };
        let mut asking = Asking { exchange: Some(Box::pin(exchange)), workers, process, deadline };
        poll_fn(move |cx| asking.poll(cx))
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if let Some(worker) = self.worker.take() {
            self.workers.update(|queue| queue.give_back(worker));
        }
    }
}

/// A request runs on its caller's task, which saves two hops, and gets a task of its own only if it is abandoned.
struct Asking {
    exchange: Option<BoxFuture<'static, Result<(Lease, Reply)>>>,
    workers: Arc<Workers>,
    process: Arc<Process>,
    deadline: Option<Instant>,
}

impl Asking {
    fn poll(&mut self, cx: &mut std::task::Context<'_>) -> Poll<Result<(Lease, Reply)>> {
        let poll = self.exchange.as_mut().map_or(Poll::Pending, |exchange| exchange.poll_unpin(cx));
        self.exchange.take_if(|_| poll.is_ready());
        poll
    }
}

impl Drop for Asking {
    fn drop(&mut self) {
        let Some(exchange) = self.exchange.take() else { return };
        let left = self.deadline.map_or(GRACE, |deadline| deadline.saturating_duration_since(Instant::now()));
        let process = self.process.clone();
        self.workers.spawn(async move {
            if timeout(left.min(GRACE), exchange).await.is_err() {
                process.kill("a call in it passed its deadline, or lost its caller");
            }
        });
    }
}
