//! A host's rate limit, as the rows that have the same credentials meet it.
//!
//! Once the host asks for a wait, or refuses a crowd of rows, nothing is sent for a while. Then one row goes first, as a
//! probe, and the others follow only if it gets through.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use reqwest::header::HeaderMap;
use sha2::{Digest, Sha256};
use tokio::time::{Instant, sleep_until};

/// With this many rows refused at once, the limit is taken for the host's and not for those rows'.
const CROWD: usize = 8;
/// The shortest pause, whatever the host asks for. It doubles with each probe that is refused.
const FIRST_PAUSE: Duration = Duration::from_millis(100);
/// Their pauses add up to 102 seconds, which outlasts a limit by the minute.
const MOST_PROBES: u32 = 10;
const LONG_PAUSE: Duration = Duration::from_secs(3);
const LONGEST_CLOSURE: Duration = Duration::from_secs(24 * 3600);
/// A row that waits looks this often whether the host has asked for more patience than there is.
const LOOK_PERIOD: Duration = Duration::from_secs(1);

/// Those of one host, by a digest of the credentials.
pub(super) struct Pauses {
    max_wait: Duration,
    crowd: usize,
    all: Mutex<HashMap<[u8; 32], Arc<Pause>>>,
}

pub(super) struct Pause {
    max_wait: Duration,
    crowd: usize,
    /// The queue of the rows that wait. The probe holds it.
    door: tokio::sync::Mutex<()>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    streak: Option<Streak>,
    /// The rows that were refused and are still trying.
    limited: usize,
    /// Counts the requests that got through.
    passed: u64,
}

/// From a refusal until a probe gets through.
struct Streak {
    since: Instant,
    until: Instant,
    probes: u32,
    /// Why rows fail, and do not wait.
    closure: Option<String>,
}

/// The right to go first after a pause.
pub(super) struct Probe<'a>(
    &'a Pause,
    #[expect(dead_code, reason = "only held")] tokio::sync::MutexGuard<'a, ()>,
);

/// Counts a row as refused until it is dropped, and has how many requests had got through at its last refusal.
pub(super) struct Limited<'a>(&'a Pause, u64);

pub(super) struct Refusal {
    /// Whether it uses up a retry. One that any row would have met does not.
    pub(super) counts: bool,
    pub(super) pauses: bool,
    /// The pause, if this refusal has made it so much longer that it could pass for a hang.
    pub(super) long_pause: Option<Duration>,
}

impl Pauses {
    pub(super) fn new(max_wait: Duration, workers: usize) -> Self {
        Self { max_wait, crowd: workers.clamp(2, CROWD), all: Mutex::default() }
    }

    /// Of headers that are not a secret's, only those count that are named like credentials.
    pub(super) fn of(&self, headers: &HeaderMap, is_secret: bool) -> Arc<Pause> {
        let is_credential = |name: &str| {
            is_secret
                || (["auth", "cookie", "key", "token"].iter().any(|part| name.contains(part))
                    && !name.contains("idempotency"))
        };
        let mut values = Vec::from_iter(
            headers.iter().filter(|(name, _)| is_credential(name.as_str())).map(|(_, value)| value),
        );
        values.sort();
        let digest =
            values.iter().fold(Sha256::new(), |hasher, value| hasher.chain_update(value).chain_update("\n"));
        let mut all = self.all.lock();
        if all.len() == all.capacity() {
            let is_over = |pause: &Pause| {
                pause.state.lock().streak.as_ref().is_none_or(|it| it.until <= Instant::now())
            };
            all.retain(|_, pause| Arc::strong_count(pause) > 1 || !is_over(pause));
        }
        let new = || {
            Arc::new(Pause {
                max_wait: self.max_wait,
                crowd: self.crowd,
                door: Default::default(),
                state: Mutex::default(),
            })
        };
        all.entry(digest.finalize().into()).or_insert_with(new).clone()
    }
}

impl Pause {
    pub(super) fn is_on(&self) -> bool {
        self.state.lock().streak.is_some()
    }

    /// Waits until a request may go, or says why none will.
    pub(super) async fn wait(&self) -> Result<Option<Probe<'_>>, String> {
        if !self.is_on() {
            return Ok(None);
        }
        let door = self.door.lock().await;
        loop {
            let now = Instant::now();
            let until = match &mut self.state.lock().streak {
                None => return Ok(None),
                Some(streak) if streak.until <= now => {
                    // After a closure, or with no row having waited, a refusal is no longer of the same streak.
                    if streak.closure.take().is_some() || now > streak.until + LOOK_PERIOD {
                        (streak.since, streak.probes) = (now, 0);
                    }
                    return Ok(Some(Probe(self, door)));
                }
                Some(Streak { closure: Some(why), .. }) => return Err(why.clone()),
                Some(streak) => streak.until,
            };
            sleep_until(until.min(now + LOOK_PERIOD)).await;
        }
    }

    /// Notes any outcome but a refusal.
    pub(super) fn answered(&self, probe: Option<Probe<'_>>) {
        self.state.lock().passed += 1;
        probe.into_iter().for_each(Probe::passed);
    }

    /// Notes that the host has limited a row, and `asked` for a wait if it named one.
    pub(super) fn refused<'a>(
        &'a self,
        row: &mut Option<Limited<'a>>,
        asked: Option<Duration>,
        probe: Option<Probe<'_>>,
    ) -> Refusal {
        let (mut state, now, is_first) = (self.state.lock(), Instant::now(), row.is_none());
        state.limited += usize::from(is_first);
        let others_passed =
            std::mem::replace(&mut row.get_or_insert_with(|| Limited(self, 0)).1, state.passed)
                != state.passed;
        let is_crowd = state.limited >= self.crowd;
        if state.streak.is_none() && asked.is_none() && !is_crowd {
            return Refusal { counts: true, pauses: false, long_pause: None };
        }
        let streak = state.streak.get_or_insert(Streak { since: now, until: now, probes: 0, closure: None });
        streak.probes += u32::from(probe.is_some());
        let wait = asked.unwrap_or_default().max(FIRST_PAUSE * 2_u32.pow(streak.probes.min(MOST_PROBES)));
        let until = now + wait.min(LONGEST_CLOSURE);
        let is_long = until > streak.until.max(now) + LONG_PAUSE;
        streak.until = streak.until.max(until);
        let (waited, most) = (now - streak.since, self.max_wait.as_secs_f64());
        if waited.saturating_add(wait) > self.max_wait {
            let all = waited.saturating_add(wait).as_secs_f64().round();
            streak.closure = Some(format!(
                "not sent: the host's rate limit lasts {all} s, which is past http_max_wait = {most} s"
            ));
        } else if streak.probes >= MOST_PROBES {
            streak.closure = Some(format!(
                "not sent: the host's rate limit has let nothing through in {MOST_PROBES} tries"
            ));
        }
        let long_pause = (is_long && streak.closure.is_none()).then_some(wait);
        Refusal {
            long_pause,
            counts: is_first || (probe.is_some() && (others_passed || !is_crowd)),
            pauses: true,
        }
    }
}

impl Probe<'_> {
    /// Ends the pause, unless a request that was still on its way has made it longer.
    pub(super) fn passed(self) {
        self.0.state.lock().streak.take_if(|streak| streak.until <= Instant::now());
    }
}

impl Drop for Limited<'_> {
    fn drop(&mut self) {
        self.0.state.lock().limited -= 1;
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

    use futures::future::join_all;

    use super::*;

    /// What 32 rows come to if the host refuses all for `lasts`, with the requests and the seconds that it took.
    async fn meet(lasts: u64, asked: Option<u64>) -> (Vec<Result<u32, String>>, usize, u64) {
        let pause = Pauses::new(Duration::from_secs(3600), 32).of(&HeaderMap::new(), false);
        let (started, requests) = (Instant::now(), AtomicUsize::new(0));
        let row = async |_| {
            let (mut limited, mut used) = (None, 0);
            loop {
                let probe = pause.wait().await?;
                requests.fetch_add(1, Relaxed);
                tokio::time::sleep(Duration::from_millis(10)).await;
                if started.elapsed().as_secs() >= lasts {
                    pause.answered(probe);
                    return Ok(used);
                }
                used += u32::from(pause.refused(&mut limited, asked.map(Duration::from_secs), probe).counts);
            }
        };
        (join_all((0..32).map(row)).await, requests.into_inner(), started.elapsed().as_secs())
    }

    #[tokio::test(start_paused = true)]
    async fn a_limit_costs_each_row_one_retry_however_long_it_lasts() {
        assert_eq!(meet(61, Some(61)).await, (vec![Ok(1); 32], 64, 61));
        let (rows, requests, seconds) = meet(60, None).await;
        assert!(rows.iter().all(|used| matches!(used, Ok(1 | 2))), "{rows:?}");
        assert!(requests < 90 && seconds < 110, "{requests} requests in {seconds} s");
    }

    #[tokio::test(start_paused = true)]
    async fn past_the_longest_wait_nothing_more_is_sent() {
        let (rows, requests, seconds) = meet(u64::MAX, Some(3601)).await;
        let why = "not sent: the host's rate limit lasts 3601 s, which is past http_max_wait = 3600 s";
        assert_eq!((rows, requests, seconds), (vec![Err(why.to_owned()); 32], 32, 0));
        let (rows, requests, seconds) = meet(u64::MAX, Some(1)).await;
        assert!(rows.iter().all(|row| row.as_ref().is_err_and(|why| why.contains("10 tries"))), "{rows:?}");
        assert!(requests == 42 && seconds < 110, "{requests} requests in {seconds} s");
    }

    #[test]
    fn other_credentials_have_another_pause() {
        let pauses = Pauses::new(Duration::ZERO, 32);
        let of = |name: &'static str, value: &str| {
            pauses.of(&HeaderMap::from_iter([(name.parse().unwrap(), value.parse().unwrap())]), false)
        };
        let ada = of("authorization", "ada");
        assert!(
            Arc::ptr_eq(&ada, &of("authorization", "ada")) && !Arc::ptr_eq(&ada, &of("authorization", "bo"))
        );
        assert!(Arc::ptr_eq(&of("idempotency-key", "1"), &of("idempotency-key", "2")));
    }
}
