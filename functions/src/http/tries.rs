//! Sends one request until it has an answer that stands, or has used up its retries.

use std::pin::pin;
use std::time::{Duration, SystemTime};

use anabranch_core::Context;
use reqwest::StatusCode;
use tokio::time::{sleep, timeout};

use super::pace::Pace;
use super::pause::{Pause, Probe};
use super::request::Options;
use super::response::{Failure, Response};

const FIRST_BACKOFF: Duration = Duration::from_millis(100);
/// How a back-off grows, and up to what. Four of those for a rate limit are to outlast a short one.
const FAILED: (u32, Duration) = (2, Duration::from_secs(10));
const LIMITED: (u32, Duration) = (8, Duration::from_secs(60));
/// A refusal comes quickly. So a first request after a pause that takes longer holds up the others no more.
const PROBE_TIME: Duration = Duration::from_secs(1);

pub(super) struct Tries<'a, A> {
    pub(super) cx: &'a Context<A>,
    pub(super) options: &'a Options,
    pub(super) pace: &'a Pace,
    pub(super) pause: &'a Pause,
    /// Whether the request is safe to repeat even if the host may have acted on it.
    pub(super) is_repeatable: bool,
}

impl<'a, A> Tries<'a, A> {
    pub(super) async fn run<F>(&self, send: impl Fn() -> F) -> Result<Response, Failure>
    where
        F: Future<Output = Result<Response, Failure>>,
    {
        let (mut used, mut limited, mut last) = (0, None, None::<Result<Response, Failure>>);
        loop {
            let mut probe = match self.wait_for_turn().await {
                Ok(probe) => probe,
                Err(why) => return last.unwrap_or(Err(Failure { is_transient: true, ..why.into() })),
            };
            match last.take() {
                Some(Ok(response)) => self.cx.count_retry(&response.failure().message),
                Some(Err(failure)) => self.cx.count_retry(&failure.message),
                None => {}
            }
            let (mut sent, mut early) = (pin!(send()), None);
            if probe.is_some() {
                early = timeout(PROBE_TIME, &mut sent).await.ok();
                probe.take_if(|_| early.is_none()).into_iter().for_each(Probe::passed);
            }
            let outcome = match early {
                Some(outcome) => outcome,
                None => sent.await,
            };
            let (may_repeat, counts, backoff) = match outcome
                .as_ref()
                .map(|response| (response, rate_limit(response)))
            {
                Ok((response, Some(asked))) => {
                    let refusal = self.pause.refused(&mut limited, asked, probe);
                    if let Some(pause) = refusal.long_pause {
                        let (host, seconds) =
                            (response.url.origin().ascii_serialization(), pause.as_secs_f64().round());
                        self.cx.announce(format!(
                            "{host} limits our rate, so its requests pause for {seconds} s"
                        ));
                    }
                    // A host that limits a request has done nothing with it.
                    let may_repeat = self.is_repeatable || response.status.is_client_error();
                    (may_repeat, refusal.counts, (!refusal.pauses).then_some(LIMITED))
                }
                settled => {
                    self.pause.answered(probe);
                    let is_transient = settled
                        .map_or_else(|failure| failure.is_transient, |(response, _)| response.is_transient());
                    (self.is_repeatable && is_transient, true, Some(FAILED))
                }
            };
            if !may_repeat || (counts && used == self.options.retries) {
                return outcome;
            }
            if let Some((growth, most)) = backoff {
                // Jitter keeps rows that failed together from coming back together.
                let wait = (FIRST_BACKOFF * growth.saturating_pow(used))
                    .min(most)
                    .mul_f64(0.5 + fastrand::f64() / 2.0);
                self.cx.outside_deadline(sleep(wait)).await;
            }
            (used, last) = (used + u32::from(counts), Some(outcome));
        }
    }

    /// The waits are for the host, so they use neither the call's time nor a worker that another host's rows could have.
    async fn wait_for_turn(&self) -> Result<Option<Probe<'a>>, String> {
        loop {
            let probe = self.cx.step_aside(self.pause.wait()).await?;
            let turn = self.cx.step_aside(self.pace.wait(self.options.rate_limit)).await;
            if probe.is_some() || !self.pause.is_on() {
                turn.take();
                return Ok(probe);
            }
        }
    }
}

/// Whether the host limits our requests, and with it the wait that it asks for, if it says.
fn rate_limit(response: &Response) -> Option<Option<Duration>> {
    let header = |part| {
        ["x-ratelimit-", "x-rate-limit-", "ratelimit-"]
            .iter()
            .find_map(|name| response.header(&format!("{name}{part}")))
    };
    // GitHub says when its limit resets on every response, also on a 403 that no wait would mend.
    let reset = || header("reset").filter(|_| header("remaining").is_none_or(|left| left == "0"));
    let asked = || response.header("retry-after").or_else(reset).and_then(time_until);
    match response.status {
        StatusCode::TOO_MANY_REQUESTS => Some(asked()),
        StatusCode::FORBIDDEN => asked().map(Some),
        _ if response.is_transient() => response.header("retry-after").and_then(time_until).map(Some),
        _ => None,
    }
}

/// Reads a date, a number of seconds, or a Unix time in seconds or milliseconds. No wait is as long as one of those.
fn time_until(text: &str) -> Option<Duration> {
    let until = |time: SystemTime| time.duration_since(SystemTime::now()).unwrap_or_default();
    let Ok(number) = text.parse::<f64>() else { return httpdate::parse_http_date(text).ok().map(until) };
    let seconds = Duration::try_from_secs_f64(if number >= 1e12 { number / 1e3 } else { number }).ok()?;
    if number >= 1e9 { SystemTime::UNIX_EPOCH.checked_add(seconds).map(until) } else { Some(seconds) }
}
