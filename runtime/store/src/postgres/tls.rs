//! The server certificates that libpq accepts, and rustls by itself does not.

use std::sync::Arc;

use anabranch_tls::rustls::client::danger::{
    HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier,
};
use anabranch_tls::rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use anabranch_tls::rustls::crypto::{
    WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature,
};
use anabranch_tls::rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use anabranch_tls::rustls::server::ParsedCertificate;
use anabranch_tls::rustls::{CertificateError, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};
use x509_cert::der::Decode;
use x509_cert::der::oid::db::rfc4519::COMMON_NAME;
use x509_cert::der::oid::db::rfc5280::ID_CE_SUBJECT_ALT_NAME;
use x509_cert::{Certificate, TbsCertificate};

#[derive(Debug)]
pub(super) struct Verifier {
    /// The file of `sslrootcert`, or nothing to accept any certificate.
    trusted: Option<(Vec<CertificateDer<'static>>, RootCertStore)>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl Verifier {
    /// Accepts what these authorities have signed, and a server that shows one of these very certificates.
    pub(super) fn trusting(certificates: Vec<CertificateDer<'static>>) -> Arc<Self> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(certificates.iter().cloned());
        Self::new(Some((certificates, roots)))
    }

    /// For `sslmode=prefer`, where an impostor could as well offer no TLS at all.
    pub(super) fn trusting_anyone() -> Arc<Self> {
        Self::new(None)
    }

    fn new(trusted: Option<(Vec<CertificateDer<'static>>, RootCertStore)>) -> Arc<Self> {
        Arc::new(Self { trusted, algorithms: anabranch_tls::provider().signature_verification_algorithms })
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        shown: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let Some((certificates, roots)) = &self.trusted else { return Ok(ServerCertVerified::assertion()) };
        let parsed = ParsedCertificate::try_from(shown)?;
        let named = verify_server_name(&parsed, name);
        let signed = verify_server_cert_signed_by_trust_anchor(
            &parsed,
            roots,
            intermediates,
            now,
            self.algorithms.all,
        );
        // `openssl req -x509` marks its certificate as an authority, and gives it only a common name.
        if (signed.is_err() || named.is_err()) && certificates.contains(shown) {
            let fields =
                Certificate::from_der(shown).map_err(|_| CertificateError::BadEncoding)?.tbs_certificate;
            check_dates(&fields, now)?;
            if !is_named_only_by_subject(&fields, name) {
                named?;
            }
        } else {
            signed.and(named)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

fn check_dates(
    TbsCertificate { validity, .. }: &TbsCertificate,
    now: UnixTime,
) -> Result<(), CertificateError> {
    if now.as_secs() < validity.not_before.to_unix_duration().as_secs() {
        Err(CertificateError::NotValidYet)
    } else if now.as_secs() > validity.not_after.to_unix_duration().as_secs() {
        Err(CertificateError::Expired)
    } else {
        Ok(())
    }
}

fn is_named_only_by_subject(fields: &TbsCertificate, name: &ServerName<'_>) -> bool {
    let has_other_names =
        fields.extensions.iter().flatten().any(|each| each.extn_id == ID_CE_SUBJECT_ALT_NAME);
    let common = fields.subject.0.iter().flat_map(|part| part.0.iter()).find(|each| each.oid == COMMON_NAME);
    !has_other_names
        && common.is_some_and(|common| common.value.value().eq_ignore_ascii_case(name.to_str().as_bytes()))
}
