//! Reads a `postgres://` URL into a pool. No error repeats the URL, which may hold a password.

use std::error::Error as _;
use std::net::IpAddr;
use std::time::Duration;

use anabranch_tls::rustls::pki_types::pem::PemObject;
use anabranch_tls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use anabranch_tls::rustls::{ClientConfig, RootCertStore};
use tokio_postgres::Config;
use tokio_postgres::config::{Host, SslMode};
use tokio_postgres_rustls::MakeRustlsConnect;
use url::form_urlencoded;

use super::connector::{Connector, Pool};
use super::tls::Verifier;
use crate::{Error, Result};

const DEFAULT_POOL_SIZE: usize = 16;
/// How soon a database that has vanished from the network is noticed.
const SILENCE: Duration = Duration::from_secs(30);

/// The parameters that tokio-postgres does not know, or reads otherwise.
#[derive(Default)]
struct Extras {
    sslmode: Option<String>,
    sslrootcert: Option<String>,
    sslcert: Option<String>,
    sslkey: Option<String>,
    pool_size: Option<String>,
    prepared_statements: Option<String>,
}

/// The pool, which has not connected yet, and a name for it that is safe to show.
pub(super) fn pool(url: &str) -> Result<(Pool, String)> {
    let (url, extras) = split(url)?;
    let mut config: Config = url.parse().map_err(|error: tokio_postgres::Error| {
        unusable(error.source().map_or_else(|| error.to_string(), ToString::to_string))
    })?;
    fill_in_defaults(&mut config);
    config.ssl_mode(ssl_mode(&config, &extras)?);
    let size = match &extras.pool_size {
        Some(size) => size.parse().ok().filter(|size| (1..=10_000).contains(size)),
        None => Some(DEFAULT_POOL_SIZE),
    };
    let size = size.ok_or_else(|| unusable("pool_size must be from 1 to 10000"))?;
    let (name, tls) = (name(&config), tls(config.get_ssl_mode(), &extras)?);
    let prepares = extras.prepared_statements.as_deref().map(str::parse).transpose();
    let prepares = prepares.map_err(|_| unusable("prepared_statements must be true or false"))?;
    let manager = Connector::new(config, MakeRustlsConnect::new(tls), prepares).map_err(unusable)?;
    Ok((Pool::builder(manager).max_size(size).build().map_err(unusable)?, name))
}

/// Takes the extras out of a URL. A URL parser would refuse the list of hosts that libpq allows.
fn split(url: &str) -> Result<(String, Extras)> {
    if !url.starts_with("postgres://") && !url.starts_with("postgresql://") {
        return Err(unusable("it must start with postgres:// or postgresql://"));
    }
    let (credentials, rest) = url.split_at(url.find('@').map_or(0, |at| at + 1));
    let at_is_in_a_parameter = credentials.split_once('?').is_some_and(|(_, after)| after.contains('='));
    if rest.contains('@') || at_is_in_a_parameter {
        return Err(unusable("write an @ in a user name, password or parameter as %40, and a ? as %3F"));
    }
    let (place, query) = rest.split_once('?').unwrap_or((rest, ""));
    if place.contains(['&', '=']) {
        return Err(unusable("its parameters must follow a ?"));
    }
    let (mut extras, mut kept) = (Extras::default(), Vec::new());
    for parameter in query.split('&') {
        let Some((key, value)) = form_urlencoded::parse(parameter.as_bytes()).next() else { continue };
        let value = Some(value.into_owned());
        match &*key {
            "sslmode" => extras.sslmode = value,
            "sslrootcert" => extras.sslrootcert = value,
            "sslcert" => extras.sslcert = value,
            "sslkey" => extras.sslkey = value,
            "pool_size" => extras.pool_size = value,
            "prepared_statements" => extras.prepared_statements = value,
            // Only a host that takes writes is of use, whichever kind the URL asks for.
            "target_session_attrs" => {}
            _ => kept.push(parameter),
        }
    }
    Ok((format!("{credentials}{place}?{}", kept.join("&")), extras))
}

fn fill_in_defaults(config: &mut Config) {
    if let (None, Ok(password)) = (config.get_password(), std::env::var("PGPASSWORD")) {
        config.password(password);
    }
    let application = config.get_application_name().unwrap_or("anabranch").to_owned();
    let unacknowledged = config.get_tcp_user_timeout().copied().unwrap_or(SILENCE);
    let idle = config.get_keepalives_idle().min(SILENCE);
    config.application_name(application);
    config.tcp_user_timeout(unacknowledged).keepalives_idle(idle);
}

/// Unlike in libpq, TLS depends on what the other end offers only if the URL asks for that.
fn ssl_mode(config: &Config, extras: &Extras) -> Result<SslMode> {
    let is_local = |host: &Host| match host {
        Host::Tcp(name) => name == "localhost" || name.parse().is_ok_and(|ip: IpAddr| ip.is_loopback()),
        #[cfg(unix)]
        Host::Unix(_) => true,
    };
    let stays_here =
        config.get_hosts().iter().all(is_local) && config.get_hostaddrs().iter().all(IpAddr::is_loopback);
    let has_certificates = extras.sslrootcert.is_some() || extras.sslcert.is_some();
    match extras.sslmode.as_deref() {
        None if stays_here && !has_certificates => Ok(SslMode::Disable),
        Some("disable") => Ok(SslMode::Disable),
        None | Some("require" | "verify-ca" | "verify-full") => Ok(SslMode::Require),
        Some("allow" | "prefer") => Ok(SslMode::Prefer),
        Some(_) => Err(unusable("sslmode must be disable, allow, prefer, require, verify-ca or verify-full")),
    }
}

fn tls(mode: SslMode, extras: &Extras) -> Result<ClientConfig> {
    let (mut roots, mut verifier) = (RootCertStore::empty(), None);
    match extras.sslrootcert.as_deref() {
        _ if mode == SslMode::Disable => {}
        None if mode == SslMode::Prefer => verifier = Some(Verifier::trusting_anyone()),
        None | Some("system") => roots = anabranch_tls::system_roots(),
        Some(path) => verifier = Some(Verifier::trusting(certificates("sslrootcert", path)?)),
    }
    let builder = anabranch_tls::client(roots).map_err(unusable)?;
    let mut config = match (&extras.sslcert, &extras.sslkey) {
        (None, None) => builder.with_no_client_auth(),
        (Some(chain), Some(key)) => {
            let unreadable =
                |_| unusable(format_args!("sslkey {key:?} is not a readable private key in PEM"));
            let key = PrivateKeyDer::from_pem_file(key).map_err(unreadable)?;
            builder.with_client_auth_cert(certificates("sslcert", chain)?, key).map_err(unusable)?
        }
        _ => return Err(unusable("sslcert and sslkey go together")),
    };
    if let Some(verifier) = verifier {
        config.dangerous().set_certificate_verifier(verifier);
    }
    // sslnegotiation=direct needs it.
    config.alpn_protocols = vec![b"postgresql".into()];
    Ok(config)
}

fn certificates(parameter: &str, path: &str) -> Result<Vec<CertificateDer<'static>>> {
    match CertificateDer::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, _>>) {
        Ok(found) if found.is_empty() => {
            Err(unusable(format_args!("{parameter} {path:?} has no certificate in PEM")))
        }
        Ok(found) => Ok(found),
        Err(error) => Err(unusable(format_args!("cannot read {parameter} {path:?}: {error}"))),
    }
}

fn name(config: &Config) -> String {
    let hosts = config.get_hosts().iter().map(|host| match host {
        Host::Tcp(name) => name.clone(),
        #[cfg(unix)]
        Host::Unix(directory) => directory.display().to_string(),
    });
    let database = config.get_dbname().or(config.get_user()).unwrap_or_default();
    format!("the database {database:?} on {:?}", hosts.collect::<Vec<_>>().join(","))
}

fn unusable(cause: impl std::fmt::Display) -> Error {
    Error::Misconfigured(format!("cannot use the PostgreSQL URL: {cause}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tls_is_needed_off_this_machine_unless_it_is_turned_off() {
        for (url, expected) in [
            ("postgres://u:p?w@localhost/db", SslMode::Disable),
            ("postgres://[::1]:5433,127.0.0.1/db?pool_size=2", SslMode::Disable),
            ("postgres:///db?host=/run/postgresql", SslMode::Disable),
            ("postgres://db.example/db?sslmode=disable", SslMode::Disable),
            ("postgres://db.example/db", SslMode::Require),
            ("postgres://localhost,db.example/db", SslMode::Require),
            ("postgres://localhost/db?hostaddr=192.0.2.1", SslMode::Require),
            ("postgres://localhost/db?sslrootcert=ca.pem", SslMode::Require),
        ] {
            let (rest, extras) = split(url).unwrap();
            assert_eq!(ssl_mode(&rest.parse().unwrap(), &extras), Ok(expected), "{url}");
        }
    }

    #[test]
    fn a_bad_url_is_explained_without_its_password() {
        for (url, cause) in [
            ("mysql://u:hunter2@localhost", "must start with postgres://"),
            ("postgres://u:a@hunter2@localhost", "as %40"),
            ("postgres://localhost/db?password=hunter2@localhost", "as %40"),
            ("postgres://localhost/db&password=hunter2", "must follow a ?"),
            ("postgres://u:hunter2@localhost:port", "`port`"),
            ("postgres://u:hunter2@localhost?sslmode=maybe", "sslmode must be"),
            ("postgres://u:hunter2@localhost?prepared_statements=2", "true or false"),
            ("postgres://u:hunter2@/db", "names no host"),
            ("postgres://u:hunter2@localhost?pool_size=0", "pool_size must be"),
            ("postgres://u:hunter2@localhost?poolsize=1", "unknown option `poolsize`"),
            ("postgres://u:hunter2@localhost?sslrootcert=/absent", "cannot read sslrootcert"),
            ("postgres://u:hunter2@localhost?sslkey=key.pem", "go together"),
        ] {
            let error = pool(url).map(drop).unwrap_err().to_string();
            assert!(error.contains(cause) && !error.contains("hunter2"), "{error}");
        }
    }
}
