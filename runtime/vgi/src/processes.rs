//! Frees the sessions of a client whose process has ended.
//!
//! A closed connection proves nothing, since a client may open another for the same query. But a Unix socket says
//! which process is at its other end, and one that has ended will not come back.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use anabranch_core::front_end::sessions;
use anabranch_core::{Error, ExecutionId, Result, Runtime};
use nix::errno::Errno;
use nix::sys::signal::kill;
use nix::unistd::Pid;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio_util::task::AbortOnDropHandle;

const PERIOD: Duration = Duration::from_millis(500);

/// The process that last used each session.
type Users = Mutex<HashMap<ExecutionId, Pid>>;

pub(crate) struct Processes {
    users: Arc<Users>,
    _watch: AbortOnDropHandle<()>,
}

impl Processes {
    pub(crate) fn watch(runtime: Runtime) -> Result<Self> {
        let users = Arc::new(Users::default());
        let watched = users.clone();
        let watch = Handle::try_current().map_err(Error::invalid)?.spawn(async move {
            loop {
                tokio::time::sleep(PERIOD).await;
                sweep(&watched, &runtime);
            }
        });
        Ok(Self { users, _watch: AbortOnDropHandle::new(watch) })
    }

    pub(crate) fn note(&self, runtime: &Runtime, session: ExecutionId, process: Pid) {
        let mut users = self.users.lock();
        // Pruned only when full, and then given room to double, so that the cost for each session is constant.
        if users.len() == users.capacity() && !users.contains_key(&session) {
            users.retain(|session, _| sessions(runtime).is_kept("", *session));
            let kept = users.len();
            users.reserve(kept);
        }
        users.insert(session, process);
    }
}

fn sweep(users: &Users, runtime: &Runtime) {
    let mut has_ended = HashMap::new();
    // Without a signal, `kill` only asks.
    let mut has_ended =
        |process: Pid| *has_ended.entry(process).or_insert_with(|| kill(process, None) == Err(Errno::ESRCH));
    let orphans: Vec<_> = users.lock().extract_if(|_, process| has_ended(*process)).collect();
    orphans.into_iter().for_each(|(session, _)| sessions(runtime).release("", session));
}
