//! Errors as gRPC statuses, and back.

use std::fmt::Display;

use anabranch_core::{Error, ErrorKind};
use tonic::{Code, Status};

/// gRPC clients drop a status whose headers pass 8 KiB, and report something else in its place.
const MAX_MESSAGE_ON_WIRE: usize = 2000;
const CUT_MARK: &str = "...";

/// gRPC prescribes `UNIMPLEMENTED` for this reason, which no kind stands for.
pub(crate) const UNSUPPORTED_COMPRESSION: &str = "unsupported_compression";

/// `CANCELLED` is absent on purpose: pyarrow raises it as `KeyboardInterrupt`.
const CODES: [(ErrorKind, Code); 10] = [
    (ErrorKind::InvalidArgument, Code::InvalidArgument),
    (ErrorKind::NotFound, Code::NotFound),
    (ErrorKind::FailedPrecondition, Code::FailedPrecondition),
    (ErrorKind::Aborted, Code::Aborted),
    (ErrorKind::ResourceExhausted, Code::ResourceExhausted),
    (ErrorKind::DeadlineExceeded, Code::DeadlineExceeded),
    (ErrorKind::Unavailable, Code::Unavailable),
    (ErrorKind::Unauthenticated, Code::Unauthenticated),
    (ErrorKind::PermissionDenied, Code::PermissionDenied),
    (ErrorKind::Internal, Code::Internal),
];

/// The status to send for an error. The log gets its whole message.
pub(crate) fn to_status(error: &Error) -> Status {
    let code = CODES.iter().find(|(kind, _)| *kind == error.kind()).map_or(Code::Internal, |(_, code)| *code);
    let code = if error.reason() == UNSUPPORTED_COMPRESSION { Code::Unimplemented } else { code };
    let whole = error.to_string();
    let message = cut(&whole);
    // Debug formatting escapes whatever a user put in the text.
    if code == Code::Internal || message != whole {
        tracing::warn!(?code, error = ?whole, "a Flight call failed");
    } else {
        tracing::debug!(?code, error = ?whole, "a Flight call was refused");
    }
    Status::new(code, message)
}

/// The error that a server, or a proxy before it, meant by a status.
pub(crate) fn from_status(status: &Status) -> Error {
    let kind =
        CODES.iter().find(|(_, code)| *code == status.code()).map_or(ErrorKind::Internal, |(kind, _)| *kind);
    let is_reason =
        |text: &str| !text.is_empty() && text.bytes().all(|b| matches!(b, b'a'..=b'z' | b'0'..=b'9' | b'_'));
    match status.message().split_once(": ") {
        Some((reason, message)) if is_reason(reason) => Error::new(kind, reason, message),
        _ => Error::new(kind, "remote_error", format!("{:?}: {}", status.code(), status.message())),
    }
}

/// Cuts a message so that it fits after percent-encoding.
fn cut(message: &str) -> String {
    let mut on_wire = CUT_MARK.len();
    for (at, character) in message.char_indices() {
        let plain = character.is_ascii_graphic() && !"\"#%<>`?{}".contains(character);
        on_wire += if plain { 1 } else { 3 * character.len_utf8() };
        if on_wire > MAX_MESSAGE_ON_WIRE {
            return [&message[..at], CUT_MARK].concat();
        }
    }
    message.to_owned()
}

pub(crate) fn invalid(reason: &str, problem: impl Display) -> Error {
    Error::new(ErrorKind::InvalidArgument, reason, problem)
}

pub(crate) fn bad_request(problem: impl Display) -> Error {
    invalid("bad_request", problem)
}

pub(crate) fn unsendable(error: impl Display) -> Error {
    Error::new(ErrorKind::Internal, "encoding_failed", error)
}

pub(crate) fn exhausted(reason: &str, problem: impl Display) -> Error {
    Error::new(ErrorKind::ResourceExhausted, reason, problem)
}

pub(crate) fn too_large(problem: impl Display) -> Error {
    exhausted("message_too_large", format_args!("{problem} (set by max_message_bytes)"))
}

pub(crate) fn arrow_error(error: anabranch_ipc::Error) -> Error {
    match error {
        anabranch_ipc::Error::TooLarge { .. } => too_large(error),
        _ => invalid("invalid_arrow", error),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_message_fits_on_the_wire() {
        for character in ('\0'..='\u{80}').chain(['é', '河', '🌊']) {
            let mut headers = http::HeaderMap::new();
            to_status(&Error::failed(character.to_string().repeat(5000))).add_header(&mut headers).unwrap();
            let len = headers["grpc-message"].len();
            assert!((MAX_MESSAGE_ON_WIRE - 12..=MAX_MESSAGE_ON_WIRE).contains(&len), "{character:?}: {len}");
        }
    }

    #[test]
    fn kinds_and_reasons_survive() {
        for (kind, _) in CODES {
            let error = from_status(&to_status(&Error::new(kind, "some_reason", "a: b")));
            assert_eq!((error.kind(), error.reason()), (kind, "some_reason"));
            assert_eq!(error.to_string(), "some_reason: a: b");
        }
        assert_eq!(from_status(&Status::unavailable("No upstream: none")).reason(), "remote_error");
    }
}
