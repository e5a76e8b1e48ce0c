//! The bytes of VGI: IPC streams back to back, one-row records, and control keys in batch metadata.

mod fingerprint;
mod frame;
pub(crate) mod keys;
mod output;
pub(crate) mod record;
mod request;

use std::fmt::Display;

use anabranch_core::{Error, ErrorKind};

pub(crate) use self::fingerprint::{Digest, Fingerprint, repeated_request};
pub(crate) use self::frame::{Frame, StreamReader, StreamWriter};
pub(crate) use self::output::{Output, Unsent};
pub(crate) use self::record::{Record, Row};
pub(crate) use self::request::{Request, Version, unsupported_protocol};

pub(crate) fn bad_request(message: impl Display) -> Error {
    Error::new(ErrorKind::InvalidArgument, "bad_request", message)
}

pub(crate) fn schema_changed(function: &str) -> Error {
    let message = format!("the output of `{function}` has changed since the query was planned");
    Error::new(ErrorKind::FailedPrecondition, "schema_changed", message)
}

pub(crate) fn too_large(message: impl Display) -> Error {
    Error::new(
        ErrorKind::ResourceExhausted,
        "message_too_large",
        format!("{message} (the setting is max_message_bytes)"),
    )
}

pub(crate) fn from_ipc(error: anabranch_ipc::Error) -> Error {
    match error {
        anabranch_ipc::Error::TooLarge { .. } => too_large(error),
        _ => bad_request(error),
    }
}
