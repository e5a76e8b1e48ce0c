//! A worker as its one user at a time holds it, and what it keeps for others meanwhile.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use anabranch_core::Result;
use tokio::time::timeout;

use crate::process::Process;
use crate::socket::Socket;
use crate::wire::{Reply, Request, Reserve, exchange};

/// A worker whose socket has closed is about to end, and says best why.
const EXIT_TIMEOUT: Duration = Duration::from_secs(1);

/// Dropping it closes its socket, upon which it exits.
pub(crate) struct Worker {
    pub(crate) process: Arc<Process>,
    socket: Socket,
    pub(crate) last_asked: Instant,
}

impl Worker {
    pub(crate) fn new(process: Arc<Process>, socket: Socket) -> Self {
        Self { process, socket, last_asked: Instant::now() }
    }

    pub(crate) fn is(&self, process: &Arc<Process>) -> bool {
        Arc::ptr_eq(&self.process, process)
    }

    /// If this is dropped half-way, the worker must be killed.
    pub(crate) async fn ask(&mut self, mut request: Request, reserve: Option<Reserve>) -> Result<Reply> {
        self.last_asked = Instant::now();
        request.forget = std::mem::take(&mut self.process.forgotten.lock());
        let broken = tokio::select! {
            biased;
            exchanged = exchange(&mut self.socket, request, reserve) => match exchanged {
                Ok(outcome) => return outcome,
                Err(broken) => broken,
            },
            // A child that it has forked may keep the socket open.
            error = self.process.ended() => return Err(error),
        };
        if timeout(EXIT_TIMEOUT, self.process.ended()).await.is_err() {
            self.process.kill(&format!("its socket failed: {broken}"));
        }
        Err(self.process.ended().await)
    }
}

/// Something that a worker keeps under a number, until this is dropped.
pub(crate) struct Lodged {
    pub(crate) process: Arc<Process>,
    pub(crate) number: u64,
}

impl Lodged {
    pub(crate) fn new(process: &Arc<Process>) -> Self {
        static LAST: AtomicU64 = AtomicU64::new(1);
        Self { process: process.clone(), number: LAST.fetch_add(1, Ordering::Relaxed) }
    }
}

impl Drop for Lodged {
    fn drop(&mut self) {
        if self.process.is_alive() {
            self.process.forgotten.lock().push(self.number);
        }
    }
}
