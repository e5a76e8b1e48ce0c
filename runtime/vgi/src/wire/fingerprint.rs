//! Tells an HTTP request that is sent again from a new one.
//!
//! Buffering and aggregate calls carry no sequence number, and DuckDB repeats a request whose reply was lost. A
//! repeat has the same body, but so has the next chunk of a constant column. So each reply to an aggregate's call
//! sets a new cookie: a repeat carries the same cookie again, and the next chunk never does. DuckDB sends no cookie
//! with a buffering call, where a body that comes twice can only be refused.

use anabranch_core::{Error, ErrorKind};
use sha2::{Digest as _, Sha256};

pub(crate) type Digest = [u8; 32];

#[derive(Clone, Copy)]
pub(crate) struct Fingerprint {
    /// Of the cookie and the body together.
    pub(crate) request: Digest,
    pub(crate) cookie: Option<Digest>,
}

impl Fingerprint {
    pub(crate) fn new(cookie: Option<&str>, body: &[u8]) -> Self {
        let cookie = cookie.map(|cookie| Digest::from(Sha256::digest(cookie)));
        let request =
            Sha256::new_with_prefix(cookie.unwrap_or_default()).chain_update(body).finalize().into();
        Self { request, cookie }
    }
}

pub(crate) fn repeated_request() -> Error {
    let message = "the same batch came twice over HTTP, which may be new rows or a request that was sent again; \
                   add a column that differs from row to row, use a socket, or count both with vgi_http_unsequenced";
    Error::new(ErrorKind::Aborted, "repeated_request", message)
}
