//! What a client of the harness knows of the faults, and so which errors it lets pass.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use anabranch::flight::Client;
use anabranch::{Error, ErrorKind};
use anyhow::{Result, bail, ensure};
use fastrand::Rng;
use tokio::time::sleep;

use crate::Options;
use crate::tally::Tally;

/// How often a step is tried during a storm, before it is left for the calm.
const TRIES: usize = 3;
const TRIES_FOR_MEMORY: usize = 100;
/// With this budget, no call may be refused for memory.
const AMPLE_MIB: usize = 1024;
const BACKOFF: Duration = Duration::from_millis(10);

pub struct Sky<'a> {
    /// Whether faults may be happening. Without them, no request may fail.
    pub stormy: Cell<bool>,
    is_short_of_memory: bool,
    has_workers: bool,
    pub rng: RefCell<Rng>,
    clients: &'a [Client],
    pub tally: &'a Tally,
}

impl<'a> Sky<'a> {
    pub fn new(rng: Rng, options: &Options, clients: &'a [Client], tally: &'a Tally) -> Self {
        let (is_short_of_memory, has_workers) = (options.memory_mib < AMPLE_MIB, options.python.is_some());
        Self { stormy: true.into(), is_short_of_memory, has_workers, rng: rng.into(), clients, tally }
    }

    /// Only the memory that other calls hold may make `work` take more than one try.
    pub async fn when_calm<F: Future<Output = Result<()>>>(&self, work: impl Fn() -> F) -> Result<()> {
        self.stormy.set(false);
        for _ in 0..TRIES_FOR_MEMORY {
            match work().await {
                Err(error) if error.downcast_ref().is_some_and(is_for_memory) => {
                    sleep(BACKOFF * self.below(20) as u32).await
                }
                finished => return finished,
            }
        }
        bail!("no recovery: there is never enough memory")
    }

    /// Lets an error pass only if one of our faults explains it.
    pub fn outcome<T>(&self, outcome: Result<T, Error>) -> Result<Option<T>> {
        let error = match outcome {
            Ok(value) => return Ok(Some(value)),
            Err(error) => error,
        };
        if self.is_short_of_memory && is_for_memory(&error) {
            self.tally.count("error: memory_exhausted");
            return if self.stormy.get() { Ok(None) } else { Err(error.into()) };
        }
        ensure!(self.stormy.get(), "no recovery: the faults have stopped, but {error}");
        let explained: &[_] =
            if self.has_workers { &["worker_died", "deadline_exceeded"] } else { &["handler_panicked"] };
        if error.kind() != ErrorKind::Unavailable
            && error.reason() != "store_full"
            && !explained.contains(&error.reason())
        {
            bail!("unexplained error: {error}");
        }
        self.tally.count(&format!("error: {}", error.reason()));
        Ok(None)
    }

    pub fn client(&self) -> &Client {
        &self.clients[self.below(self.clients.len())]
    }

    pub fn below(&self, limit: usize) -> usize {
        self.rng.borrow_mut().usize(..limit)
    }

    pub fn one_in(&self, odds: usize) -> bool {
        self.below(odds) == 0
    }
}

fn is_for_memory(error: &Error) -> bool {
    error.reason() == "memory_exhausted"
}

/// Says whether one of the tries succeeded.
pub async fn retry<F: Future<Output = Result<bool>>>(step: impl Fn() -> F) -> Result<bool> {
    for _ in 0..TRIES {
        if step().await? {
            return Ok(true);
        }
        sleep(BACKOFF).await;
    }
    Ok(false)
}
