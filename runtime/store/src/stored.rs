//! What the SQL back ends share: how values are stored, and checked when they are read back.

use std::fmt::Display;
use std::time::Duration;

use bytes::Bytes;

use crate::{Definition, Error, ExecutionId, Key, Recording, Result};

/// The version of the stored format that this build reads and writes.
pub const FORMAT_VERSION: u32 = 2;

/// How far a live execution has come.
pub(crate) struct Status {
    pub(crate) sealed: bool,
    pub(crate) result: Option<Recording>,
}

impl Status {
    pub(crate) fn check_unsealed(&self) -> Result<()> {
        if self.sealed { Err(Error::Sealed) } else { Ok(()) }
    }

    pub(crate) fn check_unretired(&self) -> Result<()> {
        if self.result.is_some() { Err(Error::Retired) } else { Ok(()) }
    }
}

/// Gives the version, if this build can read it or migrate it.
pub(crate) fn check_version(version: i64) -> Result<usize> {
    if version > FORMAT_VERSION.into() {
        return Err(Error::Unreadable(format!(
            "it has format version {version}, and this build reads version {FORMAT_VERSION}: use a newer Anabranch"
        )));
    }
    if version < 1 {
        return Err(damaged(format_args!("there is no format version {version}")));
    }
    Ok(version as usize)
}

/// The tables that a store of this version has beside those of executions.
pub(crate) fn job_tables(version: usize) -> &'static [&'static str] {
    if version >= 2 { &["jobs", "answers"] } else { &[] }
}

pub(crate) fn checksum(bytes: &[u8]) -> i64 {
    crc32fast::hash(bytes).into()
}

/// A database would not notice a changed byte by itself.
pub(crate) fn verified(payload: Vec<u8>, stored_checksum: i64) -> Result<Bytes> {
    if checksum(&payload) != stored_checksum {
        return Err(damaged("a payload does not match its checksum"));
    }
    Ok(payload.into())
}

/// It covers the key, so that a damaged index cannot give one row the answer of another.
pub(crate) fn answer_checksum(key: &Key, payload: &[u8]) -> i64 {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(key);
    hasher.update(payload);
    hasher.finalize().into()
}

pub(crate) fn verify_answer(key: &Key, payload: &[u8], stored_checksum: i64) -> Result<()> {
    match answer_checksum(key, payload) == stored_checksum {
        true => Ok(()),
        false => Err(damaged("an answer of the job does not match its checksum")),
    }
}

/// Binds a number to look for. One past `i64::MAX` becomes negative, and so matches no row.
pub(crate) fn sought(number: u64) -> i64 {
    number.cast_signed()
}

pub(crate) fn lease_ms(lease: Duration) -> i64 {
    i64::try_from(lease.as_nanos().div_ceil(1_000_000)).unwrap_or(i64::MAX)
}

/// The execution that a probe writes and deletes. No random id is all zeros.
pub(crate) fn probe() -> (ExecutionId, Definition) {
    let definition = Definition {
        principal: String::new(),
        function: String::new(),
        state_version: 0,
        call: Bytes::new(),
    };
    (ExecutionId::from_bytes([0; 16]), definition)
}

pub(crate) fn damaged(cause: impl Display) -> Error {
    Error::Unreadable(format!("the store is damaged: {cause}"))
}

/// Says which store could not be opened.
pub(crate) fn opening(store: impl Display, error: Error) -> Error {
    let naming = |cause| format!("cannot open {store} as a store: {cause}");
    match error {
        Error::Full(cause) => Error::Full(naming(cause)),
        Error::Unavailable(cause) => Error::Unavailable(naming(cause)),
        Error::Unreadable(cause) => Error::Unreadable(naming(cause)),
        Error::Misconfigured(cause) | Error::Invalid(cause) => Error::Misconfigured(naming(cause)),
        other => other,
    }
}
