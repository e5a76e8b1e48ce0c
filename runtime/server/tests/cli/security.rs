use std::net::TcpListener;
use std::sync::Arc;

use anabranch::flight::Client;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};

use crate::calls::{connect, open_echo, request};
use crate::process::{Home, Run, assert_mentions};

const SERVE_TLS: &str =
    "serve --store memory --vgi-http 127.0.0.1:0 --tls-cert server.pem --tls-key server.key";

/// It has `tokens`, `ca.pem`, and a `.pem` and a `.key` for each of `server`, `ada` and `bo`.
fn home_with_credentials() -> Home {
    let home = Home::new();
    home.write("tokens", "ada ada-token\nbo bo-token");
    let mut params = CertificateParams::default();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.distinguished_name.push(DnType::CommonName, "ca");
    let ca = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
    home.write("ca.pem", &ca.pem());
    for name in ["server", "ada", "bo"] {
        let (params, key) =
            (CertificateParams::new(["127.0.0.1".into()]).unwrap(), KeyPair::generate().unwrap());
        home.write(&format!("{name}.pem"), &params.signed_by(&key, &ca).unwrap().pem());
        home.write(&format!("{name}.key"), &key.serialize_pem());
    }
    home
}

/// The response to an empty VGI request, which is 415 for a caller who is let in.
fn https(home: &Home, url: &str, identity: Option<&str>, headers: &str) -> std::io::Result<String> {
    let certificate = |name: &str| CertificateDer::from_pem_file(home.path(&format!("{name}.pem"))).unwrap();
    let key = |name: &str| PrivateKeyDer::from_pem_file(home.path(&format!("{name}.key"))).unwrap();
    let mut roots = RootCertStore::empty();
    roots.add(certificate("ca")).unwrap();
    #[expect(deprecated, reason = "ring is the provider that the server has")]
    let config = ClientConfig::builder_with_provider(rustls::crypto::ring::default_provider().into());
    let config = config.with_safe_default_protocol_versions().unwrap().with_root_certificates(roots);
    let config = match identity {
        Some(name) => config.with_client_auth_cert(vec![certificate(name)], key(name)).unwrap(),
        None => config.with_no_client_auth(),
    };
    let tls = ClientConnection::new(Arc::new(config), "127.0.0.1".try_into().unwrap()).unwrap();
    request(StreamOwned::new(tls, connect(url)), "POST /vgi.v2/bind", headers)
}

#[tokio::test(flavor = "multi_thread")]
async fn status_over_tls_shows_what_the_token_has_open() {
    let home = home_with_credentials();
    let server = home.anabranch(&format!("{SERVE_TLS} --token-file tokens")).serves();
    let (flight, http) = (server.url("flight"), server.url("vgi-http"));
    assert!(flight.starts_with("grpc+tls://") && http.starts_with("https://"));
    assert_mentions(&https(&home, http, None, "").unwrap(), &["HTTP/1.1 401"]);
    assert_mentions(
        &https(&home, http, None, "authorization: Bearer bo-token\r\n").unwrap(),
        &["HTTP/1.1 415"],
    );

    let ada = Client::builder().tls_ca(home.read("ca.pem")).token("ada-token").connect(flight).await.unwrap();
    let _echo = open_echo(&ada).await.unwrap();
    let execution = &ada.open_substreams().await.unwrap()[0].execution_id;
    let status = |flags: &str| home.anabranch(&format!("status --server {flight} --tls-ca ca.pem {flags}"));
    home.write("mine", "ada-token\n");
    let shown = status("--token-file mine").env("ANABRANCH_TOKEN", "bo-token").succeeds();
    assert_mentions(
        &shown,
        &["EXECUTION", execution, "echo", " 3  ", "1 live execution, 1 open substream\n"],
    );
    assert_eq!(
        status("").env("ANABRANCH_TOKEN", "bo-token").succeeds(),
        "0 live executions, 0 open substreams\n"
    );
    assert_mentions(&status("").fails(1), &["unauthenticated"]);
    let error = status("--token-file tokens").fails(1);
    assert!(error.contains("bad_token") && !error.contains("ada-token"), "{error}");
}

#[tokio::test(flavor = "multi_thread")]
async fn mutual_tls_lets_in_only_those_with_a_certificate() {
    let home = home_with_credentials();
    let server = home.anabranch(&format!("{SERVE_TLS} --tls-client-ca ca.pem")).serves();
    let (flight, http) = (server.url("flight"), server.url("vgi-http"));
    https(&home, http, None, "").unwrap_err();
    assert_mentions(&https(&home, http, Some("bo"), "").unwrap(), &["HTTP/1.1 415"]);

    let ada = Client::builder()
        .tls_ca(home.read("ca.pem"))
        .tls_identity(home.read("ada.pem"), home.read("ada.key"));
    let _echo = open_echo(&ada.connect(flight).await.unwrap()).await.unwrap();
    let status = |flags: &str| home.anabranch(&format!("status --server {flight} --tls-ca ca.pem {flags}"));
    assert_mentions(&status("--tls-cert ada.pem --tls-key ada.key").succeeds(), &["1 open substream"]);
    assert_mentions(&status("--tls-cert bo.pem --tls-key bo.key").succeeds(), &["0 open substreams"]);
    assert_mentions(&status("").fails(1), &["connection_"]);
}

#[test]
fn tls_that_is_half_set_up_is_refused() {
    let home = home_with_credentials();
    home.write("a.toml", "tls_client_ca = 'ca.pem'");
    let cases = [
        ("--tls-cert server.pem", "both --tls-cert and --tls-key"),
        ("--config a.toml", "both --tls-cert and --tls-key"),
        ("--tls-cert server.pem --tls-key absent", "cannot read --tls-key absent"),
        ("--tls-cert server.pem --tls-key ada.key", "cannot be used together"),
    ];
    for (flags, explanation) in cases {
        assert_mentions(&home.anabranch(&format!("serve {flags}")).fails(1), &[explanation]);
    }
}

/// Nothing here can come to listen: the store, which opens between the check and the bind, is unusable, and
/// the port is taken besides.
#[test]
fn a_listener_off_loopback_needs_authentication_or_a_waiver() {
    let (home, taken) = (home_with_credentials(), TcpListener::bind("127.0.0.1:0").unwrap());
    let port = taken.local_addr().unwrap().port();
    let tls = "--tls-cert server.pem --tls-key server.key";
    let mutual = format!("{tls} --tls-client-ca ca.pem");
    for listener in ["--flight", "--vgi-http", "--vgi-tcp"] {
        let takes_credentials = listener != "--vgi-tcp";
        let cases = [
            ("", false),
            (tls, false),
            ("--token-file tokens", takes_credentials),
            (&mutual, takes_credentials),
            ("--allow-unauthenticated", true),
        ];
        for (flags, passes) in cases {
            let error = home
                .anabranch(&format!("serve --store tokens/a.db {listener} 0.0.0.0:{port} {flags}"))
                .fails(1);
            let refusal = [listener, "off loopback", "--allow-unauthenticated"];
            assert_mentions(&error, if passes { &["cannot open the store"] } else { &refusal });
        }
    }
}
