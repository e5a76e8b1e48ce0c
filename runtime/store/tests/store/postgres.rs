//! What only a shared database can get wrong. Each test has a server of its own.

use std::fs;
use std::io::Write;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anabranch_store::{Error, PostgresStore, Store};
use futures::FutureExt;
use futures::future::join_all;
use tempfile::TempDir;

use crate::fixture::{Fixture, commit};

pub struct Server {
    directory: TempDir,
    pub url: String,
}

impl Server {
    pub fn start() -> Arc<Self> {
        let mut server = Self { directory: TempDir::new().unwrap(), url: String::new() };
        server.url = server.control("start", "");
        Arc::new(server)
    }

    /// A synchronous standby of this server.
    pub fn standby(&self) -> Arc<Self> {
        let mut standby = Self { directory: TempDir::new().unwrap(), url: String::new() };
        let mut command = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/standby"));
        let output = command.args([self.directory.path(), standby.directory.path()]).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        standby.url = String::from_utf8(output.stdout).unwrap().trim().into();
        Arc::new(standby)
    }

    /// Its host and port.
    pub fn address(&self) -> &str {
        self.url.split(['@', '/']).nth(3).unwrap()
    }

    /// Changes a setting for every session, open or new.
    pub fn set(&self, setting: &str, value: &str) {
        self.sql(&format!("ALTER SYSTEM SET {setting} = '{value}'; SELECT pg_reload_conf()"));
        self.until(&format!("current_setting('{setting}') = '{value}'"));
    }

    pub fn until(&self, condition: &str) {
        let started = Instant::now();
        while self.sql(&format!("SELECT {condition}")) != "t" {
            assert!(started.elapsed() < Duration::from_secs(60), "never true: {condition}");
        }
    }

    pub fn sql(&self, statements: &str) -> String {
        self.control("sql", statements)
    }

    pub fn control(&self, action: &str, input: &str) -> String {
        let mut command = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/postgres"));
        command.arg(action).arg(self.directory.path()).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = command.spawn().unwrap();
        child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
        let output = child.wait_with_output().unwrap();
        assert!(output.status.success() || std::thread::panicking(), "tests/postgres {action} failed");
        String::from_utf8(output.stdout).unwrap().trim().into()
    }

    async fn refusal(&self, parameters: &str) -> Error {
        PostgresStore::connect(&format!("{}?{parameters}", self.url)).await.unwrap_err()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.control("crash", "");
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL, which .ci/run installs"]
async fn replicas_that_start_together_create_the_tables_once_and_share_them() {
    let server = Server::start();
    let replicas = join_all((0..8).map(|_| Fixture::on(&server))).await;
    assert_eq!(server.sql("SELECT version FROM anabranch.format"), "2");

    let id = replicas[0].execution().await;
    join_all((0..).zip(&replicas).map(|(substream, replica)| replica.committed(id, substream, "s", &[])))
        .await;
    replicas[1].seal(id, 8).await.unwrap();
    assert_eq!(replicas[2].all_states(id).await, ["s"; 8]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL, which .ci/run installs"]
async fn a_commit_outlives_a_crash_of_the_database_and_the_store_reconnects() {
    let server = Server::start();
    // Left to these settings, it would keep commits in memory for ten seconds.
    server.sql("ALTER SYSTEM SET synchronous_commit = off; ALTER SYSTEM SET wal_writer_delay = '10s'");
    server.sql("SELECT pg_reload_conf()");
    let store = Fixture::on(&server).await;
    let id = store.execution().await;
    store.committed(id, 0, "kept", &[]).await;

    server.control("crash", "");
    for _ in 0..2 {
        assert!(matches!(store.load(id).await, Err(Error::Unavailable(_))));
    }
    server.control("start", "");
    assert_eq!(store.all_states(id).await, ["kept"]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL, which .ci/run installs"]
async fn a_write_that_is_dropped_at_any_point_is_whole_or_absent_and_blocks_nobody() {
    let store = Fixture::postgres().await;
    let id = store.execution().await;
    for polls in 0.. {
        let attempt = store.spooled(id, polls, &[]).await;
        let mut write = store.commit(attempt, commit("whole", 0));
        let mut finished = false;
        for _ in 0..polls {
            finished = finished || write.as_mut().now_or_never().is_some();
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
        drop(write);
        // This needs the lock that the write held.
        assert!(matches!(store.seal(id, u64::MAX).await, Err(Error::WrongSubstreams { .. })));
        let committed = store.slots(id).await.unwrap().iter().filter(|slot| slot.committed).count();
        assert_eq!(store.all_states(id).await, vec!["whole"; committed]);
        if finished {
            return assert!(committed > 0 && polls > 2);
        }
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL, which .ci/run installs"]
async fn tables_that_cannot_be_read_are_refused_and_left_alone() {
    let server = Server::start();
    Fixture::on(&server).await.execution().await;
    for (change, cause) in [
        ("UPDATE anabranch.format SET version = 3", "format version 3, and this build reads version 2"),
        ("UPDATE anabranch.format SET version = 1; DROP TABLE anabranch.slots", "the table slots is missing"),
        ("DROP TABLE anabranch.format", "another program's tables"),
    ] {
        server.sql(change);
        let error = server.refusal("").await;
        assert!(matches!(&error, Error::Unreadable(message) if message.contains(cause)), "{error}");
        assert_eq!(server.sql("SELECT count(*) FROM anabranch.executions"), "1");
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL, which .ci/run installs"]
async fn a_changed_or_lost_state_is_an_error() {
    let server = Server::start();
    let store = Fixture::on(&server).await;
    let id = store.sealed().await.execution;
    for damage in ["UPDATE anabranch.states SET payload = 'stale'", "DELETE FROM anabranch.states"] {
        server.sql(damage);
        assert!(matches!(store.states(id, 0, 100).await, Err(Error::Unreadable(_))));
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL, which .ci/run installs"]
async fn a_database_that_allows_no_writes_is_refused() {
    let server = Server::start();
    Fixture::on(&server).await;
    let error = server.refusal("options=-c%20default_transaction_read_only%3Don").await;
    assert!(error.to_string().contains("does not allow writes"), "{error}");
}

#[tokio::test]
#[ignore = "needs PostgreSQL, which .ci/run installs"]
async fn a_role_needs_only_its_password_and_the_schema() {
    let server = Server::start();
    server.sql("CREATE ROLE worker LOGIN PASSWORD 'p@ss'; CREATE SCHEMA anabranch AUTHORIZATION worker");
    let as_worker = |password| server.url.replace("//postgres@", &format!("//worker:{password}@"));
    let error = PostgresStore::connect(&as_worker("hunter2")).await.unwrap_err().to_string();
    assert!(error.contains("password authentication failed") && !error.contains("hunter2"), "{error}");

    let store = PostgresStore::connect(&as_worker("p%40ss")).await.unwrap();
    assert_eq!(store.count("").await.unwrap().all, 0);
    assert!(!format!("{store:?}").contains("p@ss"));

    // Another try would not bring a right back.
    server.sql("REVOKE INSERT ON anabranch.executions FROM worker");
    assert!(matches!(store.probe().await, Err(Error::Invalid(cause)) if cause.contains("permission denied")));
    server.sql("REVOKE SELECT ON anabranch.format FROM worker");
    assert!(matches!(PostgresStore::connect(&as_worker("p%40ss")).await, Err(Error::Misconfigured(_))));
}

#[tokio::test]
#[ignore = "needs PostgreSQL, which .ci/run installs"]
async fn tls_checks_the_certificate_and_its_name() {
    let server = Server::start();
    assert!(server.refusal("sslmode=require").await.to_string().contains("does not support TLS"));

    let path = |name| server.directory.path().join(name);
    let [ours, other] =
        ["127.0.0.1"; 2].map(|name| rcgen::generate_simple_self_signed([name.into()]).unwrap());
    fs::write(path("server.crt"), ours.cert.pem()).unwrap();
    fs::write(path("server.key"), ours.signing_key.serialize_pem()).unwrap();
    fs::write(path("other.crt"), other.cert.pem()).unwrap();
    server.control("crash", "");
    server.control("start", "");

    let trusting = |name| format!("{}?sslrootcert={}", server.url, path(name).display());
    let _store = PostgresStore::connect(&trusting("server.crt")).await.unwrap();
    let encrypted =
        "SELECT ssl FROM pg_stat_ssl JOIN pg_stat_activity USING (pid) WHERE application_name = 'anabranch'";
    assert_eq!(server.sql(encrypted), "t");
    for url in [trusting("other.crt"), trusting("server.crt").replace("127.0.0.1", "localhost")] {
        let error = PostgresStore::connect(&url).await.unwrap_err().to_string();
        assert!(error.contains("invalid peer certificate"), "{error}");
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL, which .ci/run installs"]
async fn urls_and_certificates_that_libpq_takes_are_taken() {
    let server = Server::start();
    let connect =
        async |parameters: &str| PostgresStore::connect(&format!("{}?{parameters}", server.url)).await;
    for parameters in ["sslmode=prefer", "sslmode=allow", "target_session_attrs=primary"] {
        connect(parameters).await.unwrap();
    }

    // This is what PostgreSQL's manual has `openssl req -x509` make: an authority, with only a common name.
    let path = |name| server.directory.path().join(name);
    let serve = |name: &str, last_year| {
        let (key, mut fields) = (rcgen::KeyPair::generate().unwrap(), rcgen::CertificateParams::default());
        fields.distinguished_name.push(rcgen::DnType::CommonName, name);
        fields.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
        fields.not_after = rcgen::date_time_ymd(last_year, 1, 1);
        _ = fs::rename(path("server.crt"), path("former.crt"));
        fs::write(path("server.crt"), fields.self_signed(&key).unwrap().pem()).unwrap();
        fs::write(path("server.key"), key.serialize_pem()).unwrap();
        server.control("crash", "");
        server.control("start", "");
    };
    let trusting = |name| format!("sslrootcert={}", path(name).display());
    for (name, last_year, cause) in
        [("db.example", 4000, "not valid for name"), ("127.0.0.1", 2000, "Expired")]
    {
        serve(name, last_year);
        let error = server.refusal(&trusting("server.crt")).await.to_string();
        assert!(error.contains(cause), "{error}");
    }
    serve("127.0.0.1", 4000);
    for parameters in [trusting("server.crt"), "sslmode=prefer".into()] {
        let _store = connect(&parameters).await.unwrap();
        server.until("bool_and(ssl) FROM pg_stat_ssl JOIN pg_stat_activity USING (pid) WHERE application_name = 'anabranch'");
    }
    for parameters in
        [trusting("former.crt"), trusting("former.crt") + "&sslmode=prefer", "sslmode=require".into()]
    {
        let error = server.refusal(&parameters).await.to_string();
        assert!(error.contains("invalid peer certificate"), "{error}");
    }
}
