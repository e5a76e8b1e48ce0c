//! Tokens that a client carries for us, and can neither read nor change.

use std::time::{Duration, SystemTime};

use anabranch_core::{Error, ErrorKind, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use chacha20poly1305::aead::{Aead, Payload};
use chacha20poly1305::{KeyInit, XChaCha20Poly1305, XNonce};
use serde::Serialize;
use serde::de::DeserializeOwned;
use sha2::{Digest, Sha256};

const LEAST_KEY_BYTES: usize = 32;
const NONCE_BYTES: usize = 24;

/// What can be encrypted. A token of one kind, or of an earlier layout, is never read as another.
pub(super) trait Token: Serialize + DeserializeOwned {
    const KIND: &'static str;
}

pub(crate) struct Tokens {
    cipher: XChaCha20Poly1305,
    lifetime: Duration,
}

impl Tokens {
    pub(crate) fn new(key: Option<&[u8]>, lifetime: Duration) -> Result<Self> {
        let key: [u8; 32] = match key {
            Some(key) if key.len() < LEAST_KEY_BYTES => {
                return Err(Error::invalid(format!("a cursor key needs at least {LEAST_KEY_BYTES} bytes")));
            }
            Some(key) => Sha256::digest(key).into(),
            None => random()?,
        };
        Ok(Self { cipher: XChaCha20Poly1305::new(&key.into()), lifetime })
    }

    pub(super) fn encrypt<T: Token>(&self, token: &T, principal: &str) -> Result<String> {
        let nonce: [u8; NONCE_BYTES] = random()?;
        let plain = postcard::to_stdvec(token).map_err(Error::failed)?;
        let payload = Payload { msg: &plain, aad: &bound_to::<T>(principal) };
        let secret = self.cipher.encrypt(&XNonce::from(nonce), payload).map_err(Error::failed)?;
        Ok(BASE64_STANDARD.encode([&nonce[..], &secret].concat()))
    }

    pub(super) fn decrypt<T: Token>(&self, text: Option<&str>, principal: &str) -> Result<T> {
        let open = || {
            let bytes = BASE64_STANDARD.decode(text?).ok()?;
            let (nonce, secret) = bytes.split_first_chunk::<NONCE_BYTES>()?;
            let plain = self
                .cipher
                .decrypt(&XNonce::from(*nonce), Payload { msg: secret, aad: &bound_to::<T>(principal) })
                .ok()?;
            postcard::from_bytes(&plain).ok()
        };
        open().ok_or_else(|| {
            invalid_cursor("is missing or damaged, or was made for another principal or under another key")
        })
    }

    pub(super) fn check_fresh(&self, made: SystemTime) -> Result<()> {
        match made.elapsed() {
            Ok(age) if age > self.lifetime => {
                Err(invalid_cursor(&format!("has expired after cursor_lifetime = {:?}", self.lifetime)))
            }
            _ => Ok(()),
        }
    }
}

pub(super) fn invalid_cursor(fault: &str) -> Error {
    Error::new(ErrorKind::InvalidArgument, "invalid_cursor", format!("the stream's cursor {fault}"))
}

fn bound_to<T: Token>(principal: &str) -> Vec<u8> {
    format!("{}\0{principal}", T::KIND).into_bytes()
}

pub(super) fn random<const N: usize>() -> Result<[u8; N]> {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).map(|()| bytes).map_err(Error::failed)
}
