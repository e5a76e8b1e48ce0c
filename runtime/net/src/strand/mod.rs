//! Keeps a connection and the tasks that it feeds on one thread, for as long as that is the faster way.
//!
//! tokio wakes another thread whenever two tasks are ready. For a light function that costs more than the work:
//! the wake-up, a fight over the connection's lock, and a batch that moves between caches. So the tasks of a
//! strand run one after another on one tokio task, its *keeper*. They spread over all threads once they take more
//! time than the connection itself, or when one of them holds the keeper up.

mod queue;

use std::future::poll_fn;
use std::sync::Arc;
use std::time::Instant;

use anabranch_core::Runtime;
use anabranch_core::front_end::{self, Executor, on_executor};
use async_task::{Runnable, Task};
use futures::future::BoxFuture;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::task::coop::consume_budget;
use tokio_util::task::TaskTracker;

use self::queue::{Queue, Role, Runners};

/// Runs a connection until all its work has ended. Its actors, and what else it
/// [spawns nearby](front_end::spawn_nearby), share its thread while their work is light.
pub fn on_strand<F>(runtime: &Runtime, connection: F) -> impl Future<Output = F::Output> + Send + use<F>
where
    F: Future<Output: Send> + Send + 'static,
{
    let strand =
        Arc::new(Strand { tokio: Handle::current(), queue: Mutex::default(), followers: TaskTracker::new() });
    front_end::watch(runtime, &(strand.clone() as _));
    async move {
        let _leftovers = Leftovers(&strand);
        let output = strand.start(connection, Role::Leader).await;
        strand.followers.close();
        strand.followers.wait().await;
        output
    }
}

struct Strand {
    tokio: Handle,
    queue: Mutex<Queue<Runnable>>,
    followers: TaskTracker,
}

impl Executor for Strand {
    fn spawn(self: Arc<Self>, task: BoxFuture<'static, ()>) {
        self.start(self.followers.track_future(task), Role::Follower).detach();
    }

    fn relieve_if_stuck(self: Arc<Self>) -> bool {
        let relief = self.queue.lock().relieve_if_stuck();
        relief.map(|runners| self.send(runners)).is_some()
    }
}

impl Strand {
    fn start<F>(self: &Arc<Self>, future: F, role: Role) -> Task<F::Output>
    where
        F: Future<Output: Send> + Send + 'static,
    {
        let (strand, mut future) = (self.clone(), Box::pin(on_executor(self.clone(), future)));
        let timed = poll_fn(move |cx| {
            let (started, poll) = (Instant::now(), future.as_mut().poll(cx));
            strand.queue.lock().note(role, started.elapsed());
            poll
        });
        let strand = self.clone();
        let schedule = move |task| {
            let runners = strand.queue.lock().push(task);
            strand.send(runners);
        };
        // A panic belongs to its task, and must not end the keeper.
        let (runnable, task) = async_task::Builder::new().propagate_panic(true).spawn(|()| timed, schedule);
        runnable.schedule();
        task
    }

    /// A helper does not bring its task along: while tokio shuts down it drops what is spawned on the spot, and
    /// whoever woke the task may hold a lock that the task's drop needs.
    fn send(self: &Arc<Self>, runners: Runners) {
        match runners {
            Runners::Keeper(number) => drop(self.tokio.spawn(self.clone().keep(number))),
            Runners::Helpers(count) => (0..count).for_each(|_| {
                let strand = self.clone();
                self.tokio.spawn(async move { strand.pop().map(Runnable::run) });
            }),
        }
    }

    async fn keep(self: Arc<Self>, number: u64) {
        loop {
            let next = self.queue.lock().pop_for_keeper(number);
            match next {
                Ok(task) => task.run(),
                Err(successors) => return self.send(successors),
            };
            consume_budget().await;
        }
    }

    fn pop(&self) -> Option<Runnable> {
        self.queue.lock().pop()
    }
}

/// tokio does not know a strand's tasks, so it cannot drop them when it shuts down. This does: first the
/// connection, and then each task that the one before it woke.
struct Leftovers<'a>(&'a Strand);

impl Drop for Leftovers<'_> {
    fn drop(&mut self) {
        while let Some(task) = self.0.pop() {
            drop(task);
        }
    }
}
