//! Headers from `http` secrets, each for the URLs of its scope alone. The keys are those of DuckDB's own type.

use std::sync::atomic::{AtomicBool, Ordering};

use anabranch_core::{Bind, Error, Result, Secret, SecretLookup, Value};
use reqwest::header::{AUTHORIZATION, HeaderMap, HeaderValue};
use url::Url;

use super::request;

const SECRET_TYPE: &str = "http";

#[derive(Default)]
pub(super) struct Credentials {
    scoped: Vec<(Url, HeaderMap)>,
    /// Whether the caller sent secrets, and has not been told of a URL that none covers.
    may_warn: AtomicBool,
}

impl Credentials {
    /// A secret without a scope is never sent.
    pub(super) fn gather<A>(bind: &Bind<A>, name: Option<&str>, hosts: &[(String, u16)]) -> Result<Self> {
        let any = SecretLookup::of_type(SECRET_TYPE);
        let secrets = match name {
            Some(name) => match bind.require_secret(&any.named(name))? {
                secret if secret.scope().is_empty() => {
                    return Err(Error::invalid(format!(
                        "secret `{name}` needs a scope, such as https://api.example.com/"
                    )));
                }
                secret => vec![secret],
            },
            None => {
                // The rows' URLs are not known yet, so a client that holds secrets back is asked for each host's.
                for origin in hosts.iter().flat_map(|(host, port)| {
                    ["https", "http"].map(|scheme| format!("{scheme}://{host}:{port}/"))
                }) {
                    bind.secret(&any.clone().for_path(Url::parse(&origin).map_or(origin, String::from)));
                }
                bind.secrets().iter().filter(|secret| secret.secret_type() == SECRET_TYPE).collect()
            }
        };
        let (mut scoped, may_warn) = (Vec::new(), AtomicBool::new(!secrets.is_empty()));
        for secret in secrets {
            for scope in secret.scope() {
                let scope = parse_scope(scope).ok_or_else(|| {
                    Error::invalid(format!(
                        "the scope of secret `{}` must be an http:// or https:// URL without a query",
                        secret.name()
                    ))
                })?;
                scoped.push((scope, headers(secret)?));
            }
        }
        Ok(Self { scoped, may_warn })
    }

    /// For a URL that was refused without a secret.
    pub(super) fn warn_once(&self, url: &Url) -> Option<String> {
        let place = || format!("{}{}", url.origin().ascii_serialization(), url.path());
        self.may_warn
            .swap(false, Ordering::Relaxed)
            .then(|| format!("no secret has a scope that covers {}, so none was sent", place()))
    }

    pub(super) fn for_url(&self, url: &Url) -> Option<&HeaderMap> {
        let covering = self.scoped.iter().rev().filter(|(scope, _)| covers(scope, url));
        covering.max_by_key(|(scope, _)| scope.path().len()).map(|(_, headers)| headers)
    }
}

/// A query takes no part in [`covers`], so a scope with one would be wider than it looks.
fn parse_scope(scope: &str) -> Option<Url> {
    Url::parse(scope).ok().filter(|url| matches!(url.scheme(), "http" | "https") && url.query().is_none())
}

/// Compares parts, because as text `https://a.com` is also a prefix of `https://a.com.evil.org`.
fn covers(scope: &Url, url: &Url) -> bool {
    let below = url.path().strip_prefix(scope.path().trim_end_matches('/'));
    scope.origin() == url.origin()
        && below.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
        && (scope.path() == "/" || !may_climb(url.path()))
}

/// Parsing has resolved each plain `..`, but some servers also find one in `..%2F`, `..%5C` or `..;`.
fn may_climb(path: &str) -> bool {
    let decoded = path.to_ascii_lowercase().replace("%2e", ".").replace("%2f", "/").replace("%5c", "/");
    decoded.split(['/', ';']).any(|step| step == "..")
}

fn headers(secret: &Secret) -> Result<HeaderMap> {
    let mut headers = request::headers(secret.get::<Value>("extra_http_headers")?.as_ref())?;
    if let Some(token) = secret.get::<String>("bearer_token")? {
        let unusable =
            |_| Error::invalid(format!("the token of secret `{}` cannot go in a header", secret.name()));
        headers.insert(AUTHORIZATION, HeaderValue::try_from(format!("Bearer {token}")).map_err(unusable)?);
    }
    if headers.is_empty() {
        return Err(Error::invalid(format!(
            "secret `{}` has neither bearer_token nor extra_http_headers",
            secret.name()
        )));
    }
    headers.values_mut().for_each(|value| value.set_sensitive(true));
    Ok(headers)
}
