//! Where a connection waits until it has authenticated: for a limited time, and among a limited number.

use std::collections::VecDeque;
use std::future::pending;
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::Duration;

use futures::{Stream, StreamExt, stream};
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::sync::CancellationToken;

/// How long a connection has for its handshake and its first authenticated request.
pub const PATIENCE: Duration = Duration::from_secs(10);
/// A stranger is not pushed out sooner than this, so that a burst of real clients waits in the kernel's backlog.
const GRACE: Duration = Duration::from_secs(1);
const MOST_PLACES: usize = 1024;

/// The strangers of one listener, oldest first. When it is full, the oldest makes room.
#[derive(Debug)]
pub struct Lobby {
    places: usize,
    strangers: VecDeque<Weak<Visit>>,
}

/// A connection's stay in a lobby. The default has been admitted from the start.
#[derive(Clone, Debug, Default)]
pub struct Stranger(Option<Arc<Visit>>);

#[derive(Debug)]
struct Visit {
    arrived: Instant,
    until: Mutex<Instant>,
    admitted: CancellationToken,
    pushed_out: CancellationToken,
}

impl Default for Lobby {
    /// With an eighth of the file descriptors, the four TCP listeners leave half of them to real work.
    fn default() -> Self {
        #[cfg(unix)]
        let descriptors = nix::sys::resource::getrlimit(nix::sys::resource::Resource::RLIMIT_NOFILE).ok();
        #[cfg(not(unix))]
        let descriptors = None::<(u64, u64)>;
        let share = descriptors.and_then(|(soft, _)| usize::try_from(soft / 8).ok());
        Self::new(share.unwrap_or(MOST_PLACES).min(MOST_PLACES))
    }
}

impl Lobby {
    /// A lobby with room for this many, and at least one.
    pub fn new(places: usize) -> Self {
        Self { places: places.max(1), strangers: VecDeque::new() }
    }

    /// Finds each connection a place, for `patience`. The next is not accepted until that is done.
    pub fn receive<S>(
        self,
        sockets: impl Stream<Item = S>,
        patience: Duration,
    ) -> impl Stream<Item = (S, Stranger)> {
        stream::unfold((self, Box::pin(sockets)), move |(mut lobby, mut sockets)| async move {
            Some(((sockets.next().await?, lobby.enter(patience).await), (lobby, sockets)))
        })
    }

    async fn enter(&mut self, patience: Duration) -> Stranger {
        while self.strangers.len() >= self.places {
            self.strangers
                .retain(|visit| visit.upgrade().is_some_and(|visit| !visit.admitted.is_cancelled()));
            let is_full = self.strangers.len() >= self.places;
            match self.strangers.front().and_then(Weak::upgrade).filter(|_| is_full) {
                Some(oldest) if oldest.arrived.elapsed() >= GRACE => {
                    oldest.pushed_out.cancel();
                    self.strangers.pop_front();
                }
                Some(_) => sleep(GRACE / 100).await,
                None => {}
            }
        }
        let (arrived, admitted, pushed_out) =
            (Instant::now(), CancellationToken::new(), CancellationToken::new());
        let visit = Arc::new(Visit { arrived, until: Mutex::new(after(patience)), admitted, pushed_out });
        self.strangers.push_back(Arc::downgrade(&visit));
        Stranger(Some(visit))
    }
}

impl Stranger {
    /// Lets the connection stay for good.
    pub fn admit(&self) {
        self.0.iter().for_each(|visit| visit.admitted.cancel());
    }

    /// Whether the connection may stay for good.
    pub fn is_admitted(&self) -> bool {
        self.0.as_ref().is_none_or(|visit| visit.admitted.is_cancelled())
    }

    /// Gives a connection that needs no token, such as a probe's, this long from now. It can still be pushed out.
    pub fn extend(&self, patience: Duration) {
        if let Some(visit) = &self.0 {
            let mut until = visit.until.lock().unwrap_or_else(PoisonError::into_inner);
            *until = after(patience).max(*until);
        }
    }

    /// Completes if the connection's time is up or its place is needed, and never once it has been admitted.
    pub async fn turned_away(&self) {
        while let Some(visit) = self.0.as_ref().filter(|_| !self.is_admitted()) {
            let until = *visit.until.lock().unwrap_or_else(PoisonError::into_inner);
            if until <= Instant::now() || visit.pushed_out.is_cancelled() {
                return;
            }
            tokio::select! {
                () = visit.admitted.cancelled() => {}
                () = visit.pushed_out.cancelled() => {}
                () = sleep_until(until) => {}
            }
        }
        pending().await
    }
}

/// The bound keeps a time from overflowing the clock.
fn after(patience: Duration) -> Instant {
    Instant::now() + patience.min(Duration::from_secs(1_000_000_000))
}
