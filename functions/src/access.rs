//! What functions may reach outside the runtime. By default, nothing.

use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anabranch_core::{Error, ErrorKind, Result};

use crate::DataDir;

const DEFAULT_HTTP_WORKERS: usize = 32;
/// Long enough for a limit by the hour.
const DEFAULT_HTTP_MAX_WAIT: Duration = Duration::from_secs(3600);

/// The files and hosts that an operator has opened to functions. The default is none.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Access {
    data_dir: Option<DataDir>,
    reserved: Vec<PathBuf>,
    hosts: Vec<(String, u16)>,
    pub(crate) http_rate_limit: Option<f64>,
    http_workers: Option<NonZero<usize>>,
    http_max_wait: Option<Duration>,
    pub(crate) http_proxy: Option<Proxy>,
}

/// Its URL may hold a password.
#[derive(Clone)]
pub(crate) struct Proxy(pub(crate) url::Url);

impl std::fmt::Debug for Proxy {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0.origin().ascii_serialization())
    }
}

impl Access {
    /// Opens a directory, which must exist, and all that is in it. With the feature `s3` it may be a URL such as
    /// `s3://bucket/prefix`, which the `AWS_*` variables configure.
    pub fn with_data_dir(self, path: impl AsRef<Path>) -> Result<Self> {
        let DataDir(storage) = DataDir::new(path.as_ref())?;
        let storage = self.reserved.iter().try_fold(storage, |storage, file| storage.without(file))?;
        Ok(Self { data_dir: Some(DataDir(storage)), ..self })
    }

    /// Keeps a file out of reach even if it lies in the data directory, as a store or a file of tokens must be. It
    /// need not exist yet. For SQLite, name its `-wal`, `-shm` and `-journal` files too.
    pub fn without_file(mut self, path: impl AsRef<Path>) -> Result<Self> {
        if let Some(DataDir(storage)) = &mut self.data_dir {
            *storage = storage.without(path.as_ref())?;
        }
        self.reserved.push(path.as_ref().to_owned());
        Ok(self)
    }

    /// Allows calls to `HOST:PORT`. URLs must spell the host in the same way.
    pub fn with_host(mut self, host_and_port: &str) -> Result<Self> {
        if host_and_port.contains('*') {
            return Err(Error::invalid(format!("{host_and_port:?} has a wildcard; name each host and port")));
        }
        let parsed = host_and_port
            .rsplit_once(':')
            .and_then(|(host, port)| Some((url::Host::parse(host).ok()?.to_string(), port.parse().ok()?)));
        self.hosts.push(parsed.ok_or_else(|| {
            Error::invalid(format!("{host_and_port:?} is not HOST:PORT, as api.example.com:443 is"))
        })?);
        Ok(self)
    }

    /// Limits the requests a second to each host, for all callers together.
    pub fn with_http_rate_limit(self, requests_per_second: f64) -> Result<Self> {
        if requests_per_second.is_nan() || requests_per_second < crate::http::LEAST_RATE {
            return Err(Error::invalid(format!(
                "a rate limit is at least {} requests a second",
                crate::http::LEAST_RATE
            )));
        }
        Ok(Self { http_rate_limit: Some(requests_per_second), ..self })
    }

    /// Sets how many requests each HTTP function has in flight at most. It is 32 by default.
    pub fn with_http_workers(self, workers: NonZero<usize>) -> Self {
        Self { http_workers: Some(workers), ..self }
    }

    /// Sets the longest wait for a host's rate limit, which is an hour by default. Past it no more is sent.
    pub fn with_http_max_wait(self, longest: Duration) -> Self {
        Self { http_max_wait: Some(longest), ..self }
    }

    /// Sends every request of the HTTP functions through this proxy. The hosts behind it must still be allowed.
    pub fn with_http_proxy(self, url: &str) -> Result<Self> {
        let url = url::Url::parse(url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url =
            url.ok_or_else(|| Error::invalid("a proxy is a URL that starts with http:// or https://"))?;
        Ok(Self { http_proxy: Some(Proxy(url)), ..self })
    }

    /// The directory, or an error for the caller that names the flag.
    pub fn data_dir(&self) -> Result<&DataDir> {
        self.data_dir
            .as_ref()
            .ok_or_else(|| denied("no_data_dir", "no files may be touched; name a directory with --data-dir"))
    }

    /// Whether calls to this host and port are allowed.
    pub fn allows_host(&self, host: &str, port: u16) -> bool {
        self.hosts.iter().any(|allowed| (allowed.0.as_str(), allowed.1) == (host, port))
    }

    pub(crate) fn hosts(&self) -> &[(String, u16)] {
        &self.hosts
    }

    pub(crate) fn http_max_wait(&self) -> Duration {
        self.http_max_wait.unwrap_or(DEFAULT_HTTP_MAX_WAIT)
    }

    pub(crate) fn http_workers(&self) -> usize {
        self.http_workers.map_or(DEFAULT_HTTP_WORKERS, NonZero::get)
    }
}

pub(crate) fn denied(reason: &str, message: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::PermissionDenied, reason, message)
}
