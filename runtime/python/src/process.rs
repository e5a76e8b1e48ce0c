//! A worker's process: it is started, watched and ended here, and what it prints goes to the log.

use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::pin::pin;
use std::process::{ExitStatus, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;
use std::{env, fs, io};

use anabranch_core::{Error, ErrorKind};
use futures::FutureExt;
use futures::future::maybe_done;
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use parking_lot::Mutex;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::process::{Child, ChildStderr, Command};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::socket::Socket;

const MEMORY_CHECK_PERIOD: Duration = Duration::from_millis(50);
/// A child that has left the worker's process group may keep its output open.
const LAST_OUTPUT_TIMEOUT: Duration = Duration::from_millis(200);
const LONGEST_LINE: u64 = 16 << 10;
const MOST_LAST_WORDS: usize = 8;

pub(crate) struct Process {
    id: u32,
    /// The resident bytes past which it is killed.
    ceiling: AtomicUsize,
    doomed: CancellationToken,
    ended: CancellationToken,
    fate: OnceLock<Fate>,
    /// The numbers of what it need keep no longer, which go with the next request.
    pub(crate) forgotten: Mutex<Vec<u64>>,
}

#[derive(Clone)]
pub(crate) struct Fate {
    pub(crate) error: Error,
    /// Whether its own code ended it, and would again.
    pub(crate) is_own_fault: bool,
}

impl Process {
    /// Gives a future too, which watches it to its end. Dropping that kills it.
    pub(crate) fn start(
        interpreter: &Path,
    ) -> io::Result<(Arc<Self>, Socket, impl Future<Output = ()> + use<>)> {
        let ((requests, their_requests), (lifeline, their_lifeline)) =
            (UnixStream::pair()?, UnixStream::pair()?);
        // In a group of its own it hears no Ctrl-C, and its children end with it.
        let mut child = Command::new(interpreter)
            .args(["-m", "anabranch._worker"])
            // A state or a replay that goes by `hash` must get the same in every worker, and on every replica.
            .env("PYTHONHASHSEED", env::var_os("PYTHONHASHSEED").unwrap_or("1".into()))
            .stdin(OwnedFd::from(their_requests))
            .stdout(OwnedFd::from(their_lifeline))
            .stderr(Stdio::piped())
            .process_group(0)
            .kill_on_drop(true)
            .spawn()?;
        let (id, output) = child.id().zip(child.stderr.take()).ok_or(io::ErrorKind::NotFound)?;
        let (doomed, ended, fate, forgotten) = Default::default();
        let process = Arc::new(Self { id, ceiling: usize::MAX.into(), doomed, ended, fate, forgotten });
        let socket = Socket::new(requests)?;
        // The worker has the kernel kill it once the lifeline closes, however this process ends.
        Ok((process.clone(), socket, process.watch(child, output).map(move |()| drop(lifeline))))
    }

    pub(crate) fn kill(&self, why: &str) {
        self.doom(died(format_args!("was killed, because {why}")));
    }

    fn doom(&self, error: Error) {
        self.fate.get_or_init(|| Fate { error, is_own_fault: false });
        self.doomed.cancel();
    }

    /// Lets it grow by `bytes` from its present size, or without limit.
    pub(crate) fn allow_growth(&self, bytes: Option<usize>) {
        let ceiling = bytes.zip(self.resident_bytes()).map(|(growth, now)| growth.saturating_add(now));
        self.ceiling.store(ceiling.unwrap_or(usize::MAX), Ordering::Relaxed);
    }

    pub(crate) fn is_alive(&self) -> bool {
        self.fate.get().is_none()
    }

    pub(crate) fn is_own_fault(&self) -> bool {
        self.fate.get().is_some_and(|fate| fate.is_own_fault)
    }

    /// Completes once it has ended, with the error for the calls that this fails.
    pub(crate) async fn ended(&self) -> Error {
        self.ended.cancelled().await;
        self.fate.get().map_or_else(|| died(format_args!("was stopped")), |fate| fate.error.clone())
    }

    async fn watch(self: Arc<Self>, mut child: Child, output: ChildStderr) {
        let _ended = self.ended.clone().drop_guard();
        let last_words = Mutex::default();
        let mut relay = pin!(maybe_done(self.relay(output, &last_words)));
        let relaying = async {
            relay.as_mut().await;
            std::future::pending().await
        };
        tokio::select! {
            _ = child.wait() => {}
            () = self.doomed.cancelled() => {}
            () = self.watch_memory() => {}
            () = relaying => {}
        }
        let _ = killpg(Pid::from_raw(self.id as i32), Signal::SIGKILL);
        let status = child.wait().await;
        let _ = timeout(LAST_OUTPUT_TIMEOUT, relay).await;
        self.fate.get_or_init(|| fate(status, &last_words.lock()));
    }

    async fn watch_memory(&self) {
        while self.resident_bytes().is_none_or(|bytes| bytes <= self.ceiling.load(Ordering::Relaxed)) {
            sleep(MEMORY_CHECK_PERIOD).await;
        }
        let message = "a Python worker was killed, because it grew past the limit python_worker_memory";
        self.doom(Error::new(ErrorKind::ResourceExhausted, "memory_exhausted", message).restartable(true));
    }

    /// Only Linux says so here. Files that it has mapped do not count.
    fn resident_bytes(&self) -> Option<usize> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.id)).ok()?;
        let kibibytes = status.lines().find_map(|line| line.strip_prefix("RssAnon:")?.strip_suffix("kB"))?;
        Some(kibibytes.trim().parse::<usize>().ok()? << 10)
    }

    /// Of all that it prints, only the interpreter's own report of its end may reach a caller. The rest may be another's.
    async fn relay(&self, output: ChildStderr, last_words: &Mutex<Vec<String>>) {
        let (mut output, mut bytes) = (BufReader::new(output), Vec::new());
        while (&mut output).take(LONGEST_LINE).read_until(b'\n', &mut bytes).await.is_ok_and(|read| read > 0)
        {
            let line = String::from_utf8_lossy(bytes.strip_suffix(b"\n").unwrap_or(&bytes));
            tracing::info!(target: "anabranch_python::print", worker = self.id, "{line}");
            let mut last_words = last_words.lock();
            let is_start = line.starts_with("Fatal Python error: ")
                || line.contains("Error while finding module specification");
            let is_frame = !last_words.is_empty() && line.starts_with("  File ") && !is_plumbing(&line);
            if (is_start || is_frame) && last_words.len() < MOST_LAST_WORDS {
                last_words.push(line.into_owned());
            }
            bytes.clear();
        }
    }
}

fn is_plumbing(frame: &str) -> bool {
    frame.contains("/anabranch/_") || frame.contains("<frozen ")
}

fn fate(status: io::Result<ExitStatus>, last_words: &[String]) -> Fate {
    let said: String = last_words.iter().flat_map(|line| ["\n", line]).collect();
    // These come from outside, as from the kernel when memory runs out.
    let outside = [Signal::SIGKILL, Signal::SIGTERM].map(|signal| Some(signal as i32));
    match status {
        Ok(status) => Fate {
            error: died(format_args!("ended with {status}{said}")),
            is_own_fault: !outside.contains(&status.signal()),
        },
        Err(error) => Fate { error: died(format_args!("was lost: {error}")), is_own_fault: false },
    }
}

/// Like a panic, it earns a restart, and is the function's failure if it comes again and again.
fn died(how: std::fmt::Arguments<'_>) -> Error {
    Error::new(ErrorKind::Internal, "worker_died", format_args!("a Python worker {how}")).restartable(true)
}
