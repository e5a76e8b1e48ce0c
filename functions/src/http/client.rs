//! Makes one logical request: to allowed hosts only, at the allowed rate, through redirects and retries.

use std::collections::HashMap;
use std::sync::OnceLock;

use anabranch_core::{Context, Error, Level, Result};
use reqwest::header::{CONTENT_LENGTH, HeaderMap, LOCATION};
use reqwest::{Method, StatusCode};
use url::Url;

use super::pace::Pace;
use super::pause::Pauses;
use super::request::Options;
use super::response::{Failure, Response};
use super::tries::Tries;
use crate::Access;
use crate::access::{Proxy, denied};

const MAX_REDIRECTS: usize = 10;

pub(super) struct Client {
    access: Access,
    /// Built at first use, because loading the system's certificates takes a while.
    http: OnceLock<Result<reqwest::Client, String>>,
    /// One for each allowed host.
    hosts: HashMap<(String, u16), (Pace, Pauses)>,
}

/// What one row asks for.
pub(super) struct Request<'a> {
    /// The row's own URL. The headers and the body go to its origin alone.
    pub(super) home: &'a Url,
    pub(super) url: Url,
    pub(super) headers: &'a HeaderMap,
    pub(super) body: Option<&'a str>,
}

impl Client {
    pub(super) fn new(access: Access) -> Self {
        let limits = || {
            (Pace::new(access.http_rate_limit), Pauses::new(access.http_max_wait(), access.http_workers()))
        };
        let hosts = access.hosts().iter().map(|host| (host.clone(), limits())).collect();
        Self { access, http: OnceLock::new(), hosts }
    }

    pub(super) fn allowed_hosts(&self) -> Result<&[(String, u16)], Error> {
        match self.access.hosts() {
            [] => {
                Err(denied("no_host_allowed", "no host may be called; allow one with --allow-host HOST:PORT"))
            }
            hosts => Ok(hosts),
        }
    }

    pub(super) async fn send<A>(
        &self,
        cx: &Context<A>,
        options: &Options,
        request: Request<'_>,
    ) -> Result<Response, Failure> {
        let Request { home, mut url, headers: own_headers, mut body } = request;
        let mut method = options.method.clone();
        for _ in 0..=MAX_REDIRECTS {
            let at_home = url.origin() == home.origin();
            if body.is_some() && !at_home {
                return Err("it was redirected to another origin, which is not sent the request's body"
                    .to_owned()
                    .into());
            }
            let (mut headers, secret) = (
                if at_home { own_headers.clone() } else { HeaderMap::new() },
                options.credentials.for_url(&url),
            );
            let (pace, pauses) = self.host(&url)?;
            let pause = pauses.of(secret.unwrap_or(&headers), secret.is_some());
            headers.extend(secret.cloned().unwrap_or_default());
            let is_repeatable =
                options.is_idempotent || method.is_idempotent() || headers.contains_key("idempotency-key");
            let tries = Tries { cx, options, pace, pause: &pause, is_repeatable };
            let response = tries.run(|| self.once(cx, options, &method, &url, &headers, body)).await?;
            if matches!(response.status.as_u16(), 401 | 403)
                && let Some(warning) = secret.is_none().then(|| options.credentials.warn_once(&url)).flatten()
            {
                cx.log(Level::Warn, warning);
            }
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
        let http = self
            .http
            .get_or_init(|| build(self.access.http_proxy.as_ref()))
            .as_ref()
            .map_err(String::clone)?;
        let request =
            http.request(method.clone(), url.clone()).headers(headers.clone()).timeout(options.timeout);
        let request = match body.filter(|body| !body.is_empty()) {
            Some(body) => request.body(body.to_owned()),
            // Many servers refuse these without a length, which hyper leaves out for no body.
            None if [Method::POST, Method::PUT, Method::PATCH].contains(method) => {
                request.header(CONTENT_LENGTH, 0)
            }
            None => request,
        };
        Response::read(url, request.send().await?, options.max_body_bytes, cx.reserve(0)?).await
    }

    /// Every request passes here, so this is where the list of hosts is enforced.
    fn host(&self, url: &Url) -> Result<&(Pace, Pauses), String> {
        let ("http" | "https", Some(host), Some(port)) =
            (url.scheme(), url.host_str(), url.port_or_known_default())
        else {
            return Err("the URL must start with http:// or https://".to_owned());
        };
        self.hosts
            .get(&(host.to_owned(), port))
            .ok_or_else(|| format!("{host}:{port} is not allowed; see --allow-host"))
    }
}

/// It follows no redirect and takes no proxy from the environment, since either would reach a host that nobody named.
fn build(proxy: Option<&Proxy>) -> Result<reqwest::Client, String> {
    let tls = anabranch_tls::client(anabranch_tls::system_roots()).map_err(|error| error.to_string())?;
    let mut client = reqwest::Client::builder()
        .tls_backend_preconfigured(tls.with_no_client_auth())
        .redirect(reqwest::redirect::Policy::none())
        .no_proxy();
    if let Some(Proxy(url)) = proxy {
        client =
            client.proxy(reqwest::Proxy::all(url.clone()).map_err(|error| error.without_url().to_string())?);
    }
    client
        .user_agent(concat!("anabranch/", env!("CARGO_PKG_VERSION")))
        .build()
        .map_err(|error| error.to_string())
}
