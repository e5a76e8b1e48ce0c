//! The stream that opens a call.

use anabranch_core::{Error, ErrorKind, Result};

use super::{Fingerprint, Frame, Record, bad_request};

const PROTOCOL: &str = "vgi.v2";

/// Nothing is negotiated: each reply is written for the version on its request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
pub(crate) enum Version {
    V2_0,
    V2_1,
    V2_2,
}

pub(crate) struct Request {
    pub(crate) method: String,
    pub(crate) version: Version,
    pub(crate) params: Record,
    /// Set where the request may be a repeat that must not count twice.
    pub(crate) fingerprint: Option<Fingerprint>,
}

impl Request {
    pub(crate) fn method_of(frame: &Frame) -> Option<&str> {
        frame.get("vgi_rpc.method")
    }

    pub(crate) fn parse(frame: &Frame, max_bytes: usize) -> Result<Self> {
        match frame.get("vgi_rpc.protocol") {
            Some(PROTOCOL) => {}
            Some(other) => return Err(unsupported_protocol(other)),
            None => return Err(refusal("protocol_not_specified", "the request names no protocol")),
        }
        if frame.get("vgi_rpc.request_version") != Some("1") {
            return Err(bad_request("vgi_rpc.request_version must be 1"));
        }
        let theirs = frame.get("vgi_rpc.protocol_version").unwrap_or("none");
        let version = match theirs.rsplit_once('.') {
            Some(("2.0", _)) => Version::V2_0,
            Some(("2.1", _)) => Version::V2_1,
            Some(("2.2", _)) => Version::V2_2,
            _ => {
                return Err(refusal(
                    "protocol_version_mismatch",
                    &format!("the client speaks VGI {theirs:?}"),
                ));
            }
        };
        let method = Self::method_of(frame).ok_or_else(|| bad_request("the request names no method"))?;
        let params = Record::new(frame.batch.clone(), max_bytes)?;
        Ok(Self { method: method.to_owned(), version, params, fingerprint: None })
    }

    /// The parameter of a method that takes one record.
    pub(crate) fn record(&self) -> Result<Record> {
        self.params.required(Record::record, "request")
    }
}

pub(crate) fn unsupported_protocol(theirs: &str) -> Error {
    refusal("protocol_not_supported", &format!("the client speaks {theirs:?}"))
}

fn refusal(reason: &str, fault: &str) -> Error {
    let ours = "this worker speaks VGI 2.0, 2.1 and 2.2, as the vgi extension of DuckDB 1.5.5 does. \
                The extension of DuckDB 2.0 speaks VGI 3, and cannot attach";
    Error::new(ErrorKind::InvalidArgument, reason, format!("{fault}, but {ours}"))
}
