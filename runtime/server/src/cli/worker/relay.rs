//! Copies bytes between stdio and the shared worker.

use std::fs::File;
use std::io::{self, BufReader, IsTerminal, Read, Write};
use std::net::Shutdown;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use anabranch_core::{Error, ErrorKind};
use anabranch_vgi::Relay;
use anyhow::{bail, ensure};
use tokio::signal::unix::{SignalKind, signal};

use super::shared::SharedWorker;

const BUFFER_BYTES: usize = 256 << 10;

/// Succeeds only if the client ended the conversation.
pub(super) fn run(worker: &SharedWorker) -> anyhow::Result<()> {
    ensure!(!io::stdin().is_terminal(), "`worker` is for DuckDB to start, through ATTACH; try `serve`");
    // The standard handles would look for the ends of lines.
    let stdin = File::from(io::stdin().as_fd().try_clone_to_owned()?);
    let mut stdout = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    let socket = worker.connect()?;
    // DuckDB closes our stdin and at once sends SIGTERM, which must not keep the worker from hearing our goodbye.
    // A handler stays for good, and covers the threads of a user's `main` too, as a mask would not.
    let tokio = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
    tokio.block_on(async { signal(SignalKind::terminate()).map(drop) })?;
    let client_left = Arc::new(AtomicBool::new(false));

    // Nothing can interrupt a read of stdin, so this thread is not joined, and ends with the process.
    let (upstream, left) = (socket.try_clone()?, client_left.clone());
    thread::Builder::new().spawn(move || forward_requests(stdin, upstream, &left))?;

    let mut replies = Relay::default();
    let forwarded = replies.forward(BufReader::with_capacity(BUFFER_BYTES, socket), &stdout);
    if forwarded.is_err() || client_left.load(Ordering::SeqCst) {
        return Ok(());
    }
    let cause = format!("the shared worker went away; see {}", worker.log.display());
    // The client may have left too.
    let _ = stdout.write_all(&replies.failure(&Error::new(ErrorKind::Unavailable, "worker_died", &cause))?);
    bail!(cause)
}

/// Neither direction uses `io::copy`, whose splice locks a pipe against its other end while it waits.
fn forward_requests(mut client: File, mut worker: UnixStream, client_left: &AtomicBool) {
    let mut buffer = vec![0; BUFFER_BYTES];
    while let Ok(read @ 1..) = client.read(&mut buffer) {
        if worker.write_all(&buffer[..read]).is_err() {
            return;
        }
    }
    client_left.store(true, Ordering::SeqCst);
    // A half-close is the goodbye.
    let _ = worker.shutdown(Shutdown::Write);
}
