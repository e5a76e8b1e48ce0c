//! Makes one logical request: to allowed hosts only, at the allowed rate, through redirects and retries.

use std::collections::HashMap;
use std::sync::OnceLock;
use std::time::{Duration, SystemTime};

use anabranch_core::{Context, Error, Reservation, Result};
use reqwest::header::{HeaderMap, LOCATION, RETRY_AFTER};
use reqwest::{Method, StatusCode};
use tokio::time::sleep;
use url::Url;

use super::pace::Pace;
use super::request::Options;
use crate::Access;
use crate::access::denied;

const MAX_REDIRECTS: usize = 10;
const FIRST_BACKOFF: Duration = Duration::from_millis(100);
const MAX_BACKOFF: Duration = Duration::from_secs(10);
/// A server that asks for more patience than this is taken at its word, and not tried again.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(60);

pub(super) struct Client {
    access: Access,
    /// Built at first use, because loading the system's certificates takes a while.
    http: OnceLock<Result<reqwest::Client, String>>,
    /// One for each allowed host.
    paces: HashMap<(String, u16), Pace>,
}

pub(super) struct Response {
    /// Where it came from, after redirects.
    pub(super) url: Url,
    pub(super) status: StatusCode,
    pub(super) headers: HeaderMap,
    pub(super) body: Vec<u8>,
    /// For the body, and for its copy in the output.
    pub(super) memory: Reservation,
}

/// Why there is no whole response. It never quotes the URL, whose query may hold a key.
pub(super) struct Failure {
    pub(super) message: String,
    pub(super) is_transient: bool,
    /// The server's own trouble, which fails the call and not the row.
    pub(super) refusal: Option<Error>,
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self { message: String::new(), is_transient: false, refusal: Some(error) }
    }
}

impl From<String> for Failure {
    fn from(message: String) -> Self {
        Self { message, is_transient: false, refusal: None }
    }
}

impl From<reqwest::Error> for Failure {
    fn from(error: reqwest::Error) -> Self {
        let (error, mut message) = (error.without_url(), String::new());
        for cause in std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source()) {
            message += &format!("{}{cause}", if message.is_empty() { "" } else { ": " });
        }
        if error.is_timeout() {
            message = "the request timed out (see timeout_seconds)".into();
        }
        Self { message, is_transient: !error.is_builder(), refusal: None }
    }
}

impl Client {
    pub(super) fn new(access: Access) -> Self {
        let paces =
            access.hosts().iter().map(|host| (host.clone(), Pace::new(access.http_rate_limit))).collect();
        Self { access, http: OnceLock::new(), paces }
    }

    pub(super) fn allowed_hosts(&self) -> Result<&[(String, u16)], Error> {
        match self.access.hosts() {
            [] => {
                Err(denied("no_host_allowed", "no host may be called; allow one with --allow-host HOST:PORT"))
            }
            hosts => Ok(hosts),
        }
    }

    /// `home` is the row's own URL. The caller's headers and body go to its origin alone.
    pub(super) async fn send<A>(
        &self,
        cx: &Context<A>,
        options: &Options,
        home: &Url,
        mut url: Url,
        mut body: Option<&str>,
    ) -> Result<Response, Failure> {
        let mut method = options.method.clone();
        for _ in 0..=MAX_REDIRECTS {
            let at_home = url.origin() == home.origin();
            if body.is_some() && !at_home {
                return Err("it was redirected to another origin, which is not sent the request's body"
                    .to_owned()
                    .into());
            }
            let mut headers = if at_home { options.headers.clone() } else { HeaderMap::new() };
            headers.extend(options.credentials.for_url(&url).cloned().unwrap_or_default());
            let response =
                with_retries(options, || self.once(cx, options, &method, &url, &headers, body)).await?;
            let location = response
                .headers
                .get(LOCATION)
                .filter(|_| matches!(response.status.as_u16(), 301..=303 | 307 | 308));
            let Some(location) = location else { return Ok(response) };
            let target = location.to_str().ok().and_then(|location| url.join(location).ok());
            url = target.ok_or_else(|| "it was redirected to something that is not a URL".to_owned())?;
            if (response.status == StatusCode::SEE_OTHER && method != Method::HEAD)
                || (response.status.as_u16() < 303 && method == Method::POST)
            {
                (method, body) = (Method::GET, None);
            }
        }
        Err(format!("it was redirected more than {MAX_REDIRECTS} times").into())
    }

    async fn once<A>(
        &self,
        cx: &Context<A>,
        options: &Options,
        method: &Method,
        url: &Url,
        headers: &HeaderMap,
        body: Option<&str>,
    ) -> Result<Response, Failure> {
        self.wait_for_rate(url, options.rate_limit).await?;
        let http = self.http.get_or_init(build).as_ref().map_err(String::clone)?;
        let request =
            http.request(method.clone(), url.clone()).headers(headers.clone()).timeout(options.timeout);
        let mut response =
            body.into_iter().fold(request, |request, body| request.body(body.to_owned())).send().await?;
        let (mut body, mut memory) = (Vec::new(), cx.reserve(0)?);
        while let Some(chunk) = response.chunk().await? {
            if body.len() + chunk.len() > options.max_body_bytes {
                return Err(
                    format!("the body is larger than max_body_bytes = {}", options.max_body_bytes).into()
                );
            }
            memory.resize(2 * (body.len() + chunk.len()))?;
            body.extend_from_slice(&chunk);
        }
        Ok(Response {
            url: url.clone(),
            status: response.status(),
            headers: std::mem::take(response.headers_mut()),
            body,
            memory,
        })
    }

    /// Every request passes here, so this is also where the list of hosts is enforced.
    async fn wait_for_rate(&self, url: &Url, own_rate: Option<f64>) -> Result<(), Failure> {
        let ("http" | "https", Some(host), Some(port)) =
            (url.scheme(), url.host_str(), url.port_or_known_default())
        else {
            return Err("the URL must start with http:// or https://".to_owned().into());
        };
        let pace = self.paces.get(&(host.to_owned(), port));
        pace.ok_or_else(|| format!("{host}:{port} is not allowed; see --allow-host"))?.wait(own_rate).await;
        Ok(())
    }
}

async fn with_retries<F>(options: &Options, attempt: impl Fn() -> F) -> Result<Response, Failure>
where
    F: Future<Output = Result<Response, Failure>>,
{
    let retries = if options.is_repeatable { options.retries } else { 0 };
    for backoff in (0..retries).map(|retry| (FIRST_BACKOFF * 2_u32.pow(retry)).min(MAX_BACKOFF)) {
        // Jitter keeps rows that failed together from coming back together.
        let backoff = backoff.mul_f64(0.5 + fastrand::f64() / 2.0);
        let wait = match attempt().await {
            Ok(response) if is_transient(response.status) => match retry_after(&response.headers) {
                Some(wait) if wait > MAX_RETRY_AFTER => return Ok(response),
                asked => asked.unwrap_or_default().max(backoff),
            },
            Err(failure) if failure.is_transient => backoff,
            settled => return settled,
        };
        sleep(wait).await;
    }
    attempt().await
}

pub(super) fn is_transient(status: StatusCode) -> bool {
    status == StatusCode::TOO_MANY_REQUESTS
        || (status.is_server_error() && status != StatusCode::NOT_IMPLEMENTED)
}

fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let text = headers.get(RETRY_AFTER)?.to_str().ok()?.trim();
    let seconds = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    seconds.or_else(|| httpdate::parse_http_date(text).ok()?.duration_since(SystemTime::now()).ok())
}

/// It follows no redirect and uses no proxy, since either would reach a host that was not checked.
fn build() -> Result<reqwest::Client, String> {
    let tls = anabranch_tls::client(anabranch_tls::system_roots()).map_err(|error| error.to_string())?;
    let client = reqwest::Client::builder()
        .tls_backend_preconfigured(tls.with_no_client_auth())
        .redirect(reqwest::redirect::Policy::none())
        .no_proxy();
    client
        .user_agent(concat!("anabranch/", env!("CARGO_PKG_VERSION")))
        .build()
        .map_err(|error| error.to_string())
}
