//! The set-up of rustls that all of Anabranch shares. It is apart from `anabranch-net`, because the store needs it too.

use std::sync::Arc;

pub use rustls;
use rustls::client::WantsClientCert;
use rustls::crypto::{CryptoProvider, ring};
use rustls::{ClientConfig, ConfigBuilder, RootCertStore};

/// The provider that the embedder has installed, or else ring. The process's default stays the embedder's to choose.
#[expect(deprecated, reason = "ring has no post-quantum key exchange, which the manual says")]
pub fn provider() -> Arc<CryptoProvider> {
    CryptoProvider::get_default().cloned().unwrap_or_else(|| Arc::new(ring::default_provider()))
}

/// Makes [`provider`] the process's default, for a library that panics without one.
pub fn install_provider() {
    // This fails only if there is a default already.
    let _ = CryptoProvider::clone(&provider()).install_default();
}

/// The authorities that the system trusts, of which there may be none.
pub fn system_roots() -> RootCertStore {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    roots
}

/// Starts on a client that trusts these authorities.
pub fn client(roots: RootCertStore) -> Result<ConfigBuilder<ClientConfig, WantsClientCert>, rustls::Error> {
    let builder = ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
    Ok(builder.with_root_certificates(roots))
}
