//! What PostgreSQL's failures mean to the store.

use std::error::Error as _;
use std::iter::successors;

use tokio_postgres::error::SqlState;

use crate::Error;
use crate::stored::damaged;

pub(super) fn failure(error: tokio_postgres::Error) -> Error {
    let Some(refusal) = error.as_db_error() else {
        let causes = successors(error.source(), |&cause| cause.source());
        return Error::Unavailable(causes.fold(error.to_string(), |text, cause| format!("{text}: {cause}")));
    };
    // Only the message: the details can quote a row.
    let message = refusal.message();
    match *refusal.code() {
        SqlState::DISK_FULL | SqlState::PROGRAM_LIMIT_EXCEEDED => Error::Full(message.into()),
        SqlState::DATA_CORRUPTED
        | SqlState::INDEX_CORRUPTED
        | SqlState::UNDEFINED_COLUMN
        | SqlState::UNDEFINED_TABLE => damaged(message),
        SqlState::INSUFFICIENT_PRIVILEGE => Error::Invalid(message.into()),
        _ => Error::Unavailable(message.into()),
    }
}
